"""Applies the rules to events, to ids and to plain text, and says where in an event something was masked."""

from collections.abc import Callable, Container, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from webhookd import jsontext
from webhookd.agents.hermes.examples import field_names
from webhookd.config.model import Config
from webhookd.errors import RedactionError
from webhookd.formats.paths import children, embedded_json
from webhookd.redaction import known, labels, names, shapes
from webhookd.redaction.rules import MASK, Patterns, Rules, find_as_read, masked

Hide = Callable[[str], str]  # from a text to the same with its secrets masked

_IDS = ("session_id", "event_id", "source")  # what the log is searched by


class Redactor:
    """Masks secrets as one config asks. Each kind of text has its own set of rules; see the methods."""

    def __init__(self, config: Config) -> None:
        settings = config.settings
        self._enabled = settings.redact
        self._patterns = settings.redact_patterns if settings.redact else ()
        self._fields = _field_names(config) if self._patterns else frozenset()
        self._keep = ("hook_event_name", *settings.redact_keep)
        rules = known.own_rules(config)
        self._own = Rules([*rules, *known.topic_rules(config)])
        if settings.redact:
            rules += (*shapes.RULES, *labels.RULES)
        for_events = self._for_events = Rules(rules)
        self._for_text = Rules([*rules, *shapes.SIGNATURES, *known.topic_rules(config)])
        self._for_ids = Rules(shapes.TOKENS if settings.redact else ())
        # The user's patterns must see every key, so with any of those no key is plain.
        self._is_plain = lru_cache(maxsize=4096)(
            lambda key: not (settings.redact_patterns or _is_special(key) or for_events.find(key))
        )

    def payload(self, body: dict[str, Any]) -> bytes:
        """An event's body as it is stored. `body` itself is left as it is. Raises RedactionError."""
        dumped = jsontext.dumps(body)
        # Most events hold no hint, and one pass over their bytes shows it. That pass would miss a hint that
        # a terminal's colour splits, or that JSON in a string spells with an escape, as `\u003d` for `=`.
        disguised = b"\\u00" in dumped or b"\\/" in dumped
        if not self._enabled or not (self._patterns or disguised or self._for_events.may_match(dumped)):
            return dumped
        patterns = self._patterns_for(len(dumped))
        hide_id = _hider(self._for_ids, patterns)
        walk = _Walk(_hider(self._for_events, patterns), hide_id, self._is_plain, self._fields)
        redacted = walk.value(body)
        if redacted is body:
            return dumped
        redacted = dict(zip(body, redacted.values(), strict=True))  # No top-level key is masked.
        redacted |= {key: hide_id(body[key]) for key in _IDS if type(body.get(key)) is str}
        return jsontext.dumps(_restore(body, redacted, self._keep))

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


# Going through an event's values, and into the JSON that its strings hold.

_DEEPEST_EMBEDDING = 4  # JSON in a string in JSON in a string...; past this it is searched as plain text
_MOST_ARGUMENTS, _LONGEST_ARGUMENT = 200, 4096
_MAY_HOLD_TEXT = frozenset({str, dict, list})
_OPENERS = frozenset("{[ \t\r\n")
_VALUE_KEYS = ("value", "Value")
_SESSION_KEYS = ("session_id", "session_key")


def _is_special(key: str) -> bool:
    """Whether this key has a say in what becomes of its value."""
    return names.is_telling(key) or key in _VALUE_KEYS or key.endswith(_SESSION_KEYS)


