"""The options that commands share, and what they open."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from webhookd.config.locate import find_config
from webhookd.config.units import parse_duration
from webhookd.errors import EventError, UsageError

if TYPE_CHECKING:
    from webhookd.instance import Instance


def _tenant(given: str | None) -> str | None:
    from webhookd.event import check_tenant

    return None if given is None else check_tenant(given)


ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="PATH", help="The config to use.")]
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
    path = find_config(config, profile)
    from webhookd.cli.hermes_health import HermesProblems
    from webhookd.instance import Instance  # SQLAlchemy is slow to import, and not every command needs it

    with Instance.open(path) as instance:
        instance.checks.append(HermesProblems())
        yield instance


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
