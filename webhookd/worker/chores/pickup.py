"""Keeping the spool empty, and hearing at once when it gets a file or is touched."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from webhookd import spool
from webhookd.errors import ConfigError, OutboxError, OutboxFullError
from webhookd.instance import Instance
from webhookd.intake.pickup import SpoolReader
from webhookd.worker.threads import Threads, Wakeup

log = logging.getLogger("webhookd")

_POLL = 1.0
_STUCK_PAUSE = 3.0  # Each try lists a spool that may be very full.
_TIDY_EVERY = 60.0


class Pickup:
    def __init__(self, instance: Instance, threads: Threads) -> None:
        self.drained_at = 0.0  # By this `time.monotonic`, what was in the spool is accepted, or cannot be.
        self.first_pass = asyncio.Event()
        self.wakeup = Wakeup()
        self._threads = threads
        self._folder = instance.config.spool_dir
        self._reader = SpoolReader(
            self._folder,
            accept=lambda events: instance.accept(events, spooled=True),
            redact=lambda text: instance.intake.redactor.text(text),
        )
        self._stuck: str | None = None  # Why files are staying, if a person must act.
        self._tidy_at = self._turns_at = 0.0

    def look(self) -> bool:
        """Whether nothing in the spool waits that could be accepted. Files go only after their commit."""
        began = time.monotonic()
        try:
            empty = not spool.has_waiting(self._folder)
        except OSError:
            empty = True  # `run` reports a spool that cannot be read.
        if empty:
            self.drained_at = began
        return empty or self._stuck is not None

    async def run(self, accepted: Callable[[], None]) -> None:
        while True:
            began = time.monotonic()
            try:
                await self._drain(accepted)
                self.drained_at, self._stuck = max(began, self.drained_at), None
            except (OutboxFullError, ConfigError, OSError) as error:
                if str(error) != self._stuck:
                    log.error("events are staying in the spool: %s", error)
                self.drained_at, self._stuck = began, str(error)
                self.first_pass.set()
                await asyncio.sleep(_STUCK_PAUSE)
            except OutboxError:
                await asyncio.sleep(_POLL)
            self.first_pass.set()
            await self.wakeup.sleep(_POLL)

    async def _drain(self, accepted: Callable[[], None]) -> None:
        now = time.monotonic()
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_EVERY
            await self._threads.call(lambda: spool.tidy(self._folder))
        if now >= self._turns_at:
            self._turns_at = now + _POLL
            self._reader.report_abandoned_turns()
        more = spool.has_waiting(self._folder)
        while more:
            more = await self._threads.call(self._reader.accept_some, caller=self)
            accepted()
        self._threads.recovered(self)


_TOUCHED, _MOVED_IN = 0x4, 0x80  # inotify's IN_ATTRIB and IN_MOVED_TO
_STAT_EVERY = 0.025


@contextmanager
def watching(folder: Path, changed: Callable[[], None]) -> Iterator[None]:
    loop, descriptor = asyncio.get_running_loop(), _inotify(folder)
    if descriptor is None:
        poll = asyncio.create_task(_poll(folder, changed))
        try:
            yield
        finally:
            poll.cancel()
        return

    def read() -> None:
        with suppress(BlockingIOError):
            os.read(descriptor, 65536)
        changed()

    loop.add_reader(descriptor, read)
    try:
        yield
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)


def _inotify(folder: Path) -> int | None:
    """Watch libraries wake many times a second to gather changes, which an idle worker must not."""
    if sys.platform != "linux":
        return None
    import ctypes

    libc = ctypes.CDLL(None)
    descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if descriptor < 0:
        return None
    if libc.inotify_add_watch(descriptor, os.fsencode(folder), _TOUCHED | _MOVED_IN) < 0:
        os.close(descriptor)
        return None
    return descriptor


async def _poll(folder: Path, changed: Callable[[], None]) -> None:
    seen = None
    while True:
        with suppress(OSError):
            if (stamp := os.stat(folder).st_mtime_ns) != seen:
                seen = stamp
                changed()
        await asyncio.sleep(_STAT_EVERY)
