"""JSON in and out: lenient about what Python's own encoder emits, strict in what it writes."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from webhookd.errors import EventError

MAX_DEPTH = 200
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_INT = 4000  # Python refuses to convert integers of over 4,300 digits
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def loads(text: bytes | str) -> Any:
    """Parse JSON into plain values. Raises ValueError, or EventError if it is nested too deeply.

    NaN and infinities become None, lone surrogates U+FFFD, and an integer too long for Python a
    `msgspec.Raw`, which `dumps` writes back digit for digit.
    """
    try:
        try:
            return _decode(text)
        except (msgspec.DecodeError, UnicodeError):
            return plain(json.loads(text, parse_int=_integer))
    except RecursionError:
        raise EventError(TOO_DEEP) from None


def dumps(value: Any) -> bytes:
    """Write plain values as Hermes does: UTF-8, with a space after each comma and colon."""
    return msgspec.json.format(_encode(value), indent=0)


def plain(value: Any, depth: int = 1) -> Any:
    """Copy any Python value into one that JSON can hold. As in Hermes, the rest becomes its `str()`."""
    if isinstance(value, str):
        return _text(value)
    if value is None or isinstance(value, bool | msgspec.Raw):
        return value
    if isinstance(value, int):
        return int(value) if value.bit_length() < 3 * _LONGEST_INT else _long_integer(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if not isinstance(value, Mapping | list | tuple):
        return _text(str(value))
    if depth > MAX_DEPTH:
        raise EventError(TOO_DEEP)
    if isinstance(value, Mapping):
        return {_key(key): plain(item, depth + 1) for key, item in value.items()}
    return [plain(item, depth + 1) for item in value]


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


def _key(key: Any) -> str:
    return json.dumps(key) if key is None or isinstance(key, bool) else str(plain(key))


def _integer(digits: str) -> int | msgspec.Raw:
    return int(digits) if len(digits) <= _LONGEST_INT else msgspec.Raw(digits.encode())


def _long_integer(value: int) -> msgspec.Raw:
    from decimal import Decimal

    return msgspec.Raw(format(Decimal(value), "f").encode())
