"""What model calls add to the totals, and the budgets that those are held against.

Days are UTC's and weeks begin on Monday, so that all the machines which share an outbox agree on them.
"""

from datetime import date, timedelta

import msgspec

from webhookd.agents import summaries
from webhookd.agents.rule import Context, digest, label
from webhookd.agents.state import Bill, Call, Session, Turn
from webhookd.event import Event

_DAY = 86400
_FIRST_DAY = date(1970, 1, 1)
_REMEMBERED_BILLS = 16  # A subagent may work on after the turn that started it, and after the next few.


class Spent(msgspec.Struct, frozen=True):
    """An output of the rule, which the intake adds to the totals."""

    call: Call
    at: float
    machine: str
    job: str | None
    key: str | None  # It is the same for a repeat, however much later that comes.
    alert: Event  # An `alert:budget` from its session, with the period still to be filled in.

    @property
    def day(self) -> int:
        return day_of(self.at)


def day_of(moment: float) -> int:
    return int(moment // _DAY)


def monday_of(day: int) -> int:
    return day - date_of(day).weekday()


def date_of(day: int) -> date:
    return _FIRST_DAY + timedelta(day)


def is_over(spent: float, limit: float | None) -> bool:
    """Rounded as a summary's cost is, so that three calls of $0.10 do not cross $0.30."""
    return limit is not None and round(spent, 10) > limit


def spent(
    session: Session, turn: Turn | None, call: Call, key: bytes | None, at: float, context: Context
) -> Spent:
    at = min(at, context.now)  # A clock that is ahead must not put money into a day that nobody looks at.
    return Spent(
        call,
        at,
        label(session.source, context) or "",
        session.job,
        digest(session.key, turn and turn.key, key).hex() if key else None,
        summaries.budget_alert(session, turn, at),
    )


def charge(session: Session, turn_id: str, share: Bill, at: float, context: Context) -> list[Event]:
    """Add to a turn's bill. Returns its alert, or what a subagent has to tell the turn at the top."""
    bill = session.bills[turn_id] = session.bills.pop(turn_id, Bill())
    bill.cost += share.cost
    bill.complete &= share.complete
    still_open = {turn.id for turn in session.turns}
    for id in [id for id in session.bills if id not in still_open][:-_REMEMBERED_BILLS]:
        del session.bills[id]
    if session.is_subagent:
        return pass_up(session, at)
    limit = context.settings.budget.turn
    if limit is None or bill.alerted or not is_over(bill.cost, limit):
        return []
    bill.alerted = True
    turn = next((turn for turn in session.turns if turn.id == turn_id), None)
    alert = summaries.budget_alert(session, turn, at)
    alert.extra["turn_id"] = turn_id
    return [over_budget(alert, "turn", limit, bill, digest(session.key, turn_id).hex())]


def pass_up(session: Session, at: float) -> list[Event]:
    """A subagent keeps its bills only until it knows who started it."""
    if not session.parent:
        return []
    bills, session.bills = session.bills, {}
    return [summaries.to_bill(session, session.parent, bill, at) for bill in bills.values()]


def over_budget(alert: Event, period: str, limit: float, bill: Bill, which: str) -> Event:
    """`which` tells this turn, day or week from all others."""
    extra = {
        "period": period,
        "limit_usd": limit,
        "spent_usd": round(bill.cost, 10),
        "usage_complete": bill.complete,
        **alert.extra,
    }
    body = alert.body | {"extra": extra}
    return msgspec.structs.replace(alert, body=body, event_id=f"derived-budget-{period}-{which}")
