"""The senders. They take what was claimed, keep each lane in order, and leave reports for the next commit.

How many each endpoint gets is decided when claiming, in `outbox/queue/sender_shares.py`.
"""

import asyncio
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from time import monotonic

from webhookd.outbox.queue.choice import SMALL
from webhookd.outbox.queue.claim import Claim
from webhookd.outbox.queue.leases import Attempt, Leased, NotSent, Report
from webhookd.outbox.queue.sender_shares import Holding
from webhookd.outcome import Result
from webhookd.policy import BREAKER_FAILURES
from webhookd.worker.send import ClaimTime, Sender

# No request starts while a result for its endpoint is this old and not recorded, since a crash repeats it.
MOST_UNRECORDED = 0.2
_RECORD_AFTER = 0.05  # Results gather for this long, unless senders need a commit to get more work.
_START_WITHIN = 0.5  # Then a claim is handed back, since a pause or a cancel may have come.

Request = list[Leased]  # Its deliveries: one, or the members of a batch.


class Line:
    """What a worker has claimed for one endpoint and not recorded. It holds no task, and reads no clock."""

    def __init__(self) -> None:
        self.ready: deque[Request] = deque()  # These may start now, and no two are of one lane.
        self.reports: list[Report] = []
        self.count = self.in_flight = self.senders = 0
        self.claim_at_count = -1  # A claim is due when `count` falls to this; -1 if it would get nothing.
        self.failures = 0  # in a row
        self.unrecorded_since = self.next_start = 0.0
        self.held_lanes: set[int] = set()  # Those whose last request was held for a key.
        self.last: Claim | None = None
        self.claimed_at: dict[int, ClaimTime] = {}  # by token
        self._unfinished: Counter[int] = Counter()  # by token
        self._small_bytes = self._large_bytes = self._suspects = 0
        self._behind: dict[int, deque[Request]] = {}  # For each lane that has one ready or in flight.
        # A claim that is being committed may continue a lane that has stopped since it was asked for.
        self._stopped_lanes: set[int] = set()
        self._all_stopped = False

    @property
    def parallel(self) -> int:
        """How many requests could be in flight at once."""
        return len(self.ready) + self.in_flight

    @property
    def saturated(self) -> bool:
        """Whether only a result can make room for more."""
        return self.last is not None and self.parallel >= max(self.last.most, 1)

    def holding(self) -> Holding:
        assert self.last is not None
        lanes = {lane: 1 + len(behind) for lane, behind in self._behind.items()}
        counts = self.senders, self.count, self.parallel, self._small_bytes, self._large_bytes
        return Holding(
            self.last.tenant, self.last.standing, *counts, lanes, set(self._unfinished), self._suspects > 0
        )

    def waiting_since(self) -> float:
        """When the oldest request was claimed of those that are next to start."""
        firsts = [queue[0] for queue in (self.ready, *self._behind.values()) if queue]
        return min([self.claimed_at[request[0].terms.token].arrived for request in firsts], default=math.inf)

    def expect_claim(self) -> list[Report]:
        """The outbox is about to be told of these reports, so its answer will allow for them."""
        self._stopped_lanes.clear()
        self._all_stopped = False
        return list(self.reports)

    def add(self, claim: Claim, claimed_at: ClaimTime) -> None:
        """What cannot be used any more is handed back."""
        self.last, refused = claim, []
        if claim.requests and self._all_stopped:
            self.reports += map(NotSent, claim.requests)
        elif claim.requests:
            self.claimed_at[claim.requests[0][0].terms.token] = claimed_at
            self._count(claim.requests, 1)
            for request in claim.requests:
                if (lane := request[0].lane) is None:
                    self.ready.append(request)
                elif lane in self._stopped_lanes:
                    refused.append(request)
                elif lane in self._behind:
                    self._behind[lane].append(request)
                else:
                    self.ready.append(request)
                    self._behind[lane] = deque()
            self._hand_back(refused)
        elif claim.closed:
            self.stop()
        self.claim_at_count = self.count // 2 if claim.more else -1

    def start(self) -> tuple[Request, ClaimTime]:
        request = self.ready.popleft()
        self.in_flight += 1
        return request, self.claimed_at[request[0].terms.token]

    def finish(self, request: Request, *, lane_goes_on: bool) -> None:
        """Let the lane's next request start; or stop the lane, and hand back the rest of it."""
        self.in_flight -= 1
        self._count((request,), -1)
        if (lane := request[0].lane) is None:
            return
        if lane_goes_on and self._behind[lane]:
            self.ready.append(self._behind[lane].popleft())
            return
        if not lane_goes_on:
            self._stopped_lanes.add(lane)
        self._hand_back(self._behind.pop(lane))

    def stop(self) -> None:
        """Hand back all that has not started. The attempts in flight go on."""
        rest = [request for queue in (self.ready, *self._behind.values()) for request in queue]
        not_in_flight = {request[0].lane for request in self.ready}
        self._behind = {lane: deque() for lane in self._behind if lane not in not_in_flight}
        self.ready.clear()
        self._all_stopped = True
        self._hand_back(rest)

    def _hand_back(self, requests: deque[Request] | list[Request]) -> None:
        self._count(requests, -1)
        self.reports += map(NotSent, requests)

    def _count(self, requests: Iterable[Request], change: int) -> None:
        for request in requests:
            first = request[0]
            size = first.size if len(request) == 1 else sum([delivery.size for delivery in request])
            if size > SMALL:
                self._large_bytes += change * size
            else:
                self._small_bytes += change * size
            self.count += change
            if first.past.lost:
                self._suspects += change * first.past.suspect
            token = first.terms.token
            left = self._unfinished[token] = self._unfinished[token] + change
            if not left:
                del self._unfinished[token], self.claimed_at[token]


