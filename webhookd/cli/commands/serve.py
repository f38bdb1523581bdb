"""`webhookd serve`."""

from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.cli.logs import LogFormat, LogFormatOption, start_logging
from webhookd.cli.loop import run_loop, stop_on_signals
from webhookd.cli.options import ConfigOption, ProfileOption, open_instance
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

    Any address but loopback needs a token: see `token_env` in the config, or `webhookd token`.
    """
    try:
        address = None if listen is None else parse_listen(listen)
    except ValueError as error:
        raise UsageError(f"--listen {error}") from None
    start_logging(log_format)
    with open_instance(config, profile) as instance:
        from webhookd.hermes.control import RenameWatch
        from webhookd.web.service import Service

        rename = RenameWatch(instance.config.path)
        host, port = address or instance.config.settings.listen
        run_loop(_run(Service(instance, host, port, base_path), rename))
    rename.hand_over_and_say()


async def _run(service: "Service", rename: "RenameWatch") -> None:
    stop_on_signals(service.stop)
    await service.run(until=lambda: bool(rename.new_config()))
