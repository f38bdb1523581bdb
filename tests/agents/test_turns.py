"""A turn's summary, however the turn ends."""

import base64
import json
import zlib

import pytest

from tests.agents.driver import START, USAGE, Driver, Script
from webhookd.clock import iso

DAY = 86400


def test_a_completed_turn_is_summarised_as_it_ends():
    turn = Script()
    usage = {"input_tokens": 10, "cache_read_tokens": 80, "cache_write_tokens": 10, "prompt_tokens": 100}
    usage |= {"output_tokens": 7, "reasoning_tokens": 2}
    driver = Driver().send(turn.begin(), every=2)
    driver.send(turn.model(usage=usage, api_duration=1.5, provider="custom"), every=2)
    driver.send(turn.tool(result='{"exit_code": 2}', duration_ms=250), turn.answer(), every=2)

    tokens = {"input": 100, "output": 7, "cache_read": 80, "cache_write": 10, "reasoning": 2, "total": 107}
    steps = [("model", "mock-model", iso(START + 0.5), 1.5, False, tokens)]
    steps += [("tool", "terminal", iso(START + 3.75), 0.25, True, None)]
    keys = ("kind", "name", "started_at", "duration_s", "failed", "tokens")
    assert driver.send(turn.end()).one() == {
        "outcome": "completed",
        "prompt": "Fix the tests",
        "answer": "Done.",
        "error": None,
        "turn_id": "t1",
        "model": "mock-model",
        "provider": "custom",
        "job": None,
        "platform": "cli",
        "started_at": iso(START),
        "duration_s": 8,
        "waited_s": 0,
        "tokens": tokens,
        "cost_usd": None,
        "usage_complete": True,
        "model_calls": 1,
        "tools": {"terminal": 1},
        "tool_failures": 1,
        "subagents": 0,
        "steps": [dict(zip(keys, step, strict=True)) for step in steps],
    }


@pytest.mark.parametrize(
    ("said", "outcome", "error"),
    [
        ({"completed": True, "interrupted": True}, "interrupted", None),
        ({"completed": False, "interrupted": True, "turn_id": None}, "interrupted", None),
        ({"completed": False, "failed": True}, "failed", None),
        ({"completed": False, "turn_exit_reason": "max_iterations"}, "failed", "max_iterations"),
    ],
)
def test_the_outcome_is_what_hermes_says(said, outcome, error):
    turn = Script()
    summary = Driver().send(turn.begin(), turn.end(**said)).one()
    assert (summary["outcome"], summary["error"]) == (outcome, error)


@pytest.mark.parametrize("error", [{}, {"retryable": True, "retry_count": 2, "max_retries": 3}])
@pytest.mark.parametrize(
    "then",
    [
        lambda driver: driver.wait(1),
        lambda driver: driver.flush(),
        lambda driver: driver.send(Script("t2").begin()),
        lambda driver: driver.send(Script().gone()),
        lambda driver: driver.send(Script().finalize()),
    ],
    ids=["quiet", "flush", "new turn", "process gone", "session closed"],
)
def test_a_model_error_that_is_not_retried_fails_the_turn(error, then):
    turn = Script()
    driver = Driver().send(turn.begin(), turn.error(**error)).wait(9)
    assert not driver.made
    summary = then(driver).one()
    assert (summary["outcome"], summary["error"], summary["answer"]) == ("failed", "Refused", None)


@pytest.mark.parametrize("retryable", [True, False])
def test_a_turn_that_goes_on_after_an_error_has_not_failed(retryable):
    turn = Script()
    driver = Driver().send(turn.begin(), turn.error(retryable, retry_count=0, max_retries=3), every=1)
    if not retryable:
        driver.send(turn.event("pre_api_request"))
    driver.wait(60).flush().send(turn.model(model="fallback"), turn.answer(), turn.end())
    summary = driver.one()
    assert (summary["outcome"], summary["error"], summary["model"]) == ("completed", None, "fallback")
    assert [step["failed"] for step in summary["steps"]] == [True, False]


