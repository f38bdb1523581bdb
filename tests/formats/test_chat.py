import json

import pytest

from tests.formats.services import entry_for
from tests.support.events import body_for, event, prompt, request_for, tool_result
from tests.support.samples import sample_event
from webhookd.agents.hermes.examples import example
from webhookd.errors import NothingToSend


@pytest.fixture
def says(endpoint):
    """The message for an event, on a service that needs no escapes."""

    def says(data, outcome=None, **keys):
        body = body_for(endpoint(**entry_for("ntfy", **keys)), data, outcome=outcome)
        return body["title"], body["message"]

    return says


def test_an_alert_says_which_machine_which_profile_and_what_is_asked(says):
    assert says(prompt("rm -rf build")) == (
        "Waiting for approval · laptop (work)",
        "rm -rf build\nSession s1 · 2026-01-01 12:00:00 UTC",
    )


@pytest.mark.parametrize("name", ["alert:job_failed", "alert:job_missed"])
def test_a_cron_alert_names_no_session_since_hermes_has_none_by_that_id(says, name):
    assert says(event(name, {"job": "backup"}))[1] == "2026-01-01 12:00:00 UTC"


@pytest.mark.parametrize(
    ("kind", "outcome", "headline"),
    [
        ("sudo", None, "Waiting for a sudo password"),
        ("clarify", None, "Waiting for an answer"),
        ("otp", None, "Waiting for input (otp)"),
        ("approval", "timeout", "Timed out waiting for approval"),
        ("clarify", "timed_out", "Timed out waiting for an answer"),
        ("approval", "notify_failed", "No longer waiting for approval: notify failed"),
    ],
)
def test_an_alert_says_whether_the_agent_still_waits(says, kind, outcome, headline):
    assert says(prompt("?", kind=kind), outcome)[0] == f"{headline} · laptop (work)"


def test_an_alert_that_may_not_show_the_outcome_does_not_claim_to_be_waiting(says):
    assert says(prompt("?"), "timeout", fields=["extra.kind"])[0] == "Asked for approval"


@pytest.mark.parametrize(
    ("data", "headline", "detail"),
    [
        (sample_event("on_session_start"), "Session started", "Model mock-model, via cli"),
        (sample_event("on_session_end"), "Turn finished", "Model mock-model, via cli"),
        (event(extra={"interrupted": True, "reason": "ctrl-c"}), "Turn was interrupted", "ctrl-c"),
        (event(extra={"failed": True, "platform": "subagent"}), "Subagent's turn failed", "Via subagent"),
        (sample_event("pre_tool_call"), "Running terminal", "echo hello-from-tool"),
        (tool_result("fine"), "Tool terminal finished in 0.03s", "cat big.log"),
        (event("post_tool_call", {"result": '{"exit_code": 2}'}), "Tool exited with 2", "Session"),
        (sample_event("post_llm_call"), "Hermes replied", "All done."),
        (sample_event("post_api_request"), "Call to mock-model finished", "10 tokens in, 5 tokens out"),
        (sample_event("api_request_error"), "Call to mock-model failed", "HTTP 400"),
        (sample_event("subagent_stop"), "Subagent completed in 0.11s", "All done."),
        (example("pre_approval_request"), "Approval requested", "recursive delete\nrm -rf build"),
        (example("post_approval_response"), "Command approved once", "rm -rf build"),
        (example("kanban_task_blocked"), "Task test-task is blocked", "Needs a decision"),
        (example("gateway:startup"), "Gateway started", "telegram"),
        (event("command:login", {"args": "hunter2"}), "Command /login used", "Session"),
        (example("webhookd:endpoint_down"), "Endpoint example is down", "connection refused"),
        (event("webhookd:delivery_failed", {"state": "expired"}), "A delivery expired", "Session"),
        (event("webhookd:unhealthy", {"reason": "disk full"}), "webhookd needs attention", "disk full"),
        (event("order.paid", {"order": 7, "lines": [1], "turn_id": "t"}), "Order paid", "order: 7\nSession"),
    ],
)
def test_each_family_of_events_has_a_sentence(says, data, headline, detail):
    title, text = says(data)
    assert title.partition(" · ")[0] == headline
    assert text.startswith(detail)


@pytest.mark.parametrize(
    ("name", "key", "shown"),
    [
        ("slack", "text", "&lt;!here&gt; @bob *.py `a` &amp; [x](y)"),
        ("discord", "content", r"\<!here\> @bob \*.py ˋaˋ & \[x\](y)"),  # noqa: RUF001
        ("telegram", "text", "<!here> @\u2060bob *.py `a` & [x](y)"),
        ("ntfy", "message", "<!here> @bob *.py `a` & [x](y)"),
    ],
)
def test_event_text_stays_text(endpoint, name, key, shown):
    data = prompt("\x1b[1m<!here> @bob\u202e *.py `a` & [x](y)\x00")
    assert shown in body_for(endpoint(**entry_for(name)), data)[key].split("\n")


