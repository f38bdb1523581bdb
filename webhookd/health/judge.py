"""From facts to findings. Nothing here reads a clock, a file or the database."""

import math
import shlex
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from webhookd.clock import span
from webhookd.config.units import show_size
from webhookd.health.facts import RECENT, EndpointFacts, Facts
from webhookd.outbox import capacity
from webhookd.outbox.endpoints import PAUSED_BY_HAND

STUCK = 300.0  # seconds; a shorter run of failures is what retries are for
_SPOOL_STUCK = 60.0
_DAY = 86400.0
_LITTLE_ROOM = 100 * 1024**2
_NO_ROOM = 1024**2
# From here on, pruning no longer keeps the size down.
_NEARLY_FULL = (capacity.PRUNE_FROM + capacity.STOP_COLLECTING_FROM) / 2

Level = Literal["ok", "warning", "error"]
Kind = Literal["config", "storage", "worker", "spool", "full", "down", "held", "slow", "unsent"]
Condition = Literal["ok", "unknown", "failing", "down", "paused", "disabled", "misconfigured", "removed"]


class Finding(msgspec.Struct, frozen=True):
    level: Level
    message: str  # it names the endpoint too
    kind: Kind = "config"
    endpoint: str | None = None


def judge(facts: Facts) -> list[Finding]:
    """All that is not well, errors first."""
    found = [*_config(facts), *_storage(facts), *_workers(facts), *_spool(facts), *_tenants(facts)]
    found += [finding for endpoint in facts.endpoints.values() for finding in judge_endpoint(endpoint)]
    return sorted(found, key=lambda finding: finding.level != "error")


def worst(findings: Iterable[Finding]) -> Level:
    levels = {finding.level for finding in findings}
    return "error" if "error" in levels else "warning" if "warning" in levels else "ok"


def condition(endpoint: EndpointFacts) -> Condition:
    entry, state = endpoint.entry, endpoint.state
    if entry is None:
        return "removed"
    if entry.tenant and entry.enabled and entry.problem:
        return "unknown"  # The key is missing, which is not the tenant's doing.
    if entry.hold:
        return "misconfigured" if entry.enabled else "disabled"
    if state.is_paused(endpoint.now):
        return "paused"
    if state.health.down:
        return "down"
    if state.health.failures or state.streak:
        return "failing"
    return "unknown" if state.health.untried else "ok"


def judge_endpoint(endpoint: EndpointFacts) -> list[Finding]:
    found = [*_held(endpoint), *_receiver(endpoint), *_unsent(endpoint)]
    if not endpoint.collecting:
        message = "not collecting new events: the outbox is near max_size, and this backlog is the largest"
        found.append(("error", "full", message))
    name = endpoint.state.name
    return [Finding(level, about(name) + message, kind, name) for level, kind, message in found]


def about(name: str) -> str:
    """How a message about an endpoint begins."""
    return f'endpoint "{name}": '


def _held(endpoint: EndpointFacts) -> Iterator[tuple[Level, Kind, str]]:
    state, held, now_is = endpoint.state, f"{endpoint.held:,} held", condition(endpoint)
    by_hand = state.paused == PAUSED_BY_HAND and state.is_paused(endpoint.now)
    if now_is == "removed" and by_hand:
        message = "it left the config while paused, and a pause does not follow a new name"
        yield "warning", "held", f"{message}; clear this with `webhookd resume {shlex.quote(state.name)}`"
    if now_is == "paused" and endpoint.hold:
        yield "warning" if by_hand else "error", "held", f"{held}: {endpoint.hold}"
    elif not endpoint.held:
        return
    elif now_is == "misconfigured":
        yield "error", "held", f"{held} until its entry is fixed"
    elif endpoint.hold:
        yield "warning" if now_is == "disabled" else "error", "held", f"{held}: {endpoint.hold}"
    else:
        yield "error", "held", f"{held}, since the config lacks the key that they were encrypted with"


def _receiver(endpoint: EndpointFacts) -> Iterator[tuple[Level, Kind, str]]:
    state, backlog, now_is = endpoint.state, endpoint.backlog, condition(endpoint)
    age = math.ceil(endpoint.now - backlog.waiting_since) if backlog.waiting_since else 0
    waiting = f"{backlog.pending:,} waiting for up to {span(age)}" if age > 0 else "nothing waiting"
    if now_is in ("failing", "down"):
        failing_for = endpoint.now - (state.health.failing_since or endpoint.now)
        stuck = now_is == "down" or min(age, failing_for) > STUCK
        yield "error" if stuck else "warning", "down", f"{now_is}, with {waiting}: {state.last_error}"
    elif now_is == "paused" and state.paused == PAUSED_BY_HAND and state.health.failures:
        # Whoever paused it knows, so this raises no alarm. But it must not look mended.
        was = "down" if state.health.down else "failing"
        left = f" for {span(math.ceil(state.paused_until - endpoint.now))}" if state.paused_until else ""
        yield "warning", "down", f"{was}, and paused{left}, with {waiting}: {state.last_error}"
    elif now_is == "unknown" and not endpoint.hold:
        yield "warning", "down", f"unknown until it is tried again; its last error was: {state.last_error}"
    elif now_is == "ok" and age > STUCK and not endpoint.wait and endpoint.held < backlog.pending:
        # Others get through, or a rate limit is slow: worth knowing, but it is moving.
        yield "warning", "slow", waiting


