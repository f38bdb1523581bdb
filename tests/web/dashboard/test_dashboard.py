"""The dashboard in a real browser."""

import os
import shlex
import subprocess
import sys

import pytest
from playwright.sync_api import expect
from ruamel.yaml import YAML

from tests.support.receiver import Reply
from tests.support.waiting import eventually
from tests.web.dashboard.browsing import click, follow, press
from tests.web.dashboard.customers import MARKUP
from tests.web.served import GUARDED, INGEST_SECRET, TOKEN, as_hermes, entry


def test_a_person_logs_in_finds_a_failure_reads_why_replays_it_and_sees_it_delivered(page, guarded, receiver):
    receiver.script(200, Reply(422, {"error": "no such branch"}))
    guarded.emit("fine", session_id="s")
    id = guarded.emit("deploy", session_id="s")["ci"]
    guarded.wait_for(1, state="failed")

    page.goto(guarded.url)
    page.get_by_label("Token").fill("a guess")
    press(page, "Log in")
    expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Log in")
    expect(page.locator("h1")).to_have_text("Needs attention")
    follow(page, "See why")
    expect(page.locator("tbody tr")).to_have_count(1)
    follow(page, "deploy")
    expect(page.locator("#attempts")).to_contain_text("HTTP 422")
    expect(page.get_by_label("Response 1")).to_contain_text("no such branch")

    press(page, "Replay")
    expect(page.locator("#summary .badge")).to_have_text("Delivered")
    expect(page.locator("#attempts h3").first).to_have_text("HTTP 200 OK")
    assert receiver.accepted[-1].json["delivery_id"] == id
    follow(page, "Overview")
    expect(page.locator("h1")).to_have_text("All is well")
    press(page, "Log out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.goto(guarded.url).status == 401


def test_markup_shows_as_text_on_every_page_and_fits_a_phone(page, serve, make_receiver):
    hostile = make_receiver(Reply(400, MARKUP, {"Content-Type": "text/html"}))
    client = serve(
        entry(hostile.url, MARKUP), entry(hostile.url, "other", events=[MARKUP], when={"cwd": "x"})
    )
    page.set_viewport_size({"width": 340, "height": 700})

    def shows_text(times):
        assert page.locator("main").text_content().count(MARKUP) >= times
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 340

    page.goto(client.url)
    shows_text(1)
    client.emit(MARKUP, session_id=MARKUP, source=MARKUP, extra={"x": "<b>bold</b>"})
    expect(page.locator(".deliveries .badge")).to_have_text("Failed")  # so the live update is tried too
    shows_text(4)
    click(page.locator(".deliveries .whole"))
    expect(page.get_by_label("Response 1")).to_have_text(MARKUP)
    expect(page.get_by_label("Request body")).to_contain_text("<b>bold</b>")
    shows_text(5)
    click(page.locator(".facts a").first)
    expect(page.locator("h1")).to_have_text(MARKUP)
    press(page, "Send test")
    expect(page.get_by_label("Response 1")).to_have_text(MARKUP)
    shows_text(2)
    for path in ("/skipped", "/deliveries", "/confirm", "/endpoint"):
        query = {
            "endpoint": MARKUP,
            "event": MARKUP,
            "state": "failed",
            "action": "replay",
            "name": MARKUP + "!",
        }
        query["session"] = MARKUP
        page.goto(str(client.build_request("GET", path, params=query).url))
        shows_text(1)


def test_the_first_steps_work_with_only_a_stored_token_and_keep_the_configs_hooks(
    page, project, serve, receiver
):
    client = serve()
    project.write("webhookd.yaml", "hooks:\n  pre_tool_call:\n    - command: guard.sh\n")
    page.context.clear_cookies()
    page.goto(client.url)
    page.get_by_label("Token").fill(client.new_token("me", "admin"))
    press(page, "Log in")
    add, emit, item, setting = page.locator(".steps pre").all_text_contents()

    project.run(*shlex.split(add.replace("http://127.0.0.1:8656/", receiver.url))[1:])
    expect(page.locator(".steps .done")).to_be_visible()
    assert "guard.sh" in project.config_path.read_text()

    hermes = YAML().load(f"hooks:\n  outbound:\n    - url: https://first.example\n{item}")
    _, relay = hermes["hooks"]["outbound"]
    assert setting == f"ingest_secret_env: {relay['secret_env']}"
    project.write(".env", f"{(project.path / '.env').read_text()}{relay['secret_env']}={INGEST_SECRET}\n")
    project.write("webhookd.yaml", f"{project.config_path.read_text()}\nwebhookd:\n  {setting}\n")
    eventually(
        lambda: client.as_stranger("POST", relay["url"].removeprefix(client.url), **as_hermes()).is_success
    )

    project.run(*shlex.split(emit)[1:])
    expect(page.get_by_role("img", name="2 delivered")).to_have_count(2)


def test_the_list_is_live_filters_and_pages(page, serve, receiver):
    client = serve(entry(receiver.url))
    page.goto(f"{client.url}/deliveries")
    expect(page.get_by_text("No deliveries yet")).to_be_visible()
    page.get_by_label("Event").fill("rare")
    id = client.emit("rare")["ci"]
    client.post("/v1/events", json=[{"hook_event_name": "common"}] * 51)
    press(page, "Show changes")  # The focus is in a field, which holds even an empty list.
    expect(page.get_by_label("Event")).to_have_value("rare")
    press(page, "Filter")
    expect(page.locator("tbody .whole")).to_have_text(["rare"])
    follow(page, "Deliveries")
    follow(page, "Older")
    expect(page.locator("tbody .whole")).to_have_text(["common", "rare"])
    page.keyboard.press("/")
    page.keyboard.type(f"{id}\n")
    expect(page.locator("h1")).to_have_text("rare")


def test_a_backlog_is_paused_cancelled_moved_and_resumed_with_buttons(page, serve, receiver, make_receiver):
    spare = make_receiver()
    client = serve(entry(receiver.url), entry(spare.url, "spare", events=["other"]))
    page.goto(f"{client.url}/endpoint?name=ci")
    press(page, "Pause")
    expect(page.locator("#endpoint .badge")).to_have_text("Paused")
    ids = [client.emit(name)["ci"] for name in "abbcd"]

    page.goto(f"{client.url}/deliveries/{ids[0]}")
    press(page, "Cancel")
    expect(page.locator("#summary .badge")).to_have_text("Cancelled")
    page.goto(f"{client.url}/deliveries?state=pending&event=b")
    follow(page, "Cancel all")
    expect(page.locator("h1")).to_have_text("Cancel 2 deliveries?")
    press(page, "Cancel them")
    expect(page.get_by_role("status")).to_have_text("2 deliveries cancelled.")
    page.goto(f"{client.url}/deliveries?state=pending&event=c")
    follow(page, "Retry or move all")
    page.get_by_label("Send to").select_option("spare")
    press(page, "Send it")
    expect(page.get_by_role("status")).to_contain_text("1 delivery queued")
    spare.wait_for(1)
    page.goto(f"{client.url}/endpoint?name=ci")
    press(page, "Resume")
    client.wait_for(2, state="delivered")
    assert [r.json["delivery_id"] for r in spare.requests + receiver.requests] == ids[3:]


def test_a_retry_shows_its_next_try_and_can_be_hurried_by_keyboard(page, serve, receiver):
    client = serve(entry(receiver.url, retry={"first_delay": "1h"}, order_timeout="1d"), **GUARDED)
    receiver.script(500)
    id = client.emit()["ci"]
    receiver.wait_for(1)
    page.goto(f"{client.url}/deliveries/{id}")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.locator(".note")).to_contain_text("Next try in")
    page.wait_for_load_state()  # The text is there before the styles, and so before a person sees it.
    for key in ("Tab", "Enter", "Tab"):  # by way of "Skip to content"
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Try now")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#summary .badge")).to_have_text("Delivered")


