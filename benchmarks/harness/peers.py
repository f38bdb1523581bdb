"""Time the programs in benchmarks/senders."""

import contextlib
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.events import json_lines
from benchmarks.harness import installs, stores
from benchmarks.harness.meter import Drained, Meter, wait_for_start
from benchmarks.harness.processes import program, run, running, scratch
from benchmarks.harness.sink import Sink
from tests.support.programs import ROOT

# The queues are pinned, so that the figures name what was measured.
REQUIREMENTS = {
    "with_celery": ["celery[redis]==5.7.0", "hiredis", "requests"],
    "with_graphile": ["graphile-worker@0.17.3", "undici@6"],
    "with_procrastinate": ["procrastinate==3.10.0", "psycopg[binary]", "aiohttp", "uvloop"],
    "with_pgqueuer": ["pgqueuer[asyncpg]==1.6.0", "aiohttp", "uvloop"],
}


def drain(sender: str, receiver: Sink, count: int, *, in_flight: int = 64, processes: int = 1) -> Drained:
    """Queue `count` events, if the sender has a queue, and time their arrival.

    The processes share `in_flight` between them. Only Graphile Worker's CPU and memory are measured.
    """
    with _backlog(sender, count) as store, contextlib.ExitStack() as started:
        environment = _environment(sender, count, store) | {
            "BENCH_IN_FLIGHT": str(max(in_flight // processes, 1)),
            "BENCH_URL": receiver.url,
            "NODE_EXTRA_CA_CERTS": str(receiver.ca_file or ""),
        }
        for _ in range(processes):
            process = started.enter_context(running([*_command(sender), "work"], cwd=ROOT, env=environment))
        if sender != "with_graphile":
            return Drained.between(count, receiver.collect(count, process))
        wait_for_start(process)
        meter = Meter(process.pid, store)
        return meter.drained(count, receiver.collect(count, process))


@contextlib.contextmanager
def _backlog(sender: str, count: int) -> Iterator[str]:
    if sender not in REQUIREMENTS:
        yield ""
    elif sender == "with_celery":
        with stores.redis() as store:
            yield _fill(sender, count, store)
    else:
        with stores.postgres(copy_of=_filled_once(sender, count)) as store:
            stores.settle(store)
            yield store


@cache
def _filled_once(sender: str, count: int) -> str:
    return _fill(sender, count, stores.until_exit(stores.postgres()))


def _fill(sender: str, count: int, store: str) -> str:
    run([*_command(sender), "fill"], cwd=ROOT, env=_environment(sender, count, store))
    return store


def _environment(sender: str, count: int, store: str) -> dict[str, str]:
    return os.environ | {
        "BENCH_EVENTS": str(_events_file(count)),
        "BENCH_STORE": store,
        "no_proxy": "127.0.0.1",
    }


@cache
def _events_file(count: int) -> Path:
    path = stores.until_exit(scratch()) / "events"
    path.write_text(json_lines(count))
    return path


def _command(sender: str) -> list:
    if sender == "with_graphile":
        modules = installs.node_modules_with(sender, REQUIREMENTS[sender])
        script = ROOT / "benchmarks" / "senders" / f"{sender}.cjs"
        return ["env", f"NODE_PATH={modules}", "NO_LOG_SUCCESS=1", program("node"), script]
    python = installs.python_with(sender, REQUIREMENTS[sender]) if sender in REQUIREMENTS else sys.executable
    return [python, "-m", f"benchmarks.senders.{sender}"]
