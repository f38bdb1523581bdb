"""The way to a receiver: its address, the proxy if there is one, and the certificates."""

import ssl
from typing import NamedTuple

import httpx

from webhookd.config.model import Endpoint, Networks, Tls
from webhookd.transports.faults import NotHttps
from webhookd.transports.proxy import Proxy, choose_proxy
from webhookd.transports.tls import tls_context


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
    def forwarder(self) -> Proxy | None:
        """The proxy, if it is handed the request itself and not asked for a tunnel.

        A tenant's request always takes a tunnel. The proxy would look its name up again, and could answer it
        with an error page of its own.
        """
        tunnels = self.tls or self.allow_networks is not None
        return None if tunnels or not self.proxy or self.proxy.is_socks else self.proxy


def route_to(url: httpx.URL, endpoint: Endpoint) -> Route:
    """Raises NotHttps, or RouteError if the endpoint's proxy or certificates cannot be used."""
    secure = url.scheme == "https"
    if not secure and not endpoint.allow_http:
        raise NotHttps
    host, port = url.raw_host.decode(), url.port or (443 if secure else 80)
    proxy = choose_proxy(endpoint, url.scheme, host, port)
    return Route(
        host,
        port,
        tls_context(endpoint.tls, endpoint.network) if secure else None,
        proxy,
        # The entry's own CA and client certificate are for the receiver.
        tls_context(Tls(), endpoint.network) if proxy and proxy.scheme == "https" else None,
        endpoint.allow_networks,
    )
