"""One real Hermes waking the gateway of another."""

import json
import re

import pytest
from ruamel.yaml import YAML

from tests.hermes.home import WAKE_SECRET
from tests.hermes.model import FINAL_TEXT, answer, call, prompts_of_runs
from tests.hermes.versions import on_both
from tests.support.waiting import eventually
from tests.test_guides import blocks, commands

pytestmark = pytest.mark.slow

DELEGATE = call("delegate_task", goal="look around")
GATEWAY_EVENTS = ["gateway:startup", "session:start", "agent:start", "agent:end"]


@pytest.fixture
def other(make_home, make_receiver, tmp_path):
    return make_home(tmp_path / "other", make_receiver(answer))


def aimed_at(target, event, **keys):
    return {"name": "peer", "url": target.wake_url, "events": [event], "secret": WAKE_SECRET} | keys


def guarded(home):
    return [skip for skip in home.skips() if "loop guard" in skip.reason]


@pytest.mark.parametrize("keys", [{}, {"format": "wake"}], ids=["plain", "wake"])
def test_a_turn_wakes_another_hermes_once_and_the_gateways_events_arrive(home, other, receiver, keys):
    other.configure(
        {"url": receiver.url, "events": GATEWAY_EVENTS, "order": "endpoint"},
        aimed_at(home, "on_session_end", format="wake"),
        **other.gateway_settings("Review {hook_event_name} of {profile}"),
    ).install().start_gateway()
    home.configure(aimed_at(other, "on_session_end", **keys)).install()

    home.turn()

    events = [request.json for request in receiver.wait_for(len(GATEWAY_EVENTS), timeout=90)]
    assert [event["hook_event_name"] for event in events] == GATEWAY_EVENTS
    assert [event.get("woken") for event in events] == [None, True, True, True]
    [delivery] = home.settled()
    assert (delivery.state, delivery.last_status) == ("delivered", 202)
    assert len(guarded(other)) == 1

    home.run("replay", delivery.id, "--yes")
    home.settled()
    assert "duplicate" in home.run("show", delivery.id).stdout
    [prompt] = prompts_of_runs(other.model)
    assert "Review on_session_end of default" in prompt


@on_both
def test_the_guide_has_a_second_profile_review_the_work(make_home, receiver, tmp_path):
    route, tools = blocks("guides/wake.md#Set up the reviewer", "yaml")
    create, run = re.findall(r"(?m)^hermes (.*)", "".join(blocks("guides/wake.md#Set up the reviewer", "sh")))
    (add,) = commands("guides/wake.md#Point the first Hermes at it")
    (add_reviews,) = commands("guides/wake.md#Read the review")
    task = call("write_file", path="notes.txt", content="hello")
    first = make_home(tmp_path / "hermes").configure()
    port = str(first.gateway_port)

    assert first.start_hermes(*create.split()).wait(90) == 0
    reviewer = make_home(first.path / "profiles" / "reviewer")
    first.save(first.load() | YAML(typ="safe").load(route.replace("8644", port)))
    reviewer.save(reviewer.load() | YAML(typ="safe").load(tools))
    first.run(*add, "--yes", "--no-test")
    first.write("config.yaml", first.config_path.read_text().replace(":8644/", f":{port}/"))
    first.run(*(receiver.url if "://" in word else word for word in add_reviews), "--yes", "--no-test")
    first.start_gateway(*run.split())
    first.turn("Only talk.")
    first.turn(task, "-t", "file")

    assert [delivery.last_status for delivery in first.settled()] == [202]
    review = receiver.wait_for(1, timeout=90)[0].json
    assert (review["profile"], review["woken"], review["extra"]["answer"]) == ("reviewer", True, FINAL_TEXT)
    runs = (request.json for request in first.model.requests if b'"tools"' in request.body)
    [woken] = [body for body in runs if "Another agent" in str(body["messages"][-1]["content"])]
    expected = f"in {first.work_dir}.\nIts task was: {task}\nIt answered: {FINAL_TEXT}\n"
    assert expected in woken["messages"][-1]["content"]
    assert {"read_file", "terminal"} <= {tool["function"]["name"] for tool in woken["tools"]}


def test_an_event_that_the_route_does_not_want_is_shown_as_ignored(home, other):
    settings = other.gateway_settings("unused")
    settings["platforms"]["webhook"]["extra"]["routes"]["wake"]["events"] = ["subagent_stop"]
    other.configure(**settings).start_gateway()
    home.configure(aimed_at(other, "on_session_end"))

    home.run("emit", "on_session_end", "--wait")

    [delivery] = home.deliveries()
    assert "ignored" in home.run("show", delivery.id).stdout
    assert prompts_of_runs(other.model) == []


@pytest.mark.parametrize(("event", "prompt"), [("on_session_end", "Go on"), ("subagent_stop", DELEGATE)])
def test_two_gateways_aimed_at_each_other_stop_by_themselves(home, other, event, prompt):
    for this, that in ((home, other), (other, home)):
        settings = this.gateway_settings(f"woken:\n{prompt}", toolsets=["delegation"])
        this.configure(aimed_at(that, event), **settings).install().start_gateway()

    home.turn(prompt, "-t", "delegation")

    # A plain entry is known for a Hermes once it has answered, so each wakes the other once.
    eventually(lambda: guarded(home), 120)
    for each in (home, other):
        assert [(one.state, one.last_status) for one in each.settled()] == [("delivered", 202)]
        assert len([text for text in prompts_of_runs(each.model) if "woken:" in text]) == 1


def test_the_outbox_remembers_a_woken_session_for_shell_hooks_and_chain_lifts_the_guard(home, make_receiver):
    plain, chained = make_receiver(), make_receiver()
    wake = {"events": ["subagent_stop"], "format": "wake", "rate_limit": None}
    entries = [wake | {"url": plain.url}, wake | {"url": chained.url, "chain": True}]
    home.configure(*entries, webhookd={"autostart": False}).install()

    def fire(name, session, **extra):
        event = {"hook_event_name": name, "session_id": session, "extra": extra}
        home.run("hook", input=json.dumps(event))

    fire("on_session_start", "woken", platform="webhook")
    fire("subagent_start", "woken", child_session_id="child")
    home.run("flush")
    fire("subagent_stop", "child")
    fire("subagent_stop", "typed")
    home.run("flush")

    assert [request.json["session_id"] for request in plain.requests] == ["typed"]
    got = {request.json["session_id"]: request.json.get("woken") for request in chained.requests}
    assert got == {"child": True, "typed": None}
