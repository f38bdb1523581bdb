from datetime import UTC, datetime

import pytest

from tests.support.waiting import eventually
from webhookd.outbox.queue import repairs
from webhookd.signing import new_secret
from webhookd.transports.client import Client

HOUR, DAY = 3600, 86400


def members(requests):
    return [[event["extra"]["n"] for event in request.json] for request in requests]


def wait_until_it_fills(rig):
    """Until a worker has seen that the first batch is not full, and has put it off."""
    eventually(lambda: (at := rig.deliveries()[0].next_attempt_at) and at.timestamp() > rig.clock.now() + 60)


def test_full_batches_go_at_once_and_the_rest_after_the_wait(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "batch": {"max": 4, "wait": "1h"}})
    for n in range(10):
        each_rig.emit(session=f"s{n % 3}", first=n)
    each_rig.start()
    eventually(lambda: each_rig.states().count("delivered") == 8)
    each_rig.emit(first=10)
    each_rig.advance(HOUR)

    assert members(receiver.wait_for(3)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10]]
    eventually(lambda: set(each_rig.states()) == {"delivered"})
    assert [len(each_rig.attempts(place)) for place in range(11)] == [1] * 11


def test_a_waiting_batch_goes_as_soon_as_it_is_full(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "batch": {"max": 3, "wait": "1h"}})
    each_rig.emit(2)
    each_rig.start()
    wait_until_it_fills(each_rig)
    each_rig.emit(first=2)

    assert members(receiver.wait_for(1)) == [[0, 1, 2]]


def test_a_long_backlog_keeps_its_order_in_whole_batches(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "batch": {"max": 50, "wait": "1h"}})
    each_rig.emit(3000)
    each_rig.drain()

    assert members(receiver.requests) == [list(range(first, first + 50)) for first in range(0, 3000, 50)]


def test_max_bytes_closes_a_batch_and_a_larger_event_goes_alone(rig, receiver):
    rig.configure({"url": receiver.url, "batch": {"max_bytes": "25KiB", "wait": 0.01}})
    for n, size in enumerate((10_000, 10_000, 10_000, 40_000, 10)):
        rig.emit(first=n, text="x" * size)
    rig.drain()

    assert members(receiver.requests) == [[0, 1], [2], [3], [4]]


def test_a_retry_has_the_same_members_and_id(each_rig, receiver):
    receiver.script(500)
    each_rig.configure({"url": receiver.url, "batch": {"wait": 0.01}, "retry": {"first_delay": "1m"}})
    each_rig.emit(3)
    each_rig.start()
    each_rig.wait_for_attempts(1)
    each_rig.emit(2, first=3)
    each_rig.advance(60)

    first, again, _ = requests = receiver.wait_for(3)
    assert members(requests) == [[0, 1, 2], [0, 1, 2], [3, 4]]
    assert (
        first.headers["x-request-id"] == again.headers["x-request-id"] != requests[2].headers["x-request-id"]
    )
    eventually(lambda: [delivery.attempts for delivery in each_rig.deliveries()] == [2, 2, 2, 1, 1])


@pytest.mark.parametrize("status", [400, 413])
def test_a_refused_batch_is_split_until_the_bad_event_fails_alone(each_rig, receiver, status):
    receiver.default = lambda request: status if 5 in members([request])[0] else 200
    each_rig.configure({"url": receiver.url, "batch": {"max": 8, "wait": 0.01}})
    each_rig.emit(20)
    each_rig.drain()

    assert [n for batch in members(receiver.accepted) for n in batch] == [n for n in range(20) if n != 5]
    assert each_rig.states() == ["delivered"] * 5 + ["failed"] + ["delivered"] * 14
    assert [attempt.status for attempt in each_rig.attempts(5)] == [status] * 4


def test_members_that_a_filter_now_drops_leave_their_batch(each_rig, receiver):
    entry = {"url": receiver.url, "batch": {"max": 3, "wait": 0.01}}
    each_rig.configure(entry)
    each_rig.emit(9)
    each_rig.configure(entry | {"unless": {"extra.n": [0, 3, 4, 5, 7]}})
    each_rig.drain()

    assert members(receiver.requests) == [[1, 2], [6, 8]]
    assert each_rig.states().count("cancelled") == 5


def test_the_rate_limit_counts_requests(rig, receiver):
    rig.configure({"url": receiver.url, "batch": {"max": 10}, "rate_limit": "1/h"})
    rig.emit(30)
    rig.start()
    rig.wait_for_attempts(1, place=9)
    assert len(receiver.requests) == 1

    rig.advance(1.1 * HOUR)
    assert members(receiver.wait_for(2)) == [list(range(10)), list(range(10, 20))]


