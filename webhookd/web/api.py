"""The REST API. A route that is not `async` runs in a thread, so a query never holds up the worker."""

from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from webhookd.errors import FieldError, NotFoundError
from webhookd.event import check_tenant
from webhookd.instance import Instance
from webhookd.operations import agents, log, repairs, status, trial
from webhookd.operations.endpoints import find_endpoint
from webhookd.web.inputs import Filters, IdCursor, NumberCursor, Served, convert, json_body, pause_length
from webhookd.web.spec import described

T = TypeVar("T")

router = APIRouter(prefix="/v1", generate_unique_id_function=lambda route: route.name)


class Endpoints(msgspec.Struct):
    endpoints: list[status.EndpointStatus]


class SearchKeys(BaseModel, extra="forbid"):
    endpoint: list[str] = []
    state: list[log.State] = []
    event: list[str] = []
    session: list[str] = []
    event_id: list[str] = Field([], description="The sender's own id for the event.")
    since: str | None = Field(None, description="A duration such as 2h, or an ISO 8601 time.")
    limit: int = Field(50, ge=1, le=1000)

    def filters(self, shape: type[T]) -> T:
        return convert(self.model_dump(exclude={"limit", "cursor"}, exclude_defaults=True), shape)


class Search(SearchKeys):
    tenant: str | None = None
    cursor: NumberCursor | IdCursor | None = Field(None, description="A `next_cursor`.")


class Page(msgspec.Struct):
    deliveries: list[log.Delivery]
    next_cursor: int | str | None


class Test(msgspec.Struct, forbid_unknown_fields=True):
    """`tool` is the event's `tool_name`, and `data` has keys for its `extra`. A dry run sends nothing."""

    event: str
    tool: str | None = None
    data: dict[str, Any] | None = None
    dry_run: bool = False


class Pause(msgspec.Struct, forbid_unknown_fields=True):
    """Without `for`, a duration such as 2h, the pause lasts until a resume."""

    length: str | None = msgspec.field(default=None, name="for")


class Replay(msgspec.Struct, forbid_unknown_fields=True):
    to: str | None = None
    new_id: bool = False


class ReplayMany(Filters, kw_only=True):
    to: str | None = None
    new_id: bool = False


class Replayed(msgspec.Struct, omit_defaults=True):
    """`ids` are those under which they will go. `refused` counts those that the endpoint would not take."""

    replayed: int
    ids: list[str]
    refused: int = 0


class Dismissed(msgspec.Struct):
    dismissed: int


def as_json(value: Any, code: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(value), code, headers, "application/json")


@router.get("/status", **described(status.Status))
def get_status(instance: Served) -> Response:
    """What `webhookd status` shows. The answer is a 200 whether or not all is well."""
    return as_json(status.status(instance, list_tenants=True))


@router.get("/agents", **described(agents.Agents))
def get_agents(instance: Served, days: int = agents.USUAL_DAYS) -> Response:
    """What `webhookd agents` shows: the open turns, and the spend of the last `days` (1 to 366), by UTC."""
    return as_json(agents.agents(instance, days))


@router.get("/endpoints", **described(Endpoints))
def list_endpoints(instance: Served, tenant: str | None = None) -> Response:
    """Those in the config, and those that have left it in trouble; or those of a tenant."""
    if tenant is not None:
        return as_json(Endpoints(status.of_tenant(instance, check_tenant(tenant))))
    return as_json(Endpoints(status.status(instance).endpoints))


@router.post("/endpoints/{name:path}/test", **described(trial.Trial, Test, required=True))
async def test_endpoint(instance: Served, name: str, test: Annotated[Test, json_body(Test)]) -> Response:
    """Send a made-up event now, and return the request and the answer. Nothing is stored."""
    event = trial.made_up(test.event, tool=test.tool, extra=test.data)
    (result,) = await trial.trial(instance, event, endpoint=name, dry_run=test.dry_run)
    return as_json(result)


