"""Each shop, started by its one command and as in production, and used in a browser by a customer."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import uuid

import psycopg
import pytest
from playwright.sync_api import expect
from sqlalchemy import make_url
from standardwebhooks import Webhook

from tests.support.ports import free_port, listening
from tests.support.programs import ROOT, need
from tests.support.project import Process
from tests.support.samples import new_secret
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")]

SHOP, RECEIVER = "8000", "8656"
PHONE, DESK = {"width": 390, "height": 800}, {"width": 1100, "height": 800}
SHOPS_GREEN = "rgb(47, 107, 79)"


class Examples:
    """A copy of the examples in a repository of its own, in which only the ports differ."""

    def __init__(self, folder):
        self.folder = folder
        self.ports = {usual: free_port() for usual in (SHOP, RECEIVER)}
        leftovers = shutil.ignore_patterns(".env", "shop.db*", ".webhookd", "__pycache__")
        shutil.copytree(ROOT / "examples", folder, ignore=leftovers)
        shutil.copy(ROOT / ".gitignore", folder.parent)
        path = folder / "run.py"
        path.write_text(re.sub("|".join(self.ports), lambda m: str(self.ports[m[0]]), path.read_text()))
        self._git("init", "--quiet", folder.parent)
        self._git("add", ".")

    @contextlib.contextmanager
    def running(self, shop):
        """In a process group of its own, as a terminal would run it."""
        command = [sys.executable, self.folder / "run.py", shop]
        process = Process(command, self.folder.with_name("log"), start_new_session=True)
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(process.output)

    def listening(self):
        return [listening(port) for port in self.ports.values()]

    def new_files(self):
        return self._git("ls-files", "--others", "--exclude-standard").split()

    def _git(self, *arguments):
        return subprocess.check_output([need("git"), *arguments], cwd=self.folder, text=True)


@pytest.fixture
def examples(tmp_path):
    return Examples(tmp_path / "examples")


def press(page, role, name):
    """No page may be wider than the screen."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
    page.get_by_role(role, name=name).first.click()
    page.wait_for_load_state()


def open_account(page, home, name):
    page.goto(home)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill("a long password")
    press(page, "button", "Open an account")


def add_endpoint(page, url):
    """From the shop's first page and back to it. Returns the secret."""
    press(page, "link", "Your webhooks")
    press(page, "link", "Add an endpoint")
    page.get_by_label("URL").fill(url)
    expect(page.locator("form").filter(has_text="URL")).to_contain_text("You placed an order.")
    expect(page.get_by_role("button", name="Add")).to_have_css("background-color", SHOPS_GREEN)
    press(page, "button", "Add")
    secret = re.search(r"whsec_\S+", page.locator("#secret").inner_text())[0]
    press(page, "link", "Back")
    return secret


@pytest.mark.parametrize("shop", ["fastapi", "django"])
def test_one_command_starts_a_shop_and_ctrl_c_stops_it(examples, shop, page):
    with examples.running(shop) as process:
        eventually(lambda: all(examples.listening()) or process.poll() is not None, 120)
        open_account(page, f"http://127.0.0.1:{examples.ports[SHOP]}", "acme")
        add_endpoint(page, re.search(r"add the URL (\S+),", process.output)[1])
        press(page, "button", "teapot")
        process.wait_for('"item": "teapot"')

        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 0
        assert "Traceback" not in process.output and not any(examples.listening())
    assert examples.new_files() == []


def test_when_a_port_is_taken_nothing_is_left_running(examples):
    port = examples.ports[RECEIVER]
    with socket.create_server(("127.0.0.1", port)), examples.running("fastapi") as process:
        assert process.wait(120) == 1
        assert f"cannot listen on 127.0.0.1:{port}" in process.output
        with pytest.raises(ProcessLookupError):
            os.killpg(process.pid, 0)


# The migration, the server and the worker.
IN_PRODUCTION = {
    "django": (
        "manage.py migrate",
        "-m gunicorn shop.wsgi --workers 2 --preload --bind 127.0.0.1:{port}",
        "manage.py webhookd run",
    ),
    "fastapi": (
        "-m alembic upgrade head",
        "-m uvicorn shop:app --port {port}",
        "-m webhookd run --app shop:outbox",
    ),
}


