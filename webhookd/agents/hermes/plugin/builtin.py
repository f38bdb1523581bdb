"""What Hermes's built-in sender took when this process started, so that webhookd sends exactly the rest."""

import re
from typing import Any

from ....spool import url_hash
from ..subscriptions import dig
from . import host

_TOOL_EVENTS = ("pre_tool_call", "post_tool_call")


class BuiltinSender:
    """Follows that sender's own rules for reading `hooks.outbound`, which are stricter than ours."""

    def __init__(self, config: dict[str, Any], hooks: frozenset[str]) -> None:
        self._isolated = host.isolates_plugins()
        self._matchers: dict[str, dict[str, re.Pattern[str] | None]] = {}  # by event, then by URL hash
        entries = dig(config, "hooks", "outbound")
        if not isinstance(entries, list) or not host.has_builtin_sender():
            return
        for entry in entries:
            url, events = dig(entry, "url"), dig(entry, "events")
            if isinstance(url, str) and re.match(r"\s*https?://", url, re.I) and isinstance(events, list):
                for event in events:
                    if isinstance(event, str) and event in hooks:
                        matcher = _matcher(entry.get("matcher")) if event in _TOOL_EVENTS else None
                        self._matchers.setdefault(event, {}).setdefault(url_hash(url), matcher)

    @property
    def took_any(self) -> bool:
        return bool(self._matchers)

    def urls(self, event: str, tool_name: object) -> list[str]:
        """The hash of each URL that Hermes itself sends this event to."""
        # Not every way of starting Hermes starts its sender. An isolated plugin cannot tell.
        if not (self._isolated or host.builtin_sender_loaded()):
            return []
        return [
            url
            for url, matcher in self._matchers.get(event, {}).items()
            if matcher is None or (isinstance(tool_name, str) and matcher.fullmatch(tool_name))
        ]


def _matcher(text: object) -> re.Pattern[str] | None:
    if not isinstance(text, str) or not text.strip():
        return None
    try:
        return re.compile(text.strip())
    except re.error:
        return re.compile(re.escape(text.strip()))
