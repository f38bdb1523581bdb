"""Creating, reading, changing and deleting a tenant's endpoints, and erasing the tenant with them.

Where `tenant` is optional, giving it confines the call: another's id is then as unknown as a made-up one.
"""

import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from webhookd.cipher import Cipher
from webhookd.config.model import Endpoint, is_endpoint_id
from webhookd.config.units import show_rate
from webhookd.errors import DamagedError, FieldError, MissingKeyError, NotFoundError, UsageError
from webhookd.event import TenantId, check_tenant
from webhookd.health.facts import EndpointFacts
from webhookd.health.judge import Condition, condition
from webhookd.instance import Instance
from webhookd.operations import repairs
from webhookd.operations.log import Filter
from webhookd.outbox import Connection, endpoints, memos, tenants
from webhookd.outbox.endpoints import EndpointState, States
from webhookd.outbox.history import retention, skips, tallies
from webhookd.outbox.queue import repairs as queue_repairs
from webhookd.outbox.tenants import (
    DISABLED_BY_HAND,
    UNREADABLE,
    Definition,
    StoredEndpoint,
    new_id,
)
from webhookd.signing import new_secret
from webhookd.tenants import event_types, keys
from webhookd.tenants import fields as given_fields
from webhookd.tenants.fields import HIDDEN, read_duration

_GAP = 0.02  # seconds. Other writers poll for SQLite's lock, and would not find it free without a gap.
_LONGEST_EMIT = 5.0  # seconds. What a slower transaction missed stays in the log, to be replayed.


