"""Who may do what: tokens and their scopes, dashboard sessions, and the routes that need neither."""

import asyncio
import hmac
import ipaddress
import math
import re
import secrets
import time
from collections import deque
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from webhookd.clock import Clock
from webhookd.config.environment import how_to_set
from webhookd.config.model import Settings
from webhookd.errors import ConfigError, OutboxError
from webhookd.instance import Instance
from webhookd.operations import tokens
from webhookd.outbox.tokens import Scope, StoredToken
from webhookd.web import paths
from webhookd.web.refusals import Refusal

Headers = dict[bytes, bytes]  # by lower-case name

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+))(?::[0-9]{1,5})?")
_OPEN = frozenset({"/healthz", "/readyz", "/login"})

SESSION_LIFETIME = 7 * 86400
DELAY = 0.5  # seconds for which the answer to a wrong token is held back
FREE_GUESSES = 5  # a minute, so that a typing mistake is answered at once
MOST_DELAYED = 32  # Each holds one of the server's connections, and right tokens need the rest.

_NOTICED_WITHIN = 1.0  # seconds after the first token is stored, from when /metrics asks for one
_LONGEST_WAIT = 0.25  # seconds; /healthz must answer while the database hangs


class Grant(NamedTuple):
    """What a right token allows."""

    scope: Scope
    session_key: str
    source: str | None = None
    proof: str = ""  # of a stored token; see `operations.tokens`
    name: str = "admin"  # a stored token's own


class TokenChecker:
    """Recognises the service's own token, that of `token_env` and the stored ones. Slows wrong guesses."""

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

    def admin_grant(self, settings: Settings) -> Grant | None:
        """For the token of `token_env`, or else the service's own. That token also signs its sessions."""
        token = settings.token or self._own
        return Grant("admin", session_key=token) if token else None

    def is_own(self, offered: bytes, settings: Settings) -> bool:
        return bool(self._own and not settings.token and hmac.compare_digest(offered, self._own.encode()))

    async def are_set_up(self, settings: Settings) -> bool:
        """Whether the operator has made a token or published the service, so that others may reach it."""
        if settings.token or is_published(settings):
            return True
        if not self.any_stored:
            await self.look_for_stored_tokens()
        return self.any_stored

    async def look_for_stored_tokens(self) -> None:
        """See whether a first token has been stored meanwhile.

        A busy service asks the outbox before the last answer is too old, so its requests never wait for it.
        """
        age = time.monotonic() - self._looked_at
        if age > _NOTICED_WITHIN / 2:
            self._look = self._look or asyncio.create_task(self._read_whether_stored())
            if age > _NOTICED_WITHIN:
                await asyncio.wait([self._look], timeout=_LONGEST_WAIT)

    async def recognise(self, offered: bytes, settings: Settings) -> Grant | None:
        offered, grant = offered.strip(), self.admin_grant(settings)
        if grant and hmac.compare_digest(offered, grant.session_key.strip().encode(errors="surrogateescape")):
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
        return Grant(found.scope, found.session_key, found.source, proof, found.name)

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

    async def _read_whether_stored(self) -> None:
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


class Sender(NamedTuple):
    """What remains to be done with the events of a request that was admitted."""

    secret: str | None = None  # The body must be signed with it.
    source: str | None = None  # It replaces the events' own.


_TRUSTED = Sender()


class Admission:
    """Every route needs a token unless it is named here as open. A refused request raises a Refusal."""

    def __init__(self, tokens: TokenChecker, clock: Clock) -> None:
        self._tokens, self._clock = tokens, clock

    async def admit_sender(self, headers: Headers, settings: Settings, *, to_tenant: bool) -> Sender:
        """For a request that posts events, before its body is read."""
        offered, secret = bearer(headers), settings.ingest_secret
        grant = None if offered is None else await self._tokens.recognise(offered, settings)
        if grant:
            _check_scope(grant, "ingest")
            return Sender(source=grant.source) if grant.source else _TRUSTED
        if secret and is_signed(headers):  # A wrong Authorization header may be a proxy's.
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
        offered, reads = bearer(headers), request.method == "GET"
        grant = None if offered is None else await self._tokens.recognise(offered, settings)
        # The API's writes carry no form token, so a cookie is not enough for them.
        if not grant and (reads or not path.startswith("/v1/")):
            session = await _find_session(request, self._tokens, settings, self._clock.now())
            grant, request.state.form_token = session or (None, None)
        if not grant and path == "/metrics" and not await self._tokens.are_set_up(settings):
            check_local(headers, settings)  # The service is then on loopback.
            return
        if not grant:
            if offered is None and has_cookie(request):  # A cookie can be signed with a guess.
                await self._tokens.slow_a_wrong_guess()
            raise await self._refusal(offered)
        request.state.read_only, request.state.who = grant.scope == "read", grant.name
        _check_scope(grant, "read" if reads or path == "/logout" else "admin")

    async def _refusal(self, offered: bytes | None) -> Refusal:
        if offered is None:
            return Refusal(401, "this needs the token; send it as `Authorization: Bearer TOKEN`")
        await self._tokens.slow_a_wrong_guess()
        return Refusal(401, "the token is wrong")


