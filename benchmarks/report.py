"""What a benchmark measured, whether that meets its target, and the Markdown table that shows it."""

import math
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}

K = TypeVar("K")
T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    """One quantity, measured once per run. Its median is judged against the bounds that are set."""

    name: str
    samples: Sequence[float]
    unit: str = ""  # such as "/s", "ms", "MB", "x" or "%"
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""
    database: str | None = None  # rows that differ only in this stand side by side
    for_tuning: bool = False  # It stays out of the manual, as ratios do.

    @property
    def is_for_users(self) -> bool:
        return not self.for_tuning and self.unit != "x"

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
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return ", ".join(f"{sign} {self._amount(bound)}" for sign, bound in bounds if bound is not None)

    @property
    def result(self) -> str:
        text = f"**{self._amount(self.value)}**" if self.holds is False else self._amount(self.value)
        if len(self.samples) > 1:
            text += f" ({number(min(self.samples))}\N{EN DASH}{number(max(self.samples))})"
        return f"{text}; {self.note}" if self.note else text

    def _amount(self, value: float) -> str:
        return number(value) + {"": "", "x": "", "/s": "/s", "%": "%"}.get(self.unit, f" {self.unit}")


@dataclass(frozen=True)
class Effort:
    """How much work to do. Only figures taken at the full scale are fit to publish."""

    scale: float = 1.0
    runs: int = 3
    databases: Sequence[str] = tuple(DATABASES)

    def count(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    def in_turn(self, cases: Mapping[K, Callable[[], T]]) -> dict[K, list[T]]:
        """Measure each case once in each run, so that a slow minute of the machine touches them all."""
        found: dict[K, list[T]] = {name: [] for name in cases}
        for run in range(self.runs):
            for name, case in cases.items():
                progress(f"run {run + 1} of {self.runs}: {name}")
                found[name].append(case())
        return found


def ratios(these: Iterable[float], those: Iterable[float]) -> list[float]:
    """Run by run."""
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


def tables(rows: Sequence[Row]) -> str:
    """One table for the rows that name a database, with a column for each, and one for the rest."""
    groups = [row for row in rows if row.database], [row for row in rows if not row.database]
    return "\n\n".join(_table(group) for group in groups if group)


def _table(rows: Sequence[Row]) -> str:
    columns = [each for each in (*DATABASES, None) if any(row.database == each for row in rows)]
    lines = [["Measure", "Target", *(DATABASES.get(column, "Result") for column in columns)]]
    lines.append(["---"] * len(lines[0]))
    for name in dict.fromkeys(row.name for row in rows):
        cells = {row.database: row for row in rows if row.name == name}
        judged = any(row.target for row in cells.values())
        target = "; ".join(dict.fromkeys(row.target or "none" for row in cells.values())) if judged else ""
        lines.append([name, target, *(cells[column].result if column in cells else "" for column in columns)])
    if not any(row.target for row in rows):
        lines = [[name, *cells] for name, _, *cells in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
