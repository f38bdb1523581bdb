"""Today's release beside the next, which is today's code with one more migration."""

import contextlib
import itertools
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import NullPool, create_engine, inspect, text

import webhookd
from tests.support.project import Process
from tests.support.waiting import eventually
from webhookd import Outbox, OutboxError
from webhookd.outbox.database import migrate

# The newest revision of the last release, or of the first that was made to run beside another.
RELEASED = "0007"
TODAY = migrate.REVISIONS[-1]

TRIAL = """
import sqlalchemy as sa
from alembic import op

from webhookd.outbox.schema import metadata

revision, down_revision = "9000", "{today}"

def upgrade():
    {change}

def downgrade():
    for table in metadata.tables:
        op.execute(f"ALTER TABLE {{table}} DROP COLUMN trial")
"""
ADD_COLUMNS = "for table in metadata.tables: op.add_column(table, sa.Column('trial', sa.Text))"
NEXT_RELEASE = """
import pathlib, sys
import alembic.command, sqlalchemy, webhookd
from webhookd.outbox.database import migrate

scripts, url, step = sys.argv[1:]
today = migrate.REVISIONS[-1]
migrate.scripts, migrate._WARN_AFTER = lambda: pathlib.Path(scripts), 0
migrate.REVISIONS += ("9000",)
if step == "break":
    migrate.OLDEST_SCHEMA = "9000"
if step == "back":
    migrate.REVISIONS += ("9001",)
    alembic.command.upgrade = lambda config, _: alembic.command.downgrade(config, today)
if step == "joined":
    options = {"timeout": 60} if "sqlite" in url else {}
    with sqlalchemy.create_engine(url, connect_args=options).begin() as given:
        webhookd.migrate(given)
else:
    webhookd.migrate(url)
"""


@pytest.fixture
def url(database_url, folder):
    return database_url.replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def engine(url):
    """The application's. On PostgreSQL it prepares every statement, which a changed table must not upset."""
    engine = create_engine(url, connect_args={"timeout": 60} if "sqlite" in url else {"prepare_threshold": 0})
    yield engine
    engine.dispose()


def scripts_with(change, folder):
    scripts = shutil.copytree(migrate.scripts(), folder / "next", dirs_exist_ok=True)
    (scripts / "versions" / "9000_trial.py").write_text(TRIAL.format(today=TODAY, change=change))
    return scripts


@pytest.fixture
def next_release(folder, url):
    scripts, started = scripts_with(ADD_COLUMNS, folder), []

    def start(step):
        arguments = [sys.executable, "-c", NEXT_RELEASE, scripts, url, step]
        started.append(Process(arguments, folder / f"{step}.log", env=os.environ))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def finish(process):
    assert process.wait(120) == 0, process.output


class Shop:
    """Takes orders in three threads, each with its event, until the block ends."""

    def __init__(self, engine, outbox):
        self.engine, self.outbox, self.taken = engine, outbox, []
        self._numbers, self._closing = itertools.count(), threading.Event()

    def order(self, connection):
        number = next(self._numbers)
        connection.execute(text("INSERT INTO orders VALUES (:n)"), {"n": number})
        tenant = "acme" if number % 2 else None
        self.outbox.emit("order.paid", {"n": number}, tenant=tenant, connection=connection)
        return number

    def _sell(self):
        for _ in range(4000):
            if self._closing.wait(0.03):
                return
            with self.engine.begin() as connection:
                number = self.order(connection)
            self.taken.append(number)

    @contextlib.contextmanager
    def open(self):
        with ThreadPoolExecutor() as threads:
            self._sellers = [threads.submit(self._sell) for _ in range(3)]
            try:
                yield
            finally:
                self._closing.set()
        for seller in self._sellers:
            seller.result()

    def takes_more(self, count=30):
        """Past psycopg's prepared statements of before, and past several tries of a waiting migration."""
        wanted = len(self.taken) + count
        eventually(lambda: len(self.taken) >= wanted or any(each.done() for each in self._sellers))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["own", "joined"])
