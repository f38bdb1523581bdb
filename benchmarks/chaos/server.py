"""An HTTP server that costs little for each request, so that the workers get most of the machine."""

import asyncio
import socket
import struct
from collections.abc import Callable
from ipaddress import IPv4Address

import httptools

_LOOPBACK = IPv4Address("127.0.0.0")


def address_of(pid: int) -> str:
    """Each worker connects from a loopback address of its own, by which a receiver knows the sender."""
    return str(_LOOPBACK + pid)


class Server:
    """Use it on one event loop. `handle` gets the connection, which holds the request, and may answer."""

    def __init__(self, port: int, handle: Callable[["Connection"], None]) -> None:
        self.port, self.handle = port, handle
        self.connections: set[Connection] = set()

    async def up(self) -> None:
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(
            lambda: Connection(self), "127.0.0.1", self.port, backlog=1024
        )

    async def down(self) -> int:
        """Refuse new connections, and drop those that are open. Returns how many there were."""
        self._listener.close()
        dropped = list(self.connections)
        for connection in dropped:
            connection.reset()
        return len(dropped)


class Connection(asyncio.Protocol):
    """Its attributes describe the latest request, as `tests.support.strict` reads them."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._parser = httptools.HttpRequestParser(self)

    def answer(self, status: int) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"HTTP/1.1 %d Chaos\r\nContent-Length: 0\r\n\r\n" % status)

    def reset(self) -> None:
        if not self._transport.is_closing():
            linger = struct.pack("ii", 1, 0)
            self._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self._transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        if peer := transport.get_extra_info("peername"):
            self.worker = int(IPv4Address(peer[0])) - int(_LOOPBACK)
            self._server.connections.add(self)
        else:  # It was reset before it could be accepted.
            transport.abort()

    def connection_lost(self, _error: Exception | None) -> None:
        self._server.connections.discard(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.raw_headers: list[tuple[str, str]] = []
        self.path, self.body = "", b""

    def on_url(self, part: bytes) -> None:
        self.path += part.decode()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.raw_headers.append((name.decode().lower(), value.decode()))

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.method, self.headers = self._parser.get_method().decode(), dict(self.raw_headers)
        self._server.handle(self)
