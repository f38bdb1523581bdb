"""The portal inside an application, behind the application's own login.

The browser sends that login's cookie with any request, whichever site asks it to. So a form must come from
the portal's own origin, and must carry a token for the tenant that is signed in.
"""

import hashlib
import hmac
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from http.client import responses
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote
from wsgiref.types import StartResponse, WSGIEnvironment

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from webhookd.errors import FieldError, WebhookdError
from webhookd.event import check_tenant
from webhookd.instance import Instance
from webhookd.signing import secret_bytes
from webhookd.tenants.keys import cipher_with_key
from webhookd.tenants.portal import pages
from webhookd.tenants.portal.visit import Visit, closed, log, way_up
from webhookd.web.access import is_same
from webhookd.web.inputs import Fields
from webhookd.web.refusals import Refusal, as_refusal

if TYPE_CHECKING:
    from flask import Blueprint

__all__ = ["Asked", "Fields", "MountedPortal"]

METHODS = ("GET", "HEAD", "POST")
LARGEST_FORM = 1024 * 1024  # bytes

_STATIC = "/static/"
_MEDIA = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_GUARDS = {
    "cache-control": "no-store",
    "referrer-policy": "same-origin",  # With no-referrer, our own forms would send `Origin: null`.
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",  # in case the application replaces our policy with its own
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


@dataclass
class Asked:
    """What the portal needs of a framework's request."""

    method: str
    path: str  # below the place where the portal is mounted
    query: str
    headers: Mapping[str, str]  # asked for by lower-case name
    fields: Fields | None  # None if the form is too large
    needs_token: bool = True


class MountedPortal:
    """An ASGI application. For Flask it has `blueprint()`, and for other WSGI frameworks `wsgi`."""

    def __init__(self, instance: Callable[[], Instance], tenant: Callable[[Any], object]) -> None:
        if not callable(tenant):
            raise TypeError("tenant must be a function that takes the request and returns a tenant's id")
        cipher_with_key(instance())
        self._instance, self._tenant = instance, tenant

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        try:
            fields = await _read_form(request)
        except ClientDisconnect:
            return
        query = scope["query_string"].decode(errors="replace")
        asked = Asked(request.method, _below_mount(scope), query, request.headers, fields)
        response = _for_anyone(asked, scope["path"]) or await self._answer_async(asked, request)
        await _guarded(response)(scope, receive, send)

    def blueprint(self, name: str = "webhookd") -> "Blueprint":
        """For `app.register_blueprint(..., url_prefix=...)`. Its first page is the endpoint `NAME.portal`."""
        import flask
        from werkzeug.exceptions import HTTPException as Abort

        def portal(below: str = "") -> flask.Response:
            request = flask.request
            too_large = (request.content_length or 0) > LARGEST_FORM
            fields = None if too_large else ImmutableMultiDict(list(request.form.items(multi=True)))
            headers = {name.lower(): value for name, value in request.headers}
            query = request.query_string.decode(errors="replace")
            answer = self.answer(Asked(request.method, f"/{below}", query, headers, fields), request, Abort)
            return flask.Response(bytes(answer.body), answer.status_code, answer.headers.items())

        blueprint = flask.Blueprint(name, __name__)
        for rule in ("/", "/<path:below>"):
            blueprint.add_url_rule(rule, view_func=portal, methods=METHODS)
        return blueprint

    def wsgi(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """A WSGI application, for which `tenant` is given the environ."""
        length = environ.get("CONTENT_LENGTH", "")
        size = int(length) if length.isdecimal() else 0
        fields = None if size > LARGEST_FORM else _parsed(environ["wsgi.input"].read(size))
        headers = {k[5:].lower().replace("_", "-"): v for k, v in environ.items() if k.startswith("HTTP_")}
        method, path = environ["REQUEST_METHOD"], environ.get("PATH_INFO", "")
        asked = Asked(method, path, environ.get("QUERY_STRING", ""), headers, fields)
        answer = self.answer(asked, environ, mount=environ.get("SCRIPT_NAME", ""))
        start_response(f"{answer.status_code} {responses[answer.status_code]}", answer.headers.items())
        return [] if method == "HEAD" else [bytes(answer.body)]

    def answer(
        self, asked: Asked, request: object, *own_errors: type[Exception], mount: str = ""
    ) -> Response:
        """For a framework that gives each request a thread. It answers its `own_errors` itself."""
        if response := _for_anyone(asked, mount):
            return _guarded(response)
        try:
            named = self._tenant(request)
        except own_errors:
            raise
        except Exception:
            return _guarded(self._failed(asked))
        visit = self._admit(asked, named)
        return _guarded(pages.answer(asked.method, visit) if isinstance(visit, Visit) else visit)

    async def _answer_async(self, asked: Asked, request: Request) -> Response:
        try:
            named = await run_in_threadpool(self._tenant, request)  # It may well query a database.
            named = await named if inspect.isawaitable(named) else named
        except HTTPException:  # such as a redirect to the application's login
            raise
        except Exception:
            return self._failed(asked)
        visit = self._admit(asked, named)
        return await pages.answer_async(asked.method, visit) if isinstance(visit, Visit) else visit

    def _failed(self, asked: Asked) -> Response:
        log.exception("the portal's `tenant` function raised an error")
        return self._closed(asked, Refusal(500, "its tenant is not known"))

    def _closed(self, asked: Asked, refusal: Refusal) -> Response:
        return closed(self._instance().config.settings.portal, f"{way_up(asked.path)}static", refusal)

    def _admit(self, asked: Asked, named: object) -> Visit | Response:
        instance, home = self._instance(), way_up(asked.path)
        try:
            tenant = _tenant_id(named)
            tokens = _form_tokens(instance, tenant)
            if asked.fields is None:
                raise Refusal(413, "the form is too large")
        except WebhookdError as error:
            return self._closed(asked, as_refusal(error))
        query = ImmutableMultiDict(parse_qsl(asked.query))
        visit = Visit(instance, tenant, asked.path, query, asked.fields, home, f"{home}static", tokens[0])
        if asked.method in ("GET", "HEAD"):
            return visit
        if not _is_from_own_origin(asked.headers):
            return visit.explain(Refusal(403, "Nothing was changed, since the form came from another site."))
        offered = asked.fields.get("form_token", "")
        if (offered or asked.needs_token) and not any(is_same(offered, token) for token in tokens):
            reason = "Nothing was changed, since the form was not opened for the account that is signed in."
            return visit.explain(Refusal(403, reason))
        return visit


def _tenant_id(named: object) -> str:
    """A 0 is refused too: it often stands for nobody, and all who are signed out would share that tenant."""
    try:
        if isinstance(named, int) and not named:
            named = None
        return check_tenant(named)
    except FieldError:
        if named not in (None, ""):
            log.warning("the portal's `tenant` function returned no id, but a %s", type(named).__name__)
        raise Refusal(403, "nobody is signed in") from None


def _form_tokens(instance: Instance, tenant: str) -> list[str]:
    """One for each encryption key, so that open forms outlast a change of key. Any process can check them."""
    cipher_with_key(instance)
    message = f"webhookd portal form {tenant}".encode()
    keys = instance.config.settings.encryption_keys
    return [hmac.digest(secret_bytes(key), message, "sha256").hex() for key in keys]


def _is_from_own_origin(headers: Mapping[str, str]) -> bool:
    """Browsers send Sec-Fetch-Site over HTTPS, and no proxy's rewriting can make it wrong.

    It calls a sibling subdomain `same-site`. A request with neither header is not a browser's.
    """
    if (site := headers.get("sec-fetch-site")) is not None:
        return site == "same-origin"
    if (origin := headers.get("origin")) is None:
        return True
    ours = [headers.get("host", ""), *headers.get("x-forwarded-host", "").split(",")]
    theirs = origin.lower().partition("://")[2]
    # nginx's `$host` leaves out the port.
    return any(host.strip().lower() in (theirs, theirs.rpartition(":")[0]) for host in ours if host.strip())


def _for_anyone(asked: Asked, mount: str) -> Response | None:
    """The page that turns a visitor away needs its styles too."""
    if not asked.path:  # Relative addresses need the slash.
        return RedirectResponse(f"./{quote(mount.rpartition('/')[2])}/?{asked.query}".removesuffix("?"), 307)
    if asked.method not in ("GET", "HEAD") or asked.path not in _static_files():
        return None
    content, media_type, tag = _static_files()[asked.path]
    headers = {"etag": tag, "cache-control": "no-cache"}
    if tag in asked.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=media_type)


@cache
def _static_files() -> dict[str, tuple[bytes, str, str]]:
    found = {}
    for file in (files("webhookd.web.dashboard") / "static").iterdir():
        if media_type := _MEDIA.get(file.name.rpartition(".")[2]):
            content = file.read_bytes()
            found[_STATIC + file.name] = content, media_type, f'"{hashlib.sha256(content).hexdigest()[:16]}"'
    return found


def _guarded(response: Response) -> Response:
    for name, value in _GUARDS.items():
        response.headers.setdefault(name, value)
    return response


def _below_mount(scope: Scope) -> str:
    """`root_path` may begin with a prefix that a proxy has stripped from `path`."""
    path: str = scope["path"]
    root = scope.get("root_path", "")
    for mount in (root, root.removeprefix(scope.get("app_root_path", ""))):
        if f"{path}/".startswith(f"{mount}/"):
            return path.removeprefix(mount)
    return path


async def _read_form(request: Request) -> Fields | None:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_FORM:
            return None
    return _parsed(bytes(body))


def _parsed(body: bytes) -> Fields:
    return ImmutableMultiDict(parse_qsl(body.decode(errors="replace")))
