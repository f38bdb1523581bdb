"""The loop guard's memory: the sessions that a webhook started, and those of their subagents."""

from typing import Any

from webhookd.agents.known import step_of
from webhookd.agents.rule import CHILD_WOKEN, Context, Result
from webhookd.agents.steps import is_true
from webhookd.event import Event

_REMEMBERED = 7 * 86400.0


def says_woken(event: Event) -> bool:
    """Whether the event itself shows that a webhook started its session. Most of a session's do not."""
    return event.woken or is_true(step_of(event).woken)


def essentials(event: Event) -> dict[str, Any]:
    """The part of a body that this rule needs, once `woken` is set. Few events name a subagent."""
    return event.body if step_of(event).child_id else {"session_id": event.session_id, "extra": {}}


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
        if (child := step_of(event).child_id) and isinstance(child, str):
            children.append(Event(CHILD_WOKEN, {"session_id": child, "extra": {}}, woken=True))
        until = (state or context.now + _REMEMBERED) if event.session_id else None
        return Result(until, until, children)

    def on_time(self, state: float, context: Context) -> Result[float, Event]:
        return Result(state, state) if context.now < state else Result(None)
