"""Printing lines and tables. Whatever passes through here is text: never an escape code or Rich markup."""

import json
import re
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from webhookd.clock import span
from webhookd.encoding import visible

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

# Text, or text and its Rich style.
Span = str | tuple[str, str]
# Moves a progress bar: it takes what is done, and the total.
Update = Callable[[float, float], None]

STYLES = {
    **dict.fromkeys(("ok", "delivered"), "green"),
    **dict.fromkeys(("warning", "pending", "held", "paused", "failing", "unknown"), "yellow"),
    **dict.fromkeys(("error", "failed", "failures", "expired", "down", "misconfigured", "removed"), "red"),
    **dict.fromkeys(("cancelled", "skipped", "disabled", "untried", "waiting"), "dim"),
}

_BAR_AFTER = 0.5  # seconds


def one_line(text: str) -> str:
    return " ".join(text.split())


def styled(word: str) -> Span:
    """A state or a level, in its colour."""
    return word, STYLES.get(word, "")


def plural(count: int, noun: str) -> str:
    many = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else many}"


def local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def relative(moment: datetime | None) -> str:
    """As in `5m ago` or `in 30s`."""
    if moment is None:
        return ""
    ahead = round(moment.timestamp() - time.time())
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago" if ahead else "now"


def say(*spans: Span, err: bool = False) -> None:
    """Print one line, neither wrapped nor cut."""
    stream = sys.stderr if err else sys.stdout
    if stream.isatty():
        console(err).print(_text(spans), soft_wrap=True)
    else:
        print(visible("".join(map(text_of, spans))), file=stream, flush=True)


def quote(text: str) -> None:
    """Print someone else's text, indented so that no line of it can pass for one of ours."""
    say(textwrap.indent(visible(text.replace("\r\n", "\n")).rstrip(), "  "))


def warn(message: str) -> None:
    say(styled("warning"), f": {message}", err=True)


def complain(message: str) -> None:
    say(styled("error"), f": {message}", err=True)


def print_json(value: Any, *, indent: int | None = 2) -> None:
    """Print plain values, dataclasses and structs. The output is ASCII, so any terminal can take it."""
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value, enc_hook=str), indent=indent or 0).decode()
    print(re.sub("[^\n -~]+", lambda match: json.dumps(match[0])[1:-1], text), flush=True)


@contextmanager
def progress(description: str) -> Iterator[Update]:
    """If the work takes a while, a bar appears on a terminal's stderr, and is gone afterwards."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import Progress

    bar = Progress(console=console(True), transient=True, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task(description, total=None)
    delay = threading.Timer(_BAR_AFTER, bar.start)
    delay.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        delay.cancel()
        delay.join()
        if bar.live.is_started:
            bar.stop()


@cache
def console(err: bool) -> "Console":
    from rich.console import Console

    return Console(stderr=err, markup=False, emoji=False, highlight=False)


def _text(spans: Iterable[Span]) -> "Text":
    from rich.text import Text

    return Text.assemble(*((visible(text_of(each)), style_of(each)) for each in spans))


def text_of(cell: Span) -> str:
    return cell if isinstance(cell, str) else cell[0]


def style_of(cell: Span) -> str:
    return "" if isinstance(cell, str) else cell[1]


NOTE = "note"  # the header of a last column of prose

_GAP = 2
_LONG_NAME = 20  # a wider column gets no larger a share of a narrow terminal
_NARROWEST_NOTE = 36  # with less room, a note reads better under its row


class Table:
    """`fold` names the columns that may wrap. Rows may come in several lots, under one header."""

    def __init__(self, *headers: str, fold: Sequence[str] = ()) -> None:
        self._headers, self._fold = headers, fold
        self._widths = [0] * len(headers)
        self._begun = not headers[0]

    def print(self, rows: Iterable[Sequence[Span]]) -> None:
        from rich.text import Text  # Rich is slow to import, and `--help` does not need it

        # Rich reads no markup in a Text, so an event's words stay as they are.
        cells = [[Text(visible(one_line(text_of(cell))), style_of(cell)) for cell in row] for row in rows]
        if cells and not self._begun:
            self._begun = True
            cells.insert(0, [Text("" if name == NOTE else name.upper(), "bold") for name in self._headers])
        for row in cells:
            self._widths = [max(width, cell.cell_len) for width, cell in zip(self._widths, row, strict=True)]
        for row in cells:
            if sys.stdout.isatty():
                self._draw(row)
            else:
                for cell, width in zip(row, self._widths, strict=True):
                    cell.align("left", width + _GAP)
                say("".join(cell.plain for cell in row).rstrip())

    def _draw(self, row: list["Text"]) -> None:
        """Each row is a grid of its own, so that a note can stand under it and later rows line up."""
        from rich.padding import Padding
        from rich.table import Table as Grid

        terminal = console(False)
        columns = [each for each in zip(self._headers, self._widths, strict=True) if each[0] != NOTE]
        spare = terminal.width - sum(width + _GAP for _, width in columns)
        cramped = spare + _GAP < 0
        grid = Grid.grid(padding=(0, _GAP, 0, 0), expand=cramped)
        for header, width in columns:
            if cramped and header in self._fold:
                grid.add_column(width=len(header), ratio=min(width, _LONG_NAME), overflow="fold")
            else:
                grid.add_column(width=width)
        notes = row[len(columns) :]
        if notes and spare >= min(self._widths[-1], _NARROWEST_NOTE):
            grid.add_column(overflow="fold")
            notes = []
        grid.add_row(*row[: len(grid.columns)])
        terminal.print(grid)
        for note in filter(None, notes):
            terminal.print(Padding(note, (0, 0, 0, _GAP), expand=False), style="dim")


def pairs(rows: Iterable[tuple[Span, Span]]) -> None:
    """Labels and their values, without those that have none."""
    Table("", NOTE).print(row for row in rows if text_of(row[1]))
