"""URLs: checking them, and keeping their secret parts out of sight."""

import re
from urllib.parse import unquote, unquote_plus, urlsplit

from webhookd.config.secrecy import looks_like_token, names_a_secret

MASK = "***"

# Any word can be a secret (an ntfy topic is one), so a path shows only words known not to be.
_PLAIN_SEGMENT = re.compile(
    r"(?i)|v\d{1,2}|api|(?:web)?hooks?|hermes|events?|ingest|incoming|inbound|outbound|callback|notify"
    r"|services|push|logs|loki|otlp|sendMessage|projects|trigger|pipeline|job|build|invoke|ci|alerts?"
)
_GITHUB_PATH = re.compile(r"(?:/api/v3)?/repos/[\w.-]+/[\w.-]+/dispatches/?")
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)*\.?|[0-9a-f:.]*:[0-9a-f:.]*(?:%\w+)?")
_PARAMETER = re.compile(r"[A-Za-z_][\w.\[\]-]{0,30}")


def check_url(url: str) -> str:
    """Return the URL with its scheme in lower case. Raises ValueError, which never quotes it."""
    scheme, found, rest = url.partition("://")
    if not found or scheme.lower() not in ("http", "https"):
        raise ValueError("must begin with http:// or https://")
    if not url.isprintable() or " " in url:
        raise ValueError("holds a space or a control character; write a space as %20")
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        if not _HOST.fullmatch(host) or not host.encode("idna"):
            raise ValueError
    except ValueError:
        raise ValueError("has no valid host name") from None
    try:
        if parts.port == 0:
            raise ValueError
    except ValueError:
        raise ValueError(
            "has a port that is not a number from 1 to 65535; percent-encode any / ? or # in a password"
        ) from None
    return f"{scheme.lower()}://{rest}"


def show_url(url: str) -> str:
    """The URL without its user, password, query values and any path segment that could be a token."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 - a bad port may be the first half of a password
    except ValueError:
        return MASK
    if not parts.netloc:
        return MASK if url else ""
    user, _, address = parts.netloc.rpartition("@")
    path = parts.path
    if not _GITHUB_PATH.fullmatch(path):
        path = "/".join(part if _PLAIN_SEGMENT.fullmatch(part) else MASK for part in path.split("/"))
    query = "&".join(f"{name}={MASK}" if name else MASK for name, _ in _parameters(parts.query))
    return f"{parts.scheme}://{MASK + '@' if user else ''}{address}{path}{'?' if query else ''}{query}"


def url_secrets(url: str) -> set[str]:
    """The parts of a valid URL that give access, as written and as decoded."""
    parts = urlsplit(url)
    found = {parts.password or parts.username or ""}
    if looks_like_token(parts.username or ""):
        found.add(parts.username or "")
    if not _GITHUB_PATH.fullmatch(parts.path):
        tokens = set(filter(looks_like_token, parts.path.split("/")))
        found |= tokens | {token.removeprefix("bot") for token in tokens if ":" in token}  # Telegram's
    values = {v for name, v in _parameters(parts.query) if names_a_secret(name) or looks_like_token(v)}
    return found | values | set(map(unquote, found | values)) | set(map(unquote_plus, values))


def _parameters(query: str) -> list[tuple[str, str]]:
    """Names and values. What has no plausible name is all value."""
    pairs = []
    for item in filter(None, query.split("&")):
        name, _, value = item.partition("=")
        named = value.strip("=") and _PARAMETER.fullmatch(name)
        pairs.append((name, value) if named else ("", item))
    return pairs
