"""An event, from the JSON that comes in to the message that a request is made from."""

import hashlib
import re
from typing import Any
from uuid import UUID

import msgspec

from webhookd import jsontext
from webhookd.clock import parse_iso
from webhookd.errors import EventError, FieldError

MAX_BYTES = jsontext.MAX_BYTES
MAX_HOPS = 8
OWN_PREFIX = "webhookd:"

# The wire format gives these names a meaning of their own, whoever emits them.
# An agent asks a person something, and that wait ends. `extra.request_id` pairs the two.
PROMPT_REQUEST, PROMPT_RESOLVED = PROMPT_EVENTS = ("on_human_input_request", "on_human_input_resolved")
TOOL_CALLS = ("pre_tool_call", "post_tool_call")  # the only events that an entry's `matcher` applies to
JOB_FAILED, JOB_MISSED = JOB_ALERTS = ("alert:job_failed", "alert:job_missed")
# What webhookd makes of an agent's events. Only a pattern that spells the prefix subscribes to one.
DERIVED_EVENTS = frozenset(
    {"summary:turn", "summary:subagent", "summary:session", "alert:stalled", "alert:looping", "alert:budget"}
    | set(JOB_ALERTS)
)


class Event(msgspec.Struct):
    """Something that happened, checked and ready to accept."""

    name: str
    # Hermes's first seven keys in wire order, then `truncated` if a relay shortened the event.
    body: dict[str, Any]
    event_id: str | None = None
    occurred_at: float | None = None  # None: when it is accepted
    source: str | None = None  # None: the `source` setting
    woken: bool = False
    hops: int = 0  # how many webhookds have relayed it
    via: str = "api"  # the way in: plugin, gateway, hook, emit, api, http or webhookd
    builtin: frozenset[str] = frozenset()  # `url_hash` of each URL that Hermes itself sends this event to
    redact: bool = True
    deliveries: dict[str, str] | None = None  # once it is accepted: the delivery id by endpoint name
    tenant: str | None = None  # It goes to this tenant's endpoints alone.

    @property
    def session_id(self) -> str:
        session: str = self.body["session_id"]
        return session

    @property
    def extra(self) -> dict[str, Any]:
        extra: dict[str, Any] = self.body["extra"]
        return extra


class Message(msgspec.Struct):
    """A stored event on its way to one endpoint."""

    delivery_id: str
    name: str
    payload: bytes  # `jsontext.dumps` of the redacted `Event.body`
    occurred_at: float
    source: str
    woken: bool = False
    hops: int = 0
    outcome: str | None = None  # how an unanswered prompt ended; goes out as `extra.outcome`
    stands_for: int = 1  # how many unanswered prompts a chat message tells of, with its own


class Skip(msgspec.Struct, frozen=True):
    endpoint: str | None  # None: no endpoint subscribes to the event
    reason: str


class Receipt(msgspec.Struct, frozen=True):
    """What accepting one event did."""

    deliveries: dict[str, str]  # delivery id by endpoint name
    duplicate: bool = False  # its event id was seen before, so nothing was stored; the ids are the first's
    skipped: tuple[Skip, ...] = ()
    redacted: tuple[str, ...] = ()  # the paths in which something was masked


def delivery_id(seed: str, endpoint: str) -> str:
    """Made from the event's seed, so that a repeat can be told the ids without their being looked up."""
    digits = hashlib.blake2b(f"{seed}{endpoint}".encode(), digest_size=16).hexdigest()
    return f"{digits[:12]}4{digits[13:16]}a{digits[17:]}"  # in the form of a random UUID, as Hermes's are


# From a JSON object to an Event.

_LONGEST_LABEL = 200
_YEAR_9999 = 253402214400
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_COMPACT_DATE = re.compile(r"((?:19|20)[0-9]{6})([0-9]{4}|[0-9]{6})?")
_KNOWN = frozenset(
    {"hook_event_name", "tool_name", "tool_input", "session_id", "cwd", "profile", "extra"}
    | {"event_id", "delivery_id", "occurred_at", "timestamp", "event_type", "source", "woken", "truncated"}
)


