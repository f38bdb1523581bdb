"""Waiting for something that another thread or process does, and how long webhookd itself waits."""

import inspect
import time


def eventually(predicate, timeout=60.0):
    """Poll until `predicate()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still false after {timeout:g} s: {_describe(predicate)}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value


def retry_database_for(monkeypatch, seconds):
    """How long a call in this process goes on trying a database that is away or busy."""
    monkeypatch.setattr("webhookd.outbox.database.engine.PATIENCE", seconds)


def wait_for_locks(monkeypatch, seconds):
    """How long each of those tries waits for SQLite's write lock."""
    monkeypatch.setattr("webhookd.outbox.database.sqlite.BUSY_SECONDS", seconds)


def _describe(predicate):
    try:
        return inspect.getsource(predicate).strip()
    except (OSError, TypeError):
        return repr(predicate)
