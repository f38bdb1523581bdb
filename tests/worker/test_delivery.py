import pytest

from tests.support.receiver import HANG, RESET, Reply
from tests.support.rig import numbers
from tests.support.samples import EVENTS_FILE, sample_events
from tests.support.waiting import eventually
from webhookd.eventfiles import read_events

SECRET = "a-secret-for-the-tests"
HOURLY = {"first_delay": "1h"}


def test_every_sample_event_reaches_a_strict_receiver_intact(each_rig, make_receiver):
    receiver = make_receiver(strict=True, secret=SECRET)
    each_rig.configure({"url": receiver.url, "secret": SECRET, "order": "endpoint"})
    with EVENTS_FILE.open("rb") as file:
        each_rig.instance.accept(list(read_events(file, label="samples", via="emit")))
    each_rig.drain()

    sent = sample_events()
    assert receiver.objections == []
    assert len(receiver.accepted) == len(sent) > 20
    for event, request in zip(sent, receiver.accepted, strict=True):
        assert {key: request.json[key] for key in event} == event
    assert set(each_rig.states()) == {"delivered"}


def test_a_strict_receiver_takes_a_retry_an_hour_later_under_the_same_id(each_rig, make_receiver):
    receiver = make_receiver(strict=True, secret=SECRET, clock=each_rig.clock)
    receiver.script(500)
    each_rig.configure({"url": receiver.url, "secret": SECRET, "retry": HOURLY, "order_timeout": "2h"})
    each_rig.emit()
    each_rig.start()
    each_rig.wait_for_attempts(1)
    each_rig.advance(3600)

    first, second = receiver.wait_for(2)
    assert (first.status, second.status) == (500, 200)
    assert second.at - first.at >= 3600
    assert second.json["delivery_id"] == first.json["delivery_id"]
    assert second.json["occurred_at"] == first.json["occurred_at"]


@pytest.mark.parametrize(
    ("status", "state"),
    [(204, "delivered")]
    + [(status, "failed") for status in (301, 307, 400, 409, 413, 422)]
    + [(status, "pending") for status in (401, 403, 404, 408, 425, 429, 500, 502, 503, 504)],
)
def test_what_follows_each_status(rig, make_receiver, status, state):
    receiver = make_receiver(Reply(status, headers={"Location": "/elsewhere"}))
    rig.configure({"url": receiver.url, "retry": HOURLY})
    rig.emit()
    rig.start()

    delivery = rig.wait_for_attempts(1)
    assert (delivery.state, delivery.last_status) == (state, status)
    assert len(receiver.requests) == 1


def test_a_409_after_an_unknown_result_fails_and_says_that_the_receiver_may_have_it(each_rig, receiver):
    receiver.script(RESET, 409)
    each_rig.configure({"url": receiver.url, "retry": {"first_delay": 0.01}})
    each_rig.emit()
    each_rig.drain()

    assert [attempt.result for attempt in each_rig.attempts()] == ["error", "rejected"]
    assert each_rig.states() == ["failed"]
    assert "may have it" in each_rig.deliveries()[0].detail


def test_max_attempts_ends_in_a_visible_failure(each_rig, make_receiver):
    receiver = make_receiver(Reply(500, "out of order"))
    each_rig.configure({"url": receiver.url, "retry": {"first_delay": 0.01, "max_attempts": 3}})
    each_rig.emit()
    each_rig.drain()

    [delivery] = each_rig.deliveries()
    assert (delivery.state, delivery.attempts) == ("failed", 3)
    assert delivery.detail.startswith("gave up after 3 attempts: HTTP 500")
    assert [attempt.response for attempt in each_rig.attempts()] == ["out of order"] * 3


def test_the_log_keeps_the_first_10_and_last_40_attempts(each_rig, make_receiver):
    retry = {"first_delay": 0.001, "max_delay": 0.001, "max_attempts": 55}
    each_rig.configure({"url": make_receiver(500).url, "retry": retry})
    each_rig.emit()
    each_rig.drain()

    assert each_rig.deliveries()[0].attempts == 55
    assert [attempt.number for attempt in each_rig.attempts()] == [*range(1, 11), *range(16, 56)]


def test_an_unset_secret_holds_deliveries_until_it_is_in_dotenv(each_rig, make_receiver):
    receiver = make_receiver(strict=True, secret=SECRET)
    each_rig.configure({"url": receiver.url, "secret_env": "CI_SECRET"})
    each_rig.emit(3)
    each_rig.start()
    eventually(lambda: each_rig.workers[0].worker.idle_for is not None)
    assert receiver.requests == []
    assert all("CI_SECRET is not set" in delivery.held for delivery in each_rig.deliveries())

    each_rig.project.dotenv(CI_SECRET=SECRET)
    assert numbers(receiver.wait_for(3, accepted=True)) == [0, 1, 2]


def test_fixing_an_entry_makes_its_backlog_due_at_once(each_rig, make_receiver):
    wrong, right = make_receiver(404), make_receiver()
    each_rig.configure({"url": wrong.url, "retry": HOURLY})
    each_rig.emit(3)
    each_rig.start()
    each_rig.wait_for_attempts(1)

    each_rig.configure({"url": right.url, "retry": HOURLY})
    assert numbers(right.wait_for(3)) == [0, 1, 2]


def test_a_restart_does_not_cut_a_backoff_short(rig, make_receiver):
    receiver = make_receiver(500)
    rig.configure({"url": receiver.url, "retry": HOURLY})
    rig.emit(session="first")
    rig.start()
    rig.wait_for_attempts(1)
    rig.stop()

    rig.emit(session="second", first=1)
    rig.start()
    rig.wait_for_attempts(1, place=1)
    assert numbers(receiver.requests) == [0, 1]


def test_a_broken_edit_keeps_the_last_good_config(rig, receiver, caplog):
    rig.configure({"url": receiver.url})
    rig.start()
    rig.project.write("webhookd.yaml", "hooks: [")
    eventually(lambda: "keeping the last good config" in caplog.text)

    rig.emit()
    assert numbers(receiver.wait_for(1)) == [0]


def test_filters_are_read_at_send_time(rig, receiver):
    rig.configure({"url": receiver.url})
    rig.emit(3)
    rig.emit(name="pong", first=3)
    rig.configure({"url": receiver.url, "events": ["ping"], "unless": {"extra.n": 1}})
    rig.drain()

    assert numbers(receiver.requests) == [0, 2]
    assert rig.states() == ["delivered", "cancelled", "delivered", "cancelled"]


def test_stopping_waits_for_the_attempt_in_flight_and_gives_back_the_rest(each_rig, make_receiver):
    receiver = make_receiver(Reply(after=0.3))
    each_rig.configure({"url": receiver.url})
    each_rig.emit(50)
    each_rig.start()
    receiver.wait_for(1)
    each_rig.stop()

    assert each_rig.states().count("delivered") == len(receiver.requests) < 50
    assert {(d.attempts, d.waiting == "being sent") for d in each_rig.deliveries(state="pending")} == {
        (0, False)
    }


def test_an_abandoned_attempt_is_logged_as_unknown_and_made_again(each_rig, receiver):
    receiver.script(HANG)
    each_rig.configure({"url": receiver.url, "timeout": 60})
    each_rig.emit()
    each_rig.start()
    receiver.wait_for(1)
    each_rig.stop(patience=0)
    each_rig.drain()

    assert [attempt.result for attempt in each_rig.attempts()] == ["unknown", "delivered"]
