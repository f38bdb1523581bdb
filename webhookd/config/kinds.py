"""The kinds of value that keys take: first those that many keys share, then those of one key, then tenants'.

A new key is declared in model.py, and seldom needs a new kind.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any, Literal

from msgspec import Meta, convert

from webhookd.config import environment, schema, units, urls
from webhookd.config.database import database_url
from webhookd.config.environment import VARIABLE_NAME, Environment
from webhookd.config.schema import Fields, Kind, listed, quoted, text
from webhookd.config.secrecy import looks_like_token, names_a_secret, names_an_id

FLAGS = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
FLAGS |= dict.fromkeys(("false", "no", "n", "off", "0"), False)


def parsed(parse: Callable[[str], Any], **steps: Any) -> Kind:
    """Text in a notation of its own, which this function reads."""
    return Kind(Any, spell=lambda value: parse(text(value)), **steps)


def whole_number(least: int, most: int) -> Kind:
    return Kind(Annotated[int, Meta(ge=least, le=most)], f"a whole number from {least} to {most}", _amount)


def one_of(*words: str) -> Kind:
    """In any case."""
    by_lower_case = {word.lower(): word for word in words}
    choices = f"{', '.join(words[:-1])} or {words[-1]}"
    return Kind(Literal[words], choices, lambda value: by_lower_case.get(text(value).lower()))


def list_of(item: Kind, must_be: str = "", holder: Any = tuple, **limits: Any) -> Kind:
    """An item that is written twice counts once."""

    def spell(value: Any) -> list[Any]:
        return list(dict.fromkeys(map(item.read, schema.items(value))))

    return Kind(Annotated[holder, Meta(**limits)], must_be, spell)


def _amount(value: Any) -> Any:
    amount = schema.plain(value)  # msgspec reads a quoted number too, if it is written as in JSON
    return re.sub(r"^\+?0*(?=\d)|\.0*$", "", text(amount)) if isinstance(amount, str) else amount


def _label(line: str) -> str:
    # The two joiners are unprintable to Python, but part of many emoji and Persian words.
    if len(line) > 200 or not re.sub("[\u200c\u200d]", "", line).isprintable():
        raise ValueError("must be one line of at most 200 characters")
    return line


TEXT = parsed(str)
WORD = parsed(str.lower)
LABEL = parsed(_label)
FLAG = Kind(bool, "true or false", lambda value: FLAGS.get(text(value).lower()))
COUNT = whole_number(1, 1_000_000)
DURATION = Kind(float, spell=lambda value: units.parse_duration(schema.number(value)))
DELAY = replace(DURATION, type=Annotated[float, Meta(gt=0)], must_be="longer than 0s")
SIZE = Kind(
    Annotated[int, Meta(gt=0)], "more than 0 bytes", lambda value: units.parse_size(schema.number(value))
)
RATE = parsed(units.parse_rate)
TIME_OF_DAY = parsed(units.parse_time_of_day)
ZONE = parsed(units.parse_zone)
STATUSES = list_of(replace(whole_number(300, 599), must_be="HTTP statuses from 300 to 599"), holder=frozenset)
DOLLARS = Kind(
    Annotated[float, Meta(ge=0, le=1e9)], "a number of dollars for a million tokens, such as 2.5", _amount
)
BUDGET = replace(DOLLARS, must_be="a number of US dollars, such as 2.5")


# Variables, files and credentials


def _variable(value: Any) -> str:
    if not isinstance(value, str) or not VARIABLE_NAME.fullmatch(value.strip()):
        raise ValueError("must be a variable's bare name, such as MY_SECRET; the value goes in .env")
    return value.strip()


def _variable_kind(resolve: Callable[[Any, Environment], Any], spell: Any = _variable) -> Kind:
    """It takes a name, so a `${VAR}` in it is a mistake, which filling it in would hide."""
    return Kind(Any, spell=spell, fill=lambda value, env: value, resolve=resolve)


def _hidden(secret: str | None, env: Environment) -> Any:
    env.hide(secret or "")
    return secret


def _secret(value: Any) -> str | None:
    if value is None:  # what `secret: #abc` comes to
        raise ValueError("has no value; put it in quotes, or remove the key to send unsigned")
    value = schema.plain(value)
    if value is not None and not isinstance(value, str):
        kinds = {bool: "true or false", dict: "a map", list: "a list"}
        raise ValueError(f"was read as {kinds.get(type(value), 'a number')}; put it in quotes")
    return value or None


def _bearer_token(variable: str, env: Environment) -> str:
    token: str = _hidden(env.require(variable), env).strip()
    if not _HEADER_VALUE.fullmatch(token):
        raise ValueError("names a token that holds a line break or a character outside ASCII")
    return token


def _encryption_keys(variables: list[str], env: Environment) -> Fields:
    found = [re.findall(r"[^\s,]+", env.get(name) or "") for name in variables]
    keys = tuple(key for keys in found for key in keys)
    env.hide(*keys)
    # Without the first, a retired key would take over the encrypting.
    return Fields(encryption_key_env=variables[0], encryption_keys=keys if found[0] else ())


def credential_variable(field: str) -> Kind:
    """It fills `field` and `field_env`. An unset variable is no error here, since only `serve` needs it."""
    return _variable_kind(
        lambda name, env: Fields({f"{field}_env": name, field: _hidden(env.get(name), env)})
    )


def _file(written: str, env: Environment) -> Any:
    env.files.add(path := env.locate(written))
    return path


def _hide_in_url(url: str, env: Environment) -> str:
    env.hide(*urls.url_secrets(url) - env.ids)
    return url


def _hide_by_name(given: dict[str, Any], env: Environment) -> dict[str, Any]:
    env.hide(*(item for name, item in given.items() if isinstance(item, str) and names_a_secret(name)))
    return given


def _parameters(value: Any) -> dict[str, str]:
    for name, item in schema.mapping(value).items():
        if isinstance(item, dict | list) or schema.is_null(item) or not str(item).strip():
            raise ValueError(f"needs text for {quoted(name)}")
    return {name: text(item) for name, item in value.items()}


SECRET = Kind(Any, spell=_secret, resolve=_hidden)
SECRET_VARIABLE = _variable_kind(lambda name, env: _hidden(env.require(name), env))
CLIENT_SECRET_VARIABLE = _variable_kind(lambda name, env: _hidden(env.require(name), env).strip())
BEARER_VARIABLE = _variable_kind(_bearer_token)
ENCRYPTION_KEY_VARIABLES = _variable_kind(
    _encryption_keys, lambda value: list(map(_variable, listed(value or None)))
)
FILE = parsed(str, resolve=_file)
DATABASE = parsed(str, resolve=database_url)
ENDPOINT_URL = parsed(urls.check_endpoint_url, fill=environment.fill_url, resolve=_hide_in_url)
APPRISE_URL = parsed(urls.check_apprise_url, fill=environment.fill_url, resolve=_hide_in_url)
PROXY_URL = parsed(urls.check_proxy_url, resolve=_hide_in_url)
OPTIONS = Kind(dict, "a map of keys to values", schema.plain, resolve=_hide_by_name)
PARAMETERS = Kind(Any, spell=_parameters, resolve=_hide_by_name)


# Which events are sent, and which parts of them

_BODY_KEYS = (
    *("hook_event_name", "tool_name", "tool_input", "session_id", "cwd", "profile", "extra"),
    *("delivery_id", "timestamp", "occurred_at", "event_type", "source", "woken", "truncated", "failed"),
)


def _event_name(name: str) -> str:
    if not name.isprintable():
        raise ValueError("holds a control character")
    return name


def _by_event_name(value: Any) -> dict[str, Any]:
    for name in schema.mapping(value):
        if not 0 < len(name) <= 200 or name != name.strip() or "*" in name or not name.isprintable():
            raise ValueError(f"has {quoted(name)}; a name is one line of 1 to 200 characters, with no *")
    return dict(value)


def _path(path: str) -> str:
    """A path that could never match is refused: in `omit` it would send what was meant to stay."""
    root = path.partition(".")[0]
    if "" in path.split(".") or re.search(r"[\[\]$]", path):
        raise ValueError(f"has {quoted(path)}, which is not a dotted path such as extra.result")
    if root not in _BODY_KEYS and root != "*":
        meant = "tool_input" if root == "args" else schema.nearest(root, _BODY_KEYS) or f"extra.{root}"
        meant = quoted(meant + path[len(root) :])
        raise ValueError(f"has {quoted(path)}, which no event holds; did you mean {meant}?")
    return path


def _expression(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError('must be an expression in quotes, such as "status == 302"')
    return value.strip()


def _condition(value: Any) -> Any:
    if isinstance(value, str) and value.strip():
        return value.strip()
    maps = listed(value)
    if not maps or not all(isinstance(item, dict) and item for item in maps):
        raise ValueError(
            "must map dotted paths to values, as in {extra.platform: subagent},"
            ' or be one expression in quotes, as in "extra.duration_s > 60"'
        )
    return tuple(dict(_values_by_path(item, "")) for item in maps)


def _values_by_path(given: dict[str, Any], prefix: str) -> Iterator[tuple[str, tuple[Any, ...]]]:
    for key, value in given.items():
        if isinstance(value, dict) and value:  # {extra: {platform: cli}} is a way to write extra.platform
            yield from _values_by_path(value, f"{prefix}{key}.")
        elif value == []:
            raise ValueError(f"has no values for {quoted(key)}")
        elif ":" in key and value is None:
            raise ValueError(f"needs a space after the colon in {quoted(key)}")
        else:
            yield _path(prefix + key), tuple(schema.plain(listed(value)))


def _first_and_reminders(times: tuple[float, ...], env: Environment) -> Any:
    first, *later = sorted(times)
    return Fields(unanswered_after=first, reminders=tuple(later)) if later else first


EVENTS = list_of(
    parsed(_event_name), 'a list of events, such as [on_session_end], or "*" for all', min_length=1
)
# Examples are data, in which `${VAR}` is plain text.
BY_EVENT_NAME = Kind(Any, spell=_by_event_name, fill=lambda value, env: value)
EXAMPLE = Kind(dict, "a map of keys to values", schema.plain)
PATHS = list_of(parsed(_path))
EXPRESSION = Kind(Any, spell=_expression, fill=environment.fill_expression)
CONDITION = Kind(Any, spell=_condition, fill=environment.fill_expression)
REMINDERS = replace(
    list_of(DURATION, "a duration, or a list of at most 20", min_length=1, max_length=20),
    resolve=_first_and_reminders,
)


# The request

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_FRAMING_HEADERS = frozenset(
    {"host", "content-length", "content-encoding", "transfer-encoding", "connection", "upgrade", "expect"}
)
_PUBLIC_HEADERS = ("content-type", "accept", "user-agent")


def _template(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError("must be text; put quotes around it, or write it as a | block")
    stripped = text(value)
    return value if isinstance(value, str) else stripped  # a block keeps its last line break


def _headers(value: Any) -> dict[str, str]:
    found: dict[str, tuple[str, str]] = {}
    for name, item in schema.mapping(value).items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"has {quoted(name)}, which is not a valid header name")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"cannot set {quoted(name)}, which belongs to the connection")
        if name.lower() in found:
            raise ValueError(f"has {quoted(name)} twice")
        if isinstance(item, dict | list) or schema.is_null(item):
            raise ValueError(f"needs text for {quoted(name)}; put the value in quotes")
        written = item.strip() if isinstance(item, str) else text(item)
        if not _HEADER_VALUE.fullmatch(written):
            raise ValueError(f"has a line break or a character outside ASCII in {quoted(name)}")
        found[name.lower()] = name, written
    return dict(found.values())


def _hide_in_headers(headers: dict[str, str], env: Environment) -> dict[str, str]:
    """Of `Bearer x`, both the whole and `x` are secrets. What an event fills in is not the config's."""
    for name, value in headers.items():
        if name.lower() in _PUBLIC_HEADERS or names_an_id(name):
            continue
        if names_a_secret(name) and "{{" not in value:
            found = {value, value.rpartition(" ")[2]}
        else:
            found = set(filter(looks_like_token, urls.JINJA.sub(" ", value).split()))
        env.hide(*found - env.ids)
    return headers


