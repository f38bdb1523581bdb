"""The HTTP server and a worker, side by side on one event loop."""

import asyncio
import logging
import math
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn

from webhookd.config.model import Settings
from webhookd.errors import WebhookdError
from webhookd.instance import Instance
from webhookd.operations import tokens
from webhookd.web.access import check_settings
from webhookd.web.app import build_app, own_paths
from webhookd.web.limits import Connection
from webhookd.web.paths import parse_base_path
from webhookd.worker import Worker

log = logging.getLogger("webhookd")

MOST_CONNECTIONS = 512  # half the usual limit on open files; the deliveries need the rest
_SHORTEST_TOKEN = 16
_GRACE = 10  # seconds that requests in progress get at shutdown


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command handles signals itself, since it must stop the worker too.


class Service:
    """It holds its port from the start, so that a refusal comes before any work."""

    def __init__(self, instance: Instance, host: str, port: int, base_path: str | None = None) -> None:
        settings = instance.config.settings
        base_path = _base_path(base_path, settings)
        instance.database.prepare()
        any_stored = tokens.ever_created(instance)
        check_settings(settings, host, stored_tokens=any_stored, in_code=instance.config.in_code)
        if len(settings.token or "") in range(1, _SHORTEST_TOKEN):
            log.warning("the token is short enough to guess; `webhookd secret` makes a good one")
        self.own_token = None if settings.token else _own_token(instance.config.state_dir / "token")
        self._worker = Worker(instance)
        self._server = _Server(
            uvicorn.Config(
                build_app(instance, host, base_path, any_stored=any_stored, own_token=self.own_token),
                http=Connection,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                limit_concurrency=MOST_CONNECTIONS,
                timeout_graceful_shutdown=_GRACE,
            )
        )
        self._socket = _listen(host, port)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}{base_path}"

    async def run(self, until: Callable[[], bool] | None = None) -> None:
        """Until `stop`, or until either half ends: a 202 from a process that cannot deliver would mislead."""
        log.info("dashboard and API at %s", self.url)
        halves = [
            asyncio.create_task(self._server.serve([self._socket])),
            asyncio.create_task(self._worker.run(until)),
        ]
        await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
        self.stop()
        await asyncio.wait(halves)
        for half in halves:
            half.result()

    def stop(self, patience: float = math.inf) -> None:
        """As `Worker.stop`. With no patience, requests in progress are not waited for either."""
        self._server.should_exit = True
        self._server.force_exit |= not patience
        self._worker.stop(patience)


def _own_token(file: Path) -> str:
    try:
        token = tokens.own_token(file)
    except OSError as error:  # With its database elsewhere, a service can do without a state folder.
        log.warning("cannot write %s: %s; the token lasts only until `serve` stops", file, error.strerror)
        return tokens.new_token()
    log.info("the token for the dashboard and the API is in %s", file)
    return token


def _base_path(given: str | None, settings: Settings) -> str:
    public = urlsplit(settings.public_url or "").path
    base = parse_base_path(public if given is None else given, own_paths())
    if settings.public_url and base != public:
        log.warning("portal links begin with `public_url`, whose path is not the base path %s", base or "/")
    return base


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise WebhookdError(
            f"cannot listen on {host}:{port}: {cause}; choose another with --listen"
        ) from None
    # Connections inherit this. Without uvloop, each answer's body would otherwise wait 40 ms behind its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