def test_a_turn_is_abandoned_when_its_process_is_gone_but_not_one_that_resumed_the_session():
    first, killed, resumed = Script("t0"), Script(), Script("t2")
    driver = Driver().send(first.begin(), killed.begin(), killed.model(), resumed.begin(), every=1)
    ended = driver.wait(3600).send(killed.gone(), killed.gone()).extras()
    assert [(turn["turn_id"], turn["outcome"], turn["duration_s"]) for turn in ended] == [
        ("t0", "abandoned", 0),
        ("t1", "abandoned", 1),
    ]


def test_a_turn_is_abandoned_after_a_silent_day_and_then_all_is_forgotten():
    driver = Driver().send(Script().begin()).wait(DAY - 1).flush()
    assert not driver.extras()
    assert driver.wait(1).one()["outcome"] == "abandoned"
    assert not driver.states


def test_an_answer_whose_end_is_lost_completes_the_turn():
    assert Driver().send(*Script().whole()[:-1]).wait(10).one()["outcome"] == "completed"


def test_closing_the_session_interrupts_its_turn_unless_the_turn_says_more():
    turn = Script()
    assert Driver().send(turn.begin(), turn.finalize()).wait(10).one()["outcome"] == "interrupted"
    driver = Driver().send(turn.begin(), turn.finalize(), turn.answer(), turn.end())
    assert (driver.one()["outcome"], driver.one("summary:session")["turns"]) == ("completed", 1)


def test_closing_an_idle_tui_is_no_turn():
    turn = Script()
    assert Driver().send(*turn.whole(), turn.end(turn_id=None, interrupted=True)).wait(DAY).one()


def test_an_end_that_overtook_the_other_events_waits_for_them():
    turn = Script()
    summary = Driver().send(turn.end(), turn.model(), turn.answer(), turn.begin(), every=1).one()
    assert (summary["prompt"], summary["answer"], summary["model_calls"]) == ("Fix the tests", "Done.", 1)


def test_turns_without_ids_are_told_apart():
    turn = Script(turn=None)
    driver = Driver().send(*turn.whole(), *turn.whole(turn.tool()))
    assert [summary["tools"] for summary in driver.extras()] == [{}, {"terminal": 1}]
    assert len({event.event_id for event in driver.made}) == 2


def test_a_turn_stays_whole_when_compression_changes_the_sessions_id():
    before, after = Script("old:task:0123abcd", "old"), Script("old:task:0123abcd", "new")
    driver = Driver().send(before.begin(), before.tool(), after.model(), after.answer(), after.end())
    summary = driver.wait(2 * DAY).one()
    assert (summary["outcome"], summary["tools"], summary["model_calls"]) == ("completed", {"terminal": 1}, 1)


def test_the_same_ids_on_another_machine_are_another_turn():
    events = Script().whole()
    driver = Driver().send(*events, *(event | {"source": "server", "woken": True} for event in events))
    assert [(event.source, event.woken) for event in driver.made] == [("laptop", False), ("server", True)]
    assert len({event.event_id for event in driver.made}) == 2


def test_waiting_is_counted_once_however_hermes_reports_it():
    turn = Script()
    approval = [
        turn.event(name, tool_call_id="c") for name in ("pre_approval_request", "post_approval_response")
    ]
    driver = Driver().send(turn.begin(), approval[0], turn.prompt()).wait(5)
    driver.send(turn.prompt("resolved"), approval[1]).wait(1)
    driver.send(turn.prompt(id="r2")).wait(20)
    driver.send(turn.prompt("resolved", "r2"), turn.tool("clarify", duration_ms=20_000)).wait(101)
    driver.send(turn.tool("clarify", duration_ms=100_000))
    driver.send(turn.event("pre_approval_request", surface="smart")).wait(7)
    driver.send(turn.prompt(id="r3")).wait(3)
    summary = driver.send(turn.end(interrupted=True)).one()
    assert [step["duration_s"] for step in summary["steps"] if step["kind"] == "wait"] == [5, 20, 100, 3]
    assert summary["waited_s"] == 128


