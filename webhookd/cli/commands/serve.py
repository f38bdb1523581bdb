"""`webhookd serve`."""

import os
import stat
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.cli.logs import LogFormat, LogFormatOption, start_logging
from webhookd.cli.loop import run_loop, stop_on_signals
from webhookd.cli.options import ConfigOption, ProfileOption, open_instance
from webhookd.cli.output import say
from webhookd.config.units import parse_listen
from webhookd.errors import UsageError

if TYPE_CHECKING:
    from webhookd.hermes.control import RenameWatch
    from webhookd.web.service import Service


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
        from webhookd.hermes.control import RenameWatch
        from webhookd.web.access.checks import is_loopback
        from webhookd.web.service import Service

        rename = RenameWatch(instance.config.path)
        host, port = address or instance.config.settings.listen
        service = Service(instance, host, port, base_path)
        # A log that is collected has readers of its own, and so may that of a service on a network.
        for_a_person = log_format is LogFormat.TEXT and is_loopback(host)
        if service.own_token and for_a_person and _make_output_private():
            say("Open the dashboard: ", (f"{service.url}/login?token={service.own_token}", "bold"))
        run_loop(_run(service, rename))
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


async def _run(service: "Service", rename: "RenameWatch") -> None:
    stop_on_signals(service.stop)
    await service.run(until=lambda: bool(rename.new_config()))
