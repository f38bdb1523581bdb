"""A long list of events in little memory."""

from collections.abc import Callable, Sequence
from typing import overload

from msgspec.structs import replace

from webhookd import jsontext
from webhookd.event.model import Event


class Packed(Sequence[Event]):
    """Keeps each body as JSON, which is several times smaller. `reached` hears where each slice begins."""

    def __init__(self, reached: Callable[[int], object]) -> None:
        self._items: list[tuple[Event, bytes]] = []
        self._reached = reached

    def append(self, event: Event) -> None:
        self._items.append((replace(event, body={}), jsontext.dumps(event.body)))

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, place: int) -> Event: ...

    @overload
    def __getitem__(self, place: slice) -> list[Event]: ...

    def __getitem__(self, place: int | slice) -> Event | list[Event]:
        if isinstance(place, int):
            return _unpack(*self._items[place])
        self._reached(place.start or 0)
        return [_unpack(*item) for item in self._items[place]]


def _unpack(event: Event, body: bytes) -> Event:
    return replace(event, body=jsontext.loads(body))
