"""The task of one endpoint that has work: record and claim, start senders, wait for results, and again."""

import math
from dataclasses import dataclass, field
from time import monotonic

from webhookd.config import Endpoint
from webhookd.instance import Instance
from webhookd.outbox.queue.choice import RATE_HORIZON, SMALL, Want
from webhookd.outbox.queue.claim import Claim
from webhookd.outbox.queue.order import MOST_ARRIVALS
from webhookd.transports.client import Client
from webhookd.worker.committer import Call, Committer
from webhookd.worker.pace import Pace
from webhookd.worker.send import Sender
from webhookd.worker.senders import MOST_UNRECORDED, Senders
from webhookd.worker.slots import EndpointSlots, Slots
from webhookd.worker.wakeup import Wakeup

# Results gather for most of the time that they may. On a busy worker, many small commits beside the senders
# cost more than a few large ones that the senders wait for.
_RECORD_AFTER = 0.04
_CLAIM_AHEAD = 0.1  # Seconds of sending that are claimed, so that senders need not wait for a commit.
_START_WITHIN = 0.5  # Then a claim is handed back, since a pause or a cancel may have come.
_STREAM = 16  # So many arrivals in one claim are a stream, which is cheaper to claim in larger parts.
_ASK_AGAIN = 0.25  # After a claim that got nothing, as other workers or endpoints have the senders.


@dataclass(slots=True)
class Shared:
    """What all of a worker's endpoints use."""

    instance: Instance
    client: Client
    committer: Committer
    slots: Slots = field(default_factory=Slots)
    workers: int = 1  # alive, with this one
    flushing: bool = False


