"""Jinja's sandbox as templates and expressions get it: compiling for it, and running in it.

Jinja's own sandbox keeps a template from Python's insides and from changing the event. This adds what the
manual promises beyond that: null behaves as empty, a key of the event beats a method of the same name, and
every step is counted against the limits in limits.py.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import lru_cache, partial, wraps
from inspect import isroutine
from traceback import extract_tb
from typing import Any

import jinja2
import msgspec
import regex
from jinja2 import meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter
from jinja2.visitor import NodeTransformer

from webhookd import jsontext
from webhookd.clock import parse_iso
from webhookd.config.patterns import Patterns
from webhookd.errors import EntryError, RenderError
from webhookd.formats import escaping
from webhookd.formats.paths import embedded_json
from webhookd.formats.templates import limits
from webhookd.formats.templates.limits import Budget, LimitError, budget

# A template's values as text and as JSON. A missing value and a null are both empty.


class Json(str):
    """What `tojson` returns."""


class Query(str):
    """What `urlencode` makes of a map or of pairs."""


def is_missing(value: Any) -> bool:
    return value is None or isinstance(value, jinja2.Undefined)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else escaping.as_text(plain(value))


def to_json(value: Any, indent: int = 0) -> Json:
    return Json(msgspec.json.format(jsontext.dumps(plain(value)), indent=indent).decode())


def plain(value: Any) -> Any:
    """A template's value as one that JSON can hold."""
    if isinstance(value, jinja2.Undefined):
        return None
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [plain(item) for item in value]
    return jsontext.plain(value)


def holds_pairs(value: Any) -> bool:
    pairs = isinstance(value, list) and all(
        isinstance(each, list | tuple) and len(each) == 2 for each in value
    )
    return pairs or isinstance(value, dict)


def _without_nulls(values: Any) -> Any:
    """Python would write each of them as `None`."""
    if isinstance(values, tuple):
        return tuple("" if value is None else value for value in values)
    return "" if values is None else values


# Jinja's filters, made to take null and to keep within the limits, and the few that webhookd adds.

_PATTERN_SECONDS = 0.25
_TEXT_FILTERS = (
    *("truncate", "trim", "upper", "lower", "title", "capitalize", "replace", "indent", "string", "center"),
    *("format", "wordwrap", "wordcount", "striptags", "urlize", "e", "escape", "forceescape"),
)
# What a filter is given in place of a missing or null value, where empty text would not do.
_EMPTY: dict[str, Any] = {"int": None, "float": None, "dictsort": {}, "items": {}, "xmlattr": {}}
_NUMBER_FILTERS = ("round", "abs", "filesizeformat", "epoch_ms")
_NULL_AWARE = ("default", "d", "tojson")


def _guarded_filters(builtin: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    own: dict[str, Any] = {
        "tojson": to_json,
        "epoch_ms": lambda time: round(parse_iso(time) * 1000),
        "urlencode": _urlencode,
    }
    return {name: _guarded_filter(name, apply) for name, apply in (builtin | own).items()}


def _guarded_filter(name: str, apply: Callable[..., Any]) -> Callable[..., Any]:
    at = 1 if hasattr(apply, "jinja_pass_arg") else 0  # Jinja hands some filters its context first

    @wraps(apply)
    def guarded(*given: Any, **keys: Any) -> Any:
        value, arguments = given[at], given[at + 1 :]
        if name in _TEXT_FILTERS:
            value, arguments = as_text(value), _without_nulls(arguments) if name == "format" else arguments
        elif is_missing(value) and name in _NUMBER_FILTERS:
            return value
        elif is_missing(value) and name not in _NULL_AWARE:
            value = _EMPTY.get(name, "")
        elif name == "join":
            value = _without_nulls(tuple(value))
        limits.check_filter(name, value, arguments, keys)
        result = apply(*given[:at], value, *arguments, **keys)
        if result is value:
            return result
        return budget.get().spend(list(result) if isinstance(result, Iterator) else result)

    return guarded


def _urlencode(value: Any) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str | dict):
        value = list(value)
    if not holds_pairs(value):
        return escaping.url(as_text(value)).replace("%2F", "/")  # as Jinja's own filter does
    pairs = value.items() if isinstance(value, dict) else value
    return Query("&".join(f"{escaping.form(as_text(k))}={escaping.form(as_text(v))}" for k, v in pairs))


@lru_cache(maxsize=256)
def _compile_pattern(source: str) -> regex.Pattern[str]:
    """Raises ValueError. A command may have several lines, so `.` matches a line break too."""
    return Patterns().compile(f"(?s){source}")


