"""The edits to config.yaml that hand its entries over to webhookd, and back to Hermes."""

from collections.abc import Callable
from typing import Any

from webhookd.agents.hermes.subscriptions import dig
from webhookd.config import Config
from webhookd.config.editing import yamltext
from webhookd.config.editing.entries import MOVED, NATIVE
from webhookd.config.editing.yamltext import items_at
from webhookd.errors import ConfigError

PLUGIN = "webhookd"
ENABLED = ("plugins", "enabled")
DISABLED = ("plugins", "disabled")


def hand_over(text: str, config: Config) -> str:
    """Enable the plugin, and move the entries to where the built-in sender does not look."""
    return _checked(text, config, _hand_over, MOVED)


def hand_back(text: str, config: Config) -> str:
    return _checked(text, config, _hand_back, NATIVE)


def is_enabled(document: Any) -> bool:
    return PLUGIN in _words(document, ENABLED) and PLUGIN not in _words(document, DISABLED)


def is_switched_off(overlay: Any) -> bool:
    """Whether a config that is laid over the user's keeps the plugin from loading."""
    lists_others = dig(overlay, *ENABLED) is not None and PLUGIN not in _words(overlay, ENABLED)
    return lists_others or PLUGIN in _words(overlay, DISABLED)


def _hand_over(text: str, config: Config) -> str:
    document = yamltext.load(text)
    if not isinstance(dig(document, *ENABLED) or [], list):
        raise ConfigError("plugins.enabled is not a list, so Hermes ignores it; make it one")
    if PLUGIN not in _words(document, ENABLED):
        text = yamltext.add_word(text, ENABLED, PLUGIN)
    text = yamltext.remove_word(text, DISABLED, PLUGIN)
    if not items_at(document, NATIVE):
        return text
    text, native = yamltext.take_items(text, NATIVE)
    if any(_superseded(document, config)):
        text, moved = yamltext.take_items(text, MOVED)
        text = yamltext.add_items(text, MOVED, _current(moved, document, config))
    return yamltext.add_items(text, MOVED, _named(native, items_at(document, NATIVE), config))


def _hand_back(text: str, config: Config) -> str:
    document = yamltext.load(text)
    if items_at(document, MOVED):
        text, moved = yamltext.take_items(text, MOVED)
        text = yamltext.add_items(text, NATIVE, _current(moved, document, config))
    return yamltext.remove_word(text, ENABLED, PLUGIN)


def _named(items: list[str], entries: list[Any], config: Config) -> list[str]:
    """Write down the name that each entry goes by, so that its backlog stays with it when its URL changes."""
    names = (name for name, endpoint in config.endpoints.items() if endpoint.in_hooks)
    seen = []
    named = []
    for item, entry in zip(items, entries, strict=True):
        name = None if entry is None else next(names)
        # A pasted copy stays unnamed, which is how it is known for a copy and not sent to twice.
        named.append(yamltext.with_name(item, name) if name and _target(entry) not in seen else item)
        seen.append(_target(entry))
    return named


def _current(moved: list[str], document: Any, config: Config) -> list[str]:
    return [item for item, gone in zip(moved, _superseded(document, config), strict=True) if not gone]


def _superseded(document: Any, config: Config) -> list[bool]:
    """For each moved entry, whether one that appeared later under `hooks.outbound` has taken its place."""
    names = {name for name, endpoint in config.endpoints.items() if endpoint.in_hooks}
    targets = [_target(entry) for entry in items_at(document, NATIVE) if dig(entry, "url")]
    return [
        str(dig(entry, "name")) in names or _target(entry) in targets for entry in items_at(document, MOVED)
    ]


def _target(entry: Any) -> tuple[str, ...]:
    return tuple(str(dig(entry, key) or "").strip() for key in ("url", "matcher"))


def _checked(text: str, config: Config, edit: Callable[[str, Config], str], to: yamltext.KeyPath) -> str:
    """Make the edit, and parse the result to prove that it changed what it should and nothing else."""
    whole = yamltext.with_line_end(text)
    try:
        edited = edit(whole, config)
        before, after = yamltext.load(whole), yamltext.load(edited)
        kept = zip(items_at(before, MOVED), _superseded(before, config), strict=True)
        moved, native = [entry for entry, gone in kept if not gone], items_at(before, NATIVE)
        right = (
            _nameless(items_at(after, to)) == _nameless(moved + native if to == MOVED else native + moved)
            and not items_at(after, NATIVE if to == MOVED else MOVED)
            and is_enabled(after) == (to == MOVED)
            and _the_rest(after) == _the_rest(before)
        )
    except ConfigError as error:
        raise ConfigError(f"{config.path}: {error}. Nothing was changed") from None
    except ValueError:
        right = False
    if not right:
        raise ConfigError(
            f"{config.path}: the entries cannot be moved to {'.'.join(to)} without changing what the file "
            "means, most likely because of a YAML anchor (&) or merge (<<). Nothing was changed; "
            "move them by hand and run this again"
        )
    return text if edited == whole else edited


def _nameless(entries: list[Any]) -> list[Any]:
    return [entry | {"name": None} if isinstance(entry, dict) else entry for entry in entries]


def _words(document: Any, path: yamltext.KeyPath) -> list[Any]:
    words = dig(document, *path)
    return words if isinstance(words, list) else []


def _the_rest(value: Any, path: yamltext.KeyPath = ()) -> Any:
    """A document without what the edits may touch."""
    if path in (NATIVE, MOVED):
        return None
    if path in (ENABLED, DISABLED) and isinstance(value, list):
        return [word for word in value if word != PLUGIN] or None
    if not any(path == ours[: len(path)] for ours in (NATIVE, MOVED, ENABLED, DISABLED)):
        return (value,)  # wrapped, so that a null of Hermes's own counts
    if not isinstance(value, dict):
        return value or None
    rest = {key: _the_rest(child, (*path, key)) for key, child in value.items()}
    return {key: child for key, child in rest.items() if child is not None} or None
