"""A worker from start to stop."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from pathlib import Path

from webhookd import presence
from webhookd.errors import OutboxError, OutboxUnavailableError
from webhookd.event import JOB_ALERTS
from webhookd.instance import Instance
from webhookd.outbox.workers import HEARTBEAT, keys_of
from webhookd.transports.client import Client
from webhookd.worker.chores.cleaner import Cleaner, Steps
from webhookd.worker.chores.heartbeat import Heartbeat
from webhookd.worker.chores.pickup import Pickup, watching
from webhookd.worker.dispatcher import Dispatcher
from webhookd.worker.log import NoticeLog
from webhookd.worker.threads import Threads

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
        self._threads, self._log, self._client = Threads(), NoticeLog(), Client(instance.transport)
        self._heartbeat, self._cleaner = Heartbeat(instance, self._id), Cleaner(instance, self._id)
        self._pickup = Pickup(instance, self._threads)
        self._dispatcher = Dispatcher(
            instance, self._id, self._client, self._threads, self._pickup, self._log, flushing=flushing
        )
        self._wakeup = self._dispatcher.on_change
        self._state_folder = ExitStack()
        self._presence: Path | None = None
        self._abandon_at: float | None = None
        self._swept = False

    @property
    def idle_for(self) -> float | None:
        """Seconds for which nothing has been left but held deliveries; None while anything else is."""
        since = self._dispatcher.idle_since if self._swept else None
        return None if since is None else time.monotonic() - since

    @property
    def next_deadline_in(self) -> float:
        """Seconds until a rule is next to act by itself, as when it sums up a session that has gone quiet."""
        return self._dispatcher.next_deadline - time.monotonic()

    def stop(self, patience: float = math.inf) -> None:
        """Start nothing new, and give attempts in flight `patience` seconds. Call it on the worker's loop."""
        self._abandon_at = min(self._abandon_at or math.inf, time.monotonic() + patience)
        self._dispatcher.stop()
        self._pickup.first_pass.set()
        self._wakeup.wake()

    async def run(self, until: Callable[[], bool] | None = None) -> None:
        """Work until `stop`, or until `until()` is true. Only at the start does an OutboxError end it,
        or when a later release has upgraded the outbox beyond what this one can use.
        """
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._threads.aclose)
            await stack.enter_async_context(self._client)
            await self._threads.call(self._instance.database.prepare)
            stack.enter_context(self._state_folder)
            self._use_state_folder()
            with suppress(OutboxUnavailableError):  # It is the right outbox, so a lock is only waited out.
                await self._beat_once()
            stack.push_async_callback(self._leave)
            count, where = len(self._instance.config.endpoints), self._instance.database.address
            own = f"{count} endpoint{'s' * (count != 1)} in the config"
            if self._instance.config.in_code:
                own = f"tenants' endpoints and {count} of your own"
            log.info("worker started: %s, outbox %s", own, where)
            await self._supervise(until)

    async def _supervise(self, until: Callable[[], bool] | None) -> None:
        pickup = partial(self._pickup.run, self._dispatcher.turn_now)
        chores: dict[str, Callable[[], Awaitable[None]]] = {
            "emptying the spool": pickup,
            "the heartbeat": self._beat,
            "cleaning": self._clean,
            "listening for answers": self._listen,
        }
        delivering = asyncio.create_task(self._deliver())
        delivering.add_done_callback(lambda _: self._wakeup.wake())
        tasks = [asyncio.create_task(self._keep_up(what, chore)) for what, chore in chores.items()]
        try:
            while not delivering.done():
                if outgrown := self._threads.outgrown:
                    log.error("stopping: %s", outgrown)  # An application would hear of it only as it exits.
                    raise outgrown
                if self._abandon_at is None and until and until():
                    self.stop()
                left = math.inf if self._abandon_at is None else self._abandon_at - time.monotonic()
                if left <= 0:
                    self._dispatcher.stop(abandon=True)
                await self._wakeup.sleep(min(_TICK, left) if left > 0 else _TICK)
        finally:
            # However it ends, the results in hand are still recorded.
            self.stop(0)
            self._dispatcher.stop(abandon=True)
            await asyncio.wait([delivering])
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        delivering.result()

    async def _keep_up(self, what: str, job: Callable[[], Awaitable[None]]) -> None:
        """A fault in one job must not end delivery, which inside an application nobody would notice."""
        pause = _TICK
        while True:
            try:
                return await job()
            except Exception:
                log.exception("%s met a fault, and starts again in %gs", what, pause)
            self._pickup.first_pass.set()
            self._swept = True
            await asyncio.sleep(pause)
            pause = min(2 * pause, _SWEEP_EVERY)

    def _use_state_folder(self) -> None:
        config = self._instance.config
        self._state_folder.close()
        try:
            self._state_folder.enter_context(presence.present(config.state_dir, self._id))
            config.spool_dir.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            if not config.in_code:  # Only an agent writes to a spool, and it has a config.
                log.warning("cannot use %s (%s), so there is no spool", config.state_dir, error.strerror)
            self._presence = None
        else:
            self._state_folder.enter_context(watching(config.spool_dir, self._hear_spool))
            self._presence = config.state_dir / "workers" / str(self._id)

    def _hear_spool(self) -> None:
        self._pickup.wakeup.wake()
        self._dispatcher.turn_now()

    async def _deliver(self) -> None:
        # An alert that is due may have been answered while no worker ran.
        await self._pickup.first_pass.wait()
        while True:
            try:
                return await self._dispatcher.run()
            except Exception:
                if self._abandon_at is not None:
                    raise
                log.exception("the dispatcher met a fault, and starts again in %gs", _TICK)
                await asyncio.sleep(_TICK)

    async def _beat(self) -> None:
        clock, database = self._instance.clock, self._instance.database
        last, openings = clock.now(), database.openings
        while True:
            await asyncio.sleep(_TICK)
            if self._presence and not self._presence.exists():  # Somebody removed the state folder.
                self._use_state_folder()
            if abs(clock.now() - last) >= HEARTBEAT or openings != database.openings:
                last, openings = clock.now(), database.openings
                self._client.close_stale()
                self._log.sum_up()
                with suppress(OutboxError):
                    await self._beat_once(caller="beat")

    async def _beat_once(self, caller: str | None = None) -> None:
        others, replaced = await self._threads.call(self._heartbeat.beat, caller=caller)
        self._dispatcher.workers = len(others) + 1
        self._dispatcher.sender.others_keys = keys_of(others)
        self._dispatcher.look_around(replaced=replaced)

    async def _clean(self) -> None:
        swept_at = checked_at = -math.inf
        await self._dispatcher.has_seen_arrivals.wait()  # Until then an endpoint may not know of its backlog.
        while True:
            now = self._instance.clock.now()
            with suppress(OutboxError):
                if abs(now - swept_at) >= _SWEEP_EVERY:
                    swept_at = checked_at = now
                    await self._step_through(self._cleaner.sweep())
                    await self._look_at_jobs()
                elif abs(now - checked_at) >= HEARTBEAT or self._dispatcher.much_arrived:
                    checked_at, self._dispatcher.much_arrived = now, False
                    await self._step_through(self._cleaner.check())
                    await self._look_at_jobs()
            if not self._swept:
                self._dispatcher.poll_now()
                self._swept = True
            await self._dispatcher.filling.sleep(_TICK)

    async def _step_through(self, steps: Steps) -> None:
        began = time.monotonic()
        while (notices := await self._threads.call(lambda: next(steps, None), caller="clean")) is not None:
            self._log.notices(notices)
            if notices:
                self._dispatcher.poll_now()
            await asyncio.sleep(min(time.monotonic() - began, _TICK))  # Cleaning gets half the time at most.
            began = time.monotonic()

    async def _look_at_jobs(self) -> None:
        if any(map(self._instance.intake.subscribers, JOB_ALERTS)):
            await self._threads.call(lambda: self._instance.jobs.look(), caller="clean")
            self._dispatcher.poll_now()

    async def _listen(self) -> None:
        while not self._instance.config.answers:
            await asyncio.sleep(_TICK)
        await self._instance.phones.listen()

    async def _leave(self) -> None:
        self._log.sum_up(last=True)
        with suppress(OutboxError):
            await self._threads.call(partial(self._heartbeat.leave, self._dispatcher.may_hold_leases))
        log.info("worker stopped")