def _unsent(endpoint: EndpointFacts) -> Iterator[tuple[Level, Kind, str]]:
    unsent, quoted = endpoint.unsent, shlex.quote(endpoint.state.name)
    see = f"see `webhookd deliveries --endpoint {quoted} --state failed --state expired`"
    recent = {"failed": unsent.recently_failed, "expired": unsent.recently_expired}
    if counts := " and ".join(f"{count:,} {state}" for state, count in recent.items() if count):
        yield "error", "unsent", f"{counts} in the last hour; {see}"
    elif unsent.total:
        yield "warning", "unsent", f"{unsent.total:,} failed or expired, and not replayed or dismissed; {see}"


def _config(facts: Facts) -> Iterator[Finding]:
    if not facts.tenants and all(entry.hold for entry in facts.config.endpoints.values()):
        # A new application has none until its first customer adds one.
        level: Level = "warning" if facts.config.in_code and not facts.config.endpoints else "error"
        yield Finding(level, f"{facts.config.place} has no endpoint that is ready, so nothing is sent")
    for problem in facts.problems:
        yield Finding(problem.level, problem.message, "config", problem.endpoint)
    if facts.not_redacted and (age := facts.now - facts.not_redacted[0]) < _DAY:
        message = f"an event was skipped {span(math.ceil(age))} ago: {facts.not_redacted[1]}"
        yield Finding("error" if age < RECENT else "warning", message)


def _storage(facts: Facts) -> Iterator[Finding]:
    if facts.write_error:
        yield Finding("error", facts.write_error, "storage")
    for message in facts.storage_warnings:
        yield Finding("warning", message, "storage")
    if (folder := facts.read_only_folder) and not facts.config.in_code:  # An application has no spool.
        yield Finding(
            "error", f"{folder} is read-only, so no event can be captured; make it writable", "storage"
        )
    if (free := facts.free_bytes) is not None and free < _LITTLE_ROOM:
        message = f"the disk of {facts.config.state_dir} is nearly full, with {show_size(free)} free"
        yield Finding("error" if free < _NO_ROOM else "warning", message, "storage")
    if facts.used > _NEARLY_FULL * (max_size := facts.config.settings.max_size):
        message = f"the outbox holds {show_size(facts.used)} of its max_size, {show_size(max_size)}"
        yield Finding("warning", f"{message}; deliver or cancel a backlog, or raise max_size", "full")


def _workers(facts: Facts) -> Iterator[Finding]:
    waiting = facts.spool.waiting + sum(each.backlog.pending - each.held for each in facts.endpoints.values())
    what = [f"{waiting:,}"] if waiting else []
    if facts.tenants and facts.tenants.unattended:
        what.append("tenants' deliveries")
    # A worker that cannot write its heartbeat looks dead, and starting another would not help.
    if what and not facts.workers and not facts.write_error:
        message = f"no worker is running, with {' and '.join(what)} waiting"
        yield Finding("error", f"{message}; start one with {facts.config.worker_command}", "worker")


def _tenants(facts: Facts) -> Iterator[Finding]:
    """These name no endpoint, so that tenants add no series to the metrics."""
    if not (tenants := facts.tenants):
        return
    if tenants.unreadable:
        yield Finding("error", tenants.unreadable)
    if tenants.not_collecting:
        stopped = f"{tenants.not_collecting:,} of tenants' endpoints stopped collecting new events"
        advice = "see `webhookd deliveries --state pending`, or raise max_size"
        yield Finding("error", f"the outbox is near max_size, so {stopped}; {advice}", "full")


def _spool(facts: Facts) -> Iterator[Finding]:
    folder, now = facts.spool, facts.spool_now
    if facts.workers and folder.oldest_at and now - folder.oldest_at > _SPOOL_STUCK:
        age = span(now - folder.oldest_at)
        message = f"the spool is stuck: {_count(folder.waiting, 'event')} in it, the oldest for {age}"
        yield Finding("error", f"{message}; see the worker's log", "spool")
    if folder.set_aside:
        where, reason = facts.config.spool_dir / "aside", folder.set_aside[-1][1]
        message = f"{_count(len(folder.set_aside), 'unreadable file')} set aside in {where}: {reason}"
        yield Finding("warning", f"{message}; such files are not redacted, and are kept for 7 days", "spool")
    if folder.dropped:
        recent = now - (folder.dropped_at or now) < RECENT
        message = f"the spool could not take {_count(folder.dropped, 'event')}: {folder.drop_reason}"
        yield Finding("error" if recent else "warning", message, "spool")


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"
