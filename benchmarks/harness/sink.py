"""The receiver of the benchmarks: nginx on loopback. Every time is taken from its access log."""

import contextlib
import socket
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import trustme

from benchmarks.harness.processes import BenchmarkError, program, scratch, serving
from tests.support.ports import free_port
from tests.support.programs import ROOT
from tests.support.project import Process

_LONGEST_SILENCE = 60
_ONE_PACKET = 32 * 1024  # on loopback
_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events { worker_connections 1000; }
http {
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    client_max_body_size 0;
    keepalive_requests 100000000;
    map $http_x_hermes_delivery $delivery { '' $http_webhook_id; default $http_x_hermes_delivery; }
    log_format brief '$msec $delivery';
    log_format full escape=none '$msec $delivery $request_body';
    upstream self { server 127.0.0.1:PORT; keepalive 64; }
    server {
        listen 127.0.0.1:PORT backlog=1024;
        SECURE
        access_log arrivals brief buffer=256k flush=50ms;
        location /quick { return 204; }

        # `return` answers as soon as the headers are in. A proxy reads the whole body first.
        proxy_http_version 1.1;
        proxy_pass_request_body off;
        proxy_set_header Content-Length "";
        proxy_set_header Connection "";
        location /whole { client_body_buffer_size 20m; proxy_pass http://self/silent; }
        location /kept { access_log arrivals full; proxy_pass http://self/silent; }
        location /silent { access_log off; return 204; }
    }
}
"""
_SECURE = """
listen 127.0.0.1:{port} ssl backlog=1024;
ssl_certificate server.pem; ssl_certificate_key server.pem; ssl_protocols TLSv1.3;
"""


@dataclass(frozen=True)
class Arrival:
    at: float
    delivery_id: str
    body: bytes  # only if it was sent to `Sink.keeping_url`


class Sink:
    def __init__(self, port: int, log: Path, ca_file: Path | None = None) -> None:
        origin = f"{'https' if ca_file else 'http'}://127.0.0.1:{port}"
        self.url = f"{origin}/quick"  # for bodies that fit in one packet
        self._large_url = f"{origin}/whole"
        self.keeping_url = f"{origin}/kept"
        self.ca_file = ca_file
        self._log = log
        self._collected = 0  # bytes of the log that belong to earlier measurements

    def url_for(self, size: int) -> str:
        return self.url if size <= _ONE_PACKET else self._large_url

    def collect(self, count: int, sender: Process) -> list[Arrival]:
        """Wait for `count` more deliveries or batches at least, and return the first arrival of each."""
        first: dict[bytes, Arrival] = {}
        unread, heard_at = b"", time.monotonic()
        with self._log.open("rb") as log:
            log.seek(self._collected)
            while len(first) < count:
                time.sleep(0.1)
                if fresh := log.read():
                    unread, heard_at = unread + fresh, time.monotonic()
                elif sender.poll() or time.monotonic() - heard_at > _LONGEST_SILENCE:
                    got = len(first) + unread.count(b"\n")
                    raise BenchmarkError(f"only {got} of {count} arrived:\n{sender.output[-3000:]}")
                # Parsing takes CPU from the sender, so it waits until everything may be there.
                if len(first) + unread.count(b"\n") >= count:
                    *lines, unread = unread.split(b"\n")
                    for line in lines:
                        at, delivery, *body = line.split(b" ", 2)
                        first.setdefault(delivery, Arrival(float(at), delivery.decode(), b"".join(body)))
            self._collected = log.tell() - len(unread)
        return list(first.values())


@contextlib.contextmanager
def sink(*, tls: bool = False) -> Iterator[Sink]:
    port, secure_port = free_port(), free_port()
    with scratch() as folder:
        config = _CONFIG.replace("SECURE", _SECURE.format(port=secure_port) if tls else "")
        (folder / "nginx.conf").write_text(config.replace("PORT", str(port)))
        log = folder / "arrivals"
        receiver = Sink(secure_port, log, _certify(folder)) if tls else Sink(port, log)
        with serving([program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"], port):
            yield receiver


@contextlib.contextmanager
def slow_sink(delay: float) -> Iterator[Sink]:
    """It answers each request after that many seconds, and keeps no bodies."""
    port, command = free_port(), [sys.executable, "-m", "benchmarks.harness.slow_receiver"]
    with scratch() as folder, serving([*command, port, delay, folder / "arrivals"], port, cwd=ROOT):
        yield Sink(port, folder / "arrivals")


@contextlib.contextmanager
def refusing_url() -> Iterator[str]:
    """A port that is bound, so that nothing else can take it, and that nobody listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def _certify(folder: Path) -> Path:
    """Write nginx's key and certificate, and return the file of the authority that signed it."""
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    authority.cert_pem.write_to_path(folder / "authority.pem")
    return folder / "authority.pem"
