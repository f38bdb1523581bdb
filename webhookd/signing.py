"""Signing keys, the schemes that sign a request, and checking a signature as a receiver does."""

import re
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from hmac import compare_digest
from secrets import token_bytes
from typing import Any, Protocol

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from webhookd import jsontext
from webhookd.clock import parse_iso, span
from webhookd.encoding import Secret, revealed
from webhookd.errors import EventError, VerificationError

# Keys, written as Standard Webhooks writes them.

SHARED, PRIVATE, PUBLIC = "whsec_", "whsk_", "whpk_"
_KEY_BYTES = 32


def new_secret() -> str:
    """A random secret that suits every signature, an API token and an encryption key."""
    return _write_key(SHARED, token_bytes(_KEY_BYTES))


def new_keypair() -> tuple[str, str]:
    """An Ed25519 private key for the sender, and the public key for its receivers."""
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    return _write_key(PRIVATE, key.private_bytes_raw() + public), _write_key(PUBLIC, public)


def standard_key(secret: str) -> bytes | Ed25519PrivateKey | Ed25519PublicKey:
    """The key that a secret stands for in Standard Webhooks; bytes are for HMAC. Raises ValueError."""
    if secret.startswith(SHARED):
        return _read_key(SHARED, secret)
    if secret.startswith(PRIVATE):
        # The seed, alone or followed by the public key as Svix writes it.
        return Ed25519PrivateKey.from_private_bytes(
            _read_key(PRIVATE, secret, _KEY_BYTES, 2 * _KEY_BYTES)[:_KEY_BYTES]
        )
    if secret.startswith(PUBLIC):
        return Ed25519PublicKey.from_public_bytes(_read_key(PUBLIC, secret, _KEY_BYTES))
    return secret_bytes(secret)


def as_shared(secret: str) -> str:
    """Any text as a `whsec_` secret. One that is not well formed stands for its own bytes."""
    with suppress(ValueError):
        if secret.startswith(SHARED) and _read_key(SHARED, secret):
            return secret
    return _write_key(SHARED, secret_bytes(secret))


def secret_bytes(secret: str) -> bytes:
    """A secret's own bytes, also where the environment held some that are not UTF-8."""
    return secret.encode(errors="surrogateescape")


def _write_key(prefix: str, key: bytes) -> str:
    return prefix + b64encode(key).decode()


def _read_key(prefix: str, secret: str, *lengths: int) -> bytes:
    text = secret.removeprefix(prefix).strip().rstrip("=")  # a secret read from a file may end in a newline
    try:
        key = b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ValueError(f"what follows {prefix} is not standard base64")
    if lengths and len(key) not in lengths:
        raise ValueError(f"a {prefix} key holds {' or '.join(map(str, lengths))} bytes, not {len(key)}")
    return key


# The sender's side. Each scheme is given its keys once, and then makes the headers for each attempt.

Headers = list[tuple[str, str]]
Signer = Callable[[str, str, bytes], Headers]  # from the delivery id, the time in seconds and the body
Mac = Callable[[bytes, bytes], bytes]  # signs a prefix and a body as one, so that the body is not copied

HERMES = "X-Hermes-Signature-256"
TIMESTAMP = "X-Webhook-Timestamp"
V2 = "X-Webhook-Signature-V2"
GITHUB = "X-Hub-Signature-256"
STANDARD_ID, STANDARD_TIMESTAMP, STANDARD = "webhook-id", "webhook-timestamp", "webhook-signature"
# Receivers compare those three hex headers whole, so the old key's signature needs a header of its own.
SUFFIXES = ("", "-Previous")


def hmac_sha256(key: bytes) -> Mac:
    keyed = HMAC(key, SHA256())

    def digest(prefix: bytes, body: bytes) -> bytes:
        mac = keyed.copy()
        mac.update(prefix)
        mac.update(body)
        return mac.finalize()

    return digest


def _hermes(secrets: Sequence[str]) -> Signer:
    macs = [(HERMES + suffix, V2 + suffix, mac) for suffix, mac in _macs_by_suffix(secrets)]

    def sign(delivery_id: str, timestamp: str, body: bytes) -> Headers:
        headers = [(TIMESTAMP, timestamp)]
        stamp = f"{timestamp}.".encode()
        for plain, timed, mac in macs:
            headers += (plain, "sha256=" + mac(b"", body).hex()), (timed, mac(stamp, body).hex())
        return headers

    return sign


def _github(secrets: Sequence[str]) -> Signer:
    macs = _macs_by_suffix(secrets)

    def sign(delivery_id: str, timestamp: str, body: bytes) -> Headers:
        return [(GITHUB + suffix, "sha256=" + mac(b"", body).hex()) for suffix, mac in macs]

    return sign


def _standard(secrets: Sequence[str]) -> Signer:
    versions = [_standard_version(secret) for secret in secrets]

    def sign(delivery_id: str, timestamp: str, body: bytes) -> Headers:
        stamp = f"{delivery_id}.{timestamp}.".encode()
        entries = " ".join(f"{version},{b64encode(make(stamp, body)).decode()}" for version, make in versions)
        return [(STANDARD_ID, delivery_id), (STANDARD_TIMESTAMP, timestamp), (STANDARD, entries)]

    return sign


