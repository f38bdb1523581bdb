"""The process that emits a chaos run's events."""

import ctypes
import os
import signal
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.chaos import forks
from benchmarks.chaos.crowd import CROWD, Crowd
from benchmarks.chaos.events import BLOCK, TENANTS, Events
from benchmarks.chaos.releases import config_of
from webhookd.errors import OutboxError
from webhookd.event import Event
from webhookd.instance import Instance

_AT_ONCE = 500
_TRICKLE, _TRICKLE_EVERY = 25, 0.25  # events, and seconds
_LONGEST_CHILD = 120  # seconds
_TWICE_EVERY = 10 * BLOCK  # events


class _Pace(ctypes.Structure):
    """The run sets the last four. `by_children` counts the events that forks have emitted."""

    _fields_ = [
        (name, ctypes.c_long)
        for name in ("emitted", "of_crowd", "by_children", "limit", "ending", "release", "forking")
    ]


class Emitter:
    """It goes at full speed up to `limit`. Past that it trickles, so that a fault always meets work."""

    def __init__(
        self, conditions: forks.Conditions, folder: Path, events: Events, crowd: Crowd, among: int
    ) -> None:
        """The crowd's events are spread evenly `among` so many of the others."""
        self.pace = forks.CONTEXT.RawValue(_Pace)
        self._news, theirs = forks.CONTEXT.Pipe(duplex=False)
        self._process = forks.start(_emit, conditions, folder, events, crowd, among, self.pace, theirs)
        theirs.close()
        self.refusals: list[str] = []  # what it was told each time that it could not write
        self.in_doubt: set[int] = set()  # refused events with no id, which may have been stored all the same

    def end(self) -> None:
        """Stop at the first end of a block that is at or past the limit."""
        self.pace.ending = True

    def has_ended(self) -> bool:
        """This also takes in its news."""
        try:
            while self._news.poll():
                why, in_doubt = self._news.recv()
                self.refusals.append(why)
                self.in_doubt.update(in_doubt)
        except EOFError:
            self._process.join()
            if self._process.exitcode:
                raise RuntimeError(f"the emitter ended with exit code {self._process.exitcode}") from None
            return True
        return False

    def close(self) -> None:
        forks.end(self._process)
        self._news.close()


def _emit(
    conditions: forks.Conditions,
    folder: Path,
    events: Events,
    crowd: Crowd,
    among: int,
    pace: _Pace,
    news: Connection,
) -> None:
    conditions.apply()

    def accept(batch: list[Event]) -> bool:
        try:
            instance.accept(batch)
        except OutboxError as error:
            why = str(error).replace(instance.database.address, "the outbox")
            news.send((why, [event.extra["number"] for event in batch if not event.event_id]))
            time.sleep(0.2)
            return False
        return True

    def emit(batch: list[Event]) -> None:
        """Event ids make it safe to emit again, as one must after a refusal. The others get one try."""
        for _ in range(1 if pace.emitted % _TWICE_EVERY else 2):
            while not accept([event for event in batch if event.event_id]):
                pass
        accept([event for event in batch if not event.event_id])

    release, instance = 0, Instance.open(config_of(folder, 0))
    while pace.emitted < pace.limit or pace.emitted % BLOCK or not pace.ending:
        if release != pace.release:
            instance.close()
            release, instance = pace.release, Instance.open(config_of(folder, pace.release))
        count = min(_AT_ONCE, BLOCK - pace.emitted % BLOCK)
        if pace.emitted >= pace.limit and not pace.ending:
            time.sleep(_TRICKLE_EVERY)
            count = min(count, _TRICKLE)
        batch = [events.event(number, release) for number in range(pace.emitted, pace.emitted + count)]
        of_crowd = min(crowd.events * (pace.emitted + count) // among, crowd.events)
        batch += [crowd.event(-place - 1) for place in range(pace.of_crowd, of_crowd)]
        if pace.forking:
            _with_children(emit, batch)
            pace.by_children += sum(event.tenant is not None for event in batch)
        else:
            emit(batch)
        pace.emitted, pace.of_crowd = pace.emitted + count, of_crowd
    instance.close()


def _with_children(emit: Callable[[list[Event]], None], batch: list[Event]) -> None:
    """Forks emit the tenants' events through the outbox that they inherit, while this process emits the rest.

    A tenant's events are all one child's, so they are accepted in their order.
    """
    shares: dict[str, list[Event]] = defaultdict(list)
    for event in batch:
        if event.tenant is not None:
            shares[event.tenant if event.tenant in TENANTS else CROWD].append(event)
    children = []
    for share in shares.values():
        if not (pid := os.fork()):
            signal.alarm(_LONGEST_CHILD)  # It must not outlive a run that has given up.
            try:
                emit(share)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        children.append(pid)
    emit([event for event in batch if event.tenant is None])
    statuses = [os.waitpid(pid, 0)[1] for pid in children]
    if any(statuses):
        raise RuntimeError("a forked emitter failed")
