"""Reading the delivery log: `deliveries` and `show`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.cli import options, views
from webhookd.cli.options import ConfigOption, JsonOption, ProfileOption, TenantOption, open_instance
from webhookd.cli.output import local, pairs, plural, print_json, quote, say, warn
from webhookd.errors import UsageError

if TYPE_CHECKING:
    from webhookd.operations.log import Details, Filter

_LONGEST_PAYLOAD = 20_000  # characters; past this, a terminal would lose the attempts above it


@options.with_filter(by_id=False)
def deliveries(
    wanted: "Filter",
    limit: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="The most to show.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing each change.")] = False,
    skipped: Annotated[bool, typer.Option("--skipped", help="Show what was not sent, and why.")] = False,
    json: JsonOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Search the delivery log, newest first.

    A filter that is given twice matches either value, and a * in --event matches any text. A time is local
    unless it names a zone. A pending delivery that needs a person is shown as held. --follow goes oldest
    first, and with --json prints one object a line.
    """
    if skipped and wanted.state:
        raise UsageError("a skipped event is not stored, and so has no --state")
    from webhookd.operations import follow as following
    from webhookd.operations import log
    from webhookd.operations.endpoints import has_tenants

    with open_instance(config, profile) as instance:
        with_tenant = wanted.tenant is None and has_tenants(instance)
        table = (views.skip_table if skipped else views.delivery_table)(with_tenant)
        if follow:
            options.warn_if_unknown(instance, wanted)
            with suppress(KeyboardInterrupt):
                for lot in (following.skipped if skipped else following.deliveries)(instance, wanted, limit):
                    for row in lot if json else ():
                        print_json(row, indent=None)
                    table.print(() if json else views.log_rows(lot, with_tenant))
            return
        found = (log.skipped if skipped else log.deliveries)(instance, wanted, limit + 1)
        if not found:
            options.warn_if_unknown(instance, wanted)
    if json:
        print_json(found[:limit])
    elif found:
        table.print(views.log_rows(found[:limit], with_tenant))
    else:
        nothing = "No deliveries match. --skipped shows events that no endpoint took."
        say("No skipped events match." if skipped else nothing, err=True)
    if len(found) > limit:
        say(f"These are the newest {limit:,}; --limit shows more.", err=True)


def show(
    id: Annotated[str, typer.Argument(metavar="ID", help="A delivery id, or its first digits.")],
    tenant: TenantOption = None,
    json: JsonOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Show one delivery: its state, each attempt, the last answer and the event.

    --json adds every answer, and the request.
    """
    from webhookd.operations import log

    with open_instance(config, profile) as instance:
        details = log.show(instance, log.full_id(instance, id, tenant))
    if json:
        print_json(details)
        return
    _print_summary(details)
    if details.attempts:
        say()
        views.print_attempts(details.attempts)
    if answered := [attempt for attempt in details.attempts if attempt.response]:
        say((f"\nThe answer to attempt {answered[-1].number}", "bold"))
        quote(answered[-1].response or "")
    if details.payload:
        _print_payload(details.payload)
    if details.problem:
        warn(details.problem)


def _print_summary(details: "Details") -> None:
    delivery, batch = details.delivery, details.batch
    times = {
        "Occurred": details.occurred_at,
        "Accepted": delivery.created_at,
        "Finished": delivery.finished_at,
    }
    pairs(
        [
            ("Delivery", delivery.id),
            ("State", views.state_of(delivery)),
            ("", views.note_on(delivery)),
            ("Behind", details.blocked_by or ""),
            ("Replay of", details.replay_of or ""),
            ("Replayed as", ", ".join(details.replayed_as)),
            ("Tenant", delivery.tenant or ""),
            ("Endpoint", delivery.endpoint),
            ("Request", f"{details.request.method} {details.request.url}" if details.request else ""),
            ("Batch", f"{batch.id}, with {plural(len(batch.members), 'delivery')}" if batch else ""),
            ("Event", delivery.event),
            ("Event id", details.event_id or ""),
            ("Session", delivery.session_id),
            ("Source", details.source or ""),
            ("Masked", views.masked(details.redacted)),
            *((label, local(moment)) for label, moment in times.items() if moment),
        ]
    )


def _print_payload(payload: str) -> None:
    import msgspec

    say(("\nThe event, as stored", "bold"))
    with suppress(msgspec.DecodeError):
        if len(payload) <= _LONGEST_PAYLOAD:
            payload = msgspec.json.format(payload)
    quote(payload[:_LONGEST_PAYLOAD])
    if len(payload) > _LONGEST_PAYLOAD:
        say("That is its start; --json shows it all.")
