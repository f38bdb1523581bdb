"""Housekeeping. Every worker does it, and locks keep them from colliding."""

import logging
from collections.abc import Iterator
from functools import partial

from webhookd.instance import Instance
from webhookd.outbox import Connection, capacity, endpoints, memos
from webhookd.outbox.history import retention, skips, tallies
from webhookd.outbox.queue import repairs
from webhookd.outbox.queue.leases import Notice
from webhookd.worker.chores import announce
from webhookd.worker.chores.overdue import end_overdue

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
            if not database.write(partial(retention.make_room, target=target, tenants_excess=pressed.excess)):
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
