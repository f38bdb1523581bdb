"""Reaching an attempt's timeout at a moment that the test chooses.

A short timeout also runs out while a busy machine is still connecting. So a test gives a long one, and
calls `skip_time` once the attempt has come as far as it should, usually from inside the receiver.
"""

import asyncio
import contextlib
import importlib
import sys
import threading
import time

import pytest
import uvloop

_skipped = 0.0


def _monotonic():
    return time.monotonic() + _skipped


class _Timer:
    """An event loop's timer, which can also be fired early."""

    def __init__(self, loop, delay, callback, arguments):
        self.loop, self.due = loop, _monotonic() + delay
        self.handle = None
        self._call = lambda: callback(*arguments)

    def fire(self):
        if not self.handle.cancelled():
            self.handle.cancel()
            self._call()

    def fire_early(self):
        # As a timer that is due, it comes after whatever the loop's sockets have received by now.
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            self.loop.call_soon_threadsafe(self.loop.call_later, 0, self.fire)


@pytest.fixture
def skip_time(monkeypatch):
    """A function, for any thread, that lets seconds pass for the HTTP client and for event loops' timers."""
    timers, lock = [], threading.Lock()

    def watch(loop_class, method, delay_of):
        schedule = getattr(loop_class, method)

        def watched(loop, when, callback, *arguments, **options):
            with lock:
                timer = _Timer(loop, delay_of(loop, when), callback, arguments)
                timer.handle = schedule(loop, when, timer.fire, **options)
                timers.append(timer)
            return timer.handle

        monkeypatch.setattr(loop_class, method, watched)

    def skip(seconds):
        global _skipped
        with lock:
            _skipped += seconds
            for timer in [timer for timer in timers if timer.due <= _monotonic()]:
                timers.remove(timer)
                timer.fire_early()

    # Each kind of loop makes all of its timers in one of the two methods.
    watch(asyncio.BaseEventLoop, "call_at", lambda loop, when: when - loop.time())
    watch(uvloop.Loop, "call_later", lambda loop, delay: delay)
    for name in ("oauth2", "proxy"):  # The client would load these only later.
        importlib.import_module(f"webhookd.transports.{name}")
    for name, module in list(sys.modules.items()):
        if name.startswith("webhookd.transports.") and hasattr(module, "monotonic"):
            monkeypatch.setattr(module, "monotonic", _monotonic)
    return skip
