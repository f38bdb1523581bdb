"""The way to a receiver: its address, the proxy if there is one, and the certificates."""

import ipaddress
import os
import re
import ssl
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib import request as urllib_request

import httpx

from webhookd.config.environment import CA_VARIABLES
from webhookd.config.model import Endpoint, Networks, Tls
from webhookd.transports.faults import RouteError, lack_of_files

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Proxy(NamedTuple):
    scheme: str
    host: str
    port: int
    login: tuple[str, str] | None

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")


class Route(NamedTuple):
    """Requests with equal routes share connections."""

    host: str  # in ASCII, and without the brackets of an IPv6 address
    port: int
    tls: ssl.SSLContext | None
    proxy: Proxy | None
    proxy_tls: ssl.SSLContext | None
    # None where the address rule does not apply. So a tenant never gets a connection that was not judged.
    allow_networks: Networks | None

    @property
    def is_forwarded(self) -> bool:
        """Whether the proxy is handed the request itself, and not asked for a tunnel.

        A tenant's request always takes a tunnel. The proxy would look its name up again, and could answer it
        with an error page of its own.
        """
        return bool(self.proxy and not self.proxy.is_socks and not self.tls and self.allow_networks is None)


def route_to(url: httpx.URL, endpoint: Endpoint) -> Route:
    """Raises RouteError if the endpoint's proxy or certificates cannot be used."""
    host, port = url.raw_host.decode(), url.port or _PORTS[url.scheme]
    proxy = _choose_proxy(endpoint, url.scheme, host, port)
    return Route(
        host,
        port,
        _tls_context(endpoint.tls, endpoint.network) if url.scheme == "https" else None,
        proxy,
        # The entry's own CA and client certificate are for the receiver.
        _tls_context(Tls(), endpoint.network) if proxy and proxy.scheme == "https" else None,
        endpoint.allow_networks,
    )


def _choose_proxy(endpoint: Endpoint, scheme: str, host: str, port: int) -> Proxy | None:
    """The entry's own proxy, or else the one that the usual variables name. Raises RouteError."""
    if endpoint.proxy:
        return _parse_proxy(endpoint.proxy, "proxy")
    variables = endpoint.network
    name = next(filter(variables.get, (f"{scheme.upper()}_PROXY", "ALL_PROXY")), None)
    if name is None or goes_direct(host, port, variables.get("NO_PROXY", "")):
        return None
    return _parse_proxy(variables[name], name)


def goes_direct(host: str, port: int, no_proxy: str) -> bool:
    """Whether the host is loopback, or is listed in NO_PROXY."""
    host = host.rstrip(".")
    entries = ["localhost", "127.0.0.0/8", "::1", *re.findall(r"[^\s,;]+", no_proxy)]
    if "*" in entries or any(_in_network(host, entry) for entry in entries):
        return True
    # urllib matches names, their subdomains and ports. It knows neither networks nor a leading `*.`.
    names = ",".join(entry.removeprefix("*").rstrip(".") for entry in entries)
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return bool(urllib_request.proxy_bypass_environment(authority, {"no": names}))  # type: ignore[attr-defined]


def _in_network(address: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(network.strip("[]"), strict=False)
    except ValueError:
        return False


@lru_cache(maxsize=64)
def _parse_proxy(text: str, source: str) -> Proxy:
    try:
        proxy = httpx.Proxy(text if "://" in text else f"http://{text}")
    except (ValueError, httpx.InvalidURL):
        proxy = None
    if proxy is None or not proxy.url.raw_host or (proxy.url.port or 0) > 65535:
        raise RouteError(f"{source} is not a URL such as http://host:3128 or socks5://host:1080")
    url = proxy.url
    return Proxy(url.scheme, url.raw_host.decode(), url.port or _PORTS[url.scheme], proxy.auth)


def _tls_context(tls: Tls, variables: Mapping[str, str]) -> ssl.SSLContext:
    """Endpoints with the same files share a context, which is slow to make. Raises RouteError."""
    bundles = tuple((name, variables[name]) for name in CA_VARIABLES if variables.get(name))
    paths = (tls.ca_file, tls.cert_file, tls.key_file, *(path for _, path in bundles))
    return _load(tls, bundles, tuple(_version(path) for path in paths if path))


def _version(path: Path | str) -> tuple[int, ...]:
    try:
        stat = os.stat(path)
    except OSError:
        return ()  # loading it says what is wrong
    return stat.st_ino, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns


@lru_cache(maxsize=64)
def _load(tls: Tls, bundles: tuple[tuple[str, str], ...], versions: object) -> ssl.SSLContext:
    """`versions` only keys the cache, so that a renewed certificate is loaded."""
    # OpenSSL skips the system's certificates in silence if it cannot open them, and the context is kept.
    if shortage := lack_of_files():
        raise RouteError("cannot load certificates") from shortage
    context = _trusting(tls.ca_file, bundles)
    # These are curl's rules. From 3.13 on, Python's own refuse a CA that `openssl req -x509` made.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if tls.cert_file:
        try:
            # With no password given, OpenSSL would stop to ask for one at the terminal.
            context.load_cert_chain(tls.cert_file, tls.key_file, password=b"")
        except OSError as error:
            raise RouteError(f"cannot load the client certificate {tls.cert_file}: {_why(error)}") from error
    return context


def _trusting(ca_file: Path | None, bundles: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    source = str(ca_file)
    try:
        if ca_file:
            return ssl.create_default_context(cafile=ca_file)
        context = ssl.create_default_context() if bundles else httpx.create_ssl_context(trust_env=False)
        for name, path in bundles:
            source = f"{name} ({path})"
            if name == "SSL_CERT_DIR" or os.path.isdir(path):
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
    except OSError as error:
        raise RouteError(f"cannot load CA certificates from {source}: {_why(error)}") from error
    if not bundles:
        context.load_default_certs()  # a company's CA is in the system's store, not in certifi
    return context


def _why(error: OSError) -> str:
    if not isinstance(error, ssl.SSLError):
        return error.strerror or str(error)
    if error.reason == "KEY_VALUES_MISMATCH":
        return "the key is not the certificate's"
    return "it is not in PEM form, or its key is missing or has a password"
