"""What a customer can do in the portal, and what it is never shown. No browser is needed for that."""

import html
import logging
import re
import socket

import pytest

from tests.support.receiver import Reply
from tests.support.waiting import eventually
from tests.web.dashboard.customers import MARKUP, addresses_in, submit, text_of
from tests.web.served import FOR_TENANTS, entry
from webhookd.operations import repairs, status
from webhookd.operations.endpoints import find_endpoint
from webhookd.tenants import endpoints as tenants

URL = "https://example.com/in"


def secret_in(answer):
    return re.findall(r"whsec_[\w+/=]+", answer.text)


def listed(answer):
    return re.findall(r'<tr id="delivery-(\w+)"', answer.text)


def typed_in(answer):
    """The form's fields, as a browser would send them untouched."""
    inputs = re.findall(r'<input\s+id="(\w+)"[^>]* value="([^"]*)"', answer.text)
    areas = re.findall(r'<textarea\s+id="(\w+)"[^>]*>([^<]*)<', answer.text)
    return {name: html.unescape(value).replace("\n", "\r\n") for name, value in inputs + areas}


def hidden_in(answer):
    return dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', answer.text))


def every_page(customer):
    """All that can be reached by links."""
    pages, waiting = {}, [f"{customer.link}/"]
    while waiting:
        if (address := waiting.pop()) not in pages:
            pages[address] = page = customer.get(address)
            found = re.findall(r'<a [^>]*href="([^"#][^"]*)"', page.text)
            waiting += [str(page.url.join(html.unescape(each))) for each in found]
    return list(pages.values())


def test_a_secret_is_shown_once_and_a_reload_creates_nothing(serve_tenants, customer_of, database_url):
    customer = customer_of(serve_tenants(database=database_url))
    added = customer.post("/endpoint/add", data={"url": URL})
    (own,) = customer.endpoints
    assert secret_in(added) == [find_endpoint(customer.instance, own.id).secret]
    again = customer.get(added.url)
    assert (secret_in(again), len(customer.endpoints)) == ([], 1)
    assert "shown only once" in again.text and "whsec_" not in str(added.url)

    rotated = customer.post("/endpoint/rotate", data={"name": own.id, "overlap": "1h"})
    now = find_endpoint(customer.instance, own.id)
    assert (secret_in(rotated), secret_in(added)) == ([now.secret], [now.previous_secret])
    assert secret_in(customer.get(rotated.url)) == []


def test_a_secret_cannot_be_read_or_used_up_through_another_tenants_link(serve_tenants, customer_of):
    service = serve_tenants()
    customer, other = customer_of(service), customer_of(service, "other")
    added = customer.post("/endpoint/add", data={"url": URL}, follow_redirects=False).next_request.url
    assert other.get("/endpoint/secret", params=added.params).status_code == 404
    assert secret_in(customer.get(added))


def test_an_error_stands_by_its_field_and_what_was_typed_is_kept(customer):
    good = {"url": URL, "description": MARKUP, "events": "a, b", "headers": "X-Key: 1\r\nX-Other: <2>"}
    good |= {"rate_limit": "5/s", "timeout": "20s"}
    for name, text, message in (
        ("url", "example.com", "URL must"),
        ("url", "https://10.0.0.1/", "URL "),
        ("url", "", "URL is missing"),
        ("description", "x" * 201, "Description must"),
        ("events", "x" * 201, "Events must"),
        ("headers", "no colon", "Headers need a line each"),
        ("headers", "A: 1\r\nA: 2", "Headers have the same name twice"),
        ("headers", "Webhook-Id: 1", "Headers cannot set"),
        ("rate_limit", "fast", "Rate limit "),
        ("timeout", "2h", "Timeout must"),
    ):
        answer = customer.post("/endpoint/add", data=good | {name: text})
        assert (answer.status_code, typed_in(answer)) == (400, good | {name: text})
        assert re.search(f'id="{name}-note"[^>]*role="alert">{message}', answer.text), text_of(answer)
    assert customer.endpoints == []

    for n in range(20):
        customer.has_endpoint(f"{URL}{n}")
    answer = customer.post("/endpoint/add", data=good)
    assert "the limit is 20" in answer.text and typed_in(answer) == good


def test_editing_changes_only_what_was_touched(customer):
    id = customer.has_endpoint(URL, events=["a b"], headers={"X-Key": "hush", "X-B": "2"}, rate_limit="7/h")
    before = find_endpoint(customer.instance, id)
    form = customer.get("/endpoint/edit", params={"name": id})
    assert "hush" not in form.text

    def save(**touched):
        return submit(customer, customer.get(form.url), **touched), find_endpoint(customer.instance, id)

    answer, after = save(url=f"{URL}2")
    assert "The endpoint was saved" in answer.text
    assert (after.url, after.events, after.headers) == (f"{URL}2", before.events, before.headers)
    _, after = save(ticked=[], events="x.* y,z", headers="X-Key: ***\r\n\r\nX-New: a: b", rate_limit="")
    assert (after.events, after.rate_limit) == (("x.*", "y", "z"), None)
    assert after.headers == {"X-Key": "hush", "X-New": "a: b"}
    assert save(events=" ")[1].events == ("*",)


