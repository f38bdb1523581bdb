"""The portal's pages, made from the dashboard's templates.

A change ends in a redirect, so a reload repeats nothing.
"""

import asyncio
import re
import secrets
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from webhookd.config.model import EventType
from webhookd.errors import NotFoundError, UsageError, WebhookdError
from webhookd.filters import fits
from webhookd.operations import log, repairs, trial
from webhookd.operations.trial import Trial
from webhookd.outbox import Connection, memos
from webhookd.outbox.tenants import DISABLED_BY_HAND
from webhookd.tenants import endpoints as tenants
from webhookd.tenants import event_types
from webhookd.tenants.endpoints import TenantEndpoint
from webhookd.tenants.fields import HIDDEN
from webhookd.tenants.portal import form
from webhookd.tenants.portal.form import Typed
from webhookd.tenants.portal.visit import Visit
from webhookd.web.dashboard import filters, views
from webhookd.web.inputs import Fields
from webhookd.web.refusals import Refusal, as_refusal

# A page that waits for a receiver is a coroutine, so that under ASGI it holds no thread meanwhile.
Page = Callable[[Visit], Response | Coroutine[Any, Any, Response]]

ROUTES: dict[tuple[str, str], Page] = {}  # by method and path


def answer(method: str, visit: Visit) -> Response:
    try:
        result = _page_for(method, visit.path)(visit)
        return result if isinstance(result, Response) else asyncio.run(result)
    except WebhookdError as error:
        return visit.explain(as_refusal(error))


async def answer_async(method: str, visit: Visit) -> Response:
    try:
        result = await run_in_threadpool(_page_for(method, visit.path), visit)
        return result if isinstance(result, Response) else await result
    except WebhookdError as error:
        return visit.explain(as_refusal(error))


def _page_for(method: str, path: str) -> Page:
    route = re.sub(r"^/deliveries/[^/]+$", "/deliveries/{id}", path)
    if page := ROUTES.get(("GET" if method == "HEAD" else method, route)):
        return page
    if allowed := [method for method, path in ROUTES if path == route]:
        raise Refusal(405, "this address is for one of the portal's buttons", {"allow": ", ".join(allowed)})
    raise Refusal(404, "there is nothing at this address")


def _route(method: str, path: str) -> Callable[[Page], Page]:
    return lambda page: ROUTES.setdefault((method, path), page)


class NewSecret(msgspec.Struct):
    endpoint: str
    secret: str | None
    rotated: bool


class Tested(msgspec.Struct):
    event: str
    trial: Trial


@_route("GET", "/")
def list_endpoints(visit: Visit) -> Response:
    values = views.tenant(visit.instance, visit.tenant)
    return visit.render("portal/endpoints.html", labels=visit.labels, own=visit.endpoints, **values)


@_route("GET", "/endpoint")
def show_endpoint(visit: Visit) -> Response:
    own = visit.named_endpoint()
    return visit.render(
        "portal/endpoint.html",
        own=own,
        by_hand=own.disabled_reason == DISABLED_BY_HAND,
        labels=visit.labels,
        suggestions=_test_names(visit, own),
        doubts=event_types.doubts(visit.instance, visit.tenant, own.events),
        **views.endpoint(visit.instance, own.id, visit.tenant),
    )


@_route("GET", "/endpoint/add")
def add_form(visit: Visit) -> Response:
    return _form(visit, None, Typed(), Typed())


@_route("POST", "/endpoint/add")
def add(visit: Visit) -> Response:
    sent = form.as_sent(visit.fields)
    try:
        given = form.changes(Typed(), sent, Typed())
        created = tenants.create(visit.instance, visit.tenant, given, vet=partial(_refuse_twins, visit, sent))
    except UsageError as error:
        return _form(visit, None, Typed(), sent, error)
    return _see_secret(visit, NewSecret(created.id, created.secret, rotated=False))


@_route("GET", "/endpoint/edit")
def edit_form(visit: Visit) -> Response:
    own = visit.named_endpoint()
    now = form.filled_in(own, visit.offered)
    return _form(visit, own, now, now)


@_route("POST", "/endpoint/edit")
def edit(visit: Visit) -> Response:
    own, sent = visit.named_endpoint(), form.as_sent(visit.fields)
    now = form.filled_in(own, visit.offered)
    opened = form.as_opened(visit.fields) or now
    try:
        changes = form.changes(opened, sent, now)
        if "url" in changes and not form.is_same_url(sent.url, own.url):
            _refuse_twins(visit, sent, visit.endpoints.values())
        tenants.update(visit.instance, own.id, changes, visit.tenant)
    except UsageError as error:
        return _form(visit, own, opened, sent, error)
    return visit.see("/endpoint", name=own.id, did="save")


class Twins(UsageError):
    """Other endpoints have the same URL, which is seldom meant."""

    def __init__(self, ids: list[str]) -> None:
        self.ids = ids


def _refuse_twins(visit: Visit, sent: Typed, others: Iterable[TenantEndpoint]) -> None:
    """The answer names the twins that were asked about, so it counts once, however often it is sent."""
    ids = [each.id for each in others if form.is_same_url(each.url, sent.url)]
    if set(ids) - set(visit.fields.getlist("twins")):
        raise Twins(ids)


