"""A URL, worked out once into its route and the first lines of a request."""

from collections.abc import Iterable
from dataclasses import dataclass

import httpx

from webhookd.config import Endpoint
from webhookd.transports.faults import RouteError
from webhookd.transports.route import Route, route_to


@dataclass(frozen=True, slots=True)
class Target:
    url: str
    origin: str
    route: Route
    address: str  # for messages
    opening: str  # the request line after its method, and the headers that the route adds

    def head(self, method: str, headers: Iterable[tuple[str, str]]) -> bytes:
        return "\r\n".join([method + self.opening, *map(": ".join, headers), "\r\n"]).encode()


def target_of(text: str, endpoint: Endpoint, *, own_host: bool = False, last: Target | None = None) -> Target:
    """`own_host` says that the request has its own Host header. Raises RouteError.

    The route of the `last` target serves again if only the path and the query differ.
    """
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        raise RouteError("the URL is not valid") from None
    host = url.netloc.decode()
    origin = f"{url.scheme}://{host}"
    route = last.route if last and last.origin == origin else route_to(url, endpoint)
    forwarder = route.forwarder
    lines = [f" {origin if forwarder else ''}{url.raw_path.decode()} HTTP/1.1"]
    if not own_host:
        lines.append(f"Host: {host}")
    if forwarder:
        lines += forwarder.login_headers
    address = f"{host} through the proxy" if route.proxy and endpoint.tenant is None else host
    return Target(text, origin, route, address, "\r\n".join(lines))
