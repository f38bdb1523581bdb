"""Creating, reading, changing and deleting a tenant's endpoints.

Where `tenant` is optional, giving it confines the call: another's id is then as unknown as a made-up one.
"""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from webhookd.endpoints.stored import DISABLED_BY_HAND, Definition, StoredEndpoint, is_tenants, new_id
from webhookd.errors import FieldError, NotFoundError, UsageError
from webhookd.event import TenantId, check_tenant
from webhookd.instance import Instance
from webhookd.operations import repairs
from webhookd.operations.log import Filter
from webhookd.operations.tenants import fields as given_fields
from webhookd.operations.tenants import keys
from webhookd.operations.tenants.fields import read_duration
from webhookd.operations.tenants.shown import HIDDEN, TenantEndpoint, shown
from webhookd.outbox import Connection, tenants
from webhookd.signing import new_secret

# From an endpoint, its decrypted part and the time, to the first two as they are to be.
Change = Callable[[StoredEndpoint, Definition, float], tuple[StoredEndpoint, Definition]]


def create(instance: Instance, tenant: TenantId, fields: Mapping[str, Any]) -> TenantEndpoint:
    """The result holds the secret, which cannot be read again."""
    tenant, allowed = check_tenant(tenant), instance.config.settings.tenants
    values = given_fields.for_creating(fields, allowed)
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
        tenants.save(connection, instance.database.moment(connection), new)

    instance.database.write(write)
    return shown(new, cipher, now, with_secret=True)


def get(instance: Instance, id: str, tenant: TenantId | None = None) -> TenantEndpoint:
    stored = instance.database.read(lambda connection: _find(connection, id, tenant))
    return shown(stored, instance.intake.cipher, instance.clock.now())


def list_(instance: Instance, tenant: TenantId) -> list[TenantEndpoint]:
    """The oldest first."""
    owners = [check_tenant(tenant)]
    found = instance.database.read(lambda connection: tenants.of(connection, owners))
    return [shown(stored, instance.intake.cipher, instance.clock.now()) for stored in found]


def update(
    instance: Instance, id: str, changes: Mapping[str, Any], tenant: TenantId | None = None
) -> TenantEndpoint:
    """Fields that are left out stay as they are. The backlog is tried again at once, with the new values."""
    values = given_fields.for_updating(changes, instance.config.settings.tenants)
    events, enabled = values.pop("events", None), values.pop("enabled", None)

    def change(stored: StoredEndpoint, old: Definition, now: float) -> tuple[StoredEndpoint, Definition]:
        if enabled is not None:
            stored = replace(stored, disabled=None if enabled else stored.disabled or DISABLED_BY_HAND)
        new = replace(old, **values)
        headers = given_fields.with_hidden_values(new.headers, old.headers)
        given_fields.check_move(old.url, new.url, values.get("headers", dict.fromkeys(old.headers, HIDDEN)))
        return replace(stored, events=events or stored.events), replace(new, headers=headers)

    return _change(instance, id, tenant, change)


def rotate_secret(
    instance: Instance, id: str, overlap: object = "24h", tenant: TenantId | None = None
) -> TenantEndpoint:
    """The result holds the new secret. The one before it signs too, for `overlap`; any older one stops."""
    seconds, secret = read_duration("overlap", overlap, "0s", "30d"), new_secret()

    def change(stored: StoredEndpoint, old: Definition, now: float) -> tuple[StoredEndpoint, Definition]:
        if old.secret == secret:  # An earlier try committed, and its reply was lost.
            return stored, old
        previous, until = (old.secret, now + seconds) if seconds else (None, None)
        return stored, replace(old, secret=secret, previous_secret=previous, previous_secret_until=until)

    return _change(instance, id, tenant, change, with_secret=True)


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
        return shown(changed, cipher, now, with_secret=with_secret)

    result = instance.database.write(write, brief=False)
    instance.wake_workers()
    return result


def _find(connection: Connection, id: object, tenant: TenantId | None) -> StoredEndpoint:
    owner = None if tenant is None else check_tenant(tenant)
    if not isinstance(id, str):
        raise FieldError("id", "id must be text: the `id` of an endpoint")
    stored = tenants.by_id(connection, [id]).get(id) if is_tenants(id) else None
    if stored is None or owner not in (None, stored.tenant):
        raise _unknown()
    return stored


def _unknown() -> NotFoundError:
    return NotFoundError("no endpoint has that id")
