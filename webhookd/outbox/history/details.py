"""What the log knows of deliveries that have been found: their states, attempts, events and batches."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, func, select

from webhookd.event import Message
from webhookd.outbox.database.dialect import among
from webhookd.outbox.history.search import STATE, WITH_STATE, Filter, find, one_of
from webhookd.outbox.queue.enqueue import readable
from webhookd.outbox.schema import BLOCKED, READY, State, alerts, attempts, deliveries, events, queue

_d, _q, _a = deliveries.c, queue.c, attempts.c
_earlier = attempts.alias()


def tenants_of(connection: Connection, seqs: Sequence[int]) -> set[str | None]:
    """None stands for the operator."""
    return set(connection.scalars(select(_d.tenant).where(among(_d.seq, "seqs")).distinct(), {"seqs": seqs}))


def endpoints_of(connection: Connection, seqs: Sequence[int]) -> set[str]:
    query = select(_d.endpoint + "").where(among(_d.seq, "seqs")).distinct()
    return set(connection.scalars(query, {"seqs": seqs}))


def states_of(connection: Connection, seqs: Sequence[int]) -> dict[int, State]:
    query = select(_d.seq, STATE).select_from(WITH_STATE).where(among(_d.seq, "seqs"))
    return dict(connection.execute(query, {"seqs": seqs}).all())


def ids_of(connection: Connection, seqs: Sequence[int]) -> dict[int, str]:
    return dict(connection.execute(select(_d.seq, _d.id).where(among(_d.seq, "seqs")), {"seqs": seqs}).all())


def blocker_of(connection: Connection, seq: int) -> str | None:
    """The id of the delivery that is first in this one's lane."""
    ours = connection.execute(select(_q.endpoint, _q.lane).where(_q.seq == seq)).first()
    if ours is None or ours.lane is None:
        return None
    in_lane = select(func.min(_q.seq)).where(_q.endpoint == ours.endpoint, _q.lane == ours.lane)
    # While a worker sends a lane, none of its rows is ready.
    first = func.coalesce(*(in_lane.where(_q.phase == phase).scalar_subquery() for phase in (READY, BLOCKED)))
    id: str | None = connection.scalar(select(_d.id).where(_d.seq == first, _d.seq != seq))
    return id


def batch_of(connection: Connection, delivery: Any, reach: int) -> list[Any]:
    """The members of a delivery's batch, in order. They are among its `reach` neighbours on either side.

    A batch keeps its id when it loses a member. So they are those of its last request, or else of its next.
    """
    neighbours = Filter(endpoint=delivery.endpoint)
    earlier = find(connection, neighbours, reach, before=delivery.seq)
    rows = [*reversed(earlier), delivery, *find(connection, neighbours, reach, after=delivery.seq)]
    if delivery.next_batch:  # A worker may have delivered the others since this row was read.
        return [row for row in rows if row.batch == delivery.batch and row.state in ("pending", "delivered")]
    its_last = (_earlier.c.delivery_seq == delivery.seq) & (_earlier.c.number == delivery.attempts)
    together = select(_a.delivery_seq).where(
        among(_a.delivery_seq, "seqs"),
        _a.batch == delivery.batch,
        _a.started_at == select(_earlier.c.started_at).where(its_last).scalar_subquery(),
    )
    seqs = set(connection.scalars(together, {"seqs": [row.seq for row in rows]}))
    return [row for row in rows if row.seq in seqs or row is delivery]


def copies_of(connection: Connection, delivery: Any) -> Sequence[str]:
    """The ids under which it was replayed, oldest first."""
    copies = select(_d.id).where(_d.event_seq == delivery.event_seq, _d.replay_of == delivery.id)
    return connection.scalars(copies.order_by(_d.seq)).all()


def messages_of(connection: Connection, seqs: Sequence[int], name: str | None) -> dict[int, Message]:
    """As stored. With `name`, only those of that endpoint."""
    stored = events.c["payload", "occurred_at", "source", "woken", "hops"]
    query = select(_d.seq, _d.id, _d.event, *stored).join_from(
        deliveries, events, events.c.seq == _d.event_seq
    )
    tests = [] if name is None else [one_of(_d.endpoint + "", name)]
    rows = connection.execute(query.where(among(_d.seq, "seqs"), *tests), {"seqs": seqs})
    return {row[0]: Message(*row[1:]) for row in rows}


def event_id_of(connection: Connection, delivery: Any) -> str | None:
    id: str | None = connection.scalar(select(events.c.event_id).where(events.c.seq == delivery.event_seq))
    return readable(id)


def attempts_of(connection: Connection, seq: int) -> Sequence[Any]:
    return connection.execute(select(attempts).where(_a.delivery_seq == seq).order_by(_a.number)).all()


def message_of(connection: Connection, delivery: Any) -> Message | None:
    """The delivery's event as stored, so its payload may be encrypted."""
    row = connection.execute(select(events).where(events.c.seq == delivery.event_seq)).first()
    if row is None:
        return None
    message = Message(
        delivery.id, delivery.event, row.payload, row.occurred_at, row.source, row.woken, row.hops
    )
    if alert := connection.execute(select(alerts).where(alerts.c.seq == delivery.seq)).first():
        message.outcome, message.stands_for = alert.outcome, alert.unanswered or 1
    return message
