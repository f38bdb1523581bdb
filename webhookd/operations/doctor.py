"""Whatever keeps an event from getting from the spool to its endpoint. Nothing is sent."""

import ipaddress
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from webhookd.config import Config, Endpoint
from webhookd.config.units import show_size
from webhookd.errors import ConfigError, OutboxError
from webhookd.instance import Instance
from webhookd.operations.status import Finding, status

_LITTLE_ROOM = 100 * 1024**2
_NO_ROOM = 1024**2


def examine(config: Config) -> list[Finding]:
    """A fault in one part does not keep the others from being checked."""
    findings = [*_config(config), *_credentials(config), *_outbox(config), *_state_folder(config)]
    return list(dict.fromkeys(findings))  # the outbox's status repeats the config's errors


def _config(config: Config) -> Iterator[Finding]:
    usable = [endpoint for endpoint in config.endpoints.values() if endpoint.hold is None]
    if usable:
        yield Finding("ok", f"{config.path} has {len(usable)} of {len(config.endpoints)} endpoints ready")
    else:
        yield Finding("error", f"{config.path} has no endpoint that is ready, so nothing is sent")
    for problem in config.problems:
        yield Finding(problem.level, problem.message)
    for endpoint in filter(_in_the_clear, usable):
        message = "plain http to another machine can be read on the way; use https if the receiver has it"
        yield Finding("warning", f'endpoint "{endpoint.name}": {message}')


def _in_the_clear(endpoint: Endpoint) -> bool:
    parts = urlsplit(endpoint.url)
    host = parts.hostname or ""
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host.rpartition(".")[2] == "localhost"
    return parts.scheme == "http" and not local


def _credentials(config: Config) -> Iterator[Finding]:
    settings = config.settings
    for name, value in (
        (settings.token_env, settings.token),
        (settings.ingest_secret_env, settings.ingest_secret),
    ):
        if name and not value:
            yield Finding("warning", f"{name} is not set, and `webhookd serve` needs it; add it to .env")
    dotenv = config.path.with_name(".env")
    with suppress(OSError):
        if sys.platform != "win32" and config.secrets and dotenv.is_file() and dotenv.stat().st_mode & 0o004:
            yield Finding("warning", f"any user can read {dotenv}; make it private with `chmod 600`")


def _outbox(config: Config) -> Iterator[Finding]:
    try:
        with Instance.open(config.path) as instance:
            database = instance.database
            database.write(database.moment)
            database.check()
            found = status(instance)
    except (OutboxError, ConfigError) as error:
        yield Finding("error", str(error))
        return
    size = f"{show_size(found.used_bytes)} of {show_size(found.max_bytes)}"
    yield Finding("ok", f"the outbox at {found.database} works, and holds {size}")
    if found.workers:
        yield Finding("ok", f"workers running: {len(found.workers)}")
    elif not (found.spool.waiting or any(row.pending > row.held for row in found.endpoints)):
        yield Finding("ok", "no worker is running, and nothing waits for one")
    yield from found.findings


def _state_folder(config: Config) -> Iterator[Finding]:
    for folder in filter(os.path.isdir, (config.state_dir, config.spool_dir)):
        if not os.access(folder, os.W_OK | os.X_OK):
            yield Finding("error", f"{folder} is read-only, so no event can be captured; make it writable")
            return
    with suppress(OSError):
        if (free := shutil.disk_usage(config.state_dir).free) < _LITTLE_ROOM:
            message = f"the disk of {config.state_dir} is nearly full, with {show_size(free)} free"
            yield Finding("error" if free < _NO_ROOM else "warning", message)
