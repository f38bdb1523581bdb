"""Opening a connection: DNS, the address rule, TCP, the proxy's tunnel if there is one, and TLS."""

import asyncio
import socket
import ssl
from time import monotonic

import aiohappyeyeballs

from webhookd.config.model import Networks
from webhookd.transports import guard, socks
from webhookd.transports.connection import Connection
from webhookd.transports.dns import AddressInfo, Resolver
from webhookd.transports.faults import NotPublic, ProxyRefusal, ProxyUnreachable
from webhookd.transports.proxy import authority
from webhookd.transports.route import Route

# Each address that does not answer holds a socket, and a tenant's name may have thousands.
_MOST_OF_A_FAMILY = 3


class Dialer:
    def __init__(self) -> None:
        # Tenants choose their own names, so those get other threads than the config's names.
        self._own_names = Resolver(threads=32)
        self._tenants_names = Resolver(threads=256)

    async def connect(self, route: Route, deadline: float, tenant: str | None = None) -> Connection:
        """Every connection is opened here. Raises one of CONNECT_ERRORS, and leaves no socket open."""
        async with asyncio.timeout(deadline - monotonic()):
            if route.allow_networks is not None:
                addresses = await self._allowed_addresses(route, route.allow_networks, tenant)
                if route.proxy:
                    return await self._through_proxy_to_any(route, addresses, deadline)
            elif route.proxy:
                return await self._through_proxy(route, route.host, deadline)
            else:
                addresses = await self._own_names.resolve(route.host, route.port)
            return await _speak_http(await _open_socket(addresses), route.host, route.tls)

    def close(self) -> None:
        self._own_names.close()
        self._tenants_names.close()

    async def _allowed_addresses(
        self, route: Route, networks: Networks, tenant: str | None
    ) -> list[AddressInfo]:
        """These very addresses must be dialled, since a second lookup could give others."""
        try:
            found = await self._tenants_names.resolve(route.host, route.port, tenant)
        except socket.gaierror as error:
            if error.errno == socket.EAI_AGAIN:
                raise
            found = []  # refused in the same words, or a tenant could learn which private names exist
        allowed: list[AddressInfo] = []
        for info in found:
            of_this_family = sum(other[0] == info[0] for other in allowed)
            if of_this_family < _MOST_OF_A_FAMILY and guard.is_allowed(info[-1][0], networks):
                allowed.append(info)
        if not allowed:
            raise NotPublic
        return allowed

    async def _through_proxy_to_any(
        self, route: Route, addresses: list[AddressInfo], deadline: float
    ) -> Connection:
        """The proxy is given addresses and not the name, which it might resolve differently."""
        *earlier, last = (info[-1][0] for info in addresses)
        for address in earlier:
            try:
                return await self._through_proxy(route, address, deadline)
            except ProxyRefusal:
                continue
        return await self._through_proxy(route, last, deadline)

    async def _through_proxy(self, route: Route, host: str, deadline: float) -> Connection:
        """`host` is the name or the address that the proxy is to connect to."""
        proxy = route.proxy
        assert proxy
        try:
            sock = await _open_socket(await self._own_names.resolve(proxy.host, proxy.port))
            if proxy.is_socks:
                await socks.open_tunnel(sock, proxy, host, route.port)
                to_proxy = None
            else:
                to_proxy = await _speak_http(sock, proxy.host, route.proxy_tls)
        except (OSError, UnicodeError) as error:
            raise ProxyUnreachable(error) from None
        if to_proxy is None:
            return await _speak_http(sock, route.host, route.tls)
        return to_proxy if route.forwarder else await _tunnel(to_proxy, route, host, deadline)


async def _open_socket(addresses: list[AddressInfo]) -> socket.socket:
    return await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25)


async def _speak_http(sock: socket.socket, host: str, tls: ssl.SSLContext | None) -> Connection:
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _, connection = await asyncio.get_running_loop().create_connection(
            Connection, sock=sock, ssl=tls, server_hostname=host.rstrip(".") if tls else None
        )
    except BaseException:
        sock.close()
        raise
    return connection


async def _tunnel(to_proxy: Connection, route: Route, host: str, deadline: float) -> Connection:
    """Ask an HTTP proxy for a tunnel to `host`, and for https start TLS with the receiver inside it."""
    assert route.proxy
    there = authority(host, route.port)
    head = [f"CONNECT {there} HTTP/1.1", f"Host: {there}", *route.proxy.login_headers]
    try:
        await to_proxy.send("\r\n".join([*head, "\r\n"]).encode(), b"", deadline, head_only=True)
        to_proxy.stop_timer()
        status = to_proxy.response.status
        if not status and isinstance(to_proxy.error, OSError):
            raise ProxyUnreachable(to_proxy.error)
        if not 200 <= status < 300 or to_proxy.closed:
            raise ProxyRefusal.of_status(status)
        connection, transport = Connection(), to_proxy.transport
        if route.tls:
            secured = await asyncio.get_running_loop().start_tls(
                transport, connection, route.tls, server_hostname=route.host.rstrip(".")
            )
            if secured is None:  # it was closed as the handshake ended
                raise ConnectionResetError
            transport = secured
        else:
            transport.set_protocol(connection)
    except BaseException:
        to_proxy.close()
        raise
    connection.connection_made(transport)
    return connection
