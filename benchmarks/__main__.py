import argparse
import importlib
import os
import platform
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

import benchmarks
from benchmarks import chart
from benchmarks.processes import BenchmarkError
from benchmarks.report import DATABASES, Effort, Row, show, show_heading
from tests.support.programs import TOOLS

# Each is a module of this package with `measure(effort)`, which yields rows.
PARTS = ("drain", "isolation", "history", "scaling", "footprint", "capture", "service", "redaction")
QUICK = Effort(scale=0.05, runs=1)


def main() -> int:
    options = _options()
    base = QUICK if options.quick else Effort()
    databases = [options.database] if options.database else base.databases
    effort = Effort(options.scale or base.scale, options.runs or base.runs, databases)

    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{system}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at the start")
    print(f"Runs: {effort.runs}. Share of the full work: {effort.scale:.0%}.")
    began, rows, broken = time.monotonic(), [], []
    for name in options.parts or PARTS:
        first = len(rows)
        try:
            for row in _run(name, effort):
                rows.append(row)
            if name == "drain":
                chart.write(options.chart, rows[first:], effort, system)
                print(f"Chart: {options.chart}")
        except Exception as error:  # one part's fault must not cost the rest of a long run
            print(f"NOT MEASURED: {error if isinstance(error, BenchmarkError) else traceback.format_exc()}")
            broken.append(name)

    judged = [row for row in rows if row.holds is not None]
    missed = [row for row in judged if not row.holds]
    print(f"\n{len(judged) - len(missed)} of {len(judged)} targets hold. {time.monotonic() - began:.0f} s.")
    for row in missed:
        show(row)
    if broken:
        print(f"Not measured: {', '.join(broken)}")
    return 1 if broken else 0


def _run(name: str, effort: Effort) -> Iterator[Row]:
    measure = importlib.import_module(f"benchmarks.{name}").measure
    print(f"\n{name}: {measure.__doc__}")
    show_heading()
    began = time.monotonic()
    for row in measure(effort):
        show(row)
        yield row
    print(f"({time.monotonic() - began:.0f} s)", flush=True)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=benchmarks.__doc__)
    parser.add_argument("parts", nargs="*", metavar="NAME", help=", ".join(PARTS))
    parser.add_argument("--quick", action="store_true", help="only see that it works: one small run")
    parser.add_argument("--scale", type=float, help="share of the full work to do")
    parser.add_argument("--runs", type=int, help=f"runs to take the median of (default: {Effort.runs})")
    parser.add_argument("--database", choices=DATABASES, help="measure webhookd on this one only")
    parser.add_argument("--chart", type=Path, default=TOOLS / "bench" / "drain.svg", metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no benchmark named {', '.join(sorted(unknown))}; there are {', '.join(PARTS)}")
    return options


if __name__ == "__main__":
    sys.exit(main())
