"""Judging a chaos run from what the receivers saw. Nothing here trusts webhookd's own log."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

# How long before a fault a 2xx may still have been unrecorded. The worker aims at 50 ms; the rest
# allows for a machine that the run overloads.
UNRECORDED = 5.0
# How long after a fault the receiver may still log a request that was already on its way.
IN_TRANSIT = 2.0

DATABASE_CRASH = "database crash"  # explains no duplicate: a worker must retry the write, not the POST


@dataclass(frozen=True)
class Arrival:
    event: int
    delivery_id: str
    at: float
    accepted: bool  # the receiver answered 2xx
    worker: int | None  # whose connection it came on; None if that was closed by then
    receiver: str
    late: bool = False  # answered about a whole `timeout` after it was signed, so the attempt had failed


@dataclass(frozen=True)
class Fault:
    kind: str
    began: float
    ended: float
    worker: int | None = None  # None: it can cost any worker a result
    receiver: str | None = None  # None: at any receiver

    def explains(self, earlier: Arrival, repeat: Arrival) -> bool:
        if repeat.at < self.began or self.kind == DATABASE_CRASH:
            return False
        if self._hit(earlier) and self.began - UNRECORDED <= earlier.at <= self.began + IN_TRANSIT:
            return True
        # A worker frozen between checking its lease and writing to the socket sends when it thaws.
        # Its deadline has passed, so it may hang up before the receiver can see whose connection it was.
        thawed = self.kind == "freeze" and self.ended <= repeat.at <= self.ended + IN_TRANSIT
        return thawed and repeat.worker in (self.worker, None)

    def _hit(self, arrival: Arrival) -> bool:
        its_worker = self.worker is None or arrival.worker in (self.worker, None)
        return its_worker and self.receiver in (arrival.receiver, None)


@dataclass
class Findings:
    lost: list[int] = field(default_factory=list)
    invented: list[int] = field(default_factory=list)
    renamed: list[int] = field(default_factory=list)  # arrived under more than one delivery id
    out_of_order: list[int] = field(default_factory=list)
    unexplained: list[int] = field(default_factory=list)  # came again after a 2xx, with no fault to blame
    explained: Counter[str] = field(default_factory=Counter)  # duplicates by kind of fault

    @property
    def breaches(self) -> dict[str, list[int]]:
        """The events that broke each promise."""
        return {
            "lost": self.lost,
            "never emitted": self.invented,
            "with a changed id": self.renamed,
            "out of order": self.out_of_order,
            "unexplained duplicates": self.unexplained,
        }


def check(lanes: Mapping[int, str | None], arrivals: Sequence[Arrival], faults: Sequence[Fault]) -> Findings:
    """`lanes` names, for each event in the order it was accepted, the line it must keep its place in."""
    findings = Findings()
    first_seen: dict[int, int] = {}  # by position in `arrivals`
    first_taken: dict[int, int] = {}
    last_taken: dict[int, Arrival] = {}  # only while no repeat has followed it
    ids = defaultdict(set)
    for position, arrival in enumerate(arrivals):
        first_seen.setdefault(arrival.event, position)
        ids[arrival.event].add(arrival.delivery_id)
        if earlier := last_taken.pop(arrival.event, None):
            if fault := next((fault for fault in faults if fault.explains(earlier, arrival)), None):
                findings.explained[fault.kind] += 1
            elif earlier.late:
                findings.explained["answered too late"] += 1
            else:
                findings.unexplained.append(arrival.event)
        if arrival.accepted:
            first_taken.setdefault(arrival.event, position)
            last_taken[arrival.event] = arrival

    findings.lost = [event for event in lanes if event not in first_taken]
    findings.invented = [event for event in first_seen if event not in lanes]
    findings.renamed = [event for event, seen in ids.items() if len(seen) > 1]
    findings.out_of_order = _overtakers(lanes, first_seen, first_taken)
    return findings


def _overtakers(lanes: Mapping[int, str | None], seen: dict[int, int], taken: dict[int, int]) -> list[int]:
    """Events that were even tried before the one ahead of them had been taken."""
    lines = defaultdict(list)
    for event, lane in lanes.items():
        if lane is not None and event in taken:
            lines[lane].append(event)
    pairs = (pair for line in lines.values() for pair in pairwise(line))
    return [event for ahead, event in pairs if seen[event] < taken[ahead]]
