"""`redact.patterns` and `redact.keep`, the ids that stay, and the list of what was masked."""

import json
from dataclasses import replace

import pytest
import regex

from tests.agents.driver import Script
from tests.redaction.planted import PASSWORD, RANDOM
from tests.support.events import accepted, body_for, event
from webhookd.errors import RedactionError
from webhookd.redaction import Redactor, masked_paths, rules

EMAIL = r"[\w.+-]+@[\w-]+\.[\w.]+"
TOKEN = f"ghp_{RANDOM}"


@pytest.fixture
def make_redactor(configure):
    def make_redactor(*patterns, keep=(), **entry):
        config = configure(**entry)
        compiled = tuple(map(regex.compile, patterns))
        settings = replace(config.settings, redact_patterns=compiled, redact_keep=keep)
        return Redactor(replace(config, settings=settings))

    return make_redactor


def stored(redactor, extra=None, **keys):
    return redactor.payload(accepted(event(extra=extra or {}, **keys)).body)


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr(rules, "_PATTERN_SECONDS", 0.05)
    monkeypatch.setattr(rules, "_PATTERN_SECONDS_PER_BYTE", 0)


@pytest.mark.usefixtures("little_time")
@pytest.mark.parametrize(
    ("pattern", "value"),
    [(EMAIL, "ab12" * 50_000 + " @"), (r"(a|aa)+$", "a" * 99 + "!"), (r"(a|aa)+$", ["a" * 18 + "!"] * 9999)],
    ids=["quadratic", "exponential", "many-short-texts"],
)
def test_an_event_on_which_a_pattern_takes_too_long_is_refused(make_redactor, pattern, value):
    redactor = make_redactor("harmless", pattern)
    with pytest.raises(RedactionError, match="pattern 2 in `redact` took too long"):
        stored(redactor, {"value": value})
    assert b"[redacted]" in stored(redactor, {"value": "harmless"})


@pytest.mark.usefixtures("little_time")
def test_a_text_that_cannot_be_redacted_in_time_is_withheld(make_redactor):
    redactor, text = make_redactor(r"(a|aa)+$"), "a" * 99 + "! private"
    assert redactor.text(text).startswith("[withheld: pattern 1")
    assert redactor.response(text.encode()).decode() == redactor.text(text)
    assert "private" not in redactor.text(text) + redactor.identifier(text)


def test_kept_paths_are_sent_as_they_are_and_their_neighbours_are_not(make_redactor):
    def extra(hidden):
        result = json.dumps({"link": f"https://files.test/a?sig={RANDOM}", "token": hidden})
        return {"license_key": RANDOM, "items": [{"secret": TOKEN, "token": hidden}], "result": result}

    keep = ("extra.license_key", "extra.items.secret", "extra.*.link", "extra.absent.path")
    payload = stored(make_redactor(RANDOM[:9], keep=keep), extra(PASSWORD))
    assert json.loads(payload)["extra"] == extra("[redacted]")


def test_the_masked_paths_are_listed_as_keep_takes_them(make_redactor):
    extra = {"a": [1, {"password": PASSWORD}], "result": json.dumps({"n": 1, "out": f"is {TOKEN}"}), "b": "x"}
    paths = masked_paths(stored(make_redactor(), extra, tool_input={"command": TOKEN}))
    assert paths == ["tool_input.command", "extra.a.1.password", "extra.result.out"]
    assert masked_paths(stored(make_redactor(keep=paths), extra)) == []
    assert masked_paths(stored(make_redactor(), {TOKEN: {"n": 1}})) == ["extra.[redacted]"]


@pytest.mark.parametrize("name", ["auth:user-1001", "token=user-1002", "job-signing-words-7"])
def test_the_ids_that_the_log_is_searched_by_stay(make_redactor, name):
    redactor = make_redactor(secret="signing-words")
    extra = {"parent_session_id": name, "password": PASSWORD}
    body = json.loads(stored(redactor, extra, session_id=name, event_id=name))
    assert body["session_id"] == body["extra"]["parent_session_id"] == redactor.identifier(name) == name


def test_a_token_or_the_users_pattern_is_masked_in_an_id_too(make_redactor):
    redactor, name = make_redactor(r"\+[0-9]{11}"), f"sms:+15550001111:{TOKEN}"
    in_body = json.loads(stored(redactor, session_id=name))["session_id"]
    assert in_body == redactor.identifier(name) == "sms:[redacted]:[redacted]"


@pytest.mark.parametrize("pattern", ["extra", "(?i)session", "name", r"\w+_id", "[a-z_]{3,}", "text"])
def test_a_pattern_masks_values_and_leaves_the_names_of_an_events_fields(project, receiver, pattern):
    project.configure({"url": receiver.url, "events": "*"}, redact=[pattern])
    result = json.dumps({"exit_code": 1})
    note = "extra session name turn_id text"
    data = event("post_tool_call", {"turn_id": "1", "error": note, "result": result})
    project.run("emit", "--file", "-", "--wait", input=json.dumps(data))

    body = receiver.requests[0].json
    assert list(body)[:7] == list(accepted(data).body)
    assert body["hook_event_name"] == "post_tool_call"
    assert body["extra"] == {
        "turn_id": "1",
        "error": regex.sub(pattern, "[redacted]", note),
        "result": result,
    }


def test_a_pattern_that_matches_any_word_does_not_stop_a_summary(project, receiver):
    project.configure({"url": receiver.url, "events": "summary:turn"}, redact=[r"\b[a-z]{4}\b"])
    project.run("emit", "--file", "-", input=json.dumps(Script().whole()))
    project.run("flush")

    summary = receiver.requests[0].json["extra"]
    assert (summary["prompt"], summary["steps"][0]["kind"]) == ("Fix the tests", "model")


def test_a_key_that_is_data_is_masked_and_one_that_omit_names_is_still_left_out(configure):
    config = configure(settings={"redact": [EMAIL, "customer"]}, omit=["extra.customer_note"])
    extra = {"customer_note": "private", "seen_by": {"a@example.com": 1}}

    payload = stored(Redactor(config), extra)

    sent = body_for(config.endpoints["out"], json.loads(payload))
    assert sent["extra"] == {"seen_by": {"[redacted]": 1}}
