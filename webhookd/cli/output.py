"""Printing. Whatever passes through here is text: never an escape code, and never Rich markup."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

# Text, or text and its Rich style.
Span = str | tuple[str, str]

STYLES = {
    **dict.fromkeys(("ok", "delivered", "healthy"), "green"),
    **dict.fromkeys(("warning", "pending", "held", "paused", "retrying"), "yellow"),
    **dict.fromkeys(("error", "failed", "expired", "down"), "red"),
    **dict.fromkeys(("cancelled", "skipped", "disabled"), "dim"),
}

# Control characters, and the marks that reverse the text after them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    return " ".join(text.split())


def styled(word: str) -> Span:
    """A state or a level, in its colour."""
    return word, STYLES.get(word, "")


def plural(count: int, noun: str) -> str:
    many = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else many}"


def say(*spans: Span, err: bool = False) -> None:
    """Print one line, neither wrapped nor cut."""
    stream = sys.stderr if err else sys.stdout
    if stream.isatty():
        _console(err).print(_text(spans), soft_wrap=True)
    else:
        print(printable("".join(map(_bare, spans))), file=stream, flush=True)


def warn(message: str) -> None:
    say(styled("warning"), f": {message}", err=True)


def complain(message: str) -> None:
    say(styled("error"), f": {message}", err=True)


def print_json(value: Any, *, indent: int | None = 2) -> None:
    """Print plain values, dataclasses and structs. The output is ASCII, so any terminal can take it."""
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value, enc_hook=str), indent=indent or 0).decode()
    print(re.sub("[^\n -~]+", lambda match: json.dumps(match[0])[1:-1], text), flush=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Span]], *, wrap: Sequence[str] = ()) -> None:
    """Print columns. On a terminal those named in `wrap` fold to fit; in a pipe each row is one line."""
    from rich.cells import cell_len

    cells = [[(printable(one_line(_bare(cell))), _style(cell)) for cell in row] for row in rows]
    if any(headers):
        cells.insert(0, [(header.upper(), "bold") for header in headers])
    widths = [max((cell_len(row[column][0]) for row in cells), default=0) for column in range(len(headers))]
    if sys.stdout.isatty():
        _fit(widths, [headers.index(name) for name in wrap], _console(False).width)
    for row in cells:
        folded = [_fold(text, width) for (text, _), width in zip(row, widths, strict=True)]
        for line in range(max(map(len, folded))):
            texts = [lines[line] if line < len(lines) else "" for lines in folded]
            last = max((column for column, text in enumerate(texts) if text), default=0)
            padded = [
                text + " " * (width + 2 - cell_len(text)) for text, width in zip(texts, widths, strict=True)
            ]
            say(*zip([*padded[:last], texts[last]], (style for _, style in row), strict=False))


@contextmanager
def progress(description: str) -> Iterator[Callable[[float, float | None], None]]:
    """Yield `update(done, total)`. A bar appears on a terminal's stderr, and is gone afterwards."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import Progress

    with Progress(console=_console(True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _fit(widths: list[int], foldable: list[int], available: int, narrowest: int = 12) -> None:
    while foldable and sum(widths) + 2 * (len(widths) - 1) > available:
        widest = max(foldable, key=widths.__getitem__)
        if widths[widest] <= narrowest:
            return
        widths[widest] -= 1


def _fold(text: str, width: int) -> list[str]:
    from rich.cells import cell_len
    from rich.text import Text

    if cell_len(text) <= width:
        return [text]
    return [line.plain.rstrip() for line in Text(text).wrap(_console(False), width, overflow="fold")]


@cache
def _console(err: bool) -> "Console":
    from rich.console import Console

    return Console(stderr=err, markup=False, emoji=False, highlight=False)


def _text(spans: Iterable[Span]) -> "Text":
    from rich.text import Text

    return Text.assemble(*((printable(_bare(span)), _style(span)) for span in spans))


def _bare(span: Span) -> str:
    return span if isinstance(span, str) else span[0]


def _style(span: Span) -> str:
    return "" if isinstance(span, str) else span[1]
