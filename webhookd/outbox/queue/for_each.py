"""Statements that visit a few rows of the queue for each of many endpoints or lanes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import msgspec
from sqlalchemy import Connection, text

from webhookd.outbox.database.dialect import decode_rows, is_sqlite

_KEYS = """(SELECT value ->> 0 AS endpoint, CAST(value ->> 1 AS BIGINT) AS lane,
    CAST(value ->> 2 AS BIGINT) AS seq FROM json_array_elements(CAST(:keys AS json))) AS k"""
_SQLITE_KEYS = """(SELECT json_extract(value, '$[0]') AS endpoint, json_extract(value, '$[1]') AS lane,
    json_extract(value, '$[2]') AS seq FROM json_each(:keys)) AS k"""
# A statement may say `seq NOT IN {leased}`, with that parameter a JSON list.
_LEASED = "(SELECT CAST(value AS BIGINT) FROM json_array_elements_text(CAST(:leased AS json)))"
_SQLITE_LEASED = "(SELECT value FROM json_each(:leased))"


class Key(NamedTuple):
    """What the SQL of a `ForEach` knows as `k`."""

    endpoint: str
    lane: int | None = None
    seq: int = 0


class ForEach:
    """A statement that visits a few queue rows for each key of a list, through an index.

    SQLAlchemy cannot say this for both databases, since SQLite has no LATERAL.
    """

    def __init__(self, *, sqlite: str, postgres: str) -> None:
        self._statements = {
            True: text(sqlite.format(keys=_SQLITE_KEYS, leased=_SQLITE_LEASED)),
            False: text(postgres.format(keys=_KEYS, leased=_LEASED)),
        }

    @classmethod
    def select(cls, columns: str, where: str) -> Self:
        """`where` picks one key's rows, and may go on with ORDER BY and LIMIT."""
        names = ", ".join(f"q.{name}" for name in columns.split())
        return cls(
            sqlite=f"""SELECT json_group_array(json_array({names}))
                FROM {{keys}} CROSS JOIN webhookd_queue AS q
                WHERE q.seq IN (SELECT seq FROM webhookd_queue WHERE {where})""",
            postgres=f"""SELECT {names}
                FROM {{keys}}, LATERAL (SELECT * FROM webhookd_queue WHERE {where}) AS q""",
        )

    @classmethod
    def update(cls, changes: str, where: str, *, keys: str = "true") -> Self:
        """Only keys that meet `keys` are visited."""
        start, picked = (
            f"UPDATE webhookd_queue SET {changes}",
            f"SELECT seq FROM webhookd_queue WHERE {where}",
        )
        return cls(
            sqlite=f"""{start} WHERE seq IN (
                SELECT q.seq FROM {{keys}} CROSS JOIN webhookd_queue AS q
                WHERE {keys} AND q.seq IN ({picked}))""",
            postgres=f"""{start} WHERE seq = ANY(ARRAY(
                SELECT q.seq FROM {{keys}}, LATERAL ({picked}) AS q WHERE {keys}))""",
        )

    def run_limited(self, connection: Connection, limits: Mapping[Key, int], **parameters: Any) -> list[Any]:
        """Each key gets at least its limit. SQLite takes one for a statement, so like sizes share it."""
        groups = defaultdict(list)
        for key, limit in limits.items():
            groups[limit.bit_length() // 2].append(key)
        runs = [
            self.run(connection, keys, limit=max([limits[key] for key in keys]), **parameters)
            for keys in groups.values()
        ]
        return [row for rows in runs for row in rows]

    def run(self, connection: Connection, keys: Sequence[Key], **parameters: Any) -> Sequence[Any]:
        if not keys:
            return ()
        sqlite, encoded = is_sqlite(connection), msgspec.json.encode(keys).decode()
        result = connection.execute(self._statements[sqlite], {"keys": encoded, **parameters})
        if not result.returns_rows:
            return ()
        return decode_rows(result.scalar_one()) if sqlite else result.all()