class TenantEndpoint(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A tenant's endpoint as its owner sees it."""

    id: str
    tenant: str
    url: str
    events: list[str]
    description: str
    headers: dict[str, str]  # Any value may be a credential, so each is HIDDEN.
    enabled: bool
    disabled_reason: str | None
    health: Condition
    rate_limit: str | None  # such as 5/s
    timeout: float
    created_at: datetime
    previous_secret_until: datetime | None  # until when the secret that was in use before rotating signs
    problem: str | None  # If it cannot be decrypted, this says so, and what was encrypted is blank.
    secret: str | None = None  # Only creating and rotating return it.
    interim_secrets_until: datetime | None = None  # the same for those that were replaced during an overlap

    def __repr__(self) -> str:
        """It leaves out the secret and the URL, because a repr ends up in logs."""
        return f"TenantEndpoint(id={self.id!r}, tenant={self.tenant!r}, events={self.events!r})"


def shown(
    stored: StoredEndpoint, states: States, cipher: Cipher, now: float, *, with_secret: bool = False
) -> TenantEndpoint:
    try:
        given, problem = stored.definition(cipher), None
    except (MissingKeyError, DamagedError):
        given, problem = Definition(url="", secret=""), UNREADABLE
    until = given.previous_secret_until or 0
    interim = max((ends for _, ends in given.interim_secrets), default=0)
    entry = Endpoint(stored.id, tenant=stored.tenant, enabled=not stored.disabled, problem=problem)
    state = states.get(stored.id) or EndpointState(stored.id, stored.tenant)
    return TenantEndpoint(
        id=stored.id,
        tenant=stored.tenant,
        url=given.url,
        events=list(stored.events),
        description=given.description,
        headers=dict.fromkeys(given.headers, HIDDEN),
        enabled=not stored.disabled,
        disabled_reason=stored.disabled,
        health=condition(EndpointFacts(entry, state, now)),
        rate_limit=show_rate(given.rate_limit) if given.rate_limit else None,
        timeout=given.timeout,
        created_at=datetime.fromtimestamp(stored.created_at, UTC),
        previous_secret_until=datetime.fromtimestamp(until, UTC) if until > now else None,
        interim_secrets_until=datetime.fromtimestamp(interim, UTC) if interim > now else None,
        problem=problem,
        secret=given.secret if with_secret else None,
    )


# From an endpoint, its decrypted part and the time, to the first two as they are to be.
Change = Callable[[StoredEndpoint, Definition, float], tuple[StoredEndpoint, Definition]]


def create(
    instance: Instance,
    tenant: TenantId,
    fields: Mapping[str, Any],
    *,
    vet: Callable[[list[TenantEndpoint]], None] | None = None,
) -> TenantEndpoint:
    """The result holds the secret, which cannot be read again.

    `vet` is given the tenant's other endpoints while none can be added, and may raise.
    """
    tenant, allowed = check_tenant(tenant), instance.config.settings.tenants
    values = given_fields.for_creating(fields, allowed)
    event_types.check(values["events"], instance.config.settings.event_types)
    cipher, now = keys.cipher_with_key(instance), instance.clock.now()
    events, disabled = values.pop("events"), None if values.pop("enabled") else DISABLED_BY_HAND
    new = StoredEndpoint(new_id(now), tenant, now, events, Definition(**values).seal(cipher), disabled)

    def write(connection: Connection) -> None:
        tenants.lock_tenant(connection, tenant)
        # After a commit whose reply was lost, this runs again and finds the endpoint itself.
        others = [each for each in tenants.of(connection, [tenant]) if each.id != new.id]
        if len(others) >= allowed.max_endpoints:
            raise UsageError(
                f"no more endpoints can be added, as the limit is {allowed.max_endpoints}; delete one first"
            )
        if vet:
            vet([shown(each, {}, cipher, now) for each in others])
        tenants.save(connection, instance.database.moment(connection), new)

    instance.database.write(write)
    return shown(new, {}, cipher, now, with_secret=True)


def get(instance: Instance, id: str, tenant: TenantId | None = None) -> TenantEndpoint:
    stored = instance.database.read(lambda connection: _find(connection, id, tenant))
    return _with_health(instance, [stored])[0]


def list_(instance: Instance, tenant: TenantId) -> list[TenantEndpoint]:
    """The oldest first."""
    owners = [check_tenant(tenant)]
    found = instance.database.read(lambda connection: tenants.of(connection, owners))
    return _with_health(instance, found)


def _with_health(instance: Instance, found: list[StoredEndpoint]) -> list[TenantEndpoint]:
    states = instance.database.read(lambda c: endpoints.states(c, [each.id for each in found]))
    return [shown(stored, states, instance.intake.cipher, instance.clock.now()) for stored in found]


def update(
    instance: Instance, id: str, changes: Mapping[str, Any], tenant: TenantId | None = None
) -> TenantEndpoint:
    """Fields that are left out stay as they are. The backlog is tried again at once, with the new values."""
    values = given_fields.for_updating(changes, instance.config.settings.tenants)
    events, enabled = values.pop("events", None), values.pop("enabled", None)

    def change(stored: StoredEndpoint, old: Definition, now: float) -> tuple[StoredEndpoint, Definition]:
        event_types.check(events or (), instance.config.settings.event_types, kept=stored.events)
        if enabled is not None:
            stored = replace(stored, disabled=None if enabled else stored.disabled or DISABLED_BY_HAND)
        new = replace(old, **values)
        headers = given_fields.with_hidden_values(new.headers, old.headers)
        given_fields.check_move(old.url, new.url, values.get("headers", dict.fromkeys(old.headers, HIDDEN)))
        return replace(stored, events=events or stored.events), replace(new, headers=headers)

    return _change(instance, id, tenant, change)


def enable_and_replay(instance: Instance, id: str, tenant: str) -> set[str]:
    """Send what it missed before anything newer. Returns the ids of those deliveries."""
    missed = Filter(endpoint=id, tenant=tenant)
    queued = repairs.replay(instance, repairs.to_replay(instance, missed))
    # More is missed meanwhile, and by transactions that have found it disabled and not yet committed. So new
    # events wait for a second replay. If this process dies, the pause ends by itself.
    paused = repairs.pause(instance, id, 6 * _LONGEST_EMIT, tenant, unless_paused=True)
    try:
        update(instance, id, {"enabled": True}, tenant)
        until, under_way = time.monotonic() + _LONGEST_EMIT, instance.database.read(tenants.readers)
        while under_way and time.monotonic() < until:
            time.sleep(_GAP)
            under_way &= instance.database.read(tenants.readers)
        queued += repairs.replay(instance, repairs.to_replay(instance, missed))
    finally:
        if paused:
            repairs.resume(instance, id, tenant)
    return set(queued)


def rotate_secret(
    instance: Instance, id: str, overlap: object = "24h", tenant: TenantId | None = None
) -> TenantEndpoint:
    """The result holds the new secret. The one before it signs too, for `overlap`; 0 ends all others."""
    seconds, secret = read_duration("overlap", overlap, "0s", "30d"), new_secret()

    def change(stored: StoredEndpoint, old: Definition, now: float) -> tuple[StoredEndpoint, Definition]:
        if old.secret == secret:  # An earlier try committed, and its reply was lost.
            return stored, old
        return stored, replace(_retired(old, now, seconds), secret=secret)

    return _change(instance, id, tenant, change, with_secret=True)


_MOST_INTERIM = 3  # Each costs a signature in every request.


def _retired(old: Definition, now: float, overlap: float) -> Definition:
    """Someone who missed a new secret rotates again, while their receiver still uses the previous one."""
    if not overlap:
        return replace(old, previous_secret=None, previous_secret_until=None, interim_secrets=())
    interim = tuple((secret, until) for secret, until in old.interim_secrets if until > now)
    if (old.previous_secret_until or 0) > now:
        return replace(old, interim_secrets=(*interim, (old.secret, now + overlap))[-_MOST_INTERIM:])
    return replace(
        old, previous_secret=old.secret, previous_secret_until=now + overlap, interim_secrets=interim
    )


def delete(instance: Instance, id: str, tenant: TenantId | None = None) -> int:
    """Returns how many pending deliveries it cancelled. The log stays. It needs no encryption key."""
    database = instance.database
    database.read(lambda connection: _find(connection, id, tenant))
    database.write(lambda connection: tenants.remove(connection, id, database.moment(connection).now))
    done = repairs.cancel(instance, repairs.to_cancel(instance, Filter(endpoint=id)))
    return done.cancelled + done.being_sent


def _change(
    instance: Instance, id: str, tenant: TenantId | None, change: Change, *, with_secret: bool = False
) -> TenantEndpoint:
    def write(connection: Connection) -> TenantEndpoint:
        _find(connection, id, tenant)  # First, so that nobody can take the lock of another's endpoint.
        if (stored := tenants.lock(connection, id)) is None:
            raise _unknown()
        cipher, now = keys.cipher_with_key(instance), instance.database.moment(connection).now
        old = keys.definition_of(stored, cipher)
        changed, new = change(stored, old, now)
        if (changed, new) != (stored, old):  # A save would also cut short the backoff and Retry-After.
            changed = replace(changed, sealed=new.seal(cipher))
            tenants.save(connection, instance.database.moment(connection), changed)
        return shown(changed, endpoints.states(connection, [id]), cipher, now, with_secret=with_secret)

    result = instance.database.write(write, brief=False)
    instance.wake_workers()
    return result


def _find(connection: Connection, id: object, tenant: TenantId | None) -> StoredEndpoint:
    owner = None if tenant is None else check_tenant(tenant)
    if not isinstance(id, str):
        raise FieldError("id", "id must be text: the `id` of an endpoint")
    stored = tenants.by_id(connection, [id]).get(id) if is_endpoint_id(id) else None
    if stored is None or owner not in (None, stored.tenant):
        raise _unknown()
    return stored


def _unknown() -> NotFoundError:
    return NotFoundError("no endpoint has that id")


class Erased(msgspec.Struct, frozen=True):
    endpoints: int
    deliveries: int


def erase(instance: Instance, tenant: TenantId) -> Erased:
    """Delete all that the outbox holds of a tenant. If it is interrupted, calling it again finishes it."""
    tenant, database = check_tenant(tenant), instance.database

    def remove_endpoints(connection: Connection) -> int:
        tenants.lock_tenant(connection, tenant)
        ids = [each.id for each in tenants.of(connection, [tenant])]
        for id in ids:
            tenants.remove(connection, id, database.moment(connection).now)
        tallies.forget(connection, ids, database.moment(connection).now)
        return len(ids)

    def forget_memos() -> None:
        while database.write(lambda connection: memos.forget_tenant(connection, tenant, retention.BATCH)):
            pass

    def some_deliveries(connection: Connection) -> int:
        return queue_repairs.erase_deliveries(connection, tenant, database.moment(connection))

    forget_memos()  # The portal's links go first, so that nobody adds an endpoint meanwhile.
    removed, erased = database.write(remove_endpoints, brief=False), 0
    while count := database.write(some_deliveries):
        erased += count
        if database.is_sqlite and count == retention.BATCH:
            time.sleep(_GAP)
    forget_memos()  # These are the idempotency keys of events that came before the endpoints were gone.
    database.write(lambda connection: skips.forget_tenant(connection, tenant))
    database.write(lambda connection: queue_repairs.erase_arrivals(connection, tenant))
    return Erased(removed, erased)