NAME = replace(LABEL, check=lambda name: urls.show_url(name) if "://" in name else name)
TEMPLATE = Kind(Any, spell=_template, fill=environment.fill_template)
HEADERS = Kind(Any, spell=_headers, fill=environment.fill_headers, resolve=_hide_in_headers)
SCOPES = Kind(str, spell=lambda value: " ".join(map(text, listed(value))))
PATTERNS = Kind(tuple, spell=lambda value: list(map(text, listed(value))))  # A comma is part of a pattern.


# What a tenant may give. It is a stranger's input, so each value is literal and has a limit. These kinds
# have no `spell`: msgspec checks the type and the size first, and no check spends time on a huge value.

# webhookd sets these itself, or they speak to a proxy on the way.
_OUR_HEADERS = ("content-type", "x-request-id", "te", "trailer", "keep-alive")
_OUR_PREFIXES = ("webhook-", "x-webhookd-", "x-hermes-", "proxy-")
_HEADER_BYTES = 8192  # Most servers refuse more.


def _at_most(characters: int) -> Any:
    return Annotated[str, Meta(max_length=characters)]


def duration_between(least: str, most: str) -> Kind:
    """Seconds, from a number, a timedelta or text such as `24h`."""
    must_be = f"a duration from {least} to {most}"
    seconds = Annotated[float, Meta(ge=units.parse_duration(least), le=units.parse_duration(most))]

    def check(given: object) -> Any:
        try:
            if isinstance(given, str) and len(given) <= 40:
                given = units.parse_duration(given)
            return convert(given.total_seconds() if isinstance(given, timedelta) else given, seconds)
        except ValueError:
            raise ValueError(f"must be {must_be}") from None

    return Kind(Any, must_be, check=check)


