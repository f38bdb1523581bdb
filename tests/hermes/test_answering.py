"""Answering the real Hermes from a real ntfy. Each dangerous command removes a folder that the test made."""

import json

import httpx
import pytest

from tests.hermes.answering import Phone, Terminal, labels, tap, told
from tests.hermes.model import calling, scripted
from tests.hermes.versions import FORK, on_both
from tests.support.servers import ntfy_server
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), on_both]

UNLIMITED = ("--visitor-request-limit-exempt-hosts", "127.0.0.1")  # The tests poll.
KEY = "sk-proj-" + "a1B2c3D4" * 5


@pytest.fixture
def phone(tmp_path):
    with ntfy_server(tmp_path, *UNLIMITED, "--log-level", "debug") as ntfy:
        yield Phone(ntfy.origin)


def set_up(make_home, make_receiver, tmp_path, phone, calls):
    """A home whose agent makes these tool calls in one turn, and a receiver of the prompts' ends."""
    steps = [
        (calling(tool, json.dumps(given), f"call_{number}"), "tool_calls")
        for number, (tool, given) in enumerate(calls)
    ]
    home, ends = make_home(tmp_path / "hermes", make_receiver(scripted(*steps))), make_receiver()
    top = {"platform_toolsets": {"ntfy": ["terminal", "clarify"]}}
    # The terminal of the fork would begin by asking about these.
    top["telemetry"] = {"shared_metrics": {"enabled": False, "send": False, "offer_version": 2}}
    entry = {"name": "ends", "url": ends.url, "events": ["on_human_input_*"]}
    home.configure(entry, approvals={"mode": "manual"}, clarify={"timeout": 600}, **top)
    home.run("add", "phone", phone.url, "--answer", "--yes", "--set", "unanswered_after=1s")
    return home, ends


def start_chat(home, phone, tmp_path):
    """A gateway whose chat is another topic. The fork asks for no approval in a run that a webhook began."""
    origin = phone.url.rpartition("/")[0]
    topics = {"NTFY_TOPIC": "chat", "NTFY_PUBLISH_TOPIC": "replies", "NTFY_ALLOWED_USERS": "chat"}
    with (home.path / ".env").open("a") as env:
        env.writelines(f"{name}={value}\n" for name, value in (topics | {"NTFY_SERVER_URL": origin}).items())
    home.start_hermes("gateway", "run")
    eventually(lambda: "/chat/json" in (tmp_path / "ntfy.log").read_text(), 180)
    return lambda text: httpx.post(f"{origin}/chat", content=text).raise_for_status()


def removing(tmp_path, name, prefix=""):
    (tmp_path / name).mkdir()
    return "terminal", {"command": f"{prefix}rm -rf {tmp_path / name}"}


def asking(hermes, question, *choices):
    asked = {"question": question, "choices": choices}
    return "clarify", {"questions": [asked]} if hermes == FORK else asked


def results(home, count):
    eventually(lambda: len(told(home.model)) >= count, 120)
    return told(home.model)[count - 1]


def outcomes(ends, count):
    eventually(lambda: len(ends.requests) >= 2 * count, 90)
    extras = [each.json["extra"] for each in ends.requests if "outcome" in each.json["extra"]]
    return [(each["outcome"], each.get("answered_by"), each.get("answered_via")) for each in extras]


def worker_log(home):
    return "".join(path.read_text() for path in home.state_dir.glob("*.log"))


@pytest.mark.parametrize("surface", ["terminal", "gateway"])
def test_buttons_approve_deny_and_choose_and_touch_no_other_prompt(
    make_home, make_receiver, tmp_path, phone, hermes, surface
):
    calls = [
        removing(tmp_path, "approved"),
        removing(tmp_path, "denied"),
        asking(hermes, "Which colour?", "Red", "Blue"),
        removing(tmp_path, "masked", f"API_KEY={KEY} "),
        removing(tmp_path, "typed"),
        asking(hermes, "Which size?", "Small", "Large"),
    ]
    home, ends = set_up(make_home, make_receiver, tmp_path, phone, calls)
    if surface == "terminal":
        (terminal := Terminal(home)).say("Please tidy up")
        type_in, refusal, first_choice = terminal.press, "\x1b[B" * 3 + "\r", "\r"
    else:
        type_in, refusal, first_choice = start_chat(home, phone, tmp_path), "/deny", "1"
        type_in("Please tidy up")

    first = phone.alert("/approved")
    assert (labels(first), (tmp_path / "approved").exists()) == (["Approve", "Deny"], True)
    tap(first, "Approve")
    results(home, 1)
    assert not (tmp_path / "approved").exists()

    second = phone.alert("/denied")
    tap(first, "Approve")  # an old button, during a new prompt
    eventually(lambda: "an answer changes nothing" in worker_log(home), 60)
    home.kill_worker()  # The plugin starts another, which finds the tap that came meanwhile.
    tap(second, "Deny")
    tap(second, "Approve")
    assert "BLOCKED" in results(home, 2)

    question = phone.alert("Which colour?")
    assert labels(question) == ["Red", "Blue"]
    tap(question, "Blue")
    assert '"user_response": "Blue"' in results(home, 3)

    masked = phone.alert("/masked")
    assert (labels(masked), KEY in masked["message"]) == (["Deny"], False)
    tap(masked, "Deny")
    assert "BLOCKED" in results(home, 4)

    typed = phone.alert("/typed")
    type_in(refusal)  # Hermes's own prompt is quicker.
    assert "BLOCKED" in results(home, 5)
    tap(typed, "Approve")
    size = phone.alert("Which size?")
    type_in(first_choice)
    assert '"user_response": "Small"' in results(home, 6)
    tap(size, "Large")

    tapped = [(outcome, "phone", "ntfy") for outcome in ("once", "deny", "submitted", "deny")]
    assert outcomes(ends, 6) == [*tapped, ("deny", None, None), ("submitted", None, None)]
    assert all((tmp_path / name).exists() for name in ("denied", "masked", "typed"))
    assert 'was approved by "phone", via ntfy' in worker_log(home)
    home.settled()
    kept = [path.read_bytes() for path in home.path.rglob("*") if path.is_file()]
    sent = [each.body for each in (*ends.requests, *home.model.requests)]
    tokens = [action["body"].encode() for each in phone.messages() for action in each.get("actions", ())]
    assert not any(token[-32:] in content for token in tokens for content in kept + sent)


