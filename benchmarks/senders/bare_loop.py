"""A bare loop on webhookd's connections: ready-made bodies, one at a time, and no storage."""

import uvloop

from benchmarks.senders import URL, bodies, headers
from webhookd.config import Endpoint
from webhookd.formats.request import Request
from webhookd.transports.client import Client


async def work():
    endpoint = Endpoint("bench", URL)
    async with Client() as client:
        for number, body in enumerate(bodies()):
            request = Request(URL, [*headers(body, number).items(), ("Content-Length", str(len(body)))], body)
            outcome, _ = await client.attempt(endpoint, request, now=0)
            if outcome.status != 204:
                raise RuntimeError(outcome.detail)


if __name__ == "__main__":
    uvloop.run(work())
