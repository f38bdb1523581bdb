"""Deleting finished deliveries and surplus attempts, a small batch at a time."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from sqlalchemy import Connection, Select, delete, exists, func, select

from webhookd.config.model import Retention
from webhookd.outbox import capacity
from webhookd.outbox.database.dialect import Lock, among, try_lock, wait_for_lock
from webhookd.outbox.schema import State, attempts, deliveries, events, queue, unsent

BATCH = 500
FIRST_KEPT, LAST_KEPT = 10, 40  # of a delivery's attempts
_OVERFLOW_KEPT = 10  # So many of the newest stay however full the outbox is, so that they can be seen.
_MISSED_SHARE = 0.125  # Of the size to prune to: so much of what disabled endpoints missed outlasts history.
_MISSED_SAMPLE = 10_000  # The newest, from which sizes are judged, so that no statement reads them all.

_a, _u = attempts.c, unsent.c
_detail, _response, _url = (func.coalesce(func.length(each), 0) for each in _a["detail", "response", "url"])
_ATTEMPT_BYTES = _detail + _response + _url
_SIZES = (
    select(deliveries.c.seq, events.c.size)
    .join_from(deliveries, events, events.c.seq == deliveries.c.event_seq)
    .where(among(deliveries.c.seq, "seqs"))
)
_DELETE = (
    delete(deliveries)
    .where(among(deliveries.c.seq, "seqs"), ~exists().where(queue.c.seq == deliveries.c.seq))
    .returning(deliveries.c.seq, deliveries.c.event_seq)
)
_DELETE_UNSENT = delete(unsent).where(among(_u.seq, "seqs"))
_DELETE_ATTEMPTS = delete(attempts).where(among(_a.delivery_seq, "seqs")).returning(_ATTEMPT_BYTES)
_DELETE_EVENTS = (
    delete(events)
    .where(among(events.c.seq, "seqs"), ~exists().where(deliveries.c.event_seq == events.c.seq))
    .returning(events.c.size)
)
_overflow = select(_u.seq).where(_u.overflow.is_not(None), _u.overflow)
_MISSED = select(_u.seq).where(_u.overflow.is_not(None), ~_u.overflow)
_sample = _MISSED.add_columns(_u.endpoint).order_by(_u.seq.desc()).limit(_MISSED_SAMPLE).subquery()
_MISSED_SIZES = (
    select(func.sum(events.c.size + capacity.ROW_BYTES), func.count(), _sample.c.endpoint)
    .join_from(_sample, deliveries, deliveries.c.seq == _sample.c.seq)
    .join(events, events.c.seq == deliveries.c.event_seq)
    .group_by(_sample.c.endpoint)
)
_last_to_go = (
    _overflow.order_by(_u.seq.desc()).offset(_OVERFLOW_KEPT).limit(1).scalar_subquery().correlate(None)
)


def _finished(state: State, before: Any) -> Select[Any]:
    if state == "delivered":
        return select(_a.delivery_seq).where(_a.delivered_at < before).order_by(_a.delivered_at)
    return select(_u.seq).where(_u.state == state, _u.finished_at < before).order_by(_u.finished_at)


_ANY_AGE = 1e18
_OVERFLOW = _overflow.where(_u.seq <= _last_to_go).order_by(_u.seq)
_HISTORY = [
    _finished("delivered", _ANY_AGE),
    _finished("cancelled", _ANY_AGE),
    _finished("expired", _ANY_AGE),
    _finished("failed", _ANY_AGE).where(_u.overflow.is_not(True)),
]


def trim_attempts(connection: Connection, added: Sequence[tuple[Any, ...]]) -> int:
    """Delete the attempts that these push out of the last few. Returns by how many bytes the log grows."""
    size = sum([len(row[6] or "") + len(row[7] or b"") + len(row[9] or b"") for row in added])
    for seq, number, *_ in [row for row in added if row[1] > FIRST_KEPT + LAST_KEPT]:
        middle = (_a.delivery_seq == seq) & (_a.number == number - LAST_KEPT)
        size -= connection.scalar(delete(attempts).where(middle).returning(_ATTEMPT_BYTES)) or 0
    return size


def cutoffs(retention: Retention, now: float) -> dict[State, float]:
    """For each final state, the time before which its deliveries are past keeping."""
    delivered, failed = now - retention.delivered, now - retention.failed
    return {"delivered": delivered, "failed": failed, "expired": failed, "cancelled": failed}


def prunable(connection: Connection, before: dict[State, float]) -> Sequence[int]:
    """One batch, oldest first."""
    return _first_of(connection, [_finished(state, at) for state, at in before.items()], BATCH)


def count_prunable(connection: Connection, before: dict[State, float]) -> int:
    old = (_finished(state, at).order_by(None).subquery() for state, at in before.items())
    return sum(connection.execute(select(func.count()).select_from(each)).scalar_one() for each in old)


def hold_history(connection: Connection) -> bool:
    """Keep other pruners out. Two at once could each leave a shared event for the other to delete."""
    return try_lock(connection, Lock.HISTORY)


def wait_for_history(connection: Connection) -> None:
    """As `hold_history`, for work that cannot be left for another time."""
    wait_for_lock(connection, Lock.HISTORY)


def prune(connection: Connection, seqs: Sequence[int]) -> int:
    """Delete finished deliveries with their attempts, and the events that no delivery needs."""
    if not seqs or not hold_history(connection):
        return 0
    rows = connection.execute(_DELETE, {"seqs": seqs}).all()
    gone, size = {"seqs": [seq for seq, _ in rows]}, len(rows) * capacity.ROW_BYTES
    connection.execute(_DELETE_UNSENT, gone)
    size += sum(connection.scalars(_DELETE_ATTEMPTS, gone).all())
    size += sum(connection.scalars(_DELETE_EVENTS, {"seqs": [event for _, event in rows]}).all())
    capacity.charge(connection, -size)
    return len(rows)


def has_history(connection: Connection) -> bool:
    return bool(_first_of(connection, [_OVERFLOW, *_HISTORY], 1))


def make_room(connection: Connection, target: float, max_size: int) -> int:
    """Above `target` bytes, delete one batch of history, however young. Returns how many deliveries went.

    What an endpoint could not collect goes first, and then a disabled endpoint's flood. Nothing else makes
    room for tenants past their share.
    """
    capacity.charged(connection, tidy=True)
    if (excess := capacity.used(connection) - target) <= 0:
        return 0
    if not (candidates := _first_of(connection, [_OVERFLOW], BATCH) or _flood(connection, target)):
        # It is read after the size, so that a flood that goes on meanwhile is not blamed on history.
        excess -= capacity.tenants_excess(connection, max_size)
        candidates = _first_of(connection, _HISTORY, BATCH) if excess > 0 else ()
    sizes = dict(connection.execute(_SIZES, {"seqs": candidates}).all())
    freed = accumulate((sizes.get(seq, 0) + capacity.ROW_BYTES for seq in candidates), initial=0)
    return prune(connection, [seq for seq, before in zip(candidates, freed, strict=False) if before < excess])


def _flood(connection: Connection, target: float) -> Sequence[int]:
    """If disabled endpoints have missed more than their share, the oldest of the one that missed most."""
    if not (sizes := [tuple(row) for row in connection.execute(_MISSED_SIZES)]):
        return ()
    average = sum(int(size) for size, _, _ in sizes) / sum(count for _, count, _ in sizes)
    if connection.scalar(_MISSED.offset(int(_MISSED_SHARE * target / average)).limit(1)) is None:
        return ()
    theirs = _MISSED.where(_u.endpoint == max(sizes)[2], _u.state == "failed")
    return _first_of(connection, [theirs.order_by(_u.seq)], BATCH)


def _first_of(connection: Connection, queries: list[Select[Any]], limit: int) -> Sequence[int]:
    return next(filter(None, (connection.scalars(query.limit(limit)).all() for query in queries)), ())
