"""What the plugin captures so that the rules can summarise turns and raise alerts."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ...openturns import MODEL_CALL, SIDE_CALL, OpenTurns
from ..subscriptions import REQUEST, RESOLVED
from . import host
from .sessions import Derived, Recent, session_of

# Those that the rules read by the table in `hooks.py`, which Hermes cannot import.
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

_ROUTE = ("model", "provider", "base_url")
_CALL_KEYS = ("session_id", "turn_id", "api_request_id", "api_call_count", "platform", *_ROUTE)
_MOST_WAITING = 16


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


class Calls:
    """The model calls that Hermes's hooks leave out, or report with tokens missing.

    `post_api_request` does not fire for an answer that was cut off, and Hermes 0.19.0 has no hook for side
    calls such as compression. The events made here are only for the rules.
    """

    def __init__(self) -> None:
        self._routes = Recent()  # by session, where its latest call went
        self._compressions = Recent()  # by session, those that wait to learn their turn

    def run(self, next_call: Callable[[], Any], arguments: dict[str, Any], fire: Callable[..., None]) -> Any:
        """Make a turn's model call untouched, and report its answer."""
        call = {key: arguments.get(key) for key in _CALL_KEYS}
        self._routes.remember(session_of(call), {key: call[key] for key in _ROUTE})
        began = time.time()
        try:
            response = next_call()
        except BaseException as error:
            # A call that a person stopped has used tokens, but nobody will say how many.
            if isinstance(getattr(error, "original", error), InterruptedError | KeyboardInterrupt):
                fire(MODEL_CALL, call | _times(began) | {"interrupted": True})
            raise
        with suppress(Exception):  # Without this event the rules count by Hermes's own.
            usage = _usage(response, call, arguments.get("api_mode"), arguments.get("request"))
            fire(MODEL_CALL, call | _times(began) | {"usage": usage, "response_model": _model(response)})
        return response

    def side_call(self, response: object, task: object, route: dict[str, Any]) -> Derived | None:
        session = host.session_of_side_call()
        if not session or str(task).startswith("moa_"):  # Hermes does not book these as side calls either.
            return None
        call = {
            "model": _model(response),
            "provider": route.get("provider"),
            "base_url": route.get("base_url"),
        }
        usual = self._routes.get(session, {})
        if not call["base_url"] and call["model"] == usual.get("model"):  # A retry comes without its route.
            call = usual
        # Hermes hands every provider's answer to a side call over in the shape of OpenAI's.
        usage = _usage(response, call | {"provider": None}, None, None)
        call = call | {"session_id": session, "aux_task": task, "usage": usage}
        call["api_request_id"] = os.urandom(8).hex()
        if task != "compression":
            return SIDE_CALL, call
        # It may come ahead of its turn's first hook, and may give the session a new id.
        self._compressions.remember(session, [*self._compressions.get(session, ()), call][-_MOST_WAITING:])
        return None

    def before(self, arguments: dict[str, Any]) -> Iterator[Derived]:
        """The compressions that led up to this event. A turn's id begins with that of its first session."""
        turn = str(arguments.get("turn_id"))
        for session in [each for each in list(self._compressions) if turn.startswith(f"{each}:")]:
            for call in self._compressions.pop(session, ()):
                yield SIDE_CALL, call | {"turn_id": turn}


def _times(began: float) -> dict[str, float]:
    return {"started_at": began, "ended_at": time.time()}


def _model(response: object) -> str | None:
    model = _field(response, "model")
    return model if isinstance(model, str) else None


def _usage(
    response: object, call: dict[str, Any], api_mode: object, request: object
) -> dict[str, Any] | None:
    """Hermes's own reading of the provider's counts, with what that reading drops."""
    if not (raw := _field(response, "usage")):
        return None
    usage = host.usage(raw, call["provider"], api_mode)
    # Gemini and Grok leave thinking out of the output, and count it only in the total.
    total = _field(raw, "total_tokens") or 0
    rest = total - usage["prompt_tokens"] - usage["output_tokens"]
    if rest > 0 and (rest == usage["reasoning_tokens"] or "gemini" in str(call["model"]).lower()):
        usage |= {"output_tokens": usage["output_tokens"] + rest, "reasoning_tokens": rest}
    if written := usage["cache_write_tokens"]:
        # Anthropic says how long they are kept. Through a reseller, only the request does.
        said = _field(_field(raw, "cache_creation"), "ephemeral_1h_input_tokens")
        usage["cache_write_1h_tokens"] = written * _caches_for_an_hour(request) if said is None else said
    return usage


def _caches_for_an_hour(value: object) -> bool:
    if isinstance(value, dict):
        inner = (value.get(key) for key in ("system", "messages", "content"))
        return _field(value.get("cache_control"), "ttl") == "1h" or any(map(_caches_for_an_hour, inner))
    return isinstance(value, list) and any(map(_caches_for_an_hour, value))


def _field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)
