"""The formats through a real worker and real sockets."""

import json
import time

import pytest
from standardwebhooks import Webhook

from tests.formats.services import DESTINATIONS, entry_for
from tests.support.events import MARKUP, accepted, event, prompt, tool_result
from tests.support.ports import free_port, listening
from tests.support.receiver import Reply
from tests.support.samples import sample_events
from tests.support.servers import ntfy_messages, ntfy_server
from tests.support.waiting import eventually
from webhookd.signing import new_keypair, new_secret


def test_every_sample_reaches_every_destination(rig, make_receiver):
    receivers = {name: make_receiver(answer) for name, (answer, _, _) in DESTINATIONS.items()}
    rig.configure(
        *(entry_for(n, each.origin, rate_limit=None) | {"name": n} for n, each in receivers.items())
    )
    events = [*sample_events(), tool_result("x" * 2_000_000), prompt(MARKUP * 200)]
    rig.instance.accept(list(map(accepted, events)))
    rig.drain()

    assert {name: len(each.accepted) for name, each in receivers.items()} == dict.fromkeys(receivers, 53)
    assert set(rig.states()) == {"delivered"}


def test_a_real_ntfy_shows_each_alert_as_a_message(rig, tmp_path):
    with ntfy_server(tmp_path) as ntfy:
        entry = {"format": "ntfy", "url": f"{ntfy.origin}/alerts", "options": {"priority": 4}}
        rig.configure(entry | {"rate_limit": None, "order": "endpoint"})
        events = [prompt("rm -rf build"), prompt(MARKUP * 200), *sample_events()]
        rig.instance.accept(list(map(accepted, events)))
        rig.drain()
        messages = ntfy_messages(ntfy, "alerts")

    assert len(messages) == len(events)
    assert (messages[0]["title"], messages[0]["priority"]) == ("Waiting for approval · laptop (work)", 4)
    assert messages[0]["message"].startswith("rm -rf build\n")
    assert "🎉" in messages[1]["message"]


def test_a_real_ntfy_takes_the_longest_messages_that_a_template_can_make(rig, tmp_path):
    with ntfy_server(tmp_path) as ntfy:
        entry = {"format": "ntfy", "url": f"{ntfy.origin}/alerts", "template": "{{ extra.prompt }}"}
        rig.configure(entry | {"rate_limit": None})
        rig.instance.accept([accepted(prompt(text * 20_000)) for text in ("x", "🎉", '"')])
        rig.drain()
        sizes = [len(each["message"].encode()) for each in ntfy_messages(ntfy, "alerts")]

    assert len(sizes) == 3
    assert all(3500 < size < 4096 for size in sizes)


def test_a_real_ntfys_rate_limit_is_waited_out(rig, tmp_path):
    with ntfy_server(
        tmp_path, "--visitor-request-limit-burst=1", "--visitor-request-limit-replenish=1h"
    ) as ntfy:
        rig.configure({"format": "ntfy", "url": f"{ntfy.origin}/alerts", "rate_limit": None})
        rig.emit(2)
        rig.start()
        waiting = rig.wait_for_attempts(1, place=1)

    assert (rig.states()[0], waiting.state, waiting.last_status) == ("delivered", "pending", 429)
    assert rig.attempts(1)[0].detail == "ntfy's rate limit"


def test_a_wrong_password_for_a_real_ntfy_pauses_the_endpoint_at_the_first_attempt(rig, tmp_path):
    with ntfy_server(tmp_path, f"--auth-file={tmp_path / 'users.db'}") as ntfy:
        url = ntfy.origin.replace("//", "//me:wrong-password@")
        rig.configure({"format": "ntfy", "url": f"{url}/alerts", "rate_limit": None})
        rig.emit(3)
        rig.drain()

    assert [each.attempts for each in rig.deliveries()] == [1, 0, 0]
    assert "refused the password" in rig.deliveries()[0].held


def test_a_chat_template_that_writes_nothing_cancels_the_delivery_and_says_why(rig, receiver):
    rig.configure(
        entry_for("slack", receiver.origin, template="{% if extra.n %}hello{% endif %}", rate_limit=None)
    )
    rig.emit(2)
    rig.drain()
    assert (rig.states(), len(receiver.requests)) == (["cancelled", "delivered"], 1)
    assert "wrote nothing" in rig.deliveries()[0].detail


