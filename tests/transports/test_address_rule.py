"""The address rule as a pure function. Nothing here connects or looks a name up."""

from ipaddress import ip_network

import pytest

from webhookd.config.model import Tenants
from webhookd.transports.address_rule import is_allowed, url_problem

# Each block that IANA's special-purpose registries do not call globally reachable, and multicast.
SPECIAL = """
    0.0.0.0/8 0.0.0.0/32 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.0.0.0/29 192.0.0.8/32 192.0.0.170/31 192.0.2.0/24 192.88.99.0/24 192.88.99.2/32 192.168.0.0/16
    198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/4 240.0.0.0/4 255.255.255.255/32
    ::/128 ::1/128 64:ff9b:1::/48 100::/64 100:0:0:1::/64 2001::/23 2001::/32 2001:2::/48 2001:10::/28
    2001:db8::/32 2002::/16 3fff::/20 5f00::/16 fc00::/7 fe80::/10 fec0::/10 ff00::/8
""".split()  # noqa: SIM905
# The addresses just outside those blocks.
PUBLIC = """
    1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255
    169.255.0.0 172.15.255.255 172.32.0.0 191.255.255.255 192.0.1.0 192.0.1.255 192.0.3.0 192.88.98.255
    192.88.100.0 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 198.51.99.255 198.51.101.0
    203.0.112.255 203.0.114.0 223.255.255.255
    2000:: 2001:200:: 2001:db7:ffff:: 2001:db9:: 2003:: 3fff:1000::
""".split()  # noqa: SIM905


def spellings(address):
    """An address, and for IPv4 the IPv6 addresses that lead to it."""
    return [address] if ":" in address else [address, f"::ffff:{address}", f"64:ff9b::{address}"]


def url_of(address):
    return f"https://[{address}]/hook" if ":" in address else f"https://{address}/hook"


def allowing(*networks, http=False):
    return Tenants(allow_networks=tuple(map(ip_network, networks)), allow_http=http)


