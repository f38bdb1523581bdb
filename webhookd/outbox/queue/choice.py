"""Which of an endpoint's deliveries a claim takes, once `sender_shares` has given it senders.

Nothing here touches the database, the network or a clock.
"""

import math
import uuid
from collections.abc import Collection, Mapping

import msgspec

from webhookd import policy
from webhookd.config.model import Batch, Endpoint
from webhookd.outbox.endpoints import ANSWERING, FAILING, EndpointState
from webhookd.outbox.queue.for_each import Key
from webhookd.outbox.queue.leases import Past
from webhookd.outbox.queue.sender_shares import NOTHING, RATE_HORIZON, Room

CLAIM_AHEAD = 0.2  # Seconds of sending that are claimed, so that senders need not wait for a commit.
MOST_LEASED = 2000  # What one worker claims ahead, for all of its endpoints.
MEMORY = 12 * 1024 * 1024  # For claimed payloads; endpoints that may hang share as much again.
SMALL = 64 * 1024  # Each sender may have this many bytes of small events, however short memory is.
_CLOCK_SLACK = 2.0  # An event may be accepted this long after a claim has read the clock.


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

    def leave_newer_than(self, seq: int) -> None:
        """A lane ends before its first request that has such a row."""
        kept, ended = [], set()
        for request in self.requests:
            if (lane := request[0].lane) is not None and (lane in ended or request[-1].seq > seq):
                ended.add(lane)
                self.next_due = self._now
            else:
                kept.append(request)
        self.requests = kept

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
                hurried = filling[0].seq <= self.state.hurried_to
                if due_at <= self._now or flushed or hurried or filling[0].past.probe:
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
