"""The table of commands, and what becomes of an error. Only the command that was named is imported."""

import io
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from webhookd import __version__
from webhookd.cli import application
from webhookd.errors import ConfigError, EventError, UsageError, WebhookdError

if TYPE_CHECKING:
    import typer

    from webhookd.api import Outbox


class Command(NamedTuple):
    module: str  # in webhookd.cli.commands; it has a function, or a Typer, with the command's name
    summary: str
    takes_config: bool = True


SECTIONS = {
    "Get started": {
        "demo": Command("start", "Watch an outage, retries and recovery, with no set-up", False),
        "add": Command("endpoints", "Add an endpoint by its URL, and send it a test"),
        "init": Command("start", "Write a webhookd.yaml and a .env to start from"),
        "receive": Command("start", "Run a receiver that checks signatures, to try things on"),
        "secret": Command("start", "Make a signing secret or a key pair", False),
    },
    "Send": {
        "emit": Command("emit", "Accept one event, or a file of events"),
        "hook": Command("", "Take one event from a shell hook's stdin"),
        "run": Command("work", "Run the worker"),
        "serve": Command("work", "Run the worker with the HTTP API, dashboard and metrics"),
        "flush": Command("work", "Deliver what is waiting now, and say whether it all went"),
        "stop": Command("hermes", "End a worker that Hermes started"),
    },
    "Check": {
        "list": Command("check", "List the endpoints"),
        "doctor": Command("check", "Find what keeps events from arriving"),
        "test": Command("check", "Send a made-up event, and show the request and the answer"),
        "status": Command("check", "Show backlogs, failures and workers"),
        "deliveries": Command("log", "Search the delivery log"),
        "show": Command("log", "Show one delivery with its attempts and payload"),
    },
    "Repair": {
        "replay": Command("repair", "Send deliveries again, or move them to another endpoint"),
        "cancel": Command("repair", "Cancel pending deliveries"),
        "dismiss": Command("repair", "Stop counting failed deliveries against health"),
        "pause": Command("repair", "Hold an endpoint's deliveries"),
        "resume": Command("repair", "Release a paused endpoint"),
        "prune": Command("repair", "Delete finished deliveries that are past their retention"),
    },
    "Set up": {
        "remove": Command("endpoints", "Remove an endpoint"),
        "events": Command("check", "List the events that an endpoint can subscribe to"),
        "hermes": Command("hermes", "Install into Hermes Agent, or uninstall"),
        "service": Command("setup", "Print or install a systemd unit or a launchd agent"),
        "token": Command("setup", "Create, list or revoke tokens for `serve`"),
        "db": Command("setup", "Upgrade or copy the outbox"),
    },
    "Agents": {
        "agents": Command("agents", "Show who is running, waiting or stalled, and what it cost"),
    },
}
COMMANDS = {name: command for section in SECTIONS.values() for name, command in section.items()}

_OPTIONS = """
Options:
  --config PATH   The config; else $WEBHOOKD_CONFIG, ./webhookd.yaml or Hermes's
  --profile NAME  Use this Hermes profile's config
  --app NAME      Use an application's Outbox, as in shop.hooks:outbox
  --version       Show the version

`webhookd COMMAND --help` describes a command."""


def run(arguments: list[str], shared: list[str], outbox: "Outbox | None" = None) -> int:
    """Run a command, on `outbox` if given, and return its exit code. `shared` came before its name."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by whoever started us, or pythonw on Windows
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # an emoji must not crash a legacy code page
            stream.reconfigure(errors="backslashreplace")
    # httpx loads its own command line, with Rich, Click and Pygments, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        code = _dispatch(arguments, shared, outbox)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 1
    except (WebhookdError, OSError, MemoryError) as error:
        from webhookd.cli.output import complain

        complain(_describe(error))
        return 2 if isinstance(error, ConfigError | EventError | UsageError) else 1
    return code


def load(name: str) -> "typer.Typer":
    import typer

    module = import_module(f"webhookd.cli.commands.{COMMANDS[name].module}")
    target = getattr(module, name, None) or getattr(module, f"{name}_")  # `list_` spares the built-in
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    if isinstance(target, typer.Typer):
        app.callback(help=COMMANDS[name].summary + ".", no_args_is_help=True)(lambda: None)
        app.registered_commands = target.registered_commands
    else:
        app.command()(target)
    return app


def _dispatch(arguments: list[str], shared: list[str], outbox: "Outbox | None") -> int:
    name, *rest = arguments or ["--help"]
    if name == "help" and rest:
        name, rest = rest[0], [*rest[1:], "--help"]
    if name in ("--help", "-h", "help") or (name == "hook" and "--help" in rest):
        print(_help())
        return 0 if arguments or not shared else 2
    if name == "--version":
        print(f"webhookd {__version__}")
        return 0
    if name not in COMMANDS:
        from difflib import get_close_matches

        hint = "".join(f"did you mean `{meant}`? " for meant in get_close_matches(name, COMMANDS, n=1))
        raise UsageError(f"no command `{name}`; {hint}`webhookd --help` lists them")
    if COMMANDS[name].takes_config:
        end = rest.index("--") if "--" in rest else len(rest)
        rest[end:end] = shared
    with application.chosen(name, rest, outbox) if COMMANDS[name].takes_config else nullcontext(rest) as rest:
        try:
            load(name)(rest, prog_name=f"webhookd {name}")
        except SystemExit as exit:
            return int(exit.code or 0)
    return 0


def _help() -> str:
    lines = ["Usage: webhookd [OPTIONS] COMMAND [ARGS]...", "", "  Durable, signed outbound webhooks."]
    for title, commands in SECTIONS.items():
        lines += ["", f"{title}:", *(f"  {name:<12}{command.summary}" for name, command in commands.items())]
    return "\n".join([*lines, _OPTIONS])


def _describe(error: Exception) -> str:
    if not isinstance(error, OSError):
        return "out of memory" if isinstance(error, MemoryError) else str(error)
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
