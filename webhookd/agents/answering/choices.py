"""Which choices a person may be given, and passing one on. The notification and the page share both."""

import logging
import re
import time
import unicodedata
from pathlib import Path

from webhookd.agents.answering import offers
from webhookd.agents.answering.offers import APPROVE, DENY, Answer, Offer, Verdict

log = logging.getLogger("webhookd")

_LABELS = {APPROVE: "Approve", DENY: "Deny"}
_DONE = {APPROVE: "approved", DENY: "denied"}
_PADDING = re.compile(r"\s{40}|(?:\n *){4}")  # It could push the rest of a command out of sight.
# Python counts these as printable, but they are drawn as nothing or as a space.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0]")
_SELECTORS = re.compile("[\U000e0100-\U000e01ef]")
_RIGHT_TO_LEFT = ("R", "AL", "AN")


def allowed(offer: Offer, *, shown_whole: bool) -> list[str]:
    """`shown_whole`: the person gets the prompt and its choices with nothing cut, masked or left out."""
    if offer.kind == "approval":
        may_approve = shown_whole and _reads_as_it_runs(offer.prompt)
        return [choice for choice in offer.choices if choice == DENY or (choice == APPROVE and may_approve)]
    plain = offer.prompt.replace("\n", "").isprintable() and all(map(str.isprintable, offer.choices))
    return offer.choices if shown_whole and plain else []


def label(offer: Offer, choice: str) -> str:
    return _LABELS[choice] if offer.kind == "approval" else choice


def pass_on(state_dir: Path, offer: Offer, choice: str, *, by: str, via: str) -> Verdict:
    """It blocks until the agent has gone on. The log does not say which choice a question got."""
    verdict = offers.give(state_dir, offer, Answer(choice, by, via, time.time()))
    done = _DONE[choice] if offer.kind == "approval" else "answered"
    if verdict == "taken":
        log.info('prompt %s was %s by "%s", via %s', offer.id, done, by, via)
    elif verdict == "too late":
        log.warning('an answer by "%s", via %s, changes nothing: prompt %s has ended', by, via, offer.id)
    else:
        log.warning(
            'prompt %s was %s by "%s", via %s, but its agent has yet to go on', offer.id, done, by, via
        )
    return verdict


def _reads_as_it_runs(command: str) -> bool:
    if not command.replace("\n", "").isprintable():
        return False
    hides = _PADDING.search(command) or _BLANK.search(command) or _SELECTORS.search(command)
    return not hides and not any(unicodedata.bidirectional(letter) in _RIGHT_TO_LEFT for letter in command)
