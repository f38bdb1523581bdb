"""A delivery as the log shows it: its row, with what it waits for and when it is next tried."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from webhookd.health.facts import EndpointFacts
from webhookd.instance import Instance
from webhookd.outbox import Connection, endpoints
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.history import trouble
from webhookd.outbox.schema import BLOCKED, HELD, TIMED, State

BEHIND = "behind an earlier delivery"

_SENDING = "being sent"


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

    @property
    def being_sent(self) -> bool:
        return (self.waiting or "").startswith(_SENDING)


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
    return "waiting for a person to answer" if row.phase == TIMED else None, due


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
    )
