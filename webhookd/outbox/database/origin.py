"""Which Hermes profile a state folder belongs to, when profiles are renamed and cloned.

Hermes renames a profile by moving its folder, and clones one by copying it, with our backlog inside. The
moved backlog must still go, and the copied one must not go a second time. A record in the state folder
tells them apart: a folder keeps its inode when it is moved, and a copy gets another.
"""

import logging
import os
import shlex
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from webhookd import presence
from webhookd.config import Config
from webhookd.config.database import sqlite_path
from webhookd.config.locate import HERMES_NAME, profile_of, state_dir_for
from webhookd.errors import OutboxError
from webhookd.outbox.database.known import KnownOutboxes

log = logging.getLogger("webhookd")

_RECORD = "profile.json"
_LOCK = "profile.lock"
_FIRST_FILE = ".gitignore"  # It is written once, with the folder, and a copy keeps its time.
# A clone keeps these. They hold no events, and its own Hermes or worker may be using them already.
_KEPT = (_FIRST_FILE, _RECORD, _LOCK, "autostart.", "hermes", "subscriptions.json", "worker.log")


class _Record(msgspec.Struct, frozen=True):
    id: str  # Random, so only the folder and its copies have it.
    inode: int
    root_inode: int  # Of Hermes's own folder. It changes when all of Hermes is moved or restored.
    names: tuple[str, ...]  # Every name that the profile has had, the latest last.
    older: bool = False  # The folder was in use before it had a record, under names that are not known.


class _Event(msgspec.Struct):
    profile: object = None


