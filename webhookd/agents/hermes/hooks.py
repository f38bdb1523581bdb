"""The table of Hermes's hooks: the step that each tells of, and where that step's fields are.

It holds for every version of Hermes. The functions above it make up for what the versions do differently,
or leave unsaid.
"""

import json
import re
from typing import Any

from webhookd.agents.hermes.answers import parse_result
from webhookd.agents.hermes.plugin import jobs
from webhookd.agents.openturns import MODEL_CALL, PROCESS_GONE, SIDE_CALL
from webhookd.agents.steps import Agent, Hook, Source, Step, is_false, is_true, name
from webhookd.event import PROMPT_REQUEST, PROMPT_RESOLVED

# Hermes makes a turn's id of its session's, its task's and eight hex digits.
_TURN_ID = re.compile(r"([^:]+):[^:]+:[0-9a-f]{8}")
# Before a job's task Hermes puts any skills, then its own instructions, and then any data in fences.
_CRON_PREAMBLE = "[IMPORTANT: You are running as a scheduled cron job."
_CRON_DATA = re.compile(
    r"(?:## (?:Script Output|Script Error|Output from job|Your previous run).*?\n```\n\n"
    r"|## Job notepad .*?\n\n.*?\n\n)*",
    re.DOTALL,
)
# A quote inside JSON text has a backslash before it, so a command's own output cannot match.
_BAD_EXIT = re.compile(r'"exit_code": ?(-?[1-9][0-9]{0,9})\b')
# Keys of a tool's result by which Hermes tells the model, in changing words, that it repeats itself.
_REPEAT_NOTICES = frozenset({"dedup", "already_read", "already_searched", "guardrail"})
# A route with `cron_job` starts a run that only these words in its prompt tell from a scheduled one.
_WOKEN_JOB = "## Run Context\nThis run was triggered by webhook event "


def _session_of_turn(step: Step) -> Any:
    """A turn stays with the session that began it, though compressing the transcript may change the id."""
    began_in = _TURN_ID.fullmatch(name(step.turn_id))
    return began_in[1] if began_in and began_in[1] != "session" else step.body.get("session_id")


def _closed_session(step: Step) -> Any:
    """A reset has the new session's id."""
    return name(step.extra.get("old_session_id")) or step.body.get("session_id")


def _job(step: Step) -> str | None:
    """Only the plugin gives the name."""
    id = jobs.id_in(name(step.session_id))
    return id and (name(step.extra.get("job")) or id)


def _task(step: Step) -> Any:
    """What was asked, without what Hermes adds for a cron job."""
    prompt = step.extra.get("user_message")
    if not (isinstance(prompt, str) and _job(step) and _CRON_PREAMBLE in prompt):
        return prompt
    return _CRON_DATA.sub("", prompt.partition(_CRON_PREAMBLE)[2].partition("]\n\n")[2], count=1)


def _is_woken(step: Step) -> bool:
    platform, prompt = step.extra.get("platform"), step.extra.get("user_message")
    return platform == "webhook" or (platform == "cron" and isinstance(prompt, str) and _WOKEN_JOB in prompt)


def _outcome(step: Step) -> str | None:
    completed = step.extra.get("completed")
    if is_true(step.interrupted):  # Hermes 0.19.0 may call the same turn completed.
        return "interrupted"
    if is_true(step.extra.get("failed")):
        return "failed"
    return "completed" if is_true(completed) else "unfinished" if is_false(completed) else None


def _turn_failed(step: Step) -> bool:
    unfinished = step.extra.get("completed") is False and not step.interrupted
    return unfinished or bool(step.extra.get("failed"))


def _bad_exit_code(step: Step) -> int | None:
    result = step.result
    if isinstance(result, str) and result.startswith("{") and (found := _BAD_EXIT.search(result)):
        try:
            result, _ = json.JSONDecoder().raw_decode(result)  # Hermes may add a warning after the JSON.
        except (ValueError, RecursionError):
            return int(found[1])  # The JSON was cut short.
    code = result.get("exit_code") if isinstance(result, dict) else None
    return code if type(code) is int and code else None


def _says_repeated(step: Step) -> bool:
    try:
        result = parse_result(step.result) or {}
    except RecursionError:
        return False
    return not _REPEAT_NOTICES.isdisjoint(result) or "times consecutively" in name(result.get("_warning"))


def _always(step: Step) -> bool:
    return True


