"""Which events an endpoint gets. A reason for a skip names the rule and never quotes the event."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from webhookd import jsontext
from webhookd.agents.known import failed
from webhookd.config.model import Condition, Endpoint
from webhookd.errors import EntryError, RenderError
from webhookd.event import (
    DERIVED_EVENTS,
    OWN_PREFIX,
    PROMPT_RESOLVED,
    TOOL_CALLS,
    Event,
    Message,
)
from webhookd.formats import paths
from webhookd.formats.body import EVENT_KEYS, Body, stored_body
from webhookd.formats.escaping import as_text
from webhookd.redaction import MASK
from webhookd.spool import url_hash

if TYPE_CHECKING:
    from webhookd.formats.templates.expressions import Expression

CONDITION_KEYS = (*EVENT_KEYS, "event_type", "source", "woken", "failed")  # known when an event is accepted

_MATCHER_SECONDS = 0.1
_LOOP_GUARD = (
    "loop guard: a webhook started this session, and the endpoint is a Hermes (`chain: true` sends it)"
)
_BUILTIN = "Hermes's built-in sender sends this event to that URL"


def subscribes(endpoint: Endpoint, name: str) -> bool:
    if endpoint.tenant is not None:
        return any(fits(pattern, name) for pattern in endpoint.events)
    return _listed(endpoint.events, name)


def skip_reason(endpoint: Endpoint, event: Event, *, gateway: bool) -> str | None:
    """Why an endpoint that subscribes to an event does not get it."""
    if event.builtin and url_hash(endpoint.url) in event.builtin:
        return _BUILTIN
    if event.woken and (reason := loop_guard_reason(endpoint, gateway=gateway)):
        return reason
    if reason := _matcher_reason(endpoint, event.name, event.body):
        return reason
    return _condition_reason(endpoint, event, event.body) if endpoint.when or endpoint.unless else None


def late_skip_reason(
    endpoint: Endpoint, message: Message, *, gateway: bool, matcher: bool = True
) -> str | None:
    """The same at send time, since the entry may have changed while the delivery waited."""
    if message.woken and (reason := loop_guard_reason(endpoint, gateway=gateway)):
        return reason
    matcher = matcher and endpoint.matcher is not None and message.name in TOOL_CALLS
    if not (matcher or endpoint.when or endpoint.unless):
        return None
    if message.name == PROMPT_RESOLVED and endpoint.clear_when_answered:
        return None  # the alert that it clears has passed the conditions
    try:
        body = stored_body(message)
    except RenderError:
        return "the stored event is damaged, so the endpoint's filters cannot judge it"
    if matcher and (reason := _matcher_reason(endpoint, message.name, body)):
        return reason
    return _condition_reason(endpoint, message, body)


def loop_guard_reason(endpoint: Endpoint, *, gateway: bool) -> str | None:
    """Why this endpoint gets no event of a session that a webhook started."""
    return _LOOP_GUARD if (gateway or endpoint.format == "wake") and not endpoint.chain else None


def condition_expression(source: str, key: str) -> "Expression":
    """Raises EntryError."""
    from webhookd.formats.templates.expressions import expression

    return expression(source, key, CONDITION_KEYS)


@lru_cache(maxsize=4096)
def _listed(patterns: tuple[str, ...], name: str) -> bool:
    # An event that webhookd makes is taken only by a pattern that spells its prefix, and never by `*`.
    prefix = name[: name.index(":") + 1] if name.startswith(OWN_PREFIX) or name in DERIVED_EVENTS else ""
    return name in patterns or any(each.startswith(prefix) and fnmatchcase(name, each) for each in patterns)


def fits(pattern: str, name: str) -> bool:
    """A tenant's pattern, in which only `*` is special. It takes one pass over the name."""
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    if not name.startswith(first):
        return False
    rest = name[len(first) :]
    for part in filter(None, middle):
        _, found, rest = rest.partition(part)
        if not found:
            return False
    return rest.endswith(last)


def _matcher_reason(endpoint: Endpoint, name: str, body: Body) -> str | None:
    if endpoint.matcher is None or name not in TOOL_CALLS:
        return None
    tool = body.get("tool_name")
    try:
        # The timeout counts the whole process's CPU time, so other threads are kept waiting meanwhile.
        if isinstance(tool, str) and endpoint.matcher.fullmatch(
            tool, concurrent=False, timeout=_MATCHER_SECONDS
        ):
            return None
    except TimeoutError:
        return f"`matcher` took more than {_MATCHER_SECONDS:g}s on the tool's name; write a simpler pattern"
    return "`matcher` does not match the tool's name"


def _condition_reason(endpoint: Endpoint, event: Event | Message, body: Body) -> str | None:
    view = body | {
        "event_type": event.name,
        "source": event.source,
        "woken": event.woken,
        "failed": failed(body),
    }
    try:
        # A stored value that was redacted can no longer be compared, and it passed `when` on the way in.
        return _when_reason(endpoint.when, view, trust_masked=isinstance(event, Message)) or _unless_reason(
            endpoint.unless, view
        )
    except RenderError as error:  # an expression that cannot judge an event lets nothing through
        return str(error)
    except EntryError:
        return None  # the entry is held for its bad expression, and keeps its events until that is mended


def _when_reason(when: Condition | str, view: Body, *, trust_masked: bool) -> str | None:
    if isinstance(when, str):
        expression = condition_expression(when, "when")
        read = (value for path in expression.paths for value in paths.find(view, path))
        if trust_masked and any(MASK in as_text(value) for value in read):
            return None
        return None if expression.is_met(view) else "`when` is not true of this event"
    misses = [_first_miss(clause, view, trust_masked=trust_masked) for clause in when]
    if misses and all(misses):
        return f"`when` does not match at {', '.join(dict.fromkeys(filter(None, misses)))}"
    return None


def _unless_reason(unless: Condition | str, view: Body) -> str | None:
    if isinstance(unless, str):
        return (
            "`unless` is true of this event" if condition_expression(unless, "unless").is_met(view) else None
        )
    for clause in unless:
        if not _first_miss(clause, view, trust_masked=False):
            return f"`unless` matches at {', '.join(clause)}"
    return None


def _first_miss(clause: Mapping[str, tuple[Any, ...]], view: Body, *, trust_masked: bool) -> str | None:
    for path, wanted in clause.items():
        found = list(paths.find(view, path)) or [None]
        found += [item for value in found if isinstance(value, list) for item in value]
        if trust_masked and any(isinstance(value, str) and MASK in value for value in found):
            continue
        if not any(_same(value, each) for value in found for each in wanted):
            return path
    return None


def _same(value: Any, wanted: Any) -> bool:
    """Equality as a config's author means it: quotes around a number change nothing, and true is not 1."""
    if isinstance(value, str) != isinstance(wanted, str):
        text, other = (value, wanted) if isinstance(value, str) else (wanted, value)
        return isinstance(other, int | float) and text == jsontext.dumps(other).decode()
    return isinstance(value, bool) == isinstance(wanted, bool) and bool(value == wanted)
