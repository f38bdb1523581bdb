"""The address rule on real sockets. Here 127.0.0.1 is allowed, and 127.0.0.2 stands for a private address."""

import asyncio
import select
import socket
import threading
from dataclasses import replace
from ipaddress import ip_network

import pytest

from tests.support.entries import endpoint_at
from tests.support.receiver import Reply
from tests.support.servers import tinyproxy
from tests.transports.proxies import http_proxy, socks_proxy
from webhookd.transports import faults
from webhookd.transports.address_rule import is_address

NAME = "hooks.acme.test"
ALLOWED, PRIVATE = "127.0.0.1", "127.0.0.2"


class Dns(dict):
    """Stands in for DNS. A name's value is its addresses, or a function that is called for them."""

    def __init__(self):
        self.asked = []
        self._real = socket.getaddrinfo

    def getaddrinfo(self, host, port, *rest, **keys):
        addresses = [host]
        if not is_address(host):
            self.asked.append(host)
            if host not in self:
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
            addresses = self[host]() if callable(self[host]) else self[host]
        return [info for address in addresses for info in self._real(address, port, *rest, **keys)]


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    dns = Dns()
    monkeypatch.setattr(socket, "getaddrinfo", dns.getaddrinfo)
    return dns


@pytest.fixture
def private_port(receiver):
    """The receiver's port, which also listens at the private address. A connection there fails the test."""
    with socket.create_server((PRIVATE, receiver.port)) as listener:
        yield receiver.port
        assert not select.select([listener], [], [], 0)[0], "the private address was dialled"


def tenants(url, *networks, tenant="acme", **keys):
    allowed = tuple(map(ip_network, networks or [ALLOWED]))
    return endpoint_at(url, "ep", tenant=tenant, allow_networks=allowed, **keys)


def test_a_private_address_is_never_dialled_however_it_is_written(caller, dns, private_port):
    dns.update({NAME: [PRIVATE], "mapped.test": [f"::ffff:{PRIVATE}"], "localhost": [PRIVATE]})
    dns.update(dict.fromkeys(["2130706434", "127.2", "0x7f.0.0.2"], (PRIVATE,)))
    for host in (PRIVATE, f"[::ffff:{PRIVATE}]", *dns):
        where = f"{host}:{private_port}"
        outcome, _ = caller.post(tenants(f"http://{where}/"))
        assert outcome.result == "down"
        assert outcome.detail == f"cannot connect to {where}: it has no public address"
        assert caller.run(caller.client.check(tenants(f"http://{where}/"))) == (False, outcome.detail)


def test_a_private_name_cannot_be_told_from_one_that_does_not_exist(caller, dns, private_port):
    endpoint = tenants(f"http://{NAME}:{private_port}/")
    unknown = caller.post(endpoint)
    dns[NAME] = [PRIVATE]
    assert caller.post(endpoint) == unknown


def test_only_the_allowed_ones_of_a_names_addresses_are_dialled(caller, dns, private_port):
    dns[NAME] = [PRIVATE, ALLOWED]
    assert caller.post(tenants(f"http://{NAME}:{private_port}/"))[0].result == "delivered"


def test_a_name_that_changes_its_address_is_judged_at_each_connection(caller, dns, receiver, private_port):
    dns[NAME] = iter([[ALLOWED], [PRIVATE]]).__next__
    receiver.default = Reply(headers={"Connection": "close"})
    endpoint = tenants(f"http://{NAME}:{private_port}/")
    assert [caller.post(endpoint)[0].result for _ in range(2)] == ["delivered", "down"]
    assert dns.asked == [NAME, NAME]


def test_a_kept_connection_serves_only_those_who_may_reach_its_address(caller, dns, receiver):
    dns[NAME] = [ALLOWED]
    url = f"http://{NAME}:{receiver.port}/"
    assert caller.post(url)[0].result == "delivered"
    assert caller.post(tenants(url))[0].result == "delivered"
    assert caller.post(replace(tenants(url), allow_networks=()))[0].result == "down"
    assert len({request.client_port for request in receiver.requests}) == len(receiver.requests) == 2


def test_a_stored_http_url_stops_when_the_settings_no_longer_allow_it(caller, receiver):
    outcome, _ = caller.post(tenants(receiver.url, allow_http=False))
    assert (outcome.result, outcome.detail) == ("down", "only a URL that begins with https:// is allowed")
    assert not receiver.requests


def asked_for(proxy):
    return [each[0].split()[1] if isinstance(each, list) else "{}:{}".format(*each) for each in proxy.asked]


@pytest.mark.parametrize("make_proxy", [http_proxy, socks_proxy])
@pytest.mark.parametrize("scheme", ["https", "http"])
def test_a_proxy_is_given_the_judged_address_and_the_receiver_its_name(
    caller, dns, make_receiver, server_tls, ca_file, make_proxy, scheme
):
    tls, greeted = server_tls(NAME), []
    tls.sni_callback = lambda _, name, __: greeted.append(name)
    receiver = make_receiver(Reply(headers={"Connection": "close"}), tls=tls if scheme == "https" else None)
    dns[NAME] = iter([[PRIVATE, ALLOWED], [PRIVATE]]).__next__
    with make_proxy(receiver.port) as proxy:
        network = {"ALL_PROXY": proxy.url, "SSL_CERT_FILE": str(ca_file)}
        endpoint = tenants(f"{scheme}://{NAME}:{receiver.port}/hook", network=network)
        assert [caller.post(endpoint)[0].result for _ in range(2)] == ["delivered", "down"]
    assert asked_for(proxy) == [f"{ALLOWED}:{receiver.port}"]
    assert [(each.path, each.headers["host"]) for each in receiver.requests] == [
        ("/hook", f"{NAME}:{receiver.port}")
    ]
    assert greeted == ([NAME] if scheme == "https" else [])