def test_text_is_redacted_before_it_is_cut_or_kept_and_no_answer_of_a_person_is():
    turn = Script()
    driver = Driver(redact=lambda text: text.replace("hunter2-secret", "[redacted]"))
    long = "é" * 8187 + "hunter2-secret" + "x" * 100
    driver.send(turn.begin(long), turn.tool("hunter2-secret"), turn.tool("clarify", result="my address"))
    driver.send(turn.answer([{"type": "text", "text": "hunter2-secret"}, {"type": "image_url"}]))
    kept = b"".join(driver.states.values())
    summary = driver.send(turn.end()).one()
    for text in (kept, json.dumps(summary).encode()):
        assert b"hunter" not in text and b"my address" not in text
    assert len(summary["prompt"].encode()) == 16 * 1024 and summary["prompt"].endswith("é[redact…")
    assert summary["answer"] == "[redacted]"


def test_a_long_turn_counts_everything_and_its_state_stops_growing():
    turn = Script()
    driver = Driver().send(turn.begin(), *(turn.tool(f"tool{n}") for n in range(1100, 2200)))
    size = len(*driver.states.values())
    driver.send(*(turn.tool(f"tool{n}") for n in range(2200, 2400)), turn.model())
    assert len(*driver.states.values()) < size + 50 < 45_000
    summary = driver.send(turn.answer(), turn.end()).one()
    assert (len(summary["steps"]), summary["steps"][-1]["name"]) == (1000, "tool2099")
    assert (len(summary["tools"]), sum(summary["tools"].values()), summary["tokens"]["total"]) == (
        201,
        1300,
        15,
    )


def test_the_oldest_of_too_many_open_turns_is_abandoned():
    summary = Driver().send(*(Script(f"t{n}").begin() for n in range(9))).one()
    assert (summary["turn_id"], summary["outcome"]) == ("t0", "abandoned")


def test_a_session_that_must_make_room_says_what_is_known():
    driver = Driver().send(Script().begin()).evict()
    assert [event.name for event in driver.made] == ["summary:turn", "summary:session"]
    assert not driver.states


def heard(turn, number, usage=USAGE):
    """The plugin's word of a model's answer, and Hermes's own, which an answer that is cut off lacks."""
    ids = {"api_request_id": f"api:{number}", "api_call_count": number, "usage": usage}
    return turn.event("rules:model_call", **ids), turn.event("post_api_request", **ids)


@pytest.mark.parametrize(("cut_off", "quiet"), [(1, 300), (4, 10)])
def test_silence_after_answers_that_were_cut_off_fails_the_turn(cut_off, quiet):
    turn = Script()
    driver = Driver().send(turn.begin(), *(heard(turn, n)[0] for n in range(1, cut_off + 1))).wait(quiet - 1)
    assert not driver.made
    summary = driver.wait(1).one()
    assert (summary["outcome"], summary["tokens"]["total"]) == ("failed", 15 * cut_off)
    assert len(summary["steps"]) == cut_off


def test_a_turn_that_goes_on_after_answers_that_were_cut_off_has_not_failed():
    turn = Script()
    cut_off = [heard(turn, n)[0] for n in (1, 2, 3, 4)]
    driver = Driver().send(turn.begin(), *cut_off, turn.event("pre_api_request")).wait(500)
    summary = driver.send(*heard(turn, 5)).wait(500).send(turn.answer(), turn.end()).one()
    assert (summary["outcome"], summary["model_calls"], summary["usage_complete"]) == ("completed", 5, True)


def test_an_answer_that_hermes_takes_for_an_error_is_one_failed_call_with_its_tokens():
    turn = Script()
    summary = Driver().send(turn.begin(), heard(turn, 1)[0], turn.error()).wait(10).one()
    assert [(step["failed"], step["tokens"]["total"]) for step in summary["steps"]] == [(True, 15)]
    assert (summary["model_calls"], summary["error"]) == (1, "Refused")


@pytest.mark.parametrize("ending", [Script().gone(), Script().finalize(), Script("t2").begin()])
def test_a_turn_whose_last_word_is_an_error_has_failed_although_a_retry_was_possible(ending):
    turn = Script()
    driver = Driver().send(turn.begin(), turn.error(True, retry_count=0, max_retries=3)).wait(60)
    summary = driver.send(ending).wait(300).one()
    assert (summary["outcome"], summary["error"]) == ("failed", "Refused")


