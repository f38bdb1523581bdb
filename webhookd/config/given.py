"""A config that a program gives as values, with no file."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from webhookd import jsontext
from webhookd.config.database import database_url
from webhookd.config.entry import Refine
from webhookd.config.environment import Environment
from webhookd.config.load import SETTINGS, read_config, shared_outbox
from webhookd.config.locate import absolute
from webhookd.config.model import Config
from webhookd.config.schema import Typed, data_of, quoted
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
        encryption_key: object,
        refine: Refine,
        **settings: Any,
    ) -> None:
        """`settings` are further keys of the `webhookd` block."""
        endpoints = as_written(endpoints, "endpoints")
        encryption_key = as_written(encryption_key, "encryption_key")
        if not isinstance(endpoints, list):
            raise ConfigError("endpoints must be a list, with a dict for each endpoint")
        if not isinstance(encryption_key, str | None):
            raise ConfigError("encryption_key must be text, with commas between several keys")
        for place, entry in enumerate(endpoints):
            _check_secret(place, entry)
        root = _Argument({"webhookd": {"instance": "webhookd", "outbound": endpoints}})
        path = absolute(Path("application"))  # No file is read there. It only places the state folder.
        env = Environment(path.with_name(".env"))
        try:
            url = database_url(database, env)
        except ValueError as error:
            raise ConfigError(f"database {error}") from None
        keys = tuple((encryption_key or "").replace(",", " ").split())
        env.hide(*keys)

        config = read_config(root, path, env, refine)
        if errors := [problem.message for problem in config.problems if problem.level == "error"]:
            raise ConfigError(errors[0])
        named = None if encryption_key is None else "`encryption_key`"
        fields: dict[str, Any] = {"database": url, "encryption_key_env": named, "encryption_keys": keys}
        for key, value in settings.items():
            if value is not None:
                fields |= _setting(key, value, env)
        served = {name: replace(e, shared_outbox=shared_outbox(url)) for name, e in config.endpoints.items()}
        self.current = replace(config, endpoints=served, settings=replace(config.settings, **fields))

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


def _check_secret(place: int, entry: object) -> None:
    """Either slip would leave every request with no signature, or with one that anyone can make."""
    secret = entry.get("secret") if isinstance(entry, dict) else None
    if secret == "":
        raise ConfigError(f"endpoints[{place}].secret is empty; leave it out to send unsigned")
    if isinstance(secret, str) and not secret.strip("*"):
        raise ConfigError(f"endpoints[{place}].secret is only a mask; pass the secret itself, not its str()")


def _setting(key: str, value: Any, env: Environment) -> dict[str, Any]:
    try:
        return SETTINGS[key].read(data_of(_Argument(as_written(value, key))), env)
    except EntryError as error:
        raise ConfigError(str(error)) from None
