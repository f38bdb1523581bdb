"""An event's values as pieces of a sentence. A missing value is empty text, and leaves no gap."""

from collections.abc import Callable
from typing import Any

from webhookd.agents.known import step_in
from webhookd.clock import span
from webhookd.formats import paths
from webhookd.formats.body import Body
from webhookd.formats.escaping import as_text

LONGEST_WORD = 80
_LONGEST_DETAIL = 700

Said = tuple[str, ...]  # a headline, then details; empty ones are left out


class Facts:
    def __init__(self, body: Body, shows_outcome: bool = True, reminders: tuple[float, ...] = ()) -> None:
        self.body = body
        self.extra: dict[str, Any] = body.get("extra", {})
        self.step = step_in(body)
        self.shows_outcome = shows_outcome  # whether `fields` and `omit` would let extra.outcome through
        self.reminders = reminders  # the endpoint's, in seconds after the prompt

    def word(self, *places: str) -> str:
        return word(self.text(*places))

    def text(self, *places: str) -> str:
        """The first of these paths that has a value."""
        return text(*(value for path in places for value in paths.find(self.body, path)))

    def took(self) -> str:
        elapsed = self.step.duration_ms
        return (
            f" in {span(elapsed / 1000)}" if isinstance(elapsed, int | float) and 5 <= elapsed < 1e12 else ""
        )

    def listed(self, path: str, between: str = ", ") -> str:
        return clipped(between.join(map(as_text, paths.find(self.body, f"{path}.*"))), _LONGEST_DETAIL)


Sentence = Callable[[Facts], Said]


def text(*values: Any) -> str:
    """The first of these that says anything."""
    return clipped(next(filter(None, map(as_text, values)), "").strip(), _LONGEST_DETAIL)


def word(*values: Any) -> str:
    return clipped(" ".join(text(*values).split()), LONGEST_WORD)


def saying(headline: str, *places: str) -> Sentence:
    """A sentence with a fixed headline, over the first of these paths that has a value."""
    return lambda facts: (headline, facts.text(*places))


def put(frame: str, text: str) -> str:
    return frame.format(text) if text else ""


def join(between: str, *parts: str) -> str:
    return between.join(filter(None, parts))


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def at_least(cost: float) -> str:
    """A cost that lacks some calls. It is rounded down, and less than a cent says nothing."""
    cents = int(round(cost * 100, 6))
    return f"at least ${cents / 100:,.2f}" if cents else ""
