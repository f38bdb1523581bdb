"""`webhookd test`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from webhookd.cli import options, views
from webhookd.cli.options import ConfigOption, JsonOption, ProfileOption, TenantOption
from webhookd.cli.output import print_json, quote, say, styled, warn

if TYPE_CHECKING:
    from webhookd.operations.trial import Trial


def test(
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The event's name.")],
    endpoint: Annotated[str | None, typer.Option(metavar="NAME", help="Try only this endpoint.")] = None,
    tenant: TenantOption = None,
    for_tool: Annotated[str | None, typer.Option(metavar="TOOL", help="The event's tool_name.")] = None,
    data: Annotated[str | None, typer.Option(metavar="JSON", help="Keys to set in its `extra`.")] = None,
    payload_file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A whole event, or keys to set in the made-up one.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the requests and send nothing.")] = False,
    json: JsonOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Send a made-up event, and show each request and its answer, or the rule that skips it.

    Nothing is stored or retried. Exits 1 if a request fails, or if nothing was sent.
    """
    from webhookd.cli.loop import run_loop
    from webhookd.event.catalog import misspelling_of
    from webhookd.operations.trial import made_up, trial

    payload = _read_payload(payload_file) if payload_file else None
    made = made_up(event, tool=for_tool, extra=options.json_object("--data", data), payload=payload)
    with options.open_instance(config, profile) as instance:
        trials = run_loop(trial(instance, made, endpoint=endpoint, tenant=tenant, dry_run=dry_run))
    if json:
        print_json(trials)
    else:
        for each in sorted(trials, key=lambda each: each.skipped is None):
            _print(each)
    unwanted = all(each.skipped for each in trials)
    if unwanted:
        meant = misspelling_of(made.name)
        warn(f"no endpoint takes this {made.name}" + (f'; did you mean "{meant}"?' if meant else ""))
    failed = any(each.problem or (each.attempt and each.attempt.result != "delivered") for each in trials)
    raise typer.Exit(1 if failed or (unwanted and not dry_run) else 0)


def _read_payload(path: Path) -> dict[str, Any]:
    from webhookd.eventfiles import read_object

    with options.open_input(path) as stream:
        return read_object(stream, label=str(path))


def _print(trial: "Trial") -> None:
    name = (trial.endpoint, "bold")
    if trial.skipped:
        say(name, ": ", styled("skipped"), f": {trial.skipped}")
    elif trial.problem:
        say(name, ": ", styled("error"), f": {trial.problem}")
    elif trial.request:
        say(name, ": the request" if trial.attempt else ": the request, not sent")
        views.print_request(trial.request)
        say()
        if trial.redacted:
            say(name, f": masked in the event: {views.masked(trial.redacted)}")
    if attempt := trial.attempt:
        say(name, ": ", views.verdict(attempt), f" ({views.took(attempt)})")
        if attempt.response:
            quote(attempt.response)
