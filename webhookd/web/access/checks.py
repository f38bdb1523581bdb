"""The checks that need only the settings and a request's headers."""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

from webhookd.config.model import Settings
from webhookd.errors import ConfigError
from webhookd.web.refusals import Refusal

Headers = dict[bytes, bytes]  # by lower-case name

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+))(?::[0-9]{1,5})?")


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to is up to whoever owns the name."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_published(settings: Settings) -> bool:
    """Whether a proxy brings requests from other machines. It may well make them look like local ones."""
    return bool(settings.public_url and not is_loopback(urlsplit(settings.public_url).hostname or ""))


def check_settings(settings: Settings, host: str, *, stored_tokens: bool = False) -> None:
    """Raise ConfigError unless it is safe to listen on this address with these settings."""
    for key, name, value in (
        ("token_env", settings.token_env, settings.token),
        ("ingest_secret_env", settings.ingest_secret_env, settings.ingest_secret),
    ):
        if name and not value:
            raise ConfigError(f"{key}: {name} is not set; add it to .env")
    if settings.token and settings.token == settings.ingest_secret:
        raise ConfigError("the token and the ingest secret are the same, so every sender would be an admin")
    if not (settings.token or stored_tokens or is_loopback(host)):
        raise ConfigError(
            f"listening on {host} needs a token: make one with `webhookd secret`, put it in .env as "
            "WEBHOOKD_TOKEN, and set `token_env: WEBHOOKD_TOKEN` in the config's `webhookd:` block; "
            "or run `webhookd token create NAME --scope admin`"
        )


def check_local(headers: Headers, settings: Settings) -> None:
    """Where no token is asked for, keep out the web pages that a browser on this machine has open.

    A page of another site gives itself away by Origin, and one whose name now points here by Host.
    """
    _check_local(headers.get(b"host", b"localhost"), headers.get(b"origin"), settings.public_url)


@lru_cache(maxsize=16)
def _check_local(host: bytes, origin: bytes | None, public_url: str | None) -> None:
    address = host.lower().decode("latin-1")
    match = _HOST.fullmatch(address)
    if not match or not is_loopback(match[1] or match[2]):
        raise Refusal(403, "the Host header is not a loopback address; other names need a token")
    # A proxy on this machine may have put our own address in Host, where the browser had the proxy's.
    ours = {address, urlsplit(public_url).netloc.lower()} if public_url else {address}
    if origin is not None and origin.lower().decode("latin-1").partition("://")[2] not in ours:
        raise Refusal(403, "the Origin header names another site")


def bearer(headers: Headers) -> bytes | None:
    scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
    return offered if scheme.lower() == b"bearer" else None


def is_signed(headers: Headers) -> bool:
    return any(b"signature" in name for name in headers)
