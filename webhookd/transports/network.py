"""webhookd's own transport: looking names up, the address rule, connecting, and keeping connections."""

import asyncio
import errno
import re
import socket
import ssl
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeAlias

import aiohappyeyeballs
import httpx

from webhookd.config.model import Networks
from webhookd.errors import ShortageError
from webhookd.transports.address_rule import is_address, is_allowed
from webhookd.transports.direct import DirectConnection
from webhookd.transports.faults import NEVER_LEFT, NotPublic, lack_of_files, shortage, shortage_behind
from webhookd.transports.routes import Route

if TYPE_CHECKING:
    from webhookd.transports.proxy import ProxyConnection
if sys.platform != "win32":
    import resource

Connection: TypeAlias = "DirectConnection | ProxyConnection"
AddressInfo = tuple[Any, ...]  # as `getaddrinfo` gives it; the last item begins with the IP address
_Lookup = asyncio.Future[list[Any]]

_IDLE_SECONDS = 20.0  # under the 30 s after which some NATs silently forget a connection
_MOST_IDLE = 256
_CROSSING = 1.0  # a close this soon after the request may have been on its way already
_MOST_FOR_A_TENANT = 4  # lookups at once
# Each address that does not answer holds a socket, and a tenant's name may have thousands.
_MOST_OF_A_FAMILY = 3
_NO_PORT = (errno.EADDRNOTAVAIL, errno.EADDRINUSE)


class NetworkTransport(httpx.AsyncBaseTransport):
    """Sends along one route. It is three references, so every endpoint can have its own.

    A request's `deadline` extension, by `monotonic`, bounds everything from the lookup to the last byte.
    """

    def __init__(self, pool: "Pool", route: Route, tenant: str | None) -> None:
        self._pool, self.route, self._tenant = pool, route, tenant

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        began, deadline = monotonic(), request.extensions["deadline"]
        kept = self._pool.take(self.route, began)
        connection = kept or await self._pool.connect(self.route, deadline, self._tenant)
        try:
            response = await connection.handle_async_request(request)
        except BaseException as error:
            connection.close()
            crossed = kept and not kept.answered and monotonic() < min(began + _CROSSING, deadline)
            if not (crossed and isinstance(error, httpx.ReadError)):
                raise
            return await self._send_again(request, error)
        self._pool.put_back(self.route, connection)
        return response

    async def _send_again(self, request: httpx.Request, first_error: httpx.ReadError) -> httpx.Response:
        """The server closed an idle connection just as the request left."""
        try:
            connection = await self._pool.connect(self.route, request.extensions["deadline"], self._tenant)
            try:
                response = await connection.handle_async_request(request)
            except BaseException:
                connection.close()
                raise
        except NEVER_LEFT:
            raise first_error from first_error.__cause__  # The first request did leave.
        self._pool.put_back(self.route, connection)
        response.extensions["repeated"] = True
        return response

    async def check(self, deadline: float) -> None:
        """Go as far as a request would, and send none."""
        connection = await self._pool.connect(self.route, deadline, self._tenant)
        try:
            if not isinstance(connection, DirectConnection):
                await connection.check(deadline)
        finally:
            connection.close()


class Pool:
    """The connections of all routes. No step here takes longer with more of them."""

    def __init__(self) -> None:
        # Tenants choose their own names, so those get other threads than the config's names.
        self._own_names = _Resolver(threads=32)
        self._tenants_names = _Resolver(threads=256)
        # Both hold the idle connections, oldest first.
        self._by_route: dict[Route, list[Connection]] = {}
        self._idle: OrderedDict[Connection, tuple[Route, float]] = OrderedDict()
        self._most_idle = _MOST_IDLE

    def take(self, route: Route, now: float) -> "Connection | None":
        while connections := self._by_route.get(route):
            connection = connections.pop()
            if not connections:
                del self._by_route[route]
            _, since = self._idle.pop(connection)
            if not connection.closed and now - since < _IDLE_SECONDS:
                return connection
            connection.close()
        return None

    def put_back(self, route: Route, connection: Connection) -> None:
        if not connection.reusable:
            connection.close()
            return
        self._by_route.setdefault(route, []).append(connection)
        self._idle[connection] = route, monotonic()
        while len(self._idle) > self._most_idle:
            self._close_oldest()

    def close_stale(self) -> None:
        cutoff = monotonic() - _IDLE_SECONDS
        while self._idle and next(iter(self._idle.values()))[1] <= cutoff:
            self._close_oldest()

    async def close_idle(self) -> bool:
        """Return whether there were any."""
        found = bool(self._idle)
        while self._idle:
            self._close_oldest()
        await asyncio.sleep(0)  # Sockets close on the loop's next pass.
        return found

    async def aclose(self) -> None:
        self._own_names.close()
        self._tenants_names.close()
        await self.close_idle()

    def _close_oldest(self) -> None:
        connection, (route, _) = self._idle.popitem(last=False)
        self._by_route[route].remove(connection)
        if not self._by_route[route]:
            del self._by_route[route]
        connection.close()

    async def connect(self, route: Route, deadline: float, tenant: str | None) -> Connection:
        """Every connection begins here. Raises one of NEVER_LEFT, and leaves no socket open."""
        self._most_idle = _most_idle()
        try:
            async with asyncio.timeout(deadline - monotonic()):
                if route.allow_networks is not None:
                    addresses = await self._allowed_addresses(route, route.allow_networks, tenant)
                    # A proxy is given these addresses, since it might resolve the name differently.
                    hosts = [info[-1][0] for info in addresses]
                elif route.proxy:
                    hosts = [route.host]
                else:
                    addresses = await self._own_names.resolve(route.host, route.port)
                if route.proxy:
                    from webhookd.transports.proxy import ProxyConnection  # httpcore is slow to load.

                    return ProxyConnection(route, hosts, partial(self._dial_proxy, route))
                connection = DirectConnection()
                await _dial(connection, addresses, route.host, route.tls)
                return connection
        # A timeout and a TLS error are OSErrors. A name with an empty or overlong label is a UnicodeError.
        except (OSError, UnicodeError, MemoryError, ShortageError) as error:
            raise httpx.ConnectError("no connection") from error

    async def _dial_proxy(self, route: Route, protocol: asyncio.Protocol) -> None:
        assert route.proxy
        addresses = await self._own_names.resolve(route.proxy.host, route.proxy.port)
        await _dial(protocol, addresses, route.proxy.host, route.proxy_tls)

    async def _allowed_addresses(
        self, route: Route, networks: Networks, tenant: str | None
    ) -> list[AddressInfo]:
        """These very addresses must be dialled, since a second lookup could give others."""
        try:
            found = await self._tenants_names.resolve(route.host, route.port, tenant)
        except socket.gaierror as error:
            if error.errno in (socket.EAI_AGAIN, socket.EAI_MEMORY):
                raise
            found = []  # refused in the same words, or a tenant could learn which private names exist
        allowed: list[AddressInfo] = []
        for info in found:
            of_this_family = sum(other[0] == info[0] for other in allowed)
            if of_this_family < _MOST_OF_A_FAMILY and is_allowed(info[-1][0], networks):
                allowed.append(info)
        if not allowed:
            raise NotPublic("no public address")
        return allowed


