"""A backlog that follows a vacuum of the empty queue."""

import subprocess

import psycopg
import pytest

from tests.support.programs import need
from tests.support.rig import Rig
from webhookd.outbox.database import estimates
from webhookd.worker.chores.heartbeat import Heartbeat

BACKLOG = 600


@pytest.fixture
def rig(project, postgres_url):
    """Its history is a backlog that was cancelled."""
    with Rig(project, database=postgres_url) as rig:
        rig.configure({"url": "http://127.0.0.1:9/"})
        rig.emit(BACKLOG)
        rig.cancel()
        yield rig


@pytest.fixture
def admin(rig, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        for table in ("queue", "deliveries", "events"):
            connection.execute(f"ALTER TABLE webhookd_{table} SET (autovacuum_enabled = false)")
        connection.execute("VACUUM ANALYZE webhookd_queue")
        assert expected_rows(connection, "queue") == 1
        yield connection


def expected_rows(connection, table):
    (plan,) = connection.execute(f"EXPLAIN (FORMAT JSON) SELECT * FROM webhookd_{table}").fetchone()[0]
    return plan["Plan"]["Plan Rows"]


def test_one_large_accept_is_known_to_the_planner(rig, admin):
    rig.emit(BACKLOG)
    assert expected_rows(admin, "queue") == BACKLOG


def test_so_are_many_small_ones(rig, admin):
    for _ in range(50):
        rig.emit(3)
    assert expected_rows(admin, "queue") >= 64


def test_so_is_a_replay(rig, admin):
    rig.replay(state="cancelled")
    assert expected_rows(admin, "queue") >= 256


def test_so_is_the_log_after_all_of_it_was_pruned(rig, admin):
    rig.advance(400 * 86400)
    assert rig.prune() == BACKLOG
    admin.execute("ANALYZE webhookd_deliveries, webhookd_events")
    assert [expected_rows(admin, table) for table in ("deliveries", "events")] == [1, 1]

    rig.emit(BACKLOG)
    assert [expected_rows(admin, table) for table in ("deliveries", "events")] == [BACKLOG, BACKLOG]


def test_an_accept_does_not_wait_for_a_vacuum_and_the_heartbeat_makes_up_for_it(rig, admin):
    with admin.transaction():
        admin.execute("LOCK webhookd_queue IN SHARE UPDATE EXCLUSIVE MODE")
        rig.emit(BACKLOG)
    assert expected_rows(admin, "queue") == 1

    Heartbeat(rig.instance, 1).beat()
    assert expected_rows(admin, "queue") == BACKLOG


def test_a_short_queue_is_not_analyzed(rig, admin):
    rig.emit(10)
    rig.instance.database.write(estimates.correct)
    assert expected_rows(admin, "queue") == 1


def test_an_outbox_that_was_restored_into_an_empty_database_takes_a_backlog(rig, admin, postgres_url):
    """The manual's backup holds the tables, and no function."""
    backup = subprocess.check_output(
        [need("pg_dump"), "--clean", "--if-exists", "--table=webhookd_*", postgres_url]
    )
    admin.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    restore = [need("psql"), "--single-transaction", "--set=ON_ERROR_STOP=1", postgres_url]
    subprocess.run(restore, input=backup, capture_output=True, check=True)
    rig.emit(10)
    rig.cancel()
    admin.execute("VACUUM ANALYZE webhookd_queue")

    rig.emit(BACKLOG)
    assert expected_rows(admin, "queue") == BACKLOG
