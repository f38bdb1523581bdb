"""The outbox is deleted, swapped, restored or dropped while webhookd runs."""

import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.programs import need
from tests.support.rig import Rig, numbers
from tests.support.waiting import eventually
from tests.web.served import entry, in_thread
from webhookd import OutboxError
from webhookd.instance import Instance
from webhookd.operations.status import status
from webhookd.outbox import schema
from webhookd.worker.chores.heartbeat import Heartbeat

STORED = Path(__file__).parents[1] / "stored" / "1.0.0"
WARNING = "earlier events may be missing"


def stored(file):
    """The `extra.n` of the events in the file that has this name now, as another process finds them."""
    query = "SELECT json_extract(CAST(payload AS TEXT), '$.extra.n') FROM webhookd_events ORDER BY seq"
    program = f"import sqlite3; print(*(n for n, in sqlite3.connect({str(file)!r}).execute({query!r})))"
    done = subprocess.run([sys.executable, "-IS", "-c", program], capture_output=True, text=True, check=True)
    return [int(n) for n in done.stdout.split()]


def back_up(source, target):
    with closing(sqlite3.connect(source, timeout=20)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def delete(*suffixes):
    def act(file, backup):
        for suffix in suffixes:
            Path(f"{file}{suffix}").unlink(missing_ok=True)

    return act


def swap_all(file, backup):
    delete("-wal", "-shm")(file, backup)
    backup.replace(file)


def is_reported(instance):
    return any(WARNING in finding.message for finding in status(instance).findings)


@pytest.mark.parametrize(
    ("fault", "kept"),
    [
        pytest.param(delete("-wal", "-shm", ""), [], id="all deleted"),
        pytest.param(delete(""), [], id="the database deleted"),
        pytest.param(delete("-wal"), [0, 1], id="the log deleted"),
        pytest.param(delete("-shm"), [0, 1], id="the log's index deleted"),
        pytest.param(swap_all, [0], id="all swapped"),
        pytest.param(lambda file, backup: backup.replace(file), [0], id="the database swapped"),
        pytest.param(lambda file, _: file.parent.rename(file.parent.with_name("x")), [], id="folder moved"),
        pytest.param(lambda file, _: shutil.rmtree(file.parent, ignore_errors=True), [], id="folder removed"),
    ],
)
def test_nothing_is_accepted_into_a_file_that_is_gone(project, receiver, caplog, fault, kept):
    project.configure(entry(receiver.url))
    file, backup = project.state_dir / "outbox.db", project.path / "backup.db"
    with in_thread(project) as client:
        client.emit(extra={"n": 0})
        client.wait_for(1, state="delivered")
        back_up(file, backup)
        client.emit(extra={"n": 1})
        client.wait_for(2, state="delivered")

        # The steps of the fault are not interleaved with the reopening, so that its result is certain.
        with client.instance.database._preparing:
            fault(file, backup)
        client.emit(extra={"n": 2})
        assert stored(file) == [*kept, 2]
        project.capture({"hook_event_name": "a", "extra": {"n": 3}})

        assert sorted(numbers(receiver.wait_for(4))) == [0, 1, 2, 3]
        assert stored(file) == [*kept, 2, 3]
        assert is_reported(client.instance)
        client.instance.database.check()
    assert caplog.text.count("was deleted or replaced") == 1


def test_a_file_that_is_moved_aside_takes_its_newest_events_along(rig, receiver):
    rig.configure({"url": receiver.url})
    rig.emit(3)
    file = Path(rig.instance.database.address)
    aside = file.rename(file.with_name("aside.db"))
    rig.emit(first=3)

    assert (stored(aside), stored(file)) == ([0, 1, 2], [3])


@pytest.mark.parametrize("suffixes", [("", "-wal", "-shm"), ("",), ("-wal",), ("-shm",)], ids=" ".join)
def test_a_transaction_during_which_files_are_deleted_is_kept_once(rig, receiver, suffixes):
    rig.configure({"url": receiver.url})
    rig.emit()
    database, tries = rig.instance.database, []

    def write(connection):
        connection.exec_driver_sql("INSERT INTO webhookd_sources VALUES ('test', 7)")
        if not tries:
            delete(*suffixes)(database.address, None)
        tries.append(1)

    database.write(write)
    database.close()
    with closing(sqlite3.connect(database.address)) as new:
        assert new.execute("SELECT count(*) FROM webhookd_sources WHERE via = 'test'").fetchone() == (1,)


@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_threads_that_emit_while_a_file_goes_lose_nothing_that_they_began_afterwards(rig, receiver, suffix):
    rig.configure({"url": receiver.url})
    rig.emit()
    file, gone, sure = rig.instance.database.address, threading.Event(), []

    def emit(first):
        for n in range(first, first + 30):
            if n == 110:
                Path(file + suffix).unlink()
                gone.set()
            must_stay = suffix or gone.is_set()
            rig.emit(first=n)
            rig.deliveries()
            sure.extend([n] if must_stay else [])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(emit, (100, 200, 300, 400)))
    found = stored(file)
    assert len(sure) >= 20 and set(sure) <= set(found) and len(set(found)) == len(found)
    rig.instance.database.check()


