"""Every tenant route and portal page, tried with what belongs to another, an expired link and each scope."""

import json
from itertools import count

from tests.web.served import FOR_TENANTS, TOKEN, Client, bearer, entry, routes
from webhookd.outbox import memos

API, PORTAL = "/v1/tenants/{tenant}", "/portal/{token}"
NAME, URL = {"name": "<endpoint>"}, {"url": "<url>"}

# For each route, the fields to try it with, and the status when an id in the request is not the caller's.
# An id that only filters gets the status of a search that finds nothing. None: the request holds no id.
REQUESTS = {
    f"POST {API}/events": [({"hook_event_name": "e", "tenant": "globex"}, None)],
    f"POST {API}/endpoints": [(URL, None)],
    f"GET {API}/endpoints": [({}, None)],
    f"GET {API}/endpoints/{{id}}": [({}, 404)],
    f"PATCH {API}/endpoints/{{id}}": [({"description": "changed"}, 404)],
    f"DELETE {API}/endpoints/{{id}}": [({}, 404)],
    f"POST {API}/endpoints/{{id}}/rotate-secret": [({}, 404)],
    f"POST {API}/endpoints/{{id}}/test": [({}, 404)],
    f"GET {API}/deliveries": [({}, None), ({"endpoint": "<endpoint>"}, 200), ({"cursor": "<delivery>"}, 400)],
    f"GET {API}/deliveries/{{id}}": [({}, 404)],
    f"POST {API}/deliveries/{{id}}/replay": [({}, 404)],
    f"POST {API}/replay": [
        ({"state": "failed"}, None),
        ({"ids": ["<delivery>"]}, 404),
        ({"endpoint": "<endpoint>"}, 200),
        ({"state": "failed", "to": "<endpoint>"}, 404),
    ],
    f"POST {API}/portal-links": [({}, None)],
    f"DELETE {API}": [({}, None)],
    f"GET {PORTAL}": [({}, None)],
    f"GET {PORTAL}/": [({"tenant": "globex"}, None)],
    f"GET {PORTAL}/endpoint": [(NAME, 404)],
    f"GET {PORTAL}/endpoint/add": [({}, None)],
    f"POST {PORTAL}/endpoint/add": [({"url": "<url>/new", "tenant": "globex"}, None)],
    f"GET {PORTAL}/endpoint/edit": [(NAME, 404)],
    f"POST {PORTAL}/endpoint/edit": [(NAME | URL, 404)],
    f"POST {PORTAL}/endpoint/enable": [(NAME, 404)],
    f"POST {PORTAL}/endpoint/disable": [(NAME, 404)],
    f"GET {PORTAL}/endpoint/rotate": [(NAME, 404)],
    f"POST {PORTAL}/endpoint/rotate": [(NAME, 404)],
    f"GET {PORTAL}/endpoint/secret": [({"ticket": "<ticket>"}, 404)],
    f"GET {PORTAL}/endpoint/delete": [(NAME, 404)],
    f"POST {PORTAL}/endpoint/delete": [(NAME, 404)],
    f"POST {PORTAL}/endpoint/test": [(NAME | {"event": "e"}, 404)],
    f"GET {PORTAL}/endpoint/test": [({"result": "<result>"}, 404)],
    f"GET {PORTAL}/deliveries": [
        ({"tenant": "globex"}, None),
        ({"endpoint": "<endpoint>"}, 200),
        ({"cursor": "<delivery>"}, 400),
    ],
    f"GET {PORTAL}/deliveries/{{id}}": [({}, 404)],
    f"GET {PORTAL}/confirm": [({"endpoint": "<endpoint>"}, 200)],
    f"POST {PORTAL}/replay": [
        ({"tenant": "globex"}, None),
        ({"id": "<delivery>"}, 404),
        ({"endpoint": "<endpoint>"}, 303),
    ],
}
UNKNOWN = {"endpoint": f"ep_0000{'e' * 28}"} | dict.fromkeys(("delivery", "ticket", "result"), "d" * 32)


def new_link(client, tenant, expires_in="1d"):
    answer = client.post(f"/v1/tenants/{tenant}/portal-links", json={"expires_in": expires_in})
    assert answer.status_code == 201
    return answer.json()["url"].rpartition("/")[2]


