"""The Agents page, its buttons, and the scale of its chart."""

import math
from collections.abc import Sequence

from fastapi import APIRouter, Request, Response

from webhookd.agents.answering import page
from webhookd.agents.sentences import cost_in_words, dollars
from webhookd.operations import agents
from webhookd.web.dashboard.rendering import is_read_only, render, see
from webhookd.web.inputs import Form, Served

router = APIRouter()

_ROUND_NUMBERS = (1, 2, 3, 4, 6, 8, 10)  # Half of each is round too, for the line in the middle.
_LOWEST_TOP = 0.02  # dollars


@router.get("/agents")
def agents_page(request: Request, instance: Served, days: int = agents.USUAL_DAYS) -> Response:
    found = agents.agents(instance, days)
    return render(
        request,
        "agents.html",
        agents=found,
        buttons={} if is_read_only(request) else page.buttons(instance.intake, found.turns),
        top=_top_of_chart(found.days, found.today.limit_usd),
        dollars=dollars,
        cost_in_words=cost_in_words,
    )


@router.post("/agents/answer")
def answer(request: Request, instance: Served, fields: Form) -> Response:
    turns, prompt, choice = (
        agents.agents(instance, 1).turns,
        fields.get("prompt", ""),
        fields.get("choice", ""),
    )
    return see(
        request, "/agents", answer=page.answer(instance.intake, turns, prompt, choice, request.state.who)
    )


def _top_of_chart(days: Sequence[agents.Day], limit: float | None) -> float:
    """A round sum. It takes in the day's budget, unless that would flatten the bars."""
    peak = max(_LOWEST_TOP, *(day.cost_usd for day in days))
    if limit is not None and peak < limit <= 3 * peak:
        peak = limit
    unit = 10.0 ** math.floor(math.log10(peak))
    return next((unit * each for each in _ROUND_NUMBERS if unit * each >= peak), peak)