def test_two_users_of_a_file_both_go_on_when_its_log_is_deleted(rig, project, receiver):
    rig.configure({"url": receiver.url})
    rig.emit()
    worker = project.start("run")
    receiver.wait_for(1)
    eventually(lambda: rig.states() == ["delivered"])
    delete("-wal")(rig.instance.database.address, None)
    rig.emit(first=1)

    assert numbers(receiver.wait_for(2)) == [0, 1]
    worker.wait_for("was deleted or replaced")
    assert stored(rig.instance.database.address) == [0, 1]


def psql(url, script):
    """Restore as the manual says to. If the worker happens to win a deadlock, it is done again."""
    command = [need("psql"), "--single-transaction", "--set=ON_ERROR_STOP=1", "--quiet", url]
    for _ in range(3):
        done = subprocess.run(command, input=script, capture_output=True, encoding="utf-8")
        if "deadlock detected" not in done.stderr:
            break
    assert done.returncode == 0, done.stderr


def take_backup(url, folder):
    """Returns a function that restores it in place."""
    if url.startswith("postgresql"):
        command = [need("pg_dump"), "--clean", "--if-exists", "--table=webhookd_*", url]
        script = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
        return lambda: psql(url, script)
    back_up(url.removeprefix("sqlite:///"), folder / "backup.db")
    return lambda: back_up(folder / "backup.db", url.removeprefix("sqlite:///"))


def goes_on_and_says_so(rig, receiver, caplog):
    rig.emit(session="afterwards", first=99)
    rig.advance(5)
    eventually(lambda: 99 in numbers(receiver.requests))
    eventually(lambda: is_reported(rig.instance))
    assert WARNING in caplog.text


def start_and_deliver_one(rig, receiver):
    rig.configure({"url": receiver.url})
    rig.emit()
    rig.start()
    eventually(lambda: rig.states() == ["delivered"])


@pytest.mark.parametrize("age", ["from before the endpoint", "with a backlog", "from another machine"])
def test_a_worker_goes_on_after_a_backup_is_restored(each_rig, database_url, receiver, caplog, tmp_path, age):
    each_rig.configure({"url": receiver.url, "name": "ci" if age == "with a backlog" else "earlier"})
    each_rig.emit(first=7)
    database = each_rig.instance.database
    if age == "from another machine":  # Its workers have run for longer than ours.
        database.write(lambda c: c.exec_driver_sql("UPDATE webhookd_instance SET awake = 1e6"))
    restore = take_backup(database_url, tmp_path)
    database.write(lambda c: c.exec_driver_sql("UPDATE webhookd_instance SET awake = 0"))
    each_rig.configure({"url": receiver.url})
    each_rig.emit()
    each_rig.start()
    eventually(lambda: set(each_rig.states(endpoint="ci")) == {"delivered"})
    restore()

    goes_on_and_says_so(each_rig, receiver, caplog)
    if age == "with a backlog":
        eventually(lambda: numbers(receiver.requests).count(7) == 2)
        assert len({r.json["delivery_id"] for r in receiver.requests if r.json["extra"]["n"] == 7}) == 1


def test_a_worker_goes_on_after_a_backup_from_1_0_0_is_restored(
    each_rig, database_url, receiver, caplog, tmp_path
):
    each_rig.settings["instance"] = "stored"
    start_and_deliver_one(each_rig, receiver)
    if each_rig.instance.database.is_sqlite:
        back_up(shutil.copy(STORED / "outbox.db", tmp_path / "old.db"), each_rig.instance.database.address)
    else:
        dump = (STORED / "postgres.sql").read_text(encoding="utf-8")
        tables = re.findall(r"CREATE TABLE (\S+)", dump)
        psql(database_url, f"DROP TABLE {', '.join(tables)} CASCADE;\n{dump}")

    goes_on_and_says_so(each_rig, receiver, caplog)
    assert "retrying" in {delivery.session_id for delivery in each_rig.deliveries()}


