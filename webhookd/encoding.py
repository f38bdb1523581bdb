"""Text as it really comes: in files that editors and shells saved, and in the wrappers of secrets."""

import json
from typing import Any, Protocol


class Wrapped(Protocol):
    def get_secret_value(self) -> Any: ...


Secret = str | bytes | Wrapped


def decode_text(raw: bytes, errors: str = "strict") -> str:
    """Decode a whole file, with `\\n` for every line end. Raises ValueError naming the line."""
    encoding = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line} is not valid {error.encoding.upper()}; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def revealed(value: Any) -> Any:
    """What a secret's wrapper holds. The `str` of pydantic's is a mask, and that of Starlette's the value."""
    if hasattr(type(value), "get_secret_value"):
        return value.get_secret_value()
    kind = f"{type(value).__module__}.{type(value).__name__}"
    return str(value) if kind == "starlette.datastructures.Secret" else value
