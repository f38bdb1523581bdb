"""The options that pick deliveries, which the log and the repairs share."""

import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.cli.output import warn
from webhookd.config.units import parse_duration
from webhookd.errors import NotFoundError, UsageError

if TYPE_CHECKING:
    from webhookd.instance import Instance
    from webhookd.operations.log import Filter

IdsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="ID", help="Delivery ids, or their first digits.")
]
EndpointOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only those for this endpoint.")]
StateOption = Annotated[
    str | None,
    typer.Option("--state", metavar="STATE", help="Only pending, delivered, failed, expired or cancelled."),
]
EventOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only those of this event.")]
SessionOption = Annotated[str | None, typer.Option(metavar="ID", help="Only those of this session.")]
SinceOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only those accepted since, as in 2h or 2026-01-31T09:00.")
]


def make_filter(
    ids: list[str] | None,
    endpoint: str | None,
    state: str | None,
    event: str | None,
    session: str | None,
    since: str | None,
) -> "Filter":
    from webhookd.operations.log import STATES, Filter

    chosen = next((known for known in STATES if known == (state or "").lower()), None)
    if state is not None and chosen is None:
        hint = "; a held delivery is a pending one" if state == "held" else ""
        raise UsageError(f"--state must be {', '.join(STATES[:-1])} or {STATES[-1]}{hint}")
    start = None if since is None else _moment(since)
    return Filter(
        ids=tuple(ids or ()), endpoint=endpoint, state=chosen, event=event, session=session, since=start
    )


def warn_if_unknown(instance: "Instance", endpoint: str | None) -> None:
    """For an empty result. It is no error, since the log outlives an endpoint's entry."""
    from webhookd.operations.repairs import find_endpoint

    try:
        if endpoint is not None:
            find_endpoint(instance, endpoint)
    except NotFoundError as error:
        warn(str(error))


def _moment(text: str) -> float:
    try:
        if "-" in text:
            return datetime.fromisoformat(text).timestamp()  # local unless it names a zone, as the tables are
        return time.time() - parse_duration(text)
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            "--since must be a duration such as 2h, or a time such as 2026-01-31T09:00"
        ) from None
