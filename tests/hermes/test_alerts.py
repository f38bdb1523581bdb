"""`unanswered_after`, from a prompt in the real Hermes to the receiver."""

import json
import time

import pytest

from tests.hermes.home import WAKE_SECRET
from tests.hermes.model import FINAL_TEXT, call, calling, prompts_of_runs, scripted
from tests.hermes.versions import FORK, on_both, on_the_fork
from tests.support.waiting import eventually
from webhookd.clock import parse_iso
from webhookd.event import to_event
from webhookd.instance import Instance

ASK = call("clarify", question="Which colour?")


@pytest.fixture
def home(make_home, tmp_path):
    """Under pytest, the fork stores sessions only in a home other than `~/.hermes`."""
    return make_home(tmp_path / "hermes")


def alerting(home, receiver, after, **top):
    entry = {"name": "phone", "url": receiver.url, "events": ["on_human_input_request"]}
    return home.configure(entry | {"unanswered_after": after}, **top).install()


def asking_gateway(home, receiver, after, **top):
    """A gateway whose agent has been told to ask a question that nobody can see."""
    gateway = alerting(home, receiver, after, **home.gateway_settings(ASK), **top).start_gateway()
    home.wake()
    return gateway


def states(deliveries):
    return [delivery.state for delivery in deliveries]


@pytest.mark.slow
def test_an_answered_clarify_and_an_answered_approval_make_no_alert(home, receiver):
    printed = alerting(home, receiver, "1h", approvals={"mode": "manual"}).script(
        f"""
        from run_agent import AIAgent
        from tools.approval import check_all_command_guards

        agent = AIAgent(
            base_url="{home.model.origin}/v1", api_key="none", model="mock-model", quiet_mode=True,
            enabled_toolsets=["clarify"], clarify_callback=lambda question, choices: "ultramarine",
        )
        print(agent.chat({ASK!r}))
        check_all_command_guards("rm -rf ./never-run", "local", approval_callback=lambda *_, **__: "once")
        """,
        env={"HERMES_INTERACTIVE": "1"},
    )

    assert FINAL_TEXT in printed
    assert b"ultramarine" in home.model.requests[-1].body
    assert states(home.settled()) == ["cancelled"] * 2
    assert receiver.requests == []


@pytest.mark.slow
def test_an_unanswered_clarify_makes_one_alert_with_no_daemon_and_no_further_event(home, receiver):
    asking_gateway(home, receiver, "3s")

    [alert] = receiver.wait_for(1, timeout=90)

    extra = alert.json["extra"]
    assert (extra["kind"], extra["prompt"], "outcome" in extra) == ("clarify", "Which colour?", False)
    assert alert.at - parse_iso(alert.json["occurred_at"]) >= 3
    assert (states(home.settled()), len(receiver.requests)) == (["delivered"], 1)


@pytest.mark.slow
def test_an_alert_outlives_agent_and_worker_and_goes_when_hermes_next_starts(home, receiver):
    receiver.down()  # so that it cannot arrive before the kill, however slow the machine
    gateway = asking_gateway(home, receiver, "5s")
    eventually(lambda: states(home.deliveries()) == ["pending"], 90)
    gateway.kill()
    gateway.wait()
    home.kill_worker()
    receiver.up()

    home.script("")

    [alert] = receiver.wait_for(1, timeout=90)
    assert alert.json["extra"]["prompt"] == "Which colour?"
    assert (states(home.settled()), len(receiver.requests)) == (["delivered"], 1)


@pytest.mark.slow
def test_a_clarify_that_times_out_alerts_at_once(home, receiver):
    asking_gateway(home, receiver, "1h", agent={"clarify_timeout": 1})

    [alert] = receiver.wait_for(1, timeout=90)

    assert alert.json["extra"]["outcome"] == "timed_out"
    assert (states(home.settled()), len(receiver.requests)) == (["delivered"], 1)


@pytest.mark.slow
def test_a_smart_approval_makes_no_alert(home, receiver):
    entry = {"url": receiver.url, "events": ["on_human_input_request", "post_approval_response"]}
    printed = (
        home.configure(entry, approvals={"mode": "smart"})
        .install()
        .script(
            """
        import json
        from tools.approval import check_all_command_guards
        print(json.dumps(check_all_command_guards("rm -rf ./never-run", "local")))
        """,
            env={"HERMES_INTERACTIVE": "1"},
        )
    )

    assert json.loads(printed)["smart_approved"]
    assert [delivery.event for delivery in home.settled()] == ["post_approval_response"]
    assert [request.json["extra"]["surface"] for request in receiver.requests] == ["smart"]


@pytest.mark.parametrize("order", [1, -1], ids=["request first", "resolution first"])
def test_a_prompt_answered_while_no_worker_ran_makes_no_alert_although_its_time_is_up(home, receiver, order):
    alerting(home, receiver, "1m", webhookd={"autostart": False})
    extras = {"request": {}, "resolved": {"outcome": "provided"}}
    pair = [
        {"hook_event_name": f"on_human_input_{name}", "extra": {"kind": "sudo", "request_id": "r"} | extra}
        for name, extra in extras.items()
    ]
    first, second = (event | {"occurred_at": time.time() - 3600} for event in pair[::order])
    with Instance.open(home.config_path) as instance:
        instance.accept([to_event(first, via="plugin")])
    home.capture(second, via="plugin")

    home.run("run", "--until-idle")

    assert (states(home.deliveries()), receiver.requests) == (["cancelled"], [])


