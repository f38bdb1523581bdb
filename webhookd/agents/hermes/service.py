"""A systemd user unit or a launchd agent that keeps one instance's worker running."""

import hashlib
import os
import plistlib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from webhookd.agents.hermes import launch
from webhookd.config import Config
from webhookd.errors import UsageError

_STOP_SECONDS = 75  # an attempt in flight may take 60 s
# Whatever ExitTimeOut says, launchd kills a user's agent after 60 s. That would count as a crash.
_UNDER_LAUNCHD = {"WEBHOOKD_STOP_WITHIN": "58"}


@dataclass(frozen=True)
class Service:
    path: Path
    text: str
    start: str  # the shell command that turns it on


def systemd_unit(config: Config, command: str) -> Service:
    name = f"webhookd-{_label(config)}.service"
    # Only ExecStart expands variables.
    words = " ".join(_unit_word(word).replace("$", "$$") for word in _arguments(config, command))
    variables = "".join(f"Environment={_unit_word(f'{k}={v}')}\n" for k, v in _variables(config).items())
    text = f"""\
[Unit]
Description=webhookd ({_label(config)})
StartLimitIntervalSec=0

[Service]
ExecStart={words}
{variables}Restart=always
RestartSec=5
TimeoutStopSec={_STOP_SECONDS}
NoNewPrivileges=yes
UMask=0077

[Install]
WantedBy=default.target
"""
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user")
    return Service(
        folder / name, text, f"systemctl --user daemon-reload && systemctl --user enable --now {name}"
    )


def launchd_agent(config: Config, command: str) -> Service:
    label = f"webhookd.{_label(config)}"
    log = str(config.state_dir / launch.LOG)
    agent = {
        "Label": label,
        "ProgramArguments": _arguments(config, command),
        "EnvironmentVariables": _variables(config) | _UNDER_LAUNCHD,
        "RunAtLoad": True,
        "KeepAlive": True,
        "ExitTimeOut": _STOP_SECONDS,
        "Umask": 0o077,
        "StandardOutPath": log,
        "StandardErrorPath": log,
    }
    path = Path.home() / "Library" / "LaunchAgents" / f"{label}.plist"
    start = f"launchctl bootstrap gui/$(id -u) {shlex.quote(str(path))}"
    return Service(path, plistlib.dumps(agent, sort_keys=False).decode(), start)


def _arguments(config: Config, command: str) -> list[str]:
    arguments = [*launch.own_command(), command, "--config", str(config.path)]
    if not "".join(arguments).isprintable():
        raise UsageError("a path with a control character cannot stand in a service file")
    return arguments


def _variables(config: Config) -> dict[str, str]:
    # Without it the service would watch another spool. Secrets stay in the .env beside the config.
    return {"WEBHOOKD_STATE_DIR": str(config.state_dir)} if os.environ.get("WEBHOOKD_STATE_DIR") else {}


def _label(config: Config) -> str:
    """Two projects may both be the instance "webhookd", so a hash of the path is added."""
    name = re.sub(r"[^A-Za-z0-9_]+", "-", config.settings.instance).strip("-")[:60]
    return f"{name}-{hashlib.sha256(os.fsencode(config.path)).hexdigest()[:6]}"


def _unit_word(word: str) -> str:
    word = word.replace("%", "%%")
    return word if re.fullmatch(r"[\w/.=-]+", word) else '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'
