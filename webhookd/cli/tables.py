"""Columns that fit the terminal. In a pipe each row is one line, however long."""

import sys
from collections.abc import Iterable, Sequence

from webhookd.cli.output import Span, console, one_line, printable, say, style_of, text_of

NOTE = "note"  # the header of a last column of prose

_GAP = 2
_NARROWEST = 10  # a column is not folded to less
_NARROWEST_NOTE = 36  # with less room, a note reads better under its row

_Cell = tuple[str, str]


class Table:
    """`fold` names the columns that may wrap. Rows may come in several lots, under one header."""

    def __init__(self, *headers: str, fold: Sequence[str] = ()) -> None:
        self._headers = headers
        self._foldable = [headers.index(name) for name in fold]
        self._widths = [0] * len(headers)
        self._begun = not headers[0]

    def print(self, rows: Iterable[Sequence[Span]]) -> None:
        from rich.cells import cell_len

        cells = [[(printable(one_line(text_of(cell))), style_of(cell)) for cell in row] for row in rows]
        if cells and not self._begun:
            self._begun = True
            cells.insert(0, [("" if name == NOTE else name.upper(), "bold") for name in self._headers])
        for row in cells:
            self._widths = [max(w, cell_len(text)) for w, (text, _) in zip(self._widths, row, strict=True)]
        room = console(False).width if sys.stdout.isatty() else sys.maxsize
        widths = self._fit(room)
        for row in cells:
            _print_row(row[: len(widths)], widths)
            if len(row) > len(widths) and row[-1][0]:
                _print_row([("", ""), (row[-1][0], "dim")], [0, room - _GAP])

    def _fit(self, room: int) -> list[int]:
        """A width for each column, and none for a note that goes under its row."""
        widths = list(self._widths)
        note = widths.pop() if self._headers[-1] == NOTE else None

        def spare() -> int:
            return room - sum(widths) - _GAP * (len(widths) - 1)

        while spare() < 0 and (wide := [at for at in self._foldable if widths[at] > _NARROWEST]):
            widths[max(wide, key=widths.__getitem__)] -= 1
        if note is not None and spare() - _GAP >= min(note, _NARROWEST_NOTE):
            widths.append(min(note, spare() - _GAP))
        return widths


def pairs(rows: Iterable[tuple[Span, Span]]) -> None:
    """Labels and their values, without those that have none."""
    Table("", NOTE).print(row for row in rows if text_of(row[1]))


def _print_row(row: list[_Cell], widths: list[int]) -> None:
    from rich.cells import cell_len

    folded = [_fold(text, width) for (text, _), width in zip(row, widths, strict=True)]
    for line in range(max(map(len, folded))):
        texts = [lines[line] if line < len(lines) else "" for lines in folded]
        last = max((column for column, text in enumerate(texts) if text), default=0)
        padded = [text + " " * (w + _GAP - cell_len(text)) for text, w in zip(texts, widths, strict=True)]
        say(*zip([*padded[:last], texts[last]], (style for _, style in row), strict=False))


def _fold(text: str, width: int) -> list[str]:
    from rich.cells import cell_len
    from rich.text import Text

    if cell_len(text) <= width:
        return [text]
    return [line.plain.rstrip() for line in Text(text).wrap(console(False), width, overflow="fold")]
