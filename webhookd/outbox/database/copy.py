"""Copying a whole outbox into an empty one. It follows the schema, so a new table needs nothing here."""

from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, func, literal, select

from webhookd.errors import OutboxError, UsageError
from webhookd.outbox import schema, workers
from webhookd.outbox.database import migrate
from webhookd.outbox.database.dialect import is_sqlite, last_seq
from webhookd.outbox.database.engine import Database
from webhookd.outbox.database.known import KnownOutboxes

Row = tuple[Any, ...]

_BATCH_ROWS, _BATCH_BYTES = 5000, 4 * 1024 * 1024
# An outbox gets rows in these by being opened or by running a worker, before it has accepted anything.
_BOOKKEEPING = schema.instance, schema.workers, schema.endpoints, schema.memos, schema.usage


class Copied(NamedTuple):
    events: int
    deliveries: int
    pending: int


def copy_outbox(source: Database, target: Database, state_dir: Path, dead_workers: Collection[int]) -> Copied:
    """The target gets everything in one transaction. The source is locked meanwhile, and is not changed."""
    if source.address == target.address and source.url.query == target.url.query:
        raise UsageError(f"{target.address} is the outbox that this config uses; give --to another database")

    def copy(old: Connection, new: Connection) -> tuple[Copied, int]:
        _lock(new, target, dead_workers)
        for table in reversed(schema.metadata.sorted_tables):
            if table in _BOOKKEEPING:
                new.execute(table.delete())
            elif new.scalar(select(literal(1)).select_from(table).limit(1)):
                raise UsageError(
                    f"the outbox at {target.address} is not empty, and nothing was copied; "
                    "give --to a new file, or a database without webhookd's tables"
                )
        counts = {table: _copy_table(source, old, new, table) for table in schema.metadata.sorted_tables}
        copied = Copied(counts[schema.events], counts[schema.deliveries], counts[schema.queue])
        return copied, last_seq(new, schema.deliveries)

    def while_locked(old: Connection) -> tuple[Copied, int]:
        _lock(old, source, dead_workers)
        if migrate.revision(old) not in migrate.REVISIONS:  # The copy would lack what that release added.
            raise UsageError(f"{source.address} was upgraded by a newer webhookd; copy it with that one")
        return target.write(lambda new: copy(old, new), brief=False)

    copied, last_delivery = source.write(while_locked, brief=False)
    KnownOutboxes(state_dir, source.address).note_copy(target.address, last_delivery)
    return copied


def _lock(connection: Connection, database: Database, dead_workers: Collection[int]) -> None:
    """Keep every other writer out, as any write transaction does on SQLite."""
    for worker in workers.alive(connection, database.moment(connection).now):
        if worker.id not in dead_workers:
            raise UsageError(
                f"a worker is running on {database.address} (process {worker.pid} on {worker.host}), and "
                "nothing was copied; stop every worker and every program that emits, and try again"
            )
    if not is_sqlite(connection):
        connection.exec_driver_sql(f"LOCK TABLE {', '.join(schema.metadata.tables)} IN EXCLUSIVE MODE")


def _copy_table(source: Database, old: Connection, new: Connection, table: Table) -> int:
    count = 0
    with closing(_rows(source, old, table)) as rows:
        for batch in _batches(rows):
            _insert(new, table, batch)
            count += len(batch)
    if table.autoincrement_column is not None:
        # The newest rows may have been pruned, and their numbers must not be given out again.
        highest = new.scalar(select(func.max(table.autoincrement_column))) or 0
        _number_from(new, table, max(highest, last_seq(old, table)))
    if not is_sqlite(new):
        new.exec_driver_sql(f"ANALYZE {table.name}")
    return count


def _rows(source: Database, connection: Connection, table: Table) -> Generator[Row]:
    """One row at a time, since any of them may hold 16 MiB."""
    query = str(select(table).order_by(*table.primary_key).compile(connection))
    try:
        with source.explained(), closing(connection.connection.cursor()) as cursor:
            yield from cursor.execute(query) if is_sqlite(connection) else cursor.stream(query, binary=True)
    except OutboxError as error:
        raise OutboxError(str(error)) from None  # The target must not take it for its own, and try again.


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, bytes | str))
        if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _insert(connection: Connection, table: Table, rows: list[Row]) -> None:
    into = f"{table.name} ({', '.join(map(connection.dialect.identifier_preparer.format_column, table.c))})"
    with closing(connection.connection.cursor()) as cursor:
        if is_sqlite(connection):
            cursor.executemany(f"INSERT INTO {into} VALUES ({', '.join('?' * len(table.c))})", rows)
            return
        with cursor.copy(f"COPY {into} FROM STDIN") as stream:
            for row in rows:
                stream.write_row(row)


def _number_from(connection: Connection, table: Table, last: int) -> None:
    if not last:
        return
    if not is_sqlite(connection):
        connection.exec_driver_sql(f"SELECT setval('{table.name}_seq_seq', {last:d})")
    elif table.dialect_options["sqlite"]["autoincrement"]:
        connection.exec_driver_sql(f"DELETE FROM sqlite_sequence WHERE name = '{table.name}'")
        connection.exec_driver_sql(f"INSERT INTO sqlite_sequence VALUES ('{table.name}', {last:d})")
