"""What SQLite and PostgreSQL spell differently: a set of rows in one statement, and locks for jobs."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum, unique
from functools import cache
from typing import Any, TypeAlias

import msgspec
from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    CompoundSelect,
    Connection,
    Dialect,
    LargeBinary,
    Select,
    Table,
    Text,
    TypeDecorator,
    bindparam,
    exc,
    func,
    select,
    text,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType

Rows = Sequence[tuple[Any, ...]]
Query: TypeAlias = "Select[*tuple[Any, ...]] | CompoundSelect[*tuple[Any, ...]]"

_CHUNK = 256  # rows in one SQLite statement, well inside its limit of 32,766 parameters

decode_rows = msgspec.json.Decoder(list[Any]).decode


def is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


class _List(TypeDecorator[Collection[Any]]):
    """A list as one parameter: JSON on SQLite, an array on PostgreSQL."""

    impl = NullType  # so that no cast is added to the one that `_among` writes
    cache_ok = True

    def process_bind_param(self, value: Collection[Any] | None, dialect: Dialect) -> Any:
        items = list(value or ())
        return msgspec.json.encode(items).decode() if dialect.name == "sqlite" else _array(items, dialect)


def _array(values: Sequence[Any], dialect: Dialect) -> str | list[Any]:
    """A PostgreSQL array. psycopg writes one item by item in Python, which costs more than the query.

    JSON with no escape in it differs from an array's text only in its brackets.
    """
    if dialect.driver == "asyncpg":  # an application's connection; it takes nothing but lists
        return list(values)
    text = msgspec.json.encode(values).decode()
    return list(values) if "\\" in text else "{" + text[1:-1] + "}"


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True
    _is_implicitly_boolean = True  # or SQLite's compiler appends `= 1`, which hides it from the planner


@compiles(_Among)
def _among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, items = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"({column} IN (SELECT value FROM json_each({items})))"
    kind = "TEXT" if isinstance(element.clauses.clauses[0].type, Text) else "BIGINT"
    return f"({column} = ANY(CAST({items} AS {kind}[])))"


def among(column: Column[Any], parameter: str) -> ColumnElement[bool]:
    """`column IN :parameter`, with the same SQL for a list of any length."""
    return _Among(column, bindparam(parameter, type_=_List()))


def read_plain(connection: Connection, query: Query, parameters: dict[str, Any]) -> Sequence[Any]:
    """Rows of numbers and text, in no set order. On SQLite a fraction keeps 15 digits.

    They come as one value there, as the driver would hand the GIL to the busy event loop after each row.
    """
    if not is_sqlite(connection):
        return connection.execute(query, parameters).all()
    return decode_rows(connection.execute(_as_json(query), parameters).scalar_one())


def read_large(connection: Connection, query: Query, parameters: dict[str, Any]) -> Sequence[Any]:
    """Rows that hold payloads. As text, PostgreSQL would send two digits for each byte."""
    if is_sqlite(connection):
        return connection.execute(query, parameters).all()
    driver: Any = connection.connection.driver_connection
    with driver.binary_results():
        return connection.execute(query, parameters).all()


@contextmanager
def without_waiting(connection: Connection) -> Iterator[None]:
    """Statements in the block return nothing, so PostgreSQL is sent the next while it works on the last."""
    driver: Any = connection.connection.driver_connection
    if not hasattr(driver, "binary_results"):  # It is SQLite's, or an application's with a driver of its own.
        yield
        return
    try:
        with driver.pipeline():
            yield
    except connection.dialect.loaded_dbapi.Error as error:  # It came out as the block ended, past SQLAlchemy.
        connection.invalidate()
        raise exc.DBAPIError.instance(None, None, error, connection.dialect.loaded_dbapi.Error) from None


def insert_rows(
    connection: Connection, table: Table, columns: str, rows: Rows, *, then: str = ""
) -> list[tuple[Any, ...]]:
    """Insert rows of the space-separated `columns`. `then` may add ON CONFLICT and RETURNING."""
    names = columns.split()
    sql = f"INSERT INTO {table.name} ({', '.join(names)}) SELECT * FROM {{rows}} WHERE true {then}"
    return list(_run(connection, sql, table, columns, rows))


def update_rows(connection: Connection, table: Table, columns: str, rows: Rows) -> None:
    """Give each row its own values. The first column is the key."""
    key, *names = columns.split()
    changes = ", ".join(f"{name} = v.column{place}" for place, name in enumerate(names, 2))
    sql = f"UPDATE {table.name} SET {changes} FROM {{rows}} WHERE {table.name}.{key} = v.column1"
    list(_run(connection, sql, table, columns, rows))


def next_seqs(connection: Connection, table: Table, count: int) -> Sequence[int]:
    """Numbers for new rows. On SQLite the transaction must have written already, and so hold the lock."""
    if is_sqlite(connection):
        last = last_seq(connection, table)
        return range(last + 1, last + 1 + count)
    sql = f"SELECT nextval('{table.name}_seq_seq') FROM generate_series(1, {count:d})"
    return connection.exec_driver_sql(sql).scalars().all()


def last_seq(connection: Connection, table: Table) -> int:
    if is_sqlite(connection):
        sql = f"SELECT seq FROM sqlite_sequence WHERE name = '{table.name}'"
    else:
        sql = f"SELECT last_value FROM {table.name}_seq_seq WHERE is_called"
    return connection.exec_driver_sql(sql).scalar() or 0


def _run(connection: Connection, sql: str, table: Table, columns: str, rows: Rows) -> Iterator[Any]:
    if not is_sqlite(connection):
        if rows:
            binary = [isinstance(table.c[name].type, LargeBinary) for name in columns.split()]
            arrays = {
                f"c{place}": list(values)
                if binary[place] and values.count(None) < len(rows)
                else _array(values, connection.dialect)
                for place, values in enumerate(zip(*rows, strict=True))
            }
            result = connection.execute(_over_arrays(sql, table, columns, connection.dialect), arrays)
            yield from result.all() if result.returns_rows else ()
        return
    # executemany would hand the GIL to the busy event loop after every row. Powers of two keep the
    # number of distinct statements small enough for the driver to cache them.
    start = 0
    while start < len(rows):
        count = min(_CHUNK, 1 << (len(rows) - start).bit_length() - 1)
        values = tuple([value for row in rows[start : start + count] for value in row])
        result = connection.exec_driver_sql(_over_values(sql, len(rows[0]), count), values)
        yield from result.all() if result.returns_rows else ()
        start += count


@cache
def _as_json(query: Query) -> Select[Any]:
    return select(func.json_group_array(func.json_array(*query.subquery().c)))


@cache
def _over_values(sql: str, width: int, count: int) -> str:
    row = f"({','.join('?' * width)})"
    return sql.format(rows=f"(VALUES {','.join([row] * count)}) AS v")


@cache
def _over_arrays(sql: str, table: Table, columns: str, dialect: Dialect) -> Any:
    kinds = [table.c[name].type.compile(dialect) for name in columns.split()]
    arrays = ", ".join(f"CAST(:c{place} AS {kind}[])" for place, kind in enumerate(kinds))
    names = ", ".join(f"column{place + 1}" for place in range(len(kinds)))
    return text(sql.format(rows=f"unnest({arrays}) AS v({names})"))


_TENANTS = 0x7768_6B64  # "whkd", which keeps our keys apart from an application's


@unique
class Lock(IntEnum):
    """Processes of two releases may share an outbox, so a key never changes."""

    MIGRATING = 0x7768_6B64_0001
    USAGE = 0x7768_6B64_0002
    HISTORY = 0x7768_6B64_0003
    RULES = 0x7768_6B64_0004


def try_lock(connection: Connection, lock: Lock) -> bool:
    if is_sqlite(connection):
        return True
    return bool(connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({lock:d})").scalar())


def wait_for_lock(connection: Connection, lock: Lock) -> None:
    if not is_sqlite(connection):
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({lock:d})")


def wait_for_tenant(connection: Connection, tenant: str) -> None:
    if not is_sqlite(connection):
        connection.execute(select(func.pg_advisory_xact_lock(_TENANTS, func.hashtext(tenant))))