@pytest.mark.parametrize(
    ("events", "complete"),
    [
        (lambda turn: [turn.error(True), turn.model(api_call_count=1), turn.answer(), turn.end()], True),
        (lambda turn: [turn.model(api_call_count=2), turn.answer(), turn.end()], False),
        (lambda turn: [turn.model(usage=None), turn.answer(), turn.end()], False),
        (lambda turn: [turn.model(usage={"input_tokens": 0}), turn.answer(), turn.end()], False),
        (lambda turn: [turn.answer(), turn.end()], False),
        (lambda turn: [turn.model(), turn.tool(), turn.answer(), turn.end(completed=False)], False),
        (lambda turn: [turn.model(), turn.end(turn_exit_reason="max_iterations_reached(1/1)")], False),
        (lambda turn: [turn.model(), turn.gone()], False),
    ],
    ids=["retry", "gap", "no usage", "zeros", "no call", "limit on 0.19", "limit", "killed"],
)
def test_a_summary_says_whether_it_has_every_calls_tokens(events, complete):
    turn = Script()
    driver = Driver().send(turn.begin(), *events(turn)).wait(3600)
    assert driver.one()["usage_complete"] is driver.one("summary:session")["usage_complete"] is complete


def test_the_same_call_with_results_that_really_differ_is_no_loop():
    turn = Script()
    results = [json.dumps({"content": f'"dedup": true, "already_read": {n}'}) for n in range(9)]
    assert not Driver().send(turn.begin(), *(turn.tool("read_file", result=each) for each in results)).made


# A turn that 1.1.0 left open after one model call and the same tool call four times.
STORED = (
    "eNqtUr2LE0EUH+EOvyCFIFhcEbDQRuEE/wAbQdDCA+1kmcy+bMbMzgzz3l608rTyQDQWHhZqkWQ3m8TUdrLkAoIHHgg2FoL/g41W"
    "zmYlnlzrNG948+b9Pt572m/D/fmxweUfH/Zr1871ZNjD9QxN4gRkilsyNm8Bd2HAae/K18+0xRjri05YDK0zTamgyK3i1DQu7gsl"
    "045pg54NWsYiyyx3oKlIKXEan39jaxUa2/hYm2yt3SnRaH2MxB3BPwhDxZEOJg6TyDx+bGl6Vd6rUwvqBEiYcY0dcEUKzhkfYhOC"
    "GsdGtC8srrn/tClDX5GRIa7wsY+eML44sep7DoRBKvJEWycFhLuTxadAcKXwSErGKHyYE7hYaq5WpmUiaHKpEgfIRpg0eOT1euEd"
    "Lr2iPfbnpEhgcf5s5xChpRw2qyjsDMquS5AD78V/fxqXtAJhEk2ro4XjZWJZOkAAPT8f/WrdPnWJs8bGk/7x5uv9G+8mX169efDo"
    "592T19/Xt08ffdnrnrl58XvagIjr3RR0COFsaBISJoZiZDbBES+3YliNDLvT0h+powClFrC06W1lW+D5SLXM/vW1m/lV8aNgw0X0"
    "KBXrcj6fzt7q18bIY6jGtZIpY6wvySw4afy+CmU8XDSrZLHfeMdGsQ=="
)


def test_a_turn_that_the_last_release_left_open_goes_on():
    turn, driver = Script(), Driver()
    turn.calls = 5
    driver.states["laptop\ns1"] = zlib.decompress(base64.b64decode(STORED))
    driver.send(turn.tool(), *heard(turn, 2), turn.answer(), turn.end())
    summary = driver.one()
    assert (summary["prompt"], summary["tools"]) == ("Fix the tests", {"terminal": 5})
    assert (summary["tokens"]["total"], summary["usage_complete"], len(summary["steps"])) == (30, True, 7)
    assert driver.one("alert:looping")["count"] == 5


def test_compression_ahead_of_the_turns_first_hook_counts_for_the_turn():
    turn = Script()
    summary = Driver().send(turn.model("post_auxiliary_call", aux_task="compression"), *turn.whole()).one()
    assert (summary["prompt"], summary["model_calls"], summary["tokens"]["total"]) == ("Fix the tests", 2, 30)
