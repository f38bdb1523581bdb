"""Running the rules, in the transaction that accepts an event or acts on a deadline."""

import dataclasses
import logging
import math
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from webhookd import jsontext
from webhookd.agents import prompts
from webhookd.agents.loop_guard import LoopGuard
from webhookd.agents.rule import FLUSH_AHEAD, INTERNAL_EVENTS, MAX_STATES, Context, Result, Rule
from webhookd.agents.sessions import SessionRule
from webhookd.agents.spending import Spent
from webhookd.cipher import Cipher
from webhookd.config.model import Budget, Config, Settings
from webhookd.errors import DamagedError, MissingKeyError, RedactionError
from webhookd.event import DERIVED_EVENTS, Event
from webhookd.filters import subscribes
from webhookd.intake import totals
from webhookd.intake.prepare import Prepared
from webhookd.outbox import Connection, capacity, memos, rules
from webhookd.outbox.rules import UNSEEN, Row
from webhookd.redaction import MASK, Redactor

log = logging.getLogger("webhookd")

AnyRule = Rule[Any, Any]
_encode = msgspec.msgpack.Encoder(enc_hook=float).encode  # The hook is for `jsontext.LongDecimal`.

_DAY = 86400.0
_LONGEST_LABEL = 100  # Texts this short, such as the names of tools and models, come again and again.
_MOST_DUE = 200  # states in one transaction, so that other writers never wait long
_MOST_FLUSHED = 2 * MAX_STATES  # A flush looks once, so it must take every turn that may be over.


class Outputs(msgspec.Struct):
    # Each derived event, with the place of the event that brought it about. It is -1 if none here did.
    events: list[tuple[int, Event]] = []
    alerts: list[tuple[str, list[prompts.Action]]] = []  # Each prompt's key, with what is to be done.
    spent: list[tuple[int, Spent]] = []  # Likewise placed. They are in the totals once the rules have run.
    complete: bool = True  # False if there were more unseen events than one transaction takes.


class _Input(msgspec.Struct):
    rule: str
    key: str
    event: Event
    payload: bytes = b""  # While the input waits in the outbox, this stands for the event's body.


class States:
    """The rules' states for the length of one transaction. Each is read at most once, and written once."""

    def __init__(self, connection: Connection, cipher: Cipher, context: Context) -> None:
        self._connection = connection
        self._cipher = cipher
        self._context = context
        self._stored: dict[str, Row | None] = {}
        self._plain: dict[str, bytes] = {}  # Stored states, decrypted.
        self._latest: dict[str, tuple[AnyRule, Result[Any, Any]]] = {}
        self._grown: set[AnyRule] = set()

    def load(self, keys: Collection[str], *, with_unseen: bool = False) -> list[Row]:
        """Read these states in one statement. Returns the rows that there are."""
        rows = rules.load(self._connection, keys, with_unseen=with_unseen)
        self._stored |= dict.fromkeys(keys)
        self.know(rows)
        return rows

    def know(self, rows: Collection[Row]) -> None:
        self._stored |= {row.key: row for row in rows}

    def get(self, rule: AnyRule, key: str) -> Any:
        if key in self._latest:
            return self._latest[key][1].state
        if key not in self._stored:
            self.load([key])
        row = self._stored[key]
        return row and self.decode(row, rule.state_type)

    def decode(self, row: Row, kind: type[Any]) -> Any:
        try:
            self._plain[row.key] = self._cipher.open(row.state)
            return msgspec.msgpack.decode(self._plain[row.key], type=kind)
        except (MissingKeyError, DamagedError, msgspec.DecodeError) as error:
            log.warning("forgot something that the rules had stored, since it cannot be read: %s", error)
            return None

    def on_event(self, rule: AnyRule, key: str, event: Event) -> list[Any]:
        """Give the rule an event, and return its outputs."""
        return self._call(rule, key, lambda state: rule.on_event(state, event, self._context))

    def on_time(self, rule: AnyRule, key: str, context: Context | None = None) -> list[Any]:
        def call(state: Any) -> Result[Any, Any]:
            return Result(None) if state is None else rule.on_time(state, context or self._context)

        return self._call(rule, key, call)

    def save(self) -> None:
        changed, ended = [], []
        for key, (rule, result) in self._latest.items():
            before = self._stored[key]
            if result.state is None:
                ended += [key] if before else []
                continue
            encoded = _encode(result.state)
            # Writing an unchanged state would make the events of one woken session wait for each other.
            if not (before and before.deadline == result.deadline and self._plain.get(key) == encoded):
                sealed = self._cipher.seal(encoded)
                changed.append(
                    Row(key, rule.name, result.deadline, self._context.now, sealed, result.urgency)
                )
                self._plain[key] = encoded
            if before is None:
                self._grown.add(rule)
        rules.save(self._connection, changed)
        rules.forget(self._connection, ended)
        self._stored |= dict.fromkeys(ended)
        self.know(changed)
        self._latest.clear()

    def end_surplus(self) -> Iterator[tuple[str, list[Any]]]:
        """After `save`: end the oldest states of a rule that now has too many, and yield their outputs."""
        the_end = dataclasses.replace(self._context, now=math.inf)
        for rule in self._grown:
            for key in rules.surplus(self._connection, rule.name, MAX_STATES):
                yield key, self.on_time(rule, key, the_end)

    def _call(self, rule: AnyRule, key: str, call: Callable[[Any], Result[Any, Any]]) -> list[Any]:
        state = self.get(rule, key)
        try:
            result = call(state)
        except Exception:
            # Otherwise the same event would fail at every try, and block all that come after it.
            log.exception("the %s rule failed, and has forgotten one of its states", rule.name)
            result = Result(None)
        self._latest[key] = rule, result
        outputs = []
        for output in result.outputs:
            outputs.append(output)
            # A rule sees its own events at once. That is how a subagent's state reaches its parent's.
            if isinstance(output, Event) and (other := rule.key(output)) is not None:
                outputs += self.on_event(rule, memos.key(rule.name, other), output)
        return outputs


