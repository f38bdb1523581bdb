"""The routes put together, and the one place where a refusal becomes a response."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from webhookd.errors import OutboxError, WebhookdError
from webhookd.instance import Instance
from webhookd.tenants import routes as tenant_routes
from webhookd.tenants.portal import linked as portal
from webhookd.web import api, intake, metrics, paths, spec
from webhookd.web.access import TokenChecker
from webhookd.web.dashboard import actions, agents, login, pages
from webhookd.web.dashboard.rendering import address, compile_templates, render
from webhookd.web.gate import Gate
from webhookd.web.refusals import Refusal, as_refusal

log = logging.getLogger("webhookd")

_DOCUMENTED = api.router, tenant_routes.router, metrics.router
ROUTERS = *_DOCUMENTED, pages.router, agents.router, actions.router, login.router, portal.router
_ROUTES = [route for router in ROUTERS for route in router.routes if isinstance(route, Route)]
_FOR_PROGRAMS = ("/v1/", "/metrics", "/healthz", "/readyz", "/openapi.json")


def build_app(
    instance: Instance,
    host: str,
    base_path: str = "",
    *,
    any_stored: bool = False,
    own_token: str | None = None,
) -> ASGIApp:
    # FastAPI's own documentation pages would fetch their scripts from elsewhere.
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.instance = instance
    app.state.tokens = tokens = TokenChecker(instance, any_stored=any_stored, own=own_token)
    app.state.trials = {}  # the latest tests' results, for the pages that show them
    servers = {"servers": [{"url": base_path}]} if base_path else {}
    app.openapi = cache(lambda: spec.document(*_DOCUMENTED) | servers)  # type: ignore[method-assign]
    for path in paths.STATIC:  # These come first, or the portal would take "static" for a link.
        app.mount(path, StaticFiles(directory=Path(__file__).parent / "dashboard" / "static"))
    for router in ROUTERS:
        app.include_router(router)
    compile_templates()

    async def handle(request: Request, error: Any) -> Response:
        return _explain(request, error)

    for kind in (WebhookdError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, handle)
    return Gate(instance, tokens, host, base_path, app, _explain)


def own_paths() -> list[str]:
    return [*(route.path for route in _ROUTES), *paths.STATIC, "/openapi.json"]


def _explain(request: Request, error: WebhookdError | HTTPException | RequestValidationError) -> Response:
    path = paths.route_path(request.scope)
    refusal = _refusal(path, error)
    if path.startswith(_FOR_PROGRAMS):
        response = api.as_json(spec.Error(str(refusal)))
    elif path.startswith(paths.PORTAL):
        response = portal.explain(request, refusal)
    elif refusal.status == 401:
        response = login.form(request, back=address(request) if request.method == "GET" else "/")
    else:
        response = render(request, "error.html", refusal=refusal)
    response.status_code = refusal.status
    response.headers.update(refusal.headers)
    return response


def _refusal(path: str, error: WebhookdError | HTTPException | RequestValidationError) -> Refusal:
    if isinstance(error, OutboxError) and path.startswith(paths.TENANTS):
        log.error("%s", error)  # It names the database, and the application may pass our answer on.
        return Refusal(as_refusal(error).status, "the service cannot do this now; try again later")
    if isinstance(error, WebhookdError):
        return as_refusal(error)
    if isinstance(error, RequestValidationError):
        return Refusal(400, "; ".join(dict.fromkeys(_in_words(path, each) for each in error.errors())))
    if intake.ROUTE.fullmatch(path):  # the gate takes its POSTs, so the router does not know it
        return Refusal(405, "events must be sent with POST", {"allow": "POST"})
    message = "there is nothing at this address" if error.status_code == 404 else error.detail.lower()
    # Starlette names only the methods of the first route that has this path.
    methods = {method for route in _ROUTES if route.path_regex.match(path) for method in route.methods or ()}
    if error.status_code == 405 and methods:
        return Refusal(405, message, {"allow": ", ".join(sorted(methods))})
    return Refusal(error.status_code, message, error.headers)


def _in_words(path: str, fault: dict[str, Any]) -> str:
    """The validator's own words suit a programmer, and not someone who followed a damaged link."""
    name = fault["loc"][1]
    if name == "cursor":
        return "the cursor in this address names no page of this list; start again from the first"
    if path.startswith(_FOR_PROGRAMS):
        return f"{name}: {fault['msg']}"
    return f"this address {'lacks its' if fault['type'] == 'missing' else 'has a wrong'} {name}"
