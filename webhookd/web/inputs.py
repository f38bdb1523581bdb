"""What routes take from a request."""

from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from fastapi import Depends, Request
from pydantic import Field
from starlette.datastructures import ImmutableMultiDict

from webhookd import jsontext
from webhookd.clock import parse_iso
from webhookd.config.units import parse_duration
from webhookd.errors import UsageError
from webhookd.event import check_tenant
from webhookd.instance import Instance
from webhookd.operations.log import Filter, State
from webhookd.web.access import is_same
from webhookd.web.refusals import Refusal

T = TypeVar("T")

Fields = ImmutableMultiDict[str, str]
_MOST_VALUES = 20  # of one filter; each combination of them is a query
_Several = Annotated[tuple[T, ...], msgspec.Meta(min_length=1, max_length=_MOST_VALUES)]

LAST_CURSOR = 2**53  # what every JSON reader can hold
NumberCursor = Annotated[int, Field(ge=0, le=LAST_CURSOR)]
# A tenant's pages follow a delivery's id, since the gaps between numbers would count other tenants' events.
IdCursor = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class TenantFilters(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Which deliveries. Every key that is given must match, and a list matches any of its values."""

    ids: Annotated[tuple[str, ...], msgspec.Meta(max_length=1000)] | None = None
    endpoint: str | _Several[str] | None = None
    state: State | _Several[State] | None = None
    event: str | _Several[str] | None = None
    session: str | _Several[str] | None = None
    event_id: str | _Several[str] | None = None
    since: str | None = None

    def resolve(self, instance: Instance, tenant: str | None) -> Filter:
        if self.ids == ():
            raise UsageError("ids is empty; leave it out to choose by the other keys alone")
        return Filter(
            ids=self.ids or (),
            endpoint=self.endpoint,
            state=self.state,
            event=self.event,
            session=self.session,
            event_id=self.event_id,
            since=None if self.since is None else _since(self.since, instance.clock.now()),
            tenant=tenant,
        )

    def narrowed(self, instance: Instance, tenant: str | None = None) -> Filter:
        """For a repair, where a body that got lost must not mean everything."""
        if (wanted := self.resolve(instance, tenant)) == Filter(tenant=tenant):
            raise UsageError(
                "say which deliveries: give ids, endpoint, state, event, session, event_id or since"
            )
        return wanted


class Filters(TenantFilters, kw_only=True):
    """Which deliveries. Every key that is given must match, and a list matches any of its values."""

    tenant: str | msgspec.UnsetType = msgspec.UNSET  # A null is refused: it must not come to mean everyone.

    def resolve(self, instance: Instance, tenant: str | None = None) -> Filter:
        named = tenant if self.tenant is msgspec.UNSET else check_tenant(self.tenant)
        return super().resolve(instance, named)


def convert(value: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise UsageError(str(error)) from None


def pause_length(text: str | None) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise UsageError(f"`for` {error}") from None


def json_body(shape: type) -> Any:
    """A dependency that reads the body as JSON whatever its content type, since curl's default is wrong."""

    async def read(request: Request) -> Any:
        try:
            value = jsontext.loads(await request.body() or b"{}")
        except ValueError as error:
            raise UsageError(f"the body is not valid JSON: {error}") from None
        if isinstance(value, dict):
            jsontext.check_depth(value)
        return convert(value, shape)

    return Depends(read)


async def _instance(request: Request) -> Instance:
    instance: Instance = request.app.state.instance
    return instance


async def _fields(request: Request) -> Fields:
    return ImmutableMultiDict(parse_qsl((await request.body()).decode(errors="replace")))


async def _own_fields(request: Request) -> Fields:
    """The fields of a form that one of our pages sent. A request with no session came with no cookie."""
    fields, expected = await _fields(request), getattr(request.state, "form_token", None)
    if expected and not is_same(fields.get("form_token", ""), expected):
        raise Refusal(403, "this form is not from your current session; reload its page and try again")
    return fields


def _since(text: str, now: float) -> float:
    try:
        return now - parse_duration(text)
    except ValueError:
        try:
            return parse_iso(text)
        except (ValueError, OverflowError):
            raise UsageError("since must be a duration such as 2h, or an ISO 8601 time") from None


Served = Annotated[Instance, Depends(_instance)]
OpenForm = Annotated[Fields, Depends(_fields)]
Form = Annotated[Fields, Depends(_own_fields)]
