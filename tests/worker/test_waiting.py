"""What a delivery waits for, and what it must not."""

import threading
from datetime import UTC, datetime

import psycopg
import pytest

from tests.support.receiver import Reply
from tests.support.rig import Rig, numbers
from tests.support.samples import new_secret
from tests.support.waiting import eventually
from webhookd.cipher import Cipher
from webhookd.worker.chores.cleaner import Cleaner
from webhookd.worker.dispatcher import Dispatcher

HOUR, DAY = 3600, 86400


def test_an_endpoint_does_not_wait_for_one_whose_row_is_locked(project, postgres_url, receiver):
    with Rig(project, database=postgres_url) as rig:
        rig.configure(*({"name": name, "url": f"{receiver.origin}/{name}"} for name in ("a", "b")))
        rig.drain()
        with psycopg.connect(postgres_url) as other:
            other.execute("SELECT 1 FROM webhookd_endpoints WHERE name = 'a' FOR UPDATE")
            rig.emit(3)
            rig.start()
            assert [request.path for request in receiver.wait_for(3)] == ["/b"] * 3
        assert numbers(receiver.wait_for(6)[3:]) == [0, 1, 2]


@pytest.mark.parametrize("order", ["session", "none"])
def test_untried_deliveries_go_after_the_clock_steps_back(each_rig, receiver, order):
    each_rig.configure({"url": receiver.url, "order": order})
    each_rig.emit(3)
    each_rig.advance(-HOUR)
    each_rig.start()

    assert sorted(numbers(receiver.wait_for(3))) == [0, 1, 2]


def test_a_step_back_lengthens_neither_a_backoff_nor_the_rate_limit(each_rig, receiver):
    receiver.script(500)
    each_rig.configure({"url": receiver.url, "retry": {"first_delay": "1m"}, "rate_limit": "100/s"})
    each_rig.emit()
    each_rig.start()
    each_rig.wait_for_attempts(1)
    each_rig.advance(-HOUR)
    each_rig.emit(session="other", first=1)
    assert numbers(receiver.wait_for(1, accepted=True)) == [1]

    each_rig.advance(70)
    assert numbers(receiver.wait_for(2, accepted=True)) == [1, 0]


@pytest.mark.parametrize("hold", ["pause", "typo", "removal"])
def test_a_hold_counts_from_when_it_began(each_rig, receiver, hold):
    entry, settings = {"url": receiver.url}, {"retention": {"failed": "1d"}}
    each_rig.configure(entry, **settings)
    each_rig.emit(3)
    each_rig.advance(2 * DAY)
    if hold == "pause":
        each_rig.pause("ci")
    else:
        change = {"secret_env": "UNSET"} if hold == "typo" else {"name": "other"}
        each_rig.configure(entry | change, **settings)
    for wait, state in ((0, "pending"), (DAY - HOUR, "pending"), (2 * HOUR, "expired")):
        each_rig.advance(wait)
        each_rig.drain()
        assert each_rig.states() == [state] * 3


def test_a_hold_that_ended_does_not_count_toward_the_next(rig, make_receiver):
    entry, settings = (
        {"url": make_receiver(500).url, "retry": {"first_delay": "1h"}},
        {"retention": {"failed": "1d"}},
    )
    for keys in ({"secret_env": "UNSET"}, {}, {"secret_env": "UNSET"}):
        rig.configure(entry | keys, **settings)
        rig.emit()
        rig.start()
        eventually(lambda keys=keys: rig.workers[0].worker.idle_for is not None if keys else rig.attempts())
        rig.stop()
        assert set(rig.states()) == {"pending"}
        rig.advance(2 * DAY)


def test_deliveries_that_a_filter_drops_spend_no_rate(each_rig, receiver):
    entry = {"url": receiver.url, "rate_limit": "1/h"}
    each_rig.configure(entry)
    each_rig.emit(10, unwanted=True)
    each_rig.emit(2, first=10)
    each_rig.configure(entry | {"unless": {"extra.unwanted": True}})
    each_rig.start()
    each_rig.wait_for_attempts(1, place=10)

    assert each_rig.states() == ["cancelled"] * 10 + ["delivered", "pending"]


def test_a_delivery_that_is_cancelled_while_leased_and_comes_back_held_is_cancelled(
    each_rig, receiver, monkeypatch
):
    each_rig.project.dotenv(KEY=new_secret())
    each_rig.configure({"url": receiver.url}, encryption_key_env="KEY")
    each_rig.emit()
    each_rig.configure({"url": receiver.url})
    leased, cancelled, open_payload = threading.Event(), threading.Event(), Cipher.open

    def open_once_cancelled(*arguments):
        leased.set()
        cancelled.wait(30)
        return open_payload(*arguments)

    monkeypatch.setattr(Cipher, "open", open_once_cancelled)
    each_rig.start()
    assert leased.wait(30)
    each_rig.cancel()
    cancelled.set()

    eventually(lambda: each_rig.states() == ["cancelled"])


