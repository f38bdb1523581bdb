"""Alerts in the queue. Each waits on a timer, has no lane, and can be cancelled by the prompt's answer."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, exists, func, select, update

from webhookd.outbox import endpoints
from webhookd.outbox.database.dialect import among
from webhookd.outbox.endpoints import States
from webhookd.outbox.queue.changes import Changes
from webhookd.outbox.queue.leases import past_of
from webhookd.outbox.schema import AT_ONCE, READY, TIMED, alerts, attempts, deliveries, queue
from webhookd.policy import Moment

_LOOK_AGAIN = 0.2  # seconds until an alert that is being sent may have arrived

_a = alerts.c
_ALL = select(alerts, queue.c.directed, queue.c.past).join_from(alerts, queue, queue.c.seq == _a.seq)
_CHANGE = update(alerts).where(among(_a.seq, "seqs"))
_RELEASE = (
    update(queue)
    .where(among(queue.c.seq, "seqs"), queue.c.phase == TIMED)
    .values(phase=READY, due_at=AT_ONCE)
)
_UNDELIVERED = select(func.count()).where(
    among(deliveries.c.id, "ids"),
    ~exists().where(attempts.c.delivery_seq == deliveries.c.seq, attempts.c.delivered_at.is_not(None)),
)


def release_due(connection: Connection, until: float, now: float) -> None:
    """Let go the alerts whose time had come by `until`. None overtakes an earlier one of its prompt."""
    due, states = _lock(connection, _a.timer <= until)
    leased = [seq for state in states.values() for seq in state.leased()]
    being_sent = select(_a.endpoint, _a.prompt).where(among(_a.seq, "seqs"), _a.prompt.is_not(None))
    busy = set(map(tuple, connection.execute(being_sent, {"seqs": leased}))) if leased else set()
    if later := [row.seq for row in due if (row.endpoint, row.prompt) in busy]:
        connection.execute(_CHANGE, {"seqs": later, "timer": max(until, now) + _LOOK_AGAIN})
    release(connection, [row for row in due if row.seq not in later], states)
    endpoints.save(connection, states.values(), now)


def release(connection: Connection, rows: Sequence[Any], locked: States) -> None:
    """`rows` have the seq and the endpoint of alerts that are to wait no longer."""
    if seqs := [row.seq for row in rows]:
        connection.execute(_CHANGE, {"seqs": seqs, "timer": None})
        connection.execute(_RELEASE, {"seqs": seqs})
    for row in rows:
        locked[row.endpoint].look_again()


def cancel(
    connection: Connection, key: str, names: Collection[str] | None, reason: str, moment: Moment
) -> None:
    """Cancel a prompt's alerts, for these endpoints or for all. One that a worker has is not tried again."""
    rows, states = _of_prompt(connection, key, names)
    changes, seqs = Changes(connection, states, moment), defaultdict(list)
    for row in rows:
        seqs[row.endpoint].append(row.seq)
    for name in seqs:
        changes.cancel(name, seqs[name], reason)
    changes.write()
    endpoints.save(connection, states.values(), moment.now)


def send_now(connection: Connection, key: str, outcome: str, frozen: Collection[str], now: float) -> None:
    """Make a prompt's alerts due, with its outcome. A `frozen` endpoint's body is fixed once it is tried."""
    rows, states = _of_prompt(connection, key)
    may_change = [
        row.seq
        for row in rows
        if row.endpoint not in frozen or not (row.past or row.seq in states[row.endpoint].leased())
    ]
    connection.execute(_CHANGE, {"seqs": may_change, "outcome": outcome})
    release(connection, rows, states)
    endpoints.save(connection, states.values(), now)


def may_have_arrived(connection: Connection, key: str, name: str, ids: Collection[str]) -> bool:
    """Whether an endpoint may have got one of these alerts. No worker can claim them until the commit."""
    rows, states = _of_prompt(connection, key, [name])
    if any(row.seq in states[name].leased() or past_of(row.past).uncertain for row in rows):
        return True
    # A delivery that retention has removed counts as delivered.
    return bool(connection.execute(_UNDELIVERED, {"ids": ids}).scalar_one() < len(ids))


def _of_prompt(
    connection: Connection, key: str, names: Collection[str] | None = None
) -> tuple[Sequence[Any], States]:
    """The message that tells of a prompt's end is `directed`, and is no alert."""
    chosen = (_a.prompt == bindparam("key", key)) & queue.c.directed.is_not(True)
    return _lock(connection, chosen if names is None else chosen & _a.endpoint.in_(names))


def _lock(connection: Connection, chosen: Any) -> tuple[Sequence[Any], States]:
    """Lock the endpoints of these alerts, and read the alerts as they then are."""
    names = {row.endpoint: None for row in connection.execute(_ALL.where(chosen))}
    if not names:
        return [], {}
    states = endpoints.lock(connection, names)
    return [row for row in connection.execute(_ALL.where(chosen)) if row.endpoint in states], states
