"""The little that capturing must know of a config, and its snapshot for where no YAML can be read.

This file also runs inside Hermes, as a copy.
"""

from __future__ import annotations

import json
import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

REQUEST = "on_human_input_request"
RESOLVED = "on_human_input_resolved"

_MOVED_SETTINGS = ("plugins", "entries", "webhookd", "settings")
# The Agents page shows a prompt on its turn, and turns are followed for whoever wants an alert about one.
_TO_ANSWER = (REQUEST, "alert:stalled")
_SNAPSHOT = "subscriptions.json"
_VARIABLE = r"""\$\{(?:env:)?(\w+)\}|_env["']?\s*:\s*["']?(\w+)"""


class Subscriptions:
    def __init__(
        self,
        events: Iterable[str],
        variables: Iterable[str] = (),
        autostart: bool = True,
        answers: bool = False,
    ) -> None:
        self.events = frozenset([*events, *(_TO_ANSWER if answers else ())])  # names and wildcards
        self.answers = answers  # whether prompts may be answered through webhookd
        self.variables = frozenset(variables)  # the names that the config reads from the environment
        self.autostart = autostart
        self.derived = frozenset(name for name in self.events if name.startswith(("summary:", "alert:")))

    def wants(self, name: str) -> bool:
        if name == RESOLVED and self.wants(REQUEST):
            return True  # It stops reminders, and clears an alert.
        return any(_matches(pattern, name) for pattern in self.events)

    def wants_derived(self, names: Iterable[str]) -> bool:
        """Whether it takes any of these summaries or alerts, which a plain `*` does not."""
        return any(_matches(pattern, name) for name in names for pattern in self.derived)


def from_config(config: dict[str, Any], unexpanded: dict[str, Any]) -> Subscriptions:
    """Read a parsed config leniently. To capture too much is harmless, for the worker judges each event."""
    entries = [entry for entry in entries_of(config) if not _is_off(entry.get("enabled"))]
    events = [name for entry in entries for name in _names(entry.get("events"))]
    autostart = not any(_is_off(dig(block, "autostart")) for block in _blocks(config)[1:])
    flags = [dig(each, "answer") for each in (*entries, *_blocks(config)[1:])]
    answers = any(is_on(flag) or flag in ("y", "Y") for flag in flags)
    hooks, *settings = _blocks(unexpanded)
    return Subscriptions(events, variables_in(repr([dig(hooks, "outbound"), settings])), autostart, answers)


def variables_in(text: str) -> set[str]:
    """The names in `${NAME}` and after `*_env` keys."""
    return {reference or named for reference, named in re.findall(_VARIABLE, text)}


def entries_of(config: Any) -> list[dict[str, Any]]:
    return [entry for block in _blocks(config) for entry in _entries_in(dig(block, "outbound"))]


def _entries_in(outbound: Any) -> list[dict[str, Any]]:
    """The entries of an `outbound` value, in each shape that `hermes config set` has saved."""
    if isinstance(outbound, str):
        try:
            outbound = json.loads(outbound)
        except ValueError:
            return []
    if isinstance(outbound, dict):
        outbound = [outbound] if "events" in outbound or "url" in outbound else list(outbound.values())
    return [entry for entry in outbound if isinstance(entry, dict)] if isinstance(outbound, list) else []


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def version_of(path: str | os.PathLike[str]) -> list[int]:
    """Changes when the file does; empty if there is no such file."""
    try:
        stat = os.stat(path)
    except OSError:
        return []
    return [stat.st_mtime_ns, stat.st_size]


def save_snapshot(state_dir: str | os.PathLike[str], taken: Subscriptions, version: list[int]) -> None:
    path = os.path.join(state_dir, _SNAPSHOT)
    snapshot = {
        "events": sorted(taken.events),
        "variables": sorted(taken.variables),
        "autostart": taken.autostart,
        "answers": taken.answers,
        "config": version,
    }
    draft = f"{path}.{os.getpid()}"
    with open(draft, "w", encoding="utf-8") as file:
        json.dump(snapshot, file)
    os.replace(draft, path)


def load_snapshot(
    state_dir: str | os.PathLike[str], version: list[int] | None = None
) -> Subscriptions | None:
    """The snapshot, if there is one and it is of that version of the config."""
    try:
        with open(os.path.join(state_dir, _SNAPSHOT), "rb") as file:
            snapshot = json.load(file)
        if version in (None, snapshot["config"]):
            return Subscriptions(
                snapshot["events"],
                snapshot["variables"],
                snapshot["autostart"],
                snapshot.get("answers", False),
            )
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def _blocks(config: dict[str, Any]) -> list[Any]:
    return [dig(config, "hooks"), dig(config, "webhookd"), dig(config, *_MOVED_SETTINGS)]


def _names(events: Any) -> list[str]:
    if isinstance(events, dict):
        events = list(events.values())
    if isinstance(events, list):
        text = " ".join(map(str, events))
    else:  # It may be a list that was saved as a string. Any other brackets belong to a wildcard.
        text = re.sub(r"(?s)^\s*\[(.*)\]\s*$", r"\1", str(events or ""))
    return re.findall(r"""[^\s,"']+""", text)


def _is_off(value: Any) -> bool:
    return str(value).strip().lower() in ("false", "no", "off", "0")


def _matches(pattern: str, name: str) -> bool:
    from fnmatch import fnmatchcase

    # A callback on a stream hook changes how Hermes calls its provider, so it must be asked for.
    if name.startswith("on_stream_") and "*" in pattern and not pattern.startswith("on_stream"):
        return False
    return pattern == name or fnmatchcase(name, pattern)
