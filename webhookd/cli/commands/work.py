"""The commands that send: `run` and `flush`."""

from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.cli import options, views
from webhookd.cli.logs import LogFormat, LogFormatOption, log_only_errors, start_logging
from webhookd.cli.loop import run_loop, stop_on_signals
from webhookd.cli.options import ConfigOption, JsonOption, ProfileOption, TimeoutOption
from webhookd.cli.output import print_json, progress, say
from webhookd.config.locate import find_config

if TYPE_CHECKING:
    from webhookd.hermes.control import RenameWatch
    from webhookd.instance import Instance
    from webhookd.operations.flush import Flushed
    from webhookd.worker import Worker

_MOST_LISTED = 5


def run(
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once only held deliveries are left.")
    ] = False,
    log_format: LogFormatOption = LogFormat.TEXT,
    autostarted: Annotated[bool, typer.Option("--autostarted", hidden=True)] = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Run the worker. SIGTERM or Ctrl-C lets the attempts in flight end; a second one does not wait."""
    start_logging(log_format)
    if autostarted:
        from webhookd.cli.hermes_health import HermesProblems
        from webhookd.hermes import autostart

        autostart.run(find_config(config, profile), [HermesProblems()])
        return
    with options.open_instance(config, profile) as instance:
        from webhookd.hermes.control import RenameWatch
        from webhookd.worker import Worker

        rename = RenameWatch(instance.config.path)
        run_loop(_work(Worker(instance), until_idle, rename))
    rename.hand_over_and_say()


def flush(
    timeout: TimeoutOption = "30s",
    expect: Annotated[
        list[str] | None, typer.Option(metavar="EVENT", help="Fail unless such an event was delivered.")
    ] = None,
    json: JsonOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Try now all that waits, and work until only held deliveries are left.

    Exits 1 if anything is still pending, or if anything has failed or expired since the last flush.
    """
    seconds = options.duration("--timeout", timeout)
    from webhookd.operations import flush as flushing

    with options.open_instance(config, profile) as instance:
        log_only_errors()
        with progress("Delivering") as update:
            most = 0

            def show(pending: int) -> None:
                nonlocal most
                most = max(most, pending)
                update(most - pending, most)

            result = run_loop(flushing.flush(instance, timeout=seconds, expect=expect or (), progress=show))
        if json:
            print_json(result)
        else:
            _print_flushed(instance, result)
        if result.pending:  # Hermes started no worker for what it captured while this one ran
            from webhookd.hermes import control

            control.start_worker(instance.config)
    raise typer.Exit(0 if result.ok else 1)


async def _work(worker: "Worker", until_idle: bool, rename: "RenameWatch") -> None:
    stop_on_signals(worker.stop)
    await worker.run(until=lambda: bool(rename.new_config()) or (until_idle and worker.idle_for is not None))


def _print_flushed(instance: "Instance", result: "Flushed") -> None:
    from webhookd.operations import log

    counts: dict[log.State, int] = {
        "failed": result.failed,
        "expired": result.expired,
        "pending": result.pending,
    }
    views.print_deliveries(
        row
        for state, count in counts.items()
        if count
        for row in log.deliveries(instance, log.Filter(state=state), min(count, _MOST_LISTED))
    )
    ended = "".join(f", {count:,} {state}" for state, count in counts.items() if count and state != "pending")
    left = f"{result.pending:,} still pending" if result.pending else "Nothing is pending"
    say(
        (
            f"Since the last flush: {result.delivered:,} delivered{ended}. {left}.",
            "green" if result.ok else "red",
        )
    )
    for name in result.missing:
        say((f"No {name} was delivered.", "red"), " `webhookd doctor` may say why.")
