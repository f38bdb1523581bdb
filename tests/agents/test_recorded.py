"""Sessions recorded from both versions of Hermes, through the outbox."""

import pytest

from tests.agents.driver import NEWER, OLDER, Script, recorded
from tests.support.events import accepted
from tests.support.samples import SAMPLES
from webhookd.agents.hermes.hooks import HERMES
from webhookd.agents.hermes.plugin import turns
from webhookd.agents.sessions import SessionRule
from webhookd.event import to_event

ENTRY = {"events": ["summary:*", "alert:*"], "order": "endpoint"}
TERMINAL = {"terminal": 1}
# Each event's name, outcome, tokens, tools, failed tool calls, and whole seconds of waiting.
EXPECTED = {
    OLDER: [
        ("summary:turn", "completed", 30, TERMINAL, 0, 0),
        ("summary:turn", "completed", 30, TERMINAL, 0, 0),
        ("summary:session", "completed", 30, TERMINAL, 0, 0),
        ("summary:subagent", "completed", 15, {}, 0, 0),
        ("summary:turn", "completed", 30, {"delegate_task": 1}, 0, 0),
        ("summary:turn", "failed", 0, {}, 0, 0),
    ],
    NEWER: [
        ("summary:turn", "completed", 30, TERMINAL, 0, 5),
        ("summary:turn", "completed", 30, TERMINAL, 0, 2),
        ("summary:turn", "completed", 30, TERMINAL, 1, 10),
        ("summary:turn", "completed", 30, {"clarify": 1}, 0, 10),
        ("summary:turn", "completed", 30, TERMINAL, 0, 10),
        ("summary:turn", "completed", 45, {"terminal": 1, "delegate_task": 1}, 1, 0),
        ("summary:subagent", "completed", 15, {}, 0, 0),
        ("summary:turn", "completed", 15, {}, 0, 0),
        ("summary:turn", "failed", 0, {}, 0, 0),
        ("summary:turn", "interrupted", 0, {}, 0, 0),
        ("alert:looping", "terminal", 5),
        ("summary:turn", "completed", 195, {"terminal": 12}, 12, 0),
        ("summary:turn", "completed", 30, TERMINAL, 0, 0),
        ("summary:session", "completed", 465, {"terminal": 18, "clarify": 1, "delegate_task": 1}, 14, 38),
    ],
}


def gist(request):
    name, extra = request.json["hook_event_name"], request.json["extra"]
    if name == "alert:looping":
        return name, extra["tool"], extra["count"]
    counts = extra["tokens"]["total"], extra["tools"], extra["tool_failures"], int(extra["waited_s"])
    return name, extra["outcome"], *counts


@pytest.mark.parametrize("file", [OLDER, NEWER])
def test_emit_gives_each_summary_once(project, receiver, file):
    project.configure(ENTRY | {"url": receiver.url})
    for _ in range(2):
        project.run("emit", "--file", SAMPLES / file)
        project.run("flush")
        assert list(map(gist, receiver.requests)) == EXPECTED[file]


def test_workers_that_come_and_go_in_mid_turn_change_nothing(each_rig, receiver):
    each_rig.configure(ENTRY | {"url": receiver.url})
    for place, event in enumerate(recorded(NEWER)):
        if place % 50 == 0:
            each_rig.stop(patience=0)
            each_rig.start(2)
        each_rig.instance.accept([accepted(event)])
    each_rig.stop()
    each_rig.drain()
    # An attempt that was in flight when its worker went is made again, under the same id.
    by_id = {request.json["delivery_id"]: request for request in receiver.requests}
    assert list(map(gist, by_id.values())) == EXPECTED[NEWER]


def test_a_secret_in_an_open_turn_reaches_neither_the_outbox_nor_the_receiver(rig, receiver):
    rig.configure(ENTRY | {"url": receiver.url}, looping_after=2)
    secret, turn = "ghp_" + "a1B2c3D4e5" * 4, Script()
    at_the_cut = "word " * 3274 + secret
    calls = [turn.tool(given=f"echo {secret}", result=secret) for _ in range(2)]
    rig.instance.accept(list(map(accepted, [turn.begin(at_the_cut), *calls, turn.answer(f"Use {secret}")])))
    kept = b"".join(path.read_bytes() for path in rig.instance.config.state_dir.glob("outbox.db*"))
    rig.instance.accept([accepted(turn.end())])
    rig.drain()

    assert b"word word" in kept and b"ghp_a1" not in kept
    assert [b"ghp_a1" in request.body for request in receiver.requests] == [False, False]
    assert receiver.requests[1].json["extra"]["answer"] == "Use [redacted]"


def test_the_plugin_captures_every_hook_that_summaries_read():
    def is_read(name):
        return SessionRule().key(to_event({"hook_event_name": name, "session_id": "s"}, via="plugin"))

    # The plugin makes the prompt events of the two approval hooks, and a worker tells of an ended process.
    otherwise = {"pre_approval_request", "post_approval_response", "rules:process_gone"}
    assert set(filter(is_read, HERMES.hooks)) == {*turns.HOOKS, *turns.FOR_RULES, *otherwise}
