"""Stored tokens and their scopes."""

import asyncio
import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.waiting import eventually
from tests.web.served import GUARDED, TOKEN, Client, as_hermes, bearer, in_thread
from webhookd import UsageError
from webhookd.config import load_config
from webhookd.errors import OutboxUnavailableError
from webhookd.instance import Instance
from webhookd.operations import tokens
from webhookd.web import access
from webhookd.web.access import check_settings
from webhookd.web.service import Service

EVENT = {"hook_event_name": "e"}


def browser_of(client, token):
    visitor = Client(client.url)
    del visitor.headers["Authorization"]
    assert visitor.post("/login", data={"token": token}).status_code == 303
    return closing(visitor)


def test_a_token_is_printed_once_and_stored_only_as_a_hash(project):
    project.configure()
    made = project.run("token", "create", "laptop", "--scope", "ingest", "--source", "Ana's laptop")
    assert re.fullmatch(r"whk_[0-9a-f]{64}\n", made.stdout)
    assert "From now on /metrics asks for a token" in made.stderr
    (listed,) = project.json("token", "list")
    assert listed | {"created_at": 0} == {
        "name": "laptop",
        "scope": "ingest",
        "source": "Ana's laptop",
        "created_at": 0,
    }
    with closing(sqlite3.connect(project.state_dir / "outbox.db")) as outbox:
        stored = "".join(outbox.iterdump())
    assert "laptop" in stored
    token = made.stdout.strip()
    assert (token[4:] in stored, tokens.proof_of(token.encode()) in stored) == (False, False)
    assert "Revoked" in project.run("token", "revoke", "laptop").stdout
    assert "no token has that name" in project.run("token", "revoke", "laptop", exits=2).stderr


def test_a_mistake_in_making_a_token_is_named(project, database_url):
    with Instance.open(project.configure(database=database_url)) as instance:
        first = tokens.create(instance, "ci", "read")
        for arguments, cause in (
            (("ci", "admin"), "already named"),
            (("", "read"), "a token's name"),
            (("a\0", "read"), "a token's name"),
            (("a" * 65, "read"), "a token's name"),
            (("a", "read", "laptop"), "only with --scope ingest"),
            (("a", "ingest", " "), "--source must be"),
            (("a", "ingest", "\udcff"), "--source must be"),
            (("a", "ingest", "s" * 201), "--source is longer"),
        ):
            with pytest.raises(UsageError, match=cause):
                tokens.create(instance, *arguments)
        assert [(each.name, each.scope) for each in tokens.list_(instance)] == [("ci", "read")]
        tokens.revoke(instance, "ci")
        assert tokens.create(instance, "ci", "admin") != first
        assert [(each.name, each.scope) for each in tokens.list_(instance)] == [("ci", "admin")]


def test_a_tokens_source_replaces_the_senders_own(guarded):
    fixed = tokens.create(guarded.instance, "a", "ingest", "laptop")
    free = tokens.create(guarded.instance, "b", "ingest")
    for token, sources in ((fixed, ["laptop", "laptop"]), (free, ["body", "query"])):
        events = [EVENT | {"source": "body"}, EVENT]
        answer = guarded.post("/v1/events?source=query", json=events, headers=bearer(token))
        ids = [receipt["deliveries"]["ci"] for receipt in answer.json()["receipts"]]
        assert [guarded.read(f"/v1/deliveries/{id}")["source"] for id in ids] == sources


def test_a_revoked_token_stops_at_once_and_so_do_its_sessions(serve, database_url):
    client = serve(database=database_url, **GUARDED)
    token, other = (tokens.create(client.instance, name, "admin") for name in ("ana", "ben"))

    def statuses(token, visitor):
        posted = client.post("/v1/events", json=EVENT, headers=bearer(token))
        return [
            each.status_code
            for each in (posted, client.get("/metrics", headers=bearer(token)), visitor.get("/"))
        ]

    with browser_of(client, token) as ana, browser_of(client, other) as ben:
        assert statuses(token, ana) == [202, 200, 200]
        tokens.revoke(client.instance, "ana")
        assert statuses(token, ana) == [401, 401, 401]
        tokens.create(client.instance, "ana", "admin")
        assert statuses(token, ana) == [401, 401, 401]
        assert statuses(other, ben) == [202, 200, 200]
    assert client.get("/metrics").status_code == 200


def test_a_session_has_its_tokens_scope(guarded):
    refused = guarded.as_stranger(
        "POST", "/login", data={"token": tokens.create(guarded.instance, "i", "ingest")}
    )
    assert (refused.status_code, "set-cookie" in refused.headers) == (403, False)
    for scope, status in (("read", 403), ("admin", 303)):
        with browser_of(guarded, tokens.create(guarded.instance, scope, scope)) as visitor:
            form = {
                "name": "ci",
                "form_token": re.search(r'"form_token" value="(\w+)"', visitor.get("/").text)[1],
            }
            assert visitor.post("/endpoint/pause", data=form).status_code == status
            assert visitor.post("/logout", data=form).status_code == 303
            assert visitor.get("/").status_code == 401


