"""The rule behind `summary:*` and `alert:*`. It follows a session, and finds the turn of each event."""

import math
import re
from collections.abc import Callable

import msgspec

from webhookd.agents import endings, summaries, turns, values
from webhookd.agents.openturns import PROCESS_GONE
from webhookd.agents.rule import TO_ROOT, TO_SUBAGENT, Context, Result
from webhookd.agents.state import Outcome, Parent, Period, Session, Turn
from webhookd.agents.values import digest, is_true, label, name, text
from webhookd.event import DERIVED_EVENTS, Event

MAX_OPEN_TURNS = 8  # in one session
_LONGEST_PATH = 4096

# Hermes makes a turn's id of its session's, its task's and eight hex digits.
_TURN_ID = re.compile(r"([^:]+):[^:]+:[0-9a-f]{8}")
_CLOSING = ("on_session_finalize", "on_session_reset")
_OF_SUBAGENTS = ("subagent_start", "subagent_stop")
# These say too little to show that a turn is running.
_OPEN_NO_TURN = ("on_human_input_request", "on_human_input_resolved", "subagent_stop")
_SUBAGENT_OUTCOMES: dict[str, Outcome] = {"completed": "completed", "interrupted": "interrupted"}


class SessionRule:
    name = "sessions"
    state_type = Session
    makes = DERIVED_EVENTS

    def key(self, event: Event) -> str | None:
        if event.name not in _HANDLERS or not (session_id := _session_id(event)):
            return None
        if event.name in (TO_SUBAGENT, TO_ROOT) and event.via != "webhookd":
            return None
        return f"{event.source}\n{session_id}"

    def on_event(self, state: Session | None, event: Event, context: Context) -> Result[Session, Event]:
        session = state or Session(
            digest(self.key(event)), label(_session_id(event), context) or "", event.source, context.now
        )
        session.heard_at = context.now
        # A session may be resumed in another folder or on another platform, so each turn says them anew.
        begins = event.name == "pre_llm_call"
        if begins or not session.cwd:
            session.cwd = text(event.body["cwd"], context, _LONGEST_PATH) or session.cwd
        if begins or not (session.platform or event.name in _CLOSING):
            session.platform = label(event.extra.get("platform"), context) or session.platform
        session.profile = session.profile or label(event.body["profile"], context)
        session.woken |= event.woken
        session.hops = max(session.hops, event.hops)
        outputs: list[Event] = []
        _HANDLERS[event.name](session, event, context, outputs)
        return endings.settle(session, context, outputs)

    def on_time(self, state: Session, context: Context) -> Result[Session, Event]:
        return endings.settle(state, context, [])


def _session_id(event: Event) -> str:
    if event.name in _CLOSING:  # A reset has the new session's id.
        return name(event.extra.get("old_session_id")) or event.session_id
    # A turn stays with the session that began it, though compressing the transcript may change the id.
    began_in = _TURN_ID.fullmatch(_turn_id(event))
    return began_in[1] if began_in and began_in[1] != "session" else event.session_id


def _turn_id(event: Event) -> str:
    return name(event.extra.get("parent_turn_id" if event.name in _OF_SUBAGENTS else "turn_id"))


def _in_turn(session: Session, event: Event, context: Context, outputs: list[Event]) -> None:
    at = event.occurred_at or context.now
    turn = _find_turn(session, event) or _open_turn(session, event, at, context, outputs)
    if turn is None or not turns.record(turn, event, at, context):
        return
    if (
        event.name == "post_tool_call"
        and turn.same_calls >= context.settings.looping_after
        and not turn.looped
    ):
        turn.looped = True
        outputs.append(summaries.loop_alert(session, turn, event, context))


def _find_turn(session: Session, event: Event) -> Turn | None:
    if turn_id := _turn_id(event):
        key = digest(turn_id)
        return next((turn for turn in session.turns if turn.key == key), None)
    if event.name == "pre_llm_call":
        return None
    begun = [turn for turn in session.turns if turn.started_at <= (event.occurred_at or math.inf)]
    return max(reversed(begun), key=lambda turn: turn.last_at, default=None)


