"""`webhookd db copy`, and what is said about an outbox that the config has left."""

import os
import re
import shlex
import shutil
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest
from sqlalchemy import select
from standardwebhooks import Webhook

from tests.support.rig import Rig, numbers
from tests.support.waiting import eventually
from tests.tenants.parts import emit
from webhookd.clock import Clock
from webhookd.operations import tokens
from webhookd.outbox import Database, memos, schema
from webhookd.outbox.database import copy
from webhookd.tenants.links import tenant_of_link


def contents(url):
    def read(connection):
        tables = schema.metadata.sorted_tables
        rows = {t.name: connection.execute(select(t).order_by(*t.primary_key)).all() for t in tables}
        # Opening an outbox on PostgreSQL notes that server's timeline, which is no part of what it holds.
        timeline = memos.key("outbox", "timeline")
        return rows | {schema.memos.name: [row for row in rows[schema.memos.name] if row.key != timeline]}

    with closing(Database(url, "webhookd", Clock())) as database:
        return database.read(read)


def sqlite_url(path):
    return f"sqlite:///{path.as_posix()}"


@pytest.fixture(params=["to postgres", "to sqlite"])
def urls(request, tmp_path, postgres_url):
    """A source and a target."""
    pair = sqlite_url(tmp_path / "outbox.db"), postgres_url
    return pair if request.param == "to postgres" else pair[::-1]


def test_an_outbox_moves_to_postgres_and_back(project, cli, postgres_url, make_receiver):
    receiver = make_receiver(lambda request: {0: 200, 1: 400}.get(request.json["extra"]["n"], 500))
    entry = {"url": receiver.url, "events": ["ping"], "retry": {"first_delay": "1h"}}
    entries = entry, entry | {"name": "paused", "url": make_receiver().url}
    first, last = sqlite_url(project.state_dir / "outbox.db"), sqlite_url(project.path / "back again.db")
    with Rig(project) as rig:
        rig.configure(*entries)
        rig.pause("paused")
        rig.emit(20, text="naïve 🙂 \0 \\N\t\n")
        rig.emit(name="unwanted", session="tab\t\\N 🙂")
        original = rig.emit(first=20, event_id="order-20")[0]
        rig.start()
        rig.wait_for_attempts(1, place=4)
        rig.stop()
    before, log = contents(first), cli.json("deliveries", "--limit", 100)

    assert "Deliveries: 42, with 40 pending" in cli("db", "copy", "--to", postgres_url).stdout
    assert contents(postgres_url) == contents(first) == before
    assert "has also used" not in cli("status", exits=1).stdout
    project.configure(*({"name": "ci"} | each for each in entries), database=postgres_url)
    assert cli.json("deliveries", "--limit", 100) == log
    cli("db", "copy", "--to", "back again.db")
    assert contents(last) == before

    receiver.default = 200
    for url in (postgres_url, last):
        sent = len(receiver.accepted)
        with Rig(project, database=url) as rig:
            rig.configure(*entries)
            again = rig.emit(first=20, event_id="order-20")[0]
            assert again.duplicate and again.deliveries == original.deliveries
            rig.emit(first=21)
            rig.advance(7200)
            rig.drain()
            assert numbers(receiver.accepted[sent:]) == list(range(2, 22))
            assert receiver.accepted[-2].json["delivery_id"] == original.deliveries["ci"]
            assert set(rig.states(endpoint="paused")) == {"pending"}


def test_numbers_of_pruned_rows_are_not_given_out_again(project, cli, ci, urls):
    source, target = urls
    with Rig(project, database=source) as rig:
        rig.configure(ci)
        rig.emit(3)
        for table in (schema.queue, schema.deliveries, schema.events):
            rig.instance.database.write(lambda connection, table=table: connection.execute(table.delete()))
    cli("db", "copy", "--to", target)
    project.configure(ci, database=target)
    cli("emit", "next")
    assert [row.seq for row in contents(target)["webhookd_deliveries"]] == [4]


