"""For the tests of an application that emits events."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from webhookd import jsontext
from webhookd.api import Outbox, captures
from webhookd.instance import Instance
from webhookd.outbox.history import stored
from webhookd.outbox.queue.enqueue import readable

__all__ = ["CapturedEvent", "capture"]


@dataclass(frozen=True)
class CapturedEvent:
    name: str
    extra: dict[str, Any]  # As a receiver will see it: JSON values, redacted.
    session_id: str
    event_id: str | None  # An encrypted outbox keeps only a hash, so None for another process's event.
    deliveries: dict[str, str]  # The delivery id for each endpoint's name.
    tenant: str | None = None


@contextmanager
def capture(outbox: Outbox) -> Iterator[Sequence[CapturedEvent]]:
    """Yield the events that are committed during the block. Look at them inside it or afterwards.

    They are read from the outbox, so an event is absent if it was rolled back or went to no endpoint.
    """
    captured = _Captured(outbox)
    captures[token := object()] = captured.event_ids
    try:
        yield captured
    finally:
        del captures[token]
        captured.final = captured.read()


class _Captured(Sequence[CapturedEvent]):
    def __init__(self, outbox: Outbox) -> None:
        self.final: list[CapturedEvent] | None = None
        self.event_ids: dict[str, str] = {}
        self._outbox = outbox
        self._before = outbox._observe(lambda instance: instance.database.read(stored.latest))

    def read(self) -> list[CapturedEvent]:
        return self._outbox._observe(self._stored) if self.final is None else self.final

    def _stored(self, instance: Instance) -> list[CapturedEvent]:
        events: dict[int, CapturedEvent] = {}
        for row in instance.database.read(lambda connection: stored.since(connection, self._before)):
            if row.seq not in events:
                body = jsontext.loads(instance.intake.cipher.open(row.payload))
                name, extra, session_id = body["hook_event_name"], body["extra"], body["session_id"]
                event_id = self.event_ids.get(row.id) or readable(row.event_id)
                events[row.seq] = CapturedEvent(name, extra, session_id, event_id, {}, row.tenant)
            events[row.seq].deliveries[row.endpoint] = row.id
        return list(events.values())

    def __getitem__(self, place: Any) -> Any:
        return self.read()[place]

    def __iter__(self) -> Iterator[CapturedEvent]:
        return iter(self.read())

    def __len__(self) -> int:
        return len(self.read())

    def __eq__(self, other: object) -> bool:
        return self.read() == other

    def __repr__(self) -> str:
        return repr(self.read())
