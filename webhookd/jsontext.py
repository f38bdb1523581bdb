"""JSON in and out: lenient about what Python's own encoder emits, strict in what it writes.

msgspec does the reading and the writing. The rest is for what it refuses and an event must survive: NaN, half
a character, a number of thousands of digits, and an application's own objects.
"""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, MappingView, Set
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from io import IOBase
from itertools import chain
from numbers import Number
from typing import Any, Self

import msgspec

from webhookd.errors import EventError, EventTooLargeError

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 200
TOO_LARGE = "the event is larger than 16 MiB"
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_INT = 4000  # Python refuses to convert integers of over 4,300 digits
_LARGE = 2**64
_FLOAT_DIGITS = 15  # a float keeps any number of this many digits
_MSGSPEC_WRITES = Enum, bytes, bytearray, memoryview, date, time, timedelta, msgspec.Struct
_DEBUGGING_TEXT = "django.db.models.base", "django.db.models.manager"  # the modules of such a `__str__`


class LongDecimal(float):
    """A number with more digits than a float keeps. It counts as a float, and is written as it was read."""

    digits: str

    def __new__(cls, digits: str | float) -> Self:
        number = super().__new__(cls, digits)
        number.digits = str(digits)
        return number

    def __repr__(self) -> str:
        return self.digits


def _fraction(digits: str) -> float | None:
    value = float(digits)
    if not math.isfinite(value):
        return None
    return value if len(digits) <= _FLOAT_DIGITS or repr(value) == digits else LongDecimal(digits)


def enc_hook(value: Any) -> msgspec.Raw:
    """What any msgspec encoder needs in order to write the values that `loads` gives."""
    if not isinstance(value, LongDecimal):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return msgspec.Raw(value.digits.encode())


loads_strictly = msgspec.json.Decoder(float_hook=_fraction).decode  # raises msgspec.DecodeError for a NaN
_encode = msgspec.json.Encoder(enc_hook=enc_hook).encode


def loads(text: bytes | str) -> Any:
    """Parse JSON into plain values. Raises ValueError, or EventError if it is nested too deeply.

    NaN and infinities become None, and lone surrogates U+FFFD. An integer too long for Python becomes a
    `msgspec.Raw` and a fraction too long for a float a `LongDecimal`; `dumps` writes both digit for digit.
    """
    try:
        try:
            return loads_strictly(text)
        except (msgspec.DecodeError, UnicodeError):
            return plain(json.loads(text, parse_int=_integer, parse_float=_fraction))
    except RecursionError:
        raise EventError(TOO_DEEP) from None


def dumps(value: Any) -> bytes:
    """Write plain values as Hermes does: UTF-8, with a space after each comma and colon."""
    return msgspec.json.format(_encode(value), indent=0)


def plain(value: Any) -> Any:
    """Copy any Python value into one that JSON can hold. As in Hermes, the rest becomes its `str()`."""
    return _copy(value, str, 1)


class UnfitError(EventError):
    """A Python value has no form in JSON. The message begins with its path, such as `extra.lines[0]`."""

    path = ""

    def __str__(self) -> str:
        return f"{self.path.removeprefix('.')} {self.args[0]}"


def from_python(value: Any) -> Any:
    """As `plain`, but an application's values become their usual JSON, or raise UnfitError."""
    try:
        return _copy(value, usual_json, 1)
    except RecursionError:
        raise EventError(TOO_DEEP) from None


