import pytest

from tests.support.rig import numbers
from tests.support.waiting import eventually

REQUEST, RESOLVED = "on_human_input_request", "on_human_input_resolved"


def capture(rig, name="ping", **extra):
    event = {"hook_event_name": name, "session_id": "s", "extra": extra}
    rig.capture(event, via="plugin")


def spooled(rig):
    return sorted(rig.instance.config.spool_dir.glob("*.json"))


@pytest.mark.parametrize("inotify", [True, False])
def test_files_are_sent_in_order_and_deleted(each_rig, receiver, monkeypatch, inotify):
    if not inotify:
        monkeypatch.setattr("webhookd.worker.chores.pickup._inotify", lambda folder: None)
    each_rig.configure({"url": receiver.url})
    for n in range(200):
        capture(each_rig, n=n)
        if n == 50:
            each_rig.start()

    assert numbers(receiver.wait_for(200)) == list(range(200))
    eventually(lambda: not spooled(each_rig))
    assert list(each_rig.status().last_captured) == ["plugin"]


def test_a_file_left_by_a_crash_after_its_commit_is_not_sent_again(each_rig, receiver):
    each_rig.configure({"url": receiver.url})
    capture(each_rig, n=0)
    [path] = spooled(each_rig)
    content = path.read_bytes()
    each_rig.drain()
    path.write_bytes(content)
    each_rig.drain()

    assert (len(receiver.requests), spooled(each_rig)) == (1, [])


@pytest.mark.parametrize(
    "damage", [b"", b"\0" * 300, b'{"hook_event_name": "pi', b"[]", b'{"extra": {}}', b"\xff"]
)
def test_an_unreadable_file_is_set_aside_and_reported(rig, receiver, damage):
    rig.configure({"url": receiver.url})
    for n in range(3):
        capture(rig, n=n)
    bad = spooled(rig)[1]
    bad.write_bytes(damage)
    rig.drain()

    assert numbers(receiver.requests) == [0, 2]
    assert (bad.parent / "aside" / bad.name).read_bytes() == damage
    assert "1 unreadable file set aside" in rig.status().findings[0].message


def test_files_wait_in_the_spool_while_the_outbox_is_full(each_rig, receiver):
    each_rig.configure({"url": receiver.url}, max_size="1MiB")
    each_rig.pause("ci")
    for n in range(30):
        capture(each_rig, n=n, text="x" * 50_000)
    each_rig.drain()
    assert len(spooled(each_rig)) + len(each_rig.deliveries()) == 30
    assert spooled(each_rig)

    each_rig.resume("ci")
    each_rig.start()
    assert numbers(receiver.wait_for(30)) == list(range(30))


@pytest.fixture
def alerting(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "events": [REQUEST, "ping"], "unanswered_after": "10m"})
    return each_rig


def test_an_unanswered_prompt_alerts_once_and_blocks_nothing(alerting, receiver):
    capture(alerting, REQUEST, request_id="r")
    capture(alerting, n=0)
    alerting.start()
    assert receiver.wait_for(1)[0].json["hook_event_name"] == "ping"

    alerting.advance(600)
    eventually(lambda: alerting.states() == ["delivered"] * 2)
    assert [request.json["hook_event_name"] for request in receiver.requests] == ["ping", REQUEST]


@pytest.mark.parametrize("order", [(REQUEST, RESOLVED), (RESOLVED, REQUEST)])
@pytest.mark.parametrize(("outcome", "sent"), [("provided", []), ("timeout", ["timeout"])])
def test_an_outcome_cancels_or_hastens_the_alert_in_either_order(alerting, receiver, order, outcome, sent):
    for name in order:
        capture(alerting, name, request_id="r", **({"outcome": outcome} if name == RESOLVED else {}))
    alerting.drain()

    assert [request.json["extra"]["outcome"] for request in receiver.requests] == sent


def test_an_answer_still_in_the_spool_stops_an_overdue_alert(alerting, receiver):
    alerting.emit(name=REQUEST, request_id="r")
    capture(alerting, RESOLVED, request_id="r", outcome="once")
    alerting.advance(3600)
    alerting.drain()

    assert (receiver.requests, alerting.states()) == ([], ["cancelled"])


def test_replaying_an_alert_that_waits_sends_it_now(alerting, receiver):
    alerting.emit(name=REQUEST, request_id="r")
    alerting.replay(state="pending")
    alerting.start()

    assert receiver.wait_for(1)[0].json["hook_event_name"] == REQUEST
