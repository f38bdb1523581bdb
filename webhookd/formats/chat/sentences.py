"""What a chat message says about an event, when the entry has no template.

The sentences about webhookd's own events are here, and those about agents are in `agents`.
"""

import re

from webhookd.agents import sentences as of_agents
from webhookd.agents.hermes import sentences as of_hermes
from webhookd.formats.escaping import as_text
from webhookd.formats.facts import LONGEST_WORD, Facts, Said, Sentence, clipped, join, put, saying

_MOST_FACTS = 8
_PLUMBING = re.compile(r"(?:turn|api_request|tool_call)_id|telemetry_schema_version|session_key")


def describe(facts: Facts) -> tuple[str, str]:
    """A one-line title that names the machine and the profile, and the text that goes under it."""
    headline, *details = say(facts)
    moment = facts.body["occurred_at"][:19].replace("T", " ") + " UTC"
    # A cron alert's session_id is made by webhookd, so nobody could look it up in Hermes.
    session = "" if facts.body["hook_event_name"].startswith("alert:job_") else facts.word("session_id")
    footer = join(" · ", put("Session {}", session), moment)
    return join(" · ", headline, place(facts)), join("\n", *details, footer)


def say(facts: Facts) -> Said:
    name = facts.body["hook_event_name"]
    sentence = (
        _BY_NAME.get(name)
        or of_agents.BY_KIND.get(facts.step.kind)
        or _BY_NAME.get(name.partition(":")[0] + ":*", _anything)
    )
    return sentence(facts)


def place(facts: Facts) -> str:
    machine, profile = facts.word("source"), facts.word("profile")
    return join(" ", machine, put("({})" if machine else "profile {}", profile))


def _anything(facts: Facts) -> Said:
    """The event's name as words, and its first few simple values."""
    name = facts.body["hook_event_name"]
    words = " ".join(re.split(r"[_:.]+", name.removeprefix("on_"))).strip() or name
    simple = [
        f"{clipped(key, LONGEST_WORD)}: {clipped(as_text(value), 2 * LONGEST_WORD)}"
        for key, value in facts.extra.items()
        if value not in (None, "") and not isinstance(value, dict | list) and not _PLUMBING.fullmatch(key)
    ]
    return clipped(words[:1].upper() + words[1:], LONGEST_WORD), *simple[:_MOST_FACTS]


def _deliveries_failed(facts: Facts) -> Said:
    count = facts.word("extra.count")
    subject = "A delivery" if count in ("", "1") else f"{count} deliveries"
    how = "expired" if facts.word("extra.state") == "expired" else "failed"
    headline = join(" ", subject, put("to {}", facts.word("extra.endpoint")), how)
    advice = put("For more: webhookd show {}", facts.word("extra.delivery_id"))
    return headline, join(": ", facts.word("extra.event"), facts.text("extra.reason")), advice


def _endpoint(facts: Facts, how: str) -> Said:
    return join(" ", "Endpoint", facts.word("extra.endpoint"), how), facts.text("extra.reason")


def _failing(facts: Facts) -> Said:
    said = _endpoint(facts, join(" ", put("of {}", facts.word("extra.tenant")), "keeps failing"))
    return *said, put("If that goes on, it is disabled at {}", facts.word("extra.disables_at"))


def _disabled(facts: Facts) -> Said:
    return _endpoint(facts, join(" ", put("of {}", facts.word("extra.tenant")), "is disabled"))


_BY_NAME: dict[str, Sentence] = {
    **of_agents.SENTENCES,
    **of_hermes.SENTENCES,
    "webhookd:delivery_failed": _deliveries_failed,
    "webhookd:endpoint_down": lambda facts: _endpoint(facts, "is down"),
    "webhookd:endpoint_up": lambda facts: _endpoint(facts, "is up again")[:1],
    "webhookd:endpoint_failing": _failing,
    "webhookd:endpoint_disabled": _disabled,
    "webhookd:unhealthy": saying("webhookd needs attention", "extra.reason"),
    "webhookd:healthy": saying("webhookd is well again"),
    "webhookd:outbox_full": lambda facts: _endpoint(facts, "is missing events: the outbox is full"),
}