def test_a_cookie_cannot_be_prolonged_or_used_as_the_token(guarded):
    with browser_of(guarded, tokens.create(guarded.instance, "ana", "admin")) as visitor:
        ((name, value),) = visitor.cookies.items()
    assert guarded.as_stranger("GET", "/", headers={"Cookie": f"{name}={value}"}).status_code == 200
    for forged in (f"9{value}", "x.y.z.w", "....", f"{value}.x"):
        assert guarded.as_stranger("GET", "/", headers={"Cookie": f"{name}={forged}"}).status_code == 401
    for part in value.split("."):
        assert guarded.get("/", headers=bearer(f"whk_{part}")).status_code == 401


def test_the_first_token_closes_the_metrics_for_good(project, serve):
    client = serve()
    assert client.as_stranger("GET", "/metrics").status_code == 200
    token = tokens.create(client.instance, "ana", "admin")
    eventually(lambda: client.as_stranger("GET", "/metrics").status_code == 401)
    assert client.get("/metrics", headers=bearer(token) | {"Host": "hooks.example"}).status_code == 200
    tokens.revoke(client.instance, "ana")
    with in_thread(project) as restarted:
        assert [each.as_stranger("GET", "/metrics").status_code for each in (client, restarted)] == [401, 401]


def test_the_ingest_secret_works_beside_stored_tokens(serve):
    client = serve(ingest_secret_env="INGEST_SECRET")
    token = tokens.create(client.instance, "a", "ingest")
    requests = {"json": EVENT, "headers": bearer(token)}, as_hermes(), {"json": EVENT}
    assert [client.as_stranger("POST", "/v1/events", **each).status_code for each in requests] == [
        202,
        202,
        401,
    ]


def test_a_stored_token_is_enough_for_another_address(project):
    check_settings(load_config(project.configure()).settings, "0.0.0.0", stored_tokens=True)
    with Instance.open(project.config_path) as instance:
        tokens.create(instance, "ana", "admin")
        service = Service(instance, "127.1", 0)  # It leads to loopback without being spelled so.
        service.stop(0)
        asyncio.run(service.run())


def test_while_the_database_is_away_only_stored_tokens_fail(guarded, monkeypatch):
    token = tokens.create(guarded.instance, "ana", "admin")

    def away(*_):
        raise OutboxUnavailableError("cannot reach db.internal")

    monkeypatch.setattr(tokens, "find", away)
    answer = guarded.get("/openapi.json", headers=bearer(token))
    assert (answer.status_code, "db.internal" in answer.text) == (503, False)
    assert guarded.get("/openapi.json").status_code == 200


def test_wrong_guesses_wait_and_right_tokens_do_not(guarded, monkeypatch):
    """The delay is made endless, so whatever is answered did not wait for it."""
    token = tokens.create(guarded.instance, "ana", "admin")
    monkeypatch.setattr(access, "DELAY", 3600)
    monkeypatch.setattr(access, "MOST_DELAYED", 0)
    signed = bearer("guess") | {"X-Hermes-Signature-256": "sha256=00"}
    guesses = (
        lambda: guarded.get("/metrics", headers=bearer("whk_guess")),
        lambda: guarded.post("/v1/events", json=EVENT, headers=bearer("guess")),
        lambda: guarded.as_stranger("POST", "/login", data={"token": "guess"}),
        lambda: guarded.post("/v1/events", json=EVENT, headers=signed),
        lambda: guarded.post("/v1/tenants/acme/events", json=EVENT, headers=signed),
        lambda: guarded.as_stranger(
            "GET", "/", headers={"Cookie": f"webhookd_{guarded.base_url.port}=1.2.3"}
        ),
    )
    assert [guess().status_code for guess in guesses[:5] + guesses] == [401] * 5 + [429] * 6
    for right in (TOKEN, token):
        assert guarded.post("/v1/events", json=EVENT, headers=bearer(right)).status_code == 202
        assert guarded.as_stranger("POST", "/login", data={"token": right}).status_code == 303
    guarded.instance.clock.advance(61)
    assert guesses[0]().status_code == 401


def test_only_so_many_wrong_guesses_are_kept_waiting(project, monkeypatch):
    monkeypatch.setattr(access, "DELAY", 3600)

    async def guess(known):
        tries = [asyncio.create_task(known.slow_a_wrong_guess()) for _ in range(40)]
        await asyncio.sleep(0)
        return [(each.exception() and each.exception().status) if each.done() else "waits" for each in tries]

    with Instance.open(project.configure()) as instance:
        assert (
            asyncio.run(guess(access.TokenChecker(instance, any_stored=False)))
            == [None] * 5 + ["waits"] * 32 + [429] * 3
        )
