"""Sends a request on a connection that was kept, or else on a new one."""

import asyncio
from collections import OrderedDict
from time import monotonic

from webhookd.outcome import Answer
from webhookd.transports.connection import Connection
from webhookd.transports.dial import Dialer
from webhookd.transports.faults import CONNECT_ERRORS, NoAnswer
from webhookd.transports.route import Route

_IDLE_SECONDS = 20.0  # under the 30 s after which some NATs silently forget a connection
_MOST_IDLE = 256
_CROSSING = 1.0  # a close this soon after the request may have been on its way already


class Pool:
    """No step here takes longer with more routes."""

    def __init__(self) -> None:
        self.dialer = Dialer()
        # Both hold the idle connections, oldest first.
        self._by_route: dict[Route, list[Connection]] = {}
        self._idle: OrderedDict[Connection, tuple[Route, float]] = OrderedDict()

    async def exchange(
        self, route: Route, head: bytes, body: bytes, deadline: float, tenant: str | None = None
    ) -> tuple[Answer, bool]:
        """The answer, and whether the request had to be sent twice to get it.

        Raises one of CONNECT_ERRORS if the request never left, and NoAnswer if it did.
        """
        began = monotonic()
        kept = self._take(route, began)
        connection = kept or await self.dialer.connect(route, deadline, tenant)
        while True:
            try:
                await connection.send(head, body, deadline)
            except BaseException:
                connection.close()
                raise
            response, now = connection.response, monotonic()
            if response.status:  # it is the answer, even if the body never ended
                self._put_back(route, connection, now)
                repeated = kept is not None and connection is not kept
                return Answer(response.status, response.headers, response.body), repeated
            if connection is not kept or response.received or now > min(began + _CROSSING, deadline):
                raise NoAnswer(connection.error)
            # The server closed an idle connection just as the request left.
            try:
                connection = await self.dialer.connect(route, deadline, tenant)
            except CONNECT_ERRORS:
                raise NoAnswer(connection.error) from None

    def close_stale(self) -> None:
        cutoff = monotonic() - _IDLE_SECONDS
        while self._idle and next(iter(self._idle.values()))[1] <= cutoff:
            self._close_oldest()

    async def aclose(self) -> None:
        while self._idle:
            self._close_oldest()
        self.dialer.close()
        await asyncio.sleep(0)  # sockets close on the loop's next pass

    def _take(self, route: Route, now: float) -> Connection | None:
        while connections := self._by_route.get(route):
            connection = connections.pop()
            if not connections:
                del self._by_route[route]
            _, since = self._idle.pop(connection)
            if not connection.closed and now - since < _IDLE_SECONDS:
                return connection
            connection.close()
        return None

    def _put_back(self, route: Route, connection: Connection, now: float) -> None:
        if not connection.reusable:
            connection.close()
            return
        self._by_route.setdefault(route, []).append(connection)
        self._idle[connection] = route, now
        if len(self._idle) > _MOST_IDLE:
            self._close_oldest()

    def _close_oldest(self) -> None:
        connection, (route, _) = self._idle.popitem(last=False)
        self._by_route[route].remove(connection)
        if not self._by_route[route]:
            del self._by_route[route]
        connection.close()
