"""OpenTelemetry traces over HTTP. A turn's summary becomes spans in the GenAI conventions.

Any key may be missing, through `fields`, `omit` or `max_body`, so the spans hold what the body shows.
protobuf is imported only to send, since a program that only emits loads this module to check its entry.
"""

from base64 import b64decode
from hashlib import blake2b
from typing import Any

from webhookd import __version__, jsontext
from webhookd.agents.known import failed
from webhookd.clock import parse_iso
from webhookd.config.model import Endpoint
from webhookd.errors import EntryError, NothingToSend
from webhookd.formats.base import (
    Format,
    Render,
    RenderBatch,
    amount,
    json_of,
    labels_from,
    own_labels,
    text_option,
)
from webhookd.formats.body import Body
from webhookd.formats.destinations import otlp
from webhookd.formats.escaping import as_text
from webhookd.outcome import Answer, Outcome, Result

Span = dict[str, Any]  # the fields of OTLP's message of that name

_EVENTS = ("summary:turn", "summary:subagent")
_CONTENT_TYPES = {"protobuf": "application/x-protobuf", "json": "application/json"}
_LARGEST_NUMBER = 2**33  # As seconds, twice this many still fit in 64 bits of nanoseconds.
_USAGE = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_write.input_tokens",
    "reasoning": "gen_ai.usage.reasoning.output_tokens",
}
# The conventions' names for the providers that Hermes calls otherwise.
_PROVIDERS = {
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "azure-foundry": "azure.ai.inference",
    "mistral": "mistral_ai",
    **dict.fromkeys(("xai", "xai-oauth"), "x_ai"),
    **dict.fromkeys(("openai-api", "openai-codex"), "openai"),
    **dict.fromkeys(("kimi-coding", "kimi-coding-cn", "kimi-for-coding"), "moonshot_ai"),
}


def _renderer(endpoint: Endpoint) -> Render:
    render = _batch_renderer(endpoint)
    return lambda body: render([body])


def _batch_renderer(endpoint: Endpoint) -> RenderBatch:
    if not any(name.startswith("summary:") for name in endpoint.events):
        raise EntryError("events", f"format traces is made from turns; use events: [{', '.join(_EVENTS)}]")
    labels, as_json = own_labels(endpoint), _encoding(endpoint) == "json"
    content = as_text(endpoint.options.get("content", False)).lower()
    if content not in ("true", "false"):
        raise EntryError("options", "options.content must be true or false")

    def render(bodies: list[Body]) -> bytes:
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

        push = ExportTraceServiceRequest()
        for body in bodies:
            if body["hook_event_name"] in _EVENTS:
                origin = {"service.name": "hermes", **labels_from(body, source="source", profile="profile")}
                entry = push.resource_spans.add(resource={"attributes": _attributes(origin | labels)})
                scope = {"name": "webhookd", "version": __version__}
                entry.scope_spans.add(scope=scope, spans=_spans(body, content == "true"))
        if not push.resource_spans:
            raise NothingToSend(f"only {' and '.join(_EVENTS)} make a trace")
        return _json(push) if as_json else push.SerializeToString()

    return render


def _encoding(endpoint: Endpoint) -> str:
    encoding = (text_option(endpoint, "encoding") or "protobuf").lower()
    if encoding not in _CONTENT_TYPES:
        raise EntryError("options", "options.encoding must be protobuf or json")
    return encoding


def _headers(endpoint: Endpoint) -> dict[str, str]:
    headers = {"Content-Type": _CONTENT_TYPES[_encoding(endpoint)]}
    if "/api/public/otel/" in endpoint.url:
        headers["x-langfuse-ingestion-version"] = "4"  # Without it, spans may show ten minutes late.
    return headers


def _spans(body: Body, content: bool) -> list[Span]:
    """Ids are made from those of sessions and turns, so a subagent can name a parent that is sent later."""
    extra = body.get("extra", {})
    own = (body.get("session_id"), extra.get("turn_id") or body["delivery_id"])
    parent = (extra.get("parent_session_id"), extra.get("parent_turn_id"))
    root = (extra.get("root_session_id"), extra.get("root_turn_id"))
    top = next(turn for turn in (root, parent, own) if turn[1])
    agent = "subagent" if body["hook_event_name"] == "summary:subagent" else "hermes"
    provider = as_text(extra.get("provider")).lower() or "unknown"
    provider = _PROVIDERS.get(provider, provider)
    session = dict.fromkeys(("gen_ai.conversation.id", "session.id"), as_text(top[0]))
    ended = _moment(body["occurred_at"], 0.0)

    def span(name: str, timed: dict[str, Any], attributes: dict[str, Any], **fields: Any) -> Span:
        duration = _number(timed.get("duration_s"))
        start = _moment(timed.get("started_at"), max(ended - duration, 0))
        return dict(
            trace_id=_id(16, *top),
            name=name.strip(),
            start_time_unix_nano=round(start * 1e6) * 1000,
            end_time_unix_nano=round((start + duration) * 1e6) * 1000,
            attributes=_attributes(session | attributes),
            **fields,
        )

    # Tokens stand only on the model calls, because backends add up the spans of a trace.
    about = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": agent,
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": as_text(extra.get("model")),
        **{f"hermes.{key}": as_text(extra.get(key)) for key in ("turn_id", "outcome", "platform")},
        "hermes.cost_usd": amount(extra.get("cost_usd")),
        **(_content(extra) if content else {}),
    }
    turn = span(f"invoke_agent {agent}", extra, about, span_id=_id(8, *own), kind="SPAN_KIND_INTERNAL")
    if parent[1]:
        turn["parent_span_id"] = _id(8, *parent)
    if failed(body):
        # A provider's error may quote the prompt.
        _fail(turn, extra["outcome"], as_text(extra.get("error")) if content else "")

    spans, steps = [turn], extra.get("steps")
    for place, step in enumerate(steps if isinstance(steps, list) else ()):
        if isinstance(step, dict):
            name, attributes, kind = _step(step, provider)
            ids = {"span_id": _id(8, *own, place), "parent_span_id": turn["span_id"]}
            spans.append(span(name, step, attributes, kind=kind, **ids))
            if step.get("failed"):
                _fail(spans[-1], "_OTHER", "")
    return spans


