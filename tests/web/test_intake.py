import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.ports import free_port
from tests.support.waiting import eventually, retry_database_for
from tests.web.served import GUARDED, INGEST_SECRET, TOKEN, Client, as_hermes, entry, mac
from webhookd import OutboxFullError
from webhookd.web.intake import Commits

EVENTS = [
    {"hook_event_name": "order_paid", "session_id": "s", "extra": {"n": n, "who": "Zoë"}} for n in (0, 1)
]
LINES = "\n".join(json.dumps(event, ensure_ascii=False) for event in EVENTS)


def test_events_from_two_hermes_senders_arrive_once_despite_repeats_and_a_kill(
    project, receiver, database_url
):
    port = free_port()
    project.dotenv(TOKEN=TOKEN, INGEST_SECRET=INGEST_SECRET)
    project.configure(entry(receiver.url), listen=port, database=database_url, **GUARDED)
    posts = [(source, as_hermes(n=n)) for n in range(10) for source in ("laptop", "build-box")]

    def post(each):
        answer = client.as_stranger("POST", f"/v1/events?source={each[0]}", **each[1])
        assert answer.status_code == 202
        return answer.json()["accepted"]

    with Client(f"http://127.0.0.1:{port}") as client, ThreadPoolExecutor(8) as senders:
        first = project.start("serve")
        first.wait_for(client.url)
        # Paused, so that nothing but the disk can carry the events past the kill.
        client.post("/v1/endpoints/ci/pause").raise_for_status()
        assert sum(senders.map(post, [each for each in posts for _ in range(2)])) == 20
        first.kill()
        first.wait()

        second = project.start("serve")
        second.wait_for(client.url)
        assert len(client.deliveries(state="pending")) == 20
        assert sum(senders.map(post, posts)) == 0
        client.post("/v1/endpoints/ci/resume").raise_for_status()
        client.wait_for(20, state="delivered")

    assert second.stop() == 0
    arrived = sorted((request.json["extra"]["n"], request.json["source"]) for request in receiver.requests)
    assert arrived == [(n, source) for n in range(10) for source in ("build-box", "laptop")]


def test_a_relay_aimed_at_itself_stops(project, serve):
    client = serve(**GUARDED)
    project.configure(entry(f"{client.url}/v1/events", secret_env="INGEST_SECRET"), **GUARDED)
    eventually(lambda: client.instance.config.endpoints)
    client.emit()
    (last,) = client.wait_for(1, state="failed")
    assert [each["state"] for each in client.deliveries()] == ["failed"] + ["delivered"] * 8
    assert "they form a loop" in client.get(f"/v1/deliveries/{last['id']}").text


@pytest.mark.parametrize("scheme", ["hermes", "standard"])
def test_one_webhookd_feeds_another(project, receiver, serve, tmp_path, scheme):
    secret = "whsec_" + "QUJD" * 8
    project.dotenv(TOKEN=TOKEN, INGEST_SECRET=secret)
    relay = serve(entry(receiver.url), **GUARDED)
    config = {"hooks": {"outbound": [entry(f"{relay.url}/v1/events", secret=secret, signature=scheme)]}}
    path = project.write("edge.yaml", json.dumps(config | {"webhookd": {"source": "edge"}}))
    project.run("--config", path, "emit", "order_paid", "--data", '{"n": 1}', "--wait")
    (request,) = receiver.wait_for(1)
    assert (request.json["source"], request.json["extra"]) == ("edge", {"n": 1})
    assert request.headers["x-webhookd-hops"] == "2"


