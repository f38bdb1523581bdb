"""The routes for a tenant. `test_isolation` tries them with what belongs to another."""

from urllib.parse import quote

import pytest
from standardwebhooks import Webhook

from tests.support.waiting import eventually
from tests.web.served import FOR_TENANTS, GUARDED, as_hermes, bearer, entry
from webhookd import OutboxFullError
from webhookd.tenants import endpoints as tenants

ACME = "/v1/tenants/acme"


@pytest.fixture
def client(serve):
    return serve(**FOR_TENANTS)


def test_an_endpoint_is_created_used_changed_and_deleted(client, receiver):
    made = client.add_endpoint("acme", receiver.url, events=["order.*"], headers={"X-Key": "k-7d3f0a9b"})
    path, secret = f"{ACME}/endpoints/{made['id']}", made.pop("secret")
    assert client.read(path) == made
    assert client.read(f"{ACME}/endpoints") == {"endpoints": [made]}
    assert "k-7d3f0a9b" not in str(made)

    assert client.emit("user.created", to_tenant="acme") == {}
    id = client.emit("order.paid", to_tenant="acme", extra={"n": 1})[made["id"]]
    (request,) = receiver.wait_for(1)
    Webhook(secret).verify(request.body, request.headers)
    assert b"127.0.0.1" not in request.body
    client.wait_for(1, state="delivered")
    assert client.post(f"{ACME}/deliveries/{id}/replay").json() == {"replayed": 1, "ids": [id]}
    eventually(lambda: len(client.read(f"{ACME}/deliveries/{id}")["attempts"]) == 2)

    rotated = client.post(f"{path}/rotate-secret").json()["secret"]
    assert client.post(f"{path}/test").json()["attempt"]["status"] == 200
    for each in (secret, rotated):
        Webhook(each).verify(receiver.requests[-1].body, receiver.requests[-1].headers)

    assert client.patch(path, json={"description": "Orders"}).json()["events"] == ["order.*"]
    assert client.post(f"/v1/endpoints/{made['id']}/pause").json()["health"] == "paused"
    client.emit("order.paid", to_tenant="acme")
    assert client.delete(path).json() == {"cancelled": 1}
    assert client.get(path).status_code == 404
    assert client.delete(ACME).json() == {"endpoints": 0, "deliveries": 2}


def test_only_the_path_names_a_tenant(serve, receiver):
    client = serve(entry(receiver.url), **FOR_TENANTS)
    ids = {tenant: client.add_endpoint(tenant, receiver.url)["id"] for tenant in ("acme", "globex")}
    assert list(client.emit(tenant="acme")) == ["ci"]
    assert list(client.emit(to_tenant="globex", tenant="acme")) == [ids["globex"]]


def test_any_id_is_one_tenant_and_cannot_choose_the_route(serve, receiver):
    client = serve(base_path="/hooks", **FOR_TENANTS)
    victim = client.add_endpoint("acme", receiver.url)["id"]
    for tenant in (f"acme/endpoints/{victim}", "acme/", "acme%2F", "ACME", "acme ", "café?#", "../acme"):
        encoded = quote(tenant, safe="")
        made = client.add_endpoint(encoded, receiver.url)
        assert made["tenant"] == tenant
        assert list(client.emit(to_tenant=encoded)) == [made["id"]]
        assert client.delete(f"/v1/tenants/{encoded}").json() == {"endpoints": 1, "deliveries": 1}
    assert client.get(f"{ACME}/endpoints/{victim}").status_code == 200


def test_a_tenants_pages_give_away_no_count(client, receiver):
    for tenant in ("acme", "globex"):
        client.add_endpoint(tenant, receiver.url)
    made = [id for tenant in ("acme", "globex") * 3 for id in client.emit(to_tenant=tenant).values()][::2]
    for path, query in ((f"{ACME}/deliveries", {}), ("/v1/deliveries", {"tenant": "acme"})):
        first = client.read(path, limit=2, **query)
        rest = client.read(path, limit=2, cursor=first["next_cursor"], **query)
        assert (first["next_cursor"], rest["next_cursor"]) == (made[1], None)
        found = [(each["id"], each["cursor"]) for each in first["deliveries"] + rest["deliveries"]]
        assert found == [(id, 0) for id in reversed(made)]


def test_the_operators_routes_take_a_tenant(client, receiver):
    ids = {}
    for tenant in ("acme", "globex"):
        ids[tenant] = client.add_endpoint(tenant, receiver.url)["id"]
        client.post(f"/v1/endpoints/{ids[tenant]}/pause")
        client.emit(to_tenant=tenant)
    assert [each["name"] for each in client.read("/v1/endpoints", tenant="acme")["endpoints"]] == [
        ids["acme"]
    ]
    assert client.post("/v1/cancel", json={"tenant": "acme"}).json()["cancelled"] == 1
    assert [each["tenant"] for each in client.deliveries(state="pending")] == ["globex"]