def test_the_start_middle_and_end_of_each_special_block_are_refused():
    for block in map(ip_network, [*SPECIAL, "168.63.129.16/32"]):
        for address in (block[0], block[block.num_addresses // 2], block[-1]):
            for spelled in spellings(str(address)):
                assert not is_allowed(spelled, ()), spelled
                assert "public address" in url_problem(url_of(spelled), Tenants()), spelled


def test_the_addresses_beside_the_special_blocks_are_allowed():
    for spelled in (each for address in PUBLIC for each in spellings(address)):
        assert is_allowed(spelled, ()), spelled
        assert url_problem(url_of(spelled), Tenants()) is None, spelled


def test_tunnels_and_zones_are_refused_whatever_address_they_carry():
    compatible, translated = ["::127.0.0.1", "::11.0.0.1"], ["::ffff:0:7f00:1", "64:ff9b:1::b00:1"]
    six_to_four, teredo = ["2002:7f00:1::", "2002:b00:1::"], ["2001:0:b00:1::80ff:fffe"]
    zoned = ["fe80::1%eth0", "2003::1%1", "::ffff:127.0.0.1%1"]
    assert not [a for a in (*compatible, *translated, *six_to_four, *teredo, *zoned) if is_allowed(a, ())]


def test_an_allowed_network_adds_itself_and_nothing_else():
    networks = allowing("127.0.0.1/32", "10.1.0.0/16", "fd00:1::/32").allow_networks
    inside = ["127.0.0.1", "::ffff:127.0.0.1", "10.1.255.255", "fd00:1::5", "11.0.0.1"]
    # The last is the loopback address of a NAT64 gateway, and not ours.
    outside = ["127.0.0.2", "::1", "0.0.0.0", "10.2.0.0", "fd00:2::5", "::127.0.0.1", "64:ff9b::127.0.0.1"]
    assert [address for address in inside + outside if is_allowed(address, networks)] == inside


def test_no_spelling_of_a_private_host_passes():
    wide = "127.0.0.1".translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)})
    hosts = [
        *("2130706433", "017700000001", "0x7f000001", "0X7F000001", "0", "0x"),
        *("0177.0.0.1", "127.0.0.01", "0x7f.0.0.1", "0x7f.0x0.0x0.0x1", "127.1", "127.0.1", "10.0x10203"),
        *("127.0.0.1.", "127.0.0.1..", "127.1.", "%31%32%37.0.0.1", "127.0.0.1%00.example.com"),
        *(wide, wide.replace("\uff0e", "."), "127\u30020\u30020\u30021", "\u2460\u2461\u2466.0.0.1"),
        *("\u0661\u0662\u0667.0.0.1", "127.0.0.\u00b9", "local\u00adhost", "\uff4cocalhost"),
        *("[::1]", "[0:0:0:0:0:0:0:1]", "[::0.0.0.1]", "[::FFFF:7F00:1]", "::1", "[::1", "[127.0.0.1]"),
        *("[fe80::1%25eth0]", "[2003::1%25eth0]", "[2003::1%eth0]", "[v1.example.com]", "[::1].example.com"),
        *("localhost", "LOCALHOST", "localhost.", "app.localhost", "localhost.localdomain"),
        *("db", "db.", "printer.local", "vault.corp.internal.", "nas.home.arpa"),
        *("example.com@127.0.0.1", "example.com:443@127.0.0.1", "example.com\\@127.0.0.1"),
        *("127.0.0.1\\@example.com", "127.0.0.1#@example.com", "127.0.0.1?@example.com", "a@b@example.com"),
    ]
    urls = [f"https://{host}{rest}" for host in hosts for rest in ("", "/hook", ":8443/hook")]
    assert [url for url in urls if not url_problem(url, Tenants())] == []


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("", "must begin with https://"),
        ("http://example.com/", "must begin with https://"),
        ("file:///etc/hosts", "must begin with https://"),
        ("https://example.com/a b", "write a space as %20"),
        ("https://example.com/\r\nHost: other", "control character"),
        ("https://example.com/\ud800", "control character"),
        ("https:///hook", "no valid host"),
        ("https://a..example.com/", "no valid host"),
        ("https://" + "a" * 64 + ".com/", "no valid host"),
        ("https://" + "a." * 127 + "com/", "no valid host"),
        ("https://{{host}}/", "no valid host"),
        ("https://${HOST}/", "no valid host"),
        ("https://example.com:0/", "from 1 to 65535"),
        ("https://example.com:65536/", "from 1 to 65535"),
        pytest.param("https://example.com:" + "9" * 5000, "from 1 to 65535", id="endless port"),
        ("https://184549377/", "four decimal numbers"),
    ],
    ids=ascii,
)
def test_a_url_that_cannot_work_is_refused_with_the_reason(url, words):
    assert words in url_problem(url, Tenants())


def test_the_urls_that_customers_have_are_accepted():
    urls = [
        "https://example.com",
        "HTTPS://Hooks.Example.COM.:8443/a/b?c=d&e=%20#f",
        "https://user:p%40ss@example.com/hook",
        "https://my_app.example.com?next=https://a@127.0.0.1/",
        "https://b\u00fccher.example/\u00fc",
        "https://xn--bcher-kva.example/",
        "https://1.2.3.4.example.com/{{id}}/${NAME}",
        "https://localhost.example.com/",
    ]
    assert [url for url in urls if url_problem(url, Tenants())] == []


def test_the_settings_widen_what_is_accepted():
    wider = allowing("127.0.0.1/32", http=True)
    for url in ("http://127.0.0.1:8000/", "http://localhost:8000/", "https://shop/", "http://shop.internal/"):
        assert url_problem(url, wider) is None
    assert url_problem("http://127.0.0.2/", wider)
    assert url_problem("https://localhost/", allowing("10.0.0.0/8"))
    assert url_problem("ftp://example.com/", wider) == "must begin with https:// or http://"
