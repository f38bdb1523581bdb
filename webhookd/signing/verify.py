"""The receiver's side: is this request from someone who holds the key, and is it recent?"""

import time
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hmac import compare_digest
from typing import Any, Protocol

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from webhookd import jsontext
from webhookd.clock import parse_iso, span
from webhookd.encoding import Secret, revealed
from webhookd.errors import EventError, VerificationError
from webhookd.signing import keys, signatures
from webhookd.signing.signatures import GITHUB, HERMES, STANDARD, SUFFIXES, V2, hmac_sha256

_MOST_ENTRIES = 16  # in one webhook-signature header; each may cost an Ed25519 check of the whole body


class HeaderMap(Protocol):
    def items(self) -> Iterable[tuple[Any, Any]]: ...


AnyHeaders = HeaderMap | Iterable[tuple[Any, Any]]
Secrets = Secret | Sequence[Secret | None] | None


def verify(body: bytes | str, headers: AnyHeaders, secret: Secrets, *, tolerance: float | None = 300) -> Any:
    """Check a request's signature and age, and return its parsed JSON. Raises VerificationError.

    `body` is the raw bytes as they arrived. `secret` is the shared secret or a `whpk_` public key, or a
    list of them during rotation. One good Hermes, Standard Webhooks or GitHub signature is enough, if the
    time that it covers is within `tolerance` seconds of now. `tolerance=None` accepts any age.
    A batch, whether an array or lines of JSON, comes back as a list.
    """
    found = _by_name(headers)
    check_signature(body, found, secret, tolerance=tolerance)
    try:
        return _parse(_raw(body), found)
    except (ValueError, EventError):
        raise VerificationError("the signature is right, but the body is not JSON") from None


def check_signature(
    body: bytes | str,
    headers: AnyHeaders,
    secret: Secrets,
    *,
    tolerance: float | None = 300,
    now: float | None = None,
) -> str:
    """As `verify`, for a body of any type. Returns the name of the scheme that passed."""
    raw, found, secrets = _raw(body), _by_name(headers), _secrets(secret)
    if not any(name.lower() in found for name in (HERMES, V2, STANDARD, GITHUB)):
        raise VerificationError("the request has no signature header")
    problem = "no signature matches: the secret is wrong, or the body is not the bytes that were sent"
    for each in secrets:
        for scheme, signed_at in _good_signatures(raw, found, each):
            if tolerance is None:
                return scheme
            if signed_at is None:
                problem = "the signature covers no timestamp, so the request's age is unknown"
                continue
            age = (time.time() if now is None else now) - signed_at
            if abs(age) <= tolerance:
                return scheme
            when = f"{span(age)} ago" if age > 0 else f"{span(-age)} in the future"
            problem = f"the request is stale: its timestamp is {when}, and the tolerance is {tolerance:g}s"
    raise VerificationError(problem)


def _good_signatures(body: bytes, headers: dict[str, str], secret: str) -> Iterator[tuple[str, float | None]]:
    """Each scheme whose signature is right, with the time that this signature covers."""
    if _standard_is_good(body, headers, secret):
        yield "standard", _seconds(headers[signatures.STANDARD_TIMESTAMP])
    if secret.startswith((keys.PUBLIC, keys.PRIVATE)):
        return  # anyone could make an HMAC with a public key
    mac = hmac_sha256(keys.secret_bytes(secret))
    timestamp = headers.get(signatures.TIMESTAMP.lower())
    if timestamp and _carries(headers, V2, mac(f"{timestamp}.".encode(), body).hex()):
        yield "hermes", _seconds(timestamp)
    expected = "sha256=" + mac(b"", body).hex()
    for scheme, name in (("hermes", HERMES), ("github", GITHUB)):
        if _carries(headers, name, expected):
            yield scheme, _time_in(body, headers)


def _standard_is_good(body: bytes, headers: dict[str, str], secret: str) -> bool:
    try:
        signed = (
            f"{headers[signatures.STANDARD_ID]}.{headers[signatures.STANDARD_TIMESTAMP]}.".encode() + body
        )
        entries = headers[STANDARD].split()[:_MOST_ENTRIES]
        key = keys.standard_key(secret)
    except (KeyError, ValueError):
        return False
    if isinstance(key, bytes):
        expected = b"v1," + b64encode(hmac_sha256(key)(b"", signed))
        return any(compare_digest(entry.encode(), expected) for entry in entries)
    public = key.public_key() if isinstance(key, Ed25519PrivateKey) else key
    for entry in entries:
        if entry.startswith("v1a,"):
            with suppress(InvalidSignature, ValueError):
                public.verify(b64decode(entry.removeprefix("v1a,"), validate=True), signed)
                return True
    return False


def _carries(headers: dict[str, str], name: str, expected: str) -> bool:
    offered = (headers.get((name + suffix).lower(), "") for suffix in SUFFIXES)
    return any(compare_digest(each.lower().encode(), expected.encode()) for each in offered)


def _seconds(text: str) -> float | None:
    return float(text) if text.isdigit() and len(text) <= 12 else None


def _time_in(body: bytes, headers: dict[str, str]) -> float | None:
    """The body's own timestamp. A batch is as old as its oldest."""
    try:
        parsed = _parse(body, headers)
        return min(
            parse_iso(each["timestamp"]) for each in (parsed if isinstance(parsed, list) else [parsed])
        )
    except (ValueError, EventError, LookupError, TypeError, OverflowError):
        return None


def _parse(body: bytes, headers: dict[str, str]) -> Any:
    if "ndjson" in headers.get("content-type", "").lower():
        return [jsontext.loads(line) for line in body.splitlines() if line.strip()]
    return jsontext.loads(body)


def _raw(body: object) -> bytes:
    if isinstance(body, str):
        return body.encode(errors="surrogatepass")
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    raise VerificationError(f"the body must be the request's raw bytes, not {type(body).__name__}")


def _by_name(headers: Any) -> dict[str, str]:
    """Lower-case names and ASCII values, from a framework's headers, ASGI's pairs or WSGI's environ."""
    try:
        pairs = headers.items() if hasattr(headers, "items") else headers
        return {
            _ascii(name).lower().replace("_", "-").removeprefix("http-"): _ascii(text) for name, text in pairs
        }
    except (TypeError, ValueError):
        raise VerificationError("the headers must be a mapping, or pairs of name and value") from None


def _ascii(value: object) -> str:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return text.encode("ascii", "replace").decode().strip()


def _secrets(secret: object) -> list[str]:
    given = map(revealed, secret if isinstance(secret, list | tuple | set | frozenset) else [secret])
    texts = [each.decode(errors="surrogateescape") if isinstance(each, bytes) else each for each in given]
    usable = [text for text in texts if isinstance(text, str) and _is_key(text)]
    if not usable:
        raise VerificationError("there is no secret to verify with: it is empty, or not text")
    return usable


def _is_key(secret: str) -> bool:
    try:
        # HMAC pads its key with zero bytes, so a key made of them is the empty key.
        return bool(keys.secret_bytes(secret.removeprefix(keys.SHARED)).strip(b"\0 \t\r\n"))
    except UnicodeError:
        return False
