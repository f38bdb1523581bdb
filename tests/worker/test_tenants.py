import pytest
from msgspec.structs import replace

from tests.support.receiver import HANG
from tests.support.rig import Rig
from tests.support.waiting import eventually
from webhookd.event import to_event
from webhookd.outbox import endpoints, tenants
from webhookd.outbox.schema import instance
from webhookd.outbox.tenants import DISABLED_BY_HAND, Definition, StoredEndpoint, new_id

DAY = 86400
KEY = "k" * 40
SETTINGS = {
    "encryption_key_env": "KEY",
    "tenants": {"allow_networks": ["127.0.0.0/8"], "allow_http": True},
}


class Shop(Rig):
    """It stores endpoints directly, since these tests are of the worker and not of what a tenant may give."""

    def add(self, tenant, url, count=1, **given):
        sealed = self.sealed(url, **given)
        now = self.clock.now()
        new = [StoredEndpoint(new_id(now), tenant, now, ("*",), sealed) for _ in range(count)]
        self.instance.database.write(
            lambda connection: tenants.save(connection, self.moment(connection), *new)
        )
        return new[0].id

    def moment(self, connection):
        return self.instance.database.moment(connection)

    def sealed(self, url, **given):
        return Definition(url=url, secret="whsec_" + "A" * 32, **given).seal(self.instance.intake.cipher)

    def change(self, id, **changes):
        self.instance.database.write(
            lambda c: tenants.save(c, self.moment(c), replace(tenants.lock(c, id), **changes))
        )
        self.instance.wake_workers()

    def stored(self, id):
        return self.instance.database.read(lambda connection: tenants.by_id(connection, [id]))[id]

    def order(self, *tenant_ids, count=1, session="", event_id=None, **extra):
        events = []
        for tenant in tenant_ids:
            for n in range(count):
                data = {"hook_event_name": "order.paid", "session_id": session, "event_id": event_id}
                events.append(to_event(data | {"extra": {"n": n, **extra}}, via="api"))
                events[-1].tenant = tenant
        return self.instance.accept(events)


