"""Posting events, and storing those of many requests in one commit.

This is plain ASGI, since routing and dependencies would cost more than storing an event.
"""

import asyncio
import io
import re
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import parse_qsl

import msgspec
from starlette.types import Receive, Scope, Send

from webhookd import jsontext
from webhookd.errors import EventError, OutboxUnavailableError
from webhookd.event import MAX_BYTES, MAX_HOPS, Event, Receipt, to_event
from webhookd.eventfiles import read_events
from webhookd.instance import Instance
from webhookd.signing import check_signature
from webhookd.web.access import Headers, Sender
from webhookd.web.limits import Bodies
from webhookd.web.refusals import Refusal

PATH, TENANT_PATH = "/v1/events", "/v1/tenants/{tenant}/events"
ROUTE = re.compile(r"/v1(?:/tenants/([^/]+))?/events")
MOST_EVENTS = 10_000  # in one request, which is one transaction
_LARGEST_ON_LOOP = 64 * 1024  # more is parsed in a thread, so that deliveries go on meanwhile


class Accepted(msgspec.Struct):
    """The events are on disk. There is a receipt for each, in the order in which they came."""

    accepted: int
    duplicates: int
    receipts: list[Receipt]


class Intake:
    def __init__(self, instance: Instance, bodies: Bodies) -> None:
        self._instance = instance
        self._bodies = bodies
        self._commits = Commits(instance)

    async def post(
        self, scope: Scope, headers: Headers, receive: Receive, send: Send, sender: Sender, tenant: str | None
    ) -> None:
        # A tenant is not told the address of the application's machine.
        source = (
            sender.source or _named_source(scope["query_string"]) or (None if tenant else _address(scope))
        )
        body = await self._bodies.read(headers, receive, MAX_BYTES)
        try:
            if len(body) <= _LARGEST_ON_LOOP:
                events = self._events(headers, body, sender.secret, source)
            else:
                events = await asyncio.to_thread(self._events, headers, body, sender.secret, source)
            for event in events:
                event.source, event.tenant = sender.source or event.source, tenant
            receipts = await self._commits.accept(events, len(body)) if events else []
        finally:
            self._bodies.release(body)
        duplicates = sum(receipt.duplicate for receipt in receipts)
        answer = msgspec.json.encode(Accepted(len(receipts) - duplicates, duplicates, receipts))
        head = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 202, "headers": head})
        await send({"type": "http.response.body", "body": answer})

    def _events(self, headers: Headers, body: bytes, secret: str | None, source: str | None) -> list[Event]:
        if secret:
            check_signature(body, headers, secret, now=self._instance.clock.now())
        hops = _hops(headers)
        if len(body) <= _LARGEST_ON_LOOP:
            # Most bodies are one well-formed event. The general reader explains any other.
            try:
                return [to_event(jsontext.loads_strictly(body), via="http", source=source, hops=hops)]
            except (msgspec.DecodeError, UnicodeError, RecursionError, EventError):
                pass
        found = read_events(io.BytesIO(body), label="the body", via="http", source=source, hops=hops)
        events = list(islice(found, MOST_EVENTS + 1))
        if len(events) > MOST_EVENTS:
            raise Refusal(413, f"the body holds more than {MOST_EVENTS:,} events; send them in parts")
        return events


def _address(scope: Scope) -> str | None:
    return scope["client"][0] if scope["client"] else None


@lru_cache(maxsize=64)
def _named_source(query: bytes) -> str | None:
    return dict(parse_qsl(query.decode(errors="replace"))).get("source")


def _hops(headers: Headers) -> int:
    if (text := headers.get(b"x-webhookd-hops")) is None:
        return 0
    if not text.isdigit():
        raise Refusal(400, "X-Webhookd-Hops must be a whole number")
    if len(text) > 9 or int(text) > MAX_HOPS:
        # Not 508 Loop Detected: a sender would retry that for days.
        raise Refusal(400, f"the event has passed through more than {MAX_HOPS} relays; they form a loop")
    return int(text)


# A group closes at either bound, so that the worker's own writes never wait long for their turn.
_GROUP_EVENTS = 1000
_GROUP_BYTES = 4 * 1024 * 1024
_PAUSE, _MOST_PAUSES = 0.001, 5


class _Waiting(NamedTuple):
    events: list[Event]
    size: int
    receipts: asyncio.Future[list[Receipt]]


class Commits:
    """The requests that arrive during one transaction share the next, and its flush to disk."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._waiting: deque[_Waiting] = deque()
        self._senders = 0  # How many requests were in progress when the last commit ended.
        self._writer: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "webhookd-intake")

    def accept(self, events: list[Event], size: int) -> asyncio.Future[list[Receipt]]:
        """Store all of the events or none. The result comes once they are on disk."""
        waiting = _Waiting(events, size, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return waiting.receipts

    async def _write(self) -> None:
        while self._waiting:
            await self._wait_for_senders()
            group = self._next_group()
            await self._commit(group)
            self._senders = len(group) + len(self._waiting)

    async def _wait_for_senders(self) -> None:
        """Senders that were just answered are about to post again, and a commit costs as much as 15 events.

        So wait while more keep coming, until all of them are back. A lone sender never waits.
        """
        seen = 0
        for _ in range(_MOST_PAUSES):
            if not seen < len(self._waiting) < self._senders:
                return
            seen = len(self._waiting)
            await asyncio.sleep(_PAUSE)

    def _next_group(self) -> list[_Waiting]:
        group, events, size = [], 0, 0
        while self._waiting and events < _GROUP_EVENTS and size < _GROUP_BYTES:
            group.append(self._waiting.popleft())
            events, size = events + len(group[-1].events), size + group[-1].size
        return group

    async def _commit(self, group: list[_Waiting]) -> None:
        events = [event for waiting in group for event in waiting.events]
        loop = asyncio.get_running_loop()
        try:
            receipts = iter(await loop.run_in_executor(self._thread, self._instance.accept, events))
        except Exception as error:
            # The fault may lie with one request, which must not take the others with it.
            apart = len(group) > 1 and not isinstance(error, OutboxUnavailableError)
            for waiting in group:
                if apart:
                    await self._commit([waiting])
                elif not waiting.receipts.done():
                    waiting.receipts.set_exception(error)
            return
        for waiting in group:
            own = list(islice(receipts, len(waiting.events)))
            if not waiting.receipts.done():
                waiting.receipts.set_result(own)
