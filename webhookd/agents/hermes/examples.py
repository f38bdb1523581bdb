"""Made-up events with the fields that the real ones have, for trying an endpoint."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cache
from typing import Any

A_TURN = ("on_session_start", "pre_tool_call", "post_tool_call", "on_session_end")  # for `webhookd demo`

_SESSION = "test-session"
_TURN = {"task_id": "test-task", "turn_id": "test-turn"}
_MODEL = {"model": "test-model", "platform": "cli"}
_CALL = _TURN | {"tool_call_id": "test-call"}
_RESULT = _CALL | {
    "result": '{"output": "hello", "exit_code": 0, "error": null}',
    "duration_ms": 42,
    "status": "ok",
    "error_type": None,
    "error_message": None,
}
_API = _TURN | _MODEL | {"api_request_id": "test-request", "provider": "custom", "api_call_count": 1}
_ASKED = "Run the tests and fix what fails."
_ANSWERED = "All 48 tests pass."
_CHILD = {"parent_turn_id": "test-turn", "child_session_id": "test-child", "child_role": "leaf"}
_APPROVAL = {
    "command": "rm -rf build",
    "description": "recursive delete",
    "pattern_key": "recursive delete",
    "session_key": "default",
    "surface": "cli",
}
_PROMPT = {
    "kind": "approval",
    "request_id": "test-request",
    "session_key": "default",
    "platform": "cli",
    "prompt": "rm -rf build",
}
_CHAT = {"platform": "telegram", "user_id": "test-user"}
_CHAT_TURN = _CHAT | {"chat_id": "test-chat", "chat_type": "dm", "message": _ASKED}
_KANBAN = {"task_id": "test-task", "profile_name": "default", "board": "default", "assignee": "default"}
_TOKENS = {"input": 8400, "output": 170, "cache_read": 4000, "cache_write": 0, "reasoning": 0, "total": 8570}
_TOTALS = _MODEL | {
    "outcome": "completed",
    "answer": _ANSWERED,
    "started_at": "2026-01-01T00:00:00Z",
    "duration_s": 74.2,
    "waited_s": 0.0,
    "tokens": _TOKENS,
    "cost_usd": 0.017,
    "usage_complete": True,
    "model_calls": 2,
    "tools": {"terminal": 1},
    "tool_failures": 0,
    "subagents": 0,
}
_STEP = {"kind": "tool", "name": "terminal", "started_at": "2026-01-01T00:00:02Z", "duration_s": 70.1}
_SUMMARY = _TOTALS | {
    "prompt": _ASKED,
    "error": None,
    "turn_id": "test-turn",
    "provider": "custom",
    "job": None,
    "steps": [_STEP | {"failed": False, "tokens": None}],
}
_LINEAGE = {
    "parent_session_id": "test-parent",
    "parent_turn_id": "test-parent-turn",
    "root_session_id": "test-parent",
    "root_turn_id": "test-parent-turn",
}
_JOB = {"job": "Nightly backup", "job_id": "3f9c2a71b0de"}
_ALERT = _MODEL | {"turn_id": "test-turn", "prompt": _ASKED, "job": None}

_TOOL_INPUTS: dict[str, dict[str, Any]] = {
    "terminal": {"command": "echo hello"},
    "read_file": {"path": "README.md"},
    "write_file": {"path": "notes.txt", "content": "hello\n"},
    "patch": {"path": "notes.txt", "old_string": "hello", "new_string": "goodbye"},
    "web_search": {"query": "webhook retries"},
    "clarify": {"question": "Which branch should I use?", "choices": ["main", "develop"]},
}
_TOOL_EVENTS = ("pre_tool_call", "post_tool_call", "transform_tool_result")
# By name, else by the beginning of the name.
_EXTRAS: dict[str, dict[str, Any]] = {
    "on_session_end": _TURN | {"completed": True, "interrupted": False} | _MODEL,
    "on_session_finalize": {"platform": "cli", "reason": "shutdown"},
    "on_session_": _MODEL,
    "pre_tool_call": _CALL,
    "post_tool_call": _RESULT,
    "transform_tool_result": _RESULT,
    "transform_terminal_output": {"command": "echo hello", "output": "hello\n", "returncode": 0},
    "transform_llm_output": {"response_text": _ANSWERED} | _MODEL,
    "pre_llm_call": _TURN
    | {"user_message": _ASKED, "conversation_history": [], "is_first_turn": True}
    | _MODEL,
    "post_llm_call": _TURN | {"user_message": _ASKED, "assistant_response": _ANSWERED} | _MODEL,
    "pre_verify": _MODEL | {"attempt": 0, "final_response": _ANSWERED, "changed_paths": ["notes.txt"]},
    "pre_api_request": _API | {"message_count": 2, "tool_count": 12, "approx_input_tokens": 4200},
    "post_api_request": _API
    | {"api_duration": 1.8, "finish_reason": "stop", "usage": {"input_tokens": 4200, "output_tokens": 85}},
    "api_request_error": _API
    | {"status_code": 429, "retryable": True, "error": {"type": "RateLimitError", "message": "Slow down"}},
    "subagent_start": _CHILD | {"child_goal": _ASKED},
    "subagent_stop": _CHILD | {"child_summary": _ANSWERED, "child_status": "completed", "duration_ms": 8400},
    "pre_approval_request": _APPROVAL,
    "post_approval_response": _APPROVAL | {"choice": "once"},
    "on_human_input_request": _PROMPT,
    "on_human_input_resolved": _PROMPT | {"outcome": "once"},
    "kanban_task_completed": _KANBAN | {"summary": _ANSWERED},
    "kanban_task_blocked": _KANBAN | {"reason": "Needs a decision on the schema."},
    "kanban_": _KANBAN,
    "on_kanban_": _KANBAN,
    "gateway:startup": {"platforms": ["telegram"]},
    "session:": _CHAT | {"session_key": "test-key"},
    "agent:start": _CHAT_TURN,
    "agent:step": _CHAT | {"iteration": 1, "tool_names": ["terminal"]},
    "agent:end": _CHAT_TURN | {"response": _ANSWERED},
    "command:": _CHAT | {"args": ""},
    "reaction:": _CHAT | {"reaction": "eyes", "channel_id": "test-channel"},
    "summary:turn": _SUMMARY,
    "summary:subagent": _SUMMARY | _LINEAGE,
    "summary:session": _TOTALS | {"turns": 1},
    "alert:stalled": _ALERT | {"silent_s": 600.0, "last_step": "terminal"},
    "alert:looping": _ALERT
    | {"tool": "terminal", "count": 5, "input": '{"command":"pytest -q"}', "failed": True},
    "alert:budget": _ALERT | {"period": "day", "limit_usd": 20.0, "spent_usd": 20.37, "usage_complete": True},
    "alert:job_failed": _JOB | {"error": "Script exited with code 1\nstderr:\nNo space left on device"},
    "alert:job_missed": _JOB
    | {"reason": "scheduler_stopped", "due_at": "2026-01-01T03:00:00Z"}
    | {"jobs": 3, "last_tick_at": "2026-01-01T02:41:07Z"},
    "webhookd:unhealthy": {"endpoint": None, "reason": "the spool is full"},
    "webhookd:healthy": {"endpoint": None, "reason": None},
    "webhookd:endpoint_failing": {
        "endpoint": "example",
        "tenant": "acme",
        "reason": "connection refused",
        "disables_at": "2026-01-04T09:00:00Z",
    },
    "webhookd:endpoint_disabled": {"endpoint": "example", "tenant": "acme", "reason": "connection refused"},
    "webhookd:": {"endpoint": "example", "reason": "connection refused"},
}
_FIELDS_WITHOUT_EXAMPLE = (
    *("prompt_tokens", "total_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
    *("exit_code", "role", "base_url", "ended_at", "retry_count", "max_retries", "turn_exit_reason"),
    *("session_id", "reminder", "delivery_id", "event", "state", "used_bytes", "max_bytes"),
)


def example(name: str, tool: str | None = None) -> dict[str, Any]:
    """An incoming event of this name. A name that webhookd does not know gets an empty `extra`."""
    tool = tool or ("terminal" if name in _TOOL_EVENTS else None)
    extra = _EXTRAS.get(name) or next((extra for key, extra in _EXTRAS.items() if name.startswith(key)), {})
    if name.startswith("command:"):
        extra = extra | {"command": name.removeprefix("command:")}
    return {
        "hook_event_name": name,
        "tool_name": tool,
        "tool_input": deepcopy(_TOOL_INPUTS.get(tool, {})) if tool else None,
        "session_id": _SESSION,
        "cwd": "/home/user/project",
        "profile": "default",
        "extra": deepcopy(extra),
    }


@cache
def field_names() -> frozenset[str]:
    """The keys that Hermes and webhookd give their events, at any depth."""

    def keys(value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            yield from value
            value = list(value.values())
        for item in value if isinstance(value, list) else ():
            yield from keys(item)

    return frozenset([*keys([*_EXTRAS.values(), *_TOOL_INPUTS.values()]), *_FIELDS_WITHOUT_EXAMPLE])
