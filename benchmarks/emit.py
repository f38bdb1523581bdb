"""What `emit` costs an application inside its own transaction, and what importing webhookd costs it."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from sqlalchemy import JSON, Column, Connection, Engine, Integer, MetaData, Table, create_engine

import webhookd
from benchmarks.events import NAME, event
from benchmarks.harness.installs import OLD, old_release
from benchmarks.harness.meter import Meter
from benchmarks.harness.outboxes import Box
from benchmarks.harness.processes import BenchmarkError, run, scratch
from benchmarks.harness.tenants import tenant, with_tenants
from benchmarks.report import Effort, Row, ratios

_TENANTS = 20
_MANY = 1000
_ROUNDS_OF_MANY = 10
_WARM_UP = 20  # Drivers prepare a statement only once they have seen it a few times.
_PLAIN = Table("plain", MetaData(), Column("id", Integer, primary_key=True), Column("body", JSON))

# The second time shows an import that was only put off until the first call.
_APPLICATION = """
import time
began = time.perf_counter()
from webhookd import Outbox
imported = time.perf_counter()
endpoint = {"url": "http://127.0.0.1:9/", "events": ["order.paid"], "secret": "benchmark"}
with Outbox(database="sqlite:///outbox.db", endpoints=[endpoint]) as outbox:
    assert outbox.emit("order.paid", {"order": 1042}).deliveries
    print(1000 * (imported - began), 1000 * (time.perf_counter() - began))
"""

Write = Callable[[Connection, int], object]


def measure(effort: Effort) -> Iterator[Row]:
    """`emit(connection=)` in turn with a plain INSERT, and the start of an application that only emits."""
    for database in effort.databases:
        with with_tenants(database, "http://127.0.0.1:9", _TENANTS) as box:
            emitted, plain, many, bulk = _in_transactions(effort, box)
        row, target = partial(Row, database=database), 3 if database == "postgres" else None
        yield row("`emit(connection=)` and its commit, CPU of client and server", emitted, "µs")
        yield row("A plain INSERT and its commit", plain, "µs")
        yield row("`emit(connection=)`, to a plain INSERT", ratios(emitted, plain), "x", at_most=target)
        yield row(f"`emit_many` of {_MANY:,} and its commit, for each event", many, "µs")
        yield row("A bulk INSERT of as many rows, for each row", bulk, "µs")
        yield row("`emit_many`, to a bulk INSERT", ratios(many, bulk), "x", at_most=3)
    yield from _starts(effort)


def _in_transactions(effort: Effort, box: Box) -> list[list[float]]:
    count = effort.count(1000, least=50)
    extras = [event(number)["extra"] for number in range(max(count, _MANY))]
    events = [{"name": NAME, "extra": extras[n], "tenant": tenant(n % _TENANTS)} for n in range(_MANY)]
    rows = [{"body": extra} for extra in extras[:_MANY]]
    engine = create_engine(box.instance.database.engine.url)
    _PLAIN.create(engine)
    insert = _PLAIN.insert().inline()
    with webhookd.Outbox.from_config(box.project.config_path) as outbox:

        def emit(connection: Connection, number: int) -> None:
            outbox.emit(NAME, extras[number], tenant=tenant(number % _TENANTS), connection=connection)

        def plain(connection: Connection, number: int) -> None:
            connection.execute(insert, rows[number])

        def many(connection: Connection, _: int) -> None:
            outbox.emit_many(events, connection=connection)

        def bulk(connection: Connection, _: int) -> None:
            connection.execute(insert, rows)

        cpu = partial(_cpu, engine, box.store)
        runs = effort.in_turn(
            {write.__name__: partial(cpu, write, _WARM_UP, count, 1) for write in (emit, plain)}
            | {write.__name__: partial(cpu, write, 1, _ROUNDS_OF_MANY, _MANY) for write in (many, bulk)}
        )
    engine.dispose()
    if box.pending() != (expected := effort.runs * (_WARM_UP + count + (1 + _ROUNDS_OF_MANY) * _MANY)):
        raise BenchmarkError(f"{expected} events were emitted, but {box.pending()} deliveries are pending")
    return [runs[name] for name in ("emit", "plain", "many", "bulk")]


def _cpu(engine: Engine, store: str, write: Write, warm_up: int, count: int, rows: int) -> float:
    """In µs for each row of `count` transactions, of this process and of PostgreSQL together."""
    with engine.connect() as connection:

        def repeat(times: int) -> None:
            for number in range(times):
                with connection.begin():
                    write(connection, number)

        repeat(warm_up)
        meter = Meter(os.getpid(), store)
        repeat(count)
        return sum(meter.cpu(count * rows))


def _starts(effort: Effort) -> Iterator[Row]:
    def start(python: Path | str, folder: Path) -> list[float]:
        return [float(each) for each in run([python, "-E", "-c", _APPLICATION], cwd=folder).split()]

    with scratch() as new, scratch() as old:
        cases = {"now": partial(start, sys.executable, new), OLD: partial(start, old_release()[0], old)}
        for case in cases.values():
            case()  # The first start compiles the modules and creates the tables.
        now, then = (list(zip(*times, strict=True)) for times in effort.in_turn(cases).values())
    names = "`from webhookd import Outbox`", "That import and the first `emit`"
    for name, these, those in zip(names, now, then, strict=True):
        yield Row(name, these, "ms")
        yield Row(f"{name}, with {OLD}", those, "ms", for_tuning=True)
        yield Row(f"{name}, to {OLD}'s", ratios(these, those), "x", at_most=1)
