"""The commands that send: `run`, `serve` and `flush`."""

import os
import stat
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.cli import views
from webhookd.cli.options import (
    ConfigOption,
    HermesProblems,
    JsonOption,
    ProfileOption,
    TimeoutOption,
    duration,
    open_instance,
)
from webhookd.cli.output import print_json, progress, say
from webhookd.cli.running import (
    LogFormat,
    LogFormatOption,
    log_only_errors,
    run_loop,
    start_logging,
    stop_on_signals,
)
from webhookd.config.locate import find_config
from webhookd.config.units import parse_listen
from webhookd.errors import UsageError

if TYPE_CHECKING:
    from webhookd.agents.hermes.control import RenameWatch
    from webhookd.instance import Instance
    from webhookd.operations.flush import Flushed
    from webhookd.web.service import Service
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
        from webhookd.agents.hermes import autostart

        autostart.run(find_config(config, profile), [HermesProblems()])
        return
    with open_instance(config, profile) as instance:
        from webhookd.agents.hermes.control import RenameWatch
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

    It obeys Retry-After and rate limits, does not wait for quiet hours or a daily batch, and may run beside
    another worker. Tenants' deliveries are sent too, but change the exit code only if the encryption key is
    missing.
    """
    seconds = duration("--timeout", timeout)
    from webhookd.operations import flush as flushing

    with open_instance(config, profile) as instance:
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
            from webhookd.agents.hermes import control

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


def serve(
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Instead of the `listen` setting, or 127.0.0.1:8655."),
    ] = None,
    base_path: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="The prefix that a proxy serves it under; else `public_url`'s path."
        ),
    ] = None,
    log_format: LogFormatOption = LogFormat.TEXT,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Run the worker with the HTTP API, the dashboard and metrics.

    It prints a link that logs you in. Any address but loopback needs a token of your own making: see
    `token_env` in the config, or `webhookd token`.
    """
    try:
        address = None if listen is None else parse_listen(listen)
    except ValueError as error:
        raise UsageError(f"--listen {error}") from None
    start_logging(log_format)
    with open_instance(config, profile) as instance:
        from webhookd.agents.hermes.control import RenameWatch
        from webhookd.web.access import is_loopback
        from webhookd.web.service import Service

        rename = RenameWatch(instance.config.path)
        host, port = address or instance.config.settings.listen
        service = Service(instance, host, port, base_path)
        # A log that is collected has readers of its own, and so may that of a service on a network.
        for_a_person = log_format is LogFormat.TEXT and is_loopback(host)
        if service.own_token and for_a_person and _make_output_private():
            say("Open the dashboard: ", (f"{service.url}/login?token={service.own_token}", "bold"))
        run_loop(_serve(service, rename))
    rename.hand_over_and_say()


def _make_output_private() -> bool:
    """False if other users may read what is printed. A file that it goes to is closed to them."""
    try:
        output = os.fstat(descriptor := sys.stdout.fileno())
        if sys.platform != "win32" and stat.S_ISREG(output.st_mode) and output.st_mode & 0o044:
            os.fchmod(descriptor, output.st_mode & 0o700)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") != f"{output.st_dev}:{output.st_ino}"  # systemd's journal


async def _serve(service: "Service", rename: "RenameWatch") -> None:
    stop_on_signals(service.stop)
    await service.run(until=lambda: bool(rename.new_config()))
