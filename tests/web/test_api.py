import re
import subprocess
import sys

import pytest

from tests.support.programs import ROOT
from tests.support.receiver import Reply
from tests.web.served import FOR_TENANTS, GUARDED, INGEST_SECRET, TOKEN, entry, routes
from webhookd.transports import address_rule
from webhookd.transports.address_rule import url_problem

SECRET = "signing-5b1e9a7c3d204f68"


def test_pages_cover_the_log_once_while_it_grows(serve, receiver, database_url):
    client = serve(entry(receiver.url), database=database_url)
    made = [client.emit()["ci"] for _ in range(6)]
    page = client.read("/v1/deliveries", limit=3)
    client.emit()
    rest = client.read("/v1/deliveries", limit=3, cursor=page["next_cursor"])
    assert [each["id"] for each in page["deliveries"] + rest["deliveries"]] == made[::-1]
    assert rest["next_cursor"] is None


def test_filters_narrow_the_list(serve, receiver, make_receiver):
    client = serve(entry(receiver.url), entry(make_receiver(400).url, "audit"))
    old = client.emit("a", session_id="one")
    client.wait_for(0, state="pending")
    client.instance.clock.advance(7200)
    new = client.emit("b", session_id="two", event_id="order-7")
    client.wait_for(0, state="pending")
    for filters, expected in (
        ({"endpoint": "ci"}, [old["ci"], new["ci"]]),
        ({"state": "failed"}, [old["audit"], new["audit"]]),
        ({"event": "a"}, old.values()),
        ({"session": "two", "state": "delivered"}, [new["ci"]]),
        ({"endpoint": ["ci", "audit"], "event": "a"}, old.values()),
        ({"event_id": "order-7"}, new.values()),
        ({"since": "1h"}, new.values()),
        ({"since": "2999-01-01T00:00:00Z"}, []),
        ({"event": "a' OR '1'='1\0"}, []),
    ):
        assert {each["id"] for each in client.deliveries(**filters)} == set(expected), filters


def test_the_api_tells_what_the_command_line_tells(project, guarded):
    id = guarded.emit()["ci"]
    assert guarded.wait_for(1, state="delivered") == project.json("deliveries")
    assert guarded.read(f"/v1/deliveries/{id[:8]}") == project.json("show", id)
    assert guarded.read("/v1/endpoints")["endpoints"] == project.json("status")["endpoints"]


def test_a_failed_delivery_shows_its_cause_and_can_be_replayed(guarded, receiver):
    receiver.script(Reply(422, "no such branch"))
    id = guarded.emit()["ci"]
    guarded.wait_for(1, state="failed")
    (attempt,) = guarded.read(f"/v1/deliveries/{id}")["attempts"]
    assert (attempt["status"], attempt["response"]) == (422, "no such branch")
    assert guarded.read("/v1/status")["healthy"] is False

    assert guarded.post(f"/v1/deliveries/{id}/replay").json() == {"replayed": 1, "ids": [id]}
    guarded.wait_for(1, state="delivered")
    assert guarded.read("/v1/status")["healthy"] is True
    (fresh,) = guarded.post(f"/v1/deliveries/{id}/replay", json={"new_id": True}).json()["ids"]
    assert [request.json["delivery_id"] for request in receiver.wait_for(3)] == [id, id, fresh]
    assert fresh != id


def test_a_backlog_can_be_held_thinned_and_moved(serve, receiver, make_receiver):
    spare = make_receiver()
    client = serve(entry(receiver.url, "team/ci"), entry(spare.url, "spare", events=["other"]))
    assert client.post("/v1/endpoints/team%2Fci/pause").json()["health"] == "paused"
    ids = [client.emit(name)["team/ci"] for name in "abbcd"]
    assert client.post(f"/v1/deliveries/{ids[0]}/cancel").json() == {"cancelled": 1, "being_sent": 0}
    assert client.post("/v1/cancel", json={"event": "b"}).json() == {"cancelled": 2, "being_sent": 0}
    assert client.post("/v1/replay", json={"event": "c", "to": "spare"}).json()["ids"] == [ids[3]]
    assert client.post("/v1/endpoints/team/ci/resume").json()["health"] == "ok"
    client.wait_for(2, state="delivered")
    assert [r.json["delivery_id"] for r in spare.requests + receiver.requests] == ids[3:]


def test_a_test_event_is_sent_and_not_logged(guarded, receiver):
    asked = {"event": "post_tool_call", "tool": "write_file", "data": {"n": 1}}
    assert guarded.post("/v1/endpoints/ci/test", json=asked | {"dry_run": True}).json()["attempt"] is None
    assert guarded.post("/v1/endpoints/ci/test", json=asked).json()["attempt"]["status"] == 200
    (request,) = receiver.requests
    assert (request.json["tool_name"], request.json["extra"]["n"]) == ("write_file", 1)
    assert guarded.deliveries() == []


