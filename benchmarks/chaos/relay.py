"""A loopback relay in front of PostgreSQL that can lose the replies to commits."""

import asyncio
import ctypes
import socket

import uvloop

from benchmarks.chaos import forks
from benchmarks.chaos.events import WITHOUT_ID

# A transaction is known by a text in its statements. These are: events that have no id, events that end a
# turn, and any transaction at all, which is most often a worker's.
_MARKS = (WITHOUT_ID.encode(), b"on_session_end", b"")
_LOSSES = (1, 1, 10)


class Relay:
    """It takes new connections only while it has replies to lose, since it slows every statement."""

    def __init__(self, server_port: int) -> None:
        self._to_lose = forks.CONTEXT.RawArray(ctypes.c_int, len(_MARKS))
        self.server_port = forks.CONTEXT.RawValue(ctypes.c_int, server_port)  # A failover changes it.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
            self._process = forks.start(_serve, listener, self.server_port, self._to_lose)

    def begin_losing(self) -> None:
        self._to_lose[:] = _LOSSES

    @property
    def is_losing(self) -> bool:
        return any(self._to_lose)

    def stop_losing(self) -> int:
        """Returns how many replies were lost."""
        lost, self._to_lose[:] = sum(_LOSSES) - sum(self._to_lose), [0] * len(_MARKS)
        return lost

    def close(self) -> None:
        forks.end(self._process)


def _serve(listener: socket.socket, server_port: ctypes.c_int, to_lose: ctypes.Array) -> None:
    async def serve() -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _FromClient(server_port.value, to_lose), sock=listener)
        await server.serve_forever()

    uvloop.run(serve())


class _FromClient(asyncio.Protocol):
    def __init__(self, server_port: int, to_lose: ctypes.Array) -> None:
        self._server_port, self._to_lose = server_port, to_lose
        self._server: asyncio.Transport | None = None
        self._unsent = b""
        self._marks: set[int] = set()  # those seen in this transaction
        self._committing = False

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self._connecting = asyncio.create_task(self._connect())
        if not any(self._to_lose):
            transport.close()

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            self._server, _ = await loop.create_connection(
                lambda: _FromServer(self), "127.0.0.1", self._server_port
            )
        except OSError:
            self.transport.close()
        else:
            self.data_received(self._unsent)

    def data_received(self, data: bytes) -> None:
        if self._server is None:
            self._unsent += data
        elif not self._server.is_closing():
            if any(self._to_lose):
                self._marks |= {at for at, mark in enumerate(_MARKS) if mark in data}
                self._committing |= b"COMMIT\0" in data
            self._server.write(data)

    def connection_lost(self, _error: Exception | None) -> None:
        self._connecting.cancel()
        if self._server:
            self._server.close()

    def pass_reply(self, data: bytes) -> None:
        if self._committing:
            due = [at for at in sorted(self._marks) if self._to_lose[at] > 0]
            self._committing, self._marks = False, set()
            if due:
                self._to_lose[due[0]] -= 1
                self.transport.close()
        if not self.transport.is_closing():
            self.transport.write(data)


class _FromServer(asyncio.Protocol):
    def __init__(self, client: _FromClient) -> None:
        self._client = client

    def data_received(self, data: bytes) -> None:
        self._client.pass_reply(data)

    def connection_lost(self, _error: Exception | None) -> None:
        self._client.transport.close()
