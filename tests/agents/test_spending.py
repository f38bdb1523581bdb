"""Budgets, totals and open turns, through a real outbox."""

import random
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.agents.driver import Script
from tests.support.rig import Rig
from tests.support.waiting import eventually
from webhookd import jsontext
from webhookd.clock import iso

DAY = 86400
# A call with `dollars(n)` costs that much on this model.
PRICES = {"mock-model": {"input": 1000, "output": 0}, "small": {"input": 100, "output": 0}}
PHONE = {"url": "http://127.0.0.1:9/", "events": ["on_human_input_request", "alert:*"]}
CRON = "cron_a1b2c3_20260101_030000"


def dollars(amount):
    return {"prompt_tokens": round(amount * 1000), "output_tokens": 1}


def made(rig, name="alert:budget"):
    return [jsontext.loads(rig.show(each.id).payload)["extra"] for each in rig.deliveries(event=name)]


def crossed(rig):
    return [(each["period"], each["limit_usd"], each["spent_usd"]) for each in made(rig)]


def go_to_monday_noon(rig):
    since = (rig.clock.now() - 4.5 * DAY) % (7 * DAY)  # 1970 began on a Thursday.
    rig.advance(7 * DAY - since)


def spend(rig, session, amount):
    turn = Script(f"turn-{session}", session)
    rig.accept([turn.begin(), turn.model(usage=dollars(amount)), turn.answer(), turn.end()])


def test_a_turn_that_crosses_its_budget_alerts_once_while_it_runs_with_restarts_and_two_workers(
    each_rig, receiver
):
    rig, turn = each_rig, Script()
    rig.configure(PHONE | {"url": receiver.url}, prices=PRICES, budget={"turn": 2})
    calls = [turn.model(usage=dollars(0.75)) for _ in range(6)]

    def work_through(events, count):
        rig.start(2)
        for event in events:
            rig.capture(event)
        eventually(lambda: rig.agents().total.model_calls == count, 60)

    work_through([turn.begin(), *calls[:2]], 2)
    rig.stop()
    assert not made(rig)
    work_through(calls[:3], 3)
    alert = receiver.wait_for(1, timeout=60)[0].json
    assert [(each.state, each.cost_usd) for each in rig.agents().turns] == [("running", 2.25)]
    rig.stop()
    work_through([*calls, turn.answer(), turn.end()], 6)
    eventually(lambda: not rig.agents().turns, 60)

    assert (alert["hook_event_name"], alert["session_id"]) == ("alert:budget", "s1")
    assert (alert["extra"]["turn_id"], alert["extra"]["prompt"]) == ("t1", "Fix the tests")
    assert crossed(rig) == [("turn", 2, 2.25)]
    assert rig.agents().total.cost_usd == 4.5


def test_processes_that_take_the_same_calls_at_once_count_each_once_and_alert_once(each_rig, project):
    each_rig.configure(PHONE, prices=PRICES, budget={"day": 5, "week": 7})
    scripts = [Script(f"t{n}", f"s{n}") for n in range(10)]
    events = [each for turn in scripts for each in (turn.begin(), turn.model(usage=dollars(1)))]
    go_to_monday_noon(each_rig)

    def take(seed):
        with Rig(project, **each_rig.settings) as other:
            other.clock = each_rig.clock
            other.open()
            for event in random.Random(seed).sample(events, len(events)):
                other.accept([event])

    each_rig.status()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(take, range(3)))

    assert crossed(each_rig) == [("day", 5, 6), ("week", 7, 8)]
    assert each_rig.agents().today.cost_usd == 10


def test_each_day_and_week_alerts_once_and_again_for_a_raised_budget(each_rig):
    rig = each_rig
    rig.configure(PHONE, prices=PRICES, budget={"day": 0.3, "week": 1})
    go_to_monday_noon(rig)
    for number in range(3):
        spend(rig, f"a{number}", 0.1)
    assert not crossed(rig)  # It is reached, and not crossed.
    spend(rig, "b", 0.1), spend(rig, "c", 0.1)
    rig.configure(PHONE, prices=PRICES, budget={"day": 0.55, "week": 1})
    spend(rig, "d", 0.1)
    rig.advance(6.49 * DAY)  # Sunday, just before midnight
    spend(rig, "e", 0.5)
    rig.advance(0.02 * DAY)
    spend(rig, "f", 0.6)

    assert crossed(rig) == [("day", 0.3, 0.4), ("day", 0.55, 0.6), ("week", 1, 1.1), ("day", 0.55, 0.6)]
    found = rig.agents()
    assert (found.today.cost_usd, found.today.over, found.week.cost_usd, found.week.over) == (
        0.6,
        True,
        0.6,
        False,
    )


