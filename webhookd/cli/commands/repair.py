"""Repairs: `replay`, `cancel`, `dismiss`, `pause`, `resume` and `prune`."""

from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.cli import options, views
from webhookd.cli.options import ConfigOption, ProfileOption, YesOption, confirm, duration, open_instance
from webhookd.cli.output import plural, progress, relative, say, warn
from webhookd.cli.running import hand_to_worker
from webhookd.clock import span
from webhookd.errors import NotFoundError

if TYPE_CHECKING:
    from webhookd.operations.log import Filter

_LARGE = 20  # a change to more deliveries than this is confirmed first

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The endpoint.")]


@options.with_filter(by_id=True)
def replay(
    wanted: "Filter",
    to: Annotated[str | None, typer.Option(metavar="NAME", help="Send them to this endpoint.")] = None,
    new_id: Annotated[
        bool, typer.Option("--new-id", help="Use new ids, for a receiver that would drop a repeat.")
    ] = False,
    yes: YesOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Send deliveries again, or move them to another endpoint.

    Without ids or --state it takes those that failed or expired and were not dismissed; with --to,
    those that are pending.

    After --new-id, the original is replayed only by its id. A batch does not wait to be filled. What the
    endpoint's `when`, `unless` or loop guard would refuse stays as it is. So do the deliveries of an endpoint
    that a tenant has deleted, unless --to names another.
    """
    from webhookd.operations import log, repairs

    with open_instance(config, profile) as instance:
        chosen, where = repairs.to_replay(instance, wanted, to=to), f" to {to}" if to else ""
        if not chosen:
            options.warn_if_unknown(instance, wanted)
            states = wanted.state or (["pending"] if to else ["failed", "expired"])
            kind = "" if wanted.ids else f" {' or '.join(states)}"
            say(f"Nothing to replay: no{kind} delivery matches.")
            return
        if chosen.refused:
            warn(f"leaving out {plural(chosen.refused, 'delivery')}, since {chosen.why}")
        # With only --to, every endpoint's backlog would go to one that may not be meant to see it.
        if len(chosen) > _LARGE or (to and not (wanted.ids or wanted.endpoint)):
            confirm(f"Replay {plural(len(chosen), 'delivery')}{where}?", yes)
        queued = repairs.replay(instance, chosen, to=to, new_id=new_id)
        say(f"Queued {plural(len(queued), 'delivery')}{where}", f": {queued[0]}" if len(queued) == 1 else ".")
        if busy := len(chosen) - len(queued):
            say(f"Left alone {plural(busy, 'delivery')} that changed meanwhile, or that a worker has now.")
        if late := log.first_delayed(instance, queued):
            blocker = log.show(instance, late.id).blocked_by
            why = views.note_on(late) + (f", {blocker[: views.SHORT_ID]}" if blocker else "")
            warn(f"{late.id[: views.SHORT_ID]} cannot go yet: {why}")
        hand_to_worker(instance)


@options.with_filter(by_id=True)
def cancel(
    wanted: "Filter",
    yes: YesOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Cancel pending deliveries. They stay in the log, and `replay --state cancelled` brings them back.

    An attempt that has begun is not stopped. Its delivery is cancelled afterwards, unless it succeeds.
    """
    from webhookd.operations import log, repairs

    with open_instance(config, profile) as instance:
        chosen = repairs.to_cancel(instance, wanted)
        if not chosen:
            options.warn_if_unknown(instance, wanted)
            say("Nothing to cancel: no pending delivery matches.")
            return
        if len(chosen) > _LARGE or wanted == log.Filter():
            confirm(f"Cancel {plural(len(chosen), 'delivery')}?", yes)
        done = repairs.cancel(instance, chosen)
    say(f"Cancelled {plural(done.cancelled, 'delivery')}.")
    if done.being_sent:
        say(f"{done.being_sent:,} being sent now will be cancelled, unless that attempt succeeds.")


@options.with_filter(by_id=True)
def dismiss(
    wanted: "Filter",
    yes: YesOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Stop counting failed or expired deliveries against health. They stay in the log."""
    from webhookd.operations import repairs

    with open_instance(config, profile) as instance:
        chosen = repairs.to_dismiss(instance, wanted)
        if not chosen:
            options.warn_if_unknown(instance, wanted)
        elif len(chosen) > _LARGE:
            confirm(f"Dismiss {plural(len(chosen), 'delivery')}?", yes)
        say(f"Dismissed {plural(repairs.dismiss(instance, chosen), 'delivery')}.")


def pause(
    name: NameArgument,
    length: Annotated[
        str | None,
        typer.Option("--for", metavar="DURATION", help="Resume by itself after this long, as in 2h."),
    ] = None,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Hold an endpoint's deliveries. It goes on collecting them.

    A pause with --for is not reported as trouble, unless the endpoint was failing.
    """
    seconds = None if length is None else duration("--for", length)
    from webhookd.operations import repairs

    with open_instance(config, profile) as instance:
        repairs.pause(instance, name, seconds)
    if seconds is None:
        say(f"Paused {name}. Its deliveries are collected and held until you resume it.")
    else:
        say(f"Paused {name} for {span(seconds)}. Its deliveries are collected, and sent after that.")


def resume(name: NameArgument, config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """Release an endpoint that you or its receiver paused. Its backlog is due at once.

    If it was failing, its health is unknown until it has been tried.
    """
    from webhookd.operations import repairs, status

    with open_instance(config, profile) as instance:
        repairs.resume(instance, name)
        say(f"Resumed {name}.")
        try:
            row, _ = status.of_endpoint(instance, name)
        except NotFoundError:  # It has left the config, and had only its pause left.
            return
        if row.health == "unknown":
            say(f"Its health is unknown until it is tried. Its last error was: {row.reason}")
        elif row.health != "ok":
            warn(f"its deliveries are still held: {row.reason}")
        if row.waiting:
            say(f"Its deliveries are {row.waiting}, {relative(row.waiting_until)}.")
        if row.pending > row.held:
            hand_to_worker(instance)


def prune(yes: YesOption = False, config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """Delete finished deliveries that are past their retention, and give the space back.

    A running worker does this by itself. Pending deliveries are never deleted.
    """
    from webhookd.operations import repairs

    with open_instance(config, profile) as instance:
        count = repairs.count_prunable(instance)
        if count > _LARGE:
            confirm(f"Delete {plural(count, 'finished delivery')}?", yes)
        with progress("Pruning") as update:
            deleted = repairs.prune(instance, lambda done: update(done, count))
        kept = instance.config.settings.retention
    rule = f"delivered ones are kept for {span(kept.delivered)}, and the others for {span(kept.failed)}"
    say(f"Deleted {plural(deleted, 'finished delivery')}; {rule}.")