def _check_scope(grant: Grant, needed: Scope) -> None:
    if grant.scope not in (needed, "admin"):
        raise Refusal(403, f"this needs a token with the scope {needed}, and yours has {grant.scope}")


class Session(NamedTuple):
    """A browser's login. It lives in a signed cookie, so any `serve` that knows the token honours it."""

    grant: Grant
    form_token: str  # what its forms must carry against CSRF


def start_session(request: Request, response: Response, grant: Grant, now: float) -> None:
    claim = ".".join(filter(None, (str(int(now) + SESSION_LIFETIME), secrets.token_hex(16), grant.proof)))
    response.set_cookie(
        _cookie_name(request),
        f"{claim}.{_sign(grant, 'session', claim)}",
        max_age=SESSION_LIFETIME,
        path=_cookie_path(request),
        httponly=True,
        samesite="lax",  # so that a link in an alert opens the page
        # Behind a proxy that ends TLS, the browser's own word is the surest sign of HTTPS.
        secure=request.headers.get("origin", request.scope["scheme"]).startswith("https"),
    )


def end_session(request: Request, response: Response) -> None:
    response.delete_cookie(_cookie_name(request), path=_cookie_path(request))


def has_cookie(request: Request) -> bool:
    return _cookie_name(request) in request.cookies


async def _find_session(
    request: Request, tokens: TokenChecker, settings: Settings, now: float
) -> Session | None:
    """The request's session, unless it has expired or its token no longer works."""
    claim, _, signature = request.cookies.get(_cookie_name(request), "").rpartition(".")
    match claim.split("."):
        case [expires_at, _, proof]:
            grant = await tokens.stored(proof)
        case [expires_at, _]:
            grant = tokens.admin_grant(settings)
        case _:
            return None
    if grant is None or not is_same(signature, _sign(grant, "session", claim)) or int(expires_at) < now:
        return None
    return Session(grant, _sign(grant, "form", claim))


def is_same(offered: str, expected: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), expected.encode())


def _sign(grant: Grant, purpose: str, claim: str) -> str:
    message = f"webhookd {purpose} {claim}".encode(errors="replace")
    return hmac.digest(grant.session_key.encode(errors="surrogateescape"), message, "sha256").hex()


def _cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two instances on one host must not log each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    name = f"webhookd_{port}" if port.isascii() and port.isdigit() else "webhookd"
    return name + _cookie_path(request).rstrip("/").replace("/", "_")


def _cookie_path(request: Request) -> str:
    """The application that shares our host name is not sent the cookie."""
    return request.scope.get("root_path") or "/"


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to is up to whoever owns the name."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_published(settings: Settings) -> bool:
    """Whether a proxy brings requests from other machines. It may well make them look like local ones."""
    return bool(settings.public_url and not is_loopback(urlsplit(settings.public_url).hostname or ""))


def check_settings(
    settings: Settings, host: str, *, stored_tokens: bool = False, in_code: bool = False
) -> None:
    """Raise ConfigError unless it is safe to listen on this address with these settings."""
    for key, name, value in (
        ("token_env", settings.token_env, settings.token),
        ("ingest_secret_env", settings.ingest_secret_env, settings.ingest_secret),
    ):
        if name and not value:
            raise ConfigError(f"{key}: {name} is not set; {how_to_set(in_code)}")
    if settings.token and settings.token == settings.ingest_secret:
        raise ConfigError("the token and the ingest secret are the same, so every sender would be an admin")
    if not (settings.token or stored_tokens or is_loopback(host)):
        then = (
            "and give it to Outbox as `token`"
            if in_code
            else "put it in .env as WEBHOOKD_TOKEN, and set `token_env: WEBHOOKD_TOKEN` in the config's "
            "`webhookd:` block"
        )
        raise ConfigError(
            f"listening on {host} needs a token: make one with `webhookd secret`, {then}; "
            "or run `webhookd token create NAME --scope admin`"
        )


def check_local(headers: Headers, settings: Settings) -> None:
    """Where no token is asked for, keep out the web pages that a browser on this machine has open.

    A page of another site gives itself away by Origin, and one whose name now points here by Host.
    """
    _check_local(headers.get(b"host", b"localhost"), headers.get(b"origin"), settings.public_url)


@lru_cache(maxsize=16)
def _check_local(host: bytes, origin: bytes | None, public_url: str | None) -> None:
    address = host.lower().decode("latin-1")
    match = _HOST.fullmatch(address)
    if not match or not is_loopback(match[1] or match[2]):
        raise Refusal(403, "the Host header is not a loopback address; other names need a token")
    # A proxy on this machine may have put our own address in Host, where the browser had the proxy's.
    ours = {address, urlsplit(public_url).netloc.lower()} if public_url else {address}
    if origin is not None and origin.lower().decode("latin-1").partition("://")[2] not in ours:
        raise Refusal(403, "the Origin header names another site")


def bearer(headers: Headers) -> bytes | None:
    scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
    return offered if scheme.lower() == b"bearer" else None


def is_signed(headers: Headers) -> bool:
    return b"signature" in b" ".join(headers)
