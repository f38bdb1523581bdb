"""One direct HTTP/1.1 connection. It writes the request itself, and llhttp parses the answer.

Nearly every request goes this way, so it is tuned: httpx's own transport takes over ten times the CPU.
"""

import asyncio
import re
from functools import cached_property
from time import monotonic
from typing import Any, cast

import httptools
import httpx

from webhookd.outcome import MOST_READ
from webhookd.transports.faults import NotHttp

# A larger body is written in pieces as the socket drains, so that neither asyncio nor TLS copies it whole.
_PIECE = 64 * 1024
_NOTHING = memoryview(b"")
_MOST_FRAMING = 1024 * 1024  # a body in one-byte chunks, or endless trailers

_BLANK_LINE = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(rb"\s*HTTP/[0-9.]+[ \t]+([1-9][0-9][0-9])\b")
_FOLD = re.compile(rb"\r?\n[ \t]+")
_HEADER = re.compile(rb"\n([\w!#$%&'*+.^`|~-]+)[ \t]*:(.*)")
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")


class QuickRequest(httpx.Request):
    """An httpx request whose `headers` are made only if they are asked for.

    That takes a fifth of a request's CPU, and a direct connection can write the `pairs` as they are.
    """

    def __init__(
        self,
        method: str,
        url: httpx.URL,
        pairs: list[tuple[str, str]],
        body: bytes,
        extensions: dict[str, Any],
    ) -> None:
        self.method, self.url, self.extensions = method, url, extensions
        self.pairs, self.body = pairs, body
        self.stream = httpx.ByteStream(body)

    @cached_property
    def headers(self) -> httpx.Headers:  # type: ignore[override]
        return httpx.Headers(self.pairs, "utf-8")


