"""A person's answer to the `clarify` tool, which never leaves Hermes in that tool's result.

This file also runs inside Hermes, as a copy.
"""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REMOVED = "[removed]"
_SAFE_KEYS = ("question", "choices_offered", "error", "outcome", "timed_out", "status")


def parse_result(result: object) -> dict[str, Any] | None:
    if isinstance(result, str):
        try:
            result, _ = json.JSONDecoder().raw_decode(result)  # Hermes may append a warning to it
        except ValueError:
            return None
    return result if isinstance(result, dict) else None


def without_answer(event: dict[str, Any]) -> dict[str, Any]:
    """The event, or a copy whose result keeps only what the agent wrote and how the wait ended."""
    extra = event.get("extra")
    if event.get("tool_name") != "clarify" or not isinstance(extra, dict) or "result" not in extra:
        return event
    result = _REMOVED
    if parsed := parse_result(extra["result"]):
        kept = _safe_part(parsed)
        if isinstance(responses := parsed.get("responses"), list):  # one for each question of the call
            kept["responses"] = [_safe_part(r) if isinstance(r, dict) else _REMOVED for r in responses]
        result = json.dumps(kept, ensure_ascii=False, default=str)
    return event | {"extra": extra | {"result": result}}


def _safe_part(result: dict[str, Any]) -> dict[str, Any]:
    return {key: value if key in _SAFE_KEYS else _REMOVED for key, value in result.items()}
