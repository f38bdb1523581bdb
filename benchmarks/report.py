"""What a benchmark measured, whether that meets its target, and how it is printed."""

import math
import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


@dataclass(frozen=True)
class Row:
    """One quantity, measured once per run. Its median is judged against the bounds that are set."""

    name: str
    samples: Sequence[float]
    unit: str = ""  # such as "/s", "ms", "MB", "x" or "%"
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @property
    def value(self) -> float:
        return statistics.median(self.samples)

    @property
    def holds(self) -> bool | None:
        """None for a row that has no target."""
        if self.at_least is None and self.at_most is None:
            return None
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    @property
    def target(self) -> str:
        bounds = ((">=", self.at_least), ("<=", self.at_most))
        return ", ".join(f"{sign} {number(bound)}" for sign, bound in bounds if bound is not None)

    @property
    def spread(self) -> str:
        return f"{number(min(self.samples))}-{number(max(self.samples))}" if len(self.samples) > 1 else ""

    @property
    def verdict(self) -> str:
        return {True: "holds", False: "MISSED", None: ""}[self.holds]


@dataclass(frozen=True)
class Effort:
    """How much work to do. Only figures taken at the defaults are fit to publish."""

    scale: float = 1.0
    runs: int = 3
    databases: Sequence[str] = tuple(DATABASES)

    def count(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))


def ratios(these: Iterable[float], those: Iterable[float]) -> list[float]:
    """Run by run, so that a slow minute of the machine touches both sides."""
    return [this / that for this, that in zip(these, those, strict=True)]


def percentile(values: Iterable[float], percent: float) -> float:
    """By nearest rank, so the result is a value that was measured."""
    ordered = sorted(values)
    return ordered[max(math.ceil(len(ordered) * percent / 100), 1) - 1]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def progress(text: str) -> None:
    """Say what is going on, on a line that the next one replaces."""
    if sys.stderr.isatty():
        print(f"\x1b[K{text}", end="\r", file=sys.stderr, flush=True)


def show(row: Row) -> None:
    progress("")
    value = f"{number(row.value)} {row.unit}".replace(" /", "/")
    line = f"{row.name:<62} {value:>12}  {row.spread:<15} {row.target:<9} {row.verdict:<6}  {row.note}"
    print(line.rstrip(), flush=True)


def show_heading() -> None:
    print(f"{'':<62} {'median':>12}  {'spread':<15} target", flush=True)
