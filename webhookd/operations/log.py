"""The delivery log. Where a tenant is given, nothing that comes back tells of anyone else."""

import dataclasses
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from webhookd.config import Endpoint
from webhookd.errors import ConfigError, DamagedError, MissingKeyError, NotFoundError, RenderError, UsageError
from webhookd.instance import Instance
from webhookd.intake.accept import Intake
from webhookd.operations.delivery import (
    BEHIND,
    UNREADABLE,
    Attempt,
    Delivery,
    ShownRequest,
    as_text,
    attempt_as_logged,
    describe,
    request_as_logged,
    url_of,
    utc,
)
from webhookd.operations.endpoints import endpoints_of
from webhookd.outbox import Connection, endpoints, tenants
from webhookd.outbox.history import details, search
from webhookd.outbox.history.search import ID_PREFIX, Filter
from webhookd.outbox.queue.enqueue import readable
from webhookd.outbox.schema import STATES, State
from webhookd.redaction import masked_paths
from webhookd.signing import new_secret

__all__ = ["STATES", "Delivery", "Filter", "State"]

_SOON = 2.0  # seconds; a delivery that is due within this time is not called delayed
_MOST_LOOKED_AT = 500
_BATCH_REACH = 1000


class InBatch(msgspec.Struct, frozen=True):
    id: str
    members: list[str]  # the ids of those that are still in the log, in order


class Details(msgspec.Struct, frozen=True):
    delivery: Delivery
    attempts: list[Attempt]
    source: str | None
    occurred_at: datetime | None
    event_id: str | None  # the sender's own id for the event
    blocked_by: str | None  # the id of the earlier delivery that it waits for
    batch: InBatch | None  # once it has been put in one
    payload: str | None  # the event as stored: JSON, redacted. A tenant gets the request's body instead.
    redacted: list[str]  # the paths in it that were masked
    request: ShownRequest | None
    problem: str | None  # why `payload` or `request` is missing
    replay_of: str | None  # the id of the delivery that it is a copy of
    replayed_as: list[str]  # the ids of its copies that are still in the log


class Skipped(msgspec.Struct, frozen=True, omit_defaults=True):
    skipped_at: datetime
    event: str
    session_id: str
    endpoint: str | None
    reason: str
    cursor: int  # for `before`
    tenant: str | None = None
    event_id: str | None = None


def deliveries(
    instance: Instance,
    wanted: Filter,
    limit: int,
    *,
    before: int | str | None = None,
    after: int | str | None = None,
) -> list[Delivery]:
    """The newest first; or, with `after`, the oldest first. A bound is a cursor, or a delivery's id."""
    older, newer = (
        _find(instance, bound, wanted.tenant).seq if isinstance(bound, str) else bound
        for bound in (before, after)
    )
    found = with_cursors(instance, wanted, limit, before=older, after=newer)
    return found if wanted.tenant is None else [replace(each, cursor=0) for each in found]


def with_cursors(
    instance: Instance, wanted: Filter, limit: int, *, before: int | None = None, after: int | None = None
) -> list[Delivery]:
    """As `deliveries`, for an operator who looks at a tenant's log and may see its cursors."""

    def read(connection: Connection) -> list[Delivery]:
        rows = search.find(connection, wanted, limit, before=before, after=after)
        return describe(instance, connection, rows)

    return instance.database.read(read)


def page_for(
    instance: Instance, wanted: Filter, limit: int, cursor: str | None
) -> tuple[list[Delivery], str | None]:
    """A page of a tenant's log, and the cursor of the next page, which is the id of this one's last."""
    found = deliveries(instance, wanted, limit + 1, before=cursor)
    return found[:limit], found[limit - 1].id if len(found) > limit else None


def skipped(instance: Instance, wanted: Filter, limit: int, *, before: int | None = None) -> list[Skipped]:
    rows = instance.database.read(lambda connection: search.skipped(connection, wanted, limit, before))
    return [
        Skipped(
            datetime.fromtimestamp(r.skipped_at, UTC),
            r.event,
            r.session_id,
            r.endpoint,
            r.reason,
            r.seq,
            r.tenant,
            _skipped_id(instance.intake, r),
        )
        for r in rows
    ]


def _skipped_id(intake: Intake, row: Any) -> str | None:
    if row.sealed_id is None:
        return readable(row.event_id)
    try:
        return intake.redactor_for(row.tenant).text(as_text(intake.cipher.open(row.sealed_id)))
    except (MissingKeyError, DamagedError):
        return None


def only_held(instance: Instance, wanted: Filter) -> Filter:
    """The search itself finds paused endpoints and disabled tenants' ones, of which there may be many."""
    entries = {each.name: each for each in endpoints_of(instance, wanted.tenant)}
    names = entries if wanted.tenant else instance.database.read(endpoints.own_with_backlog)
    held = tuple(name for name in names if name not in entries or entries[name].hold)
    return replace(wanted, state="pending", held_at=held)


def named_by(instance: Instance, wanted: Filter, text: str) -> Filter:
    """Narrow a filter to all that the text names: a session, a sender's event_id, or a delivery."""
    meanings = search.meanings_of(text)
    known = [each for each in meanings if deliveries(instance, Filter(tenant=wanted.tenant, **each), 1)]
    return replace(wanted, named=text) if known[1:] else replace(wanted, **(known or meanings)[0])


