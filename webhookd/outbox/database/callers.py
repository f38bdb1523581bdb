"""Joining a transaction that belongs to the application.

Only the application's connection is used. If something fails, its transaction is either still good
or cannot be committed: PostgreSQL would answer that commit by rolling back in silence, and SQLite by
keeping half an event.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, NullPool, create_engine, event, exc, text

from webhookd.clock import Clock
from webhookd.errors import OutboxError, UsageError, WebhookdError
from webhookd.outbox.database import identity, migrate
from webhookd.outbox.database.engine import Database

# These of the application's execution options would send our statements to another schema, or into a cursor.
_SET_ASIDE = ("schema_translate_map", "stream_results", "yield_per")
_SWAP_PATH = text("SELECT current_setting('search_path'), set_config('search_path', :path, true)")


def prepare(database: Database, given: Any = None) -> None:
    """Create or upgrade the tables. `given` is what the application gave as its `database`."""
    if not database.migrates:  # The migration that makes the tables may be what imports the application.
        return
    for each in (given, _of_running_migration()) if database.is_sqlite else ():
        caller = _if_connected(each)
        # Our own connection could wait in vain for the lock of a transaction that this thread has open.
        if caller and _in_transaction(caller.connection) and caller.leads_to(database):
            with caller.guarded():
                database.prepare_within(caller.connection)
            return
    database.prepare()
    database.let_go()  # The application may never need a connection of ours, or be about to fork.


def is_connection(given: Any) -> bool:
    """As opposed to an engine or an address."""
    return isinstance(given, Connection) or hasattr(given, "in_atomic_block") or hasattr(given, "get_bind")


def upgrade_at(url: str) -> None:
    with closing(Database(url, "", Clock())) as database:
        database.upgrade()


def upgrade_on(given: Any) -> None:
    """Create or upgrade the tables in the transaction of a connection or session, or else in a new one."""
    if hasattr(given, "in_atomic_block"):
        caller = _Django(given)
        with caller.guarded():
            _upgrade(caller.for_alembic(), given.settings_dict["NAME"])
        return
    holder = given() if callable(given) else given  # A scoped session is a registry of real ones.
    with nullcontext() if holder.in_transaction() else holder.begin():
        connection = holder if isinstance(holder, Connection) else holder.connection()
        with _Caller(connection).guarded():
            _upgrade(connection, connection.engine.url.database)


def _upgrade(connection: Connection, name: object) -> None:
    kind = connection.dialect.name
    if kind not in ("sqlite", "postgresql"):
        raise UsageError(f"{kind} is not supported; use SQLite or PostgreSQL")
    # Python's driver for SQLite begins a transaction only before a write of rows, and not for a new table.
    begin = "BEGIN IMMEDIATE" if kind == "sqlite" else "BEGIN"
    alone = _autocommits(connection)
    if kind == "sqlite" and not alone and not _in_transaction(connection):
        connection.exec_driver_sql(begin)
    with _transaction(connection, lambda: None, begin) if alone else nullcontext():
        migrate.upgrade(connection, f"the database {name}" if name else "the database")


@contextmanager
def joined(given: Any, database: Database, on_commit: Callable[[], None]) -> Iterator[Connection]:
    """The transaction behind a connection or a session. One that autocommits gets one for the block.

    A WebhookdError from the block is taken for a refusal that has written nothing.
    """
    caller = given if isinstance(given, Trusted) else _find(given, database)
    connection = caller.connection
    alone = _autocommits(connection)
    with caller.guarded(), _transaction(connection, on_commit) if alone else nullcontext():
        if database.is_sqlite:
            _lock_sqlite(connection, database)
        with nullcontext() if caller.finds_tables(database) else _searching(connection, database):
            yield connection
    if not alone:
        caller.at_commit(on_commit)


class _Caller:
    """An application's SQLAlchemy connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def leads_to(self, database: Database) -> bool:
        connection = self.connection
        if connection.dialect.name != database.engine.dialect.name:
            return False
        if _key(database) not in connection.info:  # That lasts as long as the driver's connection.
            with self.guarded():
                if database.place:
                    unaided = identity.finds_unaided(connection, database.place)
                else:
                    file = connection.exec_driver_sql("PRAGMA database_list").all()[0][2]
                    unaided = (file and Path(file).resolve() == Path(database.address).resolve()) or None
            if unaided is None:
                return False
            connection.info[_key(database)] = unaided
        return True

    def finds_tables(self, database: Database) -> bool:
        return bool(self.connection.info.get(_key(database)))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        connection = self.connection
        shared, info = not _autocommits(connection), connection.info
        options = connection.get_execution_options()
        if theirs := {name: options[name] for name in _SET_ASIDE if options.get(name)}:
            connection.execution_options(**dict.fromkeys(theirs))
        try:
            yield
        except WebhookdError:
            raise
        except BaseException as error:
            for key in [key for key in info if isinstance(key, tuple) and key[0] == __name__]:
                del info[key]  # What was checked may be what has changed.
            # SQLite is busy only at the first write, which then has changed nothing.
            code = getattr(getattr(error, "orig", None), "sqlite_errorname", "")
            if shared and not code.startswith("SQLITE_BUSY"):
                self.forbid_commit()
            raise
        finally:
            if theirs:
                connection.execution_options(**theirs)

    def at_commit(self, call: Callable[[], None]) -> None:
        _watch(self.connection).at_commit = call

    def forbid_commit(self) -> None:
        if (
            not self.connection.invalidated
        ):  # SQLAlchemy itself refuses to commit on a connection that is lost.
            _watch(self.connection).note_failure(self.connection)


