"""What a claim takes: how many senders each endpoint gets, and then which of its deliveries.

Nothing here touches the database, the network or a clock.
"""

import math
import uuid
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import msgspec

from webhookd import policy
from webhookd.config.model import Batch, Endpoint
from webhookd.outbox.endpoints import ANSWERING, FAILING, STANDINGS, EndpointState
from webhookd.outbox.queue.for_each import Key
from webhookd.outbox.queue.leases import Past

CLAIM_AHEAD = 0.2  # Seconds of sending that are claimed, so that senders need not wait for a commit.
MOST_LEASED = 2000  # What one worker claims ahead, for all of its endpoints.
MEMORY = 12 * 1024 * 1024  # For claimed payloads; endpoints that may hang share as much again.
SMALL = 64 * 1024  # Each sender may have this many bytes of small events, however short memory is.
RATE_HORIZON = 0.05  # How far ahead a claim books the starts that `rate_limit` allows.
_CLOCK_SLACK = 2.0  # An event may be accepted this long after a claim has read the clock.

# Senders are counted against caps. A tenant's own cap goes by its id, which is text.
Cap = int | str
_ALL, _MAY_HANG, _FAILING = STANDINGS


class Holding(msgspec.Struct, frozen=True):
    """What a worker has claimed of one endpoint and not finished. It counts requests, and a batch is one."""

    tenant: str | None = None
    standing: int = ANSWERING
    senders: int = 0
    requests: int = 0
    parallel: int = 0  # how many of them could be in flight at once
    small_bytes: int = 0
    large_bytes: int = 0
    lanes: Mapping[int, int] = {}
    tokens: Collection[int] = ()
    has_suspect: bool = False


NOTHING = Holding()


