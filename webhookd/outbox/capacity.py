"""How much the outbox holds. We count it ourselves, since a file shrinks late and may hold other tables."""

from collections.abc import Collection

import msgspec
from sqlalchemy import Connection, bindparam, case, delete, func, literal, select, union_all

from webhookd.outbox import endpoints
from webhookd.outbox.database.dialect import Lock, try_lock
from webhookd.outbox.schema import arrivals, usage
from webhookd.outbox.schema import endpoints as endpoint_rows

# What a delivery costs beyond its payload and its answers: rows, index entries and unfilled pages.
ROW_BYTES = 700
NOT_COLLECTING = "the outbox is near max_size, and this endpoint has one of the largest backlogs"

# Each is a part of max_size.
PRUNE_FROM = 0.8  # Finished history goes, oldest first.
STOP_COLLECTING_FROM = 0.9  # The operator's largest backlogs stop collecting.
TENANTS_SHARE = 0.6  # Tenants' backlogs take no more room than this from history and from the operator.
# A tenant's endpoint collects while its backlog is at most this many times what is left of that share.
# So however many fill up, some of the share is left for those that are well.
_TIMES_WHAT_IS_LEFT = 4
_STALLED_FOR = 60.0
_LONG_LEDGER = 100

_e = endpoint_rows.c
_CHARGED = select(func.coalesce(func.sum(usage.c.bytes), 0), func.count())
_CHARGE = usage.insert().inline()
_UNCHARGED = select(func.coalesce(func.sum(arrivals.c.uncharged), 0))
_is_stalled = (_e.standing == endpoints.FAILING) | (
    ~_e.leased & (_e.due_at.is_(None) | (_e.due_at > bindparam("soon")))
)
_parts = union_all(
    select(_e.name, _e.tenant, _e.backlog, case((_is_stalled, 1), else_=0).label("stalled")).where(
        _e.backlog != 0
    ),
    select(arrivals.c.endpoint, arrivals.c.tenant, arrivals.c.backlog, literal(0)),
).subquery()
_BACKLOGS = select(
    _parts.c.name, func.max(_parts.c.tenant), func.sum(_parts.c.backlog), func.max(_parts.c.stalled)
).group_by(_parts.c.name)
_TENANTS_BACKLOGS = union_all(
    select(func.sum(_e.backlog)).where(_e.backlog != 0, _e.tenant.is_not(None)),
    select(func.sum(arrivals.c.backlog)).where(arrivals.c.tenant.is_not(None)),
)


class NoRoom(Exception):
    """A write needs `needed` bytes at least. If only a part of it has been tried, it likely needs more."""

    def __init__(self, needed: int, parts: float = 1) -> None:
        self.needed = needed
        self.likely = needed * parts


class Backlog(msgspec.Struct, frozen=True):
    name: str
    tenant: str | None
    size: int
    stalled: bool  # It is failing, paused or resting, so it will not shrink soon.


class Pressure(msgspec.Struct, frozen=True):
    stopped: dict[str, str | None] = {}  # The endpoints that get no new deliveries, with the tenant of each.
    excess: int = 0  # The bytes by which tenants are past their share. Nobody else makes room for those.


def used(connection: Connection) -> int:
    """Bytes stored."""
    return charged(connection) + int(connection.execute(_UNCHARGED).scalar_one())


def charged(connection: Connection, *, tidy: bool = False) -> int:
    """As `used`, without what callers' transactions have stored since a worker last looked. It is quicker.

    With `tidy`, a long list of changes is folded into one.
    """
    total, rows = connection.execute(_CHARGED).one()
    if tidy and rows > _LONG_LEDGER and try_lock(connection, Lock.USAGE):
        charge(connection, sum(connection.scalars(delete(usage).returning(usage.c.bytes)).all()))
    return int(total)


def charge(connection: Connection, size: int) -> None:
    if size:
        connection.execute(_CHARGE, {"bytes": size})


def pressure(connection: Connection, stored: int, max_size: int, now: float) -> Pressure:
    """`stored` is what the outbox holds."""
    if not may_press(stored, max_size):
        return Pressure()
    rows = connection.execute(_BACKLOGS, {"soon": now + _STALLED_FOR})
    return judge([Backlog(n, t, int(size), bool(s)) for n, t, size, s in rows], stored, max_size)


def tenants_excess(connection: Connection, max_size: int) -> int:
    """As `Pressure.excess`, at this moment."""
    backlog = sum(int(part or 0) for part in connection.scalars(_TENANTS_BACKLOGS))
    return max(-_left_of_share(backlog, max_size), 0)


def _left_of_share(backlog: int, max_size: int) -> int:
    """Negative once tenants' backlogs are past their share."""
    return int(TENANTS_SHARE * max_size) - backlog


def may_press(stored: int, max_size: int) -> bool:
    """Below this, even a single backlog is within its share."""
    return stored > TENANTS_SHARE * max_size * _TIMES_WHAT_IS_LEFT / (_TIMES_WHAT_IS_LEFT + 1)


def judge(backlogs: Collection[Backlog], stored: int, max_size: int) -> Pressure:
    """Which endpoints must stop collecting."""
    theirs, own = [b for b in backlogs if b.tenant is not None], [b for b in backlogs if b.tenant is None]
    left = _left_of_share(sum(each.size for each in theirs), max_size)
    excess, most = max(-left, 0), max(_TIMES_WHAT_IS_LEFT * left, 0)
    large = max((each.size for each in theirs), default=0) / 2
    stopped = [each for each in theirs if each.size > most and (each.stalled or each.size >= large)]
    # If backlogs take less than half, the room went to history, which is being pruned.
    if stored - excess >= STOP_COLLECTING_FROM * max_size and sum(b.size for b in backlogs) >= max_size / 2:
        large = max((each.size for each in own), default=0) / 2
        stopped += [
            each for each in own if each.size >= max(large, (1 - STOP_COLLECTING_FROM) * max_size / 100)
        ]
    return Pressure({each.name: each.tenant for each in stopped}, excess)


def marked_wrongly(connection: Connection, pressed: Pressure) -> dict[str, str | None]:
    """The endpoints whose rows say otherwise. A caller's transaction goes by those rows."""
    marked = dict(connection.execute(select(_e.name, _e.tenant).where(_e.stopped)).all())
    owners = marked | pressed.stopped
    return {name: owners[name] for name in marked.keys() ^ pressed.stopped.keys()}
