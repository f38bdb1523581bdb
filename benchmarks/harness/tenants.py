"""Outboxes whose endpoints belong to tenants."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.events import NAME, event
from benchmarks.harness import stores
from benchmarks.harness.outboxes import Box, configured
from benchmarks.harness.serving import TOKEN_ENV
from webhookd.instance import Instance
from webhookd.outbox import tenants
from webhookd.outbox.tenants import Definition, StoredEndpoint, new_id
from webhookd.signing import new_secret

# A tenant has one endpoint for each of these events.
KINDS = (NAME, "order.paid", "order.sent", "order.returned", "order.refunded")

_AT_ONCE = 1000
_SETTINGS = {
    "encryption_key_env": "KEY",
    "token_env": TOKEN_ENV,
    "public_url": "http://127.0.0.1",
    # The default gaps grow to hours, which would leave nothing to measure of dead endpoints.
    "tenants": {"allow_networks": ["127.0.0.0/8"], "allow_http": True, "retry": {"max_delay": "30s"}},
}


@contextlib.contextmanager
def with_tenants(database: str, url: str, count: int) -> Iterator[Box]:
    """That many tenants, and no endpoint in the config."""
    with configured(database, **_SETTINGS) as project:
        project.dotenv(KEY=new_secret())
        with Instance.open(project.config_path) as instance:
            box = Box(project, instance)
            add_endpoints(box, url, [(tenant(n), kind) for n in range(count) for kind in KINDS])
            stores.settle(box.store)
            yield box


def tenant(number: int) -> str:
    return f"tenant-{number}"


def event_for(owner: str, number: int, **shape: Any) -> dict[str, Any]:
    """As an application's events mostly are, it is in no session."""
    return event(number, **shape) | {"tenant": owner, "session_id": ""}


def add_endpoints(box: Box, url: str, wanted: Sequence[tuple[str, str]]) -> list[str]:
    """Store an endpoint for each tenant and event, as `create` does, but many in one transaction.

    Returns their ids.
    """
    database, cipher, now = box.instance.database, box.instance.intake.cipher, box.instance.clock.now()

    def stored(number: int, name: str, kind: str) -> StoredEndpoint:
        sealed = Definition(url=f"{url}/{number}", secret=new_secret()).seal(cipher)
        created_at = now - (len(wanted) - number) / 1000
        return StoredEndpoint(new_id(created_at), name, created_at, (kind,), sealed)

    ids = []
    for at in range(0, len(wanted), _AT_ONCE):
        some = [stored(at + n, *each) for n, each in enumerate(wanted[at : at + _AT_ONCE])]
        database.write(lambda c, some=some: tenants.save(c, database.moment(c), *some), brief=False)
        ids += [each.id for each in some]
    return ids
