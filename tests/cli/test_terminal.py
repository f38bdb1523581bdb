"""What needs a real terminal, or none at all."""

import os
import select
import subprocess
import threading
from contextlib import contextmanager

import pytest

from tests.support.project import COMMAND
from tests.support.receiver import Reply

pty = pytest.importorskip("pty")


@contextmanager
def on_terminal(project, *arguments):
    """Yields the process, and `reply(prompt, keys)`, which waits for a text and then types."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    process = subprocess.Popen([*COMMAND, *arguments], cwd=project.path, env=env, **streams)
    screen = bytearray()

    def reply(prompt, keys=""):
        while prompt.encode() not in screen:
            assert select.select([ours], [], [], 60)[0], screen
            screen.extend(os.read(ours, 65536))
        os.write(ours, keys.encode())

    try:
        yield process, reply
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_a_long_flush_shows_its_progress(project, cli, ci, receiver, lines):
    project.configure(ci | {"timeout": 60, "order": "endpoint"})
    first, second = threading.Event(), threading.Event()
    receiver.script(Reply(after=first), Reply(after=second))
    cli("emit", "--file", lines([{"hook_event_name": "a"}] * 2))
    with on_terminal(project, "flush", "--timeout", "2m") as (process, reply):
        reply(" 0%")
        first.set()
        reply("50%")
        second.set()
        reply("2 delivered")
        assert process.wait(30) == 0


@pytest.mark.parametrize(("keys", "code", "state"), [("\n", 1, "pending"), ("y\n", 0, "cancelled")])
def test_cancelling_everything_asks_first(project, cli, ci, keys, code, state):
    cli("emit", "a")
    with on_terminal(project, "cancel") as (process, reply):
        reply("Cancel 1 delivery?", keys)
        assert process.wait(30) == code
    assert cli.json("deliveries")[0]["state"] == state


def test_a_command_works_with_its_streams_closed(project, cli, ci):
    subprocess.run(
        ["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *COMMAND, "emit", "a"], cwd=project.path, check=True
    )
    assert len(cli.json("deliveries")) == 1
