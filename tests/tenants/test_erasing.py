"""Erasing a tenant leaves the outbox as if it had never been there."""

import threading

import pytest

from tests.support.receiver import Reply
from tests.support.waiting import eventually
from tests.tenants.parts import emit, rows
from webhookd.outbox import capacity
from webhookd.outbox.entries import TENANTS_FORMS
from webhookd.outbox.history import retention
from webhookd.outbox.queue import repairs as queue_repairs
from webhookd.tenants import endpoints as tenants
from webhookd.tenants.links import portal_link, tenant_of_link

# These hold nothing of any tenant. `usage` is compared by its sum.
SHARED = ("webhookd_instance", "webhookd_workers", "webhookd_sources", "webhookd_usage")


def holdings(rig):
    tables = {name: found for name, found in rows(rig).items() if name not in SHARED}
    # A memo that lasts for minutes only lets a transaction see whether its commit got through.
    soon = rig.clock.now() + 3000
    tables["webhookd_memos"] = [row for row in tables["webhookd_memos"] if row.expires_at > soon]
    # Which settings each worker has is part of what `webhookd_workers` says.
    tables["webhookd_memos"] = [row for row in tables["webhookd_memos"] if row.key != TENANTS_FORMS]
    return tables, rig.instance.database.read(capacity.used)


def use(rig, tenant, url):
    """Leave every kind of trace: delivered, cancelled, pending and skipped events, keys and a link."""
    fields = {"url": url, "events": ["ping"]}
    _, deleted = (tenants.create(rig.instance, tenant, fields).id for _ in range(2))
    emit(rig, tenant, count=2, event_id="once")
    rig.drain()
    emit(rig, tenant, count=4, session_id="s")
    emit(rig, tenant, "unwanted")
    tenants.delete(rig.instance, deleted)
    return portal_link(rig.instance, tenant).rpartition("/")[2]


def test_nothing_of_the_tenant_stays_and_nothing_else_goes(each_rig, make_receiver, monkeypatch):
    rig, url = each_rig, make_receiver(Reply(body="thanks")).url
    kept = use(rig, "acme/2", url)
    rig.drain()
    before = holdings(rig)
    link = use(rig, "acme", url)
    assert all(len(found) > len(before[0][name]) for name, found in holdings(rig)[0].items() if found)

    monkeypatch.setattr(retention, "BATCH", 3)
    assert tenants.erase(rig.instance, "acme") == tenants.Erased(endpoints=1, deliveries=10)
    assert holdings(rig) == before
    assert [tenant_of_link(rig.instance, each) for each in (link, kept)] == [None, "acme/2"]
    assert tenants.erase(rig.instance, "acme") == tenants.Erased(0, 0)


def test_an_erasure_that_was_interrupted_is_finished_by_the_next(rig, receiver, monkeypatch):
    before, erase, calls = holdings(rig), queue_repairs.erase_deliveries, iter([True, False])
    use(rig, "acme", receiver.url)

    def interrupt_the_second(*arguments):
        if next(calls, True):
            return erase(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(retention, "BATCH", 3)
    monkeypatch.setattr(queue_repairs, "erase_deliveries", interrupt_the_second)
    with pytest.raises(KeyboardInterrupt):
        tenants.erase(rig.instance, "acme")
    assert tenants.erase(rig.instance, "acme").deliveries == 7
    assert holdings(rig) == before


def test_a_result_that_comes_after_the_erasure_leaves_no_trace(each_rig, make_receiver):
    rig, answer = each_rig, threading.Event()
    receiver, before = make_receiver(Reply(500, "private words", after=answer)), holdings(rig)
    tenants.create(rig.instance, "acme", {"url": receiver.url, "timeout": 60})
    emit(rig, "acme")
    rig.start()
    eventually(lambda: receiver.requests)

    tenants.erase(rig.instance, "acme")
    answer.set()
    rig.stop()
    assert holdings(rig) == before
