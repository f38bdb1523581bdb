"""Whether PostgreSQL's files stay near the size that webhookd counts, while events come and go."""

import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from benchmarks.events import events
from benchmarks.harness.meter import wait_for_start
from benchmarks.harness.outboxes import Box, endpoint, outbox
from benchmarks.harness.sink import sink
from benchmarks.report import Effort, Row, progress
from webhookd.outbox import capacity, schema

# Workers prune every 30 s and autovacuum looks once a minute, so each part of the run must outlast both.
_RETENTION = 120  # seconds
_PARTS = 4  # each as long as the retention
_RATE = 100  # events a second


class Size(NamedTuple):
    files: float
    counted: float


def measure(effort: Effort) -> Iterator[Row]:
    """Deliver 100 events a second on PostgreSQL for eight minutes, once, and keep each for two."""
    if "postgres" not in effort.databases:
        return
    seconds, sizes = effort.count(_RETENTION, least=2), []
    with (
        sink() as receiver,
        outbox("postgres", endpoint(receiver.url), retention={"delivered": f"{seconds}s"}) as box,
        box.worker() as worker,
    ):
        wait_for_start(worker)
        began = time.monotonic()
        for second in range(_PARTS * seconds):
            progress(f"second {second + 1} of {_PARTS * seconds}")
            box.fill(events(_RATE))
            time.sleep(max(began + second + 1 - time.monotonic(), 0))
            sizes.append(_size(box))
        receiver.collect(_RATE * len(sizes), worker)
    before, last = _mean(sizes[-2 * seconds : -seconds]), _mean(sizes[-seconds:])
    yield Row("PostgreSQL's tables and indexes", [last.files / 1e6], "MB")
    yield Row("What webhookd counts against `max_size`", [last.counted / 1e6], "MB")
    yield Row("PostgreSQL's size, to what is counted", [last.files / last.counted], "x", at_most=2)
    yield Row("PostgreSQL's size, to that two minutes before", [last.files / before.files], "x", at_most=1.05)


def _mean(sizes: list[Size]) -> Size:
    return Size(*map(statistics.mean, zip(*sizes, strict=True)))


def _size(box: Box) -> Size:
    def read(connection: Connection) -> Size:
        files = connection.execute(select(*map(func.pg_total_relation_size, schema.metadata.tables))).one()
        return Size(sum(files), capacity.used(connection))

    return box.instance.database.read(read)
