"""An endpoint's running state. Its row is the lock on its part of the queue, and says when it is next due."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Final

import msgspec
from sqlalchemy import Connection, bindparam, delete, exists, select, union, union_all

from webhookd import policy
from webhookd.config.model import Endpoint
from webhookd.outbox.database.dialect import among, insert_rows, read_plain, update_rows
from webhookd.outbox.schema import AT_ONCE, arrivals, endpoints, queue
from webhookd.policy import Health

PAUSED_BY_HAND = "paused by hand"
NO_LANE: Final = -1  # In a lease, this stands for the deliveries that have none.

# An endpoint's standing. Those that may hang get only a part of a worker's senders.
ANSWERING, UNTRIED, FAILING = STANDINGS = range(3)
_ANSWERING_FOR = 60.0  # seconds after a success


class Lease(msgspec.Struct, gc=False):
    """A worker's hold on the deliveries that one claim gave it. A result counts only while this lasts."""

    token: int
    worker: int
    until: float
    senders: int  # how much of the endpoint's `concurrency` it may use
    lanes: dict[int, list[int]]  # the deliveries whose results are not yet recorded


class Version(msgspec.Struct, array_like=True):
    """A form that a config's entry has had."""

    fingerprint: str
    modified_at: float  # its file's time, which a copy on another machine keeps; 0 with no file
    since: float  # when it was written, by the outbox's clock


class EndpointState(msgspec.Struct, omit_defaults=True):
    name: str
    tenant: str | None = None
    due_at: float | None = None  # None while it has nothing to claim until somebody acts
    backlog: int = 0  # bytes, without the arrivals that no worker has seen yet
    stopped: bool = False  # It collects no new deliveries, as its backlog takes too much of the outbox.
    leases: list[Lease] = []
    cancelled: dict[int, str] = {}  # why, for each delivery that was cancelled while a worker had it

    fingerprint: str | None = None  # of the entry that is in force; None for a tenant's that was deleted
    versions: list[Version] = []  # the one in force is the last
    followers: list[int] = []  # the workers that have the entry in force
    ordering: str | None = None  # the `order` and the size of batch that its rows in the queue follow
    reorder_after: int | None = None  # how far they have been moved to a new `ordering`, until all are

    paused: str | None = None
    paused_at: float | None = None  # It tells one pause from the next.
    paused_until: float | None = None  # when a pause by hand ends by itself
    held_since: float | None = None  # since when nothing can be sent until a person acts
    gateway: bool = False
    rest_until: float = 0.0  # Retry-After
    next_start: float = 0.0  # rate_limit
    pace: float | None = None  # seconds that its recent requests took
    last_success_at: float | None = None
    last_error: str | None = None
    health: Health = Health()
    streak: policy.Streak | None = None  # Only a tenant's endpoint has one.
    # Failures before this time were the endpoint's fault, and do not count toward `order_timeout`.
    excused_at: float = 0.0
    afresh_awake: float = 0.0  # Nor does time before this count toward `give_up_after`.
    hurried_to: int = 0  # A person asked for this delivery, so no batch up to it waits to be filled.
    wants_probe: bool = False  # Some delivery keeps failing, and has none behind it to try in its place.

    @property
    def opens_at(self) -> float:
        """No attempt starts before this."""
        return max(self.rest_until, self.next_start, self.health.probe_at)

    @property
    def deleted(self) -> bool:
        return self.tenant is not None and self.fingerprint is None

    def is_paused(self, now: float) -> bool:
        """A timed pause is over at its time, even before a worker has lifted it."""
        return bool(self.paused) and (self.paused_until is None or self.paused_until > now)

    def standing(self, now: float) -> int:
        if self.health.failures:
            return FAILING
        return ANSWERING if now - (self.last_success_at or 0) < _ANSWERING_FOR else UNTRIED

    def outdates(self, endpoint: Endpoint) -> bool:
        """Whether another form of the entry is in force, or a tenant has changed or deleted the endpoint."""
        return endpoint.fingerprint != self.fingerprint

    def opens_at_for(self, endpoint: Endpoint, now: float) -> float:
        """The same as `opens_at`, with the entry's quiet hours."""
        return max(self.opens_at, policy.quiet_until(endpoint, now) or 0)

    def claimable_at(self, first_due: float) -> float:
        """A probe does not wait for any delivery's own backoff."""
        return self.opens_at if self.health.down else max(self.opens_at, first_due)

    def look_again(self, at: float = AT_ONCE) -> None:
        """Have a worker see by then whether there is anything to claim."""
        self.due_at = at if self.due_at is None else min(self.due_at, at)

    def leased(self, after: float = -1.0) -> set[int]:
        """The deliveries that workers have, under leases that last past that time."""
        lanes = (lease.lanes.values() for lease in self.leases if lease.until > after)
        return {seq for each in lanes for seqs in each for seq in seqs}

    def leased_lanes(self) -> set[int]:
        return {lane for lease in self.leases for lane in lease.lanes}

    def release(self, seqs: Collection[int]) -> None:
        """Take deliveries out of their leases. `seqs` should be a set."""
        for lease in self.leases:
            left = ((lane, [seq for seq in own if seq not in seqs]) for lane, own in lease.lanes.items())
            lease.lanes = {lane: own for lane, own in left if own}
        self.leases = [lease for lease in self.leases if lease.lanes]


