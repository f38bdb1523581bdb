"""How an instance is doing: the judgement of health, with the figures that stand beside it."""

from collections import defaultdict
from datetime import datetime

import msgspec

from webhookd.config.model import is_endpoint_id
from webhookd.config.urls import show_url
from webhookd.health.facts import EndpointFacts, Facts, facts_of, gather
from webhookd.health.judge import Condition, Finding, Level, condition, judge, judge_endpoint, worst
from webhookd.instance import Instance
from webhookd.operations.delivery import utc
from webhookd.operations.endpoints import endpoints_of, find_endpoint
from webhookd.operations.log import Filter
from webhookd.outbox import Connection, endpoints, tenants
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.history import search, skips, tallies, trouble

MOST_TENANTS = 10  # that are listed as in trouble
_MOST_LOOKED_AT = 200  # of their endpoints, for each kind of trouble


class EndpointStatus(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    url: str | None  # without its secret parts; None once it has left the config
    format: str | None
    events: list[str]
    health: Condition
    level: Level  # of the worst finding about it
    reason: str | None  # for any health but `ok`
    waiting: str | None  # for the next batch, or for the end of quiet hours or of a timed pause
    waiting_until: datetime | None
    breaker_open: bool
    collecting: bool  # false while the outbox is nearly full and this endpoint is to blame
    pending: int
    held: int  # of those pending
    delivered: int  # in the last day, as is `failed`
    failed: int
    recent_failures: int  # failed in the last hour, and not replayed or dismissed
    unsent: int  # failed or expired at any time, and not replayed or dismissed
    oldest_pending_at: datetime | None
    next_attempt_at: datetime | None
    last_success_at: datetime | None
    paused_at: datetime | None = None  # while it is paused
    tenant: str | None = None

    @property
    def label(self) -> str:
        """One word for a list. An endpoint that answers is still not called ok while it has a finding."""
        if self.health != "ok":
            return self.health
        if self.level != "ok":
            return "failures" if self.unsent else self.level
        return "waiting" if self.waiting else "ok" if self.last_success_at else "untried"


class WorkerStatus(msgspec.Struct, frozen=True):
    host: str
    pid: int
    started_at: datetime | None
    seen_at: datetime | None


class SpoolStatus(msgspec.Struct, frozen=True):
    waiting: int
    set_aside: int
    dropped: int


class TenantInTrouble(msgspec.Struct, frozen=True):
    tenant: str
    health: Condition  # of its endpoint that is worst off
    reason: str
    pending: int  # at all of its endpoints, as is `unsent`
    unsent: int


class TenantsStatus(msgspec.Struct, frozen=True):
    """Of all tenants together."""

    pending: int
    in_trouble: list[TenantInTrouble] = []  # those whose receivers fail now come first
    more_in_trouble: bool = False


class Status(msgspec.Struct, frozen=True, omit_defaults=True):
    healthy: bool  # no finding is an error
    findings: list[Finding]
    instance: str
    database: str
    used_bytes: int
    max_bytes: int
    endpoints: list[EndpointStatus]  # in the config's order, and then those that left it in trouble
    workers: list[WorkerStatus]
    spool: SpoolStatus
    last_captured: dict[str, datetime | None]  # by way in
    tenants: TenantsStatus | None = None  # None if no tenant has an endpoint

    def trouble_first(self) -> list[EndpointStatus]:
        return sorted(self.endpoints, key=lambda row: ("error", "warning", "ok").index(row.level))


def status(instance: Instance, *, list_tenants: bool = False) -> Status:
    """With `list_tenants` it names those in trouble, which only a person needs."""
    facts = gather(instance)
    findings, settings = judge(facts), facts.config.settings

    def read(connection: Connection) -> Status:
        return Status(
            healthy=worst(findings) != "error",
            findings=findings,
            instance=settings.instance,
            database=instance.database.address,
            used_bytes=facts.used,
            max_bytes=settings.max_size,
            endpoints=_rows(connection, facts, findings),
            workers=[WorkerStatus(w.host, w.pid, utc(w.started_at), utc(w.seen_at)) for w in facts.workers],
            spool=SpoolStatus(facts.spool.waiting, len(facts.spool.set_aside), facts.spool.dropped),
            last_captured={via: utc(at) for via, at in skips.last_captures(connection).items()},
            tenants=_tenants(connection, facts.now, list_tenants) if facts.tenants else None,
        )

    return instance.database.read(read)


def of_endpoint(
    instance: Instance, name: str, tenant: str | None = None
) -> tuple[EndpointStatus, list[Finding]]:
    """One endpoint with the findings about it. Those name commands, so a tenant gets none."""
    if tenant is None and not is_endpoint_id(name):
        report = status(instance)
        for row in report.endpoints:
            if row.name == name:
                return row, [finding for finding in report.findings if finding.endpoint == name]
    facts = facts_of(instance, [find_endpoint(instance, name, tenant)])
    return _tenants_rows(instance, facts)[0], judge_endpoint(facts[0]) if tenant is None else []


def of_tenant(instance: Instance, tenant: str) -> list[EndpointStatus]:
    """The oldest first."""
    return _tenants_rows(instance, facts_of(instance, endpoints_of(instance, tenant)))


def has_backlog(instance: Instance) -> bool:
    """Whether any delivery is pending, held ones too."""
    return bool(instance.database.read(lambda c: search.find(c, Filter(state="pending"), 1)))


def _tenants(connection: Connection, now: float, list_them: bool) -> TenantsStatus:
    if not list_them:
        return TenantsStatus(trouble.tenants_pending(connection))
    ids = trouble.ailing_of_tenants(connection, now, _MOST_LOOKED_AT)
    stored, states = tenants.by_id(connection, ids), endpoints.states(connection, ids)
    worst_off: dict[str, tuple[Condition, str]] = {}
    for each in (stored[id] for id in ids if id in stored):
        if len(worst_off) > MOST_TENANTS:
            break
        state = states.get(each.id) or EndpointState(each.id, each.tenant)
        if each.tenant not in worst_off and (found := _ailment(connection, each, state, now)):
            worst_off[each.tenant] = found
    listed = []
    for tenant, (health, reason) in list(worst_off.items())[:MOST_TENANTS]:
        names = [each.id for each in tenants.of(connection, [tenant])]
        unsent = sum(each.total for each in trouble.unsent(connection, now, names).values())
        listed.append(
            TenantInTrouble(tenant, health, reason, search.count_pending(connection, names), unsent)
        )
    return TenantsStatus(trouble.tenants_pending(connection), listed, len(worst_off) > MOST_TENANTS)


def _ailment(
    connection: Connection, stored: tenants.StoredEndpoint, state: EndpointState, now: float
) -> tuple[Condition, str] | None:
    if stored.disabled:  # A tenant that disabled its endpoint misses events by its own choice.
        return None if stored.disabled == tenants.DISABLED_BY_HAND else ("disabled", stored.disabled)
    health = condition(EndpointFacts(stored.for_queueing(), state, now))
    reason = state.last_error if health in ("failing", "down") else trouble.last_loss(connection, stored.id)
    return (health, reason) if reason else None


def _tenants_rows(instance: Instance, facts: list[EndpointFacts]) -> list[EndpointStatus]:
    names, hour = [each.state.name for each in facts], tallies.hour_of(instance.clock.now())
    day = instance.database.read(lambda connection: tallies.between(connection, hour - 23, hour, names))
    return [_row(each, worst(judge_endpoint(each)), day.get(each.state.name, {})) for each in facts]


def _rows(connection: Connection, facts: Facts, findings: list[Finding]) -> list[EndpointStatus]:
    entries, hour = facts.config.endpoints, tallies.hour_of(facts.now)
    states, day = endpoints.states(connection, entries), tallies.between(connection, hour - 23, hour)
    about = defaultdict(list)
    for finding in findings:
        about[finding.endpoint].append(finding)
    rows = []
    for name in dict.fromkeys([*entries, *(name for name in facts.endpoints if name in about)]):
        well = EndpointFacts(entries.get(name), states.get(name) or EndpointState(name), facts.now)
        rows.append(_row(facts.endpoints.get(name, well), worst(about[name]), day.get(name, {})))
    return rows


def _row(endpoint: EndpointFacts, level: Level, hours: dict[int, dict[str, float]]) -> EndpointStatus:
    entry, state, backlog, wait = endpoint.entry, endpoint.state, endpoint.backlog, endpoint.wait
    health, next_at = condition(endpoint), None
    if backlog.first_due is not None and not endpoint.hold:
        next_at = max(state.claimable_at(backlog.first_due), wait.until if wait else endpoint.now)
    reason = endpoint.hold or (state.paused if health == "paused" else state.last_error)
    return EndpointStatus(
        name=state.name,
        url=show_url(entry.url) if entry else None,
        format=entry.format if entry else None,
        events=list(entry.events) if entry else [],
        health=health,
        level=level,
        reason=None if health == "ok" else reason,
        waiting=wait.reason if wait else None,
        waiting_until=utc(wait.until if wait else None),
        breaker_open=state.health.down,
        collecting=endpoint.collecting,
        pending=backlog.pending,
        held=endpoint.held,
        delivered=tallies.delivered(hours.values()),
        failed=int(sum(hour.get("ended:failed", 0) for hour in hours.values())),
        recent_failures=endpoint.unsent.recently_failed,
        unsent=endpoint.unsent.total,
        oldest_pending_at=utc(backlog.oldest_at),
        next_attempt_at=utc(next_at),
        last_success_at=utc(state.last_success_at),
        paused_at=utc(state.paused_at if state.is_paused(endpoint.now) else None),
        tenant=entry.tenant if entry else None,
    )