def test_a_copy_that_is_interrupted_harms_neither_side(project, cli, ci, urls, monkeypatch):
    source, target = urls
    project.dotenv(KEY="k" * 40)
    with Rig(project, database=source, encryption_key_env="KEY") as rig:
        rig.configure(ci)
        rig.emit(30)
        rig.outbox.endpoints.create(tenant="acme", url="https://shop.example/")
        tokens.create(rig.instance, "grafana", "read")
        emit(rig, "acme")
    before, empty, insert = contents(source), contents(target), copy._insert

    def interrupt(connection, table, rows):
        insert(connection, table, rows)
        if table is schema.tenant_endpoints:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(copy, "_BATCH_ROWS", 7)
        patch.setattr(copy, "_insert", interrupt)
        cli("db", "copy", "--to", target, exits=130)
    assert (contents(source), contents(target)) == (before, empty)

    cli("db", "copy", "--to", target)
    assert contents(target) == before


def test_a_copy_that_is_killed_harms_neither_side(project, cli, ci, postgres_url):
    cli("emit", "kept")
    source = sqlite_url(project.state_dir / "outbox.db")
    before, empty = contents(source), contents(postgres_url)
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        # The copy stops at this trigger, with its events written and not yet committed.
        admin.execute("""
            SELECT pg_advisory_lock(1);
            CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
            CREATE TRIGGER stall AFTER INSERT ON webhookd_queue EXECUTE FUNCTION stall()""")
        process = project.start("db", "copy", "--to", postgres_url)
        waiting = (
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
        )
        eventually(lambda: admin.execute(waiting).fetchall())
        process.kill()
        process.wait()
    assert (contents(source), contents(postgres_url)) == (before, empty)

    cli("db", "copy", "--to", postgres_url)
    assert contents(postgres_url) == before


def test_a_copy_holds_only_a_few_events_at_a_time(project, cli, ci, urls, monkeypatch):
    source, target = urls
    with Rig(project, database=source) as rig:
        rig.configure(ci)
        rig.emit(20, text="x " * 5000)
    sizes, insert = [], copy._insert
    monkeypatch.setattr(copy, "_BATCH_BYTES", 35_000)

    def count(connection, table, rows):
        sizes.extend([len(rows)] if table is schema.events else [])
        insert(connection, table, rows)

    monkeypatch.setattr(copy, "_insert", count)
    cli("db", "copy", "--to", target)
    assert sizes == [4] * 5


def test_a_target_that_has_accepted_an_event_is_refused(project, cli, ci, urls):
    source, target = urls
    for url in urls:
        project.configure(ci, database=url)
        cli("emit", "one")
    before = contents(source), contents(target)
    project.configure(ci, database=source)

    assert "is not empty" in cli("db", "copy", "--to", target, exits=2).stderr
    assert (contents(source), contents(target)) == before


@pytest.mark.parametrize("side", [0, 1], ids=["source", "target"])
def test_a_running_worker_is_named_and_an_idle_past_is_no_obstacle(project, cli, ci, urls, side):
    source, target = urls
    with Rig(project, database=urls[side]) as rig:
        rig.configure(ci)
        rig.start()
        eventually(lambda: rig.workers[0].worker.idle_for is not None)
        project.configure(ci, database=source)
        said = cli("db", "copy", "--to", target, exits=2).stderr
        assert f"{rig.instance.database.address} (process {os.getpid()}" in said and "stop every" in said
    cli("db", "copy", "--to", target)


@pytest.mark.parametrize(
    ("target", "exits", "cause"),
    [
        (".webhookd/webhookd/outbox.db", 2, "is the outbox that this config uses"),
        ("mysql://me:hunter2secret@127.0.0.1/db", 2, "--to must be a postgresql:// URL"),
        ("", 2, "--to must be a file"),
        ("absent/outbox.db", 1, "its folder does not exist"),
        ("webhookd.yaml", 1, "is not a SQLite database"),
    ],
)
def test_a_bad_target(cli, ci, target, exits, cause):
    said = cli("db", "copy", "--to", target, exits=exits).stderr
    assert cause in said and "hunter2" not in said


