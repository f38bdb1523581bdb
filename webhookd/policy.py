"""What follows an attempt, for its delivery and for its endpoint. Values in, values out."""

from datetime import datetime, time, timedelta, tzinfo
from typing import Literal

import msgspec
from msgspec.structs import replace

from webhookd.clock import span
from webhookd.config.model import Endpoint
from webhookd.outcome import Outcome, Result

BREAKER_FAILURES = 5
LONGEST_PROBE_GAP = 30.0  # for the operator's endpoints; a tenant's goes up to `retry.max_delay`
RATE_MARGIN = 0.95  # network jitter bunches evenly spaced requests, and receivers count arrivals
MANY_FAILURES = 10  # A tenant's endpoint is not disabled on fewer.
_BURST = 1 / 30  # Failures within this part of `disable_after` count as one.
MANY_REFUSED = 50  # A tenant's receiver that refuses so many events in a row is taken to refuse all.
_HOUR, _DAY = 3600.0, 86400.0


class Moment(msgspec.Struct, frozen=True):
    """A point in time on two clocks. `awake` stands still while no worker runs."""

    now: float
    awake: float


class Health(msgspec.Struct, frozen=True):
    """An endpoint's run of failures. All defaults means that it is well."""

    failures: int = 0
    suspects: tuple[int, ...] = ()  # the deliveries already counted in `failures`
    failing_since: float | None = None
    down_awake: float | None = None  # when the breaker opened; None while it is closed
    probes: int = 0
    probe_at: float = 0.0
    untried: bool = False  # its failures were forgiven, and no attempt has been made since

    @property
    def down(self) -> bool:
        return self.down_awake is not None


class Streak(msgspec.Struct, frozen=True):
    """The time in which a tenant's endpoint has had nothing but failures, on the `awake` clock."""

    began: float
    last: float  # when the latest of `failures` came
    failures: int = 1
    refused: int = 0  # how many events its receiver has refused
    warnings: int = 0


class Trouble(msgspec.Struct, frozen=True):
    """A pending delivery's run of failures."""

    tries: int = 0
    failed_at: float | None = None
    failing_awake: float | None = None
    blocking_since: float | None = None  # since when the fault has been its own, not the endpoint's


class Retry(msgspec.Struct, frozen=True):
    trouble: Trouble
    due_at: float
    # What becomes of its lane: it waits, its next in line is tried once, or all of it goes ahead.
    order: Literal["wait", "probe", "step aside"] = "wait"


class GiveUp(msgspec.Struct, frozen=True):
    reason: str


def blame(result: Result, trouble: Trouble, last_success_at: float | None) -> Result:
    """Settle a 502, 503 or 504: the delivery's own fault if others got through while it failed."""
    if result is not Result.UNAVAILABLE:
        return result
    since = trouble.blocking_since or trouble.failed_at
    others_succeed = since is not None and last_success_at is not None and last_success_at >= since
    return Result.ERROR if others_succeed else Result.DOWN


def next_step(
    endpoint: Endpoint,
    outcome: Outcome,
    trouble: Trouble,
    moment: Moment,
    *,
    down: bool,
    chance: float,
    success_before: float | None = None,
) -> Retry | GiveUp:
    """Decide a delivery's fate after an attempt that did not succeed.

    `chance` is random, from 0 to 1. `success_before` is when another succeeded, just before this attempt.
    """
    if outcome.result is Result.REJECTED:
        return GiveUp(outcome.detail)
    if outcome.result is Result.GONE:
        return Retry(trouble, moment.now)

    tries = trouble.tries + 1
    failing_awake = moment.awake if trouble.failing_awake is None else trouble.failing_awake
    if endpoint.retry.max_attempts is not None and tries >= endpoint.retry.max_attempts:
        return GiveUp(f"gave up after {tries} attempt{'s' * (tries != 1)}: {outcome.detail}")
    if moment.awake - failing_awake >= endpoint.retry.give_up_after:
        return GiveUp(f"gave up after {span(endpoint.retry.give_up_after)}: {outcome.detail}")

    if down:
        due_at = moment.now  # the breaker sets the pace; the back of the line makes probes take turns
    elif outcome.retry_after:
        due_at = moment.now + outcome.retry_after
    else:
        # Probes add tries faster than doubling would, so the wait is also bound by how long it has failed.
        failing_for = max(moment.awake - failing_awake, moment.now - (trouble.failed_at or moment.now))
        longest = min(endpoint.retry.max_delay, 2 * (failing_for + endpoint.retry.first_delay))
        due_at = moment.now + backoff(endpoint.retry.first_delay, longest, tries, chance)

    if outcome.result is not Result.ERROR:
        return Retry(Trouble(tries, moment.now, failing_awake), due_at)
    blocking_since = trouble.blocking_since or moment.now
    trouble = Trouble(tries, moment.now, failing_awake, blocking_since)
    patience_ends = blocking_since + endpoint.order_timeout
    if moment.now < patience_ends:
        return Retry(trouble, min(due_at, patience_ends))
    # An outage looks just like a bad event, until something else gets through and this one still fails.
    others_succeed = success_before is not None and success_before >= patience_ends
    return Retry(trouble, due_at, "step aside" if others_succeed else "probe")


