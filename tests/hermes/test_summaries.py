"""However a turn of a real Hermes ends, it gives one summary, with the tokens that the model reported."""

import json
import signal
import threading

import pytest

from tests.hermes.model import FINAL_TEXT, REFUSE, answer, call, usage
from tests.hermes.versions import on_both
from tests.support.waiting import eventually
from webhookd import presence
from webhookd.agents import openturns
from webhookd.agents.hermes.examples import example

pytestmark = [pytest.mark.slow, on_both]

ECHO = call("terminal", command="echo hello")


@pytest.fixture(autouse=True)
def summarising(home, receiver):
    home.configure(
        {"name": "ci", "url": receiver.url, "events": ["summary:turn", "summary:subagent"]}
    ).install()


@pytest.fixture
def mid_turn(home, model):
    """Start a turn, and return once its tool has run. The model's next answer waits for `go_on`."""
    reached, go_on = threading.Event(), threading.Event()

    def holding(request):
        if b'"tool_call_id"' in request.body:
            reached.set()
            go_on.wait(120)
        return answer(request)

    def start(*arguments):
        model.default = holding
        hermes = home.start_hermes(*arguments, "-t", "terminal")
        assert reached.wait(120), hermes.output
        return hermes, go_on

    yield start
    go_on.set()


def summaries(home, receiver, count=1):
    """All that arrive, once nothing is left that could make another."""
    receiver.wait_for(count, timeout=90)
    eventually(lambda: not openturns.any_open(home.state_dir), 90)
    assert len(home.settled()) == len(receiver.requests) == count
    bodies = [request.json for request in receiver.requests]
    # `webhookd events` and `webhookd test` show the keys that real summaries have.
    assert all(body["extra"].keys() == example(body["hook_event_name"])["extra"].keys() for body in bodies)
    return bodies


def reported(model, prompt, calls=None):
    """The tokens of a turn's model calls. Titles are made without tools, and belong to the session."""
    asked = (request for request in model.requests if request.path.endswith("/chat/completions"))
    own = [
        r for r in asked if r.json.get("tools") and str(r.json["messages"][1]["content"]).startswith(prompt)
    ]
    counts = [usage(request) for request in own[:calls]]
    assert counts
    return {
        "input": sum(each["prompt_tokens"] for each in counts),
        "output": sum(each["completion_tokens"] for each in counts),
        "cache_read": sum(each["prompt_tokens_details"]["cached_tokens"] for each in counts),
        "cache_write": 0,
        "reasoning": 0,
        "total": sum(each["total_tokens"] for each in counts),
    }


def test_a_one_shot_with_a_failed_command(home, model, receiver):
    home.turn(prompt := call("terminal", command="exit 2"))

    [summary] = summaries(home, receiver)
    extra = summary["extra"]
    assert (extra["outcome"], extra["prompt"], extra["answer"]) == ("completed", prompt, FINAL_TEXT)
    assert (extra["tools"], extra["tool_failures"], extra["model_calls"]) == ({"terminal": 1}, 1, 2)
    assert (extra["tokens"], extra["usage_complete"]) == (reported(model, prompt), True)


def test_a_completed_chat_turn_whose_worker_is_killed_halfway(home, model, receiver, mid_turn):
    hermes, go_on = mid_turn("chat", "-q", ECHO)
    eventually(lambda: presence.anyone_alive(home.state_dir) and not home.waiting(), 90)

    home.kill_worker()
    go_on.set()

    assert hermes.wait(90) == 0
    [summary] = summaries(home, receiver)
    extra = summary["extra"]
    assert (extra["outcome"], extra["prompt"], extra["answer"]) == ("completed", ECHO, FINAL_TEXT)
    assert (extra["tools"], extra["tool_failures"], extra["tokens"]) == (
        {"terminal": 1},
        0,
        reported(model, ECHO),
    )


def test_a_provider_error(home, model, receiver):
    prompt = call(
        "terminal", command=f"echo {REFUSE[:3]}''{REFUSE[3:]}"
    )  # The model refuses the tool's output.

    home.start_hermes("-z", prompt, "-t", "terminal").wait(120)

    [summary] = summaries(home, receiver)
    extra = summary["extra"]
    assert (extra["outcome"], extra["answer"], extra["tokens"]) == (
        "failed",
        None,
        reported(model, prompt, 1),
    )
    assert "The mock refuses." in extra["error"]


@pytest.mark.parametrize(
    ("ending", "outcome"), [(signal.SIGINT, "interrupted"), (signal.SIGKILL, "abandoned")]
)
def test_a_turn_that_a_signal_ends(home, model, receiver, mid_turn, ending, outcome):
    hermes, _ = mid_turn("chat", "-q", ECHO)

    hermes.send_signal(ending)
    hermes.wait(90)

    [summary] = summaries(home, receiver)
    extra = summary["extra"]
    assert (extra["outcome"], extra["tools"]) == (outcome, {"terminal": 1})
    assert extra["tokens"] == reported(model, ECHO, 1)
    assert extra["usage_complete"] is False  # The call that was under way never said what it used.


def test_a_turn_that_crosses_its_budget_alerts_the_default_phone_once_while_it_runs(
    home, model, receiver, mid_turn
):
    phone = {"name": "ci", "url": receiver.url, "events": ["on_human_input_request", "alert:*"]}
    money = {"budget": {"turn": 1}, "prices": {"mock-model": {"input": 1_000_000, "output": 0}}}
    home.configure(phone, webhookd=money).install()
    hermes, go_on = mid_turn("chat", "-q", ECHO)

    def agents():
        return json.loads(home.run("agents", "--json").stdout)

    alert, first_call = receiver.wait_for(1, timeout=90)[0].json, reported(model, ECHO, 1)["input"]
    assert (alert["hook_event_name"], hermes.poll()) == ("alert:budget", None)
    assert alert["extra"].keys() == example("alert:budget")["extra"].keys()
    assert (alert["extra"]["period"], alert["extra"]["spent_usd"]) == ("turn", first_call)
    assert [(each["state"], each["cost_usd"]) for each in agents()["turns"]] == [("running", first_call)]
    eventually(lambda: [each.state for each in home.deliveries()] == ["delivered"], 90)
    home.kill_worker()
    go_on.set()

    assert hermes.wait(90) == 0
    assert len(home.settled()) == len(receiver.requests) == 1
    found = agents()
    assert not found["turns"] and found["total"]["cost_usd"] >= reported(model, ECHO)["input"] > first_call


def test_a_subagent(home, model, receiver):
    home.turn(prompt := call("delegate_task", tasks=[{"goal": ECHO}]), "-t", "terminal,delegation")

    by_name = {summary["hook_event_name"]: summary for summary in summaries(home, receiver, 2)}
    parent, child = by_name["summary:turn"]["extra"], by_name["summary:subagent"]["extra"]
    assert (parent["outcome"], parent["subagents"], parent["tokens"]) == (
        "completed",
        1,
        reported(model, prompt),
    )
    assert (child["outcome"], child["tools"], child["tokens"]) == (
        "completed",
        {"terminal": 1},
        reported(model, ECHO),
    )
    assert child["parent_session_id"] == by_name["summary:turn"]["session_id"]
    assert child["parent_turn_id"] == parent["turn_id"]
