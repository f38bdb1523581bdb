"""Write a delivery's row once, keep leases with their endpoint, and find endpoints by their due time.

Every way in which 1.1.0 reads or writes a delivery names a column that goes here. So a process of that
release which is still running fails, and changes nothing.
"""

import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
NEW, READY, BLOCKED, LEASED, TIMED, HELD = range(6)
ROW_BYTES = 700
NEW_TABLES = ("unsent", "arrivals", "alerts", "holds", "spend")
FINISHING = ("state", "attempts", "last_status", "detail", "finished_at", "batch", "dismissed_at")
INDEXES = (
    ("deliveries", "event_seq", "event_seq", None),
    ("deliveries", "endpoint", "endpoint seq", None),
    ("deliveries", "session", "session_id seq", None),
    ("deliveries", "created", "created_at", None),
    ("deliveries", "event", "event seq endpoint", None),
    ("deliveries", "tenant", "tenant seq event session_id", "tenant"),
    ("attempts", "delivered", "delivered_at", "delivered_at"),
    ("unsent", "state", "state seq", None),
    ("unsent", "endpoint", "endpoint state seq", None),
    ("unsent", "finished", "state finished_at", None),
    ("unsent", "tenant", "tenant state seq", "tenant"),
    ("unsent", "counts", "endpoint state finished_at", "counts"),
    ("unsent", "overflow", "seq", "overflow"),
    ("queue", "endpoint", "endpoint seq", None),
    ("queue", "due", "endpoint due_at seq", "due_at"),
    ("queue", "lane", "endpoint lane phase seq", "lane"),
    ("queue", "batch", "batch", "batch"),
    ("alerts", "prompt", "prompt", None),
    ("alerts", "timer", "timer", "timer"),
    ("rule_states", "urgent", "urgency saved_at", "urgency"),
    ("holds", "key", "key_id endpoint seq", None),
    ("holds", "endpoint", "endpoint held_at", None),
    ("endpoints", "tenant", "tenant name", None),
    ("endpoints", "due", "standing due_at", "due_at"),
    ("endpoints", "paused", "paused_until", "paused"),
)
GUARD = "webhookd_needs_this_table_see_include_name"


def upgrade() -> None:
    postgres = op.get_bind().dialect.name == "postgresql"
    if postgres:
        # A busy 1.1.0 always has a transaction that holds one of these tables and waits for ours, so short
        # tries would never succeed. This wait is long enough for PostgreSQL to end that one as a deadlock.
        op.execute("SET LOCAL lock_timeout = '3s'")
        op.execute("LOCK webhookd_endpoints, webhookd_deliveries, webhookd_queue, webhookd_attempts")
        op.execute(f"DROP VIEW IF EXISTS {GUARD}")
    for name in NEW_TABLES:  # Restoring an older dump over a newer outbox leaves these behind.
        op.execute(f"DROP TABLE IF EXISTS webhookd_{name}")
    _add_tables_and_columns()
    _move_results()
    _rebuild_endpoints()
    _rebuild_queue()
    _narrow_deliveries(postgres)
    for table, name, columns, having in INDEXES:
        where = having and sa.text(f"{having} IS NOT NULL")
        op.create_index(
            f"webhookd_{table}_{name}",
            f"webhookd_{table}",
            columns.split(),
            sqlite_where=where,
            postgresql_where=where,
        )
    if postgres:
        _set_up_postgres()


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _of_delivery() -> list[sa.Column[Any]]:
    return [sa.Column("seq", SERIAL, primary_key=True, autoincrement=False), _required("endpoint", sa.Text)]


def _rows(sql: str) -> Any:
    return op.get_bind().execute(sa.text(sql)).all()


