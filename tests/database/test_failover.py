"""PostgreSQL's primary changes under a running application."""

import psycopg
import pytest

from tests.support.servers import pgbouncer
from tests.support.waiting import eventually
from webhookd import Outbox

WARNING = "events may be missing"


def findings(project):
    return project.run("status", exits=None).stdout


@pytest.fixture
def configure(project, receiver):
    return lambda url: project.configure({"name": "ci", "url": receiver.url, "events": "*"}, database=url)


def test_the_primary_is_found_behind_a_standby(cluster, configure, project, receiver):
    with Outbox.from_config(configure(cluster.url)) as outbox:
        outbox.emit("before")
        cluster.catch_up()
        cluster.fail_over()
        cluster.rejoin()
        outbox.emit("after")
    project.run("flush")
    assert sorted(request.json["hook_event_name"] for request in receiver.requests) == ["after", "before"]


def test_the_primary_is_found_among_the_hosts_of_the_environment(cluster, open_outbox, monkeypatch):
    monkeypatch.setenv("PGHOST", "127.0.0.1,127.0.0.1")
    monkeypatch.setenv("PGPORT", f"{cluster.standby.port},{cluster.primary.port}")
    outbox = open_outbox("postgresql://postgres@/postgres")
    outbox.emit("ping")
    assert len(outbox.deliveries()) == 1


def test_the_primary_is_found_among_hosts_that_the_url_does_not_show(
    cluster, open_outbox, tmp_path, monkeypatch
):
    """A service file stands in for a name that has several addresses."""
    ports = f"{cluster.standby.port},{cluster.primary.port}"
    (tmp_path / "services").write_text(f"[shop]\nhost=127.0.0.1,127.0.0.1\nport={ports}\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    outbox = open_outbox("postgresql://postgres@/postgres?service=shop")
    outbox.emit("ping")
    assert len(outbox.deliveries()) == 1


def test_a_worker_warns_of_a_failover_that_lost_less_than_a_heartbeat(cluster, configure, project, receiver):
    with Outbox.from_config(configure(cluster.url)) as outbox:
        worker = project.start("run")
        # The standby may miss that the first was delivered. Only a session puts its repeat before the last.
        outbox.emit("kept", session_id="s")
        receiver.wait_for(1)
        cluster.lag()
        outbox.emit("lost", session_id="s")
        cluster.fail_over()
        worker.wait_for("has failed over")
        outbox.emit("after", session_id="s")
        eventually(lambda: not outbox.deliveries(state="pending"))
    arrived = [request.json["hook_event_name"] for request in receiver.requests]
    assert arrived[-1] == "after", (arrived, worker.output)
    assert WARNING in worker.output and "nothing is lost" not in worker.output
    assert WARNING in findings(project)


def test_a_process_that_starts_after_the_failover_warns(cluster, configure, project):
    with Outbox.from_config(configure(cluster.url)) as outbox:
        cluster.lag()
        outbox.emit("lost")
    assert WARNING not in findings(project)
    cluster.fail_over()
    assert WARNING in findings(project)


def test_a_failover_behind_a_pooler_is_noticed(cluster, configure, tmp_path, caplog):
    with (
        pgbouncer(tmp_path, cluster.primary.url, server_login_retry=0) as pooler,
        Outbox.from_config(configure(pooler.url)) as outbox,
    ):
        cluster.lag()
        outbox.emit("lost")
        cluster.fail_over()
        cluster.rejoin()
        cluster.fail_over()  # The pooler knows one address, so that must be the primary's again.
        outbox.emit("after")
        assert [delivery.event for delivery in outbox.deliveries()] == ["after"]
    assert WARNING in caplog.text


def test_a_crash_is_no_failover_and_loses_nothing_though_the_server_commits_without_waiting(
    own_postgres, configure, project, caplog
):
    with Outbox.from_config(configure(own_postgres.url)) as outbox:
        with psycopg.connect(own_postgres.url, autocommit=True) as admin:
            admin.execute("ALTER SYSTEM SET synchronous_commit = off")
            admin.execute("ALTER SYSTEM SET wal_writer_delay = '10s'")
        own_postgres.stop()
        own_postgres.start()
        for _ in range(3):
            outbox.emit("ping")
        own_postgres.crash()
        own_postgres.start()
        assert len(outbox.deliveries()) == 3
    assert WARNING not in caplog.text + findings(project)
