"""Who is working, and for how long anyone has been."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Select, case, delete, literal_column, null, select, update

from webhookd.clock import Clock
from webhookd.outbox.database.dialect import insert_rows, is_sqlite
from webhookd.outbox.database.migrate import check_oldest
from webhookd.outbox.schema import instance, workers
from webhookd.policy import Moment

HEARTBEAT = 5.0
SILENCE = 3 * HEARTBEAT  # after this long without a beat, a worker is taken to be dead or asleep

_AWAKE = select(instance.c.awake, instance.c.beat_at)
_TIME = _AWAKE.add_columns(null(), instance.c.oldest_schema)
# Workers on different machines must agree on when a lease ends.
_SERVERS_TIME = _AWAKE.add_columns(
    literal_column("date_part('epoch', clock_timestamp())"), instance.c.oldest_schema
)


class WorkerInfo(msgspec.Struct, frozen=True):
    id: int
    host: str
    pid: int
    started_at: float
    seen_at: float
    key_ids: str | None = None  # of its encryption keys, with spaces between


def moment(connection: Connection, clock: Clock) -> Moment:
    return moment_from(connection.execute(reading_time(connection)).one(), clock)


def reading_time(connection: Connection) -> "Select[*tuple[Any, ...]]":
    """A query for `moment_from`. A caller may add columns to it, which saves a statement."""
    return _TIME if is_sqlite(connection) else _SERVERS_TIME


def moment_from(row: Sequence[Any], clock: Clock) -> Moment:
    """Nearly every transaction begins here, so this is also where a release learns that it is too old."""
    awake, beat_at, now, oldest_schema = row[:4]
    check_oldest(oldest_schema)
    now = clock.now() if now is None else now + clock.ahead
    return Moment(now, awake + min(max(now - beat_at, 0), SILENCE))


def last_beat(connection: Connection) -> tuple[float, float]:
    """For how long any worker had run at the latest beat, and when that was. Others' beats now wait."""
    awake, beat_at = connection.execute(_AWAKE.with_for_update()).one()
    return awake, beat_at


def beat(connection: Connection, worker: WorkerInfo) -> float:
    """Returns for how long any worker has run."""
    now = worker.seen_at
    gap = now - instance.c.beat_at
    counted = case((gap > SILENCE, SILENCE), (gap < 0, 0), else_=gap)
    counting = update(instance).values(awake=instance.c.awake + counted, beat_at=now)
    awake: float = connection.execute(counting.returning(instance.c.awake)).scalar_one()
    connection.execute(delete(workers).where(workers.c.seen_at < now - 10 * SILENCE))
    insert_rows(
        connection,
        workers,
        "id host pid started_at seen_at key_ids",
        [msgspec.structs.astuple(worker)],
        then="ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, key_ids = excluded.key_ids",
    )
    return awake


def alive(connection: Connection, now: float) -> list[WorkerInfo]:
    rows = connection.execute(select(workers).where(workers.c.seen_at > now - SILENCE))
    return sorted((WorkerInfo(*row) for row in rows), key=lambda worker: worker.started_at)


def others(connection: Connection, worker: int, now: float) -> list[WorkerInfo]:
    return [each for each in alive(connection, now) if each.id != worker]


def keys_of(some: Sequence[WorkerInfo]) -> set[str]:
    return {id for each in some for id in (each.key_ids or "").split()}


def remove(connection: Connection, ids: Collection[int]) -> None:
    connection.execute(delete(workers).where(workers.c.id.in_(ids)))
