"""Judging a chaos run from what the receivers saw. Nothing here trusts webhookd's own log.

- Lost: an accepted event, or the summary of a turn, never got a 2xx.
- Not meant for that endpoint: it reached one that should not get it, such as another tenant's.
- With wrong content or totals: it came with another name or session, or a summary miscounted its turn.
- With a changed id: an event, or the summary of one turn, arrived under two delivery ids.
- In a changed batch: it came again in a batch with another id or other members.
- Out of order: it was tried before those ahead of it had a 2xx; see `order`.
- Unexplained duplicates: it came again after a 2xx that was given in time, and no fault explains that.

A kill, a freeze or a refusing receiver explains a duplicate if it struck that worker or receiver within 5 s
of the 2xx; see `repeats`. A fault of the database explains none. On SQLite, the clock's step forward and a
worker that is frozen with the write lock end every lease, so they count as striking every worker. So does
a machine that stands still for 4 s.

`run` also fails if a worker ended by itself, a signature was wrong, an emit failed with an error that names
no fault, or the log does not call exactly those deliveries delivered that a receiver took.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.chaos import order, repeats
from benchmarks.chaos.facts import Arrival, Fault

BREACHES = LOST, STRAY, WRONG, RENAMED, REGROUPED, OUT_OF_ORDER, UNEXPLAINED = (
    "lost",
    "not meant for that endpoint",
    "with wrong content or totals",
    "with a changed id",
    "in a changed batch",
    "out of order",
    "unexplained duplicates",
)
_NEAR = 30  # seconds within which a fault is worth telling


@dataclass
class Findings:
    expected: int  # how many events should have arrived
    arrivals: Sequence[Arrival] = field(repr=False)
    faults: Sequence[Fault] = field(repr=False)
    # For each promise, the events that broke it, each with the others that have a part in its story.
    breaches: dict[str, dict[int, list[int]]] = field(default_factory=lambda: {name: {} for name in BREACHES})
    explained: Counter[Fault | str] = field(default_factory=Counter)  # duplicates by their cause
    probes: set[int] = field(default_factory=set)

    def story(self, breach: str, event: int) -> list[str]:
        """The requests and faults around one breach, in order, timed from the event's first arrival."""
        cast = {event, *self.breaches[breach][event][:3]}
        requests = [each for each in self.arrivals if each.event in cast]
        own = [each.at for each in requests if each.event == event]
        if not own:
            return [f"event {event} never arrived"]
        near = [each for each in self.faults if own[0] - _NEAR < each.ended and each.began < own[-1] + _NEAR]
        steps = [(each.at, each) for each in requests] + [(each.began, each) for each in near]
        return [each.tell(own[0]) for _, each in sorted(steps, key=lambda step: step[0])]


def check(
    lanes: Mapping[int, str | None],
    arrivals: Sequence[Arrival],
    faults: Sequence[Fault],
    order_timeout: float,
) -> Findings:
    """`lanes` names, for each event in the order it was accepted, the line it must keep its place in."""
    findings = Findings(len(lanes), arrivals, faults)
    _check_identity(findings, lanes)
    _check_repeats(findings)
    for each in order.overtakings(lanes, arrivals, order_timeout):
        if each.is_probe:
            findings.probes.add(each.arrival.event)
        else:
            findings.breaches[OUT_OF_ORDER].setdefault(each.arrival.event, each.ahead)
    return findings


def _check_identity(findings: Findings, lanes: Mapping[int, str | None]) -> None:
    taken, ids, batches = set(), defaultdict(set), defaultdict(set)
    for each in findings.arrivals:
        ids[each.event].add(each.delivery_id)
        if each.request_id != each.delivery_id:
            batches[each.event].add((each.request_id, each.members))
        if each.accepted:
            taken.add(each.event)
    for breach, events in {
        LOST: [event for event in lanes if event not in taken],
        STRAY: [event for event in ids if event not in lanes],
        WRONG: [each.event for each in findings.arrivals if not each.intact],
        RENAMED: [event for event, seen in ids.items() if len(seen) > 1],
        REGROUPED: [event for event, seen in batches.items() if len(seen) > 1],
    }.items():
        findings.breaches[breach] = {event: [] for event in events}


def _check_repeats(findings: Findings) -> None:
    last_taken: dict[int, Arrival] = {}  # only while no repeat has followed it
    for arrival in findings.arrivals:
        if earlier := last_taken.pop(arrival.event, None):
            if cause := repeats.cause(earlier, arrival, findings.faults, findings.arrivals):
                findings.explained[cause] += 1
            else:
                findings.breaches[UNEXPLAINED][arrival.event] = []
        if arrival.accepted:
            last_taken[arrival.event] = arrival
