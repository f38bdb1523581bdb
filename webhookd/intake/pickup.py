"""Accepting the spool's files in order, and deleting each only after its commit."""

import logging
import os
import stat
from collections import deque
from collections.abc import Callable
from pathlib import Path

from webhookd import jsontext, spool
from webhookd.agents import openturns
from webhookd.encoding import decode_text
from webhookd.errors import EventError, OutboxFullError
from webhookd.event import MAX_BYTES, Event, to_event

log = logging.getLogger("webhookd")

# One transaction takes at most this much, so that other writers never wait long for their turn.
_MOST_FILES = 500
_MOST_BYTES = 4 * 1024 * 1024


class SpoolReader:
    """`accept` stores events, all or none. `redact` takes secrets out of an error's text."""

    def __init__(
        self, folder: Path, accept: Callable[[list[Event]], object], redact: Callable[[str], str]
    ) -> None:
        self._folder = folder
        self._accept = accept
        self._redact = redact
        self._names: deque[str] = deque()

    def accept_some(self) -> bool:
        """Accept the oldest files. True if the listing of the folder that they came from holds more.

        It blocks. After an error the files stay where they are, and the next call starts with them.
        """
        names, self._names = self._names or self._list(), deque()
        events: dict[str, Event] = {}
        size = 0
        while names and len(events) < _MOST_FILES and size < _MOST_BYTES:
            name = names.popleft()
            try:
                raw = _read(self._folder / name)
                events[name] = _parse(raw, name)
                size += len(raw)
            except FileNotFoundError:
                pass  # Another worker took it.
            except (EventError, ValueError, PermissionError) as error:
                self._set_aside(name, error)
        if events:
            self._accept_and_delete(events)
        self._names = names
        return bool(names)

    def report_abandoned_turns(self) -> None:
        """Put an event in the spool for each turn whose agent's process has ended."""
        openturns.report_abandoned(self._folder.parent)

    def _list(self) -> deque[str]:
        # A listing can miss a file that is renamed into the folder meanwhile, yet show a later one.
        # Every file older than the newest of the first listing is there by the second.
        newest = max(spool.waiting(self._folder), default="")
        return deque(name for name in spool.waiting(self._folder) if name <= newest)

    def _accept_and_delete(self, events: dict[str, Event]) -> None:
        try:
            self._accept(list(events.values()))
        except (OutboxFullError, EventError) as error:
            if len(events) > 1:
                for name, event in events.items():  # Some may fit.
                    self._accept_and_delete({name: event})
            elif isinstance(error, EventError):
                self._set_aside(next(iter(events)), error)
            else:
                raise
            return
        for name in events:
            (self._folder / name).unlink(missing_ok=True)

    def _set_aside(self, name: str, error: Exception) -> None:
        reason = self._redact(str(error))
        spool.set_aside(self._folder, name, reason)
        log.error("set aside the spool file %a, which is not redacted: %s", name, reason)


def _read(path: Path) -> bytes:
    if not path.name.isprintable():
        raise EventError("its name is not plain UTF-8 text")
    found = os.lstat(path)
    if not stat.S_ISREG(found.st_mode):  # Opening a pipe would wait for ever, and a link may lead anywhere.
        raise EventError("it is not a regular file")
    if found.st_size > MAX_BYTES:
        raise EventError("it is larger than 16 MiB")
    if not found.st_size:
        raise EventError("it is empty, as a file can be after a power loss")
    return path.read_bytes()


def _parse(raw: bytes, name: str) -> Event:
    data = jsontext.loads(raw if raw.startswith(b'{"') else decode_text(raw))
    capture = data.pop("_capture", None) if isinstance(data, dict) else None
    capture = capture if isinstance(capture, dict) else {}
    via, builtin = capture.get("via"), capture.get("builtin")
    event = to_event(data, via=via if isinstance(via, str) and via.isidentifier() else "spool")
    event.builtin = frozenset(map(str, builtin)) if isinstance(builtin, list) else frozenset()
    event.event_id = event.event_id or name  # A crash before the file is deleted must not double the event.
    return event
