"""The checker of a chaos run notices each broken promise."""

import subprocess
import sys

import pytest

from benchmarks.chaos.check import check
from benchmarks.chaos.events import BLOCK, SUMMARIES, Events
from benchmarks.chaos.facts import DATABASE_CRASH, FREEZE, KILL, Arrival, Fault
from tests.support.programs import ROOT

LANES = {1: "a", 2: "a", 3: "b", 4: None, 5: None}
LONG_LANE = {1: "a", 2: "a", 3: "a", 4: "a", 5: None}
ORDER_TIMEOUT = 100
A, B = 101, 102  # workers


def arrival(event, at, *, accepted=True, id=None, **changed):
    id = id or f"id{event}"
    facts = {"request_id": id, "members": (event,), "receiver": "ours", "worker": A}
    return Arrival(event, id, accepted=accepted, at=at, **facts | {"signed_at": at, "ended_at": at} | changed)


def refusals(event, *times):
    return [arrival(event, at, accepted=False) for at in times]


def batch(id, members, at, **changed):
    return [arrival(event, at, request_id=id, members=members, **changed) for event in members]


def judge(*arrivals, faults=(), without=(), lanes=LANES, rest_at=10):
    """Judge a clean log in which the given arrivals stand in for those of their events."""
    replaced = {each.event for each in arrivals} | set(without)
    clean = [arrival(event, rest_at + event) for event in lanes if event not in replaced]
    return check(lanes, sorted([*clean, *arrivals], key=lambda each: each.at), faults, ORDER_TIMEOUT)


def breaches(*arrivals, **options):
    return {name: list(events) for name, events in judge(*arrivals, **options).breaches.items() if events}


def overtakers(*arrivals):
    """In one lane of four. Events that are not given arrive at the very end."""
    found = breaches(*arrivals, lanes=LONG_LANE, rest_at=1000)
    assert found.keys() <= {"out of order"}
    return found.get("out of order", [])


def test_retries_and_unordered_events_break_no_promise():
    assert breaches(arrival(1, 9, accepted=False), arrival(1, 10), arrival(5, 1), arrival(3, 2)) == {}


def test_an_event_that_never_came_or_was_only_refused_is_lost():
    assert breaches(arrival(4, 14, accepted=False), without=[3]) == {"lost": [3, 4]}


def test_an_event_that_nobody_emitted_is_noticed():
    assert breaches(arrival(9, 20)) == {"not meant for that endpoint": [9]}


def test_an_event_with_other_content_is_noticed():
    assert breaches(arrival(4, 14, intact=False)) == {"with wrong content or totals": [4]}


@pytest.mark.parametrize(
    "wrong",
    [{"model_calls": 3}, {"tokens": {"total": 7}}, {"tools": {"terminal": 2}}, {"outcome": "abandoned"}],
)
def test_a_summary_must_have_the_totals_of_its_turn(wrong):
    events = Events(seed=1)
    turn = max(events.lanes(SUMMARIES, 2 * BLOCK))
    its_own = [e for e in map(events.event, range(turn + 1)) if e.extra.get("turn_id") == f"turn-{turn}"]
    tokens = sum(sum(e.extra.get("usage", {}).values()) for e in its_own if not e.tenant)
    right = {"model_calls": 2, "tokens": {"total": tokens}, "tools": {"terminal": 1}, "outcome": "completed"}
    assert events.is_intact(turn, "summary:turn", its_own[0].session_id, right)
    assert not events.is_intact(turn, "summary:turn", its_own[0].session_id, right | wrong)


def test_a_retry_under_another_id_is_noticed():
    assert breaches(arrival(4, 1, accepted=False), arrival(4, 2, id="new")) == {"with a changed id": [4]}


