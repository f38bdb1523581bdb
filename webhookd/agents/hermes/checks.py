"""For `doctor` and `status`: whatever on Hermes's side keeps an event from reaching the spool."""

import fnmatch
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from webhookd import presence
from webhookd.agents import cost
from webhookd.agents.answering import offers
from webhookd.agents.hermes import bundle, catalog, control, cron, handover, launch, profiles
from webhookd.agents.hermes.plugin import answering, capture, loads, prompts
from webhookd.agents.hermes.plugin.loads import read_json
from webhookd.agents.hermes.subscriptions import REQUEST, RESOLVED, Subscriptions, dig, entries_of, is_on
from webhookd.config import Config, Endpoint, locate
from webhookd.config.editing import yamltext
from webhookd.config.entry import HERMES_KEYS
from webhookd.config.environment import Environment
from webhookd.encoding import decode_text
from webhookd.errors import ConfigError
from webhookd.event import OWN_PREFIX
from webhookd.formats.body import lets_through
from webhookd.health.judge import Finding

_SAME_CALL_ID = "agents run tools at the same moment under one tool call id"
_SKIPPED_WHEN = {
    **dict.fromkeys(("transform_tool_result", "transform_terminal_output"), _SAME_CALL_ID),
    **dict.fromkeys(("pre_verify", "post_gateway_admission"), "two agents fire one at the same moment"),
    **dict.fromkeys(("pre_auxiliary_call", "post_auxiliary_call"), "side calls of one turn overlap"),
}

_OUR_SHELL_HOOK = re.compile(r"\bwebhookd\b.*\shook\b")
# The least from which the rules can tell how a turn went.
_FOR_SUMMARIES = {
    *("pre_llm_call", "post_api_request", "api_request_error"),
    *("post_tool_call", "post_llm_call", "on_session_end"),
}

