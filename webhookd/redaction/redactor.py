"""Applies the rules to events, to ids, and to plain text."""

from functools import lru_cache
from itertools import chain
from typing import Any

from webhookd import jsontext
from webhookd.config.model import Config
from webhookd.errors import RedactionError
from webhookd.event.examples import field_names
from webhookd.redaction import commands, keys, known, labels, shapes
from webhookd.redaction.paths import restore
from webhookd.redaction.patterns import Patterns
from webhookd.redaction.reading import find_as_read
from webhookd.redaction.rule import MASK, Rules, masked
from webhookd.redaction.walk import Hide, Walk, is_special

_IDS = ("session_id", "event_id", "source")  # what the log is searched by


class Redactor:
    def __init__(self, config: Config) -> None:
        settings = config.settings
        self._enabled = settings.redact
        self._patterns = settings.redact_patterns if settings.redact else ()
        self._fields = _field_names(config) if self._patterns else frozenset()
        self._keep = ("hook_event_name", *settings.redact_keep)
        rules = known.own_rules(config)
        self._own = Rules([*rules, *known.topic_rules(config)])
        if settings.redact:
            rules += (*shapes.RULES, *keys.RULES, *commands.RULES, *labels.RULES)
        for_events = self._for_events = Rules(rules)
        self._for_text = Rules([*rules, *shapes.SIGNATURES, *known.topic_rules(config)])
        self._for_ids = Rules(shapes.TOKENS if settings.redact else ())
        # The user's patterns must see every key, so with any of those no key is plain.
        self._is_plain = lru_cache(maxsize=4096)(
            lambda key: not (settings.redact_patterns or is_special(key) or for_events.find(key))
        )

    def payload(self, body: dict[str, Any]) -> bytes:
        """An event's body as it is stored. `body` itself is left as it is. Raises RedactionError."""
        dumped = jsontext.dumps(body)
        # A colour may split a hint, and JSON in a string may spell one with an escape, as `\u003d` for `=`.
        disguised = b"\\u00" in dumped or b"\\/" in dumped
        if not self._enabled or not (self._patterns or disguised or self._for_events.may_match(dumped)):
            return dumped
        patterns = self._patterns_for(len(dumped))
        hide_id = _hider(self._for_ids, patterns)
        redacted = Walk(_hider(self._for_events, patterns), hide_id, self._is_plain, self._fields).value(body)
        if redacted is body:
            return dumped
        redacted = dict(zip(body, redacted.values(), strict=True))  # The envelope's keys always stay.
        redacted |= {key: hide_id(body[key]) for key in _IDS if type(body.get(key)) is str}
        return jsontext.dumps(restore(body, redacted, self._keep))

    def identifier(self, text: str) -> str:
        """An id that the log is searched by. Only a vendor's token or a user's pattern is masked in it."""
        try:
            return _hider(self._for_ids, self._patterns_for(len(text)))(text)
        except RedactionError:
            return MASK

    def text(self, text: str) -> str:
        """An error or a log line. The config's own secrets are hidden even with `redact: false`."""
        try:
            return _hider(self._for_text, self._patterns_for(len(text)))(text)
        except RedactionError as error:
            return f"[withheld: {error}]"

    def response(self, body: bytes) -> bytes:
        """A receiver's answer, which may echo the request. Redact it first, and cut it afterwards."""
        if not (self._patterns or b"\\" in body or b"\x1b" in body or self._for_text.may_match(body)):
            return body
        return self.text(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def known(self, text: str) -> str:
        """A stored event or a request's body, to be shown as it is sent but for the config's own secrets."""
        return masked(text, self._own.find(text))

    def _patterns_for(self, size: int) -> Patterns | None:
        return Patterns(self._patterns, size) if self._patterns else None


def _field_names(config: Config) -> frozenset[str]:
    """The keys that webhookd or an entry looks values up by. `omit` would miss one that was masked."""
    entries = config.endpoints.values()
    clauses = (c for e in entries for each in (e.when, e.unless) if not isinstance(each, str) for c in each)
    paths = chain(*clauses, *(e.omit for e in entries), *(e.fields or () for e in entries))
    return field_names() | {step for path in paths for step in path.split(".")}


def _hider(rules: Rules, patterns: Patterns | None) -> Hide:
    if patterns is None:
        return lambda text: masked(text, find_as_read(rules, text))
    return lambda text: masked(text, find_as_read(rules, text) + patterns.find(text))
