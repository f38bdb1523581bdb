"""Text files as editors and shells really save them."""

import codecs

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def detect_encoding(head: bytes) -> str:
    """Name the codec from a file's first four bytes. Without a mark, a NUL gives UTF-16 away."""
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    if head[:1] == b"\0" and head[1:2] != b"\0":
        return "utf-16-be"
    if head[1:2] == b"\0" and head[:1] != b"\0":
        return "utf-16-le"
    return "utf-8"


def decode_text(raw: bytes) -> str:
    """Decode a whole file, with `\\n` for every line end. Raises ValueError naming the line."""
    encoding = detect_encoding(raw[:4])
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line} is not valid {error.encoding.upper()}; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
