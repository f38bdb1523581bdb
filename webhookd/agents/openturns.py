"""Noticing the turns whose process ended before they did, however it ended.

An agent's process holds a file lock for as long as it lives, and keeps a note beside it of each turn that
is open. A worker that finds the lock free puts a `PROCESS_GONE` event in the spool for each note. No pid
is consulted, so a reused one misleads nobody, and the event reaches the rules wherever they run.

This file also runs inside the agent, as a copy, so it imports only light parts of the standard library.
"""

from __future__ import annotations

import json
import os
import threading
from contextlib import suppress

from .. import presence, spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..presence import StrPath

# What a plugin tells the rules about a turn, beside the agent's hooks. No endpoint gets these.
PROCESS_GONE = "rules:process_gone"
MODEL_CALL = "rules:model_call"  # The model has answered, whether or not the agent can use the answer.
SIDE_CALL = "rules:side_call"  # A model call that is no answer in a turn, where the agent has no hook.

_FOLDER = "turns"


class OpenTurns:
    """This process's notes, at most one for each session."""

    def __init__(self, state_dir: StrPath) -> None:
        self._folder = os.path.join(state_dir, _FOLDER)
        self._start()

    def _start(self) -> None:
        self._pid, self._owner = os.getpid(), os.path.join(self._folder, os.urandom(8).hex())
        self._notes: dict[str, tuple[object, str]] = {}  # the turn and its file, by session
        self._locking = threading.Lock()

    def begin(self, session_id: str, turn_id: object, profile: str) -> None:
        if self._pid != os.getpid():  # A forked child has neither its parent's lock nor its turns.
            self._start()
        with self._locking:  # A second thread would wait for the file's lock for ever.
            if not os.path.exists(self._owner):
                presence.hold_for_life(self._owner)
        # The last turn's note may remain. It is not written over, because ext4 would wait for the disk.
        self.end(session_id, None)
        path = f"{self._owner}-{os.urandom(8).hex()}"
        self._notes[session_id] = turn_id, path
        event = {
            "hook_event_name": PROCESS_GONE,
            "event_id": os.urandom(16).hex(),
            "session_id": session_id,
            "profile": profile,
            "extra": {"turn_id": turn_id},
        }
        with open(path, "wb", buffering=0) as note:
            note.write(json.dumps(event, default=str).encode())

    def end(self, session_id: str, turn_id: object) -> None:
        """The turn's id decides if there is one, because an agent may rename a session in mid-turn."""
        for session, (turn, path) in list(self._notes.items()):
            if turn == turn_id if turn_id else session == session_id:
                del self._notes[session]
                with suppress(FileNotFoundError):
                    os.unlink(path)


def any_open(state_dir: StrPath) -> bool:
    return any("-" in name for name in _names(state_dir))


def abandoned(state_dir: StrPath) -> list[str]:
    """The ids of the turns that `report_abandoned` would report."""
    folder, turns = os.path.join(state_dir, _FOLDER), []
    for name in _names(state_dir):
        if "-" in name and presence.has_ended(os.path.join(folder, name.partition("-")[0])):
            with suppress(OSError, ValueError), open(os.path.join(folder, name), "rb") as note:
                turns.append(str(json.load(note)["extra"]["turn_id"]))
    return turns


def report_abandoned(state_dir: StrPath) -> None:
    """Move the notes of processes that have ended to the spool, behind the events that those wrote."""
    folder = os.path.join(state_dir, _FOLDER)
    for owner in {name.partition("-")[0] for name in _names(state_dir)}:
        lock = os.path.join(folder, owner)
        if presence.has_ended(lock):
            # Listed again, because the process may have begun a turn since the first listing.
            notes = [name for name in _names(state_dir) if name.startswith(f"{owner}-")]
            if all(_report(os.path.join(folder, name), state_dir) for name in notes):
                with suppress(OSError):
                    os.unlink(lock)


def report_over(state_dir: StrPath, is_over: Callable[[str, float], bool]) -> None:
    """Likewise for turns that a living process has given up, known by their session and when they began."""
    for name in _names(state_dir):
        if "-" in name:
            path = os.path.join(state_dir, _FOLDER, name)
            with suppress(OSError, ValueError):
                with open(path, "rb") as note:
                    session = json.load(note)["session_id"]
                if is_over(session, os.path.getmtime(path)):
                    _report(path, state_dir)


def _report(path: str, state_dir: StrPath) -> bool:
    """False if the spool could not take the event, so that the note must stay."""
    # The note is missing if another worker was first, and cut short if its process died while writing it.
    with suppress(OSError, ValueError), open(path, "rb") as note:
        if not spool.write(os.path.join(state_dir, "spool"), json.load(note), via="plugin"):
            return False
    with suppress(OSError):
        os.unlink(path)
    return True


def _names(state_dir: StrPath) -> list[str]:
    try:
        return os.listdir(os.path.join(state_dir, _FOLDER))
    except OSError:
        return []
