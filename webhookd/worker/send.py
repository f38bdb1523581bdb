"""Sending one request: check that it is still wanted, render and sign it, make the attempt, and report."""

import asyncio
import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from webhookd import policy
from webhookd.config import Endpoint
from webhookd.endpoints.filters import late_skip_reason, subscribes
from webhookd.errors import DamagedError, MissingKeyError, NothingToSend, RenderError
from webhookd.formats.request import Request, build_batch_request, build_request, runs_templates
from webhookd.instance import Instance
from webhookd.outbox.queue.leases import LEASE_MARGIN, LOST, Leased
from webhookd.outbox.queue.overdue import expiry_reason
from webhookd.outbox.queue.reports import Attempt, NotSent, Report
from webhookd.outcome import Outcome, Result
from webhookd.transports.client import Client
from webhookd.worker.committer import ClaimTime

log = logging.getLogger("webhookd")

_LATEST_START = LEASE_MARGIN - 4  # This leaves the whole timeout, and time to record the result.
_LARGE = 256 * 1024  # Rendering more than this on the event loop would stall the other senders.
_NO_KEY = "the event cannot be decrypted just now"  # A tenant reads this, so it names no variable.


class Sender:
    """Sends for one endpoint, under one config."""

    def __init__(self, instance: Instance, client: Client, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.gateway = False
        self.answered: bool | None = None  # Whether the last attempt got an answer.
        self._intake, self._clock = instance.intake, instance.clock
        self._client = client
        self._in_thread = runs_templates(endpoint)
        self._gap = policy.spacing(endpoint)
        self._next_start = 0.0

    async def send(
        self, deliveries: list[Leased], claimed_at: ClaimTime, report: Callable[[Report], None]
    ) -> Report:
        """Returns the request's report. `report` gets those on a batch's unwanted members, or on a cancel."""
        began = None
        try:
            if self._in_thread or sum([delivery.size for delivery in deliveries]) >= _LARGE:
                left_out, prepared = await asyncio.to_thread(self._prepare, deliveries)
            else:
                left_out, prepared = self._prepare(deliveries)
            if left_out:
                gone = {each.deliveries[0].seq for each in left_out}
                deliveries = [delivery for delivery in deliveries if delivery.seq not in gone]
                for each in left_out:
                    report(each)
            if isinstance(prepared, NotSent):
                return prepared
            if self._gap:
                await self._wait_for_rate(deliveries[0].start_at - claimed_at.skew)
            began, now = time.monotonic(), self._clock.now()
            # Both clocks, since the monotonic one stands still while a laptop sleeps.
            if max(began - claimed_at.monotonic, now - claimed_at.wall) > _LATEST_START:
                return NotSent(deliveries)
            return await self._attempt(deliveries, prepared, now, began, claimed_at.skew)
        except asyncio.CancelledError:  # The worker is ending, and will not wait.
            if began is None:
                report(NotSent(deliveries))
            else:
                unknown = Outcome(Result.UNKNOWN, detail=LOST, uncertain=True)
                report(Attempt(deliveries, began + claimed_at.skew, time.monotonic() - began, unknown))
            raise
        except Exception as error:  # One delivery must not end the worker, nor be tried for ever.
            log.exception("delivery %s met a fault in webhookd", deliveries[0].message.delivery_id)
            return NotSent(deliveries, "failed", f"a fault in webhookd: {type(error).__name__}")

    def _prepare(self, deliveries: list[Leased]) -> tuple[list[NotSent], Request | NotSent]:
        now, batch = self._clock.now(), deliveries[0].batch if self.endpoint.batch else None
        wanted, left_out = [], []
        for delivery in deliveries:
            if unwanted := self._open(delivery, now):
                left_out.append(unwanted)
            else:
                wanted.append(delivery)
        if not wanted:
            return left_out[:-1], left_out[-1]
        try:
            if batch:
                return left_out, build_batch_request(self.endpoint, [d.message for d in wanted], batch, now)
            return left_out, build_request(self.endpoint, wanted[0].message, now)
        except NothingToSend as reason:
            return left_out, NotSent(wanted, "cancelled", self._storable(str(reason)))
        except RenderError as error:
            if len(wanted) > 1:
                return left_out, NotSent(wanted, split=True)
            return left_out, NotSent(wanted, "failed", self._storable(str(error)))
        finally:
            for delivery in deliveries:
                delivery.message.payload = b""  # The attempt, and then its report, may wait long.

    def _open(self, delivery: Leased, now: float) -> NotSent | None:
        """Decrypt the payload, unless the delivery is not to be sent. The entry may have changed since."""
        endpoint, message, directed = self.endpoint, delivery.message, delivery.directed
        limit = endpoint.expires_after
        if limit is not None and not directed and now - message.occurred_at > limit:
            return NotSent([delivery], "expired", expiry_reason(limit))
        cipher = self._intake.cipher
        try:
            message.payload = cipher.open(message.payload)
        except MissingKeyError as error:
            return NotSent([delivery], "held", _NO_KEY if endpoint.tenant else str(error), cipher=cipher)
        except DamagedError as error:
            return NotSent([delivery], "failed", str(error))
        if not directed and not subscribes(endpoint, message.name):
            return NotSent([delivery], "cancelled", "the endpoint no longer subscribes to this event")
        reason = late_skip_reason(endpoint, message, gateway=self.gateway, matcher=not directed)
        return NotSent([delivery], "cancelled", self._storable(reason)) if reason else None

    async def _wait_for_rate(self, booked: float) -> None:
        start_at = max(booked, self._next_start, time.monotonic())
        self._next_start = start_at + self._gap
        await asyncio.sleep(start_at - time.monotonic())

    async def _attempt(
        self, deliveries: list[Leased], request: Request, now: float, began: float, skew: float
    ) -> Attempt:
        first, cipher = deliveries[0], self._intake.cipher
        outcome, answer = await self._client.attempt(
            self.endpoint,
            request,
            now=now,
            uncertain=bool(first.uncertain),
            last_status=first.last_answer,
            gateway=self.gateway,
        )
        duration = time.monotonic() - began
        self.answered = answer is not None or outcome.result is Result.DELIVERED
        self.gateway |= outcome.gateway
        if outcome.detail:
            outcome = replace(outcome, detail=self._storable(outcome.detail))
        kept = None
        if answer and answer.body and not cipher.problem:
            kept = cipher.seal(self._intake.kept_answer(self.endpoint, answer.body))
        split = len(deliveries) > 1 and outcome.status in (400, 413) and outcome.result is Result.REJECTED
        # The start is by the outbox's clock, which Retry-After and `rate_limit` go by.
        return Attempt(deliveries, began + skew, duration, outcome, kept, split)

    def _storable(self, text: str) -> str:
        text = self._intake.redactor_for(self.endpoint.tenant).text(text)
        return text[:500].encode(errors="replace").decode().replace("\0", "?")
