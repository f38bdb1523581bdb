"""Outboxes to measure: a config in a scratch folder, its database, and `webhookd run` on them."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, func, select

from benchmarks.processes import (
    BenchmarkError,
    cpu_seconds,
    peak_memory,
    postgres,
    profiling,
    scratch,
    settle,
)
from benchmarks.senders import SECRET
from benchmarks.sink import Sink
from tests.support.project import Process, Project
from webhookd.event import Receipt, to_event
from webhookd.instance import Instance
from webhookd.outbox import schema

_BATCH = 1000


@dataclass(frozen=True)
class Drained:
    count: int
    seconds: float  # from the first arrival to the last
    cpu: float  # the worker's, in seconds, since it started
    memory: float  # the worker's peak, in MB

    @property
    def rate(self) -> float:
        return (self.count - 1) / self.seconds


class Box:
    """An outbox with the folder that its config is in."""

    def __init__(self, project: Project, instance: Instance) -> None:
        self.project = project
        self.instance = instance

    def accept(self, events: Iterable[dict[str, Any]]) -> list[Receipt]:
        return self.instance.accept([to_event(event, via="api") for event in events])

    def fill(self, events: Iterable[dict[str, Any]]) -> int:
        """Accept the events a batch at a time, and return how many deliveries they made."""
        events, made = iter(events), 0
        while receipts := self.accept(itertools.islice(events, _BATCH)):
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
        settle(self.instance.config.settings.database)
        logged = self.attempts()
        with self.worker() as worker, contextlib.ExitStack() as watching:
            if profile:
                watching.enter_context(profiling(worker.pid, profile))
            done = Drained(
                count, receiver.span(count, worker), cpu_seconds(worker.pid), peak_memory(worker.pid)
            )
        if (attempts := self.attempts() - logged) != count:
            raise BenchmarkError(f"{count} deliveries arrived, but the log gained {attempts} attempts")
        return done

    def attempts(self) -> int:
        return self.instance.database.read(_count_attempts)


def endpoint(url: str, **keys: Any) -> dict[str, Any]:
    """A signed `hooks.outbound` entry that takes the benchmarks' events."""
    return {"name": "bench", "url": url, "events": ["post_tool_call"], "secret": SECRET} | keys


@contextlib.contextmanager
def outbox(database: str, *endpoints: dict[str, Any], **settings: Any) -> Iterator[Box]:
    """An empty outbox on "sqlite" or "postgres". Durability and redaction are at their defaults."""
    with contextlib.ExitStack() as stack:
        if database == "postgres":
            settings["database"] = stack.enter_context(postgres())
        project = stack.enter_context(Project(stack.enter_context(scratch()) / "project"))
        project.configure(*endpoints, **settings)
        instance = stack.enter_context(Instance.open(project.config_path))
        instance.database.prepare()
        yield Box(project, instance)


def count_states(instance: Instance) -> dict[str, int]:
    by_state = select(schema.deliveries.c.state, func.count()).group_by(schema.deliveries.c.state)
    return instance.database.read(lambda connection: dict(connection.execute(by_state).all()))


def _count_attempts(connection: Connection) -> int:
    return connection.scalar(select(func.count()).select_from(schema.attempts))
