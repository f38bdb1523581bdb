"""Keeping PostgreSQL's planner from taking a backlog for an empty queue.

A vacuum that finds the queue empty records no rows in its pages. The planner then expects one row however
much arrives, and scans the whole table for each row of a join: minutes for a few thousand deliveries.
Autovacuum corrects that too late, so whoever fills the queue does. That also discards prepared plans.
"""

from collections.abc import Iterable

from sqlalchemy import Connection, text

from webhookd.outbox.database.dialect import is_sqlite
from webhookd.outbox.schema import arrivals, attempts, deliveries, endpoints, events, queue, unsent

_TRUSTED = 256  # with this many rows on record the planner prefers lookups; it also bounds the check
_SLACK = 64  # rows that are cheap under any plan

_UNDERRATED = text(
    " UNION ALL ".join(
        f"""SELECT relname FROM pg_class WHERE oid = CAST('{table.name}' AS regclass)
        AND CASE WHEN reltuples BETWEEN 0 AND {_TRUSTED - 1} THEN (
            SELECT true FROM {table.name} ORDER BY {table.primary_key.columns[0].name}
            OFFSET 2 * reltuples + {_SLACK} LIMIT 1) END"""
        for table in (queue, arrivals, endpoints, deliveries, events, attempts, unsent)
    )
)


def correct(connection: Connection) -> None:
    """Analyze the tables that have outgrown a small estimate. It counts this transaction's own rows."""
    if is_sqlite(connection) or not (names := connection.scalars(_UNDERRATED).all()):
        return
    # A migration makes this function. It runs as the tables' owner, which ANALYZE asks for.
    if connection.scalar(text("SELECT to_regproc('webhookd_analyze') IS NOT NULL")):
        calls = ", ".join(f"webhookd_analyze('{name}')" for name in names)
        connection.exec_driver_sql(f"SELECT {calls}")
    else:  # A restored dump of the tables lacks it. For any role but their owner, this only warns.
        connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {', '.join(names)}")


def note_arrivals(connection: Connection, seqs: Iterable[int]) -> None:
    """`correct`, but only once in so many new deliveries, whichever processes accept them."""
    if any(seq % _SLACK == 0 for seq in seqs):
        correct(connection)


def note_others_arrivals(connection: Connection, most: int) -> None:
    """For up to so many deliveries from applications' transactions, in which nothing is analyzed."""
    if most >= _SLACK:
        correct(connection)
