"""The `webhookd:` block. A bad setting fails the whole config, since no default is safe to guess."""

import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from webhookd.config import filters, values
from webhookd.config.document import Node
from webhookd.config.environment import Environment
from webhookd.config.locate import absolute, profile_of
from webhookd.config.model import Problem, Retention, Settings
from webhookd.errors import ConfigError

_GUARDED = frozenset(
    {"database", "outbound", "redact", "encryption_key_env", "token_env", "ingest_secret_env"}
)
_PASSWORD = re.compile(r"://[^:/@]*:(.*)@|[?&]password=([^&]*)")
RETENTION_READERS: dict[str, values.Reader[Any]] = {"delivered": values.duration, "failed": values.duration}


def parse_listen(text: str) -> tuple[str, int]:
    """Read `HOST:PORT`, `[::1]:PORT` or a bare port, which is on loopback. Raises ValueError."""
    match = re.fullmatch(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:8655")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def database_url(text: str, env: Environment) -> str:
    """A SQLAlchemy URL, from a PostgreSQL URL, a SQLite URL or a path. Raises ValueError."""
    scheme, is_url, rest = text.partition("://")
    dialect = scheme.lower().partition("+")[0]
    if is_url and dialect in ("postgres", "postgresql"):
        for match in _PASSWORD.finditer(text):
            password = match[1] or match[2] or ""
            env.hide(password, unquote(password))
        return f"postgresql+psycopg://{rest}"
    if is_url and dialect == "sqlite" and rest.startswith("/"):
        text = rest[1:]
    elif is_url or re.match(r"(?i)(sqlite|postgres\w*):|\w+=", text):
        raise ValueError("must be a postgresql:// URL, a sqlite:/// URL or the path of a SQLite file")
    path, mark, query = text.partition("?")
    if path in ("", ":memory:"):
        raise ValueError("must be a file: an outbox in memory would lose its events")
    return f"sqlite:///{absolute(env.path.parent / Path(path).expanduser())}{mark}{query}"


def _redact(node: Node, env: Environment) -> dict[str, Any]:
    if values.is_flag(node, env):
        return {"redact": values.flag(node, env)}
    sources = [values.text(item, env) for item in ([node] if node.items is None else node.items)]
    patterns = tuple(map(filters.compile_pattern, sources))
    if any(pattern.fullmatch("") for pattern in patterns):
        raise ValueError("has a pattern that matches empty text")
    return {"redact_patterns": patterns}


def _encryption(node: Node, env: Environment) -> dict[str, Any]:
    names = [values.variable(item, env) for item in node.items or [node]]
    found = [re.findall(r"[^\s,]+", env.get(name) or "") for name in names]
    keys = [key for keys in found for key in keys]
    env.hide(*keys)
    # Without the first, a retired key would take over the encrypting.
    return {"encryption_key_env": names[0], "encryption_keys": tuple(keys) if found[0] else ()}


def _credential(field: str) -> values.Reader[dict[str, Any]]:
    def read(node: Node, env: Environment) -> dict[str, Any]:
        name = values.variable(node, env)
        value = env.get(name)
        env.hide(value or "")
        return {f"{field}_env": name, field: value}

    return read


_READERS: dict[str, values.Reader[Any]] = {
    "database": lambda node, env: database_url(values.text(node, env), env),
    "instance": values.label,
    "source": values.label,
    "concurrency": values.count,
    "retention": lambda node, env: Retention(**values.record(node, env, RETENTION_READERS)),
    "max_size": values.size,
    "listen": lambda node, env: parse_listen(values.text(node, env)),
    "autostart": values.flag,
    # These fill more than one field.
    "redact": _redact,
    "encryption_key_env": _encryption,
    "token_env": _credential("token"),
    "ingest_secret_env": _credential("ingest_secret"),
}
KEYS = frozenset(_READERS) | {"outbound"}


def read_settings(
    nodes: Mapping[str, Node], env: Environment, path: Path, state_dir: Path
) -> tuple[Settings, list[Problem]]:
    fields: dict[str, Any] = {
        "database": f"sqlite:///{state_dir / 'outbox.db'}",
        "instance": profile_of(path) or path.stem,
        "source": socket.gethostname(),
    }
    problems = []
    override = env.get("WEBHOOKD_DATABASE")
    for key, node in nodes.items():
        if key not in KEYS:
            message = f"{node.place}: {values.unknown_key(key, KEYS)}"
            if values.nearest(key, KEYS) in _GUARDED:
                raise ConfigError(message)
            problems.append(Problem("warning", message))
        elif key != "outbound" and not node.is_null and not (key == "database" and override):
            try:
                value = _READERS[key](node, env)
            except ValueError as error:
                raise ConfigError(f"{node.place}: {values.complaint(key, error)}") from None
            fields |= value if isinstance(value, dict) else {key: value}
    if override:
        try:
            fields["database"] = database_url(override.strip(), env)
        except ValueError as error:
            raise ConfigError(f"WEBHOOKD_DATABASE {error}") from None
    return Settings(**fields), problems
