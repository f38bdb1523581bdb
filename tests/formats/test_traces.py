"""`format: traces`, read back as a collector would."""

import json
import os
import re
from collections import Counter

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tests.agents.driver import NEWER, OLDER, Driver, Script, derived_from, recorded
from tests.support.events import NOW, accepted, batch_for, event, json_values, request_for
from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.servers import serving
from tests.support.waiting import eventually
from webhookd.errors import NothingToSend
from webhookd.formats.answers import read_answer
from webhookd.outcome import Answer, Result

ENTRY = {"format": "traces", "events": ["summary:turn", "summary:subagent"]}
ERROR = 2


def spans_in(body):
    push = ExportTraceServiceRequest.FromString(body)
    return [span for entry in push.resource_spans for scope in entry.scope_spans for span in scope.spans]


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def turns_of(file):
    return [data for data in derived_from(file) if data["hook_event_name"] in ENTRY["events"]]


def turn_with(file, **wanted):
    return next(data for data in turns_of(file) if wanted.items() <= data["extra"].items())


def test_a_turn_is_a_root_with_a_child_for_each_step(endpoint):
    turn = turn_with(NEWER, tool_failures=1)
    request = request_for(endpoint(**ENTRY), turn)
    assert dict(request.headers)["Content-Type"] == "application/x-protobuf"
    root, *steps = spans_in(request.body)

    assert (root.name, root.parent_span_id, root.status.code) == ("invoke_agent hermes", b"", 0)
    assert [(span.name, span.kind, span.status.code) for span in steps] == [
        ("chat mock-model", 3, 0),
        ("execute_tool terminal", 1, ERROR),
        ("wait sudo", 1, 0),
        ("chat mock-model", 3, 0),
    ]
    assert {(span.trace_id, span.parent_span_id) for span in steps} == {(root.trace_id, root.span_id)}
    assert len({span.span_id for span in (root, *steps)}) == 5
    for span in steps:
        assert root.start_time_unix_nano < span.start_time_unix_nano < span.end_time_unix_nano
        assert span.end_time_unix_nano < root.end_time_unix_nano
    assert attributes(steps[0]) == {
        "gen_ai.conversation.id": turn["session_id"],
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "custom",
        "gen_ai.request.model": "mock-model",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.usage.cache_write.input_tokens": 0,
        "gen_ai.usage.reasoning.output_tokens": 0,
        "session.id": turn["session_id"],
        "llm.token_count.prompt_details.cache_write": 0,
        "langfuse.observation.usage_details": json.dumps(
            {"input": 10, "input_cached_tokens": 0, "input_cache_creation": 0, "output": 5}
        ),
    }
    assert request_for(endpoint(**ENTRY), turn, NOW + 60).body == request.body


CACHED = {"input": 300, "output": 50, "cache_read": 40, "cache_write": 25, "reasoning": 20}


def cached_turn(**extra):
    return event("summary:turn", {"steps": [{"kind": "model", "name": "m", "tokens": CACHED}], **extra})


@pytest.mark.parametrize(
    ("in_hermes", "name"),
    [
        *[("gemini", "gcp.gemini"), ("vertex", "gcp.vertex_ai"), ("bedrock", "aws.bedrock")],
        *[("xai-oauth", "x_ai"), ("openai-codex", "openai"), ("kimi-coding", "moonshot_ai")],
        *[("Anthropic", "anthropic"), ("openrouter", "openrouter")],
    ],
)
def test_a_provider_has_the_conventions_name(endpoint, in_hermes, name):
    spans = spans_in(request_for(endpoint(**ENTRY), cached_turn(provider=in_hermes)).body)
    assert [attributes(span)["gen_ai.provider.name"] for span in spans] == [name] * 2


