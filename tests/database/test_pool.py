"""Many threads share a few connections to PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import make_url

from tests.support.waiting import eventually, retry_database_for
from webhookd import ConfigError, OutboxError

SESSIONS = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'shop'"


@pytest.fixture
def admin(own_postgres):
    with psycopg.connect(own_postgres.url, autocommit=True) as admin:
        admin.execute("CREATE ROLE shop LOGIN; GRANT ALL ON SCHEMA public TO shop")
        yield admin


@pytest.fixture
def url(own_postgres):
    return make_url(own_postgres.url).set(username="shop").render_as_string()


@pytest.mark.parametrize(("allowed", "option", "most"), [(8, "", 5), (8, "?pool_size=1", 1), (2, "", 2)])
def test_forty_threads_take_turns(open_outbox, admin, url, allowed, option, most, monkeypatch):
    retry_database_for(monkeypatch, 0)  # Trying again is not waiting in line.
    outbox, seen = open_outbox(url + option), []
    admin.execute(f"ALTER ROLE shop CONNECTION LIMIT {allowed}")
    outbox.emit("first")

    def emit(number):
        outbox.emit("ping", {"n": number})
        seen.append(admin.execute(SESSIONS).fetchone()[0])

    with ThreadPoolExecutor(40) as threads:
        list(threads.map(emit, range(160)))
    assert len(outbox.deliveries(event="ping", limit=1000)) == 160
    assert max(seen[80:]) <= most  # At first the server also lists those that it is turning away.


def test_a_call_that_gets_no_turn_says_what_to_set(open_outbox, admin, url, monkeypatch):
    outbox = open_outbox(f"{url}?pool_size=1")
    monkeypatch.setattr("webhookd.outbox.database.pool.LONGEST_WAIT", 0.05)
    retry_database_for(monkeypatch, 0)
    with ThreadPoolExecutor(1) as thread:
        with admin.transaction():
            admin.execute("LOCK webhookd_instance")
            blocked = thread.submit(outbox.emit, "first")
            eventually(lambda: admin.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
            with pytest.raises(OutboxError, match="pool_size"):
                outbox.emit("refused")
        blocked.result()
    outbox.emit("second")
    assert [delivery.event for delivery in outbox.deliveries()] == ["second", "first"]


@pytest.mark.parametrize("size", ["0", "-1", "many", "2.5", "1&pool_size=2"])
def test_a_pool_size_that_is_no_count_is_refused(open_outbox, size):
    with pytest.raises(ConfigError, match="pool_size must be a whole number"):
        open_outbox(f"postgresql://127.0.0.1:9/shop?pool_size={size}")
