"""Connections to PostgreSQL that no call can hang on. psycopg is imported only with this file."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from weakref import ref

import psycopg
from psycopg.types.array import ListBinaryDumper
from sqlalchemy import URL, Connection, create_engine, event, exc

from webhookd.outbox.database import failures, pool

T = TypeVar("T")

# Seconds that the server gets to answer one statement. A lock is waited for half as long.
BRIEF, LONG = 10.0, 120.0

# The queue swings between empty and huge faster than statistics follow, so plans must use indexes.
PLANNER = """set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
    set_config('jit', 'off', true)"""
# The idle timeout stops a frozen process from holding an endpoint's lock.
# With `synchronous_commit` off, a crash of the server would lose events that had been accepted.
# The first column changes with the primary, even where a pooler keeps our connection open.
_SETTINGS = """SELECT
    CASE current_setting('transaction_read_only') WHEN 'off' THEN pg_postmaster_start_time()::text END,
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local'), true),
    {planner}, set_config('plan_cache_mode', '{plans}', true),
    set_config('lock_timeout', '{lock:.0f}ms', true),
    set_config('idle_in_transaction_session_timeout', '{idle}', true)"""
_TRIES_FOR_A_CONNECTION = 4
_PREPARE_AFTER = 5  # runs of a statement

_connections: set[ref["_Connection"]] = set()  # all that this process has opened
_parents: list[object] = []  # What a child has inherited. Collecting it could end the parent's sessions.


class _Connection(psycopg.Connection[Any]):
    """TCP keepalives notice a machine that is gone, but not a server process that has stopped answering."""

    patience = BRIEF
    opened_at = 0.0
    owner: object = None
    socket_inode: int | None = None
    _binary = False

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._with_deadline(gen), *arguments, **options)

    def cursor(self, *arguments: Any, **options: Any) -> Any:
        return super().cursor(*arguments, **{"binary": self._binary} | options)

    @contextmanager
    def binary_results(self) -> Iterator[None]:
        self._binary = True
        try:
            yield
        finally:
            self._binary = False

    def _with_deadline(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        # psycopg resumes this ten times a second, with a false value if the socket is not ready.
        silent_since = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if ready:
                    silent_since = time.monotonic()
                elif time.monotonic() - silent_since > self.patience:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"it gave no answer within {self.patience:g} s")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value


class Postgres:
    """It has the same methods as `sqlite.SQLite`. The server looks after its own files."""

    DriverError = psycopg.Error

    def __init__(self, url: URL) -> None:
        self._url = url
        self.server: str | None = None  # When the primary that last answered was started. None for a standby.
        self._closed_at = -math.inf
        self._seeks_primary = False
        self._start()

    def _start(self) -> None:
        url = self._url
        self._line = pool.Line(url, failures.describe(url))
        # Without keepalives, a connection to a machine that vanished hangs for a quarter of an hour.
        defaults = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
        arguments = {key: value for key, value in defaults.items() if key not in url.query}
        self.engine = create_engine(
            url.difference_update_query(["pool_size"]),
            hide_parameters=True,
            isolation_level="READ COMMITTED",
            pool_size=self._line.size,
            max_overflow=-1,  # The line sets the limit.
            connect_args={**arguments, "client_encoding": "utf8"},
        )
        event.listen(self.engine, "do_connect", lambda _dialect, _record, _given, named: self._connect(named))
        event.listen(self.engine, "checkin", self._close_if_old)

    def read(self, work: Callable[[Connection], T]) -> T:
        # It ends with a commit, since psycopg drops its prepared statements at a rollback.
        with self._checked_out() as connection, connection.begin():
            # The best plan for a search depends on what is searched for.
            self._begin(connection, LONG, idle="0", plans="force_custom_plan")
            return work(connection)

    def write(
        self, work: Callable[[Connection], T], deadline: float, *, brief: bool, endless: bool = False
    ) -> T:
        """Others wait for a `brief` transaction. An `endless` one, a migration, takes as long as it needs."""
        with self._checked_out() as connection, connection.begin():
            if brief:
                self._begin(connection, BRIEF, idle="5s")
            else:
                self._begin(connection, math.inf if endless else LONG, idle="0")
            return work(connection)

    def after_error(self, error: Exception) -> None:
        if failures.is_read_only(error):
            self._leave_standby()

    def refusal_of_writes(self, connection: Connection) -> str | None:
        if connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "off":
            return None
        self._leave_standby()
        return "it is read-only, as a standby or a server in failover is"

    def close(self) -> None:
        """Later calls connect anew. After a failover that leads them to the new primary."""
        self._closed_at = time.monotonic()
        self.engine.dispose()

    def let_go(self) -> None:
        self.close()

    def after_fork(self) -> None:
        _parents.append(self.engine)
        _drop_sockets()
        self._start()

    def _leave_standby(self) -> None:
        self._seeks_primary = True
        self.close()

    @contextmanager
    def _checked_out(self) -> Iterator[Connection]:
        for tries_left in reversed(range(_TRIES_FOR_A_CONNECTION)):
            with self._line.turn():
                try:
                    connection = self.engine.connect()
                except exc.OperationalError as error:
                    if not (tries_left and failures.is_out_of_connections(error)):
                        raise
                    self._line.narrow(sum(each.owner is self for each in _open()))
                    continue
                with connection:
                    yield connection
                return

    def _connect(self, options: dict[str, Any]) -> _Connection:
        """Of several hosts only the primary will do. A standby would also answer reads, with old rows."""
        began, connection = time.monotonic(), None
        if "target_session_attrs" not in options and "PGTARGETSESSIONATTRS" not in os.environ:
            primary: dict[str, Any] = options | {"target_session_attrs": "read-write"}
            if "," in str(options.get("host") or options.get("hostaddr") or os.environ.get("PGHOST")):
                options = primary
            elif self._seeks_primary:  # One name may have several addresses.
                with suppress(psycopg.OperationalError):
                    connection = _Connection.connect(**primary)
        connection = connection or _Connection.connect(**options)
        connection.owner, connection.opened_at = self, began
        # Planning is half of a short transaction's time, but not every pooler follows prepared statements.
        connection.prepare_threshold = None if _is_pooled(connection) else _PREPARE_AFTER
        if hasattr(os, "fork"):
            connection.socket_inode = os.fstat(connection.fileno()).st_ino
        _connections.add(ref(connection, _connections.discard))
        # In an array that is sent as text, each byte of a payload would take two digits.
        connection.adapters.register_dumper(list, ListBinaryDumper)
        return connection

    def _begin(self, connection: Connection, patience: float, *, idle: str, plans: str = "auto") -> None:
        driver: Any = connection.connection.driver_connection
        driver.patience = BRIEF  # The first statement shows soon whether the server answers at all.
        settings = _SETTINGS.format(planner=PLANNER, lock=min(patience, LONG) * 500, idle=idle, plans=plans)
        self.server = connection.exec_driver_sql(settings).scalar()
        driver.patience = patience

    def _close_if_old(self, connection: _Connection | None, record: Any) -> None:
        """One that was in use during `close` goes back to a pool that nobody will use or empty again."""
        if connection is not None and connection.opened_at < self._closed_at:
            record.invalidate()

    def close_if_replaced(self, deadline: float) -> None:
        pass

    def warnings(self, connection: Connection) -> list[str]:
        return []

    def damage(self, connection: Connection) -> str | None:
        return None

    def shrink(self, deadline: float) -> bool:
        return False


def _is_pooled(connection: _Connection) -> bool:
    """A pooler makes up the process id that it greets with, since no one process will serve the client."""
    served_by = connection.execute("SELECT pg_backend_pid()").fetchone()
    connection.rollback()
    return served_by != (connection.info.backend_pid,)


def _open() -> list[_Connection]:
    return [connection for each in _connections.copy() if (connection := each()) and not connection.closed]


def _drop_sockets() -> None:
    """A child's copy of a socket would keep a session, with its locks, alive after the parent was killed.

    Closing the connection would tell the server to end the session, so only the descriptor is replaced.
    """
    for connection in _open():
        # A server that forked without telling Python may have used the number for something else since.
        with suppress(OSError), open(os.devnull, "rb") as nothing:
            if os.fstat(connection.fileno()).st_ino == connection.socket_inode:
                os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
    _connections.clear()
