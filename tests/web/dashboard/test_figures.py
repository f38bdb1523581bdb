"""A figure opens the rows that it counts, and a delivery is shown as it was sent."""

import html
import json
import re

import pytest

from tests.support.waiting import eventually
from tests.web.dashboard.customers import text_of
from tests.web.served import FOR_TENANTS, entry
from webhookd.operations import log
from webhookd.tenants import endpoints as tenants

_FIGURE = re.compile(r'<a class="figure[^"]*" href="([^"]*)">.*?>([\w ]+)</span>.*?>([\d,]+)</strong>', re.S)


def rows(answer):
    assert answer.status_code == 200, answer.text
    return re.findall(r'<tr id="(?:delivery|skip)-(\w+)"', answer.text)


def figures(client, path):
    """By label. Each link is followed, and its rows are counted."""
    page = client.get(path)
    found = _FIGURE.findall(page.text)
    assert found, path
    for href, label, count in found:
        assert len(rows(client.get(page.url.join(html.unescape(href))))) == int(count), (path, label, href)
    return {label: int(count) for _, label, count in found}


def test_every_figure_opens_the_rows_that_it_counts(serve_tenants, customer_of, make_receiver, database_url):
    receiver, refusing = make_receiver(), make_receiver(400)
    client = serve_tenants(entry(receiver.url), database=database_url)
    acme = customer_of(client)
    own, deleted = acme.has_endpoint(receiver.url), acme.has_endpoint(receiver.url + "/2", events=["both"])

    def send(status, count, name="e"):
        receiver.default = status
        ids = [[client.emit(name)["ci"], acme.gets_event(name)[own]] for _ in range(count)]
        client.wait_for(0, state="pending")
        return [id for pair in ids for id in pair]

    send(200, 1), send(400, 1)
    client.instance.clock.advance(26 * 3600)
    acme = customer_of(client)
    delivered, failed = send(200, 2, "both"), send(400, 4, "both")
    receiver.default = 200
    client.post("/v1/replay", json={"ids": [*delivered[:2], *failed[:2]]})
    client.post("/v1/replay", json={"ids": failed[2:4], "new_id": True})
    client.post("/v1/dismiss", json={"ids": failed[4:6]})
    client.wait_for(0, state="pending")
    tenants.delete(client.instance, deleted, "acme")
    for name in ("ci", own):
        client.post(f"/v1/endpoints/{name}/pause")
    client.emit(), acme.gets_event()
    other = customer_of(client, "other")
    other.has_endpoint(refusing.url), other.gets_event(), other.wait_for(1, "failed")

    expected = {"Delivered": 4, "Failed": 2, "Pending": 1, "Held": 1}
    for path in ("/", "/endpoint?name=ci", "/tenant?id=acme", f"/endpoint?name={own}"):
        assert figures(client, path) == expected, path
    for path in ("/", f"/endpoint?name={own}"):
        assert figures(acme, path).items() <= expected.items(), path


def test_tenants_in_trouble_are_listed(serve_tenants, customer_of, make_receiver, database_url):
    retry = {"final_statuses": [400], "first_delay": "1h"}
    client = serve_tenants(database=database_url, tenants=FOR_TENANTS["tenants"] | {"retry": retry})
    answers = {"fine": 200, "refuses": 400, "is-down": 503, "is-choosy": 422, "is-gone": 410, "left": 400}
    for tenant, status in answers.items():
        client.add_endpoint(tenant, make_receiver(status).url)
        client.emit(to_tenant=tenant)
    eventually(lambda: all(each["attempts"] for each in client.deliveries()))
    tenants.delete(client.instance, tenants.list_(client.instance, "left")[0].id, "left")

    listed = {each["tenant"]: each for each in client.read("/v1/status")["tenants"]["in_trouble"]}
    assert listed.keys() == answers.keys() - {"fine", "left"}
    assert all(str(answers[tenant]) in each["reason"] for tenant, each in listed.items())
    assert (listed["refuses"]["unsent"], listed["is-down"]["pending"]) == (1, 1)
    card = client.get("/").text.partition('id="tenants"')[2].partition("</section>")[0]
    assert set(re.findall(r'href="/tenant\?id=([\w-]+)"', card)) == listed.keys()
    links = re.findall(r'href="(/deliveries[^"]*)">(\d+)', card)
    assert len(links) == 4
    for href, count in links:
        assert len(rows(client.get(html.unescape(href)))) == int(count)


