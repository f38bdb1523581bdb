"""The dispatcher: one loop that records results and claims deliveries, for any number of endpoints."""

import asyncio
import logging
import math
import os
import sys
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from functools import partial
from time import monotonic

from webhookd import policy
from webhookd.config import Endpoint
from webhookd.errors import OutboxError
from webhookd.instance import Instance
from webhookd.intake.accept import Intake
from webhookd.outbox import Connection, entries, workers
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.queue import repairs
from webhookd.outbox.queue.claim import MOST_NOTES, Outlook, Served, Turn, look_ahead, record_and_claim
from webhookd.outbox.queue.sender_shares import Room
from webhookd.transports.client import Client
from webhookd.worker.chores import announce
from webhookd.worker.chores.pickup import Pickup
from webhookd.worker.log import NoticeLog, log_config
from webhookd.worker.send import ClaimTime, Sender
from webhookd.worker.senders import Senders
from webhookd.worker.threads import RETRY_AFTER, Threads, Wakeup

log = logging.getLogger("webhookd")

_QUICK_POLL, _SLOW_POLL = 0.005, 0.64  # The gap between polls doubles while nothing happens.
_POLL_WHEN_BUSY = 0.1  # Turns find arrivals by themselves, but only a poll finds the rules' deadlines.
_ASK_AGAIN = 0.25  # After a claim that got nothing, as other workers or endpoints have what it needs.
_STREAM, _STREAM_PAUSE = (
    4,
    0.05,
)  # So many arrivals in one turn are a stream, which is cheaper in larger parts.
_LOCKED_PATIENCE = 3.0  # A worker that is stopping waits no longer than this for an endpoint's lock.
_UNREADABLE_REST = 10.0
_ENDPOINTS_KEPT = 2048  # of tenants', decrypted
_UNREADABLE = "a tenant's endpoint cannot be decrypted, so its deliveries are held; see `webhookd doctor`"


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

        self._intake: Intake | None = None  # The config that it has put in force.
        self._adopt_at = 0.0  # When to do that again.
        self._tenants: OrderedDict[str, Endpoint] = OrderedDict()
        self._held: set[str] = set()  # Endpoints that its config cannot send to.
        self._yielded: set[str] = set()  # Endpoints for which another worker has a newer entry.
        self._in_vain: dict[str, float] = {}  # Endpoints that gave nothing, and when to ask them again.
        self._locked: set[str] = set()  # Endpoints that another transaction had in the last turn.
        self._unsure: set[str] = set()  # Endpoints of a claim that may or may not have been committed.

        self._turn_at, self._not_before, self._poll_at, self._polled_at = math.inf, 0.0, 0.0, 0.0
        self._poll_gap, self._fruitless = _QUICK_POLL, 0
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

    def look_around(self, *, replaced: bool = False) -> None:
        """Other workers may have come or gone. A `replaced` outbox may know nothing of the config."""
        if replaced or self._yielded or self.sender.intake.cipher.key_ids:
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
        elif self._adopt_at <= now or self._instance.intake is not self._intake:
            await self._follow_config()
            return
        else:
            turn_at = min(max(self._turn_at, self._not_before), senders.record_at)
            poll_at, stale_at = max(self._poll_at, self._not_before), min(stale_at, self._adopt_at)
        if turn_at <= now and (poll_at > now or now < self._polled_at + _POLL_WHEN_BUSY):
            await self._take_turn()
        elif poll_at <= now:
            await self._poll()
        else:
            await self._wakeup.sleep(min(turn_at, poll_at, stale_at) - now)

    def _room(self) -> Room:
        config = self.sender.intake.config
        senders = 0 if self._stopping else min(config.settings.concurrency, self._most_senders)
        holdings = {name: line.holding() for name, line in self._senders.lines.items()}
        alone = len(config.endpoints) == 1 and not self._tenants
        return Room(senders, holdings, self.workers, alone, self._flushing)

    def _passed_over(self, now: float) -> set[str]:
        senders = self._senders
        senders.resting = {name: until for name, until in senders.resting.items() if until > now}
        self._in_vain = {name: until for name, until in self._in_vain.items() if until > now}
        saturated = (name for name, line in senders.lines.items() if line.saturated)
        return {*saturated, *senders.resting, *self._in_vain, *self._yielded}

    async def _take_turn(self) -> None:
        senders, intake, asked_at = self._senders, self.sender.intake, monotonic()
        room, reports, steady = self._room(), senders.take_reports(), self._threads.steady
        # One that got nothing is no reason for a turn, but it must be first in line when results make room.
        passed_over = self._passed_over(asked_at) - (
            self._in_vain.keys() - senders.lines.keys() if reports else set()
        )
        resting = set(senders.resting)

        def write(connection: Connection) -> tuple[Served, ClaimTime]:
            began, wall = monotonic(), self._instance.clock.now()
            moment = self._database.moment(connection)
            claimed_at = ClaimTime(began, wall, moment.now - monotonic())
            # A long wait for the database was an outage too, which other workers are just coming out of.
            take_over = steady and began - asked_at < RETRY_AFTER
            turn = Turn(
                self._worker, room, reports, self._unsure, passed_over, resting, self._locked, take_over
            )
            served = record_and_claim(connection, turn, partial(self._entries, intake), moment)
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
        if any(notice.kind == "held" for notice in served.notices):
            self._adopt_at = 0.0  # The key may have come since.
        self._plan_next(served, intake, now)

    def _plan_next(self, served: Served, intake: Intake, now: float) -> None:
        resting, own = self._senders.resting, intake.config.endpoints
        self._in_vain = {name: until for name, until in self._in_vain.items() if name not in served.claims}
        self._in_vain |= dict.fromkeys(served.in_vain, now + _ASK_AGAIN)
        self._held -= served.claims.keys()
        for name in served.unable:
            if name in own and not own[name].problem:
                self._adopt_at = 0.0  # Another worker has put its own entry in force.
            else:
                self._held.add(name)
                resting[name] = now + _UNREADABLE_REST if name in self._tenants else math.inf
        claimed = sum([len(claim.requests) for claim in served.claims.values()])
        self._fruitless = (
            0 if claimed or served.notes or served.recorded or served.in_vain else self._fruitless + 1
        )
        self._not_before = now + min(0.001 * (2**self._fruitless - 1), _ASK_AGAIN)
        if _STREAM <= served.notes < MOST_NOTES and not served.crowded:
            self._not_before = now + min(0.001 * served.notes, _STREAM_PAUSE)
        self._fruitless = min(self._fruitless, 10)
        if served.notes < MOST_NOTES:
            self.has_seen_arrivals.set()
        self._locked, self._arrived = served.locked, self._arrived + served.arrived
        if self._arrived > intake.config.settings.max_size / 100:
            self.much_arrived, self._arrived = True, 0
            self.filling.wake()
        self._turn_at, self._idle_since = math.inf, None if claimed else self._idle_since
        if served.locked:  # Another worker's transaction is usually over in a moment.
            self._turn_at = self._not_before = max(self._not_before, now + _QUICK_POLL)
        self._poll_at, self._poll_gap = 0.0, _QUICK_POLL

    def _entries(
        self, intake: Intake, connection: Connection, states: Sequence[EndpointState]
    ) -> dict[str, Endpoint]:
        """The operator's come from the config, and tenants' from the outbox. It blocks."""
        kept, theirs = self._tenants, [state for state in states if state.tenant is not None]
        # Rekeying does not change a fingerprint, so one that could not be decrypted is read again.
        new = [
            s.name for s in theirs if s.name not in kept or s.outdates(kept[s.name]) or kept[s.name].problem
        ]
        read = intake.endpoints(connection, new)
        if any(each.problem for each in read.values()) and not any(each.problem for each in kept.values()):
            log.error(_UNREADABLE)
        kept.update(read)
        found = {s.name: e for s in states if (e := kept.get(s.name) or intake.config.endpoints.get(s.name))}
        for name in found.keys() & kept.keys():
            kept.move_to_end(name)
        while len(kept) > _ENDPOINTS_KEPT:
            kept.popitem(last=False)
        return found

    async def _poll(self) -> None:
        began, asked, spool_empty = monotonic(), self._polls_asked, self._pickup.look()
        self._poll_at, self._poll_gap = began + self._poll_gap, min(2 * self._poll_gap, _SLOW_POLL)
        free, busy_tenants = self._room().free()
        look = partial(self._look_ahead, self._passed_over(began), busy_tenants)
        outlook, skew = await self._threads.call(look, caller=self)
        self._polls_made, self._polled_at, senders = asked, (now := monotonic()), self._senders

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
        database, drained_at, intake = self._database, self._pickup.drained_at, self.sender.intake

        def read(connection: Connection) -> tuple[Outlook, float]:
            held = self._held | self._not_flushed(intake)
            outlook = look_ahead(connection, self._instance.clock, passed_over, busy_tenants, held)
            return outlook, outlook.now - monotonic()

        outlook, skew = database.read(read)
        flushing = self._flushing and not self._polled_at and outlook.deadline < math.inf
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
        """Put the config's entries in force, and release the deliveries that its keys can read."""
        intake, database, before = self._instance.intake, self._database, self._intake
        is_new, key_ids = intake is not before, intake.cipher.key_ids
        if is_new:
            self._senders.stop()

        def adopt(connection: Connection) -> tuple[set[str], bool, float]:
            # The age is taken first, so that a delay cannot make the config seem older than an earlier event.
            written = entries.Written(intake.modified_at, time.time() - intake.changed_at)
            moment, own = database.moment(connection), intake.config.endpoints
            alive = [worker.id for worker in workers.alive(connection, moment.now)]
            yielded, complete = entries.adopt(connection, own, written, self._worker, alive, moment)
            # Keys that come from the process's environment may be any age, so they count as new.
            from_process = os.environ.get(intake.config.settings.encryption_key_env or "")
            return yielded, complete, moment.now - (0 if from_process else written.age)

        def release(names: Collection[str], connection: Connection) -> None:
            repairs.release_held(connection, names, key_ids, database.moment(connection).now)

        def follow() -> tuple[set[str], bool, float]:
            while names := database.read(partial(repairs.held_for, key_ids=key_ids)):
                database.write(partial(release, names), brief=False)
            return database.write(adopt, brief=False)

        self._yielded, complete, keys_since = await self._threads.call(follow, caller=self)
        self._intake, self._poll_at = intake, 0.0
        self._adopt_at = math.inf if complete else monotonic() + _ASK_AGAIN
        if is_new:
            self.sender.intake, self.sender.configured_at = intake, keys_since
            self._tenants, self._held, self._senders.resting = OrderedDict(), set(), {}
            log_config(intake.config, first=before is None)
            self.poll_now()
        self._held |= {name for name in self._yielded if intake.config.endpoints[name].hold}


def _most_senders() -> int:
    """Each needs an open file. Half of those that the system allows are left for everything else."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else max(limit // 2, 1)
