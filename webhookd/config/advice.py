"""Warnings about an entry that is valid, but probably does not do what was meant."""

import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from webhookd.agents.hermes.catalog import KNOWN_EVENTS, OWN_EVENTS, is_wildcard, misspelling_of
from webhookd.agents.hermes.examples import example
from webhookd.clock import span
from webhookd.config.locate import HERMES_NAME
from webhookd.config.model import Endpoint
from webhookd.config.schema import Node
from webhookd.config.secrecy import looks_like_token
from webhookd.config.units import parse_duration
from webhookd.event import DERIVED_EVENTS

_PROMPT = "on_human_input_request"
_DEFAULT_APPROVAL_TIMEOUT = 300.0  # Hermes 0.22's. Earlier versions give up sooner.
# The operators of other tools' filters, by the words that those have for them.
_OPERATORS = {
    word: operator
    for operator, words in {
        ">": "gt greater_than above >",
        ">=": "gte ge >=",
        "<": "lt less_than below <",
        "<=": "lte le <=",
        "!=": "ne neq not not_equals != !",
        "==": "eq equals ==",
        "in": "in one_of",
        "not in": "nin not_in",
        "contains": "contains includes",
        "startswith": "startswith starts_with",
        "endswith": "endswith ends_with",
        "matching": "regex regexp matching",
    }.items()
    for word in words.split()
}
_COMPARISON = re.compile(r"\s*([<>]=?(?=\s*-?[0-9])|[!=]=|!(?=\w))\s*(\S.*)")


def approval_timeout(root: Node, path: Path) -> float | None:
    """How long the Hermes of this config waits for an approval. None if it is not a Hermes's."""
    approvals = (root.mapping or {}).get("approvals")
    if approvals and (timeout := (approvals.mapping or {}).get("timeout")):
        with suppress(ValueError):
            return parse_duration(timeout.written)
    return _DEFAULT_APPROVAL_TIMEOUT if path.name == HERMES_NAME else None


def advice_on(endpoint: Endpoint, approval_timeout: float | None) -> Iterator[tuple[str, str]]:
    """Each warning, after the key that it is about."""
    for name in endpoint.events:
        if meant := misspelling_of(name):
            yield "events", f'Hermes has no event "{name}"; did you mean "{meant}"?'
        elif is_wildcard(name) and (":" in name or approval_timeout) and (made := _out_of_reach(name)):
            yield "events", f'"{name}" does not take {made}; only a pattern that begins {_prefix(made)} does'
    for key, condition in (("when", endpoint.when), ("unless", endpoint.unless)):
        for clause in () if isinstance(condition, str) else condition:
            for path, wanted in clause.items():
                if expression := _as_expression(path, wanted):
                    yield key, f'a map tests only for equal values; to compare, write {key}: "{expression}"'
                elif meant := _meant_path(path, endpoint.events):
                    yield key, f'{key}: these events have no "{path}"; did you mean "{meant}"?'
    if endpoint.events and not any(fnmatchcase(_PROMPT, name) for name in endpoint.events):
        for key in sorted(endpoint.keys & {"unanswered_after", "clear_when_answered", "answer"}):
            yield key, f"{key} applies only to {_PROMPT}; add that to events, or remove {key}"
    elif approval_timeout and (late := [time for time in endpoint.reminders if time >= approval_timeout]):
        yield (
            "unanswered_after",
            f"Hermes gives up on an approval within {span(approval_timeout)}, so none gets the reminder at"
            f" {span(late[0])}; raise approvals.timeout in Hermes's config, or remind sooner",
        )


def _out_of_reach(pattern: str) -> str | None:
    """An event that webhookd makes, if the pattern can only have meant such events but hides their prefix."""
    fitting = {name for name in KNOWN_EVENTS if fnmatchcase(name, pattern)}
    hidden = {
        name for name in fitting & (OWN_EVENTS | DERIVED_EVENTS) if not pattern.startswith(_prefix(name))
    }
    return min(hidden) if hidden and hidden == fitting else None


def _prefix(name: str) -> str:
    return name.partition(":")[0] + ":"


def _as_expression(path: str, wanted: tuple[Any, ...]) -> str | None:
    """The expression that was meant by `{gt: 10}`, `">10"` or `"git *"`.

    As a map, each of these is valid and never matches, so the endpoint would stay silent with no error.
    """
    parent, _, last = path.rpartition(".")
    if "." in parent and last.lower() in _OPERATORS:
        operator = _OPERATORS[last.lower()]
        return _expression(parent, operator, list(wanted) if operator.endswith("in") else wanted[0])
    for value in wanted:
        if isinstance(value, str) and (match := _COMPARISON.fullmatch(value)):
            is_number = re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", match[2])
            number = is_number and (float(match[2]) if is_number[1] else int(match[2]))
            return _expression(path, _OPERATORS[match[1]], number if is_number else match[2])
        if isinstance(value, str) and "*" in value:
            pattern = value if ".*" in value else value.replace(".", "[.]").replace("*", ".*")
            return _expression(path, "matching", pattern)
    return None


def _expression(path: str, operator: str, value: Any) -> str:
    constant = "'...'" if looks_like_token(str(value)) else "none" if value is None else repr(value)
    forms = {
        "contains": f"{constant} in {path}",
        "matching": f"{path} is matching({constant})",
        "startswith": f"{path}.startswith({constant})",
        "endswith": f"{path}.endswith({constant})",
    }
    return forms.get(operator, f"{path} {operator} {constant}").replace("\\", "\\\\").replace('"', '\\"')


def _meant_path(path: str, events: tuple[str, ...]) -> str | None:
    """The examples do not have every key, so only a near miss of one that they have is taken for a slip."""
    root, *steps = path.split(".")
    if root != "extra" or not steps:
        return None
    known = {key for name in events[:20] for key in example(name)["extra"]}
    matches = [] if steps[0] in known else get_close_matches(steps[0][:60], known, n=1, cutoff=0.88)
    return ".".join([root, matches[0], *steps[1:]]) if matches else None
