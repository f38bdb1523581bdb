"""The secrets that the config itself holds, in each spelling that they may come back in."""

import html
import json
import re
from base64 import b64encode
from collections.abc import Iterator
from urllib.parse import quote, quote_plus, unquote, urlsplit

from webhookd.config.model import Config
from webhookd.wire.keys import secret_bytes
from webhookd.wire.redaction.rule import Rule, Span, fold

_SHORTEST = 4  # hiding anything shorter would shred ordinary text, and give the secret away by the gaps
_DISTINCT = 8  # a shorter secret is hidden only where it stands as a word of its own


def own_rules(config: Config) -> list[Rule]:
    secrets = {secret for secret in (*config.secrets, *_credentials(config)) if len(secret) >= _SHORTEST}
    by_hint: dict[str, set[str]] = {}
    for secret in secrets:
        spellings = set(_spellings(secret))
        # Every spelling keeps a run of letters and digits, so one hint mostly serves them all.
        run = max(re.findall(r"[A-Za-z0-9]*", secret), key=len)
        by_hint.setdefault(fold(run.encode()), set()).update(spellings)
    return [_literals(hint, spellings) for hint, spellings in by_hint.items()]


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


def _spellings(secret: str) -> Iterator[str]:
    raw = secret_bytes(secret)
    yield from (secret, html.escape(secret))
    for encoded in (quote(raw), quote(raw, safe=""), quote_plus(raw)):
        yield from (encoded, re.sub(r"%[0-9A-F]{2}", lambda escape: escape[0].lower(), encoded))
    for escaped in (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]):
        yield from (escaped, escaped.replace("/", r"\/"), json.dumps(escaped, ensure_ascii=False)[1:-1])
        # Go's encoder escapes the first three of these, and Gson all five.
        for unsafe in ("[<>&]", "[<>&=']"):
            yield re.sub(unsafe, lambda found: f"\\u{ord(found[0]):04x}", escaped)


def _literals(hint: str, spellings: set[str]) -> Rule:
    def find(text: str) -> Iterator[Span]:
        for spelling in spellings:
            start = text.find(spelling)
            while start >= 0:
                end = start + len(spelling)
                if len(spelling) >= _DISTINCT or not (
                    text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
                ):
                    yield start, end
                start = text.find(spelling, end)

    return Rule((hint,), find)
