"""A request's path: the base path, which a proxy may or may not strip, and the tenant in it."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from starlette.types import Scope

from webhookd.errors import UsageError
from webhookd.event import check_tenant

TENANTS = "/v1/tenants/"
PORTAL = "/portal/"
STATIC = "/static/", "/portal/static/"

_BASE_PATH = re.compile(r"(?:/(?!\.\.?(?:/|$))[A-Za-z0-9._~-]+)*")


def parse_base_path(text: str, own_paths: Iterable[str]) -> str:
    """With a slash before it and none after it. The root is the empty text."""
    base = f"/{text.strip().strip('/')}".rstrip("/")
    if not _BASE_PATH.fullmatch(base):
        raise UsageError(
            f'the base path "{text}" is not a path such as /hooks, of letters, digits and `._~-`'
        )
    # A request could not be told from one whose base path the proxy has stripped.
    if base and (first := base.split("/")[1]) in {path.split("/")[1] for path in own_paths}:
        raise UsageError(f"the base path cannot begin with /{first}, as webhookd's own routes do; try /hooks")
    return base


def place_under(base: str, scope: Scope) -> None:
    """Make the request look as ASGI describes it: `path` begins with `root_path`."""
    if base:
        scope["root_path"] = base
        if scope["path"] == base:
            scope["path"], scope["raw_path"] = f"{base}/", f"{base}/".encode()
        elif not scope["path"].startswith(f"{base}/"):
            scope["path"], scope["raw_path"] = base + scope["path"], base.encode() + scope["raw_path"]
    # A tenant's id may hold an encoded slash, and must not be able to choose the route with it.
    if scope["path"].startswith(TENANTS, len(base)):
        scope["path"] = scope["raw_path"].decode("latin-1")


def route_path(scope: Scope) -> str:
    """The path without the base path."""
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path


def tenant_in(segment: str) -> str:
    """Bytes that are not UTF-8 are refused. To replace them would give two tenants one id."""
    return check_tenant(unquote(segment, errors="surrogateescape"))