def test_no_order_fails_and_no_event_is_lost_while_a_column_comes_and_goes(
    project, url, engine, receiver, next_release, way
):
    key, on_postgres = "k" * 32, engine.name == "postgresql"
    project.dotenv(KEY=key)
    project.configure(
        {"name": "ours", "url": receiver.url, "events": ["order.*"]},
        database=url,
        encryption_key_env="KEY",
        tenants={"allow_networks": ["127.0.0.0/8"], "allow_http": True},
    )
    with Outbox.from_config(project.config_path) as outbox:
        outbox.endpoints.create(tenant="acme", url=receiver.url)
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE orders (n INTEGER)")
        worker, shop = project.start("run"), Shop(engine, outbox)

        def delivers_more():
            shop.takes_more()
            receiver.wait_for(len(shop.taken))

        def has_column():
            with engine.connect() as connection:
                return "trial" in {each["name"] for each in inspect(connection).get_columns("webhookd_queue")}

        with shop.open():
            delivers_more()
            with engine.begin() as slow:
                if on_postgres:
                    late = [shop.order(slow)]
                else:  # SQLite has one writer at a time, so only a reader can stay beside the others.
                    late = []
                    slow.exec_driver_sql("BEGIN")
                    slow.exec_driver_sql("SELECT count(*) FROM webhookd_events")
                upgrading = next_release(way)
                if on_postgres:
                    upgrading.wait_for("waiting to upgrade")
                    delivers_more()
                    assert upgrading.poll() is None and not has_column()
                else:
                    finish(upgrading)
            finish(upgrading)
            assert has_column()
            delivers_more()

            # Today's release also starts on the newer schema, as when a deploy is taken back.
            webhookd.migrate(url)
            project.run("emit", "order.checked", "--data", '{"n": -1}')
            assert has_column()

            finish(next_release("back"))
            assert not has_column()
            delivers_more()

        with engine.connect() as connection:
            orders = set(connection.scalars(text("SELECT n FROM orders")))
        assert orders == {*shop.taken, *late}
        receiver.wait_for(len(orders) + 1)
        eventually(lambda: not outbox.deliveries(state="pending"))
    bodies = [request.json for request in receiver.accepted]
    assert sorted((each.get("extra") or each["data"])["n"] for each in bodies) == [-1, *sorted(orders)]
    assert worker.stop() == 0
    assert " error " not in worker.output, worker.output


@pytest.mark.slow
def test_a_release_that_is_too_old_stops_also_while_it_runs(project, url, engine, next_release):
    project.configure({"name": "ours", "url": "http://127.0.0.1:9/", "events": ["*"]}, database=url)
    worker = project.start("run")
    worker.wait_for("worker started")
    too_old = r"upgraded by a newer webhookd, and needs one that knows schema 9000 .*upgrade webhookd"
    with Outbox.from_config(project.config_path) as outbox:
        outbox.emit("before")
        finish(next_release("break"))

        with pytest.raises(OutboxError, match=too_old):
            outbox.emit("after")
        with engine.begin() as connection, pytest.raises(OutboxError, match=too_old):
            outbox.emit("after", connection=connection)
    assert worker.wait(60) == 1
    assert "error: " in worker.output.splitlines()[-1] and "upgrade webhookd" in worker.output
    assert "upgrade webhookd" in project.run("run", exits=1).stderr
    with pytest.raises(OutboxError, match=too_old):
        webhookd.migrate(url)
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM webhookd_events")) == 1


