"""The receiver of the benchmarks: nginx on loopback. Every time is taken from its access log."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import BenchmarkError, program, scratch, serving
from tests.support.ports import free_port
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
    log_format brief '$msec $http_x_hermes_delivery';
    log_format full escape=none '$msec $http_x_hermes_delivery $request_body';
    upstream self { server 127.0.0.1:PORT; keepalive 64; }
    server {
        listen 127.0.0.1:PORT backlog=1024;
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


@dataclass(frozen=True)
class Arrival:
    at: float
    delivery_id: str
    body: bytes  # only if it was sent to `Sink.keeping_url`


class Sink:
    def __init__(self, port: int, log: Path) -> None:
        self.url = f"http://127.0.0.1:{port}/quick"  # for bodies that fit in one packet
        self._large_url = f"http://127.0.0.1:{port}/whole"
        self.keeping_url = f"http://127.0.0.1:{port}/kept"
        self._log = log
        self._collected = 0  # bytes of the log that belong to earlier measurements

    def url_for(self, size: int) -> str:
        return self.url if size <= _ONE_PACKET else self._large_url

    def collect(self, count: int, sender: Process) -> list[Arrival]:
        """Wait for `count` more deliveries, and return the first arrival of each."""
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

    def span(self, count: int, sender: Process) -> float:
        """Seconds from the first arrival to the last, so that no sender's start-up counts."""
        arrivals = self.collect(count, sender)
        return max(arrivals[-1].at - arrivals[0].at, 0.001)


@contextlib.contextmanager
def sink() -> Iterator[Sink]:
    port = free_port()
    with scratch() as folder:
        (folder / "nginx.conf").write_text(_CONFIG.replace("PORT", str(port)))
        with serving([program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"], port):
            yield Sink(port, folder / "arrivals")
