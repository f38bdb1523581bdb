"""Choosing a proxy, and getting through it."""

import asyncio
import gc
import socket

import pytest

from tests.support.receiver import Raw
from tests.transports.proxies import http_proxy, socks_proxy

NAME = "hooks.corp.test"

pytestmark = pytest.mark.usefixtures("named_loopback")


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        (NAME, "*.corp.test", True),
        (NAME, ".CORP.test", True),
        (NAME, "corp.test.", True),
        (NAME + ".", "corp.test", True),
        (NAME, f"{NAME}:443", True),
        (NAME, "*.corp.test:443", True),
        (NAME, "localhost,*", True),
        (NAME, "a.test, corp.test ,", True),
        (NAME, "a.test corp.test", True),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("192.0.2.7", "192.0.2.7:443", True),
        ("2001:db8::1", "2001:DB8::/32", True),
        ("2001:db8::1", "[2001:db8::1]", True),
        ("2001:db8::1", "[2001:db8::1]:443", True),
        ("app.localhost", "", True),
        ("127.1.2.3", "", True),
        ("::1", "", True),
        (NAME, "", False),
        (NAME, ",.", False),
        (NAME, f"{NAME}:8443", False),
        (NAME, "orp.test,*.other.test,hooks", False),
        ("192.0.2.7", "198.51.100.0/24,192.0.2.70", False),
    ],
)
def test_no_proxy_as_people_write_it(host, no_proxy, direct):
    from webhookd.transports.routes import goes_direct

    assert goes_direct(host, 443, no_proxy) is direct


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("other.test", 1), ("*.corp.test", 0), ("localhost,*", 0)])
def test_the_proxy_and_ca_variables_are_read_from_dotenv(
    caller, endpoint, tls_receiver, ca_file, no_proxy, tunnels
):
    receiver = tls_receiver(NAME)
    with http_proxy(receiver.port) as proxy:
        variables = {"HTTPS_PROXY": proxy.url, "NO_PROXY": no_proxy, "SSL_CERT_FILE": str(ca_file)}
        outcome, _ = caller.post(endpoint(url=f"https://{NAME}:{receiver.port}/", env=variables))
    assert (outcome.result, len(proxy.asked)) == ("delivered", tunnels)


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_each_ca_variable_is_used_and_named_when_its_file_is_missing(caller, tls_receiver, ca_file, name):
    receiver = tls_receiver()
    assert caller.post(receiver.url, network={name: str(ca_file)})[0].result == "delivered"
    ca_file.unlink()
    outcome, _ = caller.post(receiver.url, network={name: str(ca_file)})
    assert outcome.result == "down"
    assert f"{name} ({ca_file}): No such file" in outcome.detail


@pytest.mark.parametrize("start", [http_proxy, socks_proxy])
def test_a_proxy_that_stalls_after_it_agreed_keeps_no_socket(caller, ca_file, skip_time, start):
    gc.disable()  # which would close a forgotten socket at last
    try:
        with start() as proxy:
            proxy.on_stall = lambda: skip_time(600)
            outcome, _ = caller.post(
                f"https://{NAME}/", proxy=proxy.url, timeout=600, tls={"ca_file": ca_file}
            )
            assert caller.run(asyncio.to_thread(proxy.hung_up.acquire, timeout=30))
    finally:
        gc.enable()
    assert (outcome.result, outcome.uncertain) == ("down", False)
    assert "through the proxy: no connection within" in outcome.detail


def test_an_ipv6_address_has_its_brackets_in_a_tunnel(caller, tls_receiver, ca_file):
    with http_proxy(tls_receiver("::1").port) as proxy:
        outcome, _ = caller.post("https://[::1]:8443/", proxy=proxy.url, tls={"ca_file": ca_file})
    assert outcome.result == "delivered"
    assert [lines[:2] for lines in proxy.asked] == [["CONNECT [::1]:8443 HTTP/1.1", "Host: [::1]:8443"]]


def test_a_plain_request_is_handed_to_the_proxy_and_a_sloppy_answer_is_forgiven(caller, receiver):
    receiver.script(Raw(lambda connection: connection.sendall(b"HTTP/1.1 200 OK\r\nX-A : a\r\n\r\n")))
    with http_proxy(receiver.port) as proxy:
        outcome, _ = caller.post("http://[::1]:81/a?b", proxy=proxy.url.replace("//", "//me:p%40ss@"))
    assert outcome.result == "delivered"
    assert proxy.asked[0][0] == "POST http://[::1]:81/a?b HTTP/1.1"
    assert "Proxy-Authorization: Basic bWU6cEBzcw==" in proxy.asked[0]