class _Walk:
    """One pass over JSON values. Whatever needs no change is returned as the same object."""

    def __init__(
        self, hide: Hide, hide_id: Hide, is_plain: Callable[[str], bool], fields: Container[str]
    ) -> None:
        """`is_plain` says that a key neither holds a secret nor says anything of its value.

        The keys in `fields` are never masked. Any other may itself be data, such as an address or a token.
        """
        self._hide, self._hide_id, self._is_plain, self._fields = hide, hide_id, is_plain, fields
        self._embedding = 0

    def value(self, value: Any, name: str = "") -> Any:
        """`name` is the key that the value goes by, if that key could mark it as a secret."""
        kind = type(value)
        if kind is str:
            return MASK if name and names.holds_secret(name, value) else self._string(value)
        if kind is dict:
            return self._object(value, name)
        if kind is list:
            return self._array(value, name)
        return (
            MASK
            if name and kind is int and 999 < value < 10**15 and names.holds_secret(name, str(value))
            else value
        )

    def _object(self, value: dict[str, Any], outer: str) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        changed = False
        for key, item in value.items():
            if not outer and len(key) <= names.LONGEST_NAME and self._is_plain(key):
                new_item = copy[key] = self.value(item) if type(item) in _MAY_HOLD_TEXT else item
            elif key.endswith(_SESSION_KEYS) and type(item) is str and not outer and self._key(key) is key:
                new_item = copy[key] = self._hide_id(item)
            else:
                new_key = self._key(key)
                if new_key is not key:
                    changed = True
                    while new_key in copy or new_key in value:
                        new_key += f" {len(copy)}"
                new_item = copy[new_key] = self.value(item, _name_of(key, value, outer))
            if new_item is not item:
                changed = True
        return copy if changed else value

    def _key(self, key: str) -> str:
        return key if key in self._fields else self._hide(key)

    def _array(self, value: list[Any], outer: str) -> list[Any]:
        copy, changed, name = [], False, outer
        for item in value:
            copy.append(self.value(item, name))
            changed = changed or copy[-1] is not item
            # In a command's arguments, an option names the item after it.
            name = item if type(item) is str and item.startswith("--") and "=" not in item else outer
        if 1 < len(value) <= _MOST_ARGUMENTS and type(value[0]) is str:
            arguments = self._arguments(copy)
            copy, changed = arguments, changed or arguments is not copy
        return copy if changed else value

    def _arguments(self, items: list[Any]) -> list[Any]:
        """A command's arguments, or a header's name and value, say more together than each does alone."""
        if not all(type(item) is str and len(item) <= _LONGEST_ARGUMENT for item in items):
            return items
        line = "\t".join(items)
        if "\t-" not in line and not (len(items) == 2 and names.is_telling(items[0])):
            return items
        hidden = self._hide(line).split("\t")
        return hidden if len(hidden) == len(items) == line.count("\t") + 1 and hidden != items else items

    def _string(self, text: str) -> str:
        inner = embedded_json(text) if text[:1] in _OPENERS else None
        if inner is None or self._embedding == _DEEPEST_EMBEDDING:
            return self._hide(text)
        self._embedding += 1
        try:
            redacted = self.value(inner)
            rewritten = jsontext.dumps(redacted).decode()
        except RecursionError:
            return self._hide(text)
        finally:
            self._embedding -= 1
        if redacted is not inner:
            return rewritten
        # Parsing drops the first value of a repeated key, and that one was not searched.
        shadowed = rewritten.count('"') < text.count('"') and self._hide(text) is not text
        return rewritten if shadowed else text


def _name_of(key: str, siblings: dict[str, Any], outer: str) -> str:
    if key in _VALUE_KEYS:
        # In `{"name": "DB_PASSWORD", "value": ...}` and `{"password": {"value": ...}}` the name is next door.
        label = next(filter(None, map(siblings.get, ("name", "Name", "key", "Key"))), None)
        return label if isinstance(label, str) and names.is_telling(label) else outer
    return names.name_inside(outer, key)


# Where in an event something was masked, and putting back what `redact.keep` names.


def masked_paths(payload: bytes) -> list[str]:
    """The paths that hold the mask, in the event's order, written as `redact.keep` takes them."""
    if MASK.encode() not in payload:
        return []
    found = []
    waiting: list[tuple[tuple[str, ...], Any]] = [((), payload.decode(errors="replace"))]
    while waiting:
        steps, value = waiting.pop()
        if isinstance(value, str) and MASK in value:
            value = embedded_json(value) or value
        if any(isinstance(each, str) and MASK in each for each in (value, *steps[-1:])):
            found.append(".".join(steps))
        elif isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += reversed([((*steps, str(key)), item) for key, item in items])
    return list(filter(None, found))


def _restore(original: Any, redacted: Any, paths: Sequence[str]) -> Any:
    """`redacted`, with the original values at `paths`."""
    if "" in paths:
        return original
    if not paths or redacted is original:
        return redacted
    if isinstance(original, str):
        before, after = embedded_json(original), embedded_json(redacted)
        return jsontext.dumps(_restore(before, after, paths)).decode() if before and after else redacted
    if not isinstance(original, dict | list) or len(original) != len(redacted):
        return redacted
    # Items are paired by position, because a key may itself have been masked.
    masked = redacted.values() if isinstance(redacted, dict) else redacted
    pairs = zip(children(original, paths), masked, strict=True)
    items = [_restore(child, item, rests) for (_, child, rests), item in pairs]
    return dict(zip(redacted, items, strict=True)) if isinstance(redacted, dict) else items
