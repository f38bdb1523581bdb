"""What a worker makes of Hermes's cron files, written here as Hermes writes them."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest

from tests.support.rig import Rig
from tests.support.waiting import eventually
from webhookd.agents.hermes import autostart, control
from webhookd.agents.openturns import OpenTurns
from webhookd.instance import Instance

TOKEN = "ghp_" + "a1B2" * 9
HOUR = 3600


class Cron:
    def __init__(self, home, rig, receiver):
        self.home, self.rig, self.receiver = home, rig, receiver
        self.folder = home.path / "cron"
        self.folder.mkdir()
        self.jobs, self.ledger = self.folder / "jobs.json", self.folder / "executions.db"
        columns = "id, job_id, source, status, claimed_at, finished_at, error"
        self.execute(f"CREATE TABLE executions ({columns})")

    def execute(self, *statement):
        with closing(sqlite3.connect(self.ledger)) as database, database:
            database.execute(*statement)

    def time(self, ahead=0):
        zone = timezone(timedelta(hours=-9, minutes=-30))
        return datetime.fromtimestamp(self.rig.clock.now() + ahead, zone).isoformat()

    def save(self, *jobs):
        usual = {"name": "Backup", "enabled": True, "state": "scheduled", "next_run_at": self.time(60)}
        listed = [{"id": f"j{n}"} | usual | job for n, job in enumerate(jobs)]
        self.jobs.write_text(json.dumps({"jobs": listed}, indent=2))

    def ran(self, job="j0", status="failed", error="boom", ago=0, source="builtin"):
        row = (os.urandom(8).hex(), job, source, status, self.time(-ago), self.time(-ago), error)
        self.execute("INSERT INTO executions VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def beat(self):
        (heartbeat := self.folder / "ticker_heartbeat").touch()
        os.utime(heartbeat, (self.rig.clock.now(),) * 2)

    def wait(self, minutes, *, beating):
        for _ in range(minutes):
            self.rig.advance(60)
            if beating:
                self.beat()
            self.rig.instance.jobs.look()

    def restart(self):
        self.rig.instance.close()
        self.rig.instance = Instance.open(self.home.config_path, self.rig.clock)

    def alerts(self, *keys):
        self.rig.instance.jobs.look()
        self.rig.drain()
        return [tuple(each.json["extra"].get(key) for key in keys) for each in self.receiver.requests]


@pytest.fixture
def database():
    return {}


@pytest.fixture
def cron(home, receiver, database):
    entry = {"name": "phone", "url": receiver.url, "events": ["alert:*"], "order": "endpoint"}
    home.save({"webhookd": {"outbound": [entry], **database}})
    with Rig(home) as rig:
        rig.open()
        rig.deliveries()  # makes the outbox
        rig.advance(1)
        yield Cron(home, rig, receiver)


class TestOnEachDatabase:
    @pytest.fixture
    def database(self, database_url):
        return {"database": database_url}

    def test_each_failed_run_is_told_once_by_two_workers_and_across_a_restart(self, cron):
        cron.save({})
        cron.ran(error="from before anybody subscribed", ago=HOUR)
        cron.ran(status="completed", error=None)
        cron.ran(error="Fire claim lost; execution was not started.")
        cron.ran(error="first")
        cron.rig.start(2)
        cron.receiver.wait_for(1)
        cron.rig.stop()
        cron.ran(job="gone", status="unknown", error="second")
        os.utime(cron.home.config_path, (cron.rig.clock.now() + 5,) * 2)  # An edit forgives nothing.
        cron.restart()

        told = [("Backup", "j0", "first"), ("gone", "gone", "second")]
        assert cron.alerts("job", "job_id", "error") == told
        cron.rig.advance(8 * 24 * HOUR)
        cron.restart()
        assert cron.alerts("job", "job_id", "error") == told


def test_a_deleted_job_keeps_its_name_and_no_part_of_a_secret_gets_out(cron):
    prompt = f"Fetch the issues with the token {TOKEN} and sum them up"
    cron.save({"prompt": prompt, "name": prompt[:50]})
    cron.wait(1, beating=True)
    cron.save()
    cron.ran(error=f"{'x ' * 990}{TOKEN} {'y ' * 9000}the cause")

    [(job, error)] = cron.alerts("job", "error")
    assert job == "Fetch the issues with the token …"
    assert len(error) <= 4000 and error.endswith("the cause") and "a1B2" not in error


def test_an_undelivered_result_is_a_failure_and_a_run_that_hermes_will_retry_is_none(cron):
    ran = {"last_run_at": cron.time()}
    undelivered = ran | {"last_status": "ok", "last_delivery_error": "chat not found"}
    cron.save(undelivered, ran | {"last_status": "error", "unreachable_retry": {"attempt": 1}})
    cron.ran("j1")
    cron.wait(1, beating=True)
    cron.save(undelivered, {})

    why = "It ran, but Hermes could not deliver the result: chat not found"
    assert cron.alerts("job_id", "error") == [("j0", why)]


def test_a_failed_run_whose_turn_hermes_left_open_does_not_stall_as_well(cron):
    cron.save({}, {})
    gateway = OpenTurns(cron.home.state_dir)
    for job in ("j0", "j1"):
        session = f"cron_{job}_20260101_030000"
        cron.rig.accept(
            [{"hook_event_name": "pre_llm_call", "session_id": session, "extra": {"turn_id": job}}]
        )
        gateway.begin(session, job, "default")
    cron.ran("j0")
    assert cron.alerts("job_id") == [("j0",)]

    cron.rig.advance(11 * 60)
    cron.rig.act_on_deadlines()
    assert cron.alerts("job_id", "turn_id") == [("j0", None), (None, "j1")]


def test_only_a_job_that_should_have_run_is_missed_and_once(cron):
    idle = [{"enabled": False}, {"state": "paused"}, {"state": "completed"}, {"next_run_at": None}]
    cron.save({}, {}, *idle, {"next_run_at": cron.time(-HOUR)}, {"next_run_at": cron.time(HOUR)})
    cron.ran("j1", "running")
    cron.wait(9, beating=True)
    assert cron.alerts() == []
    cron.wait(10, beating=True)
    cron.restart()
    cron.wait(10, beating=True)
    assert cron.alerts("reason", "job_id") == [("late", "j0")]


def test_each_stop_of_the_scheduler_is_one_alert_however_long_it_lasts(cron):
    cron.save({}, {}, {})
    cron.beat()
    cron.wait(20, beating=False)
    cron.rig.drain()
    cron.rig.advance(30 * 24 * HOUR)
    cron.restart()
    cron.wait(10, beating=False)
    cron.wait(2, beating=True)  # It is back, and has yet to catch up.
    assert cron.alerts("reason", "jobs") == [("scheduler_stopped", 3)]
    cron.save({"next_run_at": cron.time(HOUR)})
    cron.wait(12, beating=False)
    assert cron.alerts("jobs") == [(3,), (1,)]


def test_a_scheduler_that_never_ran_is_told_of_once_a_job_is_late(cron):
    cron.save({"next_run_at": cron.time(HOUR)})
    cron.wait(30, beating=False)
    assert cron.alerts() == []
    cron.wait(45, beating=False)
    assert cron.alerts("reason", "last_tick_at") == [("scheduler_stopped", None)]


def test_sleep_a_restart_of_the_gateway_and_a_scheduler_with_no_job_are_no_alarm(cron):
    cron.save({})
    cron.wait(1, beating=True)
    for _ in range(3):  # A closed laptop wakes for a moment now and then.
        cron.rig.advance(3 * HOUR)
        cron.rig.instance.jobs.look()
    cron.save({"next_run_at": cron.time(120)})
    cron.wait(1, beating=True)
    cron.wait(8, beating=False)
    cron.save({"enabled": False})
    cron.wait(1, beating=True)
    cron.wait(20, beating=False)
    assert cron.alerts() == []


DAMAGE = {
    "half written": lambda raw: raw[: len(raw) // 2],
    "empty": lambda raw: b"",
    "UTF-16": lambda raw: raw.decode().encode("utf-16"),
    "no list": lambda raw: b'{"jobs": 7}',
    "no jobs": lambda raw: b"[1, null, []]",
    "deep": lambda raw: b"[" * 200_000,
    "huge": lambda raw: raw + b" " * 17_000_000,
}


@pytest.mark.parametrize("fault", [*DAMAGE, "locked", "missing", "no database"])
def test_a_file_that_cannot_be_read_is_one_warning_and_no_alarm(cron, caplog, fault):
    cron.save({"last_run_at": cron.time()})
    cron.ran(status="running")
    with closing(sqlite3.connect(cron.ledger)) as other:
        if fault in DAMAGE:
            cron.jobs.write_bytes(DAMAGE[fault](cron.jobs.read_bytes()))
        elif fault == "locked":
            other.execute("BEGIN EXCLUSIVE")
        elif fault == "missing":
            cron.ledger.unlink()
        else:
            cron.ledger.write_text("not a database, " * 100)
        cron.rig.advance(HOUR)
        cron.wait(5, beating=True)
        findings = [each for each in cron.home.findings() if "cannot be read" in each.message]

    [warning] = [each.getMessage() for each in caplog.records]
    assert str(cron.jobs if fault in DAMAGE else cron.ledger) in warning
    assert [(each.level, each.message) for each in findings] == [("warning", warning)]
    assert cron.rig.deliveries() == []


def test_a_list_with_a_bom_crlf_and_odd_values_is_read(cron):
    cron.save({"name": "Sauvegarde é"}, {"name": [], "next_run_at": {}, "last_run_at": 7, "prompt": 1})
    cron.jobs.write_bytes(b"\xef\xbb\xbf" + cron.jobs.read_bytes().replace(b"\n", b"\r\n"))
    cron.ran("j0")
    cron.ran("j1", error=b"\xff")
    assert cron.alerts("job") == [("Sauvegarde é",), ("j1",)]


def test_a_run_that_a_webhook_may_have_started_wakes_nobody_by_failing(cron):
    wake = {"name": "wake", "url": cron.receiver.url, "events": ["alert:*"], "format": "wake", "secret": "s"}
    cron.home.save({"webhookd": {"outbound": [wake]}})
    cron.rig.open()
    cron.save({})
    cron.rig.advance(5)
    cron.ran(source="direct")
    cron.ran(source="builtin")
    cron.rig.instance.jobs.look()
    assert (len(cron.rig.deliveries()), len(cron.rig.skipped())) == (1, 1)


@pytest.mark.slow
def test_install_starts_a_worker_that_stays_until_no_job_is_left(cron):
    cron.save({})
    cron.home.install()
    assert control.is_autostarted(cron.home.state_dir)
    control.stop(cron.home.state_dir)

    impatient = f"""
from pathlib import Path
import {autostart.__name__} as autostart
autostart.LINGER = 0.1
autostart.run(Path({str(cron.home.config_path)!r}))
"""
    with subprocess.Popen([sys.executable, "-c", impatient]) as worker:
        try:
            for count in (1, 2):  # Some seconds lie between two looks, in which it would have left.
                eventually(lambda: control.is_autostarted(cron.home.state_dir))
                cron.rig.advance(60)
                cron.ran()
                cron.receiver.wait_for(count)
            cron.save({"enabled": False})
            assert worker.wait(60) == 0
        finally:
            worker.kill()