@router.post("/endpoints/{name:path}/pause", **described(status.EndpointStatus, Pause))
def pause_endpoint(instance: Served, name: str, how: Annotated[Pause, json_body(Pause)]) -> Response:
    """Hold its deliveries. It goes on collecting."""
    repairs.pause(instance, name, pause_length(how.length))
    return as_json(status.of_endpoint(instance, name)[0])


@router.post("/endpoints/{name:path}/resume", **described(status.EndpointStatus))
def resume_endpoint(instance: Served, name: str) -> Response:
    """Release it, and make its backlog due at once."""
    find_endpoint(instance, name)
    repairs.resume(instance, name)
    return as_json(status.of_endpoint(instance, name)[0])


@router.get("/deliveries", **described(Page))
def list_deliveries(instance: Served, search: Annotated[Search, Query()]) -> Response:
    """Search the log, newest first.

    A filter other than `since` and `tenant` may be given up to 20 times, and matches any of its values. A `*`
    in `event` matches any text. Deliveries that arrive meanwhile do not shift the pages, and `next_cursor` is
    null on the last.
    """
    return as_json(page_of(instance, search.filters(Filters).resolve(instance), search.limit, search.cursor))


@router.get("/deliveries/{id}", **described(log.Details))
def get_delivery(instance: Served, id: str) -> Response:
    """One delivery, with its attempts, its payload and its request.

    Four or more digits of its id will do.
    """
    return as_json(log.show(instance, id))


@router.post("/deliveries/{id}/replay", **described(Replayed, Replay))
def replay_delivery(instance: Served, id: str, how: Annotated[Replay, json_body(Replay)]) -> Response:
    """Send it again; or, if it is pending, now."""
    return replay_many(instance, ReplayMany(ids=(id,), to=how.to, new_id=how.new_id))


@router.post("/deliveries/{id}/cancel", **described(repairs.Cancelled))
def cancel_delivery(instance: Served, id: str) -> Response:
    """Cancel it if it is pending."""
    return cancel_many(instance, Filters(ids=(id,)))


@router.post("/replay", **described(Replayed, ReplayMany, required=True))
def replay_many(instance: Served, asked: Annotated[ReplayMany, json_body(ReplayMany)]) -> Response:
    """Replay what matches. With no `ids` or `state`: what failed or expired; or, with `to`, the backlog.

    By default, what was dismissed is left out. `to` names another endpoint to send to. `new_id` sends a copy,
    which a receiver will not drop as a duplicate. If the endpoint's filters refuse all, that is a 400.
    """
    return replayed(instance, asked.narrowed(instance), asked.to, asked.new_id)


@router.post("/cancel", **described(repairs.Cancelled, Filters, required=True))
def cancel_many(instance: Served, asked: Annotated[Filters, json_body(Filters)]) -> Response:
    """Cancel the pending deliveries that match.

    One whose attempt has begun counts as `being_sent`, and is cancelled unless that attempt succeeds.
    """
    selection = repairs.to_cancel(instance, asked.narrowed(instance))
    return as_json(repairs.cancel(instance, selection))


@router.post("/dismiss", **described(Dismissed, Filters, required=True))
def dismiss_many(instance: Served, asked: Annotated[Filters, json_body(Filters)]) -> Response:
    """Stop counting the failed or expired deliveries that match against health."""
    selection = repairs.to_dismiss(instance, asked.narrowed(instance))
    return as_json(Dismissed(repairs.dismiss(instance, selection)))


def replayed(instance: Instance, wanted: log.Filter, to: str | None, new_id: bool) -> Response:
    selection = repairs.to_replay(instance, wanted, to=to)
    ids = repairs.replay(instance, selection, to=to, new_id=new_id)
    return as_json(Replayed(len(ids), ids, selection.refused))


def page_of(instance: Instance, wanted: log.Filter, limit: int, cursor: int | str | None) -> Page:
    try:
        found = log.deliveries(instance, wanted, limit + 1, before=cursor)
    except NotFoundError:
        raise FieldError("cursor", "cursor names no delivery; start again from the first page") from None
    if len(found) <= limit:
        return Page(found, None)
    last = found[limit - 1]
    return Page(found[:limit], last.id if wanted.tenant else last.cursor)
