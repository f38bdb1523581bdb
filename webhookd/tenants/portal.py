"""The pages on which one tenant manages its endpoints and reads its log.

They are made from the dashboard's templates. A change ends in a redirect, so a reload repeats nothing.
"""

import asyncio
import logging
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from msgspec.structs import replace
from starlette.datastructures import ImmutableMultiDict

from webhookd.config.model import Portal
from webhookd.errors import FieldError, UsageError
from webhookd.instance import Instance
from webhookd.operations import log, repairs, trial
from webhookd.operations.trial import Trial
from webhookd.outbox import Connection, memos
from webhookd.outbox.tenants import DISABLED_BY_HAND
from webhookd.tenants import endpoints as tenants
from webhookd.tenants.endpoints import TenantEndpoint
from webhookd.tenants.fields import HIDDEN
from webhookd.tenants.links import tenant_of_link
from webhookd.web.dashboard import filters, views
from webhookd.web.dashboard.rendering import address, page, with_query
from webhookd.web.inputs import IdCursor, OpenForm, Served
from webhookd.web.refusals import Refusal


@dataclass
class Visit:
    """One request: whose link it came by, and the pages and addresses that it may be given."""

    request: Request
    instance: Instance
    tenant: str
    token: str

    @cached_property
    def endpoints(self) -> dict[str, tenants.TenantEndpoint]:
        return {each.id: each for each in tenants.list_(self.instance, self.tenant)}

    @property
    def labels(self) -> dict[str, str]:
        """What to call each endpoint, since its id tells a person nothing."""
        return {id: e.description or e.url.removeprefix("https://") or id for id, e in self.endpoints.items()}

    def link(self, path: str, /, **query: Any) -> str:
        return with_query(f"{_to_portal(self.request)}{self.token}{path}", query)

    def see(self, path: str, /, **query: Any) -> Response:
        return RedirectResponse(self.link(path, **query), 303)

    def render(self, template: str, **values: Any) -> Response:
        return _page(self.request, template, link=self.link, now=self.instance.clock.now(), **values)


def _visit(request: Request, instance: Served, token: str) -> Visit:
    """The link is the only credential. No cookie is set, so two portals in one browser cannot mix."""
    if (tenant := tenant_of_link(instance, token)) is None:
        raise Refusal(404, "this link has expired, or is not valid")
    visit = request.state.visit = Visit(request, instance, tenant, token)
    return visit


Visiting = Annotated[Visit, Depends(_visit)]


# Each of its routes checks the link before anything else.
router = APIRouter(prefix="/portal/{token}", dependencies=[Depends(_visit)])


def explain(request: Request, refusal: Refusal) -> Response:
    """What is not the tenant's fault may name a setting or the database, so only the log has its text."""
    visit: Visit | None = getattr(request.state, "visit", None)
    if visit and refusal.status < 500:
        return visit.render("error.html", refusal=refusal)
    if refusal.status >= 500:
        logging.getLogger("webhookd").warning("the portal could not answer: %s", refusal)
    return _page(request, "portal/closed.html", status=refusal.status)


def _page(request: Request, template: str, **values: Any) -> Response:
    """The template is not given the instance, so it cannot show anything of the service by mistake."""
    static = f"{_to_portal(request)}static"
    look = request.app.state.instance.config.settings.portal if "app" in request.scope else Portal()
    return page(template, portal=look, static=static, query=request.query_params, **values)


def _to_portal(request: Request) -> str:
    """The way from this page up to `/portal/`. Relative addresses hold under any prefix of a proxy's."""
    below = address(request).partition("?")[0].count("/") - "/portal/".count("/")
    return "../" * below or "./"


Typed = dict[str, str]

_BLANK: Typed = dict.fromkeys(("url", "description", "events", "headers", "rate_limit", "timeout"), "")


def _typed(fields: Mapping[str, str]) -> Typed:
    return {name: fields.get(name, "").replace("\r\n", "\n").strip() for name in _BLANK}


