"""Text as it really comes: in saved files, in the wrappers of secrets, and with unseen characters."""

import json
import re
from typing import Any, Protocol


class Wrapped(Protocol):
    def get_secret_value(self) -> Any: ...


Secret = str | bytes | Wrapped

# Unicode's controls (but tab and newline), format characters, line separators, surrogates and other
# "default ignorable" characters, and the blank of Braille. They draw nothing, or reorder what follows.
_UNSEEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u115f\u1160"
    r"\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e\u2060-\u206f\u2800\u3164\ud800-\udfff\ufe00-\ufe0f"
    r"\ufeff\uffa0\ufff0-\ufffb\U000110bd\U000110cd\U00013430-\U0001343f\U0001bca0-\U0001bca3"
    r"\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
# One selector and one joiner after a character beyond ASCII: emoji, Persian and Hindi are spelled with them.
_SPELLING = re.compile(r"(?<=[^\x00-\xa0])[\ufe00-\ufe0f]?[\u200c\u200d]?|\ufe0f(?=\u20e3)|")


def decode_text(raw: bytes, errors: str = "strict") -> str:
    """Decode a whole file, with `\\n` for every line end. Raises ValueError naming the line."""
    encoding = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line} is not valid {error.encoding.upper()}; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def visible(text: str) -> str:
    """For a page or a terminal: each character that would hide or reverse text is written as its escape."""

    def spell(run: re.Match[str]) -> str:
        kept = next(_SPELLING.finditer(text, run.start()))[0]
        codes = map(ord, run[0][len(kept) :])
        return kept + "".join(f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}" for code in codes)

    return _UNSEEN.sub(spell, text)


def revealed(value: Any) -> Any:
    """What a secret's wrapper holds. The `str` of pydantic's is a mask, and that of Starlette's the value."""
    if hasattr(type(value), "get_secret_value"):
        return value.get_secret_value()
    kind = f"{type(value).__module__}.{type(value).__name__}"
    return str(value) if kind == "starlette.datastructures.Secret" else value
