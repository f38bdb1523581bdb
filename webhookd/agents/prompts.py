"""Unanswered prompts: reminders, and what becomes of the alerts when the prompt ends.

The first alert is the request's own delivery, which waits in the queue for `unanswered_after`.
An entry subscribes to the wire format's two prompt events by name, so any agent emits them under those names.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec

from webhookd import jsontext
from webhookd.agents.rule import Context, Result
from webhookd.config.model import Endpoint
from webhookd.event import PROMPT_EVENTS, PROMPT_REQUEST, PROMPT_RESOLVED, Event, delivery_id

# A person acted, or the need passed. Any other outcome means that nobody came.
_ANSWERED = frozenset(
    {"provided", "skipped", "submitted", "once", "session", "always", "deny", "cancelled", "terminated"}
)
# Clearing takes these services' alert away, so that a prompt which nobody answered would look answered.
_CLEARING_ERASES = ("ntfy", "pagerduty")
_REMEMBERED = 7 * 86400.0
# Of a request larger than this, the state keeps only the start of the first texts in `extra`.
_LARGEST_KEPT = 64 * 1024
_TEXTS_KEPT, _CHARACTERS_KEPT = 16, 1024


class Cancel(msgspec.Struct, frozen=True):
    """Drop the alerts that have not gone."""

    reason: str
    endpoints: Sequence[str] | None = None  # None means all.


class SendNow(msgspec.Struct, frozen=True):
    """Send the alerts that have not gone, with the prompt's outcome."""

    outcome: str


class FollowUp(msgspec.Struct, frozen=True):
    """Send one endpoint a further event."""

    event: Event
    endpoint: str
    delivery_id: str
    only_after: Sequence[str] = ()  # If deliveries are named, one of them must have reached the endpoint.


Action = Cancel | SendNow | FollowUp


class Alerts(msgspec.Struct):
    """What one endpoint has been given."""

    ids: list[str]  # The first alert's delivery, then those of the reminders.
    reminded: int = 0  # The number of the latest reminder.


class Prompt(msgspec.Struct):
    forget_at: float
    outcome: str | None = None
    alerts: dict[str, Alerts] = {}  # By endpoint. It is emptied when the prompt ends.
    asked_at: float = 0.0
    body: bytes = b""  # The request's, as JSON. The next three fields are the request's too.
    source: str | None = None
    woken: bool = False
    hops: int = 0


def key(event: Event) -> str | None:
    if event.name not in PROMPT_EVENTS or event.extra.get("request_id") in (None, ""):
        return None
    return f"{event.source or ''}:{event.extra['request_id']}"


