"""Housekeeping: ending what has waited too long, keeping within max_size, and pruning the log.

Every worker does it, and locks keep them from colliding.
"""

import logging
from collections.abc import Iterator
from functools import partial

from webhookd.config import Endpoint
from webhookd.instance import Instance
from webhookd.outbox import Connection, capacity, endpoints, memos, tenants, workers
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.history import retention, skips, tallies
from webhookd.outbox.queue import overdue, repairs
from webhookd.outbox.queue.leases import Notice
from webhookd.outbox.queue.record import warn_or_disable
from webhookd.outbox.tenants import DISABLED_BY_HAND
from webhookd.policy import Moment, disabling_verdict
from webhookd.worker.chores import announce

log = logging.getLogger("webhookd")

# Each step is one small transaction, so that delivery goes on between them. It blocks.
Steps = Iterator[list[Notice]]


class Cleaner:
    def __init__(self, instance: Instance, worker: int) -> None:
        self._instance, self._database, self._worker = instance, instance.database, worker
        self._not_collecting: set[str] = set()

    def check(self) -> Steps:
        """What cannot wait long."""
        database = self._database
        for name in database.read(lambda c: endpoints.whose_pause_ended(c, database.moment(c).now)):
            database.write(partial(self._end_pause, name), brief=False)
            self._instance.wake_workers()
        yield from self._watch_size()
        if database.read(skips.need_trimming):
            database.write(skips.trim)
        announce.check(self._instance)

    def sweep(self) -> Steps:
        yield from end_overdue(self._instance, self._worker)
        yield from self._prune()
        yield from self.check()
        while self._database.shrink():
            yield []

    def _end_pause(self, name: str, connection: Connection) -> None:
        moment = self._database.moment(connection)
        for state in endpoints.lock_known(connection, [name]).values():
            if state.paused_until is not None and state.paused_until <= moment.now:
                repairs.resume(connection, name, moment)

    def _watch_size(self) -> Steps:
        database, max_size = self._database, self._instance.config.settings.max_size

        def pressure(connection: Connection) -> capacity.Pressure:
            return capacity.pressure(
                connection, capacity.used(connection), max_size, database.moment(connection).now
            )

        def mark(wrong: dict[str, str | None], pressed: capacity.Pressure, connection: Connection) -> None:
            locked = endpoints.lock(connection, wrong).values()
            for state in locked:
                state.stopped = state.name in pressed.stopped
            endpoints.save(connection, locked, database.moment(connection).now)

        # Marking comes first, since callers' transactions go on filling the outbox until they see it.
        while True:
            pressed = database.read(pressure)
            if wrong := database.read(partial(capacity.marked_wrongly, pressed=pressed)):
                database.write(partial(mark, wrong, pressed))
            target = capacity.PRUNE_FROM * max_size
            if not database.write(partial(retention.make_room, target=target, max_size=max_size)):
                break
            yield []
        stopped = set(pressed.stopped)
        for name in sorted(stopped - self._not_collecting):
            log.error('endpoint "%s" has stopped collecting: the outbox is near max_size', name)
        for name in sorted(self._not_collecting - stopped):
            log.info('endpoint "%s" is collecting again', name)
        self._not_collecting = stopped

    def _prune(self) -> Steps:
        database = self._database
        now = database.read(database.moment).now
        before = retention.cutoffs(self._instance.config.settings.retention, now)
        while database.write(lambda c: retention.prune(c, retention.prunable(c, before))):
            yield []
        while database.write(lambda connection: memos.forget_expired(connection, now, retention.BATCH)):
            yield []
        while database.write(lambda connection: tallies.forget_old(connection, now, 10 * retention.BATCH)):
            yield []


_PART = 500  # of tenants' endpoints, in one step


def end_overdue(instance: Instance, worker: int) -> Iterator[list[Notice]]:
    """Each step is one small transaction. It blocks."""
    found = instance.database.read(partial(_find_own, instance, worker))
    while True:
        yield from found.act()
        if found.is_last:
            return
        found = instance.database.read(partial(_find_tenants, instance, found.last_id))


class _Found:
    """What is to be done about some endpoints."""

    def __init__(self, instance: Instance, connection: Connection) -> None:
        self.moment: Moment = instance.database.moment(connection)
        self.keep = instance.config.settings.retention.failed
        self.to_end: list[overdue.Overdue] = []
        self.last_id = ""
        self.is_last = False
        self._instance, self._database = instance, instance.database
        self._newly_held: list[EndpointState] = []
        self._failing: list[Endpoint] = []

    def look_at(self, connection: Connection, endpoint: Endpoint | None, state: EndpointState) -> None:
        if not state.held_since and overdue.is_held(endpoint, state):
            self._newly_held.append(state)
        self.to_end += overdue.find(connection, endpoint, state, self.keep, self.moment)
        if endpoint and not state.paused and disabling_verdict(endpoint, state.streak, self.moment.awake):
            self._failing.append(endpoint)

    def act(self) -> Iterator[list[Notice]]:
        database = self._database
        if held := self._newly_held:
            database.write(lambda c: overdue.note_held(c, held, database.moment(c).now), brief=False)
        for endpoint in self._failing:
            yield database.write(partial(self._warn_or_disable, endpoint))
        for each in self.to_end:
            while notices := database.write(partial(self._end, each)):
                yield notices
        yield []

    def _warn_or_disable(self, endpoint: Endpoint, connection: Connection) -> list[Notice]:
        state = endpoints.lock_known(connection, [endpoint.name]).get(endpoint.name)
        if state is None:
            return []
        notices = warn_or_disable(connection, endpoint, state, self.moment)
        endpoints.save(connection, [state], self.moment.now)
        return self._announce(connection, notices)

    def _end(self, found: overdue.Overdue, connection: Connection) -> list[Notice]:
        notice = found.end_some(connection, self._database.moment(connection))
        return self._announce(connection, [notice] if notice else [])

    def _announce(self, connection: Connection, notices: list[Notice]) -> list[Notice]:
        announce.notices(connection, self._instance.intake, notices, self._database.moment(connection))
        return notices


def _find_own(instance: Instance, worker: int, connection: Connection) -> _Found:
    found, names = _Found(instance, connection), endpoints.own_with_backlog(connection)
    found.to_end += overdue.keyless(connection, found.keep, found.moment.now)
    others = {each.id for each in workers.others(connection, worker, found.moment.now)}
    for name, state in endpoints.states(connection, names).items():
        entry = instance.config.endpoints.get(name)
        # A worker whose config is not the one in force leaves the endpoint to those that have it.
        if (entry and not state.outdates(entry)) or others.isdisjoint(state.followers):
            found.look_at(connection, entry, state)
    return found


def _find_tenants(instance: Instance, after: str, connection: Connection) -> _Found:
    found = _Found(instance, connection)
    states = endpoints.tenants_with_backlog(connection, after, _PART, stalled=True)
    stored = tenants.by_id(connection, [state.name for state in states])
    for state in states:
        if (each := stored.get(state.name)) is None:
            found.to_end.append(overdue.all_of(state.name, "cancelled", "the endpoint was deleted"))
        elif each.disabled in (None, DISABLED_BY_HAND):
            found.look_at(connection, each.for_queueing(instance.config.settings.tenants), state)
        else:
            found.to_end.append(overdue.all_of(state.name, "failed", tenants.why_unsent(each.disabled)))
        found.last_id = state.name
    found.is_last = len(states) < _PART
    return found
