"""Reading what Python's calls are given. A value is used as it was meant, or refused by name."""

import os
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from enum import Enum
from inspect import signature
from typing import Any
from uuid import UUID

from webhookd import jsontext
from webhookd.config.given import as_written
from webhookd.encoding import revealed
from webhookd.errors import ConfigError, EventError, EventTooLargeError, FieldError
from webhookd.event import MAX_BYTES, Event, TenantId, check_tenant, label_of, to_event
from webhookd.operations.log import STATES, Filter, State
from webhookd.outbox.database.addresses import address_of
from webhookd.outbox.queue.enqueue import as_column
from webhookd.tenants.fields import read_duration

Duration = str | float | timedelta  # such as "24h", or a number of seconds
Id = str | int | UUID
Time = datetime | str | float  # or ISO 8601 text, or seconds since 1970


class Every(Enum):
    """Defaults that are not None, since that is what a user with no organisation has, or a failed lookup."""

    TENANT = "any tenant"
    DELIVERY = "any delivery"


def event(
    name: str,
    extra: object = None,
    tenant: TenantId | None = None,
    session_id: Id | None = None,
    event_id: Id | None = None,
    occurred_at: Time | None = None,
    redact: bool = True,
) -> Event:
    data = {"hook_event_name": name, "session_id": session_id, "event_id": event_id, "extra": extra}
    if occurred_at is not None:
        data["occurred_at"] = occurred_at.timestamp() if isinstance(occurred_at, datetime) else occurred_at
    made = to_event(jsontext.from_python(data), via="api")
    if len(jsontext.dumps(made.body)) > MAX_BYTES:
        raise EventTooLargeError(jsontext.TOO_LARGE)
    made.redact, made.tenant = redact, None if tenant is None else check_tenant(tenant)
    return made


_EVENT_KEYS = signature(event).parameters.keys()


def events(given: object) -> list[Event]:
    if isinstance(given, Mapping | str | bytes) or not isinstance(given, Iterable):
        raise EventError(f'events must be a list such as [{{"name": "order.paid"}}], not {_kind(given)}')
    return [_listed_event(place, each) for place, each in enumerate(given)]


def _listed_event(place: int, given: object) -> Event:
    """An error names the event's place in the list."""
    try:
        if not isinstance(given, Mapping):
            raise EventError(f'it must be a mapping such as {{"name": "order.paid"}}, not {_kind(given)}')
        if unknown := [key for key in given if key not in _EVENT_KEYS]:
            raise EventError(f"{str(unknown[0])[:60]!r} is not a key; choose from {', '.join(_EVENT_KEYS)}")
        if "name" not in given:
            raise EventError("name is missing")
        return event(**given)
    except (EventError, FieldError) as error:
        message = f"events[{place}]: {error}"
        if isinstance(error, FieldError):
            raise FieldError(error.field, message) from None
        raise (type(error) if isinstance(error, EventTooLargeError) else EventError)(message) from None


def _kind(value: object) -> str:
    return f"one of the type {type(value).__name__}"


def log_filter(
    tenant: TenantId | Every, state: State | None, endpoint: object, name: object, session_id: object
) -> Filter:
    if state not in (None, *STATES):
        raise FieldError("state", f"state must be one of {', '.join(STATES)}")
    session = label("session_id", session_id)
    return Filter(
        tenant=owner(tenant),
        state=state,
        endpoint=label("endpoint", endpoint),
        event=label("event", name),
        session=session and as_column(session),
    )


def since(given: object, now: float) -> float:
    if isinstance(given, datetime):
        return given.timestamp()
    return now - read_duration("since", given, "0s", "3650d")


def owner(tenant: TenantId | Every) -> str | None:
    return None if tenant is Every.TENANT else check_tenant(tenant)


def label(name: str, given: object) -> str | None:
    try:
        return None if given is None else label_of(name, given)
    except EventError as error:
        raise FieldError(name, str(error)) from None


def fields(given: Mapping[str, Any]) -> dict[str, Any]:
    written = {}
    for name, value in given.items():
        try:
            written[name] = as_written(value, name)
        except ConfigError as error:
            raise FieldError(name, str(error)) from None
    return written


def address(database: Any) -> str:
    given = revealed(database)
    return address_of(os.fsdecode(given) if isinstance(given, bytes) else given)


def check_transport(transport: object) -> None:
    if transport is not None and not hasattr(type(transport), "handle_async_request"):
        raise TypeError(
            "transport must be an httpx.AsyncBaseTransport, such as httpx.MockTransport(handler) or "
            f"httpx.AsyncHTTPTransport(), not {type(transport).__name__}"
        )
