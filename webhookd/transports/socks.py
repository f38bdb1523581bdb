"""Asking a SOCKS 5 proxy for a tunnel. socksio writes and reads the messages."""

import asyncio
import socket

from socksio import ProtocolError, socks5

from webhookd.transports.faults import ProxyRefusal
from webhookd.transports.proxy import Proxy

_ADDRESS_LENGTHS = {1: 4, 4: 16}  # IPv4 and IPv6; a name begins with its own length


async def open_tunnel(sock: socket.socket, proxy: Proxy, host: str, port: int) -> None:
    """The proxy resolves a name. Raises OSError or ProxyRefusal, and then closes the socket."""
    try:
        await _connect(sock, proxy, host, port)
    except BaseException:
        sock.close()
        raise


async def _connect(sock: socket.socket, proxy: Proxy, host: str, port: int) -> None:
    try:
        await _log_in(sock, proxy.login)
        request = socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host, port))
        start = await _ask(sock, request.dumps(), 5)
        rest = await _ask(sock, b"", _ADDRESS_LENGTHS.get(start[3], start[4] + 1) + 1)
        code = socks5.SOCKS5Reply.loads(start + rest).reply_code
    except (ProtocolError, ValueError):
        raise ProxyRefusal("it does not speak SOCKS 5") from None
    if code is not socks5.SOCKS5ReplyCode.SUCCEEDED:
        raise ProxyRefusal(code.name.lower().replace("_", " "))


async def _log_in(sock: socket.socket, login: tuple[bytes, bytes] | None) -> None:
    methods = [socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED]
    if login:
        methods.append(socks5.SOCKS5AuthMethod.USERNAME_PASSWORD)
    offer = socks5.SOCKS5AuthMethodsRequest(methods)
    method = socks5.SOCKS5AuthReply.loads(await _ask(sock, offer.dumps(), 2)).method
    accepted = method is socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED
    if login and method is socks5.SOCKS5AuthMethod.USERNAME_PASSWORD:
        reply = await _ask(sock, socks5.SOCKS5UsernamePasswordRequest(*login).dumps(), 2)
        accepted = socks5.SOCKS5UsernamePasswordReply.loads(reply).success
    if not accepted:
        raise ProxyRefusal("check the proxy's user and password")


async def _ask(sock: socket.socket, message: bytes, reply_length: int) -> bytes:
    loop, reply = asyncio.get_running_loop(), b""
    await loop.sock_sendall(sock, message)
    while len(reply) < reply_length:
        if not (more := await loop.sock_recv(sock, reply_length - len(reply))):
            raise ProxyRefusal("it closed the connection")
        reply += more
    return reply
