"""Each guide's commands and configs, read from the page and sent through, with only the address changed."""

import hashlib
import hmac
import json
import os
import re
import shlex
import subprocess
import sys
import time
from functools import reduce
from operator import getitem
from pathlib import Path
from string import Template

import httpx
import pytest
from dotenv import dotenv_values
from ruamel.yaml import YAML

from tests.agents.driver import NEWER, Script, recorded
from tests.formats import services
from tests.support.events import accepted, event, prompt, request_for
from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.samples import new_secret, sample_event, sample_events
from tests.support.servers import ntfy_messages, ntfy_server, serving
from tests.support.waiting import eventually

DOCS = Path(__file__).parents[1] / "docs"
SECRET = new_secret()
TURNS = 3  # in the samples, beside one of a subagent
OUTCOMES = ["completed"] * TURNS + ["failed"]


def blocks(place, language):
    """The code in a section, which is named as in `guides/ci.md#GitLab`."""
    page, heading = place.split("#")
    section = (DOCS / page).read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.M | re.S)


def commands(place, **variables):
    """The arguments of each `webhookd` command in a section, as a shell would give them."""
    lines = Template("".join(blocks(place, "sh"))).safe_substitute(variables).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("webhookd ")]


@pytest.fixture
def aim(rig, project):
    """Point the config's endpoints at `origin`."""
    rig.configure()

    def aim(origin):
        for path in (project.config_path, project.path / ".env"):
            if path.exists():
                project.write(path.name, re.sub(r"https?://[^/]+", origin, path.read_text()))
        rig.instance.refresh()
        assert rig.instance.config.endpoints and not rig.instance.config.problems

    return aim


@pytest.fixture
def follow(project, aim):
    """Run a section's `webhookd add` commands. They send no test, since they name hosts that are not ours."""
    project.write("webhookd.yaml", "webhookd: {source: laptop}\n")

    def follow(place, origin, *, only=None, **variables):
        for arguments in commands(place, **variables):
            if arguments[0] == "add" and only in (None, arguments[1]):
                project.run(*arguments, "--no-test")
        aim(origin)

    return follow


def send_samples(rig):
    rig.instance.accept(list(map(accepted, sample_events())))
    rig.drain()
    assert set(rig.states()) == {"delivered"}


def send_turns(rig):
    """The samples, whose last turn fails, and a turn that Ctrl-C ends on Hermes 0.19.0."""
    stopped = Script()
    rig.instance.accept(list(map(accepted, [stopped.begin(), stopped.end(completed=True, interrupted=True)])))
    send_samples(rig)
    rig.advance(11)
    rig.drain()
    assert set(rig.states()) == {"delivered"}


def outcomes(receiver):
    return sorted(request.json["extra"]["outcome"] for request in receiver.accepted)


def test_github_actions(rig, follow, make_receiver, tmp_path):
    github = make_receiver(services.github)
    place = "guides/ci.md#GitHub Actions"
    follow(place, github.origin, GITHUB_TOKEN=SECRET)
    send_turns(rig)

    workflow = YAML(typ="safe").load(blocks(place, "yaml")[0])
    types = workflow["on"]["repository_dispatch"]["types"]
    assert [request.json["event_type"] for request in github.accepted] == types * len(OUTCOMES)
    job, page = workflow["jobs"]["check"], tmp_path / "summary.md"
    script = "\n".join(step["run"] for step in job["steps"][:2])
    exits = []
    for request in github.accepted:
        environment = {"GITHUB_STEP_SUMMARY": str(page)}
        for name, expression in job["env"].items():
            path = re.fullmatch(r"\$\{\{ github\.event\.(\S+) \}\}", expression)[1]
            environment[name] = reduce(getitem, path.split("."), request.json) or ""
        exits.append(subprocess.run(["sh", "-ec", script], env=environment).returncode)
    assert exits == [0, 0, 0, 1]
    assert page.read_text().count("The turn is completed.\n\nAll done.\n") == TURNS
    assert "The turn is failed.\n\nError code: 400" in page.read_text()