@_route("POST", "/endpoint/enable")
def enable(visit: Visit) -> Response:
    own = visit.named_endpoint()
    if "replay" not in visit.fields:
        tenants.update(visit.instance, own.id, {"enabled": True}, visit.tenant)
        return visit.see("/endpoint", name=own.id)
    queued = tenants.enable_and_replay(visit.instance, own.id, visit.tenant)
    return visit.see("/endpoint", name=own.id, did="replay" if queued else None, count=len(queued))


@_route("POST", "/endpoint/disable")
def disable(visit: Visit) -> Response:
    own = visit.named_endpoint()
    tenants.update(visit.instance, own.id, {"enabled": False}, visit.tenant)
    return visit.see("/endpoint", name=own.id)


@_route("GET", "/endpoint/rotate")
def confirm_rotate(visit: Visit) -> Response:
    own = visit.named_endpoint()
    return visit.render("portal/rotate.html", own=own)


@_route("POST", "/endpoint/rotate")
def rotate(visit: Visit) -> Response:
    own = visit.named_endpoint()
    fields = visit.fields
    rotated = tenants.rotate_secret(visit.instance, own.id, fields.get("overlap", "24h"), visit.tenant)
    return _see_secret(visit, NewSecret(own.id, rotated.secret, rotated=True))


@_route("GET", "/endpoint/secret")
def show_secret(visit: Visit) -> Response:
    ticket = visit.query.get("ticket", "")
    new = _read_result(visit, ticket, NewSecret)
    own = tenants.get(visit.instance, new.endpoint, visit.tenant)
    secret = new.secret if _is_first_reading(visit, ticket) else None
    doubts = [] if new.rotated else event_types.doubts(visit.instance, visit.tenant, own.events)
    return visit.render("portal/secret.html", own=own, secret=secret, doubts=doubts, rotated=new.rotated)


@_route("GET", "/endpoint/delete")
def confirm_delete(visit: Visit) -> Response:
    own = visit.named_endpoint()
    return visit.render("portal/delete.html", own=own)


@_route("POST", "/endpoint/delete")
def delete(visit: Visit) -> Response:
    own = visit.named_endpoint()
    tenants.delete(visit.instance, own.id, visit.tenant)
    return visit.see("/", did="delete")


@_route("POST", "/endpoint/test")
async def test(visit: Visit) -> Response:
    own = await asyncio.to_thread(visit.named_endpoint)
    name = visit.fields.get("event", "").strip() or (await asyncio.to_thread(_test_names, visit, own))[0]
    event = trial.made_up_for_tenant(name)
    (found,) = await trial.trial(visit.instance, event, endpoint=own.id, tenant=visit.tenant, force=True)
    ticket = await asyncio.to_thread(_keep_result, visit, Tested(event.name, found))
    return visit.see("/endpoint/test", result=ticket)


@_route("GET", "/endpoint/test")
def test_result(visit: Visit) -> Response:
    tested = _read_result(visit, visit.query.get("result", ""), Tested)
    asked = {"name": tested.trial.endpoint, "event": tested.event}
    enabled = all(each.enabled for id, each in visit.endpoints.items() if id == tested.trial.endpoint)
    return visit.render("trial.html", trial=tested.trial, asked=asked, enabled=enabled, labels=visit.labels)


def _form(
    visit: Visit, own: TenantEndpoint | None, opened: Typed, typed: Typed, error: UsageError | None = None
) -> Response:
    # An endpoint's own names keep their boxes, also once they are no longer offered.
    boxes = dict(visit.offered)
    boxes |= {name: EventType() for name in opened.ticked + typed.ticked if name not in boxes}
    return visit.render(
        "portal/form.html",
        400 if error else 200,
        own=own,
        opened=opened.encoded() if own else None,
        typed=typed,
        boxes=boxes,
        example=lambda declared: msgspec.json.encode(declared.example).decode(),
        error=error,
        twins=error.ids if isinstance(error, Twins) else [],
        hidden=HIDDEN,
    )


def _test_names(visit: Visit, own: TenantEndpoint) -> list[str]:
    """The events that the endpoint takes: real ones first, since their examples make the better test."""
    real = [name for name in visit.offered if any(fits(pattern, name) for pattern in own.events)]
    unknown = [each for each in own.events if not any(fits(each, name) for name in real)]
    return real + views.tenants_event_names(unknown)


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


@_route("GET", "/deliveries")
def list_deliveries(visit: Visit) -> Response:
    chosen, cursor = _chosen(visit.query), visit.query.get("cursor")
    try:
        found, older = log.page_for(visit.instance, _wanted(visit, chosen), views.PAGE, cursor)
    except NotFoundError:
        raise UsageError("this address names no page of this list; start again from the first") from None
    return visit.render(
        "deliveries.html", deliveries=found, older=older, filters=chosen, cursor=cursor, labels=visit.labels
    )


@_route("GET", "/deliveries/{id}")
def show_delivery(visit: Visit) -> Response:
    details = log.show(visit.instance, visit.path.rpartition("/")[2], visit.tenant)
    own = visit.endpoints.get(details.delivery.endpoint)
    return visit.render("delivery.html", details=details, entry=own, labels=visit.labels)


@_route("GET", "/confirm")
def confirm_replay(visit: Visit) -> Response:
    """The form holds ids. The dashboard's sequence numbers would tell how much other tenants are sent."""
    chosen = _chosen(visit.query)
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


@_route("POST", "/replay")
def replay(visit: Visit) -> Response:
    fields = visit.fields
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


def _chosen(fields: Fields) -> filters.Chosen:
    """The visit says which tenant, whatever the fields say."""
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
