"""Threads taking turns at a few connections.

SQLAlchemy's pool lets a thread that returns a connection take it again ahead of those that wait,
so under load some would wait until they gave up. Here they are served in the order in which they came.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from sqlalchemy import URL

from webhookd.errors import ConfigError, OutboxUnavailableError

SIZE = 5  # A worker needs about three, which leaves two for the application or the pages.
LONGEST_WAIT = 30.0

_NARROWED_FOR = 30.0  # seconds until the server is asked for more connections again


class Line:
    """The threads at its front have their turn."""

    def __init__(self, url: URL, address: str) -> None:
        size = url.query.get("pool_size", str(SIZE))
        if not (isinstance(size, str) and size.isdecimal() and int(size) > 0):
            raise ConfigError("database: pool_size must be a whole number, 1 or more")
        self.size, self._address = int(size), address
        self._narrowed_to, self._narrowed_until = self.size, 0.0
        self._threads: dict[int, threading.Event] = {}
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        if (me := threading.get_ident()) in self._threads:
            yield  # A call within a call would otherwise wait for itself.
            return
        try:
            with self._lock:
                called = self._threads[me] = threading.Event()
                self._call_the_front()
            if not called.wait(LONGEST_WAIT):
                raise OutboxUnavailableError(
                    f"no connection to {self._address} came free within {LONGEST_WAIT:g} s; "
                    f"if the server is well, raise pool_size from {self.size} in the database URL"
                )
            yield
        finally:
            with self._lock:
                self._threads.pop(me, None)
                self._call_the_front()

    def narrow(self, connections: int) -> None:
        """The server allows no more than these, so share them for a while."""
        self._narrowed_to = min(max(connections, 1), self.size)
        self._narrowed_until = time.monotonic() + _NARROWED_FOR

    def _call_the_front(self) -> None:
        width = self._narrowed_to if time.monotonic() < self._narrowed_until else self.size
        for called in islice(self._threads.values(), width):
            if not called.is_set():
                called.set()
