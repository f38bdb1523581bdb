"""How an open page keeps up, and what it leaves alone, in a real browser."""

import re
import threading

import pytest
from playwright.sync_api import expect

from tests.support.receiver import Reply
from tests.support.waiting import eventually
from tests.web.dashboard.browsing import click, follow
from tests.web.served import entry


@pytest.fixture
def client(serve, receiver):
    return serve(entry(receiver.url, timeout=60, retry={"first_delay": "1h"}, order_timeout="1d"))


def arrive(client, count):
    """The ids of their deliveries, newest first."""
    receipts = client.post("/v1/events", json=[{"hook_event_name": "job"}] * count).json()["receipts"]
    return [receipt["deliveries"]["ci"] for receipt in reversed(receipts)]


def rows(page):
    return page.locator("tbody tr").evaluate_all("(all) => all.map((row) => row.id.split('-')[1])")


def rest_on(page, locator):
    top = page.evaluate("scrollY")
    locator.hover()
    box = eventually(locator.bounding_box)  # None, if the page is replaced at that moment
    # While a new button ignores the pointer, Playwright scrolls about to reach it. A person would not.
    y = box["y"] + box["height"] / 2
    if 0 < (unscrolled := y + page.evaluate("scrollY") - top) < page.viewport_size["height"]:
        page.evaluate("top => scrollTo(scrollX, top)", top)
        y = unscrolled
    page.mouse.move(x := box["x"] + box["width"] / 2, y)
    return x, y


def next_update(page):
    """The page asks again only once it has dealt with the last answer."""
    for _ in range(2):
        page.wait_for_event("request", lambda request: request.resource_type == "fetch", timeout=60_000)


def test_paging_meets_each_row_once_while_rows_arrive_and_leave(page, client):
    client.post("/v1/endpoints/ci/pause")
    backlog, met = arrive(client, 122), []
    page.goto(f"{client.url}/deliveries?state=pending")
    for arriving, leaving, offer in ((28, 3, "Show 28 new"), (5, 20, "Show changes")):
        shown = rows(page)
        page.locator("tbody tr").nth(25).hover()
        arrive(client, arriving)
        client.post("/v1/cancel", json={"ids": shown[:leaving]}).raise_for_status()
        expect(page.get_by_role("button", name=offer)).to_be_visible()
        page.mouse.move(0, 0)
        next_update(page)
        assert rows(page) == shown
        met += shown
        click(page.get_by_role("link", name="Older"))
    assert met + rows(page) == backlog
    expect(page.get_by_role("link", name="Older")).to_have_count(0)


def test_new_rows_are_one_key_away_and_bring_their_own_paging(page, client):
    old = arrive(client, 30)
    page.goto(f"{client.url}/deliveries")
    page.get_by_label("Event").fill("half a wor")
    page.locator("tbody .whole").last.focus()
    new = arrive(client, 28)
    expect(page.get_by_role("button", name="Show 28 new")).to_be_visible()
    page.keyboard.press("n")
    expect(page.locator(f"#delivery-{new[0]}")).to_be_in_viewport()
    expect(page.get_by_label("Event")).to_have_value("half a wor")
    first = rows(page)
    follow(page, "Older")
    assert first + rows(page) == new + old

    follow(page, "Newest")
    newest = arrive(client, 60)
    expect(page.get_by_role("button", name="Show 50+ new")).to_be_visible()
    for key in ("Tab", "Enter", "Tab", "Enter"):  # by way of "Skip to content"
        page.keyboard.press(key)
    assert rows(page) == newest[:50]


def test_going_back_from_a_row_finds_the_list_as_it_was_left(page, client):
    ids = arrive(client, 50)
    page.goto(f"{client.url}/deliveries")
    row = page.locator(f"#delivery-{ids[40]}")
    row.scroll_into_view_if_needed()
    place = row.bounding_box()
    click(row.locator(".whole"))
    arrive(client, 28)
    page.go_back()
    expect(row.locator(".whole")).to_be_focused()
    expect(page.get_by_role("button", name="Show 28 new")).to_be_visible()
    assert (rows(page), row.bounding_box()) == (ids, pytest.approx(place, abs=1))
    page.reload()
    expect(row).to_have_count(0)


def test_the_search_key_selects_the_last_search(page, client):
    page.goto(f"{client.url}/deliveries?session=old")
    page.keyboard.press("/")
    page.keyboard.type("new")
    expect(page.locator("#search")).to_have_value("new")


@pytest.mark.parametrize("spot", [".figure >> nth=1", ".endpoints tbody tr"])
def test_under_a_resting_pointer_the_headline_and_its_findings_agree(page, client, receiver, spot):
    client.emit()
    client.wait_for(1, state="delivered")
    page.goto(client.url)
    rest_on(page, page.locator(spot))
    receiver.script(400)
    id = client.emit()["ci"]
    expect(page.locator("h1")).to_have_text("Needs attention")
    assert page.locator(".findings .bad").count() == 1

    rest_on(page, page.locator(".findings li"))
    client.post(f"/v1/deliveries/{id}/replay")
    expect(page.locator("h1")).to_have_text("All is well")
    assert page.locator(".findings").count() == 0
    expect(page.locator("#live")).to_have_text("Live")