def test_gitlab(rig, follow, make_receiver):
    path = "/api/v4/projects/1234/ref/main/trigger/pipeline?token=trigger-words"
    gitlab = make_receiver(lambda request: 201 if request.path == path else 404)
    follow("guides/ci.md#GitLab", gitlab.origin, TRIGGER_TOKEN="trigger-words")
    send_turns(rig)
    assert outcomes(gitlab) == OUTCOMES


def test_jenkins(rig, follow, project, make_receiver):
    def plugin(request):
        secret = dotenv_values(project.path / ".env")["OUTBOUND_JENKINS_SECRET"]
        signature = "sha256=" + hmac.new(secret.encode(), request.body, hashlib.sha256).hexdigest()
        if request.headers.get("x-hub-signature-256") != signature:
            return 403
        known = request.headers["authorization"] == "Bearer job-words"
        return 200 if known and request.path == "/generic-webhook-trigger/invoke" else 404

    jenkins = make_receiver(plugin)
    follow("guides/ci.md#Jenkins", jenkins.origin, JOB_TOKEN="job-words")
    send_turns(rig)
    assert outcomes(jenkins) == OUTCOMES


def test_hermes_inside_a_ci_job(aim, project, make_receiver):
    results = make_receiver(strict=True, secret=SECRET)
    results.script(503)
    place = "guides/ci.md#Hermes inside a CI job"
    project.write("webhookd.yaml", blocks(place, "yaml")[0])
    project.dotenv(RESULTS_SECRET=SECRET)
    aim(results.origin)
    flush = commands(place)[-1]
    project.run(*flush, exits=1)

    project.run("hook", "--config", project.config_path, input=json.dumps(sample_event("api_request_error")))
    project.run(*flush)
    assert outcomes(results) == ["failed"]


def test_traces_and_token_counts(rig, follow, make_receiver):
    both = make_receiver(lambda request: 200 if request.path == "/v1/traces" else services.loki(request))
    place = "guides/dashboards.md#Tokens and cost in Grafana"
    follow("guides/dashboards.md#Traces in Phoenix", both.origin)
    follow(place, both.origin)
    rig.instance.accept(list(map(accepted, recorded(NEWER))))
    rig.drain()

    traces = [request.body for request in both.accepted if request.path == "/v1/traces"]
    assert len(traces) == 12 and any(b"FINAL: fixed 2 tests." in body for body in traces)
    streams = [request.json["streams"][0] for request in both.accepted if request.path != "/v1/traces"]
    (query,) = blocks(place, "text")
    selector = re.findall(r'(\w+)=~?"([^"]+)"', query)
    assert selector and all(
        re.fullmatch(wanted, s["stream"][name]) for name, wanted in selector for s in streams
    )
    path = re.search(r"unwrap (\w+)", query)[1].split("_")
    calls = [each for each in recorded(NEWER) if each["hook_event_name"] == "post_api_request"]
    spent = sum(each["extra"]["usage"]["total_tokens"] for each in calls)
    assert sum(reduce(getitem, path, json.loads(stream["values"][0][1])) for stream in streams) == spent


def test_a_phone_alert_for_unanswered_prompts(rig, follow, tmp_path):
    answered = event("on_human_input_resolved", {"request_id": "r2", "outcome": "once"})
    with ntfy_server(tmp_path) as ntfy:
        follow("guides/phone.md#Add your phone", ntfy.origin)
        events = [prompt("rm -rf build"), prompt("ls", request_id="r2"), answered]
        rig.instance.accept(list(map(accepted, events)))
        rig.advance(31)
        rig.drain()
        (alert,) = ntfy_messages(ntfy, "a-long-random-topic")
    assert alert["title"] == "Waiting for approval · laptop (work)"
    assert alert["message"].startswith("rm -rf build")


