"""The recorded sessions, with events dropped, repeated, shuffled and corrupted."""

import random
from collections import Counter

import pytest

from tests.agents.driver import NEWER, OLDER, Driver, recorded
from webhookd import jsontext

SEEDS = range(20)
WEEK = 7 * 86400
JUNK = [
    None,
    True,
    -1,
    0,
    1e308,
    10**30,
    9e9,
    "",
    "12",
    "nan",
    "\0é" * 300,
    [],
    [1, {"text": 2}],
    {},
    {"a": None},
]
JUNK += jsontext.loads(f"[1.2345678901234567891, {'9' * 5000}]")
# Any one of these shows that its turn took place.
TELLING = {"pre_llm_call", "post_api_request", "api_request_error", "post_tool_call", "post_llm_call"}

pytestmark = pytest.mark.parametrize("file", [OLDER, NEWER])


def summaries(driver):
    """By turn, after checking what must hold for any input."""
    assert not driver.wait(WEEK).states
    assert len({event.event_id for event in driver.made}) == len(driver.made)
    made = driver.extras("summary:turn") + driver.extras("summary:subagent")
    for summary in made:
        assert jsontext.loads(jsontext.dumps(summary)) == summary
        assert summary["outcome"] in ("completed", "interrupted", "failed", "abandoned")
        assert summary["duration_s"] >= 0 and summary["waited_s"] >= 0
        spent = sum(step["tokens"]["total"] for step in summary["steps"] if step["tokens"])
        assert summary["tokens"]["total"] == spent
    return made


def test_repeats_change_nothing(file):
    events = recorded(file)
    clean = Driver().send(*events).wait(WEEK).made
    for seed in SEEDS:
        chance = random.Random(seed)
        noisy = []
        for place, event in enumerate(events):
            noisy += [event, *chance.choices(events[max(place - 30, 0) : place + 1], k=chance.randrange(3))]
        assert Driver().send(*noisy, *events).wait(WEEK).made == clean, seed


def test_what_is_left_after_losses_is_counted_exactly(file):
    for seed in SEEDS:
        chance = random.Random(seed)
        events = [event for event in recorded(file) if chance.random() > seed / 25]
        made = {summary["turn_id"]: summary for summary in summaries(Driver().send(*events))}
        counts = Counter((event["extra"].get("turn_id"), event["hook_event_name"]) for event in events)
        assert {turn for turn, name in counts if name in TELLING} <= made.keys(), seed
        for turn, summary in made.items():
            assert summary["tokens"]["total"] == 15 * counts[turn, "post_api_request"], seed
            assert sum(summary["tools"].values()) == counts[turn, "post_tool_call"], seed


def test_any_order_and_delay_gives_each_turn_one_summary(file):
    events = recorded(file)
    turns = Counter({event["extra"]["turn_id"] for event in events if event["hook_event_name"] in TELLING})
    for seed in SEEDS:
        chance = random.Random(seed)
        reach = chance.choice([3, 20, 1000])
        order = sorted(range(len(events)), key=lambda place: place + chance.uniform(0, reach))
        driver = Driver()
        for place in order:
            driver.send(events[place], every=chance.choice([0, 0, 0, 1, 20, 100]))
        assert Counter(summary["turn_id"] for summary in summaries(driver)) == turns, seed


def test_values_of_any_kind_raise_no_error(file):
    def corrupt(values, chance):
        for key, value in values.items():
            if chance.random() < 0.15:
                values[key] = chance.choice(JUNK)
            elif isinstance(value, dict):
                corrupt(value, chance)

    for seed in SEEDS:
        chance = random.Random(seed)
        events = recorded(file)
        for event in events:
            corrupt(event["extra"], chance)
            if chance.random() < 0.1:
                event |= {"tool_name": chance.choice(JUNK), "tool_input": chance.choice(JUNK)}
                event["occurred_at"] = chance.choice([None, 0, 1, 253402214399])
        assert summaries(Driver().send(*events, every=chance.choice([0, 5]))), seed
