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

import httpx
import msgspec

from webhookd.clock import span
from webhookd.config import Endpoint
from webhookd.transports.faults import lack_of_files, shortage, shortage_behind

# Many of Apprise's URLs are none to httpx, so a request has this one, and its own in the extension `url`.
URL = httpx.URL("apprise://service/")

_URL = re.compile(r"\S+://\S*")  # Apprise's warnings quote URLs, and in those even a path is a secret

_this_thread = threading.local()


@dataclass
class _Trouble:
    """Apprise raises nothing. It logs a warning, and a debug line while it handles the error behind it."""

    warnings: list[str] = field(default_factory=list)
    cause: BaseException | None = None


class AppriseTransport(httpx.AsyncBaseTransport):
    """Sends for one endpoint. Its errors are whole sentences, since Apprise gives words and no status."""

    def __init__(self, endpoint: Endpoint) -> None:
        # A thread cannot be stopped, so a service that answers drop by drop must not collect ever more.
        self._threads = threading.Semaphore(2 * endpoint.concurrency)
        self._timed_out = f"timed out: Apprise did not finish within {span(endpoint.timeout)}"

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if not self._threads.acquire(blocking=False):
            raise httpx.PoolTimeout("Apprise is still busy with earlier attempts that timed out")
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        try:
            # An executor's thread would keep the process from exiting.
            threading.Thread(
                target=self._run, args=(request, done), name="webhookd-apprise", daemon=True
            ).start()
        except RuntimeError as error:
            self._threads.release()
            raise httpx.ConnectError("no thread") from shortage(str(error))
        try:
            await asyncio.wait_for(asyncio.wrap_future(done), request.extensions["deadline"] - monotonic())
        except TimeoutError:
            raise httpx.ReadTimeout(self._timed_out) from None
        return httpx.Response(204)

    def _run(self, request: httpx.Request, done: Future[None]) -> None:
        try:
            _notify(request.extensions["url"], request.read(), request.extensions["deadline"])
            done.set_result(None)
        except (httpx.TransportError, TimeoutError) as error:
            done.set_exception(error)
        except Exception as error:
            kind = httpx.ConnectError if shortage_behind(error) else httpx.TransportError
            failure = kind(f"Apprise failed: {type(error).__name__}")
            failure.__cause__ = error
            done.set_exception(failure)
        finally:
            self._threads.release()


def _notify(url: str, body: bytes, deadline: float) -> None:
    # Apprise loads its services once, and leaves out for good any whose file it could not open.
    if lacking := lack_of_files():
        raise httpx.ConnectError("no files") from lacking
    import apprise  # it is optional, and slow to load

    _this_thread.trouble = _Trouble()
    logger = logging.getLogger("apprise")
    logger.addFilter(_note)
    logger.setLevel(logging.DEBUG)
    # With no time limit of its own, Apprise stays on this thread.
    sender = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
    if not sender.add(url):
        raise httpx.UnsupportedProtocol("Apprise cannot use the url; see its manual for this service's form")
    if (left := deadline - monotonic()) <= 0:
        raise TimeoutError
    for service in sender:
        service.socket_connect_timeout = service.socket_read_timeout = left
    trouble = _this_thread.trouble = _Trouble()  # what loading said is no cause of a failure
    message = msgspec.json.decode(body)
    if not sender.notify(message["body"], message["title"], message["type"], apprise.NotifyFormat.TEXT):
        if monotonic() >= deadline:
            raise TimeoutError
        raise _failure(trouble) from trouble.cause


def _failure(trouble: _Trouble) -> httpx.TransportError:
    cause = trouble.cause
    while cause and (inner := cause.__cause__ or cause.__context__):
        cause = inner
    words = [*dict.fromkeys(trouble.warnings), *([str(cause) or type(cause).__name__] if cause else [])]
    detail = _URL.sub("[URL]", " ".join(words))[:300] or "it gave no reason"
    unreached = isinstance(cause, ConnectionRefusedError | socket.gaierror) or (
        cause and shortage_behind(cause)
    )
    return (httpx.ConnectError if unreached else httpx.TransportError)(f"Apprise could not send it: {detail}")


def _note(record: logging.LogRecord) -> bool:
    """Keep what Apprise says on our threads out of the process's log, where nothing would redact it."""
    trouble: _Trouble | None = getattr(_this_thread, "trouble", None)
    if trouble is None:
        return logging.root.isEnabledFor(record.levelno)
    if record.levelno >= logging.WARNING:
        trouble.warnings.append(record.getMessage())
    trouble.cause = sys.exception() or trouble.cause
    return False
