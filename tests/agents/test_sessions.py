"""Subagents, a session's summary, and the two alerts."""

import pytest

from tests.agents.driver import START, Driver, Script

MINUTE = 60


def test_a_session_adds_up_its_turns_and_subagents_of_any_depth():
    parent, child, grandchild = Script(), Script("t2", "s2", "subagent"), Script("t3", "s3", "subagent")
    below = [child.subagent("start", "s3"), *grandchild.whole(grandchild.tool("read_file"))]
    driver = Driver().send(*parent.whole(parent.subagent("start", "s2")), *child.whole(*below))
    driver.send(
        *Script("t4").whole(parent.model("post_auxiliary_call", turn_id="t4", aux_task="title_generation"))
    )

    keys = ("parent_session_id", "parent_turn_id", "root_session_id", "root_turn_id")
    lineage = [[summary[key] for key in keys] for summary in driver.extras("summary:subagent")]
    assert lineage == [["s2", "t2", "s1", "t1"], ["s1", "t1", "s1", "t1"]]
    assert [summary["tokens"]["total"] for summary in driver.extras()] == [15, 15]
    session = driver.send(parent.finalize()).wait(3 * 86400).one("summary:session")
    assert (session["turns"], session["subagents"], session["tokens"]["total"]) == (2, 2, 75)
    assert (session["tools"], session["answer"], session["model_calls"]) == ({"read_file": 1}, "Done.", 5)


@pytest.mark.parametrize(("status", "outcome"), [("timeout", "failed"), ("interrupted", "interrupted")])
def test_the_parent_ends_a_subagents_turn_that_reports_no_end(status, outcome):
    parent, child = Script(), Script("t2", "s2", "subagent")
    driver = Driver().send(parent.begin(), child.begin(), parent.subagent("stop", "s2", child_status=status))
    summary = driver.one("summary:subagent")
    assert (summary["outcome"], summary["parent_turn_id"]) == (outcome, "t1")


def test_a_subagent_of_an_unknown_parent_is_still_a_subagent():
    driver = Driver().send(*Script(platform="subagent").whole()).wait(86400)
    assert [(event.name, event.extra["parent_turn_id"]) for event in driver.made] == [
        ("summary:subagent", None)
    ]


def test_an_idle_session_is_summarised_and_the_next_summary_covers_what_is_new():
    driver = Driver().send(*Script().whole(), *Script("t2").whole()).wait(30 * MINUTE - 1).flush()
    assert not driver.extras("summary:session")
    reset = {"hook_event_name": "on_session_reset", "session_id": "s9", "extra": {"old_session_id": "s1"}}
    driver.wait(1).send(*Script("t3").whole(), reset, Script().finalize()).wait(86400)
    assert [session["turns"] for session in driver.extras("summary:session")] == [2, 1]
    assert len({event.event_id for event in driver.made}) == 5


def test_a_gap_between_events_that_arrive_together_also_ends_a_session():
    events = [event | {"occurred_at": START - 7200} for event in Script().whole()]
    driver = Driver().send(*events, *Script("t2").whole(), Script().finalize())
    assert [session["turns"] for session in driver.extras("summary:session")] == [1, 1]


def test_each_silence_is_one_alert():
    turn = Script()
    driver = Driver().send(turn.begin(), turn.tool()).wait(10 * MINUTE - 1).flush()
    assert not driver.made
    alert = driver.wait(60 * MINUTE).one("alert:stalled")
    assert (alert["silent_s"], alert["last_step"], alert["prompt"]) == (600, "terminal", "Fix the tests")
    driver.send(turn.model()).wait(10 * MINUTE)
    assert len({event.event_id for event in driver.made}) == len(driver.extras("alert:stalled")) == 2


def test_old_events_are_not_a_stall():
    assert not Driver().send(Script().begin() | {"occurred_at": START - 3 * 86400}).wait(MINUTE).made


@pytest.mark.parametrize(
    ("wait", "over"),
    [
        (Script().prompt(), Script().prompt("resolved")),
        (Script().prompt(), Script().model()),
        (Script().subagent("start", "s2"), Script().subagent("stop", "s2")),
    ],
    ids=["a person", "a person, whose answer's event is lost", "a subagent"],
)
def test_a_turn_that_waits_is_not_stalled(wait, over):
    driver = Driver(stalled_after=30).send(Script().begin(), wait).wait(3600)
    assert not driver.made
    assert driver.send(over).wait(30).one("alert:stalled")["silent_s"] == 30


def test_a_turn_that_the_next_one_overtook_is_not_stalled():
    driver = Driver().send(Script().begin(), *Script("t2").whole()).wait(3600)
    assert [event.name for event in driver.made] == ["summary:turn", "summary:session"]


def test_a_loop_is_one_alert_in_a_turn():
    turn = Script()
    driver = Driver().send(turn.begin(), *[turn.tool(status="error") for _ in range(4)] * 2, turn.model())
    assert not driver.made
    driver.send(turn.tool(status="error"), *(turn.tool(given="pwd") for _ in range(9)))
    alert = driver.one("alert:looping")
    assert (alert["tool"], alert["count"], alert["failed"]) == ("terminal", 5, True)
    assert alert["input"] == '{"command": "ls"}'


@pytest.mark.parametrize("other", [{"name": "process"}, {"given": "pwd"}, {"result": "progress"}])
def test_another_tool_input_or_result_breaks_the_run(other):
    turn = Script()
    driver = Driver(looping_after=3).send(
        turn.tool(), turn.tool(), turn.tool(**other), turn.tool(), turn.tool()
    )
    assert not driver.made
    assert driver.send(turn.tool()).one("alert:looping")["count"] == 3


def test_only_the_rule_itself_can_speak_for_a_subagent():
    forged = [Script().event(name) for name in ("rules:to_root", "rules:to_subagent")]
    assert not Driver().send(*forged).states


def test_a_session_that_is_resumed_elsewhere_says_so():
    first = [event | {"cwd": "/one"} for event in Script().whole()]
    second = [event | {"cwd": "/two"} for event in Script("t2", platform="telegram").whole()]
    made = Driver().send(*first, *second).made
    assert [(event.body["cwd"], event.extra["platform"]) for event in made] == [
        ("/one", "cli"),
        ("/two", "telegram"),
    ]
