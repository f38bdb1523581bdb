"""What is written, how long it may take, and which connections are kept."""

import asyncio
import gc
import random
import socket
import threading
import tomllib
import tracemalloc
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.entries import endpoint_at
from tests.support.receiver import HANG, Reply
from webhookd.transports import network


def ports(receiver):
    return [request.client_port for request in receiver.requests]


def test_each_request_has_its_own_method_path_and_query_on_one_connection(caller, receiver):
    endpoint = endpoint_at(receiver.url)
    wanted = [("PUT", "/a/1?x=%2F"), ("GET", "/a/2"), ("POST", "/a/1?x=%2F")]
    for method, path in wanted:
        caller.run(caller.attempt(endpoint, url=receiver.origin + path, method=method))
    assert [(request.method, request.path) for request in receiver.requests] == wanted
    assert {request.headers["host"] for request in receiver.requests} == {f"127.0.0.1:{receiver.port}"}
    assert len(set(ports(receiver))) == 1


def test_a_short_timeout_holds_on_a_connection_that_a_long_one_used(caller, receiver):
    receiver.script(200, HANG)
    caller.post(receiver.url, timeout=600)
    outcome, _ = caller.post(receiver.url, timeout=0.1)
    assert (outcome.result, outcome.uncertain, outcome.detail[:9]) == ("error", True, "timed out")
    assert len(receiver.wait_for(2)) == 2
    assert len(set(ports(receiver))) == 1


def test_the_deadline_of_an_earlier_request_does_not_end_a_later_one(caller, receiver, skip_time):
    receiver.script(200, lambda request: skip_time(61) or Reply(after=0.1))
    caller.post(receiver.url, timeout=60)
    assert caller.post(receiver.url, timeout=600)[0].result == "delivered"
    assert len(ports(receiver)) == 2


def test_a_cancelled_attempt_closes_its_connection(caller, receiver):
    async def cancel():
        attempt = asyncio.create_task(caller.attempt(endpoint_at(receiver.url)))
        await asyncio.to_thread(receiver.wait_for, 1)
        attempt.cancel()
        await asyncio.wait([attempt])

    receiver.script(HANG)
    caller.run(cancel())
    assert caller.post(receiver.url)[0].result == "delivered"
    assert len(set(ports(receiver))) == 2


@pytest.mark.parametrize("secure", [False, True])
def test_a_large_body_arrives_whole_and_is_not_copied(caller, server_tls, ca_file, secure):
    body = random.Random(1).randbytes(16 * 1024**2)
    arrived, context = bytearray(len(body) + 1024), server_tls()

    def serve():
        connection = server.accept()[0]
        with context.wrap_socket(connection, server_side=True) if secure else connection as connection:
            done = 0
            while not arrived.endswith(body[-64:], 0, done):
                done += connection.recv_into(memoryview(arrived)[done:])
            connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        url = f"{'https' if secure else 'http'}://127.0.0.1:{server.getsockname()[1]}/"
        tracemalloc.start()
        try:
            outcome, _ = caller.post(url, body=body, timeout=60, tls={"ca_file": ca_file})
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert outcome.result == "delivered"
    assert arrived.startswith(body, arrived.index(b"\r\n\r\n") + 4)
    assert peak < len(body) / 4


def test_idle_connections_are_limited_in_number_and_in_age(caller, make_receiver, monkeypatch):
    monkeypatch.setattr(network, "_MOST_IDLE", 2)
    first, second, third = receivers = [make_receiver() for _ in range(3)]
    for receiver in (first, second, third, third, second, first):
        caller.post(receiver.url)
    assert [len(set(ports(receiver))) for receiver in receivers] == [2, 1, 1]

    with monkeypatch.context() as later:
        later.setattr(network, "_IDLE_SECONDS", 0)
        caller.client.close_stale()
    caller.post(second.url)
    assert len(set(ports(second))) == 2


@pytest.mark.parametrize(
    ("name", "untried"), [("httpx", "1.0.dev3"), ("httpcore", "1.1"), ("uvicorn", "1.0")]
)
def test_libraries_whose_insides_we_use_have_an_upper_bound(name, untried):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    [needed] = [each for each in map(Requirement, project["dependencies"]) if each.name == name]
    assert not needed.specifier.contains(untried, prereleases=True)


def test_endpoints_share_certificates_and_connections_and_cost_little(caller, tls_receiver, ca_file):
    receiver, network = tls_receiver(), {"SSL_CERT_FILE": str(ca_file)}
    first, *others = [endpoint_at(f"{receiver.url}/{n}", f"e{n}", network=network) for n in range(201)]
    caller.post(first)
    tracemalloc.start()
    try:
        assert {caller.post(endpoint)[0].result for endpoint in others} == {"delivered"}
        assert len(set(ports(receiver))) == 1
        receiver.requests.clear()
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 4000 * len(others)
    finally:
        tracemalloc.stop()