def test_a_migration_gives_way_to_an_order_that_waits_for_its_caller(postgres_url, folder, monkeypatch):
    """Neither could ever go on, and PostgreSQL sees no deadlock, since the migration never waits long."""
    engine = create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (n INTEGER)")
    outbox = Outbox(database=engine)
    scripts = scripts_with(ADD_COLUMNS, folder)
    monkeypatch.setattr(migrate, "scripts", lambda: scripts)
    with outbox, ThreadPoolExecutor() as threads, engine.begin() as order:
        outbox.emit("order.paid", connection=order)
        monkeypatch.setattr(migrate, "REVISIONS", (*migrate.REVISIONS, "9000"))
        with pytest.raises(OutboxError, match="first in its transaction"), engine.begin() as deploy:
            deploy.exec_driver_sql("ALTER TABLE orders ADD COLUMN note text")
            inserting = threads.submit(order.exec_driver_sql, "INSERT INTO orders VALUES (1)")
            with engine.connect() as look:
                eventually(lambda: look.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted")))
            webhookd.migrate(deploy)
        inserting.result()


def shape(connection):
    """What the statements of a running release depend on."""
    found, tables = inspect(connection), {}
    for name in found.get_table_names():
        columns = {each["name"]: each for each in found.get_columns(name)}
        rules = [found.get_pk_constraint(name), *found.get_unique_constraints(name)]
        rules += [*found.get_check_constraints(name), *found.get_foreign_keys(name)]
        indexes = {each["name"]: (each["column_names"], each["unique"]) for each in found.get_indexes(name)}
        # It changes when a table is written anew.
        where = "SELECT rootpage FROM sqlite_master WHERE name = :name"
        if connection.dialect.name == "postgresql":
            where = "SELECT pg_relation_filenode(CAST(:name AS regclass))"
        tables[name] = columns, rules, indexes, connection.scalar(text(where), {"name": name})
    return tables


def breaches(engine, scripts):
    """How the migrations after OLDEST_SCHEMA would break a release that knows only that, or hold it up."""
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(scripts))
        command.upgrade(config, migrate.OLDEST_SCHEMA)
        before = shape(connection)
        command.upgrade(config, "head")
        after = shape(connection)
    for table, (columns, rules, indexes, storage) in before.items():
        if table not in after:
            yield f"{table} is gone"
            continue
        new_columns, new_rules, new_indexes, new_storage = after[table]
        for name, old in columns.items():
            if (new := new_columns.get(name)) is None:
                yield f"{table}.{name} is gone"
            elif any(repr(new[key]) != repr(old[key]) for key in ("type", "nullable", "default")):
                yield f"{table}.{name} has changed"
        for name, new in new_columns.items():
            if name not in columns and not new["nullable"] and new["default"] is None:
                yield f"{table}.{name} needs a value"
        if new_rules != rules:
            yield f"{table} has other constraints"
        if new_indexes != indexes:  # Building one takes as long as the table is, with writes locked out.
            yield f"{table} has other indexes"
        if new_storage != storage:
            yield f"{table} is rewritten"


def test_every_migration_lets_the_previous_release_go_on(engine):
    assert migrate.OLDEST_SCHEMA <= RELEASED
    assert list(breaches(engine, migrate.scripts())) == []


@pytest.mark.parametrize(
    ("change", "breach"),
    [
        ("ALTER TABLE webhookd_tokens ADD COLUMN note text", None),
        ("CREATE TABLE webhookd_more (id integer NOT NULL UNIQUE)", None),
        ("DROP TABLE webhookd_tokens", "webhookd_tokens is gone"),
        ("ALTER TABLE webhookd_workers RENAME key_ids TO keys", "webhookd_workers.key_ids is gone"),
        ("ALTER TABLE webhookd_workers ADD COLUMN zone text NOT NULL", "webhookd_workers.zone needs a value"),
        ("CREATE INDEX webhookd_when ON webhookd_events (occurred_at)", "webhookd_events has other indexes"),
        ("ALTER TABLE webhookd_workers ALTER key_ids SET NOT NULL", "webhookd_workers.key_ids has changed"),
        ("ALTER TABLE webhookd_workers ADD CHECK (pid > 1)", "webhookd_workers has other constraints"),
        ("ALTER TABLE webhookd_events ADD luck float DEFAULT random()", "webhookd_events is rewritten"),
    ],
)
def test_that_rule_notices_a_breach(postgres_url, folder, change, breach):
    engine = create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    found = list(breaches(engine, scripts_with(f"op.execute({change!r})", folder)))
    assert found == ([breach] if breach else [])