def test_an_alert_is_not_used_up_while_nobody_would_get_it(rig):
    rig.configure(PHONE | {"events": ["summary:turn"]}, prices=PRICES, budget={"week": 1})
    go_to_monday_noon(rig)
    spend(rig, "a", 2)
    rig.configure(PHONE, prices=PRICES, budget={"week": 1})
    spend(rig, "b", 2)

    assert crossed(rig) == [("week", 1, 4)]


@pytest.mark.parametrize("order", ["usual", "the start comes late", "the parent has ended"])
def test_subagents_count_for_the_turn_and_the_job_that_started_them(rig, order):
    rig.configure(PHONE, prices=PRICES, budget={"turn": 2})
    parent = Script("top", CRON, "cron")
    child, grandchild = Script("c", "child", "subagent"), Script("g", "grandchild", "subagent")
    rig.accept([parent.begin(), parent.model(usage=dollars(1)), parent.subagent("start", "child")])
    rig.accept([child.begin(), child.model(usage=dollars(0.5))])
    start, work = (
        [child.subagent("start", "grandchild")],
        [grandchild.begin(), grandchild.model(usage=dollars(3))],
    )
    if order == "the parent has ended":
        rig.accept([parent.answer(), parent.end()])
    rig.accept(work + start if order == "the start comes late" else start + work)
    rig.accept([grandchild.model(usage=dollars(3))])

    assert [(each["turn_id"], each["job"], each["spent_usd"]) for each in made(rig)] == [
        ("top", "a1b2c3", 4.5)
    ]
    assert rig.agents().total.cost_usd == 7.5
    if order == "usual":
        assert [(each.name, each.cost_usd) for each in rig.agents().jobs] == [("a1b2c3", 7.5)]
        assert {each.turn_id: each.cost_usd for each in rig.agents().turns} == {"top": 7.5, "c": 0.5, "g": 6}


@pytest.mark.parametrize("gap", ["price", "tokens", "process"])
def test_what_is_not_known_makes_a_total_at_least(rig, gap):
    rig.configure(PHONE, prices=PRICES, budget={"week": 0.5})
    turn = Script()
    lacking = {
        "price": turn.model(model="nobody-knows"),
        "tokens": turn.model(usage=None),
        "process": turn.gone(),
    }
    rig.accept([turn.begin(), lacking[gap]])
    spend(rig, "other", 1)

    total = rig.agents().total
    assert (total.cost_usd, total.complete, total.unpriced_calls) == (1, False, gap == "price")
    assert [each["usage_complete"] for each in made(rig)] == [False]


def test_totals_outlive_the_log_and_ignore_a_repeat_that_comes_days_later(each_rig, receiver):
    rig = each_rig
    rig.configure(
        {"url": receiver.url, "events": ["summary:turn"]}, prices=PRICES, retention={"delivered": "1h"}
    )
    spend(rig, "s", 1)
    for _ in range(2):
        rig.flush()
        rig.advance(1.5 * DAY)
    rig.flush(), rig.prune()
    assert not rig.deliveries()
    spend(rig, "s", 1)

    assert (rig.agents().total.cost_usd, rig.agents(days=1).total.cost_usd) == (1, 0)


def test_an_event_that_is_rolled_back_costs_nothing(rig):
    rig.configure(PHONE, prices=PRICES, budget={"turn": 0, "day": 0})
    rig.status()
    with closing(sqlite3.connect(rig.instance.database.address, isolation_level=None)) as file:
        file.execute("CREATE TRIGGER t BEFORE INSERT ON webhookd_queue BEGIN SELECT RAISE(ABORT, 'no'); END")
        with pytest.raises(Exception, match="no"):
            spend(rig, "s", 1)
        assert rig.agents().total.model_calls == 0
        file.execute("DROP TRIGGER t")
    spend(rig, "s", 1)

    assert sorted(crossed(rig)) == [("day", 0, 1), ("turn", 0, 1)]


def story(chance, number, unpriced):
    """One session's events, with some lost, repeated and overtaken."""
    session = f"cron_job{number % 3}_20260101_{number:06d}" if chance.random() < 0.4 else f"s{number}"
    events = []

    def calls(turn):
        for _ in range(chance.randrange(4)):
            model = chance.choices(["mock-model", "small", "nobody-knows"], [10, 10, unpriced])[0]
            usage = dollars(chance.uniform(0.001, 3)) if chance.random() < 0.97 else None
            yield turn.model(
                chance.choice(["post_api_request"] * 4 + ["post_auxiliary_call"]), usage, model=model
            )

    for count in range(chance.randint(1, 3)):
        turn, child = Script(f"t{number}-{count}", session), Script("c", f"c{number}-{count}", "subagent")
        events += [turn.begin(), *calls(turn)]
        if chance.random() < 0.3:
            events += [turn.subagent("start", child.session), child.begin(), *calls(child), child.answer()]
            events += [child.end(), turn.subagent("stop", child.session, child_status="completed")]
        events += [*calls(turn), *([turn.answer(), turn.end()] if chance.random() < 0.9 else [turn.error()])]
    events = [each | {"source": f"machine{number % 2}"} for each in events if chance.random() < 0.97]
    placed = [(place + chance.uniform(0, 2), each) for place, each in enumerate(events)]
    placed += [(place + chance.uniform(0, 30), each) for place, each in placed if chance.random() < 0.2]
    return sorted(placed, key=lambda pair: pair[0])


