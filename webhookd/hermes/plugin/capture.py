"""From a Hermes hook to a spool file. Nothing here waits, raises, prints or returns a value."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..answers import without_answer
from ..subscriptions import REQUEST, RESOLVED, dig
from . import host, loads, prompts, sessions
from .profile import INSTALLED, Profile

_TOP_LEVEL = frozenset({"tool_name", "args", "session_id", "parent_session_id"})

_log = logging.getLogger("webhookd")
# The capture in charge of each home. It is kept on `sys` because Hermes may import this code twice.
_in_charge: dict[str, "Capture"] = vars(sys).setdefault("_webhookd_captures", {})


def register(ctx: Any, home: str) -> None:
    """The plugin's entry point."""
    with _never_raising():
        capture = Capture(host.home() or home, via="plugin")
        if earlier := _in_charge.get(capture.home):
            capture.sessions, capture.prompts = earlier.sessions, earlier.prompts
        hooks = capture.hooks_needed()
        for hook in hooks:
            ctx.register_hook(hook, _callback(capture, hook))
        _in_charge[capture.home] = capture
        capture.announce(hooks)


def gateway_handler(home: str) -> Callable[[str, dict[str, Any]], None]:
    """The gateway hook's entry point."""
    with _never_raising():
        if _plugin_is_on():
            capture = Capture(host.home() or home, via="gateway")
            capture.announce([])
            return capture.fire
    return lambda hook, context: None


class Capture:
    def __init__(self, home: str, *, via: str) -> None:
        self.home = home
        self.sessions = sessions.Sessions()
        self.prompts = prompts.Prompts(self.sessions)
        self._via = via
        self._own = Profile(home, launch_profile=True)
        self._profiles = {home: self._own}
        self._names: dict[str, str] = {}
        self._derives = REQUEST not in self._own.hooks

    def fire(self, hook: str, arguments: dict[str, Any]) -> None:
        with _never_raising():
            if profile := self._firing_profile():
                self._write(profile, hook, arguments)
                if self._derives and (derived := self.prompts.derive(hook, arguments)):
                    self._write(profile, *derived)

    def hooks_needed(self) -> list[str]:
        profiles = [self._own, *self._multiplexed_profiles()]
        known = self._own.hooks
        needed = {hook for hook in known for profile in profiles if profile.wants(hook)}
        if self._derives and any(profile.wants(RESOLVED) for profile in profiles):
            needed.update(prompts.HOOKS)
        if needed:
            needed.update(sessions.HOOKS)
        return sorted(needed & known)

    def announce(self, registered: list[str]) -> None:
        """Say that this process captures, and see to what earlier ones left undelivered."""
        facts = {
            "digest": self._own.digest,
            "registered": registered,
            "hooks": sorted(self._own.hooks),
            "builtin_sender": host.has_builtin_sender(),
            "builtin_sends": bool(self._own.builtin and self._own.builtin.took_any),
        }
        with _never_raising():
            loads.announce(self._own.state_dir, self._via, facts)
        with _never_raising():
            self._own.resume_backlog()

    def _write(self, profile: Profile, hook: str, arguments: dict[str, Any]) -> None:
        woken = self.sessions.observe(arguments)
        if not profile.wants(hook):
            return
        if profile.home not in self._names:
            self._names[profile.home] = host.profile_name() or profile.name
        event = _event(hook, arguments, self._names[profile.home])
        with _never_raising():  # a worker that cannot start must not cost the derived event
            profile.write(without_answer(event | {"woken": True} if woken else event), via=self._via)

    def _firing_profile(self) -> Profile | None:
        home = host.home() or self.home
        if home not in self._profiles and Path(home, INSTALLED).exists():
            self._profiles[home] = Profile(home, launch_profile=False)
        return self._profiles.get(home)

    def _multiplexed_profiles(self) -> Iterator[Profile]:
        """A gateway that serves every profile may load plugins only once, for all of them."""
        config = host.config()
        multiplexed = dig(config, "gateway", "multiplex_profiles") or dig(config, "multiplex_profiles")
        if multiplexed or os.environ.get("GATEWAY_MULTIPLEX_PROFILES"):
            home = Path(self.home)
            root = home.parent.parent if home.parent.name == "profiles" else home
            for other in (root, *root.glob("profiles/*")):
                with suppress(OSError):
                    yield Profile(str(other), launch_profile=False)


def _callback(capture: Capture, hook: str) -> Callable[..., None]:
    def webhookd(**arguments: Any) -> None:
        if _in_charge.get(capture.home) is capture:
            capture.fire(hook, arguments)

    return webhookd


def _event(hook: str, arguments: dict[str, Any], profile: str) -> dict[str, Any]:
    """Hermes's own shape, as its shell hooks and its built-in sender have it."""
    try:
        cwd = os.getcwd()
    except OSError:
        cwd = ""
    tool_input = arguments.get("args")
    # In a gateway's `command:*` event `args` is the text after the command, and must not be lost.
    lifted = _TOP_LEVEL - {"args"} if ":" in hook and not isinstance(tool_input, dict) else _TOP_LEVEL
    return {
        "hook_event_name": hook,
        "tool_name": arguments.get("tool_name"),
        "tool_input": tool_input if isinstance(tool_input, dict) else None,
        "session_id": sessions.session_of(arguments),
        "cwd": cwd,
        "profile": profile,
        "extra": {name: value for name, value in arguments.items() if name not in lifted},
    }


def _plugin_is_on() -> bool:
    """Hermes loads gateway hooks regardless, but whoever switched the plugin off meant both."""
    config = host.config()
    if config is None:
        return not host.in_safe_mode()
    enabled, disabled = (dig(config, "plugins", key) or () for key in ("enabled", "disabled"))
    return "webhookd" in enabled and "webhookd" not in disabled and not host.in_safe_mode()


@contextmanager
def _never_raising() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Not a warning, which Hermes would show in the middle of a conversation.
        _log.info("capture failed: %s: %s", type(error).__name__, error)
