"""Reading YAML text: what it means, and where in the text each key and value stands."""

import re
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

from ruamel.yaml import YAML, events

from webhookd.errors import ConfigError

KeyPath = tuple[str, ...]


@dataclass
class Span:
    """Where a value stands in the text."""

    kind: Literal["map", "list", "scalar", "alias"]
    start: int
    end: int
    column: int
    value: str = ""  # of a scalar
    flow: bool = False
    children: list["Span"] = field(default_factory=list)  # in a map, keys and values by turns

    @property
    def pairs(self) -> list[tuple["Span", "Span"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True)) if self.kind == "map" else []


def load(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return _yaml().load(text)


def require(text: str, path: KeyPath) -> tuple[Span, Span]:
    if found := find(text, path):
        return found
    raise ConfigError(f"{'.'.join(path)} is not written out in its own place")


def find(text: str, path: KeyPath) -> tuple[Span, Span] | None:
    """The key at this path, and its value."""
    key = value = parse(text)
    for name in path:
        found = [pair for pair in value.pairs if pair[0].value == name]
        if len(found) > 1:
            raise ConfigError(f"{name} is written twice; merge the two")
        if not found:
            return None
        key, value = found[0]
    return key, value


def parse(text: str) -> Span:
    open_spans = [Span("list", 0, 0, 0)]
    for event in _yaml().parse(text):
        start, end, column = event.start_mark.index, event.end_mark.index, event.start_mark.column
        siblings = open_spans[-1].children
        if isinstance(event, events.CollectionStartEvent):
            is_map = isinstance(event, events.MappingStartEvent)
            siblings.append(
                Span("map" if is_map else "list", start, end, column, flow=bool(event.flow_style))
            )
            open_spans.append(siblings[-1])
        elif isinstance(event, events.CollectionEndEvent):
            span = open_spans.pop()
            span.end = end if span.flow else span.children[-1].end
        elif isinstance(event, events.AliasEvent):
            siblings.append(Span("alias", start, end, column))
        elif isinstance(event, events.ScalarEvent):
            if start == end and len(siblings) % 2 and open_spans[-1].kind == "map":
                start = end = _after_key(text, siblings[-1])  # the parser puts a missing value further on
            elif start != end:
                end = start + len(text[start:end].rstrip())  # a `|` scalar takes in the blank lines below
            siblings.append(Span("scalar", start, end, column, event.value))
    documents = open_spans[0].children
    return documents[0] if documents else Span("scalar", len(text), len(text), 0)


def _after_key(text: str, key: Span) -> int:
    colon = re.compile(r" *:").match(text, key.end)
    return colon.end() if colon else key.end


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    yaml.allow_duplicate_keys = True
    return yaml
