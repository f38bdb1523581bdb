"""Sending a tenant's endpoint a test, and what the tenant can learn from answers."""

import asyncio

import pytest

from tests.support.receiver import HANG, Reply
from webhookd.errors import UsageError
from webhookd.operations import log, trial
from webhookd.tenants import endpoints as tenants

OPERATORS = "operators-secret-7d3f0a9b"


def try_it(rig, endpoint):
    event = trial.made_up_for_tenant("test", {"guess": OPERATORS})
    return trial.trial(rig.instance, event, endpoint=endpoint.id, tenant=endpoint.tenant)


def test_what_is_masked_for_a_tenant_betrays_none_of_the_operators_secrets(rig, make_receiver):
    rig.configure({"url": "https://ci.example/", "secret": OPERATORS}, redact=["guess-[0-9]+"])
    receiver = make_receiver(Reply(200, body=f"{OPERATORS} guess-1 tenants-own-token".encode()))
    fields = {"url": receiver.url, "headers": {"X-Token": "tenants-own-token"}}
    endpoint = tenants.create(rig.instance, "acme", fields)
    event = trial.made_up_for_tenant("test", {"guess": OPERATORS})
    event.tenant = "acme"
    (receipt,) = rig.instance.accept([event])
    rig.drain()

    (tried,) = asyncio.run(try_it(rig, endpoint))
    logged = log.show(rig.instance, receipt.deliveries[endpoint.id], tenant="acme")
    assert tried.attempt.response == logged.attempts[0].response == f"{OPERATORS} guess-1 [redacted]"
    assert all(OPERATORS in text for text in (tried.request.body, logged.request.body, logged.payload))


def test_a_tenant_can_have_only_a_few_tests_under_way(rig, make_receiver):
    hanging, well = make_receiver(HANG), make_receiver()
    stuck = tenants.create(rig.instance, "acme", {"url": hanging.url, "timeout": 60})
    own, others = (tenants.create(rig.instance, name, {"url": well.url}) for name in ("acme", "other"))

    async def crowd():
        waiting = [asyncio.create_task(try_it(rig, stuck)) for _ in range(trial.MOST_AT_ONCE)]
        await asyncio.to_thread(hanging.wait_for, trial.MOST_AT_ONCE)
        with pytest.raises(UsageError, match="under way"):
            await try_it(rig, own)
        await try_it(rig, others)
        for task in waiting:
            task.cancel()
        await asyncio.wait(waiting)
        await try_it(rig, own)

    asyncio.run(crowd())
    assert len(well.requests) == 2
