"""Sharing a worker's senders among endpoints, so that those which hang cannot starve those which answer."""

from collections.abc import Sequence

from webhookd.worker.station import Station


class Shares:
    """Hands out the free senders for one round of claims.

    Endpoints not known to answer divide three quarters of the pool among them, and those that answer
    divide the rest. The last eighth is kept for an endpoint's first sender.
    """

    def __init__(self, busy: Sequence[Station], pool: int, *, workers: int, alone: bool) -> None:
        """`busy` holds each station with runs or with work due. `alone`: the config has one endpoint."""
        self._pool = pool
        self._workers = workers
        self._common = pool if alone else pool - pool // 8
        self._doubtful = pool if alone else pool - pool // 4
        self._used = sum([len(station.running) for station in busy])
        silent = [len(station.running) for station in busy if not station.answering]
        self._each_silent = self._doubtful // max(len(silent), 1)
        self._each_answering = (self._common - sum(silent)) // max(len(busy) - len(silent), 1)

    def take(self, station: Station) -> int:
        """How many more runs this station may start."""
        running = len(station.running)
        fair = self._each_answering if station.answering else self._each_silent
        allowed = min(max(fair, 1), -(-station.endpoint.concurrency // self._workers))
        ceiling = self._common if station.answering else self._doubtful
        count = max(0, min(allowed - running, ceiling - self._used))
        if not count and not running:
            count = int(self._used < (self._common if station.answering is False else self._pool))
        self._used += count
        return count
