"""What a redaction rule is, and how the rules that cannot match are passed over cheaply."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

Span = tuple[int, int]

_FOLD = bytes.maketrans(
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZ" + b"\"'`\\=:]>\t\r\n",
    b"abcdefghijklmnopqrstuvwxyz" + b" " * 11,
)


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """`find` says where the secrets are. It runs only on text whose `fold` holds one of the `hints`.

    A hint is made of characters that JSON leaves unescaped, so it shows in an event's dumped bytes too.
    """

    hints: tuple[str, ...]
    find: Callable[[str], Iterable[Span]]


def fold(data: bytes) -> str:
    """Lower case, with a space for each character that can close a name: quotes, `=`, `:` and so on."""
    return data.translate(_FOLD).decode("latin-1")


@cache
def compiled(source: str) -> re.Pattern[str]:
    """Most processes need few of the patterns, so each is compiled on its first use."""
    return re.compile(source, re.ASCII)


def pattern(hints: str, source: str, accept: Callable[[str], object] = bool) -> Rule:
    """A rule that hides the last group that took part in a match, or else all of the match.

    To stay linear, `source` may fail only after a bounded stretch, or one that no other match can start in.
    """

    def find(text: str) -> Iterator[Span]:
        for match in compiled(source).finditer(text):
            if accept(match[match.lastindex or 0]):
                yield match.span(match.lastindex or 0)

    return Rule(tuple(hints.split("|")), find)
