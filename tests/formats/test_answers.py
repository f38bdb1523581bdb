import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.services import DESTINATIONS, entry_for
from tests.support.events import NOW, json_values
from webhookd.formats.answers import read_answer
from webhookd.outcome import Answer, Outcome, Result


def read(out, status, body=b"", headers=None, *, uncertain=False, last_status=None, **known):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    answer = Answer(status, headers or {}, body)
    return read_answer(out, answer, now=NOW, uncertain=uncertain, last_status=last_status, **known)


@pytest.mark.parametrize(
    ("result", "statuses"),
    [
        ("delivered", [200, 201, 202, 204, 299]),
        ("down", [407, 429]),
        ("unavailable", [502, 503, 504]),
        ("error", [401, 403, 404, 408, 421, 425, 500, 501, 599]),
        ("gone", [410]),
        ("rejected", [301, 302, 307, 400, 405, 409, 413, 422]),
    ],
)
def test_the_result_table(endpoint, result, statuses):
    out = endpoint()
    assert {status: read(out, status).result for status in statuses} == dict.fromkeys(statuses, result)


@pytest.mark.parametrize("before", [{"uncertain": True}, {"uncertain": True, "last_status": 502}])
@pytest.mark.parametrize(
    ("keys", "result"),
    [
        ({}, "rejected"),
        ({"retry": {"final_statuses": [409]}}, "rejected"),
        ({"retry": {"statuses": [409]}}, "error"),
        ({"success_when": "json.ok"}, "rejected"),
        ({"success_when": "status in [200, 409]"}, "delivered"),
    ],
)
def test_409_after_an_unknown_attempt_is_delivered_only_if_the_entry_says_so(endpoint, before, keys, result):
    outcome = read(endpoint(**keys), 409, **before)
    assert outcome.result == result
    assert ("may have it" in outcome.detail) is (result == "rejected")
    assert "may have it" not in read(endpoint(**keys), 409).detail


def test_the_entrys_own_lists_have_the_last_word(endpoint):
    out = endpoint(**entry_for("otlp", retry={"statuses": [500], "final_statuses": [503]}))
    assert (read(out, 500).result, read(out, 503).result) == ("error", "rejected")


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "120"}, 120),
        ({"retry-after": "999999"}, 3600),
        ({"retry-after": "Thu, 01 Jan 2026 13:01:00 GMT"}, 59.75),
        ({"retry-after": "Thu, 01 Jan 2026 09:00:30 GMT", "date": "Thu, 01 Jan 2026 09:00:00 GMT"}, 30),
        *(({"retry-after": text}, None) for text in ("soon", "-5", "nan", "inf", "1 Jan 2020 00:00 GMT")),
    ],
)
def test_retry_after_is_seconds_or_a_date_and_at_most_an_hour(endpoint, headers, wait):
    assert read(endpoint(), 503, headers=headers).retry_after == wait


SPENT = {"x-ratelimit-remaining": "0"}