class Senders:
    """One pool for all endpoints. Its times are `time.monotonic`. `wake` says that `record_at` is sooner."""

    def __init__(self, sender: Sender, wake: Callable[[], None]) -> None:
        self.lines: dict[str, Line] = {}
        self.record_at = math.inf  # When the reports in hand should be committed.
        self.resting: dict[str, float] = {}  # Endpoints that this worker leaves alone, and until when.
        self.others_wait = False  # Some endpoint is due, and waits for a sender.
        self._sender, self._wake = sender, wake
        self._tasks: set[asyncio.Task[None]] = set()
        self._recorded = asyncio.Event()

    @property
    def in_flight(self) -> bool:
        return bool(self._tasks)

    def take_reports(self) -> dict[str, list[Report]]:
        """They stay in hand until `recorded`, so that a commit which fails is repeated, and no request."""
        self.record_at = math.inf
        return {name: reports for name, line in self.lines.items() if (reports := line.expect_claim())}

    def recorded(self, counts: dict[str, int], taken_at: float) -> None:
        """So many of each endpoint's reports are in the outbox."""
        for name, count in counts.items():
            line = self.lines[name]
            del line.reports[:count]
            line.unrecorded_since = taken_at
        self._recorded.set()

    def start(self, claims: dict[str, Claim], claimed_at: ClaimTime, *, stale: bool) -> None:
        """`stale` claims were made under a config that is gone, or for a worker that is ending."""
        for name, claim in claims.items():
            if (line := self.lines.get(name)) is None:
                if not claim.requests:
                    continue
                line = self.lines[name] = Line()
            if stale or (
                line.ready and claim.requests and _entry_of(line.ready[0]) is not _entry_of(claim.requests[0])
            ):
                line.stop()
            line.add(claim, claimed_at)
            if line.ready:
                for _ in range(min(line.ready[-1][0].terms.senders, line.parallel) - line.senders):
                    line.senders += 1
                    self._tasks.add(asyncio.create_task(self._send_what_is_ready(name, line)))
        self.lines = {name: line for name, line in self.lines.items() if line.senders or line.reports}
        if any(line.reports for line in self.lines.values()):
            self._record_by(claimed_at.arrived + _RECORD_AFTER)

    def hand_back_stale(self, now: float) -> float:
        """Returns when to call it again."""
        oldest = math.inf
        for line in self.lines.values():
            if line.count > line.in_flight:
                if (since := line.waiting_since()) + _START_WITHIN <= now:
                    self._stop(line)
                else:
                    oldest = min(oldest, since)
        return oldest + _START_WITHIN

    def stop(self) -> None:
        """Hand back all that has not started. The attempts in flight go on."""
        for line in self.lines.values():
            self._stop(line)

    def abandon(self) -> None:
        """End the attempts in flight too. They are recorded with an unknown result."""
        self.stop()
        for task in self._tasks:
            # A task that is cancelled before its first step would never run its `finally`.
            task.get_loop().call_soon(task.cancel)

    def _stop(self, line: Line) -> None:
        line.stop()
        self._recorded.set()
        if line.reports:
            self._record_by(0)

    def _record_by(self, moment: float) -> None:
        if moment < self.record_at:
            self.record_at = moment
            self._wake()

    async def _send_what_is_ready(self, name: str, line: Line) -> None:
        """One sender. It ends when nothing is ready, or when the next lease allows fewer senders."""

        def report(made: Report) -> None:
            if not line.reports:
                line.unrecorded_since = monotonic()
            if self.record_at == math.inf:
                self._record_by(monotonic() + _RECORD_AFTER)
            line.reports.append(made)

        try:
            while line.ready and line.senders <= line.ready[0][0].terms.senders:
                if line.reports and monotonic() - line.unrecorded_since > MOST_UNRECORDED:
                    self._recorded.clear()
                    await self._recorded.wait()
                    continue
                (request, claimed_at), goes_on = line.start(), False
                try:
                    made = await self._sender.send(request, claimed_at, line, report)
                    report(made)
                    goes_on = self._lane_goes_on(name, line, made)
                finally:
                    line.finish(request, lane_goes_on=goes_on)
                    if (
                        line.count <= line.claim_at_count
                        or (not line.ready and line.claim_at_count >= 0)
                        or not goes_on
                    ):
                        self._record_by(0)
        finally:
            line.senders -= 1
            self._tasks.discard(asyncio.current_task())
            if self.others_wait or not self._tasks:
                self._record_by(0 if self.others_wait else math.inf)
                self._wake()

    def _lane_goes_on(self, name: str, line: Line, made: Report) -> bool:
        """It also stops every lane if the endpoint needs a rest, without waiting for the outbox to say so."""
        if not isinstance(made, Attempt):
            if made.rest:
                self.resting[name] = monotonic() + made.rest
                line.stop()
            return made.state != "pending"
        outcome = made.outcome
        if outcome.result is Result.DELIVERED or outcome.result is Result.REJECTED:
            line.failures = 0
            return not made.split
        line.failures += 1
        is_down = line.failures >= BREAKER_FAILURES or outcome.result in (Result.DOWN, Result.GONE)
        if is_down or outcome.retry_after:
            line.stop()
        return False


def _entry_of(request: Request) -> object:
    return request[0].terms.endpoint
