"""For `doctor` and `status`: whatever on Hermes's side keeps an event from reaching the spool."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from webhookd.config import Config, Endpoint, locate
from webhookd.config.entry import HERMES_KEYS
from webhookd.config.environment import Environment
from webhookd.encoding import decode_text, detect_encoding
from webhookd.errors import ConfigError
from webhookd.event import OWN_PREFIX, catalog
from webhookd.hermes import bundle, handover, launch, yamltext
from webhookd.hermes.install import profile_homes
from webhookd.hermes.plugin import loads, prompts
from webhookd.hermes.subscriptions import REQUEST, RESOLVED, Subscriptions, dig
from webhookd.operations.status import Finding

_OUR_SHELL_HOOK = re.compile(r"\bwebhookd\b.*\shook\b")


def check_hermes(config: Config) -> list[Finding]:
    """Empty for a stand-alone config."""
    if not _is_hermes_config(config.path):
        return []
    try:
        raw = config.path.read_bytes()
        document = yamltext.load(decode_text(raw))
        env = Environment(config.path.with_name(".env"))
    except (OSError, ValueError, YAMLError, ConfigError):
        return [Finding("error", f"Hermes cannot read {config.path}, so it loads no plugin; mend the file")]
    if not detect_encoding(raw[:4]).startswith("utf-8"):
        return [Finding("error", f"Hermes reads only UTF-8, so it ignores {config.path}; save it as UTF-8")]

    shell_hooks = _shell_hooks(document)
    findings = [*_environment(env), *_consent(config, document, env, shell_hooks), *_autostart(config)]
    if shell_hooks and not bundle.record(config.path.parent):
        return [*findings, *_without_plugin(config, shell_hooks)]
    findings += _plugin(config, document)
    if handover.is_enabled(document):
        findings += [*_restarts(config), *_captured_twice(config, shell_hooks)]
    for endpoint in _enabled(config):
        findings += _event_names(endpoint, loads.latest(config.state_dir))
    return [*findings, *_left_to_hermes(config)]


def _is_hermes_config(path: Path) -> bool:
    home, root = path.parent, locate.profile_home("default")
    signs = (home / name for name in (bundle.PLUGIN_DIR, "SOUL.md", "state.db"))
    return path.name == locate.HERMES_NAME and (
        root in (home, home.parent.parent) or any(map(Path.exists, signs))
    )


def _plugin(config: Config, document: Any) -> Iterator[Finding]:
    home, fix = config.path.parent, _run_install(config)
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


def _environment(env: Environment) -> Iterator[Finding]:
    if _is_on(env.get("HERMES_SAFE_MODE")):
        yield Finding(
            "error", "Hermes is in safe mode, where no plugin or shell hook runs; unset HERMES_SAFE_MODE"
        )
    if env.get("WEBHOOKD_STATE_DIR") != (os.environ.get("WEBHOOKD_STATE_DIR") or None):
        yield Finding(
            "error",
            "WEBHOOKD_STATE_DIR in .env reaches Hermes but not webhookd's commands, which then look in "
            "another folder; remove it from .env, and set it in the environment of both",
        )
    elif env.get("WEBHOOKD_STATE_DIR") and sum(map(bool, map(bundle.record, profile_homes()))) > 1:
        message = "WEBHOOKD_STATE_DIR gives every profile the same spool, so their events would mix"
        yield Finding("error", f"{message}; unset it")


def _autostart(config: Config) -> Iterator[Finding]:
    state_dir = config.state_dir
    if (state_dir / launch.STARTING).exists() and launch.is_needed(str(state_dir)):
        yield Finding("warning", f"the last autostarted worker never came up; see {state_dir / launch.LOG}")


def _restarts(config: Config) -> Iterator[Finding]:
    wanted = _subscriptions(config)
    running = loads.running(config.state_dir)
    for process in (process for process in running if process["via"] == "plugin"):
        needed = {hook for hook in process["hooks"] if wanted.wants(hook)}
        missing = needed.difference(process["registered"])
        derives = REQUEST not in process["hooks"] and wanted.wants(RESOLVED)
        if derives and not set(prompts.HOOKS) <= set(process["registered"]):
            missing.add(REQUEST)
        hermes = f"restart Hermes (pid {process['pid']})"
        if missing:
            yield Finding("error", f"{hermes}: until then it does not capture {', '.join(sorted(missing))}")
        elif process["digest"] != dig(bundle.record(config.path.parent), "digest"):
            yield Finding("warning", f"{hermes}: it runs the plugin as it was before the last install")
        elif process["builtin_sends"] and not any(e.in_hooks for e in config.endpoints.values()):
            yield Finding("warning", f"{hermes}: until then its built-in sender serves the moved entries")
    pid = _gateway_pid(config.path.parent)
    if pid and not running and _enabled(config):
        yield Finding("error", f"restart the Hermes gateway (pid {pid}): it has not loaded the plugin")


def _event_names(endpoint: Endpoint, hermes: dict[str, Any] | None) -> Iterator[Finding]:
    """`hermes` is what the last Hermes to load the plugin said of itself."""
    subject = f'endpoint "{endpoint.name}"'
    hooks = set(hermes["hooks"]) if hermes else catalog.PLUGIN_EVENTS
    if names := [name for name in endpoint.events if catalog.is_gateway_only(name)]:
        yield Finding("ok", f"{subject}: only `hermes gateway` fires {', '.join(names)}")
    for name in endpoint.events:
        if name in hooks | {REQUEST, RESOLVED} or "*" in name or name.startswith(OWN_PREFIX):
            continue
        if name in catalog.PLUGIN_EVENTS:
            message = f"this Hermes never fires {name}; that takes Hermes {catalog.since(name)}"
            yield Finding("warning", f"{subject}: {message}")
        elif not catalog.is_known(name) and not catalog.misspelling_of(name):  # the loader reports those
            message = f"Hermes never fires {name}; ignore this if you emit it yourself"
            yield Finding("warning", f"{subject}: {message}")
    if Subscriptions(endpoint.events).wants(REQUEST) and not (hermes and REQUEST in hooks):
        covered = f"{REQUEST} covers approvals and clarify; sudo prompts need a newer Hermes (after 0.21.3)"
        yield Finding("ok", f"{subject}: {covered}")


def _left_to_hermes(config: Config) -> Iterator[Finding]:
    hermes = loads.latest(config.state_dir)
    sender = "Hermes's built-in sender"
    if not (hermes and hermes["builtin_sender"]):
        sender = "the built-in sender of a newer Hermes"
    for endpoint in config.endpoints.values():
        if not endpoint.in_hooks:
            continue
        subject = f'endpoint "{endpoint.name}" stands under hooks.outbound, where {sender} takes it'
        if ours := sorted(endpoint.keys - HERMES_KEYS):
            yield Finding("error", f"{subject} and ignores {', '.join(ours)}; {_run_install(config)}")
        else:
            yield Finding("warning", f"{subject} and retries only once; {_run_install(config)}")


def _shell_hooks(document: Any) -> list[tuple[str, str]]:
    """The event and command of each shell hook that runs `webhookd hook`."""
    hooks = dig(document, "hooks")
    return [
        (str(event), command.strip())
        for event, entries in (hooks.items() if isinstance(hooks, dict) else ())
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(command := dig(entry, "command"), str) and _OUR_SHELL_HOOK.search(command)
    ]


def _consent(
    config: Config, document: Any, env: Environment, hooks: list[tuple[str, str]]
) -> Iterator[Finding]:
    if _is_on(dig(document, "hooks_auto_accept")) or _is_on(env.get("HERMES_ACCEPT_HOOKS")):
        return
    approvals = dig(_read_json(config.path.with_name("shell-hooks-allowlist.json")), "approvals") or []
    approved = [(dig(approval, "event"), dig(approval, "command")) for approval in approvals]
    for event, command in hooks:
        if (event, command) not in approved and "${" not in command:
            yield Finding(
                "error",
                f"the shell hook on {event} lacks consent, so without a terminal Hermes silently skips it; "
                "run `hermes --accept-hooks` once",
            )


def _without_plugin(config: Config, hooks: list[tuple[str, str]]) -> Iterator[Finding]:
    hooked = {event for event, _ in hooks}
    yield Finding("ok", f"shell hooks capture {', '.join(sorted(hooked))}")
    if any(endpoint.in_hooks for endpoint in config.endpoints.values()):
        message = (
            "a newer Hermes also sends the entries under hooks.outbound itself, so events would go twice"
        )
        yield Finding("warning", f"{message}; move them to webhookd.outbound")
    if missing := sorted(
        filter(catalog.is_known, _subscriptions(config).events - hooked - catalog.OWN_EVENTS)
    ):
        message = f"no shell hook captures {', '.join(missing)}, and the plugin is not installed"
        yield Finding("error", f"{message}; add a hook for each, or {_run_install(config)}")


def _captured_twice(config: Config, hooks: list[tuple[str, str]]) -> Iterator[Finding]:
    wanted = _subscriptions(config)
    for event, command in hooks:
        if wanted.wants(event) and "--config" not in command and "--profile" not in command:
            message = f"{event} arrives twice, from the plugin and from `webhookd hook`"
            yield Finding("error", f"{message}; remove that shell hook from hooks.{event}")


def _gateway_pid(home: Path) -> int | None:
    pid = dig(_read_json(home / "gateway.pid"), "pid")
    if sys.platform == "win32" or type(pid) is not int or pid <= 1:
        return None
    try:
        os.getpgid(pid)
    except (OSError, OverflowError):
        return None
    return pid


def _run_install(config: Config) -> str:
    option = ""
    if config.path.parent != locate.hermes_home():
        profile = locate.profile_of(config.path) or "default"
        known = locate.profile_home("default") in (config.path.parent, config.path.parent.parent.parent)
        option = f" --profile {profile}" if known else f" --config {shlex.quote(str(config.path))}"
    return f"run `webhookd hermes install{option}`"


def _enabled(config: Config) -> list[Endpoint]:
    return [endpoint for endpoint in config.endpoints.values() if endpoint.enabled]


def _subscriptions(config: Config) -> Subscriptions:
    return Subscriptions(name for endpoint in _enabled(config) for name in endpoint.events)


def _is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
