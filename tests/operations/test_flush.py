import asyncio

from tests.support.receiver import HANG, Reply
from webhookd.operations.flush import deliver


def test_flush_takes_in_the_spool_and_cuts_backoffs_short(each_rig, receiver):
    receiver.script(500)
    each_rig.configure({"url": receiver.url, "retry": {"first_delay": "1h"}})
    each_rig.emit()
    each_rig.start()
    each_rig.wait_for_attempts(1)
    each_rig.stop()
    each_rig.capture({"hook_event_name": "last"})

    result = each_rig.flush(expect=["last"])
    assert (result.ok, result.delivered, result.pending) == (True, 2, 0)


def test_flush_obeys_retry_after(rig, receiver):
    receiver.script(Reply(429, headers={"Retry-After": 600}))
    rig.configure({"url": receiver.url})
    rig.emit()
    rig.start()
    rig.wait_for_attempts(1)

    result = rig.flush(timeout=0.5)
    assert (result.ok, result.pending, len(receiver.requests)) == (False, 1, 1)


def test_flush_judges_only_what_happened_since_the_last_one(each_rig, receiver):
    receiver.script(400)
    each_rig.configure({"url": receiver.url})
    each_rig.emit(2)
    each_rig.drain()

    first, second, third = each_rig.flush(expect=["ping"]), each_rig.flush(), each_rig.flush(expect=["ping"])
    assert (first.ok, first.failed, first.missing) == (False, 1, [])
    assert (second.ok, third.ok, third.missing) == (True, False, ["ping"])


def test_flush_does_not_wait_for_held_deliveries_but_reports_them(rig, receiver):
    rig.configure({"url": receiver.url, "secret_env": "UNSET"})
    rig.emit()

    result = rig.flush(timeout=3600)
    assert (result.ok, result.pending) == (False, 1)


def test_deliver_waits_for_its_own_deliveries_only(rig, make_receiver):
    hanging = {"name": "stuck", "url": make_receiver(HANG).url, "events": ["other"], "timeout": 60}
    rig.configure({"url": make_receiver().url, "events": ["ping"]}, hanging)
    rig.emit(name="other")
    [receipt] = rig.emit()

    [delivery] = asyncio.run(deliver(rig.instance, list(receipt.deliveries.values()), timeout=3600))
    assert (delivery.state, rig.states()) == ("delivered", ["pending", "delivered"])
