"""What thousands of dead endpoints cost a healthy tenant at first, and the machine from then on."""

import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.events import NAME
from benchmarks.harness import stores
from benchmarks.harness.meter import Meter, wait_for_start
from benchmarks.harness.outboxes import Box
from benchmarks.harness.processes import BenchmarkError
from benchmarks.harness.sink import refusing_url, sink
from benchmarks.harness.tenants import add_endpoints, event_for, tenant, with_tenants
from benchmarks.latency import delays
from benchmarks.report import Effort, Row, percentile, progress
from tests.support.project import Process
from webhookd.outbox import endpoints
from webhookd.policy import LONGEST_PROBE_GAP

DEAD = 3000
_BACKLOG = 10  # for each of them
_MINUTE, _GAP = 60, 0.1  # seconds: for how long the healthy tenant emits, and between its events
_PROBES = 5  # After so many, the default backoff has doubled up to half a minute.
_LONGEST_BACKOFF = 300


class Run(NamedTuple):
    median: float  # of the healthy tenant's delays, in ms
    p99: float
    worker: float  # the percentage of a core that it takes afterwards
    server: float
    attempts: float  # a second, meanwhile


def measure(effort: Effort) -> Iterator[Row]:
    """3,000 tenants' endpoints with a backlog refuse connections, while another tenant emits."""
    runs = effort.in_turn({database: partial(_run, database, effort) for database in effort.databases})
    for database, each in runs.items():
        row, found = partial(Row, database=database), Run(*zip(*each, strict=True))
        yield row("A healthy tenant's median latency, as they begin to fail", found.median, "ms", at_most=250)
        yield row("Its p99", found.p99, "ms")
        together = [run.worker + run.server for run in each]
        yield row("Share of a core once they have backed off, worker and server", together, "%", at_most=5)
        if database == "postgres":
            yield row("The server's part of that", found.server, "%", for_tuning=True)
        yield row("Attempts meanwhile", found.attempts, "/s")


def _run(database: str, effort: Effort) -> Run:
    owners = [f"dead-{number}" for number in range(effort.count(DEAD, least=10))]
    with sink() as receiver, refusing_url() as url, with_tenants(database, receiver.url, 1) as box:
        names = add_endpoints(box, url, [(owner, NAME) for owner in owners])
        box.fill(event_for(owner, number) for number in range(_BACKLOG) for owner in owners)
        backlog = box.pending()
        stores.settle(box.store)
        with box.worker() as worker:
            wait_for_start(worker)
            count = effort.count(round(_MINUTE / _GAP), least=20)
            healthy = delays(box, receiver, worker, count, tenant(0), gap=_GAP)
            _wait_until_backed_off(box, names)
            shares = _watch(box, worker, len(names))
            if box.pending() != backlog:
                raise BenchmarkError(f"{backlog} deliveries should be waiting, but {box.pending()} are")
    return Run(percentile(healthy, 50), percentile(healthy, 99), *shares)


def _wait_until_backed_off(box: Box, names: list[str]) -> None:
    progress("waiting for them to back off")
    deadline = time.monotonic() + _LONGEST_BACKOFF
    while True:
        states = box.instance.database.read(lambda connection: endpoints.states(connection, names))
        if not (left := sum(state.health.probes <= _PROBES for state in states.values())):
            return
        if time.monotonic() > deadline:
            raise BenchmarkError(f"{left} of the {len(names)} dead endpoints have not backed off")
        time.sleep(2)


def _watch(box: Box, worker: Process, dead: int) -> tuple[float, float, float]:
    """Probes come in waves, so it watches until there has been one for each endpoint."""
    before, began, meter = box.attempts(), time.monotonic(), Meter(worker.pid, box.store)
    time.sleep(LONGEST_PROBE_GAP)
    while (probes := box.attempts() - before) < dead:
        if time.monotonic() > began + 2 * LONGEST_PROBE_GAP:
            raise BenchmarkError(f"only {probes} of the {dead} were probed again:\n{worker.output[-3000:]}")
        time.sleep(0.5)
    seconds = time.monotonic() - began
    own, server = (100 * microseconds / 1e6 / seconds for microseconds in meter.cpu(1))
    return own, server, probes / seconds
