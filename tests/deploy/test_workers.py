"""A worker that is killed, is short of files or of time, or meets a fault of its own."""

import itertools
import json
import logging

import pytest

from tests.deploy.machines import entry, numbers
from tests.support.receiver import HANG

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


class BreaksOnce(logging.Handler):
    """An application's log handler, which raises when it is first told of the damaged file."""

    def __init__(self):
        super().__init__()
        self.broke = False

    def emit(self, record):
        if "damaged.json" in record.getMessage() and not self.broke:
            self.broke = True
            raise RuntimeError("the log's collector is away")
