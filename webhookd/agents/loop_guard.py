"""The loop guard's memory: the sessions that a webhook started, and those of their subagents."""

from typing import Any

from webhookd.agents.rule import CHILD_WOKEN, Context, Result
from webhookd.event import Event

_REMEMBERED = 7 * 86400.0
# A route with `cron_job` starts a run that only these words in its prompt tell from a scheduled one.
_WOKEN_JOB = "## Run Context\nThis run was triggered by webhook event "


def says_woken(event: Event) -> bool:
    """Whether the event itself shows that a webhook started its session. Most of a session's do not."""
    platform, prompt = event.extra.get("platform"), event.extra.get("user_message")
    is_woken_job = platform == "cron" and isinstance(prompt, str) and _WOKEN_JOB in prompt
    return event.woken or platform == "webhook" or is_woken_job


def essentials(event: Event) -> dict[str, Any]:
    """The part of a body that this rule needs, once `woken` is set."""
    return {
        "session_id": event.session_id,
        "extra": {"child_session_id": event.extra.get("child_session_id")},
    }


class LoopGuard:
    """Only a woken session has a state. It is the time at which the session is forgotten."""

    name = "woken"
    state_type = float

    def key(self, event: Event) -> str:
        return event.session_id

    def on_event(self, state: float | None, event: Event, context: Context) -> Result[float, Event]:
        if state is None and not says_woken(event):
            return Result(None)
        children = []
        if (child := event.extra.get("child_session_id")) and isinstance(child, str):
            children.append(Event(CHILD_WOKEN, {"session_id": child, "extra": {}}, woken=True))
        until = (state or context.now + _REMEMBERED) if event.session_id else None
        return Result(until, until, children)

    def on_time(self, state: float, context: Context) -> Result[float, Event]:
        return Result(state, state) if context.now < state else Result(None)
