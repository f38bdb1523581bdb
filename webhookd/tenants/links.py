"""Links to the portal. Each is a memo: only its hash is stored, and it expires and is erased as one.

A tenant's links cannot be told from its other memos, so revoking deletes none. It leaves a random mark in
another memo, and from then on only the links that were made with that mark work.
"""

import re
import secrets

from webhookd.errors import ConfigError
from webhookd.event import TenantId, check_tenant
from webhookd.instance import Instance
from webhookd.outbox import Connection, memos
from webhookd.tenants.fields import read_duration

# The prefix of the tenant's memos, by which the link's own is found, and then 192 random bits.
_TOKEN = re.compile(r"(?P<prefix>[0-9a-f]{32})[0-9a-f]{48}")
_LONGEST_DAYS = 30


def portal_link(instance: Instance, tenant: TenantId, expires_in: object = "1h") -> str:
    """Whoever has the link can manage this tenant's endpoints and read its log, until it expires."""
    tenant, lifetime = (
        check_tenant(tenant),
        read_duration("expires_in", expires_in, "1s", f"{_LONGEST_DAYS}d"),
    )
    if (public_url := instance.config.settings.public_url) is None:
        raise ConfigError(
            "a portal link needs the setting `public_url`: the address at which your customers reach "
            "`webhookd serve`, such as https://example.com/hooks"
        )
    prefix = memos.prefix(tenant)
    token = prefix + secrets.token_hex(24)

    def write(connection: Connection) -> None:
        now = instance.database.moment(connection).now
        marks = memos.recall(connection, [_mark_key(prefix)], now).values()
        memos.remember(connection, {_key(prefix, token): "\n".join([tenant, *marks])}, now, lifetime)

    instance.database.write(write)
    return f"{public_url}/portal/{token}"


def revoke_portal_links(instance: Instance, tenant: TenantId) -> None:
    mark = {_mark_key(memos.prefix(check_tenant(tenant))): secrets.token_hex(8)}
    database, lifetime = instance.database, (_LONGEST_DAYS + 1) * 86400.0  # It outlasts each link it ends.
    database.write(lambda c: memos.remember(c, mark, database.moment(c).now, lifetime))


def tenant_of_link(instance: Instance, token: str) -> str | None:
    """None if the link is unknown, expired or revoked, or its tenant was erased."""
    if not (match := _TOKEN.fullmatch(token)):
        return None
    key, mark_key = _key(match["prefix"], token), _mark_key(match["prefix"])

    def read(connection: Connection) -> str | None:
        found = memos.recall(connection, [key, mark_key], instance.database.moment(connection).now)
        tenant, _, mark = found.get(key, "").partition("\n")
        return tenant if tenant and found.get(mark_key, mark) == mark else None

    return instance.database.read(read)


def _key(prefix: str, token: str) -> str:
    return prefix + memos.key("portal link", token)


def _mark_key(prefix: str) -> str:
    return prefix + memos.key("portal links revoked", "")
