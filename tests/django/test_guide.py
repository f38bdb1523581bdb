"""The guide's Django part, read from the page and followed in an empty folder. Only the ports differ."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.support.ports import free_port, listening
from tests.support.programs import ROOT
from tests.support.project import Process
from tests.support.waiting import eventually

GUIDE = (ROOT / "docs/guides/customers.md").read_text(encoding="utf-8").split("\n## FastAPI")[0]


def hidden_fields(page):
    return dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text))


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_a_new_project_gets_to_a_verified_webhook(tmp_path):
    settings, urls, emit = re.findall(r"^```python\n(.*?)^```", GUIDE, re.M | re.S)
    key, migrate, server, worker, receive, shell = "".join(
        re.findall(r"^```sh\n(.*?)^```", GUIDE, re.M | re.S)
    ).splitlines()
    assert len([line for line in (settings + urls + emit).splitlines() if line]) <= 15
    site, hook = free_port(), free_port()
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env["DJANGO_SUPERUSER_PASSWORD"] = "a long password"

    def run(line):
        return subprocess.check_output(
            line, shell=True, cwd=tmp_path, env=env, text=True, stderr=subprocess.STDOUT
        )

    def start(line, name):
        process = Process(["sh", "-c", f"exec env {line}"], tmp_path / f"{name}.log", cwd=tmp_path, env=env)
        running.callback(lambda: (process.stop(), print(process.output)))
        return process

    run("python -m django startproject mysite .")
    for name, text in {"settings": settings, "urls": urls}.items():
        with (tmp_path / f"mysite/{name}.py").open("a") as file:
            file.write(text)
    env["WEBHOOKD_KEY"] = run(f"{key}; echo $WEBHOOKD_KEY").strip()
    assert "WARNINGS" not in run(migrate)

    with ExitStack() as running, httpx.Client(base_url=f"http://127.0.0.1:{site}", timeout=120) as browser:
        start(f"{server} --noreload {site}", "site")
        start(worker, "worker")
        run("python manage.py createsuperuser --noinput --username acme --email acme@example.com")
        eventually(lambda: listening(site), 120)
        login = {"username": "acme", "password": env["DJANGO_SUPERUSER_PASSWORD"]}
        browser.post("/admin/login/", data=hidden_fields(browser.get("/admin/login/")) | login)
        form = hidden_fields(browser.get("/webhooks/endpoint/add")) | {"url": f"http://127.0.0.1:{hook}/"}
        added = browser.post("/webhooks/endpoint/add", data=form, follow_redirects=True)

        secret = re.search(r"whsec_[\w+/=]{20,}", added.text)[0]
        receive = receive.removesuffix("&").replace("whsec_...", secret).replace("8656", str(hook))
        receiver = start(receive, "receiver")
        eventually(lambda: listening(hook), 120)
        run(shell)
        receiver.wait_for('"type": "order.paid"', 120)
        eventually(lambda: "HTTP 20" in browser.get("/webhooks/").text, 60)
