"""Telling PostgreSQL outboxes apart, and one's history from another's. Names and poolers disguise both."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, exc

_TABLE = """SELECT current_database(), oid::bigint, relnamespace::regnamespace::text,
    current_setting('search_path') FROM pg_class WHERE oid = 'webhookd_instance'::regclass"""
_CLUSTER = "(SELECT system_identifier FROM pg_control_system())"
_ANYONE_MAY_ASK = "has_function_privilege('public', 'pg_control_system()', 'EXECUTE')"
# The name of a file of the write-ahead log begins with its timeline.
_TIMELINE = """SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)
    WHERE current_setting('transaction_read_only') = 'off'"""


class Place(NamedTuple):
    """Where an outbox's tables are. It is the same on a primary and on its standbys."""

    cluster: int | None  # None on a server that does not tell every role
    database: str
    table: int
    schema: str  # quoted as a search path needs it
    search_path: str  # that of webhookd's own connections


def locate(own: Connection) -> Place:
    cluster = _ask(own, f"SELECT {_CLUSTER} WHERE {_ANYONE_MAY_ASK}")
    return Place(cluster, *own.exec_driver_sql(_TABLE).one())


def finds_unaided(connection: Connection, place: Place) -> bool | None:
    """Whether its search path can be relied on to lead to the tables. None if it is another database's."""
    found = connection.exec_driver_sql(
        f"""SELECT {"NULL" if place.cluster is None else _CLUSTER}, current_database(),
        pg_table_is_visible(oid), current_setting('search_path')
        FROM pg_class WHERE oid = {place.table:d} AND relname = 'webhookd_instance'"""
    ).first()
    if found is None or (found[0], found[1]) != (place.cluster, place.database):
        return None
    # An application that has a path of its own may change it at any time, as for each of its customers.
    return bool(found[2] and found[3] == place.search_path)


def timeline(own: Connection, place: Place) -> str | None:
    """PostgreSQL begins a new one when a standby is promoted. None on a standby, or if it does not tell."""
    number = place.cluster and _ask(own, _TIMELINE)
    return f"{place.cluster}/{number}" if number else None


def has_failed_over(earlier: str | None, now: str) -> bool:
    """A timeline of another cluster means only that the outbox was copied from there."""
    return earlier is not None and earlier != now and earlier.split("/")[0] == now.split("/")[0]


def _ask(own: Connection, query: str) -> Any:
    """Hosted servers withhold some of PostgreSQL's functions."""
    try:
        with own.begin_nested():
            return own.exec_driver_sql(query).scalar()
    except exc.DBAPIError as error:
        if error.connection_invalidated:
            raise
        return None