def test_an_array_and_json_lines_are_read_however_they_were_saved(guarded, receiver):
    bodies = [
        json.dumps(EVENTS, indent=2).encode(),
        LINES.encode(),
        (LINES + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
    ]
    for body in bodies:
        answer = guarded.post("/v1/events", content=body)
        assert (answer.status_code, answer.json()["accepted"]) == (202, 2)
    assert [request.json["extra"] for request in receiver.wait_for(8)] == [e["extra"] for e in EVENTS] * 4


def test_a_client_that_offers_http2_is_heard_all_the_same(guarded):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    assert guarded.post("/v1/events", content=LINES, headers=offer).json()["accepted"] == 2


def test_json_lines_can_be_signed_with_a_timestamp(guarded):
    now = str(int(time.time()))
    signature = mac(INGEST_SECRET, f"{now}.{LINES}".encode())
    headers = {"X-Webhook-Timestamp": now, "X-Webhook-Signature-V2": signature}
    assert guarded.as_stranger("POST", "/v1/events", content=LINES, headers=headers).json()["accepted"] == 2


def test_the_source_is_the_events_own_else_the_querys_else_the_address(guarded, receiver):
    guarded.post("/v1/events?source=query", json=EVENTS[0] | {"source": "own"})
    guarded.post("/v1/events?source=b%C3%BCro", json=EVENTS[0])
    guarded.post("/v1/events", json=EVENTS[0])
    assert [request.json["source"] for request in receiver.wait_for(3)] == ["own", "büro", "127.0.0.1"]


def test_one_bad_event_refuses_the_whole_request_and_is_named(guarded):
    answer = guarded.post("/v1/events", content=LINES + '\n{"extra": {}}')
    assert (answer.status_code, answer.json()) == (
        400,
        {"error": "the body, line 3: hook_event_name is missing"},
    )
    assert guarded.deliveries() == []


def test_the_receipt_says_when_nobody_wants_an_event(receiver, serve):
    answer = serve(entry(receiver.url, events=["other"])).post("/v1/events", json=EVENTS[0])
    (receipt,) = answer.json()["receipts"]
    assert (answer.status_code, receipt["deliveries"]) == (202, {})
    assert receipt["skipped"] == [{"endpoint": None, "reason": "no endpoint subscribes to this event"}]


def test_waiting_requests_share_a_commit_and_one_that_fails_spares_the_rest(guarded, monkeypatch):
    accept, groups, go = guarded.instance.accept, [], threading.Event()

    def held_back(events):
        groups.append(len(events))
        go.wait(30)
        if any(event.name == "too_much" for event in events):
            raise OutboxFullError("the outbox is full")
        return accept(events)

    enqueue, queued = Commits.accept, threading.Semaphore(0)

    def signalled(*arguments):
        receipts = enqueue(*arguments)
        queued.release()
        return receipts

    monkeypatch.setattr(guarded.instance, "accept", held_back)
    monkeypatch.setattr(Commits, "accept", signalled)
    names = ["first", "a", "too_much", "b"]
    connections = [guarded.connect() for _ in names]
    for name, connection in zip(names, connections, strict=True):
        body = json.dumps({"hook_event_name": name})
        head = f"POST /v1/events HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        assert queued.acquire(timeout=30)
        eventually(lambda: groups)  # the first commit has begun, so the rest wait for it
    go.set()
    statuses = []
    for connection in connections:
        with connection:
            statuses.append(connection.recv(12)[-3:])
    assert statuses == [b"202", b"202", b"507", b"202"]
    assert groups[:2] == [1, 3]
    assert [each["event"] for each in guarded.deliveries()] == ["b", "a", "first"]


def test_without_its_database_the_service_asks_senders_to_come_back(
    serve, receiver, own_postgres, monkeypatch
):
    retry_database_for(monkeypatch, 0.2)
    client = serve(entry(receiver.url), database=own_postgres.create_database())
    own_postgres.stop()
    answer = client.post("/v1/events", json=EVENTS[0])
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "5")
    paths = "/healthz", "/readyz", "/metrics", "/"
    assert [client.get(path).status_code for path in paths] == [200, 503, 503, 503]
    own_postgres.start()
    eventually(lambda: client.post("/v1/events", json=EVENTS[0] | {"event_id": "1"}).status_code == 202)
    receiver.wait_for(1)
