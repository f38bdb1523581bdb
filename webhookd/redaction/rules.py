"""What a redaction rule is, and how a text is searched with many of them at once.

Each rule has hints: short strings, one of which stands in every text that it can match. One pass finds all
the hints in a text, and a rule's regular expression then runs only where one of its own was found.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from time import thread_time

import regex

from webhookd.errors import RedactionError

MASK = "[redacted]"

Span = tuple[int, int]

_FOLD = bytes(
    ord(sign.lower() if sign.isascii() and (sign.isalnum() or sign in "/@_-.") else " ")
    for sign in map(chr, range(256))
)
_WINDOW = 64 * 1024  # bounds the memory that text full of hints can take
LONGEST_HINT = 32
# A word also begins after an escape such as `\n` or `%3D`, and after a terminal's colour.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9][0-9A-Fa-f])|(?<=[0-9]m))"


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """`find` says where the secrets are, given a text and the places in it where a hint begins.

    A hint is written as `fold` would leave it. Hints are also looked for in an event's JSON, so only a hint's
    last character may be one that JSON escapes. A rule with no hints is tried on every text.
    """

    hints: tuple[str, ...]
    find: Callable[[str, Sequence[int]], Iterable[Span]]
    starts_word: bool = False  # a hint after two letters does not count, as `sk_` in `task_id`


class Rules:
    """Looks for every hint in one pass, which leaves the regular expressions little to do."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._unhinted = [rule for rule in rules if not rule.hints]
        self._owners = [rule for rule in rules for _ in rule.hints]
        self._search = search_for([hint.encode() for rule in rules for hint in rule.hints])

    def may_match(self, data: bytes) -> bool:
        return bool(self._unhinted) or next(self._hints_in(data), None) is not None

    def find(self, text: str) -> list[Span]:
        spans = [span for rule in self._unhinted for span in rule.find(text, ())] if self._unhinted else []
        data = text.encode("ascii", "replace")  # one byte for each character
        if len(data) > _WINDOW or self._search(data.translate(_FOLD)):
            places: dict[Rule, list[int]] = {}
            for rule, start in self._hints_in(data):
                places.setdefault(rule, []).append(start)
            for rule, starts in places.items():
                spans += rule.find(text, sorted(starts))
        return spans

    def _hints_in(self, data: bytes) -> Iterator[tuple[Rule, int]]:
        folded = data.translate(_FOLD)
        for offset in range(0, len(folded), _WINDOW):
            window = folded[offset : offset + _WINDOW + LONGEST_HINT]
            for index, start, _ in self._search(window):
                rule, at = self._owners[index], offset + start
                if start < _WINDOW and not (rule.starts_word and at > 1 and folded[at - 2 : at].isalpha()):
                    yield rule, at


def masked(text: str, spans: list[Span]) -> str:
    """`text` with one mask for each run of spans that touch. With no spans, it is the same object."""
    if not spans:
        return text
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += text[done:start], MASK
        done = max(done, end)
    return "".join(pieces) + text[done:]


def fold(text: str) -> str:
    """Lower case, with a space for each character other than a letter, a digit and `/@_-.`."""
    return text.encode("ascii", "replace").translate(_FOLD).decode()


@cache
def compiled(source: str) -> re.Pattern[str]:
    """Most processes need few of the patterns, so each is compiled on its first use."""
    # Before 3.11.5, as on Debian 12, a possessive group keeps what a repeat consumed before it failed, and a
    # mask would end in the wrong place. Trying one more alternative, which never matches, gives that back.
    if sys.version_info < (3, 11, 5):
        source = re.sub(r"(?<!\\)(?=\)(?:[*+]|\{[0-9,]+\})\+)", "|(?!)", source)
    return re.compile(source, re.ASCII)


def starting(hints: str, source: str, accept: Callable[[str], object] = bool, *, word: bool = True) -> Rule:
    """A rule whose matches begin at one of its hints. It hides the last group that took part, or else all.

    `source` is tried at every hint, so it must give up within a bounded number of characters, or read only
    text that holds no other hint. Otherwise a text full of hints takes quadratic time.
    """
    return Rule(_split(hints), lambda text, starts: _spans(_at(starts, source, text), accept), word)


def around(hints: str, source: str, accept: Callable[[str], object] = bool) -> Rule:
    """As `starting`, with the hint anywhere in the match. It searches the whole text, so it is slower."""
    return Rule(_split(hints), lambda text, starts: _spans(compiled(source).finditer(text), accept))


def within(outer: Rule, source: str, accept: Callable[[str], object]) -> Rule:
    """A rule that looks for `source` only inside what `outer` finds."""

    def find(text: str, starts: Sequence[int]) -> Iterator[Span]:
        for span in outer.find(text, starts):
            yield from _spans(compiled(source).finditer(text, *span), accept)

    return Rule(outer.hints, find, outer.starts_word)


def _at(starts: Sequence[int], source: str, text: str) -> Iterator[re.Match[str]]:
    done = 0
    for start in starts:
        if start >= done and (match := compiled(source).match(text, start)):
            done = match.end()
            yield match