def _tenants_url(url: str) -> str:
    """Where it may lead is for the address rule to say. It is shown in full, so it holds no password."""
    if re.match(r"[^/]*//[^/?#]*@", url):
        raise ValueError("cannot hold a user or a password; send them in an Authorization header")
    return url.strip()


def _tenants_events(names: list[str]) -> tuple[str, ...]:
    names = [name.strip() for name in names]
    if not all(name and name.isprintable() for name in names):
        raise ValueError("has a name that is empty, or that holds a control character")
    return tuple(dict.fromkeys(names))


def _tenants_headers(given: dict[str, str]) -> dict[str, str]:
    if sum(len(name) + len(value) for name, value in given.items()) > _HEADER_BYTES:
        raise ValueError(f"can have at most {_HEADER_BYTES:,} characters in all")
    headers = _headers(given)
    for name in headers:
        if name.lower() in _OUR_HEADERS or name.lower().startswith(_OUR_PREFIXES):
            raise ValueError(f"cannot set {quoted(name)}, which is reserved")
    return headers


def _tenants_rate(given: str | float) -> float:
    per_second = units.parse_rate(given) if isinstance(given, str) else given
    if not 1 / 86400 <= per_second <= 10_000:
        raise ValueError("must be a rate from 1/d to 10000/s")
    return per_second


