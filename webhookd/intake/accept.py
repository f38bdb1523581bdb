"""Accepting events: leave out repeats, let the rules see the rest, and queue their deliveries."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from webhookd.cipher import Cipher
from webhookd.clock import Clock
from webhookd.config.model import Config, Endpoint, Settings, is_endpoint_id
from webhookd.event import Event, Receipt, Skip, delivery_id
from webhookd.filters import loop_guard_reason
from webhookd.formats.request import is_credential
from webhookd.intake import alerts
from webhookd.intake.prepare import DISABLED, Prepared, Preparer, match_tenants
from webhookd.intake.rules import Outputs, Rules
from webhookd.outbox import Connection, endpoints, memos, rules, tenants
from webhookd.outbox.capacity import NOT_COLLECTING
from webhookd.outbox.database import estimates
from webhookd.outbox.history import skips
from webhookd.outbox.queue import alerts as queued_alerts
from webhookd.outbox.queue.enqueue import NewEvent, Routes, as_column, enqueue, read_routes
from webhookd.policy import Moment
from webhookd.redaction import Redactor
from webhookd.redaction.known import without

MOST_KEPT = 4096  # bytes of an answer
_CUT = b"\n[cut at 4 KiB]"
_WITHOUT_KEY = 30.0  # seconds between looks at whether the encryption key is there
_FILE_TIME_SLACK = 0.02  # A file's time comes from a coarse clock, and may be this much too early.


class Intake:
    """Accepts events under one config."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.redactor = Redactor(config)
        self.cipher = Cipher(config.settings)
        self.rules = Rules(config, self.redactor, self.cipher)
        self._preparer = Preparer(config, self.redactor, self.cipher)
        self.subscribers = self._preparer.subscribers
        # When the config was written, and when its files came to this machine. Without a file, it is new now.
        self.modified_at, self.changed_at = 0.0, time.time()
        with suppress(OSError, ValueError):
            found = [path.stat() for path in (config.path, config.path.with_name(".env")) if path.is_file()]
            if config.path.is_file():
                self.modified_at = max(each.st_mtime for each in found)
                self.changed_at = max(each.st_ctime for each in found) + _FILE_TIME_SLACK

    def redactor_for(self, tenant: str | None) -> Redactor:
        """A tenant's masks nothing. By echoing guesses, it could otherwise learn the operator's secrets."""
        return self.redactor if tenant is None else _for_tenants()

    def kept_answer(self, endpoint: Endpoint, body: bytes) -> bytes:
        """What the log keeps of a receiver's answer, which may echo the request's credentials."""
        if endpoint.tenant is None:
            masked = self.redactor.response(body)
        else:
            own = [endpoint.secret or "", endpoint.previous_secret or "", *endpoint.headers.values()]
            own += (secret for secret, _ in endpoint.interim_secrets)
            own += (text for name, text in endpoint.fixed_headers.items() if is_credential(name, text))
            masked = without(own, body)
        return masked if len(masked) <= MOST_KEPT else masked[: MOST_KEPT - len(_CUT)] + _CUT

    def endpoints(self, connection: Connection, names: Collection[str]) -> dict[str, Endpoint]:
        """Those of the named endpoints that exist, whether in the config or as a tenant's."""
        config = self.config
        found = {name: config.endpoints[name] for name in names if name in config.endpoints}
        stored = tenants.by_id(
            connection, [name for name in names if name not in found and is_endpoint_id(name)]
        )
        for id, each in stored.items():
            found[id] = each.to_endpoint(self.cipher, config.settings.tenants, config.network)
        return found

    def prepare(self, events: Sequence[Event], *, rules_later: bool = False) -> list[Prepared]:
        """Match and redact events. It needs no transaction, and should not run in one."""
        prepared = self._preparer.prepare(events, rules_later=rules_later)
        if self.config.settings.redact_patterns and not rules_later:
            self.rules.redact_ahead(prepared)
        return prepared

    def routes(self, connection: Connection, clock: Clock, events: Sequence[Prepared]) -> Routes:
        """The one read that accepting needs."""
        own = [event for event in events if event.tenant is None]
        names = {each.name for name in {event.name for event in own} for each in self.subscribers(name)}
        owners = {event.tenant for event in events if event.tenant is not None}
        return read_routes(
            connection, clock, owners, names if own else None, self.rules.guard_keys(own).values()
        )

    def accept(self, connection: Connection, events: Sequence[Event], moment: Moment) -> list[Receipt]:
        """Prepare and store events that arise inside a transaction, as webhookd's own do."""
        prepared = self.prepare(events)
        routes = self.routes(connection, Clock(), prepared)
        routes.moment, routes.stopped = moment, set()
        return self.store(connection, prepared, routes)

    def store(
        self,
        connection: Connection,
        events: Sequence[Prepared],
        routes: Routes,
        *,
        room: float | None = None,
        callers_transaction: bool = False,
    ) -> list[Receipt]:
        """Store the events that some endpoint wants. Raises NoRoom if they take more than `room` bytes.

        An application's transaction may stay open for long, so in one we lock nothing that others need.
        """
        now, own = routes.moment.now, [event for event in events if event.tenant is None]
        match_tenants(events, routes.of_tenants)
        if routes.any_woken or any(each.event.woken for each in own):
            self.rules.mark_woken(connection, own, now)
        receipts = _address(connection, events, routes, self.cipher, callers_transaction)
        new = [event for event, receipt in zip(events, receipts, strict=True) if not receipt.duplicate]
        if callers_transaction:
            self.rules.leave_for_later(connection, new, now)
            enqueue(connection, self._to_store(new), routes.moment, None, charge=False)
        else:
            seqs = self._queue(connection, new, self.rules.on_events(connection, new, now), routes, room)
            estimates.note_arrivals(connection, seqs)
        return receipts

    def act_on_deadlines(
        self, connection: Connection, moment: Moment, *, until: float, flushing: bool = False
    ) -> None:
        """`until` is the time by which everything in the spool had been accepted.

        An answer that is still in the spool thus gets the chance to cancel its alert. One call does a bounded
        amount of work, so a deadline may still be due afterwards.
        """
        if self.cipher.problem:
            rules.put_off(connection, until, moment.now + _WITHOUT_KEY)
        else:
            outputs = self.rules.on_time(connection, until, flushing=flushing)
            self._queue(connection, [], outputs, Routes(moment, {}, set(), set()), None)
            if not outputs.complete:
                return  # The answer to an alert that is due may be among the events still unseen.
        queued_alerts.release_due(connection, until, alerts.for_people(self.config), moment)

    def _queue(
        self,
        connection: Connection,
        events: Sequence[Prepared],
        outputs: Outputs,
        routes: Routes,
        room: float | None,
    ) -> Sequence[int]:
        """Queue events together with what the rules made. Returns the new deliveries' numbers."""
        if wanted := [(after, event) for after, event in outputs.events if self.subscribers(event.name)]:
            derived = self.prepare([event for _, event in wanted])
            for each in derived:
                each.woken = each.event.woken
            if any(each.woken for each in derived):
                routes.gateways |= endpoints.gateways(connection)
            _address(connection, derived, routes, self.cipher)
            # A derived event takes its place in line just after the event that brought it about.
            places = [*range(len(events)), *(after for after, _ in wanted)]
            in_line = sorted(zip(places, [*events, *derived], strict=True), key=lambda pair: pair[0])
            events = [event for _, event in in_line]
        seqs = enqueue(connection, self._to_store(events), routes.moment, room)
        for prompt, actions in outputs.alerts:
            alerts.carry_out(connection, prompt, actions, self.config, self.cipher, routes.moment)
        return seqs

    def _to_store(self, events: Sequence[Prepared]) -> list[NewEvent]:
        return alerts.number_first_alerts([e for e in events if e.deliveries or e.overflow], self.cipher)


