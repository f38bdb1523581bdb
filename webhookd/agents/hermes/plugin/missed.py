"""Making up for the events that a newer Hermes withholds when agents work side by side.

It skips a callback that is still running for the same `tool_call_id`, or for any event without an id.
So subagents that start together lose `on_session_start`, and those whose provider numbers tool calls
from one lose `post_tool_call`. Hooks that carry the turn's id always arrive, and show what is missing.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

from . import host
from .sessions import Derived, Recent, session_of

# For each event that can be made up, the hook that is sure to follow it.
FOLLOWED_BY = {"on_session_start": "pre_llm_call", "post_tool_call": "on_session_end"}

_AFTER_THE_TOOLS = frozenset(
    {"pre_api_request", "post_api_request", "api_request_error", "post_llm_call", "on_session_end"}
)
_CALL_KEYS = ("tool_name", "args", "task_id", "session_id", "tool_call_id", "turn_id", "api_request_id")
_VERSION = "telemetry_schema_version"


class Missed:
    def __init__(self) -> None:
        self._started = Recent()  # sessions whose start was seen
        self._calls = Recent()  # by turn and then by id, the calls that Hermes has yet to report
        self._first_user = Recent()  # the first turn to use each tool call id
        self._shared_ids = Recent()

    def run_tool(self, next_call: Callable[[], Any], **arguments: Any) -> Any:
        """Hermes's `tool_execution` middleware: run the tool untouched, and keep its result for a while."""
        call = self._begin(arguments)
        began = time.monotonic()
        result = next_call()
        call |= {"result": result, "duration_ms": int((time.monotonic() - began) * 1000)}
        return result

    def before(self, hook: str, arguments: dict[str, Any]) -> Iterator[Derived]:
        """The events that should have come before this one, and did not."""
        session, turn = session_of(arguments), _turn_of(arguments)
        if hook == "post_tool_call":
            self._calls.get(turn, {}).pop(str(arguments.get("tool_call_id")), None)
        elif hook in _AFTER_THE_TOOLS:
            for call_id, call in list(self._calls.pop(turn, {}).items()):
                # Hermes has other reasons for reporting no call, which are not ours to overrule.
                if call_id in self._shared_ids and "result" in call:
                    verdict = host.tool_verdict(call["tool_name"], call["result"])
                    yield "post_tool_call", call | verdict | {"middleware_trace": []}
        elif hook == "on_session_start":
            self._started.remember(session, True)
        elif hook == "pre_llm_call" and arguments.get("is_first_turn") and session not in self._started:
            self._started.remember(session, True)
            yield "on_session_start", _some(arguments, "session_id", "model", "platform", _VERSION)

    def _begin(self, arguments: dict[str, Any]) -> dict[str, Any]:
        call = _some(arguments, *_CALL_KEYS, _VERSION)
        turn, call_id = _turn_of(arguments), str(arguments.get("tool_call_id") or "")
        if not (turn and call_id):
            return call
        calls = self._calls.setdefault(turn, {})
        calls[call_id] = call
        self._calls.remember(turn, calls)
        first_user = self._first_user.setdefault(call_id, turn)  # one step, since threads race here
        self._first_user.remember(call_id, first_user)
        if first_user != turn:
            self._shared_ids.remember(call_id, True)
        return call


def _turn_of(arguments: dict[str, Any]) -> str:
    return str(arguments.get("turn_id") or session_of(arguments))


def _some(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: arguments.get(name) for name in names}
