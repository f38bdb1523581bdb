"""`agents`: who is running, waiting or stalled, and what it all cost."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.cli.options import ConfigOption, JsonOption, ProfileOption, open_instance
from webhookd.cli.output import NOTE, Span, Table, pairs, plural, print_json, relative, say, warn

if TYPE_CHECKING:
    from webhookd.agents.now import OpenTurn
    from webhookd.operations.agents import Agents, Budgeted, Spend

_STYLES = {"waiting": "bold yellow", "stalled": "red", "running": "green"}
_MOST_ROWS = 10
_LONGEST_BAR, _LONGEST_TEXT = 24, 160


def agents(
    days: Annotated[int, typer.Option(min=1, max=366, help="How many days the totals cover.")] = 30,
    json: JsonOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Show each open turn, with whoever needs a person first, and the spend by day, model, job and machine.

    Costs are estimates. Days are UTC's, and weeks begin on Monday.
    """
    from webhookd.operations import agents as operation

    with open_instance(config, profile) as instance:
        found, any_seen = operation.agents(instance, days), operation.any_seen(instance)
    if json:
        print_json(found)
    elif any_seen:
        _print_turns(found)
        _print_spend(found)
    elif found.following:
        say("No agent has taken a turn yet.")
    if not found.following:
        warn("turns are not being followed; add alert:* or summary:turn to an endpoint's events")
    if not found.up_to_date:
        warn("no worker is running, so this leaves out the latest events; `webhookd flush` takes them in")


def _print_turns(found: "Agents") -> None:
    if not found.turns:
        say("No turn is open.")
    Table("state", "agent", "started", "cost", NOTE, fold=("agent",)).print(
        [(turn.state, _STYLES[turn.state]), _who(turn), relative(turn.started_at), _cost(turn), _doing(turn)]
        for turn in found.turns
    )
    if found.unlisted_sessions:
        say(f"Not listed: {plural(found.unlisted_sessions, 'session')} with an open turn.")


def _who(turn: "OpenTurn") -> str:
    return f"{turn.title} on {turn.machine}" if turn.machine else turn.title


def _doing(turn: "OpenTurn") -> str:
    from webhookd.formats.facts import clipped, join, put

    if turn.waiting_for:
        return "; ".join(
            f"for {each.needs}"
            + put(", times out {}", relative(each.expires_at))
            + put(": {}", clipped(each.prompt or "", _LONGEST_TEXT))
            for each in turn.waiting_for
        )
    silence = f"last heard {relative(turn.heard_at)}" if turn.state == "stalled" else ""
    return join(": ", silence, clipped(turn.prompt or "", _LONGEST_TEXT))


def _print_spend(found: "Agents") -> None:
    say()
    periods = ("Today (UTC)", _against_budget(found.today)), ("This week", _against_budget(found.week))
    pairs([*periods, (f"{len(found.days)}-day total", _cost(found.total))])
    dearest = max(day.cost_usd for day in found.days)
    days = [(day.day.isoformat(), day) for day in reversed(found.days) if day.model_calls]
    _print_table("day", days, dearest)
    for kind, named in (("model", found.models), ("job", found.jobs), ("machine", found.machines)):
        if any(each.name for each in named):
            _print_table(kind, [(each.name or f"(no {kind})", each) for each in named], named[0].cost_usd)
    if unpriced := [each.name or "(no model)" for each in found.models if each.unpriced_calls]:
        calls, more = plural(found.total.unpriced_calls, "call"), " and more" * bool(unpriced[_MOST_ROWS:])
        say()
        say(
            f"No price was known for {calls}, to {', '.join(unpriced[:_MOST_ROWS])}{more}. "
            "`prices` in the config gives a model one for its later calls."
        )


def _print_table(kind: str, rows: "Sequence[tuple[str, Spend]]", dearest: float) -> None:
    if not rows:
        return
    say()
    Table(kind, "cost", "calls", "tokens", NOTE, fold=(kind,)).print(
        [
            *(name, _cost(each), f"{each.model_calls:,}", f"{each.input_tokens + each.output_tokens:,}"),
            ("■" * round(_LONGEST_BAR * min(each.cost_usd / (dearest or 1), 1)), "blue"),
        ]
        for name, each in rows[:_MOST_ROWS]
    )
    if rows[_MOST_ROWS:]:
        say((f"and {len(rows) - _MOST_ROWS:,} more, which --json lists", "dim"))


def _against_budget(period: "Budgeted") -> Span:
    from webhookd.agents.sentences import dollars

    if period.limit_usd is None:
        return _cost(period)
    how = ", over the budget of" if period.over else " of"
    return f"{_cost(period)}{how} {dollars(period.limit_usd)}", "red" if period.over else ""


def _cost(of: "Spend | OpenTurn") -> str:
    from webhookd.agents.sentences import cost_in_words

    return cost_in_words(of.cost_usd, of.complete)
