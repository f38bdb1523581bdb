"""libpq's variables, such as PGHOST, in the `.env` beside a config.

libpq reads only the process's environment, which an application shares with its own connections. So the
values go into the outbox's URL instead, where they fill in what it leaves out, just as libpq would.
"""

import configparser
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from webhookd.config.environment import Environment
from webhookd.errors import ConfigError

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


def completed(url: str, env: Environment) -> str:
    """`url` is as `database_url` gives it. Raises ConfigError."""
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
