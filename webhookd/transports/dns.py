"""Looking names up, so that one whose DNS hangs delays no other."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from webhookd.transports.guard import is_address

AddressInfo = tuple[Any, ...]  # as `getaddrinfo` gives it; the last item begins with the IP address
_Lookup = asyncio.Future[list[Any]]

_MOST_FOR_A_TENANT = 4  # lookups at once


class Resolver:
    """A lookup cannot be cancelled. It keeps its thread until it ends, even when nobody waits for it."""

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, "webhookd-dns")  # each starts when it is first needed
        self._by_name: dict[tuple[str, int], _Lookup] = {}
        self._by_tenant: dict[str | None, set[_Lookup]] = {}

    async def resolve(self, host: str, port: int, tenant: str | None = None) -> list[AddressInfo]:
        """Senders that want the same name at the same time share one lookup."""
        look_up = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        if is_address(host):
            return list(look_up())
        while (lookup := self._by_name.get((host, port))) is None:
            running = self._by_tenant.setdefault(tenant, set())
            if tenant is not None and len(running) >= _MOST_FOR_A_TENANT:
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                continue
            lookup = asyncio.get_running_loop().run_in_executor(self._threads, look_up)
            lookup.add_done_callback(partial(self._forget, (host, port), tenant))
            self._by_name[host, port] = lookup
            running.add(lookup)
        return await asyncio.shield(lookup)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _forget(self, name: tuple[str, int], tenant: str | None, lookup: _Lookup) -> None:
        del self._by_name[name]
        self._by_tenant[tenant].remove(lookup)
        if not self._by_tenant[tenant]:
            del self._by_tenant[tenant]
        if not lookup.cancelled():
            lookup.exception()  # or asyncio would log the error of a lookup that nobody waits for any more
