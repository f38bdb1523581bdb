"""The faults of a chaos run.

Each but a kill is a generator: it strikes, yields the seconds for which it lasts, and then puts things right.
Kills strike at any time, and of the others one lasts at a time. The report counts what each did, such as the
emits that were refused, so that a fault which did no harm shows as such.

- A worker gets SIGKILL while it waits for an answer, or SIGSTOP until its leases have run out.
- SQLite is locked, PostgreSQL crashes or turns read-only, or the disk fills, until an emit has been refused.
  One time in four, a worker is also killed before it can record its results.
- A relay cuts twelve connections to PostgreSQL just after they commit. One of them had stored events with no
  id, and one had ended a turn.
- PostgreSQL's primary crashes, and a synchronous standby is promoted once an emit has been refused.
- Forks of the emitter use the outbox that they inherit, for the tenants' events, while it emits the rest.
- A deploy brings new filters, URLs and a new encryption key. The old filters refuse the new events.
- A later release's migration adds columns, and two tenants are disabled, replayed and enabled.
- The clock of the workers and the emitter goes back by 200 s, and then forward again.
- One receiver cuts its connections and refuses new ones.
- The ordered receivers and one tenant's give nothing but 500, 503, 429, resets or silence, for longer than
  `order_timeout`.
"""

import contextlib
import math
import random
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.chaos import forks, releases, storage
from benchmarks.chaos.crew import Crew
from benchmarks.chaos.emitter import Emitter
from benchmarks.chaos.events import SUMMARIES, TENANTS
from benchmarks.chaos.facts import FREEZE, KILL, Fault
from benchmarks.chaos.forks import Conditions
from benchmarks.chaos.receivers import CLOCK_STEP, HANG, ORDER_TIMEOUT, RESET, TIMEOUT, Receivers
from benchmarks.chaos.releases import Releases
from benchmarks.chaos.repeats import UNRECORDED
from benchmarks.chaos.storage import DISK_FULL, Postgres, Spell, Sqlite
from webhookd import Outbox, OutboxError
from webhookd.tenants.endpoints import enable_and_replay

PAST_THE_LEASE = TIMEOUT + 15 + 2  # a lease outlasts the timeout by at most 15 s
LOST_REPLIES = "commit replies lost"
FAILOVER = "failover"
FORKS = "emitters forked"
DEPLOY = "deploy of new filters, URLs and keys"
MIGRATION = "migration"
DISABLED = "tenants disabled and brought back"

_FROZEN_LOCK = 5  # seconds for which PostgreSQL lets a frozen worker keep an endpoint's lock
_LONGEST_WAIT = 60  # seconds for a fault to have an effect, or for the database to come back
_OUTAGES = {"500s": 500, "503s": 503, "429s": 429, "resets": RESET, "timeouts": HANG}
_IN_OUTAGES = ("session", "endpoint", "batched", SUMMARIES, TENANTS[0])
_TRIES_APART = 0.3  # seconds between looks for a worker to strike
_FEW_LOSSES = 3  # So a few deliveries do meet two lost workers in a row.

Steps = Iterator[float]