def _filled_in(endpoint: TenantEndpoint) -> Typed:
    return {
        "url": endpoint.url,
        "description": endpoint.description,
        "events": "" if endpoint.events == ["*"] else ", ".join(endpoint.events),
        "headers": "\n".join(f"{name}: {value}" for name, value in endpoint.headers.items()),
        "rate_limit": endpoint.rate_limit or "",
        "timeout": f"{endpoint.timeout:g}s",
    }


def _changes(before: Typed, after: Typed) -> dict[str, Any]:
    """From the text in an endpoint's form to the fields that the operations take. Raises FieldError.

    A field that was not touched is left out, so a value that the form cannot spell stays as it is. The API
    can store such a one: an event name with a comma, for example.
    """
    return {name: _value(name, text) for name, text in after.items() if text != before[name]}


def _value(name: str, text: str) -> Any:
    if name == "events":
        return text.replace(",", " ").split() or ["*"]
    if name == "headers":
        return _headers(text)
    return text if name == "url" else text or None


def _headers(text: str) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in filter(str.strip, text.split("\n")):
        name, colon, value = map(str.strip, line.partition(":"))
        if not colon:
            raise FieldError("headers", "headers need a line each, written as Name: value")
        if name in headers:
            raise FieldError("headers", "headers have the same name twice; join the values with a comma")
        headers[name] = value
    return headers


class NewSecret(msgspec.Struct):
    endpoint: str
    secret: str | None
    rotated: bool


class Tested(msgspec.Struct):
    event: str
    trial: Trial


def _named(visit: Visiting, fields: OpenForm) -> tenants.TenantEndpoint:
    name = visit.request.query_params.get("name") or fields.get("name", "")
    return tenants.get(visit.instance, name, visit.tenant)


Named = Annotated[tenants.TenantEndpoint, Depends(_named)]


@router.get("")
@router.get("/")
def list_endpoints(visit: Visiting) -> Response:
    values = views.tenant(visit.instance, visit.tenant)
    return visit.render("portal/endpoints.html", labels=visit.labels, own=visit.endpoints, **values)


@router.get("/endpoint")
def show_endpoint(visit: Visiting, own: Named) -> Response:
    return visit.render(
        "portal/endpoint.html",
        own=own,
        by_hand=own.disabled_reason == DISABLED_BY_HAND,
        labels=visit.labels,
        suggestions=views.tenants_event_names(own.events),
        **views.endpoint(visit.instance, own.id, visit.tenant),
    )


@router.get("/endpoint/add")
def add_form(visit: Visiting) -> Response:
    return _form(visit, None, _BLANK)


@router.post("/endpoint/add")
def add(visit: Visiting, fields: OpenForm) -> Response:
    typed = _typed(fields)
    try:
        created = tenants.create(visit.instance, visit.tenant, _changes(_BLANK, typed))
    except UsageError as error:
        return _form(visit, None, typed, error)
    return _see_secret(visit, NewSecret(created.id, created.secret, rotated=False))


@router.get("/endpoint/edit")
def edit_form(visit: Visiting, own: Named) -> Response:
    return _form(visit, own, _filled_in(own))


@router.post("/endpoint/edit")
def edit(visit: Visiting, own: Named, fields: OpenForm) -> Response:
    typed = _typed(fields)
    try:
        tenants.update(visit.instance, own.id, _changes(_filled_in(own), typed), visit.tenant)
    except UsageError as error:
        return _form(visit, own, typed, error)
    return visit.see("/endpoint", name=own.id, did="save")


@router.post("/endpoint/enable")
def enable(visit: Visiting, own: Named, fields: OpenForm) -> Response:
    instance, missed = visit.instance, log.Filter(endpoint=own.id, tenant=visit.tenant)
    if "replay" not in fields:
        tenants.update(instance, own.id, {"enabled": True}, visit.tenant)
        return visit.see("/endpoint", name=own.id)
    # What it missed is queued first, so that no new event overtakes it. Then comes what failed meanwhile.
    queued = repairs.replay(instance, repairs.to_replay(instance, missed))
    tenants.update(instance, own.id, {"enabled": True}, visit.tenant)
    queued += repairs.replay(instance, repairs.to_replay(instance, missed))
    return visit.see("/endpoint", name=own.id, did="replay" if queued else None, count=len(set(queued)))