def test_langfuse_gets_its_header_a_session_on_every_span_and_each_token_once(endpoint):
    out = endpoint(**ENTRY, url="http://pk:sk@127.0.0.1:9/api/public/otel/v1/traces")
    request = request_for(out, cached_turn())
    root, call = map(attributes, spans_in(request.body))

    assert dict(request.headers)["x-langfuse-ingestion-version"] == "4"
    assert root["session.id"] == call["session.id"] == cached_turn()["session_id"]
    assert (call["gen_ai.usage.input_tokens"], call["gen_ai.usage.cache_write.input_tokens"]) == (300, 25)
    usage = json.loads(call["langfuse.observation.usage_details"])
    assert usage == {"input": 235, "input_cached_tokens": 40, "input_cache_creation": 25, "output": 50}


def test_subagents_of_any_depth_join_one_trace_and_a_batch_is_one_push(endpoint):
    parent, child, grandchild = Script(), Script("t2", "s2", "subagent"), Script("t3", "s3", "subagent")
    inner = child.whole(child.subagent("start", "s3"), *grandchild.whole())
    driver = Driver().send(*parent.whole(parent.subagent("start", "s2"), *inner), *Script("t4").whole())
    summaries = [made.body for made in driver.send(parent.finalize()).made if made.name in ENTRY["events"]]
    spans = spans_in(batch_for(endpoint(**ENTRY, batch={"max": 100}), summaries).body)

    third, second, first, other = (span for span in spans if span.name.startswith("invoke_agent"))
    assert (third.parent_span_id, second.parent_span_id) == (second.span_id, first.span_id)
    assert Counter(span.trace_id for span in spans) == {first.trace_id: 6, other.trace_id: 2}
    assert {attributes(span)["gen_ai.conversation.id"] for span in spans} == {"s1"}


def test_content_goes_only_on_request(endpoint):
    good, bad = turn_with(OLDER, outcome="completed"), turn_with(OLDER, outcome="failed")
    for turn, texts in ((good, ("prompt", "answer")), (bad, ("prompt", "error"))):
        body = request_for(endpoint(**ENTRY), turn).body
        assert not any(turn["extra"][key].encode() in body for key in texts)

    out = endpoint(**ENTRY, options={"content": True})
    (message,) = json.loads(attributes(spans_in(request_for(out, good).body)[0])["gen_ai.output.messages"])
    assert (message["role"], message["parts"]) == ("assistant", [{"type": "text", "content": "All done."}])
    root = spans_in(request_for(out, bad).body)[0]
    assert (root.status.code, root.status.message) == (ERROR, bad["extra"]["error"])


def test_json_is_otlps_own_kind(endpoint):
    turn = turns_of(OLDER)[0]
    request = request_for(endpoint(**ENTRY, options={"encoding": "json", "labels": {"team": "data"}}), turn)
    assert dict(request.headers)["Content-Type"] == "application/json"
    (entry,) = json.loads(request.body)["resourceSpans"]
    assert {"key": "team", "value": {"stringValue": "data"}} in entry["resource"]["attributes"]

    binary = spans_in(request_for(endpoint(**ENTRY), turn).body)
    for span, same in zip(entry["scopeSpans"][0]["spans"], binary, strict=True):
        assert (span["traceId"], span["spanId"]) == (same.trace_id.hex(), same.span_id.hex())
        assert (span.get("parentSpanId", ""), span["kind"]) == (same.parent_span_id.hex(), same.kind)
        assert re.fullmatch(r"\d{19}", span["startTimeUnixNano"])


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"events": ["*"]}, "use events: [summary:turn, summary:subagent]"),
        ({"options": {"encoding": "grpc"}}, "protobuf or json"),
        ({"options": {"content": "some"}}, "true or false"),
    ],
)
def test_a_wrong_entry_is_told_the_fix(problem, keys, advice):
    assert advice in problem(**ENTRY | keys)


def test_a_sessions_summary_is_no_trace(endpoint):
    with pytest.raises(NothingToSend):
        request_for(endpoint(format="traces", events=["summary:*"]), event("summary:session"))