class _Watch:
    """Follows the transactions of one SQLAlchemy connection, which has no way to mark one as broken."""

    def __init__(self, connection: Connection) -> None:
        self.at_commit: Callable[[], None] = lambda: None
        self._failed = self._follows_rollbacks = False
        self._savepoints = 0  # begun since the failure, so that rolling back to them does not undo it
        event.listen(connection, "commit", self._commit)

    def note_failure(self, connection: Connection) -> None:
        if not self._failed:
            self._failed, self._savepoints = True, 0
        if not self._follows_rollbacks:
            self._follows_rollbacks = True
            event.listen(connection, "savepoint", self._savepoint)
            event.listen(connection, "release_savepoint", self._release)
            event.listen(connection, "rollback_savepoint", self._rollback_savepoint)
            event.listen(connection, "rollback", self._rollback)

    def _savepoint(self, *_: object) -> None:
        self._savepoints += 1

    def _release(self, *_: object) -> None:
        self._savepoints = max(self._savepoints - 1, 0)

    def _rollback_savepoint(self, *_: object) -> None:
        self._failed = self._failed and self._savepoints > 0
        self._release()

    def _rollback(self, *_: object) -> None:
        self._failed = False

    def _commit(self, connection: Connection) -> None:
        if self._failed:
            self._failed = False
            connection.connection.rollback()  # After a commit that raised, SQLAlchemy would not.
            raise OutboxError(
                "the transaction was rolled back, because storing an event failed in it; "
                "to go on after such an error, emit inside begin_nested()"
            )
        self.at_commit()


_watches: WeakKeyDictionary[Connection, _Watch] = WeakKeyDictionary()


def _watch(connection: Connection) -> _Watch:
    return _watches.get(connection) or _watches.setdefault(connection, _Watch(connection))


class _Lent:
    """A driver's connection on which SQLAlchemy may run statements, but whose transaction is Django's."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw

    def __getattr__(self, name: str) -> Any:
        return getattr(self.raw, name)

    def _do_nothing(self) -> None:
        pass

    commit = rollback = close = _do_nothing


class _Django(_Caller):
    def __init__(self, given: Any) -> None:
        # `django.db.connection` is a proxy, which looks up the thread's connection at every use.
        django = self._django = given.ensure_connection.__self__
        django.validate_thread_sharing()
        django.validate_no_broken_transaction()
        django.close_if_health_check_failed()
        django.ensure_connection()
        kept: Any = getattr(django, "_webhookd_lent", (None, None))
        raw, connection = kept
        if raw is not django.connection or connection.invalidated:
            driver = "pysqlite" if django.vendor == "sqlite" else django.Database.__name__
            lent: Any = _Lent(django.connection)
            connection = Connection(_speaking(f"{django.vendor}+{driver}"), NullPool(lambda: lent).connect())
            django._webhookd_lent = django.connection, connection
        super().__init__(connection)

    def for_alembic(self) -> Connection:
        """Reading a table's definition takes a dialect that has asked the server for its version."""
        url = self.connection.engine.url
        options = {} if self._django.vendor == "sqlite" else {"use_native_hstore": False}
        engine, lent = create_engine(url, poolclass=NullPool, **options), self.connection.connection
        connection = Connection(engine, NullPool(lambda: lent.dbapi_connection).connect())  # type: ignore[arg-type]
        engine.dialect.initialize(connection)
        return connection

    @contextmanager
    def guarded(self) -> Iterator[None]:
        with self._django.wrap_database_errors:
            try:
                with super().guarded():
                    yield
            except exc.DBAPIError as error:
                raise error.orig or error from None

    def at_commit(self, call: Callable[[], None]) -> None:
        if self._django.in_atomic_block:
            self._django.on_commit(call)

    def forbid_commit(self) -> None:
        if not self._django.get_autocommit():
            self._django.needs_rollback = True  # as when a model's `save` fails


