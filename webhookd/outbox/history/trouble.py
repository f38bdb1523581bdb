"""What the judgement of health reads. An endpoint that is idle and well is in none of these results."""

from collections.abc import Collection, Sequence

import msgspec
from sqlalchemy import Connection, bindparam, case, delete, exists, func, select, union_all, update

from webhookd.event import OWN_PREFIX
from webhookd.outbox import endpoints, memos, tenants
from webhookd.outbox.database.dialect import among
from webhookd.outbox.history.search import count_pending
from webhookd.outbox.schema import (
    AT_ONCE,
    TIMED,
    alerts,
    arrivals,
    deliveries,
    holds,
    queue,
    skips,
    tenant_endpoints,
)
from webhookd.outbox.schema import endpoints as endpoint_rows
from webhookd.outbox.schema import memos as memo_table
from webhookd.outbox.schema import unsent as unsent_rows
from webhookd.policy import Health

NOT_REDACTED = "it could not be redacted"  # how the reason for such a skip begins

_q, _u, _e = queue.c, unsent_rows.c, endpoint_rows.c
_pending = _q.endpoint == bindparam("name")
_queued_at = select(_q.queued_at).where(_pending).order_by(_q.seq).limit(1)
_BACKLOG = select(
    select(func.count()).select_from(queue).where(_pending).scalar_subquery(),
    _queued_at.scalar_subquery(),
    _queued_at.where(_q.phase != TIMED).scalar_subquery(),
    select(_q.due_at).where(_pending, _q.due_at.is_not(None)).order_by(_q.due_at).limit(1).scalar_subquery(),
    select(func.count()).select_from(holds).where(holds.c.endpoint == bindparam("name")).scalar_subquery(),
    select(func.count())
    .select_from(alerts)
    .where(alerts.c.endpoint == bindparam("name"), alerts.c.timer.is_not(None))
    .scalar_subquery(),
)
_recent = _u.finished_at >= bindparam("since")
_UNSENT = (
    select(
        _u.endpoint,
        func.count(),
        func.count(case((_recent & (_u.state == "failed"), 1))),
        func.count(case((_recent & (_u.state == "expired"), 1))),
    )
    .where(_u.counts.is_not(None), among(_u.endpoint, "names"))
    .group_by(_u.endpoint)
)
_busy = union_all(
    select(_e.name).where(_e.due_at.is_not(None)),
    select(_e.name).where(_e.paused.is_not(None), _e.paused_until.is_not(None)),
    select(arrivals.c.endpoint).where(arrivals.c.tenant.is_not(None)),
).subquery()
_TENANTS_WAIT = select(_busy.c.name).where(
    exists().where(_q.endpoint == _busy.c.name),
    exists().where(tenant_endpoints.c.id == _busy.c.name, tenant_endpoints.c.disabled.is_(None)),
    ~exists().where(_e.name == _busy.c.name, _e.paused.is_not(None), _e.paused_until.is_(None)),
)
_TOLD = "told"  # other memos' keys are hex digits, so the keys that begin with this stand together


class Backlog(msgspec.Struct, frozen=True):
    pending: int = 0
    oldest_at: float | None = None
    waiting_since: float | None = None  # as `oldest_at`, without alerts that wait for a person to answer
    first_due: float | None = None
    unreadable: int = 0  # held one by one, for want of their key


class Unsent(msgspec.Struct, frozen=True):
    """Deliveries that failed or expired, and that nobody has replayed or dismissed."""

    total: int = 0
    recently_failed: int = 0
    recently_expired: int = 0


def backlogs(connection: Connection, names: Collection[str]) -> dict[str, Backlog]:
    found = {}
    for name in names:
        pending, oldest_at, since, first_due, unreadable, timed = connection.execute(
            _BACKLOG, {"name": name}
        ).one()
        # No row of a lane is ready while a worker has it, or before one has seen its first arrive.
        if first_due is None and pending > unreadable + timed:
            first_due = AT_ONCE
        found[name] = Backlog(pending, oldest_at, since, first_due, unreadable)
    return found


def unsent(connection: Connection, since: float, names: Collection[str]) -> dict[str, Unsent]:
    rows = connection.execute(_UNSENT, {"since": since, "names": names})
    return {name: Unsent(*counts) for name, *counts in rows}


def dismiss(connection: Connection, seqs: Sequence[int]) -> int:
    """Note that a person has dealt with these. One that is replayed and fails again counts anew."""
    chosen = update(unsent_rows).where(among(_u.seq, "seqs"), _u.counts.is_not(None))
    return connection.execute(chosen.values(counts=None), {"seqs": seqs}).rowcount