def first_delayed(instance: Instance, ids: Sequence[str], tenant: str | None = None) -> Delivery | None:
    """After a replay: one of these deliveries that cannot go at once, so that a person can be told why."""
    soon, some = instance.clock.now() + _SOON, tuple(ids[:_MOST_LOOKED_AT])
    wanted = Filter(ids=some, state="pending", tenant=tenant)
    rows = deliveries(instance, wanted, len(some), after=0) if some else []
    for row in rows:
        if row.held or (row.next_attempt_at and row.next_attempt_at.timestamp() > soon):
            return row
    # Waiting behind another of the same lot is only their order.
    if not rows or (first := rows[0]).waiting != BEHIND:
        return None
    if (entry := instance.config.endpoints.get(first.endpoint)) and entry.batch:
        # It goes together with those ahead of it, so it is late only if they are.
        ahead = instance.database.read(lambda connection: details.blocker_of(connection, first.cursor))
        return first if ahead and first_delayed(instance, [ahead]) else None
    return first


def full_id(instance: Instance, prefix: str, tenant: str | None = None) -> str:
    """The one delivery id that begins with four or more given digits."""
    return str(_find(instance, prefix, tenant).id)


def show(instance: Instance, id: str, tenant: str | None = None) -> Details:
    id = full_id(instance, id, tenant)
    found = instance.database.read(lambda connection: _details(instance, connection, id, tenant))
    if tenant is None:
        return found
    payload = found.request.body if found.request else None  # The stored event has keys that it is not sent.
    return replace(found, delivery=replace(found.delivery, cursor=0), source=None, payload=payload)


def _find(instance: Instance, prefix: str, tenant: str | None) -> Any:
    prefix = prefix.strip().lower()
    if not ID_PREFIX.fullmatch(prefix):
        raise NotFoundError("a delivery id is 32 hex digits, of which the first 4 or more will do")
    wanted = Filter(id_prefix=prefix, tenant=tenant)
    found = instance.database.read(lambda connection: search.find(connection, wanted, 2))
    if not found:
        raise NotFoundError(f"no delivery has the id {prefix}; it may have been pruned")
    if len(found) > 1:
        raise UsageError(f"more than one delivery id begins with {prefix}; give more of it")
    return found[0]


def _details(instance: Instance, connection: Connection, id: str, tenant: str | None) -> Details:
    rows, intake = search.find(connection, Filter(ids=(id,)), 1), instance.intake
    message = details.message_of(connection, rows[0]) if rows else None
    if message is None:
        raise NotFoundError(f"delivery {id} has just been pruned")
    (row,), (delivery,) = rows, describe(instance, connection, rows)
    attempts, batch_id = details.attempts_of(connection, row.seq), row.batch
    members = details.batch_of(connection, row, _BATCH_REACH) if batch_id else rows
    messages = [message if each is row else details.message_of(connection, each) for each in members]
    payload, redacted, request, problem = None, [], None, None
    try:
        opened = intake.cipher.open(message.payload)
        payload, redacted = intake.redactor_for(row.tenant).known(as_text(opened)), masked_paths(opened)
        if endpoint := _as_it_was(intake, connection, row, attempts):
            sent_at = attempts[-1].started_at if attempts else instance.clock.now()
            request = request_as_logged(
                intake, endpoint, list(filter(None, messages)), batch_id, sent_at, tenant
            )
        else:
            problem = f"the endpoint {'was deleted' if row.tenant else 'is no longer in the config'}"
    except (MissingKeyError, DamagedError, ConfigError) as error:
        problem = intake.redactor.text(str(error)) if tenant is None else UNREADABLE
    except RenderError as error:
        problem = intake.redactor.text(str(error))
    return Details(
        delivery=delivery,
        attempts=[attempt_as_logged(intake, attempt, tenant) for attempt in attempts],
        source=message.source,
        occurred_at=utc(message.occurred_at),
        event_id=details.event_id_of(connection, row),
        blocked_by=details.blocker_of(connection, row.seq) if delivery.waiting == BEHIND else None,
        batch=InBatch(batch_id, [each.id for each in members]) if batch_id else None,
        payload=payload,
        redacted=redacted,
        request=request,
        problem=problem,
        replay_of=row.replay_of,
        replayed_as=list(details.copies_of(connection, row)),
    )


def _as_it_was(intake: Intake, connection: Connection, row: Any, attempts: Sequence[Any]) -> Endpoint | None:
    """The endpoint, with the URL of the last attempt if that is known and no other is to come."""
    endpoint = intake.endpoints(connection, [row.endpoint]).get(row.endpoint)
    urls = (url_of(intake, each) for each in reversed(attempts) if row.state != "pending")
    url = next(filter(None, urls), None)
    if endpoint:
        return dataclasses.replace(endpoint, url=url) if url else endpoint
    if row.tenant is None or not attempts:
        return None
    # Its own headers went with it. The rest of a request follows from the settings for all tenants.
    sealed = tenants.Definition(url=url or "", secret=new_secret()).seal(intake.cipher)
    deleted = tenants.StoredEndpoint(row.endpoint, row.tenant, 0, (), sealed)
    return deleted.to_endpoint(intake.cipher, intake.config.settings.tenants, intake.config.network)
