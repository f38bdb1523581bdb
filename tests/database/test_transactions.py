"""What `emit(connection=)` does to the application's connection, also when things go wrong."""

import asyncio
from contextlib import contextmanager, suppress

import psycopg
import pytest
from django import db
from django.db import transaction
from sqlalchemy import Engine, NullPool, create_engine, event, exc, make_url, text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from tests.support.applications import django_on
from tests.support.servers import pgbouncer
from webhookd import OutboxError, UsageError

ORDER = "INSERT INTO orders VALUES (1)"
DRIVERS = pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])


def engine_for(url, driver="psycopg", **options):
    return create_engine(
        url.replace("postgresql:", f"postgresql+{driver}:"), **{"poolclass": NullPool} | options
    )


def run(url, statement):
    with engine_for(url).begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.scalar() if result.returns_rows else None


@pytest.fixture
def shop(open_outbox):
    """Open an outbox beside a table of orders. Its `kept()` counts the orders and the events."""

    def shop(url):
        run(url, "CREATE TABLE orders (id INTEGER)")
        outbox = open_outbox(url)
        outbox.kept = lambda: (run(url, "SELECT count(*) FROM orders"), len(outbox.deliveries()))
        return outbox

    return shop


@contextmanager
def failing(url):
    """Storing an event fails part of the way through: at a lock on PostgreSQL, and at a trigger on SQLite."""
    if url.startswith("sqlite"):
        refuse = "BEGIN SELECT RAISE(ABORT, 'no room'); END"
        run(url, f"CREATE TRIGGER refuse BEFORE INSERT ON webhookd_deliveries {refuse}")
        yield "no room"
        return
    run(url, f"ALTER DATABASE {make_url(url).database} SET lock_timeout = '50ms'")
    with psycopg.connect(url) as other:
        other.execute("LOCK webhookd_deliveries")
        yield "lock timeout"


def test_django_gets_its_own_error_and_knows_that_the_transaction_is_broken(shop, database_url):
    outbox, committed = shop(database_url), []
    with failing(database_url) as cause, django_on(database_url) as connection, transaction.atomic():
        connection.cursor().execute(ORDER)
        transaction.on_commit(lambda: committed.append(True))
        with pytest.raises(db.DatabaseError, match=cause):
            outbox.emit("paid", connection=connection)
        with pytest.raises(transaction.TransactionManagementError):
            connection.cursor().execute("SELECT 1")
    assert (outbox.kept(), committed) == ((0, 0), [])


def test_an_inner_atomic_block_saves_djangos_transaction(shop, database_url):
    outbox = shop(database_url)
    with failing(database_url), django_on(database_url) as connection, transaction.atomic():
        connection.cursor().execute(ORDER)
        with pytest.raises(db.DatabaseError), transaction.atomic():
            outbox.emit("paid", connection=connection)
    assert outbox.kept() == (1, 0)


def test_django_learns_that_its_connection_was_lost(shop, postgres_url):
    outbox = shop(postgres_url)
    with django_on(postgres_url) as connection:
        outbox.emit("first", connection=connection)
        run(postgres_url, f"SELECT pg_terminate_backend({connection.connection.info.backend_pid}, 10000)")
        with pytest.raises(db.OperationalError):
            outbox.emit("refused", connection=connection)
        connection.close_if_unusable_or_obsolete()
        outbox.emit("second", connection=connection)
    assert outbox.kept() == (0, 2)


@DRIVERS
@pytest.mark.parametrize("kind", ["connection", "session"])
def test_sqlalchemy_cannot_commit_as_if_nothing_had_happened(shop, database_url, driver, kind):
    outbox, engine = shop(database_url), engine_for(database_url, driver)
    with (
        failing(database_url) as cause,
        engine.connect() if kind == "connection" else Session(engine) as given,
    ):
        given.execute(text(ORDER))
        with pytest.raises(exc.DBAPIError, match=cause):
            outbox.emit("paid", event_id="1", connection=given)
        with pytest.raises(OutboxError, match="rolled back"):
            given.commit()
        given.rollback()
        given.execute(text(ORDER))
        given.commit()
    assert outbox.kept() == (1, 0)


@pytest.mark.parametrize("undo", ["savepoint", "rollback"])
def test_sqlalchemy_goes_on_once_the_failure_is_rolled_back(shop, database_url, undo):
    outbox = shop(database_url)
    with failing(database_url), engine_for(database_url).connect() as connection:
        connection.execute(text(ORDER))
        undone = connection.begin_nested() if undo == "savepoint" else connection
        with pytest.raises(exc.DBAPIError):
            outbox.emit("paid", connection=connection)
        undone.rollback()
        connection.execute(text(ORDER))
        connection.commit()
    assert outbox.kept() == (2 if undo == "savepoint" else 1, 0)


def test_a_later_savepoint_does_not_undo_the_failure(shop, tmp_path):
    outbox = shop(url := f"sqlite:///{tmp_path / 'shop.db'}")
    with failing(url), engine_for(url).connect() as connection:
        with suppress(exc.DBAPIError):
            outbox.emit("paid", connection=connection)
        connection.begin_nested().rollback()
        with pytest.raises(OutboxError, match="rolled back"):
            connection.commit()


