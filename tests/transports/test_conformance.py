"""What every way of sending must do: webhookd's direct transport, httpx's through each kind of proxy, and
httpx's own as an application would give it. 127.0.0.2 stands for a private address."""

import asyncio
import contextlib
import gc
import logging
import random
import socket
import ssl
import time
from ipaddress import ip_network

import httpx
import pytest
import trustme
import uvloop

from tests.support.entries import endpoint_at
from tests.support.ports import free_port
from tests.support.receiver import HANG, RESET, Raw, Reply
from tests.transports.conftest import Caller
from tests.transports.proxies import http_proxy, socks_proxy
from tests.transports.test_responses import SLOPPY, says_and_waits

NAME = "hooks.acme.test"
PROXIES = ["http proxy", "https proxy", "socks proxy"]
OURS = ["direct", *PROXIES]
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"

every_way = pytest.mark.parametrize("way", [*OURS, "httpx"], indirect=True)
our_ways = pytest.mark.parametrize("way", OURS, indirect=True)
both_schemes = pytest.mark.parametrize("scheme", ["http", "https"])


class Way:
    """Sends to NAME at a port of loopback, in one of the ways."""

    def __init__(self, name, runner, stack, ca_file, server_tls):
        self.name, self.run = name, runner.run
        self._runner, self._stack, self._ca_file, self._server_tls = runner, stack, ca_file, server_tls

    def aim(self, port, scheme="http", *, host=NAME, certificate=None, **keys):
        network, transport = {"SSL_CERT_FILE": str(self._ca_file)}, None
        if self.name == "socks proxy":
            self.proxy = socks_proxy(port, login=(b"me", b"proxy-words"))
        elif self.name in PROXIES:
            self.proxy = http_proxy(port, tls=self._server_tls() if self.name == "https proxy" else None)
        if self.name in PROXIES:
            keys["proxy"] = self._stack.enter_context(self.proxy).url.replace("//", "//me:proxy-words@")
        if self.name == "httpx":
            context = ssl.create_default_context(cafile=self._ca_file)
            if certificate:
                context.load_cert_chain(certificate)
            transport = httpx.AsyncHTTPTransport(context)
            self._stack.callback(lambda: self.run(transport.aclose()))
        self.caller = caller = Caller(self._runner, transport)
        self._stack.callback(lambda: self.run(caller.client.__aexit__()))
        url = f"{scheme}://{host}:{port}/hook/path-words?a=%2F"
        self.endpoint = endpoint_at(url, timeout=60, network=network, tls={"cert_file": certificate}, **keys)
        return self

    def post(self, **keys):
        return self.caller.post(self.endpoint, **keys)


