"""What the pages find and link to. No browser is needed for that."""

import asyncio
import html
import random
import re

import httpx
import pytest

from tests.web.served import entry
from webhookd import UsageError
from webhookd.web.app import build_app
from webhookd.web.dashboard import filters
from webhookd.web.limits import LARGEST_BODY


def listed(client, **params):
    return set(re.findall(r'<tr id="delivery-(\w+)"', client.get("/deliveries", params=params).text))


def field(page, name):
    return html.unescape(re.search(f'name="{name}" value="([^"]*)"', page)[1])


def test_the_search_finds_sessions_event_ids_short_ids_held_ones_and_several_endpoints(
    serve, receiver, database_url
):
    client = serve(*(entry(f"{receiver.url}/{name}", name) for name in "abc"), database=database_url)
    client.post("/v1/endpoints/b/pause")
    client.post("/v1/endpoints/c/pause", json={"for": "1h"})
    one, two = client.emit(session_id="s1", event_id="order-1"), client.emit(session_id="s2")

    assert listed(client, session="s2") == set(two.values())
    assert listed(client, session=" order-1 ") == set(one.values())
    assert listed(client, endpoint=["a", "b"]) == {one["a"], one["b"], two["a"], two["b"]}
    assert listed(client, state="pending", held=1) == {one["b"], two["b"]}
    for digits in (4, 7, 32):
        page = client.get("/deliveries", params={"session": one["a"][:digits].upper()}, follow_redirects=True)
        assert one["a"] in page.text


def test_skipped_is_searched_and_paged(serve, receiver, database_url):
    client = serve(entry(receiver.url, events=["wanted"]), database=database_url)
    client.emit("oldest", session_id="s1")
    client.post("/v1/events", json=[{"hook_event_name": "later"}] * 120)

    def events(page):
        return re.findall(r'<td class="lead">(\w+)', page)

    assert events(client.get("/skipped?event=oldest").text) == ["oldest"]
    assert events(client.get("/skipped?session=s1").text) == ["oldest"]
    seen = events(page := client.get("/skipped").text)
    while older := re.search(r'href="([^"]*)">Older', page):
        seen += events(page := client.get(html.unescape(older[1])).text)
    assert seen == ["later"] * 120 + ["oldest"]


@pytest.mark.parametrize(
    ("action", "report"), [("replay", "2 deliveries queued"), ("dismiss", "2 deliveries dismissed")]
)
def test_failed_and_expired_are_dealt_with_in_one_step(serve, receiver, action, report):
    client = serve(entry(receiver.url, expires_after="1h"))
    receiver.script(400)
    client.emit(), client.emit(occurred_at=1)
    client.wait_for(2, state=["failed", "expired"])
    form = {"confirmed": field(client.get(f"/confirm?action={action}").text, "confirmed")}
    assert report in client.post(f"/{action}", data=form, follow_redirects=True).text
    assert client.read("/v1/status")["healthy"]


def test_a_form_that_confirms_nothing_changes_nothing(serve, receiver):
    client = serve(entry(receiver.url))
    client.post("/v1/endpoints/ci/pause")
    client.emit()
    assert client.post("/cancel", data={"state": "pending"}).status_code == 400
    assert len(client.deliveries(state="pending")) == 1


def test_the_most_that_can_be_confirmed_fits_in_a_form_and_garbage_is_refused():
    chance = random.Random(1)
    seqs = sorted(chance.sample(range(10**10), filters.MOST_CONFIRMED))
    packed = filters.pack(seqs)
    assert len(packed) < LARGEST_BODY and filters.unpack(packed) == set(seqs)
    for garbage in ("", "é", packed[:999], filters.pack(range(50 * filters.MOST_CONFIRMED))):
        with pytest.raises(UsageError, match="reload"):
            filters.unpack(garbage)


def test_under_a_prefix_every_link_form_and_redirect_stays_under_it(serve, make_receiver):
    client = serve(entry(make_receiver(400).url, events=["e"]))
    id = client.emit("e", session_id="s")["ci"]
    client.emit("unwanted", session_id="s")
    client.wait_for(1, state="failed")
    transport = httpx.ASGITransport(
        build_app(client.instance, "127.0.0.1", own_token=client.token), root_path="/hooks"
    )

    async def addresses():
        async with httpx.AsyncClient(
            transport=transport, base_url="http://127.0.0.1/hooks", headers=client.headers
        ) as prefixed:
            found = [(await prefixed.post("/endpoint/pause", data={"name": "ci"})).headers["location"]]
            for path in (
                "/",
                "/endpoint?name=ci",
                "/deliveries",
                f"/deliveries/{id}",
                "/skipped",
                "/confirm?action=replay",
                "/none",
            ):
                found += re.findall(r'(?:href|src|action)="([^"#][^"]*)"', (await prefixed.get(path)).text)
            return found

    found = asyncio.run(addresses())
    assert len(found) > 100 and [each for each in found if not each.startswith("/hooks/")] == []


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("order.*", "order.test"), ("v?.paid", "va.paid"), ("v[12].paid", "v1.paid"), ("[!a-c]1", "d1")],
)
def test_the_pages_offer_an_event_that_a_wildcard_takes(serve, receiver, pattern, name):
    client = serve(entry(receiver.url, events=[pattern]))
    assert field(client.get("/endpoint?name=ci").text.replace(' list="events"', ""), "event") == name
    assert f"webhookd emit {name} " in client.get("/").text
    assert list(client.emit(name)) == ["ci"]
