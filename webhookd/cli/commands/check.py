"""Checking a set-up: `list`, `status`, `doctor`, `test` and `events`."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from webhookd.agents.hermes import catalog
from webhookd.agents.hermes.catalog import GROUPS
from webhookd.agents.hermes.examples import example
from webhookd.cli import application, views
from webhookd.cli.options import (
    ConfigOption,
    JsonOption,
    ProfileOption,
    TenantOption,
    chosen_config,
    json_object,
    open_input,
    open_instance,
)
from webhookd.cli.output import (
    NOTE,
    Span,
    Table,
    pairs,
    plural,
    print_json,
    quote,
    relative,
    say,
    styled,
    warn,
)
from webhookd.config.locate import find_config
from webhookd.config.schema import nearest
from webhookd.config.units import show_size
from webhookd.config.urls import show_url
from webhookd.errors import ConfigError, UsageError

if TYPE_CHECKING:
    from webhookd.config import Endpoint
    from webhookd.config.model import EventType
    from webhookd.health.judge import Finding
    from webhookd.operations.status import EndpointStatus, Status
    from webhookd.operations.trial import Trial


def list_(
    tenant: TenantOption = None,
    json: JsonOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """List the config's endpoints, or a tenant's. URLs are shown without their secret parts."""
    if tenant is not None:
        from webhookd.cli import tenants

        tenants.list_(tenant, json, config, profile)
        return
    loaded = chosen_config(config, profile)
    endpoints = [_describe(endpoint) for endpoint in loaded.endpoints.values()]
    if json:
        print_json(endpoints)
    elif endpoints:
        Table("name", "url", "events", "signed", NOTE, fold=("name", "url", "events")).print(
            [row["name"], row["url"], ", ".join(row["events"]), _signing(row), _remarks(row)]
            for row in endpoints
        )
    elif loaded.in_code:
        say("The application has no endpoints of its own; --tenant lists a tenant's.", err=True)
    else:
        say(f"{loaded.path} has no endpoints; add one under hooks.outbound.", err=True)
    for problem in loaded.problems:
        say(styled(problem.level), f": {problem.message}", err=True)


def status(json: JsonOption = False, config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """Show backlogs, failures and workers. Exits 1 if anything that it finds is an error.

    Tenants' endpoints are not listed. It counts their backlog, and names up to ten tenants in trouble.
    """
    from webhookd.operations import status as statuses

    with open_instance(config, profile) as instance:
        found = statuses.status(instance, list_tenants=True)
    if json:
        print_json(found)
    else:
        _print_status(found)
    raise typer.Exit(0 if found.healthy else 1)


def doctor(
    connect: Annotated[
        bool, typer.Option("--connect", help="Also check DNS, TCP and TLS for each endpoint.")
    ] = False,
    json: JsonOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Check an event's whole way, and name the fix for each fault. Exits 1 on an error.

    It sends no event; `webhookd test EVENT` tries the endpoints themselves.
    """
    from webhookd.agents.hermes.checks import check_hermes
    from webhookd.cli.running import run_loop
    from webhookd.health.judge import worst
    from webhookd.operations.doctor import connections, examine

    loaded = chosen_config(config, profile)
    own = application.instance()
    findings = list(dict.fromkeys([*examine(loaded, own), *check_hermes(loaded)]))  # Both may name a price.
    if connect:
        findings += run_loop(connections(loaded, own))
    healthy = worst(findings) != "error"
    if json:
        print_json({"healthy": healthy, "findings": findings})
    else:
        _print_findings(findings)
        levels = [finding.level for finding in findings]
        counts = [plural(levels.count(level), level) for level in ("error", "warning") if level in levels]
        say(f"\n{' and '.join(counts) or 'No problems found'}.")
    raise typer.Exit(0 if healthy else 1)


def _describe(endpoint: "Endpoint") -> dict[str, Any]:
    return {
        "name": endpoint.name,
        "url": show_url(endpoint.url),
        "events": endpoint.events,
        "matcher": endpoint.matcher and endpoint.matcher.pattern,
        "format": endpoint.format,
        "signed": bool(endpoint.secret) or "secret_env" in endpoint.keys,
        "timeout": endpoint.timeout,
        "enabled": endpoint.enabled,
        "problem": endpoint.problem,
    }


def _signing(row: dict[str, Any]) -> str:
    return "yes" if row["signed"] else "no"


def _remarks(row: dict[str, Any]) -> Span:
    if not row["enabled"] or row["problem"]:
        return styled("misconfigured" if row["enabled"] else "disabled")
    remarks = [f"matcher {row['matcher']}"] if row["matcher"] else []
    return ", ".join(remarks if row["format"] == "hermes" else [f"format {row['format']}", *remarks])


def _print_findings(findings: Iterable["Finding"]) -> None:
    pairs((styled(finding.level), finding.message) for finding in findings)


def _print_status(found: "Status") -> None:
    workers = [f"pid {worker.pid} on {worker.host}" for worker in found.workers]
    pairs(
        [
            ("Instance", found.instance),
            ("Outbox", f"{found.database} ({show_size(found.used_bytes)} of {show_size(found.max_bytes)})"),
            ("Workers", ", ".join(workers) or "none"),
            ("Spool", f"{found.spool.waiting:,} waiting" if found.spool.waiting else ""),
            ("Tenants", f"{plural(found.tenants.pending, 'delivery')} pending" if found.tenants else ""),
            ("Last event", ", ".join(f"{via} {relative(at)}" for via, at in found.last_captured.items())),
        ]
    )
    if found.endpoints:
        say()
        headers = ("endpoint", "health", "pending", "oldest", "sent 24h", "failed 24h", "last sent")
        Table(*headers, fold=["endpoint"]).print(map(_endpoint_row, found.trouble_first()))
    elif not found.tenants:
        say("\nThe config has no endpoints.")
    if found.tenants and found.tenants.in_trouble:
        say()
        Table("tenant", "health", "pending", "to replay", NOTE, fold=["tenant"]).print(
            [
                each.tenant,
                styled("failures" if each.health == "ok" else each.health),
                f"{each.pending:,}",
                f"{each.unsent:,}",
                each.reason,
            ]
            for each in found.tenants.in_trouble
        )
        if found.tenants.more_in_trouble:
            say("More tenants are in trouble; see `webhookd deliveries --state failed --state pending`.")
    for row in found.endpoints:
        if row.waiting:
            say(f"{row.name} is {row.waiting}, {relative(row.waiting_until)}.")
    if found.findings:
        say()
        _print_findings(found.findings)


