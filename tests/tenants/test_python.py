"""An application that offers webhooks to its customers, with no config file."""

import asyncio
import ipaddress
import uuid

import pytest
from standardwebhooks import Webhook

from tests.support.waiting import eventually
from webhookd import ConfigError, FieldError, NotFoundError, Outbox
from webhookd.signing import new_secret
from webhookd.testing import capture

KEY = new_secret()
LOOPBACK = {"allow_networks": (ipaddress.ip_network("127.0.0.0/8"),), "allow_http": True}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def open_outbox(database="app.db", **more):
    return Outbox(database=database, encryption_key=KEY, **{"tenants": LOOPBACK} | more)


def test_a_customer_gets_its_own_events_signed_and_as_they_were_given(database_url, receiver, monkeypatch):
    monkeypatch.setenv("SECRET", "the-hosts-own")
    ours = {"name": "ours", "url": f"{receiver.url}/ours", "events": ["*"]}
    headers = {"X-Variable": "${SECRET}", "X-Template": "{{ 7 * 7 }}"}
    order = {"order": 7, "password": "hunter2-is-theirs"}

    async def deliver(outbox):
        async with outbox.worker():
            await outbox.aemit("order.paid", order, tenant="acme")
            await asyncio.to_thread(eventually, lambda: outbox.deliveries(state="delivered"))

    with open_outbox(database_url, endpoints=[ours]) as outbox:
        made = outbox.endpoints.create(tenant="acme", url=receiver.url, events=["order.*"], headers=headers)
        outbox.endpoints.create(tenant="other", url=f"{receiver.url}/other")
        asyncio.run(deliver(outbox))
        assert [(each.tenant, each.endpoint) for each in outbox.deliveries()] == [("acme", made.id)]
        assert list(outbox.emit("order.paid").deliveries) == ["ours"]
        assert outbox.emit("refund.made", tenant="acme").deliveries == {}

    [request] = receiver.requests
    assert Webhook(made.secret).verify(request.body, request.headers)["data"] == order
    assert [request.headers[name.lower()] for name in headers] == list(headers.values())


def test_an_endpoint_gets_the_next_event_whichever_outbox_made_or_changed_it(database_url):
    """Two outboxes share nothing but the database, as two processes would."""
    with open_outbox(database_url) as admin, open_outbox(database_url) as shop:

        def goes_to():
            return list(shop.emit("order.paid", tenant=7).deliveries)

        assert goes_to() == []
        id = admin.endpoints.create(tenant="7", url="https://shop.example/").id
        assert goes_to() == [id]
        admin.endpoints.update(id, events=["refund.*"])
        assert goes_to() == []
        admin.endpoints.update(id, tenant=7, events=["*.paid"])
        assert goes_to() == [id]
        admin.endpoints.delete(id)
        assert goes_to() == []


def test_tenants_whose_ids_are_alike_share_nothing(database_url):
    ids = ["a", "A", "a ", "a/b", "é", "e\u0301", 'a","b', "a\\", "NULL", "{a}", "%", "x" * 200, "x" * 199, 0]
    with open_outbox(database_url) as outbox:
        made = [outbox.endpoints.create(tenant=id, url="https://shop.example/").id for id in ids]
        with capture(outbox) as events:
            receipts = [outbox.emit("ping", tenant=id, event_id="same", session_id="same") for id in ids]
        assert [list(receipt.deliveries) for receipt in receipts] == [[id] for id in made]
        assert [event.tenant for event in events] == list(map(str, ids))
        assert [[each.id for each in outbox.endpoints.list(id)] for id in ids] == [[id] for id in made]
        assert [[each.endpoint for each in outbox.deliveries(tenant=id)] for id in ids] == [
            [id] for id in made
        ]
        assert outbox.emit("ping", tenant="a", event_id="same").duplicate


def test_each_call_can_be_confined_to_a_tenant():
    tenant = uuid.uuid4()
    with open_outbox(public_url="https://shop.example/hooks") as outbox:
        endpoints = outbox.endpoints
        made = endpoints.create(tenant=tenant, url="https://shop.example/")
        for call in (endpoints.get, endpoints.update, endpoints.rotate_secret, endpoints.delete):
            with pytest.raises(NotFoundError):
                call(made.id, tenant="other")
        assert endpoints.rotate_secret(made.id, overlap="1h", tenant=tenant).secret not in (None, made.secret)
        assert outbox.portal_link(tenant, expires_in="1h").startswith("https://shop.example/hooks/portal/")

        outbox.emit("ping", tenant=tenant)
        outbox.erase_tenant(tenant)
        assert (endpoints.list(tenant), outbox.deliveries()) == ([], [])


def test_the_log_is_filtered_and_read_in_pages():
    with open_outbox() as outbox:
        kept, deleted = (
            outbox.endpoints.create(tenant="a", url="https://shop.example/").id for _ in range(2)
        )
        ids = [outbox.emit(f"e{n}", tenant="a", session_id=f"s{n}").deliveries[kept] for n in range(3)]
        outbox.endpoints.delete(deleted)

        def found(**wanted):
            return [each.id for each in outbox.deliveries(tenant="a", **wanted)]

        assert found(state="pending", limit=2) == [ids[2], ids[1]]
        assert found(state="pending", before=ids[1]) == [ids[0]]
        assert found(endpoint=kept, event="e1") == found(endpoint=kept, session_id="s1") == [ids[1]]
        for field, value in (("state", "faild"), ("limit", 0), ("limit", 1001), ("limit", "5")):
            with pytest.raises(FieldError, match=f"^{field} must be"):
                found(**{field: value})


def test_a_blank_tenant_is_not_taken_for_no_tenant():
    ours = {"url": "https://shop.example/", "events": ["*"]}
    with open_outbox(endpoints=[ours]) as outbox:
        with pytest.raises(FieldError, match=r"^tenant "):
            outbox.emit("ping", tenant="")
        with pytest.raises(FieldError, match=r"^tenant "):
            outbox.deliveries(tenant="")
        assert outbox.deliveries() == []


def test_by_default_a_tenant_gets_only_https_and_public_addresses():
    with open_outbox(tenants=None) as outbox:
        for url in ("http://shop.example/", "https://127.0.0.1/"):
            with pytest.raises(FieldError, match=r"^url must"):
                outbox.endpoints.create(tenant="acme", url=url)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"tenants": {"allow_https": True}}, 'did you mean "allow_http"'),
        ({"tenants": {"allow_networks": ["10.1.2.3/8"]}}, "tenants.allow_networks must list"),
        ({"tenants": {"max_endpoints": 0}}, "tenants.max_endpoints must be a whole number from 1 to 1000"),
        ({"tenants": ["acme"]}, "tenants must be a map"),
        ({"public_url": "shop.example"}, "public_url must begin with http"),
        ({"public_url": "https://shop.example/?a"}, "public_url can have a path, but no"),
    ],
)
def test_a_bad_setting_is_named(given, said):
    with pytest.raises(ConfigError, match=said):
        open_outbox(**given)


def test_an_entry_cannot_take_the_id_of_a_tenants_endpoint_as_its_name():
    with open_outbox() as outbox:
        id = outbox.endpoints.create(tenant="acme", url="https://shop.example/").id
    with pytest.raises(ConfigError, match="looks like the id of a tenant's endpoint"):
        open_outbox(endpoints=[{"name": id, "url": "https://shop.example/", "events": ["*"]}])
