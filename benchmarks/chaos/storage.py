"""The database of a chaos run, what the run reads in it, and the spells during which it cannot be written to.

A spell is a context manager. It may give a function that must be called again and again while it lasts.
"""

import contextlib
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import psycopg
from sqlalchemy import Connection, func, literal, select, union_all

from benchmarks.chaos import disk
from benchmarks.chaos.facts import DATABASE_CRASH
from benchmarks.chaos.relay import Relay
from tests.support.postgres import ThrowawayServer
from tests.support.programs import ROOT
from webhookd.outbox import schema
from webhookd.outbox.database.dialect import among
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.queue.leases import Past

STORED = ROOT / "tests" / "stored" / "1.1.0"
DISK_FULL = "disk full"

Spell = Callable[[], contextlib.AbstractContextManager]


class Sqlite:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "outbox.db"
        self.url = str(self._file)
        self.spells: dict[str, Spell] = {"database locked": self._locked}

    def restore(self) -> None:
        shutil.copy(STORED / "outbox.db", self._file)

    def is_locked(self) -> bool:
        """Whether some process keeps the write lock for two seconds."""
        with contextlib.closing(sqlite3.connect(self._file, timeout=2)) as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                return True
        return False

    def revive(self) -> bool:
        """There is no server that could have ended."""
        return True

    def close(self) -> None:
        """Nothing is open."""

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with contextlib.closing(sqlite3.connect(self._file, timeout=0.002)) as connection:
            # SQLite's own wait looks ever more seldom, and would hardly get a turn among busy writers.
            for _ in range(30_000):
                with contextlib.suppress(sqlite3.OperationalError):
                    connection.execute("BEGIN IMMEDIATE")
                    break
            yield


class Postgres:
    def __init__(self, server: ThrowawayServer, disk: Path | None) -> None:
        self._server, self._name = server, server.create_database().rpartition("/")[2]
        # It runs only from just before a failover, and the old primary then takes its place.
        self._spare = ThrowawayServer(durable=True, within=disk, standby_of=server)
        self._spare_was_made, self._closing = False, contextlib.ExitStack()
        self.relay = Relay(server.port)
        # A client tries these in turn, so it goes by the relay whenever that takes connections.
        hosts = "&".join(
            f"host=127.0.0.1:{port}" for port in (self.relay.port, server.port, self._spare.port)
        )
        self.url = f"postgresql://postgres@/{self._name}?{hosts}"
        self.spells: dict[str, Spell] = {DATABASE_CRASH: self._crashed, "database read-only": self._read_only}

    @property
    def _direct_url(self) -> str:
        return f"postgresql://postgres@127.0.0.1:{self._server.port}/{self._name}"

    def restore(self) -> None:
        with psycopg.connect(self._direct_url) as connection:
            connection.execute((STORED / "postgres.sql").read_text(encoding="utf-8"))

    def revive(self) -> bool:
        """Start the server if it has ended, as it does if it cannot write its log. True once it answers."""
        try:
            if not self._server.is_running:
                self._server.start()
            psycopg.connect(self._direct_url, connect_timeout=5).close()
        except (RuntimeError, psycopg.OperationalError):
            return False
        return True

    def end_connections(self) -> None:
        self._run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{self._name}'")

    def close(self) -> None:
        self.relay.close()
        self._closing.close()

    def add_standby(self) -> None:
        """It is synchronous, since a failover to one that lags loses what no software could keep."""
        if self._spare_was_made:
            self._spare.follow(self._server)
        else:
            self._closing.enter_context(self._spare)
            self._spare_was_made = True
        self._server.wait_for_standbys()

    @contextlib.contextmanager
    def failing_over(self) -> Iterator[None]:
        self._server.crash()
        yield
        self._spare.promote()
        self._server, self._spare = self._spare, self._server
        self.relay.server_port.value = self._server.port

    def _run(self, statement: str) -> None:
        with psycopg.connect(self._server.url, autocommit=True) as admin:
            admin.execute(statement)

    @contextlib.contextmanager
    def _crashed(self) -> Iterator[None]:
        self._server.crash()
        yield

    @contextlib.contextmanager
    def _read_only(self) -> Iterator[None]:
        """As in a failover: connections end, and those made during the spell stay read-only after it."""
        self._run(f"ALTER DATABASE {self._name} SET default_transaction_read_only = on")
        self.end_connections()
        yield
        self._run(f"ALTER DATABASE {self._name} RESET default_transaction_read_only")


@contextlib.contextmanager
def full(folder: Path) -> Iterator[Callable[[], None]]:
    disk.shrink(folder)
    disk.fill(folder)
    yield partial(disk.fill, folder)
    disk.make_room(folder)


def losses(connection: Connection, pid: int) -> list[int]:
    """For each delivery that a worker has claimed, how many workers were lost with it before.

    The worker is stopped meanwhile. So each query gives one row: every row would wait for the receivers' GIL.
    """

    def listed(column: Any, *where: Any, **values: Any) -> str:
        joined = connection.scalar(select(func.aggregate_strings(column, ",")).where(*where), values)
        return f"[{joined or ''}]"

    queue, rows = schema.queue.c, schema.endpoints.c
    ids = connection.scalars(select(schema.workers.c.id).where(schema.workers.c.pid == pid)).all()
    states = msgspec.json.decode(listed(rows.state, rows.leased), type=list[EndpointState])
    leases = [lease for state in states for lease in state.leases if lease.worker in ids]
    seqs = [seq for lease in leases for own in lease.lanes.values() for seq in own]
    pasts = msgspec.json.decode(listed(queue.past, among(queue.seq, "seqs"), seqs=seqs), type=list[Past])
    return [past.lost for past in pasts]


def has_pending(connection: Connection, names: Collection[str]) -> bool:
    theirs = select(schema.queue.c.seq).where(among(schema.queue.c.endpoint, "names")).limit(1)
    return connection.scalar(theirs, {"names": names}) is not None


def count_states(connection: Connection, names: Collection[str]) -> dict[str, int]:
    """The outbox's own account of these endpoints' deliveries. One that is in two states counts twice."""
    deliveries, attempts = schema.deliveries.c, schema.attempts.c
    states = union_all(
        select(schema.queue.c.seq, literal("pending").label("state")),
        select(*schema.unsent.c["seq", "state"]),
        select(attempts.delivery_seq, literal("delivered")).where(attempts.delivered_at.is_not(None)),
    ).subquery()
    theirs = select(deliveries.seq).where(among(deliveries.endpoint, "names"))
    found = dict.fromkeys(connection.scalars(theirs, {"names": names}), False)
    counts: Counter[str] = Counter()
    for seq, state in connection.execute(select(states)):
        if seq in found:
            found[seq] = True
            counts[state] += 1
    counts["in no state"] = len(found) - sum(found.values())
    return dict(+counts)


def logged_as_delivered(connection: Connection, names: Collection[str]) -> set[str]:
    deliveries, attempts = schema.deliveries.c, schema.attempts.c
    delivered = select(attempts.delivery_seq).where(attempts.delivered_at.is_not(None))
    theirs = select(deliveries.id).where(among(deliveries.endpoint, "names"), deliveries.seq.in_(delivered))
    return set(connection.scalars(theirs, {"names": names}))


def failed_attempts(connection: Connection, names: Collection[str]) -> int:
    deliveries, attempts = schema.deliveries.c, schema.attempts.c
    theirs = select(deliveries.seq).where(among(deliveries.endpoint, "names"))
    failed = select(func.count()).where(attempts.delivery_seq.in_(theirs), attempts.delivered_at.is_(None))
    return connection.execute(failed, {"names": names}).scalar_one()
