"""Accepting, in two statements on PostgreSQL: one reads where events may go, and one writes everything.

Neither takes an endpoint's lock, and neither reads what another accepting transaction writes. So callers
wait for nobody, and do not abort each other under SERIALIZABLE.
"""

from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from typing import Any

import msgspec
from sqlalchemy import Connection, Select, bindparam, exists, text

from webhookd.clock import Clock
from webhookd.config.model import Endpoint
from webhookd.event import PROMPT_REQUEST, PROMPT_RESOLVED
from webhookd.outbox import capacity, memos, rules, tenants, workers
from webhookd.outbox.database.dialect import among, insert_rows, is_sqlite, next_seqs
from webhookd.outbox.queue import order
from webhookd.outbox.schema import (
    TIMED,
    alerts,
    arrivals,
    deliveries,
    endpoints,
    events,
    instance,
    queue,
    tenant_endpoints,
    unsent,
    usage,
)
from webhookd.policy import Moment

_CONCEALED = "concealed:"
_LONGEST_ID = 200


class NewEvent(msgspec.Struct, kw_only=True):
    name: str
    session_id: str
    source: str
    tenant: str | None = None
    event_id: str | None = None
    occurred_at: float | None = None
    woken: bool = False
    hops: int = 0
    payload: bytes = b""  # It is redacted, and encrypted if the config says so.
    deliveries: dict[Endpoint, str] = {}  # The id of each.
    overflow: dict[Endpoint, str] = {}  # The same, for endpoints that are disabled or not collecting.
    prompt: str | None = None  # The key of the prompt that it opens or ends.
    follows_alert: bool = False  # It is a reminder, or tells an alerted endpoint how the prompt ended.


class Routes(msgspec.Struct):
    """What accepting has to know of the outbox."""

    moment: Moment
    of_tenants: dict[str, list[Endpoint]]  # Nothing is cached, so a new endpoint gets the very next event.
    stopped: set[str]
    gateways: set[str]
    any_woken: bool = False  # Whether the loop guard knows any of the sessions.


def as_column(text: str) -> str:
    """An id, as it is stored where it can be searched. PostgreSQL's text cannot hold NUL."""
    return text[:_LONGEST_ID].replace("\0", "\ufffd")


def concealed(event_id: str) -> str:
    """What an encrypted outbox stores of a sender's id: enough to find it by, and no more."""
    return _CONCEALED + memos.key("event id", event_id.encode(errors="replace").decode())


def readable(stored_id: str | None) -> str | None:
    return None if stored_id is None or stored_id.startswith(_CONCEALED) else stored_id


def read_routes(
    connection: Connection,
    clock: Clock,
    owners: Collection[str],
    names: Collection[str] | None,
    sessions: Collection[str],
) -> Routes:
    """For the tenants in `owners`, and for the operator's endpoints `names` with the loop guard's keys."""
    time, routes = workers.reading_time(connection), Routes(Moment(0, 0), {}, set(), set())
    if owners:
        rows = connection.execute(_of_tenants(time), {"tenants": owners}).all()
        for *_, id, tenant, patterns, disabled, stopped in sorted(rows, key=lambda row: row[4] or ""):
            if id is not None:
                routes.of_tenants.setdefault(tenant, []).append(_for_matching(id, tenant, patterns, disabled))
                routes.stopped.update([id] if stopped else ())
    if names is not None or not owners:
        rows = connection.execute(_of_operator(time), {"names": names, "keys": sessions}).all()
        routes.stopped.update(row.name for row in rows if row.stopped)
        routes.gateways.update(row.name for row in rows if row.gateway)
        routes.any_woken = bool(rows[0].any_woken)
    routes.moment = workers.moment_from(rows[0], clock)
    return routes


@cache
def _of_tenants(time: "Select[*tuple[Any, ...]]") -> "Select[*tuple[Any, ...]]":
    t = tenant_endpoints.c
    return (
        time.add_columns(t.id, t.tenant, t.events, t.disabled, endpoints.c.stopped)
        .outerjoin_from(instance, tenant_endpoints, among(t.tenant, "tenants"))
        .outerjoin(endpoints, endpoints.c.name == t.id)
    )


@cache
def _of_operator(time: "Select[*tuple[Any, ...]]") -> "Select[*tuple[Any, ...]]":
    e, any_woken = endpoints.c, exists().where(among(rules.states.c.key, "keys")).label("any_woken")
    return time.add_columns(e.name, e.stopped, e.gateway, any_woken).outerjoin_from(
        instance, endpoints, among(e.name, "names") & (e.stopped | e.gateway)
    )


