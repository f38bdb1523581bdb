"""Templates of a body, a URL or a header, in which every value is escaped for the place where it lands."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, unquote

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.utils import Joiner

from webhookd.errors import EntryError, RenderError
from webhookd.formats import escaping
from webhookd.formats.body import KEYS
from webhookd.formats.escaping import Escape
from webhookd.formats.templates.limits import LimitError, budget
from webhookd.formats.templates.sandbox import (
    Json,
    Query,
    Sandbox,
    as_text,
    compile_tree,
    holds_pairs,
    plain,
    running,
    to_json,
)

Values = Mapping[str, Any]
Fill = Callable[[Values], str]

_SECONDS = 2.0
_LONGEST_OUTPUT = 64 * 1024 * 1024  # characters: room for the largest event, escaped
_JSON_MARK = re.compile(r'\\.|"', re.DOTALL)


class _Hole(str):
    """Stands in the output for one `{{ value }}`, to tell it from the template's own text."""

    value: Any

    def __str__(self) -> str:
        return self


def text_template(source: str, escape: Escape, *, batch: bool = False, key: str = "template") -> Fill:
    """Compile a template whose values all go through `escape`. Raises EntryError."""
    template = _compile(source, escape, batch, key)
    in_query = escape in (escaping.form, escaping.query)

    def pieces(values: Values) -> Iterator[str]:
        for piece in template.generate(values):
            as_it_is = not isinstance(piece, _Hole) or (in_query and isinstance(piece.value, Query))
            yield piece if as_it_is else escape(piece)

    return lambda values: _joined(pieces(values), values, key)


def json_template(source: str, *, batch: bool = False) -> Fill:
    """Compile a template of JSON: a value is text between quotes, and a JSON value anywhere else."""
    template = _compile(source, escaping.json_string, batch, "template")

    def pieces(values: Values) -> Iterator[str]:
        quoted = False
        for piece in template.generate(values):
            if not isinstance(piece, _Hole):
                quoted ^= _JSON_MARK.findall(piece).count('"') % 2 == 1
                yield piece
            elif quoted:
                yield escaping.json_string(piece)
            else:
                yield piece if isinstance(piece.value, Json) else to_json(piece.value)

    return lambda values: _joined(pieces(values), values, "template")


@lru_cache(maxsize=256)  # an entry is compiled when it is checked, and again when it first sends
def _compile(source: str, escape: Escape, batch: bool, key: str) -> jinja2.Template:
    sandbox = _sandbox(escape)

    def parse() -> nodes.Template:
        tree = sandbox.parse(source)
        if escape is escaping.json_string:
            for output in tree.find_all(nodes.Output):
                output.nodes = list(map(_with_bare_commas, output.nodes))
        return tree

    return compile_tree(sandbox, parse, key, ("events",) if batch else (*KEYS, "failed"))


def _with_bare_commas(node: nodes.Expr) -> nodes.Expr:
    """In `{{ "," if not loop.last }}` the comma is part of the JSON's own text, and not a value in it."""
    if isinstance(node, nodes.CondExpr):
        choices = (node.expr1, node.expr2 or nodes.Const(""))
        texts = [each.value if isinstance(each, nodes.Const) else None for each in choices]
        if {text.strip() for text in texts if isinstance(text, str)} == {"", ","}:
            node.expr1, node.expr2 = (nodes.Const(text) for text in texts)
            return nodes.Filter(node, "_json", [], [], None, None, lineno=node.lineno)
    return node


def _joiner(sep: str = ", ") -> Callable[[], str]:
    """Jinja's other way to write the commas of a list."""
    joiner = Joiner(sep)
    return (lambda: Json(joiner())) if sep.strip() == "," else joiner


@cache
def _sandbox(escape: Escape) -> Sandbox:
    sandbox = Sandbox(finalize=_hole)
    if escape is escaping.json_string:
        sandbox.filters["_json"] = Json
        sandbox.globals["joiner"] = _joiner
    # Out of habit people escape by hand, which would escape twice.
    if escape is escaping.xml:
        sandbox.filters |= dict.fromkeys(("e", "escape", "forceescape"), lambda value: value)
    if escape in (escaping.form, escaping.query, escaping.url):
        encode = sandbox.filters["urlencode"]
        sandbox.filters["urlencode"] = lambda value: encode(value) if holds_pairs(value) else value
    return sandbox


@jinja2.pass_context  # keeps Jinja from folding a constant into the template's text
def _hole(context: Context, value: Any) -> _Hole:
    if not isinstance(value, Json | Query):
        value = plain(value)
    hole = _Hole(budget.get().spend(as_text(value)))  # its own text is what a macro or a `set` block collects
    hole.value = value
    return hole


def _joined(pieces: Iterable[str], values: Values, key: str) -> str:
    output, length = [], 0
    with running("the template" if key == "template" else f"the template in {key}", values, _SECONDS):
        for piece in pieces:
            length += len(piece)
            if length > _LONGEST_OUTPUT:
                raise LimitError(f"wrote more than {_LONGEST_OUTPUT:,} characters")
            if piece:
                output.append(piece)
    return "".join(output)


# Values in `url` and `headers`. An event cannot change the host, leave the path or add a header.

_LONGEST_IN_HEAD = 8000  # common servers refuse a request line or a header of more than 8 KiB
_ORIGIN = re.compile(r"[^/]*//[^/?#{]*(?=[/?])")
_TAG_OR_MARK = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}|([?#])", re.DOTALL)
# Some servers decode %2F before they resolve a path, some take \ for /, and some ignore what follows a `;`.
_DOTS = re.compile(r"(?:^|[/\\])\.\.(?:[/\\;]|$)|^\.(?:;|$)")
_URL_MARKS = "%/?:@!$&'()*+,;=[]"


def url_template(source: str) -> Fill:
    """Raises EntryError."""
    origin = _ORIGIN.match(source)
    if not origin:
        raise EntryError("url", "url can take values only in its path and query, after the host and a /")
    mark = next((each.start() for each in _TAG_OR_MARK.finditer(source) if each[1]), len(source))
    fill_path = text_template(source[origin.end() : mark], escaping.url, key="url")
    fill_query = text_template(source[mark:], escaping.query, key="url")
    # The entry's own path may have an empty step, such as the one after a closing slash.
    own_gaps = _TAG_OR_MARK.sub("x", source[origin.end() : mark]).split("/").count("")

    def fill(values: Values) -> str:
        path = fill_path(values)
        steps = path.partition("?")[0].split("/")
        if any(_DOTS.search(unquote(step)) for step in steps):
            raise RenderError("a value would put . or .. in the path of url, which leads to another place")
        if steps.count("") > own_gaps:
            raise RenderError("a value in the path of url is missing or empty; give it a | default(...)")
        target = (path + fill_query(values)).partition("#")[0]
        return origin[0] + _within_limit("url", quote(target, safe=_URL_MARKS))

    return fill


def header_template(name: str, source: str) -> Fill:
    """Raises EntryError."""
    if name.lower() == "content-type":
        raise EntryError("headers", "headers: Content-Type is fixed text, and cannot be a template")
    fill = text_template(source, escaping.header, key="headers")
    return lambda values: _within_limit(f"the header {name}", fill(values).strip())


def _within_limit(what: str, text: str) -> str:
    if len(text) > _LONGEST_IN_HEAD:
        raise RenderError(
            f"{what} would be over {_LONGEST_IN_HEAD:,} characters; shorten its values with | truncate"
        )
    return text
