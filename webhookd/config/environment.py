"""Variables, from the `.env` beside the config and then from the process."""

import io
import os
import re
from collections.abc import Callable
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from webhookd.config.secrecy import is_ordinary, looks_like_token, names_a_secret
from webhookd.encoding import decode_text
from webhookd.errors import ConfigError

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
REFERENCE = re.compile(rf"\$\{{(?:env:)?({VARIABLE_NAME.pattern})\}}")


class Environment:
    """Resolves one config's variables, and remembers the names and secrets that it has handed out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: set[str] = set()
        self.secrets: set[str] = set()
        self.files = {path}  # a change to any of these changes what the config means
        self.unreadable_lines: list[int] = []
        self._values = dict(os.environ)
        for binding in parse_stream(io.StringIO(_read(path))):
            if binding.error:
                text, line = binding.original
                self.unreadable_lines.append(line + text[: len(text) - len(text.lstrip())].count("\n"))
            elif binding.key and binding.value:  # an empty placeholder leaves the process's value in force
                atoms = parse_variables(binding.value)
                self._values[binding.key] = "".join(atom.resolve(self._values) for atom in atoms)

    def get(self, name: str) -> str | None:
        self.names.add(name)
        value = self._values.get(name, "")
        return value if value.strip() else None

    def require(self, name: str) -> str:
        if value := self.get(name):
            return value
        if looks_like_token(name) and not (name.isupper() or names_a_secret(name)):
            raise ValueError("names no variable that is set; it takes a name, and the value goes in .env")
        raise UnsetError(f"{name} is not set; add it to {self.path.name}")

    def expand(self, text: str, quote: Callable[[str], str] = str) -> str:
        """Replace each `${VAR}`. Raises ValueError if one is not set."""
        self.names.update(REFERENCE.findall(text))

        def resolve(reference: re.Match[str]) -> str:
            value = self.require(reference[1])
            if names_a_secret(reference[1]) and not os.path.isabs(value):
                self.hide(value)
            return quote(value)

        return REFERENCE.sub(resolve, text)

    def used_in(self, text: str) -> list[str]:
        """The values that `expand` puts into this text."""
        return [value for name in REFERENCE.findall(text) if (value := self.get(name))]

    def hide(self, *values: str) -> None:
        self.secrets.update(value for value in map(str.strip, values) if not is_ordinary(value))


class UnsetError(ValueError):
    """A variable has no value. Unlike other complaints about a value, the message is a whole sentence."""


def _read(path: Path) -> str:
    if os.path.isdir(path):  # a virtual environment, by its other common name
        return ""
    try:
        return decode_text(path.read_bytes())
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
