"""100,000 endpoints in 20,000 tenants, beside 100 endpoints in 20."""

import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import webhookd
from benchmarks.events import NAME, event
from benchmarks.harness import stores
from benchmarks.harness.meter import Drained, cpu_seconds, peak_memory, wait_for_start
from benchmarks.harness.outboxes import Box
from benchmarks.harness.processes import BenchmarkError
from benchmarks.harness.serving import served, slowest
from benchmarks.harness.sink import Silent, Sink, silent_server, sink
from benchmarks.harness.tenants import (
    KINDS,
    TO_ALL,
    add_endpoints,
    event_for,
    fail_or_put_off,
    tenant,
    with_tenants,
)
from benchmarks.latency import delays
from benchmarks.report import DATABASES, Effort, Row, percentile, progress, ratios
from webhookd.operations import log
from webhookd.tenants.links import portal_link

FEW, MANY = 20, 20_000  # tenants
WAITING = 100_000
_BACKLOG = 10_000
_EMITS = 200
_IDLE = 30.0  # seconds, so that one of the worker's sweeps is counted
_ALONE, _BESIDE = 150, 500  # events. The second outlasts the default timeout, so it sees attempts end.
_HANGING, _HANGING_ENDPOINTS = "hanging", 20

# Those that match nothing are the hard ones: no row ends the search early.
_FILTERS = (
    "",
    "state=failed",
    "state=cancelled",
    f"event={TO_ALL}",
    "event=none",
    "session=none",
    "since=1h",
)
_TENANTS = ("tenant-7", _HANGING)
_PATHS = {
    "page": [
        *("/", "/endpoint?name={endpoint}", "/deliveries/{id}", "/skipped", "/deliveries?held=1"),
        *(f"/tenant?id={name}" for name in _TENANTS),
        *(f"/deliveries?{query}" for query in _FILTERS),
        *(f"/deliveries?tenant={name}&{query}" for name in _TENANTS for query in _FILTERS),
    ],
    "portal page": [
        *("{portal}/endpoint?name={endpoint}", "{portal}/endpoint/add", "{portal}/deliveries/{id}"),
        *("{portal}/", "{hanging_portal}/"),
        *(
            f"{portal}/deliveries?{query}"
            for portal in ("{portal}", "{hanging_portal}")
            for query in _FILTERS
        ),
    ],
    "API answer": [
        *("/v1/status", "/v1/endpoints", "/v1/deliveries", f"/v1/deliveries?event={TO_ALL}"),
        *(f"/v1/tenants/{name}/{path}" for name in _TENANTS for path in ("endpoints", "deliveries")),
    ],
    "scrape": ["/metrics"],
}


def measure(effort: Effort) -> Iterator[Row]:
    """What 100,000 endpoints in 20,000 tenants cost beside 100, and what one tenant costs another."""
    count = effort.count(MANY, least=2 * FEW)
    for database in effort.databases:
        progress(f"{DATABASES[database]}: making {count * len(KINDS):,} endpoints")
        with (
            sink() as receiver,
            silent_server() as silent,
            with_tenants(database, receiver.url, FEW) as few,
            with_tenants(database, receiver.url, count) as many,
        ):
            parts = (
                _drains(effort, receiver, few, many, count),
                _idle(effort, few, many),
                _emits(effort, few, many, count),
                _beside_hanging(effort, receiver, silent, many),
                _pages(effort, many, count),
            )
            yield from (replace(row, database=database) for part in parts for row in part)


