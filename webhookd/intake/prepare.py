"""Matching and redacting events. Users' patterns may be slow, so this comes before any transaction."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from webhookd import jsontext
from webhookd.agents import cost, loop_guard, prompts
from webhookd.agents.known import step_of
from webhookd.agents.rule import INTERNAL_EVENTS
from webhookd.agents.sessions import SessionRule
from webhookd.cipher import Cipher
from webhookd.config.model import Config, Endpoint
from webhookd.errors import ConfigError, RedactionError
from webhookd.event import OWN_PREFIX, PROMPT_REQUEST, PROMPT_RESOLVED, Event, Skip
from webhookd.filters import skip_reason, subscribes
from webhookd.outbox import memos
from webhookd.outbox.history.trouble import NOT_REDACTED
from webhookd.outbox.queue.enqueue import NewEvent, as_column, concealed
from webhookd.redaction import MASK, Redactor, masked_paths

_WILDCARD = re.compile(r"[*?\[]")
_NAMES_CACHED = 4096


class Subscriptions:
    def __init__(self, endpoints: Iterable[Endpoint]) -> None:
        self._endpoints = list(endpoints)
        # Both hold places in that list. A pattern is filed under the text before its first wildcard.
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_prefix: dict[str, list[int]] = defaultdict(list)
        for place, endpoint in enumerate(self._endpoints):
            for pattern in endpoint.events:
                self._by_name[pattern].append(place)
                if wildcard := _WILDCARD.search(pattern):
                    self._by_prefix[pattern[: wildcard.start()]].append(place)
        self.subscribers = lru_cache(_NAMES_CACHED)(self._find)

    def _find(self, name: str) -> list[Endpoint]:
        """In the config's order."""
        places = set(self._by_name.get(name, ()))
        for length in range(len(name) + 1):
            places.update(self._by_prefix.get(name[:length], ()))
        candidates = [self._endpoints[place] for place in sorted(places)]
        return [endpoint for endpoint in candidates if subscribes(endpoint, name)]


log = logging.getLogger("webhookd")

_READ_OF_AN_ID = 2000  # characters; more than a column keeps, so that a secret is not cut in two
_MASK = MASK.encode()
DISABLED = "the endpoint is disabled"


class Match(msgspec.Struct, frozen=True, gc=False):
    endpoints: Sequence[Endpoint] = ()
    skipped: tuple[Skip, ...] = ()


_NO_SUBSCRIBER = Match(skipped=(Skip(None, "no endpoint subscribes to this event"),))
_FOR_RULES_ONLY = Match()


class Prepared(NewEvent, kw_only=True):
    """An event with all that can be known of it without the outbox."""

    event: Event  # Its body is whole only if a rule reads it.
    seed: str  # Random. The ids of its deliveries are made from it.
    match: Match
    match_if_woken: Match  # Only the outbox knows whether a webhook started the session.
    summary_key: str | None  # The state of the summaries' rule that it belongs to.
    masked: tuple[str, ...] = ()  # The paths in which something was masked.
    texts: dict[str, str] | None = None  # The redacted form of each text that a rule is likely to keep.


