"""Sending one request: check that it is still wanted, render and sign it, make the attempt, and report."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from webhookd import policy
from webhookd.config import Endpoint
from webhookd.errors import DamagedError, MissingKeyError, NothingToSend, RenderError, ShortageError
from webhookd.filters import late_skip_reason, loop_guard_reason, subscribes
from webhookd.formats.request import Request, build_batch_request, build_request, runs_templates
from webhookd.instance import Instance
from webhookd.outbox.queue.leases import LEASE_MARGIN, LOST, Attempt, Leased, NotSent, Report
from webhookd.outbox.queue.overdue import expiry_reason
from webhookd.outcome import Answer, Outcome, Result
from webhookd.transports.client import Client

log = logging.getLogger("webhookd")

_LATEST_START = LEASE_MARGIN - 4  # This leaves the whole timeout, and time to record the result.
_LARGE = 256 * 1024  # Rendering more than this on the event loop would stall the other senders.
_SPLIT_ON = (400, 413, 422)  # A batch may be refused with these for the sake of one member.
_NO_KEY = "the event cannot be decrypted just now"  # A tenant reads this, so it names no variable.
_REST = 0.5  # After a shortage of our own, or to leave an endpoint to the worker that has its key.
_WAIT_FOR_KEY = 2.0
_COMPLAIN_EVERY = 60.0


class ClaimTime(NamedTuple):
    monotonic: float  # when the claim's transaction began
    wall: float  # the same moment
    skew: float  # the outbox's clock less the monotonic one
    arrived: float = 0.0  # when the senders got the claim, by the monotonic clock


class InLine(Protocol):
    next_start: float
    held_lanes: set[int]


class Sender:
    def __init__(self, instance: Instance, client: Client) -> None:
        self.intake = instance.intake
        self.configured_at = 0.0  # When its keys were configured, by the outbox's clock.
        self.others_keys: Collection[str] = ()  # The ids of the encryption keys that other workers have.
        self._instance, self._clock, self._client = instance, instance.clock, client
        self._facts: WeakKeyDictionary[Endpoint, tuple[bool, float, bytes | None]] = WeakKeyDictionary()
        self._complained_at: dict[str, float] = {}

    async def send(
        self, deliveries: list[Leased], claimed_at: ClaimTime, line: InLine, report: Callable[[Report], None]
    ) -> Report:
        """Returns the request's report. `report` gets those on a batch's unwanted members, or on a cancel."""
        began, first = None, deliveries[0]
        try:
            endpoint = first.terms.endpoint
            in_thread, gap, url = self._facts.get(endpoint) or self._learn(endpoint)
            size = first.size if len(deliveries) == 1 else sum([delivery.size for delivery in deliveries])
            if in_thread or size >= _LARGE:
                left_out, request = await asyncio.to_thread(self._prepare, endpoint, deliveries, claimed_at)
            else:
                left_out, request = self._prepare(endpoint, deliveries, claimed_at)
            if left_out:
                gone = {each.deliveries[0].seq for each in left_out}
                deliveries = [delivery for delivery in deliveries if delivery.seq not in gone]
                for each in left_out:
                    report(each)
            if isinstance(request, NotSent) and request.state == "held":
                if first.lane is not None:
                    line.held_lanes.add(first.lane)
                return request
            # A hold is dropped if a worker with the key turns up. Until it is recorded, only holds follow it.
            if first.lane in line.held_lanes:
                line.held_lanes.remove(first.lane)
                return NotSent(deliveries)
            if isinstance(request, NotSent):
                return request
            if gap:
                start_at = max(first.start_at - claimed_at.skew, line.next_start, time.monotonic())
                line.next_start = start_at + gap
                await asyncio.sleep(start_at - time.monotonic())
            began, now = time.monotonic(), self._clock.now()
            # Both clocks, since the monotonic one stands still while a laptop sleeps.
            if began - claimed_at.monotonic > _LATEST_START or now - claimed_at.wall > _LATEST_START:
                return NotSent(deliveries)
            past = deliveries[0].past
            outcome, answer = await self._client.attempt(
                endpoint,
                request,
                now=now,
                uncertain=past.uncertain,
                last_status=past.last_answer,
                gateway=first.terms.gateway,
            )
            if endpoint.answer:
                outcome, answer = self._without_tokens(endpoint, outcome, answer)
            # The start is by the outbox's clock, which Retry-After and `rate_limit` go by.
            attempt = Attempt(deliveries, began + claimed_at.skew, time.monotonic() - began, outcome, url=url)
            if outcome.detail:
                attempt.outcome = replace(outcome, detail=self._storable(endpoint, outcome.detail))
                refused = outcome.status in _SPLIT_ON and outcome.result is Result.REJECTED
                attempt.split = refused and len(deliveries) > 1
            if answer and answer.body and not self.intake.cipher.problem:
                attempt.response = self.intake.cipher.seal(self.intake.kept_answer(endpoint, answer.body))
            return attempt
        except ShortageError as error:  # It is no failure of the receiver's.
            self._complain(f"{error}; deliveries wait until that is over")
            return NotSent(deliveries, rest=_REST)
        except asyncio.CancelledError:  # The worker is ending, and will not wait.
            if began is None:
                report(NotSent(deliveries))
            else:
                unknown = Outcome(Result.UNKNOWN, detail=LOST, uncertain=True)
                report(Attempt(deliveries, began + claimed_at.skew, time.monotonic() - began, unknown))
            raise
        except Exception as error:  # One delivery must not end the worker, nor be tried for ever.
            log.exception("delivery %s met a fault in webhookd", first.message.delivery_id)
            return NotSent(deliveries, "failed", f"a fault in webhookd: {type(error).__name__}")

    def _learn(self, endpoint: Endpoint) -> tuple[bool, float, bytes | None]:
        url = self.intake.cipher.seal(endpoint.url.encode()) if endpoint.tenant else None
        may_block = runs_templates(endpoint) or endpoint.answer
        facts = self._facts[endpoint] = may_block, policy.spacing(endpoint), url
        return facts

    def _prepare(
        self, endpoint: Endpoint, deliveries: list[Leased], claimed_at: ClaimTime
    ) -> tuple[list[NotSent], Request | NotSent]:
        now, batch = self._clock.now(), deliveries[0].batch if endpoint.batch else None
        wanted, left_out = [], []
        try:
            for delivery in deliveries:
                if (unwanted := self._open(endpoint, delivery, now, claimed_at)) is None:
                    wanted.append(delivery)
                elif unwanted.state == "pending":
                    return [], replace(unwanted, deliveries=deliveries)
                else:
                    left_out.append(unwanted)
            if not wanted:
                return left_out[:-1], left_out[-1]
            # The rest wait until this is on record. After a crash, another worker might send those members
            # too, under an id that the receiver has taken. What has expired is left out by every worker.
            if any(each.state != "expired" for each in left_out):
                return left_out, NotSent(wanted)
            if batch:
                return left_out, build_batch_request(endpoint, [d.message for d in wanted], batch, now)
            message = wanted[0].message
            amend = (
                partial(self._instance.phones.with_buttons, endpoint, message) if endpoint.answer else None
            )
            return left_out, build_request(endpoint, message, now, amend)
        except NothingToSend as reason:
            return left_out, NotSent(wanted, "cancelled", self._storable(endpoint, str(reason)))
        except RenderError as error:
            if len(wanted) > 1:
                return left_out, NotSent(wanted, split=True)
            return left_out, NotSent(wanted, "failed", self._storable(endpoint, str(error)))
        finally:
            for delivery in deliveries:
                delivery.message.payload = b""  # The attempt, and then its report, may wait long.

    def _open(
        self, endpoint: Endpoint, delivery: Leased, now: float, claimed_at: ClaimTime
    ) -> NotSent | None:
        """Decrypt the payload, unless the delivery is not to be sent."""
        message, directed, terms = delivery.message, delivery.directed, delivery.terms
        # An entry judges only what was accepted before it. Anything later came under it, or a newer one.
        predates = delivery.queued_at < terms.filters_before
        limit = endpoint.expires_after
        if limit is not None and not directed and now - message.occurred_at > limit:
            return NotSent([delivery], "expired", expiry_reason(limit))
        try:
            message.payload = self.intake.cipher.open(message.payload)
        except MissingKeyError as error:
            return self._without_key(endpoint, delivery, error, claimed_at.monotonic + claimed_at.skew)
        except DamagedError as error:
            return NotSent([delivery], "failed", str(error))
        if predates and not directed and not subscribes(endpoint, message.name):
            return NotSent([delivery], "cancelled", "the endpoint no longer subscribes to this event")
        reason = None
        if predates or directed:
            reason = late_skip_reason(endpoint, message, gateway=terms.gateway, matcher=not directed)
        elif message.woken:
            reason = loop_guard_reason(endpoint, gateway=terms.gateway)
        return NotSent([delivery], "cancelled", self._storable(endpoint, reason)) if reason else None

    def _without_key(
        self, endpoint: Endpoint, delivery: Leased, error: MissingKeyError, now: float
    ) -> NotSent:
        """A delivery is held, and so loses its place, only if no worker that has its key can be expected."""
        if error.key_id in self.others_keys:
            return NotSent([delivery], rest=_REST)
        from_a_newer_config = now - endpoint.order_timeout < delivery.queued_at > self.configured_at
        if from_a_newer_config and delivery.lane is not None:
            self._complain(f"a delivery waits for a worker that can read it: {error}")
            return NotSent([delivery], wait=_WAIT_FOR_KEY)
        return NotSent([delivery], "held", _NO_KEY if endpoint.tenant else str(error), key_id=error.key_id)

    def _without_tokens(
        self, endpoint: Endpoint, outcome: Outcome, answer: Answer | None
    ) -> tuple[Outcome, Answer | None]:
        mask = partial(self._instance.phones.without_tokens, endpoint)
        if answer and answer.body:
            answer = replace(answer, body=mask(answer.body.decode("latin-1")).encode("latin-1"))
        return replace(outcome, detail=outcome.detail and mask(outcome.detail)), answer

    def _complain(self, message: str) -> None:
        if time.monotonic() > self._complained_at.get(message, -_COMPLAIN_EVERY) + _COMPLAIN_EVERY:
            self._complained_at[message] = time.monotonic()
            log.error("%s", message)

    def _storable(self, endpoint: Endpoint, text: str) -> str:
        text = self.intake.redactor_for(endpoint.tenant).text(text)
        return text[:500].encode(errors="replace").decode().replace("\0", "?")
