import pytest
from msgspec.structs import replace
from sqlalchemy import NullPool, create_engine

from tests.support.receiver import HANG
from tests.support.rig import Rig
from tests.support.waiting import eventually
from webhookd.clock import parse_iso
from webhookd.event import to_event
from webhookd.operations import status
from webhookd.outbox import capacity, endpoints, tenants
from webhookd.outbox.schema import instance
from webhookd.outbox.tenants import DISABLED_BY_HAND, Definition, StoredEndpoint, new_id
from webhookd.tenants import endpoints as tenants_endpoints
from webhookd.worker.chores.cleaner import Cleaner

HOUR, DAY = 3600, 86400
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
        shop.instance.config.spool_dir.mkdir(parents=True, exist_ok=True)  # Workers are woken through it.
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
    assert (shop.states(), skipped.skipped[0].reason) == (["pending", "failed"], "the endpoint is disabled")
    shop.change(id, disabled=None)
    shop.drain()
    assert shop.states() == ["delivered", "failed"]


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

    def move_both(connection):
        connection.execute(instance.update().values(awake=instance.c.awake + seconds))
        shop.clock.advance(seconds)  # A worker must not see that time counted before it has passed.

    shop.instance.database.write(move_both)
    shop.instance.wake_workers()


def retry_for(shop, hours, step=4):
    """Let the first delivery be retried once in each step, unless its endpoint is disabled by then."""
    for _ in range(hours // step):
        made = shop.wait_for_attempts(1).attempts
        stay_awake(shop, step * HOUR)
        eventually(lambda: (first := shop.deliveries()[0]).attempts > made or first.state == "failed")  # noqa: B023


def allow(shop, *entries, **keys):
    shop.configure(*entries, tenants=SETTINGS["tenants"] | keys)


@pytest.mark.parametrize("answer", [400, 500, None])
def test_the_operator_is_warned_twice_before_an_endpoint_is_disabled(shop, make_receiver, answer):
    own, theirs = make_receiver(), make_receiver(answer or 200)
    if answer is None:
        theirs.down()
    shop.configure({"url": own.url, "events": ["webhookd:*"]})
    id = shop.add("acme", theirs.url)
    shop.order("acme")
    began = shop.clock.now()
    shop.start()
    retry_for(shop, 44)
    assert len(shop.deliveries(endpoint="ci")) == 1
    retry_for(shop, 24)
    assert (len(shop.deliveries(endpoint="ci")), shop.stored(id).disabled) == (2, None)
    retry_for(shop, 4)
    *warnings, last = (request.json for request in own.wait_for(3))
    shop.advance(60)
    eventually(lambda: shop.states(endpoint=id) == ["failed"])
    for warning in warnings:
        assert (warning["hook_event_name"], warning["extra"]["tenant"]) == (
            "webhookd:endpoint_failing",
            "acme",
        )
        assert parse_iso(warning["extra"]["disables_at"]) == pytest.approx(began + 3 * DAY, abs=600)
    assert last["hook_event_name"] == "webhookd:endpoint_disabled"
    assert last["extra"] == {"endpoint": id, "tenant": "acme", "reason": shop.stored(id).disabled}


def test_disable_after_sets_the_time_and_shortens_the_gaps(shop, make_receiver):
    allow(shop, disable_after="12h")
    id = shop.add("acme", make_receiver(503).url)
    shop.order("acme")
    shop.start()
    retry_for(shop, 11, step=1)
    assert shop.stored(id).disabled is None
    retry_for(shop, 1, step=1)
    assert "nothing but fail for 12h" in eventually(lambda: shop.stored(id).disabled)


@pytest.mark.parametrize(("burst", "quiet_days"), [(1, [3.1]), (30, [3.1]), (30, [1.1] * 3)])
def test_failures_with_quiet_days_between_do_not_disable(shop, receiver, burst, quiet_days):
    if burst > 1:
        allow(shop, retry={"final_statuses": [400]})
    id = shop.add("acme", receiver.url)
    receiver.script(*[400] * (burst + len(quiet_days) - 1))
    receiver.default = 503
    shop.order("acme", count=burst)
    for days in quiet_days:
        shop.start()
        eventually(lambda: all(each.attempts for each in shop.deliveries()))
        shop.stop()
        stay_awake(shop, days * DAY)
        shop.order("acme")
    shop.start()
    shop.wait_for_attempts(1, place=-1)
    assert shop.stored(id).disabled is None


@pytest.mark.parametrize("answer", [301, 400, 422, 503])
def test_any_failing_answer_is_retried_at_gaps_that_grow_to_hours(shop, make_receiver, answer):
    receiver = make_receiver(answer)
    allow(shop, retry={"first_delay": "30m"})
    id = shop.add("acme", receiver.url)
    shop.order("acme")
    shop.start()
    for made in range(1, 9):
        assert shop.wait_for_attempts(made).state == "pending"
        gap = status.of_endpoint(shop.instance, id)[0].next_attempt_at.timestamp() - shop.clock.now()
        stay_awake(shop, gap + 1)
    assert 2 * HOUR < gap <= 4 * HOUR
    receiver.default = 200
    shop.wait_for_attempts(9)
    shop.advance(4 * HOUR)
    eventually(lambda: shop.states() == ["delivered"])


def test_events_that_a_receiver_refuses_do_not_hold_up_those_that_it_takes(shop, make_receiver):
    allow(shop, retry={"first_delay": "1h"})
    id = shop.add("acme", make_receiver(lambda request: 200 if "good" in request.json["data"] else 422).url)
    shop.order("acme", count=12)
    shop.start()
    eventually(lambda: all(each.attempts for each in shop.deliveries()))
    assert tenants_endpoints.get(shop.instance, id).health == "failing"
    shop.order("acme", good=True)
    eventually(lambda: shop.states() == ["pending"] * 12 + ["delivered"])
    assert tenants_endpoints.get(shop.instance, id).health == "ok"


def test_what_a_disabled_endpoint_misses_is_kept_once_and_says_why(shop, receiver):
    id = shop.add("acme", receiver.url)
    shop.change(id, disabled="it answered 410 Gone")
    receipts = shop.order("acme", count=2, event_id="1")
    shop.change(id, disabled=None)
    (later,) = shop.order("acme", event_id="1")
    (kept,) = shop.deliveries()
    assert [each.duplicate for each in (*receipts, later)] == [False, True, True]
    assert (kept.state, kept.detail) == ("failed", "the endpoint was disabled, as it answered 410 Gone")
    assert later.deliveries == {id: kept.id}


@pytest.mark.parametrize("flooder", ["disabled", "healthy"])
def test_a_flood_costs_only_its_own_history_when_room_is_short(shop, receiver, flooder):
    shop.configure(max_size="2MiB")
    few, many = shop.add("few", receiver.url), shop.add(flooder, receiver.url)
    shop.add("other", receiver.url)
    for id in (few, many) if flooder == "disabled" else (few,):
        shop.change(id, disabled=DISABLED_BY_HAND)
    shop.order("few", count=30)
    if flooder == "disabled":
        shop.order("other", count=30)
    for batch in range(1, 7):
        shop.order(flooder, count=20, text="x" * 20_000)
        shop.drain()
        assert batch > 3 or len(shop.states(tenant=flooder)) == 20 * batch
    assert 30 < len(shop.states(tenant=flooder)) < 120
    assert shop.states(tenant="few") == ["failed"] * 30
    assert shop.states(tenant="other") == ["delivered"] * (30 if flooder == "disabled" else 0)


def test_a_flood_that_goes_on_while_room_is_made_costs_others_no_history(shop, make_receiver, monkeypatch):
    shop.configure(max_size="1MiB")
    healthy, dead = make_receiver(), make_receiver()
    dead.down()
    shop.add("other", healthy.url)
    shop.add("hog", dead.url)
    shop.order("other")
    shop.drain()
    url = shop.settings["database"].replace("postgresql:", "postgresql+psycopg:")
    engine, look, flooded = create_engine(url, poolclass=NullPool), capacity.marked_wrongly, []

    def flood_after_the_look(connection, pressed):
        if not flooded:
            with engine.begin() as theirs:
                for _ in range(60):
                    shop.outbox.emit("order.paid", {"text": "x" * 20_000}, tenant="hog", connection=theirs)
            flooded.append(True)
        return look(connection, pressed)

    monkeypatch.setattr(capacity, "marked_wrongly", flood_after_the_look)
    list(Cleaner(shop.instance, worker=1).check())

    assert shop.states(tenant="hog") == ["pending"] * 60
    assert shop.states(tenant="other") == ["delivered"]


def test_an_old_failure_does_not_disable_an_endpoint_that_works_again(shop, receiver):
    allow(shop, retry={"final_statuses": [400]})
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
