"""A deploy reaches one process at a time, so for a while their configs, keys and environments differ."""

import json
import shutil
import threading

import pytest

from tests.deploy.machines import NEW_KEY, OLD_KEY, Load, data, entry, missing, numbers, out_of_order
from tests.support.receiver import Reply
from tests.support.waiting import eventually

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
def test_a_worker_with_the_old_filter_sends_what_the_wider_one_accepted(
    machine, database_url, receiver, narrow
):
    machine("old", database_url, entry(receiver, **narrow)).start_worker()
    new = machine("new", database_url, entry(receiver))

    emit_orders(new.outbox)

    assert new.settled() == {"delivered": 60}
    assert numbers(receiver.accepted) == list(range(60))


def test_a_worker_that_restarts_with_the_old_filter_cancels_nothing(machine, database_url, receiver):
    old = machine("old", database_url, entry(receiver, **FILTERS["when"]))
    old.run("run", "--until-idle")
    new = machine("new", database_url, entry(receiver))
    emit_orders(new.outbox)

    old.start_worker()

    assert new.settled() == {"delivered": 60}
    assert numbers(receiver.accepted) == list(range(60))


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


def test_a_410_from_the_old_url_pauses_only_the_worker_that_has_it(machine, database_url, make_receiver):
    answer = threading.Event()
    gone, moved, witness = make_receiver(Reply(410, after=answer)), make_receiver(), make_receiver()
    old = machine("old", database_url, entry(gone, timeout=60))
    old_worker = old.start_worker()
    old.outbox.emit("order.paid", {"n": 0}, session_id="customer-7")
    gone.wait_for(1)
    new = machine("new", database_url, entry(moved, timeout=60), entry(witness, "witness", events=["up"]))
    new_worker = new.start_worker()
    new.outbox.emit("up")
    witness.wait_for(1)

    answer.set()  # The refusal comes when the new entry is already at work.
    for n in range(1, 20):
        new.outbox.emit("order.paid", {"n": n}, session_id="customer-7")

    assert new.settled(endpoint="shop") == {"delivered": 20}
    assert len(gone.requests) == 1
    assert (old_worker.stop(), new_worker.stop()) == (0, 0)
    new.start_worker()
    new.outbox.emit("order.paid", {"n": 20}, session_id="customer-7")
    assert new.settled(endpoint="shop") == {"delivered": 21}
    assert numbers(moved.accepted) == list(range(21))
    assert new.status()["healthy"]


def test_the_worker_that_has_the_new_key_sends_what_the_other_cannot_read(machine, database_url, receiver):
    new = machine("new", database_url, entry(receiver), keys=BOTH_KEYS)
    new.start_worker()
    machine("old", database_url, entry(receiver)).start_worker()

    for n in range(100):
        new.outbox.emit("order.paid", {"n": n}, session_id=f"customer-{n % 5}")

    assert new.settled() == {"delivered": 100}
    for session in range(5):
        assert [n for n in numbers(receiver.accepted) if n % 5 == session] == list(range(session, 100, 5))
    assert new.status()["healthy"]


@pytest.mark.parametrize("tenant", [None, "acme"])
def test_nothing_overtakes_a_delivery_that_waits_for_the_new_key(machine, database_url, receiver, tenant):
    old = machine("old", database_url, entry(receiver))
    new = machine("new", database_url, entry(receiver), keys=BOTH_KEYS)
    whose = {"tenant": tenant} if tenant else {}
    if tenant:
        old.outbox.endpoints.create(tenant=tenant, url=receiver.url)
    for n in range(20):
        (old if n % 2 else new).outbox.emit("order.paid", {"n": n}, session_id="customer-7", **whose)
    old.outbox.emit("order.paid", {"n": -1}, session_id="customer-8", **whose)

    old.start_worker()
    assert old.settled(session_id="customer-8") == {"delivered": 1}  # So it has met the others, too.
    new.start_worker()

    assert new.settled() == {"delivered": 21}
    assert numbers(receiver.accepted) == [-1, *range(20)]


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


