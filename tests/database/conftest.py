import subprocess
import sys
import textwrap

import pytest

from webhookd import Outbox

EVERYTHING = [{"name": "all", "url": "http://127.0.0.1:9/", "events": ["*"]}]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The application's current folder, which is empty."""
    (folder := tmp_path / "application").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def open_outbox(folder):
    """Open outboxes whose one endpoint takes every event. No worker runs."""
    opened = []

    def open_outbox(database):
        opened.append(Outbox(database=database, endpoints=EVERYTHING))
        return opened[-1]

    yield open_outbox
    for outbox in opened:
        outbox.close()


@pytest.fixture
def run_program(folder):
    """Run pieces of Python as one program, and return what it printed. It must write nothing to stderr."""

    def run(*pieces, **values):
        given = "".join(
            f"{name} = {value!r}\n" for name, value in (values | {"EVERYTHING": EVERYTHING}).items()
        )
        (folder / "program.py").write_text(given + "".join(map(textwrap.dedent, pieces)))
        done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
