"""The operator's pages where there are tenants, and for someone whose token can only read."""

import re

from tests.support.waiting import eventually
from tests.web.dashboard.customers import MARKUP, text_of
from tests.web.served import GUARDED, entry

PAGES = "/", "/deliveries", "/skipped", "/endpoint?name=ci"


def test_without_tenants_no_page_speaks_of_them(serve, receiver):
    client = serve(entry(receiver.url, events=["e"]))
    id = client.emit("e")["ci"]
    client.emit("unwanted")
    for path in (*PAGES, f"/deliveries/{id}", "/confirm?action=replay"):
        answer = client.get(path)
        assert answer.status_code == 200 and "tenant" not in answer.text.lower(), path


def test_tenants_are_looked_up_and_never_listed(serve_tenants, customer_of, receiver, database_url):
    client = serve_tenants(entry(receiver.url), database=database_url)
    odd, idle = customer_of(client, MARKUP), customer_of(client, "idle")
    own, idles = odd.has_endpoint(receiver.url, events=["order.*"]), idle.has_endpoint(receiver.url)
    delivery, files = odd.gets_event()[own], client.emit("ours")["ci"]
    odd.gets_event("unwanted")
    odd.wait_for(1, "delivered")

    def page(path, **params):
        answer = client.get(path, params=params)
        assert answer.status_code == 200 and "<script>" not in answer.text, answer.text
        return answer

    for path in ("/", "/deliveries", "/skipped"):
        assert idles not in page(path).text and re.search('name="(tenant|id)"', page(path).text)
    filtered = page("/deliveries", tenant=MARKUP).text
    assert delivery in filtered and files not in filtered and f'<option value="{own}"' in filtered
    assert "unwanted" in page("/skipped", tenant=MARKUP).text
    assert "unwanted" not in page("/skipped", tenant="idle").text
    assert own in page("/tenant", id=MARKUP).text and own not in page("/tenant", id="idle").text
    assert "has no endpoints" in page("/tenant", id="nobody").text
    for shown in (page("/endpoint", name=own), page(f"/deliveries/{delivery}")):
        assert MARKUP in text_of(shown) and "Send to" not in shown.text
    assert client.get("/deliveries", params={"tenant": "a\x00"}).status_code == 400


def test_the_operator_pauses_tests_and_replays_for_one_tenant(serve_tenants, customer_of, receiver):
    client = serve_tenants()
    customer, other = customer_of(client), customer_of(client, "other")
    own, _ = customer.has_endpoint(receiver.url), other.has_endpoint(receiver.url)
    assert "Connect Hermes" not in client.get("/").text
    receiver.script(400, 400)
    customer.gets_event(), other.gets_event()
    customer.wait_for(1, "failed"), other.wait_for(1, "failed")

    def post(path, **fields):
        return text_of(client.post(path, data=fields, follow_redirects=True))

    assert "Resume" in post("/endpoint/pause", name=own)
    assert own in post("/endpoint/resume", name=own)
    assert "Delivered" in post("/endpoint/test", name=own, event="on_session_end")
    assert receiver.requests[-1].json["data"] == {}
    confirmed = re.search(
        'name="confirmed" value="(.*?)"', client.get("/confirm?action=replay&tenant=acme").text
    )
    assert "1 delivery queued" in post("/replay", tenant="acme", confirmed=confirmed[1])
    customer.wait_for(1, "delivered"), other.wait_for(1, "failed")

    receiver.script(410)
    customer.gets_event()
    eventually(lambda: not customer.endpoints[0].enabled, timeout=60)
    assert "410 Gone" in client.get("/endpoint", params={"name": own}).text.partition('id="day"')[0]


def test_a_read_token_sees_no_button_and_its_actions_are_refused(serve, receiver):
    client = serve(entry(receiver.url), **GUARDED)
    receiver.script(400)
    failed = client.emit()["ci"]
    client.wait_for(1, state="failed")
    client.post("/v1/endpoints/ci/pause")
    pending = client.emit()["ci"]
    reader = {"Authorization": f"Bearer {client.new_token('viewer', 'read')}"}

    actions = 'method="post"|/confirm'
    for path in ("/deliveries", "/endpoint?name=ci", f"/deliveries/{failed}", f"/deliveries/{pending}"):
        assert re.search(actions, client.get(path).text)
        answer = client.get(path, headers=reader)
        assert answer.status_code == 200 and not re.search(actions, answer.text), path
    assert client.get("/confirm?action=replay", headers=reader).status_code == 403
    assert client.post("/replay", data={"id": failed}, headers=reader).status_code == 403
