"""Running counts per endpoint, by hour and in total. Tenants' endpoints have no metrics, and so no totals."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import Connection, delete, select, tuple_

from webhookd.outbox.database.dialect import among, insert_rows
from webhookd.outbox.schema import endpoints, tallies

ByEndpoint = Mapping[str, Mapping[str, float]]

# The histograms' upper bounds, in seconds. Counts are stored by position, so these must not change.
BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 600.0, 3600.0, 86400.0)
REOPENED = "ended:reopened"
_HOURS_KEPT = 48
_ADD = f"ON CONFLICT (hour, endpoint, name) DO UPDATE SET value = {tallies.name}.value + excluded.value"


def hour_of(moment: float) -> int:
    return int(moment // 3600)


def day_began(now: float) -> float:
    """The last day is this hour and the 23 before it."""
    return (hour_of(now) - 23) * 3600.0


def histogram(name: str, values: Sequence[float]) -> dict[str, float]:
    buckets = Counter([bisect_left(BOUNDS, value) for value in values])
    return {f"{name}:{place}": count for place, count in buckets.items()} | {f"{name}:sum": sum(values)}


def add(
    connection: Connection, now: float, counts: ByEndpoint, own: Collection[str], totals_only: ByEndpoint
) -> None:
    """`own` has those of the endpoints that are the operator's."""
    lifetime = {name: counts[name] for name in own}
    rows = [
        (hour, endpoint, name, float(value))
        for hour, group in ((0, lifetime), (0, totals_only), (hour_of(now), counts))
        for endpoint, values in group.items()
        for name, value in values.items()
        if value
    ]
    # Only whoever holds an endpoint's lock writes its rows, so no two writers can deadlock.
    insert_rows(connection, tallies, "hour endpoint name value", rows, then=_ADD)


def note_reopened(connection: Connection, counts: Mapping[tuple[int, str], int]) -> None:
    """So many that were delivered in an hour, to an endpoint, have been replayed and are pending again."""
    rows = [(hour, endpoint, REOPENED, float(count)) for (hour, endpoint), count in counts.items()]
    insert_rows(connection, tallies, "hour endpoint name value", rows, then=_ADD)


def delivered(hours: Iterable[Mapping[str, float]]) -> int:
    """How many were delivered in these hours, and have not been replayed since."""
    return int(sum(hour.get("ended:delivered", 0) - hour.get(REOPENED, 0) for hour in hours))


def between(
    connection: Connection, first: int, last: int, names: Collection[str] | None = None
) -> dict[str, dict[int, dict[str, float]]]:
    """Counts by endpoint, hour and name: of the named endpoints, or else of all the operator's."""
    if names is None:
        names = connection.scalars(select(endpoints.c.name).where(endpoints.c.tenant.is_(None))).all()
    found: dict[str, dict[int, dict[str, float]]] = {}
    chosen = select(tallies).where(among(tallies.c.hour, "hours"), among(tallies.c.endpoint, "names"))
    rows = connection.execute(chosen, {"hours": range(first, last + 1), "names": names})
    for hour, endpoint, name, value in rows.all():
        found.setdefault(endpoint, {}).setdefault(hour, {})[name] = value
    return found


def forget(connection: Connection, names: Collection[str], now: float) -> None:
    hours = range(hour_of(now) - 2 * _HOURS_KEPT, hour_of(now) + 2)
    theirs = among(tallies.c.hour, "hours") & among(tallies.c.endpoint, "names")
    connection.execute(delete(tallies).where(theirs), {"hours": hours, "names": names})


def forget_old(connection: Connection, now: float, limit: int) -> int:
    key = tuple_(*tallies.primary_key)
    old = select(*tallies.primary_key).where(tallies.c.hour.between(1, hour_of(now) - _HOURS_KEPT))
    return connection.execute(delete(tallies).where(key.in_(old.limit(limit)))).rowcount
