"""What health knows of tenants. Their receivers are their own concern, so only our faults are looked for."""

from collections.abc import Mapping

import msgspec

from webhookd.cipher import Cipher
from webhookd.errors import DamagedError, MissingKeyError
from webhookd.outbox import Connection, tenants
from webhookd.outbox.history import trouble

_SAMPLE = 50


class TenantFacts(msgspec.Struct, frozen=True):
    unattended: bool  # No worker runs, and one would have something to send.
    unreadable: str | None  # why some of their endpoints or events cannot be decrypted
    not_collecting: int  # how many of their endpoints get no new events, because the outbox is nearly full


def tenant_facts(
    connection: Connection, cipher: Cipher, stopped: Mapping[str, str | None], has_worker: bool
) -> TenantFacts | None:
    """None if no tenant has an endpoint."""
    if not tenants.exist(connection):
        return None
    return TenantFacts(
        unattended=not has_worker and trouble.tenants_wait(connection),
        unreadable=why_unreadable(connection, cipher),
        not_collecting=sum(tenant is not None for tenant in stopped.values()),
    )


def why_unreadable(connection: Connection, cipher: Cipher) -> str | None:
    """Only a sample is decrypted. A key that was dropped is missed first by old endpoints with a backlog."""
    sample = tenants.by_id(connection, trouble.some_of_tenants(connection, _SAMPLE))
    for stored in sample.values():
        try:
            stored.definition(cipher)
        except (MissingKeyError, DamagedError):
            return "some of tenants' endpoints cannot be decrypted; `webhookd doctor` names the cause"
    if trouble.tenants_lack_key(connection):
        return "tenants' deliveries are held, since the config lacks the key that they were encrypted with"
    return None