def test_scripts_that_arrive_late_do_not_take_the_focus_back(page, serve):
    waiting = []
    page.route("**/controls.js", lambda route: waiting.append(route))
    page.goto(f"{serve().url}/deliveries", wait_until="commit")
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 243)")
    eventually(lambda: page.evaluate("document.readyState") == "interactive" and waiting)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()
    page.keyboard.press("Tab")
    waiting[0].continue_()
    page.wait_for_load_state()
    page.evaluate("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    expect(page.get_by_label("Endpoint")).to_be_focused()


def test_a_page_follows_the_colour_scheme_and_admits_when_it_is_stale(page, serve):
    page.goto(serve().url)
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 243)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 20, 23)")
    page.context.set_offline(True)
    expect(page.locator("#live")).to_have_text("Offline")


def test_with_a_token_the_first_steps_can_be_copied_and_work(page, serve, receiver, tmp_path):
    client = serve(entry(receiver.url), **GUARDED)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(client.url)
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Log in")
    page.get_by_role("button", name="Copy").first.click()
    command = eventually(lambda: page.evaluate("navigator.clipboard.readText()"))
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=os.environ | path, capture_output=True)
    expect(page.locator("h1")).to_have_text("All is well")


def test_an_endpoint_with_a_condition_can_be_tested_and_a_reload_sends_nothing(page, serve, receiver):
    client = serve(entry(receiver.url, when={"extra.branch": "main"}))
    page.goto(f"{client.url}/endpoint?name=ci")
    press(page, "Send test")
    expect(page.locator(".note")).to_contain_text("would be skipped: when does not match at extra.branch")
    page.reload()
    expect(page.locator(".badge")).to_have_text("Delivered")
    assert len(receiver.requests) == 1

    follow(page, "Back to the endpoint")
    page.get_by_label("as JSON").fill('{"branch": "main", "password": "hunter2-hunter2"}')
    press(page, "Send test")
    expect(page.get_by_text("Masked in the event")).to_contain_text("extra.password")
    expect(page.locator(".note")).to_have_count(0)
    assert receiver.requests[1].json["extra"]["branch"] == "main"


