"""`connection=`: an event commits or rolls back with the application's work, on each driver."""

import asyncio
import sqlite3
import uuid
from contextlib import ExitStack, closing
from itertools import product

import pytest
from django import db
from sqlalchemy import Column, Integer, MetaData, Table, create_engine, make_url
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from tests.support.applications import django_on
from tests.support.rig import Rig
from webhookd import Outbox, WebhookdError

REQUEST = "on_human_input_request"
TENANT = 'a "b" \\ 100% é'
# Any application needs these there, since an older PgBouncer cannot follow prepared statements.
ASYNCPG_BEHIND_A_POOLER = {
    "statement_cache_size": 0,
    "prepared_statement_cache_size": 0,
    "prepared_statement_name_func": lambda: f"s{uuid.uuid4().hex}",
}
_tables = MetaData()
ORDERS, NOTES = (Table(name, _tables, Column("n", Integer)) for name in ("orders", "notes"))


@pytest.fixture
def url(request, tmp_path):
    """The application's, for a driver. After a space may stand the pooler that leads to the database."""
    driver, _, server = request.param.partition(" ")
    if "sqlite" in driver:
        return make_url(f"sqlite+{driver}:///{tmp_path / 'app.db'}")
    return make_url(request.getfixturevalue(f"{server or 'postgres'}_url")).set(
        drivername=f"postgresql+{driver}"
    )


@pytest.fixture
def rig(project, url, receiver):
    """Its events take every path through the intake: a woken session, a skip, a rule and encryption."""
    own = url.set(drivername=url.get_backend_name()).render_as_string(hide_password=False)
    project.dotenv(KEY="k" * 40)
    loopback = {"allow_networks": ["127.0.0.0/8"], "allow_http": True}
    with Rig(project, database=own, encryption_key_env="KEY", tenants=loopback) as rig:
        rig.configure({"url": receiver.url}, {"name": "picky", "url": receiver.url, "when": {"extra.n": 9}})
        rig.emit(name="rules:process_gone", platform="webhook")
        yield rig


@pytest.fixture
def outbox(rig, receiver):
    with Outbox.from_config(rig.project.config_path) as outbox:
        for enabled in (True, False):
            outbox.endpoints.create(tenant=TENANT, url=f"{receiver.url}/tenant", enabled=enabled)
        yield outbox


@pytest.fixture
def use_django():
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(django_on(url))


def arguments(number, connection):
    extra = {"n": number, "request_id": number, "text": 'a "quoted" \\ 100%'}
    return {"name": REQUEST, "extra": extra, "session_id": "s", "event_id": "ke\\y", "connection": connection}


def emit_both(outbox, number, connection):
    """One event for the config's endpoints, and one for a tenant's."""
    for tenant in (None, TENANT):
        outbox.emit(**arguments(number, connection), tenant=tenant)


async def aemit_both(outbox, number, connection):
    for tenant in (None, TENANT):
        await outbox.aemit(**arguments(number, connection), tenant=tenant)


def assert_only_the_second_is_sent(rig, receiver):
    rig.drain()
    ours, theirs = sorted(receiver.requests, key=lambda request: request.path.endswith("/tenant"))
    assert (ours.json["extra"]["n"], ours.json["woken"]) == (1, True)
    assert theirs.json["data"] == arguments(1, None)["extra"]
    assert rig.states() == ["delivered", "delivered", "failed"]  # The last is kept for the disabled endpoint.


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        *product(["pysqlite", "psycopg", "psycopg2", "psycopg pgbouncer"], ["connection", "binds", "scoped"]),
        ("psycopg2 pgbouncer", "scoped"),
    ],
    indirect=["url"],
)
def test_sqlalchemy(rig, outbox, receiver, url, kind, tmp_path):
    engine, other = create_engine(url), create_engine(f"sqlite:///{tmp_path / 'other.db'}")
    given = {
        "connection": engine.connect,
        "binds": lambda: Session(binds={NOTES: other, ORDERS: engine}),
        "scoped": lambda: scoped_session(sessionmaker(engine)),
    }[kind]()
    for number, finish in enumerate((given.rollback, given.commit)):
        emit_both(outbox, number, given)
        assert rig.deliveries() == []
        finish()
    given.close()
    engine.dispose()
    other.dispose()

    assert_only_the_second_is_sent(rig, receiver)


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        *product(["aiosqlite", "asyncpg", "psycopg"], ["connection", "binds", "scoped", "autocommit"]),
        *product(["asyncpg pgbouncer", "psycopg pgbouncer"], ["connection"]),
    ],
    indirect=["url"],
)
def test_sqlalchemy_with_asyncio(rig, outbox, receiver, url, kind, request):
    options = {"isolation_level": "AUTOCOMMIT"} if kind == "autocommit" else {}
    if request.node.callspec.params["url"] == "asyncpg pgbouncer":
        options["connect_args"] = ASYNCPG_BEHIND_A_POOLER

    async def app():
        engine = create_async_engine(url, **options)
        if kind == "binds":
            given = async_sessionmaker(binds={ORDERS: engine})()
        elif kind == "scoped":
            given = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
        else:
            given = await engine.connect()
        try:
            if kind != "autocommit":
                await aemit_both(outbox, 0, given)
                await given.rollback()
            await aemit_both(outbox, 1, given)
            assert rig.states() == (["pending", "pending", "failed"] if kind == "autocommit" else [])
            await given.commit()
            with pytest.raises(TypeError, match="give it to aemit"):
                outbox.emit("ping", connection=given)
        finally:
            await given.close()
            await engine.dispose()

    asyncio.run(app())
    assert_only_the_second_is_sent(rig, receiver)


@pytest.mark.parametrize("url", ["pysqlite", "psycopg", "psycopg pgbouncer"], indirect=True)
def test_django(rig, outbox, receiver, url, use_django):
    from django.db import transaction

    use_django(url)
    with transaction.atomic():
        with pytest.raises(LookupError), transaction.atomic():
            emit_both(outbox, 0, db.connection)
            raise LookupError
        emit_both(outbox, 1, db.connection)
        assert rig.deliveries() == []
    assert_only_the_second_is_sent(rig, receiver)

    with pytest.raises(LookupError), transaction.atomic():
        outbox.emit("lost", connection=db.connection)
        raise LookupError
    outbox.emit("outside", connection=db.connection)
    assert [delivery.event for delivery in rig.deliveries()] == [REQUEST] * 3 + ["outside"]


@pytest.mark.parametrize("url", ["pysqlite"], indirect=True)
def test_a_drivers_own_connection_is_refused_by_its_full_name(outbox):
    refusal = r"SQLAlchemy .* not sqlite3\.Connection$"
    with closing(sqlite3.connect(":memory:")) as bare, pytest.raises(TypeError, match=refusal):
        outbox.emit("ping", connection=bare)


@pytest.mark.parametrize("url", ["pysqlite"], indirect=True)
def test_django_on_another_database_is_refused(outbox, url, use_django, tmp_path):
    use_django(url.set(database=str(tmp_path / "other.db")))
    with pytest.raises(WebhookdError, match="outbox's own database"):
        outbox.emit("ping", connection=db.connection)