class Rules:
    def __init__(self, config: Config, redactor: Redactor, cipher: Cipher) -> None:
        self._settings = _as_needed(config)
        self._redactor = redactor
        self._cipher = cipher
        self._redact_label = lru_cache(maxsize=1024)(self._redact_anew)
        self._loop_guard, self._sessions = LoopGuard(), SessionRule()
        every: list[AnyRule] = [self._loop_guard, self._sessions, prompts.PromptRule(config.endpoints)]
        self._by_name = {rule.name: rule for rule in every}

    def redact_ahead(self, events: Sequence[Prepared]) -> None:
        """A trial run finds the texts that the rule keeps, so users' patterns need not run under the lock."""
        for each in events:
            if each.summary_key is not None:
                each.texts = {}
                context = Context(time.time(), self._settings, partial(self._redact, each.texts))
                with suppress(Exception):  # The real run reports it.
                    self._sessions.on_event(None, each.event, context)

    def guard_keys(self, events: Sequence[Prepared]) -> dict[str, str]:
        """The key under which the loop guard would know each of these events' sessions."""
        guard = self._loop_guard
        return {session: memos.key(guard.name, session) for session in {guard.key(e.event) for e in events}}

    def mark_woken(self, connection: Connection, events: Sequence[Prepared], now: float) -> None:
        """Run the loop guard. It takes no lock, because it only ever adds to what is known."""
        guard, states, keys = self._loop_guard, self._states(connection, now, {}), self.guard_keys(events)
        states.load(keys.values())
        for each in events:
            key = keys[guard.key(each.event)]
            states.on_event(guard, key, each.event)
            each.woken = each.event.woken or states.get(guard, key) is not None
        states.save()

    def on_events(self, connection: Connection, events: Sequence[Prepared], now: float) -> Outputs:
        inputs = [(place, each) for place, event in enumerate(events) for each in self._inputs(event)]
        if not inputs:
            return Outputs()
        texts = {text: redacted for event in events for text, redacted in (event.texts or {}).items()}
        states = self._states(connection, now, texts)
        return self._finish(connection, states, self._run(connection, states, inputs), now)

    def on_time(self, connection: Connection, until: float, *, flushing: bool) -> Outputs:
        states = self._states(connection, until, {}, flushing)
        outputs = self._run(connection, states, [])
        if outputs.complete:
            states.save()  # The events just seen may have moved deadlines.
            horizon, limit = (until + FLUSH_AHEAD, _MOST_FLUSHED) if flushing else (until, _MOST_DUE)
            due = rules.due(connection, horizon, limit)
            states.know(due)
            for row in due:
                _collect(outputs, -1, row.key, states.on_time(self._by_name[row.rule], row.key))
        return self._finish(connection, states, outputs, until)

    def leave_for_later(self, connection: Connection, events: Sequence[Prepared], now: float) -> None:
        """Store events for the next transaction that runs rules, since this one must not hold their lock."""
        rows: list[Row] = []
        for event in events:
            for each in self._inputs(event):
                if each.rule == prompts.PromptRule.name:
                    each.payload = jsontext.dumps(each.event.body)
                elif event.payload:
                    each.payload = self._cipher.open(event.payload)
                else:
                    continue  # It could not be redacted.
                each.event.body = {}
                key = f"{time.time_ns():x}-{len(rows):06d}-{os.urandom(8).hex()}"
                rows.append(Row(key, UNSEEN, now, now, self._cipher.seal(msgspec.msgpack.encode(each))))
        rules.save(connection, rows)
        capacity.charge(connection, sum(len(row.state) for row in rows))

    def _inputs(self, prepared: Prepared) -> Iterator[_Input]:
        if prepared.prompt:
            ids = {endpoint.name: id for endpoint, id in prepared.deliveries.items()}
            event = replace(
                prepared.event, body=self._redacted(prepared), woken=prepared.woken, deliveries=ids
            )
            yield _Input(prompts.PromptRule.name, prepared.prompt, event)
        if prepared.summary_key is not None:
            key = memos.key(self._sessions.name, prepared.summary_key)
            yield _Input(self._sessions.name, key, replace(prepared.event, woken=prepared.woken))

    def _redacted(self, prepared: Prepared) -> dict[str, Any]:
        if not prepared.payload:  # It could not be redacted, but an answer must still cancel its alert.
            return {"session_id": prepared.session_id, "extra": {"outcome": prompts.outcome(prepared.event)}}
        body: dict[str, Any] = jsontext.loads(self._cipher.open(prepared.payload))
        return body

    def _run(self, connection: Connection, states: States, inputs: list[tuple[int, _Input]]) -> Outputs:
        """Take the lock, and give the rules the events that were left for later, and then these."""
        rules.lock(connection)
        loaded = states.load({each.key for _, each in inputs}, with_unseen=True)
        unseen = sorted(
            (row for row in loaded if row.rule == UNSEEN), key=lambda row: (row.saved_at, row.key)
        )
        rules.forget(connection, [row.key for row in unseen])
        capacity.charge(connection, -sum(len(row.state) for row in unseen))
        earlier = [(-1, each) for row in unseen if (each := states.decode(row, _Input))]
        for _, each in earlier:
            each.event.body = jsontext.loads(each.payload)

        outputs = Outputs(complete=len(unseen) < rules.MOST_UNSEEN)
        for place, each in earlier + inputs:
            _collect(
                outputs, place, each.key, states.on_event(self._by_name[each.rule], each.key, each.event)
            )
        return outputs

    def _finish(self, connection: Connection, states: States, outputs: Outputs, now: float) -> Outputs:
        states.save()
        for key, made in states.end_surplus():
            _collect(outputs, -1, key, made)
        states.save()
        if outputs.spent:
            outputs.events += totals.book(connection, outputs.spent, self._settings.budget, self._cipher, now)
        return outputs

    def _states(
        self, connection: Connection, now: float, texts: dict[str, str], flushing: bool = False
    ) -> States:
        context = Context(now, self._settings, partial(self._redact, texts), flushing)
        return States(connection, self._cipher, context)

    def _redact(self, known: dict[str, str], text: str) -> str:
        if text not in known:
            known[text] = self._redact_label(text) if len(text) <= _LONGEST_LABEL else self._redact_anew(text)
        return known[text]

    def _redact_anew(self, text: str) -> str:
        try:
            redacted: str = jsontext.loads(self._redactor.payload({"text": text}))["text"]
        except RedactionError:
            return MASK
        return redacted


def _as_needed(config: Config) -> Settings:
    """The settings, without those that would only make events which no endpoint takes."""
    settings, endpoints = config.settings, config.endpoints.values()
    taken = {name for name in DERIVED_EVENTS if any(subscribes(each, name) for each in endpoints)}
    if "alert:budget" not in taken:  # It comes once, which must not be while nobody would get it.
        settings = dataclasses.replace(settings, budget=Budget())
    if not taken:  # Turns are followed for the totals alone, so no worker should stay for these.
        settings = dataclasses.replace(settings, session_idle_after=_DAY, stalled_after=_DAY)
    return settings


def _collect(outputs: Outputs, place: int, key: str, made: list[Any]) -> None:
    if made and not isinstance(made[0], Event | Spent):
        outputs.alerts.append((key, made))
        return
    for each in made:
        if isinstance(each, Spent):
            outputs.spent.append((place, each))
        elif each.name not in INTERNAL_EVENTS:
            outputs.events.append((place, each))