@lru_cache(maxsize=1024)
def _for_matching(id: str, tenant: str, patterns: str, disabled: str | None) -> Endpoint:
    names, why = tenants.decode_events(patterns), disabled and tenants.why_unsent(disabled)
    return Endpoint(id, tenant=tenant, events=names, enabled=not disabled, problem=why)


class _Delivery(msgspec.Struct, omit_defaults=True, gc=False):
    """The columns of a new delivery's rows. `place` is that of its event, counted from 1."""

    place: int
    id: str
    endpoint: str
    event: str
    session_id: str
    tenant: str | None
    size: int
    phase: int | None = None  # None if it overflows, and so gets no row in the queue.
    due_at: float | None = None
    lane: int | None = None
    session: int | None = None
    directed: bool | None = None
    prompt: str | None = None
    timer: float | None = None
    disabled: str | None = None  # What it says, if it overflows because its endpoint is disabled.


def enqueue(
    connection: Connection,
    new: Sequence[NewEvent],
    moment: Moment,
    room: float | None,
    *,
    charge: bool = True,
) -> Sequence[int]:
    """Returns the numbers of the deliveries. Raises NoRoom if they take more than `room` bytes.

    Without `charge`, the notes say what was stored, and the worker that reads them adds it to the usage.
    """
    if not new:
        return ()
    rows, notes = [], dict[tuple[str, str | None, int | None], list[int]]()
    needed, session_key, now = 0, cache(order.session_key) if len(new) > 1 else order.session_key, moment.now
    for place, event in enumerate(new, 1):
        size = stored = len(event.payload)
        for endpoint, id in (*event.deliveries.items(), *event.overflow.items()):
            row = _Delivery(place, id, endpoint.name, event.name, event.session_id, event.tenant, size)
            if endpoint in event.deliveries:
                _put_in_line(row, event, endpoint, session_key(event.session_id), now)
            elif not endpoint.enabled:
                row.disabled = endpoint.problem
            rows.append(row)
            note = notes.setdefault((row.endpoint, row.tenant, row.lane), [0, 0])
            note[0] += 0 if row.phase is None else size + capacity.ROW_BYTES
            note[1] += 0 if charge else stored + capacity.ROW_BYTES
            needed, stored = needed + stored + capacity.ROW_BYTES, 0
    if room is not None and needed > room:
        raise capacity.NoRoom(needed)
    write = _write_to_sqlite if is_sqlite(connection) else _write_to_postgres
    note_rows = [(*key, *sizes) for key, sizes in notes.items() if any(sizes)]
    return write(connection, new, rows, note_rows, needed if charge else 0, moment)


def _put_in_line(row: _Delivery, event: NewEvent, endpoint: Endpoint, session: int, now: float) -> None:
    takes_alerts = endpoint.unanswered_after is not None or endpoint.clear_when_answered
    if event.follows_alert or (event.name == PROMPT_REQUEST and takes_alerts):
        wait = 0 if event.follows_alert else endpoint.unanswered_after or 0
        row.phase, row.prompt, row.timer = TIMED, event.prompt, min(event.occurred_at or now, now) + wait
        # An endpoint is told of a prompt's end although its `events` do not name that.
        row.directed = event.name == PROMPT_RESOLVED or None
    else:
        row.lane, row.session = order.lane_of(endpoint.order, session), session
        row.phase, row.due_at = order.place(row.lane)


_EVENT = "seq event_id occurred_at source woken hops size payload"
_DELIVERY = "seq id event_seq endpoint event session_id created_at tenant"
_QUEUE = "seq endpoint phase due_at lane session size queued_at queued_awake directed"
_ALERT = "seq endpoint prompt timer"
_UNSENT = "seq endpoint tenant state detail finished_at counts overflow"
_NOTE = "endpoint tenant lane backlog uncharged"


def _write_to_sqlite(
    connection: Connection,
    new: Sequence[NewEvent],
    rows: list[_Delivery],
    notes: list[tuple[Any, ...]],
    charged: int,
    moment: Moment,
) -> Sequence[int]:
    """SQLite has no statement that writes several tables, and no round trip to save."""
    now = moment.now
    insert_rows(connection, arrivals, _NOTE, notes)
    capacity.charge(connection, charged)
    event_seqs, seqs = next_seqs(connection, events, len(new)), next_seqs(connection, deliveries, len(rows))
    event_rows = [
        (seq, e.event_id, e.occurred_at or now, e.source, e.woken, e.hops, len(e.payload), e.payload)
        for seq, e in zip(event_seqs, new, strict=True)
    ]
    log, queued, timed, overflowing = [], [], [], []
    for seq, d in zip(seqs, rows, strict=True):
        log.append((seq, d.id, event_seqs[d.place - 1], d.endpoint, d.event, d.session_id, now, d.tenant))
        if d.phase is None:
            why = d.disabled or capacity.NOT_COLLECTING
            overflowing.append((seq, d.endpoint, d.tenant, "failed", why, now, True, not d.disabled))
            continue
        queued.append(
            (seq, d.endpoint, d.phase, d.due_at, d.lane, d.session, d.size, now, moment.awake, d.directed)
        )
        if d.phase == TIMED:
            timed.append((seq, d.endpoint, d.prompt, d.timer))
    insert_rows(connection, events, _EVENT, event_rows)
    insert_rows(connection, deliveries, _DELIVERY, log)
    insert_rows(connection, queue, _QUEUE, queued)
    insert_rows(connection, alerts, _ALERT, timed)
    insert_rows(connection, unsent, _UNSENT, overflowing)
    return seqs