def _tenants_secret(secret: str) -> str:
    """HMAC pads its key with zero bytes, so a key made of them is the empty key."""
    if not secret.encode().strip(b"\0 \t\r\n*"):
        raise ValueError("is empty, or only a mask; leave it out to get a new one")
    return secret


_EventName = Annotated[str, Meta(max_length=200)]
_HeaderName = Annotated[str, Meta(max_length=100)]
TENANTS_URL = Kind(_at_most(2048), "text of at most 2,048 characters", check=_tenants_url)
TENANTS_EVENTS = Kind(
    Annotated[list[_EventName], Meta(min_length=1, max_length=100)],
    'a list of 1 to 100 names of at most 200 characters, such as ["order.*"]',
    check=_tenants_events,
)
TENANTS_HEADERS = Kind(
    Annotated[dict[_HeaderName, str], Meta(max_length=20)],
    "a map of at most 20 names, of at most 100 characters, to text",
    check=_tenants_headers,
)
TENANTS_LABEL = Kind(
    _at_most(200), "one line of at most 200 characters", check=lambda line: _label(line.strip())
)
TENANTS_FLAG = Kind(bool, "true or false")
TENANTS_RATE = Kind(_at_most(40) | float, "a rate such as 5/s or 30/m", check=_tenants_rate)
TENANTS_SECRET = Kind(_at_most(1024), "text of at most 1,024 characters", check=_tenants_secret)
