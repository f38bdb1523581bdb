"""One entry of an `outbound` list, as an Endpoint. A bad entry is an Endpoint too, with its `problem` set."""

import hashlib
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, replace
from fnmatch import fnmatchcase
from typing import Any

from webhookd.config import kinds, schema
from webhookd.config.advice import advice_on
from webhookd.config.environment import REFERENCE, Environment
from webhookd.config.model import Endpoint, OAuth2, Problem, Tls
from webhookd.config.patterns import Patterns, PatternTooLargeError
from webhookd.config.schema import Node
from webhookd.config.urls import other_scheme, show_url
from webhookd.errors import EntryError
from webhookd.event import TOOL_CALLS

Refine = Callable[[Endpoint], Endpoint]

KEYS = schema.keys_of(Endpoint)
HERMES_KEYS = frozenset({"name", "url", "events", "secret_env", "secret", "matcher", "timeout"})
_APPRISE_URL = replace(KEYS["url"], kind=kinds.APPRISE_URL)
_GUARDED = frozenset(name for name, key in KEYS.items() if key.guarded)
_SECRET_FIELDS = frozenset(key.field for key in KEYS.values() if key.secret)


class Entry:
    """Reads every key that it can, so that a bad entry still collects the events meant for it."""

    def __init__(self, node: Node, env: Environment, patterns: Patterns, *, in_hooks: bool) -> None:
        self.node, self._env, self._patterns, self._in_hooks = node, env, patterns, in_hooks
        self._nodes = node.mapping or {}
        self._errors: list[tuple[Node, str]] = []
        self._warnings: list[tuple[Node, str]] = []
        self.keys = frozenset(
            key
            for key, child in self._nodes.items()
            if key in KEYS and (KEYS[key].nullable or not child.is_null)
        )
        self.fields: dict[str, Any] = {}
        self._check_keys()
        # The format comes first, because it decides what a URL may be.
        for key, child in sorted(self._nodes.items(), key=lambda item: item[0] != "format"):
            try:
                self._read(key, child)
            except EntryError as error:
                self._errors.append((child, str(error)))
            except ValueError as error:
                self._errors.append((child, f"{key} {error}"))
        self._check_matcher()
        self.given_name: str | None = self.fields.pop("name", None)

    @property
    def target(self) -> tuple[str, str]:
        return self.fields.get("url") or self._written("url"), self._written("matcher")

    @property
    def derived_name(self) -> str:
        """From the URL as written, so the name holds while its `${VAR}` is unset or changes."""
        url = self._written("url")
        digest = _digest((url, self._written("matcher")), 6)
        if variable := REFERENCE.match(url):
            return f"{variable[1].lower().replace('_', '-')}-{digest}"
        if scheme := other_scheme(url):
            return f"{scheme}-{digest}"
        host = re.search(r"//(?:\*+@)?([^/?]*)", show_url(REFERENCE.sub("0", url)))
        stem = re.sub(r"[^a-z0-9.]+", "-", host[1].lower()).strip("-.")[:60] if host else ""
        return f"{stem or 'unnamed'}-{digest}"

    def warn(self, message: str, key: str = "") -> None:
        self._warnings.append((self._nodes.get(key, self.node), message))

    def finish(
        self, name: str, refine: Refine, approval_timeout: float | None, shared_outbox: str
    ) -> tuple[Endpoint, list[Problem]]:
        fields: dict[str, Any] = dict(
            self.fields, keys=self.keys, line=self.node.line, in_hooks=self._in_hooks
        )
        if "matcher" in fields:
            fields["matcher"] = self._patterns.compile(fields["matcher"])
        endpoint = Endpoint(name, **fields, network=self._env.network, shared_outbox=shared_outbox)
        for key, message in advice_on(endpoint, approval_timeout):
            self.warn(message, key)
        if not self._errors:
            try:
                endpoint = refine(endpoint)
            except EntryError as error:
                self._errors.append((self._nodes.get(error.key.partition(".")[0], self.node), str(error)))
        errors, warnings = (
            [f'{node.place}: endpoint "{name}": {message}' for node, message in found]
            for found in (self._errors, self._warnings)
        )
        problems = [Problem("error" if endpoint.enabled else "warning", text, name) for text in errors]
        problems += [Problem("warning", text, name) for text in warnings]
        return replace(
            endpoint, problem=errors[0] if errors else None, fingerprint=self._fingerprint()
        ), problems

    def _check_keys(self) -> None:
        if self.node.mapping is None:
            self._errors.append((self.node, "an entry must be a map with url and events"))
            return
        for key in self.node.repeated:
            self._errors.append((self._nodes[key], f"{schema.quoted(key)} is written twice; keep one"))
        for key in sorted(self._nodes.keys() - KEYS.keys()):
            found = self._errors if schema.nearest(key, KEYS) in _GUARDED else self._warnings
            found.append((self._nodes[key], schema.unknown_key(key, KEYS)))
        for key, example in (("url", "https://example.com/hook"), ("events", "[on_session_end]")):
            if key not in self.keys:
                self._errors.append((self.node, f"{key} is missing; add one such as `{key}: {example}`"))

    def _read(self, key: str, node: Node) -> None:
        if (
            key not in KEYS
            or (node.is_null and key not in _GUARDED)
            or (key == "name" and node.written == "")
        ):
            return
        if key == "matcher":
            self._read_matcher(node)
        elif key == "timeout":
            self._read_timeout(node)
        elif key == "secret" and "secret_env" in self._nodes:
            self._env.hide(node.written or "")
            self.warn("secret is ignored, because secret_env is set", key)
        else:
            declared = _APPRISE_URL if key == "url" and self.fields.get("format") == "apprise" else KEYS[key]
            self.fields |= declared.read(declared.filled(node, self._env), self._env)

    def _read_matcher(self, node: Node) -> None:
        """As in Hermes, a matcher that is no pattern is not a reason to hold the entry."""
        source = KEYS["matcher"].filled(node, self._env) if node.written is not None else None
        if not isinstance(source, str):
            self.warn('matcher is not text, so every tool matches; write it as "a|b"', "matcher")
        elif source := source.strip():
            try:
                self._patterns.compile(source)
                _check_as_hermes_does(source)
            except PatternTooLargeError:
                raise
            except ValueError as error:
                self._patterns.compile(source := re.escape(source))
                self.warn(f"matcher {error}, so it matches only a tool of exactly that name", "matcher")
            self.fields["matcher"] = source

    def _check_matcher(self) -> None:
        """One that judges no event would let out all that it was meant to hold back."""
        source, events = self.fields.get("matcher"), self.fields.get("events")
        if self._errors or not events or source in (None, ".*", ".+"):
            return
        if not any(fnmatchcase(name, pattern) for name in TOOL_CALLS for pattern in events):
            message = (
                f"matcher applies only to {' and '.join(TOOL_CALLS)}, and events has neither;"
                " add one, remove matcher, or choose events with `when`"
            )
            self._errors.append((self._nodes["matcher"], message))

    def _read_timeout(self, node: Node) -> None:
        """As in Hermes: whole seconds, clamped, and never a reason to hold an entry."""
        seconds = None
        with suppress(ValueError, EntryError):
            given = KEYS["timeout"].filled(node, self._env)
            negative = schema.number(given).startswith("-")
            seconds = 0 if negative else int(KEYS["timeout"].read(given, self._env)["timeout"])
        if seconds is None:
            self.warn("timeout is not a number of seconds; using 10", "timeout")
            return
        clamped = min(max(seconds, 1), 60)
        self.fields["timeout"] = float(clamped)
        if clamped != seconds:
            self.warn(f"timeout must be from 1 to 60 seconds; using {clamped}", "timeout")

    def _written(self, key: str) -> str:
        node = self._nodes.get(key)
        return "" if node is None or node.is_null else (node.written or "").strip()

    def _fingerprint(self) -> str:
        """A change of it unpauses the endpoint, so every version of webhookd must compute the same one."""
        fields = sorted((key, _stable(key, value)) for key, value in self.fields.items())
        public = [field for field in fields if field[0] not in _SECRET_FIELDS]
        # Twelve bits notice a new secret, but cannot confirm a guess at one.
        return _digest((public, sorted(self.keys), len(self._errors)), 12) + _digest(fields, 3)


def _check_as_hermes_does(matcher: str) -> None:
    """Hermes reads the same entry with `re`, which refuses some patterns that `regex` takes."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about what `[[` may mean in a later Python
            re.compile(matcher)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a valid regular expression ({error})") from None


def _stable(key: str, value: Any) -> str:
    if isinstance(value, Tls):  # by content, so that a renewed certificate counts as a change
        with suppress(OSError):
            return _digest([path and path.read_bytes() for path in astuple(value)], 16)
    if isinstance(value, OAuth2):  # its repr leaves out the secret
        return repr(astuple(value))
    return str(value) if key == "matcher" else repr(value)


def _digest(value: object, digits: int) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:digits]
