"""A deployment that may change nothing: a role without DDL, a read-only folder, no home and no YAML."""

import os
import re
import subprocess
import sys
import uuid

import httpx
import psycopg
import pytest
from sqlalchemy import make_url

import webhookd
from tests.support.ports import free_port
from tests.support.programs import ROOT, need
from tests.support.project import Process
from tests.support.waiting import eventually
from webhookd import Outbox

TOKEN = "t" * 32
HOOKS = """
import os
from webhookd import Outbox

outbox = Outbox(
    database=os.environ["URL"], migrate=False, encryption_key="k" * 32, token="t" * 32,
    endpoints=[{"name": "ours", "url": os.environ["RECEIVER"], "events": ["*"]}],
    tenants={"allow_networks": ["127.0.0.0/8"], "allow_http": True},
    retention={"delivered": os.environ.get("KEPT", "1d")}, public_url="http://127.0.0.1",
)
"""
ORDERS = """
import os, sqlalchemy
from hooks import outbox

theirs = outbox.endpoints.create(tenant="acme", url=os.environ["RECEIVER"])
outbox.endpoints.update(theirs.id, description="Orders")
outbox.endpoints.rotate_secret(theirs.id)
outbox.endpoints.delete(outbox.endpoints.create(tenant="gone", url=os.environ["RECEIVER"]).id)
outbox.portal_link("gone")
outbox.erase_tenant("gone")
with sqlalchemy.create_engine(os.environ["URL"]).begin() as connection:
    outbox.emit("order.paid", tenant="acme", event_id="1", connection=connection)
    outbox.emit("order.paid", session_id="a", connection=connection)
    outbox.emit("wanted.by.nobody", tenant="gone", connection=connection)
outbox.emit("order.sent")
"""


@pytest.fixture
def roles(postgres_url):
    """The URLs of the tables' owner and of the application, once the manual's statements have run."""
    names = {name: f"{name}_{uuid.uuid4().hex[:8]}" for name in ("shop_owner", "shop_app")}
    url = make_url(postgres_url).set(drivername="postgresql+psycopg")
    owner, app = (url.set(username=name, password="pw").render_as_string(False) for name in names.values())
    (documented,) = re.findall(
        r"```sql\n(GRANT.*?)```", (ROOT / "docs/databases.md").read_text("utf-8"), re.S
    )
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        for name in names.values():
            admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'pw'")
        admin.execute(
            f"REVOKE ALL ON SCHEMA public FROM PUBLIC; ALTER SCHEMA public OWNER TO {names['shop_owner']}"
        )
        admin.execute(f"REVOKE TEMPORARY ON DATABASE {url.database} FROM PUBLIC")
        webhookd.migrate(owner)
        with connect(owner) as connection:
            connection.execute(documented.replace("shop_app", names["shop_app"]))
        yield owner, app
        for name in names.values():
            admin.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


def connect(url):
    return psycopg.connect(url.replace("+psycopg", ""), autocommit=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix permissions")
def test_everything_works_as_that_role_from_a_read_only_folder(roles, folder, receiver, tmp_path):
    (folder / "hooks.py").write_text(HOOKS)
    (folder / "orders.py").write_text(ORDERS)
    folder.chmod(0o555)
    # Root may write anywhere, so it gives up that power.
    python = [need("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    python.append(sys.executable)
    env = os.environ | {"URL": roles[1], "RECEIVER": receiver.url, "WEBHOOKD_APP": "hooks:outbox"}
    env |= {"HOME": str(folder), "TMPDIR": str(folder), "COLUMNS": "200"}
    del env["HERMES_HOME"]

    def run(*arguments, **more):
        done = subprocess.run(
            [*python, *arguments], env=env | more, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    assert run("orders.py") == ""
    address = f"127.0.0.1:{free_port()}"
    service = Process([*python, "-m", "webhookd", "serve", "--listen", address], tmp_path / "log", env=env)
    try:
        service.wait_for("worker started")
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=f"http://{address}", headers=headers, timeout=60) as api:
            api.post("/v1/events", json={"hook_event_name": "posted"}).raise_for_status()
            receiver.wait_for(4)
            eventually(lambda: "pending" not in api.get("/v1/deliveries").raise_for_status().text)
            for path in ("/", "/readyz", "/metrics", "/v1/status"):
                api.get(path).raise_for_status()
        assert run("-m", "webhookd", "doctor").endswith("No problems found.\n")
        assert service.stop() == 0
    finally:
        service.kill()
    assert {line.split()[2] for line in service.output.splitlines()} == {"info"}, service.output
    run("-m", "webhookd", "token", "create", "grafana", "--scope", "read")
    run("-m", "webhookd", "prune", KEPT="0s")
    with connect(roles[1]) as connection:
        assert connection.execute("SELECT count(*) FROM webhookd_deliveries").fetchone() == (0,)
        for ddl in ("CREATE TABLE mine ()", "ALTER TABLE webhookd_queue ADD mine text"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(ddl)
    assert sorted(path.name for path in folder.iterdir()) == ["hooks.py", "orders.py"]


def test_the_role_may_use_what_a_later_migration_adds(roles):
    with connect(roles[0]) as owner, connect(roles[1]) as app:
        owner.execute("CREATE TABLE webhookd_later (seq bigserial)")
        app.execute("INSERT INTO webhookd_later DEFAULT VALUES")
        assert app.execute("SELECT last_value FROM webhookd_later_seq_seq").fetchone() == (1,)


def test_the_planner_learns_of_a_backlog_though_only_an_owner_may_analyze(roles, folder):
    entry = {"url": "http://127.0.0.1:9/", "events": ["*"]}
    with Outbox(database=roles[1], endpoints=[entry], migrate=False) as outbox, connect(roles[0]) as owner:
        owner.execute("ALTER TABLE webhookd_queue SET (autovacuum_enabled = false)")
        outbox.emit_many([{"name": "first"}] * 600)
        owner.execute("DELETE FROM webhookd_queue")
        owner.execute("VACUUM ANALYZE webhookd_queue")
        outbox.emit_many([{"name": "second"}] * 600)
        (plan,) = owner.execute("EXPLAIN (FORMAT JSON) SELECT * FROM webhookd_queue").fetchone()[0]
    assert plan["Plan"]["Plan Rows"] == 600