@pytest.mark.parametrize("first", ["applications", "workers"])
def test_a_deploy_of_filters_a_url_and_a_key_under_load_loses_cancels_and_strands_nothing(
    machine, database_url, receiver, first
):
    moved = threading.Event()
    receiver.default = lambda request: 410 if request.path == "/old" and moved.is_set() else 200
    before = entry(receiver, url=f"{receiver.origin}/old", events=["order.placed"], when="extra.total > 200")
    after = entry(receiver, url=f"{receiver.origin}/new", events=["order.*"], when="extra.total > 0")
    hosts = {name: machine(name, database_url, before) for name in ("app-1", "app-2", "worker-1", "worker-2")}
    hosts["app-1"].outbox.endpoints.create(tenant="acme", url=f"{receiver.origin}/acme")
    apps = {name: Load(hosts[name], f"{name}-before") for name in ("app-1", "app-2")}
    workers = {name: hosts[name].start_worker() for name in ("worker-1", "worker-2")}
    loads = list(apps.values())

    def work_a_while():
        for app in apps.values():
            app.go_on_for(40)

    work_a_while()
    turns = ["app-1", "worker-1", "app-2", "worker-2"]
    for name in turns if first == "applications" else reversed(turns):
        if name in apps:
            apps[name].stop()
            hosts[name].deploy(after, keys=BOTH_KEYS)
            apps[name] = Load(hosts[name], f"{name}-after")
            loads.append(apps[name])
        else:
            assert workers[name].stop() == 0
            hosts[name].deploy(after, keys=BOTH_KEYS)
            workers[name] = hosts[name].start_worker()
            moved.set()
        work_a_while()
    for app in apps.values():
        app.stop()

    host, emits = hosts["worker-1"], [emit for load in loads for emit in load.emits]
    assert [emit for emit in emits if "refused" in emit] == []
    assert host.settled() == {"delivered": sum(len(emit["deliveries"]) for emit in emits)}
    assert missing(loads, receiver.accepted) == set()
    assert out_of_order(receiver.accepted) == {}
    assert {request.path for request in receiver.accepted} == {"/old", "/new", "/acme"}
    totals = {data(request)["total"] for request in receiver.accepted if request.path != "/acme"}
    assert totals == {100, 200, 300, 400}
    assert host.status()["healthy"]


def test_workers_that_all_go_back_to_an_earlier_file_go_on_sending(machine, database_url, make_receiver):
    earlier, later = make_receiver(), make_receiver()
    host = machine("host", database_url, entry(earlier))
    workers = host.start_worker(), host.start_worker()
    host.run("emit", "order.paid")
    earlier.wait_for(1)
    kept = shutil.copy2(host.config_path, host.path / "kept.yaml")

    host.configure(entry(later), **json.loads(kept.read_text())["webhookd"])
    eventually(lambda: all("reloaded" in worker.output for worker in workers))
    host.run("emit", "order.paid")
    later.wait_for(1)
    kept.replace(host.config_path)  # It has the time that it had before.
    eventually(lambda: all(worker.output.count("reloaded") == 2 for worker in workers))
    host.run("emit", "order.paid")

    assert host.settled(30) == {"delivered": 3}
    assert (len(earlier.requests), len(later.requests)) == (2, 1)


@pytest.mark.parametrize("orders", [("session", "endpoint"), ("endpoint", "session")], ids="-".join)
def test_a_session_keeps_its_order_while_emitters_differ_in_order(machine, database_url, receiver, orders):
    old, new = (machine(order, database_url, entry(receiver, order=order)) for order in orders)
    new.start_worker()
    new.outbox.emit("order.paid", {"n": 0}, session_id="customer-7")
    receiver.wait_for(1)
    new.run("pause", "shop")

    for n in range(1, 40):
        (old if n % 2 else new).outbox.emit("order.paid", {"n": n}, session_id="customer-7")
    new.run("resume", "shop")

    assert new.settled() == {"delivered": 40}
    assert numbers(receiver.accepted) == list(range(40))
