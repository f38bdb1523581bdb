"""Erasing a tenant, in transactions that are small enough to hold up nobody else."""

import time

import msgspec

from webhookd.event import TenantId, check_tenant
from webhookd.instance import Instance
from webhookd.outbox import Connection, memos, tenants
from webhookd.outbox.history import retention, skips, tallies
from webhookd.outbox.queue import repairs

_GAP = 0.02  # seconds. Other writers poll for SQLite's lock, and would not find it free without a gap.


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
        return repairs.erase_deliveries(connection, tenant, database.moment(connection))

    forget_memos()  # The portal's links go first, so that nobody adds an endpoint meanwhile.
    removed, erased = database.write(remove_endpoints, brief=False), 0
    while count := database.write(some_deliveries):
        erased += count
        if database.is_sqlite and count == retention.BATCH:
            time.sleep(_GAP)
    forget_memos()  # These are the idempotency keys of events that came before the endpoints were gone.
    database.write(lambda connection: skips.forget_tenant(connection, tenant))
    database.write(lambda connection: repairs.erase_arrivals(connection, tenant))
    return Erased(removed, erased)
