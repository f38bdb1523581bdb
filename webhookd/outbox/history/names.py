"""The names of the events that tenants have had lately, whether or not an endpoint took them."""

from collections import Counter

from sqlalchemy import Connection, select

from webhookd.outbox.schema import deliveries, skips

_ROWS = 2000  # of each kind, so that the cost does not grow with the log
_MOST = 200
# A name may say something about its tenant, as `project.apollo.done` does. One that this many had does not.
_COMMON_FROM = 3


def seen_lately(connection: Connection, tenant: str) -> list[str]:
    """The tenant's own, and those that are common to tenants, in alphabetical order."""
    d, s = deliveries.c, skips.c
    newest = select(d.event, d.tenant).order_by(d.seq.desc())
    queries = newest, newest.where(d.tenant == tenant), select(s.event, s.tenant).order_by(s.seq.desc())
    seen: set[tuple[str, str]] = set()
    for query in queries:
        rows = query.limit(_ROWS).subquery()
        found = connection.execute(select(rows).where(rows.c.tenant.is_not(None)).distinct())
        seen.update((name, owner) for name, owner in found)
    own = sorted(name for name, owner in seen if owner == tenant)
    common = sorted(
        name for name, count in Counter(name for name, _ in seen).items() if count >= _COMMON_FROM
    )
    return sorted(list(dict.fromkeys(common + own))[:_MOST])
