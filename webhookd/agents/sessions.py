"""The rule behind `summary:*` and `alert:*`.

It follows a session, finds the turn of each step, and decides when a turn or the session is over or stalled.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from webhookd.agents import spending, summaries, turns
from webhookd.agents.known import shows_turns, step_of
from webhookd.agents.now import urgency
from webhookd.agents.rule import (
    FLUSH_AHEAD,
    TO_BILL,
    TO_ROOT,
    TO_SUBAGENT,
    Context,
    Result,
    digest,
    label,
    remember,
    text,
)
from webhookd.agents.spending import Spent
from webhookd.agents.state import Bill, Call, Outcome, Parent, Period, Session, Turn
from webhookd.agents.steps import Kind, Step, is_true, name
from webhookd.event import DERIVED_EVENTS, Event

Output = Event | Spent

MAX_OPEN_TURNS = 8  # in one session
_REMEMBERED_TURNS = 256  # A late or repeated event is recognised as that of one of these.
_LONGEST_PATH = 4096

_DAY = 86400.0
_QUIET = FLUSH_AHEAD  # A turn that seems over is taken to be so after this long.
# After an answer that was cut off, an agent may compress the conversation, with no hook, before it goes on.
_QUIET_AFTER_SETBACK = 300.0
_GRACE = 2.0  # A turn that is over waits this long for events that were overtaken on the way.

_CLOSING: tuple[Kind, ...] = ("session_closed", "session_replaced")
_OF_PROMPTS: tuple[Kind, ...] = ("prompt", "prompt_ended")
_SUBAGENT_OUTCOMES: dict[str, Outcome] = {"completed": "completed", "interrupted": "interrupted"}


@dataclass(slots=True)
class _Arrival:
    """An event as it reaches its session."""

    event: Event
    step: Step
    context: Context
    outputs: list[Output]

    @property
    def at(self) -> float:
        return self.event.occurred_at or self.context.now

    def identity(self) -> bytes | None:
        return turns.identity(self.event, self.step)


class SessionRule:
    name = "sessions"
    state_type = Session

    @staticmethod
    def is_needed(is_wanted: Callable[[str], object]) -> bool:
        """For what it makes, or for the totals and the open turns, where those would be whole."""
        return any(map(is_wanted, DERIVED_EVENTS)) or shows_turns(is_wanted)

    def key(self, event: Event) -> str | None:
        step = step_of(event)
        return _key(event, step) if _handler(event, step) else None

    def on_event(self, state: Session | None, event: Event, context: Context) -> Result[Session, Output]:
        step = step_of(event)
        session = state or Session(
            digest(_key(event, step)), label(step.session_id, context) or "", event.source, context.now
        )
        session.heard_at = context.now
        # A session may be resumed in another folder or on another platform, so each turn says them anew.
        begins = step.kind == "turn_began"
        if begins or not session.cwd:
            session.cwd = text(event.body["cwd"], context, _LONGEST_PATH) or session.cwd
        if begins or not (session.platform or step.kind in _CLOSING):
            session.platform = label(step.platform, context) or session.platform
        session.profile = session.profile or label(event.body["profile"], context)
        if begins or not session.job:
            session.job = label(step.job, context) or session.job
        session.woken |= event.woken
        session.hops = max(session.hops, event.hops)
        outputs: list[Output] = []
        if handle := _handler(event, step):
            handle(session, _Arrival(event, step, context, outputs))
        return _settle(session, context, outputs)

    def on_time(self, state: Session, context: Context) -> Result[Session, Output]:
        return _settle(state, context, [])


def _key(event: Event, step: Step) -> str | None:
    session_id = name(step.session_id)
    return f"{event.source}\n{session_id}" if session_id else None


def _handler(event: Event, step: Step) -> Callable[[Session, _Arrival], None] | None:
    if event.name in _BETWEEN_SESSIONS:
        return _BETWEEN_SESSIONS[event.name] if event.via == "webhookd" else None
    # An echo would be counted twice. That of a prompt is not, since prompts that overlap make one wait.
    return None if step.is_echo and step.kind not in _OF_PROMPTS else _HANDLERS.get(step.kind)


def _in_turn(session: Session, new: _Arrival) -> None:
    step, context = new.step, new.context
    turn = _find_turn(session, new) or _open_turn(session, new)
    if turn is None or not turns.record(turn, step, key := new.identity(), new.at, context):
        return
    if call := turn.unbooked:
        turn.unbooked = None
        share = Bill(call.cost or 0.0, not (call.unpriced or call.incomplete))
        new.outputs.append(spending.spent(session, turn, call, key, new.at, context))
        new.outputs += spending.charge(session, turn.id, share, new.at, context)
    if step.kind == "tool_called" and turn.same_calls >= context.settings.looping_after and not turn.looped:
        turn.looped = True
        new.outputs.append(summaries.loop_alert(session, turn, step, context))


def _find_turn(session: Session, new: _Arrival) -> Turn | None:
    if turn_id := name(new.step.turn_id):
        key = digest(turn_id)
        return next((turn for turn in session.turns if turn.key == key), None)
    if new.step.kind == "turn_began":
        return None
    begun = [turn for turn in session.turns if turn.started_at <= (new.event.occurred_at or math.inf)]
    return max(reversed(begun), key=lambda turn: turn.last_at, default=None)


def _open_turn(session: Session, new: _Arrival) -> Turn | None:
    step, at, context, outputs = new.step, new.at, new.context, new.outputs
    turn_id = name(step.turn_id)
    # These say too little to show that a turn is running. A prompt's echo does name its turn.
    if step.kind == "subagent_stopped" or (step.kind in _OF_PROMPTS and not step.is_echo):
        return None
    # With no id, it may be late for an earlier turn, or be the end that an agent fires as its window closes.
    is_stray = session.turns or is_true(step.interrupted)
    if is_stray and not turn_id and step.kind != "turn_began":
        return None
    turn_id = turn_id or (new.identity() or digest(at, bytes(session.seen), len(session.turns))).hex()
    key = digest(turn_id)
    if key in session.seen or any(turn.key == key for turn in session.turns):
        return None

    begins = step.kind in ("turn_began", "side_call")
    for earlier in [turn for turn in session.turns if turn.last_at <= at]:
        earlier.overtaken = True
        if begins and (earlier.outcome or (earlier.cut_off and earlier.setback)):
            _close_turn(session, earlier, outputs, context, "")
    if len(session.turns) >= MAX_OPEN_TURNS:
        _close_turn(session, session.turns[0], outputs, context, "its session has too many open turns")
    # Events that waited in the spool arrive together, so the gap before this one shows only in their times.
    if session.period and at - session.period.last_at >= context.settings.session_idle_after:
        _close_period(session, outputs)
    if begins:
        session.closing = False
    session.turns.append(Turn(key, label(turn_id, context) or "", at, at, context.now))
    return session.turns[-1]


def _side_call(session: Session, new: _Arrival) -> None:
    """One that belongs to no open turn counts only for the session."""
    step, turn_id = new.step, name(new.step.turn_id)
    begins_turn = step.opens_turn and turn_id and digest(turn_id) not in session.seen
    if begins_turn or (not step.outside_turn and _find_turn(session, new)):
        _in_turn(session, new)
        return
    key = new.identity()
    is_open = session.turns or session.period
    if is_open and (key is None or remember(session.seen, key, _REMEMBERED_TURNS)):
        share = Period(key or digest(new.at), new.at, new.at)
        call = turns.count_model_call(share.totals, label(step.model, new.context), step, new.at, new.context)
        if not session.is_subagent:
            _add_to_period(session, share)
            new.outputs.append(spending.spent(session, None, call, key, new.at, new.context))


def _of_subagent(session: Session, new: _Arrival) -> None:
    if name(new.step.child_id) not in ("", session.id):
        _in_turn(session, new)
        new.outputs.append(summaries.to_subagent(session, new.step, new.event.occurred_at, new.context))


def _from_parent(session: Session, new: _Arrival) -> None:
    told = new.event.extra
    session.parent = session.parent or msgspec.convert(told["parent"], Parent)
    session.job = session.job or session.parent.job
    new.outputs += spending.pass_up(session, new.at)
    # After a provider's error or a timeout, the parent's event is the only sign of the end.
    if status := label(told["status"], new.context):
        for turn in session.turns:
            turn.outcome = turn.outcome or _SUBAGENT_OUTCOMES.get(status, "failed")
            turn.ended = True
            if turn.outcome == "completed":
                turn.answer = turn.answer or text(told["answer"], new.context)
            turn.error = turn.error or f"the subagent ended with the status {status}"


def _from_subagent(session: Session, new: _Arrival) -> None:
    if not session.is_subagent:
        _add_to_period(session, msgspec.convert(new.event.extra, Period))


def _spent_by_subagent(session: Session, new: _Arrival) -> None:
    told = new.event.extra
    turn_id = told["turn_id"] or next((turn.id for turn in reversed(session.turns)), None)
    if turn_id and not session.is_subagent:
        share = msgspec.convert(told["share"], Bill)
        new.outputs += spending.charge(session, turn_id, share, new.at, new.context)


def _closed(session: Session, new: _Arrival) -> None:
    key = new.identity()
    if key and not remember(session.seen, key, _REMEMBERED_TURNS):
        return
    session.closing = True
    for turn in list(session.turns):
        if turn.outcome:
            _close_turn(session, turn, new.outputs, new.context, "")
        else:  # It may yet report its own end.
            turn.outcome, turn.heard_at = "failed" if turn.setback else "interrupted", new.context.now


def _process_gone(session: Session, new: _Arrival) -> None:
    """The event names the session's latest turn in that process. Later turns are another process's."""
    if last := _find_turn(session, new):
        for turn in session.turns[: session.turns.index(last) + 1]:
            _close_turn(session, turn, new.outputs, new.context, "its process ended")


_HANDLERS: dict[Kind, Callable[[Session, _Arrival], None]] = {
    **dict.fromkeys(turns.READERS, _in_turn),
    **dict.fromkeys(_CLOSING, _closed),
    "side_call": _side_call,
    "subagent_started": _of_subagent,
    "subagent_stopped": _of_subagent,
    "process_gone": _process_gone,
}
_BETWEEN_SESSIONS = {TO_SUBAGENT: _from_parent, TO_ROOT: _from_subagent, TO_BILL: _spent_by_subagent}


# When a turn or a session is over or stalled, and what is sent then.


def _settle(session: Session, context: Context, outputs: list[Output]) -> Result[Session, Output]:
    """Add to `outputs` all that is due, and work out when to look again."""
    now = context.now
    deadlines = []
    for turn in list(session.turns):
        if now >= (ends_at := _ends_at(session, turn)) or (context.flushing and turn.outcome):
            _close_turn(session, turn, outputs, context, "no event came for a day")
            continue
        deadlines.append(ends_at)
        if not _can_stall(turn):
            continue
        if now < (stalls_at := turn.heard_at + context.settings.stalled_after):
            deadlines.append(stalls_at)
        else:
            turn.stalled = True
            turn.stalls += 1
            outputs.append(summaries.stall_alert(session, turn, now))

    if session.period and not _is_busy(session):
        if session.closing or now >= (idle_at := session.heard_at + context.settings.session_idle_after):
            _close_period(session, outputs)
        else:
            deadlines.append(idle_at)
    if not session.turns and not session.period:
        if now >= session.heard_at + _DAY:
            return Result(None, None, outputs)
        deadlines.append(session.heard_at + _DAY)
    return Result(session, min(deadlines), outputs, urgency(session))


def _is_busy(session: Session) -> bool:
    """An overtaken turn may never end, so only the summary of a closed session waits for it."""
    return any(session.closing or not turn.overtaken for turn in session.turns)


def _close_turn(
    session: Session, turn: Turn, outputs: list[Output], context: Context, why_abandoned: str
) -> None:
    if turn.setback and turn.outcome in (None, "failed") and not turn.ended:
        turn.outcome, turn.error = "failed", turn.setback
    elif turn.outcome is None:
        turn.outcome, turn.error = "abandoned", why_abandoned
    turns.finish(turn)
    if turn.totals.incomplete:
        unseen = Call(turn.model, incomplete=True, count=0)
        outputs.append(spending.spent(session, turn, unseen, b"end", turn.last_at, context))
    session.turns.remove(turn)
    remember(session.seen, turn.key, _REMEMBERED_TURNS)
    outputs.append(summaries.turn_summary(session, turn))
    if session.parent:
        outputs.append(summaries.to_root(session, session.parent, turn))
    elif not session.is_subagent:
        share = Period(turn.key, turn.started_at, turn.last_at, 1, turn.totals)
        share.model, share.outcome, share.answer = turn.model, turn.outcome, turn.answer
        _add_to_period(session, share)


def _add_to_period(session: Session, share: Period) -> None:
    period = session.period = session.period or Period(share.key, share.started_at, share.last_at)
    period.started_at = min(period.started_at, share.started_at)
    period.last_at = max(period.last_at, share.last_at)
    period.turns += share.turns
    period.totals.add(share.totals)
    period.model = share.model or period.model
    period.outcome = share.outcome or period.outcome
    period.answer = share.answer or period.answer


def _close_period(session: Session, outputs: list[Output]) -> None:
    if session.period:
        outputs.append(summaries.session_summary(session, session.period))
    session.period = None


def _ends_at(session: Session, turn: Turn) -> float:
    if not turn.ended:
        seems_given_up = turn.setback and (turn.cut_off or turn.overtaken)
        return turn.heard_at + (_QUIET if turn.outcome else _QUIET_AFTER_SETBACK if seems_given_up else _DAY)
    lacks_answer = turn.outcome == "completed" and turn.answer is None
    lacks_parent = session.is_subagent and session.parent is None
    return turn.heard_at + _GRACE if not turn.began or lacks_answer or lacks_parent else 0.0


def _can_stall(turn: Turn) -> bool:
    """A turn that waits for a subagent is not stalled, and the subagent has alerts of its own."""
    return not (turn.stalled or turn.outcome or turn.overtaken or turn.prompts or turn.subagents)