def test_slack_formats_a_templates_own_markup_but_not_the_events(endpoint):
    assert body_for(endpoint(**entry_for("slack")), event())["mrkdwn"] is False
    out = endpoint(**entry_for("slack", template="<!here> *{{ extra.prompt }}*"))
    body = body_for(out, prompt("a* <!channel> snake_case"))
    assert (body["text"], body["mrkdwn"]) == ("<!here> *a\u2217 &lt;!channel&gt; snake_case*", True)


@pytest.mark.parametrize("name", ["slack", "discord", "telegram", "ntfy", "teams", "pagerduty"])
def test_a_template_that_writes_nothing_sends_nothing(endpoint, name):
    out = endpoint(**entry_for(name, template=" {{ extra.missing }}\n"))
    with pytest.raises(NothingToSend, match="wrote nothing"):
        body_for(out, event())


@pytest.mark.parametrize(
    ("name", "key", "text", "shown"),
    [
        ("discord", "content", "https://x.test/a_b_c#d~e a_b", r"https://x.test/a_b_c#d~e a\_b"),
        ("discord", "content", "http://x.test/?a[]=*b||c||d", "http://x.test/?a%5B%5D=%2Ab%7C%7Cc%7C%7Cd"),
        ("discord", "content", "[safe](https://x.test/a_b)", r"\[safe\](https://x.test/a_b)"),
        ("slack", "text", "https://x.test/~a/_b?c&d", "https://x.test/%7Ea/%5Fb?c&amp;d"),
        ("telegram", "text", "https://x.test/@bob", "https://x.test/%40bob"),
    ],
)
def test_a_link_still_works(endpoint, name, key, text, shown):
    assert body_for(endpoint(**entry_for(name, template="{{ extra.prompt }}")), prompt(text))[key] == shown


def test_tokens_in_include_the_cached_ones(says):
    usage = {"input_tokens": 10, "cache_read_tokens": 990, "prompt_tokens": 1000, "output_tokens": 5}
    assert says(event("post_api_request", {"usage": usage}))[1].startswith("1000 tokens in, 5 tokens out")


@pytest.mark.parametrize(
    ("extra", "headline"),
    [
        ({"reminder": 0}, "Waiting for approval"),
        ({"reminder": 1}, "Still waiting for approval after 5m"),
        ({"reminder": 2}, "Still waiting for approval after 15m"),
        ({"reminder": 3}, "Still waiting for approval"),
        ({"reminder": 2, "outcome": "timeout"}, "Timed out waiting for approval"),
    ],
)
def test_a_reminder_says_how_long_the_agent_has_waited(says, extra, headline):
    title, _ = says(
        prompt("?", **extra), events=["on_human_input_request"], unanswered_after=["45s", "5m", "15m"]
    )
    assert title == f"{headline} · laptop (work)"


def test_apprise_gets_its_url_untouched_and_the_sentence_as_plain_text(endpoint):
    url = "mailtos://me:p%40ss@mail.example.com/?to=me@example.com"
    request = request_for(endpoint(format="apprise", url=url), prompt("<!channel> @everyone"))
    assert (request.url, "Authorization" in dict(request.headers)) == (url, False)
    assert json.loads(request.body) == {
        "title": "Waiting for approval · laptop (work)",
        "body": "<\u2060!channel> @\u2060everyone\nSession s1 · 2026-01-01 12:00:00 UTC",
        "type": "warning",
    }


DETAILS = {"description": "recursive delete", "choices": ["Red", "Blue"], "timeout_s": 300}
DETAILS["expires_at"] = "2026-01-01T12:05:00.250000Z"


def test_an_alert_has_enough_to_decide(says):
    asked = prompt("rm -rf build", **DETAILS) | {"cwd": "/srv/shop"}
    lines = ["rm -rf build", "Choices: Red | Blue", "Reason: recursive delete", "In /srv/shop"]
    deadline = "Times out at 12:05:00 UTC, 5m after it was asked"

    assert says(asked)[1].splitlines()[:-1] == [*lines, deadline]
    assert says(asked, "timeout")[1].splitlines()[:-1] == lines
    assert says(asked, omit=["extra.prompt", "cwd"])[1].splitlines()[:-1] == [deadline]