@router.post("/endpoint/disable")
def disable(visit: Visiting, own: Named) -> Response:
    tenants.update(visit.instance, own.id, {"enabled": False}, visit.tenant)
    return visit.see("/endpoint", name=own.id)


@router.get("/endpoint/rotate")
def confirm_rotate(visit: Visiting, own: Named) -> Response:
    return visit.render("portal/rotate.html", own=own)


@router.post("/endpoint/rotate")
def rotate(visit: Visiting, own: Named, fields: OpenForm) -> Response:
    rotated = tenants.rotate_secret(visit.instance, own.id, fields.get("overlap", "24h"), visit.tenant)
    return _see_secret(visit, NewSecret(own.id, rotated.secret, rotated=True))


@router.get("/endpoint/secret")
def show_secret(visit: Visiting, ticket: str) -> Response:
    new = _read_result(visit, ticket, NewSecret)
    own = tenants.get(visit.instance, new.endpoint, visit.tenant)
    secret = new.secret if _is_first_reading(visit, ticket) else None
    return visit.render("portal/secret.html", own=own, secret=secret, rotated=new.rotated)


@router.get("/endpoint/delete")
def confirm_delete(visit: Visiting, own: Named) -> Response:
    return visit.render("portal/delete.html", own=own)


@router.post("/endpoint/delete")
def delete(visit: Visiting, own: Named) -> Response:
    tenants.delete(visit.instance, own.id, visit.tenant)
    return visit.see("/", did="delete")


@router.post("/endpoint/test")
async def test(visit: Visiting, own: Named, fields: OpenForm) -> Response:
    event = trial.made_up_for_tenant(fields.get("event", "").strip())
    (found,) = await trial.trial(visit.instance, event, endpoint=own.id, tenant=visit.tenant, force=True)
    ticket = await asyncio.to_thread(_keep_result, visit, Tested(event.name, found))
    return visit.see("/endpoint/test", result=ticket)


@router.get("/endpoint/test")
def test_result(visit: Visiting, result: str) -> Response:
    tested = _read_result(visit, result, Tested)
    asked = {"name": tested.trial.endpoint, "event": tested.event}
    return visit.render("trial.html", trial=tested.trial, asked=asked, labels=visit.labels)


def _form(
    visit: Visit, own: tenants.TenantEndpoint | None, typed: Typed, error: UsageError | None = None
) -> Response:
    response = visit.render("portal/form.html", own=own, typed=typed, error=error, hidden=HIDDEN)
    response.status_code = 400 if error else 200
    return response


def _see_secret(visit: Visit, new: NewSecret) -> Response:
    return visit.see("/endpoint/secret", ticket=_keep_result(visit, new))


T = TypeVar("T", bound=msgspec.Struct)

_RESULTS_KEPT_FOR = 600.0  # seconds


def _keep_result(visit: Visit, result: msgspec.Struct) -> str:
    """Keep a new secret or a test's answer for the page that the form's redirect leads to.

    It goes in the outbox, encrypted, since that request may reach another process. Returns its ticket.
    """
    ticket, instance = secrets.token_hex(16), visit.instance
    sealed = instance.intake.cipher.seal(msgspec.json.encode(result)).hex()
    memo = {memos.key(type(result).__name__, ticket, visit.tenant): sealed}
    instance.database.write(lambda c: memos.remember(c, memo, instance.clock.now(), _RESULTS_KEPT_FOR))
    return ticket


def _read_result(visit: Visit, ticket: str, shape: type[T]) -> T:
    key, instance = memos.key(shape.__name__, ticket, visit.tenant), visit.instance
    found = instance.database.read(lambda connection: memos.recall(connection, [key], instance.clock.now()))
    if key not in found:
        raise Refusal(404, "what this page showed is no longer kept")
    return msgspec.json.decode(instance.intake.cipher.open(bytes.fromhex(found[key])), type=shape)