def last_not_redacted(connection: Connection) -> tuple[float, str] | None:
    lost = select(skips.c.skipped_at, skips.c.reason).where(skips.c.reason.startswith(NOT_REDACTED))
    row = connection.execute(lost.order_by(skips.c.seq.desc()).limit(1)).first()
    return (row.skipped_at, row.reason) if row else None


def failing_or_paused(connection: Connection) -> list[str]:
    """Of the operator's endpoints."""
    return [
        name for name, state in endpoints.own(connection).items() if state.paused or state.health != Health()
    ]


def tenants_pending(connection: Connection) -> int:
    return count_pending(connection) - count_pending(connection, endpoints.own_with_backlog(connection))


def ailing_of_tenants(connection: Connection, now: float, most: int) -> list[str]:
    """Ids of tenants' endpoints that may be in trouble: up to `most` of each kind, the gravest kind first."""
    t, theirs = tenant_endpoints.c, _e.tenant.is_not(None)
    # A receiver that refuses only some events keeps its standing, and waits for their retries.
    waiting = [
        select(_e.name).where(_e.standing == standing, _e.due_at > after, theirs).order_by(_e.due_at)
        for standing, after in ((endpoints.FAILING, 0), (endpoints.UNTRIED, now), (endpoints.ANSWERING, now))
    ]
    disabled = select(t.id).where(t.disabled.is_not(None), t.disabled != tenants.DISABLED_BY_HAND)
    # This steps through the index from one endpoint to the next, however many failures each has.
    first = select(_u.endpoint).where(_u.counts.is_not(None)).order_by(_u.endpoint).limit(1)
    steps = select(first.scalar_subquery().label("name")).cte(recursive=True)
    following = select(first.where(_u.endpoint > steps.c.name).scalar_subquery())
    steps = steps.union_all(following.where(steps.c.name.is_not(None)))
    missed = select(steps.c.name).where(exists().where(t.id == steps.c.name))
    found = (id for query in (*waiting, disabled, missed) for id in connection.scalars(query.limit(most)))
    return list(dict.fromkeys(found))


def last_loss(connection: Connection, name: str) -> str | None:
    """Why the latest of an endpoint's failures that still count was not sent."""
    failed = select(_u.detail).where(_u.endpoint == name, _u.state == "failed", _u.counts.is_not(None))
    detail: str | None = connection.scalar(failed.order_by(_u.finished_at.desc()).limit(1))
    return detail


def tenants_wait(connection: Connection) -> bool:
    """Whether a tenant has a pending delivery that is not held."""
    return connection.scalar(_TENANTS_WAIT.limit(1)) is not None


def tenants_lack_key(connection: Connection) -> bool:
    theirs = exists().where(tenant_endpoints.c.id == holds.c.endpoint)
    return connection.scalar(select(holds.c.seq).where(theirs).limit(1)) is not None


def some_of_tenants(connection: Connection, most: int) -> set[str]:
    """Their oldest and their newest endpoint, and some that have a backlog."""
    id = tenant_endpoints.c.id
    queries = (
        select(id).order_by(id).limit(1),
        select(id).order_by(id.desc()).limit(1),
        _TENANTS_WAIT.limit(most),
    )
    return {each for query in queries for each in connection.scalars(query)}


def has_only_own_events(connection: Connection, name: str) -> bool:
    """Whether an endpoint has a backlog, and nothing but webhookd's own events are in it."""
    first = select(_q.seq).where(_pending).limit(1)
    others = first.join(deliveries, deliveries.c.seq == _q.seq).where(
        ~deliveries.c.event.startswith(OWN_PREFIX)
    )
    return not connection.scalar(others, {"name": name}) and bool(connection.scalar(first, {"name": name}))


def told(connection: Connection, now: float) -> dict[str, str]:
    """The trouble that subscribers last heard of, by endpoint. It is forgotten, and told again, in a week."""
    ours = memo_table.c.key.between(_TOLD, _TOLD + "g") & (memo_table.c.expires_at > now)
    pairs = (value.partition(" ") for value in connection.scalars(select(memo_table.c.value).where(ours)))
    return {name: kind for kind, _, name in pairs}


def note_told(connection: Connection, name: str, kind: str | None, now: float) -> None:
    """With no `kind`, they have heard that the trouble is over."""
    key = _TOLD + memos.key("health", name)
    if kind:
        memos.remember(connection, {key: f"{kind} {name}"}, now)
    else:
        connection.execute(delete(memo_table).where(memo_table.c.key == key))
