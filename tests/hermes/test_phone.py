"""From `webhookd add` in a fresh Hermes home to alerts on a real ntfy."""

import pytest

from tests.hermes.model import call
from tests.hermes.versions import FORK, on_both
from tests.support.servers import ntfy_messages, ntfy_server
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, on_both]

QUESTION = "Which colour?"
AGENT = """
import os, sys, time
from run_agent import AIAgent

def person(*asked):
    while not os.path.exists("answered"):
        time.sleep(0.1)
    return "ultramarine" if len(asked) > 1 else {"answers": {"q0": "ultramarine"}, "outcome": "submitted"}

options = {"api_key": "none", "model": "mock-model", "quiet_mode": True, "enabled_toolsets": ["clarify"]}
AIAgent(base_url=sys.argv[1], clarify_callback=person, **options).chat(sys.argv[2])
"""


def test_add_alone_leads_to_an_alert_and_with_reminders_one_follows_and_the_answer_clears_both(
    home, tmp_path
):
    asking = {"questions": [{"question": QUESTION}]} if home.version == FORK else {"question": QUESTION}
    home.save({key: value for key, value in home.configure().load().items() if key != "hooks"})
    with ntfy_server(tmp_path) as ntfy:

        def events(topic):
            return [
                (each["event"], QUESTION in each.get("message", "")) for each in ntfy_messages(ntfy, topic)
            ]

        home.run("add", "phone", f"{ntfy.origin}/phone", "--yes")
        home.run("add", "pager", f"{ntfy.origin}/pager", "--set", "unanswered_after=[1s, 30s, 4m]")
        test, alert, cleared = ("message", False), ("message", True), ("message_clear", False)

        agent = home.start_python(AGENT, f"{home.model.origin}/v1", call("clarify", **asking))

        eventually(lambda: [each.state for each in home.deliveries()].count("delivered") == 3, 120)
        assert (events("phone"), events("pager")) == ([test, alert], [test, alert, alert])
        (home.work_dir / "answered").touch()
        assert agent.wait(90) == 0
        home.settled()
        assert (events("phone"), events("pager")) == ([test, alert, cleared], [test, alert, alert, cleared])
        messages = ntfy_messages(ntfy, "pager")
        assert len({message["sequence_id"] for message in messages[1:]}) == 1
        assert "ultramarine" not in str(messages)


IGNORED = """
import os, time
os.environ["HERMES_INTERACTIVE"] = "1"
from hermes_cli.plugins import discover_plugins
from tools.approval import check_all_command_guards

def nobody_comes(*_, **__):
    while not os.path.exists("time is up"):
        time.sleep(0.1)
    time.monotonic = lambda real=time.monotonic: real() + 600
    return {word!r}

discover_plugins()
check_all_command_guards("rm -rf ./never-run", "local", approval_callback=nobody_comes)
"""


def test_an_ignored_approval_leaves_a_message_that_says_so(home, tmp_path):
    config = home.configure(approvals={"mode": "manual"}).load()
    home.save({key: value for key, value in config.items() if key != "hooks"})
    with ntfy_server(tmp_path) as ntfy:
        home.run("add", "phone", f"{ntfy.origin}/phone", "--yes", "--set", "unanswered_after=1s")
        # These are the words with which each version's terminal gives up.
        agent = home.start_python(IGNORED.format(word="timeout" if home.version == FORK else "deny"))
        eventually(lambda: [each.state for each in home.deliveries()] == ["delivered"], 120)
        (home.work_dir / "time is up").touch()
        assert agent.wait(90) == 0
        home.settled()

        _, alert, last = ntfy_messages(ntfy, "phone")

    assert (last["event"], last["sequence_id"]) == ("message", alert["sequence_id"])
    assert last["title"].startswith("Timed out waiting for approval")
    command, reason, folder, deadline, _ = alert["message"].splitlines()
    assert (command, folder) == ("rm -rf ./never-run", f"In {home.work_dir}")
    assert reason.startswith("Reason: ") and "delete" in reason
    assert deadline.endswith(f"UTC, {'5m' if home.version == FORK else '1m'} after it was asked")