@pytest.mark.parametrize(
    "arrivals",
    [
        [arrival(2, 1)],
        [arrival(2, 1, accepted=False), arrival(2, 20)],
        [arrival(1, 1, accepted=False), arrival(1, 20)],
    ],
    ids=["taken early", "tried early", "passed one that was failing"],
)
def test_overtaking_in_a_lane_is_noticed(arrivals):
    assert breaches(*arrivals) == {"out of order": [2]}


def test_the_next_in_line_may_be_a_probe_once_the_first_has_failed_for_order_timeout():
    outage = [*refusals(1, 1, 50, 101), *refusals(2, 102, 150), arrival(2, 300), arrival(1, 301)]
    assert overtakers(*outage) == []
    assert judge(*outage, lanes=LONG_LANE, rest_at=1000).probes == {2}
    assert overtakers(*refusals(1, 1, 50), arrival(2, 100), arrival(1, 301)) == [2]


@pytest.mark.parametrize(
    "arrivals",
    [
        [*refusals(1, 1, 101), arrival(2, 901)],
        [*refusals(1, 1, 101), *refusals(2, 102, 203), arrival(2, 901)],
        [*refusals(1, 1, 101), arrival(2, 102)],
        [*refusals(1, 1, 101), arrival(5, 102), arrival(2, 103)],
        [*refusals(1, 1, 150), arrival(5, 2), *refusals(2, 151), arrival(2, 901)],
        [*refusals(1, 1, 150), arrival(5, 149, receiver="another"), *refusals(2, 151), arrival(2, 901)],
    ],
    ids=[
        "in place of the probe",
        "after the probe has failed as long",
        "after the probe succeeded, before the first was tried again",
        "after another lane succeeded, before the first was tried again",
        "after a success from before the outage",
        "after a success at another endpoint",
    ],
)
def test_a_later_one_than_the_probe_is_noticed(arrivals):
    assert overtakers(*arrivals, arrival(3, 250), arrival(1, 900)) == [3]


@pytest.mark.parametrize("success", [arrival(2, 102), arrival(5, 102)], ids=["its probe", "another lane"])
def test_successors_go_ahead_of_one_that_fails_again_after_a_success(success):
    rest = [arrival(event, 110 + event) for event in (2, 3, 4) if event != success.event]
    assert overtakers(*refusals(1, 1, 101, 103), success, *rest, arrival(1, 900)) == []


def test_successes_elsewhere_do_not_shorten_order_timeout():
    assert overtakers(*refusals(1, 1, 50), arrival(5, 20), arrival(2, 60), arrival(1, 900)) == [2]


def test_a_timeout_counts_as_a_failure_from_when_it_ends():
    hung, rest = arrival(1, 101, accepted=False, ended_at=106), [*refusals(1, 1), arrival(1, 900)]
    assert overtakers(hung, *rest, arrival(2, 103), arrival(3, 107)) == []
    assert overtakers(hung, *rest, arrival(2, 103), arrival(3, 104)) == [3]


def test_a_batch_keeps_order_within_itself_and_behind_the_one_before():
    refused = batch("x", (1, 2), 1, accepted=False)
    assert overtakers(*refused, *batch("x", (1, 2), 2), *batch("y", (3, 4), 3)) == []
    assert overtakers(*batch("x", (2, 1), 1)) == [2]
    assert overtakers(*batch("x", (1, 3), 1)) == [3]
    assert overtakers(*refused, *batch("y", (3, 4), 2), *batch("x", (1, 2), 3)) == [3, 4]


def test_only_the_next_batch_may_be_a_probe():
    first = [*batch("x", (1, 2), 1, accepted=False), *batch("x", (1, 2), 900)]
    assert overtakers(*first, *batch("y", (3, 4), 102)) == []
    assert overtakers(*first, *batch("y", (3,), 102), *batch("z", (4,), 103)) == [4]


