import threading

from tests.support.receiver import HANG, Reply
from tests.support.rig import Rig, numbers
from tests.support.waiting import eventually

QUICK = {"first_delay": 0.01}
DAY = 86400


def health(rig):
    return rig.status().endpoints[0].health


def test_a_receiver_down_for_a_day_gets_all_300_in_order_after_restarts(each_rig, make_receiver):
    receiver = make_receiver(strict=True, clock=each_rig.clock)
    receiver.down()
    each_rig.configure({"url": receiver.url})
    for part in range(3):
        each_rig.emit(100, first=100 * part)
        each_rig.start()
        each_rig.wait_for_attempts(2 * part + 1)
        each_rig.advance(DAY / 3)
        each_rig.wait_for_attempts(2 * part + 2)
        each_rig.stop()
        each_rig.advance(60)
    assert health(each_rig) == "down"

    receiver.up()
    each_rig.drain()
    assert numbers(receiver.accepted) == list(range(300))
    assert health(each_rig) == "ok"


def test_a_first_event_that_always_fails_holds_its_session_for_order_timeout_only(each_rig, make_receiver):
    receiver = make_receiver(lambda request: 200 if request.json["extra"]["n"] else 500)
    each_rig.configure({"url": receiver.url, "order_timeout": "1h", "retry": {"first_delay": "1m"}})
    each_rig.emit(5)
    each_rig.start()
    for attempts, wait in enumerate((60, 120, 240, 480, 960), 1):
        each_rig.wait_for_attempts(attempts)
        each_rig.advance(wait)
    each_rig.wait_for_attempts(6)
    assert (receiver.accepted, health(each_rig)) == ([], "failing")

    each_rig.advance(3600 - 1860)
    assert numbers(receiver.wait_for(4, accepted=True)) == [1, 2, 3, 4]
    assert each_rig.states()[0] == "pending"


def test_a_503_for_one_delivery_lets_its_successors_go_while_others_succeed(rig, make_receiver):
    receiver = make_receiver(lambda request: 200 if request.json["extra"]["n"] else 503)
    rig.configure({"url": receiver.url, "order_timeout": "1m", "retry": {"first_delay": "10m"}})
    rig.emit(2)
    rig.start()
    rig.wait_for_attempts(1)
    rig.emit(session="other", first=2)
    rig.wait_for_attempts(1, place=2)
    rig.advance(600)
    rig.wait_for_attempts(2)
    rig.emit(session="other", first=3)
    rig.wait_for_attempts(1, place=3)
    rig.advance(60)

    assert numbers(receiver.wait_for(3, accepted=True)) == [2, 3, 1]


def test_the_breaker_sends_one_probe_at_a_time_in_turns_then_releases_the_backlog(each_rig, make_receiver):
    receiver = make_receiver(503)
    each_rig.configure(
        {"url": receiver.url, "order": "none", "concurrency": 1, "retry": {"first_delay": "1h"}}
    )
    each_rig.emit(8)
    each_rig.start()
    eventually(lambda: health(each_rig) == "down")
    for probes in range(1, 4):
        each_rig.advance(30)
        eventually(lambda n=5 + probes: sum(d.attempts for d in each_rig.deliveries()) == n)
    assert numbers(receiver.requests) == list(range(8))

    receiver.default = 200
    each_rig.advance(30)
    probe, *rest = numbers(receiver.wait_for(8, accepted=True))
    assert rest == sorted(set(range(8)) - {probe})


def test_a_retry_that_is_due_does_not_wait_for_the_backlog(each_rig, receiver):
    receiver.script(500)
    retry = {"first_delay": 0.001}
    each_rig.configure({"url": receiver.url, "order": "none", "concurrency": 1, "retry": retry})
    each_rig.emit(300)
    each_rig.drain()

    assert numbers(receiver.accepted).index(0) < 200


def test_one_hanging_attempt_does_not_hold_up_those_claimed_with_it(each_rig, make_receiver):
    receiver = make_receiver(lambda request: HANG if request.json["extra"]["n"] == 100 else 200)
    each_rig.configure({"url": receiver.url, "concurrency": 2, "timeout": 60})
    for n in range(200):
        each_rig.emit(session=f"s{n // 2}", first=n)
    each_rig.start()

    assert set(numbers(receiver.wait_for(198, accepted=True))) == set(range(200)) - {100, 101}


def test_endpoints_with_large_events_take_turns_at_the_memory(rig, make_receiver, monkeypatch):
    monkeypatch.setattr("webhookd.outbox.queue.choice.MEMORY", 50_000)
    receiver = make_receiver(Reply(after=0.005))
    rig.configure(*({"name": name, "url": f"{receiver.origin}/{name}", "order": "none"} for name in "abc"))
    rig.emit(12, text="x" * 100_000)
    rig.drain()

    assert receiver.most_in_flight <= 2
    assert all(5 <= [r.path for r in receiver.requests[:24]].count(f"/{name}") <= 11 for name in "abc")


