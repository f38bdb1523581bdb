"""The log and the repairs within one tenant, beside another tenant and the operator."""

import asyncio
from itertools import permutations

import msgspec
import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.support.receiver import Reply
from tests.support.waiting import eventually
from tests.tenants.parts import emit, rows
from webhookd.errors import NotFoundError, UsageError
from webhookd.operations import figures, log, repairs, status, trial
from webhookd.operations.log import Filter
from webhookd.signing import new_secret
from webhookd.tenants import endpoints as tenants


def populate(rig, url):
    """The operator, acme and globex each have one endpoint, with a pending `paid` and `sent` on it."""
    rig.configure({"url": url})
    names = {None: "ci"} | {
        name: tenants.create(rig.instance, name, {"url": url}).id for name in ("acme", "globex")
    }
    for event in ("paid", "sent"):
        for tenant in names:
            emit(rig, tenant, event, session_id="cart", event_id=event, cwd="/srv/shop", source="web-3")
    return names


def found(rig, **wanted):
    return [(row.tenant, row.event) for row in rig.deliveries(**wanted)]


def error_of(call, *arguments, **options):
    with pytest.raises(NotFoundError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def replay(rig, to=None, new_id=False, **wanted):
    chosen = repairs.to_replay(rig.instance, Filter(**wanted), to=to)
    return repairs.replay(rig.instance, chosen, to=to, new_id=new_id)


def test_every_filter_stays_within_the_tenant(each_rig, receiver):
    names = populate(each_rig, receiver.url)
    both = [("acme", "paid"), ("acme", "sent")]
    for wanted in (
        {},
        {"state": "pending"},
        {"session": "cart"},
        {"since": 0},
        {"endpoint": tuple(names.values())},
    ):
        assert found(each_rig, tenant="acme", **wanted) == both
    for wanted in ({"event": "paid"}, {"event_id": "paid"}, {"event": "paid", "endpoint": names["acme"]}):
        assert found(each_rig, tenant="acme", **wanted) == both[:1]
    assert found(each_rig, tenant="acme", endpoint=names["globex"]) == []

    for tenant in names:
        tenants_own = Filter(tenant=tenant, endpoint=names[tenant])
        assert len(repairs.to_cancel(each_rig.instance, tenants_own)) == 2


def test_the_operator_finds_an_event_on_either_side_of_tenants_ids(each_rig, receiver):
    populate(each_rig, receiver.url)
    each_rig.configure({"url": receiver.url}, {"name": "zulu", "url": receiver.url + "/z"})
    emit(each_rig, None, "paid")

    assert [row.tenant or row.endpoint for row in each_rig.deliveries(event="paid")] == [
        *("ci", "acme", "globex", "ci", "zulu")
    ]


def test_anothers_ids_are_like_unknown_ones(each_rig, receiver):
    names, instance = populate(each_rig, receiver.url), each_rig.instance
    event = trial.made_up_for_tenant("paid")
    by_delivery = [
        lambda id: log.show(instance, id, "acme"),
        lambda id: log.page_for(instance, Filter(tenant="acme"), 5, id),
        lambda id: repairs.to_replay(instance, Filter(tenant="acme", ids=(id,))),
        lambda id: repairs.to_cancel(instance, Filter(tenant="acme", ids=(id,))),
        lambda id: repairs.to_dismiss(instance, Filter(tenant="acme", ids=(id,))),
    ]
    by_endpoint = [
        lambda name: repairs.pause(instance, name, tenant="acme"),
        lambda name: repairs.resume(instance, name, "acme"),
        lambda name: status.of_endpoint(instance, name, "acme"),
        lambda name: repairs.to_replay(instance, Filter(tenant="acme"), to=name),
        lambda name: asyncio.run(trial.trial(instance, event, endpoint=name, tenant="acme")),
    ]
    repairs.pause(instance, "ci")
    for other in (None, "globex"):
        id = each_rig.deliveries(endpoint=names[other])[0].id
        for call in by_delivery:
            for given in (id, id[:12]):
                assert error_of(call, given).replace(given, "0" * 32) == error_of(call, "0" * 32)
        assert log.named_by(instance, Filter(tenant="acme"), id) == Filter(tenant="acme", session=id)
        for call in by_endpoint:
            assert error_of(call, names[other]) == error_of(call, "cj")
    assert receiver.requests == []


def test_a_tenant_pages_by_ids_and_sees_no_sequence_numbers(each_rig, receiver):
    populate(each_rig, receiver.url)
    (newest,), cursor = log.page_for(each_rig.instance, Filter(tenant="acme"), 1, None)
    (oldest,), end = log.page_for(each_rig.instance, Filter(tenant="acme"), 1, cursor)

    assert (newest.event, cursor, oldest.event, end) == ("sent", newest.id, "paid", None)
    assert {newest.cursor, log.show(each_rig.instance, oldest.id, "acme").delivery.cursor} == {0}


@pytest.mark.parametrize("trouble", ["none", "paused", "disabled", "deleted", "key changed"])
def test_nothing_that_a_tenant_reads_tells_of_the_service(rig, receiver, trouble):
    receiver.script(*[Reply(503, body=b"busy")] * 3)
    name, instance = populate(rig, receiver.url)["acme"], rig.instance
    rig.start()
    eventually(lambda: rig.deliveries(tenant="acme")[0].attempts)
    rig.stop()
    emit(rig, "acme")
    if trouble == "paused":
        repairs.pause(instance, name)
    elif trouble == "disabled":
        tenants.update(instance, name, {"enabled": False})
    elif trouble == "deleted":
        tenants.delete(instance, name)
    elif trouble == "key changed":
        rig.project.dotenv(KEY=new_secret())
        instance.refresh()

    listed = rig.deliveries(tenant="acme")
    seen = [
        listed,
        status.of_tenant(instance, "acme"),
        [log.show(instance, row.id, "acme") for row in listed],
    ]
    text = msgspec.json.encode(seen).decode().replace("webhookd/", "").replace("X-Webhookd-Hops", "")
    assert bool(listed[-1].held) == (trouble not in ("none", "deleted"))
    assert [
        word for word in ("webhookd", "config", "KEY", "/srv/shop", "web-3", "globex") if word in text
    ] == []


@pytest.mark.parametrize("few", [1, 1000])
def test_held_deliveries_are_found_for_a_tenant_and_for_the_operator(each_rig, receiver, monkeypatch, few):
    monkeypatch.setattr("webhookd.outbox.history.search._FEW", few)
    names, instance = populate(each_rig, receiver.url), each_rig.instance

    def held(tenant=None):
        return {
            row.tenant for row in log.deliveries(instance, log.only_held(instance, Filter(tenant=tenant)), 9)
        }

    repairs.pause(instance, names["acme"], 3600)
    assert held() == held("acme") == set()
    repairs.pause(instance, names["acme"])
    tenants.update(instance, names["globex"], {"enabled": False})
    assert (held(), held("acme"), held("globex")) == ({"acme", "globex"}, {"acme"}, {"globex"})


def test_a_replay_keeps_the_tenant_and_is_counted_for_its_endpoint(each_rig, receiver):
    name = populate(each_rig, receiver.url)["acme"]
    second = tenants.create(each_rig.instance, "acme", {"url": receiver.url + "/second"}).id
    repairs.cancel(each_rig.instance, repairs.to_cancel(each_rig.instance, Filter()))
    ids = tuple(each.id for each in each_rig.deliveries(tenant="acme"))
    for how in ({"new_id": True}, {"to": second}, {}):
        assert len(replay(each_rig, tenant="acme", ids=ids, **how)) == 2
    each_rig.drain()

    assert each_rig.states(tenant="acme") == ["delivered"] * 6 and len(receiver.requests) == 6
    assert [row.delivered for row in status.of_tenant(each_rig.instance, "acme")] == [4, 2]
    own, days = figures.last_day(each_rig.instance, [name])
    assert [sum(hour.ended.get("delivered", 0) for hour in day) for day in (own, days[name])] == [0, 4]


def test_a_move_never_crosses_to_another_tenant_or_to_the_operator(each_rig, receiver):
    names, instance = populate(each_rig, receiver.url), each_rig.instance
    before = found(each_rig), [row.endpoint for row in each_rig.deliveries()]
    for source, target in permutations(names.values(), 2):
        id = each_rig.deliveries(endpoint=source)[0].id
        for wanted in ({"endpoint": source}, {"ids": (id,)}):
            with pytest.raises(UsageError, match="cannot be sent the events of anyone else"):
                replay(each_rig, to=target, **wanted)
        with pytest.raises(UsageError, match="cannot be sent the events of anyone else"):
            repairs.replay(instance, repairs.to_replay(instance, Filter(ids=(id,))), to=target)
    for target in names.values():
        assert len(replay(each_rig, to=target)) == 2

    assert (found(each_rig), [row.endpoint for row in each_rig.deliveries()]) == before


def test_nothing_is_replayed_to_a_deleted_endpoint(each_rig, receiver):
    name, instance = populate(each_rig, receiver.url)["acme"], each_rig.instance
    id = each_rig.deliveries(tenant="acme")[0].id
    chosen_before = repairs.to_replay(instance, Filter(ids=(id,)))
    tenants.delete(instance, name)

    assert repairs.replay(instance, chosen_before) == []
    assert len(repairs.to_replay(instance, Filter(state="cancelled"))) == 0
    with pytest.raises(UsageError, match="was deleted"):
        replay(each_rig, ids=(id,))
    assert each_rig.states(tenant="acme") == ["cancelled"] * 2
    assert name not in [row.name for row in rows(each_rig)["webhookd_endpoints"]]

    successor = tenants.create(instance, "acme", {"url": receiver.url}).id
    assert len(replay(each_rig, to=successor, tenant="acme", state="cancelled")) == 2


def test_a_test_goes_to_the_tenants_endpoints_as_it_was_given(rig, receiver):
    name, data = populate(rig, receiver.url)["acme"], {"password": "correct-horse-battery"}
    (tried,) = asyncio.run(trial.trial(rig.instance, trial.made_up_for_tenant("paid", data), tenant="acme"))

    assert (tried.endpoint, tried.attempt.result) == (name, "delivered")
    assert [request.json["data"] for request in receiver.requests] == [data]


def test_the_commands_take_a_tenant(rig, receiver, cli):  # noqa: F811
    rig.configure({"url": receiver.url})
    rig.emit()
    assert "TENANT" not in cli("deliveries").stdout and "tenant" not in cli.json("deliveries")[0]
    assert "tenants" not in cli.json("status", exits=1)

    names = populate(rig, receiver.url)
    theirs = rig.deliveries(tenant="globex")[0].id
    assert "TENANT" in cli("deliveries").stdout and "globex" in cli("show", theirs).stdout
    assert "no delivery has the id" in cli("show", theirs, "--tenant", "acme", exits=2).stderr
    assert [row["tenant"] for row in cli.json("deliveries", "--tenant", "acme")] == ["acme"] * 2
    assert 'tenant "acne" has no endpoints' in cli("deliveries", "--tenant", "acne").stderr
    assert [each["endpoint"] for each in cli.json("test", "paid", "--tenant", "acme")] == [names["acme"]]
    assert "Cancelled 2" in cli("cancel", "--tenant", "acme").stdout
    assert "Queued 2" in cli("replay", "--tenant", "acme", "--state", "cancelled").stdout
    cli("pause", names["acme"])
    assert "No worker is running" in cli("resume", names["acme"]).stderr
