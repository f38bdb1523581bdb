"""Posting events. Plain ASGI, since routing and dependencies would cost more than storing an event."""

import asyncio
import io
import re
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from urllib.parse import parse_qsl

import msgspec
from starlette.types import Receive, Scope, Send

from webhookd import jsontext
from webhookd.errors import EventError
from webhookd.event import MAX_BYTES, MAX_HOPS, Event, Receipt, to_event
from webhookd.eventfiles import read_events
from webhookd.instance import Instance
from webhookd.signing import check_signature
from webhookd.web.access.admission import Sender
from webhookd.web.access.checks import Headers
from webhookd.web.bodies import Bodies
from webhookd.web.commits import Commits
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
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError, EventError):
                return [to_event(jsontext.loads_strictly(body), via="http", source=source, hops=hops)]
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
    text = headers.get(b"x-webhookd-hops", b"0")
    if not text.isdigit():
        raise Refusal(400, "X-Webhookd-Hops must be a whole number")
    if len(text) > 9 or int(text) > MAX_HOPS:
        # Not 508 Loop Detected: a sender would retry that for days.
        raise Refusal(400, f"the event has passed through more than {MAX_HOPS} relays; they form a loop")
    return int(text)
