"""One backlog, sent by webhookd and by the task queues that people use in its place."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

from benchmarks import peers
from benchmarks.events import events
from benchmarks.outboxes import Drained, endpoint, outbox
from benchmarks.processes import postgres, redis
from benchmarks.report import DATABASES, Effort, Row, progress, ratios
from benchmarks.sink import sink

BACKLOG = 20_000
IN_FLIGHT = 64
CORES = min(os.cpu_count() or 1, 8)  # more processes would exhaust PostgreSQL's default connections

RECEIVER = "The receiver alone, fed from bare sockets"
CEILING = "webhookd's HTTP stack, no storage"
SERIAL = "webhookd's HTTP stack, no storage, one at a time"
BARE = "A bare loop on webhookd's transport, one at a time"
HTTPX = "A default httpx.AsyncClient, no storage"
CELERY = "Celery + Redis"
PROCRASTINATE = "Procrastinate + aiohttp"
PGQUEUER = "PgQueuer + aiohttp, one process"
PGQUEUERS = "PgQueuer + aiohttp, a process for each core"
UNORDERED, SESSIONS, SINGLE = "unordered", "100 sessions", "one session"


def ours(database: str, case: str) -> str:
    return f"webhookd on {DATABASES[database]}, {case}"


def measure(effort: Effort) -> Iterator[Row]:
    """Drain 20,000 events of 1 KB, side by side with Celery, Procrastinate and PgQueuer."""
    senders = _senders(effort)
    rates: dict[str, list[float]] = {name: [] for name in senders}
    for run in range(effort.runs):
        for name, send in senders.items():
            progress(f"run {run + 1} of {effort.runs}: {name}")
            rates[name].append(send())
    rows = {name: Row(name, samples, "/s") for name, samples in rates.items()}
    yield from rows.values()

    def compare(name: str, this: str, that: str, at_least: float | None = None) -> Row:
        return Row(name, ratios(rates[this], rates[that]), "x", at_least)

    def fastest(*names: str) -> str:
        return max(names, key=lambda name: rows[name].value)

    for database in effort.databases:
        label, unordered = DATABASES[database], ours(database, UNORDERED)
        yield compare(f"{label}: unordered / Celery", unordered, CELERY, 3)
        yield compare(f"{label}: unordered / Procrastinate", unordered, PROCRASTINATE, 5)
        yield compare(f"{label}: unordered / a default httpx.AsyncClient", unordered, HTTPX, 8)
        yield compare(f"{label}: unordered / the ceiling", unordered, CEILING)
        yield compare(f"{label}: 100 sessions / unordered", ours(database, SESSIONS), unordered, 0.7)
        yield compare(f"{label}: one session / the bare loop", ours(database, SINGLE), BARE, 0.4)
        yield compare(f"{label}: one session / the ceiling, one at a time", ours(database, SINGLE), SERIAL)
    best = fastest(*(ours(database, UNORDERED) for database in effort.databases))
    yield compare("The faster database / PgQueuer at its best", best, fastest(PGQUEUER, PGQUEUERS), 1)
    yield compare("The receiver / the fastest sender", RECEIVER, fastest(*rates.keys() - {RECEIVER}), 2)


def drain(database: str, count: int, order: str = "none", sessions: int = 100) -> Drained:
    with sink() as receiver:
        entry = endpoint(receiver.url, order=order, concurrency=IN_FLIGHT)
        with outbox(database, entry) as box:
            return box.drain(receiver, box.fill(events(count, sessions=sessions)))


def _senders(effort: Effort) -> dict[str, Callable[[], float]]:
    count = effort.count(BACKLOG, least=500)

    def webhookd(database: str, count: int, **shape) -> float:
        return drain(database, count, **shape).rate

    def queue(sender: str, store: Callable[[], AbstractContextManager[str]], processes: int) -> float:
        with store() as url:
            return peers.rate(sender, count, store=url, in_flight=IN_FLIGHT, processes=processes)

    # A sender with no storage has no backlog to feel, so it gets as many events as time it well.
    senders = {
        RECEIVER: partial(peers.rate, "raw_sockets", 3 * count, in_flight=IN_FLIGHT),
        CEILING: partial(peers.rate, "our_stack", count, in_flight=IN_FLIGHT),
        SERIAL: partial(peers.rate, "our_stack", count // 2, in_flight=1),
        BARE: partial(peers.rate, "bare_transport", count // 2, in_flight=1),
        HTTPX: partial(peers.rate, "plain_httpx", max(count // 20, 200), in_flight=IN_FLIGHT),
    }
    for database in effort.databases:
        senders[ours(database, UNORDERED)] = partial(webhookd, database, count)
        senders[ours(database, SESSIONS)] = partial(webhookd, database, count, order="session")
        senders[ours(database, SINGLE)] = partial(webhookd, database, count // 2, order="session", sessions=1)
    return senders | {
        PGQUEUER: partial(queue, "with_pgqueuer", postgres, 1),
        PGQUEUERS: partial(queue, "with_pgqueuer", postgres, CORES),
        PROCRASTINATE: partial(queue, "with_procrastinate", postgres, CORES),
        CELERY: partial(queue, "with_celery", redis, 1),  # it starts a pool of its own
    }
