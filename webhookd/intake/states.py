"""The rules' states for the length of one transaction. Each is read at most once, and written once."""

import logging
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import msgspec

from webhookd.agents.rule import MAX_STATES, Context, Result, Rule
from webhookd.cipher import Cipher
from webhookd.errors import DamagedError, MissingKeyError
from webhookd.event import Event
from webhookd.outbox import Connection, memos, rules
from webhookd.outbox.rules import Row

log = logging.getLogger("webhookd")

AnyRule = Rule[Any, Any]
_encode = msgspec.msgpack.Encoder(enc_hook=float).encode  # The hook is for `jsontext.LongDecimal`.


class States:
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
                changed.append(
                    Row(key, rule.name, result.deadline, self._context.now, self._cipher.seal(encoded))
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
        the_end = replace(self._context, now=math.inf)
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
