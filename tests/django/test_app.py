"""`webhookd.django`, in a copy of the example shop."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from standardwebhooks import Webhook

from tests.support.samples import new_secret

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

TESTS = 24  # in cases.py, and the shop's own
PYTEST = [
    "-m",
    "pytest",
    "-q",
    "-p",
    "no:schemathesis",
    "-p",
    "no:hypothesispytest",
    "shop/tests.py",
    "shop/test_cases.py",
]


def tables(file):
    with closing(sqlite3.connect(file)) as database:
        return {name for (name,) in database.execute("SELECT name FROM sqlite_master")}


@pytest.mark.parametrize(
    ("database", "runner"),
    [
        ("sqlite", ["manage.py", "test"]),
        ("sqlite", ["manage.py", "test", "--parallel=2", "--reverse"]),
        ("sqlite", [*PYTEST, "--no-migrations"]),
        ("postgres", ["manage.py", "test", "--parallel=2"]),
        ("postgres", PYTEST),
    ],
    ids=["django", "parallel", "pytest-no-migrations", "postgres-parallel", "postgres-pytest"],
)
def test_an_applications_tests_use_the_test_database_and_send_nothing(
    shop, receiver, request, database, runner
):
    shutil.copy(Path(__file__).with_name("cases.py"), shop.path / "shop/test_cases.py")
    shop.add("shop/settings.py", 'DATABASES["default"]["ATOMIC_REQUESTS"] = True')
    shop.env["RECEIVER_URL"] = receiver.url
    if database == "postgres":
        shop.use(url := request.getfixturevalue("postgres_url"))
    output = shop.python(*runner)
    assert f"Ran {TESTS} tests" in output or f"{TESTS} passed" in output, output
    assert (list(shop.path.glob("shop.db*")), receiver.requests) == ([], [])
    if database == "postgres":
        with psycopg.connect(url) as real:
            assert real.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").fetchall() == []


REQUESTS = """
import os
from django.conf import settings
from django.db import connection
from django.core.wsgi import get_wsgi_application
from django.test import Client
from django.urls import path
from django.http import HttpResponse
from shop.urls import urlpatterns
from webhookd.django import outbox

def sign_up(request, name):
    endpoint = outbox.endpoints.create(tenant=name, url=os.environ["RECEIVER_URL"])
    outbox.emit("order.placed", {"for": name}, tenant=name)
    if name == "failing":
        raise KeyError
    return HttpResponse(endpoint.secret)

urlpatterns.append(path("new/<name>", sign_up))
client = Client(raise_request_exception=False, SERVER_NAME="localhost")
assert client.post("/new/failing").status_code == 500
assert outbox.endpoints.list("failing") == []
print("secret:", client.post("/new/acme").text)
outbox.emit("order.placed", {"for": "no transaction"}, tenant="acme")
"""


def test_from_migrate_to_a_verified_webhook(shop, receiver, database_url):
    shop.use(database_url)
    shop.add("shop/settings.py", 'DATABASES["default"]["ATOMIC_REQUESTS"] = True')
    shop.env["RECEIVER_URL"] = receiver.url
    emit = "from webhookd.django import outbox; outbox.emit('order.placed')"
    assert "run `manage.py migrate`" in shop.script(emit, code=1)
    assert "`manage.py migrate`" in shop.manage("webhookd", "run", code=1)
    assert "Applying webhookd.0007_tables... OK" in shop.manage("migrate")
    assert shop.manage("makemigrations", "--check") == "No changes detected\n"

    secret = shop.script(REQUESTS).rpartition("secret: ")[2].strip()
    assert "`manage.py webhookd run`" in shop.manage("webhookd", "status", code=1)
    assert "`manage.py webhookd`" in shop.python("-m", "webhookd", "status", code=2)
    shop.manage("webhookd", "flush", "--settings", "shop.settings")
    bodies = [Webhook(secret).verify(request.body, request.headers) for request in receiver.requests]
    assert sorted(body["data"]["for"] for body in bodies) == ["acme", "no transaction"]

    # Another SECRET_KEY changes nothing, and another key of webhookd's is noticed at the deploy.
    shop.env["SECRET_KEY"] = new_secret()
    assert "W003" not in shop.manage("migrate", "webhookd", "zero") + shop.manage("migrate")
    assert shop.manage("webhookd", "deliveries", "--json").count('"delivered"') == 2
    shop.env["WEBHOOKD_KEY"] = new_secret()
    assert "(webhookd.W003) nothing can be sent to 1 of the tenants' endpoints" in shop.manage("migrate")


UNDER_ASGI = """
import asyncio, os, re
import httpx
from asgiref.sync import sync_to_async
from django.core.asgi import get_asgi_application
from django.urls import path
from shop.urls import urlpatterns
from webhookd.django import outbox, portal

