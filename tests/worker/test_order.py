"""Order through an outage and a deploy, and past an event that can never be delivered."""

from collections import defaultdict

import pytest

from tests.support.project import Project
from tests.support.receiver import RESET
from tests.support.rig import Rig, numbers
from tests.support.waiting import eventually
from webhookd.outbox.queue import claim


def by_session(requests):
    found = defaultdict(list)
    for request in requests:
        found[request.json["session_id"]].append(request.json["extra"]["n"])
    return found


def pass_time(rig, receiver, seconds, steps):
    """Each step is long enough for some retry to fall due."""
    for _ in range(steps):
        seen = len(receiver.requests)
        rig.advance(seconds)
        receiver.wait_for(seen + 1)
        eventually(lambda: not any(delivery.waiting == "being sent" for delivery in rig.deliveries()))


@pytest.mark.parametrize(("sessions", "answer"), [(5, 500), (1, 500), (2, RESET), (3, 404)])
def test_lanes_hold_through_an_outage_but_for_the_next_in_line(each_rig, make_receiver, sessions, answer):
    receiver = make_receiver(answer)
    each_rig.configure({"url": receiver.url, "retry": {"max_delay": "1m"}})
    for session in range(sessions):
        each_rig.emit(6, session=f"s{session}")
    each_rig.start()
    receiver.wait_for(sessions)
    pass_time(each_rig, receiver, 150, 12 * sessions)
    assert set(numbers(receiver.requests)) == {0, 1}

    receiver.default = 200
    each_rig.advance(150)
    # In larger steps, every claim of a slow machine would be too old to send by the time it was made.
    eventually(lambda: each_rig.advance(1) or len(receiver.accepted) == 6 * sessions)
    for arrived in by_session(receiver.accepted).values():
        assert arrived in ([0, 1, 2, 3, 4, 5], [1, 0, 2, 3, 4, 5])


def test_a_success_just_before_an_outage_lets_nothing_overtake_in_it(rig, receiver):
    receiver.default = lambda request: 200 if request.json["session_id"] == "lucky" else 500
    rig.configure({"url": receiver.url, "retry": {"max_delay": "1m"}})
    rig.emit(4)
    rig.start()
    rig.wait_for_attempts(1)
    rig.emit(session="lucky", first=9)
    receiver.wait_for(1, accepted=True)
    pass_time(rig, receiver, 150, 8)

    assert set(by_session(receiver.requests)["s"]) == {0, 1}


def test_two_bad_events_in_a_row_are_passed_while_other_sessions_succeed(each_rig, receiver):
    receiver.default = lambda request: 500 if request.json["extra"]["n"] < 2 else 200
    each_rig.configure({"url": receiver.url, "retry": {"max_delay": "1m"}})
    each_rig.emit(5)
    each_rig.start()

    def others_go_on():
        each_rig.emit(session="other", first=9)
        each_rig.advance(100)
        return len(by_session(receiver.accepted)["s"]) == 3

    eventually(others_go_on)
    assert by_session(receiver.accepted)["s"] == [2, 3, 4]


def test_an_event_that_comes_long_after_a_bad_one_does_not_wait_for_its_backoff(each_rig, receiver):
    receiver.default = lambda request: 200 if request.json["extra"]["n"] else 500
    each_rig.configure({"url": receiver.url, "retry": {"first_delay": "1h"}})
    each_rig.emit()
    each_rig.start()
    each_rig.wait_for_attempts(1)
    each_rig.advance(301)
    each_rig.wait_for_attempts(2)

    each_rig.emit(2, first=1)
    assert numbers(receiver.wait_for(2, accepted=True)) == [1, 2]


@pytest.fixture(params=["session", "endpoint", "batch"])
def halves(request, each_rig, database_url, receiver, tmp_path):
    """Two processes that differ in `order`. The second has had a worker, which knows the receiver's pace."""
    keys = {"batch": {"wait": 0.001}} if request.param == "batch" else {"order": request.param}
    other = {"name": "other", "url": receiver.url, "events": ["filler"]}
    entry = {"url": receiver.url, "events": ["ping"]}
    with Project(tmp_path / "old") as project, Rig(project, database=database_url, instance="shop") as old:
        old.configure(entry | {"order": "endpoint" if request.param == "session" else "session"})
        each_rig.configure(entry | keys, other, instance="shop")
        each_rig.pause("other")
        each_rig.emit(30, first=-30)
        each_rig.drain()
        receiver.requests.clear()
        yield old, each_rig


def arrived(receiver):
    bodies = [each.json if isinstance(each.json, list) else [each.json] for each in receiver.requests]
    return [event["extra"]["n"] for body in bodies for event in body]


def test_an_event_queued_under_another_order_is_not_passed_while_its_note_waits_its_turn(halves, receiver):
    old, new = halves
    new.emit(first=0)
    for session in range(claim.MOST_NOTES // 500):
        new.accept([{"hook_event_name": "filler", "session_id": f"{session}.{n}"} for n in range(500)])
    old.emit(first=1)
    new.emit(first=2)
    new.drain()

    assert arrived(receiver) == [0, 1, 2]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
def test_an_event_queued_under_another_order_is_not_passed_when_it_commits_during_a_turn(
    halves, receiver, monkeypatch, paused
):
    (old, new), record, late = halves, claim.record, [1]

    def record_while_both_emit(*arguments):
        if late:
            old.emit(first=late.pop())
            new.emit(first=2)
        record(*arguments)

    def answer(_):
        if paused:
            new.pause("ci")
        return 200

    monkeypatch.setattr(claim, "record", record_while_both_emit)
    receiver.script(answer)
    new.emit(first=0)
    new.drain()
    new.resume("ci")
    new.drain()

    assert arrived(receiver) == [0, 1, 2]
