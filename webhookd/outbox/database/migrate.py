"""Schema versions: who may use an outbox, and changing its tables while others use them.

Alembic is slow to import, so it is loaded only when there is work for it.
"""

import logging
import threading
import time
from pathlib import Path

from sqlalchemy import Connection, exc, inspect, select, text

from webhookd.errors import ConfigError, NewerSchemaError, OutboxError, SchemaError
from webhookd.outbox import schema
from webhookd.outbox.database import forks
from webhookd.outbox.database.dialect import Lock, is_sqlite, wait_for_lock

log = logging.getLogger("webhookd")

VERSION_TABLE = "webhookd_version"
# A release that knows this revision works on the tables as this release leaves them. The previous one must.
OLDEST_SCHEMA = "0007"
PATIENCE = 300.0  # seconds for which a migration keeps trying for its locks

_UNOWNED = ""  # the instance's name until the outbox is first used
# While a migration waits for a lock, the application's writes queue behind it. So the wait is short, and it
# ends before PostgreSQL would look for a deadlock (after 1 s) and perhaps fail one of those writes.
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 0.6
_LOCK_REFUSED = ("55P03", "40P01")  # PostgreSQL's codes for a lock's timeout and a deadlock
_WARN_AFTER = 5.0
# A migration's statements may grow with the log, and then read whole tables.
_WHILE_MIGRATING = {
    "statement_timeout": "0",
    "lock_timeout": "0",
    "enable_seqscan": "on",
    "enable_hashjoin": "on",
    "enable_mergejoin": "on",
}
_HOLDERS = text(
    """SELECT DISTINCT pid, pg_backend_pid() = ANY(pg_blocking_pids(pid)) FROM pg_locks
    WHERE granted AND pid != pg_backend_pid() AND relation = to_regclass('webhookd_instance')
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
)

_alembic = threading.Lock()  # Alembic keeps the running migration in module globals.


def scripts() -> Path:
    package = Path(__file__).parents[2]
    in_wheel = package / "_migrations"
    return in_wheel if in_wheel.is_dir() else package.parent / "migrations"


REVISIONS = tuple(sorted(file.name[:4] for file in (scripts() / "versions").glob("[0-9]*.py")))


def revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def is_current(connection: Connection, address: str) -> bool:
    """Whether this release can use the tables as they are. Raises if they are too new for it."""
    found = revision(connection)
    if found is None or found in REVISIONS:
        return found == REVISIONS[-1]
    has_record = inspect(connection).has_table(schema.instance.name)
    oldest = connection.scalar(select(schema.instance.c.oldest_schema)) if has_record else None
    check_oldest(oldest or found, address)
    return True


def check_oldest(oldest: str | None, address: str = "the outbox") -> None:
    if oldest is not None and oldest not in REVISIONS:
        raise NewerSchemaError(
            f"{address} was upgraded by a newer webhookd, and needs one that knows schema {oldest} "
            f"(this one knows up to {REVISIONS[-1]}); upgrade webhookd"
        )


def require_current(connection: Connection, address: str) -> None:
    """For a process that is not to change tables."""
    if is_current(connection, address):
        missing = schema.metadata.tables.keys() - _our_tables(connection)
        if not missing:
            return
        state = f"lacks the tables {', '.join(sorted(missing))}"
    elif found := revision(connection):
        state = f"has webhookd's tables at schema {found}, this release needs {REVISIONS[-1]}"
    else:
        state = "has none of webhookd's tables"
    raise SchemaError(
        f"{address} {state}, and `migrate` is off; run your application's migrations (`manage.py migrate` "
        "in Django, or else one that calls webhookd.migrate(connection)), or `webhookd db upgrade`"
    )


def owner(connection: Connection) -> str | None:
    if not inspect(connection).has_table(schema.instance.name):
        return None
    return connection.scalar(select(schema.instance.c.name)) or None


def owned_by(connection: Connection, instance: str, address: str) -> bool:
    """False if the outbox has no owner yet. Raises if it has another."""
    owner = connection.scalar(select(schema.instance.c.name)) or None
    if owner not in (None, instance):
        raise ConfigError(
            f'{address} belongs to instance "{owner}", and this config is "{instance}"; '
            f"give each its own database, or set `instance: {owner}` if they are the same"
        )
    return owner is not None


def claim(connection: Connection, instance: str, address: str) -> bool:
    """Make an outbox that has no owner this instance's. True if it had none, and so is new."""
    wait_for_lock(connection, Lock.MIGRATING)
    if owned_by(connection, instance, address):
        return False
    _add_instance(connection)
    connection.execute(schema.instance.update().values(name=instance))
    return True


def upgrade(connection: Connection, address: str) -> None:
    """Migrate inside the caller's transaction, so that a process which starts alongside waits for it."""
    wait_for_lock(connection, Lock.MIGRATING)
    _check_tables(connection, address)
    if is_current(connection, address):
        return
    if is_sqlite(connection):
        _run_alembic(connection)
    else:
        _upgrade_between_writes(connection, address)
    _add_instance(connection)
    connection.execute(schema.instance.update().values(oldest_schema=OLDEST_SCHEMA))


def _add_instance(connection: Connection) -> None:
    if connection.scalar(select(schema.instance.c.id)) is None:
        row = {"id": 1, "name": _UNOWNED, "awake": 0, "beat_at": 0, "flushed_at": 0}
        connection.execute(schema.instance.insert(), row | {"oldest_schema": OLDEST_SCHEMA})


def _our_tables(connection: Connection) -> set[str]:
    return set(inspect(connection).get_table_names()) & schema.metadata.tables.keys()


def _check_tables(connection: Connection, address: str) -> None:
    """An outbox that lost all of its tables starts again. One that lost some is left for a person to see."""
    ours, found = schema.metadata.tables.keys(), revision(connection)
    missing = ours - _our_tables(connection)
    if missing == ours and found in (None, *REVISIONS):
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {VERSION_TABLE}")
    elif found is None or (missing and found == REVISIONS[-1]):
        raise OutboxError(
            f"{address} lacks the tables {', '.join(sorted(missing)) or VERSION_TABLE}; restore a backup, "
            "or drop the other webhookd_ tables to start an empty outbox"
        )


def _upgrade_between_writes(connection: Connection, address: str) -> None:
    """Each try has a savepoint, since going back to one gives up the locks that were taken after it."""
    asked = ", ".join(f"current_setting('{name}')" for name in _WHILE_MIGRATING)
    theirs = dict(zip(_WHILE_MIGRATING, connection.exec_driver_sql(f"SELECT {asked}").one(), strict=True))
    began, wait, warned = time.monotonic(), _FIRST_WAIT, False
    while True:
        try:
            with connection.begin_nested():
                _set(connection, **_WHILE_MIGRATING)
                _lock_tables(connection, wait)
                _run_alembic(connection)
                _set(connection, **theirs)
            return
        except exc.DBAPIError as error:
            if _code_of(error) not in _LOCK_REFUSED:
                raise
        holders, waited = connection.execute(_HOLDERS).all(), time.monotonic() - began
        if any(waits_for_us for _, waits_for_us in holders):
            raise OutboxError(
                f"cannot upgrade {address}: a transaction that uses the outbox is waiting for a lock that "
                "this one took earlier; call webhookd.migrate first in its transaction, or in one of its own"
            )
        pids = ", ".join(str(pid) for pid, _ in holders)
        cause = "another transaction is using its tables" + (pids and f" (PostgreSQL's process {pids})")
        if waited > PATIENCE:
            raise OutboxError(f"cannot upgrade {address}: after {PATIENCE:g} s {cause}; nothing was changed")
        if waited > _WARN_AFTER and not warned:
            warned = True
            log.warning("waiting to upgrade %s: %s", address, cause)
        time.sleep(4 * wait)
        wait = min(1.5 * wait, _LONGEST_WAIT)


def _lock_tables(connection: Connection, wait: float) -> None:
    """Keep writers out. A migration's own locks then come at once, and it waits only briefly for them."""
    if not (tables := ", ".join(sorted(_our_tables(connection)))):
        return
    # This lock stops no read or write. Autovacuum gives way to it, but only to a wait of over a second.
    _set(connection, lock_timeout="3s")
    connection.exec_driver_sql(f"LOCK {tables} IN SHARE UPDATE EXCLUSIVE MODE")
    # A transaction that writes begins by reading the time from this table, so the others are then idle.
    _set(connection, lock_timeout=f"{wait * 1000:.0f}ms")
    connection.exec_driver_sql(f"LOCK {schema.instance.name}")
    # No more are locked here: a transaction that is now waiting may hold one that the migration never needs.
    _set(connection, lock_timeout=f"{_FIRST_WAIT * 1000:.0f}ms")


def _set(connection: Connection, **settings: str) -> None:
    """Until the end of the transaction."""
    calls = ", ".join(f"set_config('{name}', :{name}, true)" for name in settings)
    connection.execute(text(f"SELECT {calls}"), settings)


def _code_of(error: exc.DBAPIError) -> str | None:
    return getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)  # psycopg2's name


def _run_alembic(connection: Connection) -> None:
    from alembic import command, context, op
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts()).replace("%", "%%"))
    with forks.held_off(), _alembic:
        # This may be running inside a revision of the application's, which needs those globals back.
        theirs = {module: {"_proxy": None} | vars(module) for module in (context, op)}
        try:
            command.upgrade(config, "head")
        finally:
            for module, names in theirs.items():
                vars(module).update(names)