urlpatterns.append(path("open/", portal(tenant=lambda request: "acme")))
endpoint = outbox.endpoints.create(tenant="acme", url=os.environ["RECEIVER_URL"])

async def main():
    site = httpx.ASGITransport(get_asgi_application())
    async with outbox.worker(), httpx.AsyncClient(transport=site, base_url="http://localhost") as browser:
        page = await browser.get("/open/endpoint", params={"name": endpoint.id})
        token = re.search('name="form_token" value="(.*?)"', page.text)[1]
        form = {"form_token": token, "name": endpoint.id, "event": "order.cancelled"}
        (await browser.post("/open/endpoint/test", data=form, follow_redirects=True)).raise_for_status()
        await outbox.aemit("order.placed", {"id": 1}, tenant="acme")
        while not await sync_to_async(outbox.deliveries)(state="delivered"):
            await asyncio.sleep(0.1)

asyncio.run(asyncio.wait_for(main(), 200))
"""


def test_under_asgi_with_the_worker_in_the_sites_process(shop, receiver, database_url):
    shop.use(database_url)
    shop.env["RECEIVER_URL"] = receiver.url
    shop.manage("migrate")
    shop.script(UNDER_ASGI)
    sent = [(request.json["type"], "test" in request.json) for request in receiver.requests]
    assert sent == [("order.cancelled", True), ("order.placed", False)]


def test_the_command_has_webhookds_help_and_exit_codes(shop):
    shop.manage("migrate")
    assert "no delivery" in shop.manage("webhookd", "show", "0" * 32, code=2)
    assert json.loads(shop.manage("webhookd", "events", "--json"))
    del shop.env["WEBHOOKD_KEY"]
    assert "Get started:" in shop.manage("help", "webhookd")
    assert "Usage: webhookd replay" in shop.manage("webhookd", "replay", "--help")
    assert "did you mean `status`" in shop.manage("webhookd", "stats", code=2)
    assert shop.manage("webhookd", "secret").startswith("whsec_")
    assert 'WEBHOOKD["encryption_key"] is not set' in shop.manage("webhookd", "run", code=2)


ROUTER = """
class Router:
    def db_for_write(self, model, **hints):
        return "hooks" if model._meta.app_label == "webhookd" else None

    def allow_migrate(self, db, app_label, **hints):
        return (db == "hooks") == (app_label == "webhookd")

DATABASE_ROUTERS = [Router()]
"""
SECOND = 'DATABASES["hooks"] = DATABASES["default"] | {"NAME": BASE_DIR / "hooks.db"}'


@pytest.mark.parametrize("choice", [ROUTER, 'WEBHOOKD["database"] = "hooks"'], ids=["router", "setting"])
def test_the_outbox_in_a_second_database(shop, receiver, choice):
    shop.add("shop/settings.py", f"{SECOND}\n{choice}")
    shop.manage("migrate")
    shop.manage("migrate", "--database", "hooks")
    shop.script(f"""
