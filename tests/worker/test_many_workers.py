import itertools
import threading
import time
from collections import defaultdict

import pytest

from tests.support.receiver import HANG, Reply
from tests.support.rig import Rig, numbers
from tests.support.waiting import eventually
from webhookd.cipher import Cipher
from webhookd.event import to_event
from webhookd.intake.limits import Limits
from webhookd.outbox import workers
from webhookd.signing import new_secret


def start_three(rig):
    rig.start(3)
    eventually(lambda: len(rig.status().workers) == 3)


def test_three_workers_send_each_once_in_session_order_within_one_concurrency(each_rig, make_receiver):
    receiver = make_receiver(Reply(after=0.003))
    each_rig.configure({"url": receiver.url, "concurrency": 4})
    start_three(each_rig)
    for part, session in itertools.product(range(3), range(10)):
        each_rig.emit(15, session=f"s{session}", first=15 * part)
    eventually(lambda: not each_rig.deliveries(state="pending"), timeout=60)

    by_session = defaultdict(list)
    for request in receiver.requests:
        by_session[request.json["session_id"]].append(request.json["extra"]["n"])
    assert list(by_session.values()) == [list(range(45))] * 10
    assert 1 < receiver.most_in_flight <= 4


def test_three_workers_share_one_rate_limit(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "order": "none", "rate_limit": "10/s"})
    start_three(each_rig)
    began = each_rig.clock.now()
    each_rig.emit(12)

    arrivals = sorted(request.at - began for request in receiver.wait_for(12))
    assert [at for place, at in enumerate(arrivals) if at < place / 10] == []


def test_a_worker_whose_clock_is_wrong_goes_by_the_databases(project, postgres_url, receiver):
    with Rig(project, database=postgres_url) as rig:
        rig.clock.now = lambda: time.time() + 3600
        rig.configure({"url": receiver.url, "rate_limit": "100/s"})
        rig.emit(3)
        rig.start()
        assert numbers(receiver.wait_for(3)) == [0, 1, 2]


def test_a_receiver_slower_than_any_heartbeat_gets_one_request(each_rig, receiver):
    answer = threading.Event()
    receiver.script(Reply(after=answer))
    each_rig.configure({"url": receiver.url, "timeout": 60})
    start_three(each_rig)
    each_rig.emit()
    receiver.wait_for(1)
    each_rig.advance(59)
    each_rig.emit(session="other", first=1)
    each_rig.wait_for_attempts(1, place=1)  # so a claim has looked at the lease since the clock moved
    answer.set()

    eventually(lambda: each_rig.states() == ["delivered"] * 2)
    assert numbers(receiver.requests) == [0, 1]


def test_a_result_that_comes_after_its_lease_was_taken_over_changes_nothing(each_rig, receiver):
    late = threading.Event()
    receiver.script(Reply(400, after=late))
    each_rig.configure({"url": receiver.url, "timeout": 60})
    each_rig.emit()
    each_rig.start()
    receiver.wait_for(1)
    each_rig.advance(75)
    each_rig.start()
    eventually(lambda: each_rig.states() == ["delivered"])
    late.set()
    each_rig.stop()

    assert [attempt.result for attempt in each_rig.attempts()] == ["unknown", "delivered"]
    assert each_rig.states() == ["delivered"]


def test_a_killed_workers_deliveries_go_as_soon_as_the_next_one_starts(each_rig, receiver):
    receiver.script(200, 200, HANG)
    each_rig.configure({"url": receiver.url, "timeout": 60})
    each_rig.emit(10)
    process = each_rig.project.start("run")
    receiver.wait_for(3, timeout=60)
    process.kill()
    process.wait()
    each_rig.start()

    eventually(lambda: set(each_rig.states()) == {"delivered"})
    assert list(dict.fromkeys(numbers(receiver.requests))) == list(range(10))


