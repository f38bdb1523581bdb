"""The model calls and the endings that a real Hermes fires no hook for."""

import json

import pytest

from tests.hermes.model import FINAL_TEXT, calling, scripted, usage
from tests.hermes.versions import on_both
from tests.support.waiting import eventually
from webhookd.agents import openturns

pytestmark = [pytest.mark.slow, on_both]

CUT_TEXT = ({"content": "The answer begins, and"}, "length")
CUT_CALL = (calling("terminal", '{"command": "ec'), "length")
CUT_THOUGHT = ({"content": "<think>Let me see.</think>"}, "length")
ONE_SHOT, CHAT = ("-z",), ("chat", "-q")


def tool(name, number=0, **arguments):
    return calling(name, json.dumps(arguments), f"call_{number}"), "tool_calls"


@pytest.fixture
def home(make_home, tmp_path):
    """Under pytest, the fork stores sessions only in a home other than `~/.hermes`."""
    return make_home(tmp_path / "hermes")


@pytest.fixture
def run(home, model, receiver):
    """Run Hermes against these answers, and return the `extra` of each event that it leads to."""

    def run(*answers, way=ONE_SHOT, script=None, events=("summary:turn",), model_keys=None, **top):
        model.default = scripted(*answers)
        config = home.configure({"name": "ci", "url": receiver.url, "events": list(events)}, **top).load()
        config["model"] |= model_keys or {}
        home.save(config)
        home.install()
        if script:
            home.start_python(script, f"{model.origin}/v1").wait(180)
        else:
            home.start_hermes(*way, "Go", "-t", "terminal,file").wait(180)
        receiver.wait_for(1, timeout=60)
        eventually(lambda: not openturns.any_open(home.state_dir), 90)
        home.settled()
        return [request.json["extra"] for request in receiver.requests]

    return run


def spent(model):
    """The calls and the tokens that the model reported, without the session's title."""
    asked = [request for request in model.requests if request.path.endswith("/chat/completions")]
    own = [r for r in asked if r.json.get("tools") or "title" not in str(r.json["messages"][0])[:300].lower()]
    return len(own), sum(usage(request)["total_tokens"] for request in own)


def counted(*summaries):
    assert all(summary["usage_complete"] for summary in summaries)
    return sum(each["model_calls"] for each in summaries), sum(each["tokens"]["total"] for each in summaries)


@pytest.mark.parametrize("cut", [CUT_TEXT, CUT_CALL], ids=["text", "tool call"])
def test_an_answer_that_was_cut_off_and_continued_is_counted(run, model, cut):
    [turn] = run(cut)

    assert (turn["outcome"], turn["model_calls"], turn["error"]) == ("completed", 2, None)
    assert turn["tokens"]["total"] == spent(model)[1]
    assert turn["usage_complete"]


@pytest.mark.parametrize(
    ("answer", "way", "error"),
    [
        (CUT_TEXT, ONE_SHOT, "cut off"),
        (CUT_CALL, CHAT, "cut off"),
        (CUT_THOUGHT, CHAT, "cut off"),
        (tool("no_such_thing"), ONE_SHOT, "tools that Hermes could not run"),
    ],
    ids=["text", "tool call", "thought", "unknown tool"],
)
def test_a_turn_that_hermes_gives_up_has_failed(run, model, answer, way, error):
    [turn] = run(*[answer] * 9, way=way)

    assert turn["outcome"] == "failed"
    assert error in turn["error"]
    assert counted(turn) == spent(model)


def test_a_gateway_that_gives_up_fails_the_turn_although_it_lives_on(home, model, receiver):
    model.default = scripted(*[CUT_TEXT] * 4)
    entry = {"url": receiver.url, "events": ["summary:turn"]}
    home.configure(entry, **home.gateway_settings("Go")).install().start_gateway()

    home.wake()

    [summary] = receiver.wait_for(1, timeout=90)
    assert (summary.json["extra"]["outcome"], summary.json["extra"]["model_calls"]) == ("failed", 4)


