import json

import pytest

from tests.support.events import accepted, event, stored
from webhookd.agents.known import failed
from webhookd.filters import late_skip_reason, skip_reason

CALL = event(
    "post_tool_call",
    {"status": "ok", "duration_ms": 1500, "null": None, "tags": ["a"], "result": '{"exit_code": 2}'},
    tool_name="terminal",
    tool_input={"command": "git diff\ngit status"},
)


def reason(out, data=CALL):
    early = skip_reason(out, accepted(data), gateway=False)
    assert late_skip_reason(out, stored(data), gateway=False) == early
    return early


@pytest.mark.parametrize(
    ("expression", "met"),
    [
        ("extra.duration_ms > 1000 or extra.outcome != 'completed'", True),
        ("extra.duration_ms / 1000 > 2", False),
        ("tool_input.command is matching('git (status|diff).*')", True),
        ("tool_input.command is matching('git')", False),
        ("'a' in extra.tags and source == 'laptop' and not woken", True),
        ("failed and extra.result.exit_code == 2", True),
        ("tool_input.command.startswith('git')", True),
        *((f"extra.{key} {rest}", met) for key in ("null", "absent.deeper") for rest, met in (
            ("> 1", False), ("<= 1", False), ("== 1", False), ("!= 1", False), ("not in [1]", False),
            ("is ne(1)", False), ("is matching('.*')", False), ("* 2 < 1", False), ("| length > 0", False),
            ("== none", True), ("!= none", False), ("is none", True),
        )),
    ],
)  # fmt: skip
def test_when_and_unless_take_an_expression(endpoint, expression, met):
    assert reason(endpoint(when=expression)) == (None if met else "`when` is not true of this event")
    assert reason(endpoint(unless=expression)) == ("`unless` is true of this event" if met else None)


@pytest.mark.parametrize("key", ["when", "unless"])
@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("tool_name > 1", "failed on this event with TypeError"),
        ("cwd | center(1500000000)", "needed a value of over"),
        ("('a' * 5000 ~ '!') is matching('(a|aa)+')", "spent more than 0.25s on one pattern"),
    ],
)
def test_an_expression_that_cannot_judge_an_event_skips_it_and_says_why(endpoint, key, expression, why):
    assert reason(endpoint(**{key: expression})).startswith(f"`{key}` {why}")


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("duration_ms > 1", "did you mean extra.duration_ms?"),
        ("extra.a = 1", "compare with =="),
        ("extra.a >", "when, line 1"),
        ("{{ extra.a > 1 }}", "without the {{ }}"),
        ("extra.a == null", "did you mean none?"),
        ("cwd is matching('(')", "not a valid regular expression"),
        ("cwd is matching('(a{999}){999}')", "a pattern is too large"),
        ("1 if cwd is like('a') else 0", "no test named like"),
        ("delivery_id == 'x'", 'no key "delivery_id"'),
    ],
)
def test_a_bad_expression_holds_the_entry(problem, expression, complaint):
    assert complaint in problem(when=expression)


def test_a_value_that_passed_when_and_was_then_redacted_is_still_sent(endpoint):
    out = endpoint(when="'hunter2' in tool_input.command")
    assert not late_skip_reason(out, stored(event(tool_input={"command": "x [redacted]"})), gateway=False)
    assert late_skip_reason(out, stored(event(tool_input={"command": "x"}, cwd="[redacted]")), gateway=False)


def test_the_map_form_takes_failed(endpoint):
    out = endpoint(when={"failed": True})
    assert (reason(out), reason(out, event())) == (None, "`when` does not match at failed")


@pytest.mark.parametrize(
    ("name", "extra", "is_failure"),
    [
        ("post_tool_call", {"status": "error"}, True),
        ("post_tool_call", {"status": "ok", "result": '{"output": "", "exit_code": 2}'}, True),
        ("post_tool_call", {"status": "ok", "result": '{"exit_code": -9}\n\n[Tool loop warning]'}, True),
        ("post_tool_call", {"status": "ok", "result": '{"exit_code": 1, "output": "cut sho'}, True),
        ("post_tool_call", {"status": "ok", "result": {"exit_code": 1}}, True),
        ("post_tool_call", {"status": "ok", "result": '{"exit_code": 0}'}, False),
        ("post_tool_call", {"status": "ok", "result": json.dumps({"output": '{"exit_code": 1}'})}, False),
        ("post_tool_call", {"status": "ok", "result": '{"processes": [{"exit_code": 1}]}'}, False),
        ("api_request_error", {}, True),
        ("on_session_end", {"completed": False, "interrupted": False}, True),
        ("on_session_end", {"completed": False, "interrupted": True}, False),
        ("on_session_end", {"completed": True, "failed": True}, True),
        ("on_session_end", {"completed": True}, False),
        ("summary:turn", {"outcome": "abandoned"}, True),
        ("summary:turn", {"outcome": "completed", "tool_failures": 3}, False),
        ("order.paid", {"status": "error"}, False),
    ],
)
def test_what_counts_as_failed(name, extra, is_failure):
    assert failed(event(name, extra)) is is_failure


def test_an_entry_with_a_bad_expression_keeps_its_events_until_it_is_mended(rig, receiver):
    rig.configure({"url": receiver.url, "when": "extra.n = 1"})
    rig.emit(2)
    rig.drain()
    assert (rig.states(), receiver.requests) == (["pending"] * 2, [])

    rig.configure({"url": receiver.url, "when": "extra.n == 1"})
    rig.drain()
    assert rig.states() == ["cancelled", "delivered"]
