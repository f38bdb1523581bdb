"""How a worker waits: for its calls to the outbox, which are made off the event loop, and for work."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from webhookd.errors import NewerSchemaError, OutboxError, OutboxFullError

log = logging.getLogger("webhookd")

T = TypeVar("T")

RETRY_AFTER = 0.5
# After an outage, other workers are about to record results under leases that ran out meanwhile.
_GRACE = 5.0


class Threads:
    def __init__(self) -> None:
        # Its own threads, so that an application's busy default pool cannot hold up a commit.
        self._threads = ThreadPoolExecutor(4, "webhookd-outbox")
        self._recovered_at = -_GRACE
        self._failing: set[object] = set()
        self.outgrown: NewerSchemaError | None = None  # No wait will mend this one.

    @property
    def steady(self) -> bool:
        """Whether a lease that ran out can be taken to mean a lost worker, and not an outage."""
        return not self._failing and time.monotonic() - self._recovered_at > _GRACE

    async def call(self, work: Callable[[], T], *, caller: object = None) -> T:
        """With a `caller`, an OutboxError is logged as well as raised, until that caller succeeds again."""
        try:
            result = await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except NewerSchemaError as error:
            self.outgrown = error
            raise
        except OutboxError as error:
            if caller is not None and not isinstance(error, OutboxFullError):
                if not self._failing:
                    log.error("%s; waiting for it", error)
                self._failing.add(caller)
            raise
        self.recovered(caller)
        return result

    def recovered(self, caller: object) -> None:
        if caller in self._failing:
            self._failing.discard(caller)
            self._recovered_at = time.monotonic()
            if not self._failing:
                log.info("the outbox can be used again")

    async def aclose(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)


class Wakeup:
    """A sleep that others can cut short. A wake that comes before the sleep is not lost."""

    def __init__(self) -> None:
        self._woken = False
        self._sleep: asyncio.Future[None] | None = None

    def wake(self) -> None:
        self._woken = True
        if self._sleep is not None and not self._sleep.done():
            self._sleep.set_result(None)

    async def sleep(self, seconds: float = math.inf) -> None:
        if not self._woken:
            loop = asyncio.get_running_loop()
            self._sleep = loop.create_future()
            # uvloop would round less than a millisecond down to no wait.
            timer = loop.call_later(min(max(seconds, 0.001), 3600), self.wake)
            try:
                await self._sleep
            finally:
                timer.cancel()
        self._woken = False
