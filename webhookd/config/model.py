"""A config after loading. Durations are seconds and sizes are bytes; secrets stay out of every repr."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import time, tzinfo
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Any, Literal

import regex

Order = Literal["session", "endpoint", "none"]
Networks = tuple[IPv4Network | IPv6Network, ...]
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


@dataclass(frozen=True)
class OAuth2:
    """Client credentials, which are exchanged for a bearer token."""

    token_url: str = field(repr=False)
    client_id: str
    client_secret: str = field(repr=False)
    scope: str | None = None  # several are separated by spaces
    params: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Batch:
    max: int = 100
    wait: float = 1.0  # not used when `at` is set
    max_bytes: int = 1024**2
    at: time | None = None  # one batch a day, at this time
    tz: tzinfo | None = None  # None is the machine's zone, as it is to `datetime`
    ndjson: bool = False


@dataclass(frozen=True)
class QuietHours:
    start: time
    end: time  # earlier than `start` when the hours run past midnight; never equal to it
    tz: tzinfo | None = None  # None is the machine's zone, as it is to `datetime`


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens. Cached tokens with no price of their own cost as much as input."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True, eq=False)
class Endpoint:
    """A `hooks.outbound` entry, or a tenant's endpoint. Compared by identity, so it can key a cache."""

    name: str  # its identity: as written, else derived from the URL and the matcher
    # `url` and the values of `headers` are templates if they hold `{{`, and plain text if not.
    url: str = field(default="", repr=False)
    method: str = "POST"
    events: tuple[str, ...] = ()  # names and wildcards
    matcher: regex.Pattern[str] | None = None
    secret: str | None = field(default=None, repr=False)
    previous_secret: str | None = field(default=None, repr=False)
    timeout: float = 10.0
    enabled: bool = True
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    bearer: str | None = field(default=None, repr=False)
    oauth2: OAuth2 | None = None
    success_when: str | None = None  # an expression
    batch: Batch | None = None
    retry: Retry = Retry()
    order: Order = "session"
    order_timeout: float = 300.0
    concurrency: int = 8
    rate_limit: float | None = None  # attempts per second
    expires_after: float | None = None
    unanswered_after: float | None = None
    reminders: tuple[float, ...] = ()  # the later times of `unanswered_after`, counted from the prompt
    clear_when_answered: bool = False
    quiet_hours: QuietHours | None = None
    chain: bool = False
    when: Condition | str = ()  # text is an expression
    unless: Condition | str = ()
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
    # The proxy and CA variables that are set, under upper-case names. `.env` wins over the process.
    network: Mapping[str, str] = field(default_factory=dict, repr=False)
    shared_outbox: str = ""  # the server and database of an outbox that several machines may serve

    # Only a tenant's endpoint has these. Its `name` is its id, and none of its values is a template.
    tenant: str | None = None
    previous_secret_until: float | None = None  # when `previous_secret` stops signing
    allow_networks: Networks | None = None  # It may reach these and public addresses; with None, any at all.
    allow_http: bool = True

    keys: frozenset[str] = frozenset()  # the keys that the entry spells out; they beat a format's defaults
    line: int = 0
    in_hooks: bool = False  # it stands under `hooks.outbound`, where Hermes's built-in sender sees it too
    problem: str | None = None  # why the entry is bad, with file and line; its deliveries are held
    fingerprint: str = ""  # changes with the entry, its variables and its TLS files; reveals no secret

    @property
    def hold(self) -> str | None:
        """Why the config lets nothing go to this endpoint."""
        if self.enabled:
            return self.problem
        return "the endpoint is disabled" if self.tenant else "the endpoint is disabled in the config"


@dataclass(frozen=True)
class Retention:
    delivered: float = 7 * 86400.0
    failed: float = 30 * 86400.0


@dataclass(frozen=True)
class Tenants:
    """What tenants' endpoints are allowed."""

    allow_networks: Networks = ()
    allow_http: bool = False
    max_endpoints: int = 20  # for each tenant


@dataclass(frozen=True)
class Settings:
    database: str = field(repr=False)  # a SQLAlchemy URL; a SQLite path in it is absolute
    instance: str
    source: str
    concurrency: int = 256
    retention: Retention = Retention()
    max_size: int = 2 * 1024**3
    redact: bool = True
    redact_patterns: tuple[regex.Pattern[str], ...] = ()
    redact_keep: tuple[str, ...] = ()  # dotted paths that are never masked
    # Each `*_env` field is the variable's name. If it is named but unset, the value beside it is empty.
    encryption_key_env: str | None = None
    encryption_keys: tuple[str, ...] = field(default=(), repr=False)  # the first encrypts; all decrypt
    listen: tuple[str, int] = ("127.0.0.1", 8655)
    token_env: str | None = None
    token: str | None = field(default=None, repr=False)
    ingest_secret_env: str | None = None
    ingest_secret: str | None = field(default=None, repr=False)
    autostart: bool = True
    prices: Mapping[str, Price] = field(default_factory=dict)  # by model
    session_idle_after: float = 30 * 60.0
    stalled_after: float = 10 * 60.0
    looping_after: int = 5
    tenants: Tenants = Tenants()
    public_url: str | None = None  # where people reach `serve`, with no slash at its end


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
    secrets: frozenset[str] = field(default=frozenset(), repr=False)  # its credentials, and those in .env
    # The names of the variables that it reads. One may be a secret that was pasted in a name's place.
    variables: frozenset[str] = field(default=frozenset(), repr=False)
    files: frozenset[Path] = frozenset()  # itself, its .env and its TLS files, whether or not they exist
    network: Mapping[str, str] = field(default_factory=dict, repr=False)  # as `Endpoint.network`

    @property
    def spool_dir(self) -> Path:
        return self.state_dir / "spool"