def test_the_last_call_at_the_turn_limit_is_marked_as_missing(run, model):
    [turn] = run(tool("terminal", command="true"), way=("chat", "--max-turns", "1", "-q"))

    assert (turn["answer"], spent(model)[0]) == (FINAL_TEXT, 2)
    assert turn["usage_complete"] is False


def test_an_answer_without_usage_is_marked_as_missing(run):
    [turn] = run(({"content": "Done."}, "stop", lambda request: None))

    assert (turn["outcome"], turn["usage_complete"]) == ("completed", False)


LONG_CONVERSATION = """
import sys
from run_agent import AIAgent

history = [
    {"role": role, "content": f"Message {number}. " + "Some earlier words. " * 400}
    for number in range(30)
    for role in ("user", "assistant")
]
options = {"api_key": "none", "model": "mock-model", "quiet_mode": True, "enabled_toolsets": ["terminal"]}
AIAgent(base_url=sys.argv[1], **options).run_conversation("Go", conversation_history=history)
"""


def test_compression_before_the_first_call_is_counted(run, model):
    [turn] = run(script=LONG_CONVERSATION)

    assert len(model.requests[-1].body) < 300_000  # of 480,000
    assert turn["tokens"]["total"] == spent(model)[1]
    assert counted(turn) == spent(model)


def test_compression_in_mid_turn_is_counted(run, model):
    calls = [tool("terminal", number, command=f"echo {number}") for number in range(9)]
    words = " ".join(f"word{number}" for number in range(5000))
    steps = [(message | {"content": words}, finish) for message, finish in calls]
    compression = {"protect_last_n": 2, "protect_first_n": 0}
    [turn] = run(*steps, way=CHAT, compression=compression, model_keys={"context_length": 64000})

    assert spent(model)[0] > 10
    assert turn["tokens"]["total"] == spent(model)[1]
    assert counted(turn) == spent(model)


def test_thinking_that_gemini_counts_only_in_the_total_is_output(run):
    counts = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1110}
    [turn] = run(({"content": "Done."}, "stop", lambda _: counts), model_keys={"default": "gemini-2.5-pro"})

    assert [turn["tokens"][key] for key in ("output", "reasoning", "total")] == [1010, 1000, 1110]
    assert turn["cost_usd"] is None  # The model runs on this machine, whatever its name.


OPENROUTER = """
import sys
from run_agent import AIAgent

options = {"api_key": "none", "quiet_mode": True, "enabled_toolsets": ["terminal"], "provider": "openrouter"}
agent = AIAgent(base_url=sys.argv[1], model="anthropic/claude-sonnet-4.5", **options)
agent._use_prompt_caching = True  # as at OpenRouter's own address
agent.chat("Go")
"""


def test_a_cache_write_for_an_hour_costs_twice_the_input(run, model):
    counts = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    counts["prompt_tokens_details"] = {"cache_write_tokens": 1000}
    answer = ({"content": "Done."}, "stop", lambda _: counts)

    [turn] = run(answer, script=OPENROUTER, prompt_caching={"cache_ttl": "1h"})

    assert any(b'"1h"' in request.body for request in model.requests)
    assert turn["cost_usd"] == pytest.approx((1000 * 6 + 10 * 15) / 1e6)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("read_file", {"path": "notes.txt"}),
        ("read_file", {"path": "missing.txt"}),
        ("search_files", {"pattern": "needle"}),
    ],
    ids=["read", "failed read", "search"],
)
def test_the_same_read_or_search_is_a_loop_although_hermes_changes_the_result(run, home, name, arguments):
    (home.work_dir / "notes.txt").write_text("a needle\n")

    alerts = run(*(tool(name, n, **arguments) for n in range(7)), events=["alert:looping"])

    assert [(alert["tool"], alert["count"]) for alert in alerts] == [(name, 5)]