@pytest.mark.parametrize(
    ("name", "status", "body", "headers", "result", "wait"),
    [
        ("github", 204, b"", {}, "delivered", None),
        ("github", 403, b"", {"retry-after": "30"}, "down", 30),
        ("github", 403, b"", SPENT | {"x-ratelimit-reset": str(NOW + 900)}, "down", 900),
        ("github", 403, {"message": "You have exceeded a secondary rate limit"}, {}, "down", 60),
        ("github", 429, b"", {}, "down", 60),
        ("github", 403, {"message": "Resource not accessible"}, {}, "error", None),
        ("github", 422, b"", {}, "rejected", None),
        ("slack", 429, b"", {"retry-after": "3"}, "down", 3),
        ("slack", 400, b"invalid_payload", {}, "rejected", None),
        ("slack", 404, b"no_service", {}, "gone", None),
        ("slack", 410, b"channel_is_archived", {}, "gone", None),
        ("slack", 200, b"ok", {}, "delivered", None),
        ("slack", 200, {"ok": True}, {}, "delivered", None),
        ("slack", 200, {"ok": False}, {}, "rejected", None),
        ("slack", 200, {"ok": False, "error": "invalid_auth"}, {}, "gone", None),
        ("slack", 403, b"team_disabled", {}, "gone", None),
        ("slack", 404, b"no_team", {}, "gone", None),
        ("slack", 403, b"action_prohibited", {}, "gone", None),
        ("telegram", 403, {"ok": False, "description": "Forbidden: bot was blocked"}, {}, "gone", None),
        ("telegram", 403, b"<h1>A proxy says no</h1>", {}, "error", None),
        ("ntfy", 401, {"code": 40101}, {}, "gone", None),
        ("ntfy", 429, {"code": 42909}, {}, "gone", None),
        ("otlp", 407, b"", {}, "down", None),
        ("otlp", 260, b"", {}, "down", None),
        ("otlp", 421, b"", {}, "error", None),
        ("otlp", 413, b"", {"retry-after": "9"}, "error", 9),
        ("otlp", 413, b"", {}, "rejected", None),
        ("hermes", 413, b"", {"retry-after": "9"}, "error", 9),
        ("discord", 429, {"retry_after": 0.35, "global": False}, {}, "down", 0.35),
        ("discord", 429, {"retry_after": 0.35}, {"retry-after": "1"}, "down", 1),
        ("discord", 200, {}, SPENT | {"x-ratelimit-reset-after": "1.5"}, "delivered", 1.5),
        ("discord", 404, {"code": 10015}, {}, "gone", None),
        ("telegram", 200, {"ok": True}, {}, "delivered", None),
        ("telegram", 200, {"ok": False}, {}, "rejected", None),
        ("telegram", 429, {"ok": False, "parameters": {"retry_after": 9}}, {}, "down", 9),
        ("telegram", 400, {"ok": False, "parameters": {"migrate_to_chat_id": -1005}}, {}, "error", None),
        ("ntfy", 429, {"code": 42901}, {}, "down", 5),
        ("ntfy", 429, {"code": 42908}, {}, "down", 3600),
        ("loki", 204, b"", {}, "delivered", None),
        ("loki", 260, b"", {}, "down", None),
        ("loki", 400, b"entry too far behind", {}, "rejected", None),
        ("otlp", 200, {"partialSuccess": {"rejectedLogRecords": "0"}}, {}, "delivered", None),
        ("otlp", 200, {"partialSuccess": {"rejectedLogRecords": "1"}}, {}, "rejected", None),
        ("otlp", 500, b"", {}, "rejected", None),
        ("otlp", 503, b"", {"retry-after": "7"}, "unavailable", 7),
        ("cloudevents", 410, b"", {}, "gone", None),
    ],
)
def test_each_services_answers_are_read_rightly(endpoint, name, status, body, headers, result, wait):
    outcome = read(endpoint(**entry_for(name)), status, body, headers)
    assert (outcome.result, outcome.retry_after) == (result, wait)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (202, {"status": "accepted", "route": "review", "event": "e", "delivery_id": "d"}),
        (200, {"status": "delivered", "route": "review", "target": "log", "delivery_id": "d"}),
        (202, {"status": "coalesced", "route": "review", "event": "e", "delivery_id": "d"}),
    ],
)
def test_a_gateways_answer_is_shown_as_what_it_is(endpoint, status, body):
    outcome = read(endpoint(), status, body)
    assert (outcome.result, outcome.gateway) == ("delivered", True)
    assert outcome.detail.startswith(body["status"])


DUPLICATE = {"status": "duplicate", "delivery_id": "d"}
COMMON = [
    {"status": "ignored", "event": "e"},
    {"status": "ignored", "reason": "filter", "route": "review"},
    DUPLICATE,
]


@pytest.mark.parametrize("body", COMMON)
@pytest.mark.parametrize("last_status", [None, 502])
def test_ignored_or_duplicate_from_an_ordinary_receiver_is_a_plain_success(endpoint, body, last_status):
    assert read(endpoint(), 200, body, last_status=last_status) == Outcome(Result.DELIVERED, 200)


