"""Variables: from the `.env` beside the config, then from the process, then from the file in `NAME_FILE`."""

import io
import os
import re
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from webhookd.config.locate import absolute
from webhookd.config.secrecy import is_ordinary, looks_like_token, names_a_hook, names_a_secret
from webhookd.config.urls import url_secrets
from webhookd.encoding import decode_text
from webhookd.errors import ConfigError, EntryError

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
REFERENCE = re.compile(rf"\$\{{(?:env:)?({VARIABLE_NAME.pattern})\}}")

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_LONGEST_VALUE = 1024 * 1024
_UNDECODED = "\ufffd"


class Environment:
    """Resolves one config's variables, and remembers the names and secrets that it has handed out."""

    def __init__(self, path: Path) -> None:
        self.path = path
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
        raise EntryError(name, f"{name} is not set; add it to {self.path.name}")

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
