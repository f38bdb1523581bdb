"""Schema versions. Alembic is slow to import, so it is loaded only when there is work for it."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect, select

from webhookd.errors import ConfigError, OutboxError
from webhookd.outbox import schema
from webhookd.outbox.database import forks
from webhookd.outbox.database.dialect import Lock, wait_for_lock

VERSION_TABLE = "webhookd_version"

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
    found = revision(connection)
    if found is not None and found not in REVISIONS:
        raise OutboxError(
            f"{address} was written by a newer webhookd (schema {found}; this one knows up to "
            f"{REVISIONS[-1]}); upgrade webhookd"
        )
    return found == REVISIONS[-1]


def owner(connection: Connection) -> str | None:
    if not inspect(connection).has_table(schema.instance.name):
        return None
    name: str | None = connection.scalar(select(schema.instance.c.name))
    return name


def owned_by(connection: Connection, instance: str, address: str) -> bool:
    """False if the outbox has no owner yet. Raises if it has another."""
    owner = connection.scalar(select(schema.instance.c.name))
    if owner not in (None, instance):
        raise ConfigError(
            f'{address} belongs to instance "{owner}", and this config is "{instance}"; '
            f"give each its own database, or set `instance: {owner}` if they are the same"
        )
    return owner is not None


def upgrade(connection: Connection, instance: str, address: str) -> bool:
    """Migrate inside the caller's transaction, so that a process which starts alongside waits for it.

    True if there was no outbox before.
    """
    wait_for_lock(connection, Lock.MIGRATING)
    _check_tables(connection, address)
    created = revision(connection) is None
    if not is_current(connection, address):
        _run_alembic(connection)
    if not owned_by(connection, instance, address):
        row = {"id": 1, "name": instance, "awake": 0, "beat_at": 0, "flushed_at": 0}
        connection.execute(schema.instance.insert(), row)
    return created


def _check_tables(connection: Connection, address: str) -> None:
    """An outbox that lost all of its tables starts again. One that lost some is left for a person to see."""
    ours, found = schema.metadata.tables.keys(), revision(connection)
    missing = ours - set(inspect(connection).get_table_names())
    if missing == ours and found in (None, *REVISIONS):
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {VERSION_TABLE}")
    elif found is None or (missing and found == REVISIONS[-1]):
        raise OutboxError(
            f"{address} lacks the tables {', '.join(sorted(missing)) or VERSION_TABLE}; restore a backup, "
            "or drop the other webhookd_ tables to start an empty outbox"
        )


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
