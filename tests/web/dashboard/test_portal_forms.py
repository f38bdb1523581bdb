"""The portal's forms do what the customer meant, or say why not."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.web.dashboard.customers import MARKUP, Forms, submit, text_of
from webhookd.operations.endpoints import find_endpoint

URL = "https://example.com/in"
TYPES = {
    "order.paid": {"description": "An order was paid", "example": {"id": 7}},
    "order.shipped": {"description": MARKUP},
    "user.left": {},
}


def boxes_in(page):
    found = re.findall(r'<input type="checkbox" name="ticked" value="([^"]*)"\s*(checked)?', page.text)
    return {name: bool(checked) for name, checked in found}


def test_a_form_that_was_opened_earlier_undoes_nothing(customer):
    id = customer.has_endpoint(URL, events=["a", "b"], headers={"X-Kept": "1", "X-Gone": "2"})
    first, second, third = (customer.get("/endpoint/edit", params={"name": id}) for _ in range(3))
    submit(customer, first, url=f"{URL}2", headers="X-Kept: 3\r\nX-New: 4", events="a, b, c")

    refused = submit(customer, second, description="ours", timeout="2h")
    assert "was saved" in submit(customer, refused, timeout="5s").text
    now = find_endpoint(customer.instance, id)
    assert (now.url, now.events, now.timeout) == (f"{URL}2", ("a", "b", "c"), 5)
    assert (now.headers, customer.endpoints[0].description) == ({"X-Kept": "3", "X-New": "4"}, "ours")

    submit(customer, third, headers="X-Kept: ***\r\nX-Gone: ***\r\nX-Third: 5", events="b, d")
    now = find_endpoint(customer.instance, id)
    assert (now.events, now.headers) == (("b", "c", "d"), {"X-Kept": "3", "X-New": "4", "X-Third": "5"})


def test_a_second_endpoint_with_the_same_url_is_added_only_after_asking(
    database_url, serve_tenants, customer_of
):
    customer = customer_of(serve_tenants(database=database_url))
    form = customer.get("/endpoint/add")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: submit(customer, form, url=URL), range(4)))
    assert len(customer.endpoints) == 1

    question = submit(customer, form, url="https://EXAMPLE.com:443/in")
    assert "already" in text_of(question) and "twice" in text_of(question) and len(customer.endpoints) == 1
    assert "was added" in submit(customer, question).text
    assert "already" in text_of(submit(customer, question)) and len(customer.endpoints) == 2

    other = customer.has_endpoint(f"{URL}2")
    question = submit(customer, customer.get("/endpoint/edit", params={"name": other}), url=URL)
    assert "already" in text_of(question) and customer.endpoints[2].url == f"{URL}2"
    assert "was saved" in submit(customer, question).text


def test_declared_types_are_ticked_and_a_wrong_name_is_refused_by_its_field(serve_tenants, customer_of):
    customer = customer_of(serve_tenants(event_types=TYPES))
    form = customer.get("/endpoint/add")
    assert boxes_in(form) == dict.fromkeys(TYPES, False)
    assert (
        "An order was paid" in text_of(form) and '"id": 7' in text_of(form) and "<img src=x" not in form.text
    )

    for wrong in ("order.payed", "Order.Paid", "order.paid; order.shipped", '["order.*"]'):
        form = submit(customer, form, url=URL, ticked=["user.left"], events=wrong)
        assert re.search(
            r'id="events-note"[^>]*role="alert">Events has [^<]*did you mean [^<]*\?<', form.text
        )
        assert boxes_in(form)["user.left"] and customer.endpoints == []
    submit(customer, form, events="order.*")
    (own,) = customer.endpoints
    assert own.events == ["user.left", "order.*"]

    form = customer.get("/endpoint/edit", params={"name": own.id})
    assert [name for name, ticked in boxes_in(form).items() if ticked] == ["user.left"]
    submit(customer, form, ticked=[], events="")
    assert customer.endpoints[0].events == ["*"]


def test_without_types_the_names_seen_lately_are_offered_but_not_a_neighbours(
    serve_tenants, customer_of, receiver
):
    service = serve_tenants()
    customer, other = customer_of(service), customer_of(service, "other")
    for each, name in ((customer, "order.paid"), (other, "merger.signed")):
        each.has_endpoint(receiver.url)
        each.gets_event(name)
    form = customer.get("/endpoint/add")
    assert boxes_in(form) == {"order.paid": False} and "merger" not in form.text

    added = submit(customer, form, url=URL, events="order.payed")
    for page in (added, customer.get("/endpoint", params={"name": customer.endpoints[1].id})):
        assert 'did you mean "order.paid"?' in text_of(page)


@pytest.mark.parametrize("name", ["", "  "])
def test_a_test_with_no_name_sends_an_event_that_the_endpoint_takes(
    serve_tenants, customer_of, receiver, name
):
    customer = customer_of(serve_tenants(event_types=TYPES))
    page = customer.get("/endpoint", params={"name": customer.has_endpoint(receiver.url, events=["order.*"])})
    assert submit(customer, page, "/test", event=name).status_code == 200
    (request,) = receiver.accepted
    assert (request.json["type"], request.json["data"]) == ("order.paid", {"id": 7})


def test_a_disabled_endpoint_can_be_tested_and_stays_disabled(customer, receiver):
    id = customer.has_endpoint(receiver.url, enabled=False)
    customer.gets_event()
    page = customer.get("/endpoint", params={"name": id})
    assert any(address.endswith("/test") for address in Forms(page).found)
    answer = text_of(submit(customer, page, "/test"))
    assert "HTTP 200" in answer and "still disabled" in answer
    assert [request.json["test"] for request in receiver.accepted] == [True]
    assert not customer.endpoints[0].enabled


def test_the_list_is_filtered_by_a_wildcard_as_an_endpoints_events_are(
    database_url, serve_tenants, customer_of, receiver
):
    customer = customer_of(serve_tenants(database=database_url))
    id = customer.has_endpoint(receiver.url)
    names = "order.paid", "order.shipped", "Order.lost", "orders", "a%[b]?_\\", "aX[b]?_\\"
    by_id = {customer.gets_event(name)[id]: name for name in names}
    for asked, found in (
        ("order.*", names[:2]),
        ("*.paid", names[:1]),
        (["orders", "*.lost"], names[2:4]),
        ("a%[b]?_\\*", names[4:5]),
        ("*", names),
    ):
        page = customer.get("/deliveries", params={"event": asked})
        assert [by_id[each] for each in re.findall(r'<tr id="delivery-(\w+)"', page.text)] == [*found[::-1]]
