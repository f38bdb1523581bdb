"""webhookd's ceiling: it renders, signs and POSTs as a worker does, and stores nothing."""

import asyncio
import time

import uvloop

from benchmarks.events import NAME
from benchmarks.senders import IN_FLIGHT, SECRET, URL, bodies
from webhookd import jsontext
from webhookd.config import Endpoint
from webhookd.event import Message
from webhookd.formats.request import build_request
from webhookd.outcome import Result
from webhookd.transports.client import Client

ENDPOINT = Endpoint("bench", url=URL, events=(NAME,), secret=SECRET)


async def work():
    # In the compact form that the outbox keeps.
    waiting = enumerate([jsontext.dumps(jsontext.loads(body)) for body in bodies()])

    async def send(client):
        for number, payload in waiting:
            now = time.time()
            request = build_request(ENDPOINT, Message(f"{number:032x}", NAME, payload, now, "bench"), now)
            outcome, _ = await client.attempt(ENDPOINT, request, now=now)
            if outcome.result is not Result.DELIVERED:
                raise RuntimeError(outcome.detail)

    async with Client() as client:
        await asyncio.gather(*(send(client) for _ in range(IN_FLIGHT)))


if __name__ == "__main__":
    uvloop.run(work())
