"""PgQueuer with aiohttp, uvloop and batches of 100, set up by its tuning guide, on durable tables."""

import sys

import aiohttp
import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.senders import IN_FLIGHT, STORE, URL, bodies, headers


async def fill():
    queries = Queries(AsyncpgDriver(await asyncpg.connect(STORE)))
    await queries.install()
    await queries.optimize_autovacuum()
    payloads = bodies()
    await queries.enqueue(["post"] * len(payloads), payloads, [0] * len(payloads))


async def work():
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(STORE))))
    # The connector caps what is in flight. PgQueuer's `max_concurrent_tasks` made it slower.
    connector = aiohttp.TCPConnector(limit=IN_FLIGHT)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:

        @manager.entrypoint("post")
        async def post(job):
            async with session.post(URL, data=job.payload, headers=headers(job.payload, job.id)) as response:
                await response.read()

        await manager.run(batch_size=100)


if __name__ == "__main__":
    uvloop.run({"fill": fill, "work": work}[sys.argv[1]]())
