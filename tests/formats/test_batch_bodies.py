import json
import time

import pytest
from standardwebhooks import Webhook

from tests.formats import services
from tests.formats.services import DESTINATIONS, as_received, entry_for
from tests.support.events import (
    MARKUP,
    NOW,
    batch_for,
    body_for,
    event,
    prompt,
    request_for,
    stored,
    tool_result,
)
from tests.support.samples import new_secret, sample_events
from webhookd import VerificationError, verify
from webhookd.agents.hermes.catalog import KNOWN_EVENTS
from webhookd.agents.hermes.examples import example
from webhookd.errors import NothingToSend, RenderError
from webhookd.formats.request import build_batch_request

BATCH = {"max": 100}
PAIR = [event(extra={"n": 0}), event("order.paid", {"n": 1, "text": "a\nb"}, profile="home")]


def test_a_batch_is_an_array_of_the_usual_bodies_under_its_own_id(endpoint):
    request = batch_for(endpoint(batch=BATCH), PAIR)
    first, second = json.loads(request.body)
    assert first == body_for(endpoint(), PAIR[0]) | {"delivery_id": "0"}
    assert (second["delivery_id"], second["extra"]["n"]) == ("1", 1)
    headers = dict(request.headers)
    assert (headers["X-Hermes-Event"], headers["X-Hermes-Delivery"]) == ("batch", "the-batch")
    assert headers["Content-Length"] == str(len(request.body))


def test_one_event_is_a_batch_of_one(endpoint):
    request = request_for(endpoint(batch=BATCH), event())
    assert json.loads(request.body) == [body_for(endpoint(), event())]
    assert dict(request.headers)["X-Hermes-Event"] == "on_session_end"


def test_a_batch_counts_the_hops_of_its_most_relayed_event(endpoint):
    messages = [stored(event(), hops=hops) for hops in (0, 3, 1)]
    assert (
        dict(build_batch_request(endpoint(batch=BATCH), messages, "b", NOW).headers)["X-Webhookd-Hops"] == "4"
    )


@pytest.mark.parametrize("signature", ["hermes", "standard", "github"])
@pytest.mark.parametrize("ndjson", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_verify_returns_a_batch_as_a_list_and_judges_its_age(endpoint, signature, ndjson, count):
    out = endpoint(batch={"ndjson": ndjson}, secret="signing words", signature=signature)
    request = batch_for(out, PAIR[:count], time.time())
    assert request.body.count(b"\n") == count * ndjson
    assert [each["extra"]["n"] for each in verify(request.body, request.headers, "signing words")] == [0, 1][
        :count
    ]
    stale = batch_for(out, PAIR, time.time() - 600)
    with pytest.raises(VerificationError, match="stale"):
        verify(stale.body, stale.headers, "signing words")


@pytest.mark.parametrize("name", ["hermes", "loki", "otlp", "cloudevents"])
def test_omit_and_max_body_apply_to_each_event(endpoint, name):
    out = endpoint(**entry_for(name, batch=BATCH, omit=["cwd"], max_body=2000))
    body = batch_for(out, [tool_result("x" * 9000) | {"cwd": "private"}] * 3).body
    assert 3000 < len(body) < 6100
    assert b"private" not in body


def test_loki_gets_one_push_with_a_stream_for_each_set_of_labels(endpoint):
    request = batch_for(endpoint(**entry_for("loki", batch=BATCH)), [*PAIR, PAIR[0]])
    assert services.loki(as_received(request, NOW)).status == 204
    streams = json.loads(request.body)["streams"]
    assert [[json.loads(line)["delivery_id"] for _, line in each["values"]] for each in streams] == [
        ["0", "2"],
        ["1"],
    ]


def test_otlp_gets_one_push_with_a_resource_for_each_profile(endpoint):
    request = batch_for(endpoint(**entry_for("otlp", batch=BATCH)), [*PAIR, PAIR[0]])
    resources = services.otlp_logs(as_received(request, NOW))
    assert [len(each.scope_logs[0].log_records) for each in resources] == [2, 1]


def test_an_event_that_makes_no_trace_does_not_cancel_the_rest_of_its_batch(endpoint):
    out, session = endpoint(format="traces", events=["summary:*"], batch=BATCH), event("summary:session")
    with pytest.raises(RenderError) as raised:
        batch_for(out, [event("summary:turn"), session])
    assert not isinstance(raised.value, NothingToSend)
    with pytest.raises(NothingToSend):
        batch_for(out, [session])


def test_cloudevents_has_its_own_type_for_a_batch(endpoint):
    request = batch_for(endpoint(**entry_for("cloudevents", batch=BATCH)), PAIR)
    assert dict(request.headers)["Content-Type"] == "application/cloudevents-batch+json"
    assert [each["id"] for each in json.loads(request.body)] == ["0", "1"]


def test_standard_verifies_with_the_library_alone_and_in_a_batch(endpoint):
    secret, data = new_secret(), event("order.paid", {"order": 7}, session_id="")
    request = request_for(endpoint(format="standard", secret=secret), data, time.time())
    assert Webhook(secret).verify(request.body, dict(request.headers)) == {
        "type": "order.paid",
        "timestamp": "2026-01-01T12:00:00.250000Z",
        "data": {"order": 7},
    }
    assert "hermes" not in repr(request.headers).lower()
    batch = batch_for(
        endpoint(format="standard", secret=secret, batch=BATCH), [data, tool_result("x")], time.time()
    )
    first, second = Webhook(secret).verify(batch.body, dict(batch.headers))
    assert (first["id"], second["id"], second["data"]["tool_name"]) == ("0", "1", "terminal")


def test_a_template_gets_the_events(endpoint):
    source = "{% for event in events %}{{ event.extra.n }}:{{ event.failed }} {% endfor %}"
    out = endpoint(**entry_for("slack", batch=BATCH, template=source))
    assert json.loads(batch_for(out, PAIR).body)["text"] == "0:false 1:false"
    out = endpoint(format="template", batch=BATCH, template='{"n": {{ events | map(attribute="extra.n") }}}')
    assert json.loads(batch_for(out, PAIR).body) == {"n": [0, 1]}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        *((entry_for(name), "takes one event in a request") for name in ("github", "wake", "pagerduty")),
        (entry_for("loki", batch={"ndjson": True}), "batch.ndjson is for the formats hermes and standard"),
        (entry_for("template"), "for event in events"),
        (entry_for("template", template="{{ events }}", batch=None), "exists only with `batch`"),
        ({"url": "http://127.0.0.1:9/{{ cwd }}"}, "cannot take values from one"),
        ({"method": "GET"}, "sends no body"),
    ],
)
def test_a_batch_that_makes_no_sense_holds_the_entry(problem, keys, complaint):
    assert complaint in problem(**{"batch": BATCH} | keys)


