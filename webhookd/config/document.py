"""YAML 1.1 as a tree whose values know their line and how they were written.

The tree unfolds only where it is read, so the rest of a Hermes config costs nothing and cannot fail.
"""

import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from webhookd.encoding import decode_text
from webhookd.errors import ConfigError

MAX_FILE_BYTES = 2 * 1024 * 1024
# A few lines of aliases can stand for billions of values, or for themselves.
_MAX_VALUES = 200_000
_MAX_DEPTH = 40
_TAG = "tag:yaml.org,2002:"
_LONG_QUOTE = re.compile(r""" ?(?:'[^' ]{4,}'|"[^" ]{4,}")""")


@dataclass
class _Source:
    label: str
    yaml: YAML
    fixed_line: int | None  # for a document that is itself a string in the file
    values: int = 0


class Node:
    def __init__(self, raw: Any, source: _Source, line: int, depth: int = 0) -> None:
        self._raw, self._source, self._depth = raw, source, depth
        self.line = source.fixed_line or line
        self.repeated: list[str] = []  # keys written twice; filled in by `mapping`
        source.values += 1
        if source.values > _MAX_VALUES or depth > _MAX_DEPTH:
            raise ConfigError(f"{self.place}: too many or too deeply nested values; check the aliases (*)")

    @property
    def place(self) -> str:
        return f"{self._source.label}:{self.line}"

    @property
    def written(self) -> str | None:
        """A scalar's own text, before YAML makes `010` into 8 or `no` into false."""
        return str(self._raw.value) if isinstance(self._raw, ScalarNode) else None

    @property
    def is_null(self) -> bool:
        return self._raw is None or self._raw.tag == _TAG + "null"

    @property
    def scalar(self) -> str | int | float | bool | None:
        """Raises ValueError for a list or a map. Dates stay text, as they are in JSON."""
        if self.written is None:
            raise ValueError(f"must be one value, not a {'map' if self.items is None else 'list'}")
        if not self._raw.tag.startswith(_TAG):
            raise ValueError("begins with !, which YAML reads as a tag; put it in quotes")
        if self._raw.tag.removeprefix(_TAG) not in ("null", "bool", "int", "float"):
            return self.written
        try:
            with warnings.catch_warnings(action="ignore"):  # about 1e3, which YAML 1.1 spells 1.0e3
                return self._source.yaml.constructor.construct_object(self._raw)  # type: ignore[no-any-return]
        except (ValueError, LookupError, YAMLError):
            return self.written

    @cached_property
    def items(self) -> "list[Node] | None":
        if not isinstance(self._raw, SequenceNode):
            return None
        return [self._child(raw, raw) for raw in self._raw.value]

    @cached_property
    def mapping(self) -> "dict[str, Node] | None":
        if not isinstance(self._raw, MappingNode):
            return None
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, raw in self._raw.value:
            child = self._child(raw, key)
            if key.tag == _TAG + "merge":
                for base in child.items or [child]:
                    merged = (base.mapping or {}) | merged
                    self.repeated += base.repeated
                continue
            name = key.value if isinstance(key, ScalarNode) else "{...}"
            if name in own:
                self.repeated.append(name)
            own[name] = child
        return merged | own

    def embedded(self) -> "Node":
        """The document that this string holds."""
        return _compose(self.written or "", self._source.label, self.line)

    def _child(self, raw: Any, at: Any) -> "Node":
        return Node(raw, self._source, at.start_mark.line + 1, self._depth + 1)


def read_document(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise ValueError("a config can be at most 2 MiB")
        return _compose(decode_text(raw), path.name)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path.name}: {error}") from None


def _compose(text: str, label: str, fixed_line: int | None = None) -> Node:
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    yaml.composer.warn_double_anchors = False
    try:
        return Node(yaml.compose(text), _Source(label, yaml, fixed_line), 1)
    except RecursionError:
        raise ConfigError(f"{label}: not valid YAML: it is nested too deeply") from None
    except (YAMLError, AssertionError) as error:  # ruamel.yaml asserts that it knows a %YAML version
        line, cause = _explain(error, text)
        raise ConfigError(f"{label}:{fixed_line or line}: not valid YAML: {cause}") from None


def _explain(error: Exception, text: str) -> tuple[int, str]:
    """The line and the cause. The library's own message quotes the line, which may hold a secret."""
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        position = getattr(error, "position", 0)
        return text.count("\n", 0, position) + 1, "it holds a control character or an unknown directive"
    cause = _LONG_QUOTE.sub(lambda m: m[0] if "<" in m[0] else "", getattr(error, "problem", None) or "")
    context, start = getattr(error, "context", None) or "", getattr(error, "context_mark", None)
    if start is not None and start.line != mark.line and "block" not in context:
        cause += f" ({context} that begins on line {start.line + 1})"
    line = text.split("\n")[mark.line : mark.line + 1] or [""]
    if "\t" in line[0]:
        cause += "; indent with spaces, not tabs"
    elif "\xa0" in "".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]):
        cause += "; there is a no-break space here, as a web page leaves; retype it"
    elif any(sign in line[0] for sign in ("*", "${", "{{")):
        cause += "; put quotes around a value that holds *, ${VAR} or {{ }}"
    return mark.line + 1, cause