def test_a_change_of_order_applies_to_the_backlog(each_rig, make_receiver):
    receiver = make_receiver(Reply(after=0.002))
    each_rig.configure({"url": receiver.url, "order": "none"})
    for n in range(20):
        each_rig.emit(session=f"s{n % 3}" if n % 4 else "", first=n)
    each_rig.configure({"url": receiver.url, "order": "endpoint"})
    each_rig.drain()

    assert (numbers(receiver.requests), receiver.most_in_flight) == (list(range(20)), 1)


@pytest.mark.slow
def test_the_backlog_of_an_entry_that_all_workers_have_dropped_expires(rig, receiver):
    other = {"name": "other", "url": receiver.url, "events": ["nothing"]}
    rig.configure({"url": receiver.url}, other, retention={"failed": "10s"})
    rig.start(2)
    eventually(lambda: all(each.worker.idle_for is not None for each in rig.workers))
    rig.pause("ci")
    rig.emit()
    rig.configure(other, retention={"failed": "10s"})
    eventually(lambda: all("ci" not in each.worker._instance.config.endpoints for each in rig.workers))

    def has_expired():
        rig.advance(5)  # In steps so short that each worker sees that the other is alive.
        time.sleep(1)
        return rig.states() == ["expired"]

    eventually(has_expired, timeout=40)


def test_nothing_is_held_for_a_key_that_a_worker_which_has_just_started_has(each_rig, receiver, monkeypatch):
    rig, tries, open_payload = each_rig, [], Cipher.open
    monkeypatch.setattr("webhookd.worker.worker.HEARTBEAT", 3600)  # So that no beat tells of the newcomer.
    rig.project.dotenv(KEY=new_secret())
    rig.configure({"url": receiver.url}, encryption_key_env="KEY")
    (key_id,) = rig.instance.intake.cipher.key_ids
    rig.pause("ci")
    rig.emit()
    rig.configure({"url": receiver.url})
    rig.start()
    eventually(lambda: rig.workers[0].worker.idle_for is not None)

    now = rig.clock.now()
    rig.instance.database.write(lambda c: workers.beat(c, workers.WorkerInfo(7, "new", 1, now, now, key_id)))
    monkeypatch.setattr(Cipher, "open", lambda *given: tries.append(1) or open_payload(*given))
    rig.resume("ci")

    eventually(lambda: len(tries) > 1 or rig.deliveries()[0].held)
    assert rig.deliveries()[0].held is None


@pytest.mark.parametrize("second", ["readable", "new, and under the same key"])
def test_nothing_overtakes_a_delivery_whose_hold_turns_out_needless(each_rig, receiver, monkeypatch, second):
    rig, tries, open_payload = each_rig, [], Cipher.open
    monkeypatch.setattr("webhookd.worker.worker.HEARTBEAT", 3600)  # So that no beat tells of the newcomer.
    monkeypatch.setattr("webhookd.outbox.queue.choice.CLAIM_AHEAD", 60)  # So that one claim takes both.
    entry, key = {"url": receiver.url}, {"encryption_key_env": "KEY"}
    rig.project.dotenv(KEY=new_secret())
    rig.configure(entry)
    rig.emit()
    rig.drain()
    rig.pause("ci")
    rig.configure(entry, **key)
    (key_id,) = rig.instance.intake.cipher.key_ids
    with_key = rig.instance.intake
    rig.emit(first=1)
    rig.configure(entry)
    rig.start()
    eventually(lambda: rig.workers[0].worker.idle_for is not None)
    intake = rig.instance.intake if second == "readable" else with_key
    event = to_event({"hook_event_name": "ping", "session_id": "s", "extra": {"n": 2}}, via="api")
    Limits(rig.instance.database, rig.clock).accept(intake, [event], spooled=False)

    now = rig.clock.now()
    rig.instance.database.write(lambda c: workers.beat(c, workers.WorkerInfo(7, "new", 1, now, now, key_id)))
    monkeypatch.setattr(Cipher, "open", lambda *given: tries.append(1) or open_payload(*given))
    rig.resume("ci")
    eventually(lambda: len(tries) > 1)
    rig.stop()
    rig.configure(entry, **key)
    rig.advance(3)
    rig.start()

    assert numbers(receiver.wait_for(3)) == [0, 1, 2]