def test_of_short_turns_a_phone_hears_only_the_one_that_failed(rig, follow, receiver):
    follow("guides/phone.md#Hear when a long turn ends", receiver.origin)
    rig.instance.accept(list(map(accepted, sample_events())))
    rig.advance(11)
    rig.drain()
    assert [request.json["title"].split()[:2] for request in receiver.accepted] == [["Turn", "failed"]]


def test_a_fleets_subagent_completions(rig, follow, make_receiver):
    slack = make_receiver(services.slack)
    follow("guides/phone.md#Use a chat channel instead", slack.origin, only="fleet")
    rig.instance.accept([accepted(sample_event("subagent_stop") | {"extra": {"child_summary": None}})])
    send_samples(rig)
    assert slack.accepted[1].json["text"] == "*laptop* (default): subagent completed. All done."


def test_a_channel_is_told_of_a_failed_delivery(rig, follow, project, make_receiver):
    both = make_receiver(lambda request: 400 if request.path == "/hook" else services.slack(request))
    project.run("add", "ci", both.url, "--no-test")
    follow("guides/production.md#Be told when something is wrong", both.origin)
    rig.emit()
    rig.start()
    (told,) = eventually(lambda: both.accepted)
    assert "ci" in told.json["text"] and "400" in told.json["text"]


def test_tool_activity_in_grafana(rig, follow, make_receiver):
    both = make_receiver(
        lambda request: 200 if request.path == "/api/annotations" else services.loki(request)
    )
    place = "guides/dashboards.md#Tool activity in Grafana"
    follow(place, both.origin, GRAFANA_TOKEN=SECRET)
    send_samples(rig)

    streams = [stream for request in both.accepted for stream in request.json.get("streams", [])]
    lines = [json.loads(stream["values"][0][1]) for stream in streams]
    assert sorted(line["tool_name"] for line in lines) == ["delegate_task", "terminal", "terminal"]
    assert all(line["extra"].keys() == {"status", "duration_ms"} for line in lines)
    selector = re.findall(r'(\w+)="(\w+)"', blocks(place, "text")[0])
    assert selector and set(selector) <= streams[0]["stream"].items()

    (note,) = (request.json for request in both.accepted if request.path == "/api/annotations")
    assert note["text"] == "mock-model failed on laptop"
    assert note["time"] == pytest.approx(time.time() * 1000, abs=600_000)


@pytest.mark.parametrize(
    ("heading", "language", "name"),
    [("In Python", "python", "receiver.py"), ("In Node", "js", "receiver.mjs")],
)
def test_a_receiver_takes_each_genuine_delivery_once(rig, follow, project, heading, language, name):
    port = free_port()
    program = sys.executable if language == "python" else need("node")
    source = project.write(
        name, blocks(f"guides/receiver.md#{heading}", language)[0].replace("8700", str(port))
    )
    environment = os.environ | {"WEBHOOK_SECRET": SECRET}
    with serving([program, source], port, project.path / "receiver.log", env=environment) as server:
        place = "guides/receiver.md#Send it an event"
        follow(place, server.origin, WEBHOOK_SECRET=SECRET)

        def post(session, age=0, change=b""):
            out = rig.instance.config.endpoints["mine"]
            request = request_for(out, event(session_id=session), time.time() - age)
            body = request.body.replace(b"work", change or b"work")
            return httpx.post(request.url, content=body, headers=request.headers).status_code

        assert [post("stale", age=600), post("forged", change=b"play")] == [401, 401]
        assert httpx.post(server.origin, content=b"{}").status_code == 401
        assert [post("first"), post("repeat")] == [204, 204]
        project.run(*commands(place)[1])
        server.wait_for("order.paid customer-7")
        assert re.findall(r"^on_session_end (.*)", server.output, re.M) == ["first"]


def test_the_body_in_the_wire_reference_is_what_is_sent(endpoint):
    shown = json.loads(blocks("wire-format.md#Body", "json")[0])
    assert request_for(endpoint(), shown).body == json.dumps(shown).encode()
