"""How a key is declared, and how a value is checked against its declaration. The keys are in model.py.

People write `30s`, `"4"`, `yes` and `a, b`. A value is first spelled as JSON would have it, and msgspec
then checks it. No message quotes a value, since any value may be a secret.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple, Protocol, Self

import msgspec

from webhookd.config.environment import Environment, fill_everywhere
from webhookd.config.secrecy import looks_like_token
from webhookd.errors import ConfigError, EntryError

NO_DEFAULT = object()  # A record must have such a key.


class Typed(NamedTuple):
    """A number, a flag or null, with the text that it was written as. A key may want that: `007`, `no`."""

    text: str
    value: int | float | bool | None


class Node(Protocol):
    """A value that knows where it stands, in a YAML file or among a program's arguments."""

    line: int
    place: str  # such as config.yaml:14
    written: str | None  # None for a list or a map
    is_null: bool
    repeated: list[str]  # the keys that a map has twice, once `mapping` has been read

    @property
    def items(self) -> "Sequence[Node] | None": ...

    @property
    def mapping(self) -> "Mapping[str, Node] | None": ...

    def scalar(self) -> str | Typed | None:
        """None if nothing at all is written. Raises ValueError."""


class Fields(dict[str, Any]):
    """What `Kind.resolve` returns for a key that fills several fields."""


@dataclass(frozen=True)
class Kind:
    """What a value may be.

    It goes through `fill`, `spell`, msgspec, `check` and `resolve`, in that order. Each of them may raise a
    ValueError that completes a sentence which begins with the key.
    """

    type: Any  # for msgspec, with its limits
    must_be: str = ""  # what to say if msgspec refuses it
    spell: Callable[[Any], Any] | None = None  # Without one, only JSON's own spelling is taken.
    check: Callable[[Any], Any] = lambda value: value
    fill: Callable[[Any, Environment], Any] = fill_everywhere  # puts in each `${VAR}`
    # It reads the variables and files that the value names, and notes the credentials in it.
    resolve: Callable[[Any, Environment], Any] = lambda value, env: value

    def read(self, value: Any) -> Any:
        """The steps that reach no variable or file."""
        try:
            spelled = self.spell(value) if self.spell else value
            return self.check(msgspec.convert(spelled, self.type, strict=not self.spell))
        except UnicodeError:
            raise ValueError("holds half of a character; check its \\u escapes") from None
        except (msgspec.ValidationError, OverflowError):
            raise ValueError(f"must be {self.must_be}") from None


class Record:
    """A dataclass that is written as a map of its keys, as `retry` is."""

    @classmethod
    def from_keys(cls, given: dict[str, Any], env: Environment) -> Self:
        """`given` holds the fields that were written. Raises ValueError where they do not agree."""
        return cls(**given)


@dataclass(frozen=True)
class Key:
    kind: Kind | type[Record]
    about: str  # The key's row in docs/config.md begins with this, and the OpenAPI document shows it.
    default: Any = NO_DEFAULT
    name: str = ""  # as it is written, if that is not the field's name
    field: str = ""
    secret: bool = False  # It may hold a credential, so no repr shows it and no fingerprint confirms it.
    # Ignoring a slip in it would lose or leak events, so a near miss of its name is an error.
    guarded: bool = False
    nullable: bool = False  # A null in it also removes the format's default.
    tenant: Kind | None = None  # What a tenant may give for it. Without this, a tenant cannot set it.
    also: "Key | None" = None  # a second key that fills the same field

    def filled(self, node: Node, env: Environment) -> Any:
        """The value with its variables put in. Raises EntryError or ValueError."""
        return (self.kind.fill if isinstance(self.kind, Kind) else fill_everywhere)(data_of(node), env)

    def read(self, value: Any, env: Environment, parent: str = "") -> dict[str, Any]:
        """The fields that this value fills. Raises EntryError."""
        path = parent + self.name
        try:
            if isinstance(self.kind, Kind):
                found = self.kind.resolve(self.kind.read(value), env)
            else:
                found = read_record(self.kind, value, env, path)
        except ValueError as error:
            raise EntryError(path, f"{path} {error}") from None
        return found if isinstance(found, Fields) else {self.field: found}


