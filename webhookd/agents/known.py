"""The agents that webhookd has a table for, and the reading of an event by the right one."""

from collections.abc import Callable, Mapping
from typing import Any

from webhookd.agents.hermes.hooks import HERMES
from webhookd.agents.steps import Step
from webhookd.event import Event

# An event is read by the first table that has its name.
AGENTS = [HERMES]


def step_of(event: Event) -> Step:
    return _read(event.name, event.body)


def step_in(body: Mapping[str, Any]) -> Step:
    """For a body on its way out, of which `fields` and `omit` may have left only a part."""
    return _read(body["hook_event_name"], body)


def shows_turns(is_wanted: Callable[[str], object]) -> bool:
    """Whether the hooks that are wanted, and so captured, tell of a turn's start, its calls and its end."""
    kinds = ({hook.kind for name, hook in agent.hooks.items() if is_wanted(name)} for agent in AGENTS)
    return any({"turn_began", "model_answered", "turn_ended"} <= each for each in kinds)


def failed(body: Mapping[str, Any]) -> bool:
    """Whether an event tells of a tool call, model call or turn that failed."""
    if body["hook_event_name"] in ("summary:turn", "summary:subagent"):
        return body.get("extra", {}).get("outcome") in ("failed", "abandoned")
    return bool(step_in(body).failed)


def _read(name: str, body: Mapping[str, Any]) -> Step:
    for agent in AGENTS:
        if name in agent.hooks:
            return Step(agent, body, name)
    return Step(HERMES, body, name)  # The wire format is Hermes's, so any event may have its common fields.
