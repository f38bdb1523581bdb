"""Many events at once, one delivery, replays and tests; and endpoint calls in a caller's transaction."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from django.db import transaction
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

from tests.support.applications import django_on
from tests.support.rig import Rig
from tests.support.waiting import eventually
from webhookd import EventError, FieldError, NotFoundError, UsageError
from webhookd.signing import new_secret
from webhookd.tenants.endpoints import enable_and_replay
from webhookd.testing import capture

NOTES = text("SELECT count(*) FROM webhookd_arrivals")
TENANTS = {"allow_networks": ["127.0.0.0/8"], "allow_http": True, "retry": {"final_statuses": [400]}}


@pytest.fixture
def shop(project, database_url):
    project.dotenv(KEY=new_secret())
    with Rig(project, database=database_url, encryption_key_env="KEY", tenants=TENANTS) as rig:
        rig.configure()
        rig.url = database_url
        yield rig


class Undo(Exception):
    pass


@contextmanager
def transaction_on(url, driver, *, commit=True):
    try:
        if driver == "django":
            with django_on(url) as connection, transaction.atomic():
                yield connection
                if not commit:
                    raise Undo
        else:
            engine = create_engine(url.replace("postgresql:", f"postgresql+{driver}:"), poolclass=NullPool)
            with engine.begin() as connection:
                yield connection
                if not commit:
                    raise Undo
    except Undo:
        pass


def orders(count):
    return (
        {"name": "order.paid", "extra": {"n": n}, "tenant": ("acme", "bolt")[n % 2], "session_id": "s"}
        for n in range(count)
    )


def numbers(receiver, path):
    return [request.json["data"]["n"] for request in receiver.requests if request.path.endswith(path)]


def test_many_events_reach_their_own_tenants_in_order_and_only_if_they_commit(shop, receiver):
    outbox = shop.outbox
    made = [outbox.endpoints.create(tenant=each, url=f"{receiver.url}/{each}") for each in ("acme", "bolt")]

    with transaction_on(shop.url, "psycopg", commit=False) as connection:
        outbox.emit_many(orders(3), connection=connection)
    with transaction_on(shop.url, "psycopg") as connection:
        receipts = outbox.emit_many(orders(1010), connection=connection)
        assert outbox.emit_many([], connection=connection) == []
    shop.drain()

    assert [list(receipt.deliveries) for receipt in receipts] == [[each.id] for each in made] * 505
    assert numbers(receiver, "/acme") == list(range(0, 1010, 2))
    assert numbers(receiver, "/bolt") == list(range(1, 1010, 2))


def test_a_repeat_among_many_events_is_left_out(shop, receiver):
    shop.outbox.endpoints.create(tenant="acme", url=receiver.url)
    events = [{"name": "order.paid", "tenant": "acme", "event_id": id} for id in (1, 2, 1)]

    with capture(shop.outbox) as captured:
        receipts = shop.outbox.emit_many(events)

    assert [receipt.duplicate for receipt in receipts] == [False, False, True]
    assert [event.event_id for event in captured] == ["1", "2"]


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ("order.paid", EventError, r"events\[1\]: it must be a mapping"),
        ({"extra": {}}, EventError, r"events\[1\]: name is missing"),
        ({"name": "a", "tennant": "acme"}, EventError, r"events\[1\]: 'tennant' is not a key"),
        ({"name": "a", "extra": {"f": print}}, EventError, r"events\[1\]: extra.f is of the type"),
        ({"name": "a", "tenant": ""}, FieldError, r"events\[1\]: tenant must"),
        ({"name": "a", "occurred_at": "soon"}, EventError, r"events\[1\]: occurred_at must"),
    ],
)
def test_one_bad_event_is_named_and_none_is_stored(rig, bad, error, message):
    rig.configure({"url": "http://127.0.0.1:9/"})

    with pytest.raises(error, match=message):
        rig.outbox.emit_many([{"name": "good"}, bad])
    with pytest.raises(EventError, match="events must be a list"):
        rig.outbox.emit_many({"name": "good"})

    assert rig.deliveries() == []


def test_an_event_keeps_the_time_at_which_it_happened(shop, receiver):
    outbox, then = shop.outbox, datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
    outbox.endpoints.create(tenant="acme", url=receiver.url)

    for given in (then, then.astimezone().replace(tzinfo=None), "2026-03-01T13:30+01:00", then.timestamp()):
        outbox.emit("order.paid", tenant="acme", occurred_at=given)
    asyncio.run(outbox.aemit("order.paid", tenant="acme", occurred_at=then))
    shop.drain()

    assert [datetime.fromisoformat(request.json["timestamp"]) for request in receiver.requests] == [then] * 5


def test_a_failed_delivery_is_read_and_replayed_within_its_tenant(shop, receiver):
    outbox = shop.outbox
    for tenant in ("acme", "bolt"):
        outbox.endpoints.create(tenant=tenant, url=f"{receiver.url}/{tenant}")
    receiver.script(*[400] * 4)
    first, other, second, _ = (next(iter(each.deliveries.values())) for each in outbox.emit_many(orders(4)))
    shop.drain()

    details = outbox.delivery(first, tenant="acme")
    assert (details.delivery.state, [attempt.status for attempt in details.attempts]) == ("failed", [400])
    for call in (outbox.delivery, outbox.replay):
        with pytest.raises(NotFoundError):
            call(other, tenant="acme")
        with pytest.raises(NotFoundError):
            call(None, tenant="acme")
    with pytest.raises(UsageError, match="say which deliveries"):
        outbox.replay(endpoint=None)
    assert outbox.replay([], tenant="acme") == []
    assert outbox.replay(tenant="acme", since=datetime.now(UTC) + timedelta(hours=1)) == []
    assert outbox.replay(tenant="acme", since="1h") == [first, second]
    shop.drain()

    assert (numbers(receiver, "/acme"), numbers(receiver, "/bolt")) == ([0, 2, 0, 2], [1, 3])
    assert [attempt.status for attempt in outbox.delivery(first).attempts] == [400, 200]


def test_a_test_takes_its_name_from_the_endpoint_and_returns_the_answer(shop, receiver):
    calls = shop.outbox.endpoints
    made = calls.create(tenant="acme", url=receiver.url, events=["order.*"])
    receiver.script(503)

    async def in_a_loop():
        return calls.test(made.id, "order.paid", {"at": datetime(2026, 3, 1)}, tenant="acme")

    assert [trial.attempt.status for trial in (calls.test(made.id), asyncio.run(in_a_loop()))] == [503, 200]
    with pytest.raises(NotFoundError):
        calls.test(made.id, tenant="bolt")

    assert [(each.json["type"], each.json["data"], each.json["test"]) for each in receiver.requests] == [
        ("order.test", {}, True),
        ("order.paid", {"at": "2026-03-01T00:00:00"}, True),
    ]
    assert shop.deliveries() == []


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "django"])
def test_endpoint_calls_commit_and_roll_back_with_the_caller(shop, receiver, driver):
    outbox, calls = shop.outbox, shop.outbox.endpoints
    kept = calls.create(tenant="acme", url=f"{receiver.url}/old")
    doomed = calls.create(tenant="acme", url=f"{receiver.url}/doomed")
    outbox.emit("order.paid", {"n": 0}, tenant="acme", session_id="s")
    before = calls.list("acme")

    for commit in (False, True):
        assert calls.list("acme") == before
        with transaction_on(shop.url, driver, commit=commit) as connection:
            new = calls.create(tenant="acme", url=f"{receiver.url}/new", connection=connection)
            calls.update(kept.id, url=f"{receiver.url}/kept", connection=connection)
            calls.rotate_secret(kept.id, connection=connection)
            calls.delete(doomed.id, connection=connection)
            with pytest.raises(NotFoundError):  # A refusal leaves the transaction good.
                calls.update(kept.id, tenant="bolt", enabled=False, connection=connection)
            assert calls.get(new.id, connection=connection).url == new.url
            assert [each.id for each in calls.list("acme", connection=connection)] == [kept.id, new.id]
            outbox.emit("order.paid", {"n": 1}, tenant="acme", session_id="s", connection=connection)
    shop.drain()

    assert [numbers(receiver, f"/{path}") for path in ("kept", "new", "doomed")] == [[0, 1], [1], []]
    assert calls.get(kept.id).previous_secret_until


def test_an_asynchronous_connection_makes_endpoint_calls_through_run_sync(shop):
    calls = shop.outbox.endpoints
    url = shop.url.replace("postgresql:", "postgresql+asyncpg:").replace("sqlite:", "sqlite+aiosqlite:")

    def sign_up(connection):
        made = calls.create(tenant="acme", url="https://a.example/", connection=connection)
        calls.update(made.id, description="new", connection=connection)
        doomed = calls.create(tenant="acme", url="https://b.example/", connection=connection)
        shop.outbox.emit("order.paid", tenant="acme", connection=connection)
        calls.delete(doomed.id, connection=connection)

    async def main():
        async with create_async_engine(url, poolclass=NullPool).begin() as connection:
            with pytest.raises(TypeError, match="run_sync"):
                calls.list("acme", connection=connection)
            await connection.run_sync(sign_up)

    asyncio.run(main())

    assert [each.description for each in calls.list("acme")] == ["new"]
    assert sorted(shop.states()) == ["cancelled", "pending"]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_an_open_transaction_that_changes_one_endpoint_holds_up_no_other(shop, receiver):
    outbox = shop.outbox
    acme, _ = (
        outbox.endpoints.create(tenant=each, url=f"{receiver.url}/{each}") for each in ("acme", "bolt")
    )
    shop.start()

    with transaction_on(shop.url, "psycopg") as connection:
        outbox.endpoints.update(acme.id, url=f"{receiver.url}/moved", connection=connection)
        outbox.emit_many(orders(4))
        eventually(lambda: numbers(receiver, "/bolt") == [1, 3])

    eventually(lambda: numbers(receiver, "/moved") == [0, 2])


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_an_event_that_is_missed_just_as_its_endpoint_comes_back_keeps_its_place(shop, receiver, monkeypatch):
    monkeypatch.setattr("webhookd.tenants.endpoints._LONGEST_EMIT", 120)
    outbox = shop.outbox
    made = outbox.endpoints.create(tenant="acme", url=f"{receiver.url}/acme", enabled=False)
    outbox.emit("order.paid", {"n": 0}, tenant="acme", session_id="other")
    shop.start()

    with ThreadPoolExecutor(1) as portal, transaction_on(shop.url, "psycopg") as connection:
        outbox.emit("order.paid", {"n": 1}, tenant="acme", session_id="s", connection=connection)
        sent = portal.submit(enable_and_replay, shop.instance, made.id, "acme")
        eventually(lambda: outbox.endpoints.get(made.id).enabled)
        outbox.emit("order.paid", {"n": 2}, tenant="acme", session_id="s")
        eventually(lambda: shop.instance.database.read(lambda c: not c.scalar(NOTES)))
    receiver.wait_for(3)

    assert len(sent.result()) == 2
    assert [n for n in numbers(receiver, "/acme") if n] == [1, 2]
