"""What a chat message says about a summary or an alert. What matters most comes first."""

from collections.abc import Callable
from typing import Any

from webhookd.clock import span
from webhookd.formats.base import amount
from webhookd.formats.chat.facts import Facts, Said, at_least, clipped, join, put

_LONGEST_ANSWER = 300
_LONGEST_PROMPT = 120
_MOST_TOOLS = 3
_OUTCOMES = {
    "completed": "finished in",
    "interrupted": "interrupted after",
    "failed": "failed after",
    "abandoned": "abandoned after",
}


def _turn(subject: str) -> Callable[[Facts], Said]:
    def say(facts: Facts) -> Said:
        how, preposition = _OUTCOMES.get(facts.word("extra.outcome"), "ended after").split()
        headline = join(" ", subject, how, put(f"{preposition} {{}}", _time(facts, "duration_s")))
        result = _start(facts, "extra.error", "extra.answer")
        return headline, result, _prompt(facts), _tools(facts), _spending(facts)

    return say


def _session(facts: Facts) -> Said:
    length = join(" in ", _count(facts.extra.get("turns"), "turn"), _time(facts, "duration_s"))
    outcome = facts.word("extra.outcome")
    last = put("Last turn: {}", "" if outcome == "completed" else outcome)
    answer = put("Last answer: {}", _start(facts, "extra.answer"))
    return join(": ", "Session summary", length), last, answer, _tools(facts), _spending(facts)


def _stalled(facts: Facts) -> Said:
    headline = join(" ", _subject(facts), "stalled") + put(": silent for {}", _time(facts, "silent_s"))
    return headline, _prompt(facts), put("Last finished step: {}", facts.word("extra.last_step"))


def _looping(facts: Facts) -> Said:
    calls = join(" ", facts.word("extra.tool"), put("{} times in a row", facts.word("extra.count")))
    main = (f"extra.input.{key}" for key in ("command", "path", "query", "url"))
    same = "It fails the same way each time." if facts.extra.get("failed") else ""
    headline = join(": ", f"{_subject(facts)} is looping", calls)
    return headline, _start(facts, *main, "extra.input"), same, _prompt(facts)


def _subject(facts: Facts) -> str:
    return "Subagent" if facts.extra.get("platform") == "subagent" else "Turn"


def _start(facts: Facts, *places: str, length: int = _LONGEST_ANSWER) -> str:
    return clipped(" ".join(facts.text(*places).split()), length)


def _prompt(facts: Facts) -> str:
    return put("Asked: {}", _start(facts, "extra.prompt", length=_LONGEST_PROMPT))


def _tools(facts: Facts) -> str:
    tools = facts.extra.get("tools")
    counts = {name: _number(calls) for name, calls in tools.items()} if isinstance(tools, dict) else {}
    most = sorted(counts, key=lambda name: -counts[name])
    named = [f"{clipped(name, 40)} {counts[name]:,.0f}" for name in most[:_MOST_TOOLS]]
    listed = join(", ", *named, "…" if len(most) > _MOST_TOOLS else "")
    failures = _number(facts.extra.get("tool_failures"))
    return join(
        " · ",
        put("Tools: {}", listed) + (f" ({failures:,.0f} failed)" if listed and failures else ""),
        _count(facts.extra.get("subagents"), "subagent"),
        put("{} waiting for you", _time(facts, "waited_s", least=1)),
    )


def _spending(facts: Facts) -> str:
    tokens, cost = _number(facts.word("extra.tokens.total")), _number(facts.extra.get("cost_usd"))
    if facts.extra.get("usage_complete") is False:
        counted = put("at least {}", _count(tokens, "token"))
        return join(" · ", counted, at_least(cost), facts.word("extra.model"))
    price = f"about ${cost:,.2f}" if cost >= 0.01 else "under $0.01" if cost else ""
    return join(" · ", _count(tokens, "token"), price, facts.word("extra.model"))


def _time(facts: Facts, key: str, least: float = 0.005) -> str:
    length = _number(facts.extra.get(key))
    return span(round(length, 1) if length >= 1 else length) if length >= least else ""


def _count(value: Any, noun: str) -> str:
    count = _number(value)
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}" if count else ""


def _number(value: Any) -> float:
    return amount(value) or 0.0


SENTENCES: dict[str, Callable[[Facts], Said]] = {
    "summary:turn": _turn("Turn"),
    "summary:subagent": _turn("Subagent"),
    "summary:session": _session,
    "alert:stalled": _stalled,
    "alert:looping": _looping,
}
