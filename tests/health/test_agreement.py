"""`status`, `doctor`, the dashboard, the metrics, the alert rules and our own events give one verdict."""

import asyncio
import html
import json
import re
import subprocess
from typing import get_args

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.conftest import cli  # noqa: F401
from tests.health.states import STATES, Scene
from tests.support.programs import ROOT, need
from webhookd.health.judge import Condition
from webhookd.operations import log
from webhookd.web.app import build_app
from webhookd.worker.chores import announce

HEADINGS = {"ok": ("All is well", "Ready for the"), "warning": "Running, with", "error": "Needs attention"}
SEVERITIES = {"error": "critical", "warning": "warning"}


def worst(levels):
    return next((level for level in ("error", "warning") if level in levels), "ok")


def fetch(instance, path):
    async def get():
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(build_app(instance, "127.0.0.1", own_token="t")),
            headers={"Authorization": "Bearer t"},
        ) as client:
            return (await client.get(f"http://127.0.0.1{path}")).raise_for_status().text

    return asyncio.run(get())


def assert_rules_raise(samples, findings, folder):
    """The shipped rules, run by promtool on these metrics, raise one alert for each kind of finding."""

    def labels(pairs):
        return "{" + ",".join(f"{name}={json.dumps(value)}" for name, value in pairs.items() if value) + "}"

    raised = {
        labels({"severity": SEVERITIES[each["level"]], "kind": each["kind"], "endpoint": each["endpoint"]})
        for each in findings
    }
    query = {
        "expr": "count by (severity, kind, endpoint) (ALERTS{alertstate='firing'})",
        "eval_time": "16m",
        "exp_samples": [{"labels": each, "value": 1} for each in raised],
    }
    # Errors must not wait for long.
    soon = query | {
        "eval_time": "1m",
        "exp_samples": [each for each in query["exp_samples"] if "critical" in each["labels"]],
    }
    series = [{"series": each.name + labels(each.labels), "values": f"{each.value}x20"} for each in samples]
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [soon, query]}
    rules = str(ROOT / "docker/prometheus/rules.yaml")
    (folder / "rules-test.yaml").write_text(json.dumps({"rule_files": [rules], "tests": [case]}))
    done = subprocess.run(
        [need("promtool"), "test", "rules", folder / "rules-test.yaml"], capture_output=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


@pytest.fixture
def scene(each_rig, make_receiver, monkeypatch):
    need("promtool")
    monkeypatch.setattr("webhookd.instance.Clock", lambda: each_rig.clock)  # for the commands
    scene = Scene(each_rig, make_receiver(), make_receiver())
    yield scene
    scene.answer.set()


def test_the_walk_reaches_every_state():
    assert {state.health for state in STATES.values()} == set(get_args(Condition))
    assert {state.delivery for state in STATES.values()} == {None, *log.STATES}


@pytest.mark.parametrize("name", STATES)
def test_all_six_views_agree(scene, cli, tmp_path, name):  # noqa: F811
    state, rig = STATES[name], scene.rig
    state.reach(scene)
    if name != "with_no_worker":
        announce.check(rig.instance)
        if not rig.workers:
            scene.work()
    red = state.level == "error"
    assert scene.row().health == state.health
    assert next(iter(rig.states(endpoint="ci")), None) == state.delivery

    for command in ("doctor", "status"):
        report = cli.json(command, exits=int(red))
        assert (report["healthy"], worst({each["level"] for each in report["findings"]})) == (
            not red,
            state.level,
        )
        assert (state.says or "") in " ".join(each["message"] for each in report["findings"])

    page = html.unescape(fetch(rig.instance, "/"))
    assert re.search("<h1[^>]*>(.*)</h1>", page)[1].startswith(HEADINGS[state.level])
    assert (state.says or "") in page

    families = text_string_to_metric_families(fetch(rig.instance, "/metrics"))
    samples = [sample for family in families if family.type == "gauge" for sample in family.samples]
    assert [each.value for each in samples if each.name == "webhookd_healthy"] == [not red]
    assert (
        worst({each.labels["level"] for each in samples if each.name == "webhookd_findings"}) == state.level
    )

    assert_rules_raise(samples, report["findings"], tmp_path)

    # A full outbox prunes what has been delivered, so the log alone may no longer show it.
    logged = {each.id: each.event for each in rig.deliveries(endpoint="alerts")}
    arrived = {each.json["delivery_id"]: each.json["hook_event_name"] for each in scene.alerts.requests}
    assert [event.removeprefix("webhookd:") for event in (arrived | logged).values()] == state.told
