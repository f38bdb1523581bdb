"""Variables: where they are looked up, and how one is filled in for its `${VAR}`.

A variable comes from the `.env` beside the config, else from the process, else from the file in `NAME_FILE`.
Its value stays text, even in a template or an expression.
"""

import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from webhookd.config.locate import absolute
from webhookd.config.secrecy import (
    is_credential,
    is_ordinary,
    looks_like_token,
    names_a_hook,
    names_a_secret,
    names_an_id,
)
from webhookd.config.urls import JINJA, url_secrets
from webhookd.encoding import decode_text
from webhookd.errors import ConfigError, EntryError

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
REFERENCE = re.compile(rf"\$\{{(?:env:)?({VARIABLE_NAME.pattern})\}}")

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_LONGEST_VALUE = 1024 * 1024
_UNDECODED = "\ufffd"
# Such a key takes the name of a variable, so a `${VAR}` in it is a mistake that must be seen.
_TAKES_A_NAME = re.compile(r"(?:secret|bearer|token|encryption_key)_env$")
_JINJA_OPENER = re.compile(r"\{(?=[{%#]|$)")
_STRING = re.compile(r"""('(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?)""", re.S)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")


def how_to_set(in_code: bool) -> str:
    """For a variable that is not set. A program may have no `.env`, and no folder in which to make one."""
    return "set it in the environment" if in_code else "add it to .env"


class Environment:
    """Resolves one config's variables, and remembers the names and secrets that it has handed out."""

    def __init__(self, path: Path, *, in_code: bool = False) -> None:
        self.path, self._advice = path, how_to_set(in_code)
        self.names: set[str] = set()
        self.secrets: set[str] = set()
        self.ids: set[str] = set()  # values that are not masked, even where they look like a token
        self.files = {path}  # a change to any of these changes what the config means
        self.unreadable_lines: list[int] = []
        self._values = dict(os.environ)
        self.own = self._read_dotenv()  # what the .env itself sets
        for name, value in self.own.items():
            self._hide_by_name(name, value)
        self.network = self._network()

    def get(self, name: str) -> str | None:
        """Raises EntryError if the variable is set but its value cannot be read."""
        self.names.add(name)
        if not self._values.get(name, "").strip() and self._values.get(f"{name}_FILE", "").strip():
            self._values[name] = self._read_file(f"{name}_FILE")
        value = self._values.get(name, "")
        if _UNDECODED in value:
            raise EntryError(name, f"the value of {name} is not valid UTF-8; save its file as UTF-8")
        self._hide_by_name(name, value)
        return value if value.strip() else None

    def require(self, name: str) -> str:
        """Raises EntryError, or ValueError where the name must not be shown."""
        if value := self.get(name):
            return value
        if looks_like_token(name) and not (name.isupper() or names_a_secret(name)):
            raise ValueError("names no variable that is set; it takes a name, and the value goes in .env")
        raise EntryError(name, f"{name} is not set; {self._advice}")

    def hold(self, place: str, key: str, secret: str) -> str:
        """The name of a variable that exists only here, for a secret that a program gave as a value."""
        name = re.sub(r"\W+", "_", f"{place}.{key}")
        self._values[name] = secret
        return name

    def hide(self, *values: str) -> None:
        self.secrets.update(value for value in map(str.strip, values) if not is_ordinary(value))

    def locate(self, path: str) -> Path:
        """A path as the config means it: relative to its own folder."""
        return absolute(self.path.parent / os.path.expanduser(path))

    def _hide_by_name(self, name: str, value: str) -> None:
        if "://" in value and names_a_hook(name):
            self.hide(*url_secrets(value))
        elif password := re.match(r"[\w+]+://[^:/]*:([^/]*)@", value):
            self.hide(password[1])
        # A secret in base64 may begin with a slash, so only a path that exists is taken for one.
        is_path = value.startswith("~/") or (os.path.isabs(value) and os.path.exists(value))
        if names_a_secret(name) and not is_path:
            self.hide(value)

    def _read_dotenv(self) -> dict[str, str]:
        try:
            # Hermes reads on past a byte that is not UTF-8, as an editor may leave in a comment.
            text = decode_text(self.path.read_bytes(), errors="replace") if os.path.isfile(self.path) else ""
        except OSError as error:
            raise ConfigError(f"cannot read {self.path}: {error.strerror}") from None
        own = {}
        for binding in parse_stream(io.StringIO(text)):
            original, line = binding.original
            line += original[: len(original) - len(original.lstrip())].count("\n")
            if binding.error or "\0" in (binding.value or ""):
                self.unreadable_lines.append(line)
            elif binding.key and binding.value:  # an empty placeholder leaves the process's value in force
                parts = [atom.resolve(self._values) for atom in parse_variables(binding.value)]
                if sum(map(len, parts)) > _LONGEST_VALUE:
                    raise ConfigError(f"{self.path.name}:{line}: a value can be at most 1 MiB")
                own[binding.key] = self._values[binding.key] = "".join(parts)
        return own

    def _read_file(self, variable: str) -> str:
        path = self.locate(self._values[variable].strip())
        self.files.add(path)
        try:
            if not path.is_file() or path.stat().st_size > _LONGEST_VALUE:
                raise EntryError(variable, f"{variable} must name a file of at most 1 MiB; {path} is not one")
            return decode_text(path.read_bytes(), errors="replace").rstrip("\n")
        except OSError as error:
            raise EntryError(variable, f"cannot read {path}, named by {variable}: {error.strerror}") from None

    def _network(self) -> dict[str, str]:
        """As in curl, a proxy variable in lower case beats the one in upper case."""
        found = {}
        for source in (os.environ, self.own):
            for name in (*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES), *CA_VARIABLES):
                if value := source.get(name, "").strip():
                    is_relative_to_config = source is self.own and name in CA_VARIABLES
                    found[name.upper()] = str(self.locate(value)) if is_relative_to_config else value
                    self._hide_by_name(name, value)
        return found


