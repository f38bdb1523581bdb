"""The entry that `webhookd add` writes for a name, a URL and the keys that the user set."""

import itertools
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from webhookd.config.editing import yamltext
from webhookd.config.secrecy import is_credential, names_a_secret
from webhookd.config.urls import url_secrets
from webhookd.errors import UsageError
from webhookd.event import PROMPT_REQUEST
from webhookd.formats import Destination
from webhookd.signing import new_secret

_ALERT_AFTER = "30s"  # A person at the keyboard has answered by then, and an approval has not timed out.
_CAN_CLEAR = ("ntfy", "pagerduty")
_SIGNED = ("hermes", "standard")
_APPLIES_TO = {
    "matcher": "post_tool_call",
    "unanswered_after": PROMPT_REQUEST,
    "clear_when_answered": PROMPT_REQUEST,
    "answer": PROMPT_REQUEST,
}
_HAVE_AN_ENV_KEY = ("secret", "previous_secret", "bearer", "client_secret")
_DOTTED_KEYS_INSIDE = ("when", "unless", "headers")
_PLAIN = re.compile(
    r"[A-Za-z][\w./-]*|https?://[\w./:%-]*[\w/]|(0|[1-9]\d*)(\.\d*[1-9])?[A-Za-z/]*", re.ASCII
)


@dataclass
class NewEntry:
    keys: dict[str, Any]  # Every value is text, or a list or a map of such values.
    variables: dict[str, str] = field(default_factory=dict, repr=False)  # for `.env`

    @property
    def item(self) -> str:
        """The entry as an item of a YAML list."""
        lines = [f"{_written(key)}: {_written(value)}\n" for key, value in self.keys.items()]
        return "- " + "  ".join(lines)

    def store(self, key: str, secret: str, taken: Collection[str]) -> str:
        """Put a secret in a new variable, and return the variable's name."""
        stem = variable_prefix(self.keys["name"]) + _in_upper_case(key)
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        variable = next(name for name in names if name not in taken and name not in self.variables)
        self.variables[variable] = secret
        return variable


def parse_settings(settings: list[str]) -> dict[str, Any]:
    """The keys that `--set KEY=VALUE` options spell, where a dot in KEY leads into a map."""
    keys: dict[str, Any] = {}
    for setting in settings:
        path, equals, text = setting.partition("=")
        steps = path.strip().split(".", 1 if path.partition(".")[0] in _DOTTED_KEYS_INSIDE else -1)
        if not (equals and all(steps)):
            raise UsageError("--set takes KEY=VALUE, as in --set timeout=30")
        if steps[0] in ("name", "url"):
            raise UsageError(f"--set cannot set {steps[0]}, which is an argument of the command")
        place = keys
        for step in steps[:-1]:
            if not isinstance(place := place.setdefault(step, {}), dict):
                raise UsageError(f"--set gives {step} both a value and keys; choose one")
        before, value = place.get(steps[-1]), _value(steps[-1], text)
        place[steps[-1]] = before | value if isinstance(before, dict) and isinstance(value, dict) else value
    return keys


def new_entry(
    name: str, url: str, given: dict[str, Any], destination: Destination, taken: Collection[str]
) -> NewEntry:
    """`taken` holds the names of the variables that exist."""
    keys: dict[str, Any] = {"name": name, "url": url, "format": destination.format}
    keys |= {"events": _events(destination, given)} | given
    if keys["format"] == "hermes":
        del keys["format"]
    if PROMPT_REQUEST in keys["events"] and destination.format not in _SIGNED:
        keys.setdefault("unanswered_after", _ALERT_AFTER)
        if destination.format in _CAN_CLEAR and "batch" not in keys:  # A digest tells of many prompts.
            keys.setdefault("clear_when_answered", "true")
    signs = destination.format in _SIGNED or "signature" in keys
    if signs and destination.needs != "secret_env" and not keys.keys() & {"secret", "secret_env"}:
        keys["secret"] = new_secret()
    _require(keys, destination)
    entry = NewEntry(keys)
    _move_secrets(entry, taken, secret_url=destination.secret_url)
    return entry


def variable_prefix(name: str) -> str:
    """The start of each variable that `add` makes for this endpoint, by which `remove` knows them."""
    return f"OUTBOUND_{_in_upper_case(name)}_"


def _events(destination: Destination, given: dict[str, Any]) -> list[str]:
    """The destination's usual events, and any that a key of the user's would have no effect without."""
    events = list(destination.events)
    for key, event in _APPLIES_TO.items():
        if given.get(key, "false") != "false" and not any(fnmatchcase(event, each) for each in events):
            events.append(event)
    return events


def _require(keys: dict[str, Any], destination: Destination) -> None:
    has_token = "authorization" in map(str.lower, keys.get("headers", ()))
    if destination.needs is None or (destination.needs == "bearer_env" and has_token):
        return
    *outer, last = destination.needs.removesuffix("_env").split(".")
    place = keys.get(outer[0], {}) if outer else keys
    if last not in place and f"{last}_env" not in place:
        option = ".".join([*outer, last])
        if last == "variable":
            raise UsageError(
                "a Slack workflow reads only the variables that its webhook declares; give it one of type"
                " text, and add --set options.variable=NAME"
            )
        raise UsageError(f"format {destination.format} needs {option}; add --set {option}=VALUE")


def _move_secrets(entry: NewEntry, taken: Collection[str], *, secret_url: bool) -> None:
    """Put each secret in a variable, and leave the variable's name in the entry."""
    top = entry.keys
    for mapping in (top, *_inner_maps(top)):
        for key, value in list(mapping.items()):
            if not isinstance(value, str) or key.endswith("_env") or "${" in value or "{{" in value:
                continue
            if key in _HAVE_AN_ENV_KEY and (mapping is top or mapping is top.get("oauth2")):
                mapping[f"{key}_env"] = entry.store(key, mapping.pop(key), taken)
            elif (
                (key == "url" and secret_url)
                or ("://" in value and any(url_secrets(value)))
                or (mapping is not top and is_credential(key, value))
            ):
                mapping[key] = "${" + entry.store(key, value, taken) + "}"


def _inner_maps(keys: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key, value in keys.items():
        if isinstance(value, dict) and key not in ("when", "unless"):  # A condition only looks at events.
            yield value
            yield from _inner_maps(value)


def _in_upper_case(name: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", name.upper())


def _value(key: str, text: str) -> Any:
    is_text = key in ("template", "matcher") or names_a_secret(key)
    if is_text or not re.match(r"\[|\{(?![{%])", text):
        return text
    try:
        return yamltext.load(text, as_text=True)
    except ValueError:
        raise UsageError(f"--set {key}: a list is written [a, b] and a map {{a: 1, b: 2}}") from None


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(key)}: {_written(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_written, value)) + "]"
    # YAML 1.1 would read some words as other things, such as `no` as false.
    if value in ("true", "false") or (_PLAIN.fullmatch(value) and str(yamltext.load(value)) == value):
        return str(value)
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in quoted)