def _is_first_reading(visit: Visit, ticket: str) -> bool:
    """True for one caller only, however many ask at once."""
    memo = {memos.key("result was read", ticket, visit.tenant): ""}

    def claim(connection: Connection) -> bool:
        return bool(memos.claim(connection, memo, visit.instance.clock.now(), _RESULTS_KEPT_FOR))

    return visit.instance.database.write(claim)


MOST_CONFIRMED = 10_000  # their ids fit in a request's body


@router.get("/deliveries")
def list_deliveries(visit: Visiting, cursor: IdCursor | None = None) -> Response:
    chosen = _chosen(visit.request.query_params)
    found, older = log.page_for(visit.instance, _wanted(visit, chosen), views.PAGE, cursor)
    return visit.render(
        "deliveries.html", deliveries=found, older=older, filters=chosen, cursor=cursor, labels=visit.labels
    )


@router.get("/deliveries/{id}")
def show_delivery(visit: Visiting, id: str) -> Response:
    details = log.show(visit.instance, id, visit.tenant)
    own = visit.endpoints.get(details.delivery.endpoint)
    return visit.render("delivery.html", details=details, entry=own, labels=visit.labels)


@router.get("/confirm")
def confirm_replay(visit: Visiting) -> Response:
    """The form holds ids. The dashboard's sequence numbers would tell how much other tenants are sent."""
    chosen = _chosen(visit.request.query_params)
    matching = _to_replay(visit, _wanted(visit, chosen)).seqs
    ids = repairs.ids_of(visit.instance, matching[:MOST_CONFIRMED]).values()
    return visit.render(
        "confirm.html",
        action="replay",
        filters=chosen,
        count=len(ids),
        matching=len(matching),
        confirmed=" ".join(ids),
        labels=visit.labels,
    )


@router.post("/replay")
def replay(visit: Visiting, fields: OpenForm) -> Response:
    chosen = _chosen(fields)
    # A delivery does not change because it has since grown older than `since`.
    wanted = replace(_wanted(visit, chosen), since=None)
    if "id" in fields:
        id = log.full_id(visit.instance, fields["id"], visit.tenant)
        confirmed, wanted = {id}, replace(wanted, ids=(id,))
    else:
        confirmed = set(fields.get("confirmed", "").split())
    matching = _to_replay(visit, wanted)
    ids = repairs.ids_of(visit.instance, matching.seqs)
    seqs = [seq for seq in matching.seqs if ids.get(seq) in confirmed]
    queued = repairs.replay(visit.instance, replace(matching, seqs=seqs))
    late = log.first_delayed(visit.instance, queued, visit.tenant)
    left = len(confirmed) - len(queued)
    report = {"did": "replay", "count": len(queued), "left": left, "late": late and late.id}
    if "id" in fields:
        return visit.see(f"/deliveries/{id}", **report)
    return visit.see("/deliveries", **filters.without_state(chosen), **report)


def _chosen(fields: ImmutableMultiDict[str, str]) -> filters.Chosen:
    """The link says which tenant, whatever the request says."""
    return {key: values for key, values in filters.chosen(fields).items() if key != "tenant"}


def _wanted(visit: Visit, chosen: filters.Chosen) -> log.Filter:
    return filters.wanted(visit.instance, chosen | {"tenant": [visit.tenant]})


def _to_replay(visit: Visit, wanted: log.Filter) -> repairs.Selection:
    """It leaves out those of a disabled or deleted endpoint, which could not be sent."""
    enabled = [id for id, each in visit.endpoints.items() if each.enabled]
    names = tuple(id for id in enabled if wanted.endpoint is None or id in wanted.endpoint)
    if not names:
        return repairs.Selection([])
    return repairs.to_replay(visit.instance, replace(wanted, endpoint=names))
