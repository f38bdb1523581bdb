"""One connection through an HTTP or SOCKS proxy. httpx's own transport speaks to the proxy and the receiver.

It does so over a socket of ours, given to it as httpcore's network backend. That is how a tenant's request
goes to a checked address while TLS checks the name, and how a socket is closed whenever an attempt ends.
"""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from http.client import responses
from time import monotonic
from typing import Any, cast

import httpcore
import httpx
import socksio

from webhookd.errors import ShortageError
from webhookd.transports.direct import ResponseReader
from webhookd.transports.faults import NotHttp, ProxyUnreachable
from webhookd.transports.routes import Route

Dial = Callable[[asyncio.Protocol], Awaitable[None]]  # connects to the proxy

_MOST_FOR_HTTPX = 16 * 1024  # of an answer; its parser is slow, and would read an endless one to the deadline
_TRUSTS_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # httpx wants a context, but the socket does the TLS
# The last is socksio's for a name or a password of over 255 bytes.
_NOT_UNDERSTOOD = (httpx.ProxyError, httpx.RemoteProtocolError, socksio.ProtocolError, OverflowError)
_CHECK_LOGIN = "check the proxy's user and password"

# httpcore's debug lines hold a SOCKS password and the answer's headers, and nothing would redact them.
in_our_request = ContextVar("in_our_request", default=False)
for _name in ("httpcore.socks", "httpcore.http11"):
    logging.getLogger(_name).addFilter(lambda record: not in_our_request.get())


class _Checked(Exception):
    """The way to the receiver is open, and no request is to go."""


class _Bracketed(httpx.URL):
    """httpcore names an IPv6 address to an HTTP proxy without brackets, unless its host has them."""

    @property
    def raw_host(self) -> bytes:
        return b"[%b]" % super().raw_host


class ProxyConnection(httpx.AsyncBaseTransport):
    """Carries one request at a time, and connects for the first.

    Each has an httpx transport to itself, since httpx's pool slows with the square of its connections.
    """

    def __init__(self, route: Route, hosts: list[str], dial: Dial) -> None:
        """`hosts` are what the proxy is asked for, each in turn until it agrees."""
        self._route, self._hosts, self._dial = route, hosts, dial
        self._only_checking = False
        self._begin()

    def _begin(self) -> None:
        route, proxy, host = self._route, self._route.proxy, self._hosts.pop(0)
        assert proxy
        self._socket = _Socket(route, self._dial)
        url = httpx.URL(scheme="socks5" if proxy.is_socks else "http", host=proxy.host, port=proxy.port)
        self._httpx = httpx.AsyncHTTPTransport(
            _TRUSTS_NOBODY,
            proxy=httpx.Proxy(url, auth=proxy.login),
            limits=httpx.Limits(keepalive_expiry=None),
        )
        self._httpx._pool._network_backend = self._socket  # httpx has no argument for it
        # httpx asks for a tunnel only for https. For an http:// receiver, the socket then starts no TLS.
        scheme = "http" if route.is_forwarded else "https"
        self._origin = httpx.URL(scheme=scheme, host=host, port=route.port)
        self._url_class = _Bracketed if ":" in host and not proxy.is_socks else httpx.URL

    @property
    def closed(self) -> bool:
        return self._socket.closed

    @property
    def answered(self) -> bool:
        return bool(self._socket.received)

    @property
    def reusable(self) -> bool:
        return self._socket.reusable

    def close(self) -> None:
        self._socket.close()

    async def check(self, deadline: float) -> None:
        self._only_checking = True
        with suppress(_Checked):
            await self.handle_async_request(
                httpx.Request("GET", self._origin, extensions={"deadline": deadline})
            )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._socket.begin_request()
        reader = ResponseReader()
        mark = in_our_request.set(True)
        try:
            async with asyncio.timeout(request.extensions["deadline"] - monotonic()):
                return await self._send(request) or await self._socket.read_with(reader)
        except (OSError, NotHttp) as error:
            self.close()
            if not self._socket.request_left:
                raise httpx.ConnectError("no connection") from error
            if not reader.received:  # The time ran out, but the status may have come.
                with suppress(NotHttp):
                    reader.feed(self._socket.received)
            return reader.result(error)
        finally:
            in_our_request.reset(mark)
            self._socket.idle = True

    async def _send(self, request: httpx.Request) -> httpx.Response | None:
        """None if the request left, and httpx could not read the answer."""
        while True:
            try:
                return await self._give_to_httpx(request)
            except _NOT_UNDERSTOOD as error:
                if self._socket.request_left:
                    return None
                if isinstance(error, ProxyUnreachable):
                    raise
                self.close()
                if not self._hosts:
                    raise httpx.ProxyError(_refusal(error, self._socket)) from None
            self._begin()

    async def _give_to_httpx(self, request: httpx.Request) -> httpx.Response | None:
        headers = [(name, value.strip()) for name, value in request.headers.raw]  # as httpx demands
        ours = httpx.Request(request.method, "", headers=headers, stream=request.stream)
        ours.url = self._url_class(self._origin.copy_with(raw_path=request.url.raw_path))
        ours.extensions["trace"] = self._trace
        response = await self._httpx.handle_async_request(ours)
        body = b"".join([piece async for piece in response.aiter_raw()])
        if response.status_code < 200:
            return None
        return httpx.Response(response.status_code, headers=response.headers, stream=httpx.ByteStream(body))

    async def _trace(self, event: str, info: dict[str, Any]) -> None:
        if event == "http11.send_request_headers.started" and info["request"].method != b"CONNECT":
            if self._only_checking:
                raise _Checked
            self._socket.begin_request()
            self._socket.request_left = True


