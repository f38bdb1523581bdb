"""A user's config and `.env` on disk, each rewritten in one step and in its own encoding and line ends."""

import difflib
import io
import json
import os
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from dotenv.parser import parse_stream

from webhookd.config import owner
from webhookd.config.urls import MASK, show_url
from webhookd.encoding import decode_text
from webhookd.errors import ConfigError

_LINE_END = re.compile(r"\r\n|\r|\n")
_URL = re.compile(r"""(?i)\b[a-z][a-z0-9+]*://(?:\$\{\w+\}|[^\s"',\]}\\])+""")
_SECRET_VALUE = re.compile(
    r"""(?ix)( \b [\w-]* (?:secret|token|password|key|authorization) \\?["']? \ *:\ * )"""
    r"""( \\".*?\\" | "[^"]*" | '[^']*' | [^\s,}#][^,}#]*? (?= \ *[,}#] | $ ) )"""
)


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.raw = read_if_there(path)
        self.text = decode_text(self.raw or b"")

    def encode(self, text: str) -> bytes:
        """New text as this file would hold it. A line that stays keeps its own line end."""
        raw = self.raw or b""
        codec = exact_codec(raw)
        original = raw.decode(codec)
        ends = _LINE_END.findall(original) or ["\n"]
        old, new = self.text.split("\n")[:-1], text.split("\n")
        chosen = [max(sorted(set(ends)), key=ends.count)] * (len(new) - 1) + [""]
        for at_old, at_new, size in difflib.SequenceMatcher(None, old, new[:-1]).get_matching_blocks():
            chosen[at_new : at_new + size] = ends[at_old : at_old + size]
        mark = "\ufeff" if original.startswith("\ufeff") else ""
        return (mark + "".join(line + end for line, end in zip(new, chosen, strict=True))).encode(codec)

    def diff(self, text: str) -> list[str]:
        """With no lines of context, since those may hold Hermes's own keys."""
        name = str(self.path)
        lines = difflib.unified_diff(self.text.splitlines(), text.splitlines(), name, name, n=0, lineterm="")
        return [line if number < 2 else _masked(line) for number, line in enumerate(lines)]

    def replace(self, text: str, *, backup: bool = True) -> Path | None:
        """Write in one step, and return where the old content now is."""
        if read_if_there(self.path) != self.raw:
            raise ConfigError(f"{self.path} has just changed; run this again")
        kept = None
        if backup and self.raw is not None:
            stamp = time.strftime("%Y%m%d-%H%M%S")
            names = (f"{self.path.name}.webhookd-{stamp}{f'-{n}' if n else ''}.bak" for n in range(100))
            kept = next(path for path in map(self.path.with_name, names) if not path.exists())
            write_atomically(kept, self.raw)
        write_atomically(self.path.resolve(), self.encode(text))  # through a link, not over it
        return kept


class EnvFile:
    """Adds and removes variables. Every other byte stays."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._raw = read_if_there(path)
        self._codec = exact_codec(self._raw or b"")
        text = (self._raw or b"").decode(self._codec, "surrogateescape")
        self._text = text.removeprefix("\ufeff")
        self._mark = text.removesuffix(self._text)
        self._bindings = list(parse_stream(io.StringIO(self._text, newline="")))
        self.names = {binding.key for binding in self._bindings if binding.key}

    def add(self, variables: Mapping[str, str]) -> None:
        end = "\r\n" if "\r\n" in self._text else "\n"
        text = self._text if self._text.endswith(("\n", "\r")) or not self._text else self._text + end
        self._write(text + "".join(f"{name}={_quoted(value)}{end}" for name, value in variables.items()))

    def remove(self, names: Collection[str]) -> None:
        # The parser counts the blank lines above a variable as its own.
        lines = (
            re.sub(r"(?s)[ \t]*\S.*", "", binding.original.string)
            if binding.key in names
            else binding.original.string
            for binding in self._bindings
        )
        self._write("".join(lines))

    def restore(self) -> None:
        if self._raw is None:
            self.path.unlink(missing_ok=True)
        else:
            write_atomically(self.path.resolve(), self._raw)

    def _write(self, text: str) -> None:
        write_atomically(self.path.resolve(), (self._mark + text).encode(self._codec, "surrogateescape"))


def read_if_there(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, IsADirectoryError):  # `.env` is also a common name for a virtual environment.
        return None


def exact_codec(raw: bytes) -> str:
    """The codec that keeps the file's byte order, and reads its byte order mark as a character."""
    codec = json.detect_encoding(raw).removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        codec += "-le" if raw.startswith(b"\xff") else "-be"
    return codec


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """A file that exists keeps its mode and owner."""
    owner.make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        owner.give(draft)
        with suppress(FileNotFoundError, PermissionError):
            old = path.stat()
            draft.chmod(old.st_mode)
            if hasattr(os, "chown"):
                os.chown(draft, old.st_uid, old.st_gid)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _masked(line: str) -> str:
    line = _URL.sub(lambda url: show_url(url[0]), line)
    return _SECRET_VALUE.sub(lambda pair: pair[0] if "${" in pair[2] else pair[1] + MASK, line)


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w/:.@%+=,-]+", value):
        return value
    return "'" + re.sub(r"(['\\])", r"\\\1", value) + "'"
