"""The transport that an application gives to `Outbox`, held to what webhookd's own promises.

That is one deadline, a bounded body, and errors that say whether the request left.
"""

import asyncio
import logging
import ssl
import traceback
from contextlib import suppress
from time import monotonic
from typing import Any, cast

import httpx

from webhookd.outcome import MOST_READ
from webhookd.transports.faults import NotHttp, TransportFault

log = logging.getLogger("webhookd")


class GivenTransport(httpx.AsyncBaseTransport):
    def __init__(self, transport: httpx.AsyncBaseTransport) -> None:
        self._transport = transport

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        seconds, progress = request.extensions["deadline"] - monotonic(), _Progress()
        # It gets a plain request, with only the extensions that httpx documents.
        request = httpx.Request(
            request.method,
            request.url,
            headers=request.headers,
            stream=request.stream,
            extensions={"timeout": httpx.Timeout(seconds).as_dict(), "trace": progress.trace},
        )
        request.read()  # so that `request.content` is there
        response, body, extensions = None, bytearray(), None
        try:
            async with asyncio.timeout(seconds):
                answered = await self._transport.handle_async_request(request)
                status, response = answered.status_code, answered
                await _read_into(body, response)
        except Exception as error:
            if response is not None:
                extensions = {"cut_short": True}
            elif isinstance(error, httpx.TransportError):
                raise
            else:
                raise _as_httpx_error(error, progress.connecting) from error
        finally:
            with suppress(Exception):  # The attempt's result is known by now.
                await (progress.close_socket() if response is None else response.aclose())
        if status < 200:
            raise NotHttp("it switches to another protocol")
        stream = httpx.ByteStream(bytes(body))
        return httpx.Response(status, headers=response.headers, stream=stream, extensions=extensions)


async def _read_into(body: bytearray, response: httpx.Response) -> None:
    if response.is_stream_consumed:  # It has been read, and so decoded, as a mock's is when it is made.
        body += response.content[: MOST_READ + 1]
        response.headers.pop("content-encoding", None)
        return
    async for piece in cast(httpx.AsyncByteStream, response.stream):
        body += piece[: MOST_READ + 1]
        if len(body) > MOST_READ:
            return


def _as_httpx_error(error: Exception, connecting: bool) -> httpx.TransportError:
    if isinstance(error, TimeoutError | ssl.SSLError):  # httpx lets some TLS errors through as they are.
        return httpx.ConnectError("no connection") if connecting else httpx.ReadError("no answer")
    # The error's own message may hold the URL or the event.
    words = f"the application's transport raised {type(error).__name__}"
    log.error("%s:\n%s", words, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    return TransportFault(words)


class _Progress:
    """How far httpx's own transport has come. Others tell nothing, so their requests may always have left."""

    def __init__(self) -> None:
        self.connecting = False
        self._socket: Any = None

    async def trace(self, event: str, info: dict[str, Any]) -> None:
        if ".connect_" in event and event.endswith(".started") and not self._socket:
            self.connecting = True
        elif ".connect_" in event and event.endswith(".complete"):
            self._socket = info["return_value"]
        elif event.endswith(".send_request_headers.started") and info["request"].method != b"CONNECT":
            self.connecting = False

    async def close_socket(self) -> None:
        """httpcore leaves it open when a handshake is cancelled."""
        if self.connecting and self._socket:
            await self._socket.aclose()
