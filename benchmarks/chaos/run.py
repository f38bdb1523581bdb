"""One chaos run: an emitter, two workers, flaky receivers, and faults that are paced by their progress."""

import contextlib
import math
import random
import re
import shutil
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.chaos import storage
from benchmarks.chaos.check import Findings, check
from benchmarks.chaos.crew import Crew
from benchmarks.chaos.crowd import CROWD, Crowd, hangs, refuses
from benchmarks.chaos.emitter import Emitter
from benchmarks.chaos.events import BLOCK, SUBSCRIPTIONS, TENANTS, Events
from benchmarks.chaos.facts import HANGING, REFUSING, Fault
from benchmarks.chaos.faults import Faults, Steps
from benchmarks.chaos.forks import Conditions
from benchmarks.chaos.receivers import ORDER_TIMEOUT, Receivers
from benchmarks.chaos.releases import Releases
from benchmarks.chaos.storage import Postgres, Sqlite
from tests.stored import story
from tests.support.postgres import ThrowawayServer
from tests.support.project import Project
from tests.support.receiver import Receiver
from webhookd import Outbox
from webhookd.config import Endpoint

_WORKERS = 2
_MOST_AHEAD = 15_000  # events
_GIVE_UP_AFTER = 90  # seconds with no progress
_PROGRESS_EVERY = 30
_NAMES_A_FAULT = re.compile("is locked|cannot reach|read-only|full|No space")
# For each endpoint of the stored outbox, the `n` of each event that it and the spool have yet to send.
_LEFT_BY_THE_RELEASE = {"ci": {2, 3, 4, 6, 7, 8}, "phone": {5}, "digest": {0, 1, 2}, "acme": {1}}


@dataclass(frozen=True)
class Plan:
    events: int = 100_000  # at least; the emitter goes on for as long as the faults do
    kills: int = 50
    seed: int = 1
    rounds: int = 1  # of each other kind of fault
    tenants: int = 5000  # in the crowd
    kinds: tuple[str, ...] | None = None  # only these of the other kinds
    disk: Path | None = None  # a file system of the run's own that the database is on, which gets filled
    minutes: float = math.inf  # after which it winds down, however far it has come
    without: str | None = None  # a safeguard to take out of webhookd


@dataclass(frozen=True)
class Outcome:
    events: int
    tenants: int
    findings: dict[str, Findings]  # by endpoint
    faults: list[Fault]
    cancelled: int
    never_taken: int  # deliveries that the log calls delivered, and that no receiver answered with a 2xx
    troubles: list[str]  # what went wrong that no single event shows
    refusals: Counter[str]  # what the emitter was told when it could not write


def chaos(
    plan: Plan,
    project: Project,
    server: ThrowawayServer | None = None,
    say: Callable[[str], None] = lambda progress: None,
) -> Outcome:
    """Run on a new database of `server`, which gets crashed, or else on SQLite."""
    with contextlib.ExitStack() as stack:
        database = Postgres(server, plan.disk) if server else Sqlite(plan.disk or project.path)
        stack.callback(database.close)
        run = _Run(plan, project, database, stack, say)
        run.direct()
        states = run.wind_down()
        delivered = run.instance.database.read(partial(storage.logged_as_delivered, names=run.names))
    return run.judge(states, delivered)