@pytest.mark.slow
@pytest.mark.parametrize("secure", [True, False])
def test_a_real_proxy_carries_a_tenants_request(
    caller, dns, make_receiver, server_tls, ca_file, tmp_path, secure
):
    receiver = make_receiver(tls=server_tls(NAME) if secure else None)
    dns[NAME] = [ALLOWED]
    with tinyproxy(tmp_path) as proxy:
        network = {"ALL_PROXY": proxy.origin, "SSL_CERT_FILE": str(ca_file)}
        outcome, _ = caller.post(tenants(receiver.url.replace(ALLOWED, NAME), network=network))
        assert outcome.result == "delivered"
        proxy.wait_for(f"CONNECT {ALLOWED}:{receiver.port}")


def test_a_proxy_that_refuses_is_asked_for_a_few_of_the_names_addresses(caller, dns):
    dns[NAME] = [*(f"127.0.1.{n}" for n in range(1, 200)), "::1"]
    with http_proxy(says=b"HTTP/1.1 503 No route\r\n\r\n") as proxy:
        caller.post(tenants(f"https://{NAME}/", "127.0.1.0/24", "::1", network={"ALL_PROXY": proxy.url}))
    assert asked_for(proxy) == ["127.0.1.1:443", "127.0.1.2:443", "127.0.1.3:443", "[::1]:443"]


def test_trouble_on_the_senders_side_is_told_to_the_log_and_not_to_the_tenant(
    caller, dns, server_tls, ca_file, tmp_path, caplog
):
    faults._warn_once.cache_clear()
    dns[NAME] = [ALLOWED]
    with (
        http_proxy(says=b"HTTP/1.1 407 Who?\r\n\r\n") as wants_login,
        http_proxy(tls=server_tls("other.test")) as misnamed,
        socks_proxy(reply=2) as forbids,
    ):
        troubles = [
            ({"ALL_PROXY": wants_login.url}, "check the proxy's user and password"),
            ({"ALL_PROXY": misnamed.url, "SSL_CERT_FILE": str(ca_file)}, "certificate is not trusted"),
            ({"ALL_PROXY": forbids.url}, "not allowed"),
            ({"ALL_PROXY": "http://proxy.corp.test"}, "not found in DNS"),
            ({"ALL_PROXY": "ftp://proxy.corp.test"}, "ALL_PROXY is not a URL"),
            ({"SSL_CERT_FILE": str(tmp_path / "gone.pem")}, "gone.pem"),
        ]
        for network, cause in troubles:
            caplog.clear()
            details = {caller.post(tenants(f"https://{NAME}/", network=network))[0].detail for _ in range(2)}
            assert details <= {f"cannot connect to {NAME}", "the sender cannot make requests just now"}
            assert [cause in message for message in caplog.messages] == [True]


def test_a_tenant_learns_what_is_wrong_on_its_side_without_advice_about_the_config(
    caller, receiver, tls_receiver, ca_file
):
    def detail(url, **keys):
        return caller.post(tenants(url, **keys))[0].detail.partition(": ")[2]

    assert detail(tls_receiver().url) == (
        "its certificate is not trusted (unable to get local issuer certificate)"
    )
    assert "tls." not in detail(tls_receiver(mutual=True).url, network={"SSL_CERT_FILE": str(ca_file)})
    assert detail(receiver.url.replace("http", "https")) == "it does not speak TLS"
    with socket.socket() as not_listening:
        not_listening.bind((ALLOWED, 0))
        assert detail(f"https://{ALLOWED}:{not_listening.getsockname()[1]}/") == "connection refused"


@pytest.mark.parametrize(("slow_tenants", "other"), [(1, "globex"), (70, None)])
def test_lookups_that_hang_leave_threads_for_other_tenants_and_for_the_config(
    caller, dns, receiver, slow_tenants, other
):
    released = threading.Event()
    slow = [tenants(f"http://slow{n}.test/", tenant=f"t{n % slow_tenants}", timeout=60) for n in range(300)]
    dns.update({f"slow{n}.test": lambda: released.wait(60) and [] for n in range(300)}, **{NAME: [ALLOWED]})
    url = f"http://{NAME}:{receiver.port}/"

    async def story():
        hanging = asyncio.gather(*(caller.attempt(endpoint) for endpoint in slow))
        await asyncio.sleep(0)
        try:
            outcome, _ = await caller.attempt(
                tenants(url, tenant=other) if other else endpoint_at(url, "own")
            )
        finally:
            released.set()
        return outcome.result, {outcome.detail.partition(": ")[2] for outcome, _ in await hanging}

    assert caller.run(story()) == ("delivered", {"it has no public address"})
