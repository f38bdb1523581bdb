"""`webhookd serve`: its intake, and its pages over a million deliveries."""

import asyncio
import contextlib
import json
import statistics
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx
import uvloop

from benchmarks.bulk import multiply
from benchmarks.drain import IN_FLIGHT
from benchmarks.events import event, events
from benchmarks.outboxes import Box, count_states, endpoint, outbox
from benchmarks.processes import BenchmarkError, cpu_seconds, settle
from benchmarks.report import DATABASES, Effort, Row, percentile, progress
from benchmarks.sink import Sink, sink
from tests.support.ports import free_port, listening
from tests.support.project import Process
from tests.support.receiver import Receiver
from tests.support.strict import signature
from tests.support.waiting import eventually
from webhookd.clock import iso

CLIENTS = 64
POSTS = 4000
STORED = 1_000_000
_TOKEN, _INGEST_SECRET = "bench-token-0123456789", "bench-ingest-0123456789"
_CREDENTIALS = {"token_env": "BENCH_TOKEN", "ingest_secret_env": "BENCH_INGEST_SECRET"}
_SEED = 1000  # deliveries made the real way; the rest are copies of them
_PROBES, _PROBE_GAP = 100, 0.01
_LONGEST_LOAD = 120

# Those that match nothing are the hard ones: no row ends the search early.
_FILTERS = (
    *("", "state=failed", "state=pending", "state=cancelled", "endpoint=bench", "event=held", "since=1h"),
    *("session=20260101_120000_000007", "cursor=500", "since=1h&state=failed", "endpoint=bench&event=held"),
    *(
        "state=delivered&event=held",
        "session=none&event=post_tool_call&state=delivered",
        "endpoint=held&state=delivered",
    ),
)
_PATHS = {
    "page": [
        *("/", "/endpoint?name=bench", "/endpoint?name=held", "/deliveries/{id}", "/skipped"),
        "/confirm?action=replay&state=pending",
        *(f"/deliveries?{query}" for query in _FILTERS),
    ],
    "API answer": [
        *("/v1/status", "/v1/endpoints", "/v1/deliveries/{id}", "/v1/deliveries?limit=1000"),
        *(f"/v1/deliveries?{query}" for query in _FILTERS),
    ],
    "scrape": ["/metrics"],
}


def measure(effort: Effort) -> Iterator[Row]:
    """Signed single events over HTTP while they are delivered; and every page, over a million deliveries."""
    for database in effort.databases:
        with sink() as receiver:
            yield from _intake(effort, database, receiver)
            yield from _pages(effort, database, receiver)


def _intake(effort: Effort, database: str, receiver: Sink) -> Iterator[Row]:
    """With the same process delivering the events meanwhile, and then with their endpoint paused."""
    count, label = effort.count(POSTS, least=10 * CLIENTS), DATABASES[database]
    entry = endpoint(receiver.url, concurrency=IN_FLIGHT)
    with (
        outbox(database, entry, **_CREDENTIALS) as box,
        _serving(box) as (process, port),
        _client(port) as client,
    ):

        def rate() -> float:
            return count / uvloop.run(_post_all(port, [_signed(each) for each in events(count)]))

        busy, before = [], cpu_seconds(process.pid)
        for _ in range(effort.runs):
            busy.append(rate())
            receiver.collect(count, process)  # each 202 must end in an arrival
        cost = (cpu_seconds(process.pid) - before) / count / effort.runs
        client.post("/v1/endpoints/bench/pause").raise_for_status()
        alone = [rate() for _ in range(effort.runs)]
        if (stored := sum(count_states(box.instance).values())) != 2 * count * effort.runs:
            raise BenchmarkError(f"{2 * count * effort.runs} events were accepted, but {stored} are stored")
    name = f"{label}: durable intake, {CLIENTS} clients"
    yield Row(f"{name}, while delivering", busy, "/s", at_least=2000, note=f"{cost * 1e6:.0f} µs of CPU each")
    yield Row(f"{name}, endpoint paused", alone, "/s", at_least=2000)


def _signed(data: dict) -> bytes:
    """A request as Hermes's built-in sender makes it."""
    body = json.dumps(data | {"delivery_id": uuid.uuid4().hex, "timestamp": iso(time.time())}).encode()
    head = (
        "POST /v1/events?source=bench HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\nX-Hermes-Signature-256: {signature(_INGEST_SECRET, body)}\r\n\r\n"
    )
    return head.encode() + body


