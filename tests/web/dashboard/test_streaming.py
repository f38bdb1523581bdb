"""The dashboard in a real browser, used while events arrive, on each database."""

import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.receiver import Reply
from tests.support.waiting import eventually
from tests.web.dashboard.browsing import click, follow, press
from tests.web.served import entry

SLOW = {"retry": {"first_delay": "1h"}, "order_timeout": "1d"}


@contextmanager
def streaming(client):
    """An event for the endpoint `busy` arrives five times a second."""
    done = threading.Event()

    def post():
        while not done.wait(0.2):
            client.emit("tick", session_id="stream")

    thread = threading.Thread(target=post)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.fixture
def client(serve, receiver, make_receiver, database_url):
    client = serve(
        entry(receiver.url, events=["job*"], timeout=60, **SLOW),
        entry(make_receiver().url, "busy", events=["tick"]),
        database=database_url,
    )
    with streaming(client):
        yield client


def jobs(client, count, **keys):
    return [client.emit("job", **keys)["ci"] for _ in range(count)]


def test_replay_and_cancel_touch_only_what_was_confirmed(page, client, receiver):
    receiver.default = 400
    confirmed = jobs(client, 3)
    client.wait_for(3, state="failed")
    page.goto(f"{client.url}/confirm?action=replay&state=failed")
    expect(page.locator("h1")).to_have_text("Replay 3 deliveries?")
    jobs(client, 7)
    client.wait_for(10, state="failed")
    client.post("/v1/endpoints/ci/pause")
    press(page, "Replay them")
    expect(page.get_by_role("status")).to_contain_text("3 deliveries queued. Not all can go yet")
    assert {each["id"] for each in client.deliveries(endpoint="ci", state="pending")} == set(confirmed)

    page.goto(f"{client.url}/confirm?action=cancel&state=pending&endpoint=ci")
    expect(page.locator("h1")).to_have_text("Cancel 3 deliveries?")
    later = jobs(client, 4)
    client.post(f"/v1/deliveries/{confirmed[0]}/cancel")
    press(page, "Cancel them")
    expect(page.get_by_role("status")).to_contain_text("2 deliveries cancelled. 1 had changed meanwhile")
    assert {each["id"] for each in client.deliveries(endpoint="ci", state="pending")} == set(later)


def test_a_scrolled_list_stays_where_it_is(page, client):
    client.post("/v1/events", json=[{"hook_event_name": "tick"}] * 50)
    page.goto(f"{client.url}/deliveries")
    page.evaluate("scrollTo(0, 900)")
    read = "[...document.querySelectorAll('tbody tr')].map((r) => [r.id, r.getBoundingClientRect().top])"
    before = page.evaluate(read)
    expect(page.get_by_role("button", name=" new")).to_be_visible()
    assert page.evaluate(read) == before


@pytest.mark.parametrize("use", ["selection", "focus", "pointer"])
def test_an_outage_is_told_while_a_row_is_in_use(page, client, receiver, use):
    page.goto(client.url)
    expect(page.locator(".deliveries")).to_be_visible()
    # A row is found and used in one step, since an update between two steps would replace it.
    if use == "focus":
        page.evaluate("document.querySelector('.deliveries .whole').focus()")
        kept = "document.activeElement.href"
    elif use == "pointer":
        # The middle of the row is where the bar will appear.
        page.locator(".deliveries tbody tr").first.hover(position={"x": 100, "y": 20})
        # "Not live" alone would not show that the page is held, since a slow answer brings that too.
        expect(page.get_by_role("button", name="Show changes")).to_be_visible()
        kept = "document.querySelector('tr:hover').id"
    else:
        page.evaluate("getSelection().selectAllChildren(document.querySelector('.deliveries .id'))")
        kept = "getSelection().toString()"
    before = page.evaluate(kept)
    receiver.default = 400
    jobs(client, 1)

    expect(page.locator("main")).to_contain_text("Needs attention")
    expect(page.locator("#live")).to_have_text("Not live")
    assert before and page.evaluate(kept) == before