def _standard_version(secret: str) -> tuple[str, Mac]:
    key = standard_key(secret)
    if isinstance(key, Ed25519PublicKey):
        raise ValueError(f"a {PUBLIC} key is for the receiver; sign with the {PRIVATE} key of the pair")
    if isinstance(key, Ed25519PrivateKey):
        return "v1a", lambda prefix, body: key.sign(prefix + body)
    return "v1", hmac_sha256(key)


def _macs_by_suffix(secrets: Sequence[str]) -> list[tuple[str, Mac]]:
    return [
        (suffix, hmac_sha256(secret_bytes(each))) for suffix, each in zip(SUFFIXES, secrets, strict=False)
    ]


# Each takes the secret and, during rotation, the previous one. It raises ValueError for a key it cannot use.
SCHEMES: dict[str, Callable[[Sequence[str]], Signer]] = {
    "hermes": _hermes,
    "standard": _standard,
    "github": _github,
}

# The signature's own item in a list such as `t={timestamp},v1={hex}`.
_LISTED = re.compile(r"(?:[\w-]+=[^,;]+([,;] ?))+([\w-]+=\{(?:hex|base64)\})")


def has_room_for_several(value: str) -> bool:
    """Whether a header of this form can hold a signature from each secret, as Stripe's does."""
    return _LISTED.fullmatch(value) is not None


def own_scheme(header: str, signs: str, value: str, secrets: Sequence[str]) -> Signer:
    """The key is a secret's own text, also if it begins with `whsec_`.

    Where `value` has no room for several, the last secret signs. It is also the last in a list, which is
    the one that a receiver sees if it reads the list into a map.
    """
    before, _, after = signs.partition("{body}")
    listed = _LISTED.fullmatch(value)
    templates = [value, *[listed[1] + listed[2]] * (len(secrets) - 1)] if listed else [value]
    macs = [hmac_sha256(secret_bytes(secret)) for secret in secrets[-len(templates) :]]

    def sign(delivery_id: str, timestamp: str, body: bytes) -> Headers:
        fields = {"id": delivery_id, "timestamp": timestamp}
        prefix, rest = before.format_map(fields).encode(), body + after.format_map(fields).encode()
        text = ""
        for template, mac in zip(templates, macs, strict=True):
            digest = mac(prefix, rest)
            text += template.format(hex=digest.hex(), base64=b64encode(digest).decode(), **fields)
        return [(header, text)]

    return sign


# The receiver's side: is this request from someone who holds the key, and is it recent?

_SIGNATURE_HEADERS = frozenset(name.lower() for name in (HERMES, V2, STANDARD, GITHUB))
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
    if _SIGNATURE_HEADERS.isdisjoint(found):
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
        yield "standard", _seconds(headers[STANDARD_TIMESTAMP])
    if secret.startswith((PUBLIC, PRIVATE)):
        return  # anyone could make an HMAC with a public key
    mac = hmac_sha256(secret_bytes(secret))
    timestamp = headers.get(TIMESTAMP.lower())
    if timestamp and _carries(headers, V2, mac(f"{timestamp}.".encode(), body).hex()):
        yield "hermes", _seconds(timestamp)
    expected = "sha256=" + mac(b"", body).hex()
    for scheme, name in (("hermes", HERMES), ("github", GITHUB)):
        if _carries(headers, name, expected):
            yield scheme, _time_in(body, headers)


def _standard_is_good(body: bytes, headers: dict[str, str], secret: str) -> bool:
    try:
        signed = f"{headers[STANDARD_ID]}.{headers[STANDARD_TIMESTAMP]}.".encode() + body
        entries = headers[STANDARD].split()[:_MOST_ENTRIES]
        key = standard_key(secret)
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
    for suffix in SUFFIXES:
        if (offered := headers.get((name + suffix).lower())) and compare_digest(offered.lower(), expected):
            return True
    return False


def _seconds(text: str) -> float | None:
    return float(text) if text.isdigit() and len(text) <= 12 else None


def _time_in(body: bytes, headers: dict[str, str]) -> float | None:
    """The body's own timestamp. A batch is as old as its oldest."""
    try:
        parsed = _parse(body, headers)
        if isinstance(parsed, list):
            return min(parse_iso(each["timestamp"]) for each in parsed)
        return parse_iso(parsed["timestamp"])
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
    if type(secret) is str and _is_key(secret):  # as for each event that is posted to `serve`
        return [secret]
    given = map(revealed, secret if isinstance(secret, list | tuple | set | frozenset) else [secret])
    texts = [each.decode(errors="surrogateescape") if isinstance(each, bytes) else each for each in given]
    usable = [text for text in texts if isinstance(text, str) and _is_key(text)]
    if not usable:
        raise VerificationError("there is no secret to verify with: it is empty, or not text")
    return usable


def _is_key(secret: str) -> bool:
    try:
        # HMAC pads its key with zero bytes, so a key made of them is the empty key.
        return bool(secret_bytes(secret.removeprefix(SHARED)).strip(b"\0 \t\r\n"))
    except UnicodeError:
        return False
