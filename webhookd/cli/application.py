"""`--app`: running a command on the Outbox that an application makes, in place of a config."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING

from webhookd.errors import ConfigError, UsageError

if TYPE_CHECKING:
    from webhookd.api import Outbox
    from webhookd.instance import Instance

_NAME = re.compile(r"(?P<module>\w+(?:\.\w+)*)(?::(?P<attribute>\w+(?:\.\w+)*))?")
_EXAMPLE = "such as shop.hooks:outbox"
_IN_CODE = "an application's Outbox is set up in its code"
# Why a command cannot work on an application's outbox. `add` and `remove` can, for a tenant.
_NOT_FOR_AN_APPLICATION = {
    "init": f"it writes a config, and {_IN_CODE}",
    "hermes": f"it edits Hermes's config, and {_IN_CODE}",
    "hook": "it takes an agent's event into a config's spool; use `emit`",
    "stop": "it ends only a worker that Hermes started",
    "add": f"it edits a config, and {_IN_CODE}; change `endpoints` there, or give --tenant",
    "remove": f"it edits a config, and {_IN_CODE}; change `endpoints` there, or give --tenant",
    "service": "a service would lack the application's variables; start `run` as you start the application",
}
_IGNORE_THE_VARIABLE = ("init", "hermes", "hook", "stop")  # They could never have meant it.

_outbox: "ContextVar[Outbox | None]" = ContextVar("outbox", default=None)


def instance() -> "Instance | None":
    """The application's, if the command that is running was given one."""
    outbox = _outbox.get()
    return None if outbox is None else outbox._instance


@contextmanager
def chosen(command: str, arguments: list[str], given: "Outbox | None") -> Iterator[list[str]]:
    """Within the block, `instance` follows `given`, `--app` or WEBHOOKD_APP. Yields the other arguments."""
    named, arguments = _take_option(arguments)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = {each.partition("=")[0] for each in arguments[:end]}
    origin, in_a_file = "--app", sorted(options & {"--config", "--profile"})
    if given is not None and (named is not None or in_a_file):
        raise UsageError(f"the application has chosen the outbox, so leave out {[*in_a_file, origin][0]}")
    if named is not None and in_a_file:
        raise UsageError(f"give --app or {in_a_file[0]}, not both")
    if given is None and named is None and not in_a_file and command not in _IGNORE_THE_VARIABLE:
        origin, named = "WEBHOOKD_APP", os.environ.get("WEBHOOKD_APP", "").strip() or None
        if named and os.environ.get("WEBHOOKD_CONFIG"):
            raise UsageError("WEBHOOKD_APP and WEBHOOKD_CONFIG are both set; choose with --app or --config")
    if (given is None and named is None) or options & {"--help", "-h"}:
        yield arguments
        return
    if "--tenant" not in options and (reason := _NOT_FOR_AN_APPLICATION.get(command)):
        raise UsageError(f"`{command}` cannot work with {origin if named else 'this outbox'}: {reason}")
    outbox = given if named is None else _import(named, origin)
    mark = _outbox.set(outbox)
    try:
        yield arguments
    finally:
        _outbox.reset(mark)
        if outbox is not None and outbox is not given:
            outbox.close()


def _take_option(arguments: list[str]) -> tuple[str | None, list[str]]:
    """It is read here and not by each command, so that every command takes it."""
    named, others, left = None, [], iter(arguments)
    for each in left:
        if each == "--":
            others += [each, *left]
        elif each == "--app":
            named = next(left, "")
        elif each.startswith("--app="):
            named = each.partition("=")[2]
        else:
            others.append(each)
    return named, others


def _import(named: str, origin: str) -> "Outbox":
    from webhookd.api import Outbox

    parts = _NAME.fullmatch(named)
    if not parts or parts["module"].endswith(".py"):
        raise UsageError(f"{origin} must be MODULE:ATTRIBUTE, {_EXAMPLE}, and not a file's path")
    module, attribute = parts["module"], parts["attribute"] or "outbox"
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with redirect_stdout(sys.stderr):  # What the application prints must not spoil `--json`.
            found: object = import_module(module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise ConfigError(f"{origin}: no module {module} in {os.getcwd()} or on Python's path") from None
        raise ConfigError(f"{origin}: importing {module} raised {_account_of(error)}") from None
    for step in attribute.split("."):
        if not hasattr(found, step):
            held = getattr(found, "__dict__", {})
            outboxes = [name for name, value in held.items() if issubclass(type(value), Outbox)]
            hint = f'; did you mean "{outboxes[0]}"?' if outboxes else ""
            raise ConfigError(f'{origin}: {module} has no attribute "{attribute}"{hint}')
        found = getattr(found, step)
    if not isinstance(found, Outbox):
        raise ConfigError(f"{origin}: {named} is of the type {type(found).__name__}, and not an Outbox")
    return found


def _account_of(error: BaseException) -> str:
    """With the last line of the application's own that it came through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if each.name == "<module>" and "site-packages" not in each.filename]
    place = f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"
