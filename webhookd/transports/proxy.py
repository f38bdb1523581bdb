"""Which proxy a request goes through."""

import ipaddress
import re
from base64 import b64encode
from functools import lru_cache
from typing import NamedTuple
from urllib import request as urllib_request

import httpx

from webhookd.config import Endpoint
from webhookd.transports.faults import RouteError

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Proxy(NamedTuple):
    scheme: str
    host: str
    port: int
    login: tuple[bytes, bytes] | None

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    @property
    def login_headers(self) -> list[str]:
        return (
            ["Proxy-Authorization: Basic " + b64encode(b":".join(self.login)).decode()] if self.login else []
        )


def choose_proxy(endpoint: Endpoint, scheme: str, host: str, port: int) -> Proxy | None:
    """The entry's own proxy, or else the one that the usual variables name. Raises RouteError."""
    if endpoint.proxy:
        return _parse(endpoint.proxy, "proxy")
    variables = endpoint.network
    name = next(filter(variables.get, (f"{scheme.upper()}_PROXY", "ALL_PROXY")), None)
    if name is None or goes_direct(host, port, variables.get("NO_PROXY", "")):
        return None
    return _parse(variables[name], name)


def goes_direct(host: str, port: int, no_proxy: str) -> bool:
    """Whether the host is loopback, or is listed in NO_PROXY."""
    host = host.rstrip(".")
    entries = ["localhost", "127.0.0.0/8", "::1", *re.findall(r"[^\s,;]+", no_proxy)]
    if "*" in entries or any(_in_network(host, entry) for entry in entries):
        return True
    # urllib matches names, their subdomains and ports. It knows neither networks nor a leading `*.`.
    names = ",".join(entry.removeprefix("*").rstrip(".") for entry in entries)
    return bool(urllib_request.proxy_bypass_environment(authority(host, port), {"no": names}))  # type: ignore[attr-defined]


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _in_network(address: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(network.strip("[]"), strict=False)
    except ValueError:
        return False


@lru_cache(maxsize=64)
def _parse(text: str, source: str) -> Proxy:
    try:
        proxy = httpx.Proxy(text if "://" in text else f"http://{text}")
    except (ValueError, httpx.InvalidURL):
        proxy = None
    if proxy is None or not proxy.url.raw_host or (proxy.url.port or 0) > 65535:
        raise RouteError(f"{source} is not a URL such as http://host:3128 or socks5://host:1080")
    url = proxy.url
    return Proxy(url.scheme, url.raw_host.decode(), url.port or _PORTS[url.scheme], proxy.raw_auth)
