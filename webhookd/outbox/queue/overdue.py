"""Ending deliveries that have waited too long, a small batch at a time."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, exists, select

from webhookd.clock import span
from webhookd.config.model import Endpoint
from webhookd.outbox import endpoints
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.history.retention import BATCH
from webhookd.outbox.queue.changes import Changes
from webhookd.outbox.queue.leases import Notice
from webhookd.outbox.schema import State, deliveries, events, holds, queue, tenant_endpoints
from webhookd.policy import Moment

_PEEK = 20  # Of an endpoint's oldest deliveries, to see whether any is overdue.


@dataclass(frozen=True)
class Overdue:
    """A test under which an endpoint's oldest pending deliveries end without being sent."""

    name: str
    test: ColumnElement[bool]
    state: State
    reason: str

    def end_some(self, connection: Connection, moment: Moment) -> Notice | None:
        if not (locked := endpoints.lock_known(connection, [self.name])):
            return None
        found, changes = self.oldest(connection, BATCH), Changes(connection, locked, moment)
        ended = changes.end(self.name, found, self.state, self.reason)
        changes.write()
        endpoints.save(connection, locked.values(), moment.now)
        if not ended:
            return None
        facts = self.name, locked[self.name].tenant, self.reason, *found[ended[0]], len(ended)
        return Notice("expired" if self.state == "expired" else "delivery_failed", *facts)

    def oldest(self, connection: Connection, limit: int) -> dict[int, tuple[str, str]]:
        oldest = select(queue.c.seq).where(queue.c.endpoint == self.name).order_by(queue.c.seq).limit(limit)
        rows = connection.execute(
            select(*deliveries.c["seq", "event", "id"])
            .join_from(queue, deliveries, deliveries.c.seq == queue.c.seq)
            .join(events, events.c.seq == deliveries.c.event_seq)
            .where(queue.c.seq.in_(oldest.correlate(None)), self.test)
        )
        return {seq: (event, id) for seq, event, id in rows.all()}


def keyless(connection: Connection, keep: float, now: float) -> list[Overdue]:
    """The tests for deliveries that have lacked their encryption key for longer than `keep`."""
    long_held = holds.c.held_at < now - keep
    names = connection.scalars(select(holds.c.endpoint).where(long_held).distinct())
    test = exists().where(holds.c.seq == queue.c.seq, long_held)
    found = [Overdue(name, test, "expired", _held_reason(keep)) for name in names]
    return [each for each in found if each.oldest(connection, _PEEK)]


def find(
    connection: Connection, endpoint: Endpoint | None, state: EndpointState, keep: float, moment: Moment
) -> list[Overdue]:
    """The tests that some delivery of the endpoint meets. `keep` is for how long one may be held."""
    return [test for test in _tests(endpoint, state, keep, moment) if test.oldest(connection, _PEEK)]


def all_of(name: str, state: State, reason: str) -> Overdue:
    """The whole backlog of a tenant's endpoint, for as long as that is deleted or disabled."""
    in_use = select(tenant_endpoints.c.id).where(
        tenant_endpoints.c.id == name, tenant_endpoints.c.disabled.is_(None)
    )
    return Overdue(name, ~in_use.exists(), state, reason)


def is_held(endpoint: Endpoint | None, state: EndpointState) -> bool:
    return bool(endpoint is None or endpoint.hold or state.paused)


def note_held(connection: Connection, held: Collection[EndpointState], now: float) -> None:
    """A hold that the config causes counts from when a worker first sees it."""
    locked = endpoints.lock(connection, {state.name: state.tenant for state in held}).values()
    for state in locked:
        state.held_since = state.held_since or now
    endpoints.save(connection, locked, now)


def expiry_reason(expires_after: float) -> str:
    return f"not sent within {span(expires_after)} of the event (expires_after)"


def _tests(endpoint: Endpoint | None, state: EndpointState, keep: float, moment: Moment) -> Iterator[Overdue]:
    name, held = state.name, is_held(endpoint, state)
    if held and state.held_since is not None and state.held_since < moment.now - keep:
        yield Overdue(name, queue.c.queued_at < moment.now - keep, "expired", _held_reason(keep))
    if endpoint is None:
        return
    if endpoint.expires_after is not None:
        late = (events.c.occurred_at < moment.now - endpoint.expires_after) & queue.c.directed.is_(None)
        yield Overdue(name, late, "expired", expiry_reason(endpoint.expires_after))
    limit = endpoint.retry.give_up_after
    if not held and state.health.down_awake is not None and state.health.down_awake <= moment.awake - limit:
        reason = f"gave up after the endpoint was down for {span(limit)}: {state.last_error}"
        yield Overdue(name, queue.c.queued_awake <= moment.awake - limit, "failed", reason)


def _held_reason(keep: float) -> str:
    return f"held for longer than {span(keep)}"