class Faults:
    def __init__(
        self,
        crew: Crew,
        emitter: Emitter,
        receivers: Receivers,
        database: Sqlite | Postgres,
        outbox: Outbox,
        releases: Releases,
        conditions: Conditions,
        chance: random.Random,
    ) -> None:
        self._crew, self._emitter, self._receivers, self._database = crew, emitter, receivers, database
        self._outbox, self._conditions, self._chance = outbox, conditions, chance
        self._releases, self._read = releases, outbox._instance.database.read
        self._next_try_at = 0.0
        self._on_sqlite = isinstance(database, Sqlite)
        self._frozen: int | None = None
        self._stalls: list[list[float]] = []  # from when to when workers may have been unable to write
        self.wants_writes = False  # A fault is waiting for the emitter to run into it.
        self.log: list[Fault] = []

    def lasting(self, disk: Path | None) -> dict[str, Callable[[], Steps]]:
        """Each kind but the kill that this database can have."""
        spells = self._database.spells | ({DISK_FULL: partial(storage.full, disk)} if disk else {})
        return {
            FREEZE: self._freeze,
            **{kind: partial(self._stall, kind, spell) for kind, spell in spells.items()},
            **(
                {}
                if self._on_sqlite
                else {LOST_REPLIES: self._lose_commit_replies, FAILOVER: self._fail_over}
            ),
            FORKS: self._fork_emitters,
            DEPLOY: self._deploy,
            MIGRATION: self._migrate,
            DISABLED: self._disable_tenants,
            "clock stepped back": self._step_clock,
            "receiver down": self._refuse_connections,
            **{f"outage of {name}": partial(self._outage, name) for name in _OUTAGES},
        }

    def kill(self) -> bool:
        """False if this is not the moment for it."""
        return self._kill(self._stop_a_worker())

    def _kill(self, worker: int | None) -> bool:
        if not self._may_strike(worker):
            return False
        now = time.time()
        self._crew.kill(worker)
        self.log.append(Fault(KILL, now, now, True, worker, stalled_at=self._stalled_at(now)))
        return True

    def _may_strike(self, worker: int | None) -> bool:
        """Half way through a deploy, the only worker that has the new key is spared. Without one, its
        deliveries keep their places for no longer than `order_timeout`."""
        releases = list(self._crew.release_of.values())
        is_the_only_new = self._crew.release_of.get(worker) == max(releases) > min(releases)
        return worker in self._crew and worker != self._frozen and not is_the_only_new

    def _stop_a_worker(self) -> int | None:
        """SIGSTOP one that is waiting for an answer, unless it is making up for the last loss of a worker.

        Deliveries that two workers in a row were lost with go one at a time, and after five they fail. That
        is meant for an event that kills workers. With a kill every few seconds it would be the fate of most.
        """
        if time.time() < self._next_try_at or any(ended == math.inf for _, ended in self._stalls):
            return None
        with self._receivers.holding_a_request() as worker:
            if not self._may_strike(worker):
                return None
            self._crew.signal(worker, signal.SIGSTOP)
        losses = None
        with contextlib.suppress(OutboxError):
            losses = self._read(partial(storage.losses, pid=worker))
        self._next_try_at = time.time() + _TRIES_APART
        if losses is not None and sum(losses) <= _FEW_LOSSES and max(losses, default=0) < 2:
            return worker
        self._crew.signal(worker, signal.SIGCONT)
        return None

    def _freeze(self) -> Steps:
        while not (worker := self._stop_a_worker()):
            yield 0
        self._frozen, began = worker, time.time()
        stalled_at = self._stalled_at(began)
        locked = self._on_sqlite and self._database.is_locked()
        if locked or not self._on_sqlite:
            self._stalls.append([began, began + (PAST_THE_LEASE if locked else _FROZEN_LOCK)])
        yield began + PAST_THE_LEASE - time.time()
        self._frozen, now = None, time.time()
        self._crew.signal(worker, signal.SIGCONT)
        if locked:  # The others' leases ran out too.
            self.log.append(Fault(f"{FREEZE} with the write lock", began, now, True))
        else:
            self.log.append(Fault(FREEZE, began, now, True, worker, stalled_at=stalled_at))

    def _stall(self, kind: str, spell: Spell) -> Steps:
        """It lasts until a write has been refused, which is longer than any call waits for the database.

        It explains no duplicate: a worker must repeat the write, not the request.
        """
        self._stalls.append(span := [time.time(), math.inf])
        refusals = self._emitter.refusals
        before, self.wants_writes = len(refusals), True
        with spell() as keep_up:
            for _ in _until(lambda: len(refusals) > before):
                yield 0.05
                if keep_up:
                    keep_up()
            self.wants_writes = False
            if self._chance.random() < 0.25:  # This one has results that it could not record.
                self._kill(self._receivers.last_worker)
            yield 1
        yield from _until(self._database.revive)
        span[1] = time.time()
        self.log.append(Fault(kind, *span, effect="emits refused", effects=len(refusals) - before))

    def _lose_commit_replies(self) -> Steps:
        relay = self._database.relay
        self._stalls.append(span := [time.time(), math.inf])
        self.wants_writes = True
        relay.begin_losing()
        self._database.end_connections()
        yield from _until(lambda: not relay.is_losing)
        lost = relay.stop_losing()
        yield 1  # The writes whose replies were lost are tried again meanwhile.
        self._database.end_connections()
        self.wants_writes, span[1] = False, time.time()
        self.log.append(Fault(LOST_REPLIES, *span, effect="replies lost", effects=lost))

    def _fail_over(self) -> Steps:
        yield from _beside(self._database.add_standby)
        yield from self._stall(FAILOVER, self._database.failing_over)

    def _fork_emitters(self) -> Steps:
        began, pace = time.time(), self._emitter.pace
        before, pace.forking, self.wants_writes = pace.by_children, True, True
        yield 4
        yield from _until(lambda: pace.by_children > before)
        pace.forking = self.wants_writes = False
        effects = {"effect": "events emitted by forks", "effects": pace.by_children - before}
        self.log.append(Fault(FORKS, began, time.time(), **effects))

    def _deploy(self) -> Steps:
        """One worker gets the next release, then the emitter, and some seconds later the other worker."""
        began, crew, release = time.time(), self._crew, self._releases.add()
        yield from self._replace_a_worker(release)
        self._emitter.pace.release, self.wants_writes = release, True
        yield 3 * ORDER_TIMEOUT
        yield from _until(lambda: self._receivers.by_release[release] > 0)
        self.wants_writes, met = False, self._receivers.by_release[release]
        while min(crew.release_of.values()) < release:
            yield from self._replace_a_worker(release)
        effects = {"effect": "requests to new URLs beside an old worker", "effects": met}
        self.log.append(Fault(DEPLOY, began, time.time(), **effects))

    def _replace_a_worker(self, release: int) -> Steps:
        crew = self._crew

        def old_and_started() -> list[int]:  # One that is still starting would die of the signal.
            return [pid for pid, its in crew.release_of.items() if its < release and crew.has_started(pid)]

        new = crew.start(release)
        yield from _until(lambda: crew.has_started(new) and bool(old_and_started()))
        crew.retire(old_and_started()[0])

    def _migrate(self) -> Steps:
        """A later release adds columns to the two busiest tables, which today's processes go on using."""
        self._stalls.append(span := [time.time(), math.inf])
        before, self.wants_writes = self._emitter.pace.emitted, True
        process = forks.start(releases.add_columns, self._conditions.folder, self._database.url)
        while process.is_alive():
            yield 0.05
        if process.exitcode:
            raise RuntimeError(f"the migration ended with exit code {process.exitcode}")
        span[1] = time.time()
        yield 1
        yield from _until(lambda: self._emitter.pace.emitted > before)
        self.wants_writes, emitted = False, self._emitter.pace.emitted - before
        self.log.append(Fault(MIGRATION, *span, effect="events emitted across it", effects=emitted))

    def _disable_tenants(self) -> Steps:
        """One answers 410, and one is disabled by hand. Both come back as the portal brings them back."""
        began, outbox, (gone, by_hand) = time.time(), self._outbox, TENANTS[1:]
        ids = {tenant: outbox.endpoints.list(tenant)[0].id for tenant in (gone, by_hand)}
        self._receivers.outages, self.wants_writes = {gone: 410}, True
        yield from _beside(lambda: outbox.endpoints.update(ids[by_hand], enabled=False))
        yield 6
        yield from _until(lambda: all(outbox.deliveries(tenant=each, state="failed") for each in ids))
        self._receivers.outages, missed = {}, set()

        def bring_back() -> None:
            for tenant, id in ids.items():
                missed.update(enable_and_replay(outbox._instance, id, tenant))

        yield from _beside(bring_back)
        self.wants_writes = False
        self.log.append(Fault(DISABLED, began, time.time(), effect="missed events sent", effects=len(missed)))

    def _step_clock(self) -> Steps:
        """Back, and then forward again. On PostgreSQL, the server's clock stays right."""
        began, counts = time.time(), self._receivers.counts
        before, self._conditions.clock_offset.value = counts["stepped"], CLOCK_STEP
        yield 3
        self._next_try_at = time.time() + 5  # The step forward may be the loss of every worker at once.
        yield 3
        yield from _until(lambda: counts["stepped"] > before)
        now, self._conditions.clock_offset.value = time.time(), 0
        stepped = {"effect": "requests signed by the wrong clock", "effects": counts["stepped"] - before}
        self.log.append(Fault("clock stepped back", began, now, **stepped))
        if self._on_sqlite:  # It has no clock of its own, so there the step forward ends every lease.
            self.log.append(Fault("clock stepped forward", now, now, True))
        yield 2

    def _refuse_connections(self) -> Steps:
        began, dropped = time.time(), self._receivers.down("session")
        yield 1
        self._receivers.up("session")
        effects = {"effect": "connections cut", "effects": dropped}
        self.log.append(Fault("receiver down", began, time.time(), True, receiver="session", **effects))

    def _outage(self, name: str) -> Steps:
        """A 500, a reset or a timeout may be an event's own fault.

        So those last until a lane's first has passed `order_timeout`, and two more could have been tried.
        """
        began, answer, counts = time.time(), _OUTAGES[name], self._receivers.counts
        before = counts["outage"]
        self._receivers.outages = dict.fromkeys(_IN_OUTAGES, answer)
        yield ORDER_TIMEOUT + {HANG: 3 * TIMEOUT, 503: 1, 429: 1}.get(answer, 3 * ORDER_TIMEOUT)
        yield from _until(lambda: counts["outage"] > before)
        self._receivers.outages = {}
        effects = {"effect": "requests failed", "effects": counts["outage"] - before}
        self.log.append(Fault(f"outage of {name}", began, time.time(), **effects))

    def _stalled_at(self, now: float) -> float | None:
        return next((began for began, ended in self._stalls if began < now < ended + UNRECORDED), None)


def _beside(work: Callable[[], object]) -> Steps:
    """Kills go on while it runs."""
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        while not done.done():
            yield 0.05
        done.result()


def _until(condition: Callable[[], bool]) -> Steps:
    """It gives up in time, and the report then shows that the fault had no effect."""
    deadline = time.time() + _LONGEST_WAIT
    while not condition() and time.time() < deadline:
        yield 0.05
