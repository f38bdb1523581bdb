"""The database is read-only, frozen or locked for a while."""

import os
import signal
import sqlite3
import sys
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import psycopg
import pytest

from tests.support.rig import Rig, numbers
from tests.support.waiting import eventually, retry_database_for, wait_for_locks
from webhookd import OutboxError
from webhookd.errors import OutboxUnavailableError

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
OTHERS = """FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()
    AND backend_type = 'client backend'"""


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    retry_database_for(monkeypatch, 0.1)


def test_a_worker_recovers_from_a_read_only_spell(project, postgres_url, receiver, caplog):
    with Rig(project, database=postgres_url) as rig, psycopg.connect(postgres_url, autocommit=True) as admin:
        setting = f"ALTER DATABASE {admin.info.dbname} SET default_transaction_read_only = "
        rig.configure({"url": receiver.url})
        rig.emit()
        rig.start()
        eventually(lambda: rig.states() == ["delivered"])
        admin.execute(setting + "on")
        admin.execute(f"SELECT pg_terminate_backend(pid) {OTHERS}")
        rig.advance(5)

        eventually(lambda: "read-only" in caplog.text)
        with pytest.raises(OutboxUnavailableError, match="read-only"):
            rig.emit(first=1)
        assert [f.level for f in rig.status().findings if "read-only" in f.message] == ["error"]

        admin.execute(setting + "off")  # Connections that were made meanwhile stay read-only.
        rig.emit(first=2)
        assert numbers(receiver.wait_for(2)) == [0, 2]
        rig.instance.database.probe()


def test_the_probe_alone_lets_go_of_read_only_connections(project, postgres_url, receiver):
    with Rig(project, database=postgres_url) as rig, psycopg.connect(postgres_url, autocommit=True) as admin:
        setting = f"ALTER DATABASE {admin.info.dbname} SET default_transaction_read_only = "
        rig.configure({"url": receiver.url})
        rig.instance.database.prepare()
        admin.execute(setting + "on")
        rig.instance.database.close()
        with pytest.raises(OutboxError, match="read-only"):
            rig.instance.database.probe()
        admin.execute(setting + "off")
        rig.instance.database.probe()


@contextmanager
def frozen(server):
    """Stop the processes that serve the present connections, at a moment when none of them holds a lock."""
    with psycopg.connect(server.url, autocommit=True) as admin:
        pids = [pid for (pid,) in admin.execute(f"SELECT pid {OTHERS}")]

        def send(number):
            for pid in pids:
                os.kill(pid, number)

        def freeze():
            send(signal.SIGCONT)
            eventually(lambda: not admin.execute(f"SELECT 1 {OTHERS} AND state != 'idle'").fetchall())
            send(signal.SIGSTOP)
            return not admin.execute(f"SELECT 1 {OTHERS} AND state != 'idle'").fetchall()

        try:
            assert eventually(freeze) and pids
            yield admin
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)


@needs_signals
def test_backends_that_stop_answering_are_given_up_and_replaced(
    project, own_postgres, receiver, caplog, monkeypatch
):
    with Rig(project, database=own_postgres.url) as rig:
        rig.configure({"url": receiver.url})
        rig.emit()
        rig.start()
        eventually(lambda: rig.states() == ["delivered"])
        monkeypatch.setattr("webhookd.outbox.database.postgres.BRIEF", 0.5)
        wait_for_locks(monkeypatch, 0.25)
        with frozen(own_postgres):
            eventually(lambda: "gave no answer within 0.5 s" in caplog.text)
            with pytest.raises(OutboxUnavailableError, match="gave no answer"):
                rig.emit(first=1)
            # On a busy machine a new backend may be silent for that long too, so let calls try again.
            wait_for_locks(monkeypatch, 60)
            retry_database_for(monkeypatch, 60)
            rig.emit(first=2)
            assert numbers(receiver.wait_for(2)) == [0, 2]


@needs_signals
@pytest.mark.parametrize("command", [["run"], ["serve", "--listen", "127.0.0.1:0"]], ids=["run", "serve"])
def test_a_second_signal_ends_a_process_whose_database_is_frozen(project, own_postgres, receiver, command):
    project.configure({"name": "ci", "url": receiver.url, "events": "*"}, database=own_postgres.url)
    process = project.start(*command)
    process.wait_for("worker started")
    project.run("emit", "ping")
    receiver.wait_for(1)  # By now it has opened its connections, and so all of them get frozen.
    with frozen(own_postgres):
        process.send_signal(signal.SIGTERM)
        process.wait_for("stopping once")
        process.send_signal(signal.SIGINT)
        assert process.wait(9) == 1  # That is less than the deadline of the call that it is stuck in.


@pytest.mark.parametrize("opened", [True, False], ids=["open", "not yet open"])
@pytest.mark.parametrize(
    ("journal", "lock"),
    [
        ("wal", "BEGIN IMMEDIATE"),
        ("delete", "BEGIN IMMEDIATE"),
        ("delete", "BEGIN EXCLUSIVE"),
        ("delete", "BEGIN; SELECT * FROM sqlite_master"),
    ],
)
def test_threads_that_meet_a_locked_file_share_one_deadline(
    project, receiver, monkeypatch, journal, lock, opened
):
    deadline = 0.5
    wait_for_locks(monkeypatch, deadline)
    file = project.path / "outbox.db"
    with Rig(project, database=f"sqlite:///{file}?journal={journal}") as rig:
        rig.configure({"url": receiver.url})
        if opened:
            rig.emit()

        def is_refused(n):
            with pytest.raises(OutboxUnavailableError, match="locked by another process"):
                rig.emit(first=n)

        with closing(sqlite3.connect(file, isolation_level=None)) as other, ThreadPoolExecutor(6) as threads:
            other.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE theirs (a); {lock}")
            calls = [threads.submit(is_refused, n) for n in range(6)]
            wait(calls, return_when=FIRST_COMPLETED)
            # One after another, they would take five more deadlines. A stall uses up only one of these waits.
            assert any(not wait(calls, timeout=deadline / 10).not_done for _ in range(30))
        for call in calls:
            call.result()
        rig.emit()
        assert len(rig.deliveries()) == 1 + opened


def test_a_worker_that_starts_while_postgres_recovers_waits_for_it(project, own_postgres, receiver, caplog):
    with Rig(project, database=own_postgres.url) as rig:
        rig.configure({"url": receiver.url})
        rig.emit()
        with own_postgres.recovering():
            rig.start()
            eventually(lambda: "is starting" in caplog.text or rig.workers[0].error)
        assert rig.workers[0].error is None
        assert numbers(receiver.wait_for(1)) == [0]


def test_a_connection_that_is_in_use_when_the_others_are_closed_is_closed_too(project, postgres_url):
    with Rig(project, database=postgres_url) as rig:
        rig.configure({"url": "http://127.0.0.1:9/"})
        database = rig.instance.database
        in_use = database.read(lambda connection: database.close() or connection.connection.driver_connection)

        assert in_use.closed
