"""Alerts in the queue. Each waits on a timer, has no lane, and can be cancelled by the prompt's answer.

Alerts pile up while an endpoint is down, paused or quiet. So each one that becomes due takes the place of
those that it makes needless, and the alert of an open prompt goes before everything else.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, exists, func, select, update

from webhookd.outbox import endpoints
from webhookd.outbox.database.dialect import among
from webhookd.outbox.endpoints import EndpointState, States
from webhookd.outbox.queue import order
from webhookd.outbox.queue.changes import Changes
from webhookd.outbox.queue.leases import past_of
from webhookd.outbox.schema import AHEAD, AT_ONCE, READY, TIMED, alerts, attempts, deliveries, queue
from webhookd.policy import Moment

_LOOK_AGAIN = 0.2  # seconds until an alert that is being sent may have arrived

_a = alerts.c
_ALL = select(alerts, queue.c.directed, queue.c.past).join_from(alerts, queue, queue.c.seq == _a.seq)
_DUE = _ALL.where(queue.c.phase == READY, queue.c.directed.is_not(True)).order_by(_a.seq)
_DUE_OF_PROMPTS = _DUE.where(among(_a.prompt, "keys"))
_DUE_AND_UNANSWERED = _DUE.where(among(_a.endpoint, "names"), _a.unanswered.is_not(None))
_CHANGE = update(alerts).where(among(_a.seq, "seqs"))
_RELEASE = (
    update(queue)
    .where(among(queue.c.seq, "seqs"), queue.c.phase == TIMED)
    .values(phase=READY, due_at=AT_ONCE)
)
_FALL_BACK = update(queue).where(among(queue.c.seq, "seqs"), queue.c.due_at == AHEAD).values(due_at=AT_ONCE)
_UNDELIVERED = select(func.count()).where(
    among(deliveries.c.id, "ids"),
    ~exists().where(attempts.c.delivery_seq == deliveries.c.seq, attempts.c.delivered_at.is_not(None)),
)


def release_due(connection: Connection, until: float, for_people: Collection[str], moment: Moment) -> None:
    """Let go the alerts whose time had come by `until`. None overtakes an earlier one of its prompt.

    The endpoints `for_people` get one message for all the prompts that ended unanswered.
    """
    due, states = _lock(connection, _a.timer <= until)
    leased = [seq for state in states.values() for seq in state.leased()]
    being_sent = select(_a.endpoint, _a.prompt).where(among(_a.seq, "seqs"), _a.prompt.is_not(None))
    busy = set(map(tuple, connection.execute(being_sent, {"seqs": leased}))) if leased else set()
    if later := [row.seq for row in due if (row.endpoint, row.prompt) in busy]:
        connection.execute(_CHANGE, {"seqs": later, "timer": max(until, moment.now) + _LOOK_AGAIN})
    released = [row for row in due if row.seq not in later]
    release(connection, released, states)
    _replace_earlier(connection, released, states, moment)
    _merge(connection, {row.endpoint for row in released if row.unanswered} & {*for_people}, states, moment)
    endpoints.save(connection, states.values(), moment.now)


def release(connection: Connection, rows: Sequence[Any], locked: States) -> None:
    """`rows` have the seq and the endpoint of alerts that are to wait no longer."""
    if seqs := [row.seq for row in rows]:
        connection.execute(_CHANGE, {"seqs": seqs, "timer": None})
        if timed := connection.scalars(_RELEASE.returning(queue.c.seq), {"seqs": seqs}).all():
            order.make_due(connection, timed)
    for row in rows:
        locked[row.endpoint].look_again()


def cancel(
    connection: Connection, key: str, names: Collection[str] | None, reason: str, moment: Moment
) -> None:
    """Cancel a prompt's alerts, for these endpoints or for all. One that a worker has is not tried again."""
    rows, states = _of_prompt(connection, key, names)
    changes, seqs = Changes(connection, states, moment), defaultdict(list)
    for row in rows:
        seqs[row.endpoint].append(row.seq)
    for name in seqs:
        changes.cancel(name, seqs[name], reason)
    changes.write()
    endpoints.save(connection, states.values(), moment.now)