class EndpointLoop:
    """Its times are `time.monotonic`."""

    def __init__(self, shared: Shared, endpoint: Endpoint, pace: Pace) -> None:
        self.pace = pace
        self.working_since = math.inf  # When a claim first gave it a delivery.
        self._shared, self._wakeup = shared, Wakeup()
        self._senders = Senders(
            Sender(shared.instance, shared.client, endpoint), self.pace, self._wakeup.wake
        )
        self._claimed = self._senders.claimed
        self._slots = EndpointSlots(shared.slots, endpoint.tenant)
        self._last: Claim | None = None
        self._due_at = self._not_before = 0.0
        self._arrivals = 0
        self._stopping = False

    @property
    def endpoint(self) -> Endpoint:
        return self._senders.sender.endpoint

    @property
    def in_flight(self) -> bool:
        return bool(self._claimed.in_flight)

    async def run(self) -> float:
        """Work until nothing is claimed or due soon, and return when more will be due."""
        try:
            while await self._wait():
                await self._record_and_claim(await self._want())
                self._senders.start(self._slots.senders)
                self._hold_what_is_used()
        finally:
            self.abandon()
            self._slots.hold(0, 0, None)
        return self._due_at

    def due_at(self, moment: float) -> None:
        """The poller has seen work that is due then."""
        if moment < self._due_at:
            self._due_at = moment
            self._wakeup.wake()

    def follow(self, endpoint: Endpoint | None) -> None:
        """The config has changed. Without an `endpoint`, start nothing more."""
        self._stopping = endpoint is None
        if endpoint is not None:
            self._senders.sender = Sender(self._shared.instance, self._shared.client, endpoint)
            self._due_at = self._not_before = 0.0
        self._senders.stop()
        self._wakeup.wake()

    def abandon(self) -> None:
        """End the attempts in flight too. They are recorded with an unknown result."""
        self.follow(None)
        self._senders.cancel()

    async def _wait(self) -> bool:
        """Wait until there is something to record or to claim. False when the work is done."""
        while True:
            now, stale_at = monotonic(), self._claimed.waiting_since() + _START_WITHIN
            if stale_at <= now:
                self._senders.stop()
            if (at := min(self._claim_at(), self._record_at())) <= now:
                return True
            if not self._claimed.count:
                self._slots.hold(0, 0, None)
                if at > now + _START_WITHIN:
                    return False
            await self._wakeup.sleep(min(at - now, stale_at - now, _START_WITHIN))

    def _claim_at(self) -> float:
        if self._stopping or (self._claimed.count and self._claimed.parallel >= self._most_senders()):
            return math.inf
        early = RATE_HORIZON / 2 if self.endpoint.rate_limit else 0  # A claim takes time too.
        return max(self._due_at - early, self._not_before)

    def _record_at(self) -> float:
        """Results gather, unless senders are out of work that a commit could give them."""
        senders, claimed = self._senders, self._claimed
        if claimed.count > claimed.in_flight:
            # One lane leaves the worker idle half the time, which an earlier commit can use.
            return senders.reported_at + _RECORD_AFTER / (2 if claimed.parallel == 1 else 1)
        nothing_left = self._last and self._last.took_all and senders.all_ended and not self._stopping
        return senders.reported_at + (_RECORD_AFTER if nothing_left else 0)

    def _most_senders(self) -> int:
        down = self._last and self._last.down
        share = 1 if down else math.ceil(self.endpoint.concurrency / self._shared.workers)
        return min(share, self._slots.fair_senders(self.pace.answering))

    async def _want(self) -> Want:
        """Take this endpoint's fair part of the senders and the memory, until the claim is answered."""
        slots, claimed, pace = self._slots, self._claimed, self.pace
        needs_bytes = self._last.needs_bytes if self._last and not claimed.count else 0
        if self._stopping:
            return Want()
        if not claimed.count and not self._senders.reports:
            await slots.wait_for_first(pace.answering, needs_bytes)
        elif needs_bytes or slots.others_wait(pace.answering):
            self._hold_what_is_used()
            return Want()  # It finishes what it has, and then waits in line like the others.
        senders = 0 if self._stopping else self._most_senders()
        size = slots.fair_bytes(pace.answering)
        slots.hold(max(senders, len(self._senders)), size, pace.answering)
        size -= claimed.small_bytes + claimed.large_bytes
        has = claimed.count, claimed.parallel, claimed.lane_lengths()
        each, batch = pace.requests_in(_CLAIM_AHEAD), self.endpoint.batch
        arrivals = max(2 * senders * each * (batch.max if batch else 1), self._arrivals)
        return Want(senders, each, size, *has, self._shared.flushing, arrivals)

    async def _record_and_claim(self, want: Want) -> None:
        senders, self._due_at = self._senders, math.inf
        call = Call(self.endpoint, want, senders.take_reports(), set(self._claimed.leases))
        claim, claimed_at = await self._shared.committer.record_and_claim(call)
        senders.recorded()
        senders.sender.gateway |= claim.gateway

        self._last, self._not_before, now = claim, 0.0, monotonic()
        due_at = math.inf if claim.next_at is None else claim.next_at - claimed_at.skew
        self._due_at = min(self._due_at, due_at)
        # If senders stay idle while arrivals wait, a long session is in front, and others may be behind it.
        idle = claim.more_arrivals and want.has_parallel + len(claim.requests) < want.senders
        self._arrivals = min(4 * want.arrivals, MOST_ARRIVALS) if idle else 0
        if claim.requests:
            self.working_since = min(self.working_since, now)
            stale = self._stopping or call.endpoint is not self.endpoint
            senders.hand_back(claim.requests if stale else self._claimed.add(claim.requests, claimed_at, now))
            if claim.took_all and len(claim.requests) >= _STREAM:
                self._not_before = now + MOST_UNRECORDED
            return
        if claim.outdated:
            self.follow(None)  # The poller starts another task, with the endpoint as it now is.
        if claim.closed:
            senders.stop()
        waits_in_line = not self._claimed.count and (claim.needs_bytes or not want.senders)
        if due_at <= now and not waits_in_line and not claim.more_arrivals:
            self._not_before = now + _ASK_AGAIN

    def _hold_what_is_used(self) -> None:
        senders, claimed = len(self._senders), self._claimed
        size = claimed.large_bytes + max(claimed.small_bytes - SMALL * senders, 0)
        self._slots.hold(senders, size, self.pace.answering)
