"""YAML 1.1 as a tree whose values know where they stand and how they were written.

libyaml parses the text into Spans, which is all that an edit needs. To read a config, a YamlNode follows the
aliases and merges. It does so only where it is read, so the rest of a Hermes config cannot make it fail.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

import msgspec
import yaml
from yaml.constructor import SafeConstructor
from yaml.reader import ReaderError
from yaml.resolver import Resolver

from webhookd.config.schema import Typed
from webhookd.encoding import decode_text
from webhookd.errors import ConfigError

MAX_FILE_BYTES = 2 * 1024 * 1024
_MAX_NESTING = 300  # as written, anywhere in the file
# A few lines of aliases can stand for billions of values, or for themselves.
_MAX_VALUES = 400_000
_MAX_DEPTH = 40
_CHARACTERS_PER_VALUE = 100  # long text counts as several values
_TAG = "tag:yaml.org,2002:"
_TYPED = frozenset(_TAG + kind for kind in ("null", "bool", "int", "float"))


class _Scalars(SafeConstructor, Resolver):
    """PyYAML's reading of a scalar, and also `y`, `n` and `1e3` as a newer Hermes reads them."""

    bool_values: ClassVar[dict[str, bool]] = SafeConstructor.bool_values | {"y": True, "n": False}


_Scalars.add_implicit_resolver(_TAG + "bool", re.compile("[yYnN]$"), "yYnN")
_Scalars.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?[0-9][0-9_]*(?:\.[0-9_]*)?[eE][-+]?[0-9]+$"), "-+0123456789"
)


class Span(msgspec.Struct, eq=False):
    """A value as it stands in the text. `start` and `end` count characters."""

    kind: Literal["map", "list", "scalar", "alias"]
    start: int
    end: int
    line: int
    column: int
    value: str = ""  # of a scalar
    tag: str | None = None  # None if none is written and, for a scalar, if it has no quotes
    flow: bool = False  # It is written in [] or {}.
    children: list["Span"] = []  # in a map, keys and values by turns
    anchored: "Span | None" = None  # what an alias stands for

    @property
    def pairs(self) -> list[tuple["Span", "Span"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True)) if self.kind == "map" else []


class _NotYamlError(ValueError):
    """Its arguments are the line and the cause."""


def parse(text: str) -> Span:
    """For an edit, in the middle of which an alias may have no anchor. Raises ValueError."""
    try:
        return _spans(text, [])
    except yaml.YAMLError as error:
        raise _NotYamlError(*_explain(error, text)) from None


def _spans(text: str, aliases: list[Span]) -> Span:
    """It adds each alias that it meets to `aliases`."""
    documents = Span("list", 0, 0, 1, 0)
    unclosed, anchors = [documents], dict[str, Span]()
    for event in yaml.parse(text, yaml.CBaseLoader):
        start, end, parent = cast(yaml.Mark, event.start_mark), cast(yaml.Mark, event.end_mark), unclosed[-1]
        if isinstance(event, yaml.NodeEvent):
            span = Span("scalar", start.index, end.index, start.line + 1, start.column)
            if isinstance(event, yaml.ScalarEvent):
                span.value, span.tag = event.value, None if event.implicit[0] else event.tag or _TAG + "str"
                _trim(span, parent, text)
            elif isinstance(event, yaml.CollectionStartEvent):
                span.kind = "map" if isinstance(event, yaml.MappingStartEvent) else "list"
                span.tag, span.flow = event.tag, bool(event.flow_style)
                unclosed.append(span)
                if len(unclosed) > _MAX_NESTING:
                    raise _NotYamlError(span.line, "it is nested too deeply")
            else:
                span.kind, span.anchored = "alias", anchors.get(event.anchor or "")
                aliases.append(span)
            if event.anchor and span.kind != "alias":
                anchors[event.anchor] = span
            parent.children.append(span)
        elif isinstance(event, yaml.CollectionEndEvent):
            unclosed.pop().end = end.index if parent.flow else parent.children[-1].end
        elif isinstance(event, yaml.DocumentStartEvent) and documents.children:
            raise _NotYamlError(start.line + 1, "a second document begins here")
    return documents.children[0] if documents.children else Span("scalar", len(text), len(text), 1, 0)


def _trim(scalar: Span, parent: Span, text: str) -> None:
    """The parser counts the blank lines below a `|` as part of it, and may put a missing value further on."""
    if scalar.start != scalar.end:
        scalar.end = scalar.start + len(text[scalar.start : scalar.end].rstrip())
    elif parent.kind == "map" and len(parent.children) % 2:
        key_end = parent.children[-1].end
        colon = re.compile(r" *:").match(text, key_end)
        scalar.start = scalar.end = colon.end() if colon else key_end


