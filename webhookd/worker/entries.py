"""The entries that a worker sends with: the operator's from its config, and tenants' from the outbox."""

import logging
import math
import os
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from functools import partial

from webhookd.config import Endpoint
from webhookd.config.model import is_endpoint_id
from webhookd.intake.accept import Intake
from webhookd.outbox import Connection, Database, entries, workers
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.queue import repairs

log = logging.getLogger("webhookd")

_TENANTS_KEPT = 2048  # of their endpoints, decrypted
_UNREADABLE_REST = 10.0  # seconds; `db rekey` may make one readable without changing its fingerprint
_UNREADABLE = "a tenant's endpoint cannot be decrypted, so its deliveries are held; see `webhookd doctor`"


class Entries:
    """Under one config. The methods that take or use a connection block."""

    def __init__(self, intake: Intake, database: Database, worker: int) -> None:
        self.intake = intake
        self.yielded: set[str] = set()  # Endpoints for which another worker has a newer entry.
        self.held: dict[
            str, float
        ] = {}  # Those that it cannot send to, and when to look again (`monotonic`).
        self.keys_since = 0.0  # When its encryption keys were configured, by the outbox's clock.
        self._database, self._worker = database, worker
        self._tenants: OrderedDict[str, Endpoint] = OrderedDict()
        self._tenants_form = entries.tenants_fingerprint(intake.config.settings.tenants)
        self._yielded_tenants = False  # Another worker has newer settings for their requests.

    @property
    def is_alone(self) -> bool:
        """Whether it knows of just one endpoint."""
        return len(self.intake.config.endpoints) == 1 and not self._tenants

    def put_in_force(self) -> bool:
        """It also releases the deliveries that its keys can read. False if some endpoint was locked."""
        database, key_ids = self._database, self.intake.cipher.key_ids

        def release(names: Collection[str], connection: Connection) -> None:
            repairs.release_held(connection, names, key_ids, database.moment(connection).now)

        while names := database.read(partial(repairs.held_for, key_ids=key_ids)):
            database.write(partial(release, names), brief=False)
        return database.write(self._adopt, brief=False)

    def find(self, connection: Connection, states: Sequence[EndpointState]) -> dict[str, Endpoint]:
        kept, own = self._tenants, self.intake.config.endpoints
        theirs = [state for state in states if state.tenant is not None]
        if theirs and not entries.is_in_force_for_tenants(connection, self._tenants_form):
            self._yielded_tenants, theirs = True, []
            kept.clear()
        stale = [
            s.name for s in theirs if s.name not in kept or s.outdates(kept[s.name]) or kept[s.name].problem
        ]
        read = self.intake.endpoints(connection, stale)
        if any(each.problem for each in read.values()) and not any(each.problem for each in kept.values()):
            log.error(_UNREADABLE)
        kept.update(read)
        found = {
            state.name: entry for state in states if (entry := kept.get(state.name) or own.get(state.name))
        }
        for name in found.keys() & kept.keys():
            kept.move_to_end(name)
        while len(kept) > _TENANTS_KEPT:
            kept.popitem(last=False)
        return found

    def note_unusable(self, names: Collection[str], now: float) -> bool:
        """These were due, and a turn had no entry to claim with. True if another worker's entry is why."""
        own = self.intake.config.endpoints
        replaced = {name for name in names if name in own and not own[name].problem}
        for name in set(names) - replaced:
            self.held[name] = now + _UNREADABLE_REST if is_endpoint_id(name) else math.inf
        return bool(replaced)

    def _adopt(self, connection: Connection) -> bool:
        intake, own = self.intake, self.intake.config.endpoints
        # The age is taken first, so that a delay cannot make the config seem older than an earlier event.
        written = entries.Written(intake.modified_at, time.time() - intake.changed_at)
        moment = self._database.moment(connection)
        alive = [worker.id for worker in workers.alive(connection, moment.now)]
        self.yielded, complete = entries.adopt(connection, own, written, self._worker, alive, moment)
        if intake.cipher.key_ids:  # Without a key it sends nothing to tenants.
            entries.adopt_for_tenants(connection, self._tenants_form, written, self._worker, alive, moment)
        if self._yielded_tenants and entries.is_in_force_for_tenants(connection, self._tenants_form):
            self.held = {name: until for name, until in self.held.items() if not is_endpoint_id(name)}
            self._yielded_tenants = False
        # What it could not send anyway does not keep the worker from being idle.
        self.held |= {name: 0.0 for name in self.yielded if own[name].hold}
        # Keys that come from the process's environment may be any age, so they count as new.
        from_process = os.environ.get(intake.config.settings.encryption_key_env or "")
        self.keys_since = self.keys_since or moment.now - (0 if from_process else written.age)
        return complete
