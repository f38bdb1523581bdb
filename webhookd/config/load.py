"""From a file to a Config: find the blocks, read the settings and the entries, and follow later edits."""

import os
import socket
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from webhookd.config import schema
from webhookd.config.advice import approval_timeout
from webhookd.config.database import database_url, sqlite_url, with_libpq_variables
from webhookd.config.entry import Entry, Refine
from webhookd.config.environment import Environment
from webhookd.config.locate import absolute, profile_of, state_dir_for
from webhookd.config.model import Config, Endpoint, Problem, Settings
from webhookd.config.patterns import Patterns
from webhookd.config.schema import Node
from webhookd.errors import ConfigError, EntryError

SETTINGS = schema.keys_of(Settings)
Stamps = dict[Path, tuple[int, ...] | None]


def unrefined(endpoint: Endpoint) -> Endpoint:
    return endpoint


def load_config(path: Path, refine: Refine = unrefined) -> Config:
    """Raises ConfigError if the file or a setting is unusable. A bad entry is only a problem."""
    from webhookd.config.document import read_document  # A program that has no file needs no YAML parser.

    path = absolute(path)
    return read_config(read_document(path), path, Environment(path.with_name(".env")), refine)


class LiveConfig:
    """`current` is the last config that loaded; `error` says why a later edit was not taken."""

    def __init__(self, path: Path, refine: Refine = unrefined) -> None:
        self._path, self._refine = absolute(path), refine
        self._lock = threading.Lock()
        # Stamps are taken before reading, so that an edit during the read is seen next time.
        before = _stamps([self._path, self._path.with_name(".env")])
        self.current = load_config(self._path, refine)
        self._seen = _stamps(self.current.files) | before
        self.error: str | None = None

    def refresh(self) -> bool:
        """Reload if a file has changed. True if `current` is new."""
        with self._lock:
            stamps = _stamps(self._seen)
            if stamps == self._seen:
                return False
            self._seen = stamps
            try:
                # An editor that saves in place empties the file first. Taking that would skip events.
                if (stamp := stamps[self._path]) and stamp[0] == 0:
                    raise ConfigError(f"{self._path.name} is empty")
                config = load_config(self._path, self._refine)
            except ConfigError as error:
                self.error = str(error)
                return False
            self._seen = _stamps(config.files) | stamps
            self.current, self.error = config, None
            return True


def read_config(root: Node, path: Path, env: Environment, refine: Refine) -> Config:
    if root.mapping is None and not root.is_null:
        raise ConfigError(f"{root.place}: a config must be a map, with its endpoints under hooks.outbound")
    problems = [_warning(f".env:{line}", "this line is not NAME=value") for line in env.unreadable_lines]

    hooks = _block(root, ("hooks",), problems)
    own = _block(root, ("webhookd",), problems)
    plugin = _block(root, ("plugins", "entries", "webhookd", "settings"), problems)
    problems += _misplaced(root, hooks)
    for key in sorted(own.keys() & plugin.keys() - {"outbound"}):
        problems.append(
            _warning(plugin[key].place, f"{schema.quoted(key)} is also set under webhookd, which wins")
        )
    settings = _settings(plugin | own, env, path, problems)

    patterns = Patterns()
    native, extra, moved = (
        [
            Entry(node, env, patterns, in_hooks=block is hooks)
            for node in _entry_nodes(block.get("outbound"), problems)
        ]
        for block in (hooks, own, plugin)
    )
    entries = native + extra + _not_superseded(moved, native, problems)
    timeout = approval_timeout(root, path)
    shared = shared_outbox(settings.database)
    endpoints = {}
    for name, entry in _identify(sorted(entries, key=lambda entry: entry.node.line)).items():
        endpoints[name], found = entry.finish(name, refine, timeout, shared)
        problems += found
    return Config(
        path=path,
        state_dir=state_dir_for(path),
        settings=settings,
        endpoints=endpoints,
        problems=tuple(problems),
        secrets=frozenset(env.secrets),
        variables=frozenset(env.names),
        files=frozenset(env.files | {path}),
        network=env.network,
    )


def shared_outbox(database: str) -> str:
    """What follows the credentials in a PostgreSQL URL. A SQLite file belongs to one machine."""
    if database.startswith("sqlite"):
        return ""
    return database.partition("?")[0].partition("://")[2].rpartition("@")[2]


def _settings(nodes: Mapping[str, Node], env: Environment, path: Path, problems: list[Problem]) -> Settings:
    """A bad setting fails the whole config, since no default is safe to guess."""
    fields: dict[str, Any] = {
        "database": sqlite_url(state_dir_for(path) / "outbox.db"),
        "instance": profile_of(path) or path.stem,
        "source": socket.gethostname(),
    }
    if override := env.get("WEBHOOKD_DATABASE"):
        nodes = {key: node for key, node in nodes.items() if key != "database"}
        try:
            fields["database"] = database_url(override.strip(), env)
        except ValueError as error:
            raise ConfigError(f"WEBHOOKD_DATABASE {error}") from None
    known = [*SETTINGS, "outbound"]
    for key, node in nodes.items():
        if key not in known:
            meant, message = schema.nearest(key, known), schema.unknown_key(key, known)
            if meant == "outbound" or (meant and SETTINGS[meant].guarded):
                raise ConfigError(f"{node.place}: {message}")
            problems.append(_warning(node.place, message))
        elif key != "outbound" and not node.is_null:
            try:
                fields |= SETTINGS[key].read(SETTINGS[key].filled(node, env), env)
            except EntryError as error:
                raise ConfigError(f"{node.place}: {error}") from None
            except ValueError as error:
                raise ConfigError(f"{node.place}: {key} {error}") from None
    fields["database"] = with_libpq_variables(fields["database"], env)
    return Settings(**fields)


