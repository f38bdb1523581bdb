"""What a person does to deliveries and endpoints. Each function takes the locks that it needs."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, delete, select, update

from webhookd.config.model import Endpoint
from webhookd.errors import OutboxUnavailableError
from webhookd.outbox import capacity, endpoints, entries
from webhookd.outbox.database import estimates
from webhookd.outbox.database.dialect import among, insert_rows, next_seqs, update_rows
from webhookd.outbox.endpoints import EndpointState, States
from webhookd.outbox.history import retention, tallies
from webhookd.outbox.queue import alerts, order
from webhookd.outbox.queue.changes import Changes
from webhookd.outbox.queue.leases import Past
from webhookd.outbox.schema import HELD, TIMED, arrivals, attempts, deliveries, events, holds, queue, unsent
from webhookd.policy import Health, Moment

CANCELLED = "cancelled by hand"

_CURRENT = (
    select(deliveries, events.c.size, *queue.c["phase", "lane", "retry_at"])
    .join_from(deliveries, events, events.c.seq == deliveries.c.event_seq)
    .outerjoin(queue, queue.c.seq == deliveries.c.seq)
    .where(among(deliveries.c.seq, "seqs"))
    .order_by(deliveries.c.seq)
)
_of_deliveries = among(attempts.c.delivery_seq, "seqs")
_ATTEMPTS = (
    select(*attempts.c["delivery_seq", "number", "status", "delivered_at"])
    .where(_of_deliveries)
    .order_by(attempts.c.delivery_seq, attempts.c.number)
)
_UNDELIVER = (
    update(attempts).where(_of_deliveries, attempts.c.delivered_at.is_not(None)).values(delivered_at=None)
)
_MARK_COPIED = update(unsent).where(among(unsent.c.seq, "seqs")).values(copied=True)


def pause(connection: Connection, name: str, tenant: str | None, until: float | None, now: float) -> None:
    state = endpoints.lock(connection, {name: tenant})[name]
    state.paused, state.paused_until = endpoints.PAUSED_BY_HAND, until
    state.paused_at = now
    state.held_since = None  # The cleaner sets it afresh.
    endpoints.save(connection, [state], now)


def resume(connection: Connection, name: str, moment: Moment) -> None:
    for state in endpoints.lock_known(connection, [name]).values():
        state.paused, state.paused_until, state.held_since, state.rest_until = None, None, None, 0.0
        entries.start_afresh(connection, state, moment)
        endpoints.save(connection, [state], moment.now)


def try_now(connection: Connection, names: Collection[str], now: float) -> None:
    """Cut short the backoff and the breaker's wait, but not the rate limit."""
    locked = endpoints.lock_known(connection, names).values()
    for state in locked:
        _probe_now(state)
        order.retry_now(connection, state.name, after=now)
    endpoints.save(connection, locked, now)


def passed_test(connection: Connection, entry: Endpoint, alive: Collection[int], now: float) -> None:
    """The receiver took a test, so it is up, and its retries need not wait. `alive` has the workers.

    That says nothing of another form of the entry, with which a worker or a tenant has replaced this one.
    """
    for state in endpoints.lock_known(connection, [entry.name]).values():
        if state.outdates(entry) and (entry.tenant or set(state.followers).intersection(alive)):
            return
        state.health = Health()
        if order.has_rows(connection, state.name):  # Whether it takes real events too will soon be seen.
            _probe_now(state)
            order.retry_now(connection, state.name, after=now)
        else:
            state.streak, state.last_success_at = None, now
        endpoints.save(connection, [state], now)


def cancel(connection: Connection, seqs: Sequence[int], moment: Moment) -> int:
    """One that a worker has is cancelled when it comes back, unless that attempt delivers it."""
    rows, states = _lock(connection, seqs)
    pending, changes = [row for row in rows if row.phase is not None], Changes(connection, states, moment)
    for name, group in _by_endpoint(pending).items():
        changes.cancel(name, group, CANCELLED)
    changes.write()
    endpoints.save(connection, states.values(), moment.now)
    return len(pending)