def test_a_disabled_endpoint_says_why_and_can_be_enabled_and_replayed(customer, receiver):
    id = customer.has_endpoint(receiver.url)
    receiver.script(400, 410)
    delivery = customer.gets_event()[id]
    customer.wait_for(1, "failed")
    customer.gets_event()
    eventually(lambda: not customer.endpoints[0].enabled, timeout=60)
    page = text_of(customer.get("/endpoint", params={"name": id}))
    assert re.search("was disabled: .*410.*press Enable", page) and "Replay failed" not in page
    assert "cannot be replayed while" in customer.get(f"/deliveries/{delivery}").text
    assert "No delivery matches" in customer.get("/confirm").text

    assert "Replay failed" in customer.post("/endpoint/enable", data={"name": id}).text
    assert "1 delivery queued" in customer.post("/replay", data={"id": delivery, "state": "failed"}).text
    eventually(lambda: delivery in listed(customer.get("/deliveries?state=delivered")), timeout=60)
    assert "Someone disabled" in customer.post("/endpoint/disable", data={"name": id}).text
    assert customer.gets_event() == {}


def enable_and_send(customer, id, count):
    page = customer.get("/endpoint", params={"name": id})
    (form,) = [each for each in page.text.split("<form") if f"Enable and send {count} missed" in each]
    fields = dict(re.findall(r'name="(\w+)" value="([^"]*)"', form.partition("</form>")[0]))
    assert f"{count} deliveries queued" in text_of(customer.post("/endpoint/enable", data=fields))


@pytest.mark.parametrize("how", ["by hand", "410"])
def test_enabling_offers_to_send_what_was_missed_in_order(customer, receiver, how):
    id, first = customer.has_endpoint(receiver.url), 0
    if how == "410":
        receiver.script(410)
        customer.gets_event(extra={"n": 0})
        eventually(lambda: not customer.endpoints[0].enabled)
        customer.instance.clock.advance(60)
        customer.wait_for(1, "failed")
        first = 1
    else:
        customer.post("/endpoint/disable", data={"name": id})
    for n in range(first, 40):
        customer.gets_event(extra={"n": n})
    customer.wait_for(40, "failed")
    assert customer.endpoints[0].health == "disabled"
    assert "the endpoint was disabled" in text_of(customer.get("/deliveries")).lower()

    enable_and_send(customer, id, 40)
    customer.wait_for(40, "delivered")
    assert [request.json["data"]["n"] for request in receiver.accepted] == list(range(40))


@pytest.mark.parametrize("way", ["try now", "edit", "test"])
def test_a_customer_can_cut_the_wait_for_a_probe_short(serve_tenants, customer_of, make_receiver, way):
    receiver, allowed = make_receiver(503), FOR_TENANTS["tenants"] | {"retry": {"first_delay": "2h"}}
    customer = customer_of(serve_tenants(tenants=allowed))
    id = customer.has_endpoint(receiver.url)
    for _ in range(5):
        customer.gets_event()
    eventually(lambda: customer.endpoints[0].health == "down")
    page = customer.get("/endpoint", params={"name": id})
    next_try = status.of_endpoint(customer.instance, id)[0].next_attempt_at
    assert next_try.timestamp() > customer.instance.clock.now() + 3600

    receiver.default = 200
    if way == "try now":
        (address,) = [each for each in addresses_in(page) if "/confirm" in each]
        customer.post("/replay", data=hidden_in(customer.get(address)))
    elif way == "edit":
        form = customer.get("/endpoint/edit", params={"name": id})
        customer.post(form.url, data=typed_in(form) | {"description": "mended"})
    else:
        customer.post("/endpoint/test", data={"name": id, "event": "order.paid"})
    customer.wait_for(5, "delivered")


def test_lists_and_replays_stay_within_the_tenant_whatever_is_asked(serve_tenants, customer_of, receiver):
    service = serve_tenants()
    customer, other = customer_of(service), customer_of(service, "other")
    own, others = customer.has_endpoint(receiver.url), other.has_endpoint(receiver.url)
    receiver.default = 400
    theirs = other.gets_event()[others]
    mine = [customer.gets_event()[own] for _ in range(52)]
    customer.wait_for(52, "failed"), other.wait_for(1, "failed")

    first = customer.get("/deliveries", params={"tenant": "other"})
    (older,) = [address for address in addresses_in(first) if "cursor=" in address]
    assert older.endswith(f"?cursor={mine[2]}")
    assert listed(first) + listed(customer.get(older)) == mine[::-1]
    for asked in ({"endpoint": others}, {"session": theirs}):
        assert listed(customer.get("/deliveries", params=asked)) == []
        assert "Nothing was changed" in customer.post("/replay", data=asked | {"confirmed": theirs}).text

    receiver.default = 200
    assert "Replay 52 deliveries?" in customer.get("/confirm").text
    forged = {"tenant": "other", "to": others, "confirmed": " ".join([*mine, theirs])}
    assert "52 deliveries queued" in customer.post("/replay", data=forged).text
    customer.wait_for(52, "delivered"), other.wait_for(1, "failed")


