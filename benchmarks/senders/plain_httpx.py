"""The loop that one writes first: a default httpx.AsyncClient, and no storage."""

import asyncio

import httpx

from benchmarks.senders import IN_FLIGHT, URL, bodies, headers


async def work():
    waiting = enumerate(bodies())

    async def send(client):
        for number, body in waiting:
            (await client.post(URL, content=body, headers=headers(body, number))).raise_for_status()

    async with httpx.AsyncClient(timeout=60) as client:
        await asyncio.gather(*(send(client) for _ in range(IN_FLIGHT)))


if __name__ == "__main__":
    asyncio.run(work())
