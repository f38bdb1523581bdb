"""The `database` argument: from whatever an application has at hand to the text of the setting."""

import inspect
import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from sqlalchemy import URL, exc

from webhookd.config.database import sqlite_url
from webhookd.errors import ConfigError

# These of Django's OPTIONS are for Django or for psycopg. The rest are libpq's.
_NOT_LIBPQS = frozenset(
    {"assume_role", "isolation_level", "pool", "server_side_binding"}
    | {"autocommit", "context", "cursor_factory", "prepare_threshold", "row_factory"}
)


def address_of(given: Any) -> str:
    """Raises TypeError for anything that does not name a database. The text of one could be a file's name."""
    if isinstance(given, str | os.PathLike):
        return os.fsdecode(given)
    if hasattr(given, "settings_dict"):
        return _of_django(given.settings_dict, given.vendor)
    if isinstance(given, Mapping) and "ENGINE" in given:
        return _of_django(given, given["ENGINE"])
    try:
        bind = given.get_bind() if hasattr(given, "get_bind") else given
    except exc.UnboundExecutionError:
        raise TypeError("`database` must be an engine, since this session has none or several") from None
    engine = getattr(bind, "engine", bind)
    url = getattr(engine, "url", bind)
    if isinstance(url, URL):
        if url.get_backend_name() == "sqlite":
            return _of_sqlite(url.database or "", uri="uri" in url.query, mode=url.query.get("mode"))
        return url.update_query_dict(_tls_options(engine)).render_as_string(hide_password=False)
    if re.match(r"(postgres|sqlite)[\w+]*://", str(given)):  # another library's URL, such as pydantic's
        return str(given)
    kind = "None" if given is None else f"{type(given).__module__}.{type(given).__name__}"
    raise TypeError(
        "`database` must be a URL, the path of a SQLite file, a SQLAlchemy engine, connection or session, "
        f"or Django's connection or one entry of its DATABASES, not {kind.removeprefix('builtins.')}"
    )


def _tls_options(engine: Any) -> dict[str, str]:
    """Those of `connect_args`. Without them our own connections would work, but check less, or not encrypt.

    SQLAlchemy keeps the arguments only inside the function with which its pool connects.
    """
    connect = getattr(getattr(engine, "pool", None), "_creator", None)
    given = (
        inspect.getclosurevars(connect).nonlocals.get("cparams", {}) if inspect.isfunction(connect) else {}
    )
    options = {key: str(value) for key, value in given.items() if key.startswith("ssl") and value}
    if "ssl" in options and not isinstance(given["ssl"], str):
        options |= _as_strict_as(given["ssl"])
    return options


def _as_strict_as(context: ssl.SSLContext | bool) -> dict[str, str]:
    """asyncpg takes a context, or True for the default one. libpq takes authorities only from a file."""
    if isinstance(context, ssl.SSLContext) and context.verify_mode == ssl.CERT_NONE:
        return {"ssl": "require"}
    mode = "verify-full" if getattr(context, "check_hostname", True) else "verify-ca"
    roots = os.environ.get("PGSSLROOTCERT") or ssl.get_default_verify_paths().cafile
    return {"ssl": mode} | ({"sslrootcert": roots} if roots else {})


def _of_sqlite(name: str, *, uri: bool, mode: object = None) -> str:
    if uri and name.startswith("file:"):
        parts = urlsplit(name)
        in_memory = "memory" in (mode, *parse_qs(parts.query).get("mode", ()))
        name = "" if in_memory else unquote(parts.path)
    # As a URL of an absolute path, no sign in the name is taken for an option or a home folder.
    return ":memory:" if name in ("", ":memory:") else sqlite_url(Path(name).absolute())


def _of_django(settings: Mapping[str, Any], backend: str) -> str:
    if "sqlite" in backend or "spatialite" in backend:
        return _of_sqlite(os.fspath(settings.get("NAME") or ""), uri=True)
    if "postg" not in backend:
        raise ConfigError(f"database: {backend} is not supported; use SQLite or PostgreSQL")
    options = settings.get("OPTIONS") or {}
    query = {
        key: str(value) for key, value in options.items() if key not in _NOT_LIBPQS and value is not None
    }
    if role := options.get("assume_role"):
        escaped = re.sub(r"([\\ ])", r"\\\1", role)
        query["options"] = f"{query.get('options', '')} -crole={escaped}".lstrip()
    name, user, password, host, port = (
        str(settings.get(key) or "") or None for key in ("NAME", "USER", "PASSWORD", "HOST", "PORT")
    )
    if not host or re.search("[/,]", host):  # A socket's folder, or several hosts, can only be options.
        query |= {key: value for key, value in (("host", host), ("port", port)) if value}
        host = port = None
    if password and not user:
        query["password"] = password
    url = URL.create("postgresql", user, password, host, int(port) if port else None, name, query)
    return url.render_as_string(hide_password=False)
