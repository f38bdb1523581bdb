"""webhookd's own events. Each kind goes at most once a minute for an endpoint, across all workers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from webhookd.clock import iso
from webhookd.event import OWN_PREFIX, to_event
from webhookd.health.facts import EndpointFacts, Facts, gather
from webhookd.health.judge import Finding, about, condition, judge, judge_endpoint
from webhookd.instance import Instance
from webhookd.intake.accept import Intake
from webhookd.outbox import Connection, endpoints, memos
from webhookd.outbox.history import trouble
from webhookd.outbox.queue.leases import Notice
from webhookd.policy import Moment

_MINUTE = 60
_FULL_EVERY = 3600  # a full outbox stays full until somebody acts
_CHANGES = ("endpoint_down", "endpoint_up", "outbox_full", "unhealthy", "healthy")
_SERVICE = ""  # in place of an endpoint's name, for trouble that is no endpoint's


class _News(msgspec.Struct, frozen=True):
    event: str  # without its prefix
    endpoint: str
    extra: dict[str, Any]
    trouble: str | None = None  # the kind of finding that subscribers then know of

    @property
    def limit(self) -> str:
        """The key of the memo that keeps the next one back."""
        return memos.key(OWN_PREFIX + self.event, self.endpoint)


def notices(connection: Connection, intake: Intake, seen: Sequence[Notice], moment: Moment) -> None:
    """Call this in the transaction that made the notices, so that a crash cannot lose the event."""
    for each in seen:
        if each.kind == "disabled":
            extra = {"tenant": each.tenant, "reason": each.reason}
            _emit(connection, intake, _News("endpoint_disabled", each.endpoint, extra), moment)
        elif each.disables_at is not None:
            extra = {"tenant": each.tenant, "reason": each.reason, "disables_at": iso(each.disables_at)}
            _emit(connection, intake, _News("endpoint_failing", each.endpoint, extra), moment)
    seen = [each for each in seen if each.tenant is None]  # Any other trouble is the tenant's own.
    if seen and intake.subscribers(OWN_PREFIX + "delivery_failed"):
        for news in _loss_news(seen):
            _emit(connection, intake, news, moment)
    # An outage may begin and end between two checks, so a change of the breaker is told at once.
    changed = {each.endpoint for each in seen if each.kind in ("endpoint_down", "endpoint_up", "paused")}
    if changed and _has_subscriber(intake):
        for news in _breaker_news(connection, intake, changed, moment):
            _tell(connection, intake, news, moment)


def check(instance: Instance) -> None:
    """Tell subscribers what they have not heard yet. It only reads, unless there is something to tell."""
    intake, database = instance.intake, instance.database
    if not _has_subscriber(intake) or intake.cipher.problem:
        return
    # This is read first: if another worker tells something after it, the rate limit stops our repeat.
    told = database.read(lambda connection: trouble.told(connection, database.moment(connection).now))
    facts = gather(instance)
    if facts.write_error:
        return

    def look(connection: Connection) -> list[_News]:
        found = list(_all_news(connection, facts, told))
        too_soon = memos.recall(connection, [news.limit for news in found], facts.now)
        return [news for news in found if news.limit not in too_soon]

    def tell(connection: Connection) -> None:
        moment = database.moment(connection)
        for news in due:
            _tell(connection, intake, news, moment)

    if due := database.read(look):
        database.write(tell)
        instance.wake_workers()


def _loss_news(seen: Sequence[Notice]) -> Iterator[_News]:
    losses: dict[str, list[Notice]] = {}
    for notice in seen:
        if notice.kind in ("delivery_failed", "expired") and not (notice.event or "").startswith(OWN_PREFIX):
            losses.setdefault(notice.endpoint, []).append(notice)
    for name, (first, *rest) in losses.items():
        extra = {
            "reason": first.reason,
            "delivery_id": first.delivery_id,
            "event": first.event,
            "state": "expired" if first.kind == "expired" else "failed",
            "count": first.count + sum(notice.count for notice in rest),
        }
        yield _News("delivery_failed", name, extra)


def _breaker_news(
    connection: Connection, intake: Intake, names: Collection[str], moment: Moment
) -> Iterator[_News]:
    told, backlogs = trouble.told(connection, moment.now), trouble.backlogs(connection, names)
    for name, state in endpoints.states(connection, names).items():
        endpoint = EndpointFacts(intake.config.endpoints.get(name), state, moment.now, backlogs[name])
        yield from _endpoint_news(connection, endpoint, judge_endpoint(endpoint), told.get(name))


def _has_subscriber(intake: Intake) -> bool:
    return any(intake.subscribers(OWN_PREFIX + event) for event in _CHANGES)


def _all_news(connection: Connection, facts: Facts, told: Mapping[str, str]) -> Iterator[_News]:
    errors: dict[str, list[Finding]] = {}
    for finding in judge(facts):
        # The worker that runs this is alive, even if its first heartbeat is not yet written.
        if finding.level == "error" and finding.kind != "worker":
            errors.setdefault(finding.endpoint or _SERVICE, []).append(finding)

    names = sorted({*errors, *told} - {_SERVICE})
    states = endpoints.states(connection, names)
    for name in names:
        state = states.get(name) or endpoints.EndpointState(name)
        endpoint = facts.endpoints.get(name) or EndpointFacts(
            facts.config.endpoints.get(name), state, facts.now
        )
        yield from _endpoint_news(connection, endpoint, errors.get(name, []), told.get(name))

    if full := next(
        (f for name in (*names, _SERVICE) for f in errors.get(name, ()) if f.kind == "full"), None
    ):
        sizes = {"used_bytes": facts.used, "max_bytes": facts.config.settings.max_size}
        yield _News("outbox_full", full.endpoint or _SERVICE, {"reason": _reason(full), **sizes})

    ours = errors.get(_SERVICE, [])
    kinds = ",".join(sorted({finding.kind for finding in ours}))
    if kinds and kinds != told.get(_SERVICE):
        yield _News("unhealthy", _SERVICE, {"reason": "; ".join(map(_reason, ours))}, kinds)
    elif not kinds and _SERVICE in told:
        yield _News("healthy", _SERVICE, {"reason": "the trouble with the service itself is over"})


def _endpoint_news(
    connection: Connection, endpoint: EndpointFacts, findings: Sequence[Finding], told: str | None
) -> Iterator[_News]:
    name = endpoint.state.name
    errors = [each for each in findings if each.level == "error" and each.kind in ("config", "held", "down")]
    # Our own events, failing, must not cause more of themselves.
    if errors and not told and not trouble.has_only_own_events(connection, name):
        yield _News("endpoint_down", name, {"reason": _reason(errors[0])}, errors[0].kind)
    elif not errors and told and condition(endpoint) == "ok":
        reason = "it is answering again" if told == "down" else "its deliveries are no longer held"
        yield _News("endpoint_up", name, {"reason": reason})


def _reason(finding: Finding) -> str:
    return finding.message.removeprefix(about(finding.endpoint or _SERVICE))


def _tell(connection: Connection, intake: Intake, news: _News, moment: Moment) -> None:
    """A change that the rate limit keeps back stays untold, so the last word is always the true one."""
    if news.event == "outbox_full":
        _emit(connection, intake, news, moment, _FULL_EVERY)
    elif _emit(connection, intake, news, moment):
        trouble.note_told(connection, news.endpoint, news.trouble, moment.now)


def _emit(connection: Connection, intake: Intake, news: _News, moment: Moment, every: int = _MINUTE) -> bool:
    """False if it is too soon after the last."""
    name = OWN_PREFIX + news.event
    if intake.cipher.problem or not memos.claim(connection, {news.limit: ""}, moment.now, every):
        return False
    data = {
        "hook_event_name": name,
        "session_id": OWN_PREFIX + news.endpoint,  # keeps down and up in order
        "profile": intake.config.settings.instance,
        "extra": {"endpoint": news.endpoint or None, **news.extra},
    }
    if intake.subscribers(name):
        intake.accept(connection, [to_event(data, via="webhookd")], moment)
    return True