def replay(
    connection: Connection,
    seqs: Sequence[int],
    config: Mapping[str, Endpoint],
    moment: Moment,
    *,
    to: str | None,
    new_id: bool,
) -> list[str]:
    """Send deliveries again, or now, or elsewhere. Returns the ids under which they will go.

    A pending delivery moves with its id. A finished one is copied if it is to have another endpoint or
    id, so that its log stays true. One that a worker is sending is left alone, and so is one whose
    endpoint a tenant has deleted.
    """
    if not retention.hold_history(connection):
        raise OutboxUnavailableError("the log is being pruned; try again")
    rows, states = _lock(connection, seqs, to)
    being_sent = {seq for state in states.values() for seq in state.leased(after=moment.now)}
    rows = [row for row in rows if row.seq not in being_sent and not states[to or row.endpoint].deleted]

    def moves(row: Any) -> bool:
        return new_id or to not in (None, row.endpoint)

    def copied(row: Any) -> bool:
        return new_id or (row.phase is None and moves(row))

    changes = Changes(connection, states, moment)
    for name, group in _by_endpoint(row for row in rows if row.phase is not None and moves(row)).items():
        changes.end(name, group, "cancelled" if new_id else None, "replayed under a new id")
    changes.write()
    _make_due(connection, [row for row in rows if row.phase is not None and not moves(row)], states)

    reopened = [row for row in rows if not copied(row) and (row.phase is None or moves(row))]
    pasts = _reopen(connection, reopened, to)
    copies = _copy(connection, [row for row in rows if copied(row)], to, moment.now)
    queued, lanes = [], set()
    for seq, row in [(row.seq, row) for row in reopened] + [(seq, row) for seq, _, row in copies]:
        name, session = to or row.endpoint, order.session_key(row.session_id)
        lane = order.lane_of(config[name].order if name in config else "session", session)
        if lane is None and row.tenant is not None:
            lane = order.REPLAYED
        past = pasts[seq].as_column() if seq in pasts else None
        queued.append(
            (seq, name, *order.place(lane), lane, session, row.size, moment.now, moment.awake, True, past)
        )
        lanes.add((name, lane))
        states[name].backlog += row.size + capacity.ROW_BYTES
    columns = "seq endpoint phase due_at lane session size queued_at queued_awake directed past"
    insert_rows(connection, queue, columns, queued)
    estimates.correct(connection)
    waiting = {name for name, state in states.items() if state.tenant and state.is_paused(moment.now)}
    order.start_over(connection, [lane for lane in lanes if lane[0] in waiting], states)
    changes = Changes(connection, states, moment)
    changes.note_arrivals(lanes)
    changes.write()
    last = {to or row.endpoint: row.seq for row in rows} | {
        name: seq for seq, name, *_ in queued[len(reopened) :]
    }
    for name, seq in last.items():
        _probe_now(states[name])
        if name in config and config[name].batch:
            states[name].hurried_to = max(states[name].hurried_to, seq)
            order.retry_now(connection, name, after=moment.now)  # Its first member holds a batch's time.
    endpoints.save(connection, states.values(), moment.now)
    return [row.id for row in rows if not copied(row)] + [id for _, id, _ in copies]


def held_for(connection: Connection, key_ids: Collection[str]) -> Sequence[str]:
    """Some of the endpoints that have deliveries held for want of one of these keys."""
    theirs = select(holds.c.endpoint).where(among(holds.c.key_id, "ids")).limit(order.PART)
    return sorted(set(connection.scalars(theirs, {"ids": key_ids}))) if key_ids else ()


def release_held(
    connection: Connection, names: Collection[str], key_ids: Collection[str], now: float
) -> None:
    """Put back in their old places the deliveries that a worker now has the key for."""
    states = endpoints.lock_known(connection, names)
    held = (
        select(*queue.c["seq", "endpoint", "phase", "lane", "retry_at"])
        .join_from(holds, queue, queue.c.seq == holds.c.seq)
        .where(among(holds.c.key_id, "ids"), among(holds.c.endpoint, "names"))
        .limit(order.PART)
    )
    while rows := connection.execute(held, {"ids": key_ids, "names": states}).all():
        _make_due(connection, rows, states)
    for state in states.values():
        state.look_again()
    endpoints.save(connection, states.values(), now)