class _Run:
    def __init__(
        self,
        plan: Plan,
        project: Project,
        database: Sqlite | Postgres,
        stack: contextlib.ExitStack,
        say: Callable[[str], None],
    ) -> None:
        self.plan, self.say = plan, say
        self.events, self.crowd = Events(plan.seed), Crowd(plan.tenants)
        self.receivers = stack.enter_context(Receivers(self.events, self.crowd, plan.seed))
        self.old_receiver = stack.enter_context(Receiver())
        releases = self.configure(project, database)
        outbox = stack.enter_context(Outbox.from_config(project.config_path))
        self.instance = outbox._instance
        (stored,) = outbox.endpoints.list("acme")
        outbox.endpoints.update(stored.id, url=f"{self.old_receiver.origin}/acme", headers={})
        self.endpoint_of = {
            tenant: outbox.endpoints.create(tenant=tenant, **self.receivers.fields_for(tenant)).id
            for tenant in (*TENANTS, *self.crowd.tenants())
        }
        self.names = [*SUBSCRIPTIONS, *self.endpoint_of.values()]

        conditions, chance = Conditions(project.path, plan.without), random.Random(plan.seed)
        self.crew = stack.enter_context(contextlib.closing(Crew(conditions, project.path)))
        for _ in range(_WORKERS):
            self.crew.start()
        self.emitter = Emitter(conditions, project.path, self.events, self.crowd, plan.events)
        stack.callback(self.emitter.close)
        self.faults = Faults(
            self.crew, self.emitter, self.receivers, database, outbox, releases, conditions, chance
        )
        self.write_script(chance)
        self.troubles: list[str] = []
        self.began = self.said_at = self.progress_at = time.time()
        self.progress = 0

    def configure(self, project: Project, database: Sqlite | Postgres) -> Releases:
        """Start from the outbox and the spool of 1.1.0."""
        database.restore()
        shutil.copytree(storage.STORED / "spool", project.state_dir / "spool")
        origin = self.old_receiver.origin
        stored = [*story.endpoints(origin), story.batch_and_turn_endpoints(origin)[0]]
        entries = [
            *self.receivers.entries(),
            *(each | {"url": f"{origin}/{each['name']}"} for each in stored),
        ]
        # By default a tenant that is healed might wait for as long again as it had been ill.
        tenants = {"allow_networks": ["127.0.0.0/8"], "allow_http": True, "retry": {"max_delay": "30s"}}
        settings = {"database": database.url, "concurrency": 1024, "max_size": "20GiB", "tenants": tenants}
        return Releases(project, entries, story.SETTINGS | settings)

    def write_script(self, chance: random.Random) -> None:
        """Each fault, in an order that the seed fixes, and how many events have arrived when it strikes."""
        plan, kinds = self.plan, self.faults.lasting(self.plan.disk)
        others = [kinds[kind] for kind in (kinds if plan.kinds is None else plan.kinds)] * plan.rounds
        chance.shuffle(others)
        self.stretch = plan.events // (len(others) + 1)
        self.others = deque((self.stretch * (n + 0.5), fault) for n, fault in enumerate(others))
        self.kills = deque(0.95 * plan.events * (n + 1) / plan.kills for n in range(plan.kills))

    def direct(self) -> None:
        """Kills strike at any time. Of the other faults, one lasts at a time."""
        kills, others = self.kills, self.others
        lasting: Steps | None = None
        next_step_at = 0.0
        while (kills or others or lasting) and self.tick(is_excused=lasting is not None):
            if self.is_out_of_time():
                kills.clear()
                others.clear()
            taken = len(self.receivers.taken)
            self.let_emit(min(taken, kills[0] if kills else taken, others[0][0] if others else taken))
            if kills and taken >= kills[0] and self.faults.kill():
                kills.popleft()
            if not lasting and others and taken >= others[0][0]:
                lasting, next_step_at = others.popleft()[1](), 0
            if lasting and time.time() >= next_step_at:
                if (seconds := next(lasting, None)) is None:
                    lasting = None
                else:
                    next_step_at = time.time() + seconds

    def wind_down(self) -> dict[str, int]:
        """Let the last events and repeats come. Returns the outbox's own account of them."""
        while not self.troubles and self.tick():
            self.let_emit(len(self.receivers.taken))
            if self.emitter.pace.limit >= self.plan.events or self.is_out_of_time():
                self.emitter.end()
            if self.emitter.has_ended() and time.time() > self.progress_at + 0.5:
                if self.receivers.crowd_is_ill:
                    self.heal_crowd_if_the_rest_is_done()
                elif not self.instance.database.read(partial(storage.has_pending, names=self.names)):
                    break
                time.sleep(1)
        return self.instance.database.read(partial(storage.count_states, names=self.names))

    def heal_crowd_if_the_rest_is_done(self) -> None:
        """So the run gets stuck if the tenants that are ill keep anything from those that are well."""
        read, crowd = self.instance.database.read, self.crowd.tenants()
        hanging, refusing = (
            {self.endpoint_of[each] for each in filter(ill, crowd)} for ill in (hangs, refuses)
        )
        if read(partial(storage.has_pending, names=set(self.names) - hanging - refusing)):
            return
        refused = read(partial(storage.failed_attempts, names=refusing))
        self.receivers.heal_crowd()
        if crowd:
            span, hung = (self.began, time.time()), self.receivers.counts["hung"]
            self.faults.log.append(Fault(HANGING, *span, effect="requests hung", effects=hung))
            self.faults.log.append(Fault(REFUSING, *span, effect="connections refused", effects=refused))

    def let_emit(self, reached: float) -> None:
        """The emitter stays a little ahead of the workers and of the faults."""
        pace, ahead = self.emitter.pace, min(max(self.stretch, BLOCK), _MOST_AHEAD)
        limit = 0 if self.is_out_of_time() else min(int(reached) + ahead, self.plan.events)
        pace.limit = max(limit, pace.emitted + BLOCK) if self.faults.wants_writes else limit

    def is_out_of_time(self) -> bool:
        return time.time() > self.began + 60 * self.plan.minutes

    def tick(self, *, is_excused: bool = False) -> bool:
        """Wait a moment, and look after the processes. False when the run has got stuck."""
        time.sleep(0.02)
        self.crew.replace_ended()
        self.emitter.has_ended()
        now, taken = time.time(), len(self.receivers.taken) + len(self.receivers.taken_of_crowd)
        if taken > self.progress or is_excused:
            self.progress, self.progress_at = taken, now
        if now > self.said_at + _PROGRESS_EVERY:
            self.said_at, emitted = now, self.emitter.pace.emitted + self.emitter.pace.of_crowd
            self.say(
                f"{now - self.began:.0f} s: {emitted:,} emitted, {taken:,} arrived,"
                f" {len(self.faults.log)} faults, {len(self.kills) + len(self.others)} to come"
            )
            for trouble in (*self.crew.casualties[-1:], *list(self.receivers.objections)[:3]):
                self.say(f"trouble: {trouble}")
        if now > self.progress_at + _GIVE_UP_AFTER:
            self.troubles.append(f"nothing new arrived for {_GIVE_UP_AFTER} s")
        return not self.troubles

    def judge(self, states: dict[str, int], delivered: set[str]) -> Outcome:
        emitted, faults = self.emitter.pace.emitted, [*self.faults.log, *self.receivers.pauses]
        findings, expected, of_crowd = {}, 0, self.emitter.pace.of_crowd
        for name, arrivals in self.receivers.arrivals.items():
            lanes = self.crowd.lanes(of_crowd) if name == CROWD else self.events.lanes(name, emitted)
            for number in self.emitter.in_doubt - {arrival.event for arrival in arrivals}:
                lanes.pop(number, None)
            order_timeout = ORDER_TIMEOUT if name in SUBSCRIPTIONS else Endpoint(name).order_timeout
            findings[name] = check(lanes, arrivals, faults, order_timeout)
            expected += len(lanes)

        troubles = self.troubles
        if states != {"delivered": expected}:
            troubles.append(f"the outbox ended with {states}, and not with {expected} delivered")
        taken = {
            each.delivery_id for own in self.receivers.arrivals.values() for each in own if each.accepted
        }
        if never_taken := delivered - taken:
            troubles.append(f"no receiver took {min(never_taken)}, which the log calls delivered")
        sent = defaultdict(set)
        for request in self.old_receiver.accepted:
            for body in request.json if isinstance(request.json, list) else [request.json]:
                sent[request.path.strip("/")].add(body.get("extra", body.get("data"))["n"])
        if sent != _LEFT_BY_THE_RELEASE:
            troubles.append(f"of what 1.1.0 stored, {dict(sent)} arrived, and not {_LEFT_BY_THE_RELEASE}")
        troubles += [f"a worker ended by itself, with {words}" for words in self.crew.casualties]
        troubles += [f"a request was faulty: {why}" for why in self.receivers.objections]
        refusals = Counter(self.emitter.refusals)
        troubles += [
            f"an emit failed for no fault: {why}" for why in refusals if not _NAMES_A_FAULT.search(why)
        ]
        counts = states.get("cancelled", 0), len(never_taken)
        return Outcome(
            emitted + of_crowd, len(self.endpoint_of), findings, faults, *counts, troubles, refusals
        )
