"""One attempt: a request under one deadline, and what its answer means."""

from time import monotonic
from typing import TYPE_CHECKING, Self
from weakref import WeakKeyDictionary

import httpx
from msgspec.structs import replace

from webhookd.config import Endpoint
from webhookd.formats.answers import read_answer
from webhookd.formats.request import Request
from webhookd.outcome import Answer, Outcome
from webhookd.redaction.known import without
from webhookd.transports import apprise, faults
from webhookd.transports.pool import Pool
from webhookd.transports.target import Target, target_of

if TYPE_CHECKING:
    from webhookd.transports.auth import Tokens


class Client:
    def __init__(self, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._given = transport
        self._pool = Pool()
        self._targets: WeakKeyDictionary[Endpoint, Target] = WeakKeyDictionary()
        self._tokens: WeakKeyDictionary[Endpoint, Tokens] = WeakKeyDictionary()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for tokens in list(self._tokens.values()):
            await tokens.aclose()
        await self._pool.aclose()

    def close_stale(self) -> None:
        """Close the connections that have been idle for too long."""
        self._pool.close_stale()

    async def attempt(
        self,
        endpoint: Endpoint,
        request: Request,
        *,
        now: float,
        uncertain: bool = False,
        last_status: int | None = None,
        gateway: bool = False,
    ) -> tuple[Outcome, Answer | None]:
        """Never raises for anything that the network or the receiver does. The caller redacts the result."""
        deadline = monotonic() + endpoint.timeout
        if endpoint.format == "apprise":
            return await apprise.notify(endpoint, request, deadline), None
        target = self._targets.get(endpoint)
        try:
            if target is None or target.url != request.url:
                own_host = any(name.lower() == "host" for name, _ in request.headers)
                target = target_of(request.url, endpoint, own_host=own_host, last=target)
                self._targets[endpoint] = target
            if endpoint.oauth2:
                answer, repeated = await self._exchange_with_token(endpoint, target, request, now, deadline)
            else:
                head = target.head(request.method, request.headers)
                answer, repeated = await self._pool.exchange(
                    target.route, head, request.body, deadline, endpoint.tenant
                )
        except faults.FAULTS as error:
            return faults.explain(error, endpoint, target.address if target else ""), None
        uncertain = uncertain or repeated
        return read_answer(endpoint, answer, now=now, uncertain=uncertain, last_status=last_status), answer

    async def _exchange_with_token(
        self, endpoint: Endpoint, target: Target, request: Request, now: float, deadline: float
    ) -> tuple[Answer, bool]:
        """A 401 may mean that the token was revoked, so the request is then sent once more with a new one."""
        from webhookd.transports.auth import Tokens  # few configs need Authlib, which is slow to load

        tokens = self._tokens.get(endpoint) or self._tokens.setdefault(endpoint, Tokens(self._pool))
        used: list[str] = []
        while True:
            used.append(await tokens.get(endpoint, now, deadline, refused=used[0] if used else ""))
            head = target.head(request.method, [*request.headers, ("Authorization", f"Bearer {used[-1]}")])
            answer, repeated = await self._pool.exchange(target.route, head, request.body, deadline)
            if answer.status != 401 or len(used) > 1:
                # The redactor does not know these tokens, and the answer may echo them.
                return replace(answer, body=answer.body and without(used, answer.body)), repeated