def _write_to_postgres(
    connection: Connection,
    new: Sequence[NewEvent],
    rows: list[_Delivery],
    notes: list[tuple[Any, ...]],
    charged: int,
    moment: Moment,
) -> Sequence[int]:
    """The rows go as one JSON value, and the payloads as another, since each parameter costs the driver."""
    start, event_rows = 1, []
    for e in new:
        event_rows.append(
            (e.event_id, e.occurred_at or moment.now, e.source, e.woken, e.hops, start, len(e.payload))
        )
        start += len(e.payload)
    given = {
        "events": event_rows,
        "deliveries": rows,
        "notes": notes,
        "now": moment.now,
        "awake": moment.awake,
        "charged": charged,
    }
    phases = {row.phase for row in rows}
    statement = _one_statement(TIMED in phases, None in phases, bool(charged))
    values = {"given": msgspec.json.encode(given).decode(), "payloads": b"".join([e.payload for e in new])}
    return connection.scalars(statement, values).all()


@cache
def _one_statement(timed: bool, overflowing: bool, charged: bool) -> Any:
    """It names only the tables that get a row, since PostgreSQL may have to plan it each time."""

    def insert(table: Any, columns: str, select: str) -> str:
        return f"to_{table.name} AS (INSERT INTO {table.name} ({', '.join(columns.split())}) SELECT {select})"

    parts = [
        """g AS MATERIALIZED (SELECT * FROM json_to_record(CAST(CAST(:given AS text) AS json)) AS
            g(events json, deliveries json, notes json, now float8, awake float8, charged bigint))""",
        """e AS MATERIALIZED (
            SELECT nextval('webhookd_events_seq_seq') AS seq, v FROM g, json_array_elements(events) AS v)""",
        """d AS MATERIALIZED (
            SELECT nextval('webhookd_deliveries_seq_seq') AS seq, now, awake, d.*
            FROM g, json_to_recordset(deliveries) AS d(
                place int, id text, endpoint text, event text, session_id text, tenant text, size int,
                phase int, due_at float8, lane bigint, session bigint, directed boolean, prompt text,
                timer float8, disabled text))""",
        insert(
            events,
            _EVENT,
            """seq, v ->> 0, CAST(v ->> 1 AS float8), v ->> 2, CAST(v ->> 3 AS boolean), CAST(v ->> 4 AS int),
            CAST(v ->> 6 AS int), substr(CAST(:payloads AS bytea), CAST(v ->> 5 AS int), CAST(v ->> 6 AS int))
            FROM e""",
        ),
        insert(
            deliveries,
            _DELIVERY,
            "seq, id, (ARRAY(SELECT seq FROM e))[place], endpoint, event, session_id, now, tenant FROM d",
        ),
        insert(
            queue,
            _QUEUE,
            """seq, endpoint, phase, due_at, lane, session, size, now, awake, directed
            FROM d WHERE phase IS NOT NULL""",
        ),
        insert(
            arrivals,
            _NOTE,
            """v ->> 0, v ->> 1, CAST(v ->> 2 AS bigint), CAST(v ->> 3 AS bigint), CAST(v ->> 4 AS bigint)
            FROM g, json_array_elements(notes) AS v""",
        ),
    ]
    if timed:
        parts.append(insert(alerts, _ALERT, f"seq, endpoint, prompt, timer FROM d WHERE phase = {TIMED}"))
    if overflowing:
        reason = "coalesce(disabled, CAST(:reason AS text))"
        parts.append(
            insert(
                unsent,
                _UNSENT,
                f"""seq, endpoint, tenant, 'failed', {reason}, now, true, disabled IS NULL
                FROM d WHERE phase IS NULL""",
            )
        )
    if charged:
        parts.append(insert(usage, "bytes", "charged FROM g"))
    statement = text(f"WITH {', '.join(parts)} SELECT seq FROM d")
    return statement.bindparams(bindparam("reason", capacity.NOT_COLLECTING)) if overflowing else statement
