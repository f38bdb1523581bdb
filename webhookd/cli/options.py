"""The options that commands share, those that pick deliveries among them, and what they open."""

import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from webhookd.cli import application
from webhookd.cli.output import warn
from webhookd.config.locate import find_config
from webhookd.config.model import Config, Problem
from webhookd.config.units import parse_duration
from webhookd.errors import EventError, NotFoundError, UsageError

if TYPE_CHECKING:
    from webhookd.instance import Instance
    from webhookd.operations.log import Filter


def _tenant(given: str | None) -> str | None:
    from webhookd.event import check_tenant

    return None if given is None else check_tenant(given)


ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="PATH", help="The config; or --app MODULE:ATTRIBUTE for an Outbox."),
]
ProfileOption = Annotated[
    str | None, typer.Option("--profile", metavar="NAME", help="Use this Hermes profile's config.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TenantOption = Annotated[
    str | None,
    typer.Option("--tenant", metavar="ID", callback=_tenant, help="One of your application's tenants."),
]
TimeoutOption = Annotated[str, typer.Option(metavar="DURATION", help="The longest to wait for delivery.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


@contextmanager
def open_instance(config: Path | None, profile: str | None) -> Iterator["Instance"]:
    if own := application.instance():
        yield own
        return
    path = find_config(config, profile)
    from webhookd.instance import Instance  # SQLAlchemy is slow to import, and not every command needs it

    with Instance.open(path) as instance:
        instance.checks.append(HermesProblems())
        yield instance


def chosen_config(config: Path | None, profile: str | None) -> Config:
    """For a command that needs no outbox."""
    from webhookd.config import load_config
    from webhookd.config.checks import refine

    own = application.instance()
    return own.config if own else load_config(find_config(config, profile), refine)


def duration(option: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{option} {error}") from None


def json_object(option: str, text: str | None) -> dict[str, Any]:
    from webhookd import jsontext

    try:
        value = {} if text is None else jsontext.loads(text)
    except (ValueError, EventError) as error:
        raise EventError(f"{option} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise EventError(f"{option} must be a JSON object, such as '{{\"key\": 1}}'")
    return value


def open_input(path: Path) -> AbstractContextManager[BinaryIO]:
    if str(path) == "-":
        return nullcontext(sys.stdin.buffer)
    try:
        return path.open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def confirm(question: str, yes: bool) -> None:
    """Return only if the user agrees. With nobody to ask, that takes `--yes`."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError(f"{question} Nothing was changed; add --yes to go ahead.")
    typer.confirm(question, abort=True, err=True)


_RECHECK_AFTER = 30.0  # seconds. The checks parse Hermes's config, and a dashboard asks every two seconds.


class HermesProblems:
    """Hermes's side of an instance's health. It is added from here, since `health` may not import Hermes."""

    def __init__(self) -> None:
        self._last: tuple[Config, float, list[Problem]] | None = None

    def __call__(self, config: Config) -> list[Problem]:
        from webhookd.agents.hermes.checks import check_hermes

        last = self._last
        if last is None or last[0] is not config or time.monotonic() > last[1]:
            found = [Problem(each.level, each.message) for each in check_hermes(config) if each.level != "ok"]
            last = self._last = config, time.monotonic() + _RECHECK_AFTER, found
        return last[2]


Command = Callable[..., None]


def with_filter(*, by_id: bool) -> Callable[[Command], Command]:
    """Give a command the options of `_filter`. Its first parameter gets the Filter that they make."""
    shared = [each for each in inspect.signature(_filter).parameters.values() if by_id or each.name != "ids"]

    def decorate(command: Command) -> Command:
        @wraps(command, assigned=("__name__", "__doc__"))
        def run(**given: Any) -> None:
            command(_filter(**{each.name: given.pop(each.name) for each in shared}), **given)

        _, *own = inspect.signature(command).parameters.values()
        run.__signature__ = inspect.Signature([*shared, *own])  # type: ignore[attr-defined]
        return run

    return decorate


def warn_if_unknown(instance: "Instance", wanted: "Filter") -> None:
    """For an empty result. It is no error, since the log outlives an endpoint's entry."""
    from webhookd.operations.endpoints import endpoints_of, find_endpoint

    if wanted.tenant is not None and not endpoints_of(instance, wanted.tenant):
        warn(f'tenant "{wanted.tenant}" has no endpoints')
    for name in wanted.endpoint or ():
        try:
            find_endpoint(instance, name, wanted.tenant)
        except NotFoundError as error:
            warn(str(error))


def _only(metavar: str, which: str) -> Any:
    return typer.Option(metavar=metavar, help=f"Only those {which}.")


def _filter(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Delivery ids, or their first digits.")
    ] = None,
    endpoint: Annotated[list[str] | None, _only("NAME", "for this endpoint")] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(
            "--state", metavar="STATE", help="Only pending, delivered, failed, expired or cancelled."
        ),
    ] = None,
    event: Annotated[list[str] | None, _only("NAME", "of this event")] = None,
    session: Annotated[list[str] | None, _only("ID", "of this session")] = None,
    event_id: Annotated[
        list[str] | None, _only("ID", "of the event that its sender gave this event_id")
    ] = None,
    since: Annotated[str | None, _only("WHEN", "accepted since, as in 2h or 2026-01-31T09:00")] = None,
    tenant: TenantOption = None,
) -> "Filter":
    """An option that is given twice matches either value."""
    from webhookd.operations.log import STATES, Filter

    states = {each.lower() for each in state or ()}
    if not states <= set(STATES):
        hint = "; a held delivery is a pending one" if "held" in states else ""
        raise UsageError(f"--state must be {', '.join(STATES[:-1])} or {STATES[-1]}{hint}")
    return Filter(
        ids=tuple(ids or ()),
        tenant=tenant,
        endpoint=tuple(endpoint or ()) or None,
        state=tuple(known for known in STATES if known in states) or None,
        event=tuple(event or ()) or None,
        session=tuple(session or ()) or None,
        event_id=tuple(event_id or ()) or None,
        since=None if since is None else _moment(since),
    )


def _moment(text: str) -> float:
    try:
        if "-" in text:
            return datetime.fromisoformat(text).timestamp()  # local unless it names a zone, as the tables are
        return time.time() - parse_duration(text)
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            "--since must be a duration such as 2h, or a time such as 2026-01-31T09:00"
        ) from None
