"""What keeps a delivery from being sent twice. Each of these tests fails if its safeguard is taken out."""

import threading
import time

from tests.support.receiver import Reply
from tests.support.rig import Rig, RunningWorker, numbers
from tests.support.waiting import eventually
from webhookd.clock import Clock
from webhookd.outbox import Database, entries
from webhookd.outbox.queue.claim import Turn, record_and_claim
from webhookd.outbox.queue.sender_shares import Room
from webhookd.worker import send


def lease_to_another_worker(rig):
    database, config = rig.instance.database, rig.instance.config.endpoints

    def claim(connection):
        moment = database.moment(connection)
        entries.adopt(connection, config, entries.Written(), 1, [], moment)
        return record_and_claim(connection, Turn(1, Room(1)), lambda *_: config, moment).claims

    assert len(database.write(claim)["ci"].requests) == 1


def test_a_worker_whose_clock_runs_ahead_takes_no_lease_early(project, postgres_url, receiver):
    with Rig(project, database=postgres_url) as rig:
        rig.configure({"url": receiver.url, "timeout": 60})
        rig.emit()
        lease_to_another_worker(rig)
        rig.emit(session="other", first=1)
        wrong = Clock()
        wrong.now = lambda: time.time() + 3600
        rig.workers.append(RunningWorker(project.config_path, wrong))
        rig.wait_for_attempts(1, place=1)

        assert numbers(receiver.requests) == [1]
        assert rig.deliveries()[0].attempts == 0


def test_a_sender_gets_no_more_than_200_ms_ahead_of_the_record(rig, make_receiver, monkeypatch, caplog):
    monkeypatch.setattr("webhookd.outbox.queue.choice.CLAIM_AHEAD", 60)
    monkeypatch.setattr("webhookd.worker.senders._START_WITHIN", 60)
    is_locked = threading.Event()
    receiver = make_receiver(Reply(after=0.02))
    receiver.script(200, Reply(after=is_locked))
    rig.configure({"url": receiver.url, "timeout": 60})
    rig.emit(40)
    rig.start()
    receiver.wait_for(2)
    assert sum(delivery.waiting == "being sent" for delivery in rig.deliveries()) >= 39

    with rig.locked():
        is_locked.set()
        eventually(lambda: "locked by another process" in caplog.text)
        time.sleep(0.5)  # Without the safeguard, some 25 more would be sent meanwhile.
        assert len(receiver.requests) <= 2 + 11  # At 20 ms each, 11 start within 200 ms of the second.
    assert numbers(receiver.wait_for(40)) == list(range(40))


def test_a_worker_that_was_frozen_does_not_send_what_another_has_taken(each_rig, receiver, monkeypatch):
    frozen, thaw, build = threading.Event(), threading.Event(), send.build_request

    def freeze_the_first(*arguments):
        if not frozen.is_set():
            frozen.set()
            thaw.wait(60)
        return build(*arguments)

    monkeypatch.setattr(send, "build_request", freeze_the_first)
    each_rig.configure({"url": receiver.url})
    each_rig.emit()
    each_rig.start()
    assert frozen.wait(30)
    each_rig.advance(25)
    each_rig.start()
    eventually(lambda: each_rig.states() == ["delivered"])
    thaw.set()
    each_rig.stop()

    assert len(receiver.requests) == 1


def test_leases_that_ran_out_in_an_outage_are_not_taken_at_once(rig, receiver, caplog, monkeypatch):
    monkeypatch.setattr("webhookd.worker.threads._GRACE", 600)
    caplog.set_level("INFO", "webhookd")
    rig.configure({"url": receiver.url})
    rig.emit()
    lease_to_another_worker(rig)
    rig.start()
    eventually(lambda: "worker started" in caplog.text)
    with rig.locked():
        rig.advance(6)  # A heartbeat falls due, and fails.
        eventually(lambda: "locked by another process" in caplog.text)
        rig.advance(60)
    eventually(lambda: "the outbox can be used again" in caplog.text)
    rig.emit(session="other", first=1)
    rig.wait_for_attempts(1, place=1)
    assert numbers(receiver.requests) == [1]

    monkeypatch.setattr("webhookd.worker.threads._GRACE", 0)
    assert numbers(receiver.wait_for(2)) == [1, 0]


def test_a_turn_from_before_an_outage_takes_no_lease_after_it(rig, receiver, caplog, monkeypatch):
    monkeypatch.setattr("webhookd.worker.threads._GRACE", 600)
    monkeypatch.setattr("webhookd.worker.dispatcher.RETRY_AFTER", 600)
    asked, over, write = threading.Event(), threading.Event(), Database.write

    def keep_turns_waiting(database, work, **options):
        if "_take_turn" in repr(work):
            asked.set()
            over.wait(60)
        return write(database, work, **options)

    rig.configure({"url": receiver.url})
    rig.emit()
    lease_to_another_worker(rig)
    monkeypatch.setattr(Database, "write", keep_turns_waiting)
    rig.emit(session="other", first=1)
    rig.start()
    assert asked.wait(30)
    with rig.locked():
        rig.advance(60)  # A heartbeat falls due, and fails.
        eventually(lambda: "locked by another process" in caplog.text)
    over.set()
    rig.wait_for_attempts(1, place=1)

    assert numbers(receiver.requests) == [1]
    assert rig.deliveries()[0].attempts == 0
