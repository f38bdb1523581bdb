"""The routes for one tenant. An application calls them for its customer, and may pass any answer on."""

from collections.abc import Collection
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import Field

from webhookd.config.model import TENANT_FIELDS
from webhookd.config.urls import show_url
from webhookd.operations import log, trial
from webhookd.tenants import endpoints as tenants
from webhookd.tenants.endpoints import TenantEndpoint
from webhookd.tenants.links import portal_link
from webhookd.web import api, paths
from webhookd.web.api import as_json
from webhookd.web.inputs import IdCursor, Served, TenantFilters, json_body
from webhookd.web.spec import described

router = APIRouter(prefix=paths.TENANTS + "{tenant}", generate_unique_id_function=lambda route: route.name)


async def _tenant(tenant: Annotated[str, Path(description="Any id of up to 200 characters.")]) -> str:
    return paths.tenant_in(tenant)


Tenant = Annotated[str, Depends(_tenant)]
Fields = Annotated[dict[str, Any], json_body(dict[str, Any])]


def _described_fields(name: str, *, required: Collection[str] = (), without: Collection[str] = ()) -> type:
    """For the OpenAPI document only. The operations check the fields, and word the errors."""
    kinds: dict[str, Any] = {
        key: Annotated[kind.type, msgspec.Meta(description=f"{about}: {kind.must_be}.")]
        for key, (kind, about) in TENANT_FIELDS.items()
    }
    fields = [
        (key, kind) if key in required else (key, kind | None, None)
        for key, kind in kinds.items()
        if key not in without
    ]
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)


_NEW_ENDPOINT = _described_fields("NewEndpoint", required=["url"])
_CHANGES = _described_fields("EndpointChanges", without=["secret"])


class TenantEndpoints(msgspec.Struct):
    endpoints: list[TenantEndpoint]


class Deleted(msgspec.Struct):
    """`cancelled` counts the deliveries that were pending."""

    cancelled: int


class Rotation(msgspec.Struct, forbid_unknown_fields=True):
    overlap: str | float = "24h"


class TenantTest(msgspec.Struct, forbid_unknown_fields=True):
    event: Annotated[
        str, msgspec.Meta(max_length=200, pattern=r"^[^\x00-\x20\x7f-\xa0][^\x00-\x1f\x7f-\x9f]*$")
    ] = "test"
    data: dict[str, Any] | None = None
    dry_run: bool = False


class TenantSearch(api.SearchKeys):
    cursor: IdCursor | None = Field(None, description="A `next_cursor`.")


class TenantReplay(TenantFilters, kw_only=True):
    to: str | None = None
    new_id: bool = False


class NewLink(msgspec.Struct, forbid_unknown_fields=True):
    expires_in: str | float = "1h"


class Link(msgspec.Struct):
    url: str


@router.post("/endpoints", **described(TenantEndpoint, _NEW_ENDPOINT, required=True, code=201))
def create_tenant_endpoint(instance: Served, tenant: Tenant, fields: Fields) -> Response:
    """The answer holds the signing secret, which cannot be read again."""
    return as_json(tenants.create(instance, tenant, fields), 201)


@router.get("/endpoints", **described(TenantEndpoints))
def list_tenant_endpoints(request: Request, instance: Served, tenant: Tenant) -> Response:
    """The oldest first, without their secrets."""
    return as_json(TenantEndpoints([_for_reader(request, each) for each in tenants.list_(instance, tenant)]))


@router.get("/endpoints/{id}", **described(TenantEndpoint))
def get_tenant_endpoint(request: Request, instance: Served, tenant: Tenant, id: str) -> Response:
    """Without its secret."""
    return as_json(_for_reader(request, tenants.get(instance, id, tenant)))


@router.patch("/endpoints/{id}", **described(TenantEndpoint, _CHANGES))
def update_tenant_endpoint(instance: Served, tenant: Tenant, id: str, changes: Fields) -> Response:
    """Fields that are left out stay as they are."""
    return as_json(tenants.update(instance, id, changes, tenant))


