"""Trying endpoints with a made-up event. It takes the way that a real one does, but nothing is stored."""

import asyncio
import os
import re
import string
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from webhookd import jsontext
from webhookd.agents.hermes.examples import example
from webhookd.config import Endpoint
from webhookd.errors import (
    EventError,
    NothingToSend,
    OutboxError,
    RedactionError,
    RenderError,
    ShortageError,
    UsageError,
)
from webhookd.event import Event, Message, to_event
from webhookd.filters import fits, skip_reason, subscribes
from webhookd.instance import Instance
from webhookd.operations.delivery import Attempt, ShownRequest, as_text, request_for, shown
from webhookd.operations.endpoints import endpoints_of, find_endpoint
from webhookd.outbox import Connection, endpoints, workers
from webhookd.outbox.queue import repairs
from webhookd.outcome import Result
from webhookd.policy import Health
from webhookd.redaction import masked_paths
from webhookd.transports.client import Client

MOST_AT_ONCE = 4  # tests for one tenant, since each holds one of the service's connections until it ends

_under_way: Counter[str] = Counter()


class Trial(msgspec.Struct, frozen=True):
    """What became of the event at one endpoint."""

    endpoint: str
    skipped: str | None = None  # the rule; a forced event is sent all the same
    problem: str | None = None  # why no request could be made
    request: ShownRequest | None = None
    attempt: Attempt | None = None  # none in a dry run
    redacted: list[str] = []  # the paths in the event that were masked


def made_up(
    name: str,
    *,
    tool: str | None = None,
    extra: dict[str, Any] | None = None,
    payload: dict[str, Any] | None = None,
) -> Event:
    """`payload` is a whole event, or keys to set in the example, as for `hermes hooks test`."""
    data = example(name, tool)
    if payload and "hook_event_name" in payload:
        if payload["hook_event_name"] != name:
            raise EventError(f"the payload's hook_event_name is not {name}")
        data = payload | ({"tool_name": tool} if tool else {})
    elif payload:
        given = {"tool_input" if key == "args" else key: value for key, value in payload.items()}
        kept = {key: value for key, value in data["extra"].items() if key not in given}
        data |= given | {"extra": kept | to_event({"hook_event_name": "-"} | given, via="test").extra}
    event = to_event(jsontext.plain(data), via="test")
    event.body["extra"] = event.extra | jsontext.plain(extra or {})
    return event


def made_up_name(pattern: str) -> str:
    """An event's name that this item of an entry's `events` takes."""

    def fill(wildcard: re.Match[str]) -> str:
        if wildcard[0] == "*":
            return "test"
        characters = string.ascii_letters + string.digits + wildcard[0]
        return next((each for each in characters if fnmatchcase(each, wildcard[0])), "")

    return re.sub(r"[*?]|\[!?+.[^]]*]", fill, pattern)


def made_up_for_tenant(name: str, extra: dict[str, Any] | None = None) -> Event:
    """Without the examples' data, which is that of Hermes."""
    return to_event(jsontext.plain({"hook_event_name": name, "extra": extra or {}}), via="test")


def first_taken(instance: Instance, patterns: Sequence[str]) -> str:
    """The name of an event that a tenant's endpoint takes: one of `event_types`, or else a made-up one."""
    declared = instance.config.settings.event_types
    taken = (name for name in declared if any(fits(pattern, name) for pattern in patterns))
    return next(taken, patterns[0].replace("*", "test"))


def example_of(instance: Instance, name: str) -> dict[str, Any]:
    """The data that `event_types` gives for an event, if any."""
    declared = instance.config.settings.event_types.get(name)
    return dict(declared.example) if declared else {}


