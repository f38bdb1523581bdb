"""Whether an endpoint can be reached, found out without sending it a request."""

from time import monotonic
from urllib.parse import urlsplit

from webhookd.config import Endpoint
from webhookd.transports import faults
from webhookd.transports.dial import Dialer
from webhookd.transports.target import target_of


async def check_connection(endpoint: Endpoint) -> tuple[bool | None, str]:
    """Connect as an attempt would, and say whether that worked and what was checked or went wrong.

    The first value is None if nothing could be checked. The text is not redacted.
    """
    if endpoint.format == "apprise":
        return None, "not checked, since Apprise makes its own connections"
    works, words = await _connect(endpoint.url, endpoint)
    if works and endpoint.oauth2:
        works, about_tokens = await _connect(endpoint.oauth2.token_url, endpoint)
        words += f"; the token server: {about_tokens}"
    return works, words


async def _connect(url: str, endpoint: Endpoint) -> tuple[bool, str]:
    parts, dialer, address = urlsplit(url), Dialer(), ""
    try:
        target = target_of(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", endpoint)
        address, route = target.address, target.route
        (await dialer.connect(route, monotonic() + endpoint.timeout, endpoint.tenant)).close()
    except faults.FAULTS as error:
        return False, faults.explain(error, endpoint, address).detail
    finally:
        dialer.close()
    if route.forwarder:
        return True, "connected to the proxy, which reaches an http:// receiver only for a request"
    return True, f"connected to {address}" + (", and its certificate is trusted" if route.tls else "")
