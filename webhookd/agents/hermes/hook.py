"""`webhookd hook`: one event from stdin to the spool.

An agent reads this process's stdout and exit code as instructions, so it prints nothing there and
always exits 0. It runs once for each event, so it imports as little as it can.
"""

import json
import os
import sys
from pathlib import Path

from webhookd import spool
from webhookd.agents.hermes import launch, subscriptions
from webhookd.agents.hermes.answers import without_answer
from webhookd.config.locate import ensure_state_dir, find_config, profile_of, state_dir_for
from webhookd.errors import EventError, UsageError

USAGE = """\
Usage: webhookd hook [--config PATH | --profile NAME] < event.json

Take one JSON event from a shell hook, leave it in the spool, and start a worker if none is alive.
Prints nothing on stdout and always exits 0, so that it cannot steer the agent."""

_LONGEST_INTEGER = 100_000  # in digits; reading one takes time with their square


def main(argv: list[str]) -> int:
    """Run with the arguments that follow `hook`."""
    try:
        if "--help" in argv or "-h" in argv or sys.stdin.isatty():
            _say(USAGE)
        else:
            _capture(_read_stdin(), _find_config(argv))
    except (Exception, KeyboardInterrupt) as error:
        _say(f"webhookd hook: {error}")
    return 0


def _capture(raw: bytes, config_path: Path) -> None:
    state_dir = state_dir_for(config_path)
    folder = state_dir / "spool"
    ensure_state_dir(state_dir)
    if len(raw) > spool.MAX_EVENT_BYTES:
        spool.count_drop(folder, spool.TOO_LARGE)
        raise EventError("the event is larger than 16 MiB")
    try:
        event = _parse(raw)
    except EventError as error:
        if raw.strip():
            spool.reject(folder, raw, f"from `webhookd hook`: {error}")
        raise
    if not event.get("profile") and (profile := profile_of(config_path)):
        event["profile"] = profile  # Hermes 0.19.0 leaves it out
    if not spool.write(folder, without_answer(event), via="hook"):
        _say("webhookd hook: the spool could not take the event; see `webhookd doctor`")
    if launch.is_needed(str(state_dir)):
        _start_worker(config_path, state_dir)


def _start_worker(config_path: Path, state_dir: Path) -> None:
    known = subscriptions.load_snapshot(state_dir, subscriptions.version_of(config_path))
    if known is None:
        # Parsing YAML would take too long. The worker does it, and leaves a snapshot for next time.
        raw = config_path.read_bytes()
        text = raw.decode(json.detect_encoding(raw), "replace")
        known = subscriptions.Subscriptions((), subscriptions.variables_in(text))
    if known.autostart:
        env = launch.environment(known.variables, os.environ.get)
        launch.start(launch.own_command(), str(config_path), str(state_dir), env)


def _find_config(argv: list[str]) -> Path:
    options = {}
    words = iter(argv)
    for word in words:
        name, equals, value = word.partition("=")
        name = {"-c": "--config", "-p": "--profile"}.get(name, name)
        if name not in ("--config", "--profile"):
            raise UsageError(f"no such option: {name}\n{USAGE}")
        options[name] = value if equals else next(words, "")
        if not options[name]:
            raise UsageError(f"{name} needs a value")
    explicit = Path(options["--config"]) if "--config" in options else None
    return find_config(explicit, options.get("--profile"), for_hook=True)


def _read_stdin() -> bytes:
    raw = sys.stdin.buffer.read(spool.MAX_EVENT_BYTES + 1)
    for _ in range(16):  # an agent that is still writing may take a broken pipe badly
        if len(raw) <= spool.MAX_EVENT_BYTES or not sys.stdin.buffer.read(spool.MAX_EVENT_BYTES):
            break
    return raw


def _parse(raw: bytes) -> dict[str, object]:
    if not raw.strip():
        raise EventError("stdin is empty")
    sys.set_int_max_str_digits(_LONGEST_INTEGER)
    try:
        event = json.loads(raw.decode(json.detect_encoding(raw), "replace"), strict=False)
    except RecursionError:
        raise EventError("the event is nested too deeply") from None
    except ValueError as error:
        raise EventError(f"stdin is not one JSON value: {error}") from None
    if not isinstance(event, dict):
        raise EventError("stdin is not a JSON object; for several events use `webhookd emit --file -`")
    if not event.get("hook_event_name"):
        raise EventError("hook_event_name is missing")
    return event


def _say(message: str) -> None:
    try:  # noqa: SIM105 - unbuffered, so that a closed stderr cannot change the exit code either
        os.write(2, f"{message}\n".encode(errors="replace"))
    except OSError:
        pass
