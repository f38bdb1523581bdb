"""`run` and `flush`."""

import json
import re
import signal
import threading

import pytest

from tests.support.receiver import HANG, Reply


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_attempt_in_flight_end(project, cli, ci, receiver, number):
    project.configure(ci | {"timeout": 60})
    release = threading.Event()
    receiver.script(Reply(after=release))
    cli("emit", "slow")
    worker = project.start("run", "--log-format", "json")
    receiver.wait_for(1)
    worker.send_signal(number)
    worker.wait_for("stopping")
    release.set()
    assert worker.wait(30) == 0
    assert [(row["state"], row["attempts"]) for row in cli.json("deliveries")] == [("delivered", 1)]
    assert [json.loads(line)["message"] for line in worker.output.splitlines()][-1] == "worker stopped"


def test_a_second_signal_does_not_wait_and_loses_nothing(project, cli, ci, receiver):
    project.configure(ci | {"timeout": 60})
    receiver.script(HANG)
    cli("emit", "slow")
    worker = project.start("run")
    receiver.wait_for(1)
    worker.terminate()
    worker.wait_for("stopping")
    assert worker.stop() == 0
    cli("flush")
    assert len(receiver.accepted) == 1


def test_until_idle_retries_then_exits_and_imports_no_more_than_it_needs(project, cli, ci, receiver):
    project.configure(ci | {"retry": {"first_delay": 0.05}})
    receiver.script(503)
    cli("emit", "deploy")
    done = project.run("run", "--until-idle", env={"PYTHONPROFILEIMPORTTIME": 1})
    assert [request.status for request in receiver.requests] == [503, 200]
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "sqlalchemy" in imported
    assert not imported & {"alembic", "fastapi", "jinja2", "psycopg", "rich", "prometheus_client"}


def test_flush_takes_in_the_spool_and_cuts_a_backoff_short(project, cli, ci, receiver):
    receiver.script(500)
    project.capture({"hook_event_name": "captured"})
    flushing = project.start("flush")
    receiver.wait_for(1)
    flushing.send_signal(signal.SIGINT)
    assert flushing.wait(30) == 130 and "Traceback" not in flushing.output
    assert "1 delivered. Nothing is pending" in cli("flush", "--expect", "captured").stdout


def test_flush_exits_1_for_a_failure_once_and_for_what_is_held_or_missing(cli, ci, receiver):
    receiver.script(422)
    cli("emit", "deploy")
    assert re.search(r"(?s)HTTP 422.*1 failed", cli("flush", exits=1).stdout)
    assert cli.json("flush")["ok"]
    assert "No deploy was delivered" in cli("flush", "--expect", "deploy", exits=1).stdout
    cli("pause", "ci")
    cli("emit", "deploy")
    assert re.search(r"(?s)webhookd resume ci.*1 still pending", cli("flush", exits=1).stdout)
