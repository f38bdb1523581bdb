"""Every key of a config, and the config after loading.

A key is declared once, as a field: `key(kind, description, default)`. The file, Python's arguments, tenants'
fields and the HTTP API all read that declaration. A field without `key` is one that webhookd works out.
Durations are seconds and sizes are bytes, and secrets stay out of every repr.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import time, tzinfo
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Any, Literal, Self, get_args

import regex

from webhookd.config import kinds, units, urls
from webhookd.config.environment import Environment
from webhookd.config.kinds import COUNT, DELAY, DOLLARS, DURATION, FLAG, LABEL, PATHS, SIZE, TIME_OF_DAY, ZONE
from webhookd.config.patterns import Patterns
from webhookd.config.schema import Fields, Key, Kind, Record, key, keys_of, mapping, read_record, text
from webhookd.config.signatures import FIXED_HEADERS, Signature, signature_kind, signed_headers
from webhookd.errors import EntryError

Order = Literal["session", "endpoint", "none"]
Networks = tuple[IPv4Network | IPv6Network, ...]
# It matches if one of its maps does. A map matches if each dotted path has one of its values.
Condition = tuple[Mapping[str, tuple[Any, ...]], ...]

_HOUR, _DAY = 3600.0, 86400.0


# An entry's fingerprint holds the repr of each of the next five records, and a new fingerprint unpauses the
# endpoint. So `_stable`, in entry.py, must leave out a new key of theirs while that is unset.


@dataclass(frozen=True)
class Retry(Record):
    first_delay: float = key(DELAY, "The wait before the first retry", 1.0)
    max_delay: float = key(DELAY, "The longest wait", _HOUR)
    give_up_after: float = key(DURATION, "How long a delivery may keep failing", 72 * _HOUR)
    max_attempts: int | None = key(COUNT, "Fail after this many attempts", None)
    statuses: frozenset[int] = key(
        kinds.STATUSES, "HTTP statuses to retry that would otherwise be final", frozenset()
    )
    final_statuses: frozenset[int] = key(
        kinds.STATUSES, "HTTP statuses that fail a delivery at once", frozenset()
    )

    @classmethod
    def from_keys(cls, given: dict[str, Any], env: Environment) -> Self:
        retry = cls(**given)
        if both := retry.statuses & retry.final_statuses:
            raise ValueError(f"has {min(both)} in both statuses and final_statuses")
        if "max_delay" not in given:
            return replace(retry, max_delay=max(retry.max_delay, retry.first_delay))
        if "first_delay" in given and retry.first_delay > retry.max_delay:
            raise ValueError("has a first_delay longer than its max_delay")
        return replace(retry, first_delay=min(retry.first_delay, retry.max_delay))


@dataclass(frozen=True)
class Tls(Record):
    ca_file: Path | None = key(kinds.FILE, "A PEM file of certificate authorities to trust", None)
    cert_file: Path | None = key(kinds.FILE, "A client certificate", None)
    key_file: Path | None = key(kinds.FILE, "Its key, if that is in a file of its own", None)

    @classmethod
    def from_keys(cls, given: dict[str, Any], env: Environment) -> Self:
        for name, path in given.items():
            if not os.path.isfile(path) or not os.access(path, os.R_OK):
                raise ValueError(f"has a {name} that is missing or unreadable: {path}")
        if "key_file" in given and "cert_file" not in given:
            raise ValueError("has a key_file but no cert_file")
        return cls(**given)


@dataclass(frozen=True)
class OAuth2(Record):
    token_url: str = key(kinds.parsed(urls.check_url), "Where to fetch a bearer token", secret=True)
    client_id: str = key(kinds.TEXT, "The client's id")
    client_secret: str = key(
        kinds.CLIENT_SECRET_VARIABLE,
        "The variable that holds the client's secret",
        name="client_secret_env",
        secret=True,
    )
    scope: str | None = key(kinds.SCOPES, "A scope, or a list of them", None)  # joined by spaces
    params: Mapping[str, str] = key(
        kinds.PARAMETERS, "A map of further parameters for the token request", {}, secret=True
    )


@dataclass(frozen=True)
class Batch(Record):
    max: int = key(kinds.whole_number(1, 10_000), "The most events in one request", 100)
    wait: float = key(DURATION, "How long a batch that is not full waits for more events", 1.0)
    max_bytes: int = key(SIZE, "The largest size of the events in one request", 1024**2)
    at: time | None = key(TIME_OF_DAY, "A time of day at which to send what has gathered", None)
    tz: tzinfo | None = key(ZONE, "The time zone of `at`", None)  # None is the machine's, as in `datetime`
    ndjson: bool = key(FLAG, "`true`: one event to a line, in place of a JSON array", False)

    @classmethod
    def from_keys(cls, given: dict[str, Any], env: Environment) -> Self:
        if "at" in given and "wait" in given:
            raise ValueError("has both at and wait; keep one")
        if "tz" in given and "at" not in given:
            raise ValueError('has a tz but no time; add one such as at: "09:00"')
        if "at" in given:  # so that a day makes one digest
            given = {"max": 10_000, "max_bytes": 64 * 1024**2} | given
        return cls(**given)


@dataclass(frozen=True)
class QuietHours(Record):
    start: time = key(TIME_OF_DAY, "A time of day from which deliveries wait", name="from")
    # It is earlier than `start` when the hours run past midnight.
    end: time = key(TIME_OF_DAY, "The time at which they go again", name="to")
    tz: tzinfo | None = key(ZONE, "The time zone of both", None)  # None is the machine's, as in `datetime`

    @classmethod
    def from_keys(cls, given: dict[str, Any], env: Environment) -> Self:
        if given["start"] == given["end"]:
            raise ValueError("begins and ends at the same time")
        return cls(**given)


@dataclass(frozen=True, eq=False)
class Endpoint:
    """A `hooks.outbound` entry, or a tenant's endpoint. Compared by identity, so it can key a cache."""

    # What is sent, and where
    name: str = key(kinds.NAME, "The endpoint's identity in the outbox")
    # `url` and the values of `headers` are templates if they hold `{{`, and plain text if not.
    url: str = key(kinds.ENDPOINT_URL, "Where requests go", "", secret=True, tenant=kinds.TENANTS_URL)
    events: tuple[str, ...] = key(
        kinds.EVENTS, "The events to send, by name or wildcard", (), tenant=kinds.TENANTS_EVENTS
    )
    matcher: regex.Pattern[str] | None = key(
        kinds.TEXT, "A regular expression that must match the whole tool name", None
    )
    when: Condition | str = key(kinds.CONDITION, "Send only events that match", (), guarded=True)
    unless: Condition | str = key(kinds.CONDITION, "Skip events that match", (), guarded=True)
    enabled: bool = key(FLAG, "Whether anything is sent", True, tenant=kinds.TENANTS_FLAG)
    unanswered_after: float | None = key(
        kinds.REMINDERS, "Send `on_human_input_request` only if nobody has answered after this long", None
    )
    reminders: tuple[float, ...] = ()  # the later times of `unanswered_after`, counted from the prompt
    clear_when_answered: bool = key(
        FLAG, "`true`: an endpoint that was alerted is also told when the prompt ends", False
    )
    answer: bool = key(FLAG, "`true`: an ntfy alert has buttons that answer the prompt", False)
    quiet_hours: QuietHours | None = key(QuietHours, "The hours in which deliveries wait", None)
    chain: bool = key(FLAG, "`true`: also send a Hermes the events of sessions that a webhook started", False)

    # The request
    method: str = key(kinds.one_of("POST", "PUT", "PATCH", "DELETE", "GET"), "The HTTP method", "POST")
    secret: str | None = key(
        kinds.SECRET,
        "The signing secret itself, as text",
        None,
        secret=True,
        guarded=True,
        tenant=kinds.TENANTS_SECRET,
        also=Key(
            kinds.SECRET_VARIABLE,
            "The variable that holds the signing secret",
            name="secret_env",
            guarded=True,
        ),
    )
    previous_secret: str | None = key(
        kinds.SECRET_VARIABLE,
        "The variable that holds a second secret to sign with during a rotation",
        None,
        name="previous_secret_env",
        secret=True,
    )
    signature: Signature = key(signature_kind("signature"), "How requests are signed", ("hermes",))
    headers: Mapping[str, str] = key(
        kinds.HEADERS, "A map of extra headers, in ASCII", {}, secret=True, tenant=kinds.TENANTS_HEADERS
    )
    bearer: str | None = key(
        kinds.BEARER_VARIABLE,
        "The variable that holds a token for `Authorization: Bearer`",
        None,
        name="bearer_env",
        secret=True,
    )
    oauth2: OAuth2 | None = key(OAuth2, "Client credentials to exchange for a token", None, secret=True)
    format: str = key(kinds.WORD, "The shape of the body", "hermes")
    options: Mapping[str, Any] = key(kinds.OPTIONS, "The format's own options", {}, secret=True)
    template: str | None = key(kinds.TEMPLATE, "Sandboxed Jinja", None, secret=True)
    fields: tuple[str, ...] | None = key(PATHS, "Dotted paths to keep", None, guarded=True)
    omit: tuple[str, ...] = key(PATHS, "Dotted paths to drop", (), guarded=True)
    max_body: int | None = key(SIZE, "The largest body", None, nullable=True)
    freeze_body: bool = key(FLAG, "`true`: the same bytes on every attempt", False)
    success_when: str | None = key(
        kinds.EXPRESSION, "An expression over the answer's `status`, `json` and `text`", None
    )
    proxy: str | None = key(kinds.PROXY_URL, "The URL of a proxy", None, secret=True)
    tls: Tls = key(Tls, "Certificates to trust and to present", Tls())

    # Pace, order and retries
    timeout: float = key(
        DURATION, "One deadline for a whole attempt", 10.0, tenant=kinds.duration_between("1s", "60s")
    )
    order: Order = key(kinds.one_of(*get_args(Order)), "Which deliveries wait for each other", "session")
    order_timeout: float = key(DURATION, "How long a failing delivery blocks its successors", 300.0)
    concurrency: int = key(COUNT, "Attempts in flight, across all workers", 8)
    rate_limit: float | None = key(  # attempts per second
        kinds.RATE, "How often attempts may start", None, nullable=True, tenant=kinds.TENANTS_RATE
    )
    expires_after: float | None = key(
        DELAY, "Nothing is sent later than this after the event", None, nullable=True
    )
    retry: Retry = key(Retry, "When to try again, and when to give up", Retry())
    batch: Batch | None = key(Batch, "Send many events in one request", None)

    # The proxy and CA variables that are set, under upper-case names. `.env` wins over the process.
    network: Mapping[str, str] = field(default_factory=dict, repr=False)
    shared_outbox: str = ""  # the server and database of an outbox that several machines may serve

    # Only a tenant's endpoint has these. Its `name` is its id, and none of its values is a template.
    tenant: str | None = None
    previous_secret_until: float | None = None  # when `previous_secret` stops signing
    # Those that were made and replaced again during that overlap, each with the time at which it stops.
    interim_secrets: tuple[tuple[str, float], ...] = field(default=(), repr=False)
    data_alone: bool = False  # `tenants.body: data`
    fixed_headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # `tenants.headers`
    allow_networks: Networks | None = None  # It may reach these and public addresses; with None, any at all.
    allow_http: bool = True
    disable_after: float = 72 * _HOUR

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


