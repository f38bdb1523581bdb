"""The address rule: a tenant's requests go only to public addresses, and to the networks that are allowed.

`network.py` applies it to each address that it is about to connect to. `url_problem` only spares a tenant
from saving a URL that could never work.
"""

import re
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network

import httpx

from webhookd.config.model import Networks, Tenants

# From IANA's special-purpose registries. `ipaddress.is_global` is no use here: its answers differ between
# versions of Python, and it passes multicast and some of the IPv6 addresses that carry an IPv4 one.
_NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "0.0.0.0/8",  # this network; 0.0.0.0 reaches this machine
        "10.0.0.0/8",  # private
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",  # loopback
        "168.63.129.16/32",  # not IANA's: inside Azure, this is the machine's own host
        "169.254.0.0/16",  # link-local, where clouds hand out credentials
        "172.16.0.0/12",  # private
        "192.0.0.0/24",  # protocol assignments
        "192.0.2.0/24",  # documentation
        "192.88.99.0/24",  # 6to4 relays
        "192.168.0.0/16",  # private
        "198.18.0.0/15",  # benchmarking
        "198.51.100.0/24",  # documentation
        "203.0.113.0/24",  # documentation
        "224.0.0.0/4",  # multicast
        "240.0.0.0/4",  # reserved, and broadcast
        "2001::/23",  # protocol assignments, Teredo among them
        "2001:db8::/32",  # documentation
        "2002::/16",  # 6to4
        "3fff::/20",  # documentation
    )
)
_GLOBAL_UNICAST = IPv6Network("2000::/3")  # no IPv6 address outside it is public
_NAT64 = IPv6Network("64:ff9b::/96")  # how a machine with only IPv6 reaches the IPv4 address at its end

# This is stricter than any URL parser, so that they all find the same host in what it matches.
_URL = re.compile(
    r"(?i:https?)://(?:[\w.~%!$&'()*+,;=:{}-]*@)?(?:\[[0-9A-Fa-f:.]+\]|[^/?#@:%\\\[\]]+)"
    r"(?::(?P<port>[0-9]+))?(?:[/?#].*)?",
    re.ASCII,
)
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_LONGEST_NAME = 253
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")  # resolvers read 2130706433, 0x7f.1 and 127.1 as addresses
_PRIVATE_DOMAINS = (".local", ".localdomain", ".internal", ".home.arpa")

_NO_HOST = "has no valid host name and port"
_PRIVATE = "must lead to a public address, not a private or reserved one"


def is_allowed(address: str, allow_networks: Networks) -> bool:
    """Whether a tenant's request may go to this IP address."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address):
        parsed = parsed.ipv4_mapped or parsed
    return any(parsed in network for network in allow_networks) or _is_public(parsed)


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def url_problem(url: str, tenants: Tenants) -> str | None:
    """Why a tenant cannot have this URL, in words that follow "url". It looks no name up."""
    schemes = ("https://", "http://") if tenants.allow_http else ("https://",)
    if not url.lower().startswith(schemes):
        return f"must begin with {' or '.join(schemes)}"
    if not url.isprintable() or " " in url:
        return "holds a space or a control character; write a space as %20"
    if not (parts := _URL.fullmatch(url)):
        return _NO_HOST
    if parts["port"] and not (len(parts["port"]) <= 5 and 0 < int(parts["port"]) <= 65535):
        return "has a port that is not a number from 1 to 65535"
    try:
        host = httpx.URL(url).raw_host.decode()  # as the sender reads it
    except httpx.InvalidURL:
        return _NO_HOST
    if is_address(host):
        return None if is_allowed(host, tenants.allow_networks) else _PRIVATE
    return _name_problem(host.removesuffix("."), tenants.allow_networks)


def _name_problem(name: str, allow_networks: Networks) -> str | None:
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        return _NO_HOST
    last_label = name.rpartition(".")[2]
    if _NUMBER.fullmatch(last_label):
        return "must write an IPv4 address as four decimal numbers, with three dots"
    if last_label == "localhost":
        return None if any(is_allowed(each, allow_networks) for each in ("127.0.0.1", "::1")) else _PRIVATE
    # Such a name may lead into an allowed network, which only a lookup can tell.
    if not allow_networks and (name == last_label or name.endswith(_PRIVATE_DOMAINS)):
        return _PRIVATE
    return None


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if address in _NAT64:
        return _is_public(IPv4Address(address.packed[-4:]))
    if isinstance(address, IPv6Address) and (address.scope_id or address not in _GLOBAL_UNICAST):
        return False
    return not any(address in network for network in _NOT_PUBLIC)
