"""URLs: checking them, and keeping their secret parts out of sight."""

import re
from itertools import pairwise
from urllib.parse import unquote, unquote_plus, urlsplit

import idna

from webhookd.config.secrecy import is_credential, looks_like_token, names_an_id

MASK = "***"
WEB = ("http", "https")
_PROXIES = (*WEB, "socks5", "socks5h")
# A part of a template that Jinja evaluates. One that is never closed runs to the end.
JINJA = re.compile(r"(\{\{.*?(?:\}\}|\Z)|\{%.*?(?:%\}|\Z))", re.S)

# Any word can be a secret (an ntfy topic is one), so a path shows only words known not to be.
_PLAIN_SEGMENT = re.compile(
    r"(?i)|v\d{1,2}|api|(?:web)?hooks?|hermes|events?|ingest|incoming|inbound|outbound|callback|notify"
    r"|services|push|logs|loki|otlp|sendMessage|projects|trigger|pipeline|job|build|invoke|ci|alerts?"
)
_GITHUB_PATH = re.compile(r"(?:/api/v3)?/repos/[\w.-]+/[\w.-]+/dispatches/?")
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)*\.?|[0-9a-f:.]*:[0-9a-f:.]*(?:%\w+)?")
# In /tenants/acme2026eu/ or /job/Deploy2Prod/, the first segment says that the second is only a name.
_COLLECTION = re.compile(
    r"(?i)(?:tenant|org|organi[sz]ation|account|customer|team|user|workspace|project|repo|job|pipeline|app"
    r"|namespace|environment|instance|subscription|resourcegroup|realm)s?"
)
_PARAMETER = re.compile(r"[A-Za-z_][\w.\[\]-]{0,30}")


def check_url(url: str, schemes: tuple[str, ...] = WEB) -> str:
    """Return the URL with its scheme in lower case. Raises ValueError, which never quotes it."""
    scheme, found, rest = url.partition("://")
    if "${" in url:
        raise ValueError("holds a ${...} that is not a plain ${NAME}; defaults are not supported")
    if not found or scheme.lower() not in schemes:
        raise ValueError(f"must begin with {':// or '.join(schemes)}://")
    if not url.isprintable() or " " in url:
        raise ValueError("holds a space or a control character; write a space as %20")
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        spelled = host if host.isascii() else idna.encode(host, uts46=True).decode()
        if not _HOST.fullmatch(spelled) or not spelled.encode("idna"):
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
    if not host.isascii() and idna.uts46_remap(host) != host:
        # Some letters, such as the Thai vowel "am", have another form in a host name. httpx wants that one.
        rest = re.sub(re.escape(host), spelled, rest, count=1, flags=re.I)
    return f"{scheme.lower()}://{rest}"


def check_proxy_url(url: str) -> str:
    return check_url(url, _PROXIES)


def check_public_url(url: str) -> str:
    """Return it with no slash at the end, so that a path can follow."""
    url = check_url(url)
    if "?" in url or "#" in url or "@" in urlsplit(url).netloc:
        raise ValueError("can have a path, but no user, ? or #, as in https://example.com/hooks")
    return url.rstrip("/")


def check_link(url: str) -> str:
    """An address for a page to hold. Its host may go into a Content-Security-Policy, so it must be plain."""
    if not re.fullmatch(r"(?:https?://[A-Za-z0-9.-]+(?::[0-9]{1,5})?(?![^/?#])|/(?!/))[^\s\\]*", url):
        raise ValueError("must be a path such as /account, or a URL such as https://example.com/account")
    return url


def check_endpoint_url(url: str) -> str:
    """An endpoint's URL may be a template, but no event may choose where the request goes."""
    if "{{" not in url:
        return check_url(url)
    start = re.match(r"[^{/]*//[^{/?#]*[/?]", url)
    if not start:
        raise ValueError("can hold {{ }} only in its path and query, after http://HOST/ or https://HOST/")
    check_url(JINJA.sub("0", url))
    return check_url(start[0]) + url[start.end() :]


def check_apprise_url(url: str) -> str:
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", url) or not url.isprintable():
        raise ValueError("must be an Apprise URL on one line, such as gotify://HOST/TOKEN")
    if "{{" in url:
        raise ValueError("cannot hold {{ }} with format apprise")
    return url


def show_url(url: str) -> str:
    """The URL without its user, password, query values and any path segment that could be a token."""
    if scheme := other_scheme(url):
        return f"{scheme}://{MASK}"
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


def other_scheme(url: str) -> str | None:
    """The scheme of a URL such as Apprise's, in which even the host may be a token."""
    match = re.match(r"([a-z][a-z0-9+.-]{0,30})://", url.lower())
    return match[1] if match and match[1] not in _PROXIES else None


def url_secrets(url: str) -> set[str]:
    """The parts of a URL that give access, as written and as decoded."""
    address, _, query = JINJA.sub("", url).partition("?")
    authority, _, path = address.partition("://")[2].partition("/")
    user, _, password = authority.rpartition("@")[0].partition(":")
    found = {password or user, *filter(looks_like_token, [user])}
    segments = path.partition("#")[0].split("/")
    if other_scheme(url):
        segments = [authority.rpartition("@")[2], *segments]
    if not _GITHUB_PATH.fullmatch(f"/{path}"):
        for before, segment in pairwise(["", *segments]):
            if looks_like_token(segment) and not (_COLLECTION.fullmatch(before) or names_an_id(before)):
                found |= {segment, segment.removeprefix("bot") if ":" in segment else ""}  # Telegram's
    values = {value for name, value in _parameters(query.partition("#")[0]) if is_credential(name, value)}
    return found | values | set(map(unquote, found | values)) | set(map(unquote_plus, values))


def _parameters(query: str) -> list[tuple[str, str]]:
    """Names and values. What has no plausible name is all value."""
    pairs = []
    for item in filter(None, query.split("&")):
        name, _, value = item.partition("=")
        named = value.strip("=") and _PARAMETER.fullmatch(name)
        pairs.append((name, value) if named else ("", item))
    return pairs