def to_event(data: Any, *, via: str, source: str | None = None, hops: int = 0) -> Event:
    """Check plain values (see `jsontext`) and make an Event of them. Raises EventError."""
    if not isinstance(data, dict):
        raise EventError(f"an event must be a JSON object, not {_kind(data)}")
    name = _name(data.get("hook_event_name"))
    body = {
        "hook_event_name": name,
        "tool_name": data.get("tool_name"),
        "tool_input": data.get("tool_input"),
        "session_id": _text(data, "session_id"),
        "cwd": _text(data, "cwd"),
        "profile": _text(data, "profile"),
        "extra": _extra(data),
    }
    if truncated := data.get("truncated"):
        if isinstance(truncated, list) and all(isinstance(path, str) for path in truncated):
            body["truncated"] = truncated
        else:
            body["extra"] = {"truncated": truncated, **_extra(data)}
    jsontext.check_depth(body)
    return Event(
        name=name,
        body=body,
        event_id=_text(data, "event_id") or _text(data, "delivery_id") or None,
        occurred_at=_time(data, "occurred_at") or _time(data, "timestamp"),
        source=_label("source", _text(data, "source") or source or "") or None,
        woken=data.get("woken") in (True, "true"),
        hops=hops,
        via=via,
    )


def label_of(key: str, given: object) -> str:
    """The text that an event gets for a name or an id from Python, such as 7 or an enum member."""
    return _text(jsontext.from_python({key: given}), key)


def _name(value: Any) -> str:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise EventError("hook_event_name is missing")
    if not isinstance(value, str):
        raise EventError(f"hook_event_name must be text, not {_kind(value)}")
    return _label("hook_event_name", value.strip())


def _label(key: str, value: str) -> str:
    if len(value) > _LONGEST_LABEL:
        raise EventError(f"{key} is longer than {_LONGEST_LABEL} characters")
    if _CONTROL.search(value):
        raise EventError(f"{key} holds a control character")
    return value


def _text(data: dict[str, Any], key: str) -> str:
    value = data.get(key)
    if value is None:
        return ""
    if type(value) not in (str, int, float, jsontext.LongDecimal):
        raise EventError(f"{key} must be text, not {_kind(value)}")
    return str(value).removesuffix(".0") if type(value) is float else str(value)


def _extra(data: dict[str, Any]) -> dict[str, Any]:
    extra = data.get("extra")
    if extra is None:
        extra = {}
    if not isinstance(extra, dict):
        raise EventError(f"extra must be a JSON object, not {_kind(extra)}")
    if data.keys() <= _KNOWN:
        return extra
    return extra | {key: value for key, value in data.items() if key not in _KNOWN and key not in extra}


def _time(data: dict[str, Any], key: str) -> float | None:
    value = data.get(key)
    if value is None or value == "":
        return None
    try:
        moment, is_date = _read_time(value)
    except (TypeError, ValueError, OverflowError):
        raise EventError(f"{key} must be an ISO 8601 time or seconds since 1970") from None
    if moment >= _YEAR_9999 and not is_date:  # it can only be milliseconds, as JavaScript counts
        moment /= 1000
    if not 0 <= moment < _YEAR_9999:
        raise EventError(f"{key} is not between the years 1970 and 9999, in seconds or milliseconds")
    return moment


def _read_time(value: Any) -> tuple[float, bool]:
    """The time, and whether it was written as a date. As a count, 20260301 would be a moment in 1970."""
    if isinstance(value, bool):
        raise TypeError
    if isinstance(value, str | int) and (compact := _COMPACT_DATE.fullmatch(str(value).strip())):
        return parse_iso(f"{compact[1]}T{compact[2] or '00'}"), True
    try:
        return float(value), False
    except ValueError:
        return parse_iso(value.strip().upper()), True  # RFC 3339 allows a lower-case t and z


def _kind(value: Any) -> str:
    kinds = {dict: "an object", list: "an array", str: "text", bool: "true or false", type(None): "null"}
    return kinds.get(type(value), "a number")


# A tenant's id, which the application chooses.

TenantId = str | int | UUID

_LONGEST_ID = 200
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_tenant(given: object) -> str:
    """The id as text. Nothing is trimmed, folded or replaced, since that could make it another tenant's."""
    if given is None:  # as from a user who belongs to no organisation
        raise FieldError("tenant", "tenant is None, which names no tenant; give a tenant's id")
    if isinstance(given, str):
        text = str.__str__(given)  # For the member of an enum this is its value, and `str()` its name.
    elif isinstance(given, UUID):
        text = str(given)
    elif isinstance(given, int) and not isinstance(given, bool) and abs(given) < 10**_LONGEST_ID:
        text = str(int(given))
    else:
        raise FieldError(
            "tenant", f"tenant must be text, a whole number or a UUID, of at most {_LONGEST_ID} characters"
        )
    if not text.strip() or len(text) > _LONGEST_ID:
        raise FieldError("tenant", f"tenant must have 1 to {_LONGEST_ID} characters, and not only spaces")
    if _NOT_TEXT.search(text):
        raise FieldError("tenant", "tenant holds a control character, or half of a character")
    return text