# What a tenant may say of its endpoint: for each field, what it may be and its description.
TENANT_FIELDS = {name: (each.tenant, each.about) for name, each in keys_of(Endpoint).items() if each.tenant}
TENANT_FIELDS["description"] = kinds.TENANTS_LABEL, "The tenant's own note"


@dataclass(frozen=True)
class Retention(Record):
    delivered: float = key(DURATION, "How long delivered deliveries stay in the log", 7 * _DAY)
    failed: float = key(DURATION, "The same for the other finished ones", 30 * _DAY)


@dataclass(frozen=True)
class TenantsRetry(Retry):
    max_delay: float = key(DELAY, "The longest wait", 4 * _HOUR)


@dataclass(frozen=True)
class Tenants(Record):
    allow_networks: Networks = key(
        kinds.list_of(kinds.parsed(units.parse_network)),
        "Networks that tenants' endpoints may reach besides public addresses",
        (),
    )
    allow_http: bool = key(FLAG, "Whether a tenant's URL may begin with `http://`", False)
    max_endpoints: int = key(kinds.whole_number(1, 1000), "The most endpoints that one tenant can have", 20)
    retry: Retry = key(TenantsRetry, "When to try a tenant's endpoint again", TenantsRetry())
    disable_after: float = key(DELAY, "How long an endpoint may do nothing but fail", 72 * _HOUR)
    body: str = key(kinds.one_of("standard", "data"), "The shape of the body", "standard")
    signature: Signature = key(signature_kind("tenants.signature"), "How requests are signed", ("standard",))
    headers: Mapping[str, str] = key(FIXED_HEADERS, "A map of headers for every request", {}, secret=True)
    reserved_headers: frozenset[str] = frozenset()  # what those two set, in lower case

    @classmethod
    def from_keys(cls, given: dict[str, Any], env: Environment) -> Self:
        """Disabling takes many failures, so the default gaps shrink with the time that is allowed."""
        tenants = cls(**given)
        retry, part = tenants.retry, tenants.disable_after / cls.disable_after
        if part < 1 and retry.max_delay == TenantsRetry.max_delay:
            retry = replace(retry, max_delay=max(retry.max_delay * part, retry.first_delay))
        return replace(tenants, retry=retry, reserved_headers=tenants._headers_set())

    def _headers_set(self) -> frozenset[str]:
        if self.signature == Tenants.signature and not self.headers:
            return frozenset()  # No tenant can set a `webhook-` header in any case.
        try:
            signed = signed_headers(self.signature, self.headers, ["X-Request-ID"])
        except ValueError as error:
            raise EntryError("tenants.signature", f"tenants.signature: {error}") from None
        for name in self.headers:
            if name.lower() in (*signed, "x-request-id"):
                raise EntryError("tenants.headers", f"tenants.headers: {name} is set by webhookd; remove it")
        return frozenset([*signed, *map(str.lower, self.headers)])


