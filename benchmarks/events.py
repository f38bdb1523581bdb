"""The events that every sender is given."""

import json
from collections.abc import Iterator
from typing import Any

NAME = "post_tool_call"
_OUTPUT = "tests/test_orders.py::test_total_includes_tax PASSED in 0.02s, see build/report.html\n"


def event(number: int, *, size: int = 1024, sessions: int = 100, name: str = NAME) -> dict[str, Any]:
    """A tool call as Hermes reports one, of about `size` bytes as JSON."""
    return {
        "hook_event_name": name,
        "tool_name": "terminal",
        "tool_input": {"command": f"pytest -v tests/test_orders.py --seed {number}"},
        "session_id": f"20260101_120000_{number % sessions:06x}",
        "cwd": "/home/user/project",
        "profile": "default",
        "extra": {
            "tool_call_id": f"call_{number:08d}",
            "duration_ms": 100 + number % 900,
            "status": "ok",
            "result": _output(size - 300),
        },
    }


def events(count: int, **shape: Any) -> Iterator[dict[str, Any]]:
    return (event(number, **shape) for number in range(count))


def json_lines(count: int) -> str:
    return "".join(json.dumps(each) + "\n" for each in events(count))


def _output(size: int) -> str:
    lines, rest = divmod(max(size, 0), len(_OUTPUT) + 1)  # a newline takes two bytes in JSON
    return _OUTPUT * lines + _OUTPUT[:rest]
