"""Checks that the Hermes which runs here hands over every event that the endpoints name."""

import fnmatch
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from webhookd.agents.hermes import bundle, catalog, control, profiles
from webhookd.agents.hermes.plugin import capture, loads, prompts
from webhookd.agents.hermes.plugin.loads import read_json
from webhookd.agents.hermes.subscriptions import REQUEST, RESOLVED, Subscriptions, dig
from webhookd.config import Config, Endpoint
from webhookd.config.entry import HERMES_KEYS
from webhookd.event import OWN_PREFIX
from webhookd.health.judge import Finding

_SAME_CALL_ID = "agents run tools at the same moment under one tool call id"
_SKIPPED_WHEN = {
    **dict.fromkeys(("transform_tool_result", "transform_terminal_output"), _SAME_CALL_ID),
    **dict.fromkeys(("pre_verify", "post_gateway_admission"), "two agents fire one at the same moment"),
    **dict.fromkeys(("pre_auxiliary_call", "post_auxiliary_call"), "side calls of one turn overlap"),
}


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
        if missing:
            yield Finding("error", f"{hermes}: until then it does not capture {', '.join(sorted(missing))}")
        elif process["digest"] != dig(bundle.record(config.path.parent), "digest"):
            yield Finding("warning", f"{hermes}: it runs the plugin as it was before the last install")
        elif process["builtin_sends"] and not any(e.in_hooks for e in config.endpoints.values()):
            yield Finding("warning", f"{hermes}: until then its built-in sender serves the moved entries")
    pid = _gateway_pid(config.path.parent)
    if pid and wanted.events and pid not in {process["pid"] for process in running}:
        yield Finding("error", f"{_restart(pid, is_gateway=True)}: it has not loaded the plugin")


def _restart(pid: int, *, is_gateway: bool) -> str:
    """From Hermes 0.23 on the gateway also runs the terminal's turns, so closing that is not enough."""
    if is_gateway:
        return f"restart the Hermes gateway (pid {pid}) with `hermes gateway restart`"
    return f"restart Hermes (pid {pid})"


def event_names(endpoint: Endpoint, hermes: dict[str, Any] | None) -> Iterator[Finding]:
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


def skipped_callbacks(config: Config, document: Any, hermes: dict[str, Any] | None) -> Iterator[Finding]:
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


def left_to_hermes(config: Config, hermes: dict[str, Any] | None) -> Iterator[Finding]:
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