@pytest.mark.parametrize("body", COMMON)
def test_ignored_or_duplicate_from_a_known_gateway_is_shown_as_what_it_is(endpoint, body):
    for outcome in read(endpoint(), 200, body, gateway=True), read(endpoint(**entry_for("wake")), 200, body):
        assert (outcome.result, outcome.gateway) == ("delivered", True)
        assert outcome.detail.startswith(body["status"])


def test_a_gateways_duplicate_after_its_502_delivered_nothing(endpoint):
    first = read(endpoint(), 502, {"status": "error", "error": "Delivery failed", "delivery_id": "d"})
    outcome = read(endpoint(), 200, DUPLICATE, last_status=502, gateway=first.gateway)
    assert (first.result, outcome.result) == ("unavailable", "rejected")
    assert "nothing was delivered" in outcome.detail and "replay --new-id" in outcome.detail


def test_a_gateways_duplicate_after_a_502_that_may_be_a_proxys_claims_nothing(endpoint):
    outcome = read(endpoint(), 200, DUPLICATE, last_status=502, uncertain=True, gateway=True)
    assert outcome.result == "rejected"
    assert "may have it" in outcome.detail and "nothing was delivered" not in outcome.detail


def test_an_ordinary_receivers_502_is_not_a_gateways(endpoint):
    outcome = read(endpoint(), 502, {"status": "error", "error": "no upstream", "delivery_id": "d"})
    assert (outcome.gateway, outcome.uncertain) == (False, True)


@pytest.mark.parametrize("body", [{"status": "ok"}, {"status": "accepted"}, ["status"], b'"status'])
def test_an_ordinary_receiver_is_not_taken_for_a_gateway(endpoint, body):
    assert not read(endpoint(), 202, body).gateway


@pytest.mark.parametrize(
    ("rule", "status", "body", "result"),
    [
        ("status == 302", 302, b"", "delivered"),
        ("status == 302", 200, b"", "rejected"),
        ("status in [200, 404]", 404, b"", "delivered"),
        ("json.errcode == 0", 200, {"errcode": 0}, "delivered"),
        ("json.errcode == 0", 200, {"errcode": 93000}, "rejected"),
        ("json.errcode == 0", 200, b"<html>\xff", "rejected"),
        ("json.errcode == 0", 503, b"", "unavailable"),
        ("json.errcode == 0", 410, b"", "gone"),
        ("json.count > 0", 200, {"count": "private"}, "rejected"),
        ("'queued' in text", 200, b"queued 7", "delivered"),
    ],
)
def test_success_when_takes_the_place_of_any_2xx(endpoint, rule, status, body, result):
    outcome = read(endpoint(success_when=rule), status, body)
    assert (outcome.result, outcome.status) == (result, status)
    assert ("`success_when`" in outcome.detail) is (result == "rejected")
    assert "private" not in outcome.detail


def test_success_when_is_checked_when_the_config_is_read(problem):
    assert "use status, json, text" in problem(success_when="code == 200")


@pytest.mark.hypothesis
def test_any_answer_can_be_read(endpoint):
    outs = [endpoint(**entry_for(name)) for name in DESTINATIONS]
    keys = st.sampled_from(["status", "parameters", "retry_after", "partialSuccess", "code", "ok"])
    names = st.sampled_from(["retry-after", "date", "x-ratelimit-remaining", "x-ratelimit-reset"])
    statuses = st.sampled_from([200, 403, 429]) | st.integers(100, 999)

    @given(statuses, st.binary() | json_values(keys), st.dictionaries(names, st.text() | st.just("0")))
    def holds(status, body, headers):
        for out in outs:
            outcome = read(out, status, body, headers)
            assert outcome.retry_after is None or 0 < outcome.retry_after <= 3600
            assert outcome.result != "delivered" or 200 <= status < 300

    holds()
