"""Events from a file or a request that holds JSON objects, JSON Lines or arrays, read one at a time.

msgspec parses every event. It cannot say where a value ends in a longer text, so unless an event fills one
line, the standard library's decoder finds its end first. That one also says where broken JSON goes wrong.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, BinaryIO, overload

import msgspec
from msgspec.structs import replace

from webhookd import jsontext
from webhookd.errors import EventError, EventTooLargeError
from webhookd.event import Event, to_event
from webhookd.jsontext import MAX_BYTES

_CHUNK = 256 * 1024
_GAP = re.compile(r"[ \t\r\n\ufeff]*")  # joining two files leaves a byte order mark between events
_LONGEST_TOKEN = len("-Infinity")
# Used only to find where a value ends, so its integers need not be converted.
_scan = json.JSONDecoder(parse_int=len).raw_decode


def read_events(
    stream: BinaryIO, *, label: str, via: str, source: str | None = None, hops: int = 0
) -> Iterator[Event]:
    """Yield each event in turn. Raises EventError or EventTooLargeError, naming the line and the cause."""
    reader = _Reader(stream)
    with _placed(reader, label):
        for value in reader.values():
            yield to_event(value, via=via, source=source, hops=hops)


def read_object(stream: BinaryIO, *, label: str) -> dict[str, Any]:
    """The one JSON object that a stream holds, which need not be a whole event. Raises EventError."""
    reader = _Reader(stream)
    with _placed(reader, label):
        found = list(islice(reader.values(), 2))
        if len(found) != 1 or not isinstance(found[0], dict):
            raise EventError("it must hold one JSON object")
    return found[0]


@contextmanager
def _placed(reader: "_Reader", label: str) -> Iterator[None]:
    try:
        yield
    except EventError as error:
        item = f", item {reader.item} of the array" if reader.item else ""
        raise type(error)(f"{label}, line {reader.line}{item}: {error}") from None


class _Reader:
    """A window on the text. `line` and `item` say where the value being read begins."""

    def __init__(self, stream: BinaryIO) -> None:
        self.line, self.item = 1, 0
        self._chunks = _decoded(stream)
        self._text, self._at = "", 0

    def values(self) -> Iterator[Any]:
        if not self._peek():
            raise EventError("there is no event, only empty text")
        tried_line = 0
        while first := self._peek():
            if first == "[":
                yield from self._array()
                continue
            # Usually the rest of the line is one event. That is tried only once for each line, or a long
            # line of many events would be read again for each of them.
            end = self._text.find("\n", self._at) if self.line != tried_line else None
            tried_line = self.line
            if (
                end is not None
                and (value := self._event_up_to(len(self._text) if end < 0 else end)) is not None
            ):
                yield value
            else:
                yield from self._value()

    def _event_up_to(self, end: int) -> dict[str, Any] | None:
        if end - self._at > MAX_BYTES // 4:  # it may be past the limit once it is counted in bytes
            return None
        try:
            value = jsontext.loads_strictly(self._text[self._at : end])
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        if not isinstance(value, dict):
            return None
        self._at = end
        return value

    def _array(self) -> Iterator[Any]:
        self._at += 1
        after = self._peek()
        while after != "]":
            if self._peek() == "]":
                raise EventError("not valid JSON: a comma stands before the closing ]")
            self.item += 1
            yield from self._value()
            after = self._peek()
            if after not in (",", "]"):
                raise EventError("not valid JSON: expected , or ] after it")
            self._at += after == ","
        self._at += 1
        self.item = 0

    def _value(self) -> Iterator[Any]:
        end = self._find_end()
        text = self._text[self._at : end]
        if len(text) > MAX_BYTES // 4 and len(text.encode("utf-8", "surrogatepass")) > MAX_BYTES:
            raise EventTooLargeError(jsontext.TOO_LARGE)
        yield jsontext.loads(text)
        self._move_to(end)  # only now, so that a complaint about the value names its first line

    def _find_end(self) -> int:
        while True:
            try:
                return _scan(self._text, self._at)[1]
            except RecursionError:
                raise EventError(jsontext.TOO_DEEP) from None
            except json.JSONDecodeError as error:
                held = len(self._text) - self._at
                cut_short = (
                    error.msg.startswith("Unterminated") or error.pos >= len(self._text) - _LONGEST_TOKEN
                )
                if cut_short and held > MAX_BYTES:
                    raise EventTooLargeError(jsontext.TOO_LARGE) from None
                if not cut_short or not self._extend(min(3 * held, MAX_BYTES + 1 - held)):
                    raise EventError(self._explain(error)) from None

    def _explain(self, error: json.JSONDecodeError) -> str:
        if error.msg.startswith("Unterminated") or not self._text[error.pos :].strip():
            return "not valid JSON: it ends before the event is complete"
        before = self._text[self._at : error.pos]
        place = f"character {len(before) + 1}"
        if lines := before.count("\n"):
            place = f"line {self.line + lines}, column {error.colno}"
        cause = error.msg.removesuffix(" at")
        found, hint = self._text[error.pos : error.pos + 3], ""
        if found.startswith(("```", "//", "/*", "#")):
            hint = "; remove comments and ``` lines"
        elif found.startswith(("}", "]")) and before.rstrip().endswith(","):
            hint = f"; remove the comma before the {found[0]}"
        return f"not valid JSON: {cause[0].lower()}{cause[1:]} at {place}{hint}"

    def _peek(self) -> str:
        """Pass over white space and return the next character, or nothing at the end."""
        while True:
            if gap := _GAP.match(self._text, self._at):
                self._move_to(gap.end())
            if self._at < len(self._text) or not self._extend(1):
                return self._text[self._at : self._at + 1]

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _extend(self, wanted: int) -> bool:
        parts = [self._text[self._at :]]
        try:
            while wanted > 0 and (chunk := next(self._chunks, "")):
                parts.append(chunk)
                wanted -= len(chunk)
        except UnicodeDecodeError as error:
            parts.append(error.object[: error.start].decode(error.encoding, "replace"))
            self.line, self.item = self.line + sum(part.count("\n") for part in parts), 0
            raise EventError(f"not valid {error.encoding.upper()}; save it as UTF-8") from None
        if len(parts) > 1:
            self._text, self._at = "".join(parts), 0
        return len(parts) > 1


def _decoded(stream: BinaryIO) -> Iterator[str]:
    raw = stream.read(_CHUNK)
    while 0 < len(raw) < 4 and (more := stream.read(_CHUNK)):
        raw += more
    decoder = codecs.getincrementaldecoder(json.detect_encoding(raw))("surrogatepass")
    while raw:
        if text := decoder.decode(raw):
            yield text
        raw = stream.read(_CHUNK)
    decoder.decode(b"", final=True)


class Packed(Sequence[Event]):
    """A long list of events in little memory: each body is kept as JSON, which is several times smaller.

    `reached` is told where each slice that is taken begins, for a progress bar.
    """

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
