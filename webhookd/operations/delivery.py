"""A delivery as the log shows it: what it waits for, when it is next tried, its request and its attempts."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from webhookd.config import Endpoint
from webhookd.config.urls import show_url
from webhookd.errors import DamagedError, MissingKeyError, RenderError
from webhookd.event import Message
from webhookd.formats.request import Request, build_batch_request, build_request, show_request
from webhookd.health.facts import FOR_BATCH, EndpointFacts
from webhookd.instance import Instance
from webhookd.intake.accept import Intake
from webhookd.outbox import Connection, endpoints
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.history import trouble
from webhookd.outbox.schema import BLOCKED, HELD, TIMED, State
from webhookd.outcome import Result
from webhookd.redaction import MASK

BEHIND = "behind an earlier delivery"

_FOR_A_PERSON = "waiting for a person to answer"
_SENDING = "being sent"
_RESTING = "waiting for as long as the receiver asked, with Retry-After"


class Delivery(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    endpoint: str
    event: str
    session_id: str
    state: State
    attempts: int
    last_status: int | None
    detail: str | None  # the last error, or why it ended
    held: str | None  # why it cannot be tried until a person acts
    waiting: str | None  # what it waits for, other than its time
    created_at: datetime
    next_attempt_at: datetime | None
    finished_at: datetime | None
    dismissed: bool  # it failed or expired, and a person has dealt with that
    cursor: int  # for `before` and `after`; 0 in a tenant's log, since its gaps would count others' events
    tenant: str | None = None
    replayed: bool = False  # it ended unsent, and was then replayed under a new id

    @property
    def being_sent(self) -> bool:
        return (self.waiting or "").startswith(_SENDING)

    @property
    def can_be_hurried(self) -> bool:
        """Whether a replay would have it tried sooner."""
        return self.state == "pending" and not self.held and self.waiting in (None, FOR_BATCH, _FOR_A_PERSON)


def utc(moment: float | None) -> datetime | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC)


def describe(instance: Instance, connection: Connection, rows: Sequence[Any]) -> list[Delivery]:
    names = {row.endpoint: row.tenant for row in rows if row.state == "pending"}
    entries, states = instance.intake.endpoints(connection, names), endpoints.states(connection, names)
    batched = trouble.backlogs(connection, [name for name, entry in entries.items() if entry.batch])
    now = instance.clock.now()
    facts = {
        name: EndpointFacts(
            entries.get(name),
            states.get(name) or EndpointState(name, names[name]),
            now,
            batched.get(name, trouble.Backlog()),
        )
        for name in names
    }
    leased = {seq for state in states.values() for seq in state.leased(after=now)}
    return [
        _delivery(row, facts[row.endpoint] if row.state == "pending" else None, row.seq in leased)
        for row in rows
    ]


def _prospect(row: Any, endpoint: EndpointFacts) -> tuple[str | None, float | None]:
    """What a delivery that is not held waits for, and when it is next tried."""
    due = max(endpoint.now, row.timer if row.phase == TIMED else endpoint.state.claimable_at(row.due_at or 0))
    if (wait := endpoint.wait) and wait.until >= due:
        return wait.reason, wait.until
    if row.phase == BLOCKED:
        return (BEHIND, None) if row.behind else (None, due)
    if row.phase == TIMED:
        return _FOR_A_PERSON, due
    rests = row.tenant is None and endpoint.state.rest_until > endpoint.now  # A tenant's replay ends that.
    return _RESTING if rests else None, due


def _delivery(row: Any, endpoint: EndpointFacts | None, leased: bool) -> Delivery:
    held = waiting = next_at = None
    if endpoint and leased:  # even if it has since been paused
        cancelled = row.seq in endpoint.state.cancelled
        waiting = f"{_SENDING}; it is cancelled unless this attempt delivers it" if cancelled else _SENDING
    elif endpoint:
        held = row.detail if row.phase == HELD else endpoint.hold
        if not held:
            waiting, next_at = _prospect(row, endpoint)
    return Delivery(
        id=row.id,
        endpoint=row.endpoint,
        event=row.event,
        session_id=row.session_id,
        state=row.state,
        attempts=row.attempts,
        last_status=row.last_status,
        detail=row.detail,
        held=held,
        waiting=waiting,
        created_at=datetime.fromtimestamp(row.created_at, UTC),
        next_attempt_at=utc(next_at),
        finished_at=utc(row.finished_at),
        dismissed=bool(row.dismissed),
        cursor=row.seq,
        tenant=row.tenant,
        replayed=bool(row.copied),
    )


# What a tenant reads in place of an error that would name the encryption key.
UNREADABLE = "it cannot be decrypted just now"


class Attempt(msgspec.Struct, frozen=True):
    number: int
    started_at: datetime
    duration: float | None  # seconds
    result: Result
    status: int | None
    detail: str | None
    response: str | None  # its first 4 KiB
    url: str | None = None  # where it went, if to a tenant's endpoint


class ShownRequest(msgspec.Struct, frozen=True):
    """Made from the entry as it is now, without credentials."""

    method: str
    url: str
    headers: dict[str, str]
    body: str


def request_for(endpoint: Endpoint, messages: Sequence[Message], batch_id: str | None, now: float) -> Request:
    """A lone event for a batched endpoint is a batch of one. Raises RenderError."""
    if endpoint.batch or batch_id:
        return build_batch_request(endpoint, messages, batch_id or messages[0].delivery_id, now)
    return build_request(endpoint, messages[0], now)


def shown(intake: Intake, endpoint: Endpoint, request: Request, tenant: str | None) -> ShownRequest:
    """`tenant` is who looks at it, here and below. Its own URL is no secret from it."""
    masked, redactor = show_request(endpoint, request), intake.redactor_for(endpoint.tenant)
    url = masked.url if tenant is None else request.url
    return ShownRequest(masked.method, url, dict(masked.headers), redactor.known(as_text(masked.body)))


def request_as_logged(
    intake: Intake,
    endpoint: Endpoint,
    messages: Sequence[Message],
    batch_id: str | None,
    now: float,
    tenant: str | None,
) -> ShownRequest:
    """`messages` are as stored. Raises RenderError, or the cipher's errors."""
    if endpoint.problem:
        raise RenderError(endpoint.problem)
    opened = [msgspec.structs.replace(each, payload=intake.cipher.open(each.payload)) for each in messages]
    request = shown(intake, endpoint, request_for(endpoint, opened, batch_id, now), tenant)
    # With a valid signature, whoever can read the log could send the request themselves.
    signed = [scheme.header for scheme in endpoint.signature if not isinstance(scheme, str)]
    signed += (
        name for name in request.headers.keys() - endpoint.fixed_headers if "signature" in name.lower()
    )
    request.headers.update({name: MASK for name in signed if name in request.headers})
    return request


def attempt_as_logged(intake: Intake, row: Any, tenant: str | None) -> Attempt:
    response = None
    try:
        if row.response is not None:
            response = intake.redactor_for(tenant).text(as_text(intake.cipher.open(row.response)))
    except (MissingKeyError, DamagedError) as error:
        response = f"({error if tenant is None else UNREADABLE})"
    started_at = datetime.fromtimestamp(row.started_at, UTC)
    if (url := url_of(intake, row)) and tenant is None:
        url = show_url(url)
    result = Result(row.result)
    return Attempt(row.number, started_at, row.duration, result, row.status, row.detail, response, url)


def url_of(intake: Intake, attempt: Any) -> str | None:
    with suppress(MissingKeyError, DamagedError):
        return None if attempt.url is None else as_text(intake.cipher.open(attempt.url))
    return None


def as_text(data: bytes) -> str:
    return data.decode(errors="replace")
