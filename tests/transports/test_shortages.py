"""When this machine runs short, no receiver is blamed."""

import contextlib
import errno
import gc
import os
import socket
import threading
from ipaddress import ip_network

import psutil
import pytest

from tests.support.entries import endpoint_at
from tests.support.receiver import Reply
from tests.support.waiting import eventually
from tests.transports.proxies import http_proxy, socks_proxy
from webhookd.errors import ShortageError

resource = pytest.importorskip("resource")

TENANT = {"tenant": "acme", "allow_networks": (ip_network("127.0.0.1"),)}


@contextlib.contextmanager
def file_limit(most):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@contextlib.contextmanager
def no_files_left():
    gc.collect()  # so that it frees none later
    with file_limit(psutil.Process().num_fds() + 50), contextlib.ExitStack() as files:
        with contextlib.suppress(OSError):
            while True:
                files.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield


def post_with_no_files_left(caller, endpoint, **keys):
    async def post():
        with no_files_left():  # only now, since the event loop opens files of its own as it starts
            return await caller.attempt(endpoint, **keys)

    return caller.run(post())


@pytest.mark.parametrize("case", ["address", "name", "tenant", "ca file", "http proxy", "socks", "token"])
def test_with_no_file_left_the_attempt_raises_and_works_afterwards(
    caller, receiver, tls_receiver, make_receiver, ca_file, case
):
    secure, tokens = tls_receiver(), make_receiver(Reply(200, {"access_token": "abc"}))
    named = receiver.url.replace("127.0.0.1", "localhost")
    with http_proxy(receiver.port) as http, socks_proxy(receiver.port) as socks:
        endpoint = {
            "address": endpoint_at(receiver.url),
            "name": endpoint_at(named),
            "tenant": endpoint_at(named, **TENANT),
            "ca file": endpoint_at(secure.url, tls={"ca_file": ca_file}),
            "http proxy": endpoint_at(receiver.url, proxy=http.url),
            "socks": endpoint_at(receiver.url, proxy=socks.url),
            "token": endpoint_at(
                receiver.url, oauth2={"token_url": tokens.url, "client_id": "me", "client_secret": "secret"}
            ),
        }[case]
        with pytest.raises(ShortageError, match="too many open files"):
            post_with_no_files_left(caller, endpoint)
        assert receiver.requests == secure.requests == []
        assert caller.post(endpoint)[0].result == "delivered"


@pytest.mark.parametrize("keys", [{}, TENANT], ids=["own", "tenant"])
def test_a_lookup_that_blames_the_name_for_want_of_files_is_not_believed(caller, monkeypatch, keys):
    def look_up(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")  # as some C libraries do

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with pytest.raises(ShortageError):
        post_with_no_files_left(caller, endpoint_at("http://hooks.test/", **keys))
    assert caller.post("http://hooks.test/", **keys)[0].result == "down"


@pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")
def test_apprise_with_no_file_left_raises(caller, receiver):
    endpoint = endpoint_at(f"json://127.0.0.1:{receiver.port}/", format="apprise", timeout=60)
    message = b'{"title": "", "body": "b", "type": "info"}'
    receiver.default = Reply(headers={"Connection": "close"})
    before = psutil.Process().num_fds()
    assert caller.post(endpoint, body=message)[0].result == "delivered"
    eventually(lambda: psutil.Process().num_fds() <= before)
    with pytest.raises(ShortageError):
        post_with_no_files_left(caller, endpoint, body=message)


def test_idle_connections_are_given_up_for_a_new_one(caller, receiver, make_receiver):
    for _ in range(8):
        caller.post(make_receiver().url)
    outcome, _ = post_with_no_files_left(caller, endpoint_at(receiver.url, timeout=60))
    assert outcome.result == "delivered"


def test_idle_connections_take_at_most_a_quarter_of_the_file_limit(caller, receiver, named_loopback):
    limit = psutil.Process().num_fds() * 4 + 64
    with file_limit(limit):
        for n in range(limit // 4 + 9):
            assert caller.post(f"http://host{n}.test:{receiver.port}/")[0].result == "delivered"
    ours = [each for each in psutil.Process().net_connections() if each.raddr[1:] == (receiver.port,)]
    assert 0 < len(ours) <= min(limit // 4, 256) + 1  # The last to be closed may still be closing.


def fail_to_connect(monkeypatch, errors, kinds=(socket.SOCK_STREAM,)):
    """`errors` has an errno for each address."""
    connect = socket.socket.connect

    def failing(sock, address):
        if sock.type in kinds and (number := errors.get(address[0])):
            raise OSError(number, os.strerror(number))
        return connect(sock, address)

    def look_up(host, port, **_):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in errors]

    monkeypatch.setattr(socket.socket, "connect", failing)
    monkeypatch.setattr(socket, "getaddrinfo", look_up)


@pytest.mark.parametrize("number", [errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM])
@pytest.mark.parametrize("others", [{}, {"127.0.0.2": errno.ENETUNREACH}], ids=["alone", "among others"])
def test_no_port_or_memory_left_raises(caller, monkeypatch, number, others):
    fail_to_connect(monkeypatch, others | {"127.0.0.1": number})
    with pytest.raises(ShortageError):
        caller.post("http://hooks.test/")


def test_an_address_that_this_machine_has_no_way_to_is_no_shortage(caller, monkeypatch):
    """It is the same error as for want of ports, as when a container without IPv6 dials ::1."""
    fail_to_connect(monkeypatch, {"127.0.0.1": errno.EADDRNOTAVAIL}, (socket.SOCK_STREAM, socket.SOCK_DGRAM))
    assert caller.post("http://hooks.test/")[0].result == "down"


@pytest.mark.parametrize(
    "keys", [{"url": "http://localhost/"}, {"url": "json://localhost/", "format": "apprise"}]
)
def test_no_thread_left_raises(caller, monkeypatch, keys):
    def start(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch, pytest.raises(ShortageError):
        patch.setattr(threading.Thread, "start", start)
        caller.post(endpoint_at(**keys))
