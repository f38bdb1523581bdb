"""Create the outbox."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _having(column: str) -> dict[str, Any]:
    where = sa.text(f"{column} IS NOT NULL")
    return {"sqlite_where": where, "postgresql_where": where}


def upgrade() -> None:
    op.create_table(
        "webhookd_attempts",
        sa.Column("delivery_seq", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("duration", sa.Double(), nullable=True),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("status", sa.Integer(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("response", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("delivery_seq", "number"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "webhookd_deliveries",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("event_seq", sa.BigInteger(), nullable=False),
        sa.Column("endpoint", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("last_status", sa.Integer(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("seq"),
        sqlite_autoincrement=True,
    )
    op.create_index("webhookd_deliveries_created", "webhookd_deliveries", ["created_at"])
    op.create_index("webhookd_deliveries_endpoint", "webhookd_deliveries", ["endpoint", "state", "seq"])
    op.create_index("webhookd_deliveries_event", "webhookd_deliveries", ["event", "endpoint", "state", "seq"])
    op.create_index("webhookd_deliveries_event_seq", "webhookd_deliveries", ["event_seq"])
    op.create_index(
        "webhookd_deliveries_finished",
        "webhookd_deliveries",
        ["state", "finished_at", "endpoint"],
        **_having("finished_at"),
    )
    op.create_index("webhookd_deliveries_id", "webhookd_deliveries", ["id"], unique=True)
    op.create_index("webhookd_deliveries_session", "webhookd_deliveries", ["session_id", "seq"])
    op.create_index("webhookd_deliveries_state", "webhookd_deliveries", ["state", "seq"])
    op.create_table(
        "webhookd_endpoints",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("ordering", sa.Text(), nullable=True),
        sa.Column("paused", sa.Text(), nullable=True),
        sa.Column("gateway", sa.Boolean(), nullable=False),
        sa.Column("rest_until", sa.Double(), nullable=False),
        sa.Column("next_start", sa.Double(), nullable=False),
        sa.Column("last_success_at", sa.Double(), nullable=True),
        sa.Column("last_error", sa.Text(), nullable=True),
        sa.Column("health", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "webhookd_events",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("occurred_at", sa.Double(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("woken", sa.Boolean(), nullable=False),
        sa.Column("hops", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("seq"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "webhookd_instance",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("awake", sa.Double(), nullable=False),
        sa.Column("beat_at", sa.Double(), nullable=False),
        sa.Column("flushed_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "webhookd_memos",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sqlite_with_rowid=False,
    )
    op.create_index("webhookd_memos_expiry", "webhookd_memos", ["expires_at"])
    op.create_table(
        "webhookd_queue",
        sa.Column("seq", SERIAL, autoincrement=False, nullable=False),
        sa.Column("endpoint", sa.Text(), nullable=False),
        sa.Column("phase", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("lane", sa.BigInteger(), nullable=True),
        sa.Column("session", sa.BigInteger(), nullable=True),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("queued_at", sa.Double(), nullable=False),
        sa.Column("queued_awake", sa.Double(), nullable=False),
        sa.Column("token", sa.BigInteger(), nullable=True),
        sa.Column("worker", sa.BigInteger(), nullable=True),
        sa.Column("timer", sa.Double(), nullable=True),
        sa.Column("prompt", sa.Text(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("doomed", sa.Text(), nullable=True),
        sa.Column("directed", sa.Boolean(), nullable=True),
        sa.Column("uncertain", sa.Boolean(), nullable=True),
        sa.Column("tries", sa.Integer(), nullable=True),
        sa.Column("failed_at", sa.Double(), nullable=True),
        sa.Column("failing_awake", sa.Double(), nullable=True),
        sa.Column("blocking_since", sa.Double(), nullable=True),
        sa.Column("retry_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_index(
        "webhookd_queue_due", "webhookd_queue", ["endpoint", "due_at", "seq"], **_having("due_at")
    )
    op.create_index(
        "webhookd_queue_lane", "webhookd_queue", ["endpoint", "lane", "phase", "seq"], **_having("lane")
    )
    op.create_index("webhookd_queue_prompt", "webhookd_queue", ["prompt"], **_having("prompt"))
    op.create_index("webhookd_queue_retry", "webhookd_queue", ["endpoint", "retry_at"], **_having("retry_at"))
    op.create_index("webhookd_queue_timer", "webhookd_queue", ["phase", "timer"], **_having("timer"))
    op.create_index("webhookd_queue_token", "webhookd_queue", ["endpoint", "token"], **_having("token"))
    op.create_table(
        "webhookd_skips",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("skipped_at", sa.Double(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("endpoint", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "webhookd_sources",
        sa.Column("via", sa.Text(), nullable=False),
        sa.Column("captured_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("via"),
    )
    op.create_table(
        "webhookd_tallies",
        sa.Column("hour", sa.Integer(), nullable=False),
        sa.Column("endpoint", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("hour", "endpoint", "name"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "webhookd_usage",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_table(
        "webhookd_workers",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Rows here die young, and every claim would step over the dead ones until a vacuum.
        for table in ("queue", "endpoints", "tallies", "usage"):
            op.execute(
                f"ALTER TABLE webhookd_{table} SET (autovacuum_vacuum_scale_factor = 0,"
                " autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0,"
                " vacuum_truncate = false)"
            )