def _block(node: Node, path: tuple[str, ...], problems: list[Problem]) -> dict[str, Node]:
    """The map at this path. Of a key written twice the last counts, as in Hermes."""
    for key in path:
        child = (node.mapping or {}).get(key)
        if child is not None and key in node.repeated:
            problems.append(_warning(child.place, f"{key} is written twice, and only this one counts"))
        if child is None or child.is_null or child.items == []:
            return {}
        node = child
    if node.mapping is None:
        raise ConfigError(
            f"{node.place}: {'.'.join(path)} must be a map, with endpoints under its outbound key"
        )
    for key in node.repeated:
        message = f"{schema.quoted(key)} is written twice, and only this one counts"
        problems.append(_warning(node.mapping[key].place, message))
    return dict(node.mapping)


def _misplaced(root: Node, hooks: dict[str, Node]) -> list[Problem]:
    """Slips that would otherwise pass for parts of Hermes's own config."""
    problems = []
    for keys, ours in ((root.mapping or {}, ("hooks", "webhookd", "outbound")), (hooks, ("outbound",))):
        for key, node in keys.items():
            meant = schema.nearest(key, ours)
            if meant == "outbound" and keys is not hooks:
                problems.append(_warning(node.place, "outbound is ignored here; put it under hooks"))
            elif meant and meant not in keys and (keys is hooks or "outbound" in (node.mapping or {})):
                problems.append(_warning(node.place, schema.unknown_key(key, ours)))
    return problems


def _entry_nodes(node: Node | None, problems: list[Problem]) -> list[Node]:
    """The entries of an `outbound`, in any of the shapes that `hermes config set` has written."""
    if node is None or node.is_null or node.written == "" or node.mapping == {}:
        return []
    if node.items is not None:
        return [item for item in node.items if not item.is_null]
    if (node.written or "").lstrip().startswith(("[", "{")):
        from webhookd.config.document import parse_document

        problems.append(_warning(node.place, "outbound is a string; reading it as the list that it holds"))
        return _entry_nodes(
            parse_document(node.written or "", node.place.rpartition(":")[0], node.line), problems
        )
    if node.mapping and all(key.isdecimal() for key in node.mapping):
        problems.append(_warning(node.place, "outbound is a map with numbered keys; reading it as a list"))
        return list(node.mapping.values())
    if node.mapping and "url" in node.mapping and not node.repeated:
        problems.append(_warning(node.place, 'outbound is one entry, not a list; put "- " before it'))
        return [node]
    raise ConfigError(f'{node.place}: outbound must be a list, with "- " before each entry')


def _not_superseded(moved: list[Entry], native: list[Entry], problems: list[Problem]) -> list[Entry]:
    """An installer that finds its entry gone from `hooks.outbound` adds it again. The new one wins."""
    if not moved:
        return []
    by_name = {entry.given_name or entry.derived_name: entry for entry in reversed(native)}
    by_target = {entry.target: entry for entry in reversed(native) if entry.target[0]}
    kept = []
    for old in moved:
        name = old.given_name or old.derived_name
        new = by_name.get(name) or by_target.get(old.target)
        if new is None:
            kept.append(old)
            continue
        new.given_name = new.given_name or name  # the backlog follows
        message = f'endpoint "{name}" is superseded by the entry on line {new.node.line}'
        if lost := sorted(old.keys - new.keys - {"name"}):
            message += f", which has no {', '.join(lost)}"
        problems.append(Problem("warning", f"{old.node.place}: {message}", new.given_name))
    return kept


def _identify(entries: list[Entry]) -> dict[str, Entry]:
    """Give every entry a name of its own. To Hermes a name is only a label, so it may repeat."""
    named: dict[str, Entry] = {}
    numbers: dict[str, int] = {}  # the last suffix that each name was given
    for entry in entries:
        wanted = name = entry.given_name or entry.derived_name
        if first := named.get(wanted):
            if entry.given_name:
                # By URL, not by position, so that reordering the later ones cannot swap their backlogs.
                name = f"{wanted}-{entry.derived_name.rpartition('-')[2]}"
                entry.warn(
                    f'the name "{wanted}" is taken by the entry on line {first.node.line}; choose another'
                )
            _drop_repeated_events(entry, first)
        stem = name
        while name in named:
            numbers[stem] = numbers.get(stem, 1) + 1
            name = f"{stem}-{numbers[stem]}"
        named[name] = entry
    return named


def _drop_repeated_events(entry: Entry, first: Entry) -> None:
    """A pasted copy of an entry must not send everything twice. Hermes drops the repeats too."""
    events = entry.fields.get("events", ())
    repeats = set(events).intersection(first.fields.get("events", ()))
    if repeats and entry.fields | {"events": ()} == first.fields | {"events": ()}:
        entry.fields["events"] = tuple(name for name in events if name not in repeats)
        entry.warn(
            f"the entry on line {first.node.line} already sends {', '.join(sorted(repeats))}", "events"
        )


def _warning(place: str, message: str) -> Problem:
    return Problem("warning", f"{place}: {message}")


def _stamps(paths: Iterable[Path]) -> Stamps:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
