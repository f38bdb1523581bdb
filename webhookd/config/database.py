"""The `database` setting, from the ways that people and hosts write it to a URL for SQLAlchemy."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from webhookd.config.environment import Environment

_HOST = r"(?:\[[^]@]*\]|[^][@/?:,]*)(?::[0-9]+)?"
# A password may hold anything, even an @: it ends at the first @ that a well-formed address follows.
_POSTGRES = re.compile(
    rf"(?:(?P<user>[^:/]*)(?::(?P<password>.*?))?@)??"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<name>/[^?@]*)?(?:\?(?P<query>\w+=.*)?)?"
)
_LONGEST = 8000
# Hosts add these for Prisma, asyncpg and their own poolers. libpq would refuse them.
_FOR_OTHER_DRIVERS = frozenset(
    {"pgbouncer", "supa", "connection_limit", "pool_timeout", "socket_timeout", "uselibpqcompat"}
    | {"statement_cache_size", "prepared_statement_cache_size"}
)
_SSL_MODES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}


def database_url(text: str, env: Environment) -> str:
    """From a PostgreSQL URL, a SQLite URL or a path. Raises ValueError, which never quotes it."""
    if len(text) > _LONGEST:
        raise ValueError(f"can be at most {_LONGEST:,} characters")
    scheme, is_url, rest = text.partition("://")
    dialect = scheme.lower().partition("+")[0]
    if is_url and dialect in ("postgres", "postgresql"):
        return _postgres_url(rest, env)
    if is_url and dialect == "sqlite" and rest.startswith("/"):
        text = rest[1:]
    elif is_url or re.match(r"(?i)(sqlite|postgres\w*):|\w+=", text):
        raise ValueError("must be a postgresql:// URL, a sqlite:/// URL or the path of a SQLite file")
    # A question mark begins options only where some follow, as in `?journal=delete`.
    path, *options = re.split(r"(?=\?\w+=[^/]*$)", text, maxsplit=1)
    if path in ("", ":memory:"):
        raise ValueError("must be a file: an outbox in memory would lose its events")
    return sqlite_url(env.locate(unquote(path) if is_url else path)) + "".join(options)


def sqlite_url(path: Path) -> str:
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


def sqlite_path(url: str) -> Path | None:
    path = url.removeprefix("sqlite:///")
    return None if path == url else Path(unquote(path.partition("?")[0]))


def misplaced_outbox(url: str, config_path: Path) -> str | None:
    """Version 1.0.0 read a path as part of a URL. Say so if it left an outbox at the misread path."""
    if not url.startswith("sqlite:///"):
        return None
    meant = unquote(url.removeprefix("sqlite:///").partition("?")[0])
    used, other_config = unquote(meant.partition("?")[0]), unquote(str(config_path))
    # It is never moved or opened from here, because it may hold the events of another config.
    if used == meant or not os.path.isfile(used):
        return None
    if other_config != str(config_path) and os.path.exists(other_config):
        return None
    return (
        f"webhookd 1.0.0 may have kept this config's outbox at {used}, and it is now at {meant}; to send"
        " what the old one holds, run `webhookd flush` with WEBHOOKD_DATABASE set to it, and then remove it"
    )


def _postgres_url(rest: str, env: Environment) -> str:
    parts = _POSTGRES.fullmatch(rest)
    if not parts:
        raise ValueError("must be a URL such as postgresql://USER:PASSWORD@HOST:5432/NAME")
    hosts, options = parts["hosts"], _options(parts["query"] or "")
    if "," in hosts:  # SQLAlchemy takes several hosts only as options
        addresses = [re.split(r":(?=[0-9]+$)", host) for host in hosts.split(",")]
        options.append(("host", ",".join(address[0].strip("[]") for address in addresses)))
        options.append(("port", ",".join([*address, "5432"][1] for address in addresses)))
        hosts = ""
    login = parts["user"] or ""
    if password := parts["password"]:
        login += ":" + quote(unquote(password), safe="")
        env.hide(password, unquote(password))
    env.hide(*(value for name, value in options if name.endswith("password")))
    query = urlencode(options, safe="/,:")
    return f"postgresql+psycopg://{login}{login and '@'}{hosts}{parts['name'] or ''}{query and '?'}{query}"


def _options(query: str) -> list[tuple[str, str]]:
    given = parse_qsl(query)
    options = []
    for name, value in given:
        if name == "sslmode" or (name == "ssl" and "sslmode" not in dict(given)):
            options.append(("sslmode", _SSL_MODES.get(value.lower(), value)))
        elif name == "schema":  # Prisma's word for the search path
            options += [("options", f"-csearch_path={value}")] if value != "public" else []
        elif name != "ssl" and name not in _FOR_OTHER_DRIVERS:
            options.append((name, value))
    return options
