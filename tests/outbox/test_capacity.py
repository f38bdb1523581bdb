import os
from pathlib import Path

import pytest

from tests.support.waiting import eventually
from webhookd import EventError, OutboxFullError

DAY = 86400
MIB = 1024 * 1024
TEXT = "x" * 20_000


def fill(rig, **event):
    with pytest.raises(OutboxFullError, match="max_size"):
        for _ in range(200):
            rig.emit(text=TEXT, **event)


def test_finished_history_makes_way_for_new_events(each_rig, receiver):
    each_rig.configure({"url": receiver.url}, max_size="1MiB")
    for part in range(5):
        each_rig.emit(30, text=TEXT, first=30 * part)
        each_rig.drain()

    assert len(receiver.accepted) == 150
    assert 30 <= len(each_rig.deliveries()) < 50
    assert each_rig.deliveries()[-1].id == receiver.accepted[-1].json["delivery_id"]


def test_the_largest_backlog_stops_collecting_first_and_nothing_pending_is_dropped(each_rig, receiver):
    each_rig.configure(
        {"name": "dead", "url": receiver.url, "secret_env": "UNSET", "events": ["big", "both"]},
        {"name": "live", "url": receiver.url, "events": ["both"]},
        max_size="1MiB",
    )
    fill(each_rig, name="big")
    kept = [delivery.id for delivery in each_rig.deliveries()]
    [receipt] = each_rig.emit(name="both")
    each_rig.drain()

    assert list(receipt.deliveries) == ["live"]
    assert len(receiver.accepted) == 1
    assert [delivery.id for delivery in each_rig.deliveries(state="pending")] == kept
    assert "largest backlog" in each_rig.skipped(1, endpoint="dead")[0].reason
    assert any('"dead": not collecting' in finding.message for finding in each_rig.status().findings)


def test_a_refused_event_can_be_sent_again_under_its_id_once_there_is_room(each_rig, receiver):
    each_rig.configure({"url": receiver.url}, max_size="1MiB")
    fill(each_rig)
    with pytest.raises(OutboxFullError):
        each_rig.emit(event_id="key")
    each_rig.cancel()

    assert each_rig.emit(event_id="key")[0].deliveries


def test_a_batch_larger_than_the_outbox_is_refused_and_costs_no_history(each_rig, receiver):
    each_rig.configure({"url": receiver.url}, max_size="1MiB")
    each_rig.emit()
    each_rig.drain()
    with pytest.raises(EventError, match="more than the whole outbox holds"):
        each_rig.emit(60, text=TEXT)

    assert each_rig.states() == ["delivered"]


def test_a_large_batch_is_stored_whole_or_not_at_all(each_rig, receiver):
    each_rig.configure({"url": receiver.url}, max_size="2MiB")
    each_rig.emit(1500)
    each_rig.cancel()
    each_rig.emit(2100)  # its last part fits only once history has gone
    assert len(each_rig.deliveries(state="pending")) == 2100

    with pytest.raises(OutboxFullError):
        each_rig.emit(1100)
    assert len(each_rig.deliveries(state="pending")) == 2100


def test_a_worker_prunes_each_state_after_its_own_retention(each_rig, receiver):
    receiver.script(400)
    each_rig.configure({"url": receiver.url}, {"name": "held", "url": receiver.url, "secret_env": "UNSET"})
    each_rig.emit(2)
    each_rig.drain()
    each_rig.start()

    each_rig.advance(8 * DAY)
    eventually(lambda: each_rig.states() == ["failed", "pending", "pending"])
    each_rig.advance(23 * DAY)
    eventually(lambda: each_rig.states() == ["expired", "expired"])
    assert each_rig.deliveries()[0].detail == "held for longer than 30d"


def test_an_id_is_remembered_for_a_week_whatever_the_retention(each_rig, receiver):
    each_rig.configure({"url": receiver.url}, retention={"delivered": "1h"})
    each_rig.emit(event_id="key")
    each_rig.drain()
    each_rig.advance(6 * DAY)
    assert each_rig.prune() == 1

    assert each_rig.emit(event_id="key")[0].duplicate
    each_rig.advance(2 * DAY)
    assert not each_rig.emit(event_id="key")[0].duplicate


def test_only_the_last_thousand_skips_are_kept(each_rig, receiver):
    each_rig.configure({"url": receiver.url, "events": ["other"]})
    each_rig.emit(700)
    each_rig.emit(700, name="later")

    events = [skip.event for skip in each_rig.skipped()]
    assert events == ["later"] * 700 + ["ping"] * 300


def test_sqlite_gives_space_back(rig, receiver):
    def on_disk():
        return sum(
            path.stat().st_size for path in Path(rig.instance.database.address).parent.glob("outbox.db*")
        )

    rig.configure({"url": receiver.url}, redact=False)
    rig.emit(30, text=os.urandom(MIB // 2).hex())
    rig.cancel()
    assert on_disk() > 30 * MIB

    rig.advance(31 * DAY)
    assert (rig.count_prunable(), rig.prune()) == (30, 30)
    assert Path(rig.instance.database.address).stat().st_size < MIB
    assert on_disk() < 17 * MIB  # the write-ahead log keeps up to 16