@pytest.mark.parametrize("use", ["selection", "typing"])
def test_a_page_that_is_held_says_that_it_is_out_of_date(page, client, receiver, use):
    page.goto(f"{client.url}/endpoint?name=ci")
    before = page.locator("#endpoint .badge").first.text_content()
    if use == "typing":
        page.get_by_label("Event").fill("my.eve")
        kept = "document.activeElement.value"
    else:
        page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
        kept = "getSelection().toString()"
    used = page.evaluate(kept)
    client.post("/v1/endpoints/ci/pause")
    expect(page.locator("#stale")).to_contain_text("Now: ci, Paused")
    expect(page.locator("#live")).to_have_text("Not live")
    assert used and page.evaluate(kept) == used
    expect(page.locator("#endpoint .badge").first).to_have_text(before)
    page.get_by_role("button", name="Show changes").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    expect(page.locator("#stale")).to_be_hidden()


def test_an_update_keeps_what_was_typed_opened_focused_and_scrolled(page, client, receiver):
    receiver.script(Reply(500, "line\n" * 200))
    id = client.emit()["ci"]
    receiver.wait_for(1)
    page.set_viewport_size({"width": 390, "height": 600})
    page.goto(f"{client.url}/deliveries/{id}")
    page.get_by_text("Replay to another endpoint").click()
    page.get_by_label("Use a new id").check()
    page.get_by_label("Response 1").evaluate("(answer) => (answer.scrollTop = 300)")
    page.get_by_label("Request body").focus()
    page.mouse.move(0, 0)
    page.locator("#request").evaluate("(section) => scrollBy(0, section.getBoundingClientRect().top - 200)")
    place = eventually(page.locator("#request").bounding_box)["y"]
    client.post(f"/v1/deliveries/{id}/replay")
    expect(page.locator("#summary .badge")).to_have_text("Delivered")
    expect(page.get_by_label("Request body")).to_be_focused()
    expect(page.get_by_label("Use a new id")).to_be_visible()
    expect(page.get_by_label("Use a new id")).to_be_checked()
    assert page.get_by_label("Response 1").evaluate("(answer) => answer.scrollTop") == 300
    assert eventually(page.locator("#request").bounding_box)["y"] == pytest.approx(place, abs=1)


def test_cancel_does_not_become_replay_under_the_pointer(page, client, receiver):
    answer = threading.Event()
    receiver.script(Reply(400, after=answer))
    id = client.emit()["ci"]
    receiver.wait_for(1)
    page.goto(f"{client.url}/deliveries/{id}")
    point = rest_on(page, page.get_by_role("button", name="Cancel"))
    answer.set()
    expect(page.locator("#stale")).to_contain_text("Failed")
    next_update(page)
    page.mouse.click(*point)
    expect(page.get_by_role("status")).to_contain_text("Nothing was changed")
    assert len(receiver.requests) == 1


def stop_time(page):
    """A new button waits by a CSS animation. Once that is stopped, a click is early on any machine."""
    session = page.context.new_cdp_session(page)
    session.send("Animation.enable")
    session.send("Animation.setPlaybackRate", {"playbackRate": 0})


def is_under(locator, x, y):
    box = eventually(locator.bounding_box)
    return 0 < x - box["x"] < box["width"] and 0 < y - box["y"] < box["height"]


def test_the_second_click_of_a_double_click_does_not_land_on_replay(page, client):
    client.post("/v1/endpoints/ci/pause")
    id = client.emit()["ci"]
    page.goto(f"{client.url}/deliveries/{id}?did=replay&count=1")
    point = rest_on(page, page.get_by_role("button", name="Cancel"))
    stop_time(page)
    page.mouse.click(*point)
    expect(page.get_by_role("status")).to_contain_text("cancelled")
    page.wait_for_load_state()
    assert is_under(page.get_by_role("button", name="Replay", exact=True), *point)
    page.mouse.down(click_count=2), page.mouse.up(click_count=2)
    next_update(page)
    assert client.read(f"/v1/deliveries/{id}")["delivery"]["state"] == "cancelled"
    assert page.evaluate("getSelection().isCollapsed")


def test_a_finger_on_its_way_to_one_button_does_not_press_the_next(page, client):
    client.post("/v1/endpoints/ci/pause")
    id = client.emit()["ci"]
    page.goto(f"{client.url}/deliveries/{id}")
    point = rest_on(page, page.get_by_role("button", name="Cancel"))
    page.mouse.move(0, 0)
    stop_time(page)
    client.post(f"/v1/deliveries/{id}/cancel")
    expect(page.locator("#summary .badge")).to_have_text("Cancelled")
    assert is_under(page.get_by_role("button", name="Replay", exact=True), *point)
    page.mouse.click(*point)
    next_update(page)
    assert client.read(f"/v1/deliveries/{id}")["delivery"]["state"] == "cancelled"


def test_a_button_that_stays_as_it_is_takes_a_click_right_after_an_update(page, client):
    page.goto(f"{client.url}/endpoint?name=ci")
    point = rest_on(page, page.get_by_role("button", name="Pause"))
    stop_time(page)
    client.emit()
    expect(page.locator(".deliveries .badge")).to_have_text("Delivered")
    page.mouse.click(*point)
    expect(page.get_by_role("button", name="Resume")).to_be_visible()


def test_a_portal_link_that_expires_on_an_open_page_says_so_and_what_to_do(page, customer):
    page.goto(customer.link)
    customer.instance.clock.advance(400 * 86400)
    expect(page.locator("#stale")).to_have_text(re.compile("This link has expired.*Go back to"))
