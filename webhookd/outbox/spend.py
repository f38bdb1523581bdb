"""What agents have spent, in totals that outlive the log.

A model call adds to four rows of its day: the day's own, and those of its model, job and machine. A row for
each combination would make a year hundreds of thousands of rows, where this makes it some thousands.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from webhookd.outbox.database.dialect import insert_rows, read_plain
from webhookd.outbox.schema import spend

Kind = Literal["day", "model", "job", "machine"]


class Place(NamedTuple):
    kind: Kind
    day: int  # since 1970
    key: str  # It stands for the name, which may be encrypted.


class Sums(NamedTuple):
    cost_usd: float = 0.0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    unpriced: int = 0  # calls with no known price
    gaps: int = 0  # calls and turns that lack some tokens

    @classmethod
    def of(cls, parts: Iterable["Sums"]) -> "Sums":
        return cls(*map(sum, zip(*parts, strict=True)))

    def plus(self, other: "Sums") -> "Sums":
        return Sums.of((self, other))

    @property
    def complete(self) -> bool:
        return not (self.unpriced or self.gaps)


_COLUMNS = " ".join((*Place._fields, "name", *Sums._fields))
_ADD = "ON CONFLICT (kind, day, key) DO UPDATE SET name = excluded.name, " + ", ".join(
    f"{name} = {spend.name}.{name} + excluded.{name}" for name in Sums._fields
)

_sums = [spend.c[name] for name in Sums._fields]
_within = spend.c.kind == bindparam("kind"), spend.c.day.between(bindparam("first"), bindparam("last"))
_BY_DAY = select(spend.c.day, *_sums).where(*_within)
_grouped = (
    select(spend.c.key, func.max(spend.c.day).label("day"), *(func.sum(c).label(c.name) for c in _sums))
    .where(*_within)
    .group_by(spend.c.key)
    .subquery()
)
# The name is taken from its newest row, which was encrypted with the newest key.
_name = select(spend.c.name).where(
    spend.c.kind == bindparam("kind"), spend.c.day == _grouped.c.day, spend.c.key == _grouped.c.key
)
_BY_NAME = select(_name.scalar_subquery(), *(_grouped.c[name] for name in Sums._fields)).order_by(
    _grouped.c.cost_usd.desc(), _grouped.c.calls.desc(), _grouped.c.key
)
_ANY = select(spend.c.day).where(spend.c.kind == "day", spend.c.calls > 0).limit(1)


def add(connection: Connection, rows: Mapping[Place, tuple[bytes, Sums]]) -> None:
    """Each row has its name and what to add. The caller holds the rules' lock."""
    values = [(*place, name, *sums) for place, (name, sums) in rows.items()]
    insert_rows(connection, spend, _COLUMNS, values, then=_ADD)


def by_day(connection: Connection, first: int, last: int) -> dict[int, Sums]:
    found = read_plain(connection, _BY_DAY, {"kind": "day", "first": first, "last": last})
    return {day: Sums(*sums) for day, *sums in found}


def by_name(connection: Connection, kind: Kind, first: int, last: int) -> list[tuple[bytes, Sums]]:
    """The dearest first."""
    found = connection.execute(_BY_NAME, {"kind": kind, "first": first, "last": last})
    return [(name, Sums(cost, *map(int, counts))) for name, cost, *counts in found.all()]


def exists(connection: Connection) -> bool:
    return connection.scalar(_ANY) is not None
