"""A deploy reaches one process at a time, so for a while their configs, keys and environments differ."""

import pytest

from tests.deploy.machines import NEW_KEY, OLD_KEY, entry, numbers

pytestmark = pytest.mark.slow

BOTH_KEYS = (NEW_KEY, OLD_KEY)
# Each of these keeps out an `order.paid` whose `n` is 4 or more.
FILTERS = {
    "when": {"when": "extra.n < 4"},
    "unless": {"unless": "extra.n >= 4"},
    "events": {"events": ["order.placed"]},
}


def emit_orders(outbox, count=60):
    for n in range(count):
        outbox.emit("order.placed" if n < 4 else "order.paid", {"n": n}, session_id="customer-7")


@pytest.mark.parametrize("narrow", FILTERS.values(), ids=FILTERS)
def test_a_tighter_filter_applies_to_the_backlog(machine, database_url, receiver, narrow):
    host = machine("host", database_url, entry(receiver))
    emit_orders(host.outbox)

    host.deploy(entry(receiver, **narrow))
    host.start_worker()

    assert host.settled() == {"delivered": 4, "cancelled": 56}
    assert numbers(receiver.requests) == [0, 1, 2, 3]


def test_taking_back_a_wider_filter_applies_to_the_backlog(machine, database_url, receiver, make_receiver):
    narrow, witness = entry(receiver, **FILTERS["when"]), make_receiver()
    host = machine("host", database_url, narrow)
    host.start_worker()
    host.run("pause", "shop")

    def edit(shop, version):
        """Only a worker that has read the edit knows the second entry."""
        host.deploy(shop, entry(witness, f"witness-{version}", events=["edited"]))
        host.run("emit", "edited")
        witness.wait_for(version)

    edit(entry(receiver), version=1)
    emit_orders(host.outbox)
    edit(narrow, version=2)
    host.run("resume", "shop")

    assert host.settled(endpoint="shop") == {"delivered": 4, "cancelled": 56}
    assert numbers(receiver.requests) == [0, 1, 2, 3]


@pytest.mark.parametrize("lacks", ["the entry", "the secret's variable", "the URL's variable", "enabled"])
def test_a_worker_that_cannot_use_an_entry_leaves_it_to_one_that_can(
    machine, database_url, make_receiver, lacks
):
    receiver = make_receiver(strict=True, secret="secret-of-the-shop")
    shop = entry(receiver, url="${SHOP_URL}", secret_env="SHOP_SECRET")
    environment = {"SHOP_URL": receiver.url, "SHOP_SECRET": receiver.secret}
    entries, old_environment = {
        "the entry": ([], environment),
        "the secret's variable": ([shop], {"SHOP_URL": receiver.url}),
        "the URL's variable": ([shop], {"SHOP_SECRET": receiver.secret}),
        "enabled": ([shop | {"enabled": False}], environment),
    }[lacks]
    new = machine("new", database_url, shop, variables=environment)
    new.start_worker()
    machine("old", database_url, *entries).start_worker(env=old_environment)

    emit_orders(new.outbox)

    assert new.settled() == {"delivered": 60}
    assert numbers(receiver.accepted) == list(range(60))
    assert receiver.objections == []