def _open_turn(
    session: Session, event: Event, at: float, context: Context, outputs: list[Event]
) -> Turn | None:
    turn_id = _turn_id(event)
    if event.name in _OPEN_NO_TURN:
        return None
    # With no id, it may be late for an earlier turn, or be the end that Hermes's TUI fires as it closes.
    is_stray = session.turns or is_true(event.extra.get("interrupted"))
    if is_stray and not turn_id and event.name != "pre_llm_call":
        return None
    turn_id = turn_id or (turns.identity(event) or digest(at, bytes(session.seen), len(session.turns))).hex()
    key = digest(turn_id)
    if key in session.seen or any(turn.key == key for turn in session.turns):
        return None

    begins = event.name in ("pre_llm_call", *turns.SIDE_CALLS)
    for earlier in [turn for turn in session.turns if turn.last_at <= at]:
        earlier.overtaken = True
        if begins and (earlier.outcome or (earlier.cut_off and earlier.setback)):
            endings.close_turn(session, earlier, outputs, "")
    if len(session.turns) >= MAX_OPEN_TURNS:
        endings.close_turn(session, session.turns[0], outputs, "its session has too many open turns")
    # Events that waited in the spool arrive together, so the gap before this one shows only in their times.
    if session.period and at - session.period.last_at >= context.settings.session_idle_after:
        endings.close_period(session, outputs)
    if begins:
        session.closing = False
    session.turns.append(Turn(key, label(turn_id, context) or "", at, at, context.now))
    return session.turns[-1]


def _side_call(session: Session, event: Event, context: Context, outputs: list[Event]) -> None:
    """The call for a session's title races with the end of its turn, so it counts only for the session."""
    task, turn_id = event.extra.get("aux_task"), _turn_id(event)
    # Hermes compresses a long conversation before it fires the turn's first hook.
    begins_turn = task == "compression" and turn_id and digest(turn_id) not in session.seen
    if begins_turn or (task != "title_generation" and _find_turn(session, event)):
        _in_turn(session, event, context, outputs)
        return
    key = turns.identity(event)
    is_open = session.turns or session.period
    if is_open and (key is None or values.remember(session.seen, key, endings.REMEMBERED_TURNS)):
        at = event.occurred_at or context.now
        share = Period(key or digest(at), at, at)
        turns.count_model_call(share.totals, event, at, context)
        if not session.is_subagent:
            endings.add_to_period(session, share)


def _of_subagent(session: Session, event: Event, context: Context, outputs: list[Event]) -> None:
    if name(event.extra.get("child_session_id")) not in ("", session.id):
        _in_turn(session, event, context, outputs)
        outputs.append(summaries.to_subagent(session, event, context))


def _from_parent(session: Session, event: Event, context: Context, outputs: list[Event]) -> None:
    session.parent = session.parent or msgspec.convert(event.extra["parent"], Parent)
    # After a provider's error or a timeout, the parent's event is the only sign of the end.
    if status := label(event.extra.get("child_status"), context):
        for turn in session.turns:
            turn.outcome = turn.outcome or _SUBAGENT_OUTCOMES.get(status, "failed")
            turn.ended = True
            if turn.outcome == "completed":
                turn.answer = turn.answer or text(event.extra.get("child_summary"), context)
            turn.error = turn.error or f"the subagent ended with the status {status}"


def _from_subagent(session: Session, event: Event, context: Context, outputs: list[Event]) -> None:
    if not session.is_subagent:
        endings.add_to_period(session, msgspec.convert(event.extra, Period))


def _closed(session: Session, event: Event, context: Context, outputs: list[Event]) -> None:
    key = turns.identity(event)
    if key and not values.remember(session.seen, key, endings.REMEMBERED_TURNS):
        return
    session.closing = True
    for turn in list(session.turns):
        if turn.outcome:
            endings.close_turn(session, turn, outputs, "")
        else:  # It may yet report its own end.
            turn.outcome, turn.heard_at = "failed" if turn.setback else "interrupted", context.now


def _process_gone(session: Session, event: Event, context: Context, outputs: list[Event]) -> None:
    """The event names the session's latest turn in that process. Later turns are another process's."""
    if last := _find_turn(session, event):
        for turn in session.turns[: session.turns.index(last) + 1]:
            endings.close_turn(session, turn, outputs, "its process ended")


_HANDLERS: dict[str, Callable[[Session, Event, Context, list[Event]], None]] = {
    **dict.fromkeys(turns.READERS, _in_turn),
    **dict.fromkeys(_OF_SUBAGENTS, _of_subagent),
    **dict.fromkeys(_CLOSING, _closed),
    **dict.fromkeys(turns.SIDE_CALLS, _side_call),
    TO_SUBAGENT: _from_parent,
    TO_ROOT: _from_subagent,
    PROCESS_GONE: _process_gone,
}
