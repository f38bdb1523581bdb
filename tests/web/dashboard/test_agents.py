"""The Agents page, its route and its command."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.agents.driver import Script
from tests.support.events import MARKUP
from tests.web.dashboard.browsing import follow
from tests.web.served import FOR_TENANTS, GUARDED, bearer, entry
from webhookd.clock import iso

PRICES = {"mock-model": {"input": 1000, "output": 0}}
A_DOLLAR = {"prompt_tokens": 1000, "output_tokens": 1}
SECRET = "ghp_" + "a1B2c3D4e5F6" * 3


def post(service, *events):
    assert service.post("/v1/events", json=list(events)).status_code == 202


def asking(turn, prompt, **extra):
    event = turn.prompt()
    event["extra"] |= {"kind": "approval", "prompt": prompt, "expires_at": iso(time.time() + 3000)} | extra
    return event


@pytest.fixture
def phone(receiver):
    return entry(receiver.url, events=["alert:*"])


def test_the_page_appears_with_the_first_turn_and_puts_whoever_waits_first(serve, phone, page):
    service = serve(phone, prices=PRICES, budget={"day": 2})
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(service.url)
    expect(page.get_by_role("link", name="Deliveries", exact=True)).to_be_visible()
    expect(page.get_by_role("link", name="Agents")).to_have_count(0)

    waits, runs = Script("t1", "s1"), Script("t2", "cron_nightly_20260101_030000", "cron")
    post(service, waits.begin(MARKUP + "x" * 500), waits.model(usage=A_DOLLAR))
    post(
        service, runs.begin(), runs.model(usage=A_DOLLAR), runs.model(usage=A_DOLLAR), runs.model(model="new")
    )
    page.reload()
    follow(page, "Agents")
    expect(page.get_by_role("heading", level=1)).to_have_text("2 agents at work")
    post(service, asking(waits, "<b>rm</b> " + "y" * 500, choices=["<i>"]))

    expect(page.get_by_role("heading", level=1)).to_have_text("1 agent needs you")
    first, second = page.locator(".turn").all()
    for words in ("Needs approval", "Times out in", "<b>rm</b>", "$1.00"):
        expect(first).to_contain_text(words)
    expect(second).to_contain_text("at least $2.00")
    expect(page.locator(".periods > div").first).to_contain_text("at least $3.00 over $2 budget")
    expect(page.locator("#by-job li").first).to_contain_text("nightly")
    expect(page.locator(".plot rect.bad")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    page.goto(service.url)
    expect(page.get_by_role("heading", level=1)).not_to_have_text("All is well")
    follow(page, "1 agent needs you")
    expect(page.locator(".turn").first).to_contain_text("Needs approval")


def test_the_route_and_the_command_agree_and_keep_secrets(serve, phone, project):
    service = serve(phone, prices=PRICES, **FOR_TENANTS)
    turn = Script(session="cron_payroll_20260101_030000")
    post(service, turn.begin(f"Use {SECRET}"), turn.model(usage=A_DOLLAR), turn.model(model="private-model"))
    post(service, asking(turn, f"curl -H {SECRET}\x1b[2J", choices=[SECRET]))

    found, printed = service.read("/v1/agents", days=2), project.run("agents").stdout
    assert json.loads(project.run("agents", "--json", "--days", "2").stdout) == found
    assert [day["cost_usd"] for day in found["days"]] == [0, 1] or found["days"][0][
        "cost_usd"
    ] == 1  # midnight
    assert [(each["name"], each["complete"]) for each in found["models"]] == [
        *(("mock-model", True), ("private-model", False))
    ]
    assert "waiting" in printed and "for approval, times out in" in printed and "at least $1.00" in printed
    assert "No price was known for 1 call, to private-model. `prices`" in " ".join(printed.split())
    assert "\x1b" not in printed
    assert SECRET not in printed + json.dumps(found) + service.get("/agents").text
    with closing(sqlite3.connect(service.instance.database.address)) as file:
        stored = repr(
            [file.execute(f"SELECT * FROM webhookd_{t}").fetchall() for t in ("spend", "rule_states")]
        )
    assert "model" in stored and "payroll" not in stored and "private-model" not in stored


def test_who_may_look(serve, phone):
    service = serve(phone, **GUARDED)

    def answers(headers):
        return [
            service.as_stranger("GET", path, headers=headers).status_code
            for path in ("/v1/agents", "/agents")
        ]

    assert answers({}) == [401, 401]
    assert answers(bearer(service.new_token("sender", "ingest"))) == [403, 403]
    assert answers(bearer(service.new_token("viewer", "read"))) == [200, 200]
    for days in ("0", "367", "soon"):
        refused = service.get("/v1/agents", params={"days": days})
        assert refused.status_code == 400 and "days" in refused.json()["error"]


def test_a_tenant_neither_adds_to_it_nor_sees_it(serve_tenants, customer_of, phone):
    service = serve_tenants(phone, prices=PRICES)
    turn = Script()
    assert service.post("/v1/tenants/acme/events", json=[turn.begin(), turn.model()]).status_code == 202
    found = service.read("/v1/agents")
    assert (found["turns"], found["total"]["model_calls"]) == ([], 0)

    post(service, turn.begin(), turn.model())
    customer = customer_of(service)
    assert "Agents" in service.get("/").text and "Agents" not in customer.get("/").text
    assert customer.get("/agents").status_code == 404


def test_a_turn_whose_process_has_died_is_not_running_though_no_worker_has_seen_that(rig, project, phone):
    rig.configure(phone)
    rig.accept([Script("dies", "s1").begin(), Script("elsewhere", "s2").begin()])
    code = "import sys, webhookd.agents.openturns as t; t.OpenTurns(sys.argv[1]).begin('s1', 'dies', '')"
    subprocess.run([sys.executable, "-c", code, rig.instance.config.state_dir], check=True)
    rig.capture(Script("elsewhere", "s2").end())

    assert [each.turn_id for each in rig.agents().turns] == ["elsewhere"]
    assert "no worker is running" in project.run("agents").stderr


def test_doctor_says_why_a_budget_cannot_work(rig, project, phone):
    turn = Script()
    rig.configure(phone | {"events": ["summary:turn"]}, budget={"day": 5})
    rig.accept([turn.begin(), turn.model()])
    said = project.run("doctor").stdout
    assert "no endpoint would be told" in said and "leaves out mock-model" in said

    rig.configure(phone, budget={"day": 5}, prices=PRICES)
    assert "budget" not in project.run("doctor").stdout.replace(str(project.config_path.parent), "")
