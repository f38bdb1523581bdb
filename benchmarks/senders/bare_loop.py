"""A bare loop on webhookd's connections: ready-made bodies, one at a time, and no storage."""

import time

import uvloop

from benchmarks.senders import URL, bodies, headers
from webhookd.config import Endpoint
from webhookd.transports.pool import Pool
from webhookd.transports.target import target_of


async def work():
    target, pool = target_of(URL, Endpoint("bench")), Pool()
    for number, body in enumerate(bodies()):
        head = target.head("POST", [*headers(body, number).items(), ("Content-Length", str(len(body)))])
        answer, _ = await pool.exchange(target.route, head, body, time.monotonic() + 10)
        if answer.status != 204:
            raise RuntimeError(f"the receiver answered {answer.status}")
    await pool.aclose()


if __name__ == "__main__":
    uvloop.run(work())
