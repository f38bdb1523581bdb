"""Real workers in threads of the test's own process, so that a test can move their clock.

Tests read the log, repair and flush through the rig, so that only this file knows where that code lives.
"""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from tests.support.waiting import eventually, retry_database_for, wait_for_locks
from webhookd import Outbox, spool
from webhookd.clock import Clock
from webhookd.event import to_event
from webhookd.instance import Instance
from webhookd.operations import agents, flush, log, repairs, status
from webhookd.worker import Worker


class Rig:
    def __init__(self, project, **settings):
        self.project = project
        self.clock = Clock()
        self.settings = settings
        self.instance = None
        self.workers = []
        self._outbox = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(patience=0)
        for opened in (self._outbox, self.instance):
            if opened:
                opened.close()

    @property
    def outbox(self):
        """What an application would open beside the workers. Its clock does not move with theirs."""
        self._outbox = self._outbox or Outbox.from_config(self.project.config_path)
        return self._outbox

    def configure(self, *endpoints, **settings):
        """Each endpoint is a dict; unless it says otherwise it is named `ci` and takes every event."""
        entries = [{"name": "ci", "events": ["*"]} | endpoint for endpoint in endpoints]
        self.project.configure(*entries, **self.settings | settings)
        self.open()

    def open(self):
        """Take up the project's config as it is."""
        if self.instance is None:
            self.instance = Instance.open(self.project.config_path, self.clock)
        self.instance.refresh()

    def emit(self, count=1, *, name="ping", session="s", first=0, event_id=None, **extra):
        """Accept events whose `extra.n` counts up from `first`."""
        common = {"hook_event_name": name, "session_id": session, "event_id": event_id}
        return self.accept([common | {"extra": {"n": n, **extra}} for n in range(first, first + count)])

    def accept(self, events):
        """Accept these dicts in one transaction."""
        return self.instance.accept([to_event(event, via="api") for event in events])

    def capture(self, event, via="hook"):
        """Leave an event in the spool, as an agent does."""
        assert spool.write(self.instance.config.spool_dir, event, via=via)

    def drop_capture(self):
        """Count an event as lost to a full spool."""
        spool.count_drop(self.instance.config.spool_dir, spool.FULL)

    def start(self, count=1):
        self.workers += [RunningWorker(self.project.config_path, self.clock) for _ in range(count)]

    def stop(self, **options):
        while self.workers:
            self.workers.pop().stop(**options)

    def drain(self):
        """Run a worker until only held deliveries are left."""
        worker = RunningWorker(self.project.config_path, self.clock)
        try:
            eventually(lambda: worker.worker.idle_for is not None or worker.error)
        finally:
            worker.stop(patience=0)

    def advance(self, seconds):
        self.clock.advance(seconds)
        self.instance.wake_workers()

    def deliveries(self, **wanted):
        """Oldest first."""
        return log.deliveries(self.instance, log.Filter(**wanted), 10_000, after=0)

    def states(self, **wanted):
        return [delivery.state for delivery in self.deliveries(**wanted)]

    def skipped(self, limit=10_000, **wanted):
        """Newest first."""
        return log.skipped(self.instance, log.Filter(**wanted), limit)

    def show(self, id):
        return log.show(self.instance, id)

    def attempts(self, place=0):
        return self.show(self.deliveries()[place].id).attempts

    def status(self):
        return status.status(self.instance)

    def agents(self, **options):
        return agents.agents(self.instance, **options)

    def act_on_deadlines(self):
        """Let the rules do what is due, as a worker would, and send nothing."""

        def write(connection):
            moment = self.instance.database.moment(connection)
            self.instance.intake.act_on_deadlines(connection, moment, until=moment.now)

        self.instance.database.write(write)

    def flush(self, **options):
        return asyncio.run(flush.flush(self.instance, **options))

    def pause(self, endpoint, seconds=None):
        repairs.pause(self.instance, endpoint, seconds)

    def resume(self, endpoint):
        repairs.resume(self.instance, endpoint)

    def replay(self, *, to=None, new_id=False, **wanted):
        selection = repairs.to_replay(self.instance, log.Filter(**wanted), to=to)
        return repairs.replay(self.instance, selection, to=to, new_id=new_id)

    def cancel(self, **wanted):
        return repairs.cancel(self.instance, repairs.to_cancel(self.instance, log.Filter(**wanted)))

    def dismiss(self, **wanted):
        return repairs.dismiss(self.instance, repairs.to_dismiss(self.instance, log.Filter(**wanted)))

    def count_prunable(self):
        return repairs.count_prunable(self.instance)

    def prune(self):
        return repairs.prune(self.instance)

    def wait_for_attempts(self, count, place=0):
        """Wait until that many are on record, and the delivery is out of the worker's hands."""
        eventually(
            lambda: (row := self.deliveries()[place]).attempts >= count and row.waiting != "being sent"
        )
        return self.deliveries()[place]

    @contextlib.contextmanager
    def locked(self):
        """Hold the SQLite file's write lock. Meanwhile, and only then, calls soon give up waiting for it."""
        with contextlib.closing(sqlite3.connect(self.instance.database.address, timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.MonkeyPatch.context() as patch:
                wait_for_locks(patch, 0.05)
                retry_database_for(patch, 0.1)
                yield


class RunningWorker:
    def __init__(self, config_path, clock):
        self.error = None
        self._instance = Instance.open(config_path, clock)
        self.worker = Worker(self._instance)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(self.worker.run())
            except BaseException as error:
                self.error = error

    def stop(self, **options):
        if not self.error:
            self._loop.call_soon_threadsafe(lambda: self.worker.stop(**options))
        self._thread.join()
        self._instance.close()
        if self.error:
            raise self.error


def numbers(requests):
    return [request.json["extra"]["n"] for request in requests]


@pytest.fixture
def rig(project):
    """On SQLite: for behaviour that no SQL decides."""
    with Rig(project, source="laptop") as rig:
        yield rig


@pytest.fixture
def each_rig(project, database_url):
    """On each database in turn."""
    with Rig(project, database=database_url) as rig:
        yield rig
