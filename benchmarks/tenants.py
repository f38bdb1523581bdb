"""100,000 endpoints in 20,000 tenants, beside 100 endpoints in 20."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from benchmarks.drain import rates
from benchmarks.harness.meter import Drained
from benchmarks.harness.outboxes import Box
from benchmarks.harness.serving import served, slowest
from benchmarks.harness.sink import Sink, sink
from benchmarks.harness.tenants import KINDS, event_for, tenant, with_tenants
from benchmarks.report import DATABASES, Effort, Row, progress, ratios
from webhookd.operations import log
from webhookd.tenants.links import portal_link

FEW, MANY = 20, 20_000  # tenants

_SHOWN = tenant(7)
# Those that match nothing are the hard ones: no row ends the search early.
_FILTERS = ("", "state=failed", "state=delivered", "event=none", "session=none", "since=1h")
_PATHS = (
    *("/", "/endpoint?name={endpoint}", "/deliveries/{id}", f"/tenant?id={_SHOWN}"),
    *(f"/deliveries?tenant={_SHOWN}&{query}" for query in _FILTERS),
    *("{portal}/", "{portal}/endpoint?name={endpoint}", "{portal}/deliveries/{id}"),
    *(f"{{portal}}/deliveries?{query}" for query in _FILTERS),
    *("/v1/status", "/v1/endpoints", "/v1/deliveries", "/metrics"),
    *(f"/v1/tenants/{_SHOWN}/{path}" for path in ("endpoints", "deliveries")),
)


def measure(effort: Effort) -> Iterator[Row]:
    """Drain one event for each of 20,000 tenants, in turn with as many events on 100 endpoints."""
    count = effort.count(MANY, least=10 * FEW)
    for database in effort.databases:
        progress(f"{DATABASES[database]}: making {count * len(KINDS):,} endpoints")
        with (
            sink() as receiver,
            with_tenants(database, receiver.url, FEW) as few,
            with_tenants(database, receiver.url, count) as many,
        ):
            rows = [*_drains(effort, receiver, few, many, count), _pages(effort, many)]
        yield from (replace(row, database=database) for row in rows)


def _drains(effort: Effort, receiver: Sink, few: Box, many: Box, count: int) -> Iterator[Row]:
    def drain(box: Box, over: int) -> Drained:
        """Each of the first `over` tenants gets its share, at each of its endpoints in turn."""
        kinds = [KINDS[n // over % len(KINDS)] for n in range(count)]
        events = (event_for(tenant(n % over), n, name=kind) for n, kind in enumerate(kinds))
        return box.drain(receiver, box.fill(events))

    runs = effort.in_turn({"few": partial(drain, few, FEW), "spread": partial(drain, many, count)})
    base, spread = rates(runs["few"]), rates(runs["spread"])
    yield Row("Drain, on 100 endpoints", base, "/s")
    yield Row(f"Drain, with one event for each of {count:,} tenants", spread, "/s")
    yield Row("One event for each tenant, to as many on 100 endpoints", ratios(spread, base), "x", 0.5)
    peaks = [each.memory for each in runs["spread"]]
    yield Row("Peak memory, draining for all tenants", peaks, "MB", at_most=150)


def _pages(effort: Effort, box: Box) -> Row:
    (shown,) = log.deliveries(box.instance, log.Filter(tenant=_SHOWN), 1)
    portal = urlsplit(portal_link(box.instance, _SHOWN)).path
    with served(box) as (_, client):
        path, times = slowest(
            client, _PATHS, effort.runs, id=shown.id, endpoint=shown.endpoint, portal=portal
        )
    return Row("Slowest page or API answer, with all tenants", times, "ms", at_most=200, note=f"`{path}`")