def test_a_batch_that_always_fails_is_passed_whole_after_order_timeout(each_rig, receiver):
    receiver.default = lambda request: 500 if 0 in members([request])[0] else 200
    each_rig.configure({"url": receiver.url, "batch": {"max": 2}, "retry": {"first_delay": "1h"}})
    each_rig.emit(8)
    each_rig.start()
    each_rig.wait_for_attempts(1)
    each_rig.advance(301)
    assert members(receiver.wait_for(3, accepted=True)) == [[2, 3], [4, 5], [6, 7]]

    receiver.default = 200
    each_rig.advance(HOUR)
    assert members(receiver.wait_for(4, accepted=True))[3] == [0, 1]


def test_a_daily_batch_goes_at_its_time_and_a_flush_does_not_send_it(rig, make_receiver):
    receiver = make_receiver(clock=rig.clock)
    at = datetime.fromtimestamp(rig.clock.now() + 3 * HOUR, UTC)
    rig.configure({"url": receiver.url, "batch": {"at": f"{at:%H:%M}", "tz": "UTC"}})
    rig.emit(3)
    assert rig.project.json("flush", exits=1)["pending"] == 3

    rig.advance(3 * HOUR)
    rig.drain()
    assert members(receiver.requests) == [[0, 1, 2]]


def test_a_flush_sends_a_batch_that_is_not_full(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "batch": {"wait": "1h"}})
    each_rig.emit(3)

    assert each_rig.project.json("flush")["delivered"] == 3
    assert members(receiver.requests) == [[0, 1, 2]]


def test_a_backlog_follows_when_batches_are_turned_off(each_rig, receiver):
    receiver.script(500)
    each_rig.configure({"url": receiver.url, "batch": {"max": 3}, "retry": {"first_delay": "1h"}})
    each_rig.emit(4)
    each_rig.start()
    each_rig.wait_for_attempts(1)
    each_rig.configure({"url": receiver.url})

    assert [request.json["extra"]["n"] for request in receiver.wait_for(4, accepted=True)] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "edit",
    [{"batch": {"max": 2, "wait": "1h"}}, {"batch": {"wait": 0.01}}, {"order": "endpoint"}],
    ids=["max", "wait", "off"],
)
def test_a_batch_that_is_filling_follows_an_edit(each_rig, receiver, edit):
    each_rig.configure({"url": receiver.url, "batch": {"wait": "1h"}})
    each_rig.emit(4)
    each_rig.start()
    wait_until_it_fills(each_rig)
    each_rig.stop()
    each_rig.configure({"url": receiver.url} | edit)
    each_rig.start()

    eventually(lambda: each_rig.states() == ["delivered"] * 4)


@pytest.mark.parametrize("filling", [False, True])
def test_a_step_back_of_the_clock_does_not_lengthen_the_wait(rig, receiver, filling):
    rig.configure({"url": receiver.url, "batch": {"wait": "10m"}})
    rig.emit(2)
    if filling:
        rig.start()
        wait_until_it_fills(rig)
        rig.stop()
    rig.advance(-HOUR)
    rig.start()

    assert members(receiver.wait_for(1)) == [[0, 1]]


def test_a_batch_stays_whole_when_replays_come_between_its_members(each_rig, receiver):
    def replay(*seqs):
        database, entries = each_rig.instance.database, each_rig.instance.config.endpoints
        database.write(lambda c: repairs.replay(c, seqs, entries, database.moment(c), to=None, new_id=False))

    each_rig.configure({"url": receiver.url, "batch": {"max": 3}, "retry": {"first_delay": "1m"}})
    each_rig.emit(9)
    each_rig.drain()
    receiver.script(500)
    replay(1)
    each_rig.emit(2, first=9)
    each_rig.start()
    each_rig.wait_for_attempts(2)
    each_rig.stop()
    replay(*range(2, 10))
    each_rig.advance(60)
    each_rig.drain()

    assert members(receiver.requests[3:]) == [[0, 9, 10], [0, 9, 10], [1, 2, 3], [4, 5, 6], [7, 8]]


@pytest.mark.parametrize("cause", ["a missing key", "a new filter"])
def test_a_batch_is_not_sent_without_a_member_until_that_is_on_record(rig, receiver, monkeypatch, cause):
    """Otherwise a crash would bring the member back, under an id that the receiver has already taken."""
    entry = {"url": receiver.url, "batch": {"max": 3, "wait": "1h"}}
    rig.project.dotenv(KEY=new_secret())
    rig.configure(entry)
    rig.emit(2)
    rig.configure(entry, **{"encryption_key_env": "KEY"} if cause == "a missing key" else {})
    rig.emit(first=2)
    rig.advance(HOUR)
    rig.configure(entry | ({"unless": {"extra.n": 2}} if cause == "a new filter" else {}))
    on_record, attempt = [], Client.attempt

    def watched(*arguments, **options):
        last = rig.deliveries()[2]
        on_record.append("held" if last.held else last.state)
        return attempt(*arguments, **options)

    monkeypatch.setattr(Client, "attempt", watched)
    rig.start()

    assert members(receiver.wait_for(1)) == [[0, 1]]
    assert on_record == ["held" if cause == "a missing key" else "cancelled"]
