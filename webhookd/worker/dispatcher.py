"""The dispatcher: one loop that records results and claims deliveries, for any number of endpoints."""

import asyncio
import math
import sys
from functools import partial
from time import monotonic

from webhookd import policy
from webhookd.errors import OutboxError
from webhookd.instance import Instance
from webhookd.intake.accept import Intake
from webhookd.outbox import Connection, workers
from webhookd.outbox.queue.claim import MOST_NOTES, Outlook, Served, Turn, look_ahead, record_and_claim
from webhookd.outbox.queue.leases import NotSent, Report
from webhookd.outbox.queue.sender_shares import Room
from webhookd.transports.client import Client
from webhookd.worker.chores import announce
from webhookd.worker.chores.pickup import Pickup
from webhookd.worker.entries import Entries
from webhookd.worker.log import NoticeLog, log_config
from webhookd.worker.send import ClaimTime, Sender
from webhookd.worker.senders import Senders
from webhookd.worker.threads import RETRY_AFTER, Threads, Wakeup

_QUICK_POLL, _SLOW_POLL = 0.005, 0.64  # The gap between polls doubles while nothing happens.
_POLL_WHEN_BUSY = 0.1  # Turns find arrivals by themselves, but only a poll finds the rules' deadlines.
_ASK_AGAIN = 0.25  # After a claim that got nothing, as other workers or endpoints have what it needs.
_STREAM, _STREAM_PAUSE = (
    4,
    0.05,
)  # So many arrivals in one turn are a stream, which is cheaper in larger parts.
_LOCKED_PATIENCE = 3.0  # A worker that is stopping waits no longer than this for an endpoint's lock.