async def trial(
    instance: Instance,
    event: Event,
    *,
    endpoint: str | None = None,
    tenant: str | None = None,
    dry_run: bool = False,
    force: bool = False,
) -> list[Trial]:
    """Try one endpoint, or all of the tenant's or the config's. With `force`, filters are only reported.

    An event that has no data is given the example of its type.
    """
    if not event.extra:
        event = msgspec.structs.replace(event, body=event.body | {"extra": example_of(instance, event.name)})
    if endpoint is None:
        chosen = await asyncio.to_thread(endpoints_of, instance, tenant)
    else:
        chosen = [await asyncio.to_thread(find_endpoint, instance, endpoint, tenant)]
    gateways = await asyncio.to_thread(instance.database.read, endpoints.gateways) if event.woken else ()
    async with Client(instance.transport) as client:

        async def one(endpoint: Endpoint) -> Trial:
            reason = _skip_reason(endpoint, event, endpoint.name in gateways)
            # A tenant wants to know that its receiver is mended before it enables the endpoint again.
            if reason and not (force and (endpoint.enabled or endpoint.tenant is not None)):
                return Trial(endpoint.name, skipped=reason)
            result = await _try(instance, endpoint, event, None if dry_run else client, tenant)
            return msgspec.structs.replace(result, skipped=result.skipped or reason)

        with nullcontext() if tenant is None else _counted(tenant):
            return await asyncio.gather(*map(one, chosen))


@contextmanager
def _counted(tenant: str) -> Iterator[None]:
    if _under_way[tenant] >= MOST_AT_ONCE:
        raise UsageError(f"{MOST_AT_ONCE} tests are under way already; try again when one has ended")
    _under_way[tenant] += 1
    try:
        yield
    finally:
        _under_way[tenant] -= 1
        if not _under_way[tenant]:
            del _under_way[tenant]


def _skip_reason(endpoint: Endpoint, event: Event, gateway: bool) -> str | None:
    if not subscribes(endpoint, event.name):
        hint = ', and "*" takes only what is captured or emitted' if "*" in endpoint.events else ""
        return f"`events` does not list {event.name}{hint}"
    if not endpoint.enabled:
        return "the endpoint is disabled"
    return skip_reason(endpoint, event, gateway=gateway)


def _note_success(instance: Instance, endpoint: Endpoint) -> None:
    """An endpoint that passes a test is no longer down. A test needs no outbox, though, and makes none."""
    database = instance.database

    def write(connection: Connection) -> None:
        now = database.moment(connection).now
        repairs.passed_test(connection, endpoint, {each.id for each in workers.alive(connection, now)}, now)

    if database.is_sqlite and not os.path.exists(database.address):
        return
    with suppress(OutboxError):
        known = database.read(lambda connection: endpoints.states(connection, [endpoint.name]))
        if any(state.streak or state.health != Health() for state in known.values()):
            database.write(write, brief=False)
            instance.wake_workers()


async def _try(
    instance: Instance, endpoint: Endpoint, event: Event, client: Client | None, tenant: str | None
) -> Trial:
    if endpoint.problem:
        return Trial(endpoint.name, problem=endpoint.problem)
    redactor, now = instance.intake.redactor_for(endpoint.tenant), instance.clock.now()
    source = event.source or instance.config.settings.source
    try:
        # A tenant's receiver could not otherwise tell it from a real one. No accepted event has this key.
        payload = redactor.payload(event.body | ({} if endpoint.tenant is None else {"test": True}))
        message = Message(
            uuid.uuid4().hex, event.name, payload, event.occurred_at or now, source, event.woken
        )
        request = request_for(endpoint, [message], None, now)
    except NothingToSend as reason:
        return Trial(endpoint.name, skipped=redactor.text(str(reason)))
    except (RedactionError, RenderError) as error:
        return Trial(endpoint.name, problem=redactor.text(str(error)))
    result = Trial(
        endpoint.name,
        request=shown(instance.intake, endpoint, request, tenant),
        redacted=masked_paths(payload),
    )
    if client is None:
        return result

    began = time.monotonic()
    try:
        outcome, answer = await client.attempt(endpoint, request, now=now)
    except ShortageError as error:
        problem = "the sender cannot make requests just now" if endpoint.tenant else str(error)
        return Trial(endpoint.name, problem=problem)
    if outcome.result is Result.DELIVERED:
        await asyncio.to_thread(_note_success, instance, endpoint)
    attempt = Attempt(
        number=1,
        started_at=datetime.fromtimestamp(now, UTC),
        duration=time.monotonic() - began,
        result=outcome.result,
        status=outcome.status,
        detail=redactor.text(outcome.detail) or None,
        response=as_text(instance.intake.kept_answer(endpoint, answer.body))
        if answer and answer.body
        else None,
    )
    return msgspec.structs.replace(result, attempt=attempt)
