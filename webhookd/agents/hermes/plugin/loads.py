"""A note from each Hermes process that loads the plugin, so that `doctor` can tell which needs a restart."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from .... import presence

_FOLDER = "hermes"
_LATEST = "latest.json"

_held: set[Path] = set()


def announce(state_dir: str, via: str, facts: dict[str, Any]) -> None:
    folder = Path(state_dir, _FOLDER)
    lock = folder / f"{os.getpid()}-{via}.lock"
    for other in folder.glob("*.lock"):
        # The note is written once the lock is held, so a lock without one may be about to be taken.
        if other.with_suffix(".json").exists() and not presence.is_locked(other):
            other.with_suffix(".json").unlink(missing_ok=True)
            other.unlink(missing_ok=True)
    if lock not in _held:
        presence.try_lock(presence.open_lock(lock))  # never closed: it ends with the process
        _held.add(lock)
    note = json.dumps(facts | {"pid": os.getpid(), "via": via})
    lock.with_suffix(".json").write_text(note, "utf-8")
    if via == "plugin" and read_json(folder / _LATEST) != facts:
        (folder / _LATEST).write_text(json.dumps(facts), "utf-8")


def running(state_dir: Path) -> list[dict[str, Any]]:
    locks = sorted((state_dir / _FOLDER).glob("*.lock"))
    notes = (read_json(lock.with_suffix(".json")) for lock in locks if presence.is_locked(lock))
    return [note for note in notes if note]


def latest(state_dir: Path) -> dict[str, Any] | None:
    """What the last Hermes to load the plugin said, whether or not it still runs."""
    return read_json(state_dir / _FOLDER / _LATEST)


def read_json(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return None
