"""Everything that is asked of Hermes itself. Its modules are no contract, so any question may fail."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..subscriptions import dig, is_on

_BUILTIN_SENDER = "agent.outbound_webhooks"
_CWD = "agent.runtime_cwd"


def home() -> str | None:
    """The home of the profile that is firing. One gateway may serve several."""
    found = _ask("hermes_constants", "get_hermes_home")
    return os.path.abspath(found) if found else None


def profile_name() -> str | None:
    name = _ask("hermes_cli.profiles", "get_active_profile_name")
    return name if isinstance(name, str) else None


def cwd() -> str:
    """The folder that the firing session works in. A gateway runs many, none of them in its own folder."""
    # Hermes's `resolve_agent_cwd` would log a warning for each event whose folder is in a container.
    pinned = _ask(_CWD, "scoped_session_cwd") or _ask(_CWD, "_session_cwd_override")
    configured = _ask(_CWD, "scope_terminal_cwd")
    for folder in (pinned, os.environ.get("TERMINAL_CWD") if configured is None else configured):
        if isinstance(folder, str) and os.path.isdir(folder := os.path.expanduser(folder)):
            return os.path.abspath(folder)
    try:
        return os.getcwd()
    except OSError:
        return ""


def has_remote_config() -> bool:
    return os.environ.get("HERMES_CONFIG_BACKEND", "").strip().lower() == "remote"


def config(*, expanded: bool = True) -> dict[str, Any] | None:
    """The firing profile's config, with or without `${VAR}` filled in."""
    found = _ask("hermes_cli.config", "load_config" if expanded else "read_raw_config")
    return found if isinstance(found, dict) else None


def hook_names() -> frozenset[str] | None:
    try:
        return frozenset(import_module("hermes_cli.plugins").VALID_HOOKS)
    except Exception:
        return None


def variable(name: str, *, launch_profile: bool) -> str | None:
    """A variable as the firing profile sees it. The environment is the launch profile's alone."""
    value = _ask("agent.secret_scope", "get_secret", name)
    if isinstance(value, str):
        return value
    return os.environ.get(name) if launch_profile else None


def session_platform() -> str:
    """Where the message that started this turn came from, if the gateway knows."""
    if "gateway.session_context" not in sys.modules:
        return ""
    return str(_ask("gateway.session_context", "get_session_env", "HERMES_SESSION_PLATFORM") or "")


def redact(text: str) -> str:
    """The text after Hermes's redactor, forced on; empty if that fails."""
    for options in ({"redact_url_credentials": True}, {}):  # not every Hermes has the option
        redacted = _ask("agent.redact", "redact_sensitive_text", text, force=True, **options)
        if isinstance(redacted, str):
            return redacted
    return ""


def tool_verdict(tool_name: str, result: object) -> dict[str, Any]:
    """What Hermes says of this result in `post_tool_call`."""
    verdict = _ask("model_tools", "_tool_result_observer_fields", tool_name, result) or (None,) * 3
    return dict(zip(("status", "error_type", "error_message"), verdict, strict=False))


def usage(raw: object, provider: object, api_mode: object) -> dict[str, Any]:
    """A provider's counts as `post_api_request` has them. Raises AttributeError if Hermes cannot say."""
    read = _ask("agent.usage_pricing", "normalize_usage", raw, provider=provider, api_mode=api_mode)
    kinds = ("prompt", "input", "output", "cache_read", "cache_write", "reasoning")
    return {f"{kind}_tokens": getattr(read, f"{kind}_tokens") for kind in kinds}


def watch_side_calls(watcher: Callable[[object, object, dict[str, Any]], None]) -> None:
    """On a Hermes with no hook for side calls, listen where it books their tokens, and change nothing."""
    accounting: Any = import_module("agent.aux_accounting")
    book = getattr(accounting.record_aux_usage, "webhookd_wraps", accounting.record_aux_usage)

    def record_aux_usage(response: object, task: object, *rest: Any, **route: Any) -> Any:
        watcher(response, task, route)
        return book(response, task, *rest, **route)

    vars(record_aux_usage)["webhookd_wraps"] = book  # so that a reloaded plugin replaces this watcher
    accounting.record_aux_usage = record_aux_usage


def session_of_side_call() -> str:
    """An agent that stores no sessions has only its conversation's id, which is then its session's."""
    booked = _ask("agent.aux_accounting", "get_accounting_context")
    return str(booked[1] if booked else _ask("agent.portal_tags", "get_conversation_context") or "")


def gateway_approvals(session_key: str) -> list[Any]:
    return list(_ask("tools.approval", "list_gateway_approvals", session_key) or ())


def clarify_timeout() -> object:
    return _ask("tools.clarify_gateway", "get_clarify_timeout")


def working_folder(session_key: str, task_id: object) -> str:
    """Where the session's next command runs, which the agent may have changed with `cd`."""
    keys = (task_id, session_key) if session_key == "default" else (session_key, task_id)
    folders = (_ask("tools.terminal_tool", "get_session_cwd", key) for key in keys if key)
    return str(next(filter(None, folders), None) or _ask("agent.runtime_cwd", "resolve_agent_cwd") or "")


def managed_dir() -> str | None:
    """The folder of an administrator's config, which Hermes lays over the profile's."""
    found = _ask("hermes_cli.managed_scope", "get_managed_dir")
    return os.path.abspath(found) if found else None


def has_builtin_sender() -> bool:
    try:
        return builtin_sender_loaded() or find_spec(_BUILTIN_SENDER) is not None
    except Exception:
        return False


def builtin_sender_loaded() -> bool:
    return _BUILTIN_SENDER in sys.modules


def isolates_plugins() -> bool:
    return bool(dig(config(), "plugins", "isolation") == "host")


def in_safe_mode() -> bool:
    return is_on(os.environ.get("HERMES_SAFE_MODE"))


def _ask(module: str, function: str, /, *arguments: object, **options: object) -> Any:
    try:
        return getattr(sys.modules.get(module) or import_module(module), function)(*arguments, **options)
    except Exception:
        return None
    except SystemExit as error:
        # A remote config that is out of reach raises a subclass. A plain one is a signal handler's.
        if type(error) is SystemExit:
            raise
        return None
