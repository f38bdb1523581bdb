"""Accepting events within `max_size`: history goes first, then the largest backlog stops collecting."""

import time
from collections.abc import Sequence

from webhookd.clock import Clock
from webhookd.errors import EventTooLargeError, OutboxFullError
from webhookd.event import Event, Receipt
from webhookd.intake.accept import Intake
from webhookd.intake.prepare import Prepared
from webhookd.outbox import Connection, Database, capacity, memos
from webhookd.outbox.capacity import NOT_COLLECTING, Pressure
from webhookd.outbox.history import retention, skips

_PART = 1000  # A larger import is handled in parts, which bounds memory, but still in one transaction.
_PRESSURE_CACHED = 5.0  # seconds; finding the largest backlogs reads every endpoint that has one
_SOURCE_NOTED_EVERY = 1.0  # seconds; writers share that row, and would otherwise wait for each other
_COMMIT_REMEMBERED = 600.0  # seconds, which is far longer than a write is retried
_ADVICE = "deliver or cancel its backlog (see `webhookd status`), or raise max_size"


class Limits:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._pressure = 0.0, 0, Pressure()  # until when it holds, and for how many bytes stored
        self._noted: dict[str, float] = {}

    def accept(self, intake: Intake, events: Sequence[Event], *, spooled: bool) -> list[Receipt]:
        """Store all of the events or none. Raises OutboxFullError rather than drop one unnoticed."""
        parts = [intake.prepare(events[at : at + _PART]) for at in range(0, len(events), _PART)]
        receipts: list[Receipt] = []

        def write(connection: Connection) -> None:
            receipts[:] = self._store(connection, intake, parts, spooled) or receipts

        max_size = intake.config.settings.max_size
        while parts:
            try:
                self._database.write(write, brief=False)
                break
            except capacity.NoRoom as lack:
                if lack.needed > max_size:
                    raise EventTooLargeError(
                        "that is more than the whole outbox holds; raise max_size"
                    ) from None
                target = min(capacity.PRUNE_FROM * max_size, max_size - lack.likely)
                self._pressure = 0.0, 0, Pressure()  # The next try must judge by what pruning saw.
                if not self._prune_to(target, max_size):
                    raise _full() from None
        return receipts

    def accept_within(self, connection: Connection, intake: Intake, events: list[Prepared]) -> list[Receipt]:
        """In a caller's transaction, which `max_size` never fails. A worker marks who stops collecting."""
        routes, receipts = intake.routes(connection, self._clock, events), []
        for at in range(0, len(events), _PART):
            receipts += intake.store(connection, events[at : at + _PART], routes, callers_transaction=True)
            routes.any_woken = True  # That part may have woken a session.
        return receipts

    def _store(
        self, connection: Connection, intake: Intake, parts: list[list[Prepared]], spooled: bool
    ) -> list[Receipt] | None:
        """None if an earlier try of the same write turns out to have committed."""
        events = [each for part in parts for each in part]
        config, routes = intake.config, intake.routes(connection, self._clock, events)
        now, max_size = routes.moment.now, config.settings.max_size
        if not self._database.is_sqlite:
            # The reply to COMMIT can be lost, and the write is then tried again. This memo commits with the
            # events, and claiming it waits for a transaction that holds it, so the answer is certain.
            own = {memos.key("commit", events[0].seed): ""}
            if not memos.claim(connection, own, now, _COMMIT_REMEMBERED):
                return None

        used = capacity.charged(connection, tidy=True)
        pressed = self._pressed(connection, used, max_size, now)
        if used - pressed.excess >= capacity.STOP_COLLECTING_FROM * max_size and retention.has_history(
            connection
        ):
            raise capacity.NoRoom(0)
        routes.stopped = stopped = set(pressed.stopped)
        if spooled and stopped and all(e.name in stopped for e in config.endpoints.values() if e.enabled):
            raise _full()  # The events can wait in the spool, since that keeps nothing from another endpoint.

        # A tenant is refused only for its own backlog, and never because others have filled the outbox.
        room = max_size - (used - pressed.excess if any(each.tenant is None for each in events) else 0)
        receipts: list[Receipt] = []
        for part in parts:
            stored = capacity.charged(connection) - used if receipts else 0
            try:
                receipts += intake.store(connection, part, routes, room=room - stored)
            except capacity.NoRoom as lack:
                share = (len(receipts) + len(part)) / len(events)
                raise capacity.NoRoom(stored + lack.needed, 1 / share) from None
            routes.any_woken = True  # An earlier part may have woken a session.
        if stopped and not spooled and (refusal := _refusal(events, receipts)):
            self._pressure = 0.0, used, pressed  # Whoever is refused is let in as soon as there is room.
            raise refusal
        self._note_sources(connection, {each.event.via for each in events}, now)
        return receipts

    def _pressed(self, connection: Connection, used: int, max_size: int, now: float) -> Pressure:
        until, used_then, pressed = self._pressure
        if time.monotonic() > until or abs(used - used_then) > max_size / 200:
            pressed = capacity.pressure(connection, used, max_size, now)
            self._pressure = time.monotonic() + _PRESSURE_CACHED, used, pressed
        return pressed

    def _note_sources(self, connection: Connection, vias: set[str], now: float) -> None:
        stale = {via for via in vias if abs(now - self._noted.get(via, 0)) > _SOURCE_NOTED_EVERY}
        skips.note_sources(connection, stale, now)
        self._noted |= dict.fromkeys(stale, now)

    def _prune_to(self, target: float, max_size: int) -> bool:
        """False if there is no point in trying the write again."""
        pruned = False
        while self._database.write(lambda connection: retention.make_room(connection, target, max_size)):
            pruned = True
        if pruned:
            return True
        # Another process may be pruning, or may just have finished.
        time.sleep(0.01)
        return self._database.read(
            lambda c: (
                retention.has_history(c) or capacity.used(c) <= target + capacity.tenants_excess(c, max_size)
            )
        )


def _refusal(events: list[Prepared], receipts: list[Receipt]) -> OutboxFullError | None:
    """An event that no endpoint collects is refused. A tenant's is not if that would refuse others' too."""
    any_taken = any(receipt.deliveries for receipt in receipts)
    for event, receipt in zip(events, receipts, strict=True):
        for skip in () if receipt.deliveries or (event.tenant and any_taken) else receipt.skipped:
            if skip.reason == NOT_COLLECTING:
                stopped = f'endpoint "{skip.endpoint}" has stopped collecting'
                return OutboxFullError(f"the outbox is near max_size, so {stopped}; {_ADVICE}")
    return None


def _full() -> OutboxFullError:
    return OutboxFullError(f"the outbox is at max_size, and nothing was stored; {_ADVICE}")