def send_now(
    connection: Connection,
    key: str,
    outcome: str,
    frozen: Collection[str],
    for_people: Collection[str],
    moment: Moment,
) -> None:
    """Make a prompt's alerts due, with its outcome. A `frozen` endpoint's body is fixed once it is tried."""
    rows, states = _of_prompt(connection, key)
    may_change = [
        row.seq
        for row in rows
        if row.endpoint not in frozen or not (row.past or row.seq in states[row.endpoint].leased())
    ]
    connection.execute(_CHANGE, {"seqs": may_change, "outcome": outcome})
    note_unanswered(connection, [row.seq for row in rows if not row.unanswered])
    release(connection, rows, states)
    _replace_earlier(connection, rows, states, moment)
    _merge(connection, states.keys() & for_people, states, moment)
    endpoints.save(connection, states.values(), moment.now)


def note_unanswered(connection: Connection, seqs: Sequence[int]) -> None:
    """These alerts tell of a prompt that is over, so nothing is gained by hurrying them."""
    if seqs:
        connection.execute(_CHANGE, {"seqs": seqs, "unanswered": 1})
        connection.execute(_FALL_BACK, {"seqs": seqs})


def may_have_arrived(connection: Connection, key: str, name: str, ids: Collection[str]) -> bool:
    """Whether an endpoint may have got one of these alerts. No worker can claim them until the commit."""
    rows, states = _of_prompt(connection, key, [name])
    if any(_is_uncertain(row, states[name]) for row in rows):
        return True
    # A delivery that retention has removed counts as delivered.
    return bool(connection.execute(_UNDELIVERED, {"ids": ids}).scalar_one() < len(ids))


def _is_uncertain(row: Any, state: EndpointState) -> bool:
    return bool(row.replaces_uncertain or row.seq in state.leased() or past_of(row.past).uncertain)


def _replace_earlier(connection: Connection, released: Sequence[Any], locked: States, moment: Moment) -> None:
    """A reminder says all that the alerts before it say, so those that have not gone need not."""
    wanted = {(row.endpoint, row.prompt) for row in released if row.prompt is not None}
    if not wanted:
        return
    groups = defaultdict(list)
    for row in connection.execute(_DUE_OF_PROMPTS, {"keys": {key for _, key in wanted}}):
        if (row.endpoint, row.prompt) in wanted and row.seq not in locked[row.endpoint].cancelled:
            groups[row.endpoint, row.prompt].append(row)
    changes = Changes(connection, locked, moment)
    for (name, _), (*earlier, latest) in groups.items():
        if any(_is_uncertain(row, locked[name]) for row in earlier):
            connection.execute(_CHANGE, {"seqs": [latest.seq], "replaces_uncertain": True})
        changes.cancel(name, [row.seq for row in earlier], "a later reminder takes its place")
    changes.write()


def _merge(connection: Connection, names: Collection[str], locked: States, moment: Moment) -> None:
    """Of the alerts for prompts that are over, the newest stays and says how many there were."""
    if not names:
        return
    rows = connection.execute(_DUE_AND_UNANSWERED, {"names": names}).all()
    changes = Changes(connection, locked, moment)
    for name in names:
        state, leased = locked[name], locked[name].leased()
        own = [row for row in rows if row.endpoint == name and row.seq not in state.cancelled]
        free = [row for row in own if row.seq not in leased]
        # One that a worker has is about to arrive, unless the endpoint is failing.
        merged = own if state.health.failures else free
        if free and len(merged) > 1:
            newest, count = free[-1].seq, sum(row.unanswered for row in merged)
            connection.execute(_CHANGE, {"seqs": [newest], "unanswered": count})
            others = [row.seq for row in merged if row.seq != newest]
            changes.cancel(name, others, "its prompt is over, and one message counts all such prompts")
    changes.write()


def _of_prompt(
    connection: Connection, key: str, names: Collection[str] | None = None
) -> tuple[Sequence[Any], States]:
    """The message that tells of a prompt's end is `directed`, and is no alert."""
    chosen = (_a.prompt == bindparam("key", key)) & queue.c.directed.is_not(True)
    return _lock(connection, chosen if names is None else chosen & _a.endpoint.in_(names))


def _lock(connection: Connection, chosen: Any) -> tuple[Sequence[Any], States]:
    """Lock the endpoints of these alerts, and read the alerts as they then are."""
    names = {row.endpoint: None for row in connection.execute(_ALL.where(chosen))}
    if not names:
        return [], {}
    states = endpoints.lock(connection, names)
    return [row for row in connection.execute(_ALL.where(chosen)) if row.endpoint in states], states
