"""The `on_human_input_*` pair, with what a person needs to decide.

Where Hermes lacks the pair, it is derived from approvals and `clarify` calls.
"""

import os
import threading
import time
from datetime import UTC, datetime
from typing import Any

from ..answers import parse_result
from ..subscriptions import REQUEST, RESOLVED, dig
from . import host
from .sessions import Derived, Recent, Sessions, session_of

_TOOL_HOOKS = ("pre_tool_call", "post_tool_call")
_APPROVAL_HOOKS = ("pre_approval_request", "post_approval_response")
HOOKS = (*_TOOL_HOOKS, *_APPROVAL_HOOKS)
DETAIL_HOOKS = ("pre_tool_call", "pre_approval_request")  # These say what a prompt is about.

# What Hermes gives the agent in place of an answer.
_NON_ANSWERS = {
    "The user did not provide a response within": "timed_out",
    "[user did not respond within": "timed_out",
    "[clarify prompt could not be delivered": "undelivered",
    "[oneshot mode: no user available": "skipped",  # the agent never waited
}
# Seconds for which Hermes waits, where its config does not say.
_TUI_CLARIFY_TIMEOUT, _CLI_CLARIFY_TIMEOUT = 300, 120
_TUI_SUDO_TIMEOUT, _CLI_SUDO_TIMEOUT = 120, 45
_DEFAULT_APPROVAL_TIMEOUT = 60
_LONGEST_TIMEOUT = 365 * 86400
_TUIS = ("tui", "desktop")


