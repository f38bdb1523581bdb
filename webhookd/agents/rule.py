"""Rules remember something of past events and act on later ones, or when a time has come.

A rule is pure: it reads no clock, file or database. The intake keeps its state in the outbox, and calls
it in the transaction that accepts the event.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Generic, Protocol, TypeVar

from webhookd.agents.openturns import MODEL_CALL, PROCESS_GONE, SIDE_CALL
from webhookd.agents.steps import name
from webhookd.config.model import Settings
from webhookd.event import Event

# A subagent has a session of its own, so it and its parent tell each other things by these events.
TO_SUBAGENT, TO_ROOT, CHILD_WOKEN = "rules:to_subagent", "rules:to_root", "rules:child_woken"
TO_BILL = "rules:to_bill"
# They are only for rules to read. No endpoint gets them, and the log omits them.
INTERNAL_EVENTS = frozenset({TO_SUBAGENT, TO_ROOT, TO_BILL, CHILD_WOKEN, PROCESS_GONE, MODEL_CALL, SIDE_CALL})

# `flush` does not wait for a deadline that is at most this many seconds away.
FLUSH_AHEAD = 10.0
# A rule keeps at most this many states. The one that has gone longest without an event is ended first.
MAX_STATES = 10_000

LONGEST_TEXT = 16 * 1024  # bytes
_LONGEST_LABEL = 200  # bytes
_DIGEST_SIZE = 8
_ELLIPSIS = "…"

State = TypeVar("State")
Output = TypeVar("Output")


@dataclass(frozen=True, slots=True)
class Context:
    now: float
    settings: Settings
    redact: Callable[[str], str]  # Text passes through this before a state keeps it. It never raises.
    flushing: bool = False


@dataclass(slots=True)
class Result(Generic[State, Output]):
    state: State | None  # None forgets the key.
    deadline: float | None = None  # When `on_time` is due. It replaces the earlier deadline.
    outputs: Sequence[Output] = ()
    urgency: int | None = None  # States that have one can be listed, the lowest first.


class Rule(Protocol[State, Output]):
    """The state that a call is given is the rule's own, so the rule may change it and return it."""

    name: str  # It keeps this rule's keys apart from those of other rules.
    state_type: type[State]  # A type that msgspec can encode and decode.

    def key(self, event: Event) -> str | None:
        """The state that this event belongs to, or None if the rule ignores the event."""

    def on_event(self, state: State | None, event: Event, context: Context) -> Result[State, Output]: ...

    def on_time(self, state: State, context: Context) -> Result[State, Output]:
        """Act on what is due. It may be called early. With an infinite `now`, it ends the state."""


# An event's values as a state may keep them. Any value may be missing, or of the wrong kind.


def text(value: Any, context: Context, longest: int = LONGEST_TEXT) -> str | None:
    """Redacted first and cut afterwards, because half of a secret would not be recognised."""
    if isinstance(value, list):  # A message with pictures is a list of parts.
        parts = (part.get("text") for part in value if isinstance(part, dict))
        value = "\n".join(part for part in parts if isinstance(part, str))
    if not value or not isinstance(value, str):
        return None
    redacted = context.redact(value)
    encoded = redacted.encode()
    if len(encoded) <= longest:
        return redacted
    return encoded[: longest - len(_ELLIPSIS.encode())].decode(errors="ignore") + _ELLIPSIS


def label(value: Any, context: Context) -> str | None:
    """A name or an id."""
    return text(name(value), context, _LONGEST_LABEL)


def digest(*parts: Any) -> bytes:
    """Stands for these values in a state, in a fixed size and without their text."""
    return blake2b(ascii(parts).encode(), digest_size=_DIGEST_SIZE).digest()


def remember(digests: bytearray, new: bytes, most: int) -> bool:
    """Add a digest to the latest `most`, and say whether it was new.

    They are kept as one run of bytes, which is quicker to decode than a list.
    """
    if new in digests:
        return False
    digests += new
    del digests[: -most * _DIGEST_SIZE]
    return True