def test_a_mistake_is_named_and_changes_nothing(guarded):
    guarded.post("/v1/endpoints/ci/pause")
    guarded.emit()
    for request, body, status, cause in (
        ("POST /v1/cancel", "", 400, "say which deliveries"),
        ("POST /v1/cancel", '{"ids": [], "state": "pending"}', 400, "ids is empty"),
        ("POST /v1/cancel", '{"state": "pending", "endpont": "x"}', 400, "endpont"),
        ("POST /v1/cancel", "{", 400, "not valid JSON"),
        ("POST /v1/replay", '{"state": "pending", "to": "cii"}', 404, 'did you mean "ci"'),
        ("POST /v1/dismiss", '{"state": "pending"}', 400, "only failed or expired"),
        ("POST /v1/endpoints/ci/pause", '{"for": "soon"}', 400, "`for`"),
        ("POST /v1/endpoints/ci/pause", '{"for": "0s"}', 400, "more than 0s"),
        ("GET /v1/deliveries?state=lost", "", 400, "'pending'"),
        ("GET /v1/deliveries?limit=0", "", 400, "limit"),
        ("GET /v1/deliveries?since=yesterday", "", 400, "since must be"),
        ("GET /v1/deliveries?status=failed", "", 400, "status"),
        ("GET /v1/deliveries/abcdef", "", 404, "no delivery"),
        ("GET /v1/events", "", 405, "POST"),
    ):
        answer = guarded.request(*request.split(), content=body)
        assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
    assert [each["state"] for each in guarded.deliveries()] == ["pending"]


def test_no_answer_or_page_shows_a_secret(serve, make_receiver):
    hidden = [SECRET, TOKEN, INGEST_SECRET, "query-7d3f0a9b5c1e4826", "header-2c8e4a6f0b9d1357"]
    echo = make_receiver(lambda request: Reply(400, f"{request.path} {request.headers['x-api-key']}"))
    keys = {"secret": SECRET, "headers": {"X-Api-Key": hidden[4]}}
    client = serve(entry(f"{echo.url}?token={hidden[3]}", **keys), **GUARDED)
    id = client.emit(extra={"said": f"{SECRET} {TOKEN}"})["ci"]
    client.wait_for(1, state="failed")
    answers = [
        client.get(path.format(id=id) + {"/endpoint": "?name=ci", "/tenant": "?id=acme"}.get(path, ""))
        for method, path in routes()
        if method == "GET" and path not in ("/confirm", "/endpoint/test")
        if not path.startswith(("/v1/tenants/", "/portal/"))
    ]
    answers.append(client.post("/v1/endpoints/ci/test", json={"event": "e"}))
    answers.append(client.post("/endpoint/test", data={"name": "ci", "event": "e"}, follow_redirects=True))
    for answer in answers:
        assert answer.status_code == 200, answer.url
        assert [secret for secret in hidden if secret in answer.text] == [], answer.url


def test_the_manual_lists_exactly_the_routes_and_the_metrics(serve, receiver):
    guarded = serve(entry(receiver.url), **FOR_TENANTS)
    guarded.add_endpoint("acme", receiver.url)
    spec = guarded.read("/openapi.json")
    served = {f"{method.upper()} {path}" for path, methods in spec["paths"].items() for method in methods}
    assert served >= {f"{method} {path}" for method, path in routes() if path.startswith("/v1/")}
    manual = (ROOT / "docs/http-api.md").read_text()
    assert set(re.findall(r"^\| `([A-Z]+ \S+)`", manual, re.MULTILINE)) == served | {"GET /openapi.json"}
    metrics = set(re.findall(r"^# TYPE (\w+)", guarded.get("/metrics").text, re.MULTILINE))
    manual = (ROOT / "docs/service.md").read_text()
    assert set(re.findall(r"^\| `(webhookd_\w+)`", manual, re.MULTILINE)) == metrics


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_schemathesis_finds_no_server_error_and_no_departure_from_the_spec(
    serve, receiver, postgres_url, tmp_path, monkeypatch
):
    """On PostgreSQL, which refuses more values than SQLite does."""
    client = serve(entry(receiver.url), database=postgres_url, **FOR_TENANTS)
    # Schemathesis makes up URLs, and the worker and the test route would send to them.
    monkeypatch.setattr(
        address_rule,
        "url_problem",
        lambda url, allowed: url_problem(url, allowed) or (url != receiver.url and "is not ours"),
    )
    endpoint = client.add_endpoint("acme", receiver.url)["id"]
    (theirs,) = client.emit(to_tenant="acme").values()
    client.wait_for(1, state="delivered")
    receiver.script(400)
    id = client.emit()["ci"]
    client.wait_for(1, state="failed")
    # Mostly a real endpoint and delivery, or the routes that take one would only ever answer 404.
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [dictionaries]
        names = {{ values = ["ci"] }}
        ids = {{ values = ["{id}", "{theirs}", "{endpoint}"] }}
        tenants = {{ values = ["acme"] }}
        urls = {{ values = ["{receiver.url}"] }}
        [parameters]
        "path.name" = {{ dictionary = "names", probability = 0.8 }}
        "path.tenant" = {{ dictionary = "tenants", probability = 0.8 }}
        "body.url" = {{ dictionary = "urls", probability = 0.8 }}
        "path.id" = {{ dictionary = "ids", probability = 0.8 }}
        """
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--seed=1", "--max-examples=15", "--no-color"]
    # A schema cannot say all that is wrong with a value, such as an id that names nothing.
    command += ["--checks=all", "--exclude-checks=positive_data_acceptance"]
    command += ["--phases=examples,coverage,fuzzing", "--suppress-health-check=all"]
    # Only a hang fails: speed is for the benchmarks, and each replay under new ids doubles the log.
    command += ["--request-timeout=60", "--max-response-time=60"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {sum(map(len, client.read('/openapi.json')['paths'].values()))}" in done.stdout
