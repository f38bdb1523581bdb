"""What a client can make the service wait for and hold in memory.

uvicorn has no setting for slow clients, nor, with its fast parser, for the size of headers. Starlette's limit
on a body is for one request at a time, and its answer is not our JSON and does not name the limit.
"""

import asyncio
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import httptools
import msgspec
from starlette.requests import ClientDisconnect
from starlette.types import Receive
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from webhookd.config.units import show_size
from webhookd.web.access import Headers
from webhookd.web.refusals import Refusal

PATIENCE = 10.0  # seconds for which a client may keep us waiting
SLOWEST = 16 * 1024  # bytes a second; each byte that arrives buys its share of more time
LARGEST_HEAD = 64 * 1024
LARGEST_BODY = 1024 * 1024  # of any request but one that posts events
# A signature can be checked only once the whole body is in, so strangers can make us hold this much.
MOST_HELD = 128 * 1024 * 1024
_ALWAYS_ROOM = 64 * 1024  # so that large bodies cannot lock out ordinary ones

_UPGRADE = re.compile(rb"\nupgrade:", re.IGNORECASE)


class Connection(asyncio.Protocol):
    """Stands between a client's socket and uvicorn, and drops a client that is slow or sends endless headers.

    It knows uvicorn only by asyncio's interfaces, so a parser of its own tells it where each request stands.
    """

    def __init__(self, **for_uvicorn: Any) -> None:
        self._uvicorn: asyncio.Protocol = HttpToolsProtocol(**for_uvicorn)
        self._loop = asyncio.get_running_loop()
        self._parser: Any = httptools.HttpRequestParser(self)
        self._give_up_at = self._loop.time() + PATIENCE
        self._header_bytes = 0
        self._in_request = self._in_body = False
        self._unanswered = 0  # requests that have arrived whole, less the answers that have gone out
        self._reads_answers = True

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        output: Any = _Output(transport, self._on_answer)
        self._watch = self._loop.call_later(PATIENCE, self._check)
        self._uvicorn.connection_made(output)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        self._parser = None  # It refers back to us.
        self._uvicorn.connection_lost(exc)

    def pause_writing(self) -> None:
        self._reads_answers = False
        self._uvicorn.pause_writing()

    def resume_writing(self) -> None:
        self._reads_answers = True
        self._uvicorn.resume_writing()

    def data_received(self, data: bytes) -> None:
        self._give_up_at = min(self._give_up_at + len(data) / SLOWEST, self._loop.time() + PATIENCE)
        if not self._in_body:
            data = _without_upgrade(data)
        room = LARGEST_HEAD - self._header_bytes
        self._header_bytes += len(data)
        self._follow(data[:room])
        if self._header_bytes > LARGEST_HEAD:  # That part held neither the headers' end nor any of a body.
            self._refuse(431, f"the URL and headers are larger than {LARGEST_HEAD // 1024} KiB")
            return
        if len(data) > room:
            self._follow(data[room:])
        self._uvicorn.data_received(data)

    def on_message_begin(self) -> None:
        self._in_request = True
        self._give_time()

    def on_headers_complete(self) -> None:
        self._header_bytes, self._in_body = 0, True

    def on_body(self, _: bytes) -> None:
        self._header_bytes = 0  # Counting goes on, since more headers may follow a chunked body.

    def on_message_complete(self) -> None:
        self._header_bytes, self._in_body, self._in_request = 0, False, False
        self._unanswered += 1

    def _on_answer(self) -> None:
        self._unanswered -= 1
        self._give_time()

    def _follow(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return  # uvicorn's parser meets the same, and uvicorn answers it.

    def _give_time(self) -> None:
        self._give_up_at = self._loop.time() + PATIENCE

    def _check(self) -> None:
        if self._unanswered > 0 and self._reads_answers:
            self._give_time()  # The client is waiting for us.
        if (left := self._give_up_at - self._loop.time()) > 0:
            self._watch = self._loop.call_later(left, self._check)
            return
        if self._in_request and self._unanswered == 0:
            self._refuse(408, "the request arrived too slowly")
        self._transport.abort()

    def _refuse(self, status: int, message: str) -> None:
        if self._transport.is_closing():
            return
        body = msgspec.json.encode({"error": message})
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self._transport.write(head.encode() + body)
        self._transport.close()


class _Output:
    """The transport that uvicorn is given. It tells of each answer that goes through it."""

    def __init__(self, transport: asyncio.Transport, on_answer: Callable[[], None]) -> None:
        self._transport, self._on_answer, self._kept = transport, on_answer, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if data.startswith(b"HTTP/1.1 ") and not data.startswith(b"HTTP/1.1 100"):
            self._on_answer()
            # uvicorn writes a head and its body apart. For an event's 202, one system call does for both.
            if data.startswith(b"HTTP/1.1 202"):
                self._kept = data
                return
        self._transport.write(self._kept + data)
        self._kept = b""


def _without_upgrade(data: bytes) -> bytes:
    """Java's client offers HTTP/2 with each request, and httptools drops the body of one that does."""
    end = data.find(b"\r\n\r\n")
    match = _UPGRADE.search(data, 0, len(data) if end < 0 else end)
    return data[: match.start()] + b"\nx-upgrade:" + data[match.end() :] if match else data


class Bodies:
    def __init__(self) -> None:
        self._held = 0

    async def read(self, headers: Headers, receive: Receive, limit: int) -> bytes:
        """The whole body, which counts as held until it is given to `release`."""
        if int(headers.get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise Refusal(415, "the body is compressed; send it as it is")
        chunks, size = [], 0
        try:
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(message.get("body", b""))
                size += len(chunks[-1])
                self._held += len(chunks[-1])
                if size > limit:
                    raise _too_large(limit)
                if size > _ALWAYS_ROOM and self._held > MOST_HELD:
                    raise Refusal(503, "too many large requests are in progress; try again")
                if not message.get("more_body"):
                    return b"".join(chunks)
        except BaseException:
            self._held -= size
            raise

    def release(self, body: bytes) -> None:
        self._held -= len(body)


def _too_large(limit: int) -> Refusal:
    return Refusal(413, f"the body is larger than {show_size(limit)}")
