"""A worker that sees work which it cannot have neither asks for it without a rest, nor refuses to stop."""

import threading

import psycopg
import pytest

from tests.support.receiver import HANG
from tests.support.rig import Rig
from tests.support.waiting import eventually
from webhookd.worker import dispatcher

FEW = 15  # commits in a second


@pytest.fixture
def commits(monkeypatch):
    made, record_and_claim = [], dispatcher.record_and_claim

    def counted(*arguments, **options):
        made.append(True)
        return record_and_claim(*arguments, **options)

    monkeypatch.setattr(dispatcher, "record_and_claim", counted)
    return made


def test_it_rests_while_the_probe_of_another_worker_hangs(rig, make_receiver, commits):
    receiver = make_receiver(HANG)
    receiver.script(*[503] * 5)
    rig.configure({"url": receiver.url, "retry": {"first_delay": 0.01}})
    rig.emit()
    rig.start()
    receiver.wait_for(6)
    commits.clear()

    assert rig.flush(timeout=1).pending == 1
    assert len(commits) < FEW


def test_a_flush_rests_while_a_batch_waits_for_its_retry(rig, make_receiver, commits):
    rig.configure({"url": make_receiver(500).url, "batch": {"max": 2}, "retry": {"first_delay": "1m"}})
    rig.emit()

    assert rig.flush(timeout=1).pending == 1
    assert len(commits) < FEW


def test_it_stops_while_another_process_keeps_an_endpoint_locked(
    project, postgres_url, receiver, commits, monkeypatch
):
    monkeypatch.setattr(dispatcher, "_LOCKED_PATIENCE", 0.1)
    with Rig(project, database=postgres_url) as rig:
        rig.configure({"url": receiver.url})
        rig.drain()
        with psycopg.connect(postgres_url) as other:
            other.execute("SELECT 1 FROM webhookd_endpoints FOR UPDATE")
            rig.emit()
            rig.start()
            eventually(lambda: commits)
            stopping = threading.Thread(target=rig.stop)
            stopping.start()
            eventually(lambda: not stopping.is_alive())

        assert rig.states() == ["pending"]
