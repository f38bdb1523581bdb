"""HTTP intake of single events, beside that of an earlier release."""

import asyncio
import contextlib
import json
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.events import events
from benchmarks.harness.installs import OLD, old_release
from benchmarks.harness.meter import Meter
from benchmarks.harness.outboxes import IN_FLIGHT, configured, endpoint
from benchmarks.harness.processes import BenchmarkError, serving
from benchmarks.harness.sink import sink
from benchmarks.report import Effort, Row, ratios
from tests.support.ports import free_port
from tests.support.strict import signature
from webhookd.clock import iso

_CLIENTS = 64
_SECRET = "bench-ingest-0123456789"
_LONGEST_LOAD = 120


class Load(NamedTuple):
    accepted: float  # a second
    delivered: float  # a second, from the first post to the last arrival
    cpu: float  # the service's, in µs for each event


def measure(effort: Effort) -> Iterator[Row]:
    """64 clients post 4,000 signed events, one to a request, while the same process delivers them."""
    count = effort.count(4000, least=10 * _CLIENTS)
    for database in effort.databases:
        with _service(database, Path(sys.executable)) as new, _service(database, old_release()[0]) as old:
            runs = effort.in_turn({"now": partial(new, count), OLD: partial(old, count)})
        now, then = (Load(*zip(*loads, strict=True)) for loads in runs.values())
        row = partial(Row, database=database)
        yield row("Events accepted", now.accepted, "/s")
        yield row(f"Events accepted by {OLD}", then.accepted, "/s", for_tuning=True)
        yield row(f"Intake, to that of {OLD}", ratios(now.accepted, then.accepted), "x", at_least=2)
        yield row("The same, counted to the last arrival", ratios(now.delivered, then.delivered), "x")
        yield row("The service's CPU for each event", now.cpu, "µs", for_tuning=True)
        yield row(f"That of {OLD}", then.cpu, "µs", for_tuning=True)


@contextlib.contextmanager
def _service(database: str, python: Path) -> Iterator[Callable[[int], Load]]:
    """Start the `webhookd serve` of that interpreter, and yield what loads it with so many events."""
    with contextlib.ExitStack() as stack:
        receiver, port = stack.enter_context(sink()), free_port()
        entry = endpoint(receiver.url, concurrency=IN_FLIGHT)
        project = stack.enter_context(configured(database, entry, ingest_secret_env="INGEST_SECRET"))
        project.dotenv(INGEST_SECRET=_SECRET)
        command = [python, "-E", "-m", "webhookd", "serve", "--listen", port]
        process = stack.enter_context(serving(command, port, cwd=project.path))

        def load(count: int) -> Load:
            requests = [_signed(each) for each in events(count)]
            meter, began = Meter(process.pid), time.time()
            uvloop.run(_post_all(port, requests))
            accepted = time.time()
            delivered = receiver.collect(count, process)[-1].at  # each 202 must end in an arrival
            return Load(count / (accepted - began), count / (delivered - began), meter.cpu(count)[0])

        load(4 * _CLIENTS)  # the first requests also pay for what is set up once
        yield load


def _signed(data: dict) -> bytes:
    """A request as Hermes's built-in sender makes it."""
    body = json.dumps(data | {"delivery_id": uuid.uuid4().hex, "timestamp": iso(time.time())}).encode()
    head = (
        "POST /v1/events?source=bench HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\nX-Hermes-Signature-256: {signature(_SECRET, body)}\r\n\r\n"
    )
    return head.encode() + body


async def _post_all(port: int, requests: list[bytes]) -> None:
    """The clients are bare sockets, since they share the cores with the server."""
    unsent = iter(requests)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            for request in unsent:
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
                if not head.startswith(b"HTTP/1.1 202") or b'"accepted":1,' not in body:
                    raise BenchmarkError(f"an event was not accepted: {head + body!r}")

    await asyncio.wait_for(asyncio.gather(*(client() for _ in range(_CLIENTS))), _LONGEST_LOAD)
