"""The process that emits a chaos run's events."""

import ctypes
import time
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.chaos import forks
from benchmarks.chaos.crowd import Crowd
from benchmarks.chaos.events import BLOCK, Events
from webhookd.errors import OutboxError
from webhookd.event import Event
from webhookd.instance import Instance

_AT_ONCE = 500
_TRICKLE, _TRICKLE_EVERY = 25, 0.25  # events, and seconds
_TWICE_EVERY = 10 * BLOCK  # events


class _Pace(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long) for name in ("emitted", "of_crowd", "limit", "ending")]


class Emitter:
    """It goes at full speed up to `limit`. Past that it trickles, so that a fault always meets work."""

    def __init__(
        self, conditions: forks.Conditions, config: Path, events: Events, crowd: Crowd, among: int
    ) -> None:
        """The crowd's events are spread evenly `among` so many of the others."""
        self.pace = forks.CONTEXT.RawValue(_Pace)
        self._news, theirs = forks.CONTEXT.Pipe(duplex=False)
        self._process = forks.start(_emit, conditions, config, events, crowd, among, self.pace, theirs)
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
    config: Path,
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

    with Instance.open(config) as instance:
        while pace.emitted < pace.limit or pace.emitted % BLOCK or not pace.ending:
            count = min(_AT_ONCE, BLOCK - pace.emitted % BLOCK)
            if pace.emitted >= pace.limit and not pace.ending:
                time.sleep(_TRICKLE_EVERY)
                count = _TRICKLE
            batch = [events.event(number) for number in range(pace.emitted, pace.emitted + count)]
            of_crowd = min(crowd.events * (pace.emitted + count) // among, crowd.events)
            batch += [crowd.event(-place - 1) for place in range(pace.of_crowd, of_crowd)]
            # Event ids make it safe to emit again, as one must after a refusal. The others get one try.
            for _ in range(1 if pace.emitted % _TWICE_EVERY else 2):
                while not accept([event for event in batch if event.event_id]):
                    pass
            accept([event for event in batch if not event.event_id])
            pace.emitted, pace.of_crowd = pace.emitted + count, of_crowd
