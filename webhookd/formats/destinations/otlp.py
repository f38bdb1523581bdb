"""OpenTelemetry logs over HTTP, as JSON: one log record whose body is the `hermes` body."""

from typing import Any

from webhookd import __version__, jsontext
from webhookd.agents.known import failed
from webhookd.config.model import Endpoint
from webhookd.formats.base import Format, RenderAny, amount, json_of, labels_from, nanoseconds, own_labels
from webhookd.formats.body import Body, Subject, each_body
from webhookd.formats.destinations.loki import read_loki
from webhookd.outcome import Answer, Outcome, Result

_LARGEST_BODY = 64 * 1024 * 1024
# The protocol forbids retrying any other answer of a collector. 407 and 421 say that none was reached.
_RETRIED = (407, 421, 429, 502, 503, 504)
_SCOPE = {"name": "webhookd", "version": __version__}
_INFO, _ERROR = (9, "INFO"), (17, "ERROR")


def _renderer(endpoint: Endpoint) -> RenderAny:
    labels = own_labels(endpoint)

    def render(subject: Subject) -> bytes:
        records: dict[tuple[tuple[str, str], ...], list[dict[str, Any]]] = {}
        for body in each_body(subject):
            resource = {
                "service.name": "hermes",
                **labels_from(body, source="source", profile="profile"),
                **labels,
            }
            records.setdefault(tuple(resource.items()), []).append(_record(body))
        logs = [
            {
                "resource": {"attributes": _attributes(dict(resource))},
                "scopeLogs": [{"scope": _SCOPE, "logRecords": each}],
            }
            for resource, each in records.items()
        ]
        return jsontext.dumps({"resourceLogs": logs})

    return render


def _record(body: Body) -> dict[str, Any]:
    name = body["hook_event_name"]
    is_error = (
        failed(body) or name.endswith(("_error", "_failed")) or body.get("extra", {}).get("status") == "error"
    )
    number, severity = _ERROR if is_error else _INFO
    facts = labels_from(
        body,
        event="hook_event_name",
        delivery_id="delivery_id",
        session_id="session_id",
        tool_name="tool_name",
    )
    return {
        "timeUnixNano": nanoseconds(body["occurred_at"]),
        "severityNumber": number,
        "severityText": severity,
        "eventName": name,
        "body": {"stringValue": jsontext.dumps(body).decode()},
        "attributes": _attributes(facts),
    }


def _attributes(values: dict[str, str]) -> list[dict[str, Any]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def _read(answer: Answer, now: float) -> Outcome | None:
    status = answer.status
    too_large_for_now = status == 413 and "retry-after" in answer.headers
    if status >= 400 and status not in _RETRIED and not too_large_for_now:
        return Outcome(Result.REJECTED, status, f"HTTP {status}, which is final in OTLP")
    if status == 200 and amount(json_of(answer, "partialSuccess").get("rejectedLogRecords")):
        return Outcome(Result.REJECTED, status, "partial success: the collector rejected a log record")
    return read_loki(answer, now)  # Loki takes OTLP too


FORMAT = Format(
    renderer=_renderer,
    batch_renderer=_renderer,
    defaults=lambda endpoint: {"max_body": _LARGEST_BODY, "freeze_body": True},
    read=_read,
    options=("labels",),
)
