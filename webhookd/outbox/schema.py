"""The tables. Times are seconds since the epoch, because SQLite drops time zones.

A delivery's row is written once. It is pending while it has a row in the queue. If it ends unsent it gets
a row in `unsent`, and otherwise one of its attempts has `delivered_at`.
"""

from typing import Any, Final, Literal

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
    text,
)

State = Literal["pending", "delivered", "failed", "expired", "cancelled"]
STATES: Final[tuple[State, ...]] = ("pending", "delivered", "failed", "expired", "cancelled")

# A queue row's phase. A lane is a line of deliveries that go one at a time, oldest first.
# Claiming a delivery does not change its row, since leases are kept with the endpoint.
READY: Final = 1  # may go at `due_at`
BLOCKED: Final = 2  # waits for its turn in its lane
TIMED: Final = 4  # an alert that waits for a person to answer
HELD: Final = 5  # no worker has the key that it was encrypted with

# The `due_at` of what waits for nothing. It is no reading of the clock, which may step back.
AT_ONCE: Final = 1.0
AHEAD: Final = 0.5  # That of an alert whose prompt is still open, so that it goes before any backlog.

metadata = MetaData()

_Serial = BigInteger().with_variant(Integer, "sqlite")  # only INTEGER is SQLite's rowid


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _of_delivery() -> Column[Any]:
    return Column("seq", _Serial, primary_key=True, autoincrement=False)


def partial_index(name: str, *columns: str, having: str) -> Index:
    """Naming PostgreSQL's option imports its dialect, which is slow. So that waits until it is needed."""
    where = text(f"{having} IS NOT NULL")
    index = Index(name, *columns, sqlite_where=where)
    event.listen(index, "before_create", lambda *_, **__: index.dialect_kwargs.update(postgresql_where=where))
    return index


instance = Table(
    "webhookd_instance",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # one row
    _required("name", Text),
    _required("awake", Double),  # seconds for which any worker had run, as of `beat_at`
    _required("beat_at", Double),
    _required("flushed_at", Double),
    Column("skips_trimmed", BigInteger),  # the number of the newest skip when a worker last trimmed them
    Column("oldest_schema", Text),  # A release that does not know this revision must not use the outbox.
)

events = Table(
    "webhookd_events",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _required("occurred_at", Double),
    _required("source", Text),
    _required("woken", Boolean),
    _required("hops", Integer),
    _required("size", Integer),
    _required("payload", LargeBinary),
    Column("event_id", Text),  # the sender's own id for it
    partial_index("webhookd_events_event_id", "event_id", having="event_id"),
    sqlite_autoincrement=True,
)

deliveries = Table(
    "webhookd_deliveries",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _required("id", Text),
    _required("event_seq", BigInteger),
    _required("endpoint", Text),
    _required("event", Text),
    _required("session_id", Text),
    _required("created_at", Double),
    Column("tenant", Text),
    Column("replay_of", Text),  # the id of the delivery that a replay copied it from
    Index("webhookd_deliveries_id", "id", unique=True),
    Index("webhookd_deliveries_event_seq", "event_seq"),
    Index("webhookd_deliveries_endpoint", "endpoint", "seq"),
    Index("webhookd_deliveries_session", "session_id", "seq"),
    Index("webhookd_deliveries_created", "created_at"),
    # The columns after `seq` let a search narrow itself further without every row being read.
    Index("webhookd_deliveries_event", "event", "seq", "endpoint"),
    partial_index("webhookd_deliveries_tenant", "tenant", "seq", "event", "session_id", having="tenant"),
    sqlite_autoincrement=True,
)