def test_a_tunnel_inside_tls_to_the_proxy_is_kept_and_hides_the_password(
    caller, tls_receiver, server_tls, ca_file
):
    receiver = tls_receiver(NAME)
    with http_proxy(receiver.port, tls=server_tls()) as proxy:
        keys = {"proxy": proxy.url.replace("//", "//me:pass@"), "network": {"SSL_CERT_FILE": str(ca_file)}}
        for body in (b"{}", b"x" * 1_000_000):
            assert caller.post(f"https://{NAME}/", body=body, **keys)[0].result == "delivered"
    assert len(proxy.asked) == 1
    assert not any("proxy-authorization" in request.headers for request in receiver.requests)


@pytest.mark.parametrize(
    ("says", "words"),
    [
        (b"HTTP/1.1 407 Who\r\nContent-Length: 99\r\n\r\n", "check the proxy's user and password"),
        (b"HTTP/1.1 403 No\r\n\r\n", "403 Forbidden"),
        (b"SSH-2.0-OpenSSH\r\n", "does not speak HTTP"),
    ],
)
def test_a_refused_tunnel_means_down(caller, ca_file, says, words):
    with http_proxy(says=says) as proxy:
        outcome, answer = caller.post(f"https://{NAME}/", proxy=proxy.url, tls={"ca_file": ca_file})
    assert (outcome.result, outcome.uncertain, answer) == ("down", False, None)
    assert words in outcome.detail


@pytest.mark.parametrize("host", [NAME, "192.0.2.7", "2001:db8::1"])
@pytest.mark.parametrize("secure", [False, True])
def test_socks_carries_a_request_and_resolves_the_name(caller, receiver, tls_receiver, ca_file, host, secure):
    target = tls_receiver(host) if secure else receiver
    url = f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:8443/hook"
    with socks_proxy(target.port, login=(b"me", b"p@ss")) as proxy:
        network = {"ALL_PROXY": proxy.url.replace("//", "//me:p%40ss@")}
        outcome, _ = caller.post(url, network=network, tls={"ca_file": ca_file})
    assert (outcome.result, proxy.asked, target.requests[0].path) == ("delivered", [(host, 8443)], "/hook")


@pytest.mark.parametrize(
    ("options", "login", "words"),
    [
        ({"login": (b"me", b"right")}, "me:wrong@", "user and password"),
        ({"login": (b"me", b"right")}, "", "user and password"),
        ({"reply": 4}, "", "host unreachable"),
        ({"reply": 99}, "", "does not speak SOCKS 5"),
    ],
)
def test_a_socks_refusal_is_named(caller, options, login, words):
    with socks_proxy(**options) as proxy:
        outcome, _ = caller.post(f"http://{NAME}/", proxy=proxy.url.replace("//", "//" + login))
    assert outcome.result == "down"
    assert words in outcome.detail


@pytest.mark.parametrize("value", ["ftp://me:hidden@proxy.test", "http://", "http://me:hidden@proxy.test:x"])
def test_a_variable_that_names_no_proxy_is_named_and_not_quoted(caller, value):
    outcome, _ = caller.post(f"http://{NAME}/", network={"HTTP_PROXY": value})
    assert outcome.result == "down"
    assert outcome.detail.startswith("HTTP_PROXY is not a URL")
    assert "hidden" not in outcome.detail


@pytest.mark.parametrize("host", ["ตัวอย่าง.test", "उदाहरण.test", "straße.test"])
def test_a_host_name_in_any_script_is_sent_as_punycode(caller, endpoint, receiver, monkeypatch, host):
    asked, resolve = [], socket.getaddrinfo

    def look_up(name, *rest, **keys):
        asked.append(name)
        return resolve("127.0.0.1", *rest, **keys)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert caller.post(endpoint(url=f"http://{host}:{receiver.port}/"))[0].result == "delivered"
    wanted = f"xn--{host.removesuffix('.test').encode('punycode').decode()}.test"
    assert (asked, receiver.requests[0].headers["host"]) == ([wanted], f"{wanted}:{receiver.port}")
