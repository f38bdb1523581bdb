"""`clear_when_answered`: what an endpoint is sent when the prompt that it was alerted to ends."""

import json

import httpx
import pytest
from msgspec.structs import replace

from tests.formats.services import as_received, entry_for, pagerduty
from tests.support.events import NOW, body_for, event, prompt, request_for, stored
from tests.support.servers import ntfy_messages, ntfy_server
from tests.support.waiting import eventually
from webhookd.filters import late_skip_reason
from webhookd.formats.request import build_request

ALERTS = {"events": ["on_human_input_request"], "unanswered_after": "45s", "clear_when_answered": True}
ANSWER = event("on_human_input_resolved", {"kind": "approval", "request_id": "r1", "outcome": "once"})


def test_a_real_ntfy_clears_the_notification_that_an_alert_and_its_reminder_share(endpoint, tmp_path):
    with ntfy_server(tmp_path) as ntfy:
        out = endpoint(format="ntfy", url=f"{ntfy.origin}/alerts", fields=["extra.kind"], **ALERTS)
        for data in (prompt("?"), prompt("?", reminder=1), prompt("?", request_id="other"), ANSWER):
            request = request_for(out, data)
            httpx.request(
                request.method, request.url, headers=request.headers, content=request.body
            ).raise_for_status()
        alert, reminder, other, cleared = ntfy_messages(ntfy, "alerts")

    assert alert["sequence_id"] == reminder["sequence_id"] == cleared["sequence_id"] != other["sequence_id"]
    assert cleared["event"] == "message_clear"


def test_clearing_keeps_an_ntfys_path_and_credentials(endpoint):
    out = endpoint(format="ntfy", url="http://me:pw@127.0.0.1:9/ntfy/alerts?auth=x", **ALERTS)
    request, alert_id = request_for(out, ANSWER), body_for(out, prompt("?"))["sequence_id"]
    assert request.url == f"http://127.0.0.1:9/ntfy/alerts/{alert_id}/clear?auth=x"
    assert dict(request.headers)["Authorization"].startswith("Basic ")


def test_without_the_key_ntfy_gets_ordinary_messages(endpoint):
    out = endpoint(**entry_for("ntfy"))
    assert "sequence_id" not in body_for(out, prompt("?"))
    assert body_for(out, ANSWER)["title"].startswith("Command approved once")


def test_pagerduty_resolves_the_alert_that_the_prompt_triggered(endpoint):
    out = endpoint(**entry_for("pagerduty", **ALERTS))
    requests = [request_for(out, data) for data in (prompt("?"), ANSWER, prompt("?", request_id="other"))]
    assert [pagerduty(as_received(each, NOW)).status for each in requests] == [202] * 3
    trigger, resolve, other = (json.loads(each.body) for each in requests)
    assert (trigger["event_action"], resolve["event_action"]) == ("trigger", "resolve")
    assert trigger["dedup_key"] == resolve["dedup_key"] != other["dedup_key"]


def alert(out, name, about="ci", source="laptop", **keys):
    data = event(f"webhookd:{name}", {"endpoint": about, "reason": name}, source=source)
    request = build_request(out, replace(stored(data), **keys), NOW)
    assert pagerduty(as_received(request, NOW)).status == 202
    body = json.loads(request.body)
    return body["event_action"], body["dedup_key"]


@pytest.mark.parametrize(
    ("bad", "good", "about"),
    [
        ("endpoint_down", "endpoint_up", "ci"),
        ("unhealthy", "healthy", None),
        ("outbox_full", "healthy", None),
    ],
)
def test_pagerduty_resolves_trouble_when_it_is_over(endpoint, bad, good, about):
    out = endpoint(**entry_for("pagerduty", events=["webhookd:*"], omit=["extra.endpoint"]))

    action, key = alert(out, bad, about, delivery_id="1")

    assert action == "trigger"
    assert alert(out, bad, about, delivery_id="2") == ("trigger", key)
    assert alert(out, good, about, delivery_id="3") == ("resolve", key)
    assert alert(out, "endpoint_up", "other")[1] != key
    assert alert(out, good, about, source="another-machine")[1] != key


def test_pagerduty_hears_of_a_real_outage_and_its_end(project, receiver, make_receiver):
    pager = make_receiver(pagerduty)
    ci = {"name": "ci", "url": receiver.url, "events": "a"}
    project.configure(ci, entry_for("pagerduty", pager.origin, events=["webhookd:endpoint_*"]))
    receiver.script(410)
    project.start("run")

    project.run("emit", "a")
    eventually(lambda: pager.requests)
    project.run("resume", "ci")
    project.run("emit", "a")
    eventually(lambda: len(pager.requests) == 2, timeout=60)

    down, up = (request.json for request in pager.requests)
    assert (down["event_action"], up["event_action"]) == ("trigger", "resolve")
    assert down["dedup_key"] == up["dedup_key"]


def test_pagerduty_takes_the_machines_of_one_outbox_for_one_service(endpoint):
    def on(server):
        settings = {"database": f"postgresql://{server}/outbox"}
        return endpoint(settings=settings, **entry_for("pagerduty", events=["webhookd:*"]))

    _, key = alert(on("a:one@db"), "endpoint_down", source="first")

    assert alert(on("b:two@db"), "endpoint_up", source="second") == ("resolve", key)
    assert alert(on("staging"), "endpoint_up", source="first")[1] != key
    assert alert(on("db"), "endpoint_up", source="a-laptop-that-it-relays", hops=1)[1] != key


def test_any_other_endpoint_gets_the_event_whatever_its_conditions(endpoint):
    out = endpoint(when="extra.prompt is matching('rm .*')", **ALERTS)
    assert late_skip_reason(out, stored(ANSWER), gateway=False) is None
    assert body_for(out, ANSWER)["hook_event_name"] == "on_human_input_resolved"
