"""Statements are prepared on webhookd's own connections to PostgreSQL, unless a pooler is in between."""

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine

from tests.support.rig import Rig
from tests.support.waiting import eventually
from webhookd.outbox.schema import metadata
from webhookd.worker import dispatcher

PLANS = "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'WITH g AS%%'"
ROWS_READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relname LIKE 'webhookd%%' AND relkind IN ('r', 'i')"""
BACKLOG = 8000


@pytest.mark.parametrize(("url", "plans"), [("postgres_url", 1), ("pgbouncer_url", 0)])
def test_accepting_is_planned_once_unless_a_pooler_is_in_between(request, project, url, plans):
    with Rig(project, database=request.getfixturevalue(url)) as rig:
        rig.configure({"url": "http://127.0.0.1:9/"})
        for _ in range(20):
            rig.emit()
            rig.status()  # A read must not make the connection forget them.

        assert rig.instance.database.write(lambda c: c.exec_driver_sql(PLANS).scalar()) == plans
        assert rig.states() == ["pending"] * 20


def test_a_search_is_planned_for_its_own_values(project, postgres_url):
    with Rig(project, database=postgres_url) as rig:
        rig.configure({"url": "http://127.0.0.1:9/"})
        mode = rig.instance.database.read(lambda c: c.exec_driver_sql("SHOW plan_cache_mode").scalar())

    assert mode == "force_custom_plan"


@pytest.mark.slow
@pytest.mark.parametrize("whose", ["ours", "the application's"])
@pytest.mark.parametrize("tables", ["vacuumed", "short"])
def test_plans_that_were_made_for_empty_tables_do_not_walk_a_backlog(
    project, postgres_url, receiver, monkeypatch, tables, whose
):
    record_and_claim, rows_read = dispatcher.record_and_claim, []

    def counted(connection, *arguments):
        before = connection.exec_driver_sql(ROWS_READ).scalar()
        served = record_and_claim(connection, *arguments)
        rows_read.append(connection.exec_driver_sql(ROWS_READ).scalar() - before)
        return served

    def trickle(count):
        for _ in range(count):
            before = len(receiver.requests)
            rig.emit(session="trickle")
            receiver.wait_for(before + 1)

    monkeypatch.setattr("webhookd.worker.worker.HEARTBEAT", 3600)  # It would mend the estimates, but late.
    engine = create_engine(postgres_url.replace("://", "+psycopg://", 1), poolclass=NullPool)
    with Rig(project, database=postgres_url) as rig, psycopg.connect(postgres_url, autocommit=True) as admin:
        rig.configure({"url": receiver.url})
        rig.drain()
        for table in metadata.tables:
            admin.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
        rig.start()
        trickle(3 if tables == "short" else 0)
        admin.execute("VACUUM ANALYZE")
        trickle(25)

        monkeypatch.setattr(dispatcher, "record_and_claim", counted)
        events = [{"name": "ping", "session_id": f"s{n % 50}"} for n in range(BACKLOG)]
        expected = len(receiver.accepted) + BACKLOG
        with engine.begin() as connection:
            rig.outbox.emit_many(events, connection=None if whose == "ours" else connection)
        eventually(lambda: len(receiver.accepted) == expected, 150)

    assert BACKLOG < sum(rows_read) < 20 * BACKLOG
