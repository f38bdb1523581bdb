"""What a chat message says about summaries and alerts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.agents.driver import NEWER, derived_from
from tests.support.events import event, json_values
from webhookd.agents.sentences import SENTENCES
from webhookd.formats.chat.digest import digest
from webhookd.formats.chat.sentences import describe
from webhookd.formats.facts import Facts

BUDGET = ("period", "limit_usd", "spent_usd")
TURN = {
    "outcome": "completed",
    "prompt": "Fix the\nfailing tests",
    "answer": "Both tests pass now.\n\n" + "More. " * 200,
    "model": "claude-sonnet-4-5",
    "duration_s": 192.4,
    "waited_s": 45.0,
    "tokens": {"total": 184_220},
    "cost_usd": 0.4163,
    "tools": {"patch": 2, "terminal": 9, "read_file": 5, "todo": 1},
    "tool_failures": 2,
    "subagents": 1,
}


def said(data):
    """The headline and the details, without the machine and the footer."""
    title, text = describe(Facts(data | {"occurred_at": "2026-01-01T12:00:00Z", "profile": ""}))
    return [title, *text.splitlines()[:-1]]


def test_a_turn_says_its_outcome_answer_time_tools_and_cost():
    title, answer, *rest = said(event("summary:turn", TURN))
    assert title == "Turn finished in 3m"
    assert answer.startswith("Both tests pass now. More.") and answer.endswith("…") and len(answer) == 300
    assert rest == [
        "Asked: Fix the failing tests",
        "Tools: terminal 9, read_file 5, patch 2, … (2 failed) · 1 subagent · 45s waiting for you",
        "184,220 tokens · about $0.42 · claude-sonnet-4-5",
    ]


@pytest.mark.parametrize(
    ("name", "extra", "lines"),
    [
        ("summary:turn", {}, ["Turn ended"]),
        ("summary:turn", {"outcome": "interrupted", "duration_s": 3.06}, ["Turn interrupted after 3.1s"]),
        ("summary:turn", {"outcome": "abandoned", "cost_usd": 0.0004}, ["Turn abandoned", "under $0.01"]),
        (
            "summary:turn",
            {"tokens": {"total": 15}, "cost_usd": 0.419, "usage_complete": False},
            ["Turn ended", "at least 15 tokens · at least $0.41"],
        ),
        (
            "summary:turn",
            {"tokens": {"total": 15}, "cost_usd": 0.004, "usage_complete": False},
            ["Turn ended", "at least 15 tokens"],
        ),
        ("summary:subagent", {"outcome": "failed", "error": "HTTP 400"}, ["Subagent failed", "HTTP 400"]),
        (
            "summary:session",
            {"turns": 3, "duration_s": 900, "outcome": "failed", "answer": "Done."},
            ["Session summary: 3 turns in 15m", "Last turn: failed", "Last answer: Done."],
        ),
        (
            "alert:stalled",
            {"silent_s": 600.2, "prompt": "Deploy", "last_step": "terminal"},
            ["Turn stalled: silent for 10m", "Asked: Deploy", "Last finished step: terminal"],
        ),
        ("alert:looping", {"platform": "subagent"}, ["Subagent is looping"]),
        (
            "alert:budget",
            {"period": "turn", "limit_usd": 2, "spent_usd": 2.256, "prompt": "Deploy"},
            ["Turn is over its $2.00 budget", "About $2.26 so far. Nothing was stopped.", "Asked: Deploy"],
        ),
        (
            "alert:budget",
            {"period": "day", "limit_usd": 20, "spent_usd": 20.259, "usage_complete": False, "job": "audit"},
            [
                "Over the $20.00 budget for the day",
                "At least $20.25 so far. Nothing was stopped.",
                "Job: audit",
            ],
        ),
        ("summary:turn", {"job": "audit", "outcome": "failed"}, ['Job "audit" failed']),
        ("alert:looping", {"platform": "subagent", "job": "audit"}, ['Subagent of job "audit" is looping']),
        (
            "alert:job_failed",
            {"job": "audit", "error": "Traceback" + "." * 900 + "disk full"},
            ['Job "audit" failed', "Traceback" + "." * 141 + "…" + "." * 141 + "disk full"],
        ),
        (
            "alert:job_missed",
            {"reason": "late", "job": "audit", "due_at": "2026-01-01T03:00:00Z"},
            ['Job "audit" did not run', "It was due at 2026-01-01 03:00 UTC."],
        ),
        (
            "alert:job_missed",
            {"reason": "scheduler_stopped", "jobs": 2, "job": "audit", "due_at": "2026-01-01T03:00:00Z"},
            [
                "The cron scheduler is not running",
                "2 jobs will not run until it is started.",
                'Next: "audit", due at 2026-01-01 03:00 UTC',
            ],
        ),
    ],
)
def test_a_sentence_says_only_what_the_body_shows(name, extra, lines):
    assert said(event(name, extra)) == lines


def test_the_recorded_loop_names_its_command():
    (alert,) = (data for data in derived_from(NEWER) if data["hook_event_name"] == "alert:looping")
    assert said(alert) == [
        "Turn is looping: terminal 5 times in a row",
        "ls /nonexistent",
        "It fails the same way each time.",
        "Asked: LOOP 12",
    ]


@given(
    st.sampled_from(sorted(SENTENCES)),
    st.dictionaries(
        st.sampled_from([*TURN, "turns", "silent_s", "count", "input", "error", "due_at", *BUDGET]),
        json_values(),
    ),
)
def test_values_of_any_kind_make_a_sentence(name, extra):
    assert said(event(name, extra))[0].startswith(("Turn", "Subagent", "Session", "Over the", "A cron job"))


@pytest.mark.parametrize(
    ("other", "line"),
    [
        ({"cost_usd": 1}, "20 tokens, about $2.00"),
        ({"cost_usd": None}, "20 tokens, at least $1.00"),
        ({"cost_usd": 1, "usage_complete": False}, "at least 20 tokens, at least $2.00"),
    ],
)
def test_a_digest_says_when_its_sums_lack_something(other, line):
    turns = [event("summary:turn", {"tokens": {"total": 10}} | extra) for extra in ({"cost_usd": 1}, other)]
    facts = [Facts(turn | {"occurred_at": "2026-01-01T12:00:00Z", "failed": False}) for turn in turns]
    assert line in digest(facts, None)[1].splitlines()


def test_a_digest_names_the_jobs_of_its_turns():
    turns = [event("summary:turn", {"job": job}) for job in ("audit", "news", "news", None)]
    facts = [Facts(turn | {"occurred_at": "2026-01-01T12:00:00Z", "failed": False}) for turn in turns]
    assert "4 turns: 2 news, 1 audit" in digest(facts, None)[1].splitlines()