@pytest.fixture
def shop(project, database_url, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    with Shop(project, database=database_url, **SETTINGS) as shop:
        shop.configure()
        yield shop


def data(requests):
    return [request.json["data"] for request in requests]


def test_a_tenants_events_go_to_its_endpoints_alone_and_no_other_event_does(shop, make_receiver):
    own, acme, other = make_receiver(), make_receiver(), make_receiver()
    shop.configure({"url": own.url})
    shop.add("acme", acme.url)
    shop.add("other", other.url)
    shop.emit()
    shop.order("acme", password="as the application gave it")
    (nobodys,) = shop.order("nobody")
    shop.drain()
    assert [request.json["hook_event_name"] for request in own.requests] == ["ping"]
    assert data(acme.requests) == [{"n": 0, "password": "as the application gave it"}]
    assert (other.requests, nobodys.deliveries) == ([], {})


def test_each_tenant_has_its_own_idempotency_keys(shop, receiver):
    shop.configure({"url": receiver.url})
    shop.add("acme", receiver.url)
    shop.add("other", receiver.url)
    receipts = [*shop.emit(event_id="1"), *shop.order("acme", "other", "acme", event_id="1")]
    assert [receipt.duplicate for receipt in receipts] == [False, False, False, True]


def test_a_busy_worker_follows_a_change_that_another_process_made(shop, make_receiver):
    old, new = make_receiver(), make_receiver()
    id = shop.add("acme", old.url, rate_limit=2)
    shop.order("acme", count=200, session="s")
    shop.start()
    old.wait_for(1)
    shop.change(id, sealed=shop.sealed(new.url))
    eventually(lambda: set(shop.states()) == {"delivered"})
    assert [each["n"] for each in data(old.requests + new.requests)] == list(range(200))


def test_an_endpoint_disabled_by_hand_keeps_its_backlog_until_it_is_enabled(shop, receiver):
    id = shop.add("acme", receiver.url)
    shop.order("acme")
    shop.change(id, disabled=DISABLED_BY_HAND)
    (skipped,) = shop.order("acme")
    shop.drain()
    assert (shop.states(), skipped.skipped[0].reason) == (["pending"], "the endpoint is disabled")
    shop.change(id, disabled=None)
    shop.drain()
    assert shop.states() == ["delivered"]


def test_what_is_left_for_a_deleted_endpoint_is_cancelled_and_its_state_goes(shop, receiver):
    id = shop.add("acme", receiver.url)
    shop.order("acme", count=3, session="s")
    shop.instance.database.write(lambda connection: tenants.remove(connection, id, shop.clock.now()))
    shop.drain()
    assert (shop.states(), receiver.requests) == (["cancelled"] * 3, [])
    assert shop.instance.database.read(lambda connection: endpoints.states(connection, [id])) == {}


def test_without_its_key_an_endpoints_deliveries_wait(shop, receiver, monkeypatch, caplog):
    shop.add("acme", receiver.url)
    shop.order("acme")
    monkeypatch.setenv("KEY", "x" * 40)
    shop.drain()
    assert (shop.states(), receiver.requests) == (["pending"], [])
    assert caplog.text.count("cannot be decrypted") == 1
    monkeypatch.setenv("KEY", KEY)
    shop.drain()
    assert shop.states() == ["delivered"]


def stay_awake(shop, seconds):
    """Time counts toward giving up only while a worker runs."""
    shop.instance.database.write(
        lambda c: c.execute(instance.update().values(awake=instance.c.awake + seconds))
    )
    shop.advance(seconds)


@pytest.mark.parametrize("answer", [400, 500, None])
def test_an_endpoint_that_only_fails_is_disabled_and_the_operator_told(shop, make_receiver, answer):
    own, theirs = make_receiver(), make_receiver(answer or 200)
    if answer is None:
        theirs.down()
    shop.configure({"url": own.url, "events": ["webhookd:*"]})
    id = shop.add("acme", theirs.url)
    shop.order("acme", count=6)
    shop.start()
    shop.wait_for_attempts(1)
    shop.stop()
    stay_awake(shop, 3 * DAY + 60)
    shop.order("acme")
    shop.start()
    (told,) = own.wait_for(1)
    shop.advance(60)
    eventually(lambda: set(shop.states(endpoint=id)) == {"failed"})
    extra = told.json["extra"]
    assert told.json["hook_event_name"] == "webhookd:endpoint_disabled"
    assert (extra["endpoint"], extra["tenant"], extra["reason"]) == (id, "acme", shop.stored(id).disabled)
    assert len(shop.deliveries(endpoint="ci")) == 1


def test_an_old_failure_does_not_disable_an_endpoint_that_works_again(shop, receiver):
    id = shop.add("acme", receiver.url)
    receiver.script(400, 200, 400)
    for wait in (4 * DAY, 1, 0):
        shop.order("acme")
        shop.drain()
        stay_awake(shop, wait)
    assert (shop.states(), shop.stored(id).disabled) == (["failed", "delivered", "failed"], None)


def test_an_endpoint_that_answers_410_is_disabled_at_once(shop, make_receiver):
    id = shop.add("acme", make_receiver(410).url)
    shop.order("acme")
    shop.drain()
    assert shop.stored(id).disabled == "it answered 410 Gone"


def test_more_endpoints_than_senders_all_get_their_events_in_order(shop, receiver):
    shop.configure(concurrency=8)
    names = [f"t{n}" for n in range(10)]
    for name in names:
        for n in range(3):
            shop.add(name, f"{receiver.url}/{name}/{n}")
    shop.order(*names, count=5, session="s")
    shop.drain()
    by_path = {}
    for request in receiver.requests:
        by_path.setdefault(request.path, []).append(request.json["data"]["n"])
    assert list(by_path.values()) == [list(range(5))] * 30


def test_a_tenant_with_many_hanging_endpoints_leaves_senders_for_another(shop, make_receiver):
    hanging, other = make_receiver(HANG), make_receiver()
    shop.configure(concurrency=16)
    shop.add("acme", hanging.url, count=40, timeout=600)
    shop.order("acme", count=3)
    shop.start()
    hanging.wait_for(4)
    shop.add("other", other.url)
    shop.order("other", count=20)
    other.wait_for(20)
    assert len(hanging.requests) == 4


def test_a_new_event_does_not_wait_behind_the_endpoints_that_are_failing(shop, make_receiver):
    hanging, healthy = make_receiver(HANG), make_receiver()
    hanging.script(*[503] * 60)
    shop.configure(concurrency=16)
    names = [f"t{n}" for n in range(60)]
    for name in names:
        shop.add(name, hanging.url, timeout=600)
    shop.add("acme", healthy.url)
    shop.order(*names)
    shop.start()
    hanging.wait_for(60 + 8)
    shop.advance(5)  # Now all of them are due, and have been for longer than any new event.
    shop.order("acme", count=20)

    healthy.wait_for(20)
    assert len(hanging.requests) <= 60 + 12