def _most_idle() -> int:
    """Three quarters of the file limit are left to requests, the database and the application."""
    if sys.platform == "win32":
        return _MOST_IDLE
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_IDLE if limit == resource.RLIM_INFINITY else min(limit // 4, _MOST_IDLE)


async def _dial(
    protocol: asyncio.Protocol, addresses: list[AddressInfo], host: str, tls: ssl.SSLContext | None
) -> None:
    sock = await _open_socket(addresses)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().create_connection(
            lambda: protocol, sock=sock, ssl=tls, server_hostname=host.rstrip(".") if tls else None
        )
    except BaseException:
        sock.close()
        raise


async def _open_socket(addresses: list[AddressInfo]) -> socket.socket:
    try:
        return await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25)
    except OSError as error:
        # When addresses fail in different ways, their numbers are only in the combined error's text.
        numbers = [int(number) for number in re.findall(r"\[Errno (\d+)\]", str(error))[-len(addresses) :]]
        for number in numbers:
            if lacking := shortage_behind(OSError(number, "")):
                raise lacking from None
        if (no_port := sum(number in _NO_PORT for number in numbers)) and no_port > _unusable(addresses):
            raise shortage("no local port is free") from None
        raise


def _unusable(addresses: list[AddressInfo]) -> int:
    """How many fail as if no port were free, but because this machine has no address of its own for them.

    Connecting a UDP socket sends nothing, and needs no TCP port.
    """
    count = 0
    for family, *_, address in addresses:
        try:
            with socket.socket(family, socket.SOCK_DGRAM) as sock:
                sock.connect(address)
        except OSError as error:
            count += error.errno in _NO_PORT
    return count


class _Resolver:
    """A lookup cannot be cancelled. It keeps its thread until it ends, even when nobody waits for it."""

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, "webhookd-dns")  # each starts when it is first needed
        self._by_name: dict[tuple[str, int], _Lookup] = {}
        self._by_tenant: dict[str | None, set[_Lookup]] = {}

    async def resolve(self, host: str, port: int, tenant: str | None = None) -> list[AddressInfo]:
        """Senders that want the same name at the same time share one lookup."""
        if is_address(host):
            return list(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        while (lookup := self._by_name.get((host, port))) is None:
            running = self._by_tenant.setdefault(tenant, set())
            if tenant is not None and len(running) >= _MOST_FOR_A_TENANT:
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                continue
            try:
                lookup = asyncio.get_running_loop().run_in_executor(self._threads, _look_up, host, port)
            except RuntimeError as error:
                raise shortage(str(error)) from None  # No thread could be started.
            lookup.add_done_callback(partial(self._forget, (host, port), tenant))
            self._by_name[host, port] = lookup
            running.add(lookup)
        return await asyncio.shield(lookup)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _forget(self, name: tuple[str, int], tenant: str | None, lookup: _Lookup) -> None:
        del self._by_name[name]
        self._by_tenant[tenant].remove(lookup)
        if not self._by_tenant[tenant]:
            del self._by_tenant[tenant]
        if not lookup.cancelled():
            lookup.exception()  # or asyncio would log the error of a lookup that nobody waits for any more


def _look_up(host: str, port: int) -> list[Any]:
    """With no file to spare, some C libraries say that the name does not exist."""
    lacked = lack_of_files()  # Others may have closed theirs by the time the lookup has failed.
    try:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except socket.gaierror:
        if lacked := lacked or lack_of_files():
            raise lacked from None
        raise
