import asyncio
import gzip
import itertools
from base64 import b64encode

import pytest

from tests.support.entries import endpoint_at
from tests.support.ports import free_port
from tests.support.receiver import HANG, RESET, Reply
from tests.transports.token_server import CLIENT_ID, SECRET, token_server


@pytest.fixture
def tokens(monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # the server's own switch for plain HTTP
    with token_server() as tokens:
        yield tokens


@pytest.fixture
def guarded(make_receiver, tokens):
    return make_receiver(tokens.guard)


def entry(receiver, token_url, secret=SECRET, **keys):
    oauth2 = {"token_url": token_url, "client_id": CLIENT_ID, "client_secret": secret}
    return endpoint_at(receiver.url, oauth2=oauth2 | keys, timeout=60)


def results(caller, endpoint, senders=1, now=0):
    async def send():
        return await asyncio.gather(*(caller.attempt(endpoint, now=now) for _ in range(senders)))

    return [outcome.result for outcome, _ in caller.run(send())]


def test_64_senders_share_one_fetch_at_the_start_at_expiry_and_at_revocation(caller, tokens, guarded):
    endpoint = entry(guarded, tokens.url, scope="events.write events.read", params={"audience": "https://a/"})
    for now, fetches in [(0, 1), (3500, 1), (3570, 2)]:
        assert results(caller, endpoint, 64, now) == ["delivered"] * 64
        assert tokens.requests == fetches
    assert {request.status for request in guarded.requests} == {200}

    tokens.valid.clear()
    assert results(caller, endpoint, 64, 3571) == ["delivered"] * 64
    assert tokens.requests == 3
    form = {"grant_type": "client_credentials", "scope": "events.write events.read", "audience": "https://a/"}
    assert tokens.forms == [form] * 3


def test_a_receiver_that_refuses_every_token_gets_two_requests_an_attempt(caller, tokens, make_receiver):
    receiver = make_receiver(lambda request: Reply(401, " ".join(tokens.issued)))
    outcome, answer = caller.post(entry(receiver, tokens.url))
    assert (outcome.result, outcome.status, len(receiver.requests)) == ("error", 401, 2)
    assert answer.body == b"[redacted] [redacted]"


@pytest.fixture
def numbering(make_receiver):
    """A token server whose tokens are t1, t2 and so on, and have the lifetime that is given, if any."""

    def numbering(**more):
        numbers = itertools.count(1)
        return make_receiver(lambda request: Reply(200, {"access_token": f"t{next(numbers)}", **more}))

    return numbering


@pytest.mark.parametrize(("status", "life"), [(401, {"expires_in": 86400}), (401, {}), (403, {})])
def test_a_day_of_refusals_costs_few_tokens_and_a_mended_client_gets_through(
    caller, make_receiver, numbering, status, life
):
    server, receiver = numbering(**life), make_receiver(status)
    endpoint = entry(receiver, server.url)
    for now in range(0, 86400, 300):
        assert results(caller, endpoint, now=now) == ["error"]
    assert 24 <= len(server.requests) <= 60

    refused = {request.headers["authorization"] for request in receiver.requests}
    receiver.default = lambda request: status if request.headers["authorization"] in refused else 200
    assert results(caller, endpoint, now=86400 + 3600) == ["delivered"]


@pytest.mark.parametrize("status", [401, 403])
def test_a_token_with_no_lifetime_is_renewed_each_time_it_stops_working(
    caller, make_receiver, numbering, status
):
    server, receiver = numbering(), make_receiver()
    endpoint = entry(receiver, server.url)
    for now in (1, 2, 3, 4):
        good = f"Bearer t{now}"
        receiver.default = lambda request, good=good: (
            200 if request.headers["authorization"] == good else status
        )
        assert (results(caller, endpoint, 8, now), len(server.requests)) == (["delivered"] * 8, now)


def test_a_403_does_not_renew_a_token_that_is_known_to_be_good(caller, make_receiver, numbering):
    server, receiver = numbering(expires_in=3600), make_receiver(403)
    assert results(caller, entry(receiver, server.url)) == ["error"]
    assert (len(server.requests), len(receiver.requests)) == (1, 1)


@pytest.mark.parametrize("secret", [SECRET, "abc+def/ghi=", "пароль"])
@pytest.mark.parametrize("refusal", [401, 400, Reply(200, {"error": "invalid_client"})])
def test_a_server_that_wants_basic_unencoded_works_and_is_remembered(
    caller, receiver, make_receiver, secret, refusal
):
    wanted = "Basic " + b64encode(f"{CLIENT_ID}:{secret}".encode()).decode()
    granted = Reply(200, {"access_token": "abc", "expires_in": 10})
    server = make_receiver(
        lambda request: granted if request.headers.get("authorization") == wanted else refusal
    )
    endpoint = entry(receiver, server.url, secret)
    assert results(caller, endpoint) == ["delivered"]
    before = len(server.requests)
    assert (results(caller, endpoint, now=10), len(server.requests)) == (["delivered"], before + 1)


def test_a_compressed_token_is_read(caller, receiver, make_receiver):
    body = gzip.compress(b'{"access_token": "abc"}')
    server = make_receiver(Reply(200, body, {"Content-Encoding": "gzip"}))
    assert results(caller, entry(receiver, server.url)) == ["delivered"]
    assert receiver.requests[0].headers["authorization"] == "Bearer abc"


@pytest.mark.usefixtures("tokens")
def test_a_server_that_takes_the_secret_only_in_the_form_is_remembered(caller, make_receiver):
    with token_server("client_secret_post", expires_in=10) as tokens:
        endpoint = entry(make_receiver(tokens.guard), tokens.url)
        for now, requests in [(0, 2), (7, 2), (9, 3)]:
            assert (results(caller, endpoint, now=now), tokens.requests) == (["delivered"], requests)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"secret": "wrong"}, "(invalid_client); check oauth2.client_id"),
        ({"scope": "all"}, "check oauth2.scope"),
    ],
)
def test_a_refused_client_is_told_what_to_check(caller, tokens, guarded, keys, words):
    outcome, _ = caller.post(entry(guarded, tokens.url, **keys))
    assert (outcome.result, guarded.requests) == ("down", [])
    assert words in outcome.detail


