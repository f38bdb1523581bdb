"""The flaky receivers of a chaos run, one for each endpoint. They note all that arrives."""

import asyncio
import base64
import contextlib
import queue
import random
import socket
import threading
import time
from collections import Counter
from collections.abc import Coroutine, Iterator
from datetime import datetime
from functools import partial
from typing import Any, Self

import msgspec
import uvloop
from standardwebhooks import Webhook, WebhookVerificationError

from benchmarks.chaos.crowd import CLOSED, CROWD, Crowd, hangs, refuses
from benchmarks.chaos.events import SUBSCRIPTIONS, SUMMARIES, TENANTS, Events
from benchmarks.chaos.facts import Arrival, Fault
from benchmarks.chaos.releases import CHANGED
from benchmarks.chaos.server import Connection, Server
from tests.stored import story
from tests.support import strict
from tests.support.ports import free_port

TIMEOUT = 5
ORDER_TIMEOUT = 2
CLOCK_STEP = -200  # within what a receiver tolerates, and longer than a run waits for progress
HANG, RESET = "hang", "reset"

_SECRET = "not-in-any-event"
_KEYS = {
    "session": {"concurrency": 256},
    "none": {"order": "none", "concurrency": 192},
    "endpoint": {"order": "endpoint"},
    "batched": {"batch": {"max": 500, "wait": 0.25}},
    SUMMARIES: {"unless": {"session_id": story.TURN["session"]}},  # That turn is open in the stored outbox.
}
_LONGEST_HANG = 60  # seconds; the wait for a retry grows with its age, and would outlast the run's patience
_FAILING = 0.004  # of the requests, outside an outage
_FAILURES = (500, 500, 500, 503, 429, RESET)


