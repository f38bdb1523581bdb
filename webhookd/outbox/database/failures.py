"""Database errors, in words that say what to do."""

import os
import shutil
from pathlib import Path

from sqlalchemy import URL, exc

from webhookd.errors import OutboxError, OutboxUnavailableError

# PostgreSQL's classes for a lost connection, a deadlock, a shutdown, and a lock or idle timeout.
_PASSING_STATES = ("08", "40", "57", "55P03", "25P03", "53300")
_LASTING_REFUSALS = ("authentication failed", "does not exist", "no password supplied", "pg_hba.conf")
# A refused connection has no code. These are the words of PostgreSQL, and last of PgBouncer.
_NO_ROOM = ("too many connections", "too many clients", "remaining connection slots", "no more connections")
NEARLY_FULL = 1024 * 1024


class OutboxGoneError(OutboxUnavailableError):
    """The outbox is not the one that was opened, so it must be opened again."""

    def __init__(self, address: str, what: str) -> None:
        super().__init__(f"the outbox {address} {what}")
        self.what = what


class OutboxStartingError(OutboxUnavailableError):
    """PostgreSQL is there, and says that it takes no connections yet."""


def is_read_only(error: Exception) -> bool:
    return getattr(getattr(error, "orig", error), "sqlstate", None) == "25006"


def is_out_of_connections(error: exc.DBAPIError) -> bool:
    return any(words in str(error.orig) for words in _NO_ROOM)


def describe(url: URL) -> str:
    """The database's address, without anything that could be a credential."""
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    host = url.host or url.query.get("host") or "localhost"
    return f"postgresql://{host}{f':{url.port}' if url.port else ''}/{url.database or ''}"


def explain(error: Exception, url: URL) -> OutboxError:
    cause = error.orig if isinstance(error, exc.DBAPIError) and error.orig else error
    words = (str(cause).strip() or type(cause).__name__).splitlines()[0]
    # These are the words of SQLite and the codes of PostgreSQL for a table or a column that does not exist.
    missing = words.startswith(("no such table", "no such column")) or "has no column named" in words
    if missing or getattr(cause, "sqlstate", None) in ("42P01", "42703"):
        return OutboxGoneError(describe(url), f"lost its tables, or got older ones ({words})")
    if url.get_backend_name() == "sqlite":
        return _explain_sqlite(getattr(cause, "sqlite_errorname", ""), words, Path(url.database or ""))
    if url.password:
        words = words.replace(f'"{url.password}"', '"***"')
    state = getattr(cause, "sqlstate", None) or ""
    if state == "53100":
        return OutboxError(f"the disk of {describe(url)} is full; free some space there")
    if is_read_only(error):
        return OutboxUnavailableError(f"cannot write {describe(url)}: it is read-only, as in a failover")
    lost = not state and isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)
    if lost and ("certificate verify failed" in words or "root certificate file" in words):
        advice = "set PGSSLROOTCERT, or sslrootcert in the URL, to the file of its authority"
        return OutboxError(f"cannot trust {describe(url)}: {words}; {advice}")
    if lost and any(refusal in words for refusal in _LASTING_REFUSALS):
        return OutboxError(f"cannot open {describe(url)}: {words}; check the database URL")
    if lost and "the database system is" in words:  # starting up, in recovery mode, and the like
        return OutboxStartingError(f"cannot reach {describe(url)}: {words}")
    if lost or state.startswith(_PASSING_STATES):
        return OutboxUnavailableError(f"cannot reach {describe(url)}: {words}")
    return OutboxError(f"{describe(url)}: {words}")


def corrupt(path: str, words: str) -> OutboxError:
    return OutboxError(
        f"{path} is corrupt or is not a SQLite database ({words}); it has been left as it is. "
        "Restore a backup, or move it aside to start an empty outbox"
    )


def _explain_sqlite(code: str, words: str, path: Path) -> OutboxError:
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL")):
        return OutboxUnavailableError(f"{path} is locked by another process")
    if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return corrupt(str(path), words)
    if not path.parent.is_dir():
        return OutboxError(f"cannot open {path}: its folder does not exist; check the database setting")
    if path.is_dir():
        return OutboxError(f"cannot open {path}: it is a folder; check the database setting")
    if code.startswith("SQLITE_READONLY") or not os.access(path.parent, os.W_OK):
        return OutboxError(f"cannot write {path}: the file or its folder is read-only")
    if code == "SQLITE_FULL" or shutil.disk_usage(path.parent).free < NEARLY_FULL:
        return OutboxError(f"cannot write {path}: the disk is full; free some space")
    if code.startswith("SQLITE_IOERR"):
        return OutboxError(f"cannot use {path}: {words}; the disk may be full, over a quota or failing")
    return OutboxError(f"cannot use {path}: {words}")
