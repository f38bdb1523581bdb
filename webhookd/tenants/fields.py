"""From the fields that a tenant gives to the values that are stored. Each function raises FieldError."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from webhookd import signing
from webhookd.config.kinds import duration_between
from webhookd.config.model import TENANT_FIELDS, Endpoint, Tenants
from webhookd.config.schema import Kind, quoted
from webhookd.config.urls import MASK
from webhookd.errors import FieldError

HIDDEN = MASK  # It stands for each header's value. Given back in an update, it keeps that value.

# What null stands for. In the other fields it has no meaning that is safe to guess when updating.
_CLEARED: dict[str, Any] = {"description": "", "headers": {}, "rate_limit": None, "timeout": Endpoint.timeout}


def for_creating(given: Mapping[str, Any], allowed: Tenants) -> dict[str, Any]:
    """A null is the same as a field that is left out."""
    _check_names(given)
    if given.get("url") is None:
        raise FieldError("url", "url is missing; give one such as https://example.com/webhooks")
    values = {name: _value(name, value, allowed) for name, value in given.items() if value is not None}
    with_hidden_values(values.get("headers", {}), {})
    return {"events": ("*",), "enabled": True, "secret": signing.new_secret()} | values


def for_updating(given: Mapping[str, Any], allowed: Tenants) -> dict[str, Any]:
    _check_names(given)
    if "secret" in given:
        raise FieldError(
            "secret", "secret cannot be updated; rotate it, so that the receiver has time to follow"
        )
    return {
        name: _CLEARED[name] if value is None and name in _CLEARED else _value(name, value, allowed)
        for name, value in given.items()
    }


def with_hidden_values(new: dict[str, str], old: dict[str, str]) -> dict[str, str]:
    """Put back each value that was shown as HIDDEN, so that what was read can be sent back as it is."""
    stored = {name.lower(): value for name, value in old.items()}
    for name, value in new.items():
        if value == HIDDEN and name.lower() not in stored:
            raise FieldError("headers", f"headers needs the real value of {quoted(name)}, not {HIDDEN}")
    headers = {name: stored[name.lower()] if value == HIDDEN else value for name, value in new.items()}
    checked: dict[str, str] = _read("headers", headers)  # Together they may be too long.
    return checked


def check_move(old_url: str, new_url: str, headers: Mapping[str, str]) -> None:
    """Whoever may edit an endpoint cannot read its headers, and must not get them sent to a host of theirs.

    `headers` are those that the endpoint is to have, with HIDDEN for each value that would be kept.
    """
    kept = [quoted(name) for name, value in headers.items() if value == HIDDEN]
    if kept and not _same_server(old_url, new_url):
        raise FieldError(
            "headers",
            f"headers needs the value of {', '.join(kept)} again, since the URL now leads to another server",
        )


def read_duration(name: str, given: object, least: str, most: str) -> float:
    """Seconds, from a number, a timedelta or text such as `24h`."""
    return float(_read(name, given, duration_between(least, most)))


def _check_names(given: Mapping[str, Any]) -> None:
    """An unknown field is refused, since whoever sent it expects it to do something."""
    if not isinstance(given, Mapping):
        raise FieldError("body", "an endpoint must be a JSON object, with a url")
    for name in given:
        if name not in TENANT_FIELDS:
            shown = quoted(str(name)[:100])
            raise FieldError(
                shown.strip('"'), f"{shown} is not a field; choose from {', '.join(TENANT_FIELDS)}"
            )


def _read(name: str, given: Any, kind: Kind | None = None) -> Any:
    try:
        return (kind or TENANT_FIELDS[name][0]).read(given)
    except ValueError as error:
        raise FieldError(name, f"{name} {error}") from None


def _same_server(old_url: str, new_url: str) -> bool:
    """A move from http to https, on the usual ports, stays on the server."""
    from httpx import URL  # It reads the URL as the sender will. The port is None where it is the usual one.

    old, new = URL(old_url), URL(new_url)
    ports = [url.port or {"http": 80, "https": 443}[url.scheme] for url in (old, new)]
    upgraded = new.scheme == "https" and ports == [80, 443]
    return old.raw_host == new.raw_host and (upgraded or (old.scheme, ports[0]) == (new.scheme, ports[1]))


def _value(name: str, given: Any, allowed: Tenants) -> Any:
    # It loads httpx, which a program that only emits can skip.
    from webhookd.transports.address_rule import url_problem

    value = _read(name, given)
    if name == "url" and (problem := url_problem(value, allowed)):
        raise FieldError(name, f"url {problem}")
    if name == "headers":
        for header in value:
            if header.lower() in allowed.reserved_headers and value[header] != HIDDEN:
                raise FieldError(name, f"headers cannot set {quoted(header)}, which is reserved")
    # Another scheme comes with secrets from another sender, in which even a space counts.
    if name == "secret" and allowed.signature == ("standard",) and not _is_standard(value := value.strip()):
        raise FieldError(name, "secret must be whsec_ and then 24 to 64 bytes in base64")
    return value


def _is_standard(secret: str) -> bool:
    """Whether it has the form and the length that Standard Webhooks asks for."""
    with suppress(ValueError):
        key = signing.standard_key(secret) if secret.startswith(signing.SHARED) else None
        return isinstance(key, bytes) and 24 <= len(key) <= 64
    return False