class Receivers:
    """They run on a thread of their own for the length of a `with` block."""

    def __init__(self, events: Events, crowd: Crowd, seed: int) -> None:
        self._events, self._crowd, self._chance = events, crowd, random.Random(seed)
        self._servers: dict[str, Server] = {}
        self._hangs_until: dict[str, float] = {}  # by tenant
        self.crowd_is_ill = True
        self._wanted: queue.SimpleQueue[Connection] | None = None
        self.outages: dict[str, int | str] = {}  # by receiver, the one answer that it gives for now
        self.arrivals: dict[str, list[Arrival]] = {name: [] for name in (*SUBSCRIPTIONS, *TENANTS, CROWD)}
        self.taken: set[int] = set()
        self.taken_of_crowd: set[int] = set()
        # Of requests that met an "outage", had a "stepped" clock, or "hung" at one of the crowd's endpoints.
        self.counts: Counter[str] = Counter()
        self.by_release: Counter[int] = Counter()  # requests, by the release whose URL they went to
        self.last_worker: int | None = None
        self.objections: set[str] = set()
        self.pauses: list[Fault] = []

    def __enter__(self) -> Self:
        self._loop = uvloop.new_event_loop()
        self._loop.set_exception_handler(lambda _, context: self.objections.add(_cause(context)))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        for name in self.arrivals:
            self._servers[name] = Server(free_port(), partial(self._receive, name))
            self.up(name)
        self._refusing = socket.socket()  # It keeps the port, and does not listen.
        self._refusing.bind(("127.0.0.1", 0))
        self._servers[CLOSED] = Server(self._refusing.getsockname()[1], partial(self._receive, CROWD))
        self._loop.call_soon_threadsafe(self._notice_pause, time.time())
        return self

    def __exit__(self, *_: object) -> None:
        self.heal_crowd()
        for name in self._servers:
            self.down(name)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def entries(self) -> list[dict[str, Any]]:
        shared = {"secret": _SECRET, "timeout": TIMEOUT, "concurrency": 64, "order_timeout": ORDER_TIMEOUT}
        shared["retry"] = {"first_delay": 0.02, "max_delay": 0.5}
        return [
            {"name": name, "url": self._url(name), "events": events} | shared | _KEYS.get(name, {})
            for name, events in SUBSCRIPTIONS.items()
        ]

    def fields_for(self, tenant: str) -> dict[str, Any]:
        server = tenant if tenant in TENANTS else CLOSED if refuses(tenant) else CROWD
        url = f"{self._url(server)}/{tenant}"
        return {"url": url, "events": ["*"], "secret": _secret_of(tenant), "timeout": TIMEOUT}

    def heal_crowd(self) -> None:
        if self.crowd_is_ill:
            self.crowd_is_ill = False
            self._refusing.close()
            self.up(CLOSED)

    def up(self, name: str) -> None:
        self._on_loop(self._servers[name].up())

    def down(self, name: str) -> int:
        return self._on_loop(self._servers[name].down())

    @contextlib.contextmanager
    def holding_a_request(self) -> Iterator[int | None]:
        """Take the next request, and answer only after the block. Gives its worker, or None if none came."""
        self._wanted = caught = queue.SimpleQueue()
        try:
            connection = caught.get(timeout=0.1)
        except queue.Empty:
            self._on_loop(self._stop_wanting())
            connection = None if caught.empty() else caught.get()
        yield connection and connection.worker
        if connection:
            self._loop.call_soon_threadsafe(connection.answer, 200)

    async def _stop_wanting(self) -> None:
        self._wanted = None

    def _on_loop(self, work: Coroutine) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _url(self, name: str) -> str:
        return f"http://127.0.0.1:{self._servers[name].port}/hook"

    def _notice_pause(self, last: float) -> None:
        """If the whole machine stands still, attempts time out although their answers have been sent."""
        if (now := time.time()) - last > TIMEOUT - 1:
            self.pauses.append(Fault("machine stood still", last, now, True))
        self._loop.call_later(0.1, self._notice_pause, now)

    def _receive(self, name: str, request: Connection) -> None:
        if answer := self.outages.get(name):
            self.counts["outage"] += 1
        elif name == CROWD and self._hangs(_tenant_of(request)):
            answer = HANG
            self.counts["hung"] += 1
        else:
            answer = self._chance.choice(_FAILURES) if self._chance.random() < _FAILING else 200
        if name in CHANGED:
            self.by_release[int(request.path.rpartition("/")[2])] += 1
        self._note(name, request, answer)
        if answer == 200 and self._wanted:
            wanted, self._wanted = self._wanted, None
            wanted.put(request)
        elif answer == RESET:
            request.reset()
        elif answer != HANG:
            request.answer(answer)

    def _hangs(self, tenant: str) -> bool:
        now = time.time()
        is_ill = self.crowd_is_ill and hangs(tenant)
        return is_ill and now < self._hangs_until.setdefault(tenant, now + _LONGEST_HANG)

    def _note(self, name: str, request: Connection, answer: int | str) -> None:
        now, self.last_worker = time.time(), request.worker
        receiver = _tenant_of(request) if name == CROWD else name
        read = self._read_hermes if name in SUBSCRIPTIONS else self._read_standard
        request_id, signed_at, bodies = read(receiver, request, now)
        if now - signed_at > -CLOCK_STEP:
            signed_at -= CLOCK_STEP
            self.counts["stepped"] += 1
        members = tuple([_number(name, body["extra"]) for body in bodies])
        ended_at = max(signed_at + TIMEOUT, now) if answer == HANG else now
        late = now - signed_at > 0.9 * TIMEOUT
        shared = request_id, members, receiver, request.worker, signed_at, now, ended_at, answer == 200, late
        for number, body in zip(members, bodies, strict=True):
            if name == CROWD:
                intact = self._crowd.is_intact(number, body["hook_event_name"], receiver)
            else:
                intact = self._events.is_intact(
                    number, body["hook_event_name"], body["session_id"], body["extra"]
                )
            self.arrivals[name].append(Arrival(number, body["delivery_id"], *shared, intact))
        if answer == 200:
            (self.taken_of_crowd if name == CROWD else self.taken).update(members)

    def _read_hermes(self, name: str, request: Connection, now: float) -> tuple[str, float, list[dict]]:
        bodies = msgspec.json.decode(request.body)
        if name != "batched":  # The strict checks are for single events.
            bodies = [bodies]
            if objection := strict.objection(request, _SECRET, now):
                self.objections.add(objection[1])
        elif request.headers.get("x-hermes-signature-256") != strict.signature(_SECRET, request.body):
            self.objections.add("a batch has the wrong signature")
        signed_at = datetime.fromisoformat(bodies[0]["timestamp"]).timestamp()
        return request.headers["x-hermes-delivery"], signed_at, bodies

    def _read_standard(self, tenant: str, request: Connection, _: float) -> tuple[str, float, list[dict]]:
        """Returns its body under Hermes's keys. The time of signing is in whole seconds."""
        try:
            Webhook(_secret_of(tenant)).verify(request.body, request.headers)
        except WebhookVerificationError as error:
            self.objections.add(f"a tenant's request: {error}")
        sent, id = msgspec.json.decode(request.body), request.headers["webhook-id"]
        body = {"delivery_id": id, "hook_event_name": sent["type"], "extra": sent["data"]}
        body["session_id"] = sent["data"]["session"]  # A tenant gets nothing but `extra`.
        return id, float(request.headers["webhook-timestamp"]), [body]


def _secret_of(tenant: str) -> str:
    return "whsec_" + base64.b64encode(tenant.encode().ljust(32)).decode()


def _tenant_of(request: Connection) -> str:
    return request.path.rpartition("/")[2]


def _number(receiver: str, extra: dict[str, Any]) -> int:
    return int(extra["turn_id"].removeprefix("turn-")) if receiver == SUMMARIES else extra["number"]


def _cause(context: dict[str, Any]) -> str:
    """httptools hides what went wrong in a callback behind an error of its own."""
    error = context.get("exception")
    return f"{context['message']}: {getattr(error, '__context__', None) or error!r}"
