"""Recording what a worker did: the attempt log, each delivery's next step, and the endpoint's health."""

import random
from collections.abc import Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from webhookd import policy
from webhookd.clock import span
from webhookd.config.model import Endpoint
from webhookd.event import PROMPT_EVENTS
from webhookd.outbox import capacity, tenants
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.history import tallies
from webhookd.outbox.queue import order
from webhookd.outbox.queue.changes import Changes
from webhookd.outbox.queue.choice import new_batch_id
from webhookd.outbox.queue.leases import (
    Attempt,
    Kind,
    Leased,
    Notice,
    NotSent,
    Past,
    Report,
)
from webhookd.outbox.schema import (
    BLOCKED,
    HELD,
    READY,
    State,
)
from webhookd.outcome import Outcome, Result
from webhookd.policy import Health, Moment, Trouble

_NOTICES: dict[str, Kind] = {"failed": "delivery_failed", "held": "held", "expired": "expired"}
_SLOW = 0.25  # In an endpoint's pace anything slower counts as this, so that one timeout is soon forgotten.
_PACE_REMEMBERS = 20  # requests


def record(changes: Changes, state: EndpointState, reports: Sequence[Report]) -> None:
    """The fence: a report counts only for the deliveries that are still in the lease that it came from."""
    leased = {each.token: {seq for seqs in each.lanes.values() for seq in seqs} for each in state.leases}
    valid: list[Report] = []
    for report in reports:
        seqs = leased.get(report.deliveries[0].terms.token, ())
        if kept := [delivery for delivery in report.deliveries if delivery.seq in seqs]:
            valid.append(report if len(kept) == len(report.deliveries) else replace(report, deliveries=kept))
    done = {delivery.seq for report in valid for delivery in report.deliveries}
    state.release(done)
    _Recorder(changes, state).record(valid)
    for seq in state.cancelled.keys() & done:
        del state.cancelled[seq]


