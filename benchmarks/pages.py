"""The pages of `webhookd serve`, over a million deliveries."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx

from benchmarks.events import event, events
from benchmarks.harness.bulk import multiply
from benchmarks.harness.outboxes import Box, endpoint, outbox
from benchmarks.harness.serving import TOKEN_ENV, fetch, served, slowest
from benchmarks.harness.sink import Sink, sink
from benchmarks.harness.stores import settle
from benchmarks.report import DATABASES, Effort, Row, percentile, progress
from tests.support.project import Process
from tests.support.receiver import Receiver
from tests.support.waiting import eventually

STORED = 1_000_000
_SEED = 1000  # deliveries made the real way; the rest are copies of them
_PROBES, _PROBE_GAP = 100, 0.01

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
        *(
            "/deliveries?state=delivered&recent=1&own=1",
            "/deliveries?state=failed&state=expired&unsent=1&own=1",
        ),
        *(f"/deliveries?{query}" for query in _FILTERS),
    ],
    "API answer": [
        *("/v1/status", "/v1/endpoints", "/v1/deliveries/{id}", "/v1/deliveries?limit=1000"),
        *(f"/v1/deliveries?{query}" for query in _FILTERS),
    ],
    "scrape": ["/metrics"],
}


def measure(effort: Effort) -> Iterator[Row]:
    """Fetch every page over a million deliveries, and see what that does to delivery meanwhile."""
    for database in effort.databases:
        with sink() as receiver:
            yield from _pages(effort, database, receiver)


def _pages(effort: Effort, database: str, receiver: Sink) -> Iterator[Row]:
    row = partial(Row, unit="ms", database=database)
    with (
        _large_outbox(database, receiver, effort.count(STORED // _SEED)) as box,
        served(box) as (serve, client),
    ):
        serve.wait_for("worker started")
        stored = f"{box.deliveries():,} stored"
        id = client.get("/v1/deliveries?state=failed").json()["deliveries"][0]["id"]
        for kind, paths in _PATHS.items():
            path, times = slowest(client, paths, effort.runs, id=id)
            yield row(f"Slowest {kind}, {stored}", times, at_most=200, note=f"`{path}`")

        everything = [path.format(id=id) for paths in _PATHS.values() for path in paths]
        alone = [_delay(client, serve, receiver, []) for _ in range(effort.runs)]
        browsed = [_delay(client, serve, receiver, everything) for _ in range(effort.runs)]
    yield row("Post to arrival, p99, with nobody looking", alone, for_tuning=True)
    yield row("The same, while all of those are fetched without pause", browsed, at_most=200, for_tuning=True)


@contextlib.contextmanager
def _large_outbox(database: str, receiver: Sink, times: int) -> Iterator[Box]:
    """Of each hundred deliveries, 85 are delivered, 5 failed and 10 held."""
    refusing = Receiver(400)
    failing = endpoint(refusing.url, name="failing", events=["failing"])
    held = {"name": "held", "url": receiver.url, "events": ["held"], "secret_env": "BENCH_NEVER_SET"}
    with outbox(
        database, endpoint(receiver.url), failing, held, max_size="20GiB", token_env=TOKEN_ENV
    ) as box:
        delivered = box.fill(events(850, size=0))
        box.fill([*events(50, size=0, name="failing"), *events(100, size=0, name="held")])
        with refusing, box.worker() as worker:
            receiver.collect(delivered, worker)
            eventually(lambda: box.pending() == 100, 60)
        progress(f"{DATABASES[database]}: making {_SEED * times:,} deliveries")
        multiply(box.instance, times)
        settle(box.store)
        yield box


def _delay(client: httpx.Client, serve: Process, receiver: Sink, paths: list[str]) -> float:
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
                fetch(client, path)
        probing.result()
    return 1000 * percentile([a.at - sent[a.delivery_id] for a in receiver.collect(_PROBES, serve)], 99)