def _drains(effort: Effort, receiver: Sink, few: Box, many: Box, count: int) -> Iterator[Row]:
    def drain(box: Box, deliveries: int, over: int) -> Drained:
        """Each of the first `over` tenants gets its share, at each of its endpoints in turn."""
        kinds = [KINDS[(n + n // over) % len(KINDS)] for n in range(deliveries)]
        events = (event_for(tenant(n % over), n, name=kind) for n, kind in enumerate(kinds))
        return box.drain(receiver, box.fill(events))

    backlog = effort.count(_BACKLOG, least=500)
    runs = effort.in_turn(
        {
            "few": partial(drain, few, backlog, FEW),
            "same": partial(drain, many, backlog, FEW),
            "spread": partial(drain, many, count, count),
        }
    )
    rates = {name: [each.rate for each in done] for name, done in runs.items()}
    yield Row("Drain, with 100 endpoints", rates["few"], "/s")
    yield Row(
        "The same backlog on 100 of the many, to that",
        ratios(rates["same"], rates["few"]),
        "x",
        at_least=1 / 1.5,
    )
    yield Row(
        "A backlog spread over all tenants, to that",
        ratios(rates["spread"], rates["few"]),
        "x",
        at_least=1 / 1.5,
    )
    yield Row(
        "Peak memory, draining that backlog", [each.memory for each in runs["spread"]], "MB", at_most=200
    )


def _idle(effort: Effort, few: Box, many: Box) -> Iterator[Row]:
    def start() -> float:
        began = time.monotonic()
        with many.worker() as worker:
            wait_for_start(worker)
            return time.monotonic() - began

    yield Row("Starting the worker", [start() for _ in range(effort.runs)], "s", at_most=2)

    progress("idling")
    with few.worker() as small, many.worker() as large:  # Idle workers do not disturb each other.
        wait_for_start(small)
        wait_for_start(large)
        time.sleep(2)
        before = [cpu_seconds(worker.pid) for worker in (small, large)]
        time.sleep(seconds := max(_IDLE * effort.scale, 5))
        base, used = (cpu_seconds(w.pid) - then for w, then in zip((small, large), before, strict=True))
    yield Row("Share of a core, idle, with 100 endpoints", [100 * base / seconds], "%")
    yield Row("Idle with the many, to that", [used / base], "x", at_most=1.5)


def _emits(effort: Effort, few: Box, many: Box, count: int) -> Iterator[Row]:
    chance = random.Random(0)

    def median(box: Box, among: int) -> float:
        times = []
        with webhookd.Outbox.from_config(box.project.config_path) as sender:
            for number in range(effort.count(_EMITS, least=30)):
                extra, name = event(number)["extra"], tenant(chance.randrange(among))
                began = time.perf_counter()
                receipt = sender.emit(NAME, extra, tenant=name)
                times.append(1000 * (time.perf_counter() - began))
                if len(receipt.deliveries) != 1:
                    raise BenchmarkError(f"an event for {name} made {len(receipt.deliveries)} deliveries")
        return statistics.median(times)

    runs = effort.in_turn({"few": partial(median, few, FEW), "many": partial(median, many, count)})
    yield Row("`emit`, with 100 endpoints", runs["few"], "ms")
    yield Row("`emit` with the many, to that", ratios(runs["many"], runs["few"]), "x", at_most=1.5)


def _beside_hanging(effort: Effort, receiver: Sink, silent: Silent, box: Box) -> Iterator[Row]:
    progress("beside a tenant whose endpoints hang")
    box.drain(receiver, box.pending())  # what was emitted before
    with box.worker() as worker:

        def p99(events: int) -> list[float]:
            count = effort.count(events, least=50)
            return [
                percentile(delays(box, receiver, worker, count, tenant(0)), 99) for _ in range(effort.runs)
            ]

        add_endpoints(box, silent.url, [(_HANGING, NAME)] * _HANGING_ENDPOINTS)
        delays(box, receiver, worker, 1, tenant(0))  # the worker has started once this arrives
        alone = p99(_ALONE)
        box.fill(event_for(_HANGING, n) for n in range(effort.count(WAITING // _HANGING_ENDPOINTS)))
        beside, memory = p99(_BESIDE), peak_memory(worker.pid)
        worker.kill()  # a clean stop would wait for the hanging attempts
        if (tried := len(silent.paths_tried())) < _HANGING_ENDPOINTS:
            raise BenchmarkError(f"only {tried} of the {_HANGING_ENDPOINTS} hanging endpoints got a request")
    yield Row("A tenant's `emit` to arrival, p99", alone, "ms")
    yield Row("Beside a tenant whose endpoints hang, to that", ratios(beside, alone), "x", at_most=2)
    yield Row("Peak memory, beside that tenant", [memory], "MB", at_most=200)


def _pages(effort: Effort, box: Box, count: int) -> Iterator[Row]:
    progress("giving every endpoint a failed or a pending delivery")
    box.fill(event_for(tenant(n), n, size=0, name=TO_ALL) for n in range(count))
    fail_or_put_off(box, TO_ALL)
    stores.settle(box.store)
    (shown,) = log.deliveries(box.instance, log.Filter(tenant=_TENANTS[0], state="failed"), 1)
    portal, hanging_portal = (urlsplit(portal_link(box.instance, name)).path for name in _TENANTS)
    values = {"id": shown.id, "endpoint": shown.endpoint, "portal": portal, "hanging_portal": hanging_portal}
    with served(box) as (_, client):
        for kind, paths in _PATHS.items():
            path, times = slowest(client, paths, max(effort.runs, 3), **values)
            yield Row(f"Slowest {kind}", times, "ms", at_most=200, note=f"`{path}`")
