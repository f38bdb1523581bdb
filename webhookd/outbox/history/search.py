"""Reading the delivery log. Every list is served from an index, so its cost does not grow with the log.

The exception is a wildcard for the event, which is tried on each row that the rest of the filter leaves.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Select,
    asc,
    case,
    desc,
    exists,
    false,
    func,
    or_,
    select,
    update,
)

from webhookd.outbox.database.dialect import among, is_sqlite, last_seq
from webhookd.outbox.history import tallies
from webhookd.outbox.queue.enqueue import concealed
from webhookd.outbox.schema import (
    BLOCKED,
    READY,
    STATES,
    State,
    alerts,
    arrivals,
    attempts,
    deliveries,
    endpoints,
    events,
    holds,
    instance,
    queue,
    skips,
    tenant_endpoints,
    unsent,
)

Choice = str | tuple[str, ...] | None  # one value, any of several, or any at all

_CLOCK_SLACK = 1000  # rows; `created_at` and `seq` can disagree where transactions overlap
_FEW = 2000
_LONGEST_PATTERN = 1000  # longer than any name; SQLite refuses a very long one
_FEW_ENDPOINTS = 50
ID_PREFIX = re.compile(r"[0-9a-f]{4,32}")

_d, _q, _u, _a = deliveries.c, queue.c, unsent.c, attempts.c
_DISABLED = select(tenant_endpoints.c.id).where(tenant_endpoints.c.disabled.is_not(None))
_PAUSED = select(endpoints.c.name).where(endpoints.c.paused.is_not(None), endpoints.c.paused_until.is_(None))
STATE = case((_q.seq.is_not(None), "pending"), else_=func.coalesce(_u.state, "delivered"))
WITH_STATE = deliveries.outerjoin(queue, _q.seq == _d.seq).outerjoin(unsent, _u.seq == _d.seq)
_earlier = attempts.alias()
_last_number = select(func.max(_earlier.c.number)).where(_earlier.c.delivery_seq == _d.seq).scalar_subquery()
_other = queue.alias()


def _ahead(phase: int, *tests: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().where(
        _other.c.endpoint == _q.endpoint, _other.c.lane == _q.lane, _other.c.phase == phase, *tests
    )


_ROWS = (
    select(
        deliveries,
        STATE.label("state"),
        func.coalesce(_a.number, 0).label("attempts"),
        _a.status.label("last_status"),
        func.coalesce(_u.detail, holds.c.reason, _a.detail).label("detail"),
        func.coalesce(_u.finished_at, _a.delivered_at).label("finished_at"),
        (_u.state.in_(("failed", "expired")) & _u.counts.is_(None)).label("dismissed"),
        _u.copied,
        func.coalesce(_q.batch, _a.batch).label("batch"),
        _q.batch.label("next_batch"),  # One that was replayed is in none yet, though its last attempt was.
        *_q["phase", "due_at"],
        alerts.c.timer,
        # The first of a lane is blocked too, until a worker has seen it arrive.
        (_ahead(READY) | _ahead(BLOCKED, _other.c.seq < _q.seq)).label("behind"),
    )
    .select_from(WITH_STATE)
    .outerjoin(attempts, (_a.delivery_seq == _d.seq) & (_a.number == _last_number))
    .outerjoin(alerts, alerts.c.seq == _d.seq)
    .outerjoin(holds, holds.c.seq == _d.seq)
    .where(among(_d.seq, "seqs"))
)


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """Which deliveries. Every part that is given must match."""

    ids: tuple[str, ...] = ()
    id_prefix: str | None = None
    event_id: Choice = None  # the sender's own id for the event
    named: str | None = None  # a session, a sender's id or the start of a delivery's id: any of them
    tenant: str | None = None
    endpoint: Choice = None
    state: State | tuple[State, ...] | None = None
    event: Choice = None  # `*` stands for any text
    session: Choice = None
    since: float | None = None  # accepted at or after
    delivered_since: float | None = None  # at most a day ago
    of_tenants: bool | None = None  # True for only those of some tenant, and False for only the operator's
    held_at: tuple[str, ...] | None = None  # only held ones, given the endpoints that the config holds
    unsent: bool = False  # only those that failed or expired, and were not dismissed
    not_copied: bool = False  # without the unsent ones that were replayed under a new id
    not_deleted: bool = False  # without those whose endpoint a tenant has deleted

    @property
    def is_narrow(self) -> bool:
        """Whether it names so few deliveries that sorting them is cheap. Many tenants may share a session."""
        one_session = self.session is not None and self.tenant is None
        return one_session or bool(self.ids) or self.id_prefix is not None or self.event_id is not None


def find(
    connection: Connection,
    wanted: Filter,
    limit: int,
    *,
    before: int | None = None,
    after: int | None = None,
) -> Sequence[Any]:
    """Deliveries with their states: the newest first, or the oldest first from `after`."""
    direction, seqs = desc if after is None else asc, list[int]()
    for query, by in _queries(connection, wanted):
        bounds = [*([by[-1] < before] if before is not None else []), *([by[-1] > after] if after else [])]
        seqs += connection.scalars(query.where(*bounds).order_by(*map(direction, by)).limit(limit))
    rows = connection.execute(_ROWS, {"seqs": sorted(set(seqs), reverse=after is None)[:limit]}).all()
    return sorted(rows, key=lambda row: row.seq, reverse=after is None)


def matching(connection: Connection, wanted: Filter) -> list[int]:
    """In parts, since a backlog can be more than one statement has time to list."""
    seqs: set[int] = set()
    for query, by in _queries(connection, wanted):
        part, last = query.order_by(*by).limit(10 * _FEW), 0
        while found := connection.scalars(part.where(by[-1] > last)).all():
            seqs.update(found)
            last = found[-1]
    return sorted(seqs)


def count_pending(connection: Connection, names: Sequence[str] | None = None) -> int:
    """For the named endpoints, or else for all."""
    chosen = [] if names is None else [among(_q.endpoint, "names")]
    return connection.execute(
        select(func.count()).select_from(queue).where(*chosen), {"names": names}
    ).scalar_one()


def _queries(connection: Connection, wanted: Filter) -> Iterator[tuple[Select[Any], list[Column[Any]]]]:
    """Queries for `seq` that together find the deliveries, each with the columns that it is sorted by.

    An index gives rows in order only once all its leading columns are fixed, so each run is read apart.
    """
    if wanted.named is not None:
        for meaning in meanings_of(wanted.named):
            yield from _queries(connection, replace(wanted, named=None, **meaning))
        return
    states: tuple[str, ...] = _values(wanted.state)
    if wanted.held_at is not None:
        states = ("pending",)
    elif wanted.unsent:
        states = tuple(state for state in states or STATES if state in ("failed", "expired"))
        if not states:
            return
    if states == ("pending",):  # Deleting an endpoint cancels its backlog, and a copy ends the original.
        wanted = replace(wanted, not_deleted=False, not_copied=False)
    rest = list(_other_tests(connection, wanted))
    if any("*" in name for name in _values(wanted.event)):
        rest.append(_fits(connection, _d.event + "", wanted.event))
        wanted = replace(wanted, event=None)
    if wanted.is_narrow:
        in_state = [or_(*(_is_in(state, wanted) for state in states))] if states else []
        yield select(_d.seq).where(*_label_tests(wanted, "session_id"), *in_state, *rest), [_d.seq]
        return
    names = _values(wanted.endpoint) or (_few_own(connection) if wanted.of_tenants is False else ())
    if (
        names and wanted.delivered_since is not None
    ):  # This spares reading the past of those that got nothing.
        first = tallies.hour_of(wanted.delivered_since)
        counted = tallies.between(connection, first, first + 24, names)
        if not (names := tuple(name for name in counted if tallies.delivered(counted[name].values()))):
            return
    for state, event, name in product(states or (None,), _values(wanted.event) or (None,), names or (None,)):
        part = replace(wanted, event=event, endpoint=name)
        if state is None or state == "delivered":
            yield _from_the_log(part, state, rest)
            continue
        sides = list(_sides(connection, part, state))
        if event and _is_rarer(connection, event, [side for side, _ in sides]):
            yield _from_the_log(part, state, rest)
            continue
        if state == "pending" and (part.tenant is None or name is None):
            part = replace(part, endpoint=None, tenant=None)  # The queue alone has settled these.
        tests = [*_label_tests(part, None), *rest]
        for side, by in sides:
            yield side.where(exists().where(_d.seq == by[-1], *tests)) if tests else side, by


def meanings_of(text: str) -> list[dict[str, Any]]:
    """What text in a search box may be, as the parts of a filter."""
    as_id = [{"id_prefix": text.lower()}] if ID_PREFIX.fullmatch(text.lower()) else []
    return [{"session": text}, {"event_id": text}, *as_id]


def _few_own(connection: Connection) -> tuple[str, ...]:
    """The operator's endpoints, if they are few. Their indexes spare a walk through all tenants' rows."""
    known = select(endpoints.c.name).where(endpoints.c.tenant.is_(None))
    new = select(arrivals.c.endpoint).where(arrivals.c.tenant.is_(None))
    names = connection.scalars(known.union(new).limit(_FEW_ENDPOINTS)).all()
    return tuple(names) if len(names) < _FEW_ENDPOINTS else ()


def _is_rarer(connection: Connection, event: str, sides: list[Select[Any]]) -> bool:
    """Whether the event's index is the better way in. It counts no further than it must to tell."""
    of_event = select(_d.seq).where(one_of(_d.event, event))
    for count in (10, _FEW):
        if not any(connection.scalar(side.offset(count).limit(1)) for side in sides):
            return False
        if not connection.scalar(of_event.offset(count).limit(1)):
            break
    return True


