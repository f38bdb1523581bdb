"""What the plugin leaves in the spool, driven through the real Hermes's plugin manager."""

import json
import subprocess
import sys

import pytest

from tests.hermes.versions import on_both
from webhookd.agents import openturns
from webhookd.agents.hermes.plugin import loads
from webhookd.config.locate import state_dir_for

URL = "http://127.0.0.1:9/unused"
PAIR = ["on_human_input_request"]


def capturing(home, *events, **top):
    return home.configure(
        {"url": URL, "events": list(events)}, webhookd={"autostart": False}, **top
    ).install()


def names(home):
    return [event["hook_event_name"] for event in home.spooled()]


@pytest.mark.slow
def test_only_subscribed_hooks_and_those_of_the_loop_guard_are_registered(home):
    capturing(home, "post_tool_call", "no_such_event").script("""
        invoke_hook("on_session_start", session_id="s", platform="cli")
        invoke_hook("post_tool_call", tool_name="terminal", args={}, session_id="s")
    """)

    assert home.state_dir == state_dir_for(home.config_path)
    assert loads.latest(home.state_dir)["registered"] == [
        "on_session_start",
        "post_tool_call",
        "pre_llm_call",
        "subagent_start",
    ]
    assert names(home) == ["post_tool_call"]


def subscribing(home, *events):
    """A line for `home.script` that saves the config with other events, as `webhookd add` would."""
    before = home.config_path.read_bytes()
    after = capturing(home, *events).config_path.read_bytes()
    home.config_path.write_bytes(before)
    return f"import pathlib; pathlib.Path({str(home.config_path)!r}).write_bytes({after!r})"


@pytest.mark.slow
@on_both
def test_a_running_hermes_captures_what_is_newly_subscribed_to(home):
    capturing(home, "on_session_end")
    home.script(f"""
        from run_agent import AIAgent
        options = {{"api_key": "none", "model": "mock-model", "quiet_mode": True, "enabled_toolsets": []}}
        agent = AIAgent(base_url="{home.model.origin}/v1", **options)
        agent.chat("One")
        {subscribing(home, "on_session_end", "post_llm_call")}
        agent.chat("Two")
        agent.chat("Three")
    """)

    assert names(home) == ["on_session_end", *["post_llm_call", "on_session_end"] * 2]


@pytest.mark.slow
@on_both
def test_a_turn_that_began_before_summaries_were_wanted_is_not_half_followed(home):
    capturing(home, "subagent_stop")
    home.script(f"""
        invoke_hook("pre_llm_call", session_id="early", turn_id="1")
        {subscribing(home, "summary:turn")}
        invoke_hook("pre_llm_call", session_id="late", turn_id="2")
        for session, turn in (("early", "1"), ("late", "2")):
            invoke_hook("on_session_end", session_id=session, turn_id=turn, completed=True)
        invoke_hook("pre_llm_call", session_id="early", turn_id="3")
    """)

    assert [event["extra"]["turn_id"] for event in home.spooled()] == ["2", "2", "3"]


@pytest.mark.slow
def test_a_wildcard_with_no_star_is_captured(home):
    capturing(home, "post_?ool_call", "on_session_[e]nd").script("""
        invoke_hook("post_tool_call", tool_name="terminal", args={}, session_id="s")
        invoke_hook("on_session_end", session_id="s", completed=True)
    """)

    assert names(home) == ["post_tool_call", "on_session_end"]


@pytest.mark.slow
def test_a_star_leaves_out_the_stream_hooks_unless_they_are_named(home):
    capturing(home, "*", "on_stream_end").script("""
        from hermes_cli.plugins import VALID_HOOKS
        VALID_HOOKS.update({"on_stream_delta", "on_stream_end", "on_future_hook"})
        discover_plugins(force=True)
    """)

    registered = loads.latest(home.state_dir)["registered"]
    assert {"on_stream_end", "on_future_hook", "pre_llm_call"} <= set(registered)
    assert "on_stream_delta" not in registered