@pytest.fixture
def digest(endpoint):
    def digest(events, **keys):
        out = endpoint(**entry_for("ntfy", batch={"at": "09:00", "tz": "Europe/Paris"}, **keys))
        body = json.loads(batch_for(out, events).body)
        return f"{body['title']}\n{body['message']}"

    return digest


def test_the_recorded_events_make_one_digest_that_counts_nothing_twice(digest):
    assert digest(sample_events()).splitlines() == [
        "51 events, 1 needs attention · laptop (default)",
        *("4 sessions", "3 turns", "1 subagent", "3 tool calls: 2 terminal, 1 delegate_task"),
        *("8 model calls (1 failed)", "105 tokens", "", "Needs attention:"),
        "• 13:50 Call to mock-model failed: HTTP 400: Error code: 400 - "
        "{'error': {'message': 'mock refusal', 'type': 'invalid_request_error'}}",
        *("", "Last answer: All done.", "2026-01-01 13:00 to 13:50 CET"),
    ]


def test_a_digest_shows_open_prompts_first_and_each_problem_once(digest):
    broken = event(
        "post_tool_call", {"result": '{"exit_code": 2}'}, tool_name="terminal", tool_input={"command": "make"}
    )
    answer = event("on_human_input_resolved", {"request_id": "r2", "outcome": "once"})
    events = [
        broken,
        broken,
        prompt("ls", request_id="r2"),
        answer,
        prompt("rm -rf build"),
        prompt("rm -rf build"),
    ]
    late = event("on_human_input_resolved", {"request_id": "r3", "outcome": "timeout"})
    assert digest([*events, prompt("git push", request_id="r3"), late]).splitlines()[1:8] == [
        *("2 tool calls (2 failed): 2 terminal", "3 prompts", "", "Needs attention:"),
        "• 13:05 Waiting for approval: rm -rf build",
        "• 13:06 Timed out waiting for approval: git push",
        "• 13:00 Tool terminal exited with 2: make (2 times)",
    ]


def test_a_digest_of_summaries_adds_up_tools_tokens_and_cost(digest):
    extra = {"outcome": "completed", "tools": {"patch": 2}, "tokens": {"total": 1500}, "cost_usd": 0.25}
    text = digest(
        [event("summary:turn", extra), event("summary:turn", extra), event("summary:session", extra)]
    )
    assert "2 turns\nTools: 4 patch\n3,000 tokens, about $0.50" in text


def test_a_digest_of_one_event_is_its_sentence(digest):
    assert digest([prompt("ls")]).startswith("Waiting for approval · laptop (work)\nls\n")


@pytest.mark.parametrize("name", ["slack", "discord", "telegram", "ntfy", "teams"])
@pytest.mark.parametrize("fields", [None, ["hook_event_name"]])
def test_a_digest_of_hostile_text_is_within_the_services_limits(endpoint, name, fields):
    out = endpoint(**entry_for(name, batch=BATCH), **({"fields": fields} if fields else {}))
    events = [prompt(f"{n}{MARKUP * 50}", request_id=n) | {"profile": f"{n}{MARKUP}"} for n in range(40)]
    events += [event(f"@everyone <!here> {n}", {"failed": True}) for n in range(40)]
    reply = DESTINATIONS[name][0](as_received(batch_for(out, [*events, *sample_events()]), NOW))
    assert reply.status < 300, reply.body


@pytest.mark.parametrize(
    "odd", [None, 7, True, [1], {"a": [1]}, "", 1e300, 10**400], ids=lambda odd: str(odd)[:9]
)
def test_values_of_an_unexpected_type_break_no_digest(digest, odd):
    examples = map(example, sorted(KNOWN_EVENTS))
    events = [each | {"tool_name": odd, "extra": dict.fromkeys(each["extra"], odd)} for each in examples]
    assert digest(events).startswith(f"{len(events)} events")
