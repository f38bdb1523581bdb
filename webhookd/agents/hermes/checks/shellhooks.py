"""Checks of the shell hooks that run `webhookd hook`."""

import re
from collections.abc import Iterator
from typing import Any

from webhookd.agents.hermes import catalog, control, profiles
from webhookd.agents.hermes.plugin.loads import read_json
from webhookd.agents.hermes.subscriptions import dig, is_on
from webhookd.config import Config
from webhookd.config.environment import Environment
from webhookd.health.judge import Finding

_OUR_SHELL_HOOK = re.compile(r"\bwebhookd\b.*\shook\b")
# The least from which the rules can tell how a turn went.
_FOR_SUMMARIES = {
    *("pre_llm_call", "post_api_request", "api_request_error"),
    *("post_tool_call", "post_llm_call", "on_session_end"),
}


def find(document: Any) -> list[tuple[str, str]]:
    """The event and command of each shell hook that runs `webhookd hook`."""
    hooks = dig(document, "hooks")
    return [
        (str(event), command.strip())
        for event, entries in (hooks.items() if isinstance(hooks, dict) else ())
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(command := dig(entry, "command"), str) and _OUR_SHELL_HOOK.search(command)
    ]


def consent(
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


def without_plugin(config: Config, hooks: list[tuple[str, str]]) -> Iterator[Finding]:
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


def captured_twice(config: Config, hooks: list[tuple[str, str]]) -> Iterator[Finding]:
    wanted = control.subscriptions_of(config)
    for event, command in hooks:
        if wanted.wants(event) and "--config" not in command and "--profile" not in command:
            message = f"{event} arrives twice, from the plugin and from `webhookd hook`"
            yield Finding("error", f"{message}; remove that shell hook from hooks.{event}")