# Each `fill_` takes a value as it is written, of any type, and raises EntryError or ValueError.


def fill_everywhere(value: Any, env: Environment) -> Any:
    if isinstance(value, dict):
        return {
            name: item if _TAKES_A_NAME.search(name) else fill_everywhere(item, env)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [fill_everywhere(item, env) for item in value]
    return _fill(value, env) if isinstance(value, str) else value


def fill_template(value: Any, env: Environment) -> Any:
    return _fill(value, env, _as_template_text, is_sent=True) if isinstance(value, str) else value


def fill_url(value: Any, env: Environment) -> Any:
    return _fill_maybe_template(value, env, lambda text: text.replace("{", "%7B").replace("}", "%7D"))


def fill_headers(value: Any, env: Environment) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: _fill_maybe_template(item, env, _as_template_text) for name, item in value.items()}


def fill_expression(value: Any, env: Environment) -> Any:
    """Within quotes a variable is part of the string. Elsewhere it is a number, or a string of its own."""

    def as_constant(text: str) -> str:
        return text if _NUMBER.fullmatch(text) else f"'{_as_string_text(text)}'"

    if not isinstance(value, str):
        return fill_everywhere(value, env)
    parts = _STRING.split(value)
    parts[::2] = [_fill(part, env, as_constant) for part in parts[::2]]
    parts[1::2] = [_fill(part, env, _as_string_text) for part in parts[1::2]]
    return "".join(parts)


def _fill(text: str, env: Environment, escape: Callable[[str], str] = str, *, is_sent: bool = False) -> str:
    """`is_sent` says that the text goes to the receiver, so a value that looks like a token is one."""
    env.names.update(REFERENCE.findall(text))

    def resolve(reference: re.Match[str]) -> str:
        name, value = reference[1], env.require(reference[1])
        if is_sent and names_an_id(name):
            env.ids.add(value)
        elif is_sent and "/" not in value and (is_credential(name, value) or names_a_hook(name)):
            env.hide(value)
        return escape(value)

    return REFERENCE.sub(resolve, text)


def _fill_maybe_template(value: Any, env: Environment, escape: Callable[[str], str]) -> Any:
    """A URL or a header's value, which is a template only if it holds `{{`."""
    if not isinstance(value, str):
        return value
    plain = _fill(value, env, is_sent=True)
    if "{{" not in plain:
        return plain
    parts = JINJA.split(value)
    parts[::2] = [_fill(part, env, escape) for part in parts[::2]]
    parts[1::2] = [fill_expression(part, env) for part in parts[1::2]]
    return "".join(parts)


def _as_template_text(value: str) -> str:
    return _JINJA_OPENER.sub('{{ "{" }}', value)


def _as_string_text(value: str) -> str:
    return re.sub(r"""['"\\{}\r\n]""", lambda match: f"\\x{ord(match[0]):02x}", value)