def recent(endpoint: Endpoint, success_at: float | None, started_at: float) -> float | None:
    """The time of a success, if it says that the endpoint was well when an attempt started."""
    return success_at if success_at and started_at - success_at <= max(endpoint.order_timeout, 1) else None


def blocks_too_long(endpoint: Endpoint, trouble: Trouble, now: float) -> bool:
    return trouble.blocking_since is not None and now >= trouble.blocking_since + endpoint.order_timeout


def after_failure(
    endpoint: Endpoint, health: Health, result: Result, delivery: int, moment: Moment, *, probe: bool
) -> Health:
    """Count a DOWN or ERROR result against the endpoint."""
    if health.down:
        # Attempts that were in flight when the breaker opened say nothing new.
        return _next_probe(endpoint, health, moment) if probe else health
    if result is Result.ERROR and delivery in health.suspects:
        return health
    health = Health(health.failures + 1, (*health.suspects, delivery), health.failing_since or moment.now)
    if health.failures < BREAKER_FAILURES:
        return health
    return _next_probe(endpoint, replace(health, down_awake=moment.awake), moment)


def longer_streak(endpoint: Endpoint, streak: Streak | None, awake: float, *, refused: bool) -> Streak:
    """Count a failure of a tenant's endpoint. `refused` is true for the first refusal of an event."""
    if streak is None or _has_lapsed(endpoint, streak, awake):
        streak = Streak(awake, awake)
    elif awake - streak.last >= _BURST * endpoint.disable_after:
        streak = replace(streak, last=awake, failures=streak.failures + 1)
    return replace(streak, refused=streak.refused + refused)


def disabling_verdict(
    endpoint: Endpoint, streak: Streak | None, awake: float
) -> Literal["warn", "disable"] | None:
    """What is due for a tenant's endpoint that only fails."""
    if streak is None or _has_lapsed(endpoint, streak, awake):
        return None
    if streak.warnings < warnings_due(endpoint, streak, awake):
        return "warn"
    is_over = awake - streak.began >= endpoint.disable_after and streak.failures >= MANY_FAILURES
    return "disable" if is_over else None


def warnings_due(endpoint: Endpoint, streak: Streak, awake: float) -> int:
    """One after an hour, and one a day before it is disabled. A short `disable_after` has only the first."""
    first = min(_HOUR, endpoint.disable_after / 2)
    return sum(awake - streak.began >= at for at in {first, max(first, endpoint.disable_after - _DAY)})


def _has_lapsed(endpoint: Endpoint, streak: Streak, awake: float) -> bool:
    """Nothing was tried for so long that the endpoint may have been well meanwhile."""
    return awake - streak.last > max(endpoint.disable_after / 2, 2 * endpoint.retry.max_delay)


def backoff(first: float, longest: float, tries: int, chance: float) -> float:
    """Double from `first` up to `longest`, less up to a quarter so that retries do not move as a herd."""
    return min(first * 2.0 ** min(tries - 1, 60), longest) * (1 - chance / 4)


def spacing(endpoint: Endpoint) -> float:
    """The least time between the starts of two attempts."""
    return 1 / (endpoint.rate_limit * RATE_MARGIN) if endpoint.rate_limit else 0.0


def quiet_until(endpoint: Endpoint, now: float) -> float | None:
    """When the endpoint's quiet hours end, if `now` is within them."""
    if (hours := endpoint.quiet_hours) is None:
        return None
    start, end = (next_time_of_day(at, hours.tz, now) for at in (hours.start, hours.end))
    # A start that the clocks skip comes an hour later, which may be after that day's end.
    same_day = datetime.fromtimestamp(start, hours.tz).date() == datetime.fromtimestamp(end, hours.tz).date()
    return end if end < start and not (same_day and hours.start < hours.end) else None


def next_time_of_day(at: time, zone: tzinfo | None, after: float) -> float:
    """The first moment past `after` at which clocks in `zone` show `at`."""
    today = datetime.fromtimestamp(after, zone).date()
    moments = (datetime.combine(today + timedelta(days), at, zone).timestamp() for days in range(3))
    return next(moment for moment in moments if moment > after)


def _next_probe(endpoint: Endpoint, health: Health, moment: Moment) -> Health:
    longest = endpoint.retry.max_delay
    if endpoint.tenant is None:
        longest = min(LONGEST_PROBE_GAP, longest)
    gap = backoff(endpoint.retry.first_delay, longest, health.probes + 1, chance=0)
    return replace(health, probes=health.probes + 1, probe_at=moment.now + gap)
