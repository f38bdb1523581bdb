"""How soon an event that another process emits arrives."""

import random
import time
from collections.abc import Iterator

import webhookd
from benchmarks.events import NAME, event
from benchmarks.harness.outboxes import Box, endpoint, outbox
from benchmarks.harness.sink import Sink, sink
from benchmarks.report import Effort, Row, percentile, progress
from tests.support.project import Process

_TARGETS = {"sqlite": 15, "postgres": 25}  # ms, for the p99


def measure(effort: Effort) -> Iterator[Row]:
    """From just before `Outbox.emit` to arrival, for 300 events at 50 a second. The worker runs apart."""
    for database in effort.databases:
        progress(database)
        with sink() as receiver, outbox(database, endpoint(receiver.url)) as box, box.worker() as worker:
            delays(box, receiver, worker, 1)  # the worker has started once this arrives
            runs = [delays(box, receiver, worker, effort.count(300, least=50)) for _ in range(effort.runs)]
        for percent, target in ((50, None), (99, _TARGETS[database])):
            samples = [percentile(each, percent) for each in runs]
            yield Row(f"`emit` to arrival, p{percent}", samples, "ms", at_most=target, database=database)


def delays(
    box: Box, receiver: Sink, worker: Process, count: int, tenant: str | None = None, gap: float = 0.02
) -> list[float]:
    """In ms. The gaps vary around `gap`, so that events cannot fall in step with the worker's polling."""
    chance, emitted = random.Random(count), {}
    with webhookd.Outbox.from_config(box.project.config_path) as sender:
        for number in range(-1, count):
            fields, began = event(number), time.time()
            receipt = sender.emit(NAME, fields["extra"], tenant=tenant, session_id=fields["session_id"])
            if number >= 0:  # the first opens the connection
                emitted |= dict.fromkeys(receipt.deliveries.values(), began)
            time.sleep(max(began + chance.uniform(0, 2 * gap) - time.time(), 0))
    arrivals = receiver.collect(count + 1, worker)
    return [1000 * (each.at - emitted[each.delivery_id]) for each in arrivals if each.delivery_id in emitted]
