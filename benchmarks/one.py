"""Drain one backlog with webhookd alone. This is the case to tune with."""

import argparse
from pathlib import Path

from benchmarks.drain import BACKLOG, IN_FLIGHT
from benchmarks.events import events
from benchmarks.outboxes import endpoint, outbox
from benchmarks.report import DATABASES
from benchmarks.sink import sink


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.one", description=__doc__)
    parser.add_argument("database", choices=DATABASES)
    parser.add_argument("--events", type=int, default=BACKLOG)
    parser.add_argument("--size", type=int, default=1024, help="of an event, in bytes")
    parser.add_argument("--sessions", type=int, help="keep order within this many (default: unordered)")
    parser.add_argument("--concurrency", type=int, default=IN_FLIGHT)
    parser.add_argument("--profile", type=Path, metavar="FILE", help="write py-spy's folded stacks here")
    options = parser.parse_args()

    with sink() as receiver:
        url = receiver.url_for(options.size)
        entry = endpoint(
            url, order="session" if options.sessions else "none", concurrency=options.concurrency
        )
        with outbox(options.database, entry) as box:
            count = box.fill(events(options.events, size=options.size, sessions=options.sessions or 100))
            done = box.drain(receiver, count, profile=options.profile)
    cpu = f"{done.cpu / count * 1e6:.0f} µs of the worker's CPU each (start-up included)"
    print(f"{done.rate:,.0f} a second, {cpu}, {done.memory:.0f} MB at the peak")


if __name__ == "__main__":
    main()