@dataclass(frozen=True)
class Portal(Record):
    title: str = key(LABEL, "The name at the top of the portal's pages", "Webhooks")
    back_url: str | None = key(kinds.parsed(urls.check_link), "Where the portal's Back link leads", None)
    stylesheet: str | None = key(kinds.parsed(urls.check_link), "CSS that follows the portal's own", None)


@dataclass(frozen=True)
class EventType(Record):
    description: str = key(kinds.TEXT, "When the event comes, for a tenant to read", "")
    example: Mapping[str, Any] = key(kinds.EXAMPLE, "The data that a test of it sends", {})


def _event_types(by_name: dict[str, Any], env: Environment) -> dict[str, EventType]:
    """A type may be written as its description alone, or as nothing."""
    found = {}
    for name, given in by_name.items():
        one = Key(EventType, "One type", name=f"event_types.{name}", field="type")
        found[name] = one.read(given if isinstance(given, dict) else {"description": given}, env)["type"]
    return found


@dataclass(frozen=True)
class Price(Record):
    """US dollars for a million tokens. Cached tokens with no price of their own cost as much as input."""

    input: float = key(DOLLARS, "Tokens that the model reads")
    output: float = key(DOLLARS, "Tokens that it writes")
    cache_read: float | None = key(DOLLARS, "Tokens read from the cache", None)
    cache_write: float | None = key(DOLLARS, "Tokens written to the cache", None)


