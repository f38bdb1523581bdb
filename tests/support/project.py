"""A user's folder: a config, a .env, and webhookd run there as a real process."""

import json
import os
import subprocess
import sys
import textwrap

from tests.support import forked
from tests.support.waiting import eventually
from webhookd import spool

COMMAND = [sys.executable, "-m", "webhookd"]
# Without bytecode, every start would compile webhookd again.
PYTHON_VARIABLES = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": ""}


class Project:
    def __init__(self, path):
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.config_path = path / "webhookd.yaml"
        self.state_dir = path / ".webhookd" / "webhookd"
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()

    def write(self, name, content):
        """Write bytes as they are, or text dedented, in one step, and return the path."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(path.name + ".draft")
        draft.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return draft.replace(path)

    def configure(self, *endpoints, **settings):
        """Write webhookd.yaml with these `hooks.outbound` entries and this `webhookd` block."""
        config = {"hooks": {"outbound": endpoints}} | ({"webhookd": settings} if settings else {})
        return self.write("webhookd.yaml", json.dumps(config, indent=2, ensure_ascii=False))  # JSON is YAML

    def dotenv(self, **variables):
        return self.write(".env", "".join(f"{name}='{value}'\n" for name, value in variables.items()))

    def capture(self, event, via="hook"):
        """Leave an event in the spool, as an agent does."""
        assert spool.write(self.state_dir / "spool", event, via=via)

    def waiting(self):
        """The names of the files in the spool."""
        return spool.waiting(self.state_dir / "spool")

    def spool_summary(self):
        return spool.summary(self.state_dir / "spool")

    def run(self, *arguments, input="", env=None, exits=0, timeout=90):
        """Run a command to its end. Its exit code must be `exits`, unless that is None."""
        arguments, env = list(map(str, arguments)), _environment(env)
        input = input if isinstance(input, bytes) else input.encode()
        options = {"cwd": self.path, "env": env, "input": input, "timeout": timeout}
        if forked.can_fork(arguments, env):
            done = forked.run(arguments, **options)
        else:
            done = subprocess.run([*COMMAND, *arguments], capture_output=True, **options)
        done.stdout, done.stderr = _text(done.stdout), _text(done.stderr)
        assert exits in (None, done.returncode), f"exit code {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def json(self, *arguments, **options):
        """Run a command with `--json`, and parse what it prints."""
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def start(self, *arguments, env=None):
        """Start a command, to be killed when the project closes if it still runs."""
        log = self.path.with_name(f"{self.path.name}-{len(self._started)}.log")
        arguments, env = list(map(str, arguments)), _environment(env)
        if forked.can_fork(arguments, env):
            process = _ForkedProcess(arguments, log, cwd=self.path, env=env)
        else:
            process = Process([*COMMAND, *arguments], log, cwd=self.path, env=env)
        self._started.append(process)
        return process


class _Logged:
    """A process whose stdout and stderr go to one file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as file, open(os.devnull, "rb") as nothing:
            super().__init__(command, stdin=nothing, stdout=file, stderr=file, **options)

    @property
    def output(self):
        return _text(self.log.read_bytes())

    def wait_for(self, text, timeout=60):
        """Wait until the process has printed `text`."""
        try:
            eventually(lambda: self.poll() is not None or text in self.output, timeout)
        finally:
            assert text in self.output, f"never printed {text!r}, only:\n{self.output}"

    def stop(self, timeout=60):
        """Send SIGTERM, and return the exit code."""
        self.terminate()
        return self.wait(timeout)


class Process(_Logged, subprocess.Popen):
    pass


class _ForkedProcess(_Logged, forked.Fork):
    pass


def _environment(overrides):
    plain = {"COLUMNS": "200", "NO_COLOR": "1"} | PYTHON_VARIABLES
    return os.environ | plain | {name: str(value) for name, value in (overrides or {}).items()}


def _text(data):
    return data.decode(errors="replace").replace("\r\n", "\n")
