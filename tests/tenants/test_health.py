"""Tenants' trouble is not the service's, but the operator's own faults still are."""

import asyncio

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import event

from tests.support.waiting import eventually
from tests.tenants.parts import emit
from webhookd.operations import doctor, flush, log, repairs, status
from webhookd.operations.log import Filter
from webhookd.outbox import capacity
from webhookd.signing import new_secret
from webhookd.tenants import endpoints as tenants
from webhookd.web.metrics import metrics


def create(rig, url, tenant="acme", **fields):
    return tenants.create(rig.instance, tenant, {"url": url, **fields}).id


def findings(rig):
    return [(each.level, each.kind, each.endpoint) for each in status.status(rig.instance).findings]


def series(rig):
    families = text_string_to_metric_families(metrics(rig.instance).body.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_failures_backlogs_and_holds_of_tenants_leave_the_service_healthy(each_rig, make_receiver):
    refusing, busy = make_receiver(400), make_receiver(503)
    names = [create(each_rig, refusing.url), create(each_rig, busy.url), create(each_rig, busy.url)]
    assert findings(each_rig) == []
    before = series(each_rig)

    repairs.pause(each_rig.instance, names[2])
    emit(each_rig, "acme", count=2)
    each_rig.start()
    eventually(lambda: each_rig.states(endpoint=names[0]) == ["failed"] * 2)
    eventually(lambda: each_rig.deliveries(endpoint=names[1])[0].attempts)
    report = eventually(lambda: (found := status.status(each_rig.instance)).workers and found)

    assert (report.healthy, report.findings, report.endpoints, report.tenants.pending) == (True, [], [], 4)
    assert (after := series(each_rig)).keys() == before.keys()
    assert after[("webhookd_tenant_deliveries_pending",)] == 4
    row, about_it = status.of_endpoint(each_rig.instance, names[0])
    assert (row.unsent, row.tenant, [each.kind for each in about_it]) == (2, "acme", ["down", "unsent"])
    assert status.of_endpoint(each_rig.instance, names[0], "acme") == (row, [])


def test_no_worker_is_an_error_only_while_one_would_have_something_to_send(each_rig, receiver):
    paused, disabled = create(each_rig, receiver.url), create(each_rig, receiver.url)
    emit(each_rig, "acme")
    repairs.pause(each_rig.instance, paused)
    assert findings(each_rig) == [("error", "worker", None)]
    assert not any("nothing waits" in each.message for each in doctor.examine(each_rig.instance.config))

    tenants.update(each_rig.instance, disabled, {"enabled": False})
    assert findings(each_rig) == []


def test_a_missing_key_is_an_error(each_rig, receiver):
    create(each_rig, receiver.url)
    emit(each_rig, "acme")
    each_rig.project.dotenv(KEY=new_secret())
    each_rig.instance.refresh()

    assert ("error", "config", None) in findings(each_rig)
    assert any("KEY does not hold" in each.message for each in doctor.examine(each_rig.instance.config))
    assert not asyncio.run(flush.flush(each_rig.instance)).ok


def test_an_outbox_that_tenants_have_filled_is_an_error(rig, receiver):
    repairs.pause(rig.instance, create(rig, receiver.url))
    rig.configure(max_size="2MiB")
    emit(rig, "acme", extra={"text": "x" * 1_950_000})

    assert [each for each in findings(rig) if each[0] == "error"] == [("error", "full", None)]


@pytest.mark.parametrize(("tenant", "ok"), [("acme", True), (None, False)])
def test_only_the_operators_failures_fail_a_flush(rig, make_receiver, tenant, ok):
    refusing = make_receiver(400)
    rig.configure({"url": refusing.url})
    create(rig, refusing.url)
    repairs.pause(rig.instance, create(rig, refusing.url))
    emit(rig, tenant)
    flushed = asyncio.run(flush.flush(rig.instance))

    assert (flushed.ok, flushed.failed, flushed.pending) == (ok, 1, 1 if tenant else 0)


def test_what_a_screen_reads_does_not_grow_with_the_number_of_tenants(rig, make_receiver, monkeypatch):
    """SQLite counts the steps of its programs, which is a measure of work that no slow machine changes."""
    refusing, instance = make_receiver(400), rig.instance
    rig.configure({"url": refusing.url}, {"name": "zulu", "url": refusing.url + "/z"})
    rig.emit()
    steps = [0]

    def step():
        steps[0] += 1

    def add_tenants(numbers):
        for number in numbers:
            create(rig, refusing.url, str(number))
            emit(rig, str(number), session_id="cart")
        rig.drain()
        # The list of changes in size is folded at a hundred rows. Where it stands now depends on timing.
        with monkeypatch.context() as patch:
            patch.setattr(capacity, "_LONG_LEDGER", 0)
            instance.database.write(lambda connection: capacity.charged(connection, tidy=True))

    screens = {
        "status": lambda: status.status(instance),
        "metrics": lambda: metrics(instance),
        "a tenant": lambda: status.of_tenant(instance, "0"),
        **{
            repr(wanted): lambda wanted=wanted: log.deliveries(instance, Filter(**wanted), 3)
            for tenant in ({}, {"tenant": "0"})
            for wanted in (tenant, tenant | {"event": "ping"}, tenant | {"event": "none", "state": "failed"})
        },
        "a session": lambda: log.deliveries(instance, Filter(tenant="0", session="cart"), 3),
    }

    def work(screen):
        before = steps[0]
        screen()
        return steps[0] - before

    add_tenants(range(5))
    event.listen(instance.database.engine, "checkout", lambda raw, *_: raw.set_progress_handler(step, 1))
    few = {name: work(screen) for name, screen in screens.items()}
    add_tenants(range(5, 205))
    many = {name: work(screen) for name, screen in screens.items()}

    assert min(few.values()) > 0
    # Looking at a row takes at least two steps.
    assert {name: many[name] - few[name] for name in screens if many[name] > few[name] + 400} == {}

    # The list of tenants in trouble reads more of them, up to a limit.
    listing = work(lambda: status.status(instance, list_tenants=True))
    add_tenants(range(205, 305))
    assert work(lambda: status.status(instance, list_tenants=True)) < listing + 200
