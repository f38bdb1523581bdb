"""Delivering all that waits, now, and saying whether it went: the last step of a CI job."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import msgspec

from webhookd import spool
from webhookd.health.tenants import why_unreadable
from webhookd.instance import Instance
from webhookd.operations.log import Delivery, Filter, deliveries
from webhookd.outbox import Connection, endpoints
from webhookd.outbox.history import search
from webhookd.outbox.queue import repairs
from webhookd.worker import Worker

_LOOK_EVERY = 0.25
_PATIENCE = 1.0  # at the deadline, seconds for attempts in flight to end
_ENDPOINTS_AT_ONCE = 100


class Flushed(msgspec.Struct, frozen=True):
    """`delivered`, `failed` and `expired` count from the flush before."""

    ok: bool  # What tenants' receivers do is counted below, but does not decide this.
    delivered: int
    failed: int
    expired: int
    pending: int  # in the spool too
    missing: list[str]  # expected events of which none was delivered


async def flush(
    instance: Instance,
    *,
    timeout: float = 30,
    expect: Sequence[str] = (),
    progress: Callable[[int], object] | None = None,
) -> Flushed:
    """Work until only held deliveries are left. `progress` gets the number still pending now and then."""
    await asyncio.to_thread(_try_all_now, instance)
    worker = Worker(instance, flushing=True)

    async def watch() -> None:
        if progress:
            progress(await asyncio.to_thread(_pending, instance))

    await _work(worker, timeout, watch)
    return await asyncio.to_thread(_sum_up, instance, expect)


async def deliver(instance: Instance, ids: Sequence[str], *, timeout: float = 30) -> list[Delivery]:
    """Work until these deliveries have ended or are held, and return them as they then are."""
    worker, open_ids = Worker(instance), list(ids)

    def look(some: Sequence[str]) -> list[Delivery]:
        chunks = [tuple(some[at : at + 500]) for at in range(0, len(some), 500)]
        return [row for chunk in chunks for row in deliveries(instance, Filter(ids=chunk), len(chunk))[::-1]]

    async def watch() -> None:
        while open_ids:
            rows = await asyncio.to_thread(look, open_ids[:500])
            unsettled = [row.id for row in rows if row.state == "pending" and not row.held]
            open_ids[:500] = unsettled
            if unsettled:
                return
        worker.stop(_PATIENCE)

    if ids:
        await _work(worker, timeout, watch)
    return await asyncio.to_thread(look, ids)


async def _work(worker: Worker, timeout: float, watch: Callable[[], Awaitable[None]]) -> None:
    running = asyncio.create_task(worker.run(until=lambda: worker.idle_for is not None))
    deadline = asyncio.get_running_loop().call_later(timeout, worker.stop, _PATIENCE)
    try:
        while not running.done():
            await watch()
            await asyncio.wait([running], timeout=_LOOK_EVERY)
    finally:
        deadline.cancel()
        worker.stop(0)
        await running


def _try_all_now(instance: Instance) -> None:
    database = instance.database

    def try_now(names: list[str], connection: Connection) -> None:
        repairs.try_now(connection, names, database.moment(connection).now)

    database.write(partial(try_now, database.read(endpoints.own_with_backlog)), brief=False)
    next_part = partial(endpoints.tenants_with_backlog, after="", most=_ENDPOINTS_AT_ONCE)
    while part := database.read(next_part):
        if failing := [state.name for state in part if state.last_error]:
            database.write(partial(try_now, failing), brief=False)
        next_part = partial(next_part, after=part[-1].name)
    instance.wake_workers()


def _pending(instance: Instance, *, own: bool = False) -> int:
    def count(connection: Connection) -> int:
        return search.count_pending(connection, endpoints.own_with_backlog(connection) if own else None)

    return len(spool.waiting(instance.config.spool_dir)) + instance.database.read(count)


def _sum_up(instance: Instance, expect: Sequence[str]) -> Flushed:
    pending, own_pending = _pending(instance), _pending(instance, own=True)

    def write(connection: Connection) -> Flushed:
        since = search.mark_flushed(connection, instance.database.moment(connection).now)
        failed, tenants_failed = search.count_unsent(connection, "failed", since)
        expired, tenants_expired = search.count_unsent(connection, "expired", since)
        missing = [name for name in expect if not search.count_delivered(connection, since, name)]
        own_losses = failed + expired - tenants_failed - tenants_expired
        key_lacking = pending and why_unreadable(connection, instance.intake.cipher)
        return Flushed(
            ok=not (own_losses or own_pending or key_lacking or missing),
            delivered=search.count_delivered(connection, since),
            failed=failed,
            expired=expired,
            pending=pending,
            missing=missing,
        )

    return instance.database.write(write, brief=False)