@pytest.mark.slow
def test_no_callback_returns_a_value_raises_or_changes_its_arguments(home):
    printed = capturing(home, "*").script("""
        from hermes_cli.plugins import get_plugin_manager

        class Unprintable:
            def __str__(self):
                raise RuntimeError

        loop = {(1, 2): Unprintable(), "text": "\\ud800"}
        loop["self"] = loop
        for callbacks in get_plugin_manager()._hooks.values():
            for callback in callbacks:
                assert callback(tool_name="clarify", args=loop, result=7, session_id=["odd"]) is None
                assert callback() is None
        print(len(get_plugin_manager()._hooks), len(loop))
    """)

    assert printed == "23 3\n"
    assert len([name for name in names(home) if "human_input" not in name]) == 2 * 23
    assert home.spooled()[0]["tool_input"] == {"[1, 2]": "<Unprintable>", "text": "\ud800", "self": "..."}


@pytest.mark.slow
def test_a_plugin_that_is_reloaded_or_registered_twice_captures_once(home):
    capturing(home, "on_session_end").script("""
        from hermes_cli.plugins import PluginContext, get_plugin_manager
        discover_plugins(force=True)
        invoke_hook("on_session_end", session_id="reloaded")
        plugin = get_plugin_manager()._plugins["webhookd"]
        plugin.module.register(PluginContext(plugin.manifest, get_plugin_manager()))
        invoke_hook("on_session_end", session_id="registered twice")
    """)

    assert [event["session_id"] for event in home.spooled()] == ["reloaded", "registered twice"]


@pytest.mark.slow
def test_a_reload_after_an_upgrade_takes_over_from_the_older_plugin(home):
    capturing(home, "on_session_end").script("""
        import sys, types
        for key in sys._webhookd_captures:
            sys._webhookd_captures[key] = types.SimpleNamespace(_own=types.SimpleNamespace(digest="older"))
        discover_plugins(force=True)
        invoke_hook("on_session_end", session_id="s")
    """)

    assert names(home) == ["on_session_end"]


def test_without_hermess_config_loader_the_snapshot_names_the_subscriptions(home):
    capturing(home, "on_session_end").script("""
        import hermes_cli.config
        from hermes_cli.plugins import PluginContext, get_plugin_manager
        del hermes_cli.config.load_config
        manager = get_plugin_manager()
        manager._hooks.clear()
        plugin = manager._plugins["webhookd"]
        plugin.module.register(PluginContext(plugin.manifest, manager))
        invoke_hook("on_session_end", session_id="s")
    """)

    assert names(home) == ["on_session_end"]


def test_the_plugin_needs_only_the_standard_library(home):
    code = f"""
import sys, types
sys.path.append({str(home.path / "plugins")!r})
import webhookd
hooks = {{}}
webhookd.register(types.SimpleNamespace(register_hook=hooks.__setitem__))
hooks["on_session_end"](session_id="s")
"""
    capturing(home, "on_session_end")

    subprocess.run([sys.executable, "-I", "-S", "-c", code], check=True)

    assert names(home) == ["on_session_end"]


@pytest.mark.slow
def test_a_session_that_a_webhook_started_and_its_subagents_are_woken(home):
    capturing(home, "post_tool_call", "subagent_stop").script("""
        invoke_hook("on_session_start", session_id="woken", platform="webhook")
        invoke_hook("on_session_start", session_id="typed", platform="cli")
        invoke_hook("subagent_start", parent_session_id="woken", child_session_id="child")
        invoke_hook("subagent_start", parent_session_id="child", child_session_id="grandchild")
        for session in ("woken", "typed", "grandchild"):
            invoke_hook("post_tool_call", tool_name="terminal", session_id=session)
        invoke_hook("subagent_stop", parent_session_id="child")
    """)

    assert [(event["session_id"], event.get("woken")) for event in home.spooled()] == [
        ("woken", True),
        ("typed", None),
        ("grandchild", True),
        ("child", True),
    ]