from django.db import transaction
from webhookd.django import outbox
outbox.endpoints.create(tenant="acme", url="{receiver.url}")
outbox.emit("order.placed", {{"id": 1}}, tenant="acme")
with transaction.atomic("hooks"):
    outbox.emit("order.placed", {{"id": 2}}, tenant="acme")
    transaction.set_rollback(True, "hooks")
""")
    shop.manage("webhookd", "flush")
    assert [request.json["data"] for request in receiver.requests] == [{"id": 1}]
    assert not any(name.startswith("webhookd") for name in tables(shop.path / "shop.db"))


ON_POSTGRES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "shop"}}
WRONG = [
    ('WEBHOOKD["max_sise"] = "1GiB"', 'did you mean "max_size"'),
    ('WEBHOOKD["max_size"] = "large"', "max_size"),
    ('WEBHOOKD["encryption_key"] = None', 'WEBHOOKD["encryption_key"] is not set'),
    ('WEBHOOKD["encryption_key"] = "short"', "shorter than 32"),
    ('WEBHOOKD["database"] = "postgresql://me:hunter2@db/shop"', 'WEBHOOKD["database"] must be an alias'),
    ('WEBHOOKD["migrate"] = True', "`manage.py migrate` makes the tables"),
    (f'import sys; sys.modules["psycopg"] = None; DATABASES = {ON_POSTGRES}', "needs psycopg 3"),
    ("WEBHOOKS = WEBHOOKD; del WEBHOOKD", "the settings have no WEBHOOKD"),
    ("WEBHOOKD = [WEBHOOKD]", "WEBHOOKD must be a dict"),
    (
        'DATABASES["other"] = {"ENGINE": "django.db.backends.dummy"}; WEBHOOKD["database"] = "other"',
        "needs SQLite or",
    ),
    (f'{SECOND}\n{ROUTER}\nWEBHOOKD["database"] = "default"', 'do not let the app "webhookd" migrate'),
]


@pytest.mark.parametrize(("setting", "words"), WRONG, ids=[words for _, words in WRONG])
def test_a_wrong_set_up_is_named_by_the_checks_and_stops_a_server(shop, setting, words):
    shop.add("shop/settings.py", setting)
    checked, served = shop.manage("check", code=1), shop.python("-c", "import shop.wsgi", code=1)
    assert "(webhookd.E001)" in checked and "Traceback" not in checked
    assert words in checked and words in served.splitlines()[-1]
    assert "hunter2" not in checked + served


READS_THEN_WRITES = """
import sqlite3
from contextlib import suppress
from django.db import transaction
from django.contrib.auth.models import User

with transaction.atomic():
    User.objects.count()
    worker = sqlite3.connect("shop.db", timeout=0)
    with suppress(sqlite3.OperationalError):
        worker.execute("UPDATE webhookd_instance SET awake = awake + 1")
    User.objects.create(username="new")
"""


def test_on_sqlite_a_worker_cannot_fail_a_transaction_that_reads_before_it_writes(shop):
    shop.manage("migrate")
    shop.script(READS_THEN_WRITES)
    with closing(sqlite3.connect(shop.path / "shop.db")) as database:
        assert database.execute("SELECT count(*) FROM auth_user WHERE username = 'new'").fetchone() == (1,)


def test_risky_settings_get_warnings_and_starting_touches_nothing(shop):
    before = set(shop.path.iterdir())
    shop.add("shop/settings.py", "from django.urls import reverse_lazy")
    shop.add("shop/settings.py", 'WEBHOOKD["portal"]["back_url"] = reverse_lazy("home")')
    assert "no issues" in shop.manage("check")
    shop.script("import sys; assert 'shop.urls' not in sys.modules")
    assert {path.name for path in set(shop.path.iterdir()) - before} <= {"__pycache__"}

    shop.add("shop/settings.py", 'WEBHOOKD["encryption_key"] = SECRET_KEY')
    shop.add("shop/settings.py", 'DATABASES["default"]["OPTIONS"] = {"transaction_mode": "DEFERRED"}')
    output = shop.manage("check")
    assert "webhookd.W001" in output and "webhookd.W002" in output
