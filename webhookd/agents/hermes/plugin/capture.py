"""From a Hermes hook to a spool file. Nothing here waits, raises, prints or changes what Hermes does.

The one exception is `answering`, which is off unless the config asks for it.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..answers import without_answer
from ..subscriptions import REQUEST, RESOLVED, dig
from . import answering, host, jobs, loads, missed, prompts, sessions, turns
from .profile import INSTALLED, Profile

# Kinds of middleware. Hermes calls these for every tool, and never skips one or blocks a tool because of it.
TOOL_START, TOOL_RUN = "tool_request", "tool_execution"
MODEL_RUN = "llm_execution"  # It wraps each model call of a turn.

_TOP_LEVEL = frozenset({"tool_name", "args", "session_id", "parent_session_id"})
_MIDDLEWARE_ONLY = frozenset({"original_args", "middleware_schema_version", "middleware_trace"})

_JOBS_EVERY = 20.0  # seconds; the scheduler itself looks for new jobs once a minute

_log = logging.getLogger("webhookd")
# The capture in charge of each home. It is kept on `sys` because Hermes may import this code twice.
_in_charge: dict[str, "Capture"] = vars(sys).setdefault("_webhookd_captures", {})


def register(ctx: Any, home: str) -> None:
    """The plugin's entry point."""
    with _never_raising():
        capture = Capture(host.home() or home, via="plugin")
        if earlier := _in_charge.get(capture.home):
            capture.take_over(earlier)
        capture.attach(ctx)
        _in_charge[capture.home] = capture


def gateway_handler(home: str) -> Callable[[str, dict[str, Any]], None]:
    """The gateway hook's entry point."""
    with _never_raising():
        if _plugin_is_on():
            capture = Capture(host.home() or home, via="gateway")
            capture.announce()
            capture.keep_jobs_watched()
            return capture.fire
    return lambda hook, context: None


