"""Each costs at most the timeout, and leaves a row that a person can understand."""

import socket
import time

import pytest

from tests.support.ports import free_port
from tests.support.receiver import RESET, Raw, Reply
from tests.support.waiting import eventually
from webhookd.intake.accept import MOST_KEPT


def says(data):
    return Raw(lambda connection: connection.sendall(data))


def repeats(start, piece):
    def act(connection):
        connection.sendall(start)
        while True:  # until the sender hangs up
            connection.sendall(piece)

    return Raw(act)


OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
ONCE = {"timeout": 60, "retry": {"max_attempts": 1}}
CASES = {
    "resets": (RESET, "error", "reset the connection"),
    "closes": (says(b""), "error", "closed the connection"),
    "garbage": (says(b"\x00\xffSSH-2.0\r\n"), "error", "not valid HTTP"),
    "half-a-head": (says(b"HTTP/1.1 200 O"), "error", "closed the connection"),
    "endless-header": (repeats(OK + b"X: ", b"x" * 4096), "error", "headers run past 64 KiB"),
    "endless-headers": (repeats(OK, b"X: y\r\n" * 500), "error", "headers run past 64 KiB"),
    "endless-continues": (repeats(b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 99), "error", "past 64 KiB"),
    "upgrades": (says(b"HTTP/1.1 101 Up\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"), "error", "switches"),
    "redirects": (Reply(302, headers={"Location": "/x"}), "rejected", "redirects are not followed"),
    "endless-body": (repeats(OK + b"\r\n", b"x" * 4096), "delivered", None),
    "endless-chunks": (repeats(CHUNKED, b"1\r\nx\r\n" * 500), "delivered", None),
    "endless-trailers": (repeats(CHUNKED + b"0\r\n", b"X: y\r\n" * 500), "delivered", None),
    "bad-chunk": (says(CHUNKED + b"zz\r\n"), "delivered", None),
    "continues-first": (says(b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"\r\n"), "delivered", None),
    "answers-twice": (says((OK + b"Content-Length: 0\r\n\r\n") * 2), "delivered", None),
    "bare-newlines": (says(b"HTTP/1.0 200 OK\nContent-Length: 2\n\nok"), "delivered", None),
    "binary-body": (Reply(500, b"\x00\xff\xfe\x1b[2J" * 9999), "error", "HTTP 500"),
}


def test_hostile_receivers_each_cost_one_bounded_attempt(each_rig, make_receiver):
    entries = [
        {"name": name, "url": make_receiver(answer).url} | ONCE for name, (answer, _, _) in CASES.items()
    ]
    each_rig.configure(*entries)
    each_rig.emit()
    each_rig.drain()

    for place, (name, (_, result, words)) in enumerate(CASES.items()):
        [attempt] = each_rig.attempts(place)
        assert attempt.result == result, (name, attempt.detail)
        assert words in attempt.detail if words else attempt.detail is None, (name, attempt.detail)
        assert attempt.duration < 30, name  # None of them needs the timeout to end it.
        assert len(attempt.response or "") <= MOST_KEPT


@pytest.mark.parametrize(
    ("start", "drop", "result", "detail"),
    [
        (b"", b"", "error", "timed out: no answer within 1m"),
        (OK + b"X: ", b"x", "error", "timed out: no answer within 1m"),
        (OK + b"Content-Length: 9999\r\n\r\n", b"x", "delivered", None),
    ],
    ids=["hangs", "drips headers", "drips the body"],
)
def test_a_receiver_that_never_finishes_costs_the_timeout(
    rig, receiver, skip_time, start, drop, result, detail
):
    def drip_for_the_whole_timeout(connection):
        connection.sendall(start)
        for _ in range(6):
            connection.sendall(drop)
            time.sleep(0.02)  # The sender reads the drop, so no silence is ever as long as the timeout.
            skip_time(10)
        connection.recv(1)

    receiver.script(Raw(drip_for_the_whole_timeout))
    rig.configure({"url": receiver.url} | ONCE)
    rig.emit()
    rig.drain()

    [attempt] = rig.attempts()
    assert (attempt.result, attempt.detail) == (result, detail)
    assert attempt.duration < 30  # It is in real time, so the skipped seconds are what ended it.


def test_a_refused_connection_names_the_address(rig):
    port = free_port()
    rig.configure({"url": f"http://localhost:{port}/", "retry": {"max_attempts": 1}})
    rig.emit()
    rig.drain()

    [attempt] = rig.attempts()
    assert (attempt.result, attempt.detail) == (
        "down",
        f"cannot connect to localhost:{port}: connection refused",
    )


@pytest.mark.parametrize(
    ("greeting", "words"),
    [(b"", "no connection within 1m"), (b"HTTP/1.1 400 No\r\n\r\n", "does not speak TLS")],
)
def test_a_handshake_that_fails_means_down_not_unknown(rig, skip_time, greeting, words):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        url = f"https://127.0.0.1:{server.getsockname()[1]}/"
        rig.configure({"url": url} | ONCE)
        rig.emit()
        rig.start()
        with server.accept()[0] as connection:
            connection.recv(1)  # The handshake has begun.
            connection.sendall(greeting)
            skip_time(0 if greeting else 60)
            rig.wait_for_attempts(1)

    [attempt] = rig.attempts()
    assert attempt.result == "down"
    assert words in attempt.detail


@pytest.fixture
def slow_network(monkeypatch):
    """However late the sender sees a close, it may have crossed the request."""
    monkeypatch.setattr("webhookd.transports.network._CROSSING", 60)


def test_connections_are_kept_and_one_closed_as_the_post_leaves_is_no_failure(rig, receiver, slow_network):
    receiver.script(200, 200, says(b""))
    rig.configure({"url": receiver.url})
    rig.emit(3)
    rig.drain()

    ports = [request.client_port for request in receiver.requests]
    assert ports[0] == ports[1] == ports[2] != ports[3]
    assert [(delivery.state, delivery.attempts) for delivery in rig.deliveries()] == [("delivered", 1)] * 3


def test_a_receiver_that_closes_idle_connections_causes_no_failure(rig, make_receiver, slow_network):
    receiver = make_receiver(keep_alive=0.02)
    rig.configure({"url": receiver.url})
    rig.start()
    for n in range(15):
        rig.emit(first=n)
        receiver.wait_for(n + 1)
        time.sleep(0.002 * n)  # sweeps the next POST across the moment of the close

    eventually(lambda: set(rig.states()) == {"delivered"})
    assert {delivery.attempts for delivery in rig.deliveries()} == {1}
