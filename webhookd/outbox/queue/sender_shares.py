"""Which endpoints get a worker's senders, and how many. Nothing here touches the database or a clock."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import msgspec

from webhookd.config.model import Endpoint
from webhookd.outbox.endpoints import ANSWERING, FAILING, STANDINGS, UNTRIED, EndpointState

RATE_HORIZON = 0.05  # How far ahead a claim books the starts that `rate_limit` allows.

# An endpoint's senders count against several caps at once: the first of these three, the second too if it
# has not answered lately, the third too if it is failing, and its tenant's, which goes by the tenant's id.
Cap = int | str
_ALL, _MAY_HANG, _FAILING = range(3)
_CAPS_OF = {ANSWERING: (_ALL,), UNTRIED: (_ALL, _MAY_HANG), FAILING: (_ALL, _MAY_HANG, _FAILING)}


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
        kept = {_ALL: 0, _MAY_HANG: self.senders // 8, _FAILING: self.senders // 2}
        return self.senders - (0 if self.alone else kept[cap])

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

    # Senders that are busy for endpoints outside this claim are not shared out. The endpoints that want
    # fewest choose first, so that what they leave goes to the rest.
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
    caps = _CAPS_OF[standing]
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
