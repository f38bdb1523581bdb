"""One backlog, sent by webhookd and by the task queues that people use in its place."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import chart
from benchmarks.drain import GRAPHILE, rates
from benchmarks.harness import outboxes, peers
from benchmarks.harness.meter import Drained
from benchmarks.harness.sink import Sink, sink
from benchmarks.report import DATABASES, Effort, Row, ratios
from tests.support.programs import ROOT

_CORES = min(os.cpu_count() or 1, 8)  # more processes would exhaust PostgreSQL's default connections

_RECEIVER = "The receiver alone, fed from bare sockets"
_CEILING = "webhookd's HTTP stack, no storage"
_HTTPX = "A default httpx.AsyncClient, no storage"
_CELERY = "Celery + Redis"
_PROCRASTINATE = "Procrastinate + aiohttp"
_PGQUEUER = "PgQueuer + aiohttp, a process for each core"
_QUEUES = {GRAPHILE: None, _PGQUEUER: 1, _CELERY: 3, _PROCRASTINATE: 5}  # with the ratio to reach


def measure(effort: Effort) -> Iterator[Row]:
    """Drain 20,000 events of 1 KB in turn with four task queues. The slowest senders get fewer."""
    with sink() as receiver:
        runs = effort.in_turn(_senders(effort, receiver))
    rows = {
        name: Row(name, rates(done), "/s", for_tuning=name in (_RECEIVER, _CEILING))
        for name, done in runs.items()
    }
    yield from rows.values()

    def compare(name: str, this: str, that: str, at_least: float | None, database: str | None) -> Row:
        return Row(name, ratios(rows[this].samples, rows[that].samples), "x", at_least, database=database)

    colours = dict.fromkeys(_QUEUES, chart.QUEUE) | dict.fromkeys((_CEILING, _HTTPX), chart.NO_STORAGE)
    for database in effort.databases:
        unordered, ordered = _ours(database)
        colours |= dict.fromkeys((unordered, ordered), chart.OURS)
        for peer, target in (_QUEUES | {_HTTPX: 8, _CEILING: None}).items():
            yield compare(f"Unordered, to: {peer}", unordered, peer, target, database)
        yield compare("100 sessions, to unordered", ordered, unordered, 0.7, database)
    fastest = max(colours, key=lambda name: rows[name].value)
    yield compare("The receiver alone, to the fastest sender", _RECEIVER, fastest, 2, None)
    chart.write([(rows[name], colour) for name, colour in colours.items()])
    print(f"The chart is in {chart.PATH.relative_to(ROOT)}.\n")


def _ours(database: str) -> tuple[str, str]:
    return f"webhookd on {DATABASES[database]}, unordered", f"webhookd on {DATABASES[database]}, 100 sessions"


def _senders(effort: Effort, receiver: Sink) -> dict[str, Callable[[], Drained]]:
    count = effort.count(outboxes.BACKLOG, least=500)
    few = max(count // 10, 200)  # which still takes them some seconds
    senders = {}
    for database in effort.databases:
        unordered, ordered = _ours(database)
        senders[unordered] = partial(outboxes.drain, database, receiver, count)
        senders[ordered] = partial(outboxes.drain, database, receiver, count, sessions=100)
    return senders | {
        GRAPHILE: partial(peers.drain, "with_graphile", receiver, count),
        _PGQUEUER: partial(peers.drain, "with_pgqueuer", receiver, count, processes=_CORES),
        _PROCRASTINATE: partial(peers.drain, "with_procrastinate", receiver, few, processes=_CORES),
        _CELERY: partial(peers.drain, "with_celery", receiver, few),  # it starts a pool of its own
        _CEILING: partial(peers.drain, "our_stack", receiver, count),
        _HTTPX: partial(peers.drain, "plain_httpx", receiver, max(few // 4, 200)),
        _RECEIVER: partial(peers.drain, "raw_sockets", receiver, 3 * count),
    }
