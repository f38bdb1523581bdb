"""What one transaction does to the queue and the log, gathered so that each kind takes one statement."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, delete, select, update

from webhookd.outbox import capacity
from webhookd.outbox.database.dialect import among, insert_rows, update_rows, without_waiting
from webhookd.outbox.endpoints import NO_LANE, EndpointState, Lease, States
from webhookd.outbox.history import retention, tallies
from webhookd.outbox.queue import order
from webhookd.outbox.queue.for_each import ForEach, Key
from webhookd.outbox.queue.leases import (
    FAIL_AFTER_LOSSES,
    LOST,
    Notice,
    past_of,
)
from webhookd.outbox.queue.order import Lane
from webhookd.outbox.schema import (
    AT_ONCE,
    BLOCKED,
    READY,
    State,
    alerts,
    attempts,
    deliveries,
    holds,
    queue,
    unsent,
)
from webhookd.outcome import Result
from webhookd.policy import Moment

_KILLS_WORKERS = f"{FAIL_AFTER_LOSSES} workers in a row were lost while they sent it, so it may be the cause"

_listed = among(queue.c.seq, "seqs")
_REMOVE = delete(queue).where(_listed)
_CHANGE = update(queue).where(_listed)
_QUEUED = (
    select(*queue.c["seq", "lane", "size", "past", "retry_at", "batch"], *deliveries.c["event", "id"])
    .join_from(queue, deliveries, deliveries.c.seq == queue.c.seq)
    .where(_listed)
    .order_by(queue.c.seq)
)
_NEXT_IN_LINE = ForEach.select("seq past", order.FOLLOWERS)
_FIRSTS = ForEach.select("seq past", f"{order.IN_LANE} = {READY}")
_END_BACKOFF = ForEach.update("retry_at = NULL", order.FOLLOWERS)
_ATTEMPT = " ".join(attempts.c.keys())


class Changes:
    """The caller holds the locks of `states`, calls `write`, and then saves them."""

    def __init__(self, connection: Connection, states: States, moment: Moment) -> None:
        self.connection, self.states, self.moment = connection, states, moment
        self.notices: list[Notice] = []
        self.lanes: set[Lane] = set()  # Those that may have no ready row.
        self.moving: dict[str, set[int | None]] = defaultdict(set)  # The lanes in which one has finished.
        self.charge = 0
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)  # By endpoint.
        self.totals: dict[str, dict[str, float]] = {}  # What only the operator's metrics need.
        self.attempts: list[tuple[Any, ...]] = []
        self.removed: list[int] = []
        self.in_side_tables: list[int] = []  # Those of `removed` that may have a row in `alerts` or `holds`.
        self.unsent: list[tuple[Any, ...]] = []
        self.placed: dict[int, tuple[Any, ...]] = {}  # The phase, due_at, lane and past of rows that stay.
        self.retries: list[tuple[int, float | None]] = []
        self.unordered: list[int] = []
        self.held: list[tuple[Any, ...]] = []
        self.new_batches: dict[str, list[int]] = {}
        self.probe_behind: list[tuple[Lane, list[int]]] = []
        self.probe_succeeded: set[Lane] = set()
        self.recovered: dict[str, float] = {}  # Since when each endpoint that is up again had been failing.

    def end_lease(self, state: EndpointState, lease: Lease, *, lost: bool) -> None:
        """Its deliveries go back in line. If its worker was `lost`, any of them may have been sent."""
        state.leases.remove(lease)
        state.look_again(self.moment.now)
        self.lanes |= {(state.name, None if lane == NO_LANE else lane) for lane in lease.lanes}
        seqs = [seq for own in lease.lanes.values() for seq in own]
        for row in self.connection.execute(_QUEUED, {"seqs": seqs}).all():
            past = past_of(row.past)
            if lost:
                past = replace(past, attempts=past.attempts + 1, uncertain=True, lost=past.lost + 1)
                unknown = self.moment.now, None, Result.UNKNOWN, None, LOST, None, row.batch, None, None
                self.attempts.append((row.seq, past.attempts, *unknown))
                self.counts[state.name][f"attempt:{Result.UNKNOWN}"] += 1
            reason = state.cancelled.pop(row.seq, None)
            if past.lost >= FAIL_AFTER_LOSSES:
                self._end(state, row, "failed", _KILLS_WORKERS)
                self.notices.append(
                    Notice("delivery_failed", state.name, state.tenant, _KILLS_WORKERS, row.event, row.id)
                )
            elif reason:
                self._end(state, row, "cancelled", reason)
            else:
                phase, due_at = order.place(row.lane, row.retry_at)
                self.placed[row.seq] = phase, due_at, row.lane, replace(past, probe=False)

    def end(self, name: str, seqs: Collection[int], ending: State | None, reason: str = "") -> list[int]:
        """End those of an endpoint's pending deliveries that no worker has, and return them.

        With no `ending` they only leave the queue, to join it again elsewhere.
        """
        state = self.states[name]
        free = set(seqs) - state.leased(after=self.moment.now)
        rows = self.connection.execute(_QUEUED, {"seqs": free}).all() if free else ()
        for row in rows:
            self._end(state, row, ending, reason)
            state.cancelled.pop(row.seq, None)
        state.release(free)
        if rows:
            state.look_again()
        return [row.seq for row in rows]

    def cancel(self, name: str, seqs: Collection[int], reason: str) -> None:
        """One that a worker has is cancelled when it comes back, unless that attempt delivers it."""
        state = self.states[name]
        state.cancelled |= dict.fromkeys(state.leased(after=self.moment.now).intersection(seqs), reason)
        self.end(name, seqs, "cancelled", reason)

    def note_arrivals(self, lanes: Collection[Lane]) -> None:
        """A delivery that keeps failing goes again at once, now that one is behind it to probe with."""
        lanes = order.correct_lanes(self.connection, lanes, self.states)
        self.lanes.update(lanes)
        keys = [Key(name, lane) for name, lane in lanes if lane is not None and self.states[name].wants_probe]
        if seqs := [seq for seq, past in _FIRSTS.run(self.connection, keys) if past_of(past).wants_probe]:
            order.make_due(self.connection, seqs)

    def remove(self, state: EndpointState, row: Any, ending: State | None, reason: str | None) -> None:
        """`row` has the delivery's seq, lane and size."""
        self.removed.append(row.seq)
        self.lanes.add((state.name, row.lane))
        state.backlog -= row.size + capacity.ROW_BYTES
        if ending is not None:
            self.counts[state.name][f"ended:{ending}"] += 1
            counts = ending != "cancelled" or None
            self.unsent.append((row.seq, state.name, state.tenant, ending, reason, self.moment.now, counts))

    def write(self) -> None:
        connection = self.connection
        self._choose_probes()
        if self.attempts or self.removed or self.placed or self.new_batches or self.charge:
            self.charge += retention.trim_attempts(connection, self.attempts)
            with without_waiting(connection):
                insert_rows(connection, attempts, _ATTEMPT, self.attempts)
                insert_rows(
                    connection, unsent, "seq endpoint tenant state detail finished_at counts", self.unsent
                )
                self._write_queue()
                capacity.charge(connection, self.charge)
        own = {name for name in self.counts if self.states[name].tenant is None}
        tallies.add(connection, self.moment.now, self.counts, own, self.totals)
        order.promote(connection, self.lanes, self.states)
        for name, since in self.recovered.items():
            order.retry_now(connection, name, after=since)

    def _end(self, state: EndpointState, row: Any, ending: State | None, reason: str) -> None:
        self.remove(state, row, ending, reason)
        self.in_side_tables.append(row.seq)

    def _choose_probes(self) -> None:
        """Let the next in line be tried once, ahead of the deliveries whose request keeps failing."""
        for (name, lane), failing in self.probe_behind:
            gone = {*self.removed, *(row[0] for row in self.held)}
            behind = _NEXT_IN_LINE.run(self.connection, [Key(name, lane, max(failing))], limit=len(gone) + 1)
            if next_ones := sorted(row for row in behind if row[0] not in gone):
                seq, past = next_ones[0]
                for each in failing:
                    self.placed[each] = BLOCKED, None, *self.placed[each][2:]
                before = self.placed[seq][3] if seq in self.placed else past_of(past)
                self.placed[seq] = READY, AT_ONCE, lane, replace(before, probe=True)
                self.retries.append((seq, None))
            else:
                *place, past = self.placed[failing[0]]
                self.placed[failing[0]] = *place, replace(past, wants_probe=True)
                self.states[name].wants_probe = True

    def _write_queue(self) -> None:
        connection = self.connection
        if self.removed:
            connection.execute(_REMOVE, {"seqs": self.removed})
        for table in (alerts, holds) if self.in_side_tables else ():
            connection.execute(delete(table).where(among(table.c.seq, "seqs")), {"seqs": self.in_side_tables})
        rows = [(seq, *place, past.as_column()) for seq, (*place, past) in self.placed.items()]
        update_rows(connection, queue, "seq phase due_at lane past", rows)
        update_rows(connection, queue, "seq retry_at", self.retries)
        if self.unordered:
            connection.execute(_CHANGE, {"seqs": self.unordered, "session": None})
        if self.held:
            insert_rows(connection, holds, "seq endpoint key_id held_at reason", self.held)
            connection.execute(_CHANGE, {"seqs": [row[0] for row in self.held], "batch": None})
        for batch, seqs in self.new_batches.items():
            connection.execute(_CHANGE, {"seqs": seqs, "batch": batch})
        # These lanes' probes got through, so those that they overtook get their turn at once.
        _END_BACKOFF.run(connection, [Key(*lane) for lane in self.probe_succeeded], limit=1)
