"""How much time and memory one run of a template or an expression may take.

Jinja's sandbox limits neither, and one event that freezes a worker or fills its memory would stop every
endpoint. So each step is counted once it is done. A step that can make far more than it was given, such as
padding, is estimated before it is taken, by the tables at the end.
"""

import re
import time
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from webhookd import jsontext

T = TypeVar("T")

# Sizes are in characters, and an item of a list or a map counts as eight.
_ITEM = 8
_ROOM = 2_000_000  # for one value, plus four times the size of the event
_ALL_VALUES = 64_000_000  # for all values together, plus the room for one
_LARGEST_INTEGER_BITS = 16_000
# These filters take time that grows with the square of their input.
_LONGEST_INPUT = {"striptags": 100_000, "wordwrap": 100_000, "pprint": 100_000, "urlize": 5_000}


class LimitError(Exception):
    """Its text goes on from "the template", and never quotes the event."""


class Budget:
    def __init__(self, values: Mapping[str, Any], seconds: float) -> None:
        self._unmeasured: Mapping[str, Any] | None = values
        self._room = _ROOM
        self._spent = 0
        self._seconds = seconds
        self._deadline = time.thread_time() + seconds  # CPU time, so that a busy machine fails no delivery

    def check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise LimitError(f"ran for more than {self._seconds:g}s")

    def expect(self, size: float) -> None:
        """Refuse a value of this size before it is made."""
        if not self._has_room(size):
            raise LimitError(f"needed a value of over {self._room:,} characters")

    def spend(self, value: T) -> T:
        """Count a value that has been made."""
        self.check_time()
        if isinstance(value, int) and value.bit_length() > _LARGEST_INTEGER_BITS:
            raise LimitError("made a number of thousands of digits")
        size = len(value) if isinstance(value, str) else _size_of(value, self._has_room)
        self.expect(size)
        self._spent += size
        if self._spent > _ALL_VALUES + self._room:
            raise LimitError(f"made over {_ALL_VALUES + self._room:,} characters in all")
        return value

    def _has_room(self, size: float) -> bool:
        if size > self._room and self._unmeasured is not None:  # few runs need the event measured
            self._room += 4 * len(jsontext.dumps(self._unmeasured))
            self._unmeasured = None
        return size <= self._room


budget: ContextVar[Budget] = ContextVar("budget")  # that of the run in progress


def check_filter(name: str, value: Any, arguments: tuple[Any, ...], keys: dict[str, Any]) -> None:
    if name in _LONGEST_INPUT and _size_of(value) > _LONGEST_INPUT[name]:
        raise LimitError(f"gave {name} more than {_LONGEST_INPUT[name]:,} characters")
    if name in _FILTER_SIZES:
        budget.get().expect(_FILTER_SIZES[name](value, *arguments, **keys))


def check_method(name: str, value: Any, arguments: tuple[Any, ...], keys: dict[str, Any]) -> None:
    if name in _METHOD_SIZES and isinstance(value, str | bytes | int):
        budget.get().expect(_METHOD_SIZES[name](value, *arguments, **keys))


def check_operator(operator: str, left: Any, right: Any) -> None:
    if operator == "%" and isinstance(left, str | bytes):
        budget.get().expect(_printf_size(left, right))
    for items, times in ((left, right), (right, left)):
        if operator == "*" and isinstance(items, str | bytes | list | tuple) and isinstance(times, int):
            budget.get().expect(_size_of(items) * times)


def _size_of(value: Any, goes_on: Callable[[int], bool] = lambda size: True) -> int:
    """A list that holds another twice counts it twice, as it would when written out."""
    size, waiting = 0, [value]
    while waiting and goes_on(size):
        item = waiting.pop()
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, int):
            size += item.bit_length() // 3
        elif isinstance(item, Collection):
            size += _ITEM * len(item)
            waiting += [*item, *item.values()] if isinstance(item, dict) else item
    return size


# Each of the following takes what its filter or method takes, and estimates the size of the result.


def _width(value: Any, *arguments: Any, **keys: Any) -> int:
    return max((abs(each) for each in (*arguments, *keys.values()) if isinstance(each, int)), default=0)


def _longest(*arguments: Any, **keys: Any) -> int:
    return max(map(_size_of, (*arguments, *keys.values())), default=0)


def _printf_size(text: str | bytes, values: Any) -> float:
    fields = text if isinstance(text, str) else text.decode("latin-1")
    widths = re.findall(r"[%)][-# +]*(\*|[0-9]*)\.?(\*|[0-9]*)", fields)
    given = _width(None, *values) if isinstance(values, tuple) else 0
    size = sum(given if each == "*" else float(each or 0) for pair in widths for each in pair)
    # Each field may name the same value again.
    longest = _longest(*values.values()) if isinstance(values, dict) else 0
    return size + fields.count("%(") * longest


def _indented_json_size(value: Any, indent: int = 0) -> int:
    size, depth, level = 0, 0, [value]
    while indent and level:
        size += len(level) * depth * indent
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [
            item
            for group in groups
            if isinstance(group, Collection) and not isinstance(group, str)
            for item in group
        ]
        depth += 1
    return size


def _indent_size(text: str, width: int | str = 4, *arguments: Any, **keys: Any) -> int:
    return (len(text.splitlines()) + 1) * (width if isinstance(width, int) else len(width))


def _search_size(text: Any, *arguments: Any, **keys: Any) -> int:
    """These cost time, not memory: each character meets each of another text. A thousand count as one."""
    return len(text) * _size_of((arguments, keys)) // 1000


def _codec_size(text: Any, encoding: str = "utf-8", errors: str = "strict") -> int:
    """These two encodings take time that grows with the square of the text."""
    return len(text) ** 2 if re.search("(?i)punycode|idna", encoding) else 0


_FILTER_SIZES: dict[str, Callable[..., float]] = {
    "center": _width,
    "indent": _indent_size,
    "tojson": _indented_json_size,
    "trim": _search_size,
    "format": lambda text, *values, **named: _printf_size(text, named or values),
    "replace": lambda text, old, new, count=None: text.count(str(old)) * len(str(new)),
    "join": lambda items, d="", attribute=None: len(items) * len(str(d)),
    "round": lambda *arguments, **keys: _width(*arguments, **keys) ** 2,
    "sum": lambda items, attribute=None, start=0: (
        len(items) * _size_of(items) * isinstance(start, Collection)
    ),
    **dict.fromkeys(("batch", "slice"), lambda *arguments, **keys: _ITEM * _width(*arguments, **keys)),
    # Each may add the texts that it is given to every word.
    **dict.fromkeys(("wordwrap", "urlize"), lambda text, *more, **keys: len(text) * _longest(*more, **keys)),
}
_METHOD_SIZES: dict[str, Callable[..., float]] = {
    "expandtabs": lambda text, tabsize=8: len(text) * tabsize,
    "replace": lambda text, old, new, count=-1: text.count(old) * len(new),
    "join": lambda text, items: len(text) * len(items),
    "translate": lambda text, table, *_: (
        len(text) * _longest(*(table.values() if isinstance(table, dict) else table))
    ),
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "to_bytes"), _width),
    **dict.fromkeys(("strip", "lstrip", "rstrip", "rfind", "rindex", "rsplit", "rpartition"), _search_size),
    **dict.fromkeys(("encode", "decode"), _codec_size),
}