class Room(msgspec.Struct, frozen=True):
    """A worker's senders, and what it has given them."""

    senders: int
    holdings: Mapping[str, Holding] = {}
    workers: int = 1  # alive, with this one
    alone: bool = False  # There is only one endpoint, so nothing need be kept from it.
    flushing: bool = False

    def size(self, cap: Cap) -> int:
        """Those that may hang get seven eighths, those that are failing half, and a tenant a quarter."""
        if isinstance(cap, str):
            return max(self.senders // 4, 1)
        return self.senders - (0 if self.alone else (0, self.senders // 8, self.senders // 2)[cap])

    def used(self) -> Counter[Cap]:
        used: Counter[Cap] = Counter()
        for holding in self.holdings.values():
            for cap in _caps(holding.tenant, holding.standing):
                used[cap] += holding.senders
        return used

    def free(self) -> tuple[list[int], set[str]]:
        """How many more endpoints of each standing could get a sender, and the tenants that could not."""
        used = self.used()
        free = [max(min(self.size(cap) - used[cap] for cap in _caps(None, each)), 0) for each in STANDINGS]
        return free, {cap for cap in used if isinstance(cap, str) and used[cap] >= self.size(cap)}


class Ask(msgspec.Struct, frozen=True):
    """An endpoint that has something to claim."""

    name: str
    tenant: str | None
    standing: int
    most: int  # senders


def share(room: Room, asks: Sequence[Ask]) -> dict[str, int]:
    """How many senders each endpoint may use. `asks` has the one that has been due longest first.

    Each gets one sender before any gets a second. While some wait for their first, those that have senders
    under the same cap get no more work: they finish what they have, and then wait in line like the others.
    """
    used, short = room.used(), set[Cap]()
    served = []
    for ask in asks:
        caps, has = _caps(ask.tenant, ask.standing), room.holdings.get(ask.name, NOTHING).senders
        if not has and (full := [cap for cap in caps if used[cap] >= room.size(cap)]):
            short.update(full)
            continue
        served.append((ask, caps, has))
        for cap in () if has else caps:
            used[cap] += 1

    # What the others have is not to be shared. Of the rest, those who want little leave more for the next.
    free = {cap: room.size(cap) - used[cap] for _, caps, _ in served for cap in caps}
    to_share, sharers = dict(free), Counter[Cap]()
    for _, caps, has in served:
        for cap in caps:
            to_share[cap] += has or 1
            sharers[cap] += 1
    for cap in () if room.alone else free.keys() & {_ALL, _MAY_HANG}:
        free[cap] -= room.senders // 8  # These are kept for endpoints that have none yet.
    granted = {}
    for ask, caps, has in sorted(served, key=lambda each: each[0].most):
        fair = min([to_share[cap] // sharers[cap] for cap in caps])
        count = max(min(ask.most, fair, (has or 1) + max(min([free[cap] for cap in caps]), 0)), 1)
        for cap in caps:
            free[cap] -= max(count - (has or 1), 0)
            to_share[cap] -= count
            sharers[cap] -= 1
        if not has or short.isdisjoint(caps):
            granted[ask.name] = count
    return granted


def _caps(tenant: str | None, standing: int) -> Sequence[Cap]:
    caps = (_ALL, _MAY_HANG, _FAILING)[: standing + 1]
    return caps if tenant is None else (*caps, tenant)


def most_senders(endpoint: Endpoint, state: EndpointState, worker: int, room: Room, now: float) -> int:
    """What the endpoint itself allows this worker. All workers share its `concurrency`."""
    horizon = RATE_HORIZON if endpoint.rate_limit else 0
    if endpoint.hold or state.paused or state.opens_at_for(endpoint, now) > now + horizon:
        return 0
    elsewhere: dict[int, int] = {}
    for lease in state.leases:
        if lease.worker != worker:
            elsewhere[lease.worker] = max(elsewhere.get(lease.worker, 0), lease.senders)
    most = 1 if state.health.down else endpoint.concurrency
    return max(min(most - sum(elsewhere.values()), math.ceil(most / room.workers)), 0)


class Memory:
    """The bytes that a worker may still claim, for endpoints that answer or for the others."""

    def __init__(self, room: Room, answering: bool, sharers: int) -> None:
        alike = [each for each in room.holdings.values() if (each.standing == ANSWERING) == answering]
        self.left = MEMORY - sum([_counted(h.small_bytes, h.large_bytes, h.senders) for h in alike])
        self.fair = MEMORY // max(sharers, 1)


def _counted(small_bytes: int, large_bytes: int, senders: int) -> int:
    return large_bytes + max(small_bytes - SMALL * senders, 0)


class Candidate(msgspec.Struct, gc=False):
    endpoint: str
    seq: int
    lane: int | None
    size: int
    due_at: float  # None behind the first of a lane
    retry_at: float | None
    queued_at: float
    directed: bool | None
    batch: str | None
    past: Past


Members = Mapping[str, list[Candidate]]  # By the id of their batch.


class Choice:
    """One endpoint's. Call `take_first`, read what `followers_needed` names, and call `take_followers`."""

    def __init__(
        self, endpoint: Endpoint, state: EndpointState, room: Room, senders: int, among: int, now: float
    ) -> None:
        """`among` is how many senders this claim and the earlier ones have for all endpoints."""
        self.endpoint, self.state, self.senders = endpoint, state, senders
        self.holding = room.holdings.get(endpoint.name, NOTHING)
        self.requests: list[list[Candidate]] = []  # The deliveries of each, in the order to send them.
        self.next_due: float | None = None  # Of the first ready row that was left.
        self.left_some = False  # Some lane may go on past what was taken of it.
        self.gathering: Candidate | None = None  # It leads a batch that waits until `next_due`.
        self._now, self._flushing = now, room.flushing
        self._first: list[Candidate] = []
        self._behind: dict[int, int] = {}  # By lane, how many rows to take behind those taken so far.

        gap = policy.spacing(endpoint)
        self._size = endpoint.batch.max if endpoint.batch else 1
        most = max(MOST_LEASED * senders // max(among, 1) // self._size, senders, 2)
        quick = state.pace and not gap and state.standing(now) != FAILING
        # So many requests does one sender get through before it would need more.
        self._each = min(max(round(CLAIM_AHEAD / state.pace), 1), most) if quick and state.pace else 1
        ahead = min(senders * self._each, most) - self.holding.requests
        self.limit = max(ahead, senders - self.holding.parallel, 0)
        if gap and self.limit:
            opens_at = max(now, state.opens_at_for(endpoint, now))
            self.limit = min(self.limit, 1 + int((now + RATE_HORIZON - opens_at) / gap))

    @property
    def parallel(self) -> int:
        """How many of the worker's requests for this endpoint could be in flight at once."""
        return self.holding.parallel + len(self._first)

    def take_first(self, ready: list[Candidate], *, may_take_suspect: bool) -> bool:
        """Take rows that are due. Returns whether a suspect may still be taken afterwards."""
        for row in ready:
            # A probe does not wait for any delivery's own backoff.
            due = row.retry_at is None or row.due_at <= self._now or self.state.health.down
            if due and len(self._first) < self.limit and (may_take_suspect or not row.past.suspect):
                self._first.append(row)
                may_take_suspect = may_take_suspect and not row.past.suspect
            elif self.next_due is None:
                self.next_due = self._now if due else row.due_at
        return may_take_suspect

    def followers_needed(self, moving: Collection[int | None]) -> dict[Key, int]:
        """`moving` has the lanes in which this worker has just finished a delivery.

        Those that it still has deliveries of are continued, so that a long lane never waits for a commit.
        """
        own, name = self.holding.lanes, self.endpoint.name
        continued = [lane for lane in own if lane in moving and own[lane] <= self._each // 2]
        begun = [row for row in self._first if row.lane is not None]
        spare = self.limit - len(self._first)
        each = min(math.ceil(spare / max(len(continued) + len(begun), 1)), self._each - 1)
        self._behind = dict.fromkeys(continued if each else (), each * self._size)
        needed = {Key(name, lane): count + 1 for lane, count in self._behind.items()}
        self.left_some = bool(own or (begun and not each)) or any(map(_goes_alone, begun))
        for row in begun:
            if count := (1 if _goes_alone(row) else 1 + each) * self._size - 1:
                assert row.lane is not None
                self._behind[row.lane] = count
                # Older rows of its lane are those that it overtakes, or that were replayed since.
                needed[Key(name, row.lane, row.seq if row.batch or row.past.probe else 0)] = count + 1
        return needed

    def take_followers(
        self, followers: Mapping[int, list[Candidate]], members: Members, memory: Memory
    ) -> None:
        first = {row.lane: row for row in self._first if row.lane is not None}
        lanes = [
            self._requests(first.get(lane), followers.get(lane, []), count, members)
            for lane, count in self._behind.items()
        ]
        alone = [[row] for row in self._first if row.lane not in self._behind]
        # Every lane's first request comes before any second one, in case memory runs out.
        firsts = sorted([lane[0] for lane in lanes if lane], key=lambda request: request[0].seq)
        small, large = self.holding.small_bytes, self.holding.large_bytes
        counted = had = _counted(small, large, self.senders)
        most = max(min(memory.fair, had + memory.left), had)
        for request in (*alone, *firsts, *(request for lane in lanes for request in lane[1:])):
            size = request[0].size if len(request) == 1 else sum([row.size for row in request])
            small, large = (small + size, large) if size <= SMALL else (small, large + size)
            then = _counted(small, large, self.senders)
            # One request may be larger than its share, or it would never go.
            if then > most and (counted or memory.left <= 0):
                self.next_due = self._now
                break
            counted = then
            self.requests.append(request)
        memory.left -= counted - had

    def _requests(
        self, first: Candidate | None, behind: list[Candidate], count: int, members: Members
    ) -> list[list[Candidate]]:
        """One lane's requests. `behind` has one row more than `count` if the lane goes on."""
        self.left_some |= len(behind) > count
        if self.endpoint.batch is None:
            requests = [[row] for row in ([first] if first else []) + behind[:count]]
        else:
            rows = ([first] if first else []) + behind[: count + 1]
            requests, filling = _cut(rows, members, self.endpoint.batch, more=len(behind) > count)
            if filling:
                due_at = _due_at(filling, self.endpoint.batch, self._now)
                flushed = self._flushing and self.endpoint.batch.at is None
                if due_at <= self._now or flushed or filling[0].past.probe:
                    requests.append(filling)
                elif first and not requests:
                    self.gathering, self.next_due = first, min(due_at, self.next_due or due_at)
            if first and requests and not any(row.seq == first.seq for each in requests for row in each):
                return [[first]]  # Replays came in ahead of it. The lane's other rows cannot go without it.
        for place, request in enumerate(requests):
            if _goes_alone(request[0]):
                return requests[:place] if place or not first else requests[:1]
        return requests


def _goes_alone(row: Candidate) -> bool:
    """Whether what comes of this delivery decides how those behind it are to be treated."""
    return row.past.probe or row.past.suspect


def new_batch_id() -> str:
    return uuid.uuid4().hex


def _cut(
    rows: list[Candidate], members: Members, limits: Batch, *, more: bool
) -> tuple[list[list[Candidate]], list[Candidate]]:
    """A lane's batches that are complete, in order, and a last one that could still take members.

    A batch keeps its members from when it is first claimed, and `members` has all of each such batch.
    `more` says that the lane goes on past `rows`.
    """
    batches: list[list[Candidate]] = []
    filling: list[Candidate] = []
    seen: set[str] = set()
    size = 0
    for row in sorted(rows, key=lambda row: row.seq):
        if row.batch:
            if row.batch not in seen:
                seen.add(row.batch)
                batches.append(members[row.batch])
            filling = []
            continue
        if not filling or len(filling) == limits.max or size + row.size > limits.max_bytes:
            filling, size = [], 0
            batches.append(filling)
        filling.append(row)
        size += row.size
    if more:
        return batches[:-1] or batches, []
    if filling and len(filling) < limits.max and size < limits.max_bytes:
        return batches[:-1], filling
    return batches, []


def _due_at(batch: list[Candidate], limits: Batch, now: float) -> float:
    """When a batch goes though it is not full."""
    oldest = min(row.queued_at for row in batch)
    if limits.at:
        return policy.next_time_of_day(limits.at, limits.tz, oldest)
    return now if oldest > now + _CLOCK_SLACK else oldest + limits.wait  # The clock may have stepped back.
