"""`webhookd hook`, which must never print on stdout or exit with anything but 0."""

import json
import shlex

import pytest

from tests.hermes.model import call
from tests.support.project import COMMAND
from tests.support.samples import sample_event
from webhookd import spool

EVENT = sample_event("post_tool_call") | {"cwd": "/home/zoë"}
TEXT = json.dumps(EVENT, indent=2, ensure_ascii=False)


@pytest.fixture
def quiet_home(home):
    """Installed, which leaves the snapshot that tells the hook to start no worker."""
    return home.configure(webhookd={"autostart": False}).install()


def hook(home, stdin, *options, **keywords):
    done = home.run("hook", *options, input=stdin, **keywords)
    assert done.stdout == ""
    return done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_stdin_reaches_the_spool_however_a_shell_encodes_it(quiet_home, encoding):
    assert hook(quiet_home, f"\r\n{TEXT}\n\n".encode(encoding), env={"LC_ALL": "C"}) == ""

    [event] = quiet_home.spooled()
    assert {key: event[key] for key in EVENT} == EVENT
    assert (event["profile"], event["_capture"]["via"]) == ("default", "hook")


@pytest.mark.parametrize(
    ("stdin", "cause"),
    [
        (TEXT[:-5], "not one JSON value"),
        ("[]", "not a JSON object"),
        ("{}", "hook_event_name is missing"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=["cut short", "array", "no name", "deep"],
)
def test_input_that_is_no_event_is_kept_aside_with_the_cause(quiet_home, stdin, cause):
    assert cause in hook(quiet_home, stdin)

    [(name, reason)] = quiet_home.spool_summary().set_aside
    assert cause in reason
    assert (quiet_home.spool_dir / "aside" / name).read_text() == stdin
    assert quiet_home.spooled() == []


def test_input_past_the_limit_is_refused_and_counted(quiet_home):
    assert "larger than 16 MiB" in hook(quiet_home, b" " * (2 * spool.MAX_EVENT_BYTES))
    assert quiet_home.spool_summary().dropped == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--nope"], "no such option"),
        (["--config"], "needs a value"),
        (["--help"], "Usage"),
        ([], "no config"),
    ],
)
def test_bad_usage_exits_0_since_2_would_block_a_tool(home, options, cause):
    assert cause in hook(home, TEXT, *options)


def test_a_config_in_the_working_directory_is_never_used(quiet_home):
    quiet_home.write("webhookd.yaml", "hooks: {outbound: [{url: 'http://127.0.0.1:9/', events: '*'}]}")

    hook(quiet_home, TEXT)

    assert [path.name for path in (quiet_home.path / ".webhookd").iterdir()] == ["config"]
    assert len(quiet_home.spooled()) == 1


def test_a_clarify_answer_does_not_reach_the_spool(quiet_home):
    result = json.dumps({"question": "Which?", "user_response": "hunter-two"})
    hook(quiet_home, json.dumps(EVENT | {"tool_name": "clarify", "extra": {"result": result}}))

    [event] = quiet_home.spooled()
    assert json.loads(event["extra"]["result"]) == {"question": "Which?", "user_response": "[removed]"}


@pytest.mark.slow
def test_as_a_shell_hook_of_the_real_hermes_it_delivers_with_no_plugin(home, receiver):
    events = ["pre_tool_call", "on_session_end"]
    home.configure(
        hooks={event: [{"command": shlex.join([*COMMAND, "hook"])}] for event in events},
        hooks_auto_accept=True,
        webhookd={"outbound": [{"url": receiver.url, "events": events}]},
    )

    home.turn(call("terminal", command="touch ran"))

    assert [request.json["hook_event_name"] for request in receiver.wait_for(2, timeout=60)] == events
    assert (home.work_dir / "ran").exists()
