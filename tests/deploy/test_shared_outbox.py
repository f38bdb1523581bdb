"""Many tenants and transactions share one outbox, and the trouble of one must not become another's."""

import itertools
import re

import pytest
from sqlalchemy import inspect, text

from tests.deploy.machines import entry, numbers
from tests.support.waiting import eventually
from webhookd import WebhookdError

pytestmark = pytest.mark.slow

BULK = "order " * 3000
TOO_MANY = 300  # events of that bulk, which come to 5 MiB
SAYS_WHY = re.compile(r"max_size|full|room|share|backlog")


@pytest.fixture
def engine(engine_for, database_url):
    engine = engine_for(database_url)
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE orders (tenant text, n integer)"))
    return engine


def place_order(engine, outbox, n, note="", **whose):
    """Commit an order with its event. Returns the receipt, or the error that undid the order."""
    try:
        with engine.begin() as connection:
            connection.execute(
                text("INSERT INTO orders VALUES (:tenant, :n)"), {"tenant": "", "n": n} | whose
            )
            return outbox.emit("order.paid", {"n": n, "note": note}, connection=connection, **whose)
    except WebhookdError as error:
        return error


def committed(engine):
    with engine.connect() as connection:
        return dict(connection.execute(text("SELECT tenant, count(*) FROM orders GROUP BY tenant")).all())


@pytest.mark.parametrize("trouble", ["dead", "rate limit"])
def test_two_tenants_that_fill_the_outbox_cost_only_themselves(
    machine, database_url, engine, make_receiver, trouble
):
    stuck, healthy, refusing, gone = (make_receiver(status) for status in (200, 200, 400, 410))
    if trouble == "dead":
        stuck.down()
    host = machine("host", database_url, entry(refusing), max_size="4MiB")
    outbox, hogs = host.outbox, ("hog-1", "hog-2")
    for hog in hogs:
        outbox.endpoints.create(tenant=hog, url=stuck.url, rate_limit=None if trouble == "dead" else "1/d")
    outbox.endpoints.create(tenant="healthy", url=healthy.url)
    outbox.endpoints.create(tenant="gone", url=gone.url)
    outbox.emit("order.paid")
    outbox.emit("order.paid", tenant="gone")
    host.run("flush", exits=1)
    host.start_worker()
    assert host.settled() == {"failed": 2}
    others_failures = {delivery.id for delivery in host.log()}

    for hog, n in itertools.product(hogs, range(TOO_MANY - 1)):
        place_order(engine, outbox, n, BULK, tenant=hog)
    host.run("flush", "--timeout", "2s", exits=None)  # A worker that starts makes what room it can.
    last = {hog: place_order(engine, outbox, TOO_MANY - 1, BULK, tenant=hog) for hog in hogs}
    for n in range(20):
        place_order(engine, outbox, n, BULK, tenant="healthy")

    assert committed(engine) == {"healthy": 20} | dict.fromkeys(hogs, TOO_MANY)
    healthy.wait_for(20)
    assert sorted(numbers(healthy.accepted)) == list(range(20))
    for hog in hogs:
        newest = outbox.deliveries(tenant=hog)[0]
        assert [(skip.endpoint, "failed") for skip in last[hog].skipped] == [(newest.endpoint, newest.state)]
        assert SAYS_WHY.search(newest.detail)
        assert outbox.deliveries(tenant=hog, state="pending")
    # What was accepted before the worker had marked them is never dropped. Beyond that, little may stay.
    backlog = sum(len(outbox.deliveries(tenant=hog, state="pending", limit=1000)) for hog in hogs)
    eventually(lambda: host.status()["used_bytes"] <= max(4 * 2**20, (backlog + 60) * (len(BULK) + 1000)))
    assert others_failures <= {delivery.id for delivery in host.log(state="failed")}


@pytest.mark.parametrize("whose", [{}, {"tenant": "acme"}], ids=["config", "tenant"])
def test_a_full_outbox_drops_nothing_in_silence_for_one_of_two_endpoints(
    machine, database_url, engine, make_receiver, whose
):
    dead, healthy = make_receiver(), make_receiver()
    dead.down()
    host = machine("host", database_url, entry(dead, "dead"), entry(healthy, "healthy"), max_size="4MiB")
    outbox, names = host.outbox, ["dead", "healthy"]
    if whose:
        names = [outbox.endpoints.create(url=each.url, **whose).id for each in (dead, healthy)]
    host.start_worker()

    for n in range(TOO_MANY):
        receipt = place_order(engine, outbox, n, BULK, **whose)
        assert not isinstance(receipt, WebhookdError), f"order {n} was undone: {receipt}"
        assert {*receipt.deliveries, *(skip.endpoint for skip in receipt.skipped)} == set(names)
        if n % 20 == 19:
            healthy.wait_for(n + 1)  # so that it has no backlog to be blamed for

    assert sorted(numbers(healthy.accepted)) == list(range(TOO_MANY))
    newest = outbox.deliveries(endpoint=names[0])[0]
    assert [(skip.endpoint, "failed") for skip in receipt.skipped] == [(names[0], newest.state)]
    assert SAYS_WHY.search(newest.detail)


@pytest.mark.parametrize("keyed", [False, True], ids=["plain", "with ids and sessions"])
def test_two_serializable_transactions_both_commit(machine, postgres_url, engine_for, receiver, keyed):
    host = machine("host", postgres_url)
    engine, tenants = engine_for(postgres_url, isolation_level="SERIALIZABLE"), ("acme", "globex")
    for tenant in tenants:
        host.outbox.endpoints.create(tenant=tenant, url=receiver.url)

    for n in range(10):
        keys = {"event_id": f"paid-{n}", "session_id": "customer-7"} if keyed else {}
        with engine.begin() as first, engine.begin() as second:
            for tenant, connection in zip(tenants, (first, second), strict=True):
                host.outbox.emit("order.paid", {"n": n}, tenant=tenant, connection=connection, **keys)

    assert [len(host.log(tenant=tenant)) for tenant in tenants] == [10, 10]


def test_emits_with_no_worker_add_only_events_and_deliveries(machine, database_url, engine, receiver):
    host = machine("host", database_url, entry(receiver), entry(receiver, "picky", when="extra.n < 0"))
    outbox = host.outbox
    growing = {"webhookd_events", "webhookd_deliveries", "webhookd_queue", "webhookd_arrivals"}
    others = {name for name in inspect(engine).get_table_names() if name.startswith("webhookd_")} - growing

    def most_rows_during(emits):
        """The most, since a table may fill up a little before it is trimmed."""
        most = dict.fromkeys(others, 0)
        for n in range(emits):
            with engine.begin() as connection:
                outbox.emit("order.paid", {"n": n}, connection=connection)
                for name in others if n % 100 == 99 else ():
                    most[name] = max(most[name], connection.scalar(text(f"SELECT count(*) FROM {name}")))
        return most

    earlier, later = most_rows_during(2000), most_rows_during(2000)

    assert others
    assert {name: (earlier[name], later[name]) for name in others if later[name] > earlier[name] + 200} == {}
    assert host.status()["endpoints"][0]["pending"] == 4000
    # The notes of arrival are part of the backlog: one for each delivery, until a worker has read it.
    notes = text("SELECT count(*) FROM webhookd_arrivals")
    with engine.connect() as connection:
        assert connection.scalar(notes) == 4000
    host.run("pause", "shop")
    host.run("run", "--until-idle")
    with engine.connect() as connection:
        assert connection.scalar(notes) == 0