@dataclass(frozen=True)
class Budget(Record):
    turn: float | None = key(kinds.BUDGET, "US dollars for one turn, with its subagents", None)
    day: float | None = key(kinds.BUDGET, "The same for all agents in a day, by UTC", None)
    week: float | None = key(kinds.BUDGET, "The same for a week, from Monday", None)

    @property
    def is_set(self) -> bool:
        return self != Budget()


def _prices(by_model: dict[str, Any], env: Environment) -> dict[str, Price]:
    one = Key(Price, "One model's prices", name="prices[...]", field="price")
    return {model: one.read(price, env)["price"] for model, price in by_model.items()}


@dataclass(frozen=True)
class Redact(Record):
    """`redact` when it is written as a map."""

    patterns: tuple[str, ...] = key(kinds.PATTERNS, "Further regular expressions to mask", ())
    keep: tuple[str, ...] = key(PATHS, "Dotted paths that are meant to be sent as they are", ())


def _redaction(value: Any, env: Environment) -> bool | Fields:
    """`redact` is a flag, the patterns alone, or a map."""
    if not isinstance(value, dict | list) and (flag := text(value).lower()) in kinds.FLAGS:
        return kinds.FLAGS[flag]
    given = read_record(Redact, value if isinstance(value, dict) else {"patterns": value}, env, "redact")
    patterns = tuple(map(Patterns().compile, given.patterns))
    try:
        if any(pattern.fullmatch("", timeout=1) for pattern in patterns):
            raise ValueError("has a pattern that matches empty text")
    except TimeoutError:
        raise ValueError("has a pattern that is too slow, even on empty text") from None
    return Fields(redact_patterns=patterns, redact_keep=given.keep)