def key(kind: Kind | type[Record], about: str, default: Any = NO_DEFAULT, **options: Any) -> Any:
    """A dataclass's field that a config can set. The options are those of `Key`."""
    declared = Key(kind, about, default, **options)
    shown, metadata = not declared.secret, {"key": declared}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, repr=shown, metadata=metadata)
    if default is NO_DEFAULT:
        return dataclasses.field(repr=shown, metadata=metadata)
    return dataclasses.field(default=default, repr=shown, metadata=metadata)


@cache
def keys_of(record: Any) -> dict[str, Key]:
    """A dataclass's keys, by the names that they are written with."""
    found = {}
    for field in dataclasses.fields(record):
        declared = field.metadata.get("key")
        while declared:
            name = declared.name or field.name
            found[name] = dataclasses.replace(declared, name=name, field=field.name)
            declared = declared.also
    return found


def read_record(record: Any, value: Any, env: Environment, path: str) -> Any:
    """A Record from its map, in which a null leaves a key at its default. Raises EntryError or ValueError."""
    keys = keys_of(record)
    for name in mapping(value):
        if name not in keys:
            raise ValueError(f"has the {unknown_key(name, keys)}")
    given = {name: item for name, item in value.items() if not is_null(item)}
    for name, declared in keys.items():
        if declared.default is NO_DEFAULT and name not in given:
            raise ValueError(f"has no {name}")
    fields: dict[str, Any] = {}
    for name, item in given.items():
        fields |= keys[name].read(item, env, f"{path}.")
    return record.from_keys(fields, env)


def data_of(node: Node) -> Any:
    """A node as maps, lists and scalars. Raises ValueError."""
    if node.written is not None:
        return node.scalar()
    if node.items is not None:
        return [data_of(item) for item in node.items]
    children = node.mapping or {}
    if node.repeated:
        raise ValueError(f"has {quoted(node.repeated[0])} twice")
    return {name: data_of(child) for name, child in children.items()}


# Values as people write them. Each kind's `spell` is made from these.


def is_null(value: Any) -> bool:
    return (value.value if isinstance(value, Typed) else value) is None


def text(value: Any) -> str:
    """A scalar as it was written, so that a number or `no` is text too."""
    if isinstance(value, dict | list):
        raise ValueError(f"must be one value, not a {'map' if isinstance(value, dict) else 'list'}")
    written = (value.text if isinstance(value, Typed) else str(value)).strip()
    if is_null(value) or not written:
        raise ValueError("is empty")
    return written


def number(value: Any) -> str:
    """The text of a quantity, with YAML's spellings such as `1_000` made plain."""
    amount = value.value if isinstance(value, Typed) else value
    if type(amount) is float:
        return f"{amount:f}"
    return str(amount) if type(amount) is int else text(value)


def listed(value: Any) -> list[Any]:
    """The items of a list, or one bare value."""
    return value if isinstance(value, list) else [value]


def items(value: Any) -> Iterator[Any]:
    """A list, one bare value, `a, b`, or a list that was saved as a string."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        from webhookd.config.document import parse_document  # A program's own lists need no YAML parser.

        try:
            value = data_of(parse_document(value, ""))
        except ConfigError:
            raise ValueError("begins with [ but is not a list such as [a, b]") from None
    for item in listed(value):
        yield from filter(str.strip, text(item).split(",")) if isinstance(item, str) else [item]


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("must be a map of keys to values")
    return value


def plain(value: Any) -> Any:
    """Any value that JSON can hold."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Typed):
        return (
            value.text if isinstance(value.value, float) and not math.isfinite(value.value) else value.value
        )
    return value


def nearest(key: str, known: Collection[str]) -> str | None:
    """The known key that this one is a slip for, whatever its case and separators."""
    by_letters = {_letters(name): name for name in known}
    matches = get_close_matches(_letters(key), by_letters, n=1, cutoff=0.75)
    return by_letters[matches[0]] if matches else None


def unknown_key(key: str, known: Collection[str]) -> str:
    meant = nearest(key, known)
    return f"unknown key {quoted(key)}" + (f'; did you mean "{meant}"?' if meant else "")


def quoted(key: str) -> str:
    # In `{secret:abc}`, the missing space makes the secret part of the key.
    shown = re.split(r"[^\w.*-]", key, maxsplit=1)[0][:60]
    if looks_like_token(shown) and not re.fullmatch(r"[A-Za-z_.-]{1,30}", shown):
        shown = ""
    return f'"{shown}"' if shown == key else f'"{shown}..."'


def _letters(key: str) -> str:
    return key.partition(":")[0][:60].lower().replace("-", "").replace("_", "").replace(" ", "")