def prompted(home, receiver, prompt, **top):
    """The alert for the prompt that a gateway's agent is left waiting at."""
    settings = home.gateway_settings(prompt, toolsets=["clarify", "terminal"])
    alerting(home, receiver, "1s", **settings, **top).start_gateway()
    home.wake()
    return receiver.wait_for(1, timeout=90)[0].json


def time_left(alert):
    return parse_iso(alert["extra"]["expires_at"]) - parse_iso(alert["occurred_at"])


@pytest.mark.slow
@on_both
def test_a_question_comes_with_its_choices_and_its_deadline(home, receiver):
    question = {"question": "Which colour?", "choices": ["Red", "Blue"]}
    asking = {"questions": [question]} if home.version == FORK else question
    home.model.default = scripted((calling("clarify", json.dumps(asking)), "tool_calls"))

    alert = prompted(home, receiver, "Go", agent={"clarify_timeout": 700})

    assert (alert["extra"]["choices"], alert["extra"]["timeout_s"]) == (["Red", "Blue"], 700)
    assert 670 < time_left(alert) <= 700


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("surface", ["gateway", "cli"])
def test_an_approval_comes_with_its_reason_its_folder_and_its_deadline(home, receiver, surface):
    (folder := home.work_dir / "shop").mkdir()
    remove = {"command": "rm -rf ./never-run"} | ({"workdir": str(folder)} if surface == "gateway" else {})
    steps = [{"command": f"cd {folder}" if surface == "cli" else "true"}, remove]
    home.model.default = scripted(*((calling("terminal", json.dumps(step)), "tool_calls") for step in steps))
    alerting(home, receiver, "1s", approvals={"mode": "manual", "timeout": 500})

    home.start_python(WAITING_FOR_APPROVAL, f"{home.model.origin}/v1", surface)

    alert = receiver.wait_for(1, timeout=90)[0].json
    assert "delete" in alert["extra"]["description"]
    assert (alert["cwd"], alert["extra"]["timeout_s"]) == (str(folder), 500)
    assert 470 < time_left(alert) <= 500


WAITING_FOR_APPROVAL = """
import os, sys, time
from run_agent import AIAgent
from tools import approval, terminal_tool

if sys.argv[2] == "cli":
    os.environ["HERMES_INTERACTIVE"] = "1"
    terminal_tool.set_approval_callback(lambda *_, **__: time.sleep(120))
else:
    os.environ |= {"HERMES_GATEWAY_SESSION": "1", "HERMES_SESSION_KEY": "chat"}
    approval.register_gateway_notify("chat", lambda asked: None)
options = {"api_key": "none", "model": "mock-model", "quiet_mode": True, "enabled_toolsets": ["terminal"]}
AIAgent(base_url=sys.argv[1], **options).chat("Go")
"""


@pytest.mark.slow
@on_the_fork
def test_a_sudo_prompt_that_nobody_saw_has_timed_out_although_hermes_calls_it_skipped(home, receiver):
    alerting(home, receiver, "1h", webhookd={"autostart": False}).script("""
        import time
        from tools.terminal_tool import set_sudo_password_callback
        from tools.terminal_tool_sudo import _prompt_for_sudo_password

        def nobody_comes():
            time.monotonic = lambda real=time.monotonic: real() + 45

        for person in (lambda: "", nobody_comes):
            set_sudo_password_callback(person)
            _prompt_for_sudo_password(command="sudo true")
    """)

    assert [event["extra"].get("outcome") for event in home.spooled()] == [None, "skipped", None, "timeout"]


@pytest.mark.slow
@on_the_fork
def test_two_cron_jobs_that_wake_each_other_stop_by_themselves(home):
    """The fork allows a user one gateway, so both routes are its own, and each run would wake both."""
    jobs = {"write": "summary:turn", "review": "on_session_start"}
    settings = home.gateway_settings("unused")
    routes = {job: {"secret": WAKE_SECRET, "prompt": "Go on", "cron_job": job} for job in jobs}
    settings["platforms"]["webhook"]["extra"]["routes"] = routes
    wake = {"secret": WAKE_SECRET, "format": "wake"}
    url = home.wake_url.removesuffix("wake")
    entries = [wake | {"name": job, "url": url + job, "events": [event]} for job, event in jobs.items()]
    home.configure(*entries, **settings).install()
    create = "from cron.jobs import create_job\n"
    home.script(create + f"for job in {list(jobs)}: create_job('Work', 'every 24h', name=job)")
    home.start_gateway()

    run = "import run_agent; from cron.scheduler import run_job; run_job(create_job('Begin', 'every 24h'))"
    scheduled = home.start_python(create + run)
    assert scheduled.wait(120) == 0, scheduled.output

    eventually(lambda: len(home.skips()) == 4 or len(home.deliveries()) > 2, 180)
    assert [(each.state, each.last_status) for each in home.settled()] == [("delivered", 202)] * 2
    assert ["loop guard" in skip.reason for skip in home.skips()] == [True] * 4
    assert len(prompts_of_runs(home.model)) == 3