def test_a_batch_is_shown_with_the_members_that_it_was_sent_with(serve, receiver, database_url):
    batched = entry(receiver.url, batch={"max": 3, "wait": "1h"}, retry={"first_delay": "1h"})
    client = serve(batched, database=database_url)
    receiver.script(500)
    ids = [client.emit()["ci"] for _ in range(3)]
    eventually(lambda: all(each["attempts"] for each in client.deliveries()))
    client.post(f"/v1/deliveries/{ids[1]}/cancel")
    client.post("/v1/endpoints/ci/resume")
    client.wait_for(2, state="delivered")

    for id, request in ((ids[0], receiver.requests[1]), (ids[1], receiver.requests[0])):
        shown, sent = client.read(f"/v1/deliveries/{id}"), [each["delivery_id"] for each in request.json]
        assert [each["delivery_id"] for each in json.loads(shown["request"]["body"])] == sent
        assert shown["batch"]["members"] == sent


@pytest.mark.parametrize("encrypted", [False, True])
def test_an_event_id_is_found_beside_a_session_of_that_name_and_among_the_skipped(
    serve, receiver, database_url, encrypted
):
    settings = {"encryption_key_env": "KEY"} if encrypted else {}
    client = serve(entry(receiver.url, events=["e"]), database=database_url, **settings)
    keys = {"session_id": "order-7"}, {"event_id": "order-7", "session_id": "s"}, {"event_id": "order-8"}
    ids = [client.emit("e", **each)["ci"] for each in keys]
    assert rows(client.get("/deliveries?session=order-7")) == ids[1::-1]

    for each in keys:
        client.emit("unwanted", **each | ({"event_id": "order-9"} if each is keys[2] else {}))
    assert len(rows(client.get("/skipped?session=order-7"))) == 2
    assert len(rows(client.get("/skipped?session=order-9"))) == 1
    assert "order-9" in text_of(client.get("/skipped"))
    found = log.skipped(client.instance, log.Filter(event_id="order-9"), 5)
    assert [each.event_id for each in found] == ["order-9"]


def test_a_customer_sees_what_was_sent_and_where_each_attempt_went(serve_tenants, customer_of, receiver):
    client = serve_tenants()
    customer, old, new = customer_of(client), f"{receiver.origin}/in/Zx81kQ7pLm42?k=1", receiver.url + "/2"
    own = customer.has_endpoint(old)
    receiver.script(400)
    id = customer.gets_event(session_id="internal-7", extra={"total": 5})[own]
    customer.wait_for(1, "failed")
    tenants.update(client.instance, own, {"url": new}, "acme")
    page = text_of(customer.get(f"/deliveries/{id}"))
    assert f"POST {old}" in page
    assert "Zx81kQ7pLm42" not in client.get(f"/deliveries/{id}").text  # The operator's pages mask it.

    customer.post("/replay", data={"id": id})
    customer.wait_for(1, "delivered")
    for _ in range(2):
        shown = client.read(f"/v1/tenants/acme/deliveries/{id}")
        assert [attempt["url"] for attempt in shown["attempts"]] == [old, new]
        assert (
            json.loads(shown["payload"]) == json.loads(shown["request"]["body"]) == receiver.requests[1].json
        )
        page = text_of(customer.get(f"/deliveries/{id}"))
        assert old in page and f"POST {new}" in page and "internal-7" not in page
        if customer.endpoints:
            tenants.delete(client.instance, own, "acme")
