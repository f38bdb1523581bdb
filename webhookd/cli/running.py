"""Running a worker from a command: its event loop, its signals and its log, or leaving it to another."""

import asyncio
import gc
import json
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from webhookd.cli.options import duration
from webhookd.cli.output import complain, one_line, say
from webhookd.clock import iso
from webhookd.config import owner
from webhookd.encoding import visible
from webhookd.presence import anyone_alive

if TYPE_CHECKING:
    from webhookd.instance import Instance

T = TypeVar("T")

_LAST_COMMIT = 3.0  # Seconds that a second signal leaves for recording the results in hand.


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    gc.freeze()  # Imported modules live for ever, so the garbage collector need not visit them.
    gc.set_threshold(20_000)  # A claim makes thousands of objects, which reference counting frees anyway.
    sys.setswitchinterval(0.001)  # Otherwise a busy loop holds up the outbox's thread 5 ms per statement.
    if owner.is_root():
        main = _leaving_state_to_its_owner(main)
    try:
        import uvloop
    except ImportError:  # There is no uvloop for Windows.
        return asyncio.run(main)
    return uvloop.run(main)


async def _leaving_state_to_its_owner(main: Coroutine[Any, Any, T]) -> T:
    """Root's worker may run for months, so the files that it makes go to the folder's owner as it runs."""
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

    # Signals are counted here and not on the loop, which may be blocked or already closed.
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


_RECORD_KEYS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


LogFormatOption = Annotated[LogFormat, typer.Option("--log-format", help="How to write the log.")]


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        line = f"{moment} {record.levelname.lower():<7} {one_line(record.getMessage())}"
        return visible(f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": iso(record.created),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        entry |= {key: value for key, value in vars(record).items() if key not in _RECORD_KEYS}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class _Complaints(logging.Handler):
    """Prints as the commands do, which keeps clear of a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(one_line(record.getMessage()))


def start_logging(log_format: LogFormat = LogFormat.TEXT) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format is LogFormat.JSON else _Text())
    # Libraries stay at warnings: below that, httpx logs whole URLs, which are secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("webhookd").setLevel(logging.INFO)


def log_only_errors() -> None:
    """For a command that runs a worker for a moment, and prints its own account of what happened."""
    logging.basicConfig(level=logging.ERROR, handlers=[_Complaints()])


def hand_to_worker(instance: "Instance") -> None:
    """After a command has made deliveries due: start Hermes's worker, or say that none is running."""
    from webhookd.agents.hermes import control

    config = instance.config
    if control.start_worker(config) or control.is_autostarted(config.state_dir):
        return
    if instance.database.is_sqlite and not anyone_alive(config.state_dir):  # else one may be elsewhere
        say(f"No worker is running, so nothing goes until you start {config.worker_command}.", err=True)