def test_a_mistake_is_a_400_that_names_the_field(client, receiver):
    path = f"{ACME}/endpoints/{client.add_endpoint('acme', receiver.url)['id']}"
    before = client.read(f"{ACME}/endpoints")
    for request, body, field in (
        (f"POST {ACME}/endpoints", {}, "url"),
        (f"POST {ACME}/endpoints", [], "object"),
        (f"POST {ACME}/endpoints", {"url": "ftp://127.0.0.1/"}, "url"),
        (f"POST {ACME}/endpoints", {"url": receiver.url, "template": "x"}, "template"),
        (f"PATCH {path}", {"events": "order.*"}, "events"),
        (f"PATCH {path}", {"tenant": "globex"}, "tenant"),
        (f"POST {path}/rotate-secret", {"overlap": "soon"}, "overlap"),
        (f"POST {path}/rotate-secret", {"overlap": []}, "overlap"),
        (f"POST {path}/test", {"event": "e" * 201}, "event"),
        (f"POST {path}/test", {"data": 1}, "data"),
        (f"POST {ACME}/portal-links", {"expires_in": "31d"}, "expires_in"),
        (f"POST {ACME}/replay", {}, "say which"),
        (f"POST {ACME}/replay", {"tenant": "globex", "state": "failed"}, "tenant"),
        (f"POST {ACME}/events", {}, "hook_event_name"),
        (f"GET {ACME}/deliveries?tenant=globex", None, "tenant"),
        (f"GET {ACME}/deliveries?cursor=7", None, "cursor"),
        (f"GET {ACME}/deliveries?cursor={'a' * 32}", None, "cursor"),
        ("GET /v1/deliveries?tenant=", None, "tenant"),
        ("GET /v1/deliveries?cursor=x", None, "cursor"),
        ("GET /v1/endpoints?tenant=", None, "tenant"),
        *(
            (f"POST /v1/{repair}", {"tenant": nobody, "since": "1h"}, "tenant")
            for repair in ("cancel", "replay", "dismiss")
            for nobody in ("", None)
        ),
        *(
            (f"POST /v1/tenants/{bad}/{route}", {}, "tenant")
            for bad in ("%00", "%ff", "%20", "t" * 201)
            for route in ("events", "replay")
        ),
    ):
        answer = client.request(*request.split(), json=body)
        assert (answer.status_code, field in answer.json()["error"]) == (400, True), (request, answer.text)
    assert client.put(path).headers["allow"] == "DELETE, GET, PATCH"
    assert client.patch(path, content=b" " * (2**20 + 1)).status_code == 413
    assert client.read(f"{ACME}/endpoints") == before


def test_a_stored_header_must_be_entered_again_for_another_host(client, receiver, make_receiver):
    other = make_receiver()
    id = client.add_endpoint("acme", receiver.url, headers={"Authorization": "Bearer first"})["id"]
    path = f"{ACME}/endpoints/{id}"
    portal = "/portal/" + client.post(f"{ACME}/portal-links").json()["url"].rpartition("/")[2]

    def save(value):
        form = {"url": other.url, "headers": f"Authorization: {value}", "timeout": "10s"}
        return client.as_stranger("POST", f"{portal}/endpoint/edit?name={id}", data=form)

    for answer in (
        client.patch(path, json={"url": other.url}),
        client.patch(path, json={"url": other.url, "headers": client.read(path)["headers"]}),
        save("***"),
    ):
        assert (answer.status_code, "again, since the URL" in answer.text) == (400, True)
    assert save("Bearer second").status_code == 303
    client.post(f"{path}/test")
    assert [each.headers["authorization"] for each in other.requests] == ["Bearer second"]


def test_a_missing_setting_is_named(serve):
    client = serve(**GUARDED)
    for path, body, fix in (
        ("endpoints", {"url": "https://acme.example/"}, "encryption_key_env"),
        ("portal-links", {}, "public_url"),
    ):
        answer = client.post(f"{ACME}/{path}", json=body)
        assert (answer.status_code, fix in answer.text) == (503, True)


def test_trouble_with_the_outbox_goes_to_the_log(client, monkeypatch, caplog):
    def full(*_):
        raise OutboxFullError("/srv/outbox.db is full")

    monkeypatch.setattr(client.instance, "accept", full)
    monkeypatch.setattr(tenants, "erase", full)
    for answer in (client.post(f"{ACME}/events", json={"hook_event_name": "e"}), client.delete(ACME)):
        assert (answer.status_code, "/srv" in answer.text) == (507, False)
    assert caplog.text.count("/srv/outbox.db is full") == 2


def test_a_signature_is_no_good_for_a_tenant(client):
    answer = client.as_stranger("POST", f"{ACME}/events", **as_hermes())
    assert (answer.status_code, "scope ingest" in answer.text) == (401, True)


def test_a_reader_sees_no_secret_in_a_url(client, receiver):
    id = client.add_endpoint("acme", f"{receiver.url}?key=query-7d3f0a9b")["id"]
    reader = bearer(client.new_token("grafana", "read"))
    for path in (f"{ACME}/endpoints", f"{ACME}/endpoints/{id}"):
        assert "key=query-7d3f0a9b" in client.get(path).text
        assert "key=***" in client.get(path, headers=reader).text
