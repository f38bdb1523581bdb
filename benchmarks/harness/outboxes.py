"""Outboxes to measure: a config in a scratch folder, its database, and `webhookd run` on them."""

import contextlib
import itertools
import shutil
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Select, case, exists, func, select

from benchmarks.events import NAME, events
from benchmarks.harness import stores
from benchmarks.harness.meter import Drained, Meter, wait_for_start
from benchmarks.harness.processes import BenchmarkError, profiling, scratch
from benchmarks.harness.sink import Sink
from benchmarks.senders import SECRET
from tests.support.project import Process, Project
from tests.support.waiting import eventually
from webhookd.event import Event, Receipt, to_event
from webhookd.instance import Instance
from webhookd.outbox import schema

BACKLOG = 20_000
IN_FLIGHT = 64
_AT_ONCE = 1000
_LONGEST_DRAIN = 300


class Box:
    """An outbox with the folder that its config is in."""

    def __init__(self, project: Project, instance: Instance) -> None:
        self.project = project
        self.instance = instance
        self.store = instance.config.settings.database

    def accept(self, events: Iterable[dict[str, Any]]) -> list[Receipt]:
        """An event may have the key `tenant`."""
        return self.instance.accept([_to_event(**event) for event in events])

    def fill(self, events: Iterable[dict[str, Any]]) -> int:
        """Accept the events a batch at a time, and return how many deliveries they made."""
        events, made = iter(events), 0
        while receipts := self.accept(itertools.islice(events, _AT_ONCE)):
            made += sum(len(receipt.deliveries) for receipt in receipts)
        return made

    @contextlib.contextmanager
    def worker(self) -> Iterator[Process]:
        process = self.project.start("run")
        try:
            yield process
        finally:
            process.stop()

    def drain(self, receiver: Sink, count: int, *, profile: Path | None = None) -> Drained:
        """Start a worker on a backlog of `count`, and see that it sends and logs each delivery once."""
        stores.settle(self.store)
        logged = self.attempts()
        with self.worker() as worker, contextlib.ExitStack() as watching:
            wait_for_start(worker)
            meter = Meter(worker.pid, self.store)
            if profile:
                watching.enter_context(profiling(worker.pid, profile))
            if batched := any(each.batch for each in self.instance.config.endpoints.values()):
                self.wait_until_empty()  # since how many requests that takes is the worker's choice
            done = meter.drained(count, receiver.collect(1 if batched else count, worker))
        if (attempts := self.attempts() - logged) != count:
            raise BenchmarkError(f"{count} deliveries were sent, but the log gained {attempts} attempts")
        return done

    def wait_until_empty(self) -> None:
        any_queued = select(schema.queue.c.seq).limit(1)
        eventually(lambda: self._scalar(any_queued) is None, _LONGEST_DRAIN)

    def pending(self) -> int:
        return self._scalar(select(func.count()).select_from(schema.queue))

    def attempts(self) -> int:
        return self._scalar(select(func.count()).select_from(schema.attempts))

    def delivered(self) -> int:
        return self._scalar(select(func.count(schema.attempts.c.delivered_at)))

    def deliveries(self) -> int:
        return self._scalar(select(func.count()).select_from(schema.deliveries))

    def _scalar(self, query: Select) -> Any:
        return self.instance.database.read(lambda connection: connection.scalar(query))


def endpoint(url: str, **keys: Any) -> dict[str, Any]:
    """A signed `hooks.outbound` entry that takes the benchmarks' events."""
    return {"name": "bench", "url": url, "events": [NAME], "secret": SECRET} | keys


@contextlib.contextmanager
def configured(
    database: str, *endpoints: dict[str, Any], copy_of: Box | None = None, **settings: Any
) -> Iterator[Project]:
    """A folder whose outbox is on "sqlite" or "postgres". Durability and redaction are at their defaults."""
    with contextlib.ExitStack() as stack:
        if database == "postgres":
            settings["database"] = stack.enter_context(stores.postgres(copy_of and copy_of.store))
        project = stack.enter_context(Project(stack.enter_context(scratch()) / "project"))
        project.configure(*endpoints, **settings)
        if copy_of and database == "sqlite":
            shutil.copytree(copy_of.project.state_dir, project.state_dir)
        yield project


@contextlib.contextmanager
def outbox(database: str, *endpoints: dict[str, Any], **settings: Any) -> Iterator[Box]:
    with (
        configured(database, *endpoints, **settings) as project,
        Instance.open(project.config_path) as opened,
    ):
        opened.database.prepare()
        yield Box(project, opened)


def drain(
    database: str,
    receiver: Sink,
    count: int,
    *,
    sessions: int | None = None,
    batch: int | None = None,
    size: int = 1024,
    in_flight: int = IN_FLIGHT,
    profile: Path | None = None,
) -> Drained:
    """Send a backlog to one endpoint: in order within that many sessions, or else unordered."""
    entry = _entry(receiver.url_for(size * (batch or 1)), sessions, batch) | {"concurrency": in_flight}
    if receiver.ca_file:
        entry["tls"] = {"ca_file": str(receiver.ca_file)}
    with outbox(database, entry, copy_of=_filled_once(database, count, sessions, batch, size)) as box:
        return box.drain(receiver, count, profile=profile)


def count_states(instance: Instance, *endpoints: str) -> dict[str, int]:
    """How many deliveries are in each state, of those endpoints or else of all."""
    deliveries, queue, unsent, attempts = schema.deliveries, schema.queue, schema.unsent, schema.attempts
    seq = deliveries.c.seq
    state = case(
        (exists().where(queue.c.seq == seq), "pending"),
        (exists().where(attempts.c.delivery_seq == seq, attempts.c.delivered_at.is_not(None)), "delivered"),
        else_=select(unsent.c.state).where(unsent.c.seq == seq).scalar_subquery(),
    )
    each = select(state.label("state")).select_from(deliveries)
    states = (each.where(deliveries.c.endpoint.in_(endpoints)) if endpoints else each).subquery()
    by_state = select(states.c.state, func.count()).group_by(states.c.state)
    return instance.database.read(lambda connection: dict(connection.execute(by_state).all()))


@cache
def _filled_once(database: str, count: int, sessions: int | None, batch: int | None, size: int) -> Box:
    box = stores.until_exit(outbox(database, _entry("http://127.0.0.1:9/", sessions, batch)))
    box.fill(events(count, size=size, sessions=sessions or 100))
    box.instance.database.close()  # neither database can be copied while it is open
    return box


def _to_event(tenant: str | None = None, **data: Any) -> Event:
    return replace(to_event(data, via="api"), tenant=tenant)


def _entry(url: str, sessions: int | None, batch: int | None) -> dict[str, Any]:
    entry = endpoint(url, order="session" if sessions else "none")
    return entry | {"batch": {"max": batch}} if batch else entry