class Dispatcher:
    """Its times are `time.monotonic`. One that is `flushing` does not wait for a batch to fill."""

    def __init__(
        self,
        instance: Instance,
        worker: int,
        client: Client,
        threads: Threads,
        pickup: Pickup,
        notices: NoticeLog,
        *,
        flushing: bool,
    ) -> None:
        self.workers = 1  # alive, with this one
        # A hundredth of max_size has arrived, so the cleaner, which sleeps on `filling`, should look at it.
        self.much_arrived, self.filling, self._arrived = False, Wakeup(), 0
        self.next_deadline = math.inf
        self.on_change = Wakeup()  # It is woken when the dispatcher becomes idle.
        self.has_seen_arrivals = asyncio.Event()  # Those that were there when it started.
        self.sender = Sender(instance, client)
        self._instance, self._database, self._worker = instance, instance.database, worker
        self._threads, self._pickup, self._notices, self._flushing = threads, pickup, notices, flushing
        self._wakeup, self._most_senders = Wakeup(), _most_senders()
        self._senders = Senders(self.sender, self._wakeup.wake)

        self._entries = Entries(instance.intake, instance.database, worker)
        self._adopt_at, self._has_begun = 0.0, False  # When to put them in force again.
        self._in_vain: dict[str, float] = {}  # Endpoints that gave nothing, and when to ask them again.
        self._locked: set[str] = set()  # Endpoints that another transaction had in the last turn.
        self._unsure: set[str] = set()  # Endpoints of a claim that may or may not have been committed.

        self._turn_at, self._not_before, self._poll_at = math.inf, 0.0, 0.0
        self._unpolled_since = math.inf  # The end of the first turn since the last poll.
        self._poll_gap, self._pause = _QUICK_POLL, 0.0
        self._polls_asked = self._polls_made = 0
        self._idle_since: float | None = None
        self._stopping = False

    @property
    def idle_since(self) -> float | None:
        """None also while a poll is owed, since the last one missed what was queued after it began."""
        return self._idle_since if self._polls_made == self._polls_asked else None

    @property
    def may_hold_leases(self) -> bool:
        return bool(self._senders.lines or self._unsure)

    def poll_now(self) -> None:
        """Something was queued."""
        self._polls_asked += 1
        self._poll_at, self._poll_gap = 0.0, _QUICK_POLL
        self._wakeup.wake()

    def turn_now(self) -> None:
        """An event was accepted, so a poll would only find that there is work."""
        self._turn_at = self._pause = 0.0
        self.poll_now()

    def look_around(self, *, replaced: bool = False) -> None:
        """Other workers may have come or gone. A `replaced` outbox may know nothing of the config."""
        if replaced or self._entries.yielded or self._entries.intake.cipher.key_ids:
            self._adopt_at = 0.0
            self._wakeup.wake()

    def stop(self, *, abandon: bool = False) -> None:
        """With `abandon`, the attempts in flight are ended too."""
        self._stopping = True
        if abandon:
            self._senders.abandon()
        self._senders.stop()
        self._wakeup.wake()

    async def run(self) -> None:
        """Until `stop`, and then until the results are recorded or the outbox cannot take them."""
        senders, served_at = self._senders, monotonic()
        senders.record_at = 0 if senders.lines else math.inf  # It may be starting again after a fault.
        while senders.lines or not self._stopping:
            try:
                await self._step()
            except OutboxError:
                if self._stopping and not senders.in_flight:
                    return  # What is not recorded will be sent again.
                await asyncio.sleep(RETRY_AFTER)
                senders.record_at = 0 if senders.lines else math.inf
            if not self._locked or senders.in_flight:
                served_at = monotonic()
            elif self._stopping and monotonic() - served_at > _LOCKED_PATIENCE:
                return

    async def _step(self) -> None:
        now, senders = monotonic(), self._senders
        stale_at = senders.hand_back_stale(now)
        if self._stopping:
            turn_at = 0 if not senders.in_flight else senders.record_at
            turn_at, poll_at = max(turn_at, self._not_before if self._locked else 0), math.inf
        elif self._adopt_at <= now or self._instance.intake is not self._entries.intake:
            await self._follow_config()
            return
        else:
            turn_at = min(max(self._turn_at, self._not_before), senders.record_at)
            poll_at, stale_at = max(self._poll_at, self._not_before), min(stale_at, self._adopt_at)
        if turn_at <= now and (poll_at > now or now < self._unpolled_since + _POLL_WHEN_BUSY):
            await self._take_turn()
        elif poll_at <= now:
            await self._poll()
        else:
            await self._wakeup.sleep(min(turn_at, poll_at, stale_at) - now)

    def _room(self) -> Room:
        most = min(self._entries.intake.config.settings.concurrency, self._most_senders)
        holdings = {name: line.holding() for name, line in self._senders.lines.items()}
        return Room(
            0 if self._stopping else most, holdings, self.workers, self._entries.is_alone, self._flushing
        )

    def _passed_over(self, now: float) -> set[str]:
        senders = self._senders
        senders.resting = {name: until for name, until in senders.resting.items() if until > now}
        self._in_vain = {name: until for name, until in self._in_vain.items() if until > now}
        saturated = (name for name, line in senders.lines.items() if line.saturated)
        held = (name for name, until in self._entries.held.items() if until > now)
        return {*saturated, *senders.resting, *self._in_vain, *held, *self._entries.yielded}

    async def _take_turn(self) -> None:
        senders, intake, asked_at = self._senders, self._entries.intake, monotonic()
        room, reports = self._room(), senders.take_reports()
        passed_over, resting = self._passed_over(asked_at), set(senders.resting)
        if reports:  # One that got nothing must be first in line when results make room.
            passed_over -= self._in_vain.keys() - senders.lines.keys()

        def write(connection: Connection) -> tuple[Served, ClaimTime]:
            began, wall = monotonic(), self._instance.clock.now()
            moment = self._database.moment(connection)
            claimed_at = ClaimTime(began, wall, moment.now - monotonic())
            # A long wait for the database was an outage too, which other workers are just coming out of.
            take_over = self._threads.steady and began - asked_at < RETRY_AFTER
            checked = self._without_needless_holds(connection, reports, moment.now)
            turn = Turn(
                self._worker, room, checked, self._unsure, passed_over, resting, self._locked, take_over
            )
            served = record_and_claim(connection, turn, self._entries.find, moment)
            self._unsure = self._unsure | {name for name, claim in served.claims.items() if claim.requests}
            if served.notices:
                announce.notices(connection, intake, served.notices, moment)
            return served, claimed_at

        served, claimed_at = await self._threads.call(lambda: self._database.write(write), caller=self)
        now = monotonic()
        self._unsure &= served.locked
        senders.recorded({name: len(reports[name]) for name in served.recorded}, asked_at)
        senders.others_wait = served.crowded
        stale = self._stopping or self._instance.intake is not intake
        senders.start(served.claims, claimed_at._replace(arrived=now), stale=stale)
        self._notices.notices(served.notices)
        self._learn_from(served, now)
        self._plan_next(served, now)

    def _without_needless_holds(
        self, connection: Connection, reports: dict[str, list[Report]], now: float
    ) -> dict[str, list[Report]]:
        """A hold costs a delivery its place, and a worker with its key may have started since our beat."""
        if not any(type(each) is NotSent and each.key_id for own in reports.values() for each in own):
            return reports
        keys = self.sender.others_keys = workers.keys_of(workers.others(connection, self._worker, now))
        return {
            name: [NotSent(r.deliveries) if type(r) is NotSent and r.key_id in keys else r for r in own]
            for name, own in reports.items()
        }

    def _learn_from(self, served: Served, now: float) -> None:
        entries = self._entries
        for name in served.claims:
            self._in_vain.pop(name, None)
            entries.held.pop(name, None)
        self._in_vain |= dict.fromkeys(served.in_vain, now + _ASK_AGAIN)
        self._locked = served.locked
        # The key that a delivery was just held for may have come since it was claimed.
        if entries.note_unusable(served.unable, now) or any(each.kind == "held" for each in served.notices):
            self._adopt_at = 0.0
        if served.notes < MOST_NOTES:
            self.has_seen_arrivals.set()
        self._arrived += served.arrived
        if self._arrived > entries.intake.config.settings.max_size / 100:
            self.much_arrived, self._arrived = True, 0
            self.filling.wake()

    def _plan_next(self, served: Served, now: float) -> None:
        """A poll comes next, after a pause if turns get nowhere or arrivals come in a stream."""
        claimed = sum([len(claim.requests) for claim in served.claims.values()])
        arrived = max(served.notes, claimed) if 0 < served.notes < MOST_NOTES else 0
        if claimed:
            self._idle_since = None
        if arrived >= _STREAM and not served.crowded:
            self._pause = min(0.001 * arrived, _STREAM_PAUSE)
        elif claimed or served.notes or served.recorded or served.in_vain:
            self._pause = 0.0
        else:
            self._pause = min(2 * self._pause + 0.001, _ASK_AGAIN)
        self._turn_at, self._not_before = math.inf, now + self._pause
        if served.locked:  # Another worker's transaction is usually over in a moment.
            self._turn_at = self._not_before = max(self._not_before, now + _QUICK_POLL)
        # A wake may come just before its commit, so a turn that found nothing is followed by quicker polls.
        self._poll_at, self._poll_gap = 0.0, _QUICK_POLL * (8 if served.notes or served.recorded else 1)
        self._unpolled_since = min(self._unpolled_since, now)

    async def _poll(self) -> None:
        began, asked, spool_empty = monotonic(), self._polls_asked, self._pickup.look()
        self._poll_at, self._poll_gap = began + self._poll_gap, min(2 * self._poll_gap, _SLOW_POLL)
        free, busy_tenants = self._room().free()
        look = partial(self._look_ahead, self._passed_over(began), busy_tenants)
        outlook, skew = await self._threads.call(look, caller=self)
        self._polls_made, self._unpolled_since, now, senders = asked, math.inf, monotonic(), self._senders

        due = [(at - skew, room) for at, room in zip(outlook.due_at, free, strict=True) if at is not None]
        times = [at for at, room in due if room]
        if not outlook.has_notes:
            self.has_seen_arrivals.set()
        self._turn_at = 0 if outlook.has_notes or self._locked else min(times, default=math.inf)
        senders.others_wait |= bool(busy_tenants) or any(at <= now and not room for at, room in due)
        self.next_deadline = outlook.deadline - skew
        soonest = min(self.next_deadline, *senders.resting.values(), *self._in_vain.values(), math.inf)
        self._poll_at = min(self._poll_at, max(soonest, now + 4 * _QUICK_POLL))
        if senders.lines or outlook.waits or self.next_deadline <= now or not spool_empty:
            self._idle_since = None
        else:
            self._idle_since = self._idle_since or now
            self.on_change.wake()

    def _look_ahead(self, passed_over: set[str], busy_tenants: set[str]) -> tuple[Outlook, float]:
        """It blocks. It also acts on the deadlines whose time has come."""
        database, drained_at, intake = self._database, self._pickup.drained_at, self._entries.intake

        def read(connection: Connection) -> tuple[Outlook, float]:
            held = self._entries.held.keys() | self._not_flushed(intake)
            outlook = look_ahead(connection, self._instance.clock, passed_over, busy_tenants, held)
            return outlook, outlook.now - monotonic()

        outlook, skew = database.read(read)
        flushing = self._flushing and not self._polls_made and outlook.deadline < math.inf
        # An answer that is still in the spool must get the chance to cancel its alert.
        if outlook.deadline - skew <= drained_at or flushing:
            fire = partial(intake.act_on_deadlines, until=drained_at + skew, flushing=flushing)
            database.write(lambda connection: fire(connection, database.moment(connection)), brief=False)
            return database.read(read)
        return outlook, skew

    def _not_flushed(self, intake: Intake) -> set[str]:
        """A flush neither breaks quiet hours nor sends a daily digest early, so it does not wait for them."""
        now, own = self._instance.clock.now(), intake.config.endpoints.values() if self._flushing else ()
        return {each.name for each in own if policy.quiet_until(each, now) or (each.batch and each.batch.at)}

    async def _follow_config(self) -> None:
        entries, intake = self._entries, self._instance.intake
        if is_new := intake is not entries.intake or not self._has_begun:
            entries = Entries(intake, self._database, self._worker)
            self._senders.stop()
        complete = await self._threads.call(entries.put_in_force, caller=self)
        self._adopt_at, self._poll_at = math.inf if complete else monotonic() + _ASK_AGAIN, 0.0
        if is_new:
            log_config(intake.config, first=not self._has_begun)
            self._entries, self._has_begun, self._senders.resting = entries, True, {}
            self.sender.intake, self.sender.configured_at = intake, entries.keys_since
            self.poll_now()


def _most_senders() -> int:
    """Each needs an open file. Half of those that the system allows are left for everything else."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else max(limit // 2, 1)