@pytest.mark.slow
def test_a_gateway_that_serves_every_profile_gives_each_its_own_events(home, make_home):
    capturing(home, "on_session_end", gateway={"multiplex_profiles": True})
    coder = capturing(make_home(home.path / "profiles" / "coder"), "post_llm_call")
    bare = make_home(home.path / "profiles" / "bare").configure({"url": URL, "events": ["on_session_end"]})

    home.script(f"""
        from hermes_constants import set_hermes_home_override
        for home in {[str(each.path) for each in (home, coder, bare)]}:
            set_hermes_home_override(home)
            invoke_hook("post_llm_call", session_id=home)
            invoke_hook("on_session_end", session_id=home)
    """)

    def captured(profile):
        return [
            (event["hook_event_name"], event["session_id"], event["profile"]) for event in profile.spooled()
        ]

    assert captured(home) == [("on_session_end", str(home.path), "default")]
    assert captured(coder) == [("post_llm_call", str(coder.path), "coder")]
    assert not bare.state_dir.exists()


@pytest.mark.slow
def test_real_approvals_become_the_pair_with_a_redacted_prompt_and_the_true_outcome(home):
    key = "sk-" + "a1B2c3D4" * 5
    capturing(home, *PAIR, approvals={"mode": "manual", "timeout": 600}).script(
        f"""
        import time
        from tools.approval import check_all_command_guards

        def nobody_comes(*_, **__):
            # Hermes's terminal prompt waits this long, and then gives up and refuses.
            time.monotonic = lambda real=time.monotonic: real() + 600
            return "deny"

        for person in (lambda *_, **__: "once", lambda *_, **__: "deny", nobody_comes):
            check_all_command_guards("rm -rf ./never-run/{key}", "local", approval_callback=person)
        invoke_hook("pre_approval_request", command="ls", surface="smart")
        invoke_hook("post_approval_response", command="ls", surface="smart", choice="smart_deny")
        """,
        env={"HERMES_INTERACTIVE": "1", "HERMES_REDACT_SECRETS": "false"},
    )

    events = [event["extra"] for event in home.spooled()]
    requests, resolutions = events[::2], events[1::2]
    assert names(home) == ["on_human_input_request", "on_human_input_resolved"] * 3
    assert [event["outcome"] for event in resolutions] == ["once", "deny", "timeout"]
    assert [event["request_id"] for event in requests] == [event["request_id"] for event in resolutions]
    assert len({event["request_id"] for event in requests}) == 3
    assert all(e["kind"] == "approval" and e["prompt"].startswith("rm -rf ./never-run/") for e in events)
    assert key not in json.dumps(events)


@pytest.mark.slow
def test_a_clarify_answer_is_in_no_event_and_a_failed_redaction_leaves_no_prompt(home):
    capturing(home, *PAIR, "post_tool_call", "transform_tool_result").script("""
        import agent.redact
        from tools.clarify_tool import clarify_tool

        def ask(answer):
            call = {"tool_name": "clarify", "args": {"question": "Which?"}, "session_id": "s"}
            invoke_hook("pre_tool_call", **call)
            result = clarify_tool("Which?", callback=lambda *_: answer)
            invoke_hook("post_tool_call", result=result, **call)
            invoke_hook("transform_tool_result", result="cut short: " + result, **call)

        ask("hunter-two")
        ask("[user did not respond within 60m]")
        del agent.redact.redact_sensitive_text
        ask("hunter-two")
    """)

    events = [event["extra"] for event in home.spooled()]
    assert "hunter-two" not in json.dumps(events)
    assert [(event["prompt"], event["outcome"]) for event in events if "outcome" in event] == [
        ("Which?", "submitted"),
        ("Which?", "timed_out"),
        ("", "submitted"),
    ]
    assert json.loads(events[1]["result"])["question"] == "Which?"