_COMMON: dict[str, Source] = {
    "session_id": _session_of_turn,
    "turn_id": "extra.turn_id",
    "platform": "extra.platform",
    "model": "extra.model",
    "id": ("extra.request_id", "extra.child_session_id", "extra.api_request_id"),
    "call_id": "extra.tool_call_id",
    "child_id": "extra.child_session_id",
    "retries": "extra.retry_count",
    "ended_at": "extra.ended_at",
    "duration_ms": "extra.duration_ms",
    "reason": "extra.reason",
    "interrupted": "extra.interrupted",
    "failed": lambda step: step.extra.get("failed") is True,
    "woken": _is_woken,
    "job": _job,
}
_MODEL_CALL: dict[str, Any] = {
    "request_id": "extra.api_request_id",
    "number": "extra.api_call_count",
    "provider": "extra.provider",
    "base_url": "extra.base_url",
    "answered_as": "extra.response_model",
    "started_at": "extra.started_at",
    "duration_s": "extra.api_duration",
    "input_tokens": "extra.usage.prompt_tokens",
    "uncached_tokens": "extra.usage.input_tokens",
    "output_tokens": "extra.usage.output_tokens",
    "reasoning_tokens": "extra.usage.reasoning_tokens",
    "cache_read_tokens": "extra.usage.cache_read_tokens",
    "cache_write_tokens": "extra.usage.cache_write_tokens",
    "cache_write_1h_tokens": "extra.usage.cache_write_1h_tokens",
    "total_tokens": "extra.usage.total_tokens",
    "tools_asked": "extra.assistant_tool_call_count",
    "error": "extra.error",
    "http_status": "extra.status_code",
    "most_tries": "extra.max_retries",
    "retryable": "extra.retryable",
}
_SIDE_CALL: dict[str, Any] = _MODEL_CALL | {
    "opens_turn": lambda step: step.extra.get("aux_task") == "compression",
    "outside_turn": lambda step: step.extra.get("aux_task") == "title_generation",
}
_TOOL_CALL: dict[str, Any] = {
    "result": "extra.result",
    "status": "extra.status",
    "error": "extra.error_message",
    "exit_code": _bad_exit_code,
    # Hermes 0.19.0 gives the status `ok` to a command that exits with an error.
    "failed": lambda step: step.status not in (None, "ok") or step.exit_code is not None,
    "says_repeated": _says_repeated,
    "waits_for_person": lambda step: step.tool == "clarify",  # Hermes 0.19.0 has no other sign of this wait.
}
_PROMPT: dict[str, Any] = {
    "request_id": ("extra.request_id", "extra.tool_call_id"),
    "asks_for": "extra.kind",
    "prompt": "extra.prompt",
    "choices": "extra.choices",
    "expires_at": "extra.expires_at",
    "outcome": "extra.outcome",
    "automatic": lambda step: step.extra.get("surface") == "smart",
}

_HOOKS = {
    "on_session_start": Hook("session_began"),
    "on_session_finalize": Hook("session_closed", session_id=_closed_session),
    "on_session_reset": Hook("session_replaced", session_id=_closed_session),
    "pre_llm_call": Hook("turn_began", prompt=_task),
    "post_llm_call": Hook("answered", prompt=_task, answer="extra.assistant_response"),
    "transform_llm_output": Hook("answered", is_echo=True, answer="extra.response_text"),
    "on_session_end": Hook(
        "turn_ended",
        outcome=_outcome,
        failed=_turn_failed,
        error="extra.turn_exit_reason",
        # At its limit of steps Hermes asks the model for last words, with no hook.
        hides_calls=lambda step: name(step.error).startswith("max_iterations_reached"),
    ),
    "pre_api_request": Hook("model_asked", **_MODEL_CALL),
    "post_api_request": Hook("model_answered", **_MODEL_CALL),
    "api_request_error": Hook("model_failed", **_MODEL_CALL, failed=_always),
    "transform_api_error_classification": Hook("model_failed", is_echo=True, failed=_always),
    "pre_auxiliary_call": Hook("other", **_MODEL_CALL),
    "post_auxiliary_call": Hook("side_call", **_SIDE_CALL),
    "pre_tool_call": Hook("tool_started"),
    "transform_terminal_output": Hook("tool_printed", tool_input="extra.command"),
    "post_tool_call": Hook("tool_called", **_TOOL_CALL),
    "transform_tool_result": Hook("tool_called", is_echo=True, **_TOOL_CALL),
    PROMPT_REQUEST: Hook("prompt", **_PROMPT),
    PROMPT_RESOLVED: Hook("prompt_ended", **_PROMPT),
    "pre_approval_request": Hook("prompt", is_echo=True, **_PROMPT),
    "post_approval_response": Hook("prompt_ended", is_echo=True, **_PROMPT),
    "subagent_start": Hook("subagent_started", turn_id="extra.parent_turn_id", prompt="extra.child_goal"),
    "subagent_stop": Hook(
        "subagent_stopped",
        turn_id="extra.parent_turn_id",
        status="extra.child_status",
        answer="extra.child_summary",
        failed=lambda step: step.status in ("failed", "error", "timeout"),
    ),
    "kanban_task_blocked": Hook("other", blocked=_always),
    # The plugin adds these, where Hermes has no hook.
    MODEL_CALL: Hook("model_heard", **_MODEL_CALL),
    SIDE_CALL: Hook("side_call", **_SIDE_CALL),
    PROCESS_GONE: Hook("process_gone"),
}

HERMES = Agent("Hermes", _COMMON, _HOOKS, most_cut_off=4, most_fruitless=3)
