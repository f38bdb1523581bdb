"""The dashboard's pages. They change nothing; `actions` has the buttons' routes."""

from typing import Any

from fastapi import APIRouter, Request, Response

from webhookd.agents.hermes.catalog import KNOWN_EVENTS, is_wildcard
from webhookd.config import Endpoint
from webhookd.errors import NotFoundError
from webhookd.event import check_tenant
from webhookd.filters import subscribes
from webhookd.instance import Instance
from webhookd.operations import agents, figures, log, status
from webhookd.operations.endpoints import find_endpoint
from webhookd.operations.trial import made_up_name
from webhookd.outbox.tenants import exist as tenants_exist
from webhookd.tenants import endpoints as tenants
from webhookd.web.api import page_of
from webhookd.web.dashboard import filters, views
from webhookd.web.dashboard.rendering import is_read_only, link, render, see
from webhookd.web.dashboard.views import LATEST, PAGE, Chart
from webhookd.web.inputs import IdCursor, NumberCursor, Served
from webhookd.web.refusals import Refusal

router = APIRouter()

_MOST_ENDPOINTS = 100


@router.get("/")
def overview(request: Request, instance: Served, name: str = "") -> Response:
    report, text = status.status(instance, list_tenants=True), name.strip().casefold()
    matching = [row for row in report.trouble_first() if text in f"{row.name} {row.url or ''}".casefold()]
    listed = matching[:_MOST_ENDPOINTS]
    day, days = figures.last_day(instance, [row.name for row in listed])
    return render(
        request,
        "overview.html",
        status=report,
        waiting_agents=agents.count_waiting(instance),
        listed=listed,
        unlisted=len(matching) - len(listed),
        day=Chart.of(day),
        days={name: Chart.of(hours) for name, hours in days.items()},
        latest=log.deliveries(instance, log.Filter(), LATEST),
        used=figures.events_stored(instance) > 0,
        events_url=f"{request.url.scheme}://{request.url.netloc}{link(request, '/v1/events')}",
    )


@router.get("/tenant")
def tenant(request: Request, instance: Served, id: str) -> Response:
    """Only tenants in trouble are listed, since there may be tens of thousands."""
    return render(request, "tenant.html", tenant=id, **views.tenant(instance, check_tenant(id)))


@router.get("/endpoint")
def endpoint(request: Request, instance: Served, name: str) -> Response:
    """The name is in the query, since it may be any text, `..` included."""
    values, entry = views.endpoint(instance, name), _entry(instance, name)
    return render(
        request,
        "endpoint.html",
        entry=entry,
        suggestions=_event_names(entry) if entry else [],
        disabled_reason=tenants.get(instance, name).disabled_reason if entry and entry.tenant else None,
        **values,
    )


@router.get("/deliveries")
def deliveries(request: Request, instance: Served, cursor: NumberCursor | IdCursor | None = None) -> Response:
    chosen = filters.chosen(request.query_params)
    wanted = filters.wanted(instance, chosen)
    by_id = log.Filter(id_prefix=wanted.id_prefix, tenant=wanted.tenant)
    if wanted.id_prefix and len(found := log.deliveries(instance, by_id, 2)) == 1:
        return see(request, f"/deliveries/{found[0].id}")
    page = page_of(instance, wanted, PAGE, cursor)
    return render(
        request,
        "deliveries.html",
        deliveries=page.deliveries,
        older=page.next_cursor,
        cursor=cursor,
        **_search(instance, chosen),
    )


@router.get("/deliveries/{id}")
def delivery(request: Request, instance: Served, id: str) -> Response:
    details = log.show(instance, id)
    return render(
        request, "delivery.html", details=details, entry=_entry(instance, details.delivery.endpoint)
    )


@router.get("/skipped")
def skipped(request: Request, instance: Served, cursor: NumberCursor | None = None) -> Response:
    chosen = filters.chosen(request.query_params)
    found = log.skipped(instance, filters.of_skipped(instance, chosen), PAGE + 1, before=cursor)
    older = found[PAGE - 1].cursor if len(found) > PAGE else None
    search = _search(instance, chosen)
    return render(request, "skipped.html", skips=found[:PAGE], cursor=cursor, older=older, **search)


@router.get("/confirm")
def confirm(request: Request, instance: Served, action: filters.Action) -> Response:
    """The step before a repair of many deliveries."""
    if is_read_only(request):
        raise Refusal(403, "your token can only read; log in with an admin's to change anything")
    chosen = filters.chosen(request.query_params)
    matching = filters.selection(instance, action, filters.wanted(instance, chosen)).seqs
    seqs = matching[: filters.MOST_CONFIRMED]
    return render(
        request,
        "confirm.html",
        action=action,
        filters=chosen,
        count=len(seqs),
        matching=len(matching),
        confirmed=filters.pack(seqs),
    )


def _entry(instance: Instance, name: str) -> Endpoint | None:
    """The config's endpoint or a tenant's, unless it has been removed."""
    try:
        return find_endpoint(instance, name)
    except NotFoundError:
        return None


def _search(instance: Instance, chosen: filters.Chosen) -> dict[str, Any]:
    """What a list's search form needs. It offers a tenant's endpoints only once that tenant is chosen."""
    if "tenant" in chosen:
        labels = {row.name: row.url or row.name for row in status.of_tenant(instance, chosen["tenant"][-1])}
    else:
        labels = {name: name for name in instance.config.endpoints}
    by_tenant = "tenant" in chosen or instance.database.read(tenants_exist)
    return {"filters": chosen, "labels": labels, "by_tenant": by_tenant}


def _event_names(entry: Endpoint) -> list[str]:
    """Names to offer for a test: those that the entry spells out, then known and made-up ones that fit."""
    if entry.tenant:
        return views.tenants_event_names(entry.events)
    known = ["on_session_end", *sorted(KNOWN_EVENTS)]
    candidates = [*(event for event in entry.events if not is_wildcard(event)), *known]
    candidates += [made_up_name(event) for event in entry.events if event != "*"]
    return [event for event in dict.fromkeys(candidates) if subscribes(entry, event)]
