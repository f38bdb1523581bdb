"""The portal as `webhookd serve` has it.

The link is the only credential. No cookie is set, so two portals in one browser cannot mix.
"""

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from webhookd.config.model import Portal
from webhookd.tenants.links import tenant_of_link
from webhookd.tenants.portal import pages
from webhookd.tenants.portal.visit import Visit, closed, way_up
from webhookd.web import paths
from webhookd.web.dashboard.rendering import address
from webhookd.web.inputs import OpenForm, Served
from webhookd.web.refusals import Refusal


async def _answer(request: Request, instance: Served, token: str, fields: OpenForm) -> Response:
    if (tenant := await run_in_threadpool(tenant_of_link, instance, token)) is None:
        raise Refusal(404, "this link has expired, or is not valid")
    up, path = _to_portal(request), paths.route_path(request.scope).removeprefix(paths.PORTAL + token)
    visit = Visit(instance, tenant, path or "/", request.query_params, fields, f"{up}{token}/", f"{up}static")
    return await pages.answer_async(request.method, visit)


router = APIRouter(prefix="/portal/{token}")
for _method, _path in [("GET", ""), *pages.ROUTES]:
    router.add_api_route(_path, _answer, methods=[_method])


def explain(request: Request, refusal: Refusal) -> Response:
    """For a request whose link is not known to be good. The gate's own refusals come before the app."""
    app = request.scope.get("app")
    look = app.state.instance.config.settings.portal if app else Portal()
    return closed(look, f"{_to_portal(request)}static", refusal)


def _to_portal(request: Request) -> str:
    return way_up(address(request).partition("?")[0].removeprefix("/portal"))
