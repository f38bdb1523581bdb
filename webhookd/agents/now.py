"""What a session's state says of the present: which turns run, wait for a person, or have stalled."""

from datetime import UTC, datetime
from typing import Literal, get_args

import msgspec

from webhookd.agents.state import Asked, Session, Turn

State = Literal["waiting", "stalled", "running"]
STATES: tuple[State, ...] = get_args(State)  # Whoever needs a person comes first.


class Waiting(msgspec.Struct, frozen=True):
    """A prompt that a person has yet to answer."""

    request_id: str | None
    kind: str  # `approval`, `sudo`, `clarify` or another word
    prompt: str | None
    choices: list[str]
    asked_at: datetime
    expires_at: datetime | None

    @property
    def needs(self) -> str:
        from webhookd.agents.sentences import needs  # It loads the formats, which the rules do without.

        return needs(self.kind)


class OpenTurn(msgspec.Struct, frozen=True):
    state: State
    waiting_for: list[Waiting]
    machine: str | None
    profile: str | None
    platform: str | None
    job: str | None
    session_id: str
    turn_id: str
    parent_session_id: str | None  # of a subagent
    cwd: str | None
    prompt: str | None
    model: str | None
    last_step: str | None
    started_at: datetime
    heard_at: datetime
    model_calls: int
    tool_calls: int
    subagents_running: int
    cost_usd: float  # with its subagents'
    complete: bool  # If not, it has cost at least that.

    @property
    def title(self) -> str:
        """What a person would know it by."""
        profile = None if self.profile == "default" else self.profile
        name = " · ".join(filter(None, (profile, self.job or self.platform)))
        return f"{name} · subagent" if self.job and self.platform == "subagent" else name or "agent"


def urgency(session: Session) -> int | None:
    """The place in STATES of its most urgent turn, by which it is found among thousands that have none."""
    places = (0 if turn.prompts else 1 if turn.stalled else 2 for turn in session.turns if _is_open(turn))
    return min(places, default=None)


def open_turn(session: Session, turn: Turn, now: float, stalled_after: float) -> OpenTurn | None:
    """None if it is over, or seems to be. Judged by the time, so that it is right with no worker too."""
    waits = [each for each in turn.asked if each.key in turn.prompts and (each.expires_at or now) >= now]
    # An agent may tell of one approval twice, and its echo says less.
    waits = [each for each in waits if not each.is_echo] or waits
    is_silent = now >= turn.heard_at + stalled_after
    if not _is_open(turn) or (turn.overtaken and is_silent and not waits):
        return None
    totals, bill = turn.totals, None if session.is_subagent else session.bills.get(turn.id)
    return OpenTurn(
        state="waiting" if waits else "stalled" if is_silent and not turn.subagents else "running",
        waiting_for=[_waiting(each) for each in waits],
        machine=session.source,
        profile=session.profile,
        platform=session.platform,
        job=session.job,
        session_id=session.id,
        turn_id=turn.id,
        parent_session_id=session.parent.session_id if session.parent else None,
        cwd=session.cwd,
        prompt=turn.prompt,
        model=turn.model,
        last_step=turn.last_step,
        started_at=_time(turn.started_at),
        heard_at=_time(turn.heard_at),
        model_calls=totals.model_calls,
        tool_calls=sum(totals.tools.values()),
        subagents_running=len(turn.subagents),
        cost_usd=round(bill.cost if bill else totals.cost or 0.0, 10),
        complete=bill.complete if bill else not (totals.unpriced or totals.incomplete),
    )


def in_order(turn: OpenTurn) -> tuple[int, float, float]:
    """Of those that wait, the first to time out comes first. Otherwise it is the newest."""
    deadlines = [each.expires_at.timestamp() for each in turn.waiting_for if each.expires_at]
    return STATES.index(turn.state), min(deadlines, default=float("inf")), -turn.started_at.timestamp()


def _is_open(turn: Turn) -> bool:
    """A sender that does not tell of a turn's start is unlikely to tell of its end."""
    return turn.outcome is None and bool(turn.began or turn.prompts)


def _waiting(asked: Asked) -> Waiting:
    expires_at = _time(asked.expires_at) if asked.expires_at else None
    return Waiting(asked.request_id, asked.kind, asked.prompt, asked.choices, _time(asked.at), expires_at)


def _time(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC)
