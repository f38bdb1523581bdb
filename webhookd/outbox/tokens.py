"""The tokens for `serve`. A revoked one keeps its row, which keeps the metrics closed."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import Column, Connection, Double, Index, Table, Text, delete, select, update

from webhookd.outbox.database.dialect import among, insert_rows
from webhookd.outbox.schema import metadata

Scope = Literal["read", "ingest", "admin"]

tokens = Table(
    "webhookd_tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("source", Text),
    Column("digest", Text, nullable=False),
    Column("session_key", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    Index("webhookd_tokens_digest", "digest", unique=True),
)

_in_force = tokens.c.revoked_at.is_(None)
_rows = select(*(column for column in tokens.c if column.name != "revoked_at")).where(_in_force)
_FIND = _rows.where(among(tokens.c.digest, "digests"))
_ANY = select(tokens.c.name).limit(1)


class StoredToken(NamedTuple):
    name: str
    scope: Scope
    source: str | None  # replaces the source of every event that is posted with it
    digest: str
    session_key: str  # signs its dashboard sessions
    created_at: float


def add(connection: Connection, token: StoredToken) -> bool:
    """False if a token of that name is in force."""
    connection.execute(delete(tokens).where(tokens.c.name == token.name, ~_in_force))
    columns, unless_taken = " ".join(StoredToken._fields), "ON CONFLICT (name) DO NOTHING RETURNING name"
    return bool(insert_rows(connection, tokens, columns, [token], then=unless_taken))


def revoke(connection: Connection, name: str, now: float) -> bool:
    """False if no token of that name is in force."""
    statement = update(tokens).where(tokens.c.name == name, _in_force).values(revoked_at=now)
    return bool(connection.execute(statement).rowcount)


def in_force(connection: Connection) -> list[StoredToken]:
    return [StoredToken(*row) for row in connection.execute(_rows.order_by(tokens.c.name))]


def find(connection: Connection, digests: Collection[str]) -> dict[str, StoredToken]:
    return {row.digest: StoredToken(*row) for row in connection.execute(_FIND, {"digests": digests}).all()}


def ever_created(connection: Connection) -> bool:
    return connection.scalar(_ANY) is not None
