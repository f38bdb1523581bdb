"""Readers for the kinds of value that settings and endpoints share.

Each takes a node and the environment. Its ValueError completes a sentence that begins with the key,
and never quotes the value.
"""

import math
import re
from collections.abc import Callable, Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from webhookd.config.document import Node
from webhookd.config.environment import VARIABLE_NAME, Environment, UnsetError
from webhookd.config.locate import absolute
from webhookd.config.secrecy import looks_like_token
from webhookd.config.units import parse_duration, parse_size

T = TypeVar("T")
Reader = Callable[[Node, Environment], T]

_FLAGS = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "off", "0"), False)
_LONGEST_LABEL = 200
_JOINER = re.compile("[\u200c\u200d]")  # unprintable to Python, but part of many emoji and Persian words


def text(node: Node, env: Environment) -> str:
    """A scalar as it was written, so that a number or `no` is text too."""
    if node.scalar is None or not (node.written or "").strip():
        raise ValueError("is empty")
    return env.expand(node.written or "").strip()


def label(node: Node, env: Environment) -> str:
    value = text(node, env)
    if len(value) > _LONGEST_LABEL or not _JOINER.sub("", value).isprintable():
        raise ValueError(f"must be one line of at most {_LONGEST_LABEL} characters")
    return value


def words(node: Node, env: Environment) -> tuple[str, ...]:
    """A list, one bare value, or a list that was saved as a string."""
    items = node.items
    if items is None and text(node, env).startswith("["):
        items = node.embedded().items
    parts = (
        part.strip() for item in ([node] if items is None else items) for part in text(item, env).split(",")
    )
    return tuple(dict.fromkeys(filter(None, parts)))


def flag(node: Node, env: Environment) -> bool:
    value = _FLAGS.get(text(node, env).lower())
    if value is None:
        raise ValueError("must be true or false")
    return value


def is_flag(node: Node, env: Environment) -> bool:
    return node.written is not None and text(node, env).lower() in _FLAGS


def count(node: Node, env: Environment) -> int:
    match = re.fullmatch(r"\+?0*([1-9]\d{0,5}|1000000)(?:\.0*)?", number(node, env))
    if not match:
        raise ValueError("must be a whole number from 1 to 1000000")
    return int(match[1])


def duration(node: Node, env: Environment) -> float:
    return parse_duration(number(node, env))


def positive_duration(node: Node, env: Environment) -> float:
    if seconds := duration(node, env):
        return seconds
    raise ValueError("must be longer than 0s")


def size(node: Node, env: Environment) -> int:
    if amount := parse_size(number(node, env)):
        return amount
    raise ValueError("must be more than 0 bytes")


def number(node: Node, env: Environment) -> str:
    """The text of a quantity, with YAML's spellings such as `1_000` made plain."""
    value = node.scalar
    return f"{value:f}" if type(value) is float else str(value) if type(value) is int else text(node, env)


def file(node: Node, env: Environment) -> Path:
    return absolute(env.path.parent / Path(text(node, env)).expanduser())


def variable(node: Node, env: Environment) -> str:
    name = str(node.scalar or "").strip()
    if not VARIABLE_NAME.fullmatch(name):
        raise ValueError("must be a variable's bare name, such as MY_SECRET; the value goes in .env")
    return name


def plain(node: Node, env: Environment) -> Any:
    """Any value that JSON can hold."""
    if node.mapping is not None:
        return {key: plain(child, env) for key, child in mapping(node).items()}
    if node.items is not None:
        return [plain(item, env) for item in node.items]
    value = node.scalar
    if isinstance(value, float) and not math.isfinite(value):
        return node.written
    return env.expand(value) if isinstance(value, str) else value


def mapping(node: Node) -> dict[str, Node]:
    if node.mapping is None:
        raise ValueError("must be a map of keys to values")
    if node.repeated:
        raise ValueError(f"has {quoted(node.repeated[0])} twice")
    return node.mapping


def record(node: Node, env: Environment, readers: dict[str, Reader[Any]]) -> dict[str, Any]:
    """A nested map with fixed keys. A null leaves a key at its default."""
    values = {}
    for key, child in mapping(node).items():
        if key not in readers:
            raise ValueError(f"has the {unknown_key(key, readers)}")
        try:
            if not child.is_null:
                values[key] = readers[key](child, env)
        except UnsetError:
            raise
        except ValueError as error:
            raise ValueError(f"has a {key} that {error}") from None
    return values


def complaint(key: str, error: ValueError) -> str:
    return str(error) if isinstance(error, UnsetError) else f"{key} {error}"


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
    return re.sub(r"[-_ ]", "", key.partition(":")[0][:60].lower())
