"""Creating, listing and revoking the tokens for `serve`.

A token is random and long, so a fast hash is enough. It is hashed twice: the first hash is its proof,
which a dashboard session carries, and the second is its digest, which the outbox stores. So neither a
cookie nor a copy of the outbox gives the token away, and a copy of the outbox cannot make a cookie.
"""

import hashlib
import os
import re
import secrets
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from webhookd.errors import EventError, NotFoundError, UsageError
from webhookd.event import to_event
from webhookd.instance import Instance
from webhookd.outbox import tokens
from webhookd.outbox.tokens import Scope, StoredToken

PREFIX = "whk_"

_NAME = re.compile(r"\w[\w.@-]{0,63}")
_TOKEN = re.compile(PREFIX + "[0-9a-f]{64}")


class Token(msgspec.Struct, frozen=True):
    name: str
    scope: Scope
    source: str | None
    created_at: datetime


def create(instance: Instance, name: str, scope: Scope, source: str | None = None) -> str:
    """Returns the token, which cannot be had again."""
    if not _NAME.fullmatch(name):
        raise UsageError("a token's name is up to 64 letters, digits and `_.@-`, such as grafana or laptop-2")
    if source is not None:
        _check_source(source, scope)
    token = new_token()
    digest = digest_of(proof_of(token.encode()))
    stored = StoredToken(name, scope, source, digest, secrets.token_hex(32), instance.clock.now())
    # If the answer to a commit is lost, the second try finds the row that the first one added.
    if not instance.database.write(lambda c: tokens.add(c, stored) or bool(tokens.find(c, [digest]))):
        raise UsageError(f'a token is already named "{name}"; choose another name, or revoke that one first')
    return token


def list_(instance: Instance) -> list[Token]:
    return [
        Token(row.name, row.scope, row.source, datetime.fromtimestamp(row.created_at, UTC))
        for row in instance.database.read(tokens.in_force)
    ]


def revoke(instance: Instance, name: str) -> None:
    now = instance.clock.now()
    if not (_NAME.fullmatch(name) and instance.database.write(lambda c: tokens.revoke(c, name, now))):
        raise NotFoundError("no token has that name; `webhookd token list` shows them")


def ever_created(instance: Instance) -> bool:
    return instance.database.read(tokens.ever_created)


def find(instance: Instance, digests: set[str]) -> dict[str, StoredToken]:
    """Those that are in force, by digest."""
    return instance.database.read(lambda connection: tokens.find(connection, digests))


def own_token(file: Path) -> str:
    """The token of a `serve` whose config names none. It lasts, so that a restart ends no login.

    Raises OSError if it cannot be kept.
    """
    with suppress(OSError, UnicodeError), file.open(encoding="utf-8") as kept:
        if _is_private(os.fstat(kept.fileno())) and _TOKEN.fullmatch(token := kept.read().strip()):
            return token
    token = new_token()
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")  # Only we can read it.
    try:
        with open(descriptor, "w", encoding="utf-8") as new:
            new.write(f"{token}\n")
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)
    return token


def _is_private(file: os.stat_result) -> bool:
    """On Windows a file has no such mode, and takes its folder's permissions."""
    return sys.platform == "win32" or (file.st_uid == os.geteuid() and not file.st_mode & 0o077)


def new_token() -> str:
    return PREFIX + secrets.token_hex(32)


def proof_of(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def digest_of(proof: str) -> str:
    return hashlib.sha256(proof.encode(errors="replace")).hexdigest()


def _check_source(source: str, scope: Scope) -> None:
    if scope != "ingest":
        raise UsageError("--source goes only with --scope ingest")
    try:
        to_event({"hook_event_name": "-"}, via="http", source=source)
    except EventError as error:
        raise UsageError(f"--{error}") from None
    if not source.strip() or not source.isprintable():
        raise UsageError("--source must be printable text; leave it out to let senders name their own")
