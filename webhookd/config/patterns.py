"""Users' regular expressions. They are written for Python's `re`, and run by `regex`, which has a timeout.

One difference remains: in `regex`, word characters include combining marks, such as the vowel signs of Hindi.
"""

import re
import warnings

import regex

# `regex` writes out each repeat's minimum when it compiles, so `(a{999}){999}` would take 250 MB.
_LARGEST = 50_000
_LARGEST_TOTAL = 1_000_000
_TOKEN = re.compile(
    r"""
      (?P<set> \[ \^? \]? (?:\\.|[^]\\])* \]? )
    | (?P<repeat> \+ | \{ (?=[0-9,]) (?P<least>[0-9]*) (?:,[0-9]*)? \} )
    | \(\?\# [^)]* \)? | \\N\{ [^}]* \}? | \\. | .
    """,
    re.S | re.X,
)


class PatternTooLargeError(ValueError):
    pass


class Patterns:
    """Compiles the patterns of one config, within a limit on each and a limit on them all."""

    def __init__(self) -> None:
        self._compiled: dict[str, regex.Pattern[str]] = {}
        self._total = 0

    def compile(self, source: str) -> regex.Pattern[str]:
        """Raises ValueError."""
        if source not in self._compiled:
            size = _size(source) if len(source) <= _LARGEST else len(source)
            if size > _LARGEST or self._total + size > _LARGEST_TOTAL:
                raise PatternTooLargeError(
                    f"is too large: with its repeats written out, a pattern can have {_LARGEST:,} characters,"
                    f" and all of a config's {_LARGEST_TOTAL:,}"
                )
            self._total += size
            try:
                with warnings.catch_warnings(action="ignore"):  # about what `[[` may mean in a later Python
                    re.compile(source)  # `re` decides what is valid, since `regex` accepts more
                self._compiled[source] = regex.compile(_TOKEN.sub(_as_in_re, source), regex.VERSION0)
            except (re.error, regex.error, OverflowError, RecursionError) as error:
                raise ValueError(f"is not a valid regular expression ({error})") from None
        return self._compiled[source]


def _as_in_re(token: re.Match[str]) -> str:
    """Escape what is plain text to `re` but not to `regex`: fuzzy matching, `a{e}`, and `[[:alpha:]]`.

    Hermes reads the same `matcher` with `re`, and a `redact` pattern that changed its meaning would leak.
    """
    if token["set"]:
        return "[" + re.sub(r"\\.|\[", lambda part: r"\[" if part[0] == "[" else part[0], token[0][1:])
    return r"\{" if token[0] == "{" else token[0]


def _size(source: str) -> int:
    """About how long the pattern is with its repeats written out."""
    groups, last = [0], 0  # the size so far of each open group, and of the part that a repeat would apply to
    for token in _TOKEN.finditer(source):
        if token[0] == "(":
            groups.append(0)
            continue
        if token["repeat"]:
            last *= int((token["least"] or "1")[:12])
            groups[-1] += last
        elif not token[0].isspace() or not last:  # under (?x), a repeat reaches back past spaces
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else len(token[0])
            groups[-1] += last
        if groups[-1] > _LARGEST:
            break
    return sum(groups)