def test_retry_after_rests_the_whole_endpoint(each_rig, make_receiver):
    receiver = make_receiver(clock=each_rig.clock)
    receiver.script(Reply(429, headers={"Retry-After": 600}))
    each_rig.configure({"url": receiver.url, "retry": QUICK}, {"name": "other", "url": make_receiver().url})
    each_rig.emit()
    each_rig.start()
    each_rig.wait_for_attempts(1)
    each_rig.emit(session="another", first=1)
    eventually(lambda: each_rig.states(endpoint="other") == ["delivered"] * 2)

    each_rig.advance(600)
    first, *later = receiver.wait_for(3)
    assert min(request.at for request in later) - first.at >= 600


def test_resume_ends_a_rest_that_the_receiver_asked_for(rig, receiver):
    receiver.script(Reply(429, headers={"Retry-After": 3000}))
    rig.configure({"url": receiver.url})
    rig.emit()
    rig.start()
    rig.wait_for_attempts(1)
    rig.resume("ci")

    assert numbers(receiver.wait_for(1, accepted=True)) == [0]


def test_a_410_pauses_the_endpoint_and_keeps_its_backlog(each_rig, receiver):
    receiver.script(410)
    each_rig.configure({"url": receiver.url})
    each_rig.emit(3)
    each_rig.drain()
    assert (health(each_rig), len(receiver.requests)) == ("paused", 1)
    assert all("webhookd resume ci" in delivery.held for delivery in each_rig.deliveries())

    each_rig.resume("ci")
    each_rig.drain()
    assert numbers(receiver.accepted) == [0, 1, 2]


def test_time_without_a_worker_does_not_count_toward_giving_up(each_rig, make_receiver):
    each_rig.configure({"url": make_receiver(500).url, "retry": {"give_up_after": "1h", "first_delay": "1m"}})
    each_rig.emit()
    each_rig.start()
    each_rig.wait_for_attempts(1)
    each_rig.advance(7 * DAY)
    assert each_rig.wait_for_attempts(2).state == "pending"


def test_a_backlog_behind_a_dead_endpoint_is_given_up_visibly(each_rig, receiver):
    receiver.down()
    # A jump of the clock counts as 15 s of work from the last heartbeat, which may be 5 s old already.
    each_rig.configure({"url": receiver.url, "retry": QUICK | {"give_up_after": "5s"}})
    each_rig.emit(20)
    each_rig.start()
    eventually(lambda: health(each_rig) == "down")
    each_rig.advance(31)

    eventually(lambda: set(each_rig.states()) == {"failed"})
    assert "connection refused" in each_rig.deliveries()[-1].detail


def test_nothing_is_sent_after_expires_after(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "expires_after": "1h"})
    each_rig.emit(2)
    each_rig.advance(3601)
    each_rig.emit(first=2)
    each_rig.drain()

    assert numbers(receiver.requests) == [2]
    assert each_rig.states() == ["expired", "expired", "delivered"]


def test_hanging_endpoints_do_not_hold_up_a_healthy_one(rig, make_receiver):
    hanging, healthy = make_receiver(HANG), make_receiver()
    stuck = [{"name": f"h{n}", "url": hanging.url, "order": "none", "timeout": 60} for n in range(6)]
    rig.configure(*stuck, {"url": healthy.url, "events": ["late"]}, concurrency=16)
    rig.emit(20)
    rig.start()
    hanging.wait_for(12)

    rig.emit(30, name="late")
    assert numbers(healthy.wait_for(30)) == list(range(30))
    assert hanging.most_in_flight < 16


def test_postgres_going_away_just_after_a_200_costs_no_second_request(
    project, own_postgres, receiver, caplog
):
    answer = threading.Event()
    receiver.script(Reply(after=answer))
    with Rig(project, database=own_postgres.url) as rig:
        rig.configure({"url": receiver.url, "timeout": 60})
        rig.emit(2)
        rig.start()
        receiver.wait_for(1)
        own_postgres.crash()
        answer.set()
        eventually(lambda: "cannot reach postgresql://" in caplog.text)
        own_postgres.start()

        eventually(lambda: rig.states() == ["delivered"] * 2)
    assert numbers(receiver.requests) == [0, 1]
    assert caplog.text.count("cannot reach") == 1


def test_a_locked_sqlite_file_just_after_a_200_costs_no_second_request(rig, receiver, caplog):
    answer = threading.Event()
    receiver.script(Reply(after=answer))
    rig.configure({"url": receiver.url, "timeout": 60})
    rig.emit()
    rig.start()
    receiver.wait_for(1)
    with rig.locked():
        answer.set()
        eventually(lambda: "locked by another process" in caplog.text)

    eventually(lambda: rig.states() == ["delivered"])
    assert len(receiver.requests) == 1


def test_a_worker_that_starts_beside_a_locked_sqlite_file_waits(rig, receiver, caplog):
    rig.configure({"url": receiver.url})
    rig.emit()
    with rig.locked():
        rig.start()
        eventually(lambda: "locked by another process" in caplog.text)

    eventually(lambda: rig.states() == ["delivered"])


def test_the_log_has_a_line_for_each_change_and_none_for_each_retry(rig, receiver, caplog):
    caplog.set_level("INFO", "webhookd")
    receiver.script(*[503] * 20)
    rig.configure({"url": receiver.url, "retry": {"first_delay": 0.001, "max_delay": 0.002}})
    rig.emit()
    rig.drain()

    kinds = [record.kind for record in caplog.records if hasattr(record, "kind")]
    assert kinds == ["failing", "endpoint_down", "endpoint_up"]
