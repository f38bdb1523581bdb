"""An event as it comes in, as it is stored, and what accepting it did."""

import hashlib
from typing import Any

import msgspec

MAX_HOPS = 8
OWN_PREFIX = "webhookd:"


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