class DirectConnection(asyncio.Protocol, httpx.AsyncBaseTransport):
    """Carries one request at a time, until the time in its `deadline` extension."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._reader = ResponseReader()
        self._error: Exception | None = None  # what cut the exchange short
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] | None = None
        self._unsent = _NOTHING
        self._paused = False
        self._deadline = self._timer_due = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        assert isinstance(request, QuickRequest)
        first = f"{request.method} {request.url.raw_path.decode()} HTTP/1.1"
        head = "\r\n".join([first, *map(": ".join, request.pairs), "\r\n"]).encode()
        await self._send(head, request.body, request.extensions["deadline"])
        return self._reader.result(self._error)

    def _send(self, head: bytes, body: bytes, deadline: float) -> asyncio.Future[None]:
        """The future is done when the reader holds all that will be read."""
        self._reader.reset()
        done = self._done = self._loop.create_future()
        if self.closed or self.transport.is_closing():
            self._give_up(self._error)
            return done
        # A timer for each request would cost as much as the rest of this class. So the timer of an earlier
        # request is left running, and when it fires it sets itself again for the deadline of that moment.
        self._deadline = deadline
        if self._timer is None or deadline < self._timer_due:
            self._set_timer()
        if len(body) <= _PIECE:
            self.transport.write(head + body)
        else:
            self.transport.write(head)
            self._unsent = memoryview(body)
            self._write_more()
        return done

    @property
    def answered(self) -> bool:
        """Whether anything came back for the last request."""
        return self._reader.received > 0

    @property
    def reusable(self) -> bool:
        # An early answer leaves the rest of the request unsent, where it would spoil the next one.
        unsent = self.closed or self._unsent or self.transport.get_write_buffer_size()
        return self._reader.keep_alive and not unsent

    def close(self) -> None:
        self.closed, self._unsent = True, _NOTHING
        self._stop_timer()
        self.transport.abort()  # a polite close would wait on a peer that may never read

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _set_timer(self) -> None:
        self._stop_timer()
        self._timer_due = self._deadline
        self._timer = self._loop.call_later(self._deadline - monotonic(), self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if self._done is None:
            return
        if monotonic() < self._deadline:
            self._set_timer()
        else:
            self._give_up(TimeoutError())

    def _write_more(self) -> None:
        while self._unsent and not self._paused and not self.transport.is_closing():
            piece, self._unsent = self._unsent[:_PIECE], self._unsent[_PIECE:] or _NOTHING
            self.transport.write(piece)

    def _give_up(self, error: Exception | None) -> None:
        self._error = self._error or error
        self.close()
        self._finish()

    def _finish(self) -> None:
        done, self._done = self._done, None
        if done is not None and not done.cancelled():
            done.set_result(None)

    # The event loop calls the methods below.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._error = self._error or error
        self.closed, self._unsent = True, _NOTHING
        self._stop_timer()
        self._finish()

    def data_received(self, data: bytes) -> None:
        if self._done is None:
            self.close()  # nothing was asked
            return
        try:
            if self._reader.feed(data):
                self._finish()
        except NotHttp as error:
            self._give_up(error)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._loop.call_soon(self._write_more)  # TLS calls this from inside its own write


class ResponseReader:
    """Decides how much of an answer to read, and what to forgive. `status` is 0 until a head is whole."""

    def __init__(self) -> None:
        self._parser = self._new_parser()
        self.reset()

    def reset(self) -> None:
        self.status = self.received = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.body = b""
        self.complete = self.keep_alive = False
        self._head = b""  # all that came before the head was whole
        self._malformed: NotHttp | None = None

    def feed(self, data: bytes) -> bool:
        """Return whether enough has been read. Raises NotHttp, which leaves a status that was read."""
        self.received += len(data)
        if not self.status:
            self._head += data
        if not self._malformed:
            self._parse(data)
        if self._malformed:
            self._forgive(self._malformed)
        if not self.status and self.received > MOST_READ:
            raise NotHttp("its headers run past 64 KiB")
        return self.complete or len(self.body) > MOST_READ or self.received > _MOST_FRAMING

    def result(self, error: Exception | None) -> httpx.Response:
        """What was read. `error` is what ended the reading, unless the answer or a plain close did."""
        if not self.status:
            raise httpx.ReadError("no answer") from error or EOFError()
        whole = self.complete or (error is None and self._ends_with_the_connection())
        stream, extensions = httpx.ByteStream(self.body), None if whole else {"cut_short": True}
        return httpx.Response(self.status, headers=self.headers, stream=stream, extensions=extensions)

    def _ends_with_the_connection(self) -> bool:
        return not any(name.lower() in (b"content-length", b"transfer-encoding") for name, _ in self.headers)

    def _new_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        # Receivers made of `nc` and `echo` end their lines with a bare newline.
        parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)
        return parser

    def _parse(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            raise NotHttp("it switches to another protocol") from None
        except httptools.HttpParserError as error:
            # The parser's words may quote the response, so only their start is kept.
            self._malformed = NotHttp(str(error).partition(":")[0][:80])

    def _forgive(self, error: NotHttp) -> None:
        """A receiver that answers 200 with a sloppy header has the event, so read a tidy copy of its head."""
        if self.status or not self._head.lstrip().startswith(b"HTTP/"):
            raise error
        start = 0
        for blank in _BLANK_LINE.finditer(self._head):
            if not (line := _STATUS_LINE.match(self._head, start)):
                raise error
            if not line[1].startswith(b"1"):
                tidy = _tidy_head(line[1], self._head[start : blank.end()])
                self._parser, self._malformed, self.headers = self._new_parser(), None, []
                self._parse(tidy + self._head[blank.end() :])
                if self._malformed:
                    raise error
                return
            start = blank.end()

    # The parser calls the methods below.

    def on_message_begin(self) -> None:
        self.keep_alive = False  # also if this is a second response, which nobody asked for

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            self.headers.clear()
        elif not self.status:
            self.status = status

    def on_body(self, chunk: bytes) -> None:
        if self.status and not self.complete:
            self.body += chunk[: MOST_READ + 1 - len(self.body)]  # One byte more shows that it goes on.

    def on_message_complete(self) -> None:
        if self.status and not self.complete:
            self.complete, self.keep_alive = True, self._parser.should_keep_alive()


def _tidy_head(status: bytes, head: bytes) -> bytes:
    """A valid head that says the same. It closes the connection, as the body's end may be in doubt."""
    lines = _HEADER.findall(_FOLD.sub(b" ", head))
    headers = {name.lower(): _CONTROL.sub(b" ", value).strip() for name, value in reversed(lines)}
    length = headers.pop(b"content-length", b"").partition(b",")[0].strip()
    if b"chunked" in headers.pop(b"transfer-encoding", b"").lower():
        headers[b"transfer-encoding"] = b"chunked"
    elif length.isdigit() and len(length) < 19:
        headers[b"content-length"] = length
    headers.pop(b"proxy-connection", None)  # the parser takes it for `Connection`
    headers[b"connection"] = b"close"
    return b"HTTP/1.1 %b \r\n%b\r\n\r\n" % (status, b"\r\n".join(map(b": ".join, headers.items())))
