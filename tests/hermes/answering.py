"""A phone on a real ntfy, and a person at Hermes's terminal. The benchmark uses them too."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress

import httpx

from tests.support.waiting import eventually


class Phone:
    def __init__(self, origin, topic="phone", auth=None):
        self.url, self._auth = f"{origin}/{topic}", auth

    def messages(self):
        answer = httpx.get(f"{self.url}/json?poll=1", auth=self._auth).raise_for_status()
        return [json.loads(line) for line in answer.content.splitlines()]

    def alert(self, text, timeout=120):
        """Wait for the first alert that has this text."""

        def find():
            waiting = (each for each in self.messages() if each.get("title", "Waiting").startswith("Waiting"))
            return next((each for each in waiting if text in each.get("message", "")), None)

        eventually(find, timeout)
        return find()


def labels(alert):
    return [action["label"] for action in alert.get("actions", ())]


def tap(alert, label):
    """Do what ntfy's apps do for an `http` action."""
    [action] = [each for each in alert["actions"] if each["label"] == label]
    assert action["action"] == "http"
    method, headers = action.get("method", "POST"), action.get("headers")
    httpx.request(method, action["url"], content=action["body"], headers=headers).raise_for_status()


def told(model):
    """What each tool call gave the agent, in order."""
    asked = [each.json for each in list(model.requests) if each.path.endswith("/chat/completions")]
    lasts = [body["messages"][-1] for body in asked if body.get("tools")]
    return [last["content"] for last in lasts if last["role"] == "tool"]


class Terminal(subprocess.Popen):
    """`hermes` in a pseudo-terminal."""

    def __init__(self, home):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 200, 0, 0))
        env = home.environment({"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"})
        command = [home.program, "chat", "-t", "terminal,clarify"]
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        super().__init__(command, cwd=home.work_dir, env=env, start_new_session=True, **streams)
        os.close(theirs)
        self.screen = b""
        threading.Thread(target=self._read, daemon=True).start()
        home.adopt(self)
        self.wait_for("\x1b[?2004h")  # Its editor asks to be told of pastes, and so is listening.

    def _read(self):
        with suppress(OSError), open(self._ours, "rb", buffering=0) as ours:
            while piece := ours.read(65536):
                self.screen += piece

    def wait_for(self, text, after=0):
        try:
            eventually(lambda: text.encode() in self.screen[after:] or self.poll() is not None, 120)
        finally:
            assert text.encode() in self.screen[after:], self.screen[-3000:].decode(errors="replace")

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def say(self, line):
        before = len(self.screen)
        self.press(f"\x1b[200~{line}\x1b[201~")
        self.wait_for(line[-4:], before)
        time.sleep(0.2)  # The fork takes an Enter within 50 ms of other input for a pasted line break.
        self.press("\r")
