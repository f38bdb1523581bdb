"""Counts for charts and metrics. They come from running tallies, so they outlive the log's retention."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import accumulate

import msgspec

from webhookd.instance import Instance
from webhookd.outbox.history import search, tallies
from webhookd.outbox.history.tallies import BOUNDS


class Counts(msgspec.Struct, frozen=True):
    attempts: dict[str, int]  # by result
    ended: dict[str, int]  # deliveries, by final state


class Histogram(msgspec.Struct, frozen=True):
    buckets: list[tuple[float, int]]  # (upper bound in seconds, how many were at most that); the last is inf
    sum: float


class Totals(Counts, frozen=True):
    duration: Histogram  # of attempts
    latency: Histogram  # from accepted to delivered


def last_day(instance: Instance, names: Collection[str]) -> tuple[list[Counts], dict[str, list[Counts]]]:
    """24 hours, oldest first: of all the operator's endpoints together, and of each of these."""
    last = tallies.hour_of(instance.clock.now())
    own = instance.database.read(lambda connection: tallies.between(connection, last - 23, last))
    return _day(own.values(), last), last_day_of(instance, names)[1]


def last_day_of(instance: Instance, names: Collection[str]) -> tuple[list[Counts], dict[str, list[Counts]]]:
    """The same, of these endpoints together and of each."""
    last = tallies.hour_of(instance.clock.now())
    found = instance.database.read(lambda connection: tallies.between(connection, last - 23, last, names))
    return _day(found.values(), last), {name: _day([found.get(name, {})], last) for name in names}


def day_began(instance: Instance) -> float:
    return tallies.day_began(instance.clock.now())


def totals(instance: Instance) -> dict[str, Totals]:
    """For each of the operator's endpoints, over the outbox's life."""
    found = instance.database.read(lambda connection: tallies.between(connection, 0, 0))
    rows = {name: found.get(name, {}).get(0, {}) for name in [*instance.config.endpoints, *found]}
    return {
        name: Totals(*_counts(row), _histogram(row, "duration"), _histogram(row, "latency"))
        for name, row in rows.items()
    }


def events_stored(instance: Instance) -> int:
    return instance.database.read(search.events_stored)


def _day(endpoints: Iterable[Mapping[int, Mapping[str, float]]], last: int) -> list[Counts]:
    together: dict[int, Counter[str]] = defaultdict(Counter)
    for hours in endpoints:
        for hour, counts in hours.items():
            together[hour].update(counts)
    return [Counts(*_counts(together[hour])) for hour in range(last - 23, last + 1)]


def _counts(row: Mapping[str, float]) -> tuple[dict[str, int], dict[str, int]]:
    def under(prefix: str) -> dict[str, int]:
        return {name.removeprefix(prefix): int(n) for name, n in row.items() if name.startswith(prefix)}

    return under("attempt:"), under("ended:")


def _histogram(row: dict[str, float], name: str) -> Histogram:
    counts = accumulate(int(row.get(f"{name}:{place}", 0)) for place in range(len(BOUNDS) + 1))
    return Histogram(list(zip((*BOUNDS, float("inf")), counts, strict=True)), row.get(f"{name}:sum", 0.0))