def _from_the_log(
    wanted: Filter, state: str | None, rest: list[Any]
) -> tuple[Select[Any], list[Column[Any]]]:
    """By the index that leads to the fewest rows."""
    given = (("tenant", wanted.tenant), ("event", wanted.event), ("endpoint", wanted.endpoint))
    index = next((name for name, value in given if value is not None), None)
    if index == "tenant" and wanted.endpoint is not None:
        index = "endpoint"
    tests = [*_label_tests(wanted, index), *rest, *([_is_in(state, wanted)] if state else [])]
    if state == "delivered":  # This steps over a backlog that nothing has been tried of.
        tests.append(_d.seq <= select(func.max(_earlier.c.delivery_seq)).scalar_subquery())
    return select(_d.seq).where(*tests), [_d[index], _d.seq] if index else [_d.seq]


def _sides(
    connection: Connection, wanted: Filter, state: str
) -> Iterator[tuple[Select[Any], list[Column[Any]]]]:
    """Queries of the queue or of the unsent deliveries, for as much of a filter as those tables know."""
    if state != "pending":
        tests = [_leading(_u.state, state), *([_u.counts.is_not(None)] if wanted.unsent else [])]
        by = [_u.state, _u.seq]
        for column, value in ((_u.endpoint, wanted.endpoint), (_u.tenant, wanted.tenant)):
            if value is not None and len(by) == 2:
                tests, by = [*tests, _leading(column, value)], [column, *by]
        yield select(_u.seq).where(*tests), by
        return
    names = _values(wanted.endpoint)
    if not names and wanted.tenant is not None:
        theirs = (
            select(table.c[key]).where(one_of(table.c.tenant, wanted.tenant))
            for table, key in ((endpoints, "name"), (tenant_endpoints, "id"))
        )
        names = tuple({name for query in theirs for name in connection.scalars(query)})
    elif not names:
        yield select(_q.seq), [_q.seq]
    for name in names:
        yield select(_q.seq).where(_leading(_q.endpoint, name)), [_q.endpoint, _q.seq]