@pytest.mark.parametrize(("id", "members"), [("y", (4, 5)), ("x", (5, 4)), ("x", (4, 5, 3))])
def test_a_batch_that_comes_again_under_another_id_or_with_other_members_is_noticed(id, members):
    found = breaches(*batch("x", (4, 5), 1, accepted=False), *batch(id, members, 2))
    assert found == {"in a changed batch": [4, 5]}


def strike(kind, began, ended=None, worker=None, **facts):
    return Fault(kind, began, ended or began, True, worker, **facts)


@pytest.mark.parametrize(
    ("fault", "explains"),
    [
        (strike(KILL, 20.1, worker=A), True),
        (strike(FREEZE, 20.1, 45, A), True),
        (strike("receiver down", 20.1, 21, receiver="ours"), True),
        (strike("receiver down", 20.1, 21, receiver="another"), False),
        (Fault(DATABASE_CRASH, 20.1, 21), False),
        (Fault("outage of 500s", 20.1, 30), False),
        (strike(FREEZE, 5, 39.9, B), True),
        (strike(FREEZE, 5, 30, B), False),
        (strike(KILL, 20.1, worker=B), False),
        (strike(KILL, 10, worker=A), False),
        (strike(KILL, 30, worker=A), False),
        (strike(KILL, 41, worker=A), False),
        (strike(KILL, 30, worker=A, stalled_at=20.1), True),
        (strike(KILL, 30, worker=B, stalled_at=20.1), False),
        (strike(KILL, 30, worker=A, stalled_at=26), False),
    ],
)
def test_only_a_fault_of_that_worker_at_that_time_explains_a_duplicate(fault, explains):
    found = breaches(arrival(4, 20), arrival(4, 40, worker=B), faults=[fault])
    assert found == ({} if explains else {"unexplained duplicates": [4]})


def test_a_stall_explains_nothing_once_the_worker_has_sent_again():
    twice, kill = [arrival(4, 20), arrival(4, 40, worker=B)], strike(KILL, 30, worker=A, stalled_at=20.1)
    assert breaches(*twice, arrival(5, 25), faults=[kill]) == {"unexplained duplicates": [4]}
    assert breaches(*twice, arrival(5, 25, worker=B), faults=[kill]) == {}


def test_a_stall_that_refuses_writes_only_later_explains_what_was_sent_until_then():
    twice, kill = [arrival(4, 20), arrival(4, 40, worker=B)], strike(KILL, 30, worker=A, stalled_at=15)
    assert breaches(*twice, faults=[kill]) == {}
    assert breaches(*twice, arrival(5, 25), faults=[kill]) == {"unexplained duplicates": [4]}


def test_the_facts_of_an_unexplained_duplicate_are_told():
    repeat, faults = arrival(4, 40, worker=B, signed_at=39.5), [strike(KILL, 30, worker=A)]
    assert judge(arrival(4, 20), repeat, faults=faults).story("unexplained duplicates", 4) == [
        "+0.000 s: event 4 from worker 101 at ours was taken; it was signed 0.000 s before, as id4",
        "+10.000 to +10.000 s: worker killed (101)",
        "+20.000 s: event 4 from worker 102 at ours was taken; it was signed 0.500 s before, as id4",
    ]


def test_only_the_attempt_that_was_answered_too_late_may_be_repeated():
    assert breaches(arrival(4, 20, late=True), arrival(4, 90)) == {}
    assert breaches(arrival(4, 20), arrival(4, 90, late=True)) == {"unexplained duplicates": [4]}


def test_one_kill_does_not_explain_a_second_repeat():
    thrice = [arrival(4, 20), arrival(4, 21, worker=B), arrival(4, 22, worker=B)]
    assert breaches(*thrice, faults=[strike(KILL, 20.1, worker=A)]) == {"unexplained duplicates": [4]}


def test_each_safeguard_that_a_run_can_remove_is_where_it_expects():
    """In a process of its own, since a removal is for good."""
    script = "from benchmarks.chaos.safeguards import REMOVALS\nfor remove in REMOVALS.values(): remove()"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
