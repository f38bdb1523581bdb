"""One outbox: its transactions, its clock, and opening it again when it has gone away."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

import tenacity
from sqlalchemy import URL, Connection, Engine, exc, make_url

from webhookd.clock import Clock, iso
from webhookd.errors import ConfigError, OutboxError, OutboxUnavailableError
from webhookd.outbox import memos, workers
from webhookd.outbox.database import failures, forks, identity, migrate, sqlite
from webhookd.outbox.database.failures import OutboxGoneError
from webhookd.outbox.database.known import KnownOutboxes
from webhookd.policy import Moment

if TYPE_CHECKING:
    from webhookd.outbox.database.postgres import Postgres

log = logging.getLogger("webhookd")

T = TypeVar("T")

PATIENCE = 3.0  # Seconds of retrying a busy or restarting database before the caller hears of it.

_RECOVERY = 60.0  # The same at the start, for a server that says it is on its way up, as after a crash.
_REPLACED = memos.key("outbox", "replaced")
_WARNED_FOR = 86400.0
_TIMELINE = memos.key("outbox", "timeline")
_FOR_GOOD = 100 * 365 * 86400.0
_FAILED_OVER = "has failed over to a standby that may have lagged, or was recovered to an earlier time"


class Database:
    """If it `migrates`, it is created or upgraded on first use. A `state_dir` notes that it was used."""

    def __init__(
        self,
        url: str,
        instance: str,
        clock: Clock,
        before_open: Callable[[], None] = lambda: None,
        state_dir: Path | None = None,
        *,
        migrates: bool = True,
    ) -> None:
        self.migrates = migrates
        self.url = _parse(url)
        self.address = failures.describe(self.url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.openings = 0  # More than one means that the outbox may no longer hold what it did.
        self._known = KnownOutboxes(state_dir, self.address) if state_dir else None
        self._backend = sqlite.SQLite(self.url) if self.is_sqlite else _postgres(self.url)
        self.place: identity.Place | None = None  # On PostgreSQL, once it has been opened.
        self._server: str | None = None  # The one that `place` and `_timeline` were read from.
        self._timeline: str | None = None
        self._instance, self._clock, self._before_open = instance, clock, before_open
        self._ready = False
        # Whether the owner of the outbox at an address is this instance, under an earlier name.
        self.was_called: Callable[[str, str], bool] = lambda owner, address: False
        self._gone: str | None = None  # What became of the outbox, until that is on record in the new one.
        self._preparing = threading.Lock()
        forks.follow(self)

    @property
    def engine(self) -> Engine:
        forks.notice()
        return self._backend.engine

    def read(self, work: Callable[[Connection], T]) -> T:
        return self._patiently(lambda deadline: self._backend.read(work))

    def write(self, work: Callable[[Connection], T], *, brief: bool = True) -> T:
        """Run `work` in a transaction, again from the start if the database was busy, away or replaced."""
        return self._patiently(lambda deadline: self._backend.write(work, deadline, brief=brief))

    def moment(self, connection: Connection) -> Moment:
        return workers.moment(connection, self._clock)

    def prepare(self) -> None:
        """Bring the schema up to date, and refuse an outbox that is newer or another instance's."""
        try:
            self._patiently(lambda deadline: None)
        except failures.OutboxStartingError:
            log.warning("%s is starting; waiting for it", self.address)
            self._retrying(_RECOVERY)(self._patiently, lambda deadline: None)

    def upgrade(self) -> None:
        """Create or upgrade the tables because someone asked for that, and leave their owner as it is."""

        def attempt() -> None:
            deadline = time.monotonic() + sqlite.BUSY_SECONDS
            with forks.held_off() if self.is_sqlite else nullcontext(), self.explained():
                self._backend.write(
                    lambda connection: migrate.upgrade(connection, self.address),
                    deadline,
                    brief=False,
                    endless=True,
                )

        # On SQLite it waits here for the one lock, which holds up nobody.
        self._retrying(migrate.PATIENCE if self.is_sqlite else PATIENCE)(attempt)

    def prepare_within(self, connection: Connection) -> None:
        """As `prepare`, in a transaction of the application's on the same SQLite file."""
        if not self._is_ready(connection):
            self._upgrade(connection)

    def locate_again(self) -> bool:
        """True if the tables on PostgreSQL are no longer those that `place` named."""
        before, self.place = self.place, self.read(identity.locate)
        return self.place != before

    def probe(self) -> None:
        """Raise OutboxError, with the cause, unless the outbox could take a write. It writes nothing."""

        def look(connection: Connection) -> str | None:
            self.moment(connection)  # This fails if the tables are gone.
            return self._backend.refusal_of_writes(connection)

        if cause := self.read(look):
            raise OutboxError(f"cannot write {self.address}: {cause}")

    def warnings(self) -> list[str]:
        """What a person should know about the outbox, though it works."""

        def look(connection: Connection) -> list[str]:
            noted = memos.recall(connection, [_REPLACED], self.moment(connection).now)
            return [*noted.values(), *self._backend.warnings(connection)]

        return [*self.read(look), *(self._known.left_behind() if self._known else ())]

    def note_replaced(self, connection: Connection, what: str) -> None:
        now = self.moment(connection).now
        message = self._log_replaced(what)
        memos.remember(connection, {_REPLACED: f"at {iso(int(now))} {message}"}, now, _WARNED_FOR)

    def check(self) -> None:
        """Raise OutboxError if a page is damaged."""
        if damage := self.read(self._backend.damage):
            raise failures.corrupt(self.address, damage)

    def shrink(self) -> bool:
        """Give some space back to the file system. True while there may be more."""
        return self._patiently(self._backend.shrink)

    def close(self) -> None:
        with forks.held_off():
            self._backend.close()

    def let_go(self) -> None:
        """Close the connections, none of which may be in use. The next call goes on with the same outbox."""
        try:
            self._backend.let_go()
        except OutboxGoneError as error:
            self._ready, self._gone = False, self._gone or error.what

    def before_fork(self) -> None:
        # SQLite keeps a process's locks on a file in one record, which all of its connections share. A child
        # that inherited the record would count on locks that only its parent has, and could lose its writes.
        if self.is_sqlite:
            self.let_go()

    def after_fork(self) -> None:
        self._preparing = threading.Lock()
        self._backend.after_fork()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the driver's errors into an OutboxError that says what to do."""
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, self._backend.DriverError) as error:
            self._backend.after_error(error)
            raise failures.explain(error, self.url) from None

    def _patiently(self, call: Callable[[float], T]) -> T:
        # All of a call's waits for SQLite's lock share one deadline, however many threads are in line.
        deadline = time.monotonic() + sqlite.BUSY_SECONDS
        try:
            return self._attempt(call, deadline)
        except OutboxUnavailableError:
            if time.monotonic() > deadline:
                raise
        return self._retrying(PATIENCE)(lambda: self._attempt(call, deadline))

    @staticmethod
    def _retrying(seconds: float) -> tenacity.Retrying:
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OutboxUnavailableError),
            wait=tenacity.wait_random_exponential(multiplier=0.02, max=0.5),
            stop=tenacity.stop_after_delay(seconds),
            reraise=True,
        )

    def _attempt(self, call: Callable[[float], T], deadline: float) -> T:
        forks.notice()
        # A call to PostgreSQL may take minutes, and a child can do without what it holds.
        with forks.held_off() if self.is_sqlite else nullcontext():
            if not self._ready:
                self._open(deadline)
            openings = self.openings
            try:
                with self.explained():
                    result = call(deadline)
            except OutboxGoneError as error:
                with self._preparing:
                    if openings == self.openings:  # Otherwise another thread has opened it again already.
                        self._ready, self._gone = False, self._gone or error.what
                raise
        if self._backend.server not in (None, self._server):
            self._follow_server(deadline)
        return result

    def _open(self, deadline: float) -> None:
        with self._preparing, self.explained():
            if self._ready:
                return
            if self._gone:
                self._before_open()
            self._backend.close_if_replaced(deadline)
            if self._gone or not self._backend.read(self._is_ready):
                self._backend.write(self._upgrade, deadline, brief=False, endless=True)
            if not self.is_sqlite:
                self._meet_server(deadline)
            if self._known:
                self._known.note_use()
            self.openings += 1
            self._ready, self._gone = True, None

    def _follow_server(self, deadline: float) -> None:
        """The call that met another server has succeeded, so a failure here is left for the next to retry."""
        if self._preparing.acquire(blocking=False):
            try:
                with suppress(OutboxError), self.explained():
                    self.openings += self._meet_server(deadline)
            finally:
                self._preparing.release()

    def _meet_server(self, deadline: float) -> bool:
        """True, with a warning, after a failover. The new primary cannot know what it never received."""

        def look(connection: Connection) -> tuple[str | None, identity.Place, str | None, str | None]:
            place = identity.locate(connection)
            recorded = memos.recall(connection, [_TIMELINE], 0).get(_TIMELINE)
            return self._backend.server, place, identity.timeline(connection, place), recorded

        server, self.place, timeline, recorded = self._backend.read(look)
        if timeline is None:
            self._server = server
            return False
        failed_over = any(identity.has_failed_over(each, timeline) for each in (recorded, self._timeline))

        def record(connection: Connection) -> None:
            memos.remember(connection, {_TIMELINE: timeline}, self.moment(connection).now, _FOR_GOOD)
            if failed_over:
                self.note_replaced(connection, _FAILED_OVER)

        if recorded != timeline:
            with suppress(exc.ProgrammingError):  # A role that may only read leaves this to the others.
                self._backend.write(record, deadline, brief=True)
        elif failed_over:  # Another process has put it on record.
            self._log_replaced(_FAILED_OVER)
        self._server, self._timeline = server, timeline
        return failed_over

    def _log_replaced(self, what: str) -> str:
        message = f"the outbox {self.address} {what}; earlier events may be missing, or be sent again"
        log.error("%s", message)
        return message

    def _is_ready(self, connection: Connection) -> bool:
        return migrate.is_current(connection, self.address) and migrate.owned_by(
            connection, self._name(connection), self.address
        )

    def _name(self, connection: Connection) -> str:
        """The name under which this instance owns the outbox. A rename leaves it as it was."""
        owner = migrate.owner(connection) or self._instance
        return owner if owner == self._instance or self.was_called(owner, self.address) else self._instance

    def _upgrade(self, connection: Connection) -> None:
        (migrate.upgrade if self.migrates else migrate.require_current)(connection, self.address)
        try:
            created = migrate.claim(connection, self._name(connection), self.address)
        except ConfigError as error:
            if not self._gone:
                raise
            raise OutboxError(str(error)) from None  # A running worker waits for its own outbox to come back.
        if self._gone:
            self.note_replaced(connection, self._gone)
        elif created and self._known and self._known.was_in_use():
            self.note_replaced(connection, "had been deleted or had lost its tables, and starts again empty")


def _postgres(url: URL) -> "Postgres":
    try:
        from webhookd.outbox.database.postgres import Postgres
    except ImportError:
        raise ConfigError('PostgreSQL needs psycopg: install webhookd with its "postgres" extra') from None
    return Postgres(url)


def _parse(text: str) -> URL:
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise ConfigError("database: not a URL such as postgresql://user@host/name") from None
    backend = url.get_backend_name()
    if backend not in ("sqlite", "postgresql"):
        raise ConfigError(f"database: {backend} is not supported; use SQLite or PostgreSQL")
    if backend == "postgresql":
        return url.set(drivername="postgresql+psycopg")
    # SQLAlchemy unquotes the path only from 2.1 on.
    return url.set(drivername="sqlite", database=unquote(text.partition(":///")[2].partition("?")[0]))
