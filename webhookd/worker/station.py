"""What one worker knows about one endpoint, and what it has yet to tell the outbox."""

import asyncio
from dataclasses import dataclass, field

from webhookd.config import Endpoint
from webhookd.outbox.claim import RATE_HORIZON
from webhookd.outbox.record import Report

_RUN_SECONDS = 0.1  # long enough to share a commit widely, short enough to hand the slot on soon
_LONGEST_RUN = 100


@dataclass(eq=False, slots=True)
class Station:
    """Its times are `time.monotonic`, unless a comment says otherwise."""

    endpoint: Endpoint
    gateway: bool = False
    claim_at: float | None = None  # when a claim may find work; None if nothing is queued
    not_before: float = 0.0  # other workers have its slots, so asking again at once is no use
    served_at: float = 0.0

    running: dict[int, int] = field(default_factory=dict)  # payload bytes, by the run's token
    halts: int = 0  # runs that began before this last rose must stop
    rest_until: float = 0.0  # Retry-After, by the instance's clock
    next_start: float = 0.0  # rate_limit
    answering: bool | None = None  # whether the last attempt got an answer; None before the first
    pace: float = _RUN_SECONDS  # seconds an attempt takes, of late

    reports: list[Report] = field(default_factory=list)
    record_at: float | None = None  # when the outbox must next be told
    recorded: asyncio.Event = field(default_factory=asyncio.Event)  # set once `reports` is committed

    @property
    def run_length(self) -> int:
        return max(1, min(_LONGEST_RUN, int(_RUN_SECONDS / self.pace)))

    @property
    def ask_at(self) -> float | None:
        if self.claim_at is None:
            return None
        early = RATE_HORIZON / 2 if self.endpoint.rate_limit else 0  # the claim itself takes time
        return max(self.claim_at - early, self.not_before)

    def may_claim(self, now: float) -> bool:
        return (at := self.ask_at) is not None and at <= now

    def must_record(self, now: float) -> bool:
        return self.record_at is not None and self.record_at <= now

    def time_attempt(self, seconds: float) -> None:
        self.pace = max(0.7 * self.pace + 0.3 * seconds, 1e-6)

    def record_by(self, moment: float) -> bool:
        """True if that is sooner than planned."""
        sooner = self.record_at is None or moment < self.record_at
        if sooner:
            self.record_at = moment
        return sooner