def _endpoint_row(row: "EndpointStatus") -> list[Span]:
    return [
        row.name,
        styled(row.label),
        f"{row.pending:,}",
        relative(row.oldest_pending_at),
        f"{row.delivered:,}",
        (f"{row.failed:,}", "red" if row.failed else ""),
        relative(row.last_success_at),
    ]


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

    A paused endpoint is tried too, and a batched one gets a batch of one. If an endpoint that was down takes
    the test, its retries go at once. --dry-run masks credentials, and exits 1 only for a bad entry.
    """
    from webhookd.cli.running import run_loop
    from webhookd.operations.trial import example_of, made_up, trial

    payload = _read_payload(payload_file) if payload_file else None
    made = made_up(event, tool=for_tool, extra=json_object("--data", data), payload=payload)
    with open_instance(config, profile) as instance:
        if payload is None:
            made.body["extra"] = example_of(instance, made.name) | made.extra
        trials = run_loop(trial(instance, made, endpoint=endpoint, tenant=tenant, dry_run=dry_run))
    if json:
        print_json(trials)
    else:
        for each in sorted(trials, key=lambda each: each.skipped is None):
            _print_trial(each)
    unwanted = all(each.skipped for each in trials)
    if unwanted:
        meant = catalog.misspelling_of(made.name)
        warn(f"no endpoint takes this {made.name}" + (f'; did you mean "{meant}"?' if meant else ""))
    failed = any(each.problem or (each.attempt and each.attempt.result != "delivered") for each in trials)
    raise typer.Exit(1 if failed or (unwanted and not dry_run) else 0)


def _read_payload(path: Path) -> dict[str, Any]:
    from webhookd.eventfiles import read_object

    with open_input(path) as stream:
        return read_object(stream, label=str(path))


def _print_trial(trial: "Trial") -> None:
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


def events(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="An event, or a wildcard.")] = None,
    json: JsonOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """List the events that an endpoint can subscribe to, or show one with its keys and an example.

    With `event_types` it lists those, and `webhookd events '*'` adds Hermes's and webhookd's own.
    """
    declared = _declared_types(config, profile)
    found = [
        _describe_type(known, each)
        for known, each in declared.items()
        if known == name or fnmatchcase(known, name or "*")
    ]
    if name or not declared:
        found += [
            _describe_event(known if catalog.is_wildcard(name or "*") else str(name), group, fires)
            for group, members in GROUPS.items()
            for known, fires in members.items()
            if fnmatchcase(known, name or "*") or fnmatchcase(name or "", known)
        ]
    if not found:
        meant = nearest(name or "", declared) or catalog.misspelling_of(name or "")
        hint = f"did you mean {meant}?" if meant else "`webhookd events` lists those that are"
        whose = "event_types, Hermes" if declared else "Hermes"
        raise UsageError(f'"{name}" is not an event of {whose} or webhookd; {hint}')
    one = name is not None and not catalog.is_wildcard(name)
    if json:
        print_json(found[0] if one else found)
    elif one:
        _show_event(found[0])
    else:
        _list_events(found)


def _declared_types(config: Path | None, profile: str | None) -> Mapping[str, "EventType"]:
    try:
        if not application.instance():
            find_config(config, profile)
    except ConfigError:
        if config or profile:
            raise
        return {}  # The other events can be listed before there is any config.
    return chosen_config(config, profile).settings.event_types


def _describe_type(name: str, declared: "EventType") -> dict[str, Any]:
    return {
        "name": name,
        "group": "The application's",
        "fires": declared.description,
        "since": None,
        "keys": [f"extra.{key}" for key in declared.example],
        "example": {"hook_event_name": name, "extra": declared.example},
    }


def _describe_event(name: str, group: str, fires: str) -> dict[str, Any]:
    made_up = example(name)
    keys = [key for key, value in made_up.items() if value is not None and key != "extra"]
    keys += [f"extra.{key}" for key in made_up["extra"]]
    since = catalog.since(name)
    return {"name": name, "group": group, "fires": fires, "since": since, "keys": keys, "example": made_up}


def _list_events(found: list[dict[str, Any]]) -> None:
    for group in dict.fromkeys(event["group"] for event in found):
        say((f"{group}:", "bold"))
        Table("", NOTE).print([event["name"], event["fires"]] for event in found if event["group"] == group)
        say()
    say("`webhookd events NAME` shows an event's keys and an example. Any other name may be emitted too.")


def _show_event(event: dict[str, Any]) -> None:
    say((event["name"], "bold"), f": {event['fires'].removesuffix('.')}." if event["fires"] else "")
    if event["since"] not in (None, "0.19.0"):
        say(f"It takes Hermes {event['since']}.")
    if catalog.is_gateway_only(event["name"]):
        say("Only `hermes gateway` fires it.")
    say(f"\nKeys: {', '.join(event['keys'])}\n\nExample:")
    print_json(event["example"])
