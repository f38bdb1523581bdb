"""What the plugin captures so that the rules can summarise turns and raise alerts."""

from typing import Any

from ...openturns import MODEL_CALL, SIDE_CALL, OpenTurns
from ..subscriptions import REQUEST, RESOLVED
from .sessions import session_of

HOOKS = frozenset(
    {
        *("pre_llm_call", "post_llm_call", "on_session_end", "on_session_finalize", "on_session_reset"),
        *("pre_api_request", "post_api_request", "api_request_error", "post_auxiliary_call"),
        *("post_tool_call", "subagent_start", "subagent_stop", REQUEST, RESOLVED),
    }
)

FOR_RULES = (MODEL_CALL, SIDE_CALL)

# These grow with the conversation, and no rule reads them.
_TRANSCRIPTS = frozenset(
    {"conversation_history", "request", "request_messages", "system_prompt", "tool_call_history"}
    | {"response", "assistant_message"}
)
_TEXTS = ("user_message", "assistant_response", "child_goal", "child_summary")
_LONGEST_TEXT = 64 * 1024  # A summary keeps a quarter of this, after redaction has shortened it.


class Turns:
    """The turns of one profile in this process."""

    def __init__(self, state_dir: str) -> None:
        self._open = OpenTurns(state_dir)
        self._failing: set[str] = set()  # sessions whose latest model call failed or was cut off

    def is_news(self, hook: str, arguments: dict[str, Any]) -> bool:
        """Whether the rules read this event. A model call's start matters only after one went wrong."""
        if hook == "pre_api_request":
            return session_of(arguments) in self._failing
        return hook in HOOKS or hook in FOR_RULES

    def follow(self, hook: str, arguments: dict[str, Any], profile: str) -> None:
        """Call this once the event is in the spool, so that no end goes unreported."""
        session = session_of(arguments)
        if hook in ("api_request_error", MODEL_CALL):
            self._failing.add(session)
        elif hook in ("pre_api_request", "post_api_request"):
            self._failing.discard(session)
        elif hook == "pre_llm_call":
            self._open.begin(session, arguments.get("turn_id"), profile)
        elif hook in ("on_session_end", "on_session_finalize"):
            self._failing.discard(session)
            self._open.end(session, arguments.get("turn_id"))


def without_transcripts(arguments: dict[str, Any]) -> dict[str, Any]:
    """A hook's arguments for when only the rules want them, at a size that the transcript cannot raise."""
    kept = {name: value for name, value in arguments.items() if name not in _TRANSCRIPTS}
    return kept | {name: _text(kept[name]) for name in _TEXTS if kept.get(name)}


def _text(message: object) -> str:
    if isinstance(message, list):  # A message with pictures is a list of parts.
        message = "\n".join(str(p["text"]) for p in message if isinstance(p, dict) and "text" in p)
    return str(message)[:_LONGEST_TEXT]
