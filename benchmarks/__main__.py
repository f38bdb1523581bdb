import argparse
import importlib
import os
import platform
import sqlite3
import sys
import time
import traceback
from dataclasses import replace

import benchmarks
from benchmarks import page
from benchmarks.harness.processes import BenchmarkError, clean_up_when_terminated
from benchmarks.report import DATABASES, Effort, Row, progress, tables

# Each is a module of this package with `measure(effort)`, which yields rows.
PARTS = {
    "drain": "a backlog's rate, CPU and memory, beside Graphile Worker",
    "tenants": "one event for each of 20,000 tenants, and the pages with those tenants",
    "dead": "a healthy tenant's latency while 3,000 endpoints begin to fail, and their CPU afterwards",
    "emit": "emit(connection=) and emit_many beside plain INSERTs, and the time to import webhookd",
    "latency": "the time from emit to arrival",
    "intake": "posting events over HTTP, beside 1.1.0",
    "steady": "PostgreSQL's size over eight minutes with short retention; it can share the machine",
    "footprint": "memory when idle and with the largest events, idle CPU and writes, and start-up time",
    "pages": "the dashboard and the API over a million deliveries",
    "upgrade": "upgrading a million deliveries that 1.1.0 stored",
    "agents": "the Agents page, over 10,000 sessions and a year of totals",
    "capture": "the cost of capture inside Hermes, and the time from spool to arrival",
    "answering": "how soon Hermes goes on after a tap on an alert's button",
    "redaction": "the cost of redaction",
    "queues": "the drain beside Celery, Procrastinate and PgQueuer, with a chart",
}
QUICK = Effort(scale=0.05, runs=1)


def main() -> int:
    options = _options()
    base = QUICK if options.quick else Effort()
    databases = [options.database] if options.database else base.databases
    effort = Effort(options.scale or base.scale, options.runs or base.runs, databases)

    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{system}, {versions}, load {os.getloadavg()[0]:.1f} at the start.")
    print(f"Share of the full work: {effort.scale:.0%}. Medians, with the range; **bold** misses its target.")
    began, rows, broken = time.monotonic(), [], []
    for name, runs in options.parts or [(name, None) for name in PARTS]:
        if not _measure(name, replace(effort, runs=runs or effort.runs), rows, write=options.write):
            broken.append(name)

    judged = [row for row in rows if row.holds is not None]
    if judged:
        print(f"\n## Targets\n\n{tables(judged)}")
    held = sum(row.holds for row in judged)
    print(f"\n{held} of {len(judged)} targets hold. {time.monotonic() - began:.0f} s.")
    if broken:
        print(f"\nNot measured: {', '.join(broken)}")
    return 1 if broken else 0


def _measure(name: str, effort: Effort, rows: list[Row], *, write: bool) -> bool:
    """Print one part and add its rows. False if it broke, which must not cost the rest of a long run."""
    print(f"\n## {name}\n", flush=True)
    began, first, fault = time.monotonic(), len(rows), None
    try:
        measure = importlib.import_module(f"benchmarks.{name}").measure
        print(f"{measure.__doc__}\n", flush=True)
        for row in measure(effort):
            rows.append(row)
    except Exception as error:
        fault = str(error) if isinstance(error, BenchmarkError) else traceback.format_exc()
    progress("")
    runs = min(effort.runs, max((len(row.samples) for row in rows[first:]), default=0))
    print(f"{tables(rows[first:])}\n\nRuns: {runs}.")
    if fault:
        print(f"NOT MEASURED: {fault}")
    elif write:
        page.write_rows(name, rows[first:])
    print(f"It took {time.monotonic() - began:.0f} s.", flush=True)
    return not fault


def _part(text: str) -> tuple[str, int | None]:
    name, _, runs = text.partition(":")
    if name not in PARTS:
        raise argparse.ArgumentTypeError(f"no part named {name}; there are {', '.join(PARTS)}")
    return name, int(runs) if runs else None


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=benchmarks.__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:<11}{about}" for name, about in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", type=_part, metavar="PART[:RUNS]", help="by default, all of them")
    parser.add_argument("--quick", action="store_true", help="only see that it works: one small run")
    parser.add_argument("--scale", type=float, help="share of the full work to do")
    parser.add_argument("--runs", type=int, help=f"runs to take the median of (default: {Effort.runs})")
    parser.add_argument("--database", choices=DATABASES, help="measure webhookd on this one only")
    parser.add_argument("--write", action="store_true", help="also put the tables in docs/benchmarks.md")
    options = parser.parse_args()
    if options.write and (options.quick or options.scale):
        parser.error("only figures taken at the full scale are fit for --write")
    return options


if __name__ == "__main__":
    clean_up_when_terminated()
    sys.exit(main())
