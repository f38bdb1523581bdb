"""The `hermes` body, which every other format is made from."""

import hashlib
from functools import lru_cache
from typing import Any

from webhookd import jsontext
from webhookd.clock import iso
from webhookd.config.model import Endpoint
from webhookd.errors import EventError, RenderError
from webhookd.event import Message
from webhookd.formats import paths
from webhookd.formats.failure import failed

Body = dict[str, Any]
Subject = Body | list[Body]  # what a message is about: one event, or a batch

EVENT_KEYS = ("hook_event_name", "tool_name", "tool_input", "session_id", "cwd", "profile", "extra")
KEYS = (*EVENT_KEYS, "delivery_id", "timestamp", "occurred_at", "event_type", "source", "woken", "truncated")
# Receivers route, de-duplicate and judge freshness by these, and a relay's loop guard needs `woken`.
PERMANENT = ("hook_event_name", "delivery_id", "timestamp", "occurred_at", "event_type", "woken", "truncated")

REQUEST, RESOLVED = "on_human_input_request", "on_human_input_resolved"
RECOVERIES = ("webhookd:endpoint_up", "webhookd:healthy")

_FULL = "webhookd:outbox_full"
_TROUBLE = ("webhookd:endpoint_down", "webhookd:unhealthy", _FULL)
_ID_AND_TIMES = b', "delivery_id": "%b", "timestamp": "%b", "occurred_at": "%b"'


def compose(endpoint: Endpoint, message: Message, now: float, *, annotated: bool = False) -> Body:
    """The body for one attempt, after `fields` and `omit`.

    `annotated` adds keys for formats that write a text of their own, all judged from the whole event:
    `failed`, for a prompt its `alert_id`, and for webhookd's own trouble and its end a `trouble_id`.
    """
    body = stored_body(message)
    notes = _annotations(endpoint, message, body) if annotated else {}
    truncated = body.pop("truncated", ())
    body["delivery_id"] = message.delivery_id
    body["timestamp"] = iso(message.occurred_at if endpoint.freeze_body else now)
    body["occurred_at"] = iso(message.occurred_at)
    body["event_type"] = message.name
    body["source"] = message.source
    if message.woken:
        body["woken"] = True
    if endpoint.fields is not None or endpoint.omit:
        body = _select(endpoint, body)
        truncated = [path for path in truncated if list(paths.find(body, path))]
    if truncated:
        body["truncated"] = truncated
    return body | notes


def splice(endpoint: Endpoint, message: Message, now: float) -> bytes | None:
    """The bytes of `compose` for an entry with no `fields` or `omit`, made without parsing the payload.

    None where that cannot be done.
    """
    payload = message.payload
    # A payload ends with its `extra` object, unless a relay added the `truncated` list.
    if message.outcome or not payload.endswith(b"}}"):
        return None
    occurred_at = _iso(message.occurred_at)
    timestamp = occurred_at if endpoint.freeze_body else _iso(now)
    return b"".join(
        (
            memoryview(payload)[:-1],  # a view, so that a large payload is copied only once
            _ID_AND_TIMES % (message.delivery_id.encode(), timestamp, occurred_at),
            _last_keys(message.name, message.source, message.woken),
        )
    )


def stored_body(message: Message) -> Body:
    try:
        body = jsontext.loads(message.payload)
    except (ValueError, EventError):
        body = None
    if not isinstance(body, dict) or not isinstance(body.get("extra"), dict):
        raise RenderError("the stored event is damaged: it is not the JSON that was accepted")
    if message.outcome:
        body["extra"]["outcome"] = message.outcome
    return body


def each_body(subject: Subject) -> list[Body]:
    return subject if isinstance(subject, list) else [subject]


def template_values(subject: Subject) -> Body:
    return {"events": subject} if isinstance(subject, list) else subject


def lets_through(endpoint: Endpoint, key: str) -> bool:
    """Whether `fields` and `omit` leave this key of `extra` in the body."""
    return key in _select(endpoint, {"extra": {key: None}}).get("extra", ())


def _select(endpoint: Endpoint, body: Body) -> Body:
    chosen = body if endpoint.fields is None else paths.keep(body, endpoint.fields)
    chosen = paths.drop(chosen, endpoint.omit)
    return {
        key: body[key] if key in PERMANENT else chosen[key]
        for key in body
        if key in PERMANENT or key in chosen
    }


def _annotations(endpoint: Endpoint, message: Message, body: Body) -> Body:
    notes: Body = {"failed": failed(body)}
    if message.name in (REQUEST, RESOLVED):
        # An alert, its reminders and the event that ends it all get the same id.
        prompt = jsontext.dumps([message.source, body.get("session_id"), body["extra"].get("request_id")])
        notes["alert_id"] = hashlib.sha256(prompt).hexdigest()[:32]
    elif message.name in _TROUBLE or message.name in RECOVERIES:
        # Any worker of a shared outbox may tell of the end, under its own machine's name.
        service = endpoint.shared_outbox if endpoint.shared_outbox and not message.hops else message.source
        about = body["extra"].get("endpoint")
        own_share = about and message.name == _FULL  # That is not over when the endpoint is up again.
        trouble = jsontext.dumps([service, body.get("profile"), about, bool(own_share)])
        notes["trouble_id"] = hashlib.sha256(trouble).hexdigest()[:32]
    return notes


def _iso(moment: float) -> bytes:
    """As `clock.iso`, in a third of its time: the date is written once for each second."""
    second = int(moment)
    second, micro = divmod(second * 1_000_000 + round((moment - second) * 1e6), 1_000_000)
    return b"%b.%06dZ" % (_iso_second(second), micro) if micro else _iso_second(second) + b"Z"


@lru_cache(maxsize=1024)
def _iso_second(second: int) -> bytes:
    return iso(second).removesuffix("Z").encode()


@lru_cache(maxsize=1024)
def _last_keys(name: str, source: str, woken: bool) -> bytes:
    keys = {"event_type": name, "source": source} | ({"woken": True} if woken else {})
    return b", " + jsontext.dumps(keys)[1:]