class Origin:
    """For a config that is not Hermes's, it does nothing."""

    def __init__(self, config: Config) -> None:
        self._config, self._folder, self._home = config, config.state_dir, config.path.parent
        self._name = profile_of(config.path) or ""
        self._root = self._home.parent.parent if self._home.parent.name == "profiles" else self._home

    def settle(self) -> None:
        """Note the profile's name, and empty a clone of what it copied. Call it before opening the outbox."""
        if not self._name or not self._folder.is_dir() or self._is_shared():
            return
        try:
            if self._is_copy():
                with presence.exclusive(self._folder / _LOCK):
                    if self._is_copy():  # Another process may have been first.
                        self._start_afresh()
                        return
        except (OSError, sqlite3.Error) as error:
            raise OutboxError(f"cannot empty {self._folder}, a copy of another profile's: {error}") from None
        with suppress(OSError):
            self._note_name()

    def was_called(self, owner: str, address: str) -> bool:
        """Whether the owner of the outbox at this address is this profile, under an earlier name."""
        record = _read(self._folder)
        if record is None or self._config.settings.instance != self._name or self._is_shared():
            return False
        if owner in record.names:
            return True
        used = KnownOutboxes(self._folder, address).was_in_use()
        if not (record.older and used) or any(name == owner for name, _ in self._twins()):
            return False
        with suppress(OSError):
            _write(self._folder, msgspec.structs.replace(record, names=(owner, *record.names), older=False))
        return True

    def _note_name(self) -> None:
        record = _read(self._folder)
        if record is None:
            owner = _owner_of(self._own_file())
            older = owner is None and (self._folder / "outboxes").exists()
            record = _Record(os.urandom(8).hex(), 0, 0, (owner,) if owner else (), older)
        names = (*(name for name in record.names if name != self._name), self._name)
        latest = _Record(record.id, _inode(self._folder), _inode(self._root), names, record.older)
        if latest != record:
            _write(self._folder, latest)

    def _is_copy(self) -> bool:
        if os.environ.get("WEBHOOKD_STATE_DIR"):  # Hermes copies only what is in the profile.
            return False
        record = _read(self._folder)
        if record and record.inode == _inode(self._folder):
            return False
        # A restored backup is a copy too, but it keeps its name, or else all of Hermes has come with it.
        renamed = record and record.names[-1] != self._name and record.root_inode == _inode(self._root)
        return bool(renamed) or self._has_original(record)

    def _has_original(self, record: _Record | None) -> bool:
        """Whether another profile has the folder that this one was copied from."""
        if record is not None:
            return any(
                theirs.id == record.id and (theirs.inode == _inode(folder) or name == record.names[-1])
                for name, folder in self._others()
                if (theirs := _read(folder))
            )
        if not (twins := dict(self._twins())):
            return False
        owner = _owner_of(self._own_file())
        if owner == self._config.settings.instance:
            return False
        ours = (self._folder / _FIRST_FILE).stat()
        is_exact = ours.st_mtime_ns % 10**9 != 0  # An archive rounds times, and so makes false twins.
        is_later = any(theirs.st_ctime_ns < ours.st_ctime_ns for theirs in twins.values())
        return owner in twins or (is_exact and is_later)

    def _start_afresh(self) -> None:
        record = _read(self._folder)
        copied = list(self._copied_files(record))
        if record is None or self._has_original(record):
            for path in copied:
                path.unlink(missing_ok=True)
        else:
            self._set_aside(copied, record)
        fresh = _Record(os.urandom(8).hex(), _inode(self._folder), _inode(self._root), (self._name,))
        _write(self._folder, fresh)

    def _copied_files(self, record: _Record | None) -> Iterator[Path]:
        """All that came with the copy. The clone's Hermes may have added events of its own since."""
        copied_at = self._folder.parent.stat().st_ctime_ns  # Copying a folder ends with setting its times.
        outboxes = {self._folder / "outbox.db", self._own_file()}
        for outbox in filter(Path.exists, outboxes):
            untouched = record is not None and outbox.stat().st_mtime_ns <= copied_at
            if untouched or _owner_of(outbox) not in (None, self._config.settings.instance):
                yield from filter(Path.exists, _sqlite_files(outbox))
        apart = {file for outbox in outboxes for file in _sqlite_files(outbox)}
        has_a_new_name = record is None or self._name not in record.names
        for path in set(self._folder.rglob("*")) - apart:
            with suppress(FileNotFoundError):
                if path.is_dir() or str(path.relative_to(self._folder)).startswith(_KEPT):
                    continue
                is_old = path.lstat().st_mtime_ns <= copied_at
                if is_old and not (has_a_new_name and _profile_in(path) == self._name):
                    yield path

    def _set_aside(self, copied: list[Path], record: _Record) -> None:
        """With the original gone, nobody knows whether its backlog was sent, so a person decides."""
        aside = self._folder.with_name(f"copied-{record.id}")
        aside.mkdir(mode=0o700, exist_ok=True)
        for path in copied:
            inside = path.relative_to(self._folder) if path.is_relative_to(self._folder) else path.name
            (aside / inside).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, aside / inside)
        _write(aside, record)
        log.error(
            'this profile is a copy of "%s", which is gone, and starts with an empty outbox; to send the '
            "copied backlog, run `WEBHOOKD_STATE_DIR=%s webhookd flush --profile %s`, and then remove it",
            *(record.names[-1], shlex.quote(str(aside)), self._name),
        )

    def _own_file(self) -> Path:
        """The SQLite outbox that is copied together with the profile."""
        path = sqlite_path(self._config.settings.database)
        is_inside = path is not None and path.resolve().is_relative_to(self._home.resolve())
        return path if path and is_inside else self._folder / "outbox.db"

    def _is_shared(self) -> bool:
        """A link or WEBHOOKD_STATE_DIR may lead another profile, which it belongs to, to this folder."""
        record = _read(self._folder)
        latest = record.names[-1] if record else _owner_of(self._own_file())
        return any(name == latest and _inode(other) == _inode(self._folder) for name, other in self._others())

    def _twins(self) -> Iterator[tuple[str, os.stat_result]]:
        """The profiles whose folder was first made at the same instant as this one, as a copy's was."""
        for name, folder in self._others():
            with suppress(OSError):
                ours, theirs = (self._folder / _FIRST_FILE).stat(), (folder / _FIRST_FILE).stat()
                if ours.st_mtime_ns == theirs.st_mtime_ns:
                    yield name, theirs

    def _others(self) -> Iterator[tuple[str, Path]]:
        """The name and the state folder of each other profile."""
        for home in (self._root, *self._root.glob("profiles/[!.]*")):
            if home != self._home:
                yield profile_of(home / HERMES_NAME) or "", state_dir_for(home / HERMES_NAME)


def _sqlite_files(outbox: Path) -> list[Path]:
    # The log goes first. Left behind by a crash, it would be applied to the new outbox.
    return [Path(f"{outbox}{ending}") for ending in ("-wal", "-shm", "-journal", "")]


def _owner_of(outbox: Path) -> str | None:
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{outbox.as_uri()}?mode=rw", uri=True)) as file:
        for (name,) in file.execute("SELECT name FROM webhookd_instance"):
            return str(name)
    return None


def _profile_in(path: Path) -> object:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Event).profile
    except ValueError:
        return None


def _inode(path: Path) -> int:
    try:
        return path.stat().st_ino
    except OSError:
        return 0


def _read(folder: Path) -> _Record | None:
    try:
        record = msgspec.json.decode((folder / _RECORD).read_bytes(), type=_Record)
    except (OSError, ValueError):
        return None
    return record if record.names else None


def _write(folder: Path, record: _Record) -> None:
    draft = folder / f"{_RECORD}.{os.urandom(4).hex()}"
    draft.write_bytes(msgspec.json.encode(record))
    draft.replace(folder / _RECORD)
