"""Goes through an event's values, and into the JSON that its strings hold."""

from collections.abc import Callable, Container
from typing import Any

from webhookd import jsontext
from webhookd.formats.paths import embedded_json
from webhookd.redaction import names
from webhookd.redaction.rule import MASK

Hide = Callable[[str], str]

_DEEPEST_EMBEDDING = 4  # JSON in a string in JSON in a string...; past this it is searched as plain text
_MOST_ARGUMENTS, _LONGEST_ARGUMENT = 200, 4096
_MAY_HOLD_TEXT = frozenset({str, dict, list})
_OPENERS = frozenset("{[ \t\r\n")
_VALUE_KEYS = ("value", "Value")
_SESSION_KEYS = ("session_id", "session_key")


def is_special(key: str) -> bool:
    """Whether this key has a say in what becomes of its value."""
    return names.is_telling(key) or key in _VALUE_KEYS or key.endswith(_SESSION_KEYS)


class Walk:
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
