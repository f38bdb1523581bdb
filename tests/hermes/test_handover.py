"""No event is sent by both webhookd and the built-in sender, or by neither. Only the fork has that sender."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.hermes.versions import on_the_fork

pytestmark = [pytest.mark.slow, on_the_fork]

# The steps of Hermes's own start that matter here, in its order.
NEWER_HERMES = """
import json, sys
from hermes_cli.config import load_config
from hermes_cli.plugins import discover_plugins, invoke_hook

discover_plugins()
from agent import outbound_webhooks
outbound_webhooks.register_from_config(load_config())
for line in sys.stdin:
    event, arguments = json.loads(line)
    invoke_hook(event, **arguments)
    assert outbound_webhooks.flush(30)
    print("fired", flush=True)
"""
BY_HAND = {"autostart": False}


@contextmanager
def newer_hermes(home):
    """Yield a function that fires a hook in a running Hermes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [home.program.with_name("python"), "-c", NEWER_HERMES]
    with subprocess.Popen(command, cwd=home.work_dir, env=home.environment(), **pipes) as hermes:

        def fire(session, event="on_session_end", **arguments):
            print(json.dumps([event, arguments | {"session_id": session}]), file=hermes.stdin, flush=True)
            assert hermes.stdout.readline() == "fired\n"

        yield fire


def entry(receiver, name, **keys):
    return {"name": name, "url": f"{receiver.origin}/{name}", "events": ["on_session_end"]} | keys


def add_to_hooks(home, *entries):
    home.save(home.load() | {"hooks": {"outbound": list(entries)}})


def senders(receiver, name):
    """The session of each event that an endpoint got, and who sent it."""
    bodies = [request.json for request in receiver.requests if request.path == f"/{name}"]
    return sorted((body["session_id"], "webhookd" if "occurred_at" in body else "hermes") for body in bodies)


def problems(home):
    return [f"{f.level}: {f.message}" for f in home.findings() if f.level != "ok"]


def test_entries_added_before_install_after_it_and_while_hermes_runs_go_exactly_once(home, receiver):
    home.configure(entry(receiver, "early"), webhookd=BY_HAND)
    with newer_hermes(home) as fire:
        fire("1 not installed")
        home.install()
        fire("2 installed")
    with newer_hermes(home) as fire:
        fire("3 restarted")
        home.run("flush")
        add_to_hooks(home, entry(receiver, "late"))
        fire("4 entry added")
    with newer_hermes(home) as fire:
        fire("5 restarted")
        [advice] = problems(home)
        assert advice.startswith('warning: endpoint "late"') and "webhookd hermes install" in advice
        home.install()
        fire("6 installed again")
        [advice] = problems(home)
        assert advice.startswith("warning: restart Hermes")
    with newer_hermes(home) as fire:
        fire("7 restarted")
        assert problems(home) == []
        home.run("hermes", "uninstall", "--yes")
        fire("8 uninstalled")
    with newer_hermes(home) as fire:
        fire("9 restarted")
    home.run("flush")

    def by_step(name):
        return [(int(session[0]), sender) for session, sender in senders(receiver, name)]

    assert by_step("early") == list(enumerate(["hermes"] * 2 + ["webhookd"] * 6 + ["hermes"], 1))
    assert by_step("late") == list(
        enumerate(["webhookd", "hermes", "hermes", "webhookd", "webhookd", "hermes"], 4)
    )


def test_webhookd_sends_what_the_built_in_sender_leaves_of_an_entry(home, receiver):
    home.configure(webhookd=BY_HAND).install()
    tools = entry(receiver, "tools", events=["post_tool_call"], matcher="terminal")
    add_to_hooks(
        home,
        tools,
        tools | {"name": "same-url", "matcher": "patch"},  # Hermes drops a repeated event and URL
        entry(receiver, "wildcard", events=["on_session_*"]),
        entry(receiver, "string", events="on_session_end"),
    )

    with newer_hermes(home) as fire:
        for tool in ("terminal", "patch", "other"):
            fire(tool, "post_tool_call", tool_name=tool)
        fire("end")
    home.run("flush")

    assert senders(receiver, "tools") == [("patch", "webhookd"), ("terminal", "hermes")]
    assert senders(receiver, "wildcard") == senders(receiver, "string") == [("end", "webhookd")]


def test_an_entry_that_an_installer_puts_back_goes_once_and_its_ignored_keys_are_an_error(home, receiver):
    home.configure(entry(receiver, "bridge"), webhookd=BY_HAND).install()
    add_to_hooks(home, entry(receiver, "bridge", omit=["cwd"]))

    with newer_hermes(home) as fire:
        fire("s")
    home.run("flush")

    assert senders(receiver, "bridge") == [("s", "hermes")]
    for command in ("doctor", "status"):
        assert "ignores omit; run `webhookd hermes install`" in home.run(command, exits=1).stdout