class _Recorder:
    """Turns one endpoint's reports into changes to its deliveries and to its state."""

    def __init__(self, changes: Changes, state: EndpointState) -> None:
        self._changes, self._state, self._moment = changes, state, changes.moment
        self._gone = False  # A tenant's endpoint has answered 410.

    def record(self, reports: Sequence[Report]) -> None:
        state, changes, name = self._state, self._changes, self._state.name
        made = [report for report in reports if type(report) is Attempt]
        changes.lanes |= {(name, report.deliveries[0].lane) for report in reports}
        delivered = []
        for report in reports:
            if isinstance(report, NotSent):
                self._not_sent(report)
            elif report.outcome.result is Result.DELIVERED:
                delivered.append(report)
                # Until anything has failed, only the last success of a commit changes the state.
                if state.last_error or report.deliveries[0].past.attempts or report.deliveries[0].past.probe:
                    self._succeed(report.deliveries[0])
            elif self._says_nothing(report):
                self._try_again(report)
            else:
                self._fail(report)
        if delivered:
            self._deliver(delivered)
        if made:
            self._log(made)
        if current := [each for each in reports if not state.outdates(each.deliveries[0].terms.endpoint)]:
            self._set_pace(current)
        if self._gone:
            changes.notices.append(_disable(changes.connection, state, "it answered 410 Gone"))
        elif current and state.streak:
            endpoint = current[0].deliveries[0].terms.endpoint
            changes.notices += warn_or_disable(changes.connection, endpoint, state, self._moment)

    def _says_nothing(self, attempt: Attempt) -> bool:
        """An answer to an entry that has been replaced since is no fault of the delivery or the endpoint.

        But a refusal in a lane stands, since those behind it may have gone already.
        """
        first = attempt.deliveries[0]
        overtaken = first.lane is not None and attempt.outcome.result is Result.REJECTED
        outdated = self._state.outdates(first.terms.endpoint) and not overtaken
        return outdated or attempt.split or attempt.outcome.result is Result.UNKNOWN

    def _log(self, made: list[Attempt]) -> None:
        """One attempt for each member of a batch."""
        now, changes, delivered = self._moment.now, self._changes, Result.DELIVERED
        rows = [
            (
                d.seq,
                d.past.attempts + 1,
                a.started_at,
                a.duration,
                o.result,
                o.status,
                o.detail or None,
                a.response,
                d.batch,
                a.url,
                now if o.result is delivered else None,
            )
            for a in made
            for o in (a.outcome,)
            for d in a.deliveries
        ]
        changes.attempts += rows
        counts = changes.counts[self._state.name]
        results = [row[4] for row in rows]
        for result in set(results):
            counts[f"attempt:{result}"] += results.count(result)
        if self._state.tenant is None:
            waits = [
                max(a.started_at + a.duration - d.queued_at, 0)
                for a in made
                if a.outcome.result is delivered
                for d in a.deliveries
            ]
            durations = tallies.histogram("duration", [attempt.duration for attempt in made])
            changes.totals[self._state.name] = durations | tallies.histogram("latency", waits)

    def _deliver(self, made: list[Attempt]) -> None:
        state, changes = self._state, self._changes
        sent = [delivery for attempt in made for delivery in attempt.deliveries]
        changes.removed += [delivery.seq for delivery in sent]
        changes.in_side_tables += [d.seq for d in sent if d.message.name in PROMPT_EVENTS]
        changes.moving[state.name].update([delivery.lane for delivery in sent])
        changes.counts[state.name]["ended:delivered"] += len(sent)
        state.backlog -= sum([delivery.size for delivery in sent]) + len(sent) * capacity.ROW_BYTES
        state.last_success_at = self._moment.now
        if not state.last_error:
            state.health = Health()

    def _succeed(self, first: Leased) -> None:
        state, now = self._state, self._moment.now
        if first.past.probe:
            self._changes.probe_succeeded.add((state.name, first.lane))
        if state.outdates(first.terms.endpoint):
            return
        state.last_success_at, state.streak, self._gone = now, None, False
        if state.health.failures or state.health.untried:
            self._close_breaker(first)
        # It seemed to be at fault, and has got through after all. So that was an outage.
        if policy.blocks_too_long(first.terms.endpoint, self._trouble(first), now):
            state.excused_at = now

    def _trouble(self, delivery: Leased) -> Trouble:
        """Its run of failures, less those in an outage that is over, or before an edit or a resume."""
        trouble, state = delivery.past.trouble, self._state
        if trouble.blocking_since is not None and trouble.blocking_since < state.excused_at:
            trouble = replace(trouble, blocking_since=None)
        if trouble.failing_awake is not None and trouble.failing_awake < state.afresh_awake:
            trouble = replace(trouble, failing_awake=None)
        return trouble

    def _try_again(self, attempt: Attempt) -> None:
        """The deliveries go back with no failure counted."""
        for delivery in attempt.deliveries:
            self._hand_back(delivery, _after(delivery.past, attempt.outcome))
        self._split(attempt)

    def _fail(self, attempt: Attempt) -> None:
        first, state = attempt.deliveries[0], self._state
        endpoint, trouble = first.terms.endpoint, self._trouble(first)
        outcome = replace(
            attempt.outcome, result=policy.blame(attempt.outcome.result, trouble, state.last_success_at)
        )
        self._count_failure(endpoint, outcome, first)
        step = policy.next_step(
            endpoint,
            outcome,
            trouble,
            self._moment,
            down=state.health.down,
            chance=random.random(),
            success_before=policy.recent(endpoint, first.terms.last_success_at, attempt.started_at),
        )
        left = [delivery for delivery in attempt.deliveries if not self._was_cancelled(delivery)]
        if isinstance(step, policy.GiveUp):
            self._end(left, "failed", step.reason)
        elif left:
            self._retry(left, outcome, step)

    def _retry(self, members: list[Leased], outcome: Outcome, step: policy.Retry) -> None:
        first, trouble, changes = members[0], step.trouble, self._changes
        lane, seqs = first.lane, [delivery.seq for delivery in members]
        goes_back = first.past.probe and lane is not None
        if goes_back:
            trouble = replace(trouble, blocking_since=None)  # It goes back in line, where it blocks nothing.
        elif step.order == "step aside":
            # The members of a batch stay together, in a lane of their own.
            lane = order.session_key(first.batch) if first.batch else None
            changes.unordered += seqs
        elif step.order == "probe" and lane is not None:
            changes.probe_behind.append(((self._state.name, lane), seqs))
        for delivery in members:
            leads = lane is None or (delivery is first and not goes_back)
            past = replace(_after(delivery.past, outcome), trouble=trouble, lost=0, probe=False)
            changes.placed[delivery.seq] = *((READY, step.due_at) if leads else (BLOCKED, None)), lane, past
            changes.retries.append((delivery.seq, step.due_at if leads else None))

    def _not_sent(self, report: NotSent) -> None:
        if report.state == "pending":
            for delivery in report.deliveries:
                self._hand_back(delivery, delivery.past)
            self._split(report)
            if report.wait and (first := report.deliveries[0]).seq not in self._state.cancelled:
                due_at = self._moment.now + report.wait
                self._changes.placed[first.seq] = READY, due_at, first.lane, replace(first.past, probe=False)
                self._changes.retries.append((first.seq, due_at))
        elif report.state == "held":
            held = [delivery for delivery in report.deliveries if not self._was_cancelled(delivery)]
            for d in held:
                self._changes.placed[d.seq] = HELD, None, d.lane, replace(d.past, probe=False)
                self._changes.held.append(
                    (d.seq, self._state.name, report.key_id, self._moment.now, report.reason)
                )
                self._changes.moving[self._state.name].add(d.lane)
            self._notice("held", report.reason, held)
        else:
            self._end(report.deliveries, report.state, report.reason)

    def _hand_back(self, delivery: Leased, past: Past) -> None:
        """A row that nothing has happened to stays as it is, unless it must give up being first."""
        if self._was_cancelled(delivery):
            return
        if past is not delivery.past or (delivery.first and delivery.lane is not None):
            self._changes.placed[delivery.seq] = (
                *order.place(delivery.lane),
                delivery.lane,
                replace(past, probe=False),
            )

    def _split(self, report: Report) -> None:
        if report.split:
            seqs, half = [delivery.seq for delivery in report.deliveries], len(report.deliveries) // 2
            self._changes.new_batches |= {new_batch_id(): seqs[:half], new_batch_id(): seqs[half:]}

    def _was_cancelled(self, delivery: Leased) -> bool:
        """If so, it is ended now."""
        if reason := self._state.cancelled.get(delivery.seq):
            self._end([delivery], "cancelled", reason)
        return bool(reason)

    def _end(self, ended: list[Leased], ending: State, reason: str) -> None:
        for delivery in ended:
            self._changes.remove(self._state, delivery, ending, reason)
            self._changes.moving[self._state.name].add(delivery.lane)
            if delivery.message.name in PROMPT_EVENTS:
                self._changes.in_side_tables.append(delivery.seq)
        if kind := _NOTICES.get(ending):
            self._notice(kind, reason, ended)

    def _count_failure(self, endpoint: Endpoint, outcome: Outcome, delivery: Leased) -> None:
        state = self._state
        before, last_error, state.last_error = state.health, state.last_error, outcome.detail
        if state.tenant is not None:
            anew = outcome.refused and delivery.past.last_answer != outcome.status
            state.streak = policy.longer_streak(endpoint, state.streak, self._moment.awake, refused=anew)
        # A receiver that refuses some events must not have to wait for the others.
        is_choosy = outcome.refused and state.streak and state.streak.refused < policy.MANY_REFUSED
        if outcome.result is Result.REJECTED or is_choosy:
            self._close_breaker(delivery)  # It answered, and the fault is the delivery's.
        elif outcome.result is Result.GONE and state.tenant is not None:
            self._gone = True
        elif outcome.result is Result.GONE:
            if not state.paused:
                state.paused = outcome.detail
                state.paused_at = state.held_since = self._moment.now
                self._notice("paused", outcome.detail, [delivery])
        else:
            state.health = policy.after_failure(
                endpoint, before, outcome.result, delivery.seq, self._moment, probe=delivery.terms.probe
            )
            if state.health.down and not before.down:
                self._notice("endpoint_down", outcome.detail, [delivery])
            elif not before.failures and last_error != outcome.detail:
                self._notice("failing", outcome.detail, [delivery])

    def _close_breaker(self, delivery: Leased) -> None:
        health, self._state.health = self._state.health, Health()
        if health.down:
            self._changes.recovered[self._state.name] = health.failing_since or 0
            self._notice("endpoint_up", "it is answering again", [delivery])

    def _set_pace(self, reports: Sequence[Report]) -> None:
        """Follow Retry-After and `rate_limit`, and note how long a request takes."""
        state, made = self._state, [report for report in reports if type(report) is Attempt]
        for attempt in made:
            state.gateway |= attempt.outcome.gateway
            if rest := attempt.outcome.retry_after:
                state.rest_until = max(state.rest_until, attempt.started_at + attempt.duration + rest)
        if made:
            remembered = _PACE_REMEMBERS if state.pace else 0
            total = sum([min(attempt.duration, _SLOW) for attempt in made]) + remembered * (state.pace or 0)
            state.pace = max(round(total / (len(made) + remembered), 6), 1e-5)
        if gap := policy.spacing(reports[0].deliveries[0].terms.endpoint):
            # A start that was booked last and not used is free again. A late one pushes the next one back.
            booked = {report.deliveries[0].start_at for report in reports}
            for start_at in sorted(booked - {each.deliveries[0].start_at for each in made}, reverse=True):
                if state.next_start == start_at + gap:
                    state.next_start = start_at
            state.next_start = max([state.next_start, *(attempt.started_at + gap for attempt in made)])

    def _notice(self, kind: Kind, reason: str, about: list[Leased]) -> None:
        if about:
            state, message = self._state, about[0].message
            self._changes.notices.append(
                Notice(kind, state.name, state.tenant, reason, message.name, message.delivery_id, len(about))
            )


