import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine, event, select

from tests.support.rig import Rig
from tests.support.waiting import eventually
from webhookd import Outbox
from webhookd.outbox import endpoints, schema
from webhookd.outbox.database.dialect import among, insert_rows, read_plain
from webhookd.worker import dispatcher

# Mostly what an array's text gives a meaning to.
TEXT = st.sampled_from(["NULL", "null", ""]) | st.text(" ,{}[]\"'\\\n%:é😀a")
LARGE = st.integers(-(2**63), 2**63 - 1)
ATTEMPT = st.tuples(
    LARGE,
    st.just(1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.none() | st.floats(0, 60),
    TEXT,
    st.none() | st.integers(100, 999),
    st.none() | TEXT,
    st.none() | st.binary(),
    st.none() | TEXT,
    st.none() | st.binary(),
    st.none(),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(rows=st.lists(ATTEMPT, min_size=1, max_size=4, unique_by=lambda row: row[0]))
@example(rows=[(2**63 - 1, 1, 1e18, None, "NULL", None, '{"a", b}', b"\0\xff", None, None, None)])
def test_a_batch_comes_back_as_it_went_in(database, rows):
    table, (key, *_) = schema.attempts, schema.attempts.c

    def round_trip(connection):
        connection.execute(table.delete())
        insert_rows(connection, table, " ".join(table.c.keys()), rows)
        by_text = select(table).where(among(table.c.result, "texts"))
        by_number = select(key, table.c.status).where(among(key, "keys"))
        return (
            connection.execute(by_text, {"texts": [row[4] for row in rows]}).all(),
            read_plain(connection, by_number, {"keys": [row[0] for row in rows]}),
        )

    whole, numbers = database.write(round_trip)

    assert set(map(tuple, whole)) == set(rows)
    assert set(map(tuple, numbers)) == {(row[0], row[5]) for row in rows}


@pytest.mark.parametrize("count", [1, 4])
def test_quick_receivers_do_not_tempt_a_worker_past_its_budget(rig, receiver, monkeypatch, count):
    budget, most_leased = 40, []
    monkeypatch.setattr("webhookd.outbox.queue.choice.MOST_LEASED", budget)
    monkeypatch.setattr("webhookd.outbox.queue.choice.CLAIM_AHEAD", 3600)
    record_and_claim = dispatcher.record_and_claim

    def counted(connection, *arguments):
        served = record_and_claim(connection, *arguments)
        most_leased.extend(len(state.leased()) for state in endpoints.own(connection).values())
        return served

    monkeypatch.setattr(dispatcher, "record_and_claim", counted)
    entries = [{"name": f"e{n}", "url": f"{receiver.origin}/{n}", "order": "none"} for n in range(count)]
    rig.configure(*entries)
    rig.emit(150)
    rig.start()

    eventually(lambda: len(receiver.accepted) == 150 * count)
    assert budget / count / 2 < max(most_leased) <= budget


def test_a_turn_does_not_walk_a_blocked_backlog(project, postgres_url, receiver, monkeypatch):
    counter = """SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) + pg_stat_get_xact_tuples_returned(
        'webhookd_queue'::regclass) FROM pg_index WHERE indrelid = 'webhookd_queue'::regclass"""
    record_and_claim, rows_read = dispatcher.record_and_claim, []

    def counted(connection, *arguments):
        before = connection.exec_driver_sql(counter).scalar()
        served = record_and_claim(connection, *arguments)
        rows_read.append(connection.exec_driver_sql(counter).scalar() - before)
        return served

    with Rig(project, database=postgres_url) as rig:
        rig.configure({"url": receiver.url, "retry": {"first_delay": "1h"}})
        rig.drain()
        receiver.script(500)
        rig.emit(3000, session="stuck")
        rig.instance.database.write(lambda connection: connection.exec_driver_sql("ANALYZE webhookd_queue"))
        monkeypatch.setattr(dispatcher, "record_and_claim", counted)
        rig.start()
        receiver.wait_for(1)
        rig.emit(session="other")
        eventually(lambda: rig.states(session="other") == ["delivered"])

    assert 0 < max(rows_read) < 100


def test_accepting_in_a_callers_transaction_takes_two_statements(postgres_url, receiver):
    engine, statements = create_engine(postgres_url.replace("://", "+psycopg://", 1)), []
    settings = {
        "encryption_key": "k" * 40,
        "tenants": {"allow_networks": ["127.0.0.0/8"], "allow_http": True},
    }
    with Outbox(database=engine, endpoints=[{"url": receiver.url, "events": ["*"]}], **settings) as outbox:
        outbox.endpoints.create(tenant="acme", url=receiver.url)
        outbox.endpoints.create(tenant="acme", url=receiver.url, enabled=False)
        with engine.begin() as connection:
            outbox.emit("first", connection=connection)
            event.listen(connection, "before_cursor_execute", lambda *given: statements.append(given[2]))
            receipts = [
                outbox.emit("order.paid", session_id="s", connection=connection, **whose)
                for whose in ({}, {"tenant": "acme"})
            ]
    engine.dispose()

    assert [len(receipt.deliveries) for receipt in receipts] == [1, 1]
    assert [statement.split()[0] for statement in statements] == ["SELECT", "WITH"] * 2
