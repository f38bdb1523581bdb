"""What came in but was not stored, and when each way in last saw anything."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, delete, func, select, update

from webhookd.outbox.database.dialect import insert_rows, is_sqlite, last_seq
from webhookd.outbox.schema import instance, skips, sources

KEPT = 1000

Row = tuple[float, str, str, str | None, str, str | None, str | None, bytes | None]

_COLUMNS = "skipped_at event session_id endpoint reason tenant event_id sealed_id"
_IF_TRIMMED_LATELY = f"""AND coalesce(pg_sequence_last_value('{skips.name}_seq_seq'), 0)
    < (SELECT coalesce(skips_trimmed, 0) + {KEPT} FROM {instance.name})"""
_TRIM = delete(skips).where(skips.c.seq <= select(func.max(skips.c.seq)).scalar_subquery() - KEPT)


def add(connection: Connection, rows: Sequence[Row], *, callers_transaction: bool = False) -> None:
    """Only the newest are kept."""
    if not rows:
        return
    # In a caller's transaction on PostgreSQL, deleting the oldest could wait for another caller or abort it.
    # So it adds none once KEPT have been added since a worker last trimmed them.
    shared = callers_transaction and not is_sqlite(connection)
    insert_rows(connection, skips, _COLUMNS, rows[-KEPT:], then=_IF_TRIMMED_LATELY if shared else "")
    if not shared:
        connection.execute(_TRIM)


def need_trimming(connection: Connection) -> bool:
    return last_seq(connection, skips) != (connection.scalar(select(instance.c.skips_trimmed)) or 0)


def trim(connection: Connection) -> None:
    connection.execute(_TRIM)
    connection.execute(update(instance).values(skips_trimmed=last_seq(connection, skips)))


def forget_tenant(connection: Connection, tenant: str) -> None:
    connection.execute(delete(skips).where(skips.c.tenant == tenant))


def note_sources(connection: Connection, vias: Iterable[str], now: float) -> None:
    upsert = "ON CONFLICT (via) DO UPDATE SET captured_at = excluded.captured_at"
    insert_rows(connection, sources, "via captured_at", [(via, now) for via in sorted(vias)], then=upsert)


def last_captures(connection: Connection) -> dict[str, float]:
    return dict(connection.execute(select(sources).order_by(sources.c.via)).all())
