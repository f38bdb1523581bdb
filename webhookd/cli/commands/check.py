"""Looking at an instance: `list`, `status` and `doctor`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from webhookd.cli.options import ConfigOption, JsonOption, ProfileOption, TenantOption, open_instance
from webhookd.cli.output import Span, plural, print_json, relative, say, styled
from webhookd.cli.tables import NOTE, Table, pairs
from webhookd.config.locate import find_config
from webhookd.config.units import show_size
from webhookd.config.urls import show_url

if TYPE_CHECKING:
    from webhookd.config import Config, Endpoint
    from webhookd.health.judge import Finding
    from webhookd.operations.status import EndpointStatus, Status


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
    loaded = _load(find_config(config, profile))
    endpoints = [_describe(endpoint) for endpoint in loaded.endpoints.values()]
    if json:
        print_json(endpoints)
    elif endpoints:
        Table("name", "url", "events", "signed", NOTE, fold=("name", "url", "events")).print(
            [row["name"], row["url"], ", ".join(row["events"]), _signing(row), _remarks(row)]
            for row in endpoints
        )
    else:
        say(f"{loaded.path} has no endpoints; add one under hooks.outbound.", err=True)
    for problem in loaded.problems:
        say(styled(problem.level), f": {problem.message}", err=True)


def status(json: JsonOption = False, config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """Show backlogs, failures and workers. Exits 1 if anything that it finds is an error."""
    from webhookd.operations import status as statuses

    with open_instance(config, profile) as instance:
        found = statuses.status(instance)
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
    from webhookd.cli.loop import run_loop
    from webhookd.health.judge import worst
    from webhookd.hermes.checks import check_hermes
    from webhookd.operations.doctor import connections, examine

    loaded = _load(find_config(config, profile))
    findings = [*examine(loaded), *check_hermes(loaded), *(run_loop(connections(loaded)) if connect else ())]
    healthy = worst(findings) != "error"
    if json:
        print_json({"healthy": healthy, "findings": findings})
    else:
        _print_findings(findings)
        levels = [finding.level for finding in findings]
        counts = [plural(levels.count(level), level) for level in ("error", "warning") if level in levels]
        say(f"\n{' and '.join(counts) or 'No problems found'}.")
    raise typer.Exit(0 if healthy else 1)


def _load(path: Path) -> "Config":
    from webhookd.config import load_config
    from webhookd.config.checks import refine

    return load_config(path, refine)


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
