"""What stands in for a plain Outbox while Django runs tests. The app's own `outbox` needs none of it.

Django swaps its own database for one that tests may spoil, but a config still names the real one, whose
worker would deliver what a test emits. So every call goes to a temporary SQLite file. That file cannot
share Django's transactions: it is copied when one begins, and put back if Django rolls that one back.

Django is never imported here. If it runs the tests, it has been imported already.
"""

import atexit
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from webhookd.config.database import sqlite_url
from webhookd.config.given import GivenConfig
from webhookd.instance import Instance


def running() -> bool:
    """The runner marks the tests' start, but by then it has imported the application's models."""
    if "django.conf" not in sys.modules:
        return False
    return (
        hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")
        or (sys.argv[1:2] == ["test"] and "django.core.management" in sys.modules)
        or ("pytest_django" in sys.modules and sys.modules["django.conf"].settings.configured)
    )


def of(real: Instance) -> "StandIn":
    """The outboxes of one config share it, as they would their database. A parallel worker has its own."""
    return _stand_in(real.config.path, os.getpid())


class _Copy(NamedTuple):
    content: bytes
    rolled_back: Callable[[], bool]
    committed: Callable[[], bool] = lambda: False


class StandIn:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "outbox.db"
        self._instances: dict[Instance, Instance] = {}  # by the real one
        self._connections: set[Any] = set()  # those of the thread that runs the tests
        self._test_blocks: list[Any] = []  # the atomic blocks of a TestCase that have a copy
        self._copies: list[_Copy] = []  # the oldest first
        self._empty = b""
        self._flushed = False
        self._lock = threading.RLock()

    def instance(self, real: Instance) -> Instance:
        """With the real one's config, and with the contents that the test's database would have by now."""
        with self._lock:
            self._undo()
            if real not in self._instances:
                self._instances[real] = self._open(real)
            self._follow_test_case()
            return self._instances[real]

    def join(self, real: Instance, connection: Any) -> None:
        """What is stored next is undone if the transaction of Django's connection is rolled back."""
        connection.validate_no_broken_transaction()
        if _as_good_as_committed(connection):
            return
        ran: list[bool] = []

        def mark() -> None:
            ran.append(True)

        def rolled_back() -> bool:  # Django then drops the callbacks, also for a savepoint.
            return not ran and all(waiting[1] is not mark for waiting in connection.run_on_commit)

        with self._lock:
            self.instance(real)
            connection.on_commit(mark)
            copy = _Copy(self._file.read_bytes(), rolled_back, lambda: _as_good_as_committed(connection))
            self._copies.append(copy)

    def _open(self, real: Instance) -> Instance:
        # With no write-ahead log, the one file is the whole outbox.
        url = f"{sqlite_url(self._file)}?journal=delete"
        settings = replace(real.config.settings, database=url, migrate=True)
        config = replace(real.config, settings=settings, state_dir=self._file.parent)
        instance = Instance(GivenConfig.of(config), real.clock)
        instance.transport = real.transport
        instance.database.prepare()
        self._empty = self._empty or self._file.read_bytes()
        return instance

    def _undo(self) -> None:
        for place, copy in enumerate(self._copies):
            if copy.rolled_back():
                del self._copies[place:]
                self._put_back(copy.content)
                break
        self._copies = [copy for copy in self._copies if not copy.committed()]
        if self._flushed and self._empty:
            self._put_back(self._empty)
        self._flushed = False

    def _put_back(self, content: bytes) -> None:
        while self._instances:
            self._instances.popitem()[1].close()
        self._file.write_bytes(content)

    def _follow_test_case(self) -> None:
        """A TestCase rolls back each test, and then its class. A TransactionTestCase flushes its tables."""
        signals = sys.modules.get("django.db.models.signals")
        if signals is None or not sys.modules["django.conf"].settings.configured:
            return
        if threading.current_thread() is threading.main_thread():
            self._connections.update(sys.modules["django.db"].connections.all())
            signals.post_migrate.connect(self._note_flush)
        blocks = self._open_test_blocks()
        for block in blocks:
            if block not in self._test_blocks:
                self._copy_until_end_of(block)
        self._test_blocks = blocks

    def _copy_until_end_of(self, block: Any) -> None:
        self._copies.append(_Copy(self._file.read_bytes(), lambda: block not in self._open_test_blocks()))

    def _open_test_blocks(self) -> list[Any]:
        return [block for each in self._connections for block in each.atomic_blocks if block._from_testcase]

    def _note_flush(self, **_: object) -> None:
        self._flushed = True


def _as_good_as_committed(connection: Any) -> bool:
    """Whether the application has no transaction open. Those that a TestCase opens are not its own."""
    return all(block._from_testcase for block in connection.atomic_blocks)


@cache
def _stand_in(config: Path, process: int) -> StandIn:
    return StandIn(Path(tempfile.mkdtemp(dir=_folder())))


@cache
def _folder() -> str:
    folder = tempfile.mkdtemp(prefix="webhookd-tests-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
