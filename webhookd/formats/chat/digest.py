"""One chat message for a batch of events: how many of each kind, and then what needs attention."""

from collections import Counter
from datetime import datetime, tzinfo

from webhookd.agents.known import step_in
from webhookd.agents.sentences import TIMEOUTS
from webhookd.event import DERIVED_EVENTS, OWN_PREFIX, PROMPT_RESOLVED
from webhookd.formats import paths
from webhookd.formats.body import RECOVERIES, Body
from webhookd.formats.chat.sentences import place, say
from webhookd.formats.facts import LONGEST_WORD, Facts, at_least, clipped, join, put, text, word

# With these limits a digest fits in Discord's 2,000 characters, the shortest of the services.
_MOST_NAMES = 5
_MOST_PROBLEMS = 7
_LONGEST_LINE = 160

# One thing may be told of in several events, named here by their `_role`. It is counted by the first of them
# that the batch holds. A model call ends in one of two steps, which therefore count together.
_KINDS = {
    "session": ("summary:session", "session_began"),
    "turn": ("summary:turn", "turn_ended", "answered"),
    "subagent": ("summary:subagent", "subagent_stopped", "subagent_started"),
    "tool call": ("tool_called", "tool_called:echo", "tool_started"),
    "model call": ("model_answered model_failed", "model_asked"),
    "prompt": ("prompt", "prompt:echo"),
}
# These add nothing to a kind that has been counted.
_PARTS_OF = {
    "session": ("session_closed",),
    "turn": ("turn_began", "answered:echo"),
    "tool call": ("tool_printed",),
    "model call": ("model_failed:echo",),
    "prompt": ("prompt_ended", "prompt_ended:echo"),
}
_TURN_SUMMARIES = ("summary:turn", "summary:subagent")


def digest(events: list[Facts], zone: tzinfo | None) -> tuple[str, str]:
    """A title and a text. Times are in `zone`, which is the machine's own if it is None."""
    counts, told = _counts(events)
    problems = _problems(told, events, zone)
    verdict = f"{len(problems)} need{'s' * (len(problems) == 1)} attention" if problems else ""
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS} more"]
    places = list(dict.fromkeys(map(place, events)))
    title = join(" · ", join(", ", f"{len(events):,} events", verdict), _listed(places, 2))
    sections = (
        join("\n", *counts, _tools_in_summaries(events), _usage(events)),
        put("Needs attention:\n{}", "\n".join(problems)),
    )
    return title, join("\n\n", *sections, join("\n", _last_answer(events), _period(events, zone)))


def needs_attention(body: Body) -> bool:
    name, step = body["hook_event_name"], step_in(body)
    waits = step.blocked or (step.kind == "prompt" and not step.is_echo)
    is_trouble = name.startswith(("alert:", OWN_PREFIX)) and name not in RECOVERIES
    return bool(body["failed"] or waits or is_trouble)


def _counts(events: list[Facts]) -> tuple[list[str], list[Facts]]:
    """A line for each kind, and the events without those that only tell of the same things again."""
    lines, told, rest = [], [], events
    for kind, choices in _KINDS.items():
        groups = ([each for each in rest if _role(each) in names.split()] for names in choices)
        if counted := next(filter(None, groups), None):
            counted = _without_reminders(counted)
            if own := [each for each in counted if _is_own(kind, each)]:
                lines.append(_count(kind, own))
            told += counted
            same = {*" ".join(choices).split(), *_PARTS_OF.get(kind, ())}
            rest = [each for each in rest if _role(each) not in same]
    others = _tally(Counter(clipped(_name(each), LONGEST_WORD) for each in rest))
    return [*lines, put("Also {}" if lines else "{}", others)], told + rest


def _without_reminders(events: list[Facts]) -> list[Facts]:
    """Of a prompt's alert and reminders, only the latest."""
    return list({each.body.get("alert_id", id(each)): each for each in events}.values())


def _is_own(kind: str, event: Facts) -> bool:
    """A subagent has a session and a turn too, but it is counted as a subagent."""
    return kind not in ("session", "turn") or event.step.platform != "subagent"


def _count(kind: str, events: list[Facts]) -> str:
    failures = sum(each.body["failed"] for each in events)
    names = (
        each.word("extra.job") if _name(each) in DERIVED_EVENTS else word(each.step.tool) for each in events
    )
    count = f"{len(events):,} {kind}{'s' * (len(events) != 1)}"
    count += f" ({failures:,} failed)" if failures else ""
    return clipped(join(": ", count, _tally(Counter(filter(None, names)))), _LONGEST_LINE)