def warn_or_disable(
    connection: Connection, endpoint: Endpoint, state: EndpointState, moment: Moment
) -> list[Notice]:
    """Do what is due for a tenant's endpoint that only fails. The caller holds its lock, and saves."""
    streak, error = state.streak, state.last_error or ""
    if streak is None or (verdict := policy.disabling_verdict(endpoint, streak, moment.awake)) is None:
        return []
    if verdict == "disable":
        reason = f"it did nothing but fail for {span(endpoint.disable_after)}: {error}"
        return [_disable(connection, state, reason)]
    state.streak = replace(streak, warnings=policy.warnings_due(endpoint, streak, moment.awake))
    at = moment.now + max(streak.began + endpoint.disable_after - moment.awake, 0)
    return [Notice("to_be_disabled", state.name, state.tenant, error, disables_at=at)]


def _disable(connection: Connection, state: EndpointState, reason: str) -> Notice:
    tenants.disable(connection, state, reason)
    return Notice("disabled", state.name, state.tenant, reason)


def _after(past: Past, outcome: Outcome) -> Past:
    looked_at = outcome.status not in (None, 429)
    return replace(
        past,
        attempts=past.attempts + 1,
        last_answer=outcome.status if looked_at else past.last_answer,
        uncertain=past.uncertain or outcome.uncertain,
        wants_probe=False,
    )