def erase_deliveries(connection: Connection, tenant: str, moment: Moment) -> int:
    """One batch of a tenant's, with its attempts and events, and what is counted and noted of its endpoints.

    One that a worker is sending goes too. Its result then finds no lease, and is dropped.
    """
    retention.wait_for_history(connection)
    theirs = select(deliveries.c.seq).where(deliveries.c.tenant == tenant).limit(retention.BATCH)
    rows, states = _lock(connection, connection.scalars(theirs).all())
    changes = Changes(connection, states, moment)
    for name, group in _by_endpoint(rows).items():
        states[name].release(set(group))
        changes.end(name, group, None)
    changes.write()
    endpoints.save(connection, states.values(), moment.now)
    tallies.forget(connection, states, moment.now)
    return retention.prune(connection, [row.seq for row in rows])


def erase_arrivals(connection: Connection, tenant: str) -> None:
    theirs = delete(arrivals).where(arrivals.c.tenant == tenant).returning(arrivals.c.uncharged)
    capacity.charge(connection, sum(connection.scalars(theirs)))


def _lock(connection: Connection, seqs: Sequence[int], also: str | None = None) -> tuple[list[Any], States]:
    """Lock the deliveries' endpoints, and read the deliveries as they then are."""
    rows = connection.execute(_CURRENT, {"seqs": seqs}).all()
    owners = {row.endpoint: row.tenant for row in rows}
    if also and rows:
        owners[also] = rows[0].tenant  # A delivery never changes its tenant.
    states = endpoints.lock(connection, owners)
    return [row for row in connection.execute(_CURRENT, {"seqs": seqs}) if row.endpoint in states], states


def _by_endpoint(rows: Iterable[Any]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.endpoint].append(row.seq)
    return groups


def _make_due(connection: Connection, rows: Sequence[Any], states: States) -> None:
    if not rows:
        return
    order.make_due(connection, [row.seq for row in rows])
    alerts.release(connection, [row for row in rows if row.phase == TIMED], states)
    if held := [row for row in rows if row.phase == HELD]:
        connection.execute(delete(holds).where(among(holds.c.seq, "seqs")), {"seqs": [r.seq for r in held]})
        update_rows(
            connection, queue, "seq phase due_at", [(row.seq, *order.place(row.lane)) for row in held]
        )
        order.start_over(connection, {(row.endpoint, row.lane) for row in held}, states)


def _reopen(connection: Connection, rows: list[Any], to: str | None) -> dict[int, Past]:
    """Returns what their earlier attempts have left, since the numbering of attempts goes on."""
    pasts: dict[int, Past] = {}
    if seqs := [row.seq for row in rows]:
        owners, taken_back = {row.seq: row.endpoint for row in rows}, Counter[tuple[int, str]]()
        for seq, number, status, delivered_at in connection.execute(_ATTEMPTS, {"seqs": seqs}).all():
            if delivered_at is not None:
                taken_back[tallies.hour_of(delivered_at), owners[seq]] += 1
            earlier = pasts.get(seq, Past()).last_answer
            pasts[seq] = Past(number, earlier if status in (None, 429) else status)
        connection.execute(_UNDELIVER, {"seqs": seqs})
        tallies.note_reopened(connection, taken_back)
        connection.execute(delete(unsent).where(among(unsent.c.seq, "seqs")), {"seqs": seqs})
        moved = [(row.seq, to) for row in rows if to not in (None, row.endpoint)]
        update_rows(connection, deliveries, "seq endpoint", moved)
    return pasts


def _copy(connection: Connection, rows: list[Any], to: str | None, now: float) -> list[tuple[int, str, Any]]:
    if not rows:
        return []
    capacity.charge(connection, len(rows) * capacity.ROW_BYTES)
    seqs = next_seqs(connection, deliveries, len(rows))
    copies = [(seq, uuid.uuid4().hex, row) for seq, row in zip(seqs, rows, strict=True)]
    insert_rows(
        connection,
        deliveries,
        "seq id event_seq endpoint event session_id created_at tenant replay_of",
        [
            (seq, id, r.event_seq, to or r.endpoint, r.event, r.session_id, now, r.tenant, r.id)
            for seq, id, r in copies
        ],
    )
    connection.execute(_MARK_COPIED, {"seqs": [row.seq for row in rows]})
    return copies


def _probe_now(state: EndpointState) -> None:
    """Cut short the breaker's wait. Retry-After yields only to a tenant, whose own receiver asked for it."""
    state.look_again()
    if state.tenant is not None:
        state.rest_until = 0.0
    if state.health.down:
        state.health = msgspec.structs.replace(state.health, probe_at=0.0)
