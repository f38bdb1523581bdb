"""Which processes are alive, told by file locks: the system drops one however its process ends.

This file also runs inside Hermes, as a copy, so it imports only light parts of the standard library.
"""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    StrPath = str | os.PathLike[str]

_opened: set[int] = set()  # the descriptors of this process's lock files


@contextmanager
def present(state_dir: StrPath, worker_id: int) -> Iterator[None]:
    """Count as alive for the length of the block. Raises OSError."""
    if os.path.basename(holder := os.path.dirname(state_dir)) == ".webhookd":
        os.stat(os.path.dirname(holder))  # The config's folder may have been renamed, and must not come back.
    descriptor, pid = hold_for_life(_path(state_dir, worker_id)), os.getpid()
    try:
        yield
    finally:
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
        close_lock(descriptor)
        if os.getpid() == pid:  # A forked child may leave the block too.
            forget(state_dir, worker_id)


@contextmanager
def exclusive(path: StrPath) -> Iterator[None]:
    """Keep other processes out of the block."""
    descriptor = hold_for_life(path)
    try:
        yield
    finally:
        close_lock(descriptor)


def anyone_alive(state_dir: StrPath) -> bool:
    return any(is_locked(_path(state_dir, worker_id)) for worker_id in _known(state_dir))


def departed(state_dir: StrPath) -> list[int]:
    """The workers that died without leaving."""
    return [worker_id for worker_id in _known(state_dir) if has_ended(_path(state_dir, worker_id))]


def forget(state_dir: StrPath, worker_id: int) -> None:
    with suppress(OSError):
        os.unlink(_path(state_dir, worker_id))


def hold_for_life(path: StrPath) -> int:
    """Lock a file until this process ends, or gives `close_lock` the descriptor that is returned."""
    descriptor = open_lock(path)
    try:
        _lock(descriptor, wait=True, shared=False)  # someone may be looking at it this instant
        # Until it has a length, the file is of a process that is arriving, not of one that died.
        os.ftruncate(descriptor, 1)
    except OSError:
        close_lock(descriptor)
        raise
    return descriptor


def has_ended(path: StrPath) -> bool:
    """Whether the process that took this file with `hold_for_life` has died."""
    try:
        # Measured on both sides of the look, since a process may arrive or leave meanwhile.
        return bool(os.path.getsize(path) and not is_locked(path) and os.path.getsize(path))
    except OSError:
        return False


def open_lock(path: StrPath) -> int:
    """A descriptor for `try_lock`. `close_lock` releases the lock."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    _opened.add(descriptor)
    return descriptor


def close_lock(descriptor: int) -> None:
    _opened.discard(descriptor)
    os.close(descriptor)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    try:
        _lock(descriptor, wait=False, shared=shared)
    except (BlockingIOError, PermissionError):
        return False
    return True


def is_locked(path: StrPath) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        return not try_lock(descriptor, shared=True)
    finally:
        os.close(descriptor)


def _lock(descriptor: int, *, wait: bool, shared: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        # Unlike a POSIX record lock, this one is seen by its own process and survives other closes.
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))


def _let_go_after_fork() -> None:
    """A child shares its parent's locks, and would keep a dead parent looking alive.

    The descriptors stay open, on nothing, since the code that opened them may yet close them.
    """
    while _opened:
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), _opened.pop(), inheritable=False)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_let_go_after_fork)


def _known(state_dir: StrPath) -> list[int]:
    try:
        names = os.listdir(os.path.join(state_dir, "workers"))
    except OSError:
        return []
    return sorted(int(name) for name in names if name.isdecimal())


def _path(state_dir: StrPath, worker_id: int) -> str:
    return os.path.join(state_dir, "workers", str(worker_id))