@dataclass(frozen=True)
class Settings:
    """The `webhookd` block. The defaults of the first three depend on where the config is; see load.py."""

    # It is a SQLAlchemy URL, in which a SQLite path is absolute.
    database: str = key(kinds.DATABASE, "Where the outbox is", secret=True, guarded=True)
    instance: str = key(LABEL, "The name that the outbox records")
    source: str = key(LABEL, "The `source` of events that bring none")
    migrate: bool = key(FLAG, "Whether a process creates and upgrades the tables", True, guarded=True)
    concurrency: int = key(COUNT, "Attempts in flight in one worker", 256)
    retention: Retention = key(Retention, "How long the log is kept", Retention())
    max_size: int = key(SIZE, "The outbox's size", 2 * 1024**3)
    redact: bool = key(
        Kind(Any, resolve=_redaction), "Mask secrets in events before they are stored", True, guarded=True
    )
    redact_patterns: tuple[regex.Pattern[str], ...] = ()
    redact_keep: tuple[str, ...] = ()
    # Each `*_env` field is the variable's name. If it is named but unset, the value beside it is empty.
    encryption_key_env: str | None = key(
        kinds.ENCRYPTION_KEY_VARIABLES,
        "The variable, or a list of them, with keys that encrypt stored payloads and answers",
        None,
        guarded=True,
    )
    encryption_keys: tuple[str, ...] = field(default=(), repr=False)  # the first encrypts; all decrypt
    listen: tuple[str, int] = key(
        kinds.parsed(units.parse_listen), "The address of `webhookd serve`", ("127.0.0.1", 8655)
    )
    token_env: str | None = key(
        kinds.credential_variable("token"),
        "The variable that holds the token for the HTTP API and dashboard",
        None,
        guarded=True,
    )
    token: str | None = field(default=None, repr=False)
    ingest_secret_env: str | None = key(
        kinds.credential_variable("ingest_secret"),
        "The variable that holds the secret with which senders sign what they post to `serve`",
        None,
        guarded=True,
    )
    ingest_secret: str | None = field(default=None, repr=False)
    autostart: bool = key(FLAG, "Whether Hermes and `webhookd hook` start a worker when none is alive", True)
    answer: bool = key(FLAG, "`true`: an admin can answer this machine's prompts on the Agents page", False)
    prices: Mapping[str, Price] = key(
        Kind(Any, spell=mapping, resolve=_prices), "Dollars for a million tokens, by model", {}
    )
    budget: Budget = key(Budget, "What may be spent before `alert:budget`", Budget())
    session_idle_after: float = key(
        DELAY, "How long a session goes without a turn before its `summary:session`", 30 * 60.0
    )
    stalled_after: float = key(DELAY, "How long an open turn is silent before `alert:stalled`", 10 * 60.0)
    looping_after: int = key(
        kinds.whole_number(2, 1_000_000), "How many equal tool calls in a row raise `alert:looping`", 5
    )
    tenants: Tenants = key(Tenants, "What tenants' endpoints are allowed", Tenants())
    portal: Portal = key(Portal, "How the tenants' portal looks", Portal())
    event_types: Mapping[str, EventType] = key(
        replace(kinds.BY_EVENT_NAME, resolve=_event_types), "The events that tenants can choose from", {}
    )
    public_url: str | None = key(  # with no slash at its end
        kinds.parsed(urls.check_public_url), "The URL at which your customers reach `serve`", None
    )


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
    in_code: bool = False  # A program gave it as arguments, so there is no file at `path`.

    @property
    def place(self) -> str:
        """What a message calls it."""
        return "the application's Outbox" if self.in_code else str(self.path)

    @property
    def worker_command(self) -> str:
        """For messages. A bare `webhookd run` would not find an application's outbox."""
        if self.in_code:
            return "`webhookd run --app MODULE:NAME`, or in Django `manage.py webhookd run`"
        return "`webhookd run`"

    @property
    def spool_dir(self) -> Path:
        return self.state_dir / "spool"

    @property
    def answers(self) -> bool:
        """Whether prompts may be answered through webhookd at all."""
        return self.settings.answer or any(each.answer and each.enabled for each in self.endpoints.values())


_ENDPOINT_ID = regex.compile(r"ep_0000[0-9a-f]{28}")


def is_endpoint_id(name: str) -> bool:
    """Whether a name that a person gave has the form of the id of a tenant's endpoint."""
    return _ENDPOINT_ID.fullmatch(name) is not None
