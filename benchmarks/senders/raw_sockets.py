"""Ready-made requests on bare sockets, to show how much the receiver can take."""

import asyncio
from urllib.parse import urlsplit

import uvloop

from benchmarks.senders import IN_FLIGHT, URL, bodies, headers

TARGET = urlsplit(URL)


def request(number, body):
    fields = headers(body, number) | {"Host": TARGET.netloc, "Content-Length": len(body)}
    lines = [f"POST {TARGET.path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


async def work():
    waiting = iter([request(number, body) for number, body in enumerate(bodies())])

    async def send():
        reader, writer = await asyncio.open_connection(TARGET.hostname, TARGET.port)
        for data in waiting:
            writer.write(data)
            await reader.readuntil(b"\r\n\r\n")
        writer.close()

    await asyncio.gather(*(send() for _ in range(IN_FLIGHT)))


if __name__ == "__main__":
    uvloop.run(work())
