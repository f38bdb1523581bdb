"""What the rules remember. A state is opaque here: the intake encodes and encrypts it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import (
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    bindparam,
    delete,
    func,
    select,
    union_all,
    update,
)

from webhookd.outbox.database.dialect import Lock, among, insert_rows, wait_for_lock
from webhookd.outbox.schema import metadata, partial_index

states = Table(
    "webhookd_rule_states",
    metadata,
    Column("key", Text, primary_key=True),
    Column("rule", Text, nullable=False),
    Column("deadline", Double),
    Column("saved_at", Double, nullable=False),
    Column("state", LargeBinary, nullable=False),
    Column("urgency", Integer),  # only of a session that has an open turn
    Index("webhookd_rule_states_deadline", "deadline"),
    Index("webhookd_rule_states_saved", "rule", "saved_at"),
    partial_index("webhookd_rule_states_urgent", "urgency", "saved_at", having="urgency"),
)

# In place of a rule's name, this marks a row that holds an event which the rules have yet to see.
UNSEEN = ""
MOST_UNSEEN = 1000  # in one transaction

_REPLACE = """ON CONFLICT (key) DO UPDATE
    SET deadline = excluded.deadline, saved_at = excluded.saved_at, state = excluded.state,
        urgency = excluded.urgency"""

_rows = select(states)
_unseen = _rows.where(states.c.rule == UNSEEN).order_by(states.c.saved_at).limit(MOST_UNSEEN)
_due = states.c.deadline <= bindparam("until")
_LOAD = _rows.where(among(states.c.key, "keys"))
_LOAD_WITH_UNSEEN = union_all(_LOAD, select(_unseen.subquery()))
_DUE = _rows.where(_due, states.c.rule != UNSEEN).order_by(states.c.deadline).limit(bindparam("limit"))
_SURPLUS = (
    select(states.c.key)
    .where(states.c.rule == bindparam("name"))
    .order_by(states.c.saved_at.desc())
    .offset(bindparam("kept"))
)
_URGENT = (
    _rows.where(states.c.urgency.is_not(None), states.c.urgency == bindparam("level"))
    .order_by(states.c.saved_at.desc())
    .limit(bindparam("limit"))
)
_COUNT_URGENT = (
    select(states.c.urgency, func.count()).where(states.c.urgency.is_not(None)).group_by("urgency")
)
_FORGET = delete(states).where(among(states.c.key, "keys"))
_PUT_OFF = update(states).where(_due).values(deadline=bindparam("later"))


class Row(NamedTuple):
    key: str
    rule: str
    deadline: float | None
    saved_at: float
    state: bytes
    urgency: int | None = None


def lock(connection: Connection) -> None:
    """Be the only transaction that runs rules. With one lock for all states, no two can deadlock."""
    wait_for_lock(connection, Lock.RULES)


def load(connection: Connection, keys: Collection[str], *, with_unseen: bool = False) -> list[Row]:
    found = connection.execute(_LOAD_WITH_UNSEEN if with_unseen else _LOAD, {"keys": keys})
    return [Row(*row) for row in found.all()]


def due(connection: Connection, until: float, limit: int) -> list[Row]:
    return [Row(*row) for row in connection.execute(_DUE, {"until": until, "limit": limit}).all()]


def any_urgent(connection: Connection) -> bool:
    return (
        connection.scalar(select(states.c.urgency).where(states.c.urgency.is_not(None)).limit(1)) is not None
    )


def count_urgent(connection: Connection) -> dict[int, int]:
    """How many states have each urgency."""
    return dict(connection.execute(_COUNT_URGENT).all())


def urgent(connection: Connection, level: int, limit: int) -> list[Row]:
    """The latest states of this urgency."""
    return [Row(*row) for row in connection.execute(_URGENT, {"level": level, "limit": limit}).all()]


def surplus(connection: Connection, rule: str, kept: int) -> Sequence[str]:
    """The keys of a rule's states, other than the `kept` that were saved last."""
    return connection.scalars(_SURPLUS, {"name": rule, "kept": kept}).all()


def save(connection: Connection, rows: Collection[Row]) -> None:
    insert_rows(connection, states, " ".join(Row._fields), sorted(rows), then=_REPLACE)


def forget(connection: Connection, keys: Collection[str]) -> None:
    if keys:
        connection.execute(_FORGET, {"keys": keys})


def put_off(connection: Connection, until: float, later: float) -> None:
    connection.execute(_PUT_OFF, {"until": until, "later": later})
