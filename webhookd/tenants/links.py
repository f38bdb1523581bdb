"""Links to the portal. Each is a memo: only its hash is stored, and it expires and is erased as one."""

import re
import secrets

from webhookd.errors import ConfigError
from webhookd.event import TenantId, check_tenant
from webhookd.instance import Instance
from webhookd.outbox import Connection, memos
from webhookd.tenants.fields import read_duration

# The prefix of the tenant's memos, by which the link's own is found, and then 192 random bits.
_TOKEN = re.compile(r"(?P<prefix>[0-9a-f]{32})[0-9a-f]{48}")


def portal_link(instance: Instance, tenant: TenantId, expires_in: object = "1h") -> str:
    """Whoever has the link can manage this tenant's endpoints and read its log, until it expires."""
    tenant, lifetime = check_tenant(tenant), read_duration("expires_in", expires_in, "1s", "30d")
    if (public_url := instance.config.settings.public_url) is None:
        raise ConfigError(
            "a portal link needs the setting `public_url`: the address at which your customers reach "
            "`webhookd serve`, such as https://example.com/hooks"
        )
    prefix = memos.prefix(tenant)
    token = prefix + secrets.token_hex(24)

    def write(connection: Connection) -> None:
        now = instance.database.moment(connection).now
        memos.remember(connection, {_key(prefix, token): tenant}, now, lifetime)

    instance.database.write(write)
    return f"{public_url}/portal/{token}"


def tenant_of_link(instance: Instance, token: str) -> str | None:
    """None if the link is unknown or has expired, or its tenant was erased."""
    if not (match := _TOKEN.fullmatch(token)):
        return None
    key = _key(match["prefix"], token)

    def read(connection: Connection) -> str | None:
        return memos.recall(connection, [key], instance.database.moment(connection).now).get(key)

    return instance.database.read(read)


def _key(prefix: str, token: str) -> str:
    return prefix + memos.key("portal link", token)
