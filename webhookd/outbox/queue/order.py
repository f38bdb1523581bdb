"""Order. The first delivery of a lane is ready, and the rest are blocked behind it.

A row arrives blocked, with a note. A worker that finds the note makes the lane's first row ready, under the
lock that is also held to finish a delivery. So an arrival cannot race a completion, and a row whose
transaction commits late is still found. While a lease has any of a lane, nothing in it is made ready.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, literal_column, select, update

from webhookd.config.model import Order
from webhookd.outbox.database.dialect import among, read_plain, update_rows
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.queue.for_each import ForEach, Key
from webhookd.outbox.schema import AHEAD, AT_ONCE, BLOCKED, READY, arrivals, queue

Lane = tuple[str, int | None]  # An endpoint's name, and a lane of it. None is for those that have no order.

PART = 2000  # No statement changes more of a backlog than this, since hosted databases limit their time.

REPLAYED = 1  # The lane of a tenant's replays that have no session, so that it gets what it missed in order.
_SESSION_BYTES = 7  # A session's key is its lane, and must fit a signed BIGINT.

IN_LANE = "endpoint = k.endpoint AND lane = k.lane AND phase"
# With `=`, PostgreSQL may walk the whole queue by `seq`. Only the index of lanes has the order of this range.
BEHIND = f"{IN_LANE} BETWEEN {BLOCKED} AND {BLOCKED} AND seq > k.seq"
FOLLOWERS = f"{BEHIND} ORDER BY phase, seq LIMIT :limit"

# The `due_at` of a row whose backoff is over. An open prompt's alert gets its place at the front back.
_DUE_AGAIN = f"""coalesce((SELECT {AHEAD} FROM webhookd_alerts AS a
    WHERE a.seq = webhookd_queue.seq AND a.unanswered IS NULL
    AND webhookd_queue.directed IS NULL), {AT_ONCE})"""

_q = queue.c
_PROMOTE = ForEach.update(
    f"phase = {READY}, due_at = coalesce(retry_at, {AT_ONCE})",
    FOLLOWERS,
    keys=f"NOT EXISTS (SELECT 1 FROM webhookd_queue WHERE {IN_LANE} = {READY})",
)
_DEMOTE = ForEach.update(f"phase = {BLOCKED}, due_at = NULL", f"{IN_LANE} = {READY} AND seq > k.seq")
_RETRIES_DUE = ForEach.update(
    f"due_at = {_DUE_AGAIN}, retry_at = NULL",
    f"endpoint = k.endpoint AND due_at > {AT_ONCE} AND due_at <= :now ORDER BY due_at LIMIT {PART}",
)
_waits = (_q.endpoint == bindparam("name")) & (_q.due_at > bindparam("after"))
_IN_BACKOFF = select(_q.seq).where(_waits).order_by(_q.due_at).limit(PART)
_MAKE_DUE = (
    update(queue)
    .where(among(_q.seq, "seqs"), _q.phase == READY)
    .values(due_at=literal_column(_DUE_AGAIN), retry_at=None)
)
_ARRIVED = select(_q.seq, _q.session).where(
    _q.endpoint == bindparam("name"), _q.lane == bindparam("lane"), _q.phase == BLOCKED
)
# Here a key's `lane` and `seq` are the two ends of a range of lanes.
_ANY_IN_LANES = ForEach.select(
    "endpoint", "endpoint = k.endpoint AND lane BETWEEN k.lane AND k.seq ORDER BY lane, phase, seq LIMIT 1"
)
_WRONG_LANES = {"session": (0, 0), "endpoint": (1, 256**_SESSION_BYTES)}
_NOTED = select(*arrivals.c["endpoint", "lane"]).where(among(arrivals.c.endpoint, "names")).distinct()
_OLDEST = ForEach.select("endpoint seq", FOLLOWERS)
_NEXT_PART = (
    select(*_q["seq", "phase", "lane", "session", "retry_at", "batch"])
    .where(_q.endpoint == bindparam("name"), _q.seq > bindparam("after"))
    .order_by(_q.seq)
    .limit(PART)
)


def session_key(session_id: str) -> int:
    """0 for no session. Two sessions that collide are merely ordered as one."""
    if not session_id:
        return 0
    return int.from_bytes(hashlib.blake2b(session_id.encode(), digest_size=_SESSION_BYTES).digest()) + 1


def lane_of(order: Order, session: int) -> int | None:
    if order == "endpoint":
        return 0
    return session if order == "session" and session else None


def place(lane: int | None, retry_at: float | None = None) -> tuple[int, float | None]:
    """The phase and `due_at` of a row that joins the line. If it has a lane, call `promote` afterwards."""
    return (READY, retry_at or AT_ONCE) if lane is None else (BLOCKED, None)


def promote(connection: Connection, lanes: Iterable[Lane], states: Mapping[str, EndpointState]) -> None:
    """Make the oldest row of each of these lanes ready, unless one is already or a worker has the lane."""
    _PROMOTE.run(connection, _not_leased(lanes, states), limit=1)


def start_over(connection: Connection, lanes: Collection[Lane], states: Mapping[str, EndpointState]) -> None:
    """Older rows have come back into these lanes, and go before the ones that were first."""
    _DEMOTE.run(connection, _not_leased(lanes, states))
    promote(connection, lanes, states)


def end_backoffs(connection: Connection, names: Iterable[str], now: float) -> None:
    """A retry whose time has come goes by its age again, or it would wait for the whole backlog."""
    _RETRIES_DUE.run(connection, [Key(name) for name in names], now=now)


def retry_now(connection: Connection, name: str, after: float) -> None:
    """Make due, oldest first, the retries that were set for a time past `after`."""
    while seqs := connection.scalars(_IN_BACKOFF, {"name": name, "after": max(after, AT_ONCE)}).all():
        make_due(connection, seqs)


def make_due(connection: Connection, seqs: Collection[int]) -> None:
    connection.execute(_MAKE_DUE, {"seqs": seqs})


def shorten_backoffs(connection: Connection, name: str, by: float, now: float) -> None:
    earlier = update(queue).where(_waits, _q.retry_at.is_not(None))
    connection.execute(
        earlier.values(due_at=_q.due_at - by, retry_at=_q.retry_at - by), {"name": name, "after": now}
    )


def has_rows(connection: Connection, name: str) -> bool:
    return connection.scalar(select(_q.seq).where(_q.endpoint == name).limit(1)) is not None


def reorder_some(connection: Connection, state: EndpointState, order: Order) -> None:
    """Move the next part of a backlog that was queued under another `order` or size of batch.

    The endpoint must have no leases, and nothing of it is claimed until the last part has been moved.
    """
    rows = read_plain(connection, _NEXT_PART, {"name": state.name, "after": state.reorder_after})
    moved: list[tuple[Any, ...]] = []
    lanes: set[Lane] = set()
    for seq, phase, old, session, retry_at, batch in rows:
        lane = None if session is None else lane_of(order, session)
        in_line = phase in (READY, BLOCKED)
        if lane != old or batch:
            moved.append((seq, lane, None, *(place(lane, retry_at) if in_line else (phase, None))))
            lanes |= {(state.name, lane), (state.name, old)}
    update_rows(connection, queue, "seq lane batch phase due_at", moved)
    start_over(connection, lanes, {state.name: state})
    state.reorder_after = max(row[0] for row in rows) if len(rows) == PART else None


def correct_lanes(
    connection: Connection, lanes: Collection[Lane], states: Mapping[str, EndpointState]
) -> set[Lane]:
    """Move arrivals that a process with another `order` queued, and return the lanes that all are now in.

    Otherwise a session would be in two lanes, and one could overtake the other.
    """
    joined, oldest = set(lanes), dict[Lane, int]()
    for name, lane in lanes:
        state = states[name]
        if (order := _order_in_force(state)) and _is_wrong(order, lane) and lane not in state.leased_lanes():
            rows = read_plain(connection, _ARRIVED, {"name": name, "lane": lane})
            moved = [(seq, new, *place(new)) for seq, session in rows for new in [lane_of(order, session)]]
            update_rows(connection, queue, "seq lane phase due_at", moved)
            joined.remove((name, lane))  # A row that joins it just now must wait for its own note.
            for seq, new, *_ in moved:
                oldest[name, new] = min(seq, oldest.get((name, new), seq))
    # A newer row may have been made ready before these were found.
    _DEMOTE.run(connection, [Key(*key[:2], oldest[key[:2]]) for key in _not_leased(oldest, states)])
    return joined | oldest.keys()


def oldest_uncorrected(connection: Connection, states: Iterable[EndpointState]) -> dict[str, int]:
    """By endpoint, the oldest row that `correct_lanes` has yet to move, since no turn has read its note.

    Call it after reading what to claim, so that it sees all that was committed before any of that.
    """
    orders = {s.name: order for s in states if s.tenant is None and (order := _order_in_force(s))}
    ranges = [Key(name, *_WRONG_LANES[order]) for name, order in orders.items()]
    if not (names := [row[0] for row in _ANY_IN_LANES.run(connection, ranges)]):
        return {}
    noted = connection.execute(_NOTED, {"names": names}).all()
    wrong = [Key(name, lane) for name, lane in noted if _is_wrong(orders[name], lane)]
    return dict(sorted(map(tuple, _OLDEST.run(connection, wrong, limit=1)), reverse=True))


def _order_in_force(state: EndpointState) -> Order | None:
    """None if it has no lanes, or its whole backlog is being moved."""
    if state.ordering in (None, "none") or state.reorder_after is not None:
        return None
    return "session" if state.ordering == "session" else "endpoint"


def _is_wrong(order: Order, lane: int | None) -> bool:
    return lane is not None and lane_of(order, lane) != lane


def _not_leased(lanes: Iterable[Lane], states: Mapping[str, EndpointState]) -> list[Key]:
    keys = [Key(name, lane) for name, lane in lanes if lane is not None]
    leased = {name: states[name].leased_lanes() for name in {key.endpoint for key in keys}}
    return [key for key in keys if key.lane not in leased[key.endpoint]]