def _step(step: dict[str, Any], provider: str) -> tuple[str, dict[str, Any], str]:
    """The name, attributes and kind of a step's span."""
    name, tokens = as_text(step.get("name")), step.get("tokens")
    if step.get("kind") == "tool":
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        return f"execute_tool {name}", tool, "SPAN_KIND_INTERNAL"
    if step.get("kind") != "model":
        return f"wait {name}", {}, "SPAN_KIND_INTERNAL"
    call = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider, "gen_ai.request.model": name}
    return f"chat {name}", call | _usage(tokens if isinstance(tokens, dict) else {}), "SPAN_KIND_CLIENT"


def _usage(tokens: dict[str, Any]) -> dict[str, Any]:
    counts = {key: int(_number(tokens[key])) for key in _USAGE if key in tokens}
    if not counts:
        return {}
    read, written = counts.get("cache_read", 0), counts.get("cache_write", 0)
    # Langfuse adds up every count whose name it does not know, so it gets counts that do not overlap.
    apart = {
        "input": max(counts.get("input", 0) - read - written, 0),
        "input_cached_tokens": read,
        "input_cache_creation": written,
        "output": counts.get("output", 0),
    }
    return {_USAGE[key]: count for key, count in counts.items()} | {
        "langfuse.observation.usage_details": jsontext.dumps(apart).decode(),
        "llm.token_count.prompt_details.cache_write": counts.get("cache_write"),  # Phoenix's own name for it
    }


def _content(extra: dict[str, Any]) -> dict[str, str]:
    """On an agent's span, Phoenix shows only `input.value` and `output.value`, so the text stands twice."""
    attributes: dict[str, str] = {}
    sides = (
        ("input", "prompt", {"role": "user"}),
        ("output", "answer", {"role": "assistant", "finish_reason": "stop"}),
    )
    for side, key, message in sides:
        if text := as_text(extra.get(key)):
            messages = [{**message, "parts": [{"type": "text", "content": text}]}]
            attributes |= {
                f"gen_ai.{side}.messages": jsontext.dumps(messages).decode(),
                f"{side}.value": text,
            }
    return attributes


def _fail(span: Span, kind: str, message: str) -> None:
    span["status"] = {"code": "STATUS_CODE_ERROR", "message": message}
    span["attributes"].extend(_attributes({"error.type": kind}))


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    fields = {str: "string_value", int: "int_value", float: "double_value"}
    return [
        {"key": key, "value": {fields[type(value)]: value}}
        for key, value in values.items()
        if value not in (None, "")
    ]


def _id(size: int, *parts: Any) -> bytes:
    return blake2b(jsontext.dumps(parts), digest_size=size).digest()


def _moment(text: Any, otherwise: float) -> float:
    try:
        return _number(parse_iso(text))
    except (TypeError, ValueError):
        return otherwise


def _number(value: Any) -> float:
    return min(amount(value) or 0.0, _LARGEST_NUMBER)


def _json(push: Any) -> bytes:
    """OTLP's JSON differs from protobuf's own in two ways: enums are numbers, and ids are hex."""
    from google.protobuf.json_format import MessageToDict

    plain = MessageToDict(push, use_integers_for_enums=True)
    for entry in plain["resourceSpans"]:
        for span in entry["scopeSpans"][0]["spans"]:
            for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[key] = b64decode(span[key]).hex()
    return jsontext.dumps(plain)


def _read(answer: Answer, now: float) -> Outcome | None:
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    if answer.status != 200:
        return otlp.FORMAT.read(answer, now)
    try:
        rejected = bool(ExportTraceServiceResponse.FromString(answer.body).partial_success.rejected_spans)
    except DecodeError:
        rejected = bool(amount(json_of(answer, "partialSuccess").get("rejectedSpans")))
    return (
        Outcome(Result.REJECTED, 200, "partial success: the collector rejected spans") if rejected else None
    )


FORMAT = Format(
    renderer=_renderer,
    batch_renderer=_batch_renderer,
    defaults=otlp.FORMAT.defaults,
    headers=_headers,
    read=_read,
    options=("encoding", "content", "labels"),
)
