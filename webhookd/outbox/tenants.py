"""Endpoints that are stored in the outbox, as tenants' are, and the Endpoint that each stands for.

Whoever changes one holds its lock, which is the row of its running state.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, delete, select, text, update

from webhookd.cipher import Cipher
from webhookd.config.model import Endpoint, Tenants
from webhookd.errors import DamagedError, MissingKeyError
from webhookd.outbox import endpoints, entries
from webhookd.outbox.database.dialect import among, insert_rows, is_sqlite, wait_for_tenant
from webhookd.outbox.schema import tenant_endpoints
from webhookd.policy import Moment

DISABLED_BY_HAND = "disabled by hand"
# A tenant may read this, so it names neither the key nor its variable.
UNREADABLE = "the endpoint cannot be decrypted just now"
_DEFAULTS = Tenants()


class Definition(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The part that is stored encrypted. Every value is literal."""

    url: str
    secret: str
    description: str = ""
    headers: dict[str, str] = {}
    rate_limit: float | None = None  # attempts per second
    timeout: float = Endpoint.timeout
    previous_secret: str | None = None  # the one that was in use when a rotation began
    previous_secret_until: float | None = None
    interim_secrets: tuple[tuple[str, float], ...] = ()  # as in `Endpoint`, the oldest first

    def seal(self, cipher: Cipher) -> bytes:
        return cipher.seal(msgspec.json.encode(self))


class StoredEndpoint(msgspec.Struct, frozen=True):
    """One field for each column, in the table's order. Routing an event needs no decryption."""

    id: str
    tenant: str
    created_at: float
    events: tuple[str, ...]
    sealed: bytes
    disabled: str | None = None  # why
    fingerprint: str = ""  # It is new with each save, by which workers see that their copy is old.

    def definition(self, cipher: Cipher) -> Definition:
        """Raises MissingKeyError or DamagedError."""
        return msgspec.json.decode(cipher.open(self.sealed), type=Definition)

    def for_queueing(self, tenants: Tenants = _DEFAULTS) -> Endpoint:
        """As much of the Endpoint as is needed to match an event, to queue it and to give up on it."""
        return Endpoint(
            self.id,
            tenant=self.tenant,
            events=self.events,
            enabled=not self.disabled,
            fingerprint=self.fingerprint,
            retry=tenants.retry,
            disable_after=tenants.disable_after,
        )

    def to_endpoint(self, cipher: Cipher, tenants: Tenants, network: Mapping[str, str]) -> Endpoint:
        """If it cannot be decrypted, its `problem` says so, and its deliveries are held."""
        try:
            given, problem = self.definition(cipher), None
        except (MissingKeyError, DamagedError):
            given, problem = Definition(url="", secret=""), UNREADABLE
        return Endpoint(
            self.id,
            tenant=self.tenant,
            events=self.events,
            enabled=not self.disabled,
            fingerprint=self.fingerprint,
            problem=problem,
            url=given.url,
            secret=given.secret,
            previous_secret=given.previous_secret,
            previous_secret_until=given.previous_secret_until,
            interim_secrets=given.interim_secrets,
            # The settings may have reserved a header after the tenant had stored it.
            headers={k: v for k, v in given.headers.items() if k.lower() not in tenants.reserved_headers},
            fixed_headers=tenants.headers,
            data_alone=tenants.body == "data",
            rate_limit=given.rate_limit,
            timeout=given.timeout,
            format="standard",
            signature=tenants.signature,
            retry=tenants.retry,
            disable_after=tenants.disable_after,
            allow_networks=tenants.allow_networks,
            allow_http=tenants.allow_http,
            network=network,
        )


def why_unsent(disabled: str) -> str:
    """What a delivery says that failed because its endpoint is disabled."""
    if disabled == DISABLED_BY_HAND:
        return f"the endpoint was {disabled}"
    return f"the endpoint was disabled, as {disabled}"


def new_id(now: float) -> str:
    """It begins with the time, so that ids sort by age."""
    return f"ep_{int(now * 1000):015x}{secrets.randbits(68):017x}"


