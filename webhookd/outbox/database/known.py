"""The state folder's record of the outboxes that its config has used, with one small file for each.

An empty database cannot tell whether it is new or has been wiped, nor that its config used another before.
The record holds no password, so of the earlier outboxes only SQLite files can be looked into.
"""

import hashlib
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec

_DEFAULT = "outbox.db"  # Version 1.0.0 kept no record, so this one is looked for in any case.


class _Entry(msgspec.Struct):
    address: str  # A file inside the state folder goes by its name there, since the folder may be moved.
    copied_up_to: int | None = None  # The number of the last delivery that `db copy` took from it.


class KnownOutboxes:
    """`address` is that of the outbox in use. A record that cannot be read or written is done without."""

    def __init__(self, state_dir: Path, address: str) -> None:
        self._state_dir = state_dir
        self._address = self._name(address)

    def was_in_use(self) -> bool:
        entry = _read(self._file(self._address))
        return entry is not None and entry.copied_up_to is None

    def note_use(self) -> None:
        if _read(self._file(self._address)) is None:
            self._write(_Entry(self._address))

    def note_copy(self, target: str, up_to: int) -> None:
        """The target counts as unused until the config turns to it, or its backlog would look left behind."""
        self._write(_Entry(self._address, up_to))
        with suppress(OSError):
            self._file(self._name(target)).unlink()

    def left_behind(self) -> Iterator[str]:
        """A warning for each other outbox that holds a backlog, or may."""
        recorded = filter(None, map(_read, sorted(self._state_dir.glob("outboxes/*"))))
        entries = {entry.address: entry for entry in (_Entry(_DEFAULT), *recorded)}
        entries.pop(self._address, None)
        for address, entry in entries.items():
            if address.startswith("postgresql://"):
                if entry.copied_up_to is None:
                    yield (
                        f"this config has also used the outbox {address}, which may hold a backlog. "
                        f"{_advice('ITS_URL')}. If nothing is left there, delete {self._file(address)}"
                    )
            elif count := self._pending(path := self._state_dir / address, entry.copied_up_to or 0):
                yield (
                    f"this config has also used the outbox {path}, which still has {count:,} pending. "
                    f"{_advice(shlex.quote(str(path)))}"
                )

    def _pending(self, path: Path, after: int) -> int:
        if path.resolve() == (self._state_dir / self._address).resolve():
            return 0
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=1)) as old:
                return int(
                    old.execute("SELECT count(*) FROM webhookd_queue WHERE seq > ?", [after]).fetchone()[0]
                )
        except sqlite3.Error:
            return 0

    def _name(self, address: str) -> str:
        inside = Path(address).is_relative_to(self._state_dir)
        return str(Path(address).relative_to(self._state_dir)) if inside else address

    def _write(self, entry: _Entry) -> None:
        file = self._file(entry.address)
        with suppress(OSError, UnicodeError):
            file.parent.mkdir(mode=0o700, exist_ok=True)
            file.write_bytes(msgspec.json.encode(entry))

    def _file(self, address: str) -> Path:
        return self._state_dir / "outboxes" / hashlib.sha256(ascii(address).encode()).hexdigest()[:16]


def _read(file: Path) -> _Entry | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Entry)
    except (OSError, ValueError):
        return None


def _advice(old: str) -> str:
    return (
        f"With WEBHOOKD_DATABASE={old} set, `webhookd flush` delivers from it, "
        "and `webhookd db copy --to URL` moves it into an empty outbox"
    )
