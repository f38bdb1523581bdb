from tests.support.waiting import eventually
from webhookd import OutboxFullError

QUICK = {"first_delay": 0.001, "max_delay": 0.01}


def told(receiver):
    return [(r.json["hook_event_name"], r.json["extra"]["endpoint"]) for r in receiver.requests]


def watcher(receiver, **keys):
    return {"name": "alerts", "url": receiver.url, "events": ["webhookd:*"]} | keys


def test_an_outage_is_told_once_and_so_is_its_end(each_rig, make_receiver):
    flaky, alerts = make_receiver(), make_receiver(strict=True)
    flaky.script(*[503] * 12)
    each_rig.configure({"url": flaky.url, "retry": QUICK}, watcher(alerts))
    each_rig.emit()
    each_rig.drain()

    assert told(alerts) == [("webhookd:endpoint_down", "ci"), ("webhookd:endpoint_up", "ci")]
    assert "503" in alerts.requests[0].json["extra"]["reason"]
    assert len(flaky.accepted) == 1  # "*" does not take them


def test_an_outage_that_the_rate_limit_kept_back_is_told_later(each_rig, make_receiver):
    flaky, alerts = make_receiver(503), make_receiver()
    flaky.script(*[503] * 6, 200)
    each_rig.configure({"url": flaky.url, "retry": QUICK}, watcher(alerts))
    each_rig.emit(2)
    each_rig.start()
    each_rig.wait_for_attempts(7, place=1)
    assert len(each_rig.deliveries(endpoint="alerts")) == 2

    each_rig.advance(61)
    alerts.wait_for(3)
    assert told(alerts)[2] == ("webhookd:endpoint_down", "ci")


def test_failures_are_told_at_most_once_a_minute(each_rig, make_receiver):
    alerts = make_receiver()
    each_rig.configure({"url": make_receiver(400).url}, watcher(alerts))
    for _ in range(2):
        each_rig.emit(30)
        each_rig.drain()
        each_rig.advance(61)

    assert told(alerts) == [("webhookd:delivery_failed", "ci")] * 2
    assert alerts.requests[0].json["extra"]["delivery_id"] == each_rig.deliveries()[0].id


def test_own_events_that_fail_cause_no_more(each_rig, make_receiver):
    refusing, dead = make_receiver(400), make_receiver(503)
    each_rig.configure({"url": refusing.url}, watcher(refusing), watcher(dead, name="dead", retry=QUICK))
    each_rig.emit()
    each_rig.start()
    eventually(lambda: each_rig.status().endpoints[2].health == "down")
    each_rig.stop()
    each_rig.advance(61)
    each_rig.start()
    dead.wait_for(len(dead.requests) + 10)

    assert [d.event for d in each_rig.deliveries()] == ["ping"] + ["webhookd:delivery_failed"] * 2


def test_a_full_outbox_is_told(each_rig, make_receiver):
    alerts = make_receiver()
    each_rig.configure({"url": alerts.url, "secret_env": "UNSET"}, watcher(alerts), max_size="1MiB")
    try:
        for _ in range(100):
            each_rig.emit(text="x" * 20_000)
    except OutboxFullError:
        each_rig.drain()

    assert sorted(told(alerts)) == [("webhookd:endpoint_down", "ci"), ("webhookd:outbox_full", "ci")]
