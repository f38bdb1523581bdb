"""Whatever URL a tenant may save, the sender reads the same host in it. Nothing here connects."""

import socket
from urllib.parse import urlsplit

import httpx
import idna
from hypothesis import given
from hypothesis import strategies as st

from tests.support.entries import endpoint_at
from tests.support.events import event, request_for
from webhookd.config.model import Tenants
from webhookd.config.urls import show_url
from webhookd.transports.address_rule import is_allowed, url_problem
from webhookd.transports.routes import route_to

URLS = [
    *(
        "https://example.com/hook?a=1#b",
        "https://me:pw@hooks.example.com:8443/",
        "https://b\u00fccher.example",
    ),
    *("https://11.0.0.1/", "https://127.0.0.1/", "https://0x7f.1/", "https://localhost/"),
    *("https://[2003::1]:443/", "https://[::ffff:11.0.0.1]/", "https://[::1]/"),
]
SCRAPS = [
    *"@:/?#\\[].%;&=-_01x \t\n\0",
    *("%2f", "%40", "%25", "%00", "{{", "}}", "${A}", "//", "127.0.0.1", "localhost", "0x", "xn--", ""),
    # Letters that some parsers fold into ASCII, or into a URL's own punctuation.
    *"\u3002\uff0e\uff61\uff0f\uff20\uff1a\uff11\u2100\u212a\u017f\u0130\u00df\u03c2\u00ad\u200d\u0661\ud800",
]


def damaged(chance):
    url = chance.choice(URLS)
    for _ in range(chance.randint(0, 3)):
        at = chance.randrange(len(url) + 1)
        url = url[:at] + chance.choice(SCRAPS) + url[at + chance.randint(0, 2) :]
    return url


def read_as_addresses(host):
    """What the system's resolver makes of a host without asking DNS."""
    try:
        return [info[-1][0] for info in socket.getaddrinfo(host, 1, flags=socket.AI_NUMERICHOST)]
    except socket.gaierror:
        return []


@given(st.randoms(use_true_random=True))
def test_a_url_that_is_accepted_leads_to_the_host_that_it_shows(chance):
    urls = [damaged(chance) for _ in range(60)] + URLS[:1]
    accepted = [url for url in urls if url_problem(url, Tenants()) is None]
    assert accepted
    for url in accepted:
        endpoint = endpoint_at(url, "ep", format="standard", tenant="acme", allow_networks=())
        request = request_for(endpoint, event())
        sent = httpx.URL(request.url)
        route, parts = route_to(sent, endpoint), urlsplit(url)
        host = parts.hostname if parts.hostname.isascii() else idna.encode(parts.hostname).decode()
        assert (route.host.lower(), route.port, bool(route.tls)) == (host, parts.port or 443, True), url
        assert urlsplit(show_url(url)).hostname == parts.hostname, url
        addresses = read_as_addresses(route.host) + read_as_addresses(route.host.rstrip("."))
        assert all(is_allowed(address, ()) for address in addresses), url
        lines = [f"POST {sent.raw_path.decode()} HTTP/1.1", f"Host: {sent.netloc.decode()}"]
        head = "\r\n".join([*lines, *map(": ".join, request.headers)])
        first, *headers = head.encode().decode("ascii").split("\r\n")
        assert (len(first.split()), first[:6], len(headers)) == (3, "POST /", len(request.headers) + 1), url