def test_a_rows_text_can_be_selected_with_the_mouse(page, client):
    (id,) = jobs(client, 1, session_id="session-42")
    page.goto(f"{client.url}/deliveries?endpoint=ci")
    expect(page.locator("tbody .session")).to_have_text("session-42")
    box = page.locator("tbody .id").bounding_box()
    page.mouse.move(box["x"], box["y"] + 8)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 1, box["y"] + 8)
    page.mouse.up()
    assert page.evaluate("getSelection().toString()") == id[:8]
    expect(page.locator("h1")).to_have_text("Deliveries")


def test_an_answer_that_is_being_read_stays_open_when_another_attempt_comes(page, client, receiver):
    receiver.script(*(Reply(500, f"answer {number}") for number in (1, 2, 3)))
    (id,) = jobs(client, 1)

    def attempt(number):
        eventually(lambda: client.read(f"/v1/deliveries/{id}")["delivery"]["attempts"] == number - 1)
        client.post(f"/v1/deliveries/{id}/replay")
        eventually(lambda: client.read(f"/v1/deliveries/{id}")["delivery"]["attempts"] == number)

    attempt(2)
    page.goto(f"{client.url}/deliveries/{id}")
    click(page.locator("#attempt-1 summary"))
    attempt(3)
    for number in (3, 2, 1):
        expect(page.get_by_label(f"Response {number}")).to_be_visible()


def test_cancelling_one_that_is_being_sent_says_what_will_happen(page, client, receiver):
    answer = threading.Event()
    receiver.script(Reply(200, after=answer))
    (first,) = jobs(client, 1)
    receiver.wait_for(1)
    page.goto(f"{client.url}/deliveries/{first}")
    press(page, "Cancel")
    expect(page.get_by_role("status")).to_contain_text("will be cancelled, unless that attempt succeeds")
    answer.set()
    expect(page.locator("#summary .badge")).to_have_text("Delivered")


def test_one_that_is_blocked_links_to_its_blocker_and_cannot_be_tried_now(page, client, receiver):
    receiver.script(500)
    first, second = jobs(client, 2, session_id="s")
    page.goto(f"{client.url}/deliveries/{second}")
    follow(page, "Open the one that it waits for")
    expect(page.get_by_role("button", name="Try now")).to_be_visible()
    assert page.url.endswith(first)
    page.go_back()
    expect(page.get_by_role("link", name="Open the one that it waits for")).to_be_visible()
    expect(page.get_by_role("button", name="Try now")).to_have_count(0)

    page.go_forward()
    page.get_by_role("button", name="Try now").hover()
    client.post("/v1/endpoints/ci/pause")
    press(page, "Try now")
    expect(page.get_by_role("status")).to_contain_text("It cannot go yet")
    expect(page.locator("#summary .note")).to_contain_text("paused by hand")


def test_after_going_back_the_fields_agree_with_the_rows(page, client):
    client.emit("job-a"), client.emit("job-b")
    page.goto(f"{client.url}/deliveries")
    for name in ("job-a", "job-b"):
        page.get_by_label("Event").fill(name)
        press(page, "Filter")
        expect(page.locator("tbody .whole")).to_have_text([name])
    page.go_back()
    expect(page.locator("tbody .whole")).to_have_text(["job-a"])
    expect(page.get_by_label("Event")).to_have_value("job-a")


def test_a_changed_entry_and_its_warning_show_without_a_reload(page, client, project):
    page.goto(f"{client.url}/endpoint?name=ci")
    edited = project.config_path.read_text().replace('"timeout": 60', '"timeout": 42, "colour": 1')
    project.write("webhookd.yaml", edited)
    expect(page.locator("#entry")).to_contain_text("42s")
    expect(page.locator("#findings")).to_contain_text("colour")
