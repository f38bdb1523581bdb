"""Adding an entry to a config and removing one. Each edit is loaded as a draft before it is written."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from webhookd import presence
from webhookd.config import Config, load_config
from webhookd.config.checks import refine
from webhookd.config.editing import yamltext
from webhookd.config.editing.files import ConfigFile, EnvFile, write_atomically
from webhookd.config.editing.newentry import NewEntry, variable_prefix
from webhookd.config.locate import ensure_state_dir, state_dir_for
from webhookd.errors import ConfigError, NotFoundError, UsageError

NATIVE = ("hooks", "outbound")
OWN = ("webhookd", "outbound")
MOVED = ("plugins", "entries", "webhookd", "settings", "outbound")
_APPROVAL_TIMEOUT = ("approvals", "timeout")
_LOCK = "edit.lock"


@dataclass
class Removed:
    backup: Path | None
    variables: list[str]


def add(path: Path, entry: NewEntry, *, for_hermes: bool) -> Config:
    """Write the entry and its variables, or nothing. Returns the new config."""
    name = entry.keys["name"]
    if path.exists() and name in load_config(path).endpoints:
        raise UsageError(f'{path} already has an endpoint "{name}"; choose another name, or remove it first')
    file = ConfigFile(path)
    # Under `hooks.outbound`, a newer Hermes would send the entry itself, and ignore our keys.
    places = (MOVED, OWN) if for_hermes else (NATIVE, OWN, MOVED)
    before = _parsed(path, file.text)
    place = next((place for place in places if yamltext.items_at(before, place)), places[0])
    text = yamltext.add_items(yamltext.with_line_end(file.text), place, [entry.item])
    items = [*yamltext.items_at(before, place), *yamltext.load(entry.item)]
    if not _changes_only(before, text, place, items):
        raise _by_hand(path, "added")

    dotenv = EnvFile(path.with_name(".env"))
    try:
        if entry.variables:
            dotenv.add(entry.variables)
        _refuse_mistakes(_load_draft(path, text), name)
        file.replace(text, backup=False)
    except BaseException:
        if entry.variables:
            dotenv.restore()
        raise
    return load_config(path, refine)


def remove(config: Config, name: str) -> Removed:
    """Remove the entry, and the variables that `add` made for it unless something else reads them."""
    if name not in config.endpoints:
        known = ", ".join(config.endpoints) or "none"
        raise NotFoundError(f'{config.path} has no endpoint "{name}"; it has {known}')
    file = ConfigFile(config.path)
    for text in _without_one_entry(config.path, file.text, name):
        if _load_draft(config.path, text).endpoints.keys() == config.endpoints.keys() - {name}:
            break
    else:
        raise _by_hand(config.path, "removed")
    backup = file.replace(text)
    dotenv = EnvFile(config.path.with_name(".env"))
    unused = sorted(each for each in config.variables & dotenv.names if not re.search(rf"\b{each}\b", text))
    if ours := [each for each in unused if each.startswith(variable_prefix(name))]:
        dotenv.remove(ours)
    return Removed(backup, ours)


def set_approval_timeout(path: Path, seconds: int) -> None:
    """Hermes's own key, for how long it waits for an approval."""
    file = ConfigFile(path)
    before = _parsed(path, file.text)
    text = yamltext.set_number(yamltext.with_line_end(file.text), _APPROVAL_TIMEOUT, seconds)
    with suppress(ValueError, LookupError, TypeError):
        after = yamltext.load(text)
        rest_is_same = _apart_from(after, _APPROVAL_TIMEOUT) == _apart_from(before, _APPROVAL_TIMEOUT)
        if rest_is_same and after["approvals"]["timeout"] == seconds:
            file.replace(text, backup=False)
            return
    raise ConfigError(f"{path}: approvals.timeout cannot be set without changing the rest; edit it by hand")


@contextmanager
def one_at_a_time(path: Path) -> Iterator[None]:
    """Make other commands that edit this config wait, so that neither undoes the other's change."""
    state_dir = state_dir_for(path)
    new = [folder for folder in (state_dir, *state_dir.parents) if not folder.exists()]
    ensure_state_dir(state_dir)
    lock = presence.hold_for_life(state_dir / _LOCK)
    try:
        yield
    except UsageError:
        with suppress(OSError):  # A mistake leaves nothing behind, unless another command has begun here.
            if new and set(os.listdir(state_dir)) <= {_LOCK, ".gitignore", "spool"}:
                for each in sorted(state_dir.iterdir(), reverse=True):  # the spool first, if it is empty
                    each.rmdir() if each.is_dir() else each.unlink()
                for folder in new:
                    folder.rmdir()
        raise
    finally:
        presence.close_lock(lock)


def _without_one_entry(path: Path, text: str, name: str) -> Iterator[str]:
    """The text without each entry that could go by this name. One with no name gets its name from its URL."""
    before = _parsed(path, text)
    for place in (NATIVE, OWN, MOVED):
        items = yamltext.items_at(before, place)
        for index, item in enumerate(items):
            if not isinstance(item, dict) or name.startswith(str(item.get("name") or "").strip()):
                edited = yamltext.remove_item(yamltext.with_line_end(text), place, index)
                if _changes_only(before, edited, place, items[:index] + items[index + 1 :]):
                    yield edited


def _refuse_mistakes(draft: Config, name: str) -> None:
    for problem in draft.problems:
        if problem.endpoint == name and (problem.level == "error" or "unknown key" in problem.message):
            _, _, message = problem.message.partition(": ")  # The line that it names will not exist.
            raise UsageError(f"{message}. Nothing was changed")


def _load_draft(path: Path, text: str) -> Config:
    """The draft stands beside the config, where `.env` and the files that it names are."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        write_atomically(draft, text.encode())
        return load_config(draft, refine)
    finally:
        draft.unlink(missing_ok=True)


def _changes_only(before: Any, text: str, place: yamltext.KeyPath, items: list[Any]) -> bool:
    """Whether the text has these items at that place, and otherwise means what `before` does."""
    try:
        after = yamltext.load(text)
    except ValueError:
        return False
    rest_is_same = _apart_from(after, place) == _apart_from(before, place)
    return rest_is_same and yamltext.items_at(after, place) == items


def _apart_from(value: Any, place: yamltext.KeyPath) -> Any:
    if not (place and isinstance(value, dict)):
        return None
    rest = {key: child for key, child in value.items() if key != place[0]}
    inner = _apart_from(value.get(place[0]), place[1:])
    return (rest | {place[0]: inner} if inner else rest) or None


def _parsed(path: Path, text: str) -> Any:
    try:
        return yamltext.load(text)
    except ValueError:
        raise ConfigError(f"{path} is not plain YAML, so edit it by hand. Nothing was changed") from None


def _by_hand(path: Path, verb: str) -> ConfigError:
    return ConfigError(
        f"{path}: the entry cannot be {verb} without changing what the rest means, most likely because of "
        "a YAML anchor (&), a merge (<<) or a name that two entries share. "
        "Nothing was changed; edit it by hand"
    )
