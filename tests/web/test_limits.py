import contextlib
import json
import select
import time

import pytest

from tests.support.waiting import eventually
from tests.web.served import TOKEN, until_closed
from webhookd.web import limits

MIB = 1024 * 1024
POST = f"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"


def refusal(answer):
    return answer.status_code, answer.json()["error"]


@pytest.fixture
def impatient(guarded, monkeypatch):
    monkeypatch.setattr(limits, "PATIENCE", 0.3)
    return guarded


@pytest.fixture
def timed_from_the_first_byte(monkeypatch):
    """On a busy machine, a client's short time could otherwise be over before it has sent anything."""
    begin = limits.Connection.connection_made

    def begin_once_sent(self, transport):
        select.select([transport.get_extra_info("socket")], [], [], 30)
        begin(self, transport)

    monkeypatch.setattr(limits.Connection, "connection_made", begin_once_sent)


def test_an_oversized_body_is_refused_before_it_is_sent(guarded):
    with guarded.connect() as client:
        client.sendall(f"{POST}Connection: close\r\nContent-Length: {10**12}\r\n\r\n".encode())
        answer = until_closed(client)
    assert answer.startswith("HTTP/1.1 413")
    assert "larger than 16 MiB" in answer


def test_a_client_that_sends_an_oversized_body_anyway_gets_to_read_why(guarded):
    expected = 413, "the body is larger than 16 MiB"
    assert refusal(guarded.post("/v1/events", content=b" " * (16 * MIB + 1))) == expected
    assert refusal(guarded.post("/v1/events", content=(b" " * MIB for _ in range(17)))) == expected
    assert refusal(guarded.post("/v1/replay", content=b" " * 2 * MIB))[1].endswith("1 MiB")


def test_a_body_at_the_limit_goes_through(guarded, receiver):
    event = {"hook_event_name": "big", "extra": {"text": ""}}
    event["extra"]["text"] = " " * (16 * MIB - len(json.dumps(event)))
    assert guarded.post("/v1/events", content=json.dumps(event)).status_code == 202
    assert receiver.wait_for(1)[0].json["extra"] == event["extra"]


def test_deep_nesting_is_refused_by_name(guarded):
    for depth in (201, 100_000):
        deep = '{"a":' * depth + "1" + "}" * depth
        for path, body in (
            ("/v1/events", f'{{"hook_event_name": "e", "extra": {deep}}}'),
            ("/v1/endpoints/ci/test", f'{{"event": "e", "data": {deep}}}'),
        ):
            status, message = refusal(guarded.post(path, content=body))
            assert status == 400
            assert "nested more than 200 levels" in message


def test_other_bodies_that_cannot_be_taken_are_refused_by_name(guarded):
    for status, cause, content, headers in (
        (413, "more than 10,000 events", '{"hook_event_name": "e"}\n' * 10_001, {}),
        (415, "compressed", "{}", {"Content-Encoding": "gzip"}),
        (400, "empty", "", {}),
        (400, "not valid JSON", "a=1", {}),
        (400, "not valid UTF-8", b'{"hook_event_name": "\xe9"}', {}),
        (400, "whole number", "{}", {"X-Webhookd-Hops": "-1"}),
        (400, "loop", "{}", {"X-Webhookd-Hops": "9" * 5000}),
    ):
        found = refusal(guarded.post("/v1/events", content=content, headers=headers))
        assert (found[0], cause in found[1]) == (status, True), found
    assert guarded.deliveries() == []


def test_oversized_headers_are_refused(guarded):
    with guarded.connect() as client:
        client.sendall(f"{POST}X-Padding: {'a' * 66_000}".encode())
        assert until_closed(client).startswith("HTTP/1.1 431")


def test_large_bodies_in_progress_are_bounded_and_leave_room_for_small_ones(guarded, monkeypatch):
    monkeypatch.setattr(limits, "MOST_HELD", MIB)
    large = json.dumps({"hook_event_name": "e"}).ljust(MIB // 2)
    with guarded.connect() as one, guarded.connect() as other:
        for hog in (one, other):
            hog.sendall(f"{POST}Content-Length: {MIB}\r\n\r\n".encode() + b" " * (MIB - 1))
        assert select.select([one, other], [], [], 30)[0][0].recv(12) == b"HTTP/1.1 503"
        guarded.emit()
    eventually(lambda: guarded.post("/v1/events", content=large).status_code == 202)


def test_a_client_that_stalls_is_dropped(impatient, timed_from_the_first_byte):
    for sent in ("POST /v1/ev", POST, f"{POST}Content-Length: 50\r\n\r\n{{"):
        with impatient.connect() as client:
            client.sendall(sent.encode())
            assert "the request arrived too slowly" in until_closed(client)


def test_a_client_that_sends_nothing_is_dropped(impatient):
    with impatient.connect() as silent:
        assert until_closed(silent) == ""


def test_a_client_that_drips_is_dropped(impatient):
    with impatient.connect() as client, contextlib.suppress(ConnectionError):
        client.sendall(f"{POST}Content-Length: 5000\r\n\r\n".encode())
        for _ in range(400):
            if select.select([client], [], [], 0.05)[0]:
                return
            client.send(b" ")
        pytest.fail("the connection is still open")


def test_a_client_is_not_blamed_for_a_slow_commit(impatient, timed_from_the_first_byte, monkeypatch):
    accept = impatient.instance.accept
    monkeypatch.setattr(impatient.instance, "accept", lambda events: time.sleep(0.7) or accept(events))
    with impatient.connect() as client:
        client.sendall(f'{POST}Content-Length: 23\r\n\r\n{{"hook_event_name":"e"}}'.encode())
        assert client.recv(12) == b"HTTP/1.1 202"


def test_oversized_headers_after_a_chunked_body_are_refused(guarded):
    with guarded.connect() as client, contextlib.suppress(ConnectionError):
        client.sendall(f"{POST}Transfer-Encoding: chunked\r\n\r\n1\r\n{{\r\n0\r\n".encode())
        for _ in range(16):
            client.sendall(f"X-Padding: {'a' * 65_000}\r\n".encode())
        assert until_closed(client).startswith("HTTP/1.1 431")


def test_requests_on_one_connection_each_get_the_whole_limit_on_headers(guarded):
    body = json.dumps({"hook_event_name": "e"}).ljust(100_000)
    request = f"{POST}X-Padding: {'a' * 60_000}\r\nContent-Length: {len(body)}\r\n"
    with guarded.connect() as client:
        client.sendall(f"{request}Expect: 100-continue\r\n\r\n".encode())
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(f"{body}{request}\r\n{body}{request}Connection: close\r\n\r\n{body}".encode())
        answers = until_closed(client)
    assert (answers.count("HTTP/1.1 202"), answers.count('"accepted":1')) == (3, 3)
