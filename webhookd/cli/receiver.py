"""A receiver on loopback that checks signatures, for `receive` and `demo`."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from webhookd.errors import UsageError, VerificationError
from webhookd.event import MAX_BYTES
from webhookd.signing import check_signature

HOST = "127.0.0.1"
_LARGEST_BODY = 4 * MAX_BYTES  # escaping can make a body larger than its event


@dataclass(frozen=True)
class Arrival:
    headers: Mapping[str, str]  # by lower-case name
    body: bytes
    refusal: str | None  # why no secret verifies it


class Receiver(ThreadingTCPServer):
    """`answer` gives the status for each arrival, one at a time. Without secrets nothing is refused."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share the port
    request_queue_size = 256

    def __init__(self, port: int, secrets: Sequence[str], answer: Callable[[Arrival], int]) -> None:
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            raise UsageError(
                f"cannot listen on {HOST}:{port}: {error.strerror}; try another --port"
            ) from None
        self.url = f"http://{HOST}:{self.server_address[1]}/"
        self._secrets, self._answer = secrets, answer
        self._lock = threading.Lock()

    def take(self, headers: Mapping[str, str], body: bytes) -> tuple[int, str]:
        refusal = self._check(headers, body)
        with self._lock:
            status = self._answer(Arrival(headers, body, refusal))
        return status, refusal or ("ok" if status == 200 else "try again later")

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a sender may hang up at any time
            super().handle_error(request, client_address)

    def _check(self, headers: Mapping[str, str], body: bytes) -> str | None:
        try:
            if self._secrets:
                check_signature(body, headers, self._secrets)
        except VerificationError as error:
            return str(error)
        return None


class _Handler(BaseHTTPRequestHandler):
    server: Receiver
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self.send_error(411)
        elif len(length) > 10 or int(length) > _LARGEST_BODY:
            self.send_error(413)
        else:
            self._take(self.rfile.read(int(length)))

    do_PUT = do_PATCH = do_DELETE = do_POST

    def do_GET(self) -> None:
        if "X-Webhookd-Hops" in self.headers:  # from an endpoint with `method: GET`, and not from a browser
            self._take(b"")
        else:
            self._reply(200, "This is `webhookd receive`. POST to it.")

    def log_message(self, format: str, *args: Any) -> None:
        """The default prints each path, and a path may be a secret."""

    def _take(self, body: bytes) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        self._reply(*self.server.take(headers, body))

    def _reply(self, status: int, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
