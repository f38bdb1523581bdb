"""A second kind of agent takes only a table. This one is made up, and shares no name with Hermes."""

import asyncio

import pytest

from webhookd import Outbox
from webhookd.agents import known
from webhookd.agents.steps import Agent, Hook
from webhookd.operations.flush import flush

ROBIN = Agent(
    "Robin",
    {"session_id": "extra.thread", "turn_id": "extra.job", "id": "extra.serial"},
    {
        "JobOpened": Hook("turn_began", prompt="extra.ask", woken=lambda step: step.extra.get("by") == "web"),
        "Thought": Hook(
            "model_answered",
            model="extra.brain",
            input_tokens="extra.meter.read",
            output_tokens="extra.meter.wrote",
        ),
        "Did": Hook(
            "tool_called",
            tool="extra.verb",
            tool_input="extra.with",
            result="extra.got",
            failed=lambda step: step.extra["code"] != 0,
        ),
        "Paused": Hook("prompt", request_id="extra.gate", prompt="extra.question"),
        "Resumed": Hook("prompt_ended", request_id="extra.gate"),
        "JobClosed": Hook("turn_ended", answer="extra.said", outcome="extra.how"),
    },
)
READ = ("Did", {"verb": "read", "with": {"path": "a.txt"}, "got": "text", "code": 0})
JOB = [
    ("JobOpened", {"ask": "Tidy up"}),
    ("Thought", {"brain": "wren-1", "meter": {"read": 1000, "wrote": 200}}),
    READ,
    ("Paused", {"gate": "g1", "question": "May I?"}),
    ("Resumed", {"gate": "g1"}),
    ("Did", {"verb": "erase", "with": {"path": "b.txt"}, "code": 13}),
    ("JobClosed", {"said": "Tidied.", "how": "completed"}),
]


@pytest.fixture
def run(project, rig, receiver, monkeypatch):
    """Emit Robin's events, and return the bodies that an endpoint gets."""
    monkeypatch.setattr(known, "AGENTS", [*known.AGENTS, ROBIN])

    def run(steps, **entry):
        prices = {"wren-1": {"input": 3, "output": 15}}
        rig.configure({"url": receiver.url, **entry}, prices=prices, looping_after=3)
        with Outbox.from_config(project.config_path) as outbox:
            for serial, (name, extra) in enumerate(steps, 1):
                common = {"thread": "th-1", "job": "job-1", "serial": serial}
                outbox.emit(name, extra | common)
        asyncio.run(flush(rig.instance))
        return [request.json for request in receiver.requests]

    return run


def test_its_turn_is_summarised_and_priced(run):
    [body] = run(JOB, events=["summary:turn"])

    summary = body["extra"]
    assert (body["session_id"], summary["turn_id"]) == ("th-1", "job-1")
    assert (summary["prompt"], summary["answer"], summary["outcome"]) == ("Tidy up", "Tidied.", "completed")
    assert (summary["model"], summary["tokens"]["total"], summary["cost_usd"]) == ("wren-1", 1200, 0.006)
    assert (summary["tools"], summary["tool_failures"]) == ({"read": 1, "erase": 1}, 1)
    assert summary["usage_complete"]
    assert [step["kind"] for step in summary["steps"]] == ["model", "tool", "wait", "tool"]


def test_its_loop_raises_an_alert(run):
    [body] = run([JOB[0], READ, READ, READ], events=["alert:looping"])

    assert (body["extra"]["tool"], body["extra"]["count"]) == ("read", 3)


def test_the_loop_guard_knows_its_woken_sessions(run):
    [body] = run([("JobOpened", {"by": "web"}), JOB[-1]], events=["summary:turn"])

    assert body["woken"] is True


def test_its_events_have_sentences(run):
    bodies = run(JOB, events=["*"], format="googlechat", rate_limit=None, order="endpoint")

    assert [body["text"].strip("*").partition(" · ")[0] for body in bodies] == [
        "Turn started",
        "Call to wren-1 finished",
        "Tool read ran",
        "Waiting for input",
        "Prompt closed",
        "Tool erase failed",
        "Turn finished",
    ]
    assert "Tidy up" in bodies[0]["text"] and "1000 tokens in, 200 tokens out" in bodies[1]["text"]


def test_a_digest_counts_its_steps(run):
    [body] = run(JOB, events=["*"], format="googlechat", batch={"max": len(JOB)})

    assert "1 turn\n2 tool calls (1 failed): 1 read, 1 erase\n1 model call\n1 prompt\n" in body["text"]


def test_a_table_with_a_misspelt_field_is_refused():
    with pytest.raises(TypeError, match="a step has no field promt"):
        Agent("Robin", {}, {"JobOpened": Hook("turn_began", promt="extra.ask")})