@pytest.mark.slow
def test_a_list_of_questions_becomes_the_pair_and_its_result_keeps_how_it_ended(home):
    """The tool's shapes are those of Hermes 0.21, which has no pair of its own, and of 0.22."""
    capturing(home, *PAIR, "post_tool_call").script("""
        import json
        asked = {"questions": [{"question": "Ship it?"}, {"question": "Where?"}]}
        call = {"tool_name": "clarify", "args": asked, "session_id": "s"}
        answered = {"question": "Ship it?", "status": "answered", "user_response": "hunter-two"}
        for result in (
            {"responses": [], "timed_out": True},
            {"responses": [answered]},
            {"responses": [{"question": "Ship it?", "user_response": ""}]},
            {"responses": [answered], "outcome": "undelivered"},
        ):
            invoke_hook("pre_tool_call", **call)
            invoke_hook("post_tool_call", result=json.dumps(result), **call)
    """)

    events = [event["extra"] for event in home.spooled()]
    assert {event["prompt"] for event in events[::3]} == {"Ship it?\nWhere?"}
    assert [event["outcome"] for event in events[2::3]] == [
        "timed_out",
        "submitted",
        "cancelled",
        "undelivered",
    ]
    results = [json.loads(event["result"]) for event in events[1::3]]
    assert (results[0]["timed_out"], results[3]["outcome"]) == (True, "undelivered")
    assert "hunter-two" not in json.dumps(events)


A_TURN = """
    transcript = [{"role": "user", "content": "earlier words " * 1000}]
    ids = {"session_id": "s", "turn_id": "t"}
    picture = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": "earlier words"}]
    invoke_hook("pre_llm_call", user_message=picture, conversation_history=transcript, **ids)
    for hook in ("pre_api_request", "api_request_error", "pre_api_request", "post_api_request") * 2:
        invoke_hook(hook, request=transcript, request_messages=transcript, response=transcript, **ids)
    invoke_hook("post_llm_call", assistant_response="A cat.", conversation_history=transcript, **ids)
    invoke_hook("on_session_end", **ids)
"""


@on_both
def test_a_summary_captures_what_the_rules_need_with_no_transcript_and_no_pre_tool_call(home):
    capturing(home, "summary:turn").script(A_TURN)

    assert "pre_tool_call" not in loads.latest(home.state_dir)["registered"]
    retried = ["api_request_error", "pre_api_request", "post_api_request"]
    assert names(home) == ["pre_llm_call", *retried * 2, "post_llm_call", "on_session_end"]
    assert home.spooled()[0]["extra"]["user_message"] == "What is this?"
    assert "earlier words" not in json.dumps(home.spooled())
    assert not openturns.any_open(home.state_dir)


def test_beside_a_summary_an_event_that_an_endpoint_names_keeps_its_transcript(home):
    capturing(home, "alert:*", "post_llm_call").script(A_TURN)

    whole = [event["hook_event_name"] for event in home.spooled() if "earlier words" in json.dumps(event)]
    assert whole == ["post_llm_call"]


def test_a_hermes_with_its_own_pair_gets_no_derived_one(home):
    capturing(home, *PAIR, "pre_approval_request").script("""
        from hermes_cli.plugins import VALID_HOOKS
        VALID_HOOKS.update({"on_human_input_request", "on_human_input_resolved"})
        discover_plugins(force=True)
        invoke_hook("pre_approval_request", command="ls", surface="cli")
        invoke_hook("on_human_input_request", kind="sudo", request_id="r")
        invoke_hook("on_human_input_resolved", kind="sudo", request_id="r", outcome="provided")
    """)

    assert names(home) == ["pre_approval_request", "on_human_input_request", "on_human_input_resolved"]


GATEWAY_EVENTS = """
    import asyncio
    from gateway.hooks import HookRegistry
    hooks = HookRegistry()
    hooks.discover_and_load()
    assert asyncio.run(hooks.emit_collect("command:model", {"command": "model", "args": "big"})) == []
    asyncio.run(hooks.emit("agent:step", {"session_id": "s"}))
"""


@pytest.mark.slow
def test_the_gateway_hook_captures_subscribed_events_and_never_steers_a_command(home):
    capturing(home, "command:*").script(GATEWAY_EVENTS)

    [event] = home.spooled()
    assert event["extra"] == {"command": "model", "args": "big"}
    assert event["_capture"]["via"] == "gateway"


@pytest.mark.slow
def test_the_gateway_hook_is_off_when_the_plugin_is(home):
    capturing(home, "command:*").script(GATEWAY_EVENTS, env={"HERMES_SAFE_MODE": "1"})

    assert home.spooled() == []