def test_an_async_transaction_cannot_commit_as_if_nothing_had_happened(shop, postgres_url):
    outbox = shop(postgres_url)

    async def pay():
        engine = create_async_engine(postgres_url.replace(":", "+asyncpg:", 1), poolclass=NullPool)
        async with engine.begin() as connection:
            await connection.execute(text(ORDER))
            with pytest.raises(exc.DBAPIError, match="lock timeout"):
                await outbox.aemit("paid", connection=connection)

    with failing(postgres_url), pytest.raises(OutboxError, match="rolled back"):
        asyncio.run(pay())


def test_a_busy_sqlite_file_leaves_the_transaction_good(shop, tmp_path):
    outbox = shop(url := f"sqlite:///{tmp_path / 'shop.db'}")
    with django_on(url, timeout=0) as connection, transaction.atomic():
        with engine_for(url).begin() as other:
            other.execute(text(ORDER))
            with pytest.raises(db.OperationalError, match="locked"):
                outbox.emit("refused", connection=connection)
        connection.cursor().execute(ORDER)
    assert outbox.kept() == (2, 0)


def test_no_second_connection_is_needed(shop, postgres_url, postgres_server):
    outbox, name = shop(postgres_url), make_url(postgres_url).database
    with django_on(postgres_url) as connection, Session(engine_for(postgres_url)) as session:
        connection.ensure_connection()
        session.connection()
        outbox.close()
        run(postgres_server.url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        with transaction.atomic():
            outbox.emit("in a transaction", connection=connection)
        outbox.emit("outside one", connection=connection)
        outbox.emit("in a session", connection=session)
        session.commit()
    run(postgres_server.url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert outbox.kept() == (0, 3)


def test_django_behind_a_pooler_with_one_connection(shop, postgres_url, tmp_path):
    with pgbouncer(tmp_path, postgres_url, pool_size=1) as pooler:
        outbox = shop(pooler.url)
        with django_on(pooler.url) as connection, transaction.atomic():
            connection.cursor().execute(ORDER)
            outbox.emit("paid", connection=connection)
        assert outbox.kept() == (1, 1)


def test_a_connection_is_checked_once(shop, postgres_url):
    outbox, statements = shop(postgres_url), []

    def note(_connection, _cursor, statement, *_):
        statements.append(statement)

    with django_on(postgres_url) as connection, transaction.atomic():
        event.listen(Engine, "before_cursor_execute", note)
        try:
            for _ in range(3):
                outbox.emit("paid", connection=connection)
        finally:
            event.remove(Engine, "before_cursor_execute", note)
    assert sum("current_database" in each for each in statements) == 1
    assert not [each for each in statements if "SAVEPOINT" in each or "set_config" in each]


@DRIVERS
def test_a_transaction_that_was_begun_by_hand_is_joined(shop, postgres_url, driver):
    outbox = shop(postgres_url)
    with engine_for(postgres_url, driver, isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql("BEGIN")
        outbox.emit("undone", connection=connection)
        connection.exec_driver_sql("ROLLBACK")
    assert outbox.kept() == (0, 0)


def test_a_connection_that_autocommits_stores_all_or_nothing(shop, database_url):
    outbox = shop(database_url)
    with (
        failing(database_url),
        engine_for(database_url, isolation_level="AUTOCOMMIT").connect() as connection,
    ):
        with pytest.raises(exc.DBAPIError):
            outbox.emit("paid", event_id="1", connection=connection)
        connection.execute(text(ORDER))
    if database_url.startswith("sqlite"):
        run(database_url, "DROP TRIGGER refuse")
    assert not outbox.emit("paid", event_id="1").duplicate
    assert outbox.kept() == (1, 1)


@pytest.mark.parametrize(
    "options",
    [{"schema_translate_map": {None: "acme"}}, {"stream_results": True}, {"yield_per": 10}],
    ids=str,
)
def test_the_connections_options_apply_to_the_applications_statements_alone(
    open_outbox, database_url, options
):
    engine = engine_for(database_url, execution_options=options)
    outbox = open_outbox(engine)
    with engine.begin() as connection:
        outbox.emit("paid", event_id="1", connection=connection)
        assert options.items() <= connection.get_execution_options().items()
    assert [delivery.event for delivery in outbox.deliveries()] == ["paid"]


@pytest.mark.parametrize("other_outbox", [False, True])
def test_tables_outside_the_connections_search_path_are_found(open_outbox, postgres_url, other_outbox):
    run(postgres_url, 'CREATE SCHEMA "Hooks"; CREATE SCHEMA shop; CREATE TABLE shop.orders (id INTEGER)')
    outbox = open_outbox(f'{postgres_url}?schema="Hooks"')
    other = open_outbox(f"{postgres_url}?schema=shop") if other_outbox else None
    with engine_for(postgres_url, connect_args={"options": "-csearch_path=shop"}).begin() as connection:
        for _ in range(2):
            outbox.emit("paid", connection=connection)
            connection.execute(text(ORDER))
    assert len(outbox.deliveries()) == 2 and not (other and other.deliveries())


def test_the_same_tables_on_another_server_are_not_the_outbox(open_outbox, own_postgres):
    with type(own_postgres)() as twin:
        outbox, _ = open_outbox(own_postgres.url), open_outbox(twin.url)
        with engine_for(twin.url).begin() as connection, pytest.raises(UsageError, match="own database"):
            outbox.emit("paid", connection=connection)


def test_tables_that_were_made_anew_are_the_outbox(open_outbox, postgres_url):
    outbox = open_outbox(postgres_url)
    run(postgres_url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    again = open_outbox(postgres_url)
    with engine_for(postgres_url).begin() as connection:
        outbox.emit("paid", connection=connection)
    assert len(again.deliveries()) == 1
