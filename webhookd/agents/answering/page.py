"""The buttons of the Agents page. They hold no token: an admin's login is what lets one answer."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from webhookd.agents.answering import choices, offers
from webhookd.agents.answering.offers import APPROVE, Offer, Verdict
from webhookd.agents.now import OpenTurn

if TYPE_CHECKING:
    from webhookd.intake.accept import Intake

log = logging.getLogger("webhookd")


class Buttons(NamedTuple):
    labels: dict[str, str]  # by the choice's number
    only_deny: bool
    reason: str
    folder: str


def buttons(intake: "Intake", turns: Iterable[OpenTurn]) -> dict[str, Buttons]:
    """By `request_id`, for those of these turns' prompts that can be answered from this machine."""
    redact = intake.redactor.text
    return {
        id: Buttons(
            {number: choices.label(offer, choice) for number, choice in allowed.items()},
            offer.kind == "approval" and APPROVE not in allowed.values(),
            redact(offer.reason),
            redact(offer.folder),
        )
        for id, (offer, allowed) in _answerable(intake, turns).items()
    }


def answer(intake: "Intake", turns: Iterable[OpenTurn], id: str, number: str, by: str) -> Verdict:
    """Only a choice that the page would have a button for is passed on."""
    offer, allowed = _answerable(intake, turns).get(id, (None, {}))
    if offer is None or number not in allowed:
        log.warning('an answer by "%s", via page, changes nothing: no open prompt has that button', by)
        return "too late"
    return choices.pass_on(intake.config.state_dir, offer, allowed[number], by=by, via="page")


def _answerable(intake: "Intake", turns: Iterable[OpenTurn]) -> dict[str, tuple[Offer, dict[str, str]]]:
    found = {}
    for asked in (asked for turn in turns for asked in turn.waiting_for) if intake.config.answers else ():
        if offer := offers.find(intake.config.state_dir, asked.request_id):
            whole = asked.prompt == offer.prompt and (
                offer.kind == "approval" or asked.choices == offer.choices
            )
            if allowed := choices.allowed(offer, shown_whole=whole):
                found[offer.id] = offer, {str(offer.choices.index(choice)): choice for choice in allowed}
    return found