def _refusal(error: Exception, sock: "_Socket") -> str:
    """In our own words, since an HTTP proxy's may quote the request."""
    said = str(error)
    if sock.speaks_socks:
        if not isinstance(error, httpx.ProxyError):
            return "it closed the connection, or does not speak SOCKS 5"
        _, could_not_connect, reason = said.partition("could not connect: ")
        return reason.rstrip(".").lower() if could_not_connect else _CHECK_LOGIN
    if not isinstance(error, httpx.ProxyError):
        return "it closed the connection, or does not speak HTTP"
    status = int(said[:3])
    return f"{status} {responses.get(status, '')}".rstrip() + (f"; {_CHECK_LOGIN}" if status == 407 else "")


class _Socket(asyncio.Protocol, httpcore.AsyncNetworkBackend, httpcore.AsyncNetworkStream):
    """What httpx reads and writes. It keeps the bytes of the answer, in case httpx cannot parse them."""

    def __init__(self, route: Route, dial: Dial) -> None:
        self._route, self._dial = route, dial
        self._transport: asyncio.Transport | None = None
        self._changed = asyncio.Event()
        self._error: Exception | None = None
        self._httpx_is_done = False
        self._written = b""
        self.speaks_socks = bool(route.proxy and route.proxy.is_socks)
        self.closed = False
        self.begin_request()

    def begin_request(self) -> None:
        self.received = b""
        self._read = 0
        self.idle = self.request_left = False

    @property
    def reusable(self) -> bool:
        if (
            self.closed
            or self._httpx_is_done
            or not self._transport
            or self._transport.get_write_buffer_size()
        ):
            return False
        # httpx would keep a second answer, which nobody asked for, and give it to the next request.
        return self._read == len(self.received) and self.received.count(b"HTTP/1.") == 1

    def close(self) -> None:
        self.closed = True
        self._changed.set()
        if self._transport:
            self._transport.abort()  # a polite close would wait on a peer that may never read

    async def read_with(self, reader: ResponseReader) -> httpx.Response:
        """Read the answer as a direct connection does, which forgives a sloppy head and a body cut short."""
        self._httpx_is_done, self._read = True, 0
        while (piece := await self._next_piece()) and not reader.feed(piece):
            pass
        return reader.result(None)

    async def _next_piece(self, most: int = 64 * 1024) -> bytes:
        while self._read == len(self.received) and not self.closed:
            self._changed.clear()
            await self._changed.wait()
        piece = self.received[self._read : self._read + most]
        self._read += len(piece)
        if not piece and self._error:
            raise self._error
        return piece

    # httpcore calls the methods below. One deadline is kept around them all, so they take no timeout.

    async def connect_tcp(self, *_: Any, **__: Any) -> httpcore.AsyncNetworkStream:
        try:
            await self._dial(self)
        except (OSError, UnicodeError, MemoryError, ShortageError) as error:
            raise ProxyUnreachable("no connection") from error
        return self

    async def start_tls(self, *_: Any, **__: Any) -> httpcore.AsyncNetworkStream:
        if self._route.tls:
            if self.closed or not self._transport:
                raise NotHttp("the proxy closed the connection")
            secured = await asyncio.get_running_loop().start_tls(
                self._transport, self, self._route.tls, server_hostname=self._route.host.rstrip(".")
            )
            # If the connection closes during the handshake, an event loop may return as if all were well.
            if secured is None or not secured.get_extra_info("cipher"):
                raise ConnectionResetError
            self._transport = secured
        return self

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """It does not wait, so an answer that comes before a large body has left is read."""
        self._written = buffer[:4]
        if self._transport and not self._transport.is_closing():
            self._transport.write(buffer)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._read >= _MOST_FOR_HTTPX:
            raise NotHttp("it is too long")
        try:
            piece = await self._next_piece(_MOST_FOR_HTTPX)
            # httpcore takes whatever one read gives it for a whole SOCKS reply.
            while self.speaks_socks and not self.request_left and len(piece) < self._socks_length(piece):
                if not (more := await self._next_piece()):
                    break
                piece += more
        except OSError as error:
            if self.request_left:
                raise
            raise ProxyUnreachable("no tunnel") from error
        if (self.request_left or not self.speaks_socks) and not b"HTTP/".startswith(self.received[:5]):
            raise NotHttp("it has no status line")  # httpx would wait for a blank line before it said so.
        return piece

    def _socks_length(self, reply: bytes) -> int:
        """Only the reply to a request to connect is over two bytes. It holds an IPv4 or an IPv6 address."""
        if len(self._written) < 4 or self._written[0] != 5:
            return 2
        return {b"\x01": 10, b"\x04": 22}.get(reply[3:4], 4)

    async def aclose(self) -> None:
        self._httpx_is_done = True  # The socket stays open until the answer has been read.

    # The event loop calls the methods below.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed, self._error = True, error
        self._changed.set()

    def data_received(self, data: bytes) -> None:
        self.received += data
        self._changed.set()
        if self.idle:
            self.close()  # nothing was asked