States = dict[str, EndpointState]

_e = endpoints.c
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(EndpointState).decode
_COLUMNS = " ".join(_e.keys())
_NAMED = select(_e.state).where(among(_e.name, "names"))
_LOCK = _NAMED.order_by(_e.name).with_for_update()
_OWN = select(_e.state).where(_e.tenant.is_(None))
may_serve = ~among(_e.name, "passed_over") & (_e.tenant.is_(None) | ~among(_e.tenant, "busy_tenants"))
_NAMED_AND_DUE = union_all(
    select(_NAMED.with_for_update(skip_locked=True).subquery()),
    *(
        select(
            select(_e.state)
            .where(_e.standing == standing, _e.due_at <= bindparam("now"), may_serve)
            .order_by(_e.due_at)
            .limit(bindparam(f"most{standing}"))
            .with_for_update(skip_locked=True)
            .subquery()
        )
        for standing in STANDINGS
    ),
)
_OWN_WITH_BACKLOG = union(
    *(
        select(names.c.name).where(exists().where(queue.c.endpoint == names.c.name))
        for names in (
            select(_e.name).where(_e.tenant.is_(None)).subquery(),
            select(arrivals.c.endpoint.label("name"))
            .where(arrivals.c.tenant.is_(None))
            .distinct()
            .subquery(),
        )
    )
)


def lock(connection: Connection, owners: Mapping[str, str | None]) -> States:
    """Lock endpoints until the transaction ends, always in one order. `owners` has the tenant of each."""
    locked = _states(connection.scalars(_LOCK, {"names": owners}))
    if missing := owners.keys() - locked.keys():
        create(connection, {name: owners[name] for name in missing})
        locked |= _states(connection.scalars(_LOCK, {"names": missing}))
    return locked


def lock_known(connection: Connection, names: Collection[str]) -> States:
    return _states(connection.scalars(_LOCK, {"names": names}))


def lock_free(connection: Connection, names: Collection[str]) -> States:
    """Lock those of these endpoints that nobody else has locked."""
    return _states(connection.scalars(_NAMED.with_for_update(skip_locked=True), {"names": names}))


def lock_due(
    connection: Connection,
    names: Collection[str],
    most: Sequence[int],
    now: float,
    passed_over: Collection[str] = (),
    busy_tenants: Collection[str] = (),
) -> States:
    """Lock the named endpoints, and so many of each standing that have been due longest. It never waits."""
    values = {"names": names, "now": now, "passed_over": passed_over, "busy_tenants": busy_tenants}
    values |= {f"most{standing}": count for standing, count in enumerate(most)}
    return _states(row[0] for row in read_plain(connection, _NAMED_AND_DUE, values))


def create(connection: Connection, owners: Mapping[str, str | None]) -> None:
    """Give a row to those that have none. It would wait for whoever is changing one that exists."""
    missing = owners.keys() - states(connection, owners).keys()
    rows = [_row(EndpointState(name, owners[name]), 0.0) for name in sorted(missing)]
    insert_rows(connection, endpoints, _COLUMNS, rows, then="ON CONFLICT DO NOTHING")


