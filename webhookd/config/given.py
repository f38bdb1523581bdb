"""A config that a program gives as values, with no file."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from webhookd import jsontext
from webhookd.config.database import database_url
from webhookd.config.entry import KEYS, Refine
from webhookd.config.environment import Environment
from webhookd.config.load import SETTINGS, read_config, shared_outbox
from webhookd.config.locate import absolute
from webhookd.config.model import Config, OAuth2
from webhookd.config.schema import Typed, data_of, keys_of, quoted, unknown_key
from webhookd.encoding import revealed
from webhookd.errors import ConfigError, EntryError, EventError

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class GivenConfig:
    """It stands where a LiveConfig does, and never changes."""

    error: str | None = None

    def __init__(
        self,
        database: str,
        endpoints: Sequence[Mapping[str, Any]],
        refine: Refine,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """`settings` are further keys of the `webhookd` block, in which None is the default."""
        path = absolute(Path("application"))  # No file is read there. It only places the state folder.
        env = Environment(path.with_name(".env"), in_code=True)
        fields = _settings(settings or {}, env)
        fields["database"] = url = given_database(database, env)
        endpoints = as_written(endpoints, "endpoints")
        if not isinstance(endpoints, list):
            raise ConfigError("endpoints must be a list, with a dict for each endpoint")
        entries = [_entry(entry, f"endpoints[{place}]", env) for place, entry in enumerate(endpoints)]
        root = _Argument({"webhookd": {"instance": "webhookd", "outbound": entries}})
        config = read_config(root, path, env, refine)
        if errors := [problem.message for problem in config.problems if problem.level == "error"]:
            raise ConfigError(errors[0])
        served = {name: replace(e, shared_outbox=shared_outbox(url)) for name, e in config.endpoints.items()}
        self.current = replace(
            config, endpoints=served, settings=replace(config.settings, **fields), in_code=True
        )

    @classmethod
    def of(cls, config: Config) -> Self:
        given = cls.__new__(cls)
        given.current = config
        return given

    def refresh(self) -> bool:
        return False


class _Argument:
    """A `schema.Node` among a program's arguments. `endpoints:2` in an error is the second endpoint."""

    def __init__(self, value: Any, number: int | None = None) -> None:
        self._value, self._number = value, number
        self.line = number or 1
        self.place = f"endpoints:{self.line}"
        self.is_null = value is None
        self.repeated: list[str] = []
        self.written: str | None = None
        if not isinstance(value, dict | list):
            self.written = value if isinstance(value, str) else json.dumps(value)

    @property
    def items(self) -> "list[_Argument] | None":
        if not isinstance(self._value, list):
            return None
        return [_Argument(item, self._number or number) for number, item in enumerate(self._value, 1)]

    @property
    def mapping(self) -> "dict[str, _Argument] | None":
        if not isinstance(self._value, dict):
            return None
        return {key: _Argument(item, self._number) for key, item in self._value.items()}

    def scalar(self) -> str | Typed:
        written = self.written or ""
        return written if isinstance(self._value, str) else Typed(written, json.loads(written))


def as_written(value: Any, path: str) -> Any:
    """A program's value as a file would hold it. Raises ConfigError, which names the path but no value."""
    value = revealed(value)
    if isinstance(value, str):
        if _HALF_CHARACTER.search(value):
            raise ConfigError(f"{path} holds half of a character; check its \\u escapes")
        return str.__str__(value)  # the bare text of an enum member
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if path.count(".") + path.count("[") > jsontext.MAX_DEPTH:
        raise ConfigError(f"{path[:60]} is {jsontext.TOO_DEEP}")
    if isinstance(value, Mapping):
        return {_key(key, path): as_written(item, f"{path}.{_shown(key)}") for key, item in value.items()}
    if isinstance(value, list | tuple | Iterator):
        return [as_written(item, f"{path}[{place}]") for place, item in enumerate(value)]
    try:
        usual = value.decode() if isinstance(value, bytes | bytearray) else jsontext.usual_json(value)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} holds bytes that are not UTF-8; give it as text") from None
    except EventError as error:
        raise ConfigError(f"{path} {error.args[0]}") from None
    return as_written(usual, path)


def _key(key: object, path: str) -> str:
    if not isinstance(name := as_written(key, f"a key of {path}"), str | int):
        raise ConfigError(f"a key of {path} is not text")
    return str(name)


def _shown(key: object) -> str:
    return quoted(str(key)).strip('"')


def given_database(address: str, env: Environment | None = None) -> str:
    try:
        return database_url(address, env or Environment(absolute(Path(".env"))))
    except ValueError as error:
        raise ConfigError(f"database {error}") from None


def _by_value(keys: Collection[str]) -> list[str]:
    """A file names the variable that holds a secret, as in `token_env`. A program may also give `token`."""
    return [name for key in keys if (name := key.removesuffix("_env")) not in keys]


def _settings(given: Mapping[str, Any], env: Environment) -> dict[str, Any]:
    secrets = _by_value(SETTINGS)
    fields: dict[str, Any] = {}
    for key, value in given.items():
        if key not in SETTINGS and key not in secrets:
            known = [*SETTINGS, *secrets, "endpoints", "transport"]
            raise ConfigError(unknown_key(key, known).replace("key", "setting", 1))
        if (value := as_written(value, key)) is None:
            continue
        if key in secrets and given.get(f"{key}_env") is not None:
            raise ConfigError(f"give {key} or {key}_env, not both")
        if key == "encryption_key":
            if not isinstance(value, str):
                raise ConfigError("encryption_key must be text, with commas between several keys")
            keys = tuple(value.replace(",", " ").split())
            env.hide(*keys)
            fields |= {"encryption_key_env": f"`{key}`", "encryption_keys": keys}
        elif key in secrets:
            env.hide(_secret(value, key))
            fields |= {f"{key}_env": f"`{key}`", key: value}
        else:
            try:
                fields |= SETTINGS[key].read(data_of(_Argument(value)), env)
            except EntryError as error:
                raise ConfigError(str(error)) from None
    return fields


def _entry(entry: Any, path: str, env: Environment, keys: Collection[str] = KEYS) -> Any:
    """As a file would have it, with a variable for each secret that only a variable can hold there."""
    if not isinstance(entry, dict):
        return entry
    secrets, written = _by_value(keys), {}
    for key, value in entry.items():
        if key not in keys and key not in secrets:  # In a file it might be Hermes's, and so only a warning.
            raise ConfigError(f"{path} has the {unknown_key(key, [*keys, *secrets])}")
        if key == "secret" and isinstance(value, str):
            _secret(value, f"{path}.secret", "leave it out to send unsigned")
        if key not in secrets:
            written[key] = _entry(value, f"{path}.{key}", env, keys_of(OAuth2)) if key == "oauth2" else value
        elif f"{key}_env" in entry:
            raise ConfigError(f"{path} has both {key} and {key}_env; keep one")
        elif value is not None:
            written[f"{key}_env"] = env.hold(path, key, _secret(value, f"{path}.{key}"))
    return written


def _secret(value: object, path: str, advice: str = "leave it out if there is none") -> str:
    """Either slip would leave a door with no lock, or with a key that anyone can make."""
    if not isinstance(value, str):
        raise ConfigError(f"{path} must be text")
    if not value.strip():
        raise ConfigError(f"{path} is empty; {advice}")
    if not value.strip("*"):
        raise ConfigError(f"{path} is only a mask; pass the secret itself, not its str()")
    return value
