"""Adding model calls to the totals, and holding those against the budgets of the day and the week.

It happens under the rules' lock, in the transaction that stores the state which counted the calls.
"""

from collections.abc import Iterator, Sequence

from webhookd.agents import spending
from webhookd.agents.spending import Spent
from webhookd.agents.state import Bill, Call
from webhookd.cipher import Cipher
from webhookd.config.model import Budget
from webhookd.event import Event
from webhookd.outbox import Connection, memos, spend
from webhookd.outbox.spend import Kind, Place, Sums

Placed = tuple[int, Spent]  # with the place of the event that told of it

_WEEK = 7 * 86400.0
_ALERT_REMEMBERED = 3 * _WEEK  # Longer than the calls of one week can go on raising it.


def book(
    connection: Connection, spent: Sequence[Placed], budget: Budget, cipher: Cipher, now: float
) -> list[tuple[int, Event]]:
    """Returns the alerts, each with the place of the call that crossed its budget."""
    new = list(_without_repeats(connection, spent, now))
    # An import of old events adds to the totals, but its budgets are no news.
    alerts = _alerts(connection, [each for each in new if each[1].at > now - _WEEK], budget, now)
    totals: dict[tuple[Kind, int, str], Sums] = {}
    for _, each in new:
        sums = _sums(each.call)
        names: dict[Kind, str | None] = {"model": each.call.model, "job": each.job, "machine": each.machine}
        names["day"] = None
        for kind, name in names.items():
            key = kind, each.day, name or ""
            totals[key] = totals.get(key, Sums()).plus(sums)
    rows = {
        Place(kind, day, memos.key(kind, name)): (cipher.seal(name.encode()), sums)
        for (kind, day, name), sums in totals.items()
    }
    spend.add(connection, rows)
    return alerts


def _without_repeats(connection: Connection, spent: Sequence[Placed], now: float) -> Iterator[Placed]:
    """A session's state knows a repeat for a day, but a sender may retry for longer."""
    keys = [each.key and memos.key("spent", each.key) for _, each in spent]
    new = memos.claim(connection, dict.fromkeys(filter(None, keys), ""), now)
    return (each for each, key in zip(spent, keys, strict=True) if not key or key in new)


def _alerts(
    connection: Connection, spent: Sequence[Placed], budget: Budget, now: float
) -> list[tuple[int, Event]]:
    if not spent or (budget.day is None and budget.week is None):
        return []
    touched = [each.day for _, each in spent]
    days = spend.by_day(connection, spending.monday_of(min(touched)), max(touched) + 6)
    first_over: dict[str, tuple[int, Event]] = {}
    for place, each in spent:
        days[each.day] = days.get(each.day, Sums()).plus(_sums(each.call))
        periods = ("day", budget.day, each.day, 1), ("week", budget.week, spending.monday_of(each.day), 7)
        for period, limit, first, length in periods:
            within = Sums.of(days[day] for day in range(first, first + length) if day in days)
            bill = Bill(within.cost_usd, within.complete)
            if limit is not None and each.call.cost and spending.is_over(bill.cost, limit):
                # Whoever raises a budget after its alert wants to hear of the new one.
                which = f"{spending.date_of(first)}-{limit}"
                alert = spending.over_budget(each.alert, period, limit, bill, which)
                first_over.setdefault(memos.key(f"budget-{period}", which), (place, alert))
    untold = memos.claim(connection, dict.fromkeys(first_over, ""), now, _ALERT_REMEMBERED)
    return [alert for key, alert in first_over.items() if key in untold]


def _sums(call: Call) -> Sums:
    tokens = call.tokens
    return Sums(call.cost or 0.0, call.count, tokens.input, tokens.output, +call.unpriced, +call.incomplete)