_t = tenant_endpoints.c
_COLUMNS = " ".join(StoredEndpoint.__struct_fields__)
_CHANGED = ("events", "sealed", "disabled", "fingerprint")
_REPLACE = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in _CHANGED)
_BY_ID = select(tenant_endpoints).where(among(_t.id, "ids"))
_BY_TENANT = select(tenant_endpoints).where(among(_t.tenant, "tenants")).order_by(_t.tenant, _t.id)
_RESEAL = (
    update(tenant_endpoints)
    .where(_t.id == bindparam("key"), _t.sealed == bindparam("old"))
    .values(sealed=bindparam("new"))
)
_READERS = text(
    """SELECT virtualtransaction FROM pg_locks
    WHERE relation = to_regclass('webhookd_tenant_endpoints') AND mode = 'AccessShareLock'
        AND pid != pg_backend_pid()
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
)
decode_events = msgspec.json.Decoder(tuple[str, ...]).decode


def by_id(connection: Connection, ids: Collection[str]) -> dict[str, StoredEndpoint]:
    rows = connection.execute(_BY_ID, {"ids": ids}).all() if ids else ()
    return {row.id: _stored(row) for row in rows}


def of(connection: Connection, tenants: Collection[str]) -> list[StoredEndpoint]:
    """Each tenant's endpoints, the oldest first."""
    rows = connection.execute(_BY_TENANT, {"tenants": tenants}).all() if tenants else ()
    return [_stored(row) for row in rows]


def exist(connection: Connection) -> bool:
    return connection.scalar(select(_t.id).order_by(_t.id).limit(1)) is not None


def after(connection: Connection, id: str, limit: int) -> list[StoredEndpoint]:
    """The endpoints of all tenants, a part at a time."""
    rows = connection.execute(select(tenant_endpoints).where(_t.id > id).order_by(_t.id).limit(limit))
    return [_stored(row) for row in rows.all()]


def readers(connection: Connection) -> set[str]:
    """The other open transactions that have read any tenant's endpoints. SQLite's writers take turns."""
    return set() if is_sqlite(connection) else set(connection.scalars(_READERS))


def lock_tenant(connection: Connection, tenant: str) -> None:
    """Keep others from adding to a tenant's endpoints, as any write transaction does on SQLite."""
    wait_for_tenant(connection, tenant)


def lock(connection: Connection, id: str) -> StoredEndpoint | None:
    """Take the endpoint's lock, and read it as it then is."""
    return by_id(connection, [id]).get(id) if endpoints.lock_known(connection, [id]) else None


def save(connection: Connection, moment: Moment, *changed: StoredEndpoint) -> None:
    """Store new or changed endpoints. Their failures are forgiven, and workers stop using the old ones."""
    saved = [msgspec.structs.replace(each, fingerprint=secrets.token_hex(8)) for each in changed]
    locked = endpoints.lock(connection, {each.id: each.tenant for each in saved})
    for each in saved:
        entries.put_in_force(connection, locked[each.id], each.for_queueing(), moment)
    endpoints.save(connection, locked.values(), moment.now)
    insert_rows(connection, tenant_endpoints, _COLUMNS, [_row(each) for each in saved], then=_REPLACE)


def reseal(connection: Connection, sealed: Sequence[tuple[StoredEndpoint, bytes]]) -> None:
    """Store definitions under another key. An endpoint that was changed since it was read is left alone."""
    rows = [{"key": each.id, "old": each.sealed, "new": new} for each, new in sealed]
    if rows:
        connection.execute(_RESEAL, rows)


def disable(connection: Connection, state: endpoints.EndpointState, reason: str) -> None:
    """The caller holds the endpoint's lock, and saves its `state`."""
    state.fingerprint, state.streak = secrets.token_hex(8), None
    theirs = update(tenant_endpoints).where(_t.id == state.name)
    connection.execute(theirs.values(disabled=reason, fingerprint=state.fingerprint))


def remove(connection: Connection, id: str, now: float) -> None:
    """Whatever is still in its queue, or joins it late, is cancelled by a worker's next sweep."""
    for state in endpoints.lock_known(connection, [id]).values():
        state.fingerprint = None
        endpoints.save(connection, [state], now)
    connection.execute(delete(tenant_endpoints).where(_t.id == id))


def _stored(row: Any) -> StoredEndpoint:
    id, tenant, created_at, events, sealed, disabled, fingerprint = row
    return StoredEndpoint(id, tenant, created_at, decode_events(events), bytes(sealed), disabled, fingerprint)


def _row(each: StoredEndpoint) -> tuple[Any, ...]:
    events = msgspec.json.encode(each.events).decode()
    return each.id, each.tenant, each.created_at, events, each.sealed, each.disabled, each.fingerprint
