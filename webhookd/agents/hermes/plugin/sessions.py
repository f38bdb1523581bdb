"""What later hooks leave out about a session: its platform, and whether a webhook started it."""

from collections import OrderedDict
from typing import Any

from ..subscriptions import dig
from . import host

HOOKS = ("on_session_start", "pre_llm_call", "subagent_start")

Derived = tuple[str, dict[str, Any]]  # the name and arguments of a hook that Hermes did not fire

_REMEMBERED = 10_000
# A route with `cron_job` starts a run that only these words in its prompt tell from a scheduled one.
_WOKEN_JOB = "## Run Context\nThis run was triggered by webhook event "


class Recent(OrderedDict[str, Any]):
    """Keeps only the keys that were set most recently, since a gateway runs for months."""

    def remember(self, key: object, value: Any) -> None:
        if key and isinstance(key, str):
            self[key] = value
            self.move_to_end(key)
            if len(self) > _REMEMBERED:
                self.popitem(last=False)


class Sessions:
    def __init__(self) -> None:
        self._platforms = Recent()
        self._woken = Recent()
        self._job_starts = Recent()

    def in_order(self, hook: str, arguments: dict[str, Any]) -> list[Derived]:
        """The events to capture now. A cron run's start waits for its prompt, which says if it was woken."""
        session = session_of(arguments)
        if hook == "on_session_start" and arguments.get("platform") == "cron" and session:
            self._job_starts.remember(session, arguments)
            return []
        if start := self._job_starts.pop(session, None):
            self.observe(arguments)
            return [("on_session_start", start), (hook, arguments)]
        return [(hook, arguments)]

    def observe(self, arguments: dict[str, Any]) -> bool:
        """Learn from a hook's arguments, and say whether a webhook set off the run that they are of."""
        session = session_of(arguments)
        platform = arguments.get("platform") or _platform_of_message(arguments)
        if platform:
            self._platforms.remember(session, platform)
        woken = platform == "webhook" or session in self._woken or host.session_platform() == "webhook"
        woken = woken or (platform == "cron" and _WOKEN_JOB in str(arguments.get("user_message")))
        if woken:
            self._woken.remember(session, True)
            self._woken.remember(arguments.get("child_session_id"), True)
        return woken

    def platform(self, session: str) -> str:
        return str(self._platforms.get(session) or host.session_platform())


def session_of(arguments: dict[str, Any]) -> str:
    return str(arguments.get("session_id") or arguments.get("parent_session_id") or "")


def _platform_of_message(arguments: dict[str, Any]) -> object:
    """The hooks that fire before there is a session hold the platform inside the message."""
    source = getattr(arguments.get("event"), "source", None)
    return getattr(getattr(source, "platform", None), "value", None) or dig(arguments, "source", "platform")
