import threading

import pytest

from tests.support.receiver import Reply
from tests.support.rig import numbers
from tests.support.waiting import eventually
from webhookd import NotFoundError, UsageError
from webhookd.operations import repairs
from webhookd.operations.log import Filter


def test_replay_sends_what_failed_again_under_the_same_id(each_rig, receiver):
    receiver.script(200, 400, 400)
    each_rig.configure({"url": receiver.url})
    each_rig.emit(3)
    each_rig.drain()
    ids = each_rig.replay()
    each_rig.drain()

    assert numbers(receiver.requests) == [0, 1, 2, 1, 2]
    assert ids == [request.json["delivery_id"] for request in receiver.requests[3:]]
    assert [attempt.status for attempt in each_rig.attempts(1)] == [400, 200]


def test_replay_with_a_new_id_leaves_the_old_log_as_it_was(each_rig, receiver):
    each_rig.configure({"url": receiver.url})
    each_rig.emit()
    each_rig.drain()
    [old] = each_rig.deliveries()
    [new] = each_rig.replay(ids=(old.id[:8],), new_id=True)
    each_rig.drain()

    assert [request.json["delivery_id"] for request in receiver.requests] == [old.id, new]
    assert each_rig.deliveries()[0] == old


def test_the_backlog_of_a_removed_endpoint_is_held_shown_and_moved_in_order(each_rig, receiver):
    each_rig.configure({"name": "old", "url": receiver.url})
    each_rig.emit(600)
    each_rig.configure({"name": "new", "url": receiver.url, "events": ["other"]})
    each_rig.drain()
    assert receiver.requests == []
    assert "webhookd replay --endpoint old --state pending --to" in each_rig.deliveries()[0].held

    assert len(each_rig.replay(endpoint="old", to="new")) == 600
    each_rig.drain()
    assert numbers(receiver.requests) == list(range(600))


def test_replay_beats_expires_after(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "expires_after": "1m"})
    each_rig.emit()
    each_rig.advance(120)
    each_rig.drain()
    each_rig.replay()
    each_rig.drain()

    assert each_rig.states() == ["delivered"]


def test_cancelling_a_failing_delivery_frees_its_successors(each_rig, receiver):
    receiver.script(500)
    each_rig.configure({"url": receiver.url, "retry": {"first_delay": "1h"}})
    each_rig.emit(3)
    each_rig.start()

    assert each_rig.cancel(ids=(each_rig.wait_for_attempts(1).id,)) == repairs.Cancelled(1, 0)
    assert numbers(receiver.wait_for(2, accepted=True)) == [1, 2]


@pytest.mark.parametrize(("status", "state"), [(200, "delivered"), (500, "cancelled")])
def test_cancelling_one_in_flight_reports_what_really_happened(each_rig, receiver, status, state):
    answer = threading.Event()
    receiver.script(Reply(status, after=answer))
    each_rig.configure({"url": receiver.url, "timeout": 60})
    each_rig.emit()
    each_rig.start()
    receiver.wait_for(1)
    assert each_rig.cancel() == repairs.Cancelled(cancelled=0, being_sent=1)
    assert "cancelled unless" in each_rig.deliveries()[0].waiting
    answer.set()

    eventually(lambda: each_rig.states() == [state])


def test_a_pause_holds_the_backlog_through_config_edits_until_resume(each_rig, receiver):
    each_rig.configure({"url": receiver.url})
    each_rig.drain()
    each_rig.pause("ci")
    each_rig.emit(3)
    each_rig.configure({"url": receiver.url, "timeout": 5})
    each_rig.drain()
    assert receiver.requests == []

    each_rig.start()
    each_rig.resume("ci")
    assert numbers(receiver.wait_for(3)) == [0, 1, 2]


def test_a_repair_passes_over_what_changed_after_it_was_confirmed(each_rig, receiver):
    each_rig.configure({"url": receiver.url})
    each_rig.emit(2)
    confirmed = repairs.to_replay(each_rig.instance, Filter(state="pending"))
    each_rig.drain()

    assert (len(confirmed), repairs.replay(each_rig.instance, confirmed)) == (2, [])
    assert each_rig.states() == ["delivered"] * 2


def test_a_dismissed_failure_is_replayed_only_on_request_and_counts_if_it_fails_again(
    each_rig, make_receiver
):
    each_rig.configure({"url": make_receiver(400).url})
    each_rig.emit(2)
    each_rig.drain()
    first, second = each_rig.deliveries()
    assert each_rig.dismiss(ids=(first.id,)) == 1
    assert [(row.state, row.dismissed) for row in each_rig.deliveries()] == [
        ("failed", True),
        ("failed", False),
    ]

    assert each_rig.replay() == [second.id]
    assert each_rig.replay(state="failed") == [first.id]
    each_rig.drain()
    assert each_rig.status().endpoints[0].unsent == 2


def test_mistakes_are_named(rig, receiver):
    rig.configure({"name": "dashboard", "url": receiver.url})
    with pytest.raises(NotFoundError, match='did you mean "dashboard"'):
        rig.pause("dashbord")
    with pytest.raises(NotFoundError, match="no delivery has the id abcd"):
        rig.replay(ids=("abcd",))
    with pytest.raises(UsageError, match="only pending"):
        rig.cancel(state="failed")
