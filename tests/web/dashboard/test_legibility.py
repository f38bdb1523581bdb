"""What a page shows is what is there: nothing is hidden, reversed or cut without a word."""

import sys
import unicodedata

import pytest
from playwright.sync_api import expect

from tests.support.receiver import Reply
from tests.web.dashboard.browsing import press
from tests.web.dashboard.customers import text_of
from tests.web.served import entry

_FILLERS = "\u034f\u115f\u1160\u17b4\u17b5\u180b\u2800\u3164\ufe00\ufe0f\uffa0\U000e0100"
UNSEEN = _FILLERS + "".join(
    each
    for each in map(chr, range(1, sys.maxunicode))
    if unicodedata.category(each) in ("Cc", "Cf", "Zl", "Zp") and each not in "\t\n\r"
)
PROSE = "👩‍👩‍👧 ❤️‍🔥 1️⃣ می‌خواهم שלום"  # Its joiners and selectors are part of the spelling.


def test_characters_that_hide_or_reverse_text_are_spelled_out_in_pages_and_the_terminal(
    serve, project, make_receiver
):
    answer = "".join(f"a{each}" for each in UNSEEN) + f" é\ufe01\ufe02\u200d\u200d {PROSE}"
    client = serve(entry(make_receiver(Reply(400, answer)).url, events=["pay*"]))
    name = "pay\u202efdp.\u200b\U000e0041"
    id = client.emit(name, session_id=name)["ci"]
    client.emit(f"un{name}")
    client.wait_for(1, state="failed")
    pages = [text_of(client.get(path)) for path in (f"/deliveries/{id}", "/", "/deliveries", "/skipped")]
    printed = [project.run(*command).stdout for command in (["show", id], ["deliveries"])]
    for text in pages + printed:
        assert r"pay\u202efdp.\u200b\U000e0041" in text
    for text in (pages[0], printed[0]):
        assert PROSE in text and "é\ufe01\\ufe02\\u200d\\u200d" in text
        assert [each for each in UNSEEN if f"a{each}" in text] == []


def test_a_name_with_such_a_character_is_still_found_by_its_own_form(page, serve, receiver):
    client = serve(entry(receiver.url))
    client.emit("a\u202eb"), client.emit("ab")
    page.goto(f"{client.url}/deliveries?event=a%E2%80%AEb")
    press(page, "Filter")
    expect(page.locator("tbody .whole")).to_have_text([r"a\u202eb"])


def test_a_bad_address_is_explained_in_plain_words(customer, serve_tenants):
    client = serve_tenants()
    for asker, path in ((client, "/deliveries"), (client, "/skipped"), (customer, "/deliveries")):
        for cursor in ("abc", "-1", "9" * 30):
            answer = asker.get(path, params={"cursor": cursor})
            assert answer.status_code == 400
            assert "names no page of this list; start again from the first" in text_of(answer)
    for path, words in (
        ("/endpoint", "address lacks its name"),
        ("/confirm?action=explode", "address has a wrong action"),
        ("/deliveries?state=lost", "state is one of pending, "),
    ):
        assert words in text_of(client.get(path))


@pytest.mark.parametrize(("size", "is_cut"), [(4096, False), (4097, True)])
def test_an_answer_that_was_cut_says_so(serve, project, make_receiver, size, is_cut):
    client = serve(entry(make_receiver(Reply(200, ("word " * 999)[:size])).url))
    id = client.emit()["ci"]
    client.wait_for(1, state="delivered")
    test = client.post("/endpoint/test", data={"name": "ci", "event": "e"}, follow_redirects=True)
    for text in (text_of(client.get(f"/deliveries/{id}")), text_of(test), project.run("show", id).stdout):
        assert "word word" in text and ("cut at 4 KiB" in text) == is_cut


ALIKE = "warehouse.inventory.reservation.replenishment_of_the_northern_region.updated_v"
CUT = """(all) => all.filter((each) => {
    const cell = each.closest("td").getBoundingClientRect(), text = new Range();
    text.selectNodeContents(each);
    const lines = [...text.getClientRects()];
    return lines.some((line) => line.right > cell.right + 1 || line.bottom > cell.bottom + 1);
}).map((each) => each.textContent)"""


@pytest.mark.parametrize("width", [1280, 390])
def test_names_and_urls_that_differ_only_at_the_end_are_shown_whole(
    page, serve_tenants, customer_of, receiver, width
):
    client = serve_tenants(
        *(entry(f"{receiver.url}/{n}", f"{ALIKE}{n}", events=[f"{ALIKE}{n}"]) for n in range(10))
    )
    customer = customer_of(client)
    for n in range(10):
        client.emit(f"{ALIKE}{n}", session_id=f"{ALIKE}{n}"), client.emit(f"{ALIKE}x{n}", session_id=ALIKE)
    for n in range(2):
        customer.has_endpoint(f"{receiver.url}/{ALIKE}/{n}", events=[f"{ALIKE}{n}"], description=ALIKE * n)
        customer.gets_event(f"{ALIKE}{n}")
    page.set_viewport_size({"width": width, "height": 800})
    page.set_extra_http_headers({"Authorization": f"Bearer {client.token}"})
    own = [client.url + path for path in ("/", "/deliveries", "/skipped", "/tenant?id=acme")]
    for address in (*own, customer.link, f"{customer.link}/deliveries"):
        page.goto(address)
        names = page.locator("td:is(.lead, .endpoint, .session)")
        assert names.count() >= 2 and names.evaluate_all(CUT) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
