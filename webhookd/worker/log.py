"""The worker's log: a line for each change of state, and none for each retry."""

import logging
import time
from collections import Counter
from collections.abc import Sequence

from webhookd.config import Config
from webhookd.outbox.queue.leases import Notice

log = logging.getLogger("webhookd")

_QUIET = 60.0  # what repeats within this many seconds is summed up afterwards
_LINES = {
    "failing": (logging.WARNING, "is failing"),
    "endpoint_down": (logging.ERROR, "is down, and its backlog is kept"),
    "endpoint_up": (logging.INFO, "is up"),
    "paused": (logging.ERROR, "is paused until `webhookd resume`"),
    "delivery_failed": (logging.ERROR, "failed"),
    "held": (logging.ERROR, "held"),
    "expired": (logging.WARNING, "expired"),
    "disabled": (logging.WARNING, "is disabled"),
}
_OF_DELIVERIES = ("delivery_failed", "held", "expired")


def log_config(config: Config, *, first: bool) -> None:
    if not first:
        log.info("reloaded %s", config.path.name)
    for problem in config.problems:
        log.log(logging.ERROR if problem.level == "error" else logging.WARNING, "%s", problem.message)


class NoticeLog:
    def __init__(self) -> None:
        self._quiet_until: dict[tuple[str, str], float] = {}
        self._unsaid: Counter[tuple[str, str]] = Counter()
        self._latest: dict[tuple[str, str], Notice] = {}

    def notices(self, notices: Sequence[Notice]) -> None:
        now = time.monotonic()
        for notice in notices:
            if notice.tenant is not None and notice.kind not in ("disabled", "held"):
                continue  # Tenants are many, and their failures are theirs to see.
            key = notice.endpoint, notice.kind
            if now >= self._quiet_until.get(key, 0):
                if notice.kind == "failing" or notice.kind in _OF_DELIVERIES:
                    self._quiet_until[key] = now + _QUIET
                _write(notice, notice.count + self._unsaid.pop(key, 0))
            elif notice.kind in _OF_DELIVERIES:
                self._unsaid[key] += notice.count
                self._latest[key] = notice

    def sum_up(self, *, last: bool = False) -> None:
        now = time.monotonic()
        for key in [key for key in self._unsaid if last or now >= self._quiet_until[key]]:
            self._quiet_until[key] = now + _QUIET
            _write(self._latest.pop(key), self._unsaid.pop(key))


def _write(notice: Notice, count: int) -> None:
    level, words = _LINES[notice.kind]
    facts: dict[str, object] = {"kind": notice.kind, "endpoint": notice.endpoint}
    if notice.kind in _OF_DELIVERIES:
        which = f"delivery {notice.delivery_id}" if count == 1 else f"{count:,} deliveries"
        facts |= {"count": count, "delivery_id": notice.delivery_id}
        log.log(level, 'endpoint "%s": %s %s: %s', notice.endpoint, which, words, notice.reason, extra=facts)
    else:
        log.log(level, 'endpoint "%s" %s: %s', notice.endpoint, words, notice.reason, extra=facts)
