"""A worker's one transaction: it records results, takes note of arrivals, and claims for all endpoints."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

import msgspec
from sqlalchemy import Connection, Select, delete, exists, func, select

from webhookd import policy
from webhookd.clock import Clock
from webhookd.config.model import Endpoint
from webhookd.event import PROMPT_EVENTS, Message
from webhookd.outbox import capacity, endpoints, workers
from webhookd.outbox.database import estimates
from webhookd.outbox.database.dialect import among, read_large, read_plain, update_rows
from webhookd.outbox.endpoints import ANSWERING, NO_LANE, STANDINGS, EndpointState, Lease, States
from webhookd.outbox.queue import choice, order
from webhookd.outbox.queue.changes import Changes
from webhookd.outbox.queue.choice import Candidate, Choice, Memory
from webhookd.outbox.queue.for_each import ForEach, Key
from webhookd.outbox.queue.leases import LEASE_MARGIN, Leased, Notice, Report, Terms, past_of
from webhookd.outbox.queue.record import record
from webhookd.outbox.queue.sender_shares import NOTHING, RATE_HORIZON, Ask, Room, most_senders, share
from webhookd.outbox.rules import states as rule_states
from webhookd.outbox.schema import alerts, arrivals, deliveries, events, queue
from webhookd.outbox.schema import endpoints as endpoint_rows
from webhookd.policy import Moment

MOST_NOTES = 2000  # in one transaction
_GRAIN = 2.0  # Tenants' long waits end on multiples of this, so that many probes share one transaction.

_random = random.SystemRandom()
_e = endpoint_rows.c
_NOTES = (
    select(arrivals)
    .where(~among(arrivals.c.endpoint, "locked"))
    .order_by(arrivals.c.seq)
    .limit(MOST_NOTES)
    .with_for_update(skip_locked=True)
)
_FORGET_NOTES = delete(arrivals).where(among(arrivals.c.seq, "seqs"))
_CANDIDATE = " ".join(Candidate.__struct_fields__)
_READY = ForEach.select(
    _CANDIDATE,
    "endpoint = k.endpoint AND due_at > 0 AND seq NOT IN {leased} ORDER BY due_at, seq LIMIT :limit",
)
_FOLLOWERS = ForEach.select(
    _CANDIDATE,
    f"{order.BEHIND} AND seq NOT IN {{leased}} ORDER BY phase, seq LIMIT :limit",
)
_MEMBERS = select(*queue.c[Candidate.__struct_fields__]).where(among(queue.c.batch, "ids"))
_MESSAGES = (
    select(
        *deliveries.c["seq", "id", "event"], *events.c["payload", "occurred_at", "source", "woken", "hops"]
    )
    .join_from(deliveries, events, events.c.seq == deliveries.c.event_seq)
    .where(among(deliveries.c.seq, "seqs"))
)
_OUTCOMES = select(*alerts.c["seq", "outcome", "unanswered"]).where(among(alerts.c.seq, "seqs"))
_OUTLOOK = (
    select(func.min(arrivals.c.seq)).scalar_subquery(),
    exists().where(_e.due_at.is_not(None), ~among(_e.name, "held")),
    select(func.min(alerts.c.timer)).where(alerts.c.timer.is_not(None)).scalar_subquery(),
    select(func.min(rule_states.c.deadline)).scalar_subquery(),
    *(
        select(_e.due_at)
        .where(_e.standing == standing, _e.due_at.is_not(None), endpoints.may_serve)
        .order_by(_e.due_at)
        .limit(1)
        .scalar_subquery()
        for standing in STANDINGS
    ),
)

# Given locked endpoints, it returns the entries that this worker has for them.
Entries = Callable[[Connection, Sequence[EndpointState]], Mapping[str, Endpoint]]


class Turn(msgspec.Struct, frozen=True):
    """What a worker tells the outbox, and what it has room for."""

    worker: int
    room: Room
    reports: Mapping[str, Sequence[Report]] = {}
    also: Collection[str] = ()  # Endpoints to look at, due or not.
    passed_over: Collection[str] = ()  # Endpoints that it can take more of only if it reports on them.
    resting: Collection[str] = ()  # Endpoints that it takes nothing of even then.
    locked: Collection[str] = ()  # Endpoints that another transaction had just now.
    take_over: bool = True  # Whether a lease that has run out means a lost worker, and not an outage.


class Claim(msgspec.Struct):
    """What one endpoint got."""

    requests: list[list[Leased]]  # The deliveries of each request, in the order to send them.
    tenant: str | None
    standing: int
    most: int  # The senders that its entry allows this worker.
    more: bool  # The next claim could get something that is due, or will be once a lane goes on.
    closed: bool  # Nothing more may start: the endpoint is paused, resting or down.


class Served(msgspec.Struct):
    claims: dict[str, Claim] = {}
    recorded: set[str] = set()  # The endpoints whose reports were taken.
    locked: set[str] = set()  # Those that another transaction had.
    unable: set[str] = set()  # Those that are due, and that this worker has no usable entry for.
    in_vain: set[str] = set()  # Those that were given senders, got nothing, and are still due.
    crowded: bool = False  # Some endpoint that is due got no sender.
    notes: int = 0
    arrived: int = 0  # bytes
    notices: list[Notice] = []


class Outlook(msgspec.Struct, frozen=True):
    now: float
    has_notes: bool
    waits: bool  # Some delivery that is not held is pending.
    deadline: float  # When an alert or a rule is next due.
    due_at: Sequence[float | None]  # For each standing.


def look_ahead(
    connection: Connection,
    clock: Clock,
    passed_over: Collection[str],
    busy_tenants: Collection[str],
    held: Collection[str],
) -> Outlook:
    """All that an idle worker polls. An endpoint that is resting, down or paused costs it nothing."""
    values = {"passed_over": passed_over, "busy_tenants": busy_tenants, "held": held}
    row = connection.execute(_with_outlook(workers.reading_time(connection)), values).one()
    has_notes, any_due, alert_at, rule_at, *due_at = row[4:]
    deadline = min(alert_at or math.inf, rule_at or math.inf)
    waits = has_notes or any_due or alert_at is not None
    return Outlook(workers.moment_from(row, clock).now, bool(has_notes), bool(waits), deadline, due_at)


@cache
def _with_outlook(time: "Select[*tuple[Any, ...]]") -> "Select[*tuple[Any, ...]]":
    return time.add_columns(*_OUTLOOK)


def record_and_claim(connection: Connection, turn: Turn, entries: Entries, moment: Moment) -> Served:
    """It waits for no endpoint's lock. It is safe to repeat when a commit's fate is unknown."""
    notes, served, now = read_plain(connection, _NOTES, {"locked": turn.locked}), Served(), moment.now
    estimates.note_others_arrivals(connection, sum([note[5] for note in notes]) // capacity.ROW_BYTES)
    free, busy_tenants = turn.room.free()
    # One more than there is room for shows that others wait, so that those which have senders make way.
    most = [count + 1 for count in free]
    busy_tenants -= {turn.room.holdings.get(name, NOTHING).tenant for name in turn.reports}
    noted = {note[1]: note[2] for note in notes}
    # One that was locked just now has its notes left out, so that they cannot hide the others'.
    names = {*noted, *turn.reports, *turn.also, *turn.locked}
    states = endpoints.lock_due(connection, names, most, now, turn.passed_over, busy_tenants)
    if missing := names - states.keys():
        served.locked = set(endpoints.states(connection, missing))
        if new := {name: noted[name] for name in missing - served.locked if name in noted}:
            endpoints.create(connection, new)
            states |= endpoints.lock_free(connection, new)
    served.recorded = turn.reports.keys() - served.locked
    if not states:
        return served

    changes = Changes(connection, states, moment)
    for name in served.recorded & states.keys():
        record(changes, states[name], turn.reports[name])
    _fold(changes, [note for note in notes if note[1] in states], served)
    visited = _worth_a_visit(states, turn, most, now)
    for state in visited:
        _end_stale_leases(changes, state, turn)
    changes.write()

    _claim(connection, turn, visited, entries(connection, visited), changes.moving, served, now)
    endpoints.save(connection, states.values(), now)
    served.notices = changes.notices
    return served


def _worth_a_visit(states: States, turn: Turn, most: list[int], now: float) -> list[EndpointState]:
    """The longest due first. Arrivals for an endpoint that must wait anyway cost no more than their notes."""
    visited, left = [], list(most)
    for state in sorted(states.values(), key=lambda state: state.due_at or now):
        if state.name in turn.reports or state.name in turn.also:
            visited.append(state)
        elif (state.due_at or math.inf) <= now and state.name not in turn.passed_over:
            left[state.standing(now)] -= 1
            if left[state.standing(now)] >= 0:
                visited.append(state)
    return visited


def _fold(changes: Changes, notes: list[Any], served: Served) -> None:
    if not notes:
        return
    for _, name, _, _, backlog, uncharged in notes:
        state = changes.states[name]
        state.backlog += backlog
        changes.charge += uncharged
        served.arrived += backlog or uncharged
    for name in {note[1] for note in notes}:
        if not (state := changes.states[name]).paused:
            state.look_again(max(state.opens_at - RATE_HORIZON / 2, changes.moment.now))
    changes.note_arrivals({(note[1], note[3]) for note in notes})
    changes.connection.execute(_FORGET_NOTES, {"seqs": [note[0] for note in notes]})
    served.notes = len(notes)


def _end_stale_leases(changes: Changes, state: EndpointState, turn: Turn) -> None:
    """A worker has a lease that it knows nothing of if it never heard that a claim was committed."""
    for lease in list(state.leases):
        if lease.worker == turn.worker:
            if lease.token not in turn.room.holdings.get(state.name, NOTHING).tokens:
                changes.end_lease(state, lease, lost=False)
        elif lease.until <= changes.moment.now and turn.take_over:
            changes.end_lease(state, lease, lost=True)


def _claim(
    connection: Connection,
    turn: Turn,
    visited: list[EndpointState],
    entries: Mapping[str, Endpoint],
    moving: Mapping[str, set[int | None]],
    served: Served,
    now: float,
) -> None:
    room, usable, most = turn.room, [], {}
    for state in visited:
        endpoint = entries.get(state.name)
        if state.deleted or (state.paused and not state.leases):
            state.due_at = None
        elif endpoint is None or state.outdates(endpoint) or (endpoint.enabled and endpoint.problem):
            served.unable.add(state.name)  # It stays due, since another worker may have what this one lacks.
            state.look_again(now)
        elif _is_in_order(connection, state, endpoint):
            usable.append(state)
            if state.name not in (turn.resting if state.name in turn.reports else turn.passed_over):
                most[state.name] = most_senders(endpoint, state, turn.worker, room, now)
    asks = [Ask(s.name, s.tenant, s.standing(now), most[s.name]) for s in usable if most.get(s.name)]
    granted = share(room, asks)
    served.crowded = len(granted) < len(asks)

    # One that waits for a sender keeps its place in line. The others' next due time is to be worked out.
    choosing = [s for s in usable if s.name in granted or s.name in turn.reports or most.get(s.name) == 0]
    total = sum(granted.values()) + sum(
        [h.senders for name, h in room.holdings.items() if name not in granted]
    )
    choices = {s.name: Choice(entries[s.name], s, room, granted.get(s.name, 0), total, now) for s in choosing}
    _choose(connection, choices, room, moving, now)
    requests = _lease(connection, turn.worker, [each for each in choices.values() if each.requests], now)
    for name, each in choices.items():
        state, gap = each.state, policy.spacing(each.endpoint)
        for request in requests.get(name, ()) if gap else ():
            request[0].start_at = max(now, state.opens_at)
            state.next_start = request[0].start_at + gap
        _set_due(each, most.get(name, 0), turn.worker, now)
        due = (state.due_at or math.inf) <= now
        if due and not each.requests and (each.senders or not most.get(name)):
            served.in_vain.add(name)
        closed = state.health.down or bool(state.paused) or state.rest_until > now
        closed |= not gap and bool(each.endpoint.hold or policy.quiet_until(each.endpoint, now))
        more = bool(each.senders) and (due or each.left_some)
        served.claims[name] = Claim(
            requests.get(name, []), state.tenant, state.standing(now), most.get(name, 0), more, closed
        )


def _is_in_order(connection: Connection, state: EndpointState, endpoint: Endpoint) -> bool:
    """After an edit of `order`, each turn moves a part of the backlog, so other endpoints go on."""
    if state.reorder_after is not None:
        if state.leases:
            state.due_at = min(lease.until for lease in state.leases)
        else:
            order.reorder_some(connection, state, endpoint.order)
            state.look_again()
    return state.reorder_after is None


def _choose(
    connection: Connection,
    choices: Mapping[str, Choice],
    room: Room,
    moving: Mapping[str, set[int | None]],
    now: float,
) -> None:
    states = [each.state for each in choices.values() if each.limit]
    order.end_backoffs(connection, [s.name for s in states if s.last_error and not s.health.down], now)
    leased = msgspec.json.encode([seq for each in choices.values() for seq in each.state.leased()]).decode()

    # One row more than can be taken tells when to ask again.
    limits = {Key(name): each.limit + 1 for name, each in choices.items() if each.state.backlog}
    ready = defaultdict(list)
    for row in sorted(
        _READY.run_limited(connection, limits, leased=leased), key=lambda row: (row[4], row[1])
    ):
        ready[row[0]].append(_candidate(row))
    may_take_suspect = not any(holding.has_suspect for holding in room.holdings.values())
    needed: dict[Key, int] = {}
    for name, each in choices.items():
        may_take_suspect = each.take_first(ready[name], may_take_suspect=may_take_suspect)
        needed |= each.followers_needed(moving.get(name, ()))

    followers: dict[str, dict[Any, list[Candidate]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(_FOLLOWERS.run_limited(connection, needed, leased=leased), key=lambda row: row[1]):
        followers[row[0]][row[2]].append(_candidate(row))
    batched = [name for name, each in choices.items() if each.endpoint.batch]
    members = _members(
        connection, {r.batch for n in batched for r in chain(ready[n], *followers[n].values())}
    )

    answering = {name: holding.standing == ANSWERING for name, holding in room.holdings.items()}
    answering |= {name: each.state.standing(now) == ANSWERING for name, each in choices.items() if each.limit}
    sharers = Counter(answering.values())
    memory = {kind: Memory(room, kind, sharers[kind]) for kind in sharers}
    for name, each in choices.items():
        if each.limit:
            each.take_followers(followers.get(name, {}), members, memory[answering[name]])
    taking = [each.state for each in choices.values() if each.requests]
    for name, seq in order.oldest_uncorrected(connection, taking).items():
        choices[name].leave_newer_than(seq)
    gathering = [(each.gathering.seq, each.next_due) for each in choices.values() if each.gathering]
    update_rows(connection, queue, "seq due_at", gathering)


def _members(connection: Connection, batches: set[str | None]) -> choice.Members:
    """All of each of these batches, oldest first. Replays and late commits may lie between its members."""
    found, ids = defaultdict(list), batches - {None}
    for row in sorted(read_plain(connection, _MEMBERS, {"ids": ids}) if ids else (), key=lambda row: row[1]):
        found[row[8]].append(_candidate(row))
    return found


def _candidate(row: Any) -> Candidate:
    candidate = Candidate(*row)
    candidate.past = past_of(row[-1])
    return candidate


def _lease(
    connection: Connection, worker: int, choices: list[Choice], now: float
) -> dict[str, list[list[Leased]]]:
    """A batch's id is written with its first lease, so that a retry sends the same members under it."""
    token, new_batches = _random.getrandbits(62), list[tuple[int, str]]()
    messages = _messages(connection, [row.seq for each in choices for rows in each.requests for row in rows])
    requests = {}
    for each in choices:
        state, endpoint, senders = each.state, each.endpoint, min(each.senders, each.parallel)
        lanes = defaultdict(list)
        for rows in each.requests:
            if endpoint.batch and not rows[0].batch:
                id = choice.new_batch_id()
                new_batches += [(row.seq, id) for row in rows]
                for row in rows:
                    row.batch = id
            for row in rows:
                lanes[NO_LANE if row.lane is None else row.lane].append(row.seq)
        state.leases.append(Lease(token, worker, now + endpoint.timeout + LEASE_MARGIN, senders, lanes))
        state.held_since = None
        # A tenant's endpoint is read from the outbox, so no worker's copy can be older than an event.
        since = state.versions[-1].since if state.versions else math.inf
        terms = Terms(
            endpoint, token, senders, state.health.down, state.gateway, state.last_success_at, since
        )
        requests[state.name] = [
            [
                Leased(
                    terms,
                    messages[r.seq],
                    r.seq,
                    r.lane,
                    r.size,
                    r.queued_at,
                    r.past,
                    r.batch,
                    bool(r.directed),
                    r.due_at is not None,
                )
                for r in rows
            ]
            for rows in each.requests
        ]
    update_rows(connection, queue, "seq batch", new_batches)
    return requests


