"""Procrastinate with an asynchronous task, aiohttp and uvloop. It deletes each job that succeeds."""

import sys

import aiohttp
import procrastinate
import uvloop

from benchmarks.senders import IN_FLIGHT, STORE, URL, bodies, headers

app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=STORE))


@app.task(name="post", pass_context=True)
async def post(context, text):
    body = text.encode()
    session = context.additional_context["session"]
    async with session.post(URL, data=body, headers=headers(body, context.job.id)) as response:
        await response.read()


async def fill():
    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        await post.batch_defer_async(*({"text": body.decode()} for body in bodies()))


async def work():
    connector = aiohttp.TCPConnector(limit=IN_FLIGHT)
    async with app.open_async(), aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
        await app.run_worker_async(
            concurrency=IN_FLIGHT, delete_jobs="successful", additional_context={"session": session}
        )


if __name__ == "__main__":
    uvloop.run({"fill": fill, "work": work}[sys.argv[1]]())