class Preparer:
    def __init__(self, config: Config, redactor: Redactor, cipher: Cipher) -> None:
        self.subscribers = Subscriptions(config.endpoints.values()).subscribers
        self._source = config.settings.source
        self._redactor = redactor
        self._cipher = cipher
        self._cached_label = lru_cache(maxsize=1024)(self._label)
        self._read_woken = {e for e in config.endpoints.values() if "woken" in f"{e.when}{e.unless}"}
        # A rule that no endpoint needs is given no events.
        self._alerts = bool(self.subscribers(PROMPT_REQUEST))
        follows_turns = config.answers or SessionRule.is_needed(
            self.subscribers
        )  # The buttons are on a turn.
        self._summaries = SessionRule() if follows_turns else None

    def prepare(self, events: Sequence[Event], *, rules_later: bool = False) -> list[Prepared]:
        """With `rules_later`, an event that a rule reads gets a payload even if no endpoint wants it."""
        if self._cipher.problem:
            raise ConfigError(self._cipher.problem)
        seeds = os.urandom(16 * len(events)).hex(" ", 16).split()
        return [self._prepare(event, seed, rules_later) for event, seed in zip(events, seeds, strict=True)]

    def _prepare_for_tenant(self, event: Event, seed: str) -> Prepared:
        """It is the application's own data for its customer, so neither rules nor redaction see it."""
        return Prepared(
            name=event.name,
            session_id=as_column(event.session_id),
            tenant=event.tenant,
            event_id=event.event_id and self._stored_id(event.event_id),
            source=self._cached_label(event.source or self._source),
            occurred_at=event.occurred_at,
            payload=self._cipher.seal(jsontext.dumps(event.body)),
            event=replace(event, body={}, woken=False),
            seed=seed,
            match=_NO_SUBSCRIBER,
            match_if_woken=_NO_SUBSCRIBER,
            summary_key=None,
        )

    def _prepare(self, given: Event, seed: str, rules_later: bool) -> Prepared:
        if given.tenant is not None:
            return self._prepare_for_tenant(given, seed)
        source = given.source or self._source
        event = replace(given, source=source, woken=loop_guard.says_woken(given))
        prompt = prompts.key(given) if self._alerts else None
        summary_key = self._summaries.key(event) if self._summaries else None
        for_rules = prompt is not None or summary_key is not None

        if summary_key is not None and step_of(event).tokens():
            cost.load()

        match = match_if_woken = self._match(event)
        if (
            self._read_woken
            and not event.woken
            and not self._read_woken.isdisjoint(self.subscribers(event.name))
        ):
            match_if_woken = self._match(replace(event, woken=True))
        if match is _NO_SUBSCRIBER and for_rules:
            match = match_if_woken = _FOR_RULES_ONLY

        prepared = Prepared(
            name=event.name,
            session_id=self._cached_label(event.session_id[:_READ_OF_AN_ID]),
            event_id=event.event_id and self._stored_id(event.event_id),
            source=self._cached_label(source),
            occurred_at=event.occurred_at,
            hops=event.hops,
            prompt=prompt and memos.key(prompts.PromptRule.name, prompt),
            event=event,
            seed=seed,
            match=match,
            match_if_woken=match_if_woken,
            summary_key=summary_key,
        )
        if match.endpoints or match_if_woken.endpoints or prompt or (for_rules and rules_later):
            self._redact(prepared)
        if not for_rules:
            event.body = loop_guard.essentials(event)  # A large import must not keep every parsed body.
        return prepared

    def _stored_id(self, event_id: str) -> str:
        return concealed(event_id) if self._cipher.enabled else self._label(event_id[:_READ_OF_AN_ID])

    def _match(self, event: Event) -> Match:
        if event.name in INTERNAL_EVENTS:
            return _FOR_RULES_ONLY
        if not (subscribers := self.subscribers(event.name)):
            return _NO_SUBSCRIBER
        endpoints, skipped = [], []
        for endpoint in subscribers:
            if reason := _reason_to_skip(endpoint, event):
                skipped.append(Skip(endpoint.name, reason))
            else:
                endpoints.append(endpoint)
        return Match(endpoints, tuple(skipped))

    def _redact(self, prepared: Prepared) -> None:
        """Give it its payload. If that fails, every endpoint skips it and nothing of its body is stored."""
        event = prepared.event
        try:
            payload = self._redactor.payload(event.body) if event.redact else jsontext.dumps(event.body)
        except RedactionError as error:
            reason = f"{NOT_REDACTED}, so it was not stored: {error}"
            log.error("skipped %s: %s", event.name, reason)
            skipped = tuple(Skip(endpoint.name, reason) for endpoint in self.subscribers(event.name))
            prepared.match = prepared.match_if_woken = Match(skipped=skipped or (Skip(None, reason),))
            return
        prepared.payload = self._cipher.seal(payload)
        if event.redact and _MASK in payload:
            prepared.masked = tuple(masked_paths(payload))

    def _label(self, text: str) -> str:
        return as_column(self._redactor.identifier(text))


def match_tenants(events: Sequence[Prepared], endpoints: Mapping[str, Sequence[Endpoint]]) -> None:
    """Match tenants' events to each tenant's endpoints, which only a transaction can read."""
    matches: dict[tuple[str, str], Match] = {}
    for event in events:
        if event.tenant is not None:
            if (key := (event.tenant, event.name)) not in matches:
                found = [each for each in endpoints.get(event.tenant, ()) if subscribes(each, event.name)]
                matches[key] = Match(found) if found else _NO_SUBSCRIBER
            event.match = matches[key]


def _reason_to_skip(endpoint: Endpoint, event: Event) -> str | None:
    if not endpoint.enabled:
        return DISABLED
    if event.name == f"{OWN_PREFIX}endpoint_down" and event.extra.get("endpoint") == endpoint.name:
        return "it is the endpoint that is down"
    if endpoint.clear_when_answered and event.name == PROMPT_RESOLVED:
        return "with `clear_when_answered`, it hears only of the end of a prompt that it was alerted to"
    return skip_reason(endpoint, event, gateway=False)
