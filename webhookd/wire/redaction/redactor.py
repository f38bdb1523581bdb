"""Applies the rules to an event's values, and to plain text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from webhookd import jsontext
from webhookd.config.model import Config
from webhookd.wire.paths import embedded_json
from webhookd.wire.redaction import names, shapes
from webhookd.wire.redaction.known import own_rules
from webhookd.wire.redaction.rule import Rule, Span, fold

MASK = "[redacted]"

_DEEPEST_EMBEDDING = 4  # JSON in a string in JSON in a string...; past this it is searched as plain text
_Hinted = Sequence[tuple[str, Rule]]


class Redactor:
    def __init__(self, config: Config) -> None:
        settings = config.settings
        self._enabled = settings.redact
        rules = own_rules(config)
        if settings.redact:
            rules += (*shapes.RULES, *names.RULES, *map(_user_rule, settings.redact_patterns))
        self._for_events = _by_hint(rules)
        self._for_text = _by_hint([*rules, *shapes.SIGNATURES])

    def payload(self, body: dict[str, Any]) -> bytes:
        """An event's body as it is stored. `body` itself is left as it is."""
        dumped = jsontext.dumps(body)
        if not self._enabled:
            return dumped
        # JSON inside a string may spell a hint with an escape, such as `\u003d` for `=`.
        escaped = b"\\" in dumped and (b"\\\\u00" in dumped or b"\\\\/" in dumped)
        hinted = self._for_events if escaped else _hinted_at(dumped, self._for_events)
        if not hinted:
            return dumped
        walk = _Walk(hinted)
        return jsontext.dumps(
            {key: walk.value(item) if key != "hook_event_name" else item for key, item in body.items()}
        )

    def text(self, text: str) -> str:
        """An error or a log line. The config's own secrets are hidden even with `redact: false`."""
        return _hide(text, self._for_text)

    def response(self, body: bytes) -> bytes:
        """A receiver's answer, which may echo the request. Redact it first, and cut it afterwards."""
        if len(body) < 4:
            return body
        return self.text(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")


class _Walk:
    """One pass over JSON values. Whatever needs no change is returned as the same object."""

    def __init__(self, hinted: _Hinted, embedding: int = 0) -> None:
        self._hinted = hinted
        self._embedding = embedding

    def value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, str):
            return MASK if key and names.holds_secret(key, value) else self._string(value)
        if isinstance(value, dict):
            return self._object(value, key)
        if isinstance(value, list):
            return self._array(value, key)
        if type(value) is int and value > 999 and names.kind_of(key[-80:]) == "password":
            return MASK
        return value

    def _object(self, value: dict[str, Any], outer_key: str) -> dict[str, Any]:
        # In `{"name": "DB_PASSWORD", "value": ...}` and `{"password": {"value": ...}}` the name is next door.
        label = value.get("name") or value.get("Name") or value.get("key")
        label = label if isinstance(label, str) else outer_key
        copy: dict[str, Any] = {}
        changed = False
        for key, item in value.items():
            new_key = _hide(key, self._hinted)
            if new_key is not key and (new_key in copy or new_key in value):
                new_key += f" {len(copy)}"
            new_item = copy[new_key] = self.value(item, label if key in ("value", "Value") else key)
            changed = changed or new_key is not key or new_item is not item
        return copy if changed else value

    def _array(self, value: list[Any], key: str) -> list[Any]:
        copy, changed, name = [], False, key
        for item in value:
            copy.append(self.value(item, name))
            changed = changed or copy[-1] is not item
            # In a command's arguments, an option names the item after it.
            name = item if isinstance(item, str) and item.startswith("--") and "=" not in item else key
        return copy if changed else value

    def _string(self, text: str) -> str:
        inner = embedded_json(text) if self._embedding < _DEEPEST_EMBEDDING else None
        if inner is None:
            return _hide(text, self._hinted)
        try:
            redacted = _Walk(self._hinted, self._embedding + 1).value(inner)
            rewritten = jsontext.dumps(redacted).decode()
        except RecursionError:
            return _hide(text, self._hinted)
        if redacted is not inner:
            return rewritten
        # Parsing drops the first value of a repeated key, and that one was not searched.
        shadowed = rewritten.count('"') < text.count('"') and _hide(text, self._hinted) is not text
        return rewritten if shadowed else text


def _hide(text: str, hinted: _Hinted) -> str:
    rules = {rule for _, rule in _hinted_at(text.encode(errors="replace"), hinted)}
    spans = sorted(span for rule in rules for span in rule.find(text))
    return _masked(text, spans) if spans else text


def _masked(text: str, spans: Iterable[Span]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end in spans:
        if start > done or not pieces:
            pieces += text[done:start], MASK
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _hinted_at(data: bytes, hinted: _Hinted) -> _Hinted:
    folded = fold(data)
    return [pair for pair in hinted if pair[0] in folded]


def _by_hint(rules: Iterable[Rule]) -> _Hinted:
    return [(hint, rule) for rule in rules for hint in rule.hints]


def _user_rule(pattern: re.Pattern[str]) -> Rule:
    return Rule(("",), lambda text: [match.span() for match in pattern.finditer(text) if match[0]])
