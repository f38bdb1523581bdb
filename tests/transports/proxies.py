"""Loopback proxies that note what they were asked for, and connect to one port whatever that was."""

import contextlib
import select
import socket
import socketserver
import threading


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, scheme, greet, upstream, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"{scheme}://127.0.0.1:{self.server_address[1]}"
        self.asked = []
        self.on_stall = lambda: None  # It is called with each piece that the proxy takes and ignores.
        self.hung_up = threading.Semaphore(0)
        self._greet, self._upstream, self._tls = greet, upstream, tls
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self._tls:
                client = stack.enter_context(self._tls.wrap_socket(client, server_side=True))
            first = self._greet(client, self.asked)
            if first is not None and self._upstream:
                upstream = stack.enter_context(socket.create_connection(("127.0.0.1", self._upstream)))
                upstream.sendall(first)
                _relay(client, upstream)
            else:
                while client.recv(65536):
                    self.on_stall()
        self.hung_up.release()


def _relay(one, other):
    while True:
        for source in select.select([one, other], [], [])[0]:
            if not (data := source.recv(65536)):
                return
            (other if source is one else one).sendall(data)


def http_proxy(upstream=None, *, says=b"HTTP/1.1 200 Connection established\r\n\r\n", tls=None):
    """With no `upstream` port, it stalls once it has answered."""

    def greet(client, asked):
        data = client.recv(65536)
        asked.append(data.partition(b"\r\n\r\n")[0].decode().split("\r\n"))
        if not data.startswith(b"CONNECT"):
            return data
        client.sendall(says)
        return b""

    return _Proxy("https" if tls else "http", greet, upstream, tls)


def socks_proxy(upstream=None, *, login=None, reply=0):
    """It follows RFC 1928 and RFC 1929, and writes its last reply one byte at a time."""

    def greet(client, asked):
        def take(count=None):
            return client.recv(count or client.recv(1)[0], socket.MSG_WAITALL)

        take(1)
        method = 2 if login else 0
        if method not in take():
            return client.sendall(b"\x05\xff")
        client.sendall(bytes([5, method]))
        if login:
            take(1)
            if (take(), take()) != login:
                return client.sendall(b"\x01\x01")
            client.sendall(b"\x01\x00")
        kind = take(4)[3]
        host = take().decode() if kind == 3 else socket.inet_ntop(*_FAMILIES[kind](take))
        asked.append((host, int.from_bytes(take(2))))
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in (5, reply, 0, 1, 127, 0, 0, 1, 0, 0):
            client.sendall(bytes([byte]))
        return b""

    return _Proxy("socks5", greet, upstream)


_FAMILIES = {1: lambda take: (socket.AF_INET, take(4)), 4: lambda take: (socket.AF_INET6, take(16))}
