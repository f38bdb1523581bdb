"""Handing a message to the Apprise library, which makes its own connections and blocks while it does."""

import asyncio
import logging
import re
import socket
import sys
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from time import monotonic
from weakref import WeakKeyDictionary

import msgspec

from webhookd.clock import span
from webhookd.config import Endpoint
from webhookd.formats.request import Request
from webhookd.outcome import Outcome, Result

_URL = re.compile(r"\S+://\S*")  # Apprise's warnings quote URLs, and in those even a path is a secret

_running: WeakKeyDictionary[Endpoint, threading.Semaphore] = WeakKeyDictionary()
_this_thread = threading.local()


@dataclass
class _Trouble:
    """Apprise raises nothing. It logs a warning, and a debug line while it handles the error behind it."""

    warnings: list[str] = field(default_factory=list)
    cause: BaseException | None = None


async def notify(endpoint: Endpoint, request: Request, deadline: float) -> Outcome:
    # A thread cannot be stopped, so a service that answers drop by drop must not collect them without end.
    threads = _running.setdefault(endpoint, threading.Semaphore(2 * endpoint.concurrency))
    if not threads.acquire(blocking=False):
        return Outcome(Result.DOWN, detail="Apprise is still busy with earlier attempts that timed out")
    result: Future[Outcome] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(_notify(request, deadline) or _timed_out(endpoint))
        except Exception as error:
            result.set_result(Outcome(Result.ERROR, detail=f"Apprise failed: {type(error).__name__}"))
        finally:
            threads.release()

    # An executor's thread would keep the process from exiting.
    threading.Thread(target=run, name="webhookd-apprise", daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(result), deadline - monotonic())
    except TimeoutError:
        return _timed_out(endpoint)


def _timed_out(endpoint: Endpoint) -> Outcome:
    detail = f"timed out: Apprise did not finish within {span(endpoint.timeout)}"
    return Outcome(Result.ERROR, detail=detail, uncertain=True)


def _notify(request: Request, deadline: float) -> Outcome | None:
    """None if the time ran out."""
    import apprise  # it is optional, and slow to load

    _this_thread.trouble = _Trouble()
    logger = logging.getLogger("apprise")
    logger.addFilter(_note)
    logger.setLevel(logging.DEBUG)
    # With no time limit of its own, Apprise stays on this thread.
    sender = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
    if not sender.add(request.url):
        return Outcome(
            Result.DOWN, detail="Apprise cannot use the url; see its manual for this service's form"
        )
    if (left := deadline - monotonic()) <= 0:
        return None
    for service in sender:
        service.socket_connect_timeout = service.socket_read_timeout = left
    trouble = _this_thread.trouble = _Trouble()  # what loading said is no cause of a failure
    message = msgspec.json.decode(request.body)
    if sender.notify(message["body"], message["title"], message["type"], apprise.NotifyFormat.TEXT):
        return Outcome(Result.DELIVERED)
    return _failure(trouble) if monotonic() < deadline else None


def _failure(trouble: _Trouble) -> Outcome:
    cause = trouble.cause
    while cause and (inner := cause.__cause__ or cause.__context__):
        cause = inner
    words = [*dict.fromkeys(trouble.warnings), *([str(cause) or type(cause).__name__] if cause else [])]
    detail = _URL.sub("[URL]", " ".join(words))[:300] or "it gave no reason"
    unreached = isinstance(cause, ConnectionRefusedError | socket.gaierror)
    return Outcome(Result.DOWN if unreached else Result.ERROR, detail=f"Apprise could not send it: {detail}")


def _note(record: logging.LogRecord) -> bool:
    """Keep what Apprise says on our threads out of the process's log, where nothing would redact it."""
    trouble: _Trouble | None = getattr(_this_thread, "trouble", None)
    if trouble is None:
        return logging.root.isEnabledFor(record.levelno)
    if record.levelno >= logging.WARNING:
        trouble.warnings.append(record.getMessage())
    trouble.cause = sys.exception() or trouble.cause
    return False
