"""Reading an answer that never ends, line by line, with an endpoint's proxy and certificates.

Our own transports read an answer whole, so this takes httpx's.
"""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack

import httpx

from webhookd.config.model import Endpoint
from webhookd.errors import ShortageError
from webhookd.signing import Headers
from webhookd.transports.routes import route_to

_SILENCE = 100.0  # seconds after which a stream counts as dead; ntfy sends a sign of life every 45
_LONGEST_LINE = 64 * 1024


class Broken(Exception):
    """Its text holds nothing that the server said, and no URL."""

    def __init__(self, why: str, status: int | None = None) -> None:
        super().__init__(why)
        self.status = status


async def lines(
    endpoint: Endpoint, url: httpx.URL, headers: Headers, given: httpx.AsyncBaseTransport | None = None
) -> AsyncGenerator[bytes, None]:
    """Ends when the server ends the answer, or raises Broken. A line that is too long comes cut."""
    import socksio

    from webhookd.transports.proxy import in_our_request  # httpcore is slow to load.

    timeout = httpx.Timeout(endpoint.timeout, read=_SILENCE)
    request = httpx.Request("GET", url, headers=headers, extensions={"timeout": timeout.as_dict()})
    in_our_request.set(True)  # for the task that reads
    try:
        async with AsyncExitStack() as stack:
            transport = given or await stack.enter_async_context(_transport(endpoint, url))
            response = await transport.handle_async_request(request)
            stack.push_async_callback(response.aclose)
            if response.status_code != 200:
                raise Broken(f"the server answered {response.status_code}", response.status_code)
            rest = b""
            async for piece in response.aiter_raw():
                *whole, rest = (rest + piece).split(b"\n")
                rest = rest[:_LONGEST_LINE]
                for line in filter(None, whole):
                    yield line[:_LONGEST_LINE]
    except (httpx.TransportError, socksio.ProtocolError, OSError, ShortageError) as error:
        raise Broken(f"the connection failed ({type(error).__name__})") from None


def _transport(endpoint: Endpoint, url: httpx.URL) -> httpx.AsyncHTTPTransport:
    route, proxy = route_to(url, endpoint), None
    if through := route.proxy:
        address = httpx.URL(scheme=through.scheme, host=through.host, port=through.port)
        proxy = httpx.Proxy(address, auth=through.login, ssl_context=route.proxy_tls)
    return httpx.AsyncHTTPTransport(route.tls or True, trust_env=False, proxy=proxy)
