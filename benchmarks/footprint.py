"""What webhookd costs to start, when it is idle, and with the largest events."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
from sqlalchemy import Connection

from benchmarks.events import events
from benchmarks.harness.meter import cpu_seconds
from benchmarks.harness.outboxes import Box, drain, endpoint, outbox
from benchmarks.harness.processes import run
from benchmarks.harness.sink import sink
from benchmarks.report import Effort, Row, progress
from tests.support.project import COMMAND
from webhookd.event import MAX_BYTES
from webhookd.outbox import schema
from webhookd.outbox.database.dialect import is_sqlite
from webhookd.outbox.workers import HEARTBEAT


class Idle(NamedTuple):
    memory: float
    cpu: float
    writes: int  # that were not a heartbeat


def measure(effort: Effort) -> Iterator[Row]:
    """The memory, CPU and writes of `webhookd run`, and how long `webhookd --help` takes."""
    yield Row(
        "`webhookd --help`", [_time_help() for _ in range(3 * effort.runs)], "s", at_most=0.3, for_tuning=True
    )

    progress("idling")
    with ThreadPoolExecutor() as pool:  # idle workers do not disturb each other
        idled = list(pool.map(lambda database: _idle(database, effort), effort.databases))
    for database, idle in zip(effort.databases, idled, strict=True):
        row = partial(Row, database=database)
        memory, cpu, writes = zip(*idle, strict=True)
        yield row("Share of a core, idle", cpu, "%", at_most=1)
        yield row("Writes other than the heartbeat, idle", writes, at_most=0, for_tuning=True)
        yield row("Memory, idle after some work", memory, "MB", at_most=100)

        progress(f"{database}: draining")
        count = effort.count(24, least=4)  # far more than a worker should hold at once
        with sink() as receiver:
            runs = [drain(database, receiver, count, size=MAX_BYTES - 1024) for _ in range(effort.runs)]
        peaks = [each.memory for each in runs]
        yield row(f"Peak memory, draining {count} events of 16 MiB", peaks, "MB", at_most=200)


def _time_help() -> float:
    began = time.perf_counter()
    run([*COMMAND, "--help"])
    return time.perf_counter() - began


def _idle(database: str, effort: Effort) -> list[Idle]:
    """A worker that has done some work, and so has loaded all that it needs."""
    with sink() as receiver, outbox(database, endpoint(receiver.url)) as box, box.worker() as worker:
        receiver.collect(box.fill(events(20)), worker)
        time.sleep(2)
        return [_watch(box, worker.pid, max(2 * effort.scale, 1) * HEARTBEAT) for _ in range(effort.runs)]


def _watch(box: Box, pid: int, seconds: float) -> Idle:
    files, began, cpu = _files(box), time.monotonic(), cpu_seconds(pid)
    writes = 0
    with box.instance.database.engine.connect() as connection:
        commits, beat = _marks(connection)
        while time.monotonic() < began + seconds:
            time.sleep(0.1)
            (commits_before, beat_before), (commits, beat) = (commits, beat), _marks(connection)
            writes += commits - commits_before - (beat != beat_before)
    share = (cpu_seconds(pid) - cpu) / (time.monotonic() - began)
    writes += len(dict(files.items() ^ _files(box).items()))
    return Idle(psutil.Process(pid).memory_info().rss / 1e6, 100 * share, writes)


def _marks(connection: Connection) -> tuple[int, float]:
    """A number that every writing transaction raises, and the time of the last heartbeat."""
    counter = "pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
    if is_sqlite(connection):
        counter = "(SELECT data_version FROM pragma_data_version)"
    marks = connection.exec_driver_sql(f"SELECT {counter}, max(seen_at) FROM {schema.workers.name}").one()
    connection.rollback()
    return tuple(marks)


def _files(box: Box) -> dict[Path, int]:
    """When each file but the database's own last changed."""
    paths = box.project.path.parent.rglob("*")
    return {path: path.stat().st_mtime_ns for path in paths if not path.name.startswith("outbox.db")}