def _copy(value: Any, convert: Callable[[Any], Any], depth: int) -> Any:
    if type(value) is dict and depth <= MAX_DEPTH:
        return _copy_mapping(value, convert, depth + 1)
    if isinstance(value, str):
        return _text(value)
    if value is None or isinstance(value, bool | msgspec.Raw | LongDecimal):
        return value
    if isinstance(value, int):
        return int(value) if value.bit_length() < 3 * _LONGEST_INT else _long_integer(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if not isinstance(value, Mapping | list | tuple | _Items):
        return _copy(convert(value), convert, depth)
    if depth > MAX_DEPTH:
        raise EventError(TOO_DEEP)
    if isinstance(value, Mapping):
        return _copy_mapping(value, convert, depth + 1)
    return _copy_items(value, convert, depth + 1)


def _copy_mapping(value: Mapping[Any, Any], convert: Callable[[Any], Any], depth: int) -> dict[str, Any]:
    copy = {}
    for key, item in value.items():
        name = key if type(key) is str and key.isascii() else _key(key, convert)
        # Most values are as they should be, and a call for each would be a third of what `emit_many` costs.
        kind = type(item)
        if item is None or (kind is str and item.isascii()) or (kind is int and abs(item) < _LARGE):
            copy[name] = item
            continue
        try:
            copy[name] = _copy(item, convert, depth)
        except UnfitError as error:
            error.path = f".{name[:60]}{error.path}"
            raise
    return copy


def _copy_items(value: Iterable[Any], convert: Callable[[Any], Any], depth: int) -> list[Any]:
    copy: list[Any] = []
    size, may_be_endless = 0, isinstance(value, _Items)
    try:
        for item in value:
            copy.append(_copy(item, convert, depth))
            if may_be_endless and (size := size + len(_encode(copy[-1])) + 2) > MAX_BYTES:
                raise EventTooLargeError(TOO_LARGE)
    except UnfitError as error:
        error.path = f"[{len(copy)}]{error.path}"
        raise
    return copy


class _Items(chain[Any]):
    """The items of a generator, a query or the like, which are fetched as they are read."""


def usual_json(value: Any) -> Any:
    """One step toward JSON, for a value that is none of its types."""
    if isinstance(value, type | IOBase):
        raise _unfit(value)
    if isinstance(value, Set) and not isinstance(value, MappingView):
        with suppress(TypeError):  # in order where there is one, so that equal sets give equal events
            return sorted(value)
        return list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, _MSGSPEC_WRITES) or hasattr(value, "__attrs_attrs__"):
        return msgspec.to_builtins(value, enc_hook=lambda inner: from_python(_unknown_to_msgspec(inner)))
    return _unknown_to_msgspec(value)


def _unknown_to_msgspec(value: Any) -> Any:
    kind = value.__class__  # A lazy proxy, such as Django's `request.user`, gives that of what it stands for.
    if hasattr(kind, "model_dump"):  # pydantic's, which knows its own serializers and secrets
        try:
            return value.model_dump(mode="json")
        except ValueError as error:
            raise UnfitError(f"is a {kind.__name__} that cannot be written as JSON: {error}") from None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return bytes(value)
    if hasattr(kind, "__fields__") and hasattr(kind, "json"):  # a model of pydantic 1
        return loads(value.json())
    if hasattr(kind, "tolist"):  # an `array`, or NumPy's arrays and numbers
        return value.tolist()
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # what `dict` takes, such as a `sqlite3.Row`
        return dict(value)
    # A network can be iterated, and is meant as its text. A query, which has `all`, is not meant as its SQL.
    has_text = isinstance(value, Number) or _has_own_text(kind)
    if issubclass(kind, Iterable) and (not has_text or hasattr(kind, "all")):
        return _Items(value)
    if not has_text:
        raise _unfit(value)
    return str(value)


def _has_own_text(kind: Any) -> bool:
    """Without it, `str` gives what is meant for debugging: `<User at 0x7f...>`, or `Order object (1)`."""
    method = kind.__str__
    return method is not object.__str__ and getattr(method, "__module__", None) not in _DEBUGGING_TEXT


def _unfit(value: object) -> UnfitError:
    return UnfitError(
        f"is of the type {value.__class__.__name__}, which has no text of its own; "
        "give text, a number, a list or a dict"
    )


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise EventError(TOO_DEEP)


def _text(value: str) -> str:
    value = str.__str__(value)  # the bare text of an enum member or other subclass
    if value.isascii() or not _SURROGATE.search(value):
        return value
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _key(key: Any, convert: Callable[[Any], Any]) -> str:
    if isinstance(key, str):
        return _text(key)
    with suppress(UnfitError):
        name = _copy(key, convert, 1)
        if name is None or isinstance(name, bool):
            return json.dumps(name)
        if convert is str or not isinstance(name, dict | list):
            return str(name)
    raise UnfitError(f"has a key of the type {key.__class__.__name__}; use text or a number")


def _integer(digits: str) -> int | msgspec.Raw:
    return int(digits) if len(digits) <= _LONGEST_INT else msgspec.Raw(digits.encode())


def _long_integer(value: int) -> msgspec.Raw:
    from decimal import Decimal

    return msgspec.Raw(format(Decimal(value), "f").encode())
