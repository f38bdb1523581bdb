"""`manage.py webhookd COMMAND`: any command of webhookd's, on the project's outbox."""

import argparse
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from webhookd.cli.app import COMMANDS, run
from webhookd.django import standin
from webhookd.django.api import outbox
from webhookd.errors import ConfigError

_NOT_IN_TESTS = ("run", "serve", "flush", "db")  # They send, or need connections of their own.


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run one of webhookd's commands on this project's outbox."
    requires_system_checks = ()  # Help and `secret` must work before the settings are right.

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def print_help(self, *_: object) -> None:
        run(["--help"], [])

    def run_from_argv(self, argv: list[str]) -> None:
        # Django has acted on these two already, wherever they stand. All other options are webhookd's.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        try:
            code = self._run(parser.parse_known_args(argv[2:])[1])
        finally:
            connections.close_all()
        sys.exit(code)

    def handle(self, *arguments: str, **options: Any) -> None:
        """For `call_command`."""
        with (
            redirect_stdout(options.get("stdout") or sys.stdout),
            redirect_stderr(options.get("stderr") or sys.stderr),
        ):
            code = self._run(list(arguments))
        if code:
            raise CommandError(f"webhookd ended with the exit code {code}", returncode=code)

    def _run(self, arguments: list[str]) -> int:
        name = arguments[0] if arguments else ""
        if name not in COMMANDS or not COMMANDS[name].takes_config or {"--help", "-h"} & set(arguments):
            return run(arguments, [])
        if standin.running():
            if name in _NOT_IN_TESTS:
                raise CommandError(
                    f"`webhookd {name}` does not run in tests; see events with webhookd.testing.capture"
                )
            return run(arguments, [], outbox=outbox)
        try:
            own = outbox.with_own_connections()
        except ConfigError as error:
            self.stderr.write(f"error: {error}")
            return 2
        with own:
            return run(arguments, [], outbox=own)
