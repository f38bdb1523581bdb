"""The sample configs do what their comments say."""

import re

import pytest

from tests.support.samples import EVENTS_FILE, sample_config, sample_events
from tests.support.waiting import eventually


@pytest.fixture
def use(project, make_receiver):
    """Write a sample config with a strict receiver in place of each port. Returns them by that port."""

    def use(name, secrets=None):
        text = sample_config(name)
        ports = map(int, re.findall(r"(?:localhost|127\.0\.0\.1):(\d+)", text))
        receivers = {port: make_receiver(strict=True, secret=(secrets or {}).get(port)) for port in ports}
        project.write("webhookd.yaml", re.sub(r":(\d{4})/", lambda m: f":{receivers[int(m[1])].port}/", text))
        return receivers

    return use


def got(receiver):
    return sorted((r.json["hook_event_name"], r.json["tool_name"] or "") for r in receiver.accepted)


def samples(*names):
    return sorted(
        (e["hook_event_name"], e["tool_name"] or "") for e in sample_events() if e["hook_event_name"] in names
    )


def test_three_uses(use, project, cli, lines):
    receivers = use("three-uses", {9101: "for-the-ci", 8644: "for-the-reviewer"})
    project.dotenv(CI_WEBHOOK_SECRET="for-the-ci", REVIEWER_SECRET="for-the-reviewer")
    near_misses = ("Terminal", "terminal2", "my_patch", None)
    tools = [{"hook_event_name": "post_tool_call", "tool_name": name} for name in near_misses]
    cli("emit", "--file", lines([*sample_events(), *tools]), "--wait")

    assert got(receivers[9101]) == samples("on_session_end") != []
    assert got(receivers[8644]) == samples("subagent_stop") != []
    wanted = samples("post_tool_call", "on_session_start")
    assert got(receivers[9102]) == [
        pair for pair in wanted if pair[1] in ("", "terminal", "write_file", "patch")
    ]
    assert ("post_tool_call", "terminal") in got(receivers[9102])
    assert [(row["name"], row["timeout"], row["signed"]) for row in cli.json("list")] == [
        ("ci", 10, True),
        ("reviewer", 10, True),
        ("monitoring", 2, False),
    ]


def test_as_people_type_it(use, project, cli):
    receivers = use("as-people-type-it", {9104: "inline-example-secret"})
    said = [cli("emit", "--file", EVENTS_FILE), project.run("run", "--until-idle")]

    assert got(receivers[9103]) == samples(
        "on_session_start", "pre_tool_call", "post_tool_call", "on_session_end"
    )
    assert receivers[9103].requests[0].path == "/api/hermes?token=example-token"
    assert got(receivers[9104]) == samples("on_session_end")
    assert receivers[9105].requests == []
    held = cli.json("deliveries", "--state", "pending")
    assert [row["endpoint"] for row in held] == ["broken"] * len(samples("on_session_end"))
    assert "url is missing" in held[0]["held"]
    assert [row["timeout"] for row in cli.json("list")] == [3, 60, 10, 10]

    doctor = cli("doctor", exits=1)
    for advice in ('did you mean "on_session_start"', "using 60", 'webhookd.yaml:17: endpoint "broken"'):
        assert advice in doctor.stdout
    unnamed = cli.json("deliveries", "--event", "pre_tool_call")[0]["id"]
    said += [doctor, cli("list"), cli("status", "--json", exits=1), cli("show", unnamed, "--json")]
    said += [cli("test", "on_session_end", exits=1)]
    everything = "".join(done.stdout + done.stderr for done in said)
    assert not re.findall("example-token|example-key|example-secret", everything)


def test_saved_as_a_string(use, cli):
    receivers = use("saved-as-a-string")
    cli("emit", "--file", EVENTS_FILE, "--wait")
    assert got(receivers[9106]) == samples("post_llm_call") != []
    assert "warning: webhookd.yaml:3: outbound is a string" in cli("list").stderr


def test_an_unset_secret_holds_deliveries_until_it_is_added_to_dotenv(use, project, cli):
    receiver = use("three-uses", {9101: "for-the-ci"})[9101]
    project.dotenv(REVIEWER_SECRET="for-the-reviewer")
    worker = project.start("run")
    worker.wait_for("worker started")
    assert "CI_WEBHOOK_SECRET is not set" in cli("emit", "on_session_end").stderr
    cli("emit", "on_session_start")
    eventually(lambda: cli.json("deliveries", "--state", "delivered"))
    assert 'endpoint "ci": CI_WEBHOOK_SECRET is not set; add it to .env' in cli("doctor", exits=1).stdout
    assert receiver.requests == []

    project.dotenv(REVIEWER_SECRET="for-the-reviewer", CI_WEBHOOK_SECRET="for-the-ci")
    receiver.wait_for(1, accepted=True)
    assert "error" not in {finding["level"] for finding in cli.json("doctor")["findings"]}
    assert worker.stop() == 0