def test_a_worker_goes_on_after_a_file_with_a_rollback_journal_is_copied_over(project, receiver, caplog):
    file, backup = project.path / "outbox.db", project.path / "backup.db"
    with Rig(project, database="outbox.db?journal=delete") as rig:
        rig.configure({"url": receiver.url})
        rig.instance.database.prepare()
        shutil.copy(file, backup)
        start_and_deliver_one(rig, receiver)
        with closing(sqlite3.connect(file)) as idle:  # A copy over a write in progress would corrupt it.
            idle.execute("BEGIN EXCLUSIVE")
            subprocess.run(["cp", backup, file], check=True)

        goes_on_and_says_so(rig, receiver, caplog)


@pytest.mark.parametrize("writes", [1, 3])
def test_no_page_of_a_file_that_was_copied_over_is_written_back(project, receiver, writes):
    file, backup = project.path / "outbox.db", project.path / "backup.db"
    with Rig(project, database="outbox.db?journal=delete") as ours, Rig(project) as theirs:
        ours.configure({"url": receiver.url})
        theirs.open()
        ours.emit(first=0)
        theirs.emit(first=1)
        shutil.copy(file, backup)
        for n in range(writes):
            ours.emit(first=10 + n)
        shutil.copy(backup, file)
        for n in range(writes):  # The file then counts as many changes as when we last looked at it.
            theirs.emit(first=20 + n)
        ours.emit(first=30)

        assert stored(file) == [0, 1, *range(20, 20 + writes), 30]
        ours.instance.database.check()


def test_a_worker_waits_while_another_instances_outbox_is_in_the_place_of_its_own(
    rig, receiver, caplog, tmp_path
):
    start_and_deliver_one(rig, receiver)
    file = rig.instance.database.address
    restore = take_backup(f"sqlite:///{file}", tmp_path)
    back_up(shutil.copy(STORED / "outbox.db", tmp_path / "theirs.db"), file)
    eventually(lambda: 'belongs to instance "stored"' in caplog.text)
    restore()

    goes_on_and_says_so(rig, receiver, caplog)
    assert numbers(receiver.requests) == [0, 99]


def drop(url, tables):
    if url.startswith("postgresql"):
        psql(url, f"DROP TABLE {', '.join(tables)} CASCADE")
    else:
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(f"BEGIN IMMEDIATE; DROP TABLE {'; DROP TABLE '.join(tables)}; COMMIT")


@pytest.mark.parametrize("also", [["webhookd_version"], []], ids=["with the version", "but for the version"])
def test_a_worker_goes_on_after_the_tables_are_dropped(each_rig, database_url, receiver, caplog, also):
    start_and_deliver_one(each_rig, receiver)
    drop(database_url, [*schema.metadata.tables, *also])

    goes_on_and_says_so(each_rig, receiver, caplog)
    assert "lost its tables" in caplog.text


@pytest.mark.parametrize("table", ["webhookd_queue", "webhookd_version"])
def test_an_outbox_that_lost_one_table_is_left_for_a_person(each_rig, database_url, project, receiver, table):
    each_rig.configure({"url": receiver.url})
    each_rig.emit()
    drop(database_url, [table])

    with (
        Instance.open(project.config_path) as instance,
        pytest.raises(OutboxError, match=f"lacks the tables {table}"),
    ):
        status(instance)
    count = "SELECT count(*) FROM webhookd_events"
    assert each_rig.instance.database.read(lambda c: c.exec_driver_sql(count).scalar()) == 1


def test_a_process_that_starts_after_the_outbox_vanished_reports_it_for_a_day(
    each_rig, database_url, project, receiver, caplog
):
    each_rig.configure({"url": receiver.url})
    each_rig.emit()
    assert not is_reported(each_rig.instance)
    each_rig.instance.close()
    if each_rig.instance.database.is_sqlite:
        Path(each_rig.instance.database.address).unlink()
    else:
        drop(database_url, [*schema.metadata.tables, "webhookd_version"])

    with Instance.open(project.config_path, each_rig.clock) as instance:
        assert is_reported(instance)
        assert "starts again empty" in caplog.text
        each_rig.clock.advance(86401)
        assert not is_reported(instance)


def test_a_beat_that_is_late_for_a_workers_stop_is_not_taken_for_a_restore(each_rig, receiver, monkeypatch):
    beat, begun = Heartbeat.beat, threading.Event()

    def late(heartbeat):
        begun.set()
        eventually(lambda: not each_rig.status().workers)
        return beat(heartbeat)

    each_rig.configure({"url": receiver.url})
    each_rig.start()
    eventually(lambda: each_rig.workers[0].worker.idle_for is not None)
    monkeypatch.setattr(Heartbeat, "beat", late)
    each_rig.advance(5)
    assert begun.wait(60)
    each_rig.stop()

    assert (each_rig.status().findings, each_rig.status().workers) == ([], [])