@pytest.mark.parametrize("seed", range(3))
def test_the_totals_equal_the_sum_of_the_summaries(each_rig, seed):
    rig, chance = each_rig, random.Random(seed)
    rig.configure(PHONE | {"events": ["summary:*"]}, prices=PRICES)
    placed = sorted(
        (pair for number in range(12) for pair in story(chance, number, seed == 2)), key=lambda pair: pair[0]
    )
    events = [event for _, event in placed]
    while events:
        size = chance.randint(1, 30)
        rig.accept(events[:size])
        events = events[size:]
    for _ in range(2):
        rig.advance(1.1 * DAY)
        rig.act_on_deadlines()

    found, turns = rig.agents(), made(rig, "summary:turn") + made(rig, "summary:subagent")
    # A side call that belongs to no turn is in its session's summary alone.
    beside = [(-1, each) for each in made(rig, "summary:turn")] + [
        (1, each) for each in made(rig, "summary:session")
    ]
    beside += [(-1, each) for each in made(rig, "summary:subagent") if each["root_session_id"]]
    counted = [(1, each) for each in turns] + beside
    assert len(turns) > 12 and not found.turns
    assert found.total.model_calls == sum(sign * each["model_calls"] for sign, each in counted)
    assert found.total.input_tokens == sum(sign * each["tokens"]["input"] for sign, each in counted)
    whole = made(rig, "summary:session") + [each for each in turns if each.get("root_session_id", 1) is None]
    priced = sum(each["cost_usd"] or 0 for each in whole)
    assert bool(found.total.unpriced_calls) == (seed == 2)
    if found.total.unpriced_calls:  # A summary with such a call has no cost at all.
        assert found.total.cost_usd >= priced - 1e-9 and not found.total.complete
    else:
        assert found.total.cost_usd == pytest.approx(priced)
        assert found.total.complete == all(each["usage_complete"] for each in whole)
    tokens = Counter({each.name: each.input_tokens for each in found.models})
    assert found.total.cost_usd == pytest.approx(tokens["mock-model"] / 1000 + tokens["small"] / 10_000)
    for parts in (found.days, found.models, found.jobs, found.machines):
        assert sum(each.cost_usd for each in parts) == pytest.approx(found.total.cost_usd)
        assert sum(each.model_calls for each in parts) == found.total.model_calls


@pytest.mark.parametrize(
    ("events", "followed"),
    [
        (["alert:*"], True),
        (["summary:turn"], True),
        (["*"], True),
        (["pre_llm_call", "post_api_request"], False),
    ],
)
def test_turns_are_followed_wherever_they_come_whole(rig, events, followed):
    rig.configure(PHONE | {"events": events}, prices=PRICES)
    spend(rig, "s", 1)

    assert (rig.agents().following, rig.agents().total.cost_usd) == (followed, followed)


def test_stray_hooks_show_no_turn(rig):
    rig.configure(PHONE | {"events": ["*"]})
    rig.accept([Script().tool()])

    assert not rig.agents().turns


def test_whoever_needs_a_person_comes_first_and_a_wait_ends_with_its_time(each_rig):
    rig = each_rig
    rig.configure(PHONE)
    names = ("silent", "running", "patient", "hurried", "answered", "done")
    turn = {name: Script(name, name) for name in names}

    def ask(name, seconds):
        event = turn[name].prompt(id=name)
        event["extra"] |= {
            "kind": "approval",
            "prompt": "rm -rf x",
            "expires_at": iso(rig.clock.now() + seconds),
        }
        return event

    rig.accept([turn["silent"].begin()])
    rig.advance(601)
    rig.accept([turn[name].begin() for name in names[1:]])
    rig.accept([ask("patient", 3000), ask("hurried", 300), ask("answered", 300), turn["running"].tool()])
    rig.accept([turn["answered"].prompt("resolved", "answered"), turn["done"].answer(), turn["done"].end()])

    listed = [(each.turn_id, each.state) for each in rig.agents().turns]
    assert listed[:3] == [("hurried", "waiting"), ("patient", "waiting"), ("silent", "stalled")]
    assert sorted(listed[3:]) == [("answered", "running"), ("running", "running")]
    assert [(each.kind, each.prompt) for each in rig.agents().turns[0].waiting_for] == [
        ("approval", "rm -rf x")
    ]
    rig.advance(1000)
    assert [each.turn_id for each in rig.agents().turns if each.state != "stalled"] == ["patient"]
