"""Forks of the application, as gunicorn, Celery and `multiprocessing` make them.

A child gets copies of its parent's connections, and of locks whose threads it does not have.
So a fork waits for work that must not be copied half done, and the child then starts afresh.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import ref


class Follower(Protocol):
    def before_fork(self) -> None:
        """No other thread is inside `held_off`."""

    def after_fork(self) -> None:
        """In the child, before anything there is used."""


class _Threads:
    """Those of one process, by their ids."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.changed = threading.Condition()
        self.working: set[int] = set()
        self.forking: set[int] = set()


_threads = _Threads()
_followers: set[ref[Follower]] = set()  # Unlike a WeakSet, it can be copied while another thread adds to it.


def follow(follower: Follower) -> None:
    _followers.add(ref(follower, _followers.discard))


def notice() -> None:
    """Start afresh if this is a child that has not. Servers such as uWSGI fork without telling Python."""
    if (inherited := _threads).pid != os.getpid():
        with inherited.changed:
            if inherited is _threads:
                _in_child()


@contextmanager
def held_off() -> Iterator[None]:
    """A fork by another thread waits for the end of the block."""
    notice()
    threads, me = _threads, threading.get_ident()
    if me in threads.working or me in threads.forking:
        yield
        return
    try:
        with threads.changed:
            threads.changed.wait_for(lambda: not threads.forking)
            threads.working.add(me)
        yield
    finally:
        with threads.changed:
            threads.working.discard(me)
            threads.changed.notify_all()


def _living() -> list[Follower]:
    return [follower for each in _followers.copy() if (follower := each())]


def _before() -> None:
    notice()
    with _threads.changed:
        _threads.forking.add(threading.get_ident())
        _threads.changed.wait_for(lambda: _threads.working <= _threads.forking)
        for follower in _living():
            follower.before_fork()


def _in_parent() -> None:
    with _threads.changed:
        _threads.forking.discard(threading.get_ident())
        _threads.changed.notify_all()


def _in_child() -> None:
    global _threads
    for follower in _living():
        follower.after_fork()
    _threads = _Threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