@cache
def _for_tenants() -> Redactor:
    return Redactor(Config(Path(), Path(), Settings("", "", "", redact=False), {}))


def _address(
    connection: Connection,
    events: Sequence[Prepared],
    routes: Routes,
    cipher: Cipher,
    callers_transaction: bool = False,
) -> list[Receipt]:
    """Give each event its `deliveries`, and log what is skipped. A repeat gets none."""
    now, skipped = routes.moment.now, [_choose_endpoints(event, routes) for event in events]
    first_seeds = _find_repeats(connection, events, now)

    receipts, skip_rows = [], []
    for event, own_skips in zip(events, skipped, strict=True):
        if (first := first_seeds.get(event.seed)) is not None:
            ids = {endpoint.name: delivery_id(first, endpoint.name) for endpoint in event.deliveries}
            receipts.append(Receipt(ids, duplicate=True))
            event.deliveries, event.overflow = {}, {}
            continue
        ids = {endpoint.name: id for endpoint, id in event.deliveries.items()}
        receipts.append(Receipt(ids, skipped=own_skips, redacted=event.masked))
        skip_rows += [
            (
                now,
                event.name,
                event.session_id,
                skip.endpoint,
                skip.reason,
                event.tenant,
                *_ids(event, cipher),
            )
            for skip in own_skips
            if event.tenant is None or skip.reason != DISABLED  # That one is in the log, as a delivery.
        ]
    skips.add(connection, skip_rows, callers_transaction=callers_transaction)
    return receipts


def _ids(event: Prepared, cipher: Cipher) -> tuple[str | None, bytes | None]:
    """A skipped event has no payload to be known by, so an encrypted outbox keeps its id beside the hash."""
    id = event.event.event_id if cipher.enabled else None
    return event.event_id, cipher.seal(as_column(id).encode(errors="replace")) if id else None


def _choose_endpoints(event: Prepared, routes: Routes) -> tuple[Skip, ...]:
    """Of the endpoints that matched, keep those that the outbox has no reason to skip. Returns all skips."""
    match = event.match_if_woken if event.woken else event.match
    event.deliveries, event.overflow, skipped = {}, {}, []
    for endpoint in match.endpoints:
        if event.woken and (reason := loop_guard_reason(endpoint, gateway=endpoint.name in routes.gateways)):
            skipped.append(Skip(endpoint.name, reason))
        elif endpoint.name in routes.stopped or not endpoint.enabled:
            # It gets a failed delivery, which can be seen and replayed.
            skipped.append(Skip(endpoint.name, NOT_COLLECTING if endpoint.enabled else DISABLED))
            event.overflow[endpoint] = delivery_id(event.seed, endpoint.name)
        else:
            event.deliveries[endpoint] = delivery_id(event.seed, endpoint.name)
    return (*match.skipped, *skipped)


def _find_repeats(connection: Connection, events: Sequence[Prepared], now: float) -> dict[str, str]:
    """Remember the seed of each `event_id`. Returns, by a repeat's own seed, that of the first event."""
    keys = {
        e.seed: memos.key("event", e.event.event_id, e.tenant)
        for e in events
        if e.event.event_id and (e.deliveries or any(not endpoint.enabled for endpoint in e.overflow))
    }
    first = {key: seed for seed, key in reversed(keys.items())}
    if taken := first.keys() - memos.claim(connection, first, now):
        first |= dict.fromkeys(taken, "") | memos.recall(connection, taken, now)
    return {seed: first[key] for seed, key in keys.items() if first[key] != seed}
