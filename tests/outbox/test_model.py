"""The real outbox against a simple model, through seeded random sequences of everything that can happen."""

import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import delete, select

from webhookd.event import to_event
from webhookd.instance import Instance
from webhookd.outbox import capacity, endpoints, entries, schema
from webhookd.outbox.history import retention, search
from webhookd.outbox.queue import choice, order, repairs
from webhookd.outbox.queue.claim import Claim, Turn, record_and_claim
from webhookd.outbox.queue.leases import FAIL_AFTER_LOSSES, LEASE_MARGIN, Attempt, NotSent
from webhookd.outbox.queue.sender_shares import NOTHING, Room
from webhookd.outcome import Outcome, Result
from webhookd.policy import Moment
from webhookd.worker.send import ClaimTime
from webhookd.worker.senders import Line

CONCURRENCY, TIMEOUT, ORDER_TIMEOUT, MAX_ATTEMPTS = 2, 10, 300, 4
RESULTS = [Result.ERROR, Result.DELIVERED] * 2 + [result for result in Result if result is not Result.UNKNOWN]
DURATION = 0.001
WORKERS = st.integers(0, 1)
PICKS = st.integers(0, 50)


@dataclass
class Delivery:
    seq: int
    id: str
    session: str
    state: str = "pending"
    attempts: int = 0
    tries: int = 0  # failures that count toward max_attempts
    arrived: bool = False  # the receiver has answered it for good, whether or not that is on record
    in_line: bool = True  # false once it may have lost its place: replayed, or failing while others succeed
    failing_since: float | None = None
    losses: int = 0
    cancelled: bool = False
    batch: str | None = None
    lease: "Lease | None" = None


@dataclass(eq=False)
class Lease:
    token: int
    worker: int
    until: float


@dataclass
class Worker:
    id: int
    claimed: Line = field(default_factory=Line)
    in_flight: list = field(default_factory=list)

    @property
    def reports(self):
        return self.claimed.reports


