"""The events that tenants choose from, and the tests that they are sent."""

import asyncio

import pytest

from tests.tenants.parts import emit
from webhookd import Outbox
from webhookd.errors import ConfigError, FieldError
from webhookd.operations import trial
from webhookd.tenants import endpoints as tenants
from webhookd.tenants import event_types

URL = "https://acme.example/hook"
EXAMPLE = {"id": 7, "total": "19.90", "note": "${NOT_A_VARIABLE}", "coupon": None}
TYPES = {
    "order.paid": {"description": "An order was paid", "example": EXAMPLE},
    "order.shipped": "An order left the warehouse",
    "refund.made": None,
}


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ("order.payed", 'did you mean "order.paid"?'),
        ("Order.Paid", 'did you mean "order.paid"?'),
        ("orders.*", 'did you mean "order.*"?'),
        ("order", 'did you mean "order.*"?'),
        ('["order.*"]', 'did you mean "order.*"?'),
        ("a; b", "choose from order.paid, order.shipped, refund.made"),
    ],
)
def test_a_name_that_matches_no_declared_type_is_refused_with_the_nearest(rig, given, advice):
    rig.configure(event_types=TYPES)
    made = tenants.create(rig.instance, "acme", {"url": URL, "events": ["*", "*.made", "order.paid"]})
    for save in (
        lambda events: tenants.create(rig.instance, "acme", {"url": URL, "events": events}),
        lambda events: tenants.update(rig.instance, made.id, {"events": events}),
    ):
        with pytest.raises(FieldError) as refused:
            save(["refund.made", given])
        assert refused.value.field == "events" and str(refused.value).endswith(advice)
    assert [each.events for each in tenants.list_(rig.instance, "acme")] == [made.events]


def test_an_endpoint_keeps_a_type_that_was_removed_and_can_still_be_edited(rig):
    made = tenants.create(rig.instance, "acme", {"url": URL, "events": ["cart.left"]})
    rig.configure(event_types=TYPES)
    tenants.update(rig.instance, made.id, {"description": "Billing"})
    events = tenants.update(rig.instance, made.id, {"events": ["cart.left", "order.*"]}).events
    assert event_types.doubts(rig.instance, "acme", events) == ['No event named "cart.left" exists.']


@pytest.mark.parametrize("given", ["a; b", "a;", '["order.*"]', "[order.*]", "'a'", "a, b", "a|b"])
def test_a_list_that_was_written_as_one_name_is_refused_with_no_types_declared(rig, given):
    with pytest.raises(FieldError, match=r"^events has .* not one name"):
        tenants.create(rig.instance, "acme", {"url": URL, "events": [given]})


def test_with_no_types_declared_the_names_seen_lately_are_offered_but_not_anothers_own(each_rig):
    rig, typed = each_rig, ["order.payed", "Order.Paid", "order.*", "invoice.sent", "zzz.*"]
    assert event_types.doubts(rig.instance, "acme", typed) == []
    for tenant in ("a", "b"):
        tenants.create(rig.instance, tenant, {"url": URL})
    for tenant in ("a", "b", "c"):
        emit(rig, tenant, "order.paid")
    emit(rig, "a", "project.apollo.done", count=3)
    emit(rig, "acme", "invoice.sent")
    rig.emit(3, name="operators.own")

    assert list(event_types.offered(rig.instance, "acme")) == ["invoice.sent", "order.paid"]
    assert event_types.doubts(rig.instance, "acme", typed) == [
        'No event named "order.payed" has been seen lately; did you mean "order.paid"?',
        'No event named "Order.Paid" has been seen lately; did you mean "order.paid"?',
        'No event like "zzz.*" has been seen lately.',
    ]


def test_a_test_sends_the_example_and_says_that_it_is_one_whoever_asks_for_it(rig, make_receiver):
    rig.configure(event_types=TYPES)
    receiver = make_receiver()
    made = tenants.create(rig.instance, "acme", {"url": receiver.url})
    for extra in (None, {"id": 8}):
        asyncio.run(
            trial.trial(rig.instance, trial.made_up_for_tenant("order.paid", extra), endpoint=made.id)
        )
    rig.project.run("test", "order.paid", "--tenant", "acme", "--data", '{"id": 9}')
    emit(rig, "acme", "order.paid", test=True)
    rig.drain()
    assert [(each.json.get("test"), each.json["data"]) for each in receiver.wait_for(4)] == [
        (True, EXAMPLE),
        (True, {"id": 8}),
        (True, EXAMPLE | {"id": 9}),
        (None, {"test": True}),
    ]


def test_the_events_command_lists_the_declared_types(rig):
    rig.configure(event_types=TYPES)
    run = rig.project.run
    listed = run("events").stdout
    assert "An order left the warehouse" in listed and "refund.made" in listed
    assert "pre_tool_call" not in listed and "pre_tool_call" in run("events", "*").stdout
    assert rig.project.json("events", "order.paid")["example"]["extra"] == EXAMPLE
    assert "did you mean order.paid?" in run("events", "order.payed", exits=2).stderr


@pytest.mark.parametrize(
    ("types", "said"),
    [
        ("order.paid", "event_types must be a map"),
        ({"order.*": None}, r'event_types has "order.\*"'),
        ({"a": {"descripton": "x"}}, 'event_types.a has the unknown key "descripton"; did you mean'),
        ({"a": {"example": [1]}}, "event_types.a.example must be a map"),
    ],
)
def test_a_wrong_declaration_stops_the_start_by_name(project, types, said):
    with pytest.raises(ConfigError, match=said):
        Outbox.from_config(project.configure(event_types=types))


def test_emit_warns_once_of_a_misspelt_name_and_of_a_missing_tenant(tmp_path, caplog):
    def warnings(call):
        caplog.clear()
        call()
        return caplog.messages

    own = [{"name": "ops", "url": URL, "events": ["refund.made"], "secret": "s" * 32}]
    with Outbox(
        database=tmp_path / "shop.db", encryption_key="k" * 32, event_types=TYPES, endpoints=own
    ) as outbox:
        outbox.endpoints.create(tenant="acme", url=URL)
        (said,) = warnings(lambda: outbox.emit("order.payed", tenant="acme"))
        assert said == 'emit: "order.payed" is not in event_types; did you mean "order.paid"?'
        assert len(outbox.deliveries(tenant="acme")) == 1
        (said,) = warnings(lambda: asyncio.run(outbox.aemit("order.paid", tenant=None)))
        assert said.startswith('emit: "order.paid" has no tenant, so it went to no endpoint')
        unremarkable = [
            {"name": "order.payed", "tenant": "other"},  # It has been said.
            {"name": "order.paid"},
            {"name": "order.shipped", "tenant": "has no endpoint yet"},
            {"name": "refund.made"},
            {"name": "deploy.done"},
        ]
        assert warnings(lambda: outbox.emit_many(unremarkable)) == []
        many = [{"name": f"order.{number}", "tenant": "other"} for number in range(200)]
        assert 0 < len(warnings(lambda: outbox.emit_many(many))) < 100

    with Outbox(database=tmp_path / "shop.db", encryption_key="k" * 32) as outbox:
        assert warnings(lambda: outbox.emit("any.name", tenant="acme")) == []
        assert len(warnings(lambda: outbox.emit("any.name"))) == 1