def _tally(names: Counter[str]) -> str:
    return _listed([f"{count:,} {name}" for name, count in names.most_common()], _MOST_NAMES)


def _listed(items: list[str], most: int) -> str:
    return join(", ", *items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _tools_in_summaries(events: list[Facts]) -> str:
    if any(_role(each) in _KINDS["tool call"] for each in events):
        return ""
    tools: Counter[str] = Counter()
    for each in events:
        if _role(each) in _TURN_SUMMARIES and isinstance(used := each.extra.get("tools"), dict):
            tools.update({name: count for name, count in used.items() if isinstance(count, int)})
    return clipped(put("Tools: {}", _tally(tools)), _LONGEST_LINE)


def _usage(events: list[Facts]) -> str:
    # Sessions, turns and model calls all report the same tokens, so only one of the three is added up.
    for roles in (_TURN_SUMMARIES, ("summary:session",), ("model_answered",)):
        level = [each for each in events if _role(each) in roles]
        if tokens := sum(map(_tokens, level)):
            cost = sum(_number(each.extra.get("cost_usd")) for each in level)
            if any(each.extra.get("usage_complete") is False for each in level):
                return join(", ", f"at least {tokens:,.0f} tokens", at_least(cost))
            price = f"about ${cost:,.2f}" if cost >= 0.005 else ""
            unpriced = any(_tokens(each) for each in level if each.extra.get("cost_usd") is None)
            return join(", ", f"{tokens:,.0f} tokens", at_least(cost) if unpriced else price)
    return ""


def _tokens(event: Facts) -> float:
    if event.step.kind == "model_answered":
        return _number(event.step.total_tokens)
    return sum(map(_number, paths.find(event.body, "extra.tokens.total")))


def _number(value: object) -> float:
    return value if isinstance(value, int | float) and 0 <= value < 1e15 else 0


def _problems(told: list[Facts], events: list[Facts], zone: tzinfo | None) -> list[str]:
    """One line for each, however often it happened. What waits for a person comes before what failed."""
    outcomes = {
        each.body["alert_id"]: each.word("extra.outcome") for each in events if _name(each) == PROMPT_RESOLVED
    }
    alike: dict[str, list[datetime]] = {}
    for each in sorted(told, key=lambda each: (each.body["failed"], _time(each, zone))):
        outcome = outcomes.get(each.body.get("alert_id"))
        if needs_attention(each.body) and outcome in (None, *TIMEOUTS):
            ended = Facts(each.body | {"extra": each.extra | {"outcome": outcome}}) if outcome else each
            headline, *details = say(ended)
            words = join(": ", headline.removesuffix(each.took()), next(filter(None, details), ""))
            alike.setdefault(clipped(" ".join(words.split()), _LONGEST_LINE), []).append(_time(each, zone))
    return [
        f"• {times[0]:%H:%M} {words}" + (f" ({len(times)} times)" if len(times) > 1 else "")
        for words, times in alike.items()
    ]


def _last_answer(events: list[Facts]) -> str:
    turns = (each for each in reversed(events) if _role(each) in ("summary:turn", "answered"))
    answers = (text(each.step.answer) or each.text("extra.answer") for each in turns if _is_own("turn", each))
    return clipped(put("Last answer: {}", " ".join(next(filter(None, answers), "").split())), _LONGEST_LINE)


def _period(events: list[Facts], zone: tzinfo | None) -> str:
    times = [_time(each, zone) for each in events]
    first, last = min(times), max(times)
    end = f"{last:%H:%M}" if last.date() == first.date() else f"{last:%Y-%m-%d %H:%M}"
    return f"{first:%Y-%m-%d %H:%M}" + ("" if f"{first:%H:%M}" == end else f" to {end}") + f" {last:%Z}"


def _time(event: Facts, zone: tzinfo | None) -> datetime:
    return datetime.fromisoformat(event.body["occurred_at"]).astimezone(zone)


def _role(event: Facts) -> str:
    """A summary's name, or the kind of step that the event tells of."""
    if _name(event) in DERIVED_EVENTS:
        return _name(event)
    return f"{event.step.kind}:echo" if event.step.is_echo else event.step.kind


def _name(event: Facts) -> str:
    name: str = event.body["hook_event_name"]
    return name
