"""What becomes of the deliveries that a worker had when it was killed."""

import queue

import pytest

from tests.support.receiver import HANG
from tests.support.rig import numbers


def run_until_drained(rig, receiver, kills_it, most_starts=12):
    """Start workers one after another. Each is killed when a request arrives that `kills_it` picks."""
    running, answer = queue.Queue(), receiver.default

    def kill_or_answer(request):
        if not kills_it(request):
            return answer(request) if callable(answer) else answer
        running.get(timeout=30).kill()
        return HANG

    receiver.default = kill_or_answer
    for starts in range(1, most_starts):
        running.put(process := rig.project.start("run", "--until-idle"))
        if process.wait(60) == 0:
            return starts
    raise AssertionError("every worker was killed")


@pytest.mark.parametrize("order", ["session", "none"])
def test_a_delivery_that_kills_its_workers_fails_and_the_rest_are_delivered(each_rig, receiver, order):
    each_rig.configure({"url": receiver.url, "order": order})
    each_rig.emit(12)
    starts = run_until_drained(each_rig, receiver, lambda request: request.json["extra"]["n"] == 3)

    assert each_rig.states() == ["delivered"] * 3 + ["failed"] + ["delivered"] * 8
    assert "workers in a row were lost" in each_rig.deliveries()[3].detail
    assert starts == 6


def test_a_409_for_a_delivery_that_the_lost_worker_never_sent_is_a_failure(each_rig, receiver):
    each_rig.configure({"url": receiver.url})
    each_rig.emit(12)
    receiver.default = lambda request: 409 if request.json["extra"]["n"] == 7 else 200
    run_until_drained(each_rig, receiver, lambda request: request.json["extra"]["n"] == 3)

    assert [place for place, state in enumerate(each_rig.states()) if state != "delivered"] == [3, 7]


def test_a_409_for_each_delivery_that_the_lost_worker_did_send_fails_and_says_that_it_may_have_arrived(
    each_rig, receiver
):
    seen = []

    def first_time_at_five(request):
        seen.append(request.json["extra"]["n"])
        return seen.count(5) == 1 and seen[-1] == 5

    each_rig.configure({"url": receiver.url})
    each_rig.emit(12)
    receiver.default = lambda request: 409 if seen.count(seen[-1]) > 1 or seen[-1] == 9 else 200
    run_until_drained(each_rig, receiver, first_time_at_five)

    repeated = {n for n in seen if seen.count(n) > 1}
    failed = {n: each.detail for n, each in enumerate(each_rig.deliveries()) if each.state != "delivered"}
    assert 5 in repeated and set(failed) == repeated | {9}
    assert all("may have it" in failed[n] for n in repeated)
    assert list(dict.fromkeys(numbers(receiver.requests))) == list(range(12))


def test_a_crash_in_mid_batch_repeats_the_same_members_under_the_same_ids(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "batch": {"max": 5, "wait": 0.01}})
    each_rig.emit(3)

    def only_the_first(request):
        if first := not receiver.requests:
            each_rig.emit(4, first=3)  # There is room for two of these in the batch that is being sent.
        return first

    run_until_drained(each_rig, receiver, only_the_first)

    sent = [(r.headers["x-request-id"], [each["delivery_id"] for each in r.json]) for r in receiver.requests]
    assert sent[0] == sent[1]
    assert [id for _, ids in sent[1:] for id in ids] == [delivery.id for delivery in each_rig.deliveries()]
