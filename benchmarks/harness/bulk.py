"""Making an outbox huge in seconds, by having the database copy its rows."""

import time

from sqlalchemy import Connection, Table, select

from webhookd.instance import Instance
from webhookd.outbox import capacity, endpoints, schema
from webhookd.outbox.database.dialect import is_sqlite, last_seq

_COPIES = (
    "WITH RECURSIVE copies(copy) AS (SELECT 1 UNION ALL SELECT copy + 1 FROM copies WHERE copy < {count})"
)


def multiply(instance: Instance, times: int) -> None:
    """Hold `times` as many events, deliveries and attempts. Each copy is in its original's state.

    A worker must have seen every arrival, or the endpoints' backlogs would be counted short.
    """
    if times > 1:
        instance.database.write(lambda connection: _copy_all(connection, times - 1), brief=False)
    if not instance.database.is_sqlite:
        # Rows that came over days would have been vacuumed by now, and not in the middle of a measurement.
        with instance.database.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")


def _copy_all(connection: Connection, count: int) -> None:
    events, deliveries = last_seq(connection, schema.events), last_seq(connection, schema.deliveries)
    new_id = "lower(hex(randomblob(16)))" if is_sqlite(connection) else "md5(random()::text)"
    event, delivery = f"+ copy * {events}", f"+ copy * {deliveries}"
    if not is_sqlite(connection):
        connection.exec_driver_sql("RESET ALL")  # the outbox's planner settings suit small queries

    _copy(connection, schema.events, count, seq=f"seq {event}")
    _copy(
        connection, schema.deliveries, count, seq=f"seq {delivery}", event_seq=f"event_seq {event}", id=new_id
    )
    for table in (schema.queue, schema.unsent):
        _copy(connection, table, count, seq=f"seq {delivery}")
    _copy(connection, schema.attempts, count, delivery_seq=f"delivery_seq {delivery}")
    capacity.charge(connection, capacity.used(connection) * count)
    states = endpoints.lock_known(connection, connection.scalars(select(schema.endpoints.c.name)).all())
    for state in states.values():
        state.backlog *= count + 1
    endpoints.save(connection, states.values(), time.time())
    if not is_sqlite(connection):
        for table, last in ((schema.events, events), (schema.deliveries, deliveries)):
            connection.exec_driver_sql(f"SELECT setval('{table.name}_seq_seq', {last * (count + 1)})")


def _copy(connection: Connection, table: Table, count: int, **changed: str) -> None:
    names = [column.name for column in table.c]
    values = ", ".join(changed.get(name, name) for name in names)
    # Made once and joined second, so that the new rows come in order, as real ones do.
    originals = f"originals AS MATERIALIZED (SELECT * FROM {table.name})"
    connection.exec_driver_sql(
        f"{_COPIES.format(count=count)}, {originals} INSERT INTO {table.name} ({', '.join(names)})"
        f" SELECT {values} FROM copies CROSS JOIN originals"
    )
