"""The loop guard's memory: which sessions a webhook started, and their subagents."""

from collections.abc import Sequence

from sqlalchemy import Connection

from webhookd.event import Event
from webhookd.outbox import memos


def mark(connection: Connection, events: Sequence[Event], now: float) -> tuple[list[bool], dict[str, str]]:
    """Say which events are woken, and return the memos that later events will need."""
    keys = {session: memos.key("woken", session) for session in {e.session_id for e in events} if session}
    recalled = memos.recall(connection, keys.values(), now)
    woken = {session for session, key in keys.items() if key in recalled}
    known = set(woken)
    marks = []
    for event in events:
        is_woken = event.woken or event.session_id in woken or event.extra.get("platform") == "webhook"
        if is_woken:
            family = (event.session_id, event.extra.get("child_session_id"))
            woken.update(session for session in family if session and isinstance(session, str))
        marks.append(is_woken)
    return marks, {memos.key("woken", session): "" for session in woken - known}
