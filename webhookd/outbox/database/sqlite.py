"""A SQLite file, set up to be durable and to be shared between processes."""

import os
import re
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, QueuePool, create_engine, event

from webhookd.config import owner
from webhookd.errors import ConfigError, OutboxError
from webhookd.outbox.database.failures import NEARLY_FULL, OutboxGoneError

T = TypeVar("T")

BUSY_SECONDS = 5.0  # How long a call waits for another process's lock.

_BUSY_STEP = 0.05  # SQLite itself waits only this long, since it knows nothing of a call's deadline.
_WAL_BYTES = 16 * 1024 * 1024  # Big enough that pages which change often are seldom copied back.
_JOURNALS = ("wal", "delete")
_PAGES_PER_SHRINK = 2000


class SQLite:
    """It has the same methods as `postgres.Postgres`."""

    DriverError = sqlite3.Error
    server = None

    def __init__(self, url: URL) -> None:
        if sqlite3.sqlite_version_info < (3, 36):  # 3.35 reads a whole table for an EXISTS.
            raise OutboxError(
                f"this Python has SQLite {sqlite3.sqlite_version}; webhookd needs 3.36 or later"
            )
        if not url.database or url.database == ":memory:":
            raise ConfigError("database: an outbox in memory would lose events; name a file")
        self._journal = url.query.get("journal")
        if self._journal not in (None, *_JOURNALS):
            raise ConfigError(f"database: journal must be {' or '.join(_JOURNALS)}")
        self.engine = create_engine(
            url.difference_update_query(["journal", "pool_size"]),
            poolclass=QueuePool,
            max_overflow=-1,
            hide_parameters=True,
            connect_args={
                "isolation_level": None,
                "timeout": _BUSY_STEP,
                "check_same_thread": False,
                "cached_statements": 256,
            },
        )
        event.listen(self.engine, "do_connect", lambda *_: self._before_connecting())
        event.listen(self.engine, "connect", lambda raw, _record: self._set_up(raw))
        event.listen(self.engine, "checkout", lambda raw, *_: self._forget_pages(raw))
        self._path, self._wal = url.database, f"{os.path.realpath(url.database)}-wal"
        self._opened: dict[str, tuple[int, int] | None] = {}  # The files that our connections have, by path.
        self._wal_limit = _WAL_BYTES
        # SQLite's own waiting is a sleep and a retry; threads do better to queue.
        self._writing = threading.Lock()

    def read(self, work: Callable[[Connection], T]) -> T:
        with self.engine.connect() as connection:
            self._check_in_place()
            return work(connection)

    def write(self, work: Callable[[Connection], T], deadline: float, **_: bool) -> T:
        while True:
            # The threads' lock is let go between tries, so that each gives up by its own deadline.
            with self._writing, self.engine.connect() as connection:
                self._check_in_place()
                raw = connection.connection.driver_connection
                with connection.begin():
                    if not _begin(raw, deadline):
                        continue
                    if connection.info.get("wal_limit") != self._wal_limit:
                        connection.exec_driver_sql(f"PRAGMA journal_size_limit = {self._wal_limit:d}")
                        connection.info["wal_limit"] = self._wal_limit
                    result = work(connection)
                # A commit to a file that has no name any more is worth nothing. If only the log is gone,
                # the commit is saved from it, since trying again would make it twice.
                if changed := self._changed():
                    if self._path in changed or not _empty_log(raw):
                        self._check_in_place()
                    return result
            self._checkpoint()
            return result

    def after_error(self, error: Exception) -> None:
        self._check_in_place()

    def close(self) -> None:
        self.engine.dispose()
        self._opened.clear()

    def let_go(self) -> None:
        try:
            self._check_in_place()
        except OutboxGoneError:
            self.close_if_replaced(time.monotonic())
            raise
        self._close_connections()

    def after_fork(self) -> None:
        self._writing = threading.Lock()
        # Some are open only after a fork that gave no warning. Until its copies are closed, the child
        # would take no locks of its own. Closing them releases none of the parent's.
        self._close_connections()

    def close_if_replaced(self, deadline: float) -> None:
        """Let go of files that have been deleted or replaced, and leave nothing of theirs to the new ones."""
        if not (changed := self._changed()):
            return
        with self._writing:
            pool: Any = self.engine.pool
            while pool.checkedout() and time.monotonic() < deadline:
                time.sleep(0.001)
            # The old file may only have been moved, or have lost only its log. It gets what the log holds.
            with suppress(sqlite3.Error, OutboxGoneError), closing(self.engine.raw_connection()) as old:
                _empty_log(old.driver_connection)
            if self._path in changed:  # SQLite would apply the old file's log to the new one, and corrupt it.
                for path in self._opened.keys() - self._changed():
                    Path(path).unlink(missing_ok=True)
            self.close()

    def damage(self, connection: Connection) -> str | None:
        verdict: str = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
        return None if verdict == "ok" else verdict.splitlines()[-1]

    def shrink(self, deadline: float) -> bool:
        if not self.read(_free_pages) or not self.write(_shrink, deadline):
            return False
        self._checkpoint(force=True)
        return True

    def _close_connections(self) -> None:
        """The last connection to close removes the log, so only the database itself is expected to stay."""
        self.engine.dispose()
        self._opened = {path: file for path, file in self._opened.items() if path == self._path}

    def _changed(self) -> list[str]:
        """The paths that no longer lead to the files that are open."""
        return [path for path, opened in list(self._opened.items()) if _file_identity(path) != opened]

    def _before_connecting(self) -> None:
        self._check_in_place()
        # SQLite would make a file that every user can read. Its logs take their mode from this one.
        with suppress(OSError):  # It exists, or else SQLite is about to name the cause.
            Path(os.path.realpath(self._path)).touch(0o600, exist_ok=False)

    def _forget_pages(self, raw: sqlite3.Connection) -> None:
        """With a rollback journal, SQLite trusts its cache while the file's count of changes is the same.

        A backup that is copied over the file winds the count back. Once it had caught up, pages of the
        old file would be read, and written into the new one.
        """
        if self._wal not in self._opened:
            raw.execute("PRAGMA shrink_memory")

    def _check_in_place(self) -> None:
        if self._changed():
            raise OutboxGoneError(self._path, "was deleted or replaced while it was open")

    def _checkpoint(self, *, force: bool = False) -> None:
        """Copy a long write-ahead log into the database.

        Before SQLite 3.51.3, a checkpoint that races another connection's write can corrupt the file.
        So automatic checkpoints are off, and one connection holds the write lock while a second copies.
        """
        try:
            size, free = os.stat(self._wal).st_size, shutil.disk_usage(self._wal).free
        except OSError:
            return
        # On a disk that is filling, the log must leave room for the pages that it holds.
        self._wal_limit = min(_WAL_BYTES, 1 << max(((free + size) // 8).bit_length() - 1, 16))
        if size <= self._wal_limit and not force:
            return
        with (
            self._writing,
            suppress(sqlite3.OperationalError),  # It is busy or out of space, and the next write tries again.
            closing(self.engine.raw_connection()) as guard,
            closing(self.engine.raw_connection()) as copier,
        ):
            if _begin(guard.driver_connection, time.monotonic() + BUSY_SECONDS):
                copier.cursor().execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def refusal_of_writes(self, connection: Connection) -> str | None:
        folder = os.path.dirname(self._path)
        if not (os.access(self._path, os.W_OK) and os.access(folder, os.W_OK)):
            return "the file or its folder is read-only"
        return "the disk is full; free some space" if shutil.disk_usage(folder).free < NEARLY_FULL else None

    def warnings(self, connection: Connection) -> list[str]:
        kind = network_mount(self._path)
        if not kind or connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "wal":
            return []
        return [
            f"{self._path} is on a network mount ({kind}), where SQLite's write-ahead log can corrupt it; "
            "move it to a local disk, or add ?journal=delete to `database`"
        ]

    def _set_up(self, raw: sqlite3.Connection) -> None:
        journal = self._journal
        owner.give(Path(self._path))  # SQLite then gives its other files to the same user.
        # A file that already has tables may be an application's own, so its lasting settings are left alone.
        if not raw.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            raw.execute("PRAGMA auto_vacuum = INCREMENTAL")
            journal = journal or "wal"
        if journal:
            raw.execute(f"PRAGMA journal_mode = {journal}").fetchall()
        # With a rollback journal, FULL does not sync the folder after the deletion that makes the commit.
        raw.executescript(
            """
            PRAGMA synchronous = EXTRA;
            PRAGMA fullfsync = ON;
            PRAGMA wal_autocheckpoint = 0;
            PRAGMA secure_delete = FAST;
            PRAGMA temp_store = MEMORY;
            PRAGMA cache_size = -8000;
            SELECT count(*) FROM sqlite_master;
            """
        )
        paths = [self._path]
        if raw.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
            raw.execute("PRAGMA busy_timeout = 1")  # Here only the start of a write waits, in `_begin`.
            paths += [self._wal, self._wal.removesuffix("wal") + "shm"]
        for path in paths:
            self._opened.setdefault(path, _file_identity(path))


def _free_pages(connection: Connection) -> int:
    return int(connection.exec_driver_sql("PRAGMA freelist_count").scalar_one())


def _shrink(connection: Connection) -> bool:
    """Give some free pages back to the file system. True if there were any."""
    before = _free_pages(connection)
    cursor = connection.connection.cursor()
    # Python's driver steps this pragma once, and each step frees one page.
    for _ in range(min(before, _PAGES_PER_SHRINK)):
        cursor.execute("PRAGMA incremental_vacuum(1)")
    cursor.close()
    return _free_pages(connection) < before


def _empty_log(raw: Any) -> bool:
    """Move the whole write-ahead log into the database. False if other connections kept it busy."""
    deadline = time.monotonic() + 1
    while raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def _begin(raw: Any, deadline: float) -> bool:
    """Try for a moment to take the write lock. Past the deadline, a failure raises.

    SQLite's own wait looks ever more seldom, so a busy worker would starve other processes.
    """
    pause_at = time.monotonic() + 0.1
    while True:
        try:
            raw.execute("BEGIN EXCLUSIVE")  # With a rollback journal, the commit then waits for no reader.
            return True
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
        if time.monotonic() > pause_at:
            return False
        time.sleep(0.0002)  # Some kinds of busy return without waiting.


MOUNTS = Path("/proc/self/mounts")

_NETWORK = re.compile(r"nfs\d*|cifs|smb\w*|9p|virtiofs|ceph|afs|fuse\.(sshfs|glusterfs|s3fs|rclone|gcsfuse)")


def _file_identity(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def network_mount(path: str) -> str | None:
    """The kind of network file system that holds a path, if one does. Only Linux tells."""
    try:
        lines = MOUNTS.read_text(errors="replace").splitlines()
    except OSError:
        return None
    kinds = {Path(fields[1].replace("\\040", " ")): fields[2] for fields in map(str.split, lines)}
    kind = next((kinds[folder] for folder in Path(path).resolve().parents if folder in kinds), "")
    return kind if _NETWORK.fullmatch(kind) else None