# The gateway's own queue, with threads that ask as parallel subagents do. A file tells each when to ask.
PARALLEL = """
import os, sys, threading, time
os.environ["HERMES_GATEWAY_SESSION"] = "1"
os.environ["HERMES_SESSION_KEY"] = "shared"
from hermes_cli.plugins import discover_plugins
from tools import approval

def ask(name):
    while not os.path.exists(f"ask {name}"):
        time.sleep(0.05)
    print(name, approval.check_all_command_guards(f"rm -rf ./{name}", "local")["approved"], flush=True)

discover_plugins()
approval.register_gateway_notify("shared", lambda data: None)
for name in ("older", "newer"):
    threading.Thread(target=ask, args=[name]).start()
while not os.path.exists("deny"):
    time.sleep(0.05)
approval.resolve_gateway_approval("shared", "deny", resolve_all=True)
"""


def test_with_two_prompts_open_a_button_reaches_its_own_or_none(
    make_home, make_receiver, tmp_path, phone, hermes
):
    home, _ = set_up(make_home, make_receiver, tmp_path, phone, [])
    agent = home.start_python(PARALLEL)
    (home.work_dir / "ask older").touch()
    older = phone.alert("./older")
    (home.work_dir / "ask newer").touch()
    newer = phone.alert("./newer")

    if hermes == FORK:
        tap(newer, "Approve")
        agent.wait_for("newer True")
    else:  # It can resolve only the oldest.
        assert labels(newer) == []
        tap(older, "Approve")
        eventually(lambda: "changes nothing" in worker_log(home), 60)
    (home.work_dir / "deny").touch()

    assert agent.wait(90) == 0
    assert sorted(agent.output.split("\n")[-3:-1]) == [f"newer {hermes == FORK}", "older False"]


# Hermes's own guard and hooks, over a terminal whose state has other names.
RENAMED = """
import os, queue, time
os.environ["HERMES_INTERACTIVE"] = "1"
from hermes_cli.plugins import discover_plugins
from tools.approval import check_all_command_guards

class Terminal:
    def _approval_callback(self, command, description, **_):
        response_queue = queue.Queue()
        self._pending = {"command": command, "choices": ["once", "deny"], "response_queue": response_queue}
        while not os.path.exists("deny"):
            time.sleep(0.05)
        return "deny" if response_queue.empty() else response_queue.get()

discover_plugins()
ask = Terminal()._approval_callback
print("approved:", check_all_command_guards("rm -rf ./renamed", "local", approval_callback=ask)["approved"])
"""


def test_a_hermes_without_the_private_names_gets_a_plain_alert_and_doctor_says_why(
    make_home, make_receiver, tmp_path, phone
):
    home, _ = set_up(make_home, make_receiver, tmp_path, phone, [])
    agent = home.start_python(RENAMED)

    assert labels(phone.alert("./renamed")) == []

    [finding] = [each for each in home.findings() if "no buttons" in each.message]
    assert (finding.level, "_approval_state" in finding.message) == ("warning", True)
    (home.work_dir / "deny").touch()
    agent.wait_for("approved: False")


# At each prompt, it prints whether the plugin has a thread and a folder for answers.
WATCHED = """
import os, sys, threading, time
os.environ["HERMES_GATEWAY_SESSION"] = "1"
os.environ["HERMES_SESSION_KEY"] = "only"
from hermes_cli.plugins import discover_plugins
from tools import approval

def shown(data):
    watching = any(each.name.startswith("webhookd") for each in threading.enumerate())
    print("watching:", watching, os.path.exists(sys.argv[1]), flush=True)
    approval.resolve_gateway_approval("only", "deny")

discover_plugins()
approval.register_gateway_notify("only", shown)
approval.check_all_command_guards("rm -rf ./first", "local")
while not os.path.exists("again"):
    time.sleep(0.05)
approval.check_all_command_guards("rm -rf ./second", "local")
"""


def test_the_plugin_offers_nothing_until_answering_is_switched_on(home, receiver):
    entry = {"name": "ci", "url": receiver.url, "events": ["on_human_input_request"]}
    config = (
        home.configure(entry, approvals={"mode": "manual"}, webhookd={"autostart": False}).install().load()
    )
    agent = home.start_python(WATCHED, home.state_dir / "answering")
    agent.wait_for("watching: False False", 120)

    config["webhookd"]["answer"] = True
    home.save(config)
    (home.work_dir / "again").touch()

    agent.wait_for("watching: True True")
    assert (agent.wait(90), list((home.state_dir / "answering").iterdir())) == (0, [])