class PromptRule:
    """It is given redacted events, with their `deliveries`. The request and its end may come in any order."""

    name = "prompt"
    state_type = Prompt

    def __init__(self, endpoints: Mapping[str, Endpoint]) -> None:
        self._endpoints = endpoints

    def key(self, event: Event) -> str | None:
        return key(event)

    def on_event(self, state: Prompt | None, event: Event, context: Context) -> Result[Prompt, Action]:
        prompt = state or Prompt(context.now + _REMEMBERED)
        if event.name == PROMPT_RESOLVED:
            prompt.outcome = outcome(event)
        elif not prompt.alerts:
            self._open(prompt, event, context.now)
        if prompt.outcome is None:
            return Result(prompt, self._deadline(prompt))
        actions = self._end(prompt, prompt.outcome, event.extra, context.now)
        return Result(Prompt(prompt.forget_at, prompt.outcome), prompt.forget_at, actions)

    def on_time(self, state: Prompt, context: Context) -> Result[Prompt, Action]:
        if context.now >= state.forget_at:
            return Result(None)
        reminders = []
        for endpoint, alerts in self._alerted(state):
            # If no worker ran for a while, several are due, and only the latest is worth sending.
            number = sum(state.asked_at + delay <= context.now for delay in endpoint.reminders)
            if number > alerts.reminded:
                reminders.append(
                    _follow_up(state, endpoint, PROMPT_REQUEST, {"reminder": number}, context.now)
                )
                alerts.ids.append(reminders[-1].delivery_id)
                alerts.reminded = number
        return Result(state, self._deadline(state), reminders)

    def _open(self, prompt: Prompt, request: Event, now: float) -> None:
        for name, id in (request.deliveries or {}).items():
            endpoint = self._endpoints.get(name)
            if endpoint and (endpoint.reminders or endpoint.clear_when_answered):
                prompt.alerts[name] = Alerts([id])
        if prompt.alerts:
            prompt.asked_at, prompt.body = min(request.occurred_at or now, now), _shortened(request.body)
            prompt.source, prompt.woken, prompt.hops = request.source, request.woken, request.hops

    def _end(self, prompt: Prompt, ended: str, extra: dict[str, Any], now: float) -> list[Action]:
        answered = ended in _ANSWERED
        last_messages, clearings = [], []
        for endpoint, alerts in self._alerted(prompt):
            needs_last_message = not answered and (endpoint.reminders or endpoint.format in _CLEARING_ERASES)
            if needs_last_message and now >= prompt.asked_at + (endpoint.unanswered_after or 0):
                numbered = {"reminder": alerts.reminded + 1} if endpoint.reminders else {}
                changes = {**numbered, "outcome": ended}
                last_messages.append(_follow_up(prompt, endpoint, PROMPT_REQUEST, changes, now))
            elif endpoint.clear_when_answered:
                clearings.append(
                    _follow_up(prompt, endpoint, PROMPT_RESOLVED, extra, now, only_after=alerts.ids)
                )
        if answered:
            return [Cancel(f"the prompt was answered ({ended})"), *clearings]
        reason = f"the prompt ended ({ended}), and a last message says so"
        replaced = [Cancel(reason, [each.endpoint for each in last_messages])] if last_messages else []
        return [*replaced, SendNow(ended), *last_messages, *clearings]

    def _deadline(self, prompt: Prompt) -> float:
        coming = [
            prompt.asked_at + delay
            for endpoint, alerts in self._alerted(prompt)
            for delay in endpoint.reminders[alerts.reminded :]
        ]
        return min([prompt.forget_at, *coming])

    def _alerted(self, prompt: Prompt) -> Iterator[tuple[Endpoint, Alerts]]:
        for name, alerts in prompt.alerts.items():
            if (endpoint := self._endpoints.get(name)) and endpoint.enabled:
                yield endpoint, alerts


def _follow_up(
    prompt: Prompt,
    endpoint: Endpoint,
    name: str,
    changes: dict[str, Any],
    now: float,
    only_after: Sequence[str] = (),
) -> FollowUp:
    body = jsontext.loads(prompt.body)
    body |= {"hook_event_name": name, "extra": body["extra"] | changes}
    event = Event(name, body, occurred_at=now, source=prompt.source, woken=prompt.woken, hops=prompt.hops)
    id = delivery_id(prompt.alerts[endpoint.name].ids[-1], endpoint.name)
    return FollowUp(event, endpoint.name, id, only_after)


def outcome(event: Event) -> str:
    """Outcomes are stored in the clear, so anything but a plain word is not taken for one."""
    word = event.extra.get("outcome")
    return word if isinstance(word, str) and word.isidentifier() and len(word) <= 40 else "unknown"


def _shortened(body: dict[str, Any]) -> bytes:
    if len(whole := jsontext.dumps(body)) <= _LARGEST_KEPT:
        return whole
    texts = ((key, value) for key, value in body["extra"].items() if isinstance(value, str))
    extra = {key[:_CHARACTERS_KEPT]: text[:_CHARACTERS_KEPT] for key, text in islice(texts, _TEXTS_KEPT)}
    rest = {key: value[:_CHARACTERS_KEPT] if isinstance(value, str) else None for key, value in body.items()}
    return jsontext.dumps(rest | {"extra": extra | {"request_id": body["extra"].get("request_id")}})
