"""What the agents are doing now, and what they have spent."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date

import msgspec
from msgspec.structs import replace

from webhookd import presence, spool
from webhookd.agents import cost, openturns, spending
from webhookd.agents.now import OpenTurn, in_order, open_turn
from webhookd.agents.rule import digest
from webhookd.agents.sessions import SessionRule
from webhookd.agents.state import Session
from webhookd.errors import DamagedError, FieldError, MissingKeyError
from webhookd.instance import Instance
from webhookd.outbox import Connection, rules, spend, workers
from webhookd.outbox.spend import Kind, Sums

USUAL_DAYS, MOST_DAYS = 30, 366
_MOST_SESSIONS = 100  # of each state
_MOST_NAMES = 100
_REST, _UNREADABLE = "(other)", "(encrypted with another key)"


class Spend(msgspec.Struct, frozen=True):
    cost_usd: float
    complete: bool  # If not, some prices or tokens are unknown, and the cost is at least that.
    model_calls: int
    unpriced_calls: int
    input_tokens: int
    output_tokens: int


class Day(Spend, frozen=True):
    day: date


class Named(Spend, frozen=True):
    name: str | None  # None: no job, or a model that was not named


class Budgeted(Spend, frozen=True):
    limit_usd: float | None
    over: bool


class Agents(msgspec.Struct, frozen=True):
    turns: list[OpenTurn]
    unlisted_sessions: int  # those with an open turn that are past the limit, or cannot be read
    following: bool  # False if the endpoints' events do not bring whole turns, so that nothing is added.
    up_to_date: bool  # False while events wait in the spool for a worker.
    today: Budgeted
    week: Budgeted
    total: Spend  # This and the rest cover the days that were asked for.
    days: list[Day]  # oldest first
    models: list[Named]  # dearest first
    jobs: list[Named]
    machines: list[Named]


def any_seen(instance: Instance) -> bool:
    """Whether there is an agent. Someone who has none is not shown the page's tab."""
    return instance.config.answers or instance.database.read(
        lambda connection: spend.exists(connection) or rules.any_urgent(connection)
    )


def count_waiting(instance: Instance) -> int:
    """How many open turns wait for a person."""
    turns, _ = instance.database.read(lambda c: _open_turns(instance, c, instance.database.moment(c).now))
    return sum(turn.state == "waiting" for turn in turns)


def agents(instance: Instance, days: int = USUAL_DAYS) -> Agents:
    """The open turns, and the totals of the last `days`, today included."""
    if not 1 <= days <= MOST_DAYS:
        raise FieldError("days", f"days must be from 1 to {MOST_DAYS}")
    budget = instance.config.settings.budget

    def read(connection: Connection) -> Agents:
        now = instance.database.moment(connection).now
        today = spending.day_of(now)
        first, monday = today - days + 1, spending.monday_of(today)
        by_day = spend.by_day(connection, min(first, monday), today)

        def since(start: int) -> Sums:
            return Sums.of(sums for day, sums in by_day.items() if day >= start)

        total = since(first)
        turns, unlisted = _open_turns(instance, connection, now)
        return Agents(
            turns=turns,
            unlisted_sessions=unlisted,
            following=instance.config.answers or SessionRule.is_needed(instance.intake.subscribers),
            up_to_date=not _spool_waits(instance, connection, now),
            today=_budgeted(since(today), budget.day),
            week=_budgeted(since(monday), budget.week),
            total=Spend(*_shown(total)),
            days=[Day(*_shown(by_day.get(n, Sums())), spending.date_of(n)) for n in range(first, today + 1)],
            models=_named(instance, connection, "model", first, today),
            jobs=_named(instance, connection, "job", first, today),
            machines=_named(instance, connection, "machine", first, today),
        )

    return instance.database.read(read)


def _open_turns(instance: Instance, connection: Connection, now: float) -> tuple[list[OpenTurn], int]:
    intake, counts = instance.intake, rules.count_urgent(connection)
    rows = [row for level in counts for row in rules.urgent(connection, level, _MOST_SESSIONS)]
    sessions = []
    for row in rows:
        with suppress(MissingKeyError, DamagedError, msgspec.DecodeError):
            sessions.append(msgspec.msgpack.decode(intake.cipher.open(row.state), type=Session))
    # A worker ends these within a second, but none may be running.
    gone = {digest(id) for id in openturns.abandoned(intake.config.state_dir)}
    stalled_after = intake.config.settings.stalled_after
    turns = [
        replace(shown, machine=shown.machine and intake.redactor.identifier(shown.machine))
        for session in sessions
        for turn in session.turns
        if turn.key not in gone and (shown := open_turn(session, turn, now, stalled_after))
    ]
    return sorted(turns, key=in_order), max(sum(counts.values()) - len(sessions), 0)


def _spool_waits(instance: Instance, connection: Connection, now: float) -> bool:
    with suppress(OSError):
        if spool.has_waiting(instance.config.spool_dir):
            dead = presence.departed(instance.config.state_dir)
            return all(worker.id in dead for worker in workers.alive(connection, now))
    return False


def _named(instance: Instance, connection: Connection, kind: Kind, first: int, last: int) -> list[Named]:
    found = spend.by_name(connection, kind, first, last)
    named = [Named(*_shown(sums), _name(instance, sealed)) for sealed, sums in found[:_MOST_NAMES]]
    if rest := found[_MOST_NAMES:]:
        named.append(Named(*_shown(Sums.of(sums for _, sums in rest)), _REST))
    return named


def _name(instance: Instance, sealed: bytes) -> str | None:
    try:
        return instance.intake.cipher.open(sealed).decode(errors="replace") or None
    except (MissingKeyError, DamagedError):
        return _UNREADABLE


def _budgeted(sums: Sums, limit: float | None) -> Budgeted:
    return Budgeted(*_shown(sums), limit, spending.is_over(sums.cost_usd, limit))


def _shown(sums: Sums) -> tuple[float, bool, int, int, int, int]:
    dollars = round(float(sums.cost_usd), 10)
    return dollars, sums.complete, sums.calls, sums.unpriced, sums.input_tokens, sums.output_tokens


def budget_problems(instance: Instance) -> Iterator[str]:
    """Why a budget would not give its alert."""
    settings = instance.config.settings
    if not settings.budget.is_set:
        return
    if not any(endpoint.enabled for endpoint in instance.intake.subscribers("alert:budget")):
        yield "a budget is set, but no endpoint would be told; add alert:budget or alert:* to one's events"
    for model in agents(instance, 7).models:
        if model.unpriced_calls and model.name not in (*settings.prices, _REST, _UNREADABLE):
            yield cost.no_price(model.name or "a model with no name")
