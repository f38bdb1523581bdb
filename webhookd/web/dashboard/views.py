"""What is read for the pages that the dashboard and the portal both have, with their chart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from webhookd.instance import Instance
from webhookd.operations import figures, log, repairs, status
from webhookd.operations.figures import Counts
from webhookd.outcome import Result

PAGE = 50
LATEST = 8


def tenant(instance: Instance, id: str) -> dict[str, Any]:
    listed = status.of_tenant(instance, id)
    day, days = figures.last_day_of(instance, [row.name for row in listed])
    return {
        "listed": listed,
        "day": Chart.of(day),
        "days": {name: Chart.of(hours) for name, hours in days.items()},
        "latest": log.deliveries(instance, log.Filter(tenant=id), LATEST),
    }


def endpoint(instance: Instance, name: str, tenant: str | None = None) -> dict[str, Any]:
    """With `tenant`, it is what that tenant may see."""
    row, findings = status.of_endpoint(instance, name, tenant)
    day, _ = figures.last_day_of(instance, [name])
    return {
        "endpoint": row,
        "findings": findings,
        "pause_mark": repairs.pause_mark(row.paused_at),
        "day": Chart.of(day),
        "latest": log.deliveries(instance, log.Filter(endpoint=name, tenant=tenant), LATEST),
    }


def tenants_event_names(events: Sequence[str]) -> list[str]:
    """Names to offer for a test. In a tenant's `events` only `*` is a wildcard, and it becomes `test`."""
    return [event.replace("*", "test") for event in events]


_THINNEST = 5.0  # percent of the height: one failure among thousands must still show


class Bar(NamedTuple):
    delivered: int
    retried: int  # attempts that did not succeed, and were not the last
    failed: int


class Block(NamedTuple):
    tone: str
    top: float  # in percent of the chart's height, as is `height`
    height: float


@dataclass(frozen=True)
class Chart:
    """The last day as stacked bars, one for each hour."""

    bars: list[Bar]  # oldest first
    delivered: int  # without those that have been replayed since, as the log lists them

    @classmethod
    def of(cls, day: list[Counts]) -> "Chart":
        delivered = sum(hour.ended.get("delivered", 0) - hour.ended.get("reopened", 0) for hour in day)
        return cls([_bar(hour) for hour in day], delivered)

    @property
    def total(self) -> Bar:
        return Bar(*map(sum, zip(*self.bars, strict=True)))

    @property
    def peak(self) -> int:
        return max(map(sum, self.bars), default=0)

    def blocks(self, bar: Bar) -> Iterator[Block]:
        top, scale = 100.0, (100 - 2 * _THINNEST) / (self.peak or 1)
        for tone, count in zip(("good", "warn", "bad"), bar, strict=True):
            if count:
                height = max(count * scale, _THINNEST)
                top -= height
                yield Block(tone, round(top, 1), round(height, 1))


def _bar(hour: Counts) -> Bar:
    failed = hour.ended.get("failed", 0)
    unsuccessful = sum(count for result, count in hour.attempts.items() if result != Result.DELIVERED)
    return Bar(hour.ended.get("delivered", 0), max(unsuccessful - failed, 0), failed)
