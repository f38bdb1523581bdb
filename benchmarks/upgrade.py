"""Upgrading a large outbox that an earlier release stored."""

import time
from collections.abc import Iterator

from benchmarks.events import json_lines
from benchmarks.harness import stores
from benchmarks.harness.installs import OLD, old_release
from benchmarks.harness.outboxes import Box, configured, endpoint
from benchmarks.harness.processes import BenchmarkError, run
from benchmarks.harness.sink import sink
from benchmarks.report import Effort, Row, progress
from tests.support.project import Project
from webhookd.config import load_config
from webhookd.instance import Instance

_DELIVERED, _PENDING = 900, 100  # made the real way; the rest are copies of them

# Runs among the files of that release, whose own benchmarks know how to copy its rows.
_MULTIPLY = """
import pathlib, sys
from benchmarks.harness.bulk import multiply
from webhookd.instance import Instance
with Instance.open(pathlib.Path(sys.argv[1])) as instance:
    multiply(instance, int(sys.argv[2]))
"""


def measure(effort: Effort) -> Iterator[Row]:
    """Time `webhookd db upgrade`, once, on a million events of 1 KB, of which a tenth are pending."""
    times = effort.count(1000)
    name = f"Upgrading {times * (_DELIVERED + _PENDING):,} deliveries stored by {OLD}"
    for database in effort.databases:
        progress(f"{database}: filling")
        with sink() as receiver, configured(database, endpoint(receiver.url), max_size="20GiB") as project:
            _store_with_old_release(project, times)
            stores.settle(load_config(project.config_path).settings.database)
            began = time.perf_counter()
            project.run("db", "upgrade", timeout=1800)
            seconds = time.perf_counter() - began
            with Instance.open(project.config_path) as instance:
                box = Box(project, instance)
                found, expected = (box.delivered(), box.pending()), (times * _DELIVERED, times * _PENDING)
                if found != expected:
                    raise BenchmarkError(f"delivered and pending should be {expected}, but are {found}")
                with box.worker() as worker:
                    receiver.collect(_PENDING, worker)  # it also sends what it was left
        yield Row(name, [seconds], "s", database=database)


def _store_with_old_release(project: Project, times: int) -> None:
    python, files = old_release()

    def webhookd(*arguments: str, count: int = 0) -> None:
        run([python, "-E", "-m", "webhookd", *arguments], cwd=project.path, input=json_lines(count))

    webhookd("emit", "--file", "-", count=_DELIVERED)
    webhookd("flush")
    webhookd("emit", "--file", "-", count=_PENDING)
    run([python, "-E", "-c", _MULTIPLY, project.config_path, str(times)], cwd=files)
