"""The expressions in `when`, `unless` and `success_when`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from jinja2 import nodes
from jinja2.environment import TemplateExpression
from jinja2.parser import Parser

from webhookd.errors import EntryError
from webhookd.formats.templates.sandbox import Sandbox, compile_tree, is_missing, running

_SECONDS = 0.25


class Expression(NamedTuple):
    is_met: Callable[[Mapping[str, Any]], bool]  # raises RenderError
    paths: frozenset[str]  # the dotted paths that it reads


class _ConditionSandbox(Sandbox):
    def __init__(self) -> None:
        super().__init__()
        self.tests["none"] = is_missing

    def compare(self, comparison: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
        """Every comparison with a missing or null value is false, `!=` and `not in` too."""
        return not (is_missing(left) or is_missing(right)) and bool(comparison(left, right))


_sandbox = cache(_ConditionSandbox)


@lru_cache(maxsize=16384)
def expression(source: str, key: str, names: Collection[str]) -> Expression:
    """Compile the expression that stands under `key` in an entry, and may use `names`. Raises EntryError."""
    if source.lstrip().startswith("{{"):
        raise EntryError(key, f"{key} is an expression; write it without the {{{{ }}}}")
    template = compile_tree(_sandbox(), lambda: _parse(source), key, names)
    evaluate = TemplateExpression(template, undefined_to_none=True)

    def is_met(values: Mapping[str, Any]) -> bool:
        with running(f"`{key}`", values, _SECONDS):
            try:
                return bool(evaluate(values))
            except Exception:
                template.environment.handle_exception()  # raises it again, with the expression's own line

    return Expression(is_met, frozenset(_paths_in(_parse(source))) - {"result"})


def _parse(source: str) -> nodes.Template:
    """A template that sets `result`, which is where TemplateExpression looks."""
    sandbox = _sandbox()
    parser = Parser(sandbox, source, state="variable")
    value = parser.parse_expression()
    if not parser.stream.eos:
        parser.fail("this is not one expression; compare with == and join with `and` or `or`")
    tree = nodes.Template([nodes.Assign(nodes.Name("result", "store"), value, lineno=1)], lineno=1)
    for node in tree.find_all((nodes.Filter, nodes.Test)):
        # Inside `a if b else c`, Jinja would notice only when it meets an event.
        if node.name not in (sandbox.filters if isinstance(node, nodes.Filter) else sandbox.tests):
            parser.fail(f"there is no {type(node).__name__.lower()} named {node.name}")
    for comparison in tree.find_all(nodes.Compare):
        match comparison.ops:
            # To ask `x == none` is to ask whether it is missing, so that comparison can be true.
            case [nodes.Operand(op="eq" | "ne", expr=nodes.Const(value=None)) as operand]:
                comparison.expr = nodes.Test(comparison.expr, "none", [], [], None, None, lineno=1)
                operand.expr = nodes.Const(True)
    return tree


def _paths_in(node: nodes.Node) -> Iterator[str]:
    """The dotted paths that a tree reads, as far as they are spelt out."""
    if path := _path(node):
        yield path
    elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        for child in (node.node.node, *node.iter_child_nodes(exclude=("node",))):
            yield from _paths_in(child)
    else:
        for child in node.iter_child_nodes():
            yield from _paths_in(child)


def _path(node: nodes.Node) -> str | None:
    match node:
        case nodes.Name(name=name):
            return name
        case (
            nodes.Getattr(node=owner, attr=step) | nodes.Getitem(node=owner, arg=nodes.Const(value=str(step)))
        ):
            start = _path(owner)
            return start and f"{start}.{step}"
    return None