def test_a_key_that_comes_back_reaches_a_delivery_that_is_about_to_be_held(rig, receiver, monkeypatch):
    entries = [{"name": name, "url": receiver.url, "events": [name]} for name in ("a", "b")]
    rig.project.dotenv(KEY=new_secret())
    rig.configure(*entries, encryption_key_env="KEY")
    rig.emit(name="a")
    rig.configure(*entries)
    lacked_key, followed, open_payload = threading.Event(), threading.Event(), Cipher.open

    def stall_the_first(*arguments):
        if not lacked_key.is_set():
            lacked_key.set()
            followed.wait(30)
        return open_payload(*arguments)

    monkeypatch.setattr("webhookd.worker.send._LARGE", 0)  # So that it stalls a thread, and not the worker.
    monkeypatch.setattr(Cipher, "open", stall_the_first)
    rig.start()
    assert lacked_key.wait(30)
    rig.configure(*entries, encryption_key_env="KEY")
    rig.emit(name="b", first=1)
    receiver.wait_for(1)
    followed.set()

    assert numbers(receiver.wait_for(2)) == [1, 0]


def test_a_large_event_does_not_wait_for_the_whole_backlog_of_another_endpoint(rig, receiver, monkeypatch):
    monkeypatch.setattr("webhookd.outbox.queue.choice.MEMORY", 200_000)
    queued = threading.Event()
    receiver.script(*[Reply(after=0.1)] * 3, Reply(after=queued))
    receiver.default = lambda request: Reply(after=0.1 if request.path == "/a" else 0)
    entries = ({"name": name, "url": f"{receiver.origin}/{name}", "events": [name]} for name in "ab")
    rig.configure(*(entry | {"timeout": 60} for entry in entries))
    rig.emit(name="b")  # Endpoints that have answered draw on the same memory.
    rig.emit(60, name="a", first=10, text="x " * 40_000)
    rig.start()
    receiver.wait_for(4)
    rig.emit(name="b", text="x " * 150_000)
    queued.set()
    eventually(lambda: rig.states(endpoint="b") == ["delivered"] * 2)

    assert [request.path for request in receiver.requests[:50]].count("/b") == 2


def test_quiet_hours_keep_deliveries_until_their_end(each_rig, make_receiver):
    receiver = make_receiver(clock=each_rig.clock)
    hours = {"from": "22:00", "to": "07:00", "tz": "Asia/Tokyo"}  # 13:00 to 22:00 in UTC
    each_rig.configure(
        {"url": receiver.url, "quiet_hours": hours}, {"name": "other", "url": make_receiver().url}
    )
    each_rig.advance(DAY - each_rig.clock.now() % DAY + 21 * HOUR)
    each_rig.emit(2)
    each_rig.start()
    eventually(lambda: each_rig.states(endpoint="other") == ["delivered"] * 2)

    each_rig.advance(HOUR)
    assert [datetime.fromtimestamp(request.at, UTC).hour for request in receiver.wait_for(2)] == [22, 22]


def test_a_pause_for_a_time_ends_by_itself(each_rig, receiver):
    each_rig.configure({"url": receiver.url})
    each_rig.pause("ci", HOUR)
    each_rig.emit()
    each_rig.drain()
    assert receiver.requests == []

    each_rig.advance(HOUR)
    each_rig.drain()
    assert numbers(receiver.requests) == [0]


def test_more_busy_endpoints_than_senders_all_get_their_turn(each_rig, receiver):
    entries = [{"name": f"e{n}", "url": f"{receiver.origin}/{n}"} for n in range(40)]
    each_rig.configure(*entries, concurrency=4)
    each_rig.emit(5)
    each_rig.drain()

    assert receiver.most_in_flight <= 4
    for n in range(40):
        assert numbers(request for request in receiver.requests if request.path == f"/{n}") == list(range(5))


def test_a_worker_is_not_idle_before_it_has_looked_for_what_its_sweep_queued(rig, receiver, monkeypatch):
    rig.configure({"url": receiver.url})
    find_work, polls, swept, idle_too_soon = Dispatcher._look_ahead, [], [], []
    apart = threading.Lock()  # So that the poll which finds the event is one that was watched.

    def late_sweep(_):
        while len(polls) < 3 or not rig.workers:  # They find nothing, and the gap to the next one grows.
            yield []
        with apart:
            rig.emit()
            swept.append(True)

    def watched_poll(*arguments):
        with apart:
            if swept and not receiver.requests:
                eventually(lambda: rig.workers[0].worker._swept)  # Until then it is never idle.
                idle_too_soon.append(rig.workers[0].worker.idle_for is not None)
            polls.append(True)
            return find_work(*arguments)

    monkeypatch.setattr(rig.instance, "wake_workers", lambda: None)  # A sweep wakes nobody.
    monkeypatch.setattr(Cleaner, "sweep", late_sweep)
    monkeypatch.setattr(Dispatcher, "_look_ahead", watched_poll)
    rig.start()
    receiver.wait_for(1)

    assert set(idle_too_soon) == {False}
