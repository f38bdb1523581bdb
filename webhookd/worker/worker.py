"""A worker from start to stop."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path

from webhookd import presence
from webhookd.errors import OutboxError, OutboxUnavailableError
from webhookd.instance import Instance
from webhookd.outbox.queue.notices import Notice
from webhookd.outbox.workers import HEARTBEAT
from webhookd.transports.client import Client
from webhookd.worker.chores.cleaner import Cleaner, Steps
from webhookd.worker.chores.heartbeat import Heartbeat
from webhookd.worker.chores.pickup import Pickup
from webhookd.worker.chores.watch import watching
from webhookd.worker.committer import Committer
from webhookd.worker.endpoint_loop import Shared
from webhookd.worker.log import NoticeLog
from webhookd.worker.poller import Poller
from webhookd.worker.threads import Threads
from webhookd.worker.wakeup import Wakeup

log = logging.getLogger("webhookd")

_SWEEP_EVERY = 30.0
_TICK = 1.0


class Worker:
    """Runs once, on the caller's event loop. It installs no signal handlers.

    One that is `flushing` does not wait for a batch to fill.
    """

    def __init__(self, instance: Instance, *, flushing: bool = False) -> None:
        self._instance = instance
        self._id = secrets.randbits(62)
        self._threads, self._wakeup, self._log = Threads(), Wakeup(), NoticeLog()
        self._heartbeat, self._cleaner = Heartbeat(instance, self._id), Cleaner(instance)
        self._pickup = Pickup(instance, self._threads)
        committer = Committer(instance, self._id, self._threads, self._hear_notices)
        committer.gives_up = self._gives_up
        self._shared = Shared(instance, Client(instance.transport), committer, flushing=flushing)
        self._poller = Poller(self._shared, self._threads, self._pickup, self._wakeup.wake)
        self._state_folder = ExitStack()
        self._presence: Path | None = None
        self._abandon_at: float | None = None
        self._swept = False

    @property
    def idle_for(self) -> float | None:
        """Seconds for which nothing has been left but held deliveries; None while anything else is."""
        since = self._poller.idle_since
        return None if since is None or not self._swept else time.monotonic() - since

    @property
    def next_deadline_in(self) -> float:
        """Seconds until a rule is next to act by itself, as when it sums up a session that has gone quiet."""
        return self._poller.next_deadline - time.monotonic()

    def stop(self, patience: float = math.inf) -> None:
        """Start nothing new, and give attempts in flight `patience` seconds. Call it on the worker's loop."""
        self._abandon_at = min(self._abandon_at or math.inf, time.monotonic() + patience)
        self._poller.stop()
        self._pickup.first_pass.set()
        self._wakeup.wake()

    async def run(self, until: Callable[[], bool] | None = None) -> None:
        """Work until `stop`, or until `until()` is true. Only at the start does an OutboxError end it."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._threads.aclose)
            await stack.enter_async_context(self._shared.client)
            await self._threads.call(self._instance.database.prepare)
            stack.enter_context(self._state_folder)
            self._use_state_folder()
            with suppress(OutboxUnavailableError):  # It is the right outbox, so a lock is only waited out.
                self._shared.workers, _ = await self._threads.call(self._heartbeat.beat)
            stack.push_async_callback(self._leave)
            count, where = len(self._instance.config.endpoints), self._instance.database.address
            log.info(
                "worker started: %d endpoint%s in the config, outbox %s", count, "s" * (count != 1), where
            )
            await self._supervise(until)

    async def _supervise(self, until: Callable[[], bool] | None) -> None:
        chores = self._pickup.run(self._poller.poll_now), self._beat(), self._clean()
        tasks = [asyncio.create_task(job) for job in (self._deliver(), self._shared.committer.run(), *chores)]
        for task in tasks:
            task.add_done_callback(lambda _: self._wakeup.wake())
        try:
            while not any(task.done() for task in tasks):
                if self._abandon_at is None and until and until():
                    self.stop()
                left = math.inf if self._abandon_at is None else self._abandon_at - time.monotonic()
                if left <= 0:
                    self._abandon()
                await self._wakeup.sleep(min(_TICK, left) if left > 0 else _TICK)
        finally:
            # However it ends, the results in hand are still recorded, unless the committer itself has failed.
            self._abandon()
            await asyncio.wait(tasks[:2], return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for task in tasks:
            if not task.cancelled():
                task.result()

    def _abandon(self) -> None:
        self._abandon_at = time.monotonic()
        self._pickup.first_pass.set()
        self._poller.stop()
        for loop in self._poller.loops.values():
            loop.abandon()

    def _gives_up(self) -> bool:
        return self._abandon_at is not None and not any(
            loop.in_flight for loop in self._poller.loops.values()
        )

    def _use_state_folder(self) -> None:
        config = self._instance.config
        self._state_folder.close()
        try:
            self._state_folder.enter_context(presence.present(config.state_dir, self._id))
            config.spool_dir.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            log.warning("cannot use %s (%s), so there is no spool", config.state_dir, error.strerror)
            self._presence = None
        else:
            self._state_folder.enter_context(watching(config.spool_dir, self._hear_spool))
            self._presence = config.state_dir / "workers" / str(self._id)

    def _hear_spool(self) -> None:
        self._pickup.wakeup.wake()
        self._poller.poll_now()

    def _hear_notices(self, notices: list[Notice]) -> None:
        self._log.notices(notices)
        self._poller.poll_now()  # They may have made events of webhookd's own.

    async def _deliver(self) -> None:
        # An alert that is due may have been answered while no worker ran.
        await self._pickup.first_pass.wait()
        await self._poller.run()

    async def _beat(self) -> None:
        clock, database = self._instance.clock, self._instance.database
        last, openings = clock.now(), database.openings
        while True:
            await asyncio.sleep(_TICK)
            if self._presence and not self._presence.exists():  # Somebody removed the state folder.
                self._use_state_folder()
            if abs(clock.now() - last) >= HEARTBEAT or openings != database.openings:
                last, openings = clock.now(), database.openings
                self._shared.client.close_stale()
                self._log.sum_up()
                with suppress(OutboxError):
                    self._shared.workers, replaced = await self._threads.call(
                        self._heartbeat.beat, caller="beat"
                    )
                    if replaced:
                        self._poller.start_over()

    async def _clean(self) -> None:
        swept_at = checked_at = -math.inf
        while True:
            now = self._instance.clock.now()
            with suppress(OutboxError):
                if abs(now - swept_at) >= _SWEEP_EVERY:
                    swept_at = checked_at = now
                    await self._step_through(self._cleaner.sweep())
                elif abs(now - checked_at) >= HEARTBEAT:
                    checked_at = now
                    await self._step_through(self._cleaner.check())
            if not self._swept:
                self._swept = True
                self._poller.poll_now()
            await asyncio.sleep(_TICK)

    async def _step_through(self, steps: Steps) -> None:
        began = time.monotonic()
        while (notices := await self._threads.call(lambda: next(steps, None), caller="clean")) is not None:
            self._log.notices(notices)
            await asyncio.sleep(min(time.monotonic() - began, _TICK))  # Cleaning gets half the time at most.
            began = time.monotonic()

    async def _leave(self) -> None:
        self._log.sum_up(last=True)
        with suppress(OutboxError):
            await self._threads.call(self._heartbeat.leave)
        log.info("worker stopped")