attempts = Table(
    "webhookd_attempts",
    metadata,
    Column("delivery_seq", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    _required("started_at", Double),
    Column("duration", Double),
    _required("result", Text),
    Column("status", Integer),
    Column("detail", Text),
    Column("response", LargeBinary),
    Column("batch", Text),  # the id of the batch that it went in
    Column("url", LargeBinary),  # a tenant's, encrypted; the operator's URLs stay out of the outbox
    Column("delivered_at", Double),  # A replay takes this off again.
    partial_index("webhookd_attempts_delivered", "delivered_at", having="delivered_at"),
    sqlite_with_rowid=False,
)

unsent = Table(
    "webhookd_unsent",
    metadata,
    _of_delivery(),
    _required("endpoint", Text),
    Column("tenant", Text),
    _required("state", Text),  # failed, expired or cancelled
    Column("detail", Text),
    _required("finished_at", Double),
    Column("counts", Boolean),  # against health, until a person replays or dismisses it
    # Set if it was never queued: true if its endpoint had stopped collecting, and false if that was disabled.
    Column("overflow", Boolean),
    Column("copied", Boolean),  # It was replayed under a new id. This outlasts the copy, which may be pruned.
    Index("webhookd_unsent_state", "state", "seq"),
    Index("webhookd_unsent_endpoint", "endpoint", "state", "seq"),
    Index("webhookd_unsent_finished", "state", "finished_at"),
    partial_index("webhookd_unsent_tenant", "tenant", "state", "seq", having="tenant"),
    partial_index("webhookd_unsent_counts", "endpoint", "state", "finished_at", having="counts"),
    partial_index("webhookd_unsent_overflow", "seq", having="overflow"),
)

# One row for each pending delivery. If its first attempt succeeds, most often the row is never updated.
queue = Table(
    "webhookd_queue",
    metadata,
    _of_delivery(),
    _required("endpoint", Text),
    _required("phase", Integer),
    Column("due_at", Double),  # only while it is ready, so that a claim never has to step over the others
    Column("lane", BigInteger),
    Column("session", BigInteger),  # what `lane` is made from: 0 for no session, null for never ordered
    _required("size", Integer),
    _required("queued_at", Double),
    _required("queued_awake", Double),
    Column("directed", Boolean),  # a person sent it here, which beats `events`, `matcher` and expiry
    Column("batch", Text),
    Column("retry_at", Double),  # the end of its backoff, which `due_at` loses while it is blocked
    # What earlier attempts left, as JSON: `leases.Past`. It is null for most rows, and so costs no more than
    # a table of its own would, and needs no join.
    Column("past", Text),
    Index("webhookd_queue_endpoint", "endpoint", "seq"),
    partial_index("webhookd_queue_due", "endpoint", "due_at", "seq", having="due_at"),
    partial_index("webhookd_queue_lane", "endpoint", "lane", "phase", "seq", having="lane"),
    partial_index("webhookd_queue_batch", "batch", having="batch"),
)

# Accepting takes no endpoint's lock. It leaves a note here, which a worker folds into the endpoint's row.
arrivals = Table(
    "webhookd_arrivals",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _required("endpoint", Text),
    Column("tenant", Text),
    Column("lane", BigInteger),
    _required("backlog", BigInteger),  # the bytes that it adds to the endpoint's
    _required("uncharged", BigInteger),  # the bytes that a caller's transaction left out of `usage`
)

# The pending deliveries that tell of a prompt.
alerts = Table(
    "webhookd_alerts",
    metadata,
    _of_delivery(),
    _required("endpoint", Text),
    Column("prompt", Text),  # joins it to the event that resolves it
    Column("timer", Double),  # until when it waits for an answer
    Column("outcome", Text),
    Column("unanswered", Integer),  # how many ended prompts it tells of; null while its own is open
    Column("replaces_uncertain", Boolean),  # It took the place of an alert that may have arrived.
    Index("webhookd_alerts_prompt", "prompt"),
    partial_index("webhookd_alerts_timer", "timer", having="timer"),
)

# The pending deliveries that are held for want of their encryption key.
holds = Table(
    "webhookd_holds",
    metadata,
    _of_delivery(),
    _required("endpoint", Text),
    _required("key_id", Text),
    _required("held_at", Double),
    _required("reason", Text),
    Index("webhookd_holds_key", "key_id", "endpoint", "seq"),
    Index("webhookd_holds_endpoint", "endpoint", "held_at"),
)

# An endpoint's running state. Its row is also the lock on its part of the queue.
endpoints = Table(
    "webhookd_endpoints",
    metadata,
    Column("name", Text, primary_key=True),
    _required("state", Text),  # `EndpointState` as JSON. The other columns copy what queries need of it.
    Column("tenant", Text),
    _required("standing", Integer),
    Column("due_at", Double),  # when it next has something to claim; workers poll this
    _required("backlog", BigInteger),
    _required("leased", Boolean),
    _required("gateway", Boolean),
    _required("stopped", Boolean),
    Column("paused", Text),
    Column("paused_until", Double),
    Index("webhookd_endpoints_tenant", "tenant", "name"),
    partial_index("webhookd_endpoints_due", "standing", "due_at", having="due_at"),
    partial_index("webhookd_endpoints_paused", "paused_until", having="paused"),
)

tenant_endpoints = Table(
    "webhookd_tenant_endpoints",
    metadata,
    Column("id", Text, primary_key=True),
    _required("tenant", Text),
    _required("created_at", Double),
    _required("events", Text),  # a JSON list
    _required("sealed", LargeBinary),
    Column("disabled", Text),
    _required("fingerprint", Text),
    Index("webhookd_tenant_endpoints_tenant", "tenant", "id"),
    partial_index("webhookd_tenant_endpoints_disabled", "id", having="disabled"),
)

workers = Table(
    "webhookd_workers",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    _required("host", Text),
    _required("pid", Integer),
    _required("started_at", Double),
    _required("seen_at", Double),
    Column("key_ids", Text),  # of the encryption keys that it has, with spaces between
)

# Small facts that outlive their events: idempotency keys, woken sessions, how prompts ended.
memos = Table(
    "webhookd_memos",
    metadata,
    Column("key", Text, primary_key=True),
    _required("value", Text),
    _required("expires_at", Double),
    Index("webhookd_memos_expiry", "expires_at"),
    sqlite_with_rowid=False,
)

skips = Table(
    "webhookd_skips",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _required("skipped_at", Double),
    _required("event", Text),
    _required("session_id", Text),
    Column("endpoint", Text),
    _required("reason", Text),
    Column("tenant", Text),
    Column("event_id", Text),  # as in `events`
    Column("sealed_id", LargeBinary),  # the same, encrypted, where `event_id` is only its hash
    sqlite_autoincrement=True,
)

sources = Table(
    "webhookd_sources",
    metadata,
    Column("via", Text, primary_key=True),
    _required("captured_at", Double),
)

# Running counts, so that charts and metrics never scan the log. Hour 0 holds the lifetime totals.
tallies = Table(
    "webhookd_tallies",
    metadata,
    Column("hour", Integer, primary_key=True),
    Column("endpoint", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _required("value", Double),
    sqlite_with_rowid=False,
)

# Bytes stored, as a list of changes: writers append, so none waits for another's commit.
usage = Table(
    "webhookd_usage",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _required("bytes", BigInteger),
)

# What agents have spent, in totals that outlive the log.
spend = Table(
    "webhookd_spend",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("key", Text, primary_key=True),
    _required("name", LargeBinary),  # encrypted like payloads, since it comes from one
    _required("cost_usd", Double),
    _required("calls", BigInteger),
    _required("input_tokens", BigInteger),
    _required("output_tokens", BigInteger),
    _required("unpriced", BigInteger),
    _required("gaps", BigInteger),
    sqlite_with_rowid=False,
)