def customer(client, tenant, url):
    """A tenant with one of everything that has an id. Its name is in all that it could give away."""
    token, url = new_link(client, tenant), f"{url}/{tenant}"
    added = client.post(f"/portal/{token}/endpoint/add", data={"url": url, "description": tenant})
    ((endpoint, delivery),) = client.emit(f"{tenant}.paid", to_tenant=tenant, extra={"of": tenant}).items()
    tested = client.post(f"/portal/{token}/endpoint/test", data={"name": endpoint, "event": tenant})
    ticket, result = (answer.headers["location"].rpartition("=")[2] for answer in (added, tested))
    client.wait_for(1, tenant=tenant, state="failed")
    ids = {"endpoint": endpoint, "delivery": delivery, "ticket": ticket, "result": result}
    return {"tenant": tenant, "token": token, "url": url, **ids}


def ask(visitor, route, fields, values, headers):
    method, path = route.split()
    path = path.format(id=values["endpoint" if "/endpoints/" in path else "delivery"], **values)
    text = json.dumps(fields)
    for key, value in values.items():
        text = text.replace(f"<{key}>", value)
    place = "params" if method == "GET" else "json" if path.startswith("/v1/") else "data"
    return visitor.request(method, path, headers=headers, **{place: json.loads(text)})


def told(answer, values):
    """What an answer says, apart from repeating the ids that it was asked about."""
    text = answer.text if answer.is_error else answer.headers.get("location", "")
    for key in UNKNOWN:
        text = text.replace(values[key], "ID")
    return answer.status_code, text


def test_no_route_reaches_past_its_tenant_its_link_or_its_scope(serve, make_receiver, request, monkeypatch):
    # An expired link must be refused even before the worker has deleted it.
    monkeypatch.setattr(memos, "forget_expired", lambda *_, **__: 0)
    receiver = make_receiver(400)
    operator = serve(entry(receiver.url, "operators"), **FOR_TENANTS)
    visitor = Client(operator.url)
    request.addfinalizer(visitor.close)
    del visitor.headers["Authorization"]
    served = {f"{method} {path}" for method, path in routes() if path.startswith(("/v1/tenants", "/portal"))}
    assert served == set(REQUESTS), "say in REQUESTS how to try each route"

    expired = new_link(operator, "acme", "1h")
    assert visitor.get(f"/portal/{expired}/").status_code == 200
    operator.instance.clock.advance(3601)
    acme, globex = (customer(operator, tenant, receiver.url) for tenant in ("acme", "globex"))
    operators = UNKNOWN | {"endpoint": "operators", "delivery": operator.emit("globex.own")["operators"]}
    operator.wait_for(3, state="failed")
    scopes = {scope: operator.new_token(scope, scope) for scope in ("read", "ingest", "admin")}

    def state():
        """All that a request which is refused must leave as it is."""
        return [
            (
                operator.read(f"/v1/tenants/{name}/endpoints"),
                operator.deliveries(tenant=name),
                sum(sent.path.endswith(name) for sent in receiver.requests),
            )
            for name in ("acme", "globex")
        ], operator.deliveries(endpoint="operators")

    before, newcomers = state(), (f"customer{n}" for n in count())
    for route in sorted(served):
        in_portal, reads = PORTAL in route, route.startswith("GET")
        right = {} if in_portal else bearer(scopes["admin"])
        for fields, status in REQUESTS[route]:
            case = route, fields
            if status:
                unknown = told(ask(visitor, route, fields, acme | UNKNOWN, right), UNKNOWN)
                assert unknown[0] == status, case
                for theirs in ({key: globex[key] for key in UNKNOWN}, operators):
                    answer = ask(visitor, route, fields, acme | theirs, right)
                    assert told(answer, theirs) == unknown, case
                    assert "globex" not in answer.text, case

            if in_portal:
                spliced = globex["token"][:32] + acme["token"][32:]
                for link in (expired, spliced, scopes["admin"]):
                    answer = ask(visitor, route, fields, acme | {"token": link}, bearer(TOKEN))
                    assert (answer.status_code, "acme" in answer.text) == (404, False), case
                allowed = [right]
            else:
                enough = {"admin", "read" if reads else "ingest" if route.endswith("/events") else "admin"}
                for scope in scopes.keys() - enough:
                    assert ask(visitor, route, fields, acme, bearer(scopes[scope])).status_code == 403, case
                for headers in ({}, bearer(acme["token"]), bearer(globex["token"]), bearer(expired)):
                    assert ask(visitor, route, fields, acme, headers).status_code == 401, case
                allowed = [bearer(scopes[scope]) for scope in enough]

            # The same request works for its owner, or the refusals above would prove nothing.
            owner = acme if reads else customer(operator, next(newcomers), receiver.url)
            for headers in allowed:
                answer = ask(visitor, route, fields, owner, headers)
                assert (answer.status_code < 400, "globex" in answer.text) == (True, False), case
        assert state() == before, route
    assert visitor.get(f"/portal/{globex['token']}/").status_code == 200
