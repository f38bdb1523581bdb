"""The `database` setting, from the ways that people and hosts write it to a URL for SQLAlchemy."""

import configparser
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from webhookd.config.environment import Environment
from webhookd.errors import ConfigError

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

_FILES = ("passfile", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslcrldir")
_PLAINLY_NAMED = (
    *_FILES,
    *("host", "hostaddr", "port", "user", "password", "service", "options", "target_session_attrs"),
    *("sslmode", "sslnegotiation", "sslcompression", "sslcertmode", "sslsni", "channel_binding"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", "min_protocol_version", "max_protocol_version"),
    *("requirepeer", "require_auth", "gssencmode", "krbsrvname", "gsslib", "gssdelegation"),
    "load_balance_hosts",
)
# The URL's option for each variable, as of PostgreSQL 18.
_OPTIONS = {f"PG{option.upper().replace('_', '')}": option for option in _PLAINLY_NAMED} | {
    "PGDATABASE": "dbname",
    "PGAPPNAME": "application_name",
    "PGCONNECT_TIMEOUT": "connect_timeout",
}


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


def with_libpq_variables(url: str, env: Environment) -> str:
    """A URL from `database_url`, with what PGHOST and its like in `.env` add to it. Raises ConfigError.

    libpq reads only the process's environment, which an application shares with its own connections. So the
    values go into the URL instead, where they fill in what it leaves out, just as libpq would.
    """
    if url.startswith("sqlite:") or not env.own.keys() & {*_OPTIONS, "PGSERVICEFILE", "PGSYSCONFDIR"}:
        return url
    defaults = {option: env.own[name] for name, option in _OPTIONS.items() if name in env.own}
    for option in defaults.keys() & _FILES:
        if (option, defaults[option]) != ("sslrootcert", "system"):
            defaults[option] = str(env.locate(defaults[option]))
    given = _options_of(url)
    # A service comes after the URL and before the variables. Left to libpq, it would now come last.
    service = _service(given.get("service") or env.get("PGSERVICE"), env)
    options = defaults | (service or {}) | given
    if service is not None:
        options.pop("service", None)
    env.hide(options.get("password", ""))
    return _url_of(options)


def _options_of(url: str) -> dict[str, str]:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    host, port = (host, "") if host.endswith("]") or ":" not in host else host.rsplit(":", 1)
    named = {"user": parts.username, "password": parts.password, "dbname": parts.path[1:]}
    named |= {"host": host.strip("[]"), "port": port}
    return {option: unquote(value) for option, value in named.items() if value} | dict(parse_qsl(parts.query))


def _url_of(options: dict[str, str]) -> str:
    """Messages take the address from the URL's own places, and know to leave out a password there."""
    user, password, name = (quote(options.pop(key, ""), safe="") for key in ("user", "password", "dbname"))
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    host, port, address = options.get("host", ""), options.get("port", ""), ""
    if not all(each.isdecimal() for each in port.split(",") if each):
        raise ConfigError("PGPORT must be a number, or one for each host with commas between them")
    if "," in host and port and "," not in port:  # libpq gives all hosts that port; SQLAlchemy does not.
        options["port"] = ",".join([port] * len(host.split(",")))
    elif host and "," not in host + port and not host.startswith(("/", "@")):
        address = (f"[{host}]" if ":" in host else host) + (port and f":{port}")
        options = {option: value for option, value in options.items() if option not in ("host", "port")}
    query = urlencode(options, safe="/,:")
    return f"postgresql+psycopg://{login}{address}/{name}{query and '?'}{query}"


def _service(name: str | None, env: Environment) -> dict[str, str] | None:
    """None leaves the name to libpq, which may have been built to look in a further place."""
    if not name:
        return None
    files = [env.locate(env.get("PGSERVICEFILE") or "~/.pg_service.conf")]
    if folder := env.get("PGSYSCONFDIR"):
        files.append(env.locate(str(Path(folder, "pg_service.conf"))))
    for file in files:
        services = configparser.ConfigParser(interpolation=None, strict=False, delimiters=["="])
        try:
            services.read(file, "utf-8-sig")
        except (configparser.Error, ValueError):
            raise ConfigError(f"{file} must be UTF-8, with NAME=value lines under each [service]") from None
        if services.has_section(name):
            return dict(services[name])
    return None