def _add_tables_and_columns() -> None:
    op.create_table(
        "webhookd_unsent",
        *_of_delivery(),
        sa.Column("tenant", sa.Text),
        _required("state", sa.Text),
        sa.Column("detail", sa.Text),
        _required("finished_at", sa.Double),
        sa.Column("counts", sa.Boolean),
        sa.Column("overflow", sa.Boolean),
        sa.Column("copied", sa.Boolean),
    )
    op.create_table(
        "webhookd_arrivals",
        sa.Column("seq", SERIAL, primary_key=True),
        _required("endpoint", sa.Text),
        sa.Column("tenant", sa.Text),
        sa.Column("lane", sa.BigInteger),
        _required("backlog", sa.BigInteger),
        _required("uncharged", sa.BigInteger),
    )
    op.create_table(
        "webhookd_alerts",
        *_of_delivery(),
        sa.Column("prompt", sa.Text),
        sa.Column("timer", sa.Double),
        sa.Column("outcome", sa.Text),
        sa.Column("unanswered", sa.Integer),
        sa.Column("replaces_uncertain", sa.Boolean),
    )
    op.create_table(
        "webhookd_holds",
        *_of_delivery(),
        _required("key_id", sa.Text),
        _required("held_at", sa.Double),
        _required("reason", sa.Text),
    )
    op.create_table(
        "webhookd_spend",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        _required("name", sa.LargeBinary),
        _required("cost_usd", sa.Double),
        _required("calls", sa.BigInteger),
        _required("input_tokens", sa.BigInteger),
        _required("output_tokens", sa.BigInteger),
        _required("unpriced", sa.BigInteger),
        _required("gaps", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    for table, name, kind in (
        ("instance", "skips_trimmed", sa.BigInteger),
        ("instance", "oldest_schema", sa.Text),
        ("workers", "key_ids", sa.Text),
        ("deliveries", "replay_of", sa.Text),
        ("skips", "event_id", sa.Text),
        ("skips", "sealed_id", sa.LargeBinary),
        ("rule_states", "urgency", sa.Integer),
        ("attempts", "batch", sa.Text),
        ("attempts", "url", sa.LargeBinary),
        ("attempts", "delivered_at", sa.Double),
    ):
        op.add_column(f"webhookd_{table}", sa.Column(name, kind))


def _move_results() -> None:
    op.execute(
        """UPDATE webhookd_attempts
        SET batch = d.batch, delivered_at = CASE WHEN d.state = 'delivered' THEN d.finished_at END
        FROM webhookd_deliveries AS d
        WHERE d.seq = delivery_seq AND d.attempts = number
            AND (d.state = 'delivered' OR d.batch IS NOT NULL)"""
    )
    op.execute(
        """INSERT INTO webhookd_unsent (seq, endpoint, tenant, state, detail, finished_at, counts)
        SELECT seq, endpoint, tenant, state, detail, finished_at, CASE
            WHEN state != 'cancelled' AND (dismissed_at IS NULL OR dismissed_at < finished_at) THEN true END
        FROM webhookd_deliveries WHERE state IN ('failed', 'expired', 'cancelled')"""
    )


def _rebuild_endpoints() -> None:
    states: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in _rows("SELECT * FROM webhookd_endpoints"):
        known = {key: value for key, value in row._mapping.items() if value is not None}
        states[row.name] = known | {"health": json.loads(row.health), "gateway": bool(row.gateway)}
    for name, size in _rows(f"SELECT endpoint, sum(size + {ROW_BYTES}) FROM webhookd_queue GROUP BY 1"):
        states[name] |= {"backlog": int(size), "due_at": 1.0}
    for name, tenant in _rows(
        """SELECT id, tenant FROM webhookd_tenant_endpoints UNION
        SELECT endpoint, tenant FROM webhookd_deliveries WHERE tenant IS NOT NULL AND state = 'pending'"""
    ):
        states[name]["tenant"] = tenant
    leases: dict[tuple[str, int], dict[str, Any]] = {}
    for row in _rows("SELECT * FROM webhookd_queue WHERE token IS NOT NULL ORDER BY seq"):
        if (lease := leases.get((row.endpoint, row.token))) is None:
            lease = {"token": row.token, "worker": row.worker, "until": row.due_at, "lanes": {}}
            leases[row.endpoint, row.token] = lease
            states[row.endpoint].setdefault("leases", []).append(lease)
        lease["senders"] = row.senders or 1
        lease["lanes"].setdefault(-1 if row.lane is None else row.lane, []).append(row.seq)
        if row.doomed:
            states[row.endpoint].setdefault("cancelled", {})[row.seq] = row.doomed

    op.drop_table("webhookd_endpoints")
    table = op.create_table(
        "webhookd_endpoints",
        sa.Column("name", sa.Text, primary_key=True),
        _required("state", sa.Text),
        sa.Column("tenant", sa.Text),
        _required("standing", sa.Integer),
        sa.Column("due_at", sa.Double),
        _required("backlog", sa.BigInteger),
        _required("leased", sa.Boolean),
        _required("gateway", sa.Boolean),
        _required("stopped", sa.Boolean),
        sa.Column("paused", sa.Text),
        sa.Column("paused_until", sa.Double),
    )
    rows = [
        {
            "name": name,
            "state": json.dumps(state | {"name": name}),
            "standing": 1,
            "backlog": state.get("backlog", 0),
            "leased": "leases" in state,
            "gateway": state.get("gateway", False),
            "stopped": False,
            **{key: state.get(key) for key in ("tenant", "due_at", "paused", "paused_until")},
        }
        for name, state in states.items()
    ]
    op.bulk_insert(table, rows)


def _rebuild_queue() -> None:
    op.execute(
        f"""INSERT INTO webhookd_alerts (seq, endpoint, prompt, timer, outcome, unanswered)
        SELECT seq, endpoint, prompt, CASE WHEN phase = {TIMED} THEN timer END, outcome,
            CASE WHEN outcome IS NOT NULL THEN 1 END
        FROM webhookd_queue WHERE prompt IS NOT NULL OR phase = {TIMED}"""
    )
    pasts = [
        {"key": row.seq, "past": _past(row)}
        for row in _rows(
            """SELECT q.*, d.attempts, (
                SELECT status FROM webhookd_attempts WHERE delivery_seq = q.seq AND status != 429
                ORDER BY number DESC LIMIT 1) AS last_answer
            FROM webhookd_queue AS q JOIN webhookd_deliveries AS d ON d.seq = q.seq
            WHERE d.attempts > 0 OR q.probe"""
        )
    ]
    op.create_table(
        "webhookd_queue_new",
        sa.Column("seq", SERIAL, nullable=False, autoincrement=False),
        _required("endpoint", sa.Text),
        _required("phase", sa.Integer),
        sa.Column("due_at", sa.Double),
        sa.Column("lane", sa.BigInteger),
        sa.Column("session", sa.BigInteger),
        _required("size", sa.Integer),
        _required("queued_at", sa.Double),
        _required("queued_awake", sa.Double),
        sa.Column("directed", sa.Boolean),
        sa.Column("batch", sa.Text),
        sa.Column("retry_at", sa.Double),
        sa.Column("past", sa.Text),
        sa.PrimaryKeyConstraint("seq"),
    )
    # Rows that were new, leased or held go back in line. One that still lacks its key is held again.
    op.execute(
        f"""INSERT INTO webhookd_queue_new SELECT seq, endpoint,
            CASE WHEN phase IN ({READY}, {TIMED}) THEN phase
                WHEN lane IS NULL THEN {READY} ELSE {BLOCKED} END,
            CASE WHEN phase = {READY} THEN due_at
                WHEN phase != {TIMED} AND lane IS NULL THEN coalesce(retry_at, 1) END,
            lane, session, size, queued_at, queued_awake, directed, batch, retry_at, NULL
        FROM webhookd_queue"""
    )
    op.execute(
        f"""INSERT INTO webhookd_arrivals (endpoint, tenant, lane, backlog, uncharged)
        SELECT DISTINCT endpoint, tenant, lane, 0, 0
        FROM webhookd_queue JOIN webhookd_endpoints ON name = endpoint
        WHERE lane IS NOT NULL AND phase IN ({NEW}, {HELD})"""
    )
    if pasts:
        op.get_bind().execute(sa.text("UPDATE webhookd_queue_new SET past = :past WHERE seq = :key"), pasts)
    op.drop_table("webhookd_queue")
    op.rename_table("webhookd_queue_new", "webhookd_queue")


def _past(row: Any) -> str:
    trouble = {key: getattr(row, key) for key in ("failed_at", "failing_awake", "blocking_since")}
    return json.dumps(
        {
            "attempts": row.attempts,
            "last_answer": row.last_answer,
            "trouble": trouble | {"tries": row.tries or 0},
            "uncertain": bool(row.uncertain),
            "lost": row.lost or 0,
            "probe": bool(row.probe),
        }
    )


def _narrow_deliveries(postgres: bool) -> None:
    if postgres:  # The indexes that have these columns go with them.
        op.execute("ALTER TABLE webhookd_deliveries " + ", ".join(f"DROP {name}" for name in FINISHING))
        for name in ("event_seq", "session", "created"):
            op.drop_index(f"webhookd_deliveries_{name}")
        return
    # SQLite would rewrite the whole table for each column that is dropped.
    op.create_table(
        "webhookd_deliveries_new",
        sa.Column("seq", SERIAL, primary_key=True),
        _required("id", sa.Text),
        _required("event_seq", sa.BigInteger),
        _required("endpoint", sa.Text),
        _required("event", sa.Text),
        _required("session_id", sa.Text),
        _required("created_at", sa.Double),
        sa.Column("tenant", sa.Text),
        sa.Column("replay_of", sa.Text),
        sqlite_autoincrement=True,
    )
    op.execute(  # The newest rows may have been pruned, and their numbers must not be given out again.
        """INSERT INTO sqlite_sequence
        SELECT 'webhookd_deliveries_new', seq FROM sqlite_sequence WHERE name = 'webhookd_deliveries'"""
    )
    op.execute(
        """INSERT INTO webhookd_deliveries_new
        SELECT seq, id, event_seq, endpoint, event, session_id, created_at, tenant, NULL
        FROM webhookd_deliveries"""
    )
    op.drop_table("webhookd_deliveries")
    op.rename_table("webhookd_deliveries_new", "webhookd_deliveries")
    op.create_index("webhookd_deliveries_id", "webhookd_deliveries", ["id"], unique=True)


def _set_up_postgres() -> None:
    op.execute("ALTER INDEX webhookd_queue_new_pkey RENAME TO webhookd_queue_pkey")
    op.execute(
        f"""CREATE VIEW {GUARD} AS
        SELECT FROM webhookd_events, webhookd_deliveries, webhookd_queue, webhookd_attempts WHERE false"""
    )
    # Only a table's owner may analyze it, and an application's role is often another.
    op.execute(
        """CREATE OR REPLACE FUNCTION webhookd_analyze(wanted regclass) RETURNS void
        LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ BEGIN
            IF EXISTS (SELECT FROM pg_class WHERE oid = wanted AND starts_with(relname, 'webhookd_')
                    AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')) THEN
                EXECUTE 'ANALYZE (SKIP_LOCKED) ' || wanted;
            END IF;
        END $$"""
    )
    # Rows here die young, and every claim would step over the dead ones until a vacuum.
    for table in ("queue", "endpoints", "arrivals"):
        op.execute(
            f"ALTER TABLE webhookd_{table} SET (autovacuum_vacuum_scale_factor = 0,"
            " autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)"
        )
    # With a short retention the log turns over faster than a throttled vacuum frees its space.
    for table in ("events", "deliveries", "attempts", "unsent", "memos"):
        op.execute(
            f"ALTER TABLE webhookd_{table} SET (autovacuum_vacuum_scale_factor = 0.05,"
            " autovacuum_vacuum_cost_delay = 0)"
        )
    op.execute("ANALYZE webhookd_queue, webhookd_endpoints, webhookd_unsent, webhookd_attempts")
