"""The secrets that the config itself holds, in each spelling that they may come back in."""

import html
import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from urllib.parse import quote, quote_plus, unquote, urlsplit

from webhookd.config.model import Config
from webhookd.redaction.rules import LONGEST_HINT, Rule, Span, fold, masked, starting
from webhookd.signing import secret_bytes

_SHORTEST = 4  # hiding anything shorter would shred ordinary text, and give the secret away by the gaps
_DISTINCT = 8  # a shorter secret is hidden only where it stands as a word of its own


def own_rules(config: Config) -> list[Rule]:
    by_hint: dict[str, set[str]] = {}
    for secret in (*config.secrets, *_credentials(config)):
        if len(secret) >= _SHORTEST:
            # Every spelling keeps a run of letters and digits, so one hint serves them all.
            run = max(re.findall(r"[A-Za-z0-9]*", secret), key=len)
            by_hint.setdefault(fold(run[:LONGEST_HINT]), set()).add(secret)
    return [_literals(hint, alike) for hint, alike in by_hint.items()]


def without(secrets: Iterable[str], body: bytes) -> bytes:
    """An answer, with secrets masked that the config does not hold, such as a fetched token."""
    text = body.decode(errors="surrogateescape")
    spans = list(_literals("", {secret for secret in secrets if len(secret) >= _SHORTEST}).find(text, ()))
    return masked(text, spans).encode(errors="surrogateescape")


def topic_rules(config: Config) -> list[Rule]:
    """An ntfy topic is its own password. It may be a plain word, so it is hidden only where JSON names it."""
    urls = [endpoint.url for endpoint in config.endpoints.values() if endpoint.format == "ntfy"]
    topics = {url.partition("?")[0].rstrip("/").rpartition("/")[2] for url in urls}
    return [starting("topic ", r'topic": ?"([\w-]{1,64})"', topics.__contains__)] if topics else []


def _credentials(config: Config) -> Iterator[str]:
    """What requests carry, including the Basic authorization that is made from a URL."""
    for endpoint in config.endpoints.values():
        yield from filter(None, (endpoint.secret, endpoint.previous_secret, endpoint.bearer))
        for url in filter(None, (endpoint.url, endpoint.proxy)):
            try:
                parts = urlsplit(url)
            except ValueError:
                continue
            if parts.username is not None:
                password = unquote(parts.password or "")
                yield password
                yield b64encode(secret_bytes(f"{unquote(parts.username)}:{password}")).decode().rstrip("=")


@lru_cache(maxsize=256)
def _spellings(secret: str) -> frozenset[str]:
    """They are worked out when first needed, as a config may hold thousands of secrets."""
    return frozenset(_spell(secret))


def _spell(secret: str) -> Iterator[str]:
    raw = secret_bytes(secret)
    yield from (secret, html.escape(secret))
    for encoded in (quote(raw), quote(raw, safe=""), quote_plus(raw)):
        yield from (encoded, re.sub(r"%[0-9A-F]{2}", lambda escape: escape[0].lower(), encoded))
    for escaped in (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]):
        yield from (escaped, escaped.replace("/", r"\/"), json.dumps(escaped, ensure_ascii=False)[1:-1])
        # Go's encoder escapes the first three of these, and Gson all five.
        for unsafe in ("[<>&]", "[<>&=']"):
            yield re.sub(unsafe, lambda found: f"\\u{ord(found[0]):04x}", escaped)


def _literals(hint: str, secrets: set[str]) -> Rule:
    def find(text: str, starts: Sequence[int]) -> Iterator[Span]:
        for spelling in chain.from_iterable(map(_spellings, secrets)):
            start = text.find(spelling)
            while start >= 0:
                end = start + len(spelling)
                if len(spelling) >= _DISTINCT or not (
                    text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
                ):
                    yield start, end
                start = text.find(spelling, end)

    return Rule((hint,) if hint else (), find)