@pytest.fixture
def role(postgres_url):
    """One that can log in, and do nothing else."""
    name = f"shop_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(postgres_url, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'")
        owner.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        owner.execute(f"REVOKE TEMPORARY ON DATABASE {owner.info.dbname} FROM PUBLIC")
        yield name
        owner.execute(f"DROP OWNED BY {name}; DROP ROLE {name}")


def reaching(url):
    """The variables from which either shop takes its database."""
    return {
        "DATABASE_URL": url.set(drivername="postgresql+psycopg").render_as_string(hide_password=False),
        "PGHOST": url.host,
        "PGPORT": str(url.port or 5432),
        "PGDATABASE": url.database,
        "PGUSER": url.username,
        "PGPASSWORD": url.password or "",
    }


@contextlib.contextmanager
def read_only(folder):
    """Yields the command for a Python that cannot write there, even as root."""
    drop = [need("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    paths = {folder, *folder.rglob("*")}
    for path in paths:
        path.chmod(0o555)
    try:
        yield [*drop, sys.executable]
    finally:
        for path in paths:
            path.chmod(0o755)
    assert {folder, *folder.rglob("*")} == paths


@pytest.mark.timeout(400)
@pytest.mark.parametrize("shop", IN_PRODUCTION)
def test_a_shop_in_production(examples, shop, page, receiver, postgres_url, role, tmp_path):
    """It has a read-only folder, no YAML, and a role with only the manual's GRANTs."""
    folder, port, url = examples.folder / f"{shop}_shop", examples.ports[SHOP], make_url(postgres_url)
    migration, server, worker = IN_PRODUCTION[shop]
    env = os.environ | {"WEBHOOKD_KEY": new_secret(), "SECRET_KEY": new_secret(), "SHOP_DEBUG": "1"}
    assert not list(folder.rglob("*.y*ml"))

    def start(command, url):
        arguments, log = command.format(port=port).split(), tmp_path / f"{len(started)}.log"
        started.append(Process([*python, *arguments], log, cwd=folder, env=env | reaching(url)))
        stack.callback(lambda process=started[-1]: (process.stop(), print(process.output)))
        return started[-1]

    with read_only(folder) as python, contextlib.ExitStack() as stack:
        started = []
        assert start(migration, url).wait(120) == 0
        [grants] = re.findall(r"```sql\n([^`]*GRANT[^`]*)```", (ROOT / "docs/databases.md").read_text())
        with psycopg.connect(postgres_url) as owner:
            owner.execute(grants.replace("shop_app", role))
        for command in (worker, server):
            process = start(command, url.set(username=role, password=role))
        eventually(lambda: listening(port) or process.poll() is not None, 120)

        home = f"http://127.0.0.1:{port}"
        assert page.request.get(f"{home}/webhooks/", max_redirects=0).status in (303, 403)
        for order, (customer, screen) in enumerate({"acme": PHONE, "globex": DESK}.items()):
            page.set_viewport_size(screen)
            open_account(page, home, customer)
            secret = add_endpoint(page, receiver.url)
            press(page, "button", "samovar")
            expect(page.get_by_role("alert")).to_contain_text("nothing was ordered")
            press(page, "button", "teapot")
            press(page, "button", "Cancel")

            receiver.wait_for(2 * order + 2)
            placed, cancelled = [
                Webhook(secret).verify(r.body, r.headers) for r in receiver.requests[2 * order :]
            ]
            assert (placed["type"], placed["data"]["item"]) == ("order.placed", "teapot")
            assert (cancelled["type"], cancelled["data"]["id"]) == ("order.cancelled", placed["data"]["id"])

            press(page, "link", "Your webhooks")
            press(page, "link", "Deliveries")
            rows = page.get_by_role("row").filter(has_text="order.")
            eventually(lambda rows=rows: page.reload() and rows.filter(has_text="delivered").count() == 2)
            expect(rows).to_have_count(2)
            press(page, "link", "Back")
            press(page, "button", "Sign out")

    for process in started:
        assert not re.search("Traceback|permission denied| (warning|error) ", process.output)
