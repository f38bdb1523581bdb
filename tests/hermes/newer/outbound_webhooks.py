"""A stand-in for the sender that newer Hermes has at `agent.outbound_webhooks`, by its documented rules.

It sends before the callback returns, unsigned and once: the handover depends only on what it takes.
"""

import json
import re
import urllib.request

from hermes_cli.config import load_config
from hermes_cli.plugins import VALID_HOOKS, get_plugin_manager


def start():
    """Runs once, after the plugins have loaded. A later edit of the config needs a restart."""
    entries = (load_config().get("hooks") or {}).get("outbound")
    taken = set()
    for entry in entries if isinstance(entries, list) else []:
        url, events = entry.get("url", "").strip(), entry.get("events")
        if not url.lower().startswith(("http://", "https://")) or not isinstance(events, list):
            continue
        for event in VALID_HOOKS.intersection(events):
            if (event, url) not in taken:
                taken.add((event, url))
                get_plugin_manager()._hooks.setdefault(event, []).append(_sender(event, url, entry))


def _sender(event, url, entry):
    matcher = entry.get("matcher") if event in ("pre_tool_call", "post_tool_call") else None

    def send(tool_name=None, session_id="", **_):
        if not matcher or re.fullmatch(matcher, tool_name or ""):
            body = {"hook_event_name": event, "tool_name": tool_name, "session_id": session_id}
            urllib.request.urlopen(url, json.dumps(body).encode(), timeout=30).close()

    return send