def _is_in(state: str, wanted: Filter) -> ColumnElement[bool]:
    if state == "pending":
        return exists().where(_q.seq == _d.seq)
    if state == "delivered":
        return exists().where(_a.delivery_seq == _d.seq, _a.delivered_at.is_not(None))
    counts = [_u.counts.is_not(None)] if wanted.unsent else []
    return exists().where(_u.seq == _d.seq, _u.state + "" == state, *counts)


def _label_tests(wanted: Filter, index: str | None) -> Iterator[ColumnElement[bool]]:
    """Adding empty text to a column keeps the planner off its index."""
    for column, value in (
        (_d.tenant, wanted.tenant),
        (_d.endpoint, wanted.endpoint),
        (_d.event, wanted.event),
        (_d.session_id, wanted.session),
    ):
        if value is not None:
            indexed = column.name == index and not (index == "session_id" and wanted.tenant is not None)
            yield _leading(column, value) if indexed else one_of(column + "", value)


def _leading(column: Column[str], choice: Choice) -> ColumnElement[bool]:
    """A test of an index's first column, by which the query is then sorted too.

    PostgreSQL would look for an endpoint's newest deliveries among everyone's. Naming the value twice hides
    from it that there is just one, so that only this index gives the order.
    """
    return column.in_([_storable(value) for value in _values(choice)] * 2)


def _other_tests(connection: Connection, wanted: Filter) -> Iterator[ColumnElement[bool]]:
    if wanted.of_tenants is not None:
        yield (_d.tenant + "").is_not(None) if wanted.of_tenants else _d.tenant.is_(None)
    if wanted.ids:
        yield _d.id.in_(wanted.ids)
    if wanted.id_prefix is not None:
        yield _d.id.between(wanted.id_prefix, wanted.id_prefix.ljust(32, "f"))
    if wanted.event_id is not None:
        yield _d.event_seq.in_(select(events.c.seq).where(_has_id(events.c.event_id, wanted.event_id)))
    if wanted.not_copied:
        own = unsent.alias()
        yield ~exists().where(own.c.seq == _d.seq, own.c.copied)
    if wanted.delivered_since is not None:
        lately = select(_earlier.c.delivery_seq).where(_earlier.c.delivered_at >= wanted.delivered_since)
        few = connection.scalars(lately.limit(_FEW)).all()
        yield _d.seq.in_(few) if len(few) < _FEW else lately.where(_earlier.c.delivery_seq == _d.seq).exists()
    if wanted.held_at is not None:
        yield _held(connection, wanted.held_at)
    if wanted.not_deleted:
        yield _d.tenant.is_(None) | exists().where(tenant_endpoints.c.id == _d.endpoint)
    if wanted.since is not None:
        early = (
            select(_d.seq).where(_d.created_at >= wanted.since).order_by(_d.created_at).limit(_CLOCK_SLACK)
        )
        first = connection.scalar(select(func.min(early.subquery().c.seq)))
        # Adding zero keeps the planner off this column's index, which would mean a sort.
        yield false() if first is None else (_d.seq >= first) & (_d.created_at + 0 >= wanted.since)


