"""Edits to YAML text that leave every other line as it was.

A round trip through a YAML library would restyle the file, so the parser only says where things are.
Each function takes and returns text with `\\n` line ends. The caller checks the result by parsing it.
"""

import json
import re
from functools import reduce
from operator import getitem
from typing import Any

from webhookd.config.document import Span, parse
from webhookd.config.document import load as load
from webhookd.errors import ConfigError

KeyPath = tuple[str, ...]

_DASH = re.compile(r"^ *(?=-\s)", re.M)  # the indentation before an item of a list


def with_line_end(text: str) -> str:
    """The edits below need the last line to end like the others."""
    return text if text.endswith("\n") or not text else text + "\n"


def items_at(document: Any, path: KeyPath) -> list[Any]:
    """The entries at this path of a loaded document, in any shape that `hermes config set` has saved."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    value = load(document) if isinstance(document, str) else document
    if isinstance(value, dict):
        return [value] if "url" in value else list(value.values())
    return value if isinstance(value, list) else []


def take_items(text: str, path: KeyPath) -> tuple[str, list[str]]:
    """Cut out a list, and the keys that this leaves empty. Each item comes unindented, with its comments."""
    if _find(text, path) is None:
        return text, []
    text = _as_block_list(text, path)
    key, value = _require(text, path)
    first = position = _line_end(text, key.end)
    items = []
    for item in value.children:
        end = (
            _block_end(text, item.end, key.column)
            if item is value.children[-1]
            else _line_end(text, item.end)
        )
        lines = text[position:end]
        dash = _DASH.search(lines)
        items.append(re.sub(rf"(?m)^ {{1,{len(dash[0])}}}", "", lines) if dash and dash[0] else lines)
        position = end
    return _prune(text[:first] + text[position:], path), items


def add_items(text: str, path: KeyPath, items: list[str]) -> str:
    """Append items as `take_items` gave them, making the list and the keys above it if need be."""
    if not items:
        return text
    text = _as_block_list(_with_key(text, path), path)
    key, value = _require(text, path)
    dash = _DASH.search(text, key.end, value.end + 1) if value.children else None
    at = _line_end(text, value.end)
    return text[:at] + _indent("".join(items), len(dash[0]) if dash else key.column + 2) + text[at:]


def remove_item(text: str, path: KeyPath, index: int) -> str:
    """Cut out one item with the comments inside it, and the keys that this leaves empty."""
    text = _as_block_list(text, path)
    key, value = _require(text, path)
    after = _line_end(text, value.children[index - 1].end if index else key.end)
    dash = _DASH.search(text, after)
    if dash is None:
        raise ConfigError(f"{'.'.join(path)} is not written out in its own place")
    end = _block_end(text, value.children[index].end, len(dash[0]))
    return _prune(text[: dash.start()] + text[end:], path)


def add_word(text: str, path: KeyPath, word: str) -> str:
    """Append to a list of plain words, in the style that it has."""
    found = _find(text, path)
    if not found or found[1].kind != "list" or not found[1].flow:
        return add_items(text, path, [f"- {word}\n"])
    words = found[1].children
    at = words[-1].end if words else found[1].end - 1
    return f"{text[:at]}{', ' if words else ''}{word}{text[at:]}"


def remove_word(text: str, path: KeyPath, word: str) -> str:
    while found := _find(text, path):
        words = found[1].children
        index = next((index for index, span in enumerate(words) if span.value == word), None)
        if index is None:
            break
        start, end = words[index].start, words[index].end
        if not found[1].flow:
            text = _prune(_without_line(text, start), path)
        elif comma := re.compile(r"\s*, *").match(text, end):
            text = text[:start] + text[comma.end() :]
        else:
            text = re.sub(r", *\Z", "", text[:start]) + text[end:]
    return text


def set_number(text: str, path: KeyPath, number: int) -> str:
    text = _with_key(text, path)
    _, value = _require(text, path)
    return f"{text[: value.start].rstrip(' ')} {number}{text[value.end :]}"


def with_name(item: str, name: str) -> str:
    """The item with `name` as its first key. One that has the key already, or no keys, stays as it is."""
    entry = parse(item).children[0]
    if not entry.pairs or any(key.value == "name" for key, _ in entry.pairs):
        return item
    first = entry.children[0]
    written = name if re.fullmatch(r"[\w.]+(-[\w.]+)+", name) and load(name) == name else json.dumps(name)
    gap = ", " if entry.flow else "\n" + " " * first.column
    return f"{item[: first.start]}name: {written}{gap}{item[first.start :]}"


def _require(text: str, path: KeyPath) -> tuple[Span, Span]:
    if found := _find(text, path):
        return found
    raise ConfigError(f"{'.'.join(path)} is not written out in its own place")


def _find(text: str, path: KeyPath) -> tuple[Span, Span] | None:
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


def _with_key(text: str, path: KeyPath) -> str:
    for depth, name in enumerate(path):
        text = _as_block(text, path[:depth])
        if _find(text, path[: depth + 1]):
            continue
        if depth:
            key, parent = _require(text, path[:depth])
            column = parent.children[0].column if parent.children else key.column + 2
            at = _block_end(text, parent.end, key.column)
        else:
            root = parse(text)
            column = root.children[0].column if root.children else 0
            closing = re.compile(r"^\.\.\.\s", re.M).search(text, root.end)
            at = closing.start() if closing else len(text)
        text = f"{text[:at]}{' ' * column}{name}:\n{text[at:]}"
    return text


def _as_block_list(text: str, path: KeyPath) -> str:
    """Rewrite whatever stands for a list at this path as one with a dash for each item."""
    for depth in range(len(path)):
        text = _as_block(text, path[:depth])
    _, value = _require(text, path)
    if value.kind == "scalar" and value.value.lstrip().startswith(("[", "{")):
        text = text[: value.start] + " ".join(value.value.splitlines()) + text[value.end :]
    text = _as_block(text, path)
    _, value = _require(text, path)
    if value.pairs and not all(key.value.isdecimal() for key, _ in value.pairs):  # one entry, with no dash
        first = value.children[0]
        return (
            text[: first.start]
            + "- "
            + text[first.start : value.end].replace("\n", "\n  ")
            + text[value.end :]
        )
    for key, item in reversed(value.pairs):
        colon = text.index(":", key.end) + 1
        if text[colon : item.start].isspace() and item.column > key.column + 1 and not item.flow:
            text = text[: key.start] + "-".ljust(item.column - key.column) + text[item.start :]
        else:
            text = f"{text[: key.start]}-{text[colon:]}"
    return text


def _as_block(text: str, path: KeyPath) -> str:
    """Put each child of the value at this path on a line of its own. An empty value leaves a bare key."""
    key, value = _require(text, path) if path else (None, parse(text))
    if value.kind == "alias":
        copy = json.dumps(reduce(getitem, path, load(text)), ensure_ascii=False, default=str)
        return _as_block(text[: value.start] + copy + text[value.end :], path)
    if not value.flow and value.kind != "scalar":
        return text
    edges = [value.start, *(edge for child in value.children for edge in (child.start, child.end)), value.end]
    gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    lines = re.findall(r"#.*", "\n".join(gaps)) if value.flow else []
    written = [text[child.start : child.end].replace("\n", "\n  ") for child in value.children]
    if value.kind == "map":
        lines += [f"{name}: {item}" for name, item in zip(written[::2], written[1::2], strict=True)]
    else:
        lines += [f"- {item}" for item in written]
    block = _indent("".join(f"{line}\n" for line in lines), key.column + 2 if key else 0)
    end = _line_end(text, value.end)
    line = text[: value.start].rstrip(" ") + text[value.end : end]
    return (line if line.strip() else "") + block + text[end:]


def _prune(text: str, path: KeyPath) -> str:
    for depth in range(len(path), 0, -1):
        key, value = _require(text, path[:depth])
        if value.start != value.end:
            break
        text = _without_line(text, key.start)
    return text


def _without_line(text: str, position: int) -> str:
    """Remove a line that holds one word, but not its comment."""
    start, end = text.rfind("\n", 0, position) + 1, _line_end(text, position)
    comment = re.match(r"( *)\S.*? (#.*\n)", text[start:end])
    return text[:start] + (comment[1] + comment[2] if comment else "") + text[end:]


def _line_end(text: str, position: int) -> int:
    return text.find("\n", position) + 1 or len(text)


def _block_end(text: str, position: int, column: int) -> int:
    """The end of this line, and of the comments below it that are indented past the column."""
    at = _line_end(text, position)
    comments = re.compile(rf"(?:\n* {{{column + 1},}}#.*\n)+").match(text, at)
    return comments.end() if comments else at


def _indent(lines: str, columns: int) -> str:
    return re.sub(r"(?m)^(?=.)", " " * columns, lines)