def test_a_token_server_in_trouble_is_named_and_means_down(caller, receiver, make_receiver, skip_time):
    troubles = [
        (lambda request: skip_time(60) or HANG, "no answer within"),
        (RESET, "it reset the connection"),
        (Reply(503, {"error": SECRET}), "HTTP 503"),
        (Reply(302, headers={"Location": "/login"}), "HTTP 302"),
        (Reply(200, "<html>Sign in</html>"), "no usable access_token"),
        (Reply(200, b"\xff" * 99_000), "no usable access_token"),
        (Reply(200, '{"a":' + "[" * 60_000), "no usable access_token"),
        (Reply(200, {"error": "bad_code"}), "(bad_code)"),
        *(
            (Reply(200, {"access_token": bad}), "no usable")
            for bad in ("", None, "a\n", "a\r\nX-Evil: 1", "é")
        ),
    ]
    server = make_receiver()
    for answer, words in troubles:
        server.script(answer)
        outcome, stored = caller.post(entry(receiver, server.url))
        assert (outcome.result, outcome.uncertain, stored) == ("down", False, None)
        assert outcome.detail.startswith("no token from the OAuth2 token server: ")
        assert words in outcome.detail and SECRET not in outcome.detail
    assert receiver.requests == []


@pytest.mark.parametrize(("expires_in", "fetches"), [("9000", 1), (3600.5, 2), (None, 2), (0, 2)])
def test_a_lifetime_may_be_quoted_and_is_an_hour_if_left_out(
    caller, receiver, make_receiver, expires_in, fetches
):
    server = make_receiver(Reply(200, {"access_token": "abc", "expires_in": expires_in}))
    endpoint = entry(receiver, server.url)
    assert [results(caller, endpoint, now=now) for now in (0, 100, 4000)] == [["delivered"]] * 3
    assert len(server.requests) == fetches


def test_the_fetch_and_the_request_share_one_timeout(caller, make_receiver, skip_time):
    server = make_receiver(lambda request: skip_time(25) or Reply(200, {"access_token": "abc"}))
    receiver = make_receiver(lambda request: skip_time(35) or Reply(after=20))
    outcome, _ = caller.post(entry(receiver, server.url))
    assert (outcome.result, outcome.detail) == ("error", "timed out: no answer within 1m")


def test_nothing_is_lost_while_the_token_server_is_down_and_no_token_is_stored(rig, project, tokens, guarded):
    def configure(token_url):
        oauth2 = {"token_url": token_url, "client_id": CLIENT_ID, "client_secret_env": "CLIENT_SECRET"}
        rig.configure({"name": "out", "url": guarded.url, "oauth2": oauth2})

    project.dotenv(CLIENT_SECRET=SECRET)
    configure(f"http://127.0.0.1:{free_port()}/token")
    rig.emit(3)
    rig.start()
    rig.wait_for_attempts(1)
    rig.stop()
    assert "OAuth2 token server: cannot connect" in rig.attempts()[0].detail

    configure(tokens.url)
    rig.drain()
    assert [request.json["extra"]["n"] for request in guarded.accepted] == [0, 1, 2]
    assert rig.attempts()[-1].response == "saw [redacted]"
    printed = (
        project.run("test", "on_session_end").stdout + project.run("show", rig.deliveries()[0].id).stdout
    )
    assert printed.count("saw [redacted]") == 2
    assert not any(token in printed for token in tokens.issued)
