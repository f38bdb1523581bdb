import json

import pytest

from tests.support.waiting import eventually
from webhookd.operations import figures, log
from webhookd.operations.log import Filter

SECRET = "a-secret-for-the-tests"


@pytest.fixture
def filled(each_rig, make_receiver):
    picky = make_receiver(lambda request: 400 if request.json["extra"]["n"] % 2 else 200)
    each_rig.configure(
        {"url": picky.url, "secret": SECRET}, {"name": "pongs", "url": picky.url, "events": "pong"}
    )
    each_rig.emit(4, session="a")
    each_rig.advance(100)
    each_rig.emit(2, name="pong", session="b'; --\0")
    each_rig.drain()
    return each_rig


def test_filters_combine(filled):
    everything = filled.deliveries()
    cases = [
        ({"endpoint": "ci"}, 6),
        ({"state": "failed"}, 4),
        ({"endpoint": "ci", "state": "failed"}, 3),
        ({"event": "pong", "state": "delivered"}, 2),
        ({"session": "b'; --\0"}, 4),
        ({"session": "%"}, 0),
        ({"since": filled.clock.now() - 90, "endpoint": "ci"}, 2),
        ({"since": filled.clock.now() + 90}, 0),
        ({"endpoint": ("pongs", "ci"), "state": ("failed", "expired")}, 4),
        ({"event": ("ping", "pong"), "state": "failed"}, 4),
        ({"session": ("a", "b")}, 4),
        ({"id_prefix": everything[0].id[:20]}, 1),
        ({"ids": (everything[0].id, everything[3].id)}, 2),
    ]
    assert [(wanted, len(filled.deliveries(**wanted))) for wanted, _ in cases] == cases


@pytest.mark.parametrize("wanted", [Filter(), Filter(endpoint="ci")])
def test_pages_cover_the_log_newest_first(filled, wanted):
    seen, before = [], None
    while page := log.deliveries(filled.instance, wanted, 3, before=before):
        seen += page
        before = page[-1].cursor

    assert seen == filled.deliveries(endpoint=wanted.endpoint)[::-1]


def test_show_has_the_request_but_no_signature_that_could_be_reused(filled):
    details = filled.show(filled.deliveries()[1].id[:12].upper())

    assert json.loads(details.request.body)["extra"] == json.loads(details.payload)["extra"] == {"n": 1}
    assert details.request.headers["X-Hermes-Signature-256"] == "[redacted]"
    assert [(attempt.result, attempt.status) for attempt in details.attempts] == [("rejected", 400)]


def test_figures_agree_with_the_log(filled):
    totals = figures.totals(filled.instance)["ci"]
    together, days = figures.last_day(filled.instance, ["ci"])
    hours = days["ci"]

    assert totals.ended == {"delivered": 3, "failed": 3}
    assert (totals.duration.buckets[-1][1], totals.latency.buckets[-1][1]) == (6, 3)
    assert (len(hours), sum(hour.attempts.get("rejected", 0) for hour in hours)) == (24, 3)
    assert sum(hour.ended.get("delivered", 0) for hour in together) == 4
    assert figures.events_stored(filled.instance) == 6


def test_the_senders_event_id_finds_each_of_its_deliveries(filled):
    (receipt,) = filled.emit(name="pong", event_id="order-1042")
    filled.emit(name="pong", event_id="order-1043")

    found = filled.deliveries(event_id="order-1042")
    assert {row.endpoint: row.id for row in found} == receipt.deliveries
    assert filled.show(found[0].id).event_id == "order-1042"


def test_show_has_the_batch_as_it_was_sent_and_says_what_the_next_waits_for(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "batch": {"max": 3, "wait": "1h"}})
    each_rig.emit(8)
    each_rig.start()
    eventually(lambda: each_rig.states().count("delivered") == 6)
    ids = [row.id for row in each_rig.deliveries()]
    details, sent = each_rig.show(ids[4]), receiver.requests[1]

    assert details.batch == log.InBatch(sent.headers["x-hermes-delivery"], ids[3:6])
    assert [each["delivery_id"] for each in json.loads(details.request.body)] == ids[3:6]
    eventually(
        lambda: (
            {row.waiting for row in each_rig.deliveries(state="pending")} == {"waiting for the next batch"}
        )
    )
