"""Whatever keeps an event from getting from the spool to its endpoint. Nothing is sent."""

import asyncio
import ipaddress
import sys
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from urllib.parse import urlsplit

from webhookd.config import Config, Endpoint
from webhookd.config.environment import how_to_set
from webhookd.config.units import show_size
from webhookd.errors import ConfigError, OutboxError
from webhookd.health.judge import Finding, about
from webhookd.instance import Instance
from webhookd.operations.agents import budget_problems
from webhookd.operations.status import status
from webhookd.redaction import Redactor
from webhookd.tenants.keys import key_problem
from webhookd.transports.client import Client

_CONNECTIONS_AT_ONCE = 32


def examine(config: Config, opened: Instance | None = None) -> list[Finding]:
    """The judgement of health, with what works and with advice on the set-up."""
    findings = [*_config(config), *_credentials(config), *_outbox(config, opened)]
    # The config's problems come twice, so that they are listed even if the outbox cannot be opened.
    return list(dict.fromkeys(findings))


async def connections(config: Config, opened: Instance | None = None) -> list[Finding]:
    """Look up and connect to each endpoint that is ready, without making a request."""
    slots, redactor = asyncio.Semaphore(_CONNECTIONS_AT_ONCE), Redactor(config)

    async def one(endpoint: Endpoint) -> Finding:
        async with slots:
            works, words = await client.check(endpoint)
        message = about(endpoint.name) + redactor.text(words)
        return Finding("error" if works is False else "ok", message, "down", endpoint.name)

    async with Client(opened.transport if opened else None) as client:
        return await asyncio.gather(*(one(each) for each in config.endpoints.values() if each.hold is None))


def _config(config: Config) -> Iterator[Finding]:
    usable = [endpoint for endpoint in config.endpoints.values() if endpoint.hold is None]
    if usable:
        yield Finding("ok", f"{config.place} has {len(usable)} of {len(config.endpoints)} endpoints ready")
    for problem in config.problems:
        yield Finding(problem.level, problem.message, endpoint=problem.endpoint)
    for endpoint in filter(_in_the_clear, usable):
        message = "plain http to another machine can be read on the way; use https if the receiver has it"
        yield Finding("warning", about(endpoint.name) + message, endpoint=endpoint.name)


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
            yield Finding(
                "warning", f"{name} is not set, and `webhookd serve` needs it; {how_to_set(config.in_code)}"
            )
    dotenv = config.path.with_name(".env")
    with suppress(OSError):
        if sys.platform != "win32" and config.secrets and dotenv.is_file() and dotenv.stat().st_mode & 0o004:
            yield Finding("warning", f"any user can read {dotenv}; make it private with `chmod 600`")


def _outbox(config: Config, opened: Instance | None) -> Iterator[Finding]:
    try:
        with nullcontext(opened) if opened else Instance.open(config.path) as instance:
            instance.database.check()
            found, unreadable = status(instance), key_problem(instance)
            of_budgets = [Finding("warning", problem) for problem in budget_problems(instance)]
    except (OutboxError, ConfigError) as error:
        yield Finding("error", str(error), "storage")
        return
    if not any((each.level, each.kind) == ("error", "storage") for each in found.findings):
        size = f"{show_size(found.used_bytes)} of {show_size(found.max_bytes)}"
        yield Finding("ok", f"the outbox at {found.database} works, and holds {size}", "storage")
    if found.workers:
        sharing = ", which share the work" if found.workers[1:] else ""
        yield Finding("ok", f"workers running: {len(found.workers)}{sharing}", "worker")
    elif not any(each.kind in ("worker", "storage") and each.level == "error" for each in found.findings):
        yield Finding("ok", "no worker is running, and nothing waits for one", "worker")
    yield from found.findings
    yield from of_budgets
    if unreadable:  # Health looks at only a few of tenants' endpoints, and this at all of them.
        yield Finding("error", unreadable)
