"""`webhookd emit`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from webhookd import jsontext
from webhookd.cli import options, views
from webhookd.cli.options import ConfigOption, JsonOption, ProfileOption, TenantOption, TimeoutOption
from webhookd.cli.output import Update, plural, print_json, progress, say, warn
from webhookd.errors import UsageError
from webhookd.event import Event, Receipt, to_event
from webhookd.eventfiles import Packed, read_events

if TYPE_CHECKING:
    from webhookd.instance import Instance

_MOST_LISTED = 10


def emit(
    event: Annotated[str | None, typer.Argument(metavar="EVENT", help="The event's name.")] = None,
    data: Annotated[str | None, typer.Option(metavar="JSON", help="An object: the event's `extra`.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="A session is sent in order.")] = None,
    id: Annotated[str | None, typer.Option(metavar="KEY", help="The same key again stores nothing.")] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A JSON object, an array or JSON Lines; - is stdin.")
    ] = None,
    tenant: TenantOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="Deliver it too, and exit 1 if that fails.")] = False,
    timeout: TimeoutOption = "30s",
    json: JsonOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Accept one event, or all of a file's events or none. On success they are on disk.

    An --id is remembered for 7 days, and --wait then goes by the first event's deliveries. A file is one
    transaction, which other writers to a SQLite outbox wait for. An event with no `source` gets the
    config's.

    --json has `events`, each with `deliveries` (ids by endpoint), `duplicate` and `skipped`. --wait adds the
    `deliveries` themselves.
    """
    seconds = options.duration("--timeout", timeout)
    if file is None and event is None:
        raise UsageError("name an event, as in `webhookd emit on_session_end`, or give --file")
    if event is not None and (event == "-" or event.startswith(("{", "[")) or _is_event_file(event)):
        raise UsageError("EVENT is a name; give its data with --data, or whole events with --file")
    if file is not None and any(given is not None for given in (event, data, session, id)):
        raise UsageError("--file takes the name, data, session and id of each event from the file")
    with options.open_instance(config, profile) as instance:
        with progress("Importing") as update:
            events: Sequence[Event]
            if file is None:
                named = jsontext.plain({"hook_event_name": event, "session_id": session, "event_id": id})
                events = [to_event(named | {"extra": options.json_object("--data", data)}, via="emit")]
                events[0].tenant = tenant
            else:
                events = _read(file, tenant, update)
            receipts = instance.accept(events)
        if not json:
            _print_receipts(events, receipts)
        if wait and any(receipt.deliveries for receipt in receipts):
            _wait(instance, receipts, seconds, json)
            return
        _warn_of_problems(instance, receipts)
        if json:
            print_json({"events": receipts} | ({"deliveries": []} if wait else {}))
        if wait:
            if any(map(_is_only_for_rules, receipts)):
                warn("--wait does not follow summaries and alerts; `webhookd flush` delivers them")
            raise typer.Exit(1)
        if any(receipt.deliveries or _is_only_for_rules(receipt) for receipt in receipts):
            from webhookd.cli.running import hand_to_worker

            hand_to_worker(instance)


def _is_only_for_rules(receipt: Receipt) -> bool:
    """No endpoint gets the event itself, but a summary or an alert may be made of it."""
    return not (receipt.deliveries or receipt.skipped or receipt.duplicate)


def _is_event_file(name: str) -> bool:
    return name.lower().endswith((".json", ".jsonl", ".ndjson")) and os.path.isfile(name)


def _read(path: Path, tenant: str | None, update: Update) -> Packed:
    """Reading is the first half of the progress bar, and storing the second."""
    events = Packed(lambda reached: update(len(events) + reached, 2 * len(events)))
    with options.open_input(path) as stream:
        size = os.fstat(stream.fileno()).st_size if stream.seekable() else 0
        for event in read_events(stream, label="stdin" if str(path) == "-" else str(path), via="emit"):
            event.tenant = tenant
            events.append(event)
            if size and len(events) % 500 == 0:
                update(stream.tell(), 2 * size)
    return events


def _print_receipts(events: Sequence[Event], receipts: list[Receipt]) -> None:
    if len(receipts) == 1:
        name, receipt = events[0].name, receipts[0]
        if receipt.duplicate:
            say("An event with this id was accepted before, so nothing new was stored.")
            return
        for endpoint, id in receipt.deliveries.items():
            say(f"Accepted {name} for {endpoint}: ", (id, "dim"))
        if _is_only_for_rules(receipt):
            say(f"Accepted {name} for summaries and alerts.")
        for skip in receipt.skipped:
            say(f"Skipped {name}{f' for {skip.endpoint}' if skip.endpoint else ''}: {skip.reason}")
        return
    stored = [receipt for receipt in receipts if receipt.deliveries and not receipt.duplicate]
    made = plural(sum(len(receipt.deliveries) for receipt in stored), "delivery")
    read = sum(map(_is_only_for_rules, receipts))
    if stored or not read:
        say(f"Accepted {plural(len(stored), 'event')}, which made {made}.")
    if repeats := sum(receipt.duplicate for receipt in receipts):
        say(f"Left out {plural(repeats, 'event')} whose id was accepted before.")
    if read:
        say(f"Accepted {plural(read, 'event')} for summaries and alerts.")
    if unwanted := len(receipts) - len(stored) - repeats - read:
        say(f"Skipped {plural(unwanted, 'event')}; `webhookd deliveries --skipped` says why.")


def _warn_of_problems(instance: "Instance", receipts: list[Receipt]) -> None:
    """Those that hold these deliveries; or all, if one of them may be why nothing matched."""
    targets = {name for receipt in receipts for name in receipt.deliveries}
    unmatched = not targets and any(receipt.skipped for receipt in receipts)
    for problem in instance.config.problems:
        if problem.level == "error" and problem.endpoint in targets:
            warn(f"held until this is fixed: {problem.message}")
        elif unmatched:
            warn(problem.message)


def _wait(instance: "Instance", receipts: list[Receipt], seconds: float, json: bool) -> None:
    from webhookd.cli.running import log_only_errors, run_loop
    from webhookd.operations import flush

    ids = [id for receipt in receipts for id in receipt.deliveries.values()]
    log_only_errors()
    with progress("Delivering"):
        found = run_loop(flush.deliver(instance, list(dict.fromkeys(ids)), timeout=seconds))
    undelivered = [delivery for delivery in found if delivery.state != "delivered"]
    if json:
        print_json({"events": receipts, "deliveries": found})
    elif len(found) <= _MOST_LISTED:
        views.print_deliveries(found)
    else:
        views.print_deliveries(undelivered[:_MOST_LISTED])
        say(f"Delivered {len(found) - len(undelivered):,} of {len(found):,}.")
    if any(delivery.state == "pending" for delivery in found):
        from webhookd.cli.running import hand_to_worker

        hand_to_worker(instance)
    if undelivered:
        raise typer.Exit(1)
