"""Whether a request may go on. Every route needs a token unless it is named here as open."""

from typing import NamedTuple

from starlette.requests import Request

from webhookd.clock import Clock
from webhookd.config.model import Settings
from webhookd.outbox.tokens import Scope
from webhookd.web import paths
from webhookd.web.access import checks, sessions
from webhookd.web.access.checks import Headers
from webhookd.web.access.tokens import Grant, Tokens
from webhookd.web.refusals import Refusal

_OPEN = frozenset({"/healthz", "/readyz", "/login"})


class Sender(NamedTuple):
    """What remains to be done with the events of a request that was admitted."""

    secret: str | None = None  # The body must be signed with it.
    source: str | None = None  # It replaces the events' own.


_TRUSTED = Sender()


class Admission:
    """A request that may not go on raises a Refusal."""

    def __init__(self, tokens: Tokens, clock: Clock) -> None:
        self._tokens, self._clock = tokens, clock

    async def admit_sender(self, headers: Headers, settings: Settings, *, to_tenant: bool) -> Sender:
        """For a request that posts events, before its body is read."""
        offered, secret = checks.bearer(headers), settings.ingest_secret
        grant = None if offered is None else await self._tokens.recognise(offered, settings)
        if grant:
            _check_scope(grant, "ingest")
            return Sender(source=grant.source) if grant.source else _TRUSTED
        if secret and checks.is_signed(headers):  # A wrong Authorization header may be a proxy's.
            if not to_tenant:
                return Sender(secret=secret)
            if offered is not None:
                raise await self._refusal(offered)
            # A signature does not cover the path, so the request could be posted again to another tenant.
            raise Refusal(401, "a tenant's events need a token with the scope ingest, and not a signature")
        if to_tenant or not secret or b"authorization" in headers:
            raise await self._refusal(offered)
        raise Refusal(401, "this needs a signature made with the ingest secret, or the token")

    async def admit(self, request: Request, path: str, headers: Headers, settings: Settings) -> None:
        """For every request that posts no events. What the pages must know is left in `request.state`."""
        if path.startswith(paths.PORTAL):  # Its pages check the link, and use no cookie.
            return
        if path in _OPEN or path.startswith(paths.STATIC):
            return
        offered, reads = checks.bearer(headers), request.method == "GET"
        grant = None if offered is None else await self._tokens.recognise(offered, settings)
        # The API's writes carry no form token, so a cookie is not enough for them.
        if not grant and (reads or not path.startswith("/v1/")):
            session = await sessions.find(request, self._tokens, settings, self._clock.now())
            grant, request.state.form_token = session or (None, None)
        if not grant and path == "/metrics" and not await self._tokens.are_set_up(settings):
            checks.check_local(headers, settings)  # The service is then on loopback.
            return
        if not grant:
            if offered is None and sessions.is_offered(request):  # A cookie can be signed with a guess.
                await self._tokens.slow_a_wrong_guess()
            raise await self._refusal(offered)
        request.state.read_only = grant.scope == "read"
        _check_scope(grant, "read" if reads or path == "/logout" else "admin")

    async def _refusal(self, offered: bytes | None) -> Refusal:
        if offered is None:
            return Refusal(401, "this needs the token; send it as `Authorization: Bearer TOKEN`")
        await self._tokens.slow_a_wrong_guess()
        return Refusal(401, "the token is wrong")


def _check_scope(grant: Grant, needed: Scope) -> None:
    if grant.scope not in (needed, "admin"):
        raise Refusal(403, f"this needs a token with the scope {needed}, and yours has {grant.scope}")
