"""`webhookd.migrate` and `migrate=False`: the application says when tables change."""

import asyncio

import pytest
from sqlalchemy import NullPool, create_engine, event, inspect
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

import webhookd
from tests.database.conftest import EVERYTHING
from webhookd import Outbox, OutboxError

DJANGO = """
import contextlib, django, webhookd
from django.conf import settings
from sqlalchemy import make_url

url = make_url(URL)
name = "sqlite3" if url.drivername == "sqlite" else "postgresql"
login = dict(USER=url.username, PASSWORD=url.password, HOST=url.host or url.query.get("host"), PORT=url.port)
default = dict(ENGINE=f"django.db.backends.{name}", NAME=url.database, **login)
settings.configure(DATABASES={"default": default})
django.setup()
from django.db import connection, transaction

with contextlib.suppress(ZeroDivisionError), connection.schema_editor() as editor:
    webhookd.migrate(editor.connection)
    1 / 0
print(connection.introspection.table_names())
webhookd.migrate(connection)
outbox = webhookd.Outbox(database=connection, endpoints=EVERYTHING, migrate=False)
with transaction.atomic():
    outbox.emit("first", connection=connection)
print([each.event for each in outbox.deliveries()])
"""


@pytest.fixture
def engine(database_url, folder):
    return create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)


def in_transaction(engine):
    with engine.begin() as connection:
        webhookd.migrate(connection)


def outside_a_transaction(engine):
    with engine.connect() as connection:
        webhookd.migrate(connection)


def in_session(engine):
    with Session(engine) as session, session.begin():
        webhookd.migrate(session)


def asynchronously(engine):
    driver = "sqlite+aiosqlite" if engine.name == "sqlite" else "postgresql+asyncpg"

    async def main():
        async with create_async_engine(
            engine.url.set(drivername=driver), poolclass=NullPool
        ).begin() as given:
            with pytest.raises(TypeError, match="run_sync"):
                webhookd.migrate(given)
            await given.run_sync(webhookd.migrate)

    asyncio.run(main())


WAYS = {
    "engine": webhookd.migrate,
    "url": lambda engine: webhookd.migrate(engine.url.render_as_string(hide_password=False)),
    "transaction": in_transaction,
    "connection": outside_a_transaction,
    "autocommit": lambda engine: in_transaction(engine.execution_options(isolation_level="AUTOCOMMIT")),
    "session": in_session,
    "async": asynchronously,
}


@pytest.mark.parametrize("way", WAYS)
def test_an_outbox_made_before_its_tables_works_once_they_are_there(engine, way):
    with Outbox(database=engine, endpoints=EVERYTHING, migrate=False, instance="shop") as outbox:
        with pytest.raises(OutboxError, match=r"none of webhookd's tables.*webhookd\.migrate"):
            outbox.emit("early")
        with engine.begin() as connection, pytest.raises(OutboxError, match="none of webhookd's tables"):
            outbox.emit("early", connection=connection)
        assert inspect(engine).get_table_names() == []

        WAYS[way](engine)
        with engine.begin() as connection:
            outbox.emit("first", connection=connection)
        WAYS[way](engine)
        assert [each.event for each in outbox.deliveries()] == ["first"]
    with pytest.raises(webhookd.ConfigError, match='belongs to instance "shop"'):
        Outbox(database=engine)


def test_it_is_part_of_the_callers_transaction_and_leaves_its_settings(engine):
    settings = "SELECT current_setting('lock_timeout'), current_setting('statement_timeout')"
    with engine.connect() as connection, connection.begin() as transaction:
        if engine.name == "postgresql":
            connection.exec_driver_sql("SET lock_timeout = '7s'; SET LOCAL statement_timeout = '9min'")
        webhookd.migrate(connection)
        assert "webhookd_events" in inspect(connection).get_table_names()
        if engine.name == "postgresql":
            assert connection.exec_driver_sql(settings).one() == ("7s", "9min")
        transaction.rollback()
    assert inspect(engine).get_table_names() == []


def test_it_takes_djangos_connection(database_url, run_program):
    assert run_program(DJANGO, URL=database_url).splitlines() == ["[]", "['first']"]


def test_with_migrate_off_an_old_schema_stops_the_worker_at_its_start(engine):
    webhookd.migrate(engine)
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE webhookd_version SET version_num = '0006'")

    async def work(outbox):
        async with outbox.worker():
            pytest.fail("the application started")

    with Outbox(database=engine, migrate=False) as outbox:
        sent = []
        event.listen(
            outbox._real.database.engine, "before_cursor_execute", lambda *given: sent.append(given[2])
        )
        with pytest.raises(OutboxError, match="at schema 0006, this release needs"):
            asyncio.run(work(outbox))
    assert sent
    assert not [each for each in sent if each.split()[0] in ("CREATE", "ALTER", "DROP", "LOCK")]