def _split(hints: str) -> tuple[str, ...]:
    return tuple(map(fold, hints.split("|")))


def _spans(matches: Iterable[re.Match[str]], accept: Callable[[str], object]) -> Iterator[Span]:
    return (match.span(match.lastindex or 0) for match in matches if accept(match[match.lastindex or 0]))


# Finding all the hints in one pass.

# From a text to (which needle, start, end) for every occurrence, overlapping ones too.
Search = Callable[[bytes], list[tuple[int, int, int]]]


def search_for(needles: Sequence[bytes]) -> Search:
    try:
        from ahocorasick_rs import BytesAhoCorasick, Implementation
    except ImportError:  # It has no wheel for Python 3.15, and `pip install` must not need a compiler.
        return portable_search_for(needles)
    # A DFA searches fastest, but takes too much memory for a config with thousands of secrets.
    implementation = Implementation.DFA if len(needles) < 1000 else None
    find = BytesAhoCorasick(needles, implementation=implementation).find_matches_as_indexes
    return lambda text: find(text, True)


def portable_search_for(needles: Sequence[bytes]) -> Search:
    """The same with the standard library, which is many times slower."""
    numbered: dict[bytes, list[tuple[int, bytes]]] = {}
    for index, needle in enumerate(needles):
        numbered.setdefault(needle[:1], []).append((index, needle))
    starts = re.compile(b"(?=%b)" % _any_of(sorted(needles)) if needles else b"(?!)").finditer
    return lambda text: [
        (index, at, at + len(needle))
        for at in map(re.Match.start, starts(text))
        for index, needle in numbered[text[at : at + 1]]
        if text.startswith(needle, at)
    ]


def _any_of(needles: Iterable[bytes]) -> bytes:
    """A pattern for sorted needles in which those that begin alike share a branch."""
    branches = []
    for first, group in groupby(needles, lambda needle: needle[:1]):
        if not first:
            return b""
        branches.append(re.escape(first) + _any_of(needle[1:] for needle in group))
    return b"(?:%b)" % b"|".join(branches)


# Searching a text as it reads: without a terminal's colours, and with the escapes of cut-off JSON undone.

_COLOUR = r"(?:\x1b|\\u001[bB])\[[0-9;]{0,32}[mK]"
_COLOURS = re.compile(_COLOUR)
_COLOURS_AND_ESCAPES = re.compile(_COLOUR + r'|\\(?:["\\/nrt]|u00[2-7][0-9a-fA-F])')


def find_as_read(rules: Rules, text: str) -> list[Span]:
    if "\\" in text and text.startswith(('{"', '["', '[{"', "{\n")):
        # It only looks like JSON, so its backslashes may also be just what they seem.
        return _find_without(_COLOURS_AND_ESCAPES, rules, text) + rules.find(text)
    return _find_without(_COLOURS, rules, text) if "\x1b" in text else rules.find(text)


def _find_without(codes: re.Pattern[str], rules: Rules, text: str) -> list[Span]:
    spans = rules.find(codes.sub(_meaning, text))
    # Each span's first and last character are looked up in the original text, in one pass over it.
    waiting = sorted({place for start, end in spans for place in (start, end - 1)}, reverse=True)
    original: dict[int, Span] = {}
    shift = 0
    for code in codes.finditer(text) if spans else ():
        here, length = code.start() - shift, len(_meaning(code))
        while waiting and waiting[-1] < here + length:
            place = waiting.pop()
            original[place] = code.span() if place == here else (place + shift, place + shift + 1)
        shift += len(code[0]) - length
    original |= {place: (place + shift, place + shift + 1) for place in waiting}
    return [(original[start][0], original[end - 1][1]) for start, end in spans]


def _meaning(code: re.Match[str]) -> str:
    return "" if "[" in code[0] else str(json.loads(f'"{code[0]}"'))


# The user's own patterns. Unlike the built-in rules they may take any time, so they get a limit.

# A pattern with bounded repeats, such as the manual's for email addresses, needs a fraction of this.
_PATTERN_SECONDS = 0.5
_PATTERN_SECONDS_PER_BYTE = 1 / 1024**2


class Patterns:
    """Searches the texts of one event or answer of `size` bytes, which share one allowance of CPU time."""

    def __init__(self, patterns: Sequence[regex.Pattern[str]], size: int) -> None:
        self._patterns = patterns
        self._left = _PATTERN_SECONDS + size * _PATTERN_SECONDS_PER_BYTE

    def find(self, text: str) -> list[Span]:
        """Raises RedactionError."""
        spans: list[Span] = []
        for number, pattern in enumerate(self._patterns, 1):
            began = thread_time()
            try:
                matches = pattern.finditer(text, timeout=max(self._left, 0), concurrent=True)
                spans += (match.span() for match in matches if match.end() > match.start())
            except (TimeoutError, MemoryError):
                # The pattern is not quoted, as it may spell out a secret.
                raise RedactionError(
                    f"pattern {number} in `redact` took too long; bound its repeats, as in {{1,64}} for +"
                ) from None
            self._left -= thread_time() - began
        return spans