class Capture:
    def __init__(self, home: str, *, via: str) -> None:
        self.home = home
        self.missed = missed.Missed()
        self._sessions = sessions.Sessions()
        self._prompts = prompts.Prompts(self._sessions)
        self._answering = answering.Answering()
        self._calls = turns.Calls()
        self._via = via
        self._own = Profile(home, launch_profile=True)
        self._profiles = {home: self._own}
        self._names: dict[str, str] = {}
        self._derives = REQUEST not in self._own.hooks
        self._summarises = False
        self._begun_before = sessions.Recent()  # sessions whose turn began before summaries were wanted
        self._ctx: Any = None  # It is kept only where callbacks can be registered later too.
        self._hooks: set[str] = set()
        self._middleware: set[str] = set()
        self._registered_for: dict[str, frozenset[str]] = {}  # each profile's subscriptions, by its home
        self._registering = threading.Lock()

    def take_over(self, earlier: "Capture") -> None:
        """Hermes may reload its plugins in the middle of a turn."""
        if earlier._own.digest != self._own.digest:
            return  # Another version of webhookd kept its state in another shape.
        self.missed, self._sessions, self._prompts = earlier.missed, earlier._sessions, earlier._prompts
        self._calls, self._begun_before = earlier._calls, earlier._begun_before
        self._answering = earlier._answering
        self._own.turns = earlier._own.turns or self._own.turns
        self._profiles = earlier._profiles | self._profiles

    def attach(self, ctx: Any) -> None:
        # An isolated plugin lives in another process, which tells Hermes of its callbacks once.
        self._ctx = None if host.isolates_plugins() else ctx
        self._register(ctx)

    def fire(self, hook: str, arguments: dict[str, Any]) -> None:
        with _never_raising():
            if profile := self._firing_profile():
                self._follow_subscriptions(profile)
                for made_up in self.missed.before(hook, arguments) if self._own.skips_callbacks else ():
                    self._capture(profile, *made_up)
                for compression in self._calls.before(arguments):
                    self._capture(profile, *compression)
                self._capture(profile, hook, arguments)

    def run_model(self, next_call: Callable[[], Any], **arguments: Any) -> Any:
        if _in_charge.get(self.home) is not self:
            return next_call()
        return self._calls.run(next_call, arguments, self.fire)

    def side_call(self, response: object, task: object, route: dict[str, Any]) -> None:
        with _never_raising():
            if event := self._calls.side_call(response, task, route):
                self.fire(*event)

    def _follow_subscriptions(self, profile: Profile) -> None:
        """Hermes loads plugins only at its start, but takes a callback at any time."""
        subscribed = profile.subscribed()
        if self._ctx is not None and self._registered_for.get(profile.home) != subscribed:
            with self._registering, _never_raising():
                self._register(self._ctx)
            self._registered_for[profile.home] = subscribed

    def _register(self, ctx: Any) -> None:
        """Give Hermes the callbacks that are needed, and that it does not have yet."""
        summarised = self._summarises
        hooks, middleware = self._callbacks_needed(has_middleware=hasattr(ctx, "register_middleware"))
        # These two stand for the same event, which must not be captured twice.
        hooks -= self._hooks | ({"pre_tool_call"} if TOOL_START in self._middleware else set())
        middleware -= self._middleware | ({TOOL_START} if "pre_tool_call" in self._hooks else set())
        if self._hooks and not (hooks or middleware) and summarised == self._summarises:
            return
        for hook in sorted(hooks):
            ctx.register_hook(hook, _callback(self, hook))
            self._hooks.add(hook)
        callbacks = {TOOL_START: _tool_start(self), TOOL_RUN: self.missed.run_tool, MODEL_RUN: self.run_model}
        for kind in sorted(middleware):
            ctx.register_middleware(kind, callbacks[kind])
            self._middleware.add(kind)
        self.announce()
        if MODEL_RUN in middleware and "post_auxiliary_call" not in self._hooks:
            with _never_raising():
                host.watch_side_calls(self.side_call)

    def _callbacks_needed(self, *, has_middleware: bool) -> tuple[set[str], set[str]]:
        """The hooks, and the kinds of middleware."""
        profiles = [*self._profiles.values(), *self._multiplexed_profiles()]
        known = self._own.hooks
        hooks = {hook for hook in known for profile in profiles if profile.wants(hook)}
        if any(profile.wants(RESOLVED) for profile in profiles):
            hooks.update(prompts.HOOKS if self._derives else prompts.DETAIL_HOOKS)
        # A `pre_tool_call` callback that Hermes skips blocks the tool, so middleware stands in for it.
        keeps_the_hook = not has_middleware or ("pre_tool_call" in hooks and not self._own.skips_callbacks)
        self._summarises = any(profile.turns for profile in profiles)
        if self._summarises:
            hooks.update(turns.HOOKS, prompts.HOOKS if self._derives else ())
        middleware = set()
        if "pre_tool_call" in hooks and not keeps_the_hook:
            hooks.remove("pre_tool_call")
            middleware.add(TOOL_START)
        # An isolated plugin lives in another process, which no call should have to run through.
        may_wrap = has_middleware and not host.isolates_plugins()
        if self._summarises and may_wrap:
            middleware.add(MODEL_RUN)
        if self._own.skips_callbacks:
            if "post_tool_call" in hooks and may_wrap:
                middleware.add(TOOL_RUN)
            hooks.update([later for hook, later in missed.FOLLOWED_BY.items() if hook in hooks])
        # These are always there, also so that each turn is a chance to notice a new subscription.
        return hooks.union(sessions.HOOKS) & known, middleware

    def announce(self) -> None:
        """Say that this process captures, and see to what earlier ones left undelivered."""
        facts = {
            "digest": self._own.digest,
            "registered": sorted(self._hooks),
            "middleware": sorted(self._middleware),
            "follows_config": self._ctx is not None,
            "summarises": self._summarises,
            "hooks": sorted(self._own.hooks),
            "builtin_sender": host.has_builtin_sender(),
            "builtin_sends": bool(self._own.builtin and self._own.builtin.took_any),
            "managed_dir": host.managed_dir(),
        }
        with _never_raising():
            loads.announce(self._own.state_dir, self._via, facts)
        with _never_raising():
            self._own.resume_backlog()
        with _never_raising():
            self._own.have_jobs_watched()

    def keep_jobs_watched(self) -> None:
        """For the gateway, which runs the jobs, and hears of none that `hermes cron create` adds."""
        profiles = {each.home: each for each in (*self._multiplexed_profiles(), self._own)}

        def keep() -> None:
            while True:
                time.sleep(_JOBS_EVERY)
                for profile in profiles.values():
                    with _never_raising():
                        profile.have_jobs_watched()

        threading.Thread(target=keep, name="webhookd-jobs", daemon=True).start()

    def _capture(self, profile: Profile, hook: str, arguments: dict[str, Any]) -> None:
        self._prompts.observe(hook, arguments)
        for event in self._sessions.in_order(hook, arguments):
            self._write(profile, *event)
        if self._derives and (derived := self._prompts.derive(hook, arguments)):
            self._write(profile, *derived)

    def _write(self, profile: Profile, hook: str, arguments: dict[str, Any]) -> None:
        woken = self._sessions.observe(arguments)
        subscribed = hook not in turns.FOR_RULES and profile.wants(hook)
        session = sessions.session_of(arguments)
        if hook == "pre_llm_call":
            self._begun_before.remember(session, not self._summarises)
        # The rules would get only part of a turn that began before its hooks were registered.
        followed = profile.turns if self._summarises and not self._begun_before.get(session) else None
        if not subscribed:
            if not (followed and followed.is_news(hook, arguments)):
                return
            arguments = turns.without_transcripts(arguments)
        if profile.home not in self._names:
            self._names[profile.home] = host.profile_name() or profile.name
        event = _event(hook, arguments, self._names[profile.home])
        if hook == "pre_llm_call":
            event["extra"] |= jobs.named(profile.home, session)
        if hook in (REQUEST, RESOLVED):
            with _never_raising():  # A prompt without its details is still worth an alert.
                event = _event(hook, self._prompts.complete(hook, arguments), event["profile"])
                event["cwd"] = self._prompts.folder(arguments) or event["cwd"]
            with _never_raising():
                if hook == REQUEST:
                    self._answering.begin(profile, event)
                else:
                    event["extra"] |= self._answering.end(event["extra"])
        with _never_raising():  # A worker that cannot start must not cost the events that follow.
            profile.write(without_answer(event | {"woken": True} if woken else event), via=self._via)
        if followed:
            with _never_raising():
                followed.follow(hook, arguments, event["profile"])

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


def _tool_start(capture: Capture) -> Callable[..., None]:
    """Middleware that leaves the request alone, and captures it as the `pre_tool_call` that comes next."""
    callback = _callback(capture, "pre_tool_call")

    def webhookd(**request: Any) -> None:
        arguments = {name: value for name, value in request.items() if name not in _MIDDLEWARE_ONLY}
        callback(**arguments, middleware_trace=[])

    return webhookd


def _event(hook: str, arguments: dict[str, Any], profile: str) -> dict[str, Any]:
    """Hermes's own shape, as its shell hooks and its built-in sender have it."""
    tool_input = arguments.get("args")
    # In a gateway's `command:*` event `args` is the text after the command, and must not be lost.
    lifted = _TOP_LEVEL - {"args"} if ":" in hook and not isinstance(tool_input, dict) else _TOP_LEVEL
    return {
        "hook_event_name": hook,
        "tool_name": arguments.get("tool_name"),
        "tool_input": tool_input if isinstance(tool_input, dict) else None,
        "session_id": sessions.session_of(arguments),
        "cwd": host.cwd(),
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
