"""One config and its outbox."""

import copy
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from webhookd.clock import Clock
from webhookd.config import Config, LiveConfig, Problem
from webhookd.config.checks import refine
from webhookd.config.given import GivenConfig
from webhookd.config.locate import ensure_state_dir
from webhookd.errors import OutboxError
from webhookd.event import Event, Receipt
from webhookd.intake.accept import Intake
from webhookd.intake.limits import Limits
from webhookd.outbox import Connection, Database
from webhookd.outbox.database import callers, forks
from webhookd.outbox.database.origin import Origin

if TYPE_CHECKING:
    from httpx import AsyncBaseTransport

    from webhookd.agents.answering.phone import Phones
    from webhookd.agents.hermes.cron import JobWatch

log = logging.getLogger("webhookd")

T = TypeVar("T")

_LOOK_EVERY = 0.4  # seconds between looks at the config's files


class _Within(Database):
    """An outbox whose one transaction is open already, and is another's to end."""

    def __init__(self, database: Database, connection: Connection) -> None:
        vars(self).update(vars(database))
        self._connection = connection

    def read(self, work: Callable[[Connection], T]) -> T:
        return work(self._connection)

    def write(self, work: Callable[[Connection], T], *, brief: bool = True) -> T:
        return work(self._connection)


class Instance:
    """Safe to share between threads. The database is first touched when something needs it."""

    def __init__(self, live: LiveConfig | GivenConfig, clock: Clock) -> None:
        self.clock = clock
        self.transport: AsyncBaseTransport | None = None  # the application's own, for every attempt
        self._live = live
        self._intake = Intake(live.current)
        self._looked_at = time.monotonic()
        settings = live.current.settings
        self.database = Database(
            settings.database,
            settings.instance,
            clock,
            self._make_state_dir,
            live.current.state_dir,
            migrates=settings.migrate,
        )
        self.limits = Limits(self.database, clock)
        # Checks from higher layers, such as Hermes's, whose problems count toward health.
        self.checks: list[Callable[[Config], Iterable[Problem]]] = []
        self._opened = settings.database, settings.instance
        self._make_state_dir()
        origin = Origin(live.current)
        origin.settle()
        self.database.was_called = origin.was_called

    @classmethod
    def open(cls, config_path: str | os.PathLike[str], clock: Clock | None = None) -> Self:
        return cls(LiveConfig(Path(config_path), refine), clock or Clock())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    @property
    def intake(self) -> Intake:
        """The config as last edited, with the redactor and the cipher that go with it."""
        if time.monotonic() - self._looked_at > _LOOK_EVERY:
            self.refresh()
        return self._intake

    @property
    def config(self) -> Config:
        return self.intake.config

    @cached_property
    def phones(self) -> "Phones":
        """What a worker needs for the endpoints that have `answer`."""
        from webhookd.agents.answering.phone import Phones

        return Phones(lambda: self.config, self.transport)

    @cached_property
    def jobs(self) -> "JobWatch":
        """What a worker needs for the endpoints that take alerts about an agent's scheduled jobs."""
        from webhookd.agents.hermes.cron import JobWatch

        return JobWatch(self)

    @property
    def config_error(self) -> str | None:
        """Why the latest edit was not taken."""
        return self._live.error

    @forks.held_off()  # A child would otherwise find the config locked, or miss an edit that was half read.
    def refresh(self) -> None:
        self._looked_at = time.monotonic()
        before = self._live.error
        if self._live.refresh():
            self._intake = Intake(self._live.current)
            settings = self._live.current.settings
            if (settings.database, settings.instance) != self._opened:
                log.warning("a new `database` or `instance` applies only after a restart")
        elif self._live.error != before:
            log.error("keeping the last good config: %s", self._live.error)

    def accept(self, events: Sequence[Event], *, spooled: bool = False) -> list[Receipt]:
        """Store events, all or none. They are on disk when this returns."""
        receipts = self.limits.accept(self.intake, events, spooled=spooled)
        if not spooled:
            self.wake_workers()
        return receipts

    @contextmanager
    def within(self, given: Any) -> Iterator[Self]:
        """This instance, with every read and write in the transaction of an application's connection."""
        with callers.joined(given, self.database, on_commit=self.wake_workers) as connection:
            joined = copy.copy(self)
            joined.database = _Within(self.database, connection)
            yield joined

    def wake_workers(self) -> None:
        """Workers on this machine watch the spool folder, so touching it spares them the wait for a poll."""
        with suppress(OSError):
            os.utime(self._intake.config.spool_dir)

    def _make_state_dir(self) -> None:
        config = self._intake.config
        try:
            if config.state_dir.is_relative_to(config.path.parent):
                config.path.parent.stat()  # Made again, a renamed profile would be back as an empty one.
            ensure_state_dir(config.state_dir)
        except OSError as error:
            # With its database elsewhere, an instance can do without.
            if self.database.is_sqlite and Path(self.database.address).parent == config.state_dir:
                raise OutboxError(
                    f"cannot make the state folder {config.state_dir}: {error.strerror}; "
                    "make it writable, or set WEBHOOKD_STATE_DIR"
                ) from None