def _messages(connection: Connection, seqs: list[int]) -> dict[int, Message]:
    rows = read_large(connection, _MESSAGES, {"seqs": seqs}) if seqs else ()
    messages = {row[0]: Message(*row[1:]) for row in rows}
    if of_prompts := [seq for seq, message in messages.items() if message.name in PROMPT_EVENTS]:
        for seq, outcome, unanswered in connection.execute(_OUTCOMES, {"seqs": of_prompts}).all():
            messages[seq].outcome, messages[seq].stands_for = outcome, unanswered or 1
    return messages


def _set_due(chosen: Choice, most: int, worker: int, now: float) -> None:
    """An endpoint that got something goes to the back of the line, which is all that fairness needs."""
    state, endpoint, times = chosen.state, chosen.endpoint, list[float]()
    if chosen.next_due is not None and not (endpoint.hold or state.paused):
        # No probe cuts a batch short.
        due_at = chosen.next_due if endpoint.batch else state.claimable_at(chosen.next_due)
        early = RATE_HORIZON / 2 if endpoint.rate_limit else 0  # A claim takes time too.
        due_at = max(due_at, state.opens_at_for(endpoint, now)) - early
        if endpoint.tenant is not None and due_at > now + 4 * _GRAIN:
            due_at = math.ceil(due_at / _GRAIN) * _GRAIN
        if due_at <= now:
            keeps_place = not chosen.requests and not chosen.holding.senders
            due_at = min(state.due_at or now, now) if keeps_place else now
        # If other workers have all of its senders, it is they who will claim more.
        if most or due_at > now or all(lease.worker == worker for lease in state.leases):
            times.append(due_at)
    times += [max(lease.until, 1.0) for lease in state.leases]
    state.due_at = min(times, default=None)
    if not state.backlog:
        state.wants_probe = False
