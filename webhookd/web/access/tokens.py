"""Recognising the service's own token, that of `token_env` and the stored ones, and slowing wrong guesses."""

import asyncio
import math
import time
from collections import deque
from hmac import compare_digest
from typing import NamedTuple

from webhookd.config.model import Settings
from webhookd.errors import OutboxError
from webhookd.instance import Instance
from webhookd.operations import tokens
from webhookd.outbox.tokens import Scope, StoredToken
from webhookd.web.access.checks import is_published
from webhookd.web.refusals import Refusal

DELAY = 0.5  # seconds for which the answer to a wrong token is held back
FREE_GUESSES = 5  # a minute, so that a typing mistake is answered at once
MOST_DELAYED = 32  # Each holds one of the server's connections, and right tokens need the rest.

_NOTICED_WITHIN = 1.0  # seconds
_LONGEST_WAIT = 0.25  # seconds; /healthz must answer while the database hangs


class Grant(NamedTuple):
    """What a right token allows."""

    scope: Scope
    session_key: str
    source: str | None = None
    proof: str = ""  # of a stored token; see `operations.tokens`


class Tokens:
    def __init__(self, instance: Instance, *, any_stored: bool, own: str | None = None) -> None:
        self._instance, self._own = instance, own
        self.any_stored = any_stored  # It never turns false again, whatever becomes of the outbox.
        self._looked_at = -math.inf
        self._look: asyncio.Task[None] | None = None
        self._wanted: set[str] = set()
        self._next_read: asyncio.Task[dict[str, StoredToken]] | None = None
        self._reading = asyncio.Lock()
        self._wrong_at: deque[float] = deque(maxlen=FREE_GUESSES + 1)
        self._delayed = 0

    def unstored(self, settings: Settings) -> Grant | None:
        """What the token of `token_env` allows, or else the service's own. Each is its sessions' key."""
        token = settings.token or self._own
        return Grant("admin", session_key=token) if token else None

    def is_own(self, offered: bytes, settings: Settings) -> bool:
        return bool(self._own and not settings.token and compare_digest(offered, self._own.encode()))

    async def are_set_up(self, settings: Settings) -> bool:
        """Whether the operator has made a token or published the service, so that others may reach it."""
        if settings.token or is_published(settings):
            return True
        if not self.any_stored:
            await self.notice_the_first()
        return self.any_stored

    async def notice_the_first(self) -> None:
        """Look for a first stored token. A busy service looks early, and never waits."""
        age = time.monotonic() - self._looked_at
        if age > _NOTICED_WITHIN / 2:
            self._look = self._look or asyncio.create_task(self._look_for_the_first())
            if age > _NOTICED_WITHIN:
                await asyncio.wait([self._look], timeout=_LONGEST_WAIT)

    async def recognise(self, offered: bytes, settings: Settings) -> Grant | None:
        offered, grant = offered.strip(), self.unstored(settings)
        if grant and compare_digest(offered, grant.session_key.strip().encode(errors="surrogateescape")):
            return grant
        if offered.startswith(tokens.PREFIX.encode()):
            return await self.stored(tokens.proof_of(offered))
        return None

    async def stored(self, proof: str) -> Grant | None:
        """Nothing is cached, so a revocation counts at once. Requests that come together share a read."""
        digest = tokens.digest_of(proof)
        self._wanted.add(digest)
        self._next_read = self._next_read or asyncio.create_task(self._read())
        found = (await asyncio.shield(self._next_read)).get(digest)
        if found is None:
            return None
        self.any_stored = True
        return Grant(found.scope, found.session_key, found.source, proof)

    async def slow_a_wrong_guess(self) -> None:
        """Only the answers to wrong tokens wait, so a stranger cannot hold up anyone who has a right one."""
        now = self._instance.clock.now()
        self._wrong_at.append(now)
        if len(self._wrong_at) <= FREE_GUESSES or now - self._wrong_at[0] > 60:
            return
        if self._delayed >= MOST_DELAYED:
            raise Refusal(429, "the token is wrong, and too many wrong ones have been tried")
        self._delayed += 1
        try:
            await asyncio.sleep(DELAY)
        finally:
            self._delayed -= 1

    async def _look_for_the_first(self) -> None:
        try:
            if await asyncio.to_thread(tokens.ever_created, self._instance):
                self.any_stored = True
        except OutboxError:
            pass  # A request that needs the outbox reports this itself.
        finally:
            self._look, self._looked_at = None, time.monotonic()

    async def _read(self) -> dict[str, StoredToken]:
        async with self._reading:
            # A request that comes from here on waits for the next read: this one may miss a revocation.
            wanted, self._wanted, self._next_read = self._wanted, set(), None
            try:
                return await asyncio.to_thread(tokens.find, self._instance, wanted)
            except OutboxError:
                # The cause would tell a stranger where the database is.
                raise Refusal(503, "tokens cannot be checked while the database is away; try again") from None
