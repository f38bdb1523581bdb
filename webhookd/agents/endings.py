"""When a turn or a session is over or stalled, and what is sent then."""

from webhookd.agents import summaries, turns, values
from webhookd.agents.rule import FLUSH_AHEAD, Context, Result
from webhookd.agents.state import Period, Session, Turn
from webhookd.event import Event

DAY = 86400.0
REMEMBERED_TURNS = 256  # A late or repeated event is recognised as that of one of these.

_QUIET = FLUSH_AHEAD  # A turn that seems over is taken to be so after this long.
# After an answer that was cut off, Hermes may compress the conversation, with no hook, before it goes on.
_QUIET_AFTER_SETBACK = 300.0
_GRACE = 2.0  # A turn that is over waits this long for events that were overtaken on the way.


def settle(session: Session, context: Context, outputs: list[Event]) -> Result[Session, Event]:
    """Add to `outputs` all that is due, and work out when to look again."""
    now = context.now
    deadlines = []
    for turn in list(session.turns):
        if now >= (ends_at := _ends_at(session, turn)) or (context.flushing and turn.outcome):
            close_turn(session, turn, outputs, "no event came for a day")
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

    if session.period and not is_busy(session):
        if session.closing or now >= (idle_at := session.heard_at + context.settings.session_idle_after):
            close_period(session, outputs)
        else:
            deadlines.append(idle_at)
    if not session.turns and not session.period:
        if now >= session.heard_at + DAY:
            return Result(None, None, outputs)
        deadlines.append(session.heard_at + DAY)
    return Result(session, min(deadlines), outputs)


def is_busy(session: Session) -> bool:
    """An overtaken turn may never end, so only the summary of a closed session waits for it."""
    return any(session.closing or not turn.overtaken for turn in session.turns)


def close_turn(session: Session, turn: Turn, outputs: list[Event], why_abandoned: str) -> None:
    if turn.setback and turn.outcome in (None, "failed") and not turn.ended:
        turn.outcome, turn.error = "failed", turn.setback
    elif turn.outcome is None:
        turn.outcome, turn.error = "abandoned", why_abandoned
    turns.finish(turn)
    session.turns.remove(turn)
    values.remember(session.seen, turn.key, REMEMBERED_TURNS)
    outputs.append(summaries.turn_summary(session, turn))
    if session.parent:
        outputs.append(summaries.to_root(session, session.parent, turn))
    elif not session.is_subagent:
        share = Period(turn.key, turn.started_at, turn.last_at, 1, turn.totals)
        share.model, share.outcome, share.answer = turn.model, turn.outcome, turn.answer
        add_to_period(session, share)


def add_to_period(session: Session, share: Period) -> None:
    period = session.period = session.period or Period(share.key, share.started_at, share.last_at)
    period.started_at = min(period.started_at, share.started_at)
    period.last_at = max(period.last_at, share.last_at)
    period.turns += share.turns
    period.totals.add(share.totals)
    period.model = share.model or period.model
    period.outcome = share.outcome or period.outcome
    period.answer = share.answer or period.answer


def close_period(session: Session, outputs: list[Event]) -> None:
    if session.period:
        outputs.append(summaries.session_summary(session, session.period))
    session.period = None


def _ends_at(session: Session, turn: Turn) -> float:
    if not turn.ended:
        seems_given_up = turn.setback and (turn.cut_off or turn.overtaken)
        return turn.heard_at + (_QUIET if turn.outcome else _QUIET_AFTER_SETBACK if seems_given_up else DAY)
    lacks_answer = turn.outcome == "completed" and turn.answer is None
    lacks_parent = session.is_subagent and session.parent is None
    return turn.heard_at + _GRACE if not turn.began or lacks_answer or lacks_parent else 0.0


def _can_stall(turn: Turn) -> bool:
    """A turn that waits for a subagent is not stalled, and the subagent has alerts of its own."""
    return not (turn.stalled or turn.outcome or turn.overtaken or turn.prompts or turn.subagents)
