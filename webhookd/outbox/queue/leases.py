"""What a worker gets when it claims deliveries, and what it has to report of them."""

from typing import Literal

import msgspec

from webhookd.config.model import Endpoint
from webhookd.event import Message
from webhookd.outbox.schema import State
from webhookd.outcome import Outcome
from webhookd.policy import Trouble

LEASE_MARGIN = 14.0  # A lease outlasts the timeout by this: time to start the attempt and to record it.

# Workers are lost for many reasons, so one loss says nothing about the deliveries that they had. After
# two in a row a worker takes only one such delivery at a time. After five, it is taken to be the cause.
SUSPECT_AFTER_LOSSES, FAIL_AFTER_LOSSES = 2, 5

LOST = "the worker stopped before it recorded a result; the request may have arrived"


class Past(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What earlier attempts have left with a pending delivery. Most have none."""

    attempts: int = 0
    last_answer: int | None = None  # The last status from a receiver that looked at the request.
    trouble: Trouble = Trouble()
    uncertain: bool = False  # The receiver may have it already.
    lost: int = 0  # How many workers in a row were lost while they had it.
    probe: bool = False  # It is being tried ahead of a delivery that keeps failing.
    wants_probe: bool = False  # It keeps failing, and there was none behind it to try.

    @property
    def suspect(self) -> bool:
        return self.lost >= SUSPECT_AFTER_LOSSES

    def as_column(self) -> str | None:
        return None if self == NO_PAST else msgspec.json.encode(self).decode()


NO_PAST = Past()


def past_of(column: str | None) -> Past:
    return NO_PAST if column is None else msgspec.json.decode(column, type=Past)


class Terms(msgspec.Struct, frozen=True):
    """What holds for all the deliveries that one claim gave for one endpoint."""

    endpoint: Endpoint
    token: int
    senders: int  # They start only while no more than this many of the endpoint's are in flight.
    probe: bool  # The breaker is open.
    gateway: bool
    last_success_at: float | None
    filters_before: float  # The entry's filters apply to what was queued before this.


class Leased(msgspec.Struct, gc=False):
    """A claimed delivery. Its message's payload is as stored, so it may be encrypted."""

    terms: Terms
    message: Message
    seq: int
    lane: int | None
    size: int
    queued_at: float
    past: Past
    batch: str | None
    directed: bool
    first: bool  # Its row is ready, and not blocked behind another.
    start_at: float = 0.0  # When `rate_limit` lets it start.


class Attempt(msgspec.Struct, gc=False):
    """One request, with its delivery or the members of its batch."""

    deliveries: list[Leased]
    started_at: float
    duration: float
    outcome: Outcome
    response: bytes | None = None  # Redacted, and encrypted if payloads are.
    split: bool = False  # The batch was refused, and its halves are to be tried.
    url: bytes | None = None  # A tenant's, encrypted.


class NotSent(msgspec.Struct, gc=False):
    """Deliveries that the worker would not or could not send. With `pending` they are handed back."""

    deliveries: list[Leased]
    state: State | Literal["held"] = "pending"
    reason: str = ""
    split: bool = False
    key_id: str = ""  # If they are held, the key that they need.
    wait: float = 0.0  # If they are handed back, seconds for which no worker is to try them.
    rest: float = 0.0  # Seconds for which this worker is to leave their endpoint alone.


Report = Attempt | NotSent

Kind = Literal[
    "failing",
    "endpoint_down",
    "endpoint_up",
    "paused",
    "delivery_failed",
    "held",
    "expired",
    "to_be_disabled",
    "disabled",
]


class Notice(msgspec.Struct, frozen=True):
    """A change in the queue that is worth telling a person about."""

    kind: Kind
    endpoint: str
    tenant: str | None
    reason: str
    event: str | None = None  # This and the id are of the delivery that brought it about.
    delivery_id: str | None = None
    count: int = 1
    disables_at: float | None = None
