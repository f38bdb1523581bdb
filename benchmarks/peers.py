"""Install and time the programs in benchmarks/senders."""

import contextlib
import os
import sys
from pathlib import Path

from benchmarks.events import json_lines
from benchmarks.processes import run, running, scratch, settle
from benchmarks.sink import sink
from tests.support.programs import ROOT, TOOLS

# The queues are pinned, so that the figures name what was measured.
REQUIREMENTS = {
    "with_celery": ["celery[redis]==5.7.0", "hiredis", "requests"],
    "with_procrastinate": ["procrastinate==3.10.0", "psycopg[binary]", "aiohttp", "uvloop"],
    "with_pgqueuer": ["pgqueuer[asyncpg]==1.6.0", "aiohttp", "uvloop"],
}


def rate(sender: str, count: int, *, store: str = "", in_flight: int = 64, processes: int = 1) -> float:
    """Queue `count` events in the store, if there is one, and time their arrival.

    The processes share `in_flight` between them.
    """
    command = [interpreter(sender), "-m", f"benchmarks.senders.{sender}"]
    with scratch() as folder, sink() as receiver, contextlib.ExitStack() as started:
        (folder / "events").write_text(json_lines(count))
        environment = os.environ | {
            "BENCH_EVENTS": str(folder / "events"),
            "BENCH_IN_FLIGHT": str(max(in_flight // processes, 1)),
            "BENCH_STORE": store,
            "BENCH_URL": receiver.url,
            "no_proxy": "127.0.0.1",
        }
        if store:
            run([*command, "fill"], cwd=ROOT, env=environment)
            settle(store)
        for _ in range(processes):
            process = started.enter_context(running([*command, "work"], cwd=ROOT, env=environment))
        return (count - 1) / receiver.span(count, process)


def interpreter(sender: str) -> Path:
    """The Python to run a sender with: ours, or one with its requirements, set up on first use."""
    if sender not in REQUIREMENTS:
        return Path(sys.executable)
    home = TOOLS / "bench" / sender
    python, receipt = home / "bin" / "python", home / "installed"
    wanted = "\n".join([sys.version, *REQUIREMENTS[sender]])
    with contextlib.suppress(FileNotFoundError):
        if receipt.read_text() == wanted:
            return python
    print(f"Installing {REQUIREMENTS[sender][0]}", file=sys.stderr)
    run([sys.executable, "-m", "venv", "--clear", home])
    run([python, "-m", "pip", "install", *REQUIREMENTS[sender]])
    receipt.write_text(wanted)
    return python