def _matching(value: Any, pattern: str) -> bool:
    budget.get().check_time()
    if is_missing(value) or is_missing(pattern):
        return False
    try:
        return bool(
            _compile_pattern(pattern).fullmatch(as_text(value), concurrent=False, timeout=_PATTERN_SECONDS)
        )
    except TimeoutError:
        raise LimitError(f"spent more than {_PATTERN_SECONDS:g}s on one pattern") from None


# The sandbox.

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
    "in": lambda item, items: item in items,
    "notin": lambda item, items: item not in items,
}


class _Formatter(SandboxedFormatter):
    """Runs `"{:8}".format(x)`. Any number in a field may be its width."""

    def format_field(self, value: Any, format_spec: str) -> Any:
        budget.get().expect(sum(map(float, re.findall(r"\d+", format_spec))))
        return budget.get().spend("" if is_missing(value) else format(value, format_spec))


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "-", "*", "/", "//", "%", "**"})

    def __init__(self, finalize: Callable[..., Any] | None = None) -> None:
        super().__init__(undefined=jinja2.ChainableUndefined, finalize=finalize, optimized=False)
        del self.filters["safe"], self.globals["lipsum"]
        self.filters = _guarded_filters(self.filters)
        self.tests = {name: self._guarded_test(apply) for name, apply in self.tests.items()}
        self.tests["matching"] = _matching
        # `_Rewriter` makes a template call these, for the steps that Jinja's sandbox has no hook for.
        self.filters |= {
            "_each": _each,
            "_made": lambda value: budget.get().spend(value),
            "_concat": lambda values: self.concat(map(as_text, values)),
            "_slice": lambda value, *bounds: value if is_missing(value) else value[slice(*bounds)],
            "_compare": self._compare_chain,
            "_method": _call_method,
        }

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, str) and isinstance(argument, str):  # a tool's result is JSON inside text
            budget.get().check_time()
            obj = embedded_json(obj) or obj
        found = super().getitem(obj, argument)
        # `extra.items` is a key of the event, or missing. Only `extra.items()` is the method.
        return self.undefined(obj=obj, name=argument) if isroutine(found) else found

    def call(self, context: Context, function: Any, /, *arguments: Any, **keys: Any) -> Any:
        budget.get().spend(arguments)  # A macro that calls itself may double its arguments each time.
        return budget.get().spend(super().call(context, function, *arguments, **keys))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            right = _without_nulls(right)
        elif is_missing(left) or is_missing(right):
            texts = [each for each in (left, right) if isinstance(each, str | list) and operator == "+"]
            return texts[0] if texts else self.undefined()
        limits.check_operator(operator, left, right)
        if operator == "**":
            left = float(left)  # overflows at once, where an integer would grow for ever
        return budget.get().spend(super().call_binop(context, operator, left, right))

    def concat(self, pieces: Iterable[str]) -> str:
        """Jinja calls this to join what a macro or a `set` block wrote."""
        kept, size = [], 0
        for piece in pieces:
            size += len(piece)
            budget.get().expect(size)
            kept.append(piece)
        return budget.get().spend("".join(kept))

    def compare(self, comparison: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
        try:
            return bool(comparison(left, right))
        except (TypeError, jinja2.UndefinedError):
            if is_missing(left) or is_missing(right):
                return comparison is _COMPARISONS["notin"]
            raise

    def _compare_chain(self, left: Any, *rest: Any) -> bool:
        budget.get().check_time()
        # For `a < b <= c`, `left` is a and `rest` is "lt", b, "lteq", c.
        steps = zip(rest[::2], (left, *rest[1::2]), rest[1::2], strict=False)
        return all(self.compare(_COMPARISONS[name], first, second) for name, first, second in steps)

    def _guarded_test(self, test: Any) -> Callable[..., Any]:
        @wraps(test)
        def guarded(*arguments: Any, **keys: Any) -> Any:
            budget.get().check_time()
            if test in (jinja2.tests.test_divisibleby, jinja2.tests.test_odd, jinja2.tests.test_even):
                # These use `%`, which would take an event's text for a format string, of any width.
                return isinstance(arguments[0], int | float) and test(*arguments, **keys)
            if test in _COMPARISONS.values() or test is jinja2.tests.test_in:
                return self.compare(test, *arguments)
            return test(*arguments, **keys)

        return guarded


@jinja2.pass_context
def _call_method(context: Context, obj: Any, name: str, /, *arguments: Any, **keys: Any) -> Any:
    """Runs `obj.name(...)`. A method of a missing value gives a missing value, and `get` its default."""
    sandbox = context.environment
    assert isinstance(sandbox, Sandbox)
    if isinstance(obj, jinja2.Undefined) and obj._undefined_exception is SecurityError:
        raise SecurityError
    if is_missing(obj):
        return arguments[1] if name == "get" and len(arguments) == 2 else sandbox.undefined()
    if isinstance(obj, str) and name in ("format", "format_map"):
        fill = partial(_Formatter(sandbox).vformat, obj)
        return budget.get().spend(fill(arguments, keys) if name == "format" else fill((), *arguments))
    limits.check_method(name, obj, arguments, keys)
    return sandbox.call(
        context, ImmutableSandboxedEnvironment.getattr(sandbox, obj, name), *arguments, **keys
    )


def _each(items: Any) -> Iterator[Any]:
    for item in () if items is None else items:
        budget.get().check_time()
        yield item


# From Jinja's syntax tree to something that runs: check it, rewrite it for the sandbox, and run it.

# The first three would write event text without its being escaped. The rest need other files.
_REFUSED = {
    nodes.FilterBlock: "filter",
    nodes.CallBlock: "call",
    nodes.EvalContextModifier: "autoescape",
    nodes.Extends: "extends",
    nodes.Include: "include",
    nodes.Import: "import",
    nodes.FromImport: "from",
}


def compile_tree(
    sandbox: Sandbox, parse: Callable[[], nodes.Template], key: str, names: Collection[str]
) -> jinja2.Template:
    """Compile what stands under `key` in an entry, and may use `names`. Raises EntryError."""
    try:
        tree = parse()
        _check(tree, key)
        tree = _Rewriter().visit(tree).set_environment(sandbox)
        for name in sorted(meta.find_undeclared_variables(tree).difference(names)):
            raise EntryError(key, f"{key}: {_unknown(name, names)}")
        return sandbox.from_string(tree)
    except jinja2.TemplateSyntaxError as error:
        raise EntryError(key, f"{key}, line {error.lineno}: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise EntryError(key, f"{key} is nested too deeply") from None


@contextmanager
def running(what: str, values: Mapping[str, Any], seconds: float) -> Iterator[None]:
    """Keep a run within its limits, and turn what it raises into a RenderError about `what`."""
    token = budget.set(Budget(values, seconds))
    try:
        yield
    except LimitError as error:
        raise RenderError(f"{what} {error}, which its sandbox forbids") from None
    except SecurityError:
        raise RenderError(f"{what} did something that its sandbox forbids") from None
    except Exception as error:
        # A template can raise anything, and the error's own text may quote the event.
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == "<template>"]
        where = f", line {lines[-1]}," if lines and lines[-1] != 1 else ""
        raise RenderError(f"{what}{where} failed on this event with {type(error).__name__}") from None
    finally:
        budget.reset(token)


def _check(tree: nodes.Template, key: str) -> None:
    for kind, tag in _REFUSED.items():
        if tree.find(kind):
            raise EntryError(key, f"{key}: {{% {tag} %}} is not available")
    if any(loop.recursive for loop in tree.find_all(nodes.For)):  # its output is not escaped either
        raise EntryError(key, f"{key}: a recursive loop is not available")
    for test in tree.find_all(nodes.Test):
        match test:
            case nodes.Test(name="matching", args=[nodes.Const(value=str(pattern))]):
                try:
                    _compile_pattern(pattern)
                except ValueError as error:
                    raise EntryError(key, f"{key}: a pattern {error}") from None


def _unknown(name: str, names: Collection[str]) -> str:
    if "events" in names:
        return f'a batch has no key "{name}"; loop over its events with {{% for event in events %}}'
    if "extra" not in names:
        return f'"{name}" is not known; use {", ".join(names)}, and put text in quotes'
    if name == "events":
        return '"events" exists only with `batch`; add that key, or use the keys of one event'
    meant = "none" if name == "null" else [*get_close_matches(name, names, 1, 0.75), f"extra.{name}"][0]
    return f'the body has no key "{name}"; did you mean {meant}? Text goes in quotes'


class _Rewriter(NodeTransformer):
    """Makes each step that Jinja's sandbox does not see into a call of one of the Sandbox's own filters."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        node = self.generic_visit(node)
        match node:
            case nodes.For():
                node.iter = _filter(node.iter, "_each")
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load"):
                return _filter(node, "_made")
            case nodes.Concat():
                return _filter(nodes.List(node.nodes, lineno=node.lineno), "_concat")
            case nodes.Getitem(arg=nodes.Slice(start=start, stop=stop, step=step)):
                return _filter(
                    node.node, "_slice", *(each or nodes.Const(None) for each in (start, stop, step))
                )
            case nodes.Compare():
                steps = (part for each in node.ops for part in (nodes.Const(each.op), each.expr))
                return _filter(node.expr, "_compare", *steps)
            case nodes.Call(node=nodes.Getattr(node=owner, attr=name)):
                arguments = ([nodes.Const(name), *node.args], node.kwargs, node.dyn_args, node.dyn_kwargs)
                return nodes.Filter(owner, "_method", *arguments, lineno=node.lineno)
        return node


def _filter(value: nodes.Node, name: str, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, list(arguments), [], None, None, lineno=value.lineno)
