"""What can be checked of docker/ without a Docker engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.support.ports import free_port
from tests.support.programs import ROOT, need
from tests.support.project import Process
from tests.web.served import INGEST_SECRET, TOKEN, Client

SECRETS = {"POSTGRES_PASSWORD": "p@ss/word", "WEBHOOKD_TOKEN": TOKEN, "WEBHOOKD_INGEST_SECRET": INGEST_SECRET}
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", " ")


def instructions(word):
    return re.findall(rf"^{word} (.*)", DOCKERFILE, re.MULTILINE)


def compose(tmp_path, variables, *options):
    folder = shutil.copytree(ROOT / "docker", tmp_path / "docker", dirs_exist_ok=True)
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    command = [need("docker-compose"), *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_compose_runs_two_workers_on_postgres_and_monitoring_on_request(tmp_path):
    services = json.loads(compose(tmp_path, SECRETS).stdout)["services"]
    assert services.keys() == {"serve", "worker", "postgres"}
    assert services["serve"]["environment"] == services["worker"]["environment"]
    services = json.loads(compose(tmp_path, SECRETS, "--profile", "monitoring").stdout)["services"]
    assert services.keys() == {"serve", "worker", "postgres", "prometheus", "grafana"}
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    for service in services.values():
        assert all(os.path.exists(v["source"]) for v in service.get("volumes", ()) if v["type"] == "bind")

    grafana = services["grafana"]
    script = grafana["command"][0].replace("$$", "$")
    start = subprocess.run([*grafana["entrypoint"], script], env=grafana["environment"], capture_output=True)
    assert start.returncode != 0
    assert b"set GRAFANA_PASSWORD" in start.stderr


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(tmp_path, missing):
    done = compose(tmp_path, {name: value for name, value in SECRETS.items() if name != missing})
    assert done.returncode != 0
    assert missing in done.stderr


def test_the_images_command_serves_its_config_and_passes_its_health_check(tmp_path, postgres_url):
    """tests/test_packaging.py covers installing."""
    port = str(free_port())
    environment = dict(pair.split("=") for pair in shlex.split(instructions("ENV")[0])) | SECRETS
    environment |= {
        "PATH": os.path.dirname(sys.executable),
        "WEBHOOKD_CONFIG": str(ROOT / "docker/config/webhookd.yaml"),
        "WEBHOOKD_STATE_DIR": str(tmp_path / "state"),
        "WEBHOOKD_DATABASE": postgres_url,
    }

    def command(text):
        return json.loads(text.replace("0.0.0.0", "127.0.0.1").replace("8655", port))

    def healthy():
        check = command(instructions("HEALTHCHECK")[0].partition("CMD")[2])
        return subprocess.run(check, env=environment, capture_output=True).returncode == 0

    assert instructions("USER") == ["10001"]
    assert not healthy()
    start = command(instructions("ENTRYPOINT")[0]) + command(instructions("CMD")[0])
    process = Process(start, tmp_path / "log", env=environment)
    try:
        with Client(f"http://127.0.0.1:{port}") as client:
            process.wait_for(client.url)
            assert client.get("/").status_code == 200
            assert client.as_stranger("GET", "/").status_code == 401
        assert healthy()
    finally:
        assert process.stop() == 0


def test_the_image_has_every_extra_that_a_config_can_need():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    installed = re.search(r'"/src\[(.*)\]"', DOCKERFILE)[1].split(",")
    assert {"postgres", "apprise"} <= set(installed) <= extras.keys()
