"""`webhookd service`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from webhookd.cli.options import ConfigOption, ProfileOption
from webhookd.cli.output import say
from webhookd.config import find_config, load_config
from webhookd.config.editing.files import write_atomically
from webhookd.config.locate import ensure_state_dir
from webhookd.errors import UsageError
from webhookd.hermes.service import launchd_agent, systemd_unit


class Kind(StrEnum):
    SYSTEMD = "systemd"
    LAUNCHD = "launchd"


def service(
    install: Annotated[
        bool, typer.Option("--install", help="Write the file instead of printing it.")
    ] = False,
    serve: Annotated[bool, typer.Option("--serve", help="Run `serve`, with the API and dashboard.")] = False,
    kind: Annotated[Kind | None, typer.Option(help="By default launchd on macOS, else systemd.")] = None,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Print or install a systemd user unit or a launchd agent that keeps a worker running.

    The service does not see your shell's variables, so keep secrets in the .env beside the config.
    """
    if kind is None and sys.platform == "win32":
        raise UsageError("Windows has neither systemd nor launchd; start `webhookd run` from Task Scheduler")
    kind = kind or (Kind.LAUNCHD if sys.platform == "darwin" else Kind.SYSTEMD)
    loaded = load_config(find_config(config, profile))
    made = (launchd_agent if kind is Kind.LAUNCHD else systemd_unit)(loaded, "serve" if serve else "run")
    if not install:
        print(made.text, end="")
        return
    ensure_state_dir(loaded.state_dir)
    write_atomically(made.path, made.text.encode(), 0o644)
    say(f"Wrote {made.path}. Start it with:")
    say(f"  {made.start}")
    if kind is Kind.SYSTEMD:
        say("systemd runs a user's units only while that user is logged in. To keep it running, also run:")
        say("  loginctl enable-linger")