def _explain(error: Exception, text: str) -> tuple[int, str]:
    """The line, and the cause with its likely fix. None of it quotes the line, which may hold a secret."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        before = text.encode()[: error.position] if isinstance(error, ReaderError) else b""
        return before.count(b"\n") + 1, "it holds a control character"
    cause, at, start = error.problem or "", error.problem_mark.line, error.context_mark
    if start is not None and start.line != at and "block" not in (error.context or ""):
        cause += f" ({error.context} that begins on line {start.line + 1})"
    lines = [*text.split("\n"), ""]
    line = lines[min(at, len(lines) - 1)]
    if "\t" in line:
        cause += "; indent with spaces, not tabs"
    elif line.startswith("```"):
        cause += "; remove the ``` lines that came with the copy"
    elif "\xa0" in "".join(lines[max(at - 1, 0) : at + 1]):
        cause += "; there is a no-break space here, as a web page leaves; retype it"
    elif "unexpected ':'" in cause:
        cause += "; put a space after the colon, or quotes around the value"
    elif "Unicode character escape" in cause:
        cause += "; write the character itself"
    elif any(sign in line for sign in ("*", "${", "{{")):
        cause += "; put quotes around a value that holds *, ${VAR} or {{ }}"
    return at + 1, cause


@dataclass
class _Source:
    label: str
    fixed_line: int | None
    scalars: _Scalars
    values: int = 0  # how many have been read so far

    def tag_of(self, span: Span) -> str:
        if span.tag or span.kind != "scalar":
            return span.tag or _TAG + ("map" if span.kind == "map" else "seq")
        return str(self.scalars.resolve(yaml.ScalarNode, span.value, (True, False)))  # type: ignore[no-untyped-call]


class YamlNode:
    """A `schema.Node` in a YAML file."""

    def __init__(self, span: Span, source: _Source, line: int | None = None, depth: int = 0) -> None:
        self._span = span = span.anchored or span
        self._source, self._depth, self._tag = source, depth, source.tag_of(span)
        self.line = source.fixed_line or line or span.line
        self.place = f"{source.label}:{self.line}"
        self.written = span.value if span.kind == "scalar" else None
        self.is_null = span.kind == "scalar" and self._tag == _TAG + "null"
        self.repeated: list[str] = []
        source.values += 1 + len(span.value) // _CHARACTERS_PER_VALUE
        if source.values > _MAX_VALUES or depth > _MAX_DEPTH:
            raise ConfigError(
                f"{self.place}: more than {_MAX_VALUES:,} values, or more than {_MAX_DEPTH} levels of them;"
                " check the aliases (*)"
            )

    @cached_property
    def items(self) -> "list[YamlNode] | None":
        if self._span.kind != "list":
            return None
        return [YamlNode(span, self._source, None, self._depth + 1) for span in self._span.children]

    @cached_property
    def mapping(self) -> "dict[str, YamlNode] | None":
        if self._span.kind != "map":
            return None
        own: dict[str, YamlNode] = {}
        bases: list[YamlNode] = []
        for key, value in self._span.pairs:
            child, key = YamlNode(value, self._source, key.line, self._depth + 1), key.anchored or key
            name = key.value if key.kind == "scalar" else "{...}"
            if name == "<<" and self._source.tag_of(key) == _TAG + "merge":
                bases += child.items or [child]
                continue
            if name in own:
                self.repeated.append(name)
            own[name] = child
        merged: dict[str, YamlNode] = {}
        for base in reversed(bases):  # the first base wins
            merged |= base.mapping or {}
            self.repeated += base.repeated
        return merged | own

    def scalar(self) -> str | Typed | None:
        """Dates stay text, as they are in JSON."""
        if not self._tag.startswith(_TAG):
            raise ValueError("begins with !, which YAML reads as a tag; put it in quotes")
        if not self.written or self._tag not in _TYPED:
            return None if self.is_null else self.written
        try:
            return Typed(self.written, self.value())
        except ValueError:
            return self.written

    def value(self, *, as_text: bool = False) -> Any:
        """All of it as Python's values, with text for keys. Raises ValueError."""
        if self._tag not in _Scalars.yaml_constructors and not as_text:
            raise ValueError(f"{self.place}: a tag that is not YAML's own")
        if self.items is not None:
            return [item.value(as_text=as_text) for item in self.items]
        if self.mapping is not None:
            return {key: child.value(as_text=as_text) for key, child in self.mapping.items()}
        if as_text:
            return self.written
        try:
            return self._source.scalars.construct_document(yaml.ScalarNode(self._tag, self.written))
        except (LookupError, AttributeError, yaml.YAMLError):
            raise ValueError(f"{self.place}: a value that does not fit its tag") from None


def parse_document(text: str, label: str, fixed_line: int | None = None) -> YamlNode:
    """Raises ConfigError. `fixed_line` is for a document that is itself a string in the file."""
    aliases: list[Span] = []
    try:
        root = _spans(text, aliases)
        if loose := [alias.line for alias in aliases if alias.anchored is None]:
            raise _NotYamlError(
                loose[0], "no anchor has this alias's name; put quotes around a value that begins with *"
            )
        return YamlNode(root, _Source(label, fixed_line, _Scalars()), 1)
    except _NotYamlError as error:
        line, cause = error.args
    except (yaml.YAMLError, UnicodeError) as error:
        line, cause = _explain(error, text)
    raise ConfigError(f"{label}:{fixed_line or line}: not valid YAML: {cause}")


def read_document(path: Path) -> YamlNode:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise ValueError("a config can be at most 2 MiB")
        return parse_document(decode_text(raw), path.name)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path.name}: {error}") from None


def load(text: str, *, as_text: bool = False) -> Any:
    """What a whole text means. With `as_text`, every scalar is a string. Raises ValueError."""
    try:
        return parse_document(text, "the config").value(as_text=as_text)
    except ConfigError as error:
        raise ValueError(str(error)) from None