class Queue(RuleBasedStateMachine):
    def __init__(self, instance):
        super().__init__()
        self.instance, self.endpoint = instance, instance.config.endpoints["ci"]
        self.now, self.paused, self.keys, self.success_at = 1e9, False, set(), 0
        self.ids = itertools.count(1)
        self.workers = [Worker(next(self.ids)), Worker(next(self.ids))]
        self.model = {}
        self.write(self.empty)

    def empty(self, connection):
        for table in schema.metadata.tables.values():
            if table is not schema.instance:
                connection.execute(delete(table))
        entries.adopt(connection, self.instance.config.endpoints, entries.Written(), 0, [], self.moment)

    def write(self, work):
        self.now += 0.001
        return self.instance.database.write(work)

    @property
    def moment(self):
        return Moment(self.now, self.now)

    def choose(self, pick):
        return list(self.model.values())[pick % len(self.model)]

    @initialize(sessions=st.lists(st.sampled_from(["a", "a", "b", ""]), min_size=3, max_size=8))
    def begin(self, sessions):
        for session in sessions:
            self.accept(session, None)
        self.claim(0, 2, 2)

    @rule(session=st.sampled_from(["a", "a", "b", ""]), key=st.sampled_from([None, None, "k"]))
    def accept(self, session, key):
        event = to_event({"hook_event_name": "ping", "session_id": session, "event_id": key}, via="api")
        [receipt] = self.write(lambda c: self.instance.intake.accept(c, [event], self.moment))
        assert receipt.duplicate == (key in self.keys)
        self.keys |= {key} - {None}
        for id in () if receipt.duplicate else receipt.deliveries.values():
            seq = self.write(lambda c, id=id: c.scalar(select(schema.deliveries.c.seq).filter_by(id=id)))
            self.model[seq] = Delivery(seq, id, session)

    def busy(self):
        return [worker for worker in self.workers if worker.claimed.count]

    @rule(index=WORKERS, senders=st.integers(0, 3), each=st.integers(1, 4))
    def claim(self, index, senders, each):
        worker, claimed = self.workers[index], self.workers[index].claimed
        reports, claimed.senders = claimed.expect_claim(), claimed.in_flight
        holdings = {"ci": claimed.holding()} if claimed.last else {}
        tokens, config = holdings.get("ci", NOTHING).tokens, self.instance.config.endpoints
        turn = Turn(worker.id, Room(senders, holdings, alone=True), {"ci": reports}, also=["ci"])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(choice, "CLAIM_AHEAD", each * DURATION)
            served = self.write(lambda c: record_and_claim(c, turn, lambda *_: config, self.moment))
        got = served.claims.get("ci") or Claim([], None, 0, 0, more=False, closed=True)
        claimed.reports.clear()

        for report in reports:
            for leased in report.deliveries:
                self.note(report, leased)
        for delivery in self.model.values():
            if (lease := delivery.lease) and lease.worker == worker.id and lease.token not in tokens:
                self.release(delivery)
            elif lease and lease.worker != worker.id and lease.until <= self.now:
                delivery.attempts += 1  # of unknown result
                delivery.losses += 1
                if delivery.losses >= FAIL_AFTER_LOSSES:
                    delivery.state = "failed"
                self.release(delivery)
        assert not (self.paused and got.requests)
        for leased in itertools.chain(*got.requests):
            delivery = self.model[leased.seq]
            assert (delivery.state, delivery.lease) == ("pending", None)
            assert leased.message.delivery_id == delivery.id
            assert delivery.batch in (None, leased.batch), "it moved to another batch"
            delivery.batch = leased.batch
            delivery.lease = Lease(leased.terms.token, worker.id, self.now + TIMEOUT + LEASE_MARGIN)
        for request in got.requests if self.endpoint.batch else ():
            members = [
                d.seq for d in self.model.values() if d.batch == request[0].batch and d.state == "pending"
            ]
            assert members == [leased.seq for leased in request]
        claimed.add(got, ClaimTime(self.now, self.now, 0, self.now))
        self.start_all()

    def start_all(self):
        """Every sender that may start does so, and stays in flight until `send` gives it its answer."""
        for worker in self.workers:
            claimed = worker.claimed
            while claimed.ready and claimed.in_flight < claimed.ready[0][0].terms.senders:
                request, claimed_at = claimed.start()
                if self.now - claimed_at.wall < LEASE_MARGIN:
                    self.check_order(request)
                    worker.in_flight.append((request, self.now, self.success_at))
                else:
                    worker.reports.append(NotSent(request))
                    claimed.finish(request, lane_goes_on=False)
        in_time = [at for worker in self.workers for _, at, _ in worker.in_flight if self.now < at + TIMEOUT]
        assert len(in_time) <= CONCURRENCY

    def check_order(self, request):
        seqs = [leased.seq for leased in request]
        sessions = {self.model[seq].session for seq in seqs} - {""}
        overtaken = [
            earlier
            for earlier in self.model.values()
            if (self.endpoint.batch or earlier.session in sessions) and earlier.seq < seqs[0]
            if earlier.state == "pending" and earlier.in_line and not earlier.arrived
        ]
        # Only the next in line may go, as a probe, and only past a request that has failed for long.
        assert len({earlier.batch or earlier.seq for earlier in overtaken}) <= 1, "it overtook several"
        for earlier in overtaken:
            assert self.now - (earlier.failing_since or self.now) >= ORDER_TIMEOUT, "it overtook"

    def note(self, report, leased):
        delivery = self.model.get(leased.seq)
        if delivery is None or delivery.lease is None or delivery.lease.token != leased.terms.token:
            return  # too late to count
        if isinstance(report, Attempt):
            result = report.outcome.result
            delivery.attempts, delivery.losses = delivery.attempts + 1, 0
            delivery.tries += result is not Result.GONE
            self.paused |= result is Result.GONE
            if result is Result.DELIVERED:
                delivery.state, self.success_at = "delivered", self.now
            elif not delivery.cancelled and (result is Result.REJECTED or delivery.tries >= MAX_ATTEMPTS):
                delivery.state = "failed"
            elif result in (Result.ERROR, Result.UNAVAILABLE):
                delivery.failing_since = delivery.failing_since or self.now
                success_before = float(report.response)
                delivery.in_line &= success_before < delivery.failing_since + ORDER_TIMEOUT
        self.release(delivery)

    def release(self, delivery):
        delivery.lease = None
        if delivery.cancelled and delivery.state == "pending":
            delivery.state = "cancelled"

    @precondition(lambda self: self.busy())
    @rule(pick=PICKS, result=st.sampled_from(RESULTS), record=st.booleans())
    def send(self, pick, result, record):
        worker = self.busy()[pick % len(self.busy())]
        request, started_at, success_before = worker.in_flight.pop(pick % len(worker.in_flight))
        answered = result in (Result.DELIVERED, Result.REJECTED)
        for leased in request:
            self.model[leased.seq].arrived |= answered
        outcome = Outcome(result, 200 if result is Result.DELIVERED else 500, result.value)
        # The answer's body carries what the model knew when the attempt began.
        worker.reports.append(Attempt(request, started_at, DURATION, outcome, repr(success_before).encode()))
        worker.claimed.finish(request, lane_goes_on=answered)
        self.start_all()
        if record:
            self.claim(self.workers.index(worker), 2, 3)

    @rule(index=WORKERS)
    def hand_back_what_has_not_started(self, index):
        self.workers[index].claimed.stop()

    @precondition(lambda self: self.workers[0].claimed.count)
    @rule(result=st.sampled_from(RESULTS))
    def stall_past_the_lease(self, result):
        self.send(0, result, record=False)
        self.wait(30)
        self.claim(1, 2, 2)
        self.claim(0, 2, 2)

    @precondition(lambda self: self.busy())
    @rule(results=st.lists(st.sampled_from(RESULTS), min_size=3, max_size=6))
    def work_steadily(self, results):
        for pick, result in enumerate(results):
            if self.busy():
                self.send(pick, result, record=True)

    @precondition(lambda self: self.busy())
    @rule(then=st.sampled_from(RESULTS))
    def fail_for_longer_than_order_timeout(self, then):
        for result in (Result.ERROR, Result.ERROR, then):
            while self.busy() and not any(worker.reports for worker in self.workers):
                self.send(0, result, record=False)
            for index in (0, 1):
                self.claim(index, 2, 2)
            self.wait(0 if self.busy() else 400)
            self.claim(0, 2, 2)

    @rule(index=WORKERS)
    def crash(self, index):
        self.workers[index] = Worker(next(self.ids))

    @rule(seconds=st.sampled_from([2, 30, 400]))
    def wait(self, seconds):
        self.now += seconds

    @precondition(lambda self: self.model)
    @rule(pick=PICKS)
    def cancel(self, pick):
        delivery = self.choose(pick)
        count = self.write(lambda connection: repairs.cancel(connection, [delivery.seq], self.moment))
        assert count == (delivery.state == "pending")
        delivery.cancelled = bool(count)
        if delivery.lease is None or delivery.lease.until <= self.now:
            self.release(delivery)

    @precondition(lambda self: self.model)
    @rule(pick=PICKS)
    def replay(self, pick):
        delivery, config = self.choose(pick), self.instance.config.endpoints
        ids = self.write(
            lambda c: repairs.replay(c, [delivery.seq], config, self.moment, to=None, new_id=False)
        )
        assert ids == ([] if delivery.lease and delivery.lease.until > self.now else [delivery.id])
        if delivery.state != "pending":
            self.model[delivery.seq] = Delivery(
                delivery.seq, delivery.id, delivery.session, attempts=delivery.attempts, in_line=False
            )

    @precondition(lambda self: self.paused)
    @rule()
    def resume(self):
        self.write(lambda connection: repairs.resume(connection, "ci", self.moment))
        self.paused = False

    @invariant()
    def the_outbox_agrees_with_the_model(self):
        a = schema.attempts.c

        def read(connection):
            rows = search.find(connection, search.Filter(), 1000, after=0)
            states = [(row.seq, row.id, row.state, row.attempts) for row in rows]
            logged = connection.execute(select(a.delivery_seq, a.number)).all()
            return (
                list(map(tuple, states)),
                set(map(tuple, logged)),
                set(connection.scalars(select(schema.queue.c.seq))),
            )

        states, logged, queued = self.instance.database.read(read)
        model = self.model.values()
        assert states == [(each.seq, each.id, each.state, each.attempts) for each in model]
        assert logged == {(each.seq, n + 1) for each in model for n in range(each.attempts)}
        assert queued == {each.seq for each in model if each.state == "pending"}

    @invariant()
    def each_lane_has_one_front_and_keeps_its_deliveries(self):
        rows = self.instance.database.read(lambda connection: connection.execute(select(schema.queue)).all())
        for row in rows:
            if (delivery := self.model[row.seq]).in_line:
                lane = order.lane_of(self.endpoint.order, order.session_key(delivery.session))
                assert row.lane == lane, "it stepped aside though nothing had succeeded"
        read = self.instance.database.read
        state, notes = read(lambda c: (endpoints.own(c)["ci"], c.execute(select(schema.arrivals)).all()))
        for lane in {row.lane for row in rows} - {None}:
            fronts = [row.phase for row in rows if row.lane == lane].count(schema.READY)
            in_hand = lane in state.leased_lanes() or any(note.lane == lane for note in notes)
            assert fronts == 1 or (in_hand and not fronts)
            assert len({lease.worker for lease in state.leases if lane in lease.lanes}) <= 1
        counted = state.backlog + sum(note.backlog for note in notes)
        assert counted == sum(row.size + capacity.ROW_BYTES for row in rows)
        assert state.leased() == {each.seq for each in self.model.values() if each.lease}
        # Polling alone must find whatever is left.
        ready = [row.due_at for row in rows if row.phase == schema.READY and row.seq not in state.leased()]
        if ready and not (state.paused or notes or state.leases):
            assert state.due_at <= max(state.claimable_at(min(ready)), min(ready), self.now) + 1e-4

    def pass_a_bad_event(self):
        """With nothing else to show that the receiver is well, only a probe can get the rest past it."""
        for _ in range(4):
            self.accept("a", None)
        bad, *_, last = list(self.model.values())[-4:]
        for _ in range(2):
            self.wait(ORDER_TIMEOUT)
            self.claim(0, 2, 3)
            while self.busy():
                request = self.workers[0].in_flight[0][0]
                self.send(0, Result.ERROR if request[0].seq == bad.seq else Result.DELIVERED, record=True)
        assert (bad.state, last.state) == ("pending", "delivered")

    def deliver_all(self):
        self.wait(7200)
        for _ in range(2):  # The first claim may only end the leases of the lost.
            self.claim(0, 2, 3)
        while self.busy():
            self.send(0, Result.DELIVERED, record=True)
        self.the_outbox_agrees_with_the_model()
        assert [each for each in self.model.values() if each.state == "pending"] == []

    def teardown(self):
        """Whatever happened, a worker and a willing receiver finish it all, and pruning leaves nothing."""
        for state in schema.STATES:
            found = self.write(lambda c, state=state: search.matching(c, search.Filter(state=state)))
            assert found == [each.seq for each in self.model.values() if each.state == state]
        self.resume()
        self.crash(0)
        self.crash(1)
        self.deliver_all()
        self.pass_a_bad_event()
        self.deliver_all()
        while self.write(lambda connection: retention.make_room(connection, 0, max_size=0)):
            pass
        assert self.write(lambda c: (capacity.used(c), c.execute(select(schema.events)).all())) == (0, [])


@pytest.mark.parametrize("keys", [{}, {"batch": {"max": 2, "wait": 1}}], ids=["singly", "in batches"])
def test_the_queue_keeps_its_promises(project, database_url, keys):
    limits = {"concurrency": CONCURRENCY, "timeout": TIMEOUT, "order_timeout": ORDER_TIMEOUT}
    entry = {"name": "ci", "url": "http://127.0.0.1/", "events": "*", "retry": {"max_attempts": MAX_ATTEMPTS}}
    with Instance.open(project.configure(entry | limits | keys, database=database_url)) as instance:
        run_state_machine_as_test(
            lambda: Queue(instance), settings=settings(max_examples=30, stateful_step_count=30)
        )
