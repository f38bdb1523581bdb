"""The `webhookd:` block. A bad setting fails the whole config, since no default is safe to guess."""

import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from webhookd.config import libpq
from webhookd.config.database import database_url, misplaced_outbox, sqlite_url
from webhookd.config.document import Node
from webhookd.config.environment import Environment
from webhookd.config.filling import filled
from webhookd.config.locate import profile_of
from webhookd.config.model import Price, Problem, Retention, Settings, Tenants
from webhookd.config.patterns import Patterns
from webhookd.config.schema import values
from webhookd.config.schema.keys import SettingKeys
from webhookd.errors import ConfigError, EntryError

KEYS = frozenset(values.keys_of(SettingKeys)) | {"outbound"}
# Ignoring a slip in one of these would lose events, or leave them or the service unprotected.
_GUARDED = frozenset(
    {"database", "outbound", "redact", "encryption_key_env", "token_env", "ingest_secret_env"}
)


def read_settings(
    nodes: Mapping[str, Node], env: Environment, path: Path, state_dir: Path
) -> tuple[Settings, list[Problem]]:
    fields: dict[str, Any] = {
        "database": sqlite_url(state_dir / "outbox.db"),
        "instance": profile_of(path) or path.stem,
        "source": socket.gethostname(),
    }
    problems = []
    if override := env.get("WEBHOOKD_DATABASE"):
        nodes = {key: node for key, node in nodes.items() if key != "database"}
        try:
            fields["database"] = database_url(override.strip(), env)
        except ValueError as error:
            raise ConfigError(f"WEBHOOKD_DATABASE {error}") from None
    for key, node in nodes.items():
        if key not in KEYS:
            message = f"{node.place}: {values.unknown_key(key, KEYS)}"
            if values.nearest(key, KEYS) in _GUARDED:
                raise ConfigError(message)
            problems.append(Problem("warning", message))
        elif key != "outbound" and not node.is_null:
            try:
                fields |= setting_fields(key, filled(key, node, env), env)
            except EntryError as error:
                raise ConfigError(f"{node.place}: {error}") from None
            except ValueError as error:
                raise ConfigError(f"{node.place}: {key} {error}") from None
    if misplaced := misplaced_outbox(fields["database"], path):
        problems.append(Problem("warning", f"{path.name}: {misplaced}"))
    fields["database"] = libpq.completed(fields["database"], env)
    return Settings(**fields), problems


def setting_fields(key: str, given: Any, env: Environment) -> dict[str, Any]:
    """The fields of Settings that one key fills."""
    if key == "redact":
        return _redaction(given)
    value = values.convert(key, given, SettingKeys)
    match key:
        case "database":
            return {key: database_url(value, env)}
        case "retention":
            return {key: Retention(**value)}
        case "tenants":
            return {key: Tenants(**value)}
        case "prices":
            return {key: {model: Price(**price) for model, price in value.items()}}
        case "token_env" | "ingest_secret_env":
            credential = env.get(value)
            env.hide(credential or "")
            return {key: value, key.removesuffix("_env"): credential}
        case "encryption_key_env":
            found = [re.findall(r"[^\s,]+", env.get(name) or "") for name in value]
            keys = tuple(key for keys in found for key in keys)
            env.hide(*keys)
            # Without the first, a retired key would take over the encrypting.
            return {key: value[0], "encryption_keys": keys if found[0] else ()}
    return {key: value}


def _redaction(given: Any) -> dict[str, Any]:
    """`redact` is a flag, the patterns alone, or a map."""
    if not isinstance(given, dict | list) and (flag := values.text(given).lower()) in values.FLAGS:
        return {"redact": values.FLAGS[flag]}
    keys = values.convert("redact", given if isinstance(given, dict) else {"patterns": given}, SettingKeys)
    patterns = tuple(map(Patterns().compile, keys.get("patterns", ())))
    try:
        if any(pattern.fullmatch("", timeout=1) for pattern in patterns):
            raise ValueError("has a pattern that matches empty text")
    except TimeoutError:
        raise ValueError("has a pattern that is too slow, even on empty text") from None
    return {"redact_patterns": patterns, "redact_keep": keys.get("keep", ())}
