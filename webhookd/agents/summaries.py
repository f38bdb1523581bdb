"""Summaries and alerts: the events that are made from a session's state."""

from typing import Any

import msgspec

from webhookd import jsontext
from webhookd.agents.rule import TO_BILL, TO_ROOT, TO_SUBAGENT, Context, digest, label, text
from webhookd.agents.state import Bill, Parent, Period, Session, TimedStep, Turn
from webhookd.agents.steps import Step, name
from webhookd.clock import iso
from webhookd.event import Event


def turn_summary(session: Session, turn: Turn) -> Event:
    extra = {
        "outcome": turn.outcome,
        "prompt": turn.prompt,
        "answer": turn.answer,
        "error": turn.error if turn.outcome in ("failed", "abandoned") else None,
        "turn_id": turn.id,
        **_lineage(session),
        "model": turn.model,
        "provider": turn.provider,
        "platform": session.platform,
        "job": session.job,
        **_times(turn),
        **turn.totals.shown(),
        "steps": [_shown(step) for step in turn.decoded_steps()],
    }
    kind = "summary:subagent" if session.is_subagent else "summary:turn"
    return _event(session, kind, extra, turn.last_at, turn.key)


def session_summary(session: Session, period: Period) -> Event:
    extra = {
        "turns": period.turns,
        "outcome": period.outcome,
        "answer": period.answer,
        "model": period.model,
        "platform": session.platform,
        "job": session.job,
        **_times(period),
        **period.totals.shown(),
    }
    return _event(session, "summary:session", extra, period.last_at, digest("session", period.key))


def stall_alert(session: Session, turn: Turn, now: float) -> Event:
    extra = {"silent_s": round(now - turn.heard_at, 3), "last_step": turn.last_step, **_about(session, turn)}
    return _event(session, "alert:stalled", extra, now, digest("stalled", turn.key, turn.stalls))


def loop_alert(session: Session, turn: Turn, call: Step, context: Context) -> Event:
    given = call.tool_input
    extra = {
        "tool": turn.last_step,
        "count": turn.same_calls,
        "input": text(jsontext.dumps(given).decode(), context) if given else None,
        "failed": bool(call.failed),
        **_about(session, turn),
    }
    return _event(session, "alert:looping", extra, turn.last_at, digest("looping", turn.key))


def budget_alert(session: Session, turn: Turn | None, at: float) -> Event:
    """Who made the call. `spending.over_budget` adds which budget it crossed."""
    return _event(session, "alert:budget", _about(session, turn), at)


def to_subagent(session: Session, step: Step, at: float | None, context: Context) -> Event:
    """Pass on a subagent's start or stop, which are steps in its parent's session."""
    turn_id = label(step.turn_id, context)
    above = session.parent
    root = (above.root_session_id, above.root_turn_id) if above else (session.id, turn_id)
    parent = msgspec.to_builtins(Parent(session.id, turn_id, *root, session.job))
    extra = {"status": step.status, "answer": step.answer, "parent": parent}
    return _event(session, TO_SUBAGENT, extra, at, to=name(step.child_id))


def to_root(session: Session, parent: Parent, turn: Turn) -> Event:
    """Hand a subagent's totals to the session whose summary includes them."""
    share = Period(digest(session.key, turn.key), turn.started_at, turn.last_at, totals=turn.totals)
    return _event(session, TO_ROOT, msgspec.to_builtins(share), turn.last_at, to=parent.root_session_id)


def to_bill(session: Session, parent: Parent, share: Bill, at: float) -> Event:
    """Tell the turn at the top what a subagent has just spent."""
    extra = {"turn_id": parent.root_turn_id, "share": msgspec.to_builtins(share)}
    return _event(session, TO_BILL, extra, at, to=parent.root_session_id)


def _event(
    session: Session, name: str, extra: dict[str, Any], at: float | None, key: bytes = b"", to: str = ""
) -> Event:
    body = {
        "hook_event_name": name,
        "tool_name": None,
        "tool_input": None,
        "session_id": to or session.id,
        "cwd": session.cwd or "",
        "profile": session.profile or "",
        "extra": extra,
    }
    return Event(
        name=name,
        body=body,
        event_id=f"derived-{session.key.hex()}{key.hex()}" if key else None,
        occurred_at=at,
        source=session.source,
        woken=session.woken,
        hops=session.hops,
        via="webhookd",
    )


def _about(session: Session, turn: Turn | None) -> dict[str, Any]:
    return {
        "prompt": turn and turn.prompt,
        "turn_id": turn and turn.id,
        "model": turn and turn.model,
        "platform": session.platform,
        "job": session.job,
    }


def _lineage(session: Session) -> dict[str, Any]:
    if not session.is_subagent:
        return {}
    parent = session.parent
    return {
        "parent_session_id": parent and parent.session_id,
        "parent_turn_id": parent and parent.turn_id,
        "root_session_id": parent and parent.root_session_id,
        "root_turn_id": parent and parent.root_turn_id,
    }


def _times(span: Turn | Period) -> dict[str, Any]:
    return {"started_at": iso(span.started_at), "duration_s": round(span.last_at - span.started_at, 3)}


def _shown(step: TimedStep) -> dict[str, Any]:
    return {
        "kind": step.kind,
        "name": step.name,
        "started_at": iso(step.started_at),
        "duration_s": step.duration_ms / 1000,
        "failed": step.failed,
        "tokens": step.tokens and step.tokens.shown(),
    }
