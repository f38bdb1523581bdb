"""One chat message for a batch of events: how many of each kind, and then what needs attention."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, tzinfo

from webhookd.formats import paths
from webhookd.formats.body import REQUEST, RESOLVED, Body
from webhookd.formats.chat.facts import LONGEST_WORD, Facts, at_least, clipped, join, put
from webhookd.formats.chat.sentences import TIMEOUTS, place, say

# With these limits a digest fits in Discord's 2,000 characters, the shortest of the services.
_MOST_NAMES = 5
_MOST_PROBLEMS = 7
_LONGEST_LINE = 160

# Hermes tells of one thing in several events. It is counted by the first of them that the batch holds.
# A model call ends in one of two events, which therefore count together.
_KINDS = {
    "session": ("summary:session", "on_session_start"),
    "turn": ("summary:turn", "on_session_end", "post_llm_call"),
    "subagent": ("summary:subagent", "subagent_stop", "subagent_start"),
    "tool call": ("post_tool_call", "transform_tool_result", "pre_tool_call"),
    "model call": ("post_api_request api_request_error", "pre_api_request"),
    "prompt": (REQUEST, "pre_approval_request"),
}
# These add nothing to a kind that has been counted.
_PARTS_OF = {
    "session": ("on_session_finalize",),
    "turn": ("pre_llm_call", "transform_llm_output"),
    "tool call": ("transform_terminal_output",),
    "model call": ("transform_api_error_classification",),
    "prompt": (RESOLVED, "post_approval_response"),
}
_TURN_SUMMARIES = ("summary:turn", "summary:subagent")
_RECOVERIES = ("webhookd:endpoint_up", "webhookd:healthy")
_TROUBLE = (REQUEST, "kanban_task_blocked", "alert:", "webhookd:")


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
    name = body["hook_event_name"]
    return bool(body["failed"] or (name.startswith(_TROUBLE) and name not in _RECOVERIES))


def _counts(events: list[Facts]) -> tuple[list[str], list[Facts]]:
    """A line for each kind, and the events without those that only tell of the same things again."""
    lines, told, rest = [], [], events
    for kind, choices in _KINDS.items():
        groups = ([each for each in rest if _name(each) in names.split()] for names in choices)
        if counted := next(filter(None, groups), None):
            counted = _without_reminders(counted)
            if own := [each for each in counted if _is_own(kind, each)]:
                lines.append(_count(kind, own))
            told += counted
            same = {*" ".join(choices).split(), *_PARTS_OF.get(kind, ())}
            rest = [each for each in rest if _name(each) not in same]
    others = _tally(Counter(clipped(_name(each), LONGEST_WORD) for each in rest))
    return [*lines, put("Also {}" if lines else "{}", others)], told + rest


def _without_reminders(events: list[Facts]) -> list[Facts]:
    """Of a prompt's alert and reminders, only the latest."""
    return list({each.body.get("alert_id", id(each)): each for each in events}.values())


def _is_own(kind: str, event: Facts) -> bool:
    """A subagent has a session and a turn too, but it is counted as a subagent."""
    return kind not in ("session", "turn") or event.extra.get("platform") != "subagent"


def _count(kind: str, events: list[Facts]) -> str:
    failures = sum(each.body["failed"] for each in events)
    tools = Counter(filter(None, (each.word("tool_name") for each in events)))
    count = f"{len(events):,} {kind}{'s' * (len(events) != 1)}"
    count += f" ({failures:,} failed)" if failures else ""
    return clipped(join(": ", count, _tally(tools)), _LONGEST_LINE)


def _tally(names: Counter[str]) -> str:
    return _listed([f"{count:,} {name}" for name, count in names.most_common()], _MOST_NAMES)


def _listed(items: list[str], most: int) -> str:
    return join(", ", *items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _tools_in_summaries(events: list[Facts]) -> str:
    if any(_name(each) in _KINDS["tool call"] for each in events):
        return ""
    tools: Counter[str] = Counter()
    for each in events:
        if _name(each) in _TURN_SUMMARIES and isinstance(used := each.extra.get("tools"), dict):
            tools.update({name: count for name, count in used.items() if isinstance(count, int)})
    return clipped(put("Tools: {}", _tally(tools)), _LONGEST_LINE)


def _usage(events: list[Facts]) -> str:
    # Sessions, turns and model calls all report the same tokens, so only one of the three is added up.
    for names, path in (
        (_TURN_SUMMARIES, "extra.tokens.total"),
        (("summary:session",), "extra.tokens.total"),
        (("post_api_request",), "extra.usage.total_tokens"),
    ):
        level = [each for each in events if _name(each) in names]
        if tokens := sum(_numbers(level, path)):
            cost = sum(_numbers(level, "extra.cost_usd"))
            if any(each.extra.get("usage_complete") is False for each in level):
                return join(", ", f"at least {tokens:,.0f} tokens", at_least(cost))
            price = f"about ${cost:,.2f}" if cost >= 0.005 else ""
            unpriced = [each for each in level if each.extra.get("cost_usd") is None]
            return join(
                ", ", f"{tokens:,.0f} tokens", at_least(cost) if any(_numbers(unpriced, path)) else price
            )
    return ""


def _numbers(events: list[Facts], path: str) -> Iterator[float]:
    found = (value for each in events for value in paths.find(each.body, path))
    return (value for value in found if isinstance(value, int | float) and 0 <= value < 1e15)


def _problems(told: list[Facts], events: list[Facts], zone: tzinfo | None) -> list[str]:
    """One line for each, however often it happened. What waits for a person comes before what failed."""
    outcomes = {
        each.body["alert_id"]: each.word("extra.outcome") for each in events if _name(each) == RESOLVED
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
    turns = (each for each in reversed(events) if _name(each) in ("summary:turn", "post_llm_call"))
    answers = (
        each.text("extra.answer", "extra.assistant_response") for each in turns if _is_own("turn", each)
    )
    return clipped(put("Last answer: {}", " ".join(next(filter(None, answers), "").split())), _LONGEST_LINE)


def _period(events: list[Facts], zone: tzinfo | None) -> str:
    times = [_time(each, zone) for each in events]
    first, last = min(times), max(times)
    end = f"{last:%H:%M}" if last.date() == first.date() else f"{last:%Y-%m-%d %H:%M}"
    return f"{first:%Y-%m-%d %H:%M}" + ("" if f"{first:%H:%M}" == end else f" to {end}") + f" {last:%Z}"


def _time(event: Facts, zone: tzinfo | None) -> datetime:
    return datetime.fromisoformat(event.body["occurred_at"]).astimezone(zone)


def _name(event: Facts) -> str:
    name: str = event.body["hook_event_name"]
    return name