def test_among_sixty_endpoints_on_a_phone_trouble_is_first_and_names_are_whole(page, serve, make_receiver):
    names = [f"the-order-service-of-the-warehouse-in-region-{number}" for number in range(60)]
    url = make_receiver(400).url
    client = serve(*(entry(f"{url}/{n}", name, events=[f"e{n}"]) for n, name in enumerate(names)))
    client.emit("e41")
    client.wait_for(1, state="failed")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(client.url)
    expect(page.locator(".endpoints .whole").first).to_have_text(names[41])
    assert page.locator(".endpoints .lead").first.evaluate("(cell) => cell.scrollWidth <= cell.clientWidth")
    page.get_by_label("Name or URL").fill("REGION-17")
    press(page, "Filter")
    expect(page.locator(".endpoints .whole")).to_have_text([names[17]])


@pytest.mark.parametrize("name", ["متجر", 'a": b'])
def test_an_odd_name_keeps_its_finding_in_order_and_its_link(page, serve, receiver, name):
    client = serve(entry(receiver.url, name))
    client.post(f"/v1/endpoints/{name}/pause")
    client.post("/v1/events", json=[{"hook_event_name": "e"}] * 12)
    page.goto(client.url)
    count_is_after_name = """(label) => {
        const count = new Range(), text = label.nextSibling;
        count.setStart(text, text.data.indexOf("12"));
        count.setEnd(text, text.data.indexOf("12") + 2);
        return count.getBoundingClientRect().left >= label.getBoundingClientRect().right;
    }"""
    assert page.locator(".findings strong").evaluate(count_is_after_name)
    follow(page, "Open")
    expect(page.locator("h1")).to_have_text(name)


def test_a_timed_pause_shows_as_a_wait_and_ends_by_itself(page, serve, receiver):
    client = serve(entry(receiver.url))
    page.goto(f"{client.url}/endpoint?name=ci")
    page.get_by_label("For how long").select_option("2h")
    press(page, "Pause")
    expect(page.locator(".note")).to_contain_text("waiting for the end of a pause, in ")
    page.goto(f"{client.url}/deliveries/{client.emit()['ci']}")
    expect(page.locator(".note")).to_contain_text("Waiting for the end of a pause")
    assert (client.read("/v1/status")["findings"], receiver.requests) == ([], [])
    client.instance.clock.advance(7201)
    client.instance.wake_workers()
    expect(page.locator("#summary .badge")).to_have_text("Delivered")
