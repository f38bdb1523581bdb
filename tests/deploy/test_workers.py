"""A worker that is killed, is short of files or of time, or meets a fault of its own."""

import asyncio
import itertools
import json
import logging

import psycopg
import pytest

from tests.deploy.machines import entry, numbers
from tests.support.project import COMMAND
from tests.support.receiver import HANG, Reply
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def import_orders(host, count, sessions=0):
    events = (
        {"hook_event_name": "order.paid", "extra": {"n": n}}
        | ({"session_id": f"customer-{n % sessions}"} if sessions else {})
        for n in range(count)
    )
    host.run("emit", "--file", "-", input="\n".join(map(json.dumps, events)), timeout=400)


def test_a_409_after_a_kill_is_not_taken_for_a_delivery(machine, database_url, receiver):
    host = machine("host", database_url, entry(receiver, order="none", timeout=60))
    import_orders(host, 300)
    arrivals = itertools.count()
    receiver.default = lambda _: 200 if next(arrivals) < 100 else HANG
    worker = host.start_worker()
    receiver.wait_for(108)  # Each of the endpoint's eight senders is waiting for an answer.
    worker.kill()
    worker.wait()
    in_flight = {request.json["delivery_id"] for request in receiver.requests if request.status is None}

    receiver.default = 409
    host.start_worker()

    states = host.settled(timeout=120)
    taken = {request.json["delivery_id"] for request in receiver.accepted}
    guessed = {delivery.id for delivery in host.log(state="delivered")} - taken
    assert len(guessed) == 0
    assert set(states) == {"delivered", "failed"}
    assert ["may" in each.detail for each in host.log(state="failed") if each.id in in_flight] == [True] * 8
    receiver.default = 200
    host.run("replay", "--yes")
    assert host.settled() == {"delivered": 300}
    assert sorted(numbers(receiver.accepted)) == list(range(300))


@pytest.mark.parametrize("retry", [{}, {"final_statuses": [409]}], ids=["by default", "as a final status"])
def test_a_409_after_a_502_is_not_taken_for_a_delivery(machine, database_url, receiver, retry):
    host = machine("host", database_url, entry(receiver, retry={"first_delay": "10ms"} | retry))
    receiver.script(502, 409)
    host.outbox.emit("order.paid", {"n": 0})
    host.start_worker()

    assert host.settled() == {"failed": 1}
    assert "may" in host.log()[0].detail
    host.run("replay")
    assert host.settled() == {"delivered": 1}
    assert [request.status for request in receiver.requests] == [502, 409, 200]


def test_a_batch_that_is_refused_with_422_is_split_until_the_bad_event_fails_alone(
    machine, database_url, receiver
):
    receiver.default = lambda request: 422 if any(each["extra"]["n"] == 11 for each in request.json) else 200
    host = machine("host", database_url, entry(receiver, batch={"max": 16, "wait": "10ms"}))
    import_orders(host, 16)
    host.start_worker()

    assert host.settled() == {"delivered": 15, "failed": 1}
    assert len(receiver.requests[0].json) == 16
    arrived = [each["extra"]["n"] for request in receiver.accepted for each in request.json]
    assert arrived == [n for n in range(16) if n != 11]


@pytest.mark.timeout(600)
def test_an_edit_of_order_over_a_large_backlog_keeps_within_a_statement_timeout(
    machine, postgres_url, make_receiver
):
    busy, other = make_receiver(), make_receiver()
    bystander = entry(other, "other", events=["user.*"])
    host = machine("host", postgres_url, entry(busy, order="session"), bystander)
    host.run("run", "--until-idle")
    import_orders(host, 200_000, sessions=1000)
    host.outbox.emit("user.joined")
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET statement_timeout = '1s'")

    host.deploy(entry(busy, order="endpoint"), bystander)
    host.start_worker()

    other.wait_for(1)
    assert numbers(busy.wait_for(1500, timeout=120))[:1200] == list(range(1200))
    assert busy.most_in_flight == 1


def test_a_worker_that_is_short_of_files_blames_no_receiver(machine, database_url, make_receiver):
    entries = [entry(make_receiver(Reply(after=1)), f"shop-{n}", timeout=60) for n in range(64)]
    host = machine("host", database_url, *entries)
    import_orders(host, 12)

    worker = host.launch("worker", "sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *COMMAND, "run")

    assert host.settled(timeout=120) == {"delivered": 64 * 12}
    blamed = [line for line in worker.output.splitlines() if "is down" in line or "is failing" in line]
    assert blamed == []
    assert {delivery.attempts for delivery in host.log()} == {1}


class BreaksOnce(logging.Handler):
    """An application's log handler, which raises when it is first told of the damaged file."""

    def __init__(self):
        super().__init__()
        self.broke = False

    def emit(self, record):
        if "damaged.json" in record.getMessage() and not self.broke:
            self.broke = True
            raise RuntimeError("the log's collector is away")


def test_a_worker_in_an_application_logs_a_fault_in_a_chore_and_goes_on(
    machine, database_url, receiver, caplog, monkeypatch
):
    host = machine("host", database_url, entry(receiver), autostart=False)
    outbox, handler = host.outbox, BreaksOnce()
    monkeypatch.setattr(logging.getLogger("webhookd"), "handlers", [handler])

    def use():
        outbox.emit("order.paid", {"n": 0})
        receiver.wait_for(1)
        host.write(host.state_dir / "spool" / "damaged.json", b"")  # as a power loss can leave one
        eventually(lambda: handler.broke)
        spooled = {"hook_event_name": "order.paid", "extra": {"n": 1}}
        host.run("hook", "--config", host.config_path, input=json.dumps(spooled))
        outbox.emit("order.paid", {"n": 2})
        receiver.wait_for(3)

    async def application():
        async with outbox.worker():
            await asyncio.to_thread(use)

    asyncio.run(application())

    assert sorted(numbers(receiver.accepted)) == [0, 1, 2]
    assert "the log's collector is away" in caplog.text