_USUAL_MANAGED_DIR = "/etc/hermes"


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

    hooks = _shell_hooks(document)
    hermes = loads.latest(config.state_dir)
    findings = list(_environment(env, has_loaded=hermes is not None))
    findings += [*_consent(config, document, env, hooks), *_autostart(config)]
    findings += _buttons(config, document) if config.answers else ()
    findings += [*_other_profiles(config), *_managed_config(config), *_budget(config, document)]
    findings += _jobs(config) if cron.is_wanted(config) else ()
    if hooks and not bundle.record(config.path.parent):
        return [*findings, *_without_plugin(config, hooks)]
    findings += _plugin(config, document)
    if handover.is_enabled(document):
        findings += [*restarts(config), *_captured_twice(config, hooks)]
    for endpoint in config.endpoints.values():
        if endpoint.enabled:
            findings += _event_names(endpoint, hermes)
    return [
        *findings,
        *_skipped_callbacks(config, document, hermes),
        *_left_to_hermes(config, hermes),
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


def _jobs(config: Config) -> Iterator[Finding]:
    found = cron.read(config.path.parent, time.time())
    for path, why in found.unreadable.items():
        yield Finding("warning", cron.cannot_read(path, why))
    if count := len(found.scheduled):
        subject = f"{count:,} cron job{'s' * (count > 1)}"
        if not launch.is_needed(str(config.state_dir)):
            yield Finding("ok", f"a worker is watching {subject}")
            return
        fix = "keep `webhookd run` running, as `webhookd service --install` does"
        if config.settings.autostart and bundle.record(config.path.parent):
            fix = f"start Hermes or its gateway, which starts one, or {fix}"
        yield Finding("warning", f"no worker is watching {subject}, so a failure raises no alert yet; {fix}")


def _buttons(config: Config, document: Any) -> Iterator[Finding]:
    """Why a prompt would have no buttons, or had none."""
    if not bundle.record(config.path.parent):
        yield Finding(
            "warning", f"prompts have no buttons without the plugin; {profiles.run_install(config.path)}"
        )
    if dig(document, "plugins", "isolation") == "host":
        message = "prompts have no buttons, since `plugins.isolation: host` keeps the plugin outside Hermes"
        yield Finding("warning", message)
    for kind, why in offers.why_not(config.state_dir).items():
        message = f"the latest {'approval' if kind == 'approval' else 'question'} had no buttons: {why}"
        if why.startswith(answering.NOT_FOUND):
            advice = "it can in the classic terminal and the gateway of Hermes 0.19.0 and 0.22"
            yield Finding("warning", f"{message}; {advice}")
        else:
            yield Finding("ok", message)
    for endpoint in config.endpoints.values():
        if endpoint.answer and not lets_through(endpoint, "prompt"):
            message = (
                "its alerts leave out extra.prompt, so an approval has only Deny, and a question no buttons"
            )
            yield Finding("warning", f'endpoint "{endpoint.name}": {message}')


# Whether the Hermes that runs here hands over every event that the endpoints name.


def restarts(config: Config) -> Iterator[Finding]:
    wanted = control.subscriptions_of(config)
    running = loads.running(config.state_dir)
    gateways = {process["pid"] for process in running if process["via"] == "gateway"}
    for process in (process for process in running if process["via"] == "plugin"):
        needed = {hook for hook in process["hooks"] if wanted.wants(hook)}
        captured = set(process["registered"])
        if capture.TOOL_START in process.get("middleware", ()):
            captured.add("pre_tool_call")
        missing = needed - captured
        if not process.get("summarises"):
            missing |= wanted.derived
        derives = REQUEST not in process["hooks"] and wanted.wants(RESOLVED)
        if derives and not set(prompts.HOOKS) <= captured:
            missing.add(REQUEST)
        hermes = _restart(process["pid"], is_gateway=process["pid"] in gateways)
        if missing and process.get("follows_config"):
            names = ", ".join(sorted(missing))
            yield Finding("ok", f"Hermes (pid {process['pid']}) captures {names} from its next turn on")
            missing = set()
        if missing:
            yield Finding("error", f"{hermes}: until then it does not capture {', '.join(sorted(missing))}")
        elif process["digest"] != dig(bundle.record(config.path.parent), "digest"):
            yield Finding("warning", f"{hermes}: it runs the plugin as it was before the last install")
        elif process["builtin_sends"] and not any(e.in_hooks for e in config.endpoints.values()):
            yield Finding("warning", f"{hermes}: until then its built-in sender serves the moved entries")
    pid = _gateway_pid(config.path.parent)
    if pid and wanted.events and pid not in {process["pid"] for process in running}:
        yield Finding("error", f"{_restart(pid, is_gateway=True)}: it has not loaded the plugin")


def _budget(config: Config, document: dict[str, Any]) -> Iterator[Finding]:
    """Other models, such as a fallback, are reported once they have been called."""
    chosen = dig(document, "model")
    named = chosen if isinstance(chosen, str) else dig(chosen, "default")
    model, provider, url = (
        str(each or "") for each in (named, dig(chosen, "provider"), dig(chosen, "base_url"))
    )
    can_tell = config.settings.budget.is_set and model and "${" not in model + provider + url
    if can_tell and not cost.has_price(model, provider, url, config.settings.prices):
        yield Finding("warning", cost.no_price(model))


def _restart(pid: int, *, is_gateway: bool) -> str:
    """From Hermes 0.23 on the gateway also runs the terminal's turns, so closing that is not enough."""
    if is_gateway:
        return f"restart the Hermes gateway (pid {pid}) with `hermes gateway restart`"
    return f"restart Hermes (pid {pid})"


def _event_names(endpoint: Endpoint, hermes: dict[str, Any] | None) -> Iterator[Finding]:
    """`hermes` is what the last Hermes to load the plugin said of itself."""
    subject = f'endpoint "{endpoint.name}"'
    hooks = set(hermes["hooks"]) if hermes else catalog.PLUGIN_EVENTS
    if names := [name for name in endpoint.events if catalog.is_gateway_only(name)]:
        yield Finding("ok", f"{subject}: only `hermes gateway` fires {', '.join(names)}")
    for name in endpoint.events:
        matches = catalog.is_wildcard(name) and fnmatch.filter(hooks | catalog.KNOWN_EVENTS, name)
        if name in hooks | {REQUEST, RESOLVED} or matches or name.startswith(OWN_PREFIX):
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


def _skipped_callbacks(config: Config, document: Any, hermes: dict[str, Any] | None) -> Iterator[Finding]:
    """Name the events that a newer Hermes may withhold, and that the plugin cannot make up for."""
    if not hermes or set(hermes["hooks"]) <= catalog.HOOKS_IN_0_19:
        return
    if dig(document, "plugins", "hook_callback_timeout") in (0, "0"):
        return
    wanted = control.subscriptions_of(config)
    at_risk = {name: when for name, when in _SKIPPED_WHEN.items() if wanted.wants(name)}
    if dig(document, "plugins", "isolation") == "host" and (wanted.derived or wanted.wants("post_tool_call")):
        at_risk["post_tool_call"] = _SAME_CALL_ID
    for when in dict.fromkeys(at_risk.values()):
        if names := [name for name in at_risk if at_risk[name] == when and name in hermes["hooks"]]:
            yield Finding(
                "warning",
                f"this Hermes can drop {' and '.join(names)} when {when}; `plugins.hook_callback_timeout: 0` "
                "in its config prevents that, but lifts the time limit of every plugin",
            )


def _left_to_hermes(config: Config, hermes: dict[str, Any] | None) -> Iterator[Finding]:
    sender = "Hermes's built-in sender"
    if not (hermes and hermes["builtin_sender"]):
        sender = "the built-in sender of a newer Hermes"
    for endpoint in config.endpoints.values():
        if not endpoint.in_hooks:
            continue
        subject = f'endpoint "{endpoint.name}" stands under hooks.outbound, where {sender} takes it'
        if ours := sorted(endpoint.keys - HERMES_KEYS):
            yield Finding(
                "error", f"{subject} and ignores {', '.join(ours)}; {profiles.run_install(config.path)}"
            )
        else:
            yield Finding("warning", f"{subject} and retries only once; {profiles.run_install(config.path)}")


def _gateway_pid(home: Path) -> int | None:
    pid = dig(read_json(home / "gateway.pid"), "pid")
    if sys.platform == "win32" or type(pid) is not int or pid <= 1:
        return None
    try:
        os.getpgid(pid)
    except (OSError, OverflowError):
        return None
    return pid


# The shell hooks that run `webhookd hook`.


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
    if is_on(dig(document, "hooks_auto_accept")) or is_on(env.get("HERMES_ACCEPT_HOOKS")):
        return
    approvals = dig(read_json(config.path.with_name("shell-hooks-allowlist.json")), "approvals") or []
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
    wanted = control.subscriptions_of(config)
    needed = wanted.events - wanted.derived - catalog.OWN_EVENTS | (
        _FOR_SUMMARIES if wanted.derived else set()
    )
    if missing := sorted(filter(catalog.is_known, needed - hooked)):
        message = f"no shell hook captures {', '.join(missing)}, and the plugin is not installed"
        yield Finding("error", f"{message}; add a hook for each, or {profiles.run_install(config.path)}")


def _captured_twice(config: Config, hooks: list[tuple[str, str]]) -> Iterator[Finding]:
    wanted = control.subscriptions_of(config)
    for event, command in hooks:
        if wanted.wants(event) and "--config" not in command and "--profile" not in command:
            message = f"{event} arrives twice, from the plugin and from `webhookd hook`"
            yield Finding("error", f"{message}; remove that shell hook from hooks.{event}")


# Entries that stand in another file than the one being checked, and that nothing sends.


def _other_profiles(config: Config) -> Iterator[Finding]:
    home, homes = config.path.parent, profiles.homes()
    if home not in homes:
        return
    for other in homes:
        path = other / locate.HERMES_NAME
        if other == home or not entries_of(document := _load(path)):
            continue
        subject = f'the profile "{locate.profile_of(path)}" has entries'
        if not (bundle.record(other) and handover.is_enabled(document)) and not _shell_hooks(document):
            yield Finding(
                "error", f"{subject} and no plugin to capture for them; {profiles.run_install(path)}"
            )


def _managed_config(config: Config) -> Iterator[Finding]:
    """Hermes lays an administrator's config over the profile's. webhookd reads only the profile's."""
    noted = dig(loads.latest(config.state_dir), "managed_dir")  # A service may have its own environment.
    folder = os.environ.get("HERMES_MANAGED_DIR", "").strip() or noted or _USUAL_MANAGED_DIR
    path = Path(folder, locate.HERMES_NAME)
    document = _load(path)
    if entries := entries_of(document):
        names = ", ".join(
            f'"{entry["name"]}"' if entry.get("name") else "an unnamed one" for entry in entries
        )
        message = f"Hermes loads entries from {path} ({names}), but webhookd does not send them"
        yield Finding("error", f"{message}; move them to {config.path}")
    if handover.is_switched_off(document):
        yield Finding(
            "error", f"{path} keeps the plugin from loading; ask whoever manages it to enable webhookd"
        )


def _load(path: Path) -> Any:
    try:
        return yamltext.load(decode_text(path.read_bytes()))
    except (OSError, ValueError):
        return None
