import asyncio
import socket
import ssl

import pytest
import trustme
import uvloop

from tests.support.entries import endpoint_at
from webhookd.formats.request import Request
from webhookd.transports.client import Client


class Caller:
    """One Client on one event loop, called from a plain test."""

    def __init__(self, runner, transport=None):
        self.run = runner.run
        self.client = Client(transport)

    def attempt(self, endpoint, *, body=b"{}", url=None, method="POST", now=0, **history):
        request = Request(url or endpoint.url, [("Content-Length", str(len(body)))], body, method)
        return self.client.attempt(endpoint, request, now=now, **history)

    def post(self, endpoint, *, body=b"{}", **keys):
        """`endpoint` is an Endpoint, or a URL to make one of with these keys."""
        if isinstance(endpoint, str):
            endpoint = endpoint_at(endpoint, **keys)
        return self.run(self.attempt(endpoint, body=body))


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def caller(request):
    with asyncio.Runner(loop_factory=request.param) as runner:
        caller = Caller(runner)
        yield caller
        runner.run(caller.client.__aexit__())


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


@pytest.fixture
def server_tls(authority):
    def server_tls(name="127.0.0.1", *, mutual=False):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        if mutual:
            authority.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    return server_tls


@pytest.fixture
def tls_receiver(make_receiver, server_tls):
    return lambda *name, **options: make_receiver(tls=server_tls(*name, **options))


@pytest.fixture
def named_loopback(monkeypatch):
    """Make every name resolve to loopback in this process, so that no test asks a real DNS server."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **keys: resolve("127.0.0.1", *rest, **keys)
    )