class Prompts:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._turns = Recent()  # session by turn, since the approval hooks name only the turn
        self._open = Recent()  # a request's arguments and when it was made
        self._calls = Recent()  # by session, what a prompt would need of its latest tool call
        self._thread = threading.local()  # `reason` is that of the approval that this thread is asking for

    def observe(self, hook: str, arguments: dict[str, Any]) -> None:
        if hook == "pre_tool_call":
            session, given = session_of(arguments), arguments.get("args")
            self._turns.remember(arguments.get("turn_id"), session)
            call = {"task_id": arguments.get("task_id"), "workdir": dig(given, "workdir")}
            if arguments.get("tool_name") == "clarify":
                call["choices"] = _choices(given)
            self._calls.remember(session, call)
        elif hook == "pre_approval_request" and arguments.get("surface") != "smart":
            self._thread.reason = arguments.get("description")
        elif hook in ("post_approval_response", RESOLVED):
            self._thread.reason = None

    def complete(self, hook: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """A request or its end, with the details that Hermes's own lacks."""
        id = str(arguments.get("request_id"))
        if hook == REQUEST:
            details = self._details(arguments)
            self._open.remember(id, (details, time.monotonic()))
            return arguments | {key: value for key, value in details.items() if key not in arguments}
        details, asked_at = self._open.pop(id, ({}, 0.0))
        is_up = time.monotonic() - asked_at >= details.get("timeout_s", float("inf"))
        if arguments.get("kind") == "sudo" and arguments.get("outcome") == "skipped" and is_up:
            return arguments | {"outcome": "timeout"}  # Hermes's prompts give it no password in both cases.
        return arguments

    def folder(self, request: dict[str, Any]) -> str:
        """Where the command in question would run. A gateway's own folder says nothing of that."""
        call = self._calls.get(session_of(request), {})
        usual = host.working_folder(str(request.get("session_key") or "default"), call.get("task_id"))
        chosen = call.get("workdir")
        if not (chosen and isinstance(chosen, str)):
            return usual
        return chosen if chosen.startswith("~") else os.path.join(usual, chosen)

    def _details(self, request: dict[str, Any]) -> dict[str, Any]:
        details: dict[str, Any] = {}
        kind = request.get("kind")
        if kind == "approval":
            details["description"] = _shown(vars(self._thread).pop("reason", None) or _queued_reason(request))
        elif kind == "clarify":
            choices = self._calls.get(session_of(request), {}).get("choices", ())
            details["choices"] = list(filter(None, map(_shown, choices)))
        if 0 < (timeout := _timeout(kind, request.get("platform"))) < _LONGEST_TIMEOUT:
            moment = datetime.fromtimestamp(int(time.time()) + timeout, UTC)
            details |= {"timeout_s": timeout, "expires_at": f"{moment:%Y-%m-%dT%H:%M:%SZ}"}
        return {key: value for key, value in details.items() if value}

    def derive(self, hook: str, arguments: dict[str, Any]) -> Derived | None:
        if hook in _TOOL_HOOKS and arguments.get("tool_name") == "clarify":
            kind, prompt = "clarify", _questions(arguments.get("args"))
        elif hook in _APPROVAL_HOOKS and arguments.get("surface") != "smart":  # There a model decides.
            kind, prompt = "approval", str(arguments.get("command") or "")
        else:
            return None
        same = ("session_id", "session_key", "turn_id", "tool_call_id", "command")
        key = repr([kind, *(arguments.get(name) for name in same)])
        if hook.startswith("pre_"):
            return self._request(key, kind, prompt, arguments)
        return self._resolve(key, arguments)

    def _request(self, key: str, kind: str, prompt: str, arguments: dict[str, Any]) -> Derived | None:
        if kind == "clarify" and not prompt.strip():
            return None  # Hermes refuses the call, and asks nobody
        session = session_of(arguments) or self._turns.get(str(arguments.get("turn_id")), "")
        request = {
            "kind": kind,
            "request_id": os.urandom(16).hex(),
            "session_id": session,
            "session_key": arguments.get("session_key") or "",
            "platform": self._sessions.platform(session) or arguments.get("surface") or "",
            "prompt": host.redact(prompt),
        }
        self._open.remember(key, (request, time.monotonic()))
        return REQUEST, request

    def _resolve(self, key: str, arguments: dict[str, Any]) -> Derived | None:
        request, asked_at = self._open.pop(key, (None, 0.0))
        if request is None:
            return None
        judge = _clarify_outcome if request["kind"] == "clarify" else _approval_outcome
        return RESOLVED, request | {"outcome": judge(arguments, time.monotonic() - asked_at)}


def _questions(tool_input: object) -> str:
    """Hermes 0.19.0 asks one question in a call, and later ones a list of them."""
    listed = dig(tool_input, "questions")
    asked = [dig(each, "question") or each for each in listed] if isinstance(listed, list) else []
    return "\n".join(text for text in asked or [dig(tool_input, "question")] if isinstance(text, str))


def _choices(tool_input: object) -> list[str]:
    """Those of one question, or for each of several questions one text that lists its own."""
    listed = dig(tool_input, "questions")
    offered = [dig(each, "choices") for each in (listed if isinstance(listed, list) else [tool_input])]
    labels = [list(map(_label, each)) if isinstance(each, list) else [] for each in offered]
    if len(labels) == 1:
        return labels[0]
    return [f"{number}: {', '.join(each)}" for number, each in enumerate(labels, 1) if each]


def _label(choice: object) -> str:
    """Hermes also takes a choice that the model wrote as an object."""
    texts = (dig(choice, key) for key in ("label", "description", "text", "title"))
    return str(next(filter(None, texts), "") if isinstance(choice, dict) else choice).strip()


def _queued_reason(request: dict[str, Any]) -> object:
    """In a gateway the approval's own hook comes after the request, but the approval is already queued."""
    queued = host.gateway_approvals(str(request.get("session_key")))
    same = [each for each in queued if dig(each, "command") == request.get("prompt")]
    # The request's command may be masked where the queue's is not. Then only a lone approval is surely it.
    return dig(same[-1] if same else queued[0] if len(queued) == 1 else None, "description")


def _shown(text: object) -> str:
    return host.redact(str(text)) if text else ""


def _timeout(kind: object, platform: object) -> int:
    """How long Hermes waits at this prompt. It is 0 if that is for ever, or not known."""
    if kind == "approval":
        return _approval_timeout()
    if kind == "sudo":
        return _TUI_SUDO_TIMEOUT if platform in _TUIS else _CLI_SUDO_TIMEOUT
    if kind != "clarify" or not platform:  # With no platform, a program asks in a way of its own.
        return 0
    # Hermes 0.19.0 has a time for each surface, and later ones have one for all.
    if not host.has_builtin_sender() and platform in ("cli", *_TUIS):
        at_terminal = dig(host.config(), "clarify", "timeout") or _CLI_CLARIFY_TIMEOUT
        seconds = at_terminal if platform == "cli" else _TUI_CLARIFY_TIMEOUT
    else:
        seconds = host.clarify_timeout()
    return int(seconds) if isinstance(seconds, int | float) else 0


def _clarify_outcome(arguments: dict[str, Any], waited: float) -> str:
    if arguments.get("status") in ("blocked", "cancelled"):
        return "cancelled"
    result = parse_result(arguments.get("result"))
    if result is None or "error" in result:
        return "error"
    if result.get("timed_out") or result.get("outcome"):
        return str(result.get("outcome") or "timed_out")
    responses = result.get("responses")
    answers = (
        dig(each, "user_response") for each in (responses if isinstance(responses, list) else [result])
    )
    answer = str(next(filter(None, answers), ""))
    if not answer:  # how the TUI reports both a timeout and a dismissal
        return "timed_out" if waited >= _TUI_CLARIFY_TIMEOUT else "cancelled"
    return next((outcome for text, outcome in _NON_ANSWERS.items() if answer.startswith(text)), "submitted")


def _approval_outcome(arguments: dict[str, Any], waited: float) -> str:
    choice = str(arguments.get("choice") or "error")
    # At a terminal, Hermes reports a timeout as a refusal. Only the time tells them apart.
    if choice == "deny" and arguments.get("surface") == "cli" and waited >= _approval_timeout():
        return "timeout"
    return choice


def _approval_timeout() -> int:
    try:
        return int(dig(host.config(), "approvals", "timeout"))
    except (TypeError, ValueError):
        return _DEFAULT_APPROVAL_TIMEOUT