def _held(connection: Connection, names: tuple[str, ...]) -> ColumnElement[bool]:
    """A few held deliveries are quickest to list, and many are soon met by going through the pending ones."""
    by_endpoint = (names, _PAUSED, _DISABLED)
    lists = [*(select(_q.seq).where(_q.endpoint.in_(each)) for each in by_endpoint), select(holds.c.seq)]
    few = [seq for query in lists for seq in connection.scalars(query.limit(_FEW))]
    if len(few) < _FEW:
        return _d.seq.in_(few)
    return or_(*((_d.endpoint + "").in_(each) for each in by_endpoint), exists().where(holds.c.seq == _d.seq))


def _has_id(column: ColumnElement[str], ids: Choice) -> ColumnElement[bool]:
    """Whether or not the outbox was encrypted when the event came."""
    return one_of(column, (*_values(ids), *map(concealed, _values(ids))))


def one_of(column: ColumnElement[str], choice: Choice) -> ColumnElement[bool]:
    return column.in_([_storable(value) for value in _values(choice)])


def _fits(connection: Connection, column: ColumnElement[str], patterns: Choice) -> ColumnElement[bool]:
    """Only `*` is special. SQLite's LIKE would ignore case."""

    def fits(pattern: str) -> ColumnElement[bool]:
        if is_sqlite(connection):
            return column.bool_op("GLOB")(re.sub(r"[?[]", r"[\g<0>]", pattern))
        return column.like(re.sub(r"[%_/]", r"/\g<0>", pattern).replace("*", "%"), escape="/")

    return or_(
        false(), *(fits(_storable(each)) for each in _values(patterns) if len(each) <= _LONGEST_PATTERN)
    )


def _storable(value: str) -> str:
    """No stored label holds a NUL or a lone surrogate, and the drivers refuse to send them."""
    return value.encode(errors="replace").decode().replace("\0", "\ufffd")


def _values(choice: Choice) -> tuple[str, ...]:
    return (choice,) if isinstance(choice, str) else tuple(dict.fromkeys(choice or ()))


def skipped(connection: Connection, wanted: Filter, limit: int, before: int | None) -> Sequence[Any]:
    s = skips.c
    pairs = (
        (s.tenant, wanted.tenant),
        (s.endpoint, wanted.endpoint),
        (s.session_id, wanted.session),
    )
    tests = [one_of(column, value) for column, value in pairs if value is not None]
    if wanted.event is not None:
        tests.append(_fits(connection, s.event, wanted.event))
    if wanted.event_id is not None:
        tests.append(_has_id(s.event_id, wanted.event_id))
    if wanted.named is not None:
        tests.append(one_of(s.session_id, wanted.named) | _has_id(s.event_id, wanted.named))
    if wanted.of_tenants is not None:
        tests.append(s.tenant.is_not(None) if wanted.of_tenants else s.tenant.is_(None))
    if wanted.since is not None:
        tests.append(s.skipped_at >= wanted.since)
    if before is not None:
        tests.append(s.seq < before)
    return connection.execute(select(skips).where(*tests).order_by(s.seq.desc()).limit(limit)).all()


def count_delivered(connection: Connection, since: float, event: str | None = None) -> int:
    tests = [] if event is None else [exists().where(_d.seq == _a.delivery_seq, one_of(_d.event + "", event))]
    return connection.execute(select(func.count()).where(_a.delivered_at >= since, *tests)).scalar_one()


def count_unsent(connection: Connection, state: State, since: float) -> tuple[int, int]:
    """How many ended so from `since` on, and how many of those were tenants'."""
    query = select(func.count(), func.count(_u.tenant)).where(_u.state == state, _u.finished_at >= since)
    total, of_tenants = connection.execute(query).one()
    return total, of_tenants


def events_stored(connection: Connection) -> int:
    """Over the outbox's life. On PostgreSQL this includes those whose transaction rolled back."""
    return last_seq(connection, events)


def mark_flushed(connection: Connection, now: float) -> float:
    """Note a flush, and return the time of the one before."""
    last: float = connection.execute(select(instance.c.flushed_at).with_for_update()).scalar_one()
    connection.execute(update(instance).values(flushed_at=now))
    return last