def test_slack_is_sent_no_more_than_a_message_a_second(rig, receiver):
    rig.configure(entry_for("slack", receiver.origin, order="none"))
    rig.emit(3)
    began = time.time()
    rig.start()
    assert receiver.wait_for(3)[2].at - began >= 2


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("github", Reply(403, {"message": "API rate limit exceeded"})),
        ("telegram", Reply(429, {"ok": False, "parameters": {"retry_after": 60}})),
        ("discord", Reply(429, {"retry_after": 60.5})),
        ("discord", Reply(200, {}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset-After": 60.5})),
    ],
)
def test_a_wait_that_a_service_asks_for_is_kept(rig, make_receiver, name, reply):
    receiver = make_receiver(clock=rig.clock)
    receiver.script(reply)
    rig.configure(entry_for(name, receiver.origin, rate_limit=None))
    rig.emit(2)
    rig.start()
    rig.wait_for_attempts(1)

    eventually(lambda: rig.advance(5) or rig.states() == ["delivered"] * 2)
    assert receiver.requests[1].at - receiver.requests[0].at >= 60


@pytest.mark.parametrize(
    ("name", "reply", "state", "words"),
    [
        ("discord", Reply(404), "pending", "Discord does not know this webhook"),
        ("loki", Reply(260), "pending", "blocked ingestion"),
        ("otlp", Reply(500), "failed", "final in OTLP"),
        ("otlp", Reply(200, {"partialSuccess": {"rejectedLogRecords": 1}}), "failed", "partial success"),
        ("wake", Reply(200, {"status": "ignored", "event": "ping"}), "delivered", "no agent ran"),
    ],
)
def test_the_log_says_what_an_answer_meant(rig, make_receiver, name, reply, state, words):
    rig.configure(entry_for(name, make_receiver(reply).origin))
    rig.emit()
    rig.start()
    delivery = rig.wait_for_attempts(1)
    assert (delivery.state, bool(delivery.held)) == (state, name == "discord")
    assert words in rig.attempts()[0].detail


def test_an_endpoint_that_answered_as_a_gateway_gets_no_woken_events(rig, make_receiver):
    gateway = make_receiver(DESTINATIONS["wake"][0])
    rig.configure({"url": gateway.url})
    rig.emit()
    rig.drain()
    (receipt,) = rig.instance.accept([accepted(event(woken=True))])
    assert receipt.deliveries == {}
    assert receipt.skipped[0].reason.startswith("loop guard")


def test_the_standardwebhooks_library_takes_what_arrives(rig, receiver):
    secret = new_secret()
    rig.configure({"url": receiver.url, "signature": "standard", "secret": secret})
    rig.emit(text=MARKUP)
    rig.drain()
    (request,) = receiver.requests
    assert Webhook(secret).verify(request.body, request.headers)["extra"]["text"] == MARKUP


def test_receive_understands_every_signature(rig, project):
    port, shared, (private, _) = free_port(), new_secret(), new_keypair()
    url = f"http://127.0.0.1:{port}/"
    project.dotenv(SHARED=shared, PRIVATE=private)
    rig.configure(
        *(
            {"name": s, "url": url, "signature": s, "secret_env": "SHARED"}
            for s in ("hermes", "standard", "github")
        ),
        {"name": "ed25519", "url": url, "signature": "standard", "secret_env": "PRIVATE"},
        entry_for("template", template="{{ cwd }}!", options={"content_type": "text/plain"})
        | {"name": "text", "url": url, "secret_env": "SHARED"},
    )
    receive = project.start("receive", "--port", port, "--json")
    eventually(lambda: listening(port), timeout=60)
    rig.emit()
    rig.drain()

    lines = [json.loads(line) for line in receive.output.splitlines() if line.startswith("{")]
    assert [line["verified"] for line in lines] == [True] * 5


def test_a_tightened_entry_applies_to_its_backlog(rig, receiver):
    rig.configure({"url": receiver.url, "omitt": ["extra.text"]})
    rig.emit(2, text="private")
    rig.drain()
    assert receiver.requests == []
    assert all("omit" in delivery.held for delivery in rig.deliveries())

    rig.configure({"url": receiver.url, "omit": ["extra.text"], "unless": {"extra.n": 0}})
    rig.drain()
    assert [request.json["extra"] for request in receiver.requests] == [{"n": 1}]
    assert rig.states() == ["cancelled", "delivered"]


def test_a_dry_run_shows_the_request_that_is_then_sent_or_the_rule_that_skips_it(rig, project, receiver):
    rig.configure(
        entry_for("github", receiver.origin, omit=["cwd"], freeze_body=True),
        {"name": "picky", "url": receiver.url, "when": {"profile": "other"}},
    )
    data = event(extra={"n": 1}, cwd="/private", occurred_at=int(time.time()))
    path = project.write("event.json", json.dumps(data))
    shown, skipped = project.json("test", "on_session_end", "--payload-file", path, "--dry-run")
    assert (skipped["skipped"], receiver.requests) == ("`when` does not match at profile", [])

    rig.instance.accept([accepted(data)])
    rig.drain()
    (sent,) = receiver.requests
    ids = shown["request"]["headers"]["X-Request-ID"], sent.headers["x-request-id"]
    assert shown["request"]["body"].replace(*ids) == sent.body.decode()
    assert set(map(str.lower, shown["request"]["headers"])) | {"host"} == sent.headers.keys()
