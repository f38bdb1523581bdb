"""A newer Hermes skips a callback that is still running. Agents side by side must lose nothing by that."""

import json
import threading
from collections import Counter

import pytest

from tests.hermes.model import answer, call
from tests.hermes.versions import on_the_fork

pytestmark = [pytest.mark.slow, on_the_fork]

ONCE = [
    "on_session_start",
    "pre_llm_call",
    "pre_tool_call",
    "post_tool_call",
    "post_llm_call",
    "on_session_end",
]
# It makes every write to the spool take as long as on a struggling disk, so that callbacks must overlap.
SLOW_DISK = """
    import os, time
    from hermes_cli import plugins_dispatch

    def register(ctx):
        replace = os.replace

        def slowly(source, target, **options):
            if "spool" in str(target):
                time.sleep(0.2)
            replace(source, target, **options)

        os.replace = slowly
        # A one-shot run silences logging, so this keeps Hermes's word of each skip.
        plugins_dispatch.logger.warning = lambda _, hook, *__: print(hook, file=open("skipped", "a"))
"""


def test_eight_subagents_at_once_lose_no_event_and_have_no_tool_blocked(home, model):
    together = threading.Barrier(8)

    def all_at_once(request):
        messages = request.json["messages"] if b'"tools"' in request.body else [{}]
        if str(messages[-1].get("content")).startswith("CALL terminal"):
            together.wait(60)
        return answer(request)  # It gives every tool call the same id, as some providers do.

    model.default = all_at_once
    home.write("plugins/slow-disk/__init__.py", SLOW_DISK)
    home.write("plugins/slow-disk/plugin.yaml", "name: slow-disk\n")
    events = [*ONCE, "post_api_request", "subagent_start", "subagent_stop"]
    home.configure(
        {"url": "http://127.0.0.1:9/unused", "events": events},
        webhookd={"autostart": False},
        delegation={"max_concurrent_children": 8, "oneshot_max_children": 8},
        plugins={"enabled": ["slow-disk"]},
    ).install()
    tasks = [{"goal": call("terminal", command=f"echo child {number}")} for number in range(8)]

    home.turn(call("delegate_task", tasks=tasks), "-t", "terminal,delegation")

    spooled = home.spooled()
    children = [e["extra"]["child_session_id"] for e in spooled if e["hook_event_name"] == "subagent_start"]
    assert len(children) == [e["hook_event_name"] for e in spooled].count("subagent_stop") == 8
    outputs = []
    for child in children:
        own = [event for event in spooled if event["session_id"] == child]
        names = [event["hook_event_name"] for event in own]
        assert ([name for name in names if name in ONCE], Counter(names)["post_api_request"]) == (ONCE, 2)
        [done] = (event["extra"] for event in own if event["hook_event_name"] == "post_tool_call")
        assert done["status"] == "ok"
        outputs.append(json.loads(done["result"])["output"])
    assert sorted(outputs) == [f"child {number}" for number in range(8)]
    assert set((home.work_dir / "skipped").read_text().split()) == {"on_session_start", "post_tool_call"}
    assert {finding.level for finding in home.findings()} == {"ok"}


def test_watching_a_tool_changes_neither_its_result_nor_its_error_and_makes_no_second_event(home):
    entry = {"url": "http://127.0.0.1:9/unused", "events": ["post_tool_call"]}
    printed = (
        home.configure(entry, webhookd={"autostart": False})
        .install()
        .script("""
        from hermes_cli.middleware import run_tool_execution_middleware as run

        def failing(args):
            raise KeyError("the tool's own")

        for session in ("a", "b"):
            ids = {"session_id": session, "tool_call_id": "same"}
            print(run("terminal", {"n": 1}, lambda args: args, **ids))
            invoke_hook("post_tool_call", tool_name="terminal", **ids)
            try:
                run("terminal", {}, failing, **ids)
            except KeyError as error:
                print(error)
            invoke_hook("on_session_end", session_id=session)
    """)
    )

    assert printed == "{'n': 1}\n\"the tool's own\"\n" * 2
    assert [event["session_id"] for event in home.spooled()] == ["a", "b"]