class Trusted(_Django):
    """Django's connection where it is the outbox's only one, so that there is none to compare it with."""

    def finds_tables(self, database: Database) -> bool:
        return True


@cache
def _speaking(driver: str) -> Engine:
    """An engine that never connects. It only says how statements are written for this driver."""
    return create_engine(f"{driver}://", poolclass=NullPool, hide_parameters=True)


def _key(database: Database) -> tuple[object, ...]:
    return __name__, database.place or database.address


def _find(given: Any, database: Database) -> _Caller:
    if not database.is_sqlite and not database.place:
        database.prepare()
    others = []
    for caller in _callers(given, database):
        if caller.leads_to(database):
            return caller
        others.append(caller)
    # The tables may have been made anew since they were last seen, as by a restore.
    if others and database.place and database.locate_again():
        return _find(given, database)
    raise UsageError(f"`connection` must be to the outbox's own database, {database.address}")


def _callers(given: Any, database: Database) -> Iterator[_Caller]:
    """A session may be bound to several databases. It has a transaction with each."""
    kind = database.engine.dialect.name
    if isinstance(given, Connection):
        if not given.in_transaction():
            given.begin()
        yield _Caller(given)
    elif hasattr(given, "in_atomic_block"):
        if given.vendor == kind:
            yield _Django(given)
    elif hasattr(given, "get_bind"):
        session = given() if callable(given) else given  # A scoped session is a registry of real ones.
        # Before SQLAlchemy 2.1, `binds` had a private name.
        binds = vars(session).get("binds") or vars(session).get("_Session__binds") or {}
        # With no bind of its own, a session's class may choose one, as Flask-SQLAlchemy's does.
        default = [session.get_bind()] if session.bind or not binds else []
        alike = [bind for bind in dict.fromkeys([*default, *binds.values()]) if bind.dialect.name == kind]
        # The likeliest goes first, since looking at one connects to it.
        for bind in sorted(alike, key=lambda bind: bind.engine.url.database != database.url.database):
            yield _Caller(session.connection(bind_arguments={"bind": bind}))
    else:
        raise TypeError(
            "`connection` must be a SQLAlchemy Connection or Session, or Django's connection, "
            f"not {type(given).__module__}.{type(given).__name__}"
        )


def _of_running_migration() -> Any:
    """The connection of the Alembic revision that this code runs in, if it runs in one."""
    try:
        return sys.modules["alembic.op"].get_bind()
    except (KeyError, NameError, AttributeError):  # Alembic is not loaded, has not run yet, or has finished.
        return None


def _if_connected(given: Any) -> _Caller | None:
    if getattr(given, "in_atomic_block", False):
        return _Django(given)
    if hasattr(given, "get_bind") and not hasattr(given, "run_sync"):
        session = given() if callable(given) else given
        given = session.connection() if session.in_transaction() else None
    return _Caller(given) if isinstance(given, Connection) and given.in_transaction() else None


def _in_transaction(connection: Connection) -> bool:
    """As the driver sees it, which also knows of a BEGIN that the application sent itself."""
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        return bool(driver.in_transaction)
    if connection.dialect.driver == "asyncpg":
        return bool(driver.is_in_transaction())
    return bool(driver.info.transaction_status)


def _autocommits(connection: Connection) -> bool:
    raw = connection.connection.dbapi_connection
    unmanaged = connection.dialect.name == "sqlite" and getattr(raw, "isolation_level", "") is None
    return (unmanaged or getattr(raw, "autocommit", None) is True) and not _in_transaction(connection)


@contextmanager
def _transaction(
    connection: Connection, on_commit: Callable[[], None], begin: str = "BEGIN"
) -> Iterator[None]:
    try:
        connection.exec_driver_sql(begin)
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        with suppress(exc.SQLAlchemyError):
            connection.exec_driver_sql("ROLLBACK")
        raise
    on_commit()


def _lock_sqlite(connection: Connection, database: Database) -> None:
    """Begin with a write that changes nothing, since after a read SQLite could not wait for its lock."""
    try:
        connection.exec_driver_sql("DELETE FROM webhookd_instance WHERE 0")
    except exc.OperationalError as error:
        if database.openings or "no such table" not in str(error.orig):
            raise
    if not database.openings:  # The tables were made in a transaction that may have been rolled back since.
        database.prepare_within(connection)


@contextmanager
def _searching(connection: Connection, database: Database) -> Iterator[None]:
    """Look for tables in the outbox's schema. After a database error, the rollback puts the path back."""
    assert database.place
    theirs = connection.scalar(_SWAP_PATH, {"path": database.place.schema})
    try:
        yield
    except WebhookdError:
        connection.execute(_SWAP_PATH, {"path": theirs})
        raise
    connection.execute(_SWAP_PATH, {"path": theirs})
