"""Whether a fault explains that an event came again after a 2xx."""

from bisect import bisect
from collections.abc import Sequence
from operator import attrgetter

from benchmarks.chaos.facts import FREEZE, Arrival, Fault

# How long before a fault a 2xx may still have been unrecorded. The worker aims at 200 ms; the rest
# allows for a machine that the run overloads.
UNRECORDED = 5.0
# How long after a fault the receiver may still log a request that was already on its way.
IN_TRANSIT = 2.0


def cause(
    earlier: Arrival, repeat: Arrival, faults: Sequence[Fault], arrivals: Sequence[Arrival]
) -> Fault | str | None:
    """`arrivals` are in the order of their times."""
    for fault in faults:
        if repeat.at < fault.began or fault.ended < earlier.at - IN_TRANSIT or not fault.costs_results:
            continue
        if _sent_on_thawing(fault, repeat):
            return fault
        if _struck(fault, earlier) and (_near(earlier, fault) or _stalled_since(earlier, fault, arrivals)):
            return fault
    return "answered too late" if earlier.late else None


def _struck(fault: Fault, arrival: Arrival) -> bool:
    return fault.worker in (arrival.worker, None) and fault.receiver in (arrival.receiver, None)


def _near(arrival: Arrival, fault: Fault) -> bool:
    return fault.began - UNRECORDED <= arrival.at <= fault.began + IN_TRANSIT


def _sent_on_thawing(fault: Fault, repeat: Arrival) -> bool:
    """A worker frozen between checking its lease and writing to the socket sends when it thaws."""
    is_thawed = fault.kind == FREEZE and repeat.worker == fault.worker
    return is_thawed and fault.ended <= repeat.at <= fault.ended + IN_TRANSIT


def _stalled_since(earlier: Arrival, fault: Fault, arrivals: Sequence[Arrival]) -> bool:
    """A worker keeps a result that it cannot record. If it went on sending there, it had recorded it."""
    if fault.stalled_at is None or not fault.stalled_at - UNRECORDED <= earlier.at <= fault.began:
        return False
    silent_from = max(fault.stalled_at, earlier.at) + IN_TRANSIT
    first, last = (bisect(arrivals, at, key=attrgetter("at")) for at in (silent_from, fault.began))
    return not any(
        (each.worker, each.receiver) == (fault.worker, earlier.receiver) and each.signed_at > silent_from
        for each in arrivals[first:last]
    )
