import json
from dataclasses import replace
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.redaction.planted import ORDINARY, RANDOM, SECRETS
from tests.support.events import accepted, event, json_values
from webhookd import jsontext
from webhookd.redaction import MASK, Redactor, masked_paths
from webhookd.redaction.rules import portable_search_for, search_for

FRAGMENTS = [
    *("password", "token", "api", "key", "secret", "pass", "auth", "cookie", "Bearer ", "ghp_", "sk-", "eyJ"),
    *("://", "@", ":", "=", '"', "'", "\\", "\n", " ", "-", "_", ".", "/", "{", "}", "[", "2", "é", "?"),
    *("mysql -p", "curl -u ", "-----BEGIN PRIVATE KEY-----", "hunter22", RANDOM),
]
tricky = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)


def payload(redactor, value):
    return redactor.payload(accepted(event(extra={"value": value})).body)


@given(st.sampled_from(SECRETS), st.text(), st.text(), st.lists(st.sampled_from(["list", "object", "text"])))
def test_a_secret_is_found_whatever_surrounds_it_and_however_it_is_wrapped(
    redactor, planted, before, after, wrappers
):
    frame, secret = planted
    value = f"{before}\n{frame.replace('§', secret)}\n{after}"
    for wrapper in wrappers[:4]:
        value = {"list": [1, value], "object": {"a": value}, "text": json.dumps([value])}[wrapper]
    assert max(secret.split("\n"), key=lambda line: RANDOM in line).encode() not in payload(redactor, value)


@given(json_values(texts=st.sampled_from(ORDINARY) | st.uuids().map(str) | st.binary().map(bytes.hex)))
def test_ids_hashes_and_ordinary_text_are_never_touched(redactor, value):
    assert payload(redactor, value) == jsontext.dumps(accepted(event(extra={"value": value})).body)


@given(json_values(keys=tricky, texts=tricky))
def test_redaction_keeps_the_shape_of_any_value(redactor, value):
    def shape(value):
        if isinstance(value, dict | list):
            return [shape(item) for item in (value.values() if isinstance(value, dict) else value)]
        return None

    assert shape(json.loads(payload(redactor, value))["extra"]["value"]) == shape(value)


@settings(max_examples=5 * settings().max_examples)
@given(tricky, tricky)
def test_the_shortcut_for_clean_events_misses_nothing(redactor, key, text):
    alone = json.loads(payload(redactor, [{key: text}]))["extra"]["value"]
    beside_a_secret = json.loads(payload(redactor, [{key: text}, f"ghp_{RANDOM}"]))["extra"]["value"]
    assert beside_a_secret == [*alone, "[redacted]"]


@given(st.binary() | tricky.map(str.encode))
def test_an_answer_is_changed_only_by_masking(redactor, answer):
    position = 0
    result = redactor.response(answer)
    for kept in result.split(b"[redacted]"):
        position = answer.index(kept, position) + len(kept)
    assert b"[redacted]" in result or result == answer


@given(st.lists(st.text("ab.", min_size=1, max_size=3).map(str.encode)), st.text("ab.").map(str.encode))
def test_both_searches_find_every_occurrence(needles, text):
    places = [
        (index, at, at + len(needle))
        for index, needle in enumerate(needles)
        for at in range(len(text))
        if text.startswith(needle, at)
    ]
    assert sorted(search_for(needles)(text)) == sorted(portable_search_for(needles)(text)) == places


def damaged(chance):
    """A few texts with and without secrets, cut and joined as a tool's output may be."""
    texts = [frame.replace("§", secret) for frame, secret in chance.sample(SECRETS, 2)]
    text = chance.choice(["", '{"', "\x1b[0m"]) + "".join([*texts, chance.choice(ORDINARY)])
    for _ in range(chance.randint(1, 5)):
        at = chance.randrange(len(text) + 1)
        scrap = chance.choice(
            [*FRAGMENTS, "", "\r\n", "\t", "\\n", "\\u003d", "\x1b[1m", "${", "(", "<", "`"]
        )
        text = text[:at] + scrap + text[at + chance.randint(0, 8) :]
    return text


@given(st.randoms(use_true_random=True))
def test_damaged_text_is_only_masked_and_each_mask_has_a_path(redactor, chance):
    for text in (damaged(chance) for _ in range(10)):
        position, result = 0, redactor.text(text)
        for kept in result.split(MASK):
            position = text.index(kept, position) + len(kept)
        assert MASK in result or result == text
        stored = payload(redactor, [text, *text.split(" ", 3)])
        assert bool(masked_paths(stored)) == (MASK.encode() in stored)


@pytest.fixture
def config(configure):
    return configure()


@given(st.text(min_size=8), st.randoms(use_true_random=True))
def test_a_secret_of_the_configs_own_is_hidden_in_any_surroundings(config, secret, chance):
    redactor = Redactor(replace(config, secrets=frozenset([secret])))
    for spelled in (secret, quote(secret), json.dumps(secret)[1:-1]):
        text = damaged(chance) + spelled + damaged(chance)
        answer = redactor.response(text.encode()).decode()
        event_text = json.loads(payload(redactor, text))["extra"]["value"]
        for result in (redactor.text(text), answer, event_text):
            assert not any(spelled in kept for kept in result.split(MASK))