@pytest.mark.parametrize("old", [None, "it's old.db"], ids=["the default", "a named file"])
def test_a_backlog_left_in_a_sqlite_file_is_named_until_it_is_dealt_with(project, cli, ci, monkeypatch, old):
    project.configure(ci, **({"database": old} if old else {}))
    cli("emit", "stranded")
    path = project.path / old if old else project.state_dir / "outbox.db"
    if not old:
        shutil.rmtree(project.state_dir / "outboxes")  # Version 1.0.0 kept no record.
    project.configure(ci, database="new.db")
    for command in ("status", "doctor"):
        said = cli(command).stdout
        assert f"{path}, which still has 1 pending" in said and "webhookd db copy" in said

    def in_old(*command):
        with monkeypatch.context() as patch:
            patch.setenv(
                "WEBHOOKD_DATABASE",
                shlex.split(said.partition("WEBHOOKD_DATABASE=")[2].partition(" set,")[0])[0],
            )
            cli(*command)

    in_old("db", "copy", "--to", "new.db")
    assert "has also used" not in cli("status", exits=1).stdout
    in_old("emit", "late")
    assert "which still has 1 pending" in cli("status", exits=1).stdout
    in_old("flush")
    assert "has also used" not in cli("status", exits=1).stdout


def test_a_postgres_outbox_that_was_left_is_named_and_its_password_is_not_kept(
    project, cli, ci, postgres_url
):
    url = postgres_url if urlsplit(postgres_url).password else postgres_url.replace("@", ":hunter2secret@")
    project.configure(ci, database=url)
    cli("emit", "stranded")
    project.configure(ci)
    said = cli("status").stdout
    assert f"{urlsplit(url).path}, which may hold a backlog" in said and "webhookd db copy" in said
    assert not any("@" in file.read_text() for file in project.state_dir.glob("outboxes/*"))

    os.remove(re.search(r"delete (.*)", said)[1])
    assert "has also used" not in cli("status").stdout


def test_moving_the_whole_project_leaves_nothing_behind(project, cli, ci, tmp_path):
    cli("emit", "kept")
    other = shutil.copytree(project.path, tmp_path / "elsewhere")
    said = cli("status", "--config", other / "webhookd.yaml", exits=1).stdout
    assert "has also used" not in said and "starts again empty" not in said


def test_tenants_and_tokens_move_to_postgres_and_back(project, cli, postgres_url, receiver):
    project.dotenv(KEY="k" * 40)
    loopback = {"allow_networks": "127.0.0.0/8", "allow_http": True}
    settings = {"encryption_key_env": "KEY", "public_url": "https://shop.example", "tenants": loopback}
    first, last = sqlite_url(project.state_dir / "outbox.db"), sqlite_url(project.path / "back.db")
    tenant = "é \\N 🙂"
    with Rig(project, **settings) as rig:
        rig.configure()
        secret = rig.outbox.endpoints.create(tenant=tenant, url=receiver.url, events=["ping"]).secret
        link = rig.outbox.portal_link(tenant).rpartition("/")[2]
        token = tokens.create(rig.instance, "grafana", "read")
        emit(rig, tenant, "unwanted")
        emit(rig, tenant)
        rig.drain()
        backlog = [emit(rig, tenant, session_id="s", event_id=f"order-{n}").deliveries for n in range(5)]
        listed = rig.outbox.endpoints.list(tenant)
    before = contents(first)

    for source, target in ((first, postgres_url), (postgres_url, last)):
        project.configure(database=source, **settings)
        assert "with 5 pending" in cli("db", "copy", "--to", target).stdout
        assert contents(target) == before

    for url in (postgres_url, last):
        with Rig(project, database=url, **settings) as rig:
            rig.configure()
            assert rig.outbox.endpoints.list(tenant) == listed
            assert tenant_of_link(rig.instance, link) == tenant
            assert tokens.find(rig.instance, {tokens.digest_of(tokens.proof_of(token.encode()))})
            assert emit(rig, tenant, event_id="order-4").deliveries == backlog[4]
            sent = len(receiver.requests)
            rig.drain()
        arrived = receiver.requests[sent:]
        assert [{listed[0].id: request.headers["webhook-id"]} for request in arrived] == backlog
        assert all(Webhook(secret).verify(request.body, request.headers) for request in arrived)