def save(connection: Connection, locked: Iterable[EndpointState], now: float) -> None:
    """The row of an endpoint that a tenant has deleted goes once its backlog has."""
    locked = list(locked)
    update_rows(connection, endpoints, _COLUMNS, [_row(state, now) for state in locked])
    if deleted := [state.name for state in locked if state.deleted]:
        empty = ~exists().where(queue.c.endpoint == _e.name)
        connection.execute(delete(endpoints).where(among(_e.name, "names"), empty), {"names": deleted})


def states(connection: Connection, names: Collection[str]) -> States:
    return _states(connection.scalars(_NAMED, {"names": names})) if names else {}


def own(connection: Connection) -> States:
    """Of every endpoint that the operator has had in a config."""
    return _states(connection.scalars(_OWN))


def own_with_backlog(connection: Connection) -> list[str]:
    """The operator's endpoints that have pending deliveries, whether or not they are still in the config."""
    return sorted(connection.scalars(_OWN_WITH_BACKLOG))


def tenants_with_backlog(
    connection: Connection, after: str, most: int, *, stalled: bool = False
) -> list[EndpointState]:
    """A part at a time, in the order of their ids. Arrivals that no worker has seen do not count.

    With `stalled`, only those that are failing, or have nothing to claim until somebody acts.
    """
    theirs = _e.tenant.is_not(None) & (_e.backlog > 0) & (_e.name > after)
    if stalled:
        theirs &= (_e.standing == FAILING) | _e.due_at.is_(None)
    found = connection.scalars(select(_e.state).where(theirs).order_by(_e.name).limit(most))
    return list(_states(found).values())


def gateways(connection: Connection) -> frozenset[str]:
    return frozenset(connection.scalars(select(_e.name).where(_e.tenant.is_(None), _e.gateway)).all())


def whose_pause_ended(connection: Connection, now: float) -> Sequence[str]:
    return connection.scalars(select(_e.name).where(_e.paused.is_not(None), _e.paused_until <= now)).all()


def end_leases(connection: Connection, workers: Collection[int], now: float) -> None:
    """These workers are known to have ended, so nobody need wait for their leases to run out."""
    leased = _states(connection.scalars(select(_e.state).where(_e.due_at.is_not(None), _e.leased)))
    theirs = [name for name, state in leased.items() if any(each.worker in workers for each in state.leases)]
    locked = lock_known(connection, theirs).values()
    for state in locked:
        for lease in state.leases:
            if lease.worker in workers:
                lease.until = 0
        state.look_again()
    save(connection, locked, now)


def follow_clock_back(connection: Connection, step: float, now: float) -> list[str]:
    """The clock has stepped back by `step` seconds, which would make every wait that much longer.

    The times of retries, probes, `Retry-After` and rate limits move with it. An alert, and a batch that waits
    for `batch.at`, do wait that much longer.

    Returns the endpoints that may have deliveries in backoff, and leaves them locked.
    """
    waiting = select(_e.name).where((_e.due_at > now) | _e.tenant.is_(None) | (_e.standing != UNTRIED))
    locked = lock_known(connection, connection.scalars(waiting).all()).values()
    for state in locked:
        if state.opens_at > now:
            state.rest_until, state.next_start = state.rest_until - step, state.next_start - step
            state.health = msgspec.structs.replace(state.health, probe_at=state.health.probe_at - step)
        state.excused_at = min(state.excused_at, now)
        if state.due_at is not None:
            state.look_again()
    save(connection, locked, now)
    return [state.name for state in locked if state.last_error and state.backlog]


def _states(texts: Iterable[str]) -> States:
    return {state.name: state for state in map(_decode, texts)}


def _row(s: EndpointState, now: float) -> tuple[Any, ...]:
    copies = s.tenant, s.standing(now), s.due_at, s.backlog, bool(s.leases), s.gateway, s.stopped
    return s.name, _encode(s).decode(), *copies, s.paused, s.paused_until
