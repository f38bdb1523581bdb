"""Accepting the spool's files in order, and deleting each only after its commit."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from webhookd import jsontext, spool
from webhookd.encoding import decode_text
from webhookd.errors import ConfigError, EventError, OutboxError, OutboxFullError
from webhookd.event import Event, to_event
from webhookd.instance import Instance
from webhookd.worker.link import Alarm, Link

log = logging.getLogger("webhookd")

_BATCH_FILES = 500
_BATCH_BYTES = 4 * 1024 * 1024
_POLL = 1.0
_STUCK_PAUSE = 3.0  # each try lists a spool that may be very full
_TIDY_EVERY = 60.0


class Pickup:
    def __init__(self, instance: Instance, link: Link) -> None:
        self.drained_at = 0.0  # monotonic: what was in the spool by then is accepted, or cannot be
        self.stuck: str | None = None  # why files are staying, if a person must act
        self.first_pass = asyncio.Event()
        self.alarm = Alarm()
        self._instance = instance
        self._link = link
        self._folder = instance.config.spool_dir
        self._tidy_at = 0.0

    async def run(self, accepted: Callable[[], None]) -> None:
        while True:
            began = time.monotonic()
            try:
                await self._drain(accepted)
                self.drained_at, self.stuck = began, None
            except (OutboxFullError, ConfigError, OSError) as error:
                if str(error) != self.stuck:
                    log.error("events are staying in the spool: %s", error)
                self.drained_at, self.stuck = began, str(error)
                self.first_pass.set()
                await asyncio.sleep(_STUCK_PAUSE)
            except OutboxError:
                await asyncio.sleep(_POLL)
            self.first_pass.set()
            await self.alarm.sleep(_POLL)

    async def _drain(self, accepted: Callable[[], None]) -> None:
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + _TIDY_EVERY
            await self._link.call(lambda: spool.tidy(self._folder))
        if not spool.has_waiting(self._folder):
            self._link.recovered(self)
            return
        names: deque[str] = deque()
        while True:
            await self._link.call(lambda: self._accept_some(names), caller=self)
            accepted()
            if not names:
                return

    def _accept_some(self, names: deque[str]) -> None:
        if not names:
            # A listing can miss a file that is renamed in meanwhile, yet show a later one. All that
            # came before the first listing's last file is there by the second.
            newest = max(spool.waiting(self._folder), default="")
            names += (name for name in spool.waiting(self._folder) if name <= newest)
        batch: dict[str, Event] = {}
        size = 0
        while names and len(batch) < _BATCH_FILES and size < _BATCH_BYTES:
            name = names.popleft()
            try:
                batch[name], length = _read(self._folder / name)
                size += length
            except FileNotFoundError:
                pass  # another worker took it
            except (EventError, ValueError, PermissionError, IsADirectoryError) as error:
                self._set_aside(name, error)
        self._accept(batch)

    def _accept(self, batch: dict[str, Event]) -> None:
        try:
            if batch:
                self._instance.accept(list(batch.values()), spooled=True)
        except (OutboxFullError, EventError) as error:
            if len(batch) > 1:
                for name, event in batch.items():  # some may fit
                    self._accept({name: event})
            elif isinstance(error, EventError):
                self._set_aside(next(iter(batch)), error)
            else:
                raise
            return
        for name in batch:
            with suppress(FileNotFoundError):
                (self._folder / name).unlink()

    def _set_aside(self, name: str, error: Exception) -> None:
        reason = self._instance.intake.redactor.text(str(error))
        spool.set_aside(self._folder, name, reason)
        log.error("set aside the spool file %s: %s", name, reason)


def _read(path: Path) -> tuple[Event, int]:
    with path.open("rb") as file:
        if file.seek(0, 2) > spool.MAX_EVENT_BYTES:
            raise EventError("it is larger than 16 MiB")
        file.seek(0)
        raw = file.read()
    if not raw:
        raise EventError("it is empty, as a file can be after a power loss")
    data = jsontext.loads(raw if raw.startswith(b'{"') else decode_text(raw))
    capture = data.pop("_capture", None) if isinstance(data, dict) else None
    capture = capture if isinstance(capture, dict) else {}
    via, builtin = capture.get("via"), capture.get("builtin")
    event = to_event(data, via=via if isinstance(via, str) and via.isidentifier() else "spool")
    event.builtin = frozenset(map(str, builtin)) if isinstance(builtin, list) else frozenset()
    event.event_id = event.event_id or path.name  # a crash before the file is deleted must not double it
    return event, len(raw)
