"""A config after loading. Durations are seconds and sizes are bytes; secrets stay out of every repr."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Order = Literal["session", "endpoint", "none"]
# It matches if one of its maps does. A map matches if each dotted path has one of its values.
Condition = tuple[Mapping[str, tuple[Any, ...]], ...]


@dataclass(frozen=True)
class Retry:
    first_delay: float = 1.0
    max_delay: float = 3600.0
    give_up_after: float = 72 * 3600.0
    max_attempts: int | None = None
    statuses: frozenset[int] = frozenset()
    final_statuses: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Tls:
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


@dataclass(frozen=True, eq=False)
class Endpoint:
    """One `hooks.outbound` entry. Compared by identity, so it can key a cache."""

    name: str  # its identity: as written, else derived from the URL and the matcher
    url: str = field(default="", repr=False)
    events: tuple[str, ...] = ()  # names and wildcards
    matcher: re.Pattern[str] | None = None
    secret: str | None = field(default=None, repr=False)
    previous_secret: str | None = field(default=None, repr=False)
    timeout: float = 10.0
    enabled: bool = True
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    bearer: str | None = field(default=None, repr=False)
    retry: Retry = Retry()
    order: Order = "session"
    order_timeout: float = 300.0
    concurrency: int = 8
    rate_limit: float | None = None  # attempts per second
    expires_after: float | None = None
    unanswered_after: float | None = None
    chain: bool = False
    when: Condition = ()
    unless: Condition = ()
    fields: tuple[str, ...] | None = None
    omit: tuple[str, ...] = ()
    max_body: int | None = None
    freeze_body: bool = False
    format: str = "hermes"
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    template: str | None = field(default=None, repr=False)
    signature: tuple[str, ...] = ("hermes",)
    tls: Tls = Tls()
    proxy: str | None = field(default=None, repr=False)

    keys: frozenset[str] = frozenset()  # the keys that the entry spells out; they beat a format's defaults
    line: int = 0
    in_hooks: bool = False  # it stands under `hooks.outbound`, where Hermes's built-in sender sees it too
    problem: str | None = None  # why the entry is bad, with file and line; its deliveries are held
    fingerprint: str = ""  # changes with the entry, its variables and its TLS files; reveals no secret

    @property
    def hold(self) -> str | None:
        """Why the config lets nothing go to this endpoint."""
        return self.problem if self.enabled else "the endpoint is disabled in the config"


@dataclass(frozen=True)
class Retention:
    delivered: float = 7 * 86400.0
    failed: float = 30 * 86400.0


@dataclass(frozen=True)
class Settings:
    database: str = field(repr=False)  # a SQLAlchemy URL; a SQLite path in it is absolute
    instance: str
    source: str
    concurrency: int = 256
    retention: Retention = Retention()
    max_size: int = 2 * 1024**3
    redact: bool = True
    redact_patterns: tuple[re.Pattern[str], ...] = ()
    # Each `*_env` field is the variable's name. If it is named but unset, the value beside it is empty.
    encryption_key_env: str | None = None
    encryption_keys: tuple[str, ...] = field(default=(), repr=False)  # the first encrypts; all decrypt
    listen: tuple[str, int] = ("127.0.0.1", 8655)
    token_env: str | None = None
    token: str | None = field(default=None, repr=False)
    ingest_secret_env: str | None = None
    ingest_secret: str | None = field(default=None, repr=False)
    autostart: bool = True


@dataclass(frozen=True)
class Problem:
    level: Literal["warning", "error"]
    message: str  # complete, as in `config.yaml:14: endpoint "ci": CI_SECRET is not set; add it to .env`
    endpoint: str | None = None


@dataclass(frozen=True, eq=False)
class Config:
    path: Path
    state_dir: Path
    settings: Settings
    endpoints: Mapping[str, Endpoint]  # by name, in the file's order, bad entries included
    problems: tuple[Problem, ...] = ()
    secrets: frozenset[str] = field(default=frozenset(), repr=False)  # every secret value it resolved
    # The names of the variables that it reads. One may be a secret that was pasted in a name's place.
    variables: frozenset[str] = field(default=frozenset(), repr=False)
    files: frozenset[Path] = frozenset()  # itself, its .env and its TLS files, whether or not they exist

    @property
    def spool_dir(self) -> Path:
        return self.state_dir / "spool"
