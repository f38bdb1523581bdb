"""An event's values as a rule may keep them. Any value may be missing, or of the wrong kind."""

from hashlib import blake2b
from typing import Any

from webhookd.agents.rule import Context

LONGEST_TEXT = 16 * 1024  # bytes
DIGEST_SIZE = 8

_LONGEST_LABEL = 200  # bytes
_LARGEST_NUMBER = 1e10  # It is above any real count or time, and sums of it fit in 64 bits.
_ELLIPSIS = "…"


def text(value: Any, context: Context, longest: int = LONGEST_TEXT) -> str | None:
    """Redacted first and cut afterwards, because half of a secret would not be recognised."""
    if isinstance(value, list):  # A message with pictures is a list of parts.
        parts = (part.get("text") for part in value if isinstance(part, dict))
        value = "\n".join(part for part in parts if isinstance(part, str))
    if not value or not isinstance(value, str):
        return None
    redacted = context.redact(value)
    encoded = redacted.encode()
    if len(encoded) <= longest:
        return redacted
    return encoded[: longest - len(_ELLIPSIS.encode())].decode(errors="ignore") + _ELLIPSIS


def label(value: Any, context: Context) -> str | None:
    """A name or an id."""
    return text(name(value), context, _LONGEST_LABEL)


def name(value: Any) -> str:
    """A name or an id as it came, to compare and not to keep."""
    return str(value) if type(value) in (str, int) else ""


def number(value: Any) -> float:
    """A count, a duration or a time. It is 0 if the value makes no sense as one."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return result if 0 <= result < _LARGEST_NUMBER else 0.0


def is_true(value: Any) -> bool:
    return value in (True, "true")


def is_false(value: Any) -> bool:
    return value in (False, "false")


def digest(*parts: Any) -> bytes:
    """Stands for these values in a state, in a fixed size and without their text."""
    return blake2b(ascii(parts).encode(), digest_size=DIGEST_SIZE).digest()


def remember(digests: bytearray, new: bytes, most: int) -> bool:
    """Add a digest to the latest `most`, and say whether it was new.

    They are kept as one run of bytes, which is quicker to decode than a list.
    """
    if new in digests:
        return False
    digests += new
    del digests[: -most * DIGEST_SIZE]
    return True
