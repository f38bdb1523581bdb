"""One HTTP/1.1 connection: it writes a request, and reads the response until a deadline."""

import asyncio
from time import monotonic
from typing import cast

from webhookd.transports.response import NotHttp, ResponseReader

# A larger body is written in pieces as the socket drains, so that neither asyncio nor TLS copies it whole.
_PIECE = 64 * 1024
_NOTHING = memoryview(b"")


class Connection(asyncio.Protocol):
    """Carries one exchange at a time."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.response = ResponseReader()
        self.error: Exception | None = None  # what cut the exchange short
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] | None = None
        self._head_only = False
        self._unsent = _NOTHING
        self._paused = False
        self._deadline = self._timer_due = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def send(
        self, head: bytes, body: bytes, deadline: float, *, head_only: bool = False
    ) -> asyncio.Future[None]:
        """The future is done when `response` holds all that will be read. `deadline` is by `monotonic`."""
        self.response.reset()
        self._head_only = head_only
        done = self._done = self._loop.create_future()
        if self.closed or self.transport.is_closing():
            self._give_up(self.error)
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
    def reusable(self) -> bool:
        # An early answer leaves the rest of the request unsent, where it would spoil the next one.
        unsent = self.closed or self._unsent or self.transport.get_write_buffer_size()
        return self.response.keep_alive and not unsent

    def close(self) -> None:
        self.closed, self._unsent = True, _NOTHING
        self.stop_timer()
        self.transport.abort()  # a polite close would wait on a peer that may never read

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _set_timer(self) -> None:
        self.stop_timer()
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
        self.error = self.error or error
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
        self.error = self.error or error
        self.closed, self._unsent = True, _NOTHING
        self.stop_timer()
        self._finish()

    def data_received(self, data: bytes) -> None:
        if self._done is None:
            self.close()  # nothing was asked
            return
        try:
            if self.response.feed(data) or (self._head_only and self.response.status):
                self._finish()
        except NotHttp as error:
            self._give_up(error)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._loop.call_soon(self._write_more)  # TLS calls this from inside its own write
