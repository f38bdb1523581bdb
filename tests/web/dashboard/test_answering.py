"""Answering a prompt on the Agents page."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.agents.driver import Script
from tests.support.waiting_agent import WaitingAgent
from tests.web.served import GUARDED, bearer

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture
def ask(project):
    """Have an agent of this machine wait at a prompt, in a turn of its own."""
    with WaitingAgent(project) as agent:

        def ask(service, prompt, choices=None):
            waiting = agent.ask(prompt, choices, tell=False, reason="recursive delete", folder="/srv/shop")
            turn = Script(waiting.id, waiting.id)
            events = [turn.begin("Tidy up"), turn.prompt()]
            kind = "clarify" if choices else "approval"
            events[1]["extra"] |= {
                "kind": kind,
                "request_id": waiting.id,
                "prompt": prompt,
                "choices": choices,
            }
            assert service.post("/v1/events", json=events).status_code == 202
            return waiting

        yield ask


def press(service, waiting, number, token=None):
    """Post the form, as a browser that has logged in with this token would."""
    with httpx.Client(base_url=service.url) as browser:
        assert browser.post("/login", data={"token": token or service.token}).status_code == 303
        form_token = re.search(r'name="form_token" value="(\w+)"', browser.get("/agents").text)[1]
        return browser.post(
            "/agents/answer", data={"prompt": waiting.id, "choice": number, "form_token": form_token}
        )


def test_an_admin_approves_denies_and_chooses_each_at_its_own_prompt(serve, page, ask, project):
    service = serve(answer=True)
    first, second = ask(service, "rm -rf ./first " + "./long-name " * 20), ask(service, "rm -rf ./second")
    question = ask(
        service, "Which colour?", ["Red", "<b>Blue</b>", "Green", "A shade that takes many words to name"]
    )
    masked = ask(service, f"GH={SECRET} rm -rf ./masked")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{service.url}/agents")

    def buttons(waiting):
        return page.locator(f'.asked[data-key="{waiting.id}"]').get_by_role("button")

    expect(buttons(masked)).to_have_text(["Deny"])
    assert page.evaluate(
        "[...document.querySelectorAll('html, pre')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    for waiting, label in ((first, "Approve"), (second, "Deny"), (question, "<b>Blue</b>")):
        buttons(waiting).filter(has_text=label).click()
        expect(buttons(waiting)).to_have_count(0)
        expect(page.get_by_text("The agent took your last answer")).to_be_visible()

    assert [each.answers for each in (first, second, question, masked)] == [
        *([(choice, "admin", "page")] for choice in ("once", "deny", "<b>Blue</b>")),
        [],
    ]
    secret = re.search(
        r'"secret": "(\w+)"', (project.state_dir / "answering" / f"{masked.id}.offer").read_text()
    )[1]
    assert secret not in page.content() + service.get("/v1/agents").text


def test_nothing_is_approved_by_a_read_token_a_form_from_elsewhere_or_a_button_that_is_not_there(serve, ask):
    service = serve(answer=True, **GUARDED)
    whole, masked = ask(service, "rm -rf ./first"), ask(service, f"GH={SECRET} rm -rf ./masked")
    cut = ask(service, "rm -rf " + "./x " * 2000)
    reader, form = service.new_token("viewer", "read"), {"prompt": whole.id, "choice": "0"}

    assert "Approve" in service.get("/agents").text
    assert "Approve" not in service.get("/agents", headers=bearer(reader)).text
    assert press(service, whole, "0", reader).status_code == 403
    assert service.post("/agents/answer", data=form, headers=bearer(reader)).status_code == 403
    with httpx.Client(base_url=service.url) as browser:
        browser.post("/login", data={"token": service.token})
        assert browser.post("/agents/answer", data=form).status_code == 403
    for waiting, number in ((masked, "0"), (cut, "0"), (whole, "2"), (whole, "always"), (whole, "-2")):
        assert "too+late" in press(service, waiting, number).headers["location"]
    assert (whole.answers, masked.answers, cut.answers) == ([], [], [])

    assert "taken" in press(service, whole, "0", service.new_token("sam", "admin")).headers["location"]
    assert "too+late" in press(service, whole, "1").headers["location"]
    assert whole.answers == [("once", "sam", "page")]


def test_there_are_no_buttons_unless_they_were_asked_for(serve, ask, receiver):
    service = serve({"name": "ci", "url": receiver.url, "events": ["alert:*"]}, **GUARDED)
    waiting = ask(service, "rm -rf ./first")

    shown = service.get("/agents").text

    assert "rm -rf ./first" in shown and "Approve" not in shown
    assert ("too+late" in press(service, waiting, "0").headers["location"], waiting.answers) == (True, [])
