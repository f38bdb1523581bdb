"""Turns that end with their process."""

import json
import subprocess
import sys

from webhookd import spool
from webhookd.agents import openturns

AGENT = """
import sys
from webhookd.agents.openturns import OpenTurns

turns = OpenTurns(sys.argv[1])
for session, turn in [("ended", "1"), ("renamed", "2"), ("closed", "3"), ("open", "4"), ("open", "5")]:
    turns.begin(session, turn, "work")
turns.end("ended", "1")
turns.end("its new name", "2")
turns.end("closed", None)
print("begun", flush=True)
sys.stdin.read()
"""


def reported(state_dir):
    openturns.report_abandoned(state_dir)
    events = [json.loads((state_dir / "spool" / n).read_bytes()) for n in spool.waiting(state_dir / "spool")]
    return [(event["hook_event_name"], event["session_id"], event["extra"]["turn_id"]) for event in events]


def test_an_open_turn_is_reported_once_when_its_process_is_killed_and_the_spool_has_room(
    tmp_path, monkeypatch
):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", AGENT, tmp_path], **pipes) as agent:
        assert agent.stdout.readline().strip() == b"begun"
        assert (reported(tmp_path), openturns.any_open(tmp_path)) == ([], True)
        agent.kill()

    with monkeypatch.context() as full:
        full.setattr(spool, "MAX_SPOOL_BYTES", 0)
        assert reported(tmp_path) == []
    assert reported(tmp_path) == reported(tmp_path) == [(openturns.PROCESS_GONE, "open", "5")]
    assert list((tmp_path / "turns").iterdir()) == []


def test_a_turn_after_one_that_never_ended_gets_a_new_note_since_overwriting_waits_for_the_disk(tmp_path):
    turns = openturns.OpenTurns(tmp_path)
    turns.begin("session", "1", "work")
    [first] = (tmp_path / "turns").glob("*-*")
    turns.begin("session", "2", "work")
    [second] = (tmp_path / "turns").glob("*-*")
    assert second != first
    assert json.loads(second.read_bytes())["extra"] == {"turn_id": "2"}


def test_a_note_that_someone_deleted_does_not_cost_the_next_turn_its_own(tmp_path):
    turns = openturns.OpenTurns(tmp_path)
    turns.begin("session", "1", "work")
    next((tmp_path / "turns").glob("*-*")).unlink()
    turns.begin("session", "2", "work")
    assert openturns.any_open(tmp_path)