@pytest.fixture
def addresses(monkeypatch):
    """What every name resolves to."""
    addresses, resolve = ["127.0.0.1"], socket.getaddrinfo

    def look_up(host, *rest, **keys):
        found = addresses if host in (NAME, NAME.encode()) else [host]
        return [info for address in found for info in resolve(address, *rest, **keys)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return addresses


@pytest.fixture
def way(request, addresses, ca_file, server_tls):
    # uvloop looks names up by itself for httpx's transport, so that one could not be given a name.
    loop_factory = asyncio.new_event_loop if request.param == "httpx" else uvloop.new_event_loop
    with asyncio.Runner(loop_factory=loop_factory) as runner, contextlib.ExitStack() as stack:
        yield Way(request.param, runner, stack, ca_file, server_tls)


@pytest.fixture
def receiver(request, make_receiver, tls_receiver):
    secure = request.node.callspec.params.get("scheme") == "https"
    return tls_receiver(NAME) if secure else make_receiver()


def says(data):
    return Raw(lambda connection: connection.sendall(data))


def repeats(start, piece):
    def act(connection):
        connection.sendall(start)
        for _ in range(50_000_000 // len(piece)):  # The sender hangs up long before.
            connection.sendall(piece)

    return Raw(act)


def fate(outcome):
    return outcome.result, outcome.uncertain


@every_way
@both_schemes
def test_requests_arrive_whole_on_one_connection_with_no_cookie_and_nothing_logged(
    way, receiver, scheme, caplog
):
    caplog.set_level(logging.INFO if way.name == "httpx" else logging.DEBUG)
    receiver.default = Reply(201, "thanks", {"Set-Cookie": "id=cookie-words", "X-Answer": "yes"})
    way.aim(receiver.port, scheme)
    bodies = [b"{}", random.Random(1).randbytes(300_000), b""]
    for body in bodies:
        outcome, answer = way.post(body=body)
        assert (outcome.result, answer.status, answer.body) == ("delivered", 201, b"thanks")
        assert answer.headers["x-answer"] == "yes"
    assert [request.body for request in receiver.requests] == bodies
    assert len({request.client_port for request in receiver.requests}) == 1
    for request in receiver.requests:
        assert request.path.endswith("/hook/path-words?a=%2F")
        assert request.headers["host"] == f"{NAME}:{receiver.port}"
        # The tests' proxy passes a forwarded request on as it is, with what was meant for the proxy.
        forwarded = {"proxy-authorization"} if request.path.startswith("http") else set()
        assert set(request.headers) == {"host", "content-length"} | forwarded
    assert "-words" not in caplog.text


@every_way
@pytest.mark.parametrize(
    ("start", "drop", "wanted"),
    [
        (b"", b"", ("error", True)),
        (OK + b"X: ", b"x", ("error", True)),
        (OK + b"Content-Length: 9999\r\n\r\n", b"x", ("delivered", False)),
    ],
    ids=["hangs", "drips headers", "drips the body"],
)
def test_one_deadline_ends_an_answer_that_never_does(way, receiver, skip_time, start, drop, wanted):
    def drip(connection):
        connection.sendall(start)
        for _ in range(6):
            connection.sendall(drop)
            time.sleep(0.05)  # The sender reads the drop, so no silence is ever as long as the timeout.
            skip_time(10)
        connection.recv(1)

    receiver.script(Raw(drip))
    began = time.monotonic()
    outcome, _ = way.aim(receiver.port).post()
    assert (fate(outcome), time.monotonic() - began < 50) == (wanted, True)
    assert outcome.detail == ("timed out: no answer within 1m" if outcome.uncertain else "")
    assert way.post()[0].result == "delivered"


@every_way
def test_a_handshake_that_stalls_never_left_and_keeps_no_socket(way, skip_time):
    def stall():
        with server.accept()[0] as connection:
            connection.settimeout(30)
            connection.recv(65536)
            skip_time(60)
            while connection.recv(65536):
                pass

    async def both():
        return await asyncio.gather(way.caller.attempt(way.endpoint), asyncio.to_thread(stall))

    with socket.create_server(("127.0.0.1", 0)) as server:
        way.aim(server.getsockname()[1], "https")
        gc.disable()  # which would close a forgotten socket at last
        try:
            (outcome, _), _ = way.run(both())
        finally:
            gc.enable()
    assert fate(outcome) == ("down", False)
    assert "no connection within 1m" in outcome.detail


@every_way
def test_a_receiver_that_is_not_listening_never_got_it(way):
    outcome, answer = way.aim(free_port(), "https").post()
    assert (fate(outcome), answer) == (("down", False), None)
    assert way.name in PROXIES or outcome.detail.endswith("connection refused")


@every_way
@both_schemes
def test_a_request_that_gets_no_status_has_an_unknown_fate(way, receiver, scheme):
    way.aim(receiver.port, scheme)
    for words, answer in [
        ("without answering", RESET),
        ("without answering", says(b"")),
        ("without answering", says(b"HTTP/1.1 200 O")),
        ("not valid HTTP", says(b"\x00\xffSSH-2.0 answer-words\r\n\r\n")),
        ("not valid HTTP", repeats(OK + b"X: ", b"x" * 4096)),
        ("not valid HTTP", says(b"HTTP/1.1 101 Up\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n")),
    ]:
        receiver.script(answer)
        outcome, stored = way.post()
        assert (fate(outcome), stored) == (("error", True), None), outcome
        assert words in outcome.detail and "answer-words" not in outcome.detail
    assert len(receiver.requests) == 6


@every_way
@both_schemes
def test_a_status_counts_however_the_body_goes_on(way, receiver, scheme):
    way.aim(receiver.port, scheme)
    for name, (answer, gap) in {
        "endless": (repeats(OK + b"\r\n", b"x" * 4096), "LONG"),
        "endless chunks": (repeats(CHUNKED, b"ff\r\n%b\r\n" % (b"x" * 255) * 50), "LONG"),
        "bad chunk": (says(CHUNKED + b"zz\r\n"), "CUT"),
        "cut": (says(OK + b"Content-Length: 9\r\n\r\nok"), "CUT"),
        "continues first": (says(b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"\r\nok"), None),
        "bare newlines": (says(b"HTTP/1.0 200 OK\nContent-Length: 2\n\nok"), None),
        "just fits": (Reply(200, b"x" * 65536), None),
    }.items():
        receiver.script(answer)
        outcome, stored = way.post()
        assert (outcome.result, stored.gap and stored.gap.name) == ("delivered", gap), name
        assert len(stored.body) <= 65536


@every_way
def test_a_redirect_is_not_followed(way, receiver):
    receiver.script(Reply(307, headers={"Location": "/elsewhere"}))
    assert (way.aim(receiver.port).post()[0].result, len(receiver.requests)) == ("rejected", 1)


@our_ways
@both_schemes
def test_a_sloppy_head_is_forgiven_and_an_endless_one_is_not_read(way, receiver, scheme):
    way.aim(receiver.port, scheme)
    for name, data in SLOPPY.items():
        receiver.script(Raw(lambda connection, data=data: connection.sendall(data)))
        outcome, answer = way.post()
        assert (outcome.result, answer and answer.body) == ("delivered", b"ok"), name
    receiver.script(repeats(b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 99))
    assert "past 64 KiB" in way.post()[0].detail
    receiver.script(says_and_waits(b"220 mail ready\r\n"))
    assert "not valid HTTP" in way.post()[0].detail


@our_ways
def test_a_second_answer_is_not_taken_for_the_next_requests(way, receiver):
    receiver.script(says_and_waits((OK + b"Content-Length: 0\r\n\r\n") * 2), 500)
    way.aim(receiver.port)
    assert [way.post()[0].status for _ in range(2)] == [200, 500]


@our_ways
def test_a_connection_closed_as_the_request_leaves_costs_a_repeat_that_is_remembered(
    way, receiver, monkeypatch
):
    monkeypatch.setattr("webhookd.transports.network._CROSSING", 60)
    receiver.script(200, says(b""), 200, says(b""), 409)
    way.aim(receiver.port)
    *first, (last, _) = [way.post() for _ in range(3)]
    assert [outcome.result for outcome, _ in first] == ["delivered"] * 2
    assert fate(last) == ("rejected", True)
    assert "may have it" in last.detail


@every_way
def test_a_cancelled_attempt_closes_its_connection(way, receiver):
    async def cancel():
        attempt = asyncio.create_task(way.caller.attempt(way.endpoint))
        await asyncio.to_thread(receiver.wait_for, 1)
        attempt.cancel()
        await asyncio.wait([attempt])
        return attempt.cancelled()

    receiver.script(HANG)
    assert way.aim(receiver.port).run(cancel())
    assert way.post()[0].result == "delivered"
    assert len({request.client_port for request in receiver.requests}) == 2


@every_way
def test_nothing_goes_to_a_server_that_cannot_be_trusted(way, make_receiver, tls_receiver):
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert(NAME).configure_cert(stranger)
    for words, receiver in [
        ("not trusted (unable to get local issuer", make_receiver(tls=stranger)),
        ("mismatch", tls_receiver("other.test")),
        ("mismatch", tls_receiver("127.0.0.1")),
    ]:
        outcome, _ = way.aim(receiver.port, "https").post()
        assert (fate(outcome), receiver.requests) == (("down", False), [])
        assert words in outcome.detail


@every_way
def test_a_client_certificate_is_shown_and_nothing_arrives_without_it(way, tls_receiver, authority, tmp_path):
    receiver, certificate = tls_receiver(NAME, mutual=True), tmp_path / "client.pem"
    authority.issue_cert("agent@example.com").private_key_and_cert_chain_pem.write_to_path(certificate)
    outcome, _ = way.aim(receiver.port, "https").post()
    # With TLS 1.3 the refusal comes after the request has left, and a reset may overtake it.
    assert fate(outcome) == ("error", True) or "wants a client certificate" in outcome.detail
    assert receiver.requests == []
    assert way.aim(receiver.port, "https", certificate=certificate).post()[0].result == "delivered"


@our_ways
@both_schemes
def test_the_address_rule_holds_at_each_connection(way, receiver, scheme, addresses):
    receiver.default = Reply(headers={"Connection": "close"})
    tenant = {"tenant": "acme", "allow_networks": (ip_network("127.0.0.1"),)}
    way.aim(receiver.port, scheme, **tenant)
    addresses[:] = ["127.0.0.2", "127.0.0.1"]
    assert way.post()[0].result == "delivered"
    assert way.run(way.caller.client.check(way.endpoint))[0] is True
    addresses[:] = ["127.0.0.2"]
    assert way.post()[0].detail.endswith("it has no public address")
    if way.name in PROXIES:
        asked = [each[0].removeprefix("CONNECT ").partition(":")[0] for each in way.proxy.asked]
        assert asked == ["127.0.0.1"] * 2

    assert way.aim(receiver.port, scheme, host="127.0.0.2", **tenant).post()[0].result == "down"
    assert way.name not in PROXIES or way.proxy.asked == []
    [request] = receiver.requests
    assert (request.path[:5], request.headers["host"]) == ("/hook", f"{NAME}:{receiver.port}")
