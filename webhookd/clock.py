"""Time, as seconds since the epoch, and its written form."""

import time
from datetime import UTC, datetime


class Clock:
    """The wall clock. Tests move it forward instead of sleeping."""

    def __init__(self) -> None:
        self.ahead = 0.0

    def now(self) -> float:
        return time.time() + self.ahead

    def advance(self, seconds: float) -> None:
        self.ahead += seconds


def iso(moment: float) -> str:
    """UTC as Hermes writes it: microseconds unless they are zero, then `Z`."""
    return datetime.fromtimestamp(moment, UTC).isoformat()[:-6] + "Z"


def parse_iso(text: str) -> float:
    """Read an ISO 8601 time, as UTC if it names no zone. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def span(seconds: float) -> str:
    """A duration in its largest fitting unit, such as `90s` or `3h`."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size or seconds == size:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds:.0f}s" if seconds >= 10 else f"{round(max(seconds, 0), 2):g}s"
