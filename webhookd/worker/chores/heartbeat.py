"""Saying that a worker is alive, and noticing what has happened to its outbox meanwhile. It all blocks."""

import math
import os
import socket

from webhookd import presence
from webhookd.instance import Instance
from webhookd.outbox import Connection, endpoints, workers
from webhookd.outbox.database import estimates
from webhookd.outbox.queue import order

_CLOCK_SLACK = 2.0  # Another worker's beat may be this much newer than our reading of the clock.


class Heartbeat:
    def __init__(self, instance: Instance, worker: int) -> None:
        self._instance, self._database, self._id = instance, instance.database, worker
        self._started_at: float | None = None
        self._awake, self._beat_at = 0.0, -math.inf
        self._openings = 0
        self._has_left = False

    def beat(self) -> tuple[list[workers.WorkerInfo], bool]:
        """Returns the other live workers, and whether the outbox is another one than at the last beat."""
        database, state_dir = self._database, self._instance.config.state_dir
        dead = presence.departed(state_dir)

        def write(connection: Connection) -> tuple[list[workers.WorkerInfo], float, float, bool]:
            awake, beat_at = workers.last_beat(connection)
            now = database.moment(connection).now
            if self._has_left:  # A beat that was under way would take the missing row for a restore.
                return [], awake, now, False
            self._started_at = self._started_at or now
            # The time for which workers have run only grows, and a worker's row outlasts a short silence.
            recent = 0 <= now - self._beat_at < workers.SILENCE
            forgotten = recent and all(each.id != self._id for each in workers.alive(connection, now))
            if restored := (awake < self._awake or forgotten) and self._openings == database.openings:
                database.note_replaced(connection, "has gone back in time, as after a restore from a backup")
            if beat_at > now + _CLOCK_SLACK:
                for name in endpoints.follow_clock_back(connection, beat_at - now, now):
                    order.shorten_backoffs(connection, name, beat_at - now, now)
            keys = " ".join(self._instance.intake.cipher.key_ids)
            me = workers.WorkerInfo(self._id, socket.gethostname(), os.getpid(), self._started_at, now, keys)
            awake = workers.beat(connection, me)
            if dead:
                workers.remove(connection, dead)
                endpoints.end_leases(connection, dead, now)
            estimates.correct(connection)  # A vacuum may have kept whoever filled the queue from it.
            return workers.others(connection, self._id, now), awake, now, restored

        alive, self._awake, self._beat_at, restored = database.write(write)
        for worker in dead:
            presence.forget(state_dir, worker)
        reopened, self._openings = 0 < self._openings != database.openings, database.openings
        return alive, restored or reopened

    def leave(self, unrecorded: bool) -> None:
        def write(connection: Connection) -> None:
            workers.last_beat(connection)  # This waits for a beat that has not seen `_has_left`.
            workers.remove(connection, [self._id])

        self._has_left = True
        self._database.write(write)
        if unrecorded:
            self._database.write(lambda c: endpoints.end_leases(c, [self._id], self._database.moment(c).now))