async def _post_all(port: int, requests: list[bytes]) -> float:
    """Seconds taken. The clients are bare sockets, since they share the cores with the server."""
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

    began = time.monotonic()
    await asyncio.wait_for(asyncio.gather(*(client() for _ in range(CLIENTS))), _LONGEST_LOAD)
    return time.monotonic() - began


def _pages(effort: Effort, database: str, receiver: Sink) -> Iterator[Row]:
    label = DATABASES[database]
    with _large_outbox(database, receiver, effort.count(STORED // _SEED)) as box, _serving(box) as served:
        stored = f"{sum(count_states(box.instance).values()):,} stored"
        with _client(served[1]) as client:
            id = client.get("/v1/deliveries?state=failed").json()["deliveries"][0]["id"]
            paths = {kind: [path.format(id=id) for path in some] for kind, some in _PATHS.items()}
            for kind, some in paths.items():
                times = {path: [_fetch(client, path) for _ in range(effort.runs)] for path in some}
                worst = max(times, key=lambda path: statistics.median(times[path]))
                yield Row(f"{label}: slowest {kind}, {stored}", times[worst], "ms", at_most=200, note=worst)

            everything = [path for some in paths.values() for path in some]
            alone = [_delay(client, served, receiver, []) for _ in range(effort.runs)]
            browsed = [_delay(client, served, receiver, everything) for _ in range(effort.runs)]
    yield Row(f"{label}: post to arrival, p99, nobody looking", alone, "ms")
    yield Row(f"{label}: the same, all of those fetched without pause", browsed, "ms", at_most=200)


@contextlib.contextmanager
def _large_outbox(database: str, receiver: Sink, times: int) -> Iterator[Box]:
    """Of each hundred deliveries, 85 are delivered, 5 failed and 10 held."""
    refusing = Receiver(400)
    failing = endpoint(refusing.url, name="failing", events=["failing"])
    held = {"name": "held", "url": receiver.url, "events": ["held"], "secret_env": "BENCH_NEVER_SET"}
    with outbox(database, endpoint(receiver.url), failing, held, max_size="20GiB", **_CREDENTIALS) as box:
        delivered = box.fill(events(850, size=0))
        box.fill([*events(50, size=0, name="failing"), *events(100, size=0, name="held")])
        with refusing, box.worker() as worker:
            receiver.collect(delivered, worker)
            eventually(lambda: count_states(box.instance)["pending"] == 100, 60)
        progress(f"{DATABASES[database]}: making {_SEED * times:,} deliveries")
        multiply(box.instance, times)
        settle(box.instance.config.settings.database)
        yield box


def _delay(client: httpx.Client, served: tuple[Process, int], receiver: Sink, paths: list[str]) -> float:
    """The 99th percentile, in ms, from posting an event to its arrival, while `paths` are fetched in turn."""
    sent: dict[str, float] = {}

    def probe() -> None:
        for number in range(_PROBES):
            at = time.time()
            receipt = client.post("/v1/events", json=event(number)).raise_for_status().json()["receipts"][0]
            sent[receipt["deliveries"]["bench"]] = at
            time.sleep(_PROBE_GAP)

    with ThreadPoolExecutor(1) as thread:
        probing = thread.submit(probe)
        while paths and not probing.done():
            for path in paths:
                _fetch(client, path)
        probing.result()
    return 1000 * percentile([a.at - sent[a.delivery_id] for a in receiver.collect(_PROBES, served[0])], 99)


def _fetch(client: httpx.Client, path: str) -> float:
    began = time.monotonic()
    if (answer := client.get(path)).status_code != 200:
        raise BenchmarkError(f"{path} answered {answer.status_code}: {answer.text[:300]}")
    return 1000 * (time.monotonic() - began)


def _client(port: int) -> httpx.Client:
    headers = {"Authorization": f"Bearer {_TOKEN}"}
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False)


@contextlib.contextmanager
def _serving(box: Box) -> Iterator[tuple[Process, int]]:
    port = free_port()
    variables = {"BENCH_TOKEN": _TOKEN, "BENCH_INGEST_SECRET": _INGEST_SECRET}
    process = box.project.start("serve", "--listen", port, env=variables)
    try:
        process.wait_for("worker started")
        eventually(lambda: listening(port))
        yield process, port
    finally:
        process.stop()
