"""The servers that other tests rely on do what those tests take them to do."""

import psycopg
import pytest


def test_a_failover_loses_what_the_standby_lacked_and_the_old_primary_returns_read_only(cluster):
    first = cluster.primary
    with psycopg.connect(cluster.url, autocommit=True) as connection:
        connection.execute("CREATE TABLE notes AS SELECT 'kept' AS note")
        cluster.lag()
        connection.execute("INSERT INTO notes VALUES ('lost')")
        cluster.fail_over()
    with psycopg.connect(cluster.url) as connection:
        connection.execute("INSERT INTO notes VALUES ('later')")
    cluster.rejoin()
    cluster.make_synchronous()
    with psycopg.connect(cluster.url) as connection:
        assert connection.info.port == first.port
        assert connection.execute("SELECT note FROM notes ORDER BY 1").fetchall() == [("kept",), ("later",)]
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            connection.execute("DELETE FROM notes")


def test_clients_of_pgbouncer_share_its_two_connections(pgbouncer_url):
    sessions = set()
    for _ in range(5):
        with psycopg.connect(pgbouncer_url) as connection:
            sessions.add(connection.execute("SELECT pg_backend_pid()").fetchone())
    assert len(sessions) <= 2