def test_a_partial_success_is_a_failure_in_either_encoding(endpoint):
    binary = ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()
    answers = [binary, b'{"partialSuccess": {"rejectedSpans": "2"}}', b"", b"{}", b'{"partialSuccess": {}}']
    out, first_attempt = endpoint(**ENTRY), {"now": NOW, "uncertain": False, "last_status": None}
    outcomes = [read_answer(out, Answer(200, {}, body), **first_attempt) for body in answers]
    assert [outcome.result for outcome in outcomes] == [Result.REJECTED] * 2 + [Result.DELIVERED] * 3


KEYS = st.sampled_from(
    ["steps", "kind", "name", "tokens", "input", "started_at", "duration_s", "cost_usd", "outcome", "turn_id"]
)


@given(st.dictionaries(KEYS, json_values(KEYS, st.sampled_from(["model", "failed", "9999-01-01", "\0"]))))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
def test_any_body_makes_valid_spans(endpoint, extra):
    spans = spans_in(request_for(endpoint(**ENTRY), event("summary:turn", extra | {"steps": [extra]})).body)
    assert len(spans) == 2
    assert all(
        len(span.trace_id) == 16 and span.start_time_unix_nano <= span.end_time_unix_nano for span in spans
    )


# Phoenix has no setting that keeps its gRPC port on loopback, so that server is not started.
SERVE_PHOENIX = """
import asyncio
from phoenix.server import grpc_server, main
grpc_server.GrpcServer.__aenter__ = lambda server: asyncio.sleep(0)
main.main()
"""


def phoenix_server(folder):
    port = free_port()
    variables = {"HOST": "127.0.0.1", "PORT": port, "WORKING_DIR": folder, "ENABLE_MCP_SERVER": "false"}
    variables |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
    environment = os.environ | {f"PHOENIX_{name}": str(value) for name, value in variables.items()}
    command = [need("phoenix").with_name("python"), "-c", SERVE_PHOENIX, "serve"]
    return serving(command, port, folder / "phoenix.log", env=environment)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_phoenix_shows_a_real_turn_and_its_subagent_as_one_tree(rig, tmp_path):
    with phoenix_server(tmp_path) as phoenix:
        rig.configure(ENTRY | {"url": f"{phoenix.origin}/v1/traces", "options": {"content": True}})
        rig.instance.accept(list(map(accepted, recorded(NEWER))))
        rig.drain()
        assert rig.states() == ["delivered"] * 12

        def stored_spans():
            answer = httpx.get(f"{phoenix.origin}/v1/projects/default/spans?limit=1000", timeout=60)
            return answer.json()["data"] if answer.is_success else []

        count = sum(1 + len(turn["extra"]["steps"]) for turn in turns_of(NEWER))
        eventually(lambda: len(stored_spans()) == count, timeout=60)
        spans = stored_spans()

    def tree(span):
        below = [other for other in spans if other["parent_id"] == span["context"]["span_id"]]
        assert all(other["context"]["trace_id"] == span["context"]["trace_id"] for other in below)
        tokens = span["attributes"].get("llm.token_count.total")
        return (
            span["span_kind"],
            tokens,
            [tree(each) for each in sorted(below, key=lambda s: s["start_time"])],
        )

    (subagent,) = (span for span in spans if span["name"] == "invoke_agent subagent")
    (root,) = (span for span in spans if span["context"]["span_id"] == subagent["parent_id"])
    model, tool = ("LLM", 15, []), ("TOOL", None, [])
    assert tree(root) == ("AGENT", None, [model, tool, model, tool, model, ("AGENT", None, [model])])
    assert root["attributes"]["output.value"] == "FINAL: fixed 2 tests."
    calls = [span["attributes"] for span in spans if "llm.token_count.total" in span["attributes"]]
    assert {each["llm.token_count.prompt_details.cache_write"] for each in calls} == {0}