def test_a_replay_sends_only_what_was_confirmed(serve_tenants, customer_of, receiver, database_url):
    customer = customer_of(serve_tenants(database=database_url))
    own = customer.has_endpoint(receiver.url)
    receiver.default = 400
    seen = [customer.gets_event()[own] for _ in range(3)]
    customer.wait_for(3, "failed")
    question = customer.get("/confirm")
    assert "Replay 3 deliveries?" in question.text
    for _ in range(7):
        customer.gets_event()
    customer.wait_for(10, "failed")
    receiver.default = 200
    customer.post("/replay", data={"id": seen[0]})
    customer.wait_for(1, "delivered")

    answer = text_of(customer.post("/replay", data=hidden_in(question)))
    assert "2 deliveries queued" in answer and "1 had changed meanwhile" in answer
    customer.wait_for(3, "delivered")
    assert listed(customer.get("/deliveries?state=delivered")) == seen[::-1]


def test_a_large_replay_is_confirmed_a_part_at_a_time(customer, receiver, monkeypatch):
    monkeypatch.setattr("webhookd.tenants.portal.pages.MOST_CONFIRMED", 2)
    own = customer.has_endpoint(receiver.url)
    receiver.default = 400
    ids = [customer.gets_event()[own] for _ in range(3)]
    customer.wait_for(3, "failed")
    receiver.default = 200

    question = customer.get("/confirm")
    assert "Replay 2 deliveries?" in question.text and "the oldest of 3" in question.text
    assert "2 deliveries queued" in customer.post("/replay", data=hidden_in(question)).text
    assert listed(customer.get("/deliveries?state=failed")) == ids[2:]


def test_no_page_shows_anything_of_the_service_or_any_markup(
    serve_tenants, customer_of, make_receiver, project, monkeypatch
):
    monkeypatch.setattr(socket, "gethostname", lambda: "our-host")
    hostile = make_receiver(Reply(400, MARKUP))
    service = serve_tenants(entry(hostile.url, "operators-own"), instance="our-instance", source="our-source")
    customer, other = customer_of(service), customer_of(service, "neighbour")
    other.has_endpoint(URL, description="neighbour")
    failing, paused, deleted = (customer.has_endpoint(hostile.url, description=MARKUP) for _ in range(3))
    repairs.pause(service.instance, paused)
    customer.gets_event(MARKUP, extra={"note": MARKUP})
    customer.wait_for(2, "failed")
    tenants.delete(service.instance, deleted)

    pages = every_page(customer)
    assert len(pages) > 20 and {page.status_code for page in pages} == {200}
    pages += [customer.post("/endpoint/test", data={"name": failing, "event": MARKUP})]
    pages += [customer.post("/endpoint/test", data={"name": failing})]
    pages += [customer.get(path) for path in ("/endpoint?name=operators-own", "/deliveries?since=x", "/none")]
    ours = "hermes|webhookd|config|worker|health|operators-own|our-instance|our-source|neighbour|`"
    ours += f"|{re.escape(str(project.path))}|our-host"
    for page in pages:
        # The request's headers are shown as the receiver gets them.
        text = re.sub(r'aria-label="Request headers">[^<]*', "", page.text)
        assert re.findall(f".{{0,40}}(?:{ours}).{{0,40}}", text, re.IGNORECASE) == [], page.url
        assert "<img src=x" not in page.text and "<script>" not in page.text
        assert (page.headers["referrer-policy"], page.headers["cache-control"]) == ("no-referrer", "no-store")
        assert "set-cookie" not in page.headers
        allowed = customer.link, f"{service.url}/portal/static/"
        assert [address for address in addresses_in(page) if not address.startswith(allowed)] == []


def test_expired_and_unknown_links_get_the_same_page_and_a_link_is_no_token(serve_tenants, customer_of):
    service = serve_tenants()
    customer = customer_of(service)
    assert service.as_stranger("GET", f"/portal/{customer.token}").status_code == 200
    assert service.get("/", headers={"Authorization": f"Bearer {customer.token}"}).status_code == 401
    assert service.as_stranger("POST", "/login", data={"token": customer.token}).status_code == 401

    service.instance.clock.advance(3601)
    answers = [service.get(f"/portal/{token}/") for token in (customer.token, "0" * 80, "%00", "é")]
    ((status, page),) = {(each.status_code, each.text) for each in answers}
    assert status == 404 and "This link has expired" in page
    assert {
        service.as_stranger("GET", each.removeprefix(service.url)).status_code
        for each in addresses_in(answers[0])
    } == {200}


def test_the_operators_trouble_is_logged_without_the_link_and_is_not_shown(
    serve_tenants, customer_of, caplog
):
    caplog.set_level(logging.DEBUG, "webhookd"), caplog.set_level(logging.DEBUG, "uvicorn")
    customer = customer_of(serve_tenants(encryption_key_env=None))
    answer = customer.post("/endpoint/add", data={"url": URL})
    assert answer.status_code == 503 and "not available just now" in answer.text
    assert "key" not in text_of(answer)
    assert "encryption_key_env" in caplog.text and customer.token not in caplog.text
