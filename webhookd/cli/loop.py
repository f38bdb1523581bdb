"""The event loop that commands run on, and how a signal ends it."""

import asyncio
import gc
import logging
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from webhookd.cli.options import duration
from webhookd.config import owner

T = TypeVar("T")

_LAST_COMMIT = 3.0  # Seconds that a second signal leaves for recording the results in hand.


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    gc.freeze()  # What is imported stays, so the collector need not walk it again and again.
    gc.set_threshold(20_000)  # A claim makes thousands of objects, which reference counting frees anyway.
    sys.setswitchinterval(0.001)  # Otherwise a busy loop holds up the outbox's thread 5 ms per statement.
    if owner.is_root():
        main = _giving_state(main)
    try:
        import uvloop
    except ImportError:  # There is no uvloop for Windows.
        return asyncio.run(main)
    return uvloop.run(main)


async def _giving_state(main: Coroutine[Any, Any, T]) -> T:
    """A worker may run for months, and the folder's owner needs its files meanwhile."""
    loop = asyncio.get_running_loop()

    def give(wait: float) -> None:
        owner.give_state()
        loop.call_later(wait, give, min(2 * wait, 60))

    give(0.5)
    return await main


def stop_on_signals(stop: Callable[..., None]) -> None:
    """The first SIGINT or SIGTERM calls `stop(patience)`, and any later one `stop(0)`, on this loop."""
    loop = asyncio.get_running_loop()
    # A service manager that will not wait for the longest attempt says here how long it does wait.
    within = os.environ.get("WEBHOOKD_STOP_WITHIN")
    patience = duration("WEBHOOKD_STOP_WITHIN", within) if within else math.inf

    signalled = False

    # Counting is done here and not on the loop, which may be blocked or already closed.
    def on_signal(*_: object) -> None:
        nonlocal signalled
        again, signalled = signalled, True
        if not loop.is_closed():
            loop.call_soon_threadsafe(partial(stop, 0) if again else stop_gently)
        if again:
            # A call to a database that does not answer cannot be cut short, and keeps the process alive.
            last_resort = threading.Timer(_LAST_COMMIT, os._exit, [1])
            last_resort.daemon = True
            last_resort.start()

    def stop_gently() -> None:
        logging.getLogger("webhookd").info("stopping once the attempts in flight have ended")
        stop(patience)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)  # The loop's own way does not exist on Windows.
