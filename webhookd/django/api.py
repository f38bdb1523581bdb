"""`outbox`: the project's one Outbox, whose calls join Django's transaction as a model's `save` does."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from asgiref.sync import AsyncToSync, SyncToAsync, sync_to_async
from django.core.signals import setting_changed
from django.db import connections

from webhookd.api import Outbox
from webhookd.django import settings, standin
from webhookd.django.database import DjangoInstance
from webhookd.errors import UsageError
from webhookd.event import Receipt
from webhookd.instance import Instance
from webhookd.intake.prepare import Prepared

T = TypeVar("T")


class DjangoOutbox(Outbox):
    """It reads the settings at its first use, so any module may import it."""

    def __init__(self) -> None:
        setting_changed.connect(self._forget_settings)

    if not TYPE_CHECKING:  # Its arguments are those that the base class declares.

        async def aemit(self, *arguments, **options):
            return await sync_to_async(self.emit)(*arguments, **options)

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[None]:
        if standin.running():
            yield
            return
        with await sync_to_async(self.with_own_connections)() as own:
            async with own.worker():
                yield

    def with_own_connections(self) -> Outbox:
        """For workers and commands, which have many threads and must outlast a restart of the database."""
        return Outbox(database=connections[self._real.database.alias], **settings.arguments())

    def close(self) -> None:
        """The connections are Django's to close."""

    @cached_property
    def _real(self) -> DjangoInstance:  # type: ignore[override]
        return DjangoInstance()

    @property
    def _instance(self) -> Instance:
        instance = copy.copy(self._real)
        if not _in_event_loop():
            instance.database = self._real.database.for_this_thread()
        if instance.transport is None and standin.running():
            import httpx

            instance.transport = httpx.MockTransport(lambda request: httpx.Response(200))
        return instance

    def _transaction(self, given: Any) -> Any:
        alias = self._real.database.alias
        if given is not None and getattr(given, "alias", None) != alias:
            raise UsageError(f'this outbox uses Django\'s connection "{alias}"; leave out `connection`')
        return connections[alias]

    @contextmanager
    def _within(self, connection: Any) -> Iterator[Instance]:
        self._transaction(connection)
        yield self._instance

    def _store_within(self, given: Any, events: list[Prepared]) -> list[Receipt]:
        instance = self._real
        with instance.database.joined(on_commit=instance.wake_workers) as connection:
            return instance.limits.accept_within(connection, instance.intake, events)

    def _observe(self, look: Callable[[Instance], T]) -> T:
        """An async test has its transaction in the thread where `sync_to_async` runs things."""
        if not _in_event_loop():
            return look(self._instance)
        thread = getattr(AsyncToSync.executors, "current", None) or SyncToAsync.single_thread_executor
        return thread.submit(lambda: look(self._instance)).result()

    def _forget_settings(self, setting: str, **_: Any) -> None:
        if setting in ("WEBHOOKD", "DATABASE_ROUTERS"):
            vars(self).pop("_real", None)


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


outbox = DjangoOutbox()
