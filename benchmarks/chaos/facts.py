"""What a chaos run observes: the requests that receivers saw, and the faults that it caused."""

from dataclasses import dataclass

import msgspec

DATABASE_CRASH = "database crash"
FREEZE = "worker frozen"
KILL = "worker killed"
HANGING, REFUSING = "tenants hanging", "tenants refusing"


class Arrival(msgspec.Struct, frozen=True, gc=False):
    """One event in one request. With a million that it had to follow, the garbage collector would stall."""

    event: int
    delivery_id: str
    request_id: str  # the batch's id, or else the delivery's
    members: tuple[int, ...]  # every event in the request
    receiver: str
    worker: int  # the process id of the sender
    signed_at: float
    at: float
    ended_at: float  # when the sender had its answer, or gave up
    accepted: bool  # the receiver answered 2xx
    late: bool = False  # answered about a whole `timeout` after it was signed, so the attempt had failed
    intact: bool = True  # it held what was emitted, or the right totals

    def tell(self, zero: float) -> str:
        answer = "taken too late" if self.accepted and self.late else "taken" if self.accepted else "refused"
        return (
            f"{self.at - zero:+.3f} s: event {self.event} from worker {self.worker} at {self.receiver} was"
            f" {answer}; it was signed {self.at - self.signed_at:.3f} s before, as {self.request_id}"
        )


@dataclass(frozen=True, eq=False)
class Fault:
    kind: str
    began: float
    ended: float
    costs_results: bool = False  # whether it may make a worker forget a 2xx, and so repeat a delivery
    worker: int | None = None  # None: any worker
    receiver: str | None = None  # None: at any receiver
    stalled_at: float | None = None  # since when the worker that it struck may have been unable to write
    effect: str = "deliveries sent again"  # what shows that it did harm
    effects: int | None = None  # how many of those there were; None if only the checker can tell

    def tell(self, zero: float) -> str:
        victim = f" ({self.worker or self.receiver})" if self.worker or self.receiver else ""
        return f"{self.began - zero:+.3f} to {self.ended - zero:+.3f} s: {self.kind}{victim}"