@router.delete("/endpoints/{id}", **described(Deleted))
def delete_tenant_endpoint(instance: Served, tenant: Tenant, id: str) -> Response:
    """Its backlog is cancelled, and its log stays."""
    return as_json(Deleted(tenants.delete(instance, id, tenant)))


@router.post("/endpoints/{id}/rotate-secret", **described(TenantEndpoint, Rotation))
def rotate_tenant_secret(
    instance: Served, tenant: Tenant, id: str, how: Annotated[Rotation, json_body(Rotation)]
) -> Response:
    """The answer holds the new secret. The old one signs too, for `overlap`."""
    return as_json(tenants.rotate_secret(instance, id, how.overlap, tenant))


@router.post("/endpoints/{id}/test", **described(trial.Trial, TenantTest))
async def test_tenant_endpoint(
    instance: Served, tenant: Tenant, id: str, test: Annotated[TenantTest, json_body(TenantTest)]
) -> Response:
    """Send a made-up event now, whatever its `events` are. Nothing is stored."""
    event = trial.made_up_for_tenant(test.event, extra=test.data)
    (result,) = await trial.trial(
        instance, event, endpoint=id, tenant=tenant, dry_run=test.dry_run, force=True
    )
    return as_json(result)


@router.get("/deliveries", **described(api.Page))
def list_tenant_deliveries(
    instance: Served, tenant: Tenant, search: Annotated[TenantSearch, Query()]
) -> Response:
    """Search its log, newest first.

    The cursor is a delivery's id, and each delivery's own `cursor` is 0, because the gaps between numbers
    would show how many events other tenants have.
    """
    wanted = search.filters(TenantFilters).resolve(instance, tenant)
    return as_json(api.page_of(instance, wanted, search.limit, search.cursor))


@router.get("/deliveries/{id}", **described(log.Details))
def get_tenant_delivery(instance: Served, tenant: Tenant, id: str) -> Response:
    """One delivery, with its attempts, its payload and its request."""
    return as_json(log.show(instance, id, tenant=tenant))


@router.post("/deliveries/{id}/replay", **described(api.Replayed, api.Replay))
def replay_tenant_delivery(
    instance: Served, tenant: Tenant, id: str, how: Annotated[api.Replay, json_body(api.Replay)]
) -> Response:
    """Send it again; or, if it is pending, now."""
    return replay_tenant_deliveries(instance, tenant, TenantReplay(ids=(id,), to=how.to, new_id=how.new_id))


@router.post("/replay", **described(api.Replayed, TenantReplay, required=True))
def replay_tenant_deliveries(
    instance: Served, tenant: Tenant, asked: Annotated[TenantReplay, json_body(TenantReplay)]
) -> Response:
    """As `/v1/replay`, within the tenant."""
    return api.replayed(instance, asked.narrowed(instance, tenant), asked.to, asked.new_id)


@router.post("/portal-links", **described(Link, NewLink, code=201))
def create_portal_link(
    instance: Served, tenant: Tenant, how: Annotated[NewLink, json_body(NewLink)]
) -> Response:
    """Whoever has the link can manage this tenant's endpoints and read its log, until it expires."""
    return as_json(Link(portal_link(instance, tenant, how.expires_in)), 201)


@router.delete("", **described(tenants.Erased))
def erase_tenant(instance: Served, tenant: Tenant) -> Response:
    """Delete its endpoints, events, log and portal links."""
    return as_json(tenants.erase(instance, tenant))


def _for_reader(request: Request, endpoint: TenantEndpoint) -> TenantEndpoint:
    """A URL may be a credential, and a `read` token sees none."""
    read_only = getattr(request.state, "read_only", False)
    return msgspec.structs.replace(endpoint, url=show_url(endpoint.url)) if read_only else endpoint
