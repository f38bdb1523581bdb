"""The outbox as the application reaches it: over Django's own connection, and so inside its transaction."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self, TypeVar

from django.db import connections

from webhookd.api import migrate as migrate_on
from webhookd.clock import Clock
from webhookd.django import settings
from webhookd.errors import NewerSchemaError, SchemaError, WebhookdError
from webhookd.instance import Instance
from webhookd.intake.limits import Limits
from webhookd.outbox import Connection, Database
from webhookd.outbox.database import callers, migrate

T = TypeVar("T")


def make_tables(connection: Any) -> None:
    if settings.migrates_on(connection.alias):
        migrate_on(connection)


class DjangoInstance(Instance):
    """It opens no connection of its own, and makes no folder."""

    database: "DjangoDatabase"

    def __init__(self) -> None:
        super().__init__(settings.config(), Clock())
        self.database = DjangoDatabase(self, settings.alias())
        self.limits = Limits(self.database, self.clock)
        self.transport = settings.given().get("transport")

    def _make_state_dir(self) -> None:
        pass


class DjangoDatabase(Database):
    def __init__(self, instance: Instance, alias: str) -> None:
        super().__init__(
            instance.config.settings.database,
            instance.config.settings.instance,
            instance.clock,
            migrates=False,
        )
        self.alias = alias
        self.openings = 1  # Whoever finds none makes the tables.
        self._checked: set[object] = set()  # names of databases, since the test runner changes the name
        self._bound: Any = None
        self._turn = threading.RLock()

    def for_this_thread(self) -> Self:
        """A copy that keeps to this thread's connection, also in threads that this one waits for."""
        bound = copy.copy(self)
        bound._bound, bound._turn = connections[self.alias], threading.RLock()
        return bound

    def read(self, work: Callable[[Connection], T]) -> T:
        with self._django() as django:
            caller = callers.Trusted(django)
            with caller.guarded(), nullcontext() if self.is_sqlite else _planned(django, caller.connection):
                return work(caller.connection)

    def write(self, work: Callable[[Connection], T], *, brief: bool = True) -> T:
        with self._django() as django:
            savepoint = django.savepoint()  # Outside a transaction there is none, and `joined` begins one.
            try:
                with self.joined(lambda: None) as connection:
                    if savepoint is None and not self.is_sqlite:
                        _plan_with_indexes(connection)
                    result = work(connection)
            except WebhookdError:
                django.savepoint_rollback(savepoint)
                raise
            django.savepoint_commit(savepoint)
            return result

    @contextmanager
    def joined(self, on_commit: Callable[[], None]) -> Iterator[Connection]:
        with self._django() as django, callers.joined(callers.Trusted(django), self, on_commit) as connection:
            yield connection

    def prepare(self) -> None:
        self.read(lambda connection: None)

    def shrink(self) -> bool:
        return False

    @contextmanager
    def _django(self) -> Iterator[Any]:
        django = self._bound or connections[self.alias]
        with self._turn if self._bound else nullcontext():
            django.inc_thread_sharing()
            try:
                django.cursor().close()  # Here Django refuses async code, and tests that have no database.
                self._check_tables(django)
                yield django
            finally:
                django.dec_thread_sharing()

    def _check_tables(self, django: Any) -> None:
        if (name := django.settings_dict["NAME"]) in self._checked:
            return
        address, caller = f'DATABASES["{self.alias}"]', callers.Trusted(django)
        try:
            with caller.guarded():
                migrate.require_current(caller.for_alembic(), address)
                migrate.owned_by(caller.connection, self._instance, address)
        except NewerSchemaError:
            raise
        except SchemaError:
            option = "" if self.alias == "default" else f" --database {self.alias}"
            raise SchemaError(
                f"webhookd's tables in {address} are missing or out of date; run `manage.py migrate{option}`"
            ) from None
        self._checked.add(name)


@contextmanager
def _planned(django: Any, connection: Connection) -> Iterator[None]:
    """Read with our planner's settings. Rolling back keeps them from the application's own queries."""
    alone = django.get_autocommit() and not django.connection.info.transaction_status
    connection.exec_driver_sql("BEGIN" if alone else "SAVEPOINT webhookd_read")
    try:
        _plan_with_indexes(connection)
        yield
    finally:
        undo = ["ROLLBACK"] if alone else ["ROLLBACK TO webhookd_read", "RELEASE webhookd_read"]
        for statement in () if connection.invalidated else undo:
            connection.exec_driver_sql(statement)


def _plan_with_indexes(connection: Connection) -> None:
    from webhookd.outbox.database.postgres import PLANNER

    connection.exec_driver_sql(f"SELECT {PLANNER}")
