"""For `doctor` and `status`: whatever on Hermes's side keeps an event from reaching the spool."""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from webhookd import presence
from webhookd.agents.hermes import bundle, control, handover, launch, profiles
from webhookd.agents.hermes.checks import elsewhere, events, shellhooks
from webhookd.agents.hermes.plugin import loads
from webhookd.agents.hermes.subscriptions import is_on
from webhookd.config import Config
from webhookd.config.editing import yamltext
from webhookd.config.environment import Environment
from webhookd.encoding import decode_text
from webhookd.errors import ConfigError
from webhookd.health.judge import Finding


def check_hermes(config: Config) -> list[Finding]:
    """Empty for a stand-alone config."""
    try:
        return _findings(config) if profiles.is_hermes_config(config.path) else []
    except OSError as error:
        return [Finding("warning", f"Hermes's side could not be checked: {error}")]


def _findings(config: Config) -> list[Finding]:
    try:
        raw = config.path.read_bytes()
        document = yamltext.load(decode_text(raw))
        env = Environment(config.path.with_name(".env"))
    except (OSError, ValueError, ConfigError):
        return [Finding("error", f"Hermes cannot read {config.path}, so it loads no plugin; mend the file")]
    if not json.detect_encoding(raw).startswith("utf-8"):
        return [Finding("error", f"Hermes reads only UTF-8, so it ignores {config.path}; save it as UTF-8")]

    hooks = shellhooks.find(document)
    hermes = loads.latest(config.state_dir)
    findings = list(_environment(env, has_loaded=hermes is not None))
    findings += [*shellhooks.consent(config, document, env, hooks), *_autostart(config)]
    findings += [*elsewhere.other_profiles(config), *elsewhere.managed_config(config)]
    if hooks and not bundle.record(config.path.parent):
        return [*findings, *shellhooks.without_plugin(config, hooks)]
    findings += _plugin(config, document)
    if handover.is_enabled(document):
        findings += [*events.restarts(config), *shellhooks.captured_twice(config, hooks)]
    for endpoint in config.endpoints.values():
        if endpoint.enabled:
            findings += events.event_names(endpoint, hermes)
    return [
        *findings,
        *events.skipped_callbacks(config, document, hermes),
        *events.left_to_hermes(config, hermes),
    ]


def _plugin(config: Config, document: Any) -> Iterator[Finding]:
    home, fix = config.path.parent, profiles.run_install(config.path)
    record = bundle.record(home)
    if record is None:
        yield Finding("error", f"the Hermes plugin is not installed, so nothing is captured; {fix}")
    elif not handover.is_enabled(document):
        yield Finding("error", f"the Hermes plugin is disabled (not enabled), so nothing is captured; {fix}")
    elif record.get("digest") != bundle.digest():
        yield Finding(
            "warning", f"the Hermes plugin is outdated: another version of webhookd wrote it; {fix}"
        )
    elif set(bundle.outdated(home, bundle.contents())) - {bundle.INSTALLED}:
        yield Finding("error", f"files of the Hermes plugin or gateway hook are missing or changed; {fix}")
    elif config.settings.autostart and not os.access(python := record["command"][0], os.X_OK):
        yield Finding("error", f"the Hermes plugin cannot start a worker, since {python} is gone; {fix}")
    elif loads.latest(config.state_dir) is None:
        yield Finding("ok", "the Hermes plugin is installed and enabled; Hermes has yet to load it")
    else:
        yield Finding("ok", "the Hermes plugin is installed, enabled and up to date")


def _environment(env: Environment, *, has_loaded: bool) -> Iterator[Finding]:
    if is_on(env.get("HERMES_SAFE_MODE")):
        yield Finding(
            "error", "Hermes is in safe mode, where no plugin or shell hook runs; unset HERMES_SAFE_MODE"
        )
    if (env.get("HERMES_CONFIG_BACKEND") or "").strip().lower() == "remote" and not has_loaded:
        message = "Hermes takes its config from a remote service, and has yet to load the plugin"
        yield Finding("warning", f"{message}; add webhookd to plugins.enabled there")
    if env.get("WEBHOOKD_STATE_DIR") != (os.environ.get("WEBHOOKD_STATE_DIR") or None):
        yield Finding(
            "error",
            "WEBHOOKD_STATE_DIR in .env reaches Hermes but not webhookd's commands, which then look in "
            "another folder; remove it from .env, and set it in the environment of both",
        )
    elif env.get("WEBHOOKD_STATE_DIR") and sum(map(bool, map(bundle.record, profiles.homes()))) > 1:
        message = "WEBHOOKD_STATE_DIR gives every profile the same spool, so their events would mix"
        yield Finding("error", f"{message}; unset it")


def _autostart(config: Config) -> Iterator[Finding]:
    state_dir = config.state_dir
    if (state_dir / launch.STARTING).exists() and launch.is_needed(str(state_dir)):
        yield Finding("warning", f"the last autostarted worker never came up; see {state_dir / launch.LOG}")
    has_own_worker = presence.anyone_alive(state_dir) and not control.is_autostarted(state_dir)
    if config.settings.autostart and (state_dir / launch.TIED).exists() and not has_own_worker:
        fix = "keep `webhookd run` running" if sys.platform == "win32" else "run `webhookd service --install`"
        message = "the autostarted worker ends with the service or application that Hermes runs in"
        yield Finding("warning", f"{message}, and a backlog then waits for Hermes's next start; {fix}")
