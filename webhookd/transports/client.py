"""One attempt: choose the transport, give it an httpx request under one deadline, and read its answer.

There is no `httpx.AsyncClient` here. It would log secret URLs, share cookies between tenants, and more than
double the CPU of a request.

What httpx has no words for goes in extensions. A request has a `deadline`, by `monotonic`. A response has
`cut_short` if its body did not end, and `repeated` if the request had to be sent twice.
"""

import zlib
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, Self, cast
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import httpx
from msgspec.structs import replace

from webhookd.config import Endpoint
from webhookd.formats.answers import read_answer
from webhookd.formats.request import Request
from webhookd.outcome import MOST_READ, Answer, Gap, Outcome, Result
from webhookd.redaction.known import without
from webhookd.transports import apprise, faults
from webhookd.transports.direct import QuickRequest
from webhookd.transports.given import GivenTransport
from webhookd.transports.network import NetworkTransport, Pool
from webhookd.transports.routes import route_to

if TYPE_CHECKING:
    from webhookd.transports.oauth2 import Bearer

_GZIP_START = b"\x1f\x8b"
_UNREADABLE = frozenset({"br", "zstd", "compress"})  # Other words than these and gzip's mean no compression.


class _Target(NamedTuple):
    """Where an endpoint's requests go, worked out once."""

    text: str
    url: httpx.URL
    host_header: list[tuple[str, str]]  # empty if the entry has its own
    transport: httpx.AsyncBaseTransport


class Client:
    def __init__(self, transport: httpx.AsyncBaseTransport | None = None) -> None:
        """`transport` takes the place of the network. It is the application's, so it is never closed here."""
        self._given = None if transport is None else GivenTransport(transport)
        self._pool = Pool()
        self._targets: WeakKeyDictionary[Endpoint, _Target] = WeakKeyDictionary()
        self._bearers: WeakKeyDictionary[Endpoint, Bearer] = WeakKeyDictionary()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for bearer in list(self._bearers.values()):
            await bearer.aclose()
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
        """Never raises for anything that the network or the receiver does. The caller redacts the result.

        Raises ShortageError if this machine lacks files, memory or ports. The request then never left.
        """
        deadline = monotonic() + endpoint.timeout
        while True:
            target = None
            try:
                target = self._target(endpoint, request)
                if isinstance(target.transport, apprise.AppriseTransport):
                    await _exchange(target, request, deadline)
                    return Outcome(Result.DELIVERED), None
                if endpoint.oauth2:
                    answer = await self._exchange_with_token(endpoint, target, request, now, deadline)
                else:
                    answer = await _exchange(target, request, deadline)
                break
            except httpx.TransportError as error:
                shortage = faults.shortage_behind(error) if isinstance(error, faults.NEVER_LEFT) else None
                if shortage is None:
                    return _explain(error, endpoint, target), None
            # The request has a second chance with what the idle connections held, if there is time for it.
            if not await self._pool.close_idle() or deadline - monotonic() < endpoint.timeout / 2:
                raise shortage
        uncertain = uncertain or answer.repeated
        outcome = read_answer(
            endpoint, answer, now=now, uncertain=uncertain, last_status=last_status, gateway=gateway
        )
        if answer.repeated and outcome.result is not Result.DELIVERED:
            outcome = replace(outcome, uncertain=True)
        return outcome, answer

    async def check(self, endpoint: Endpoint) -> tuple[bool | None, str]:
        """Connect as an attempt would, send nothing, and say whether that worked and what was found.

        The first value is None if nothing could be checked. The text is not redacted.
        """
        if endpoint.format == "apprise":
            return None, "not checked, since Apprise makes its own connections"
        works, words = await self._check(endpoint, endpoint.url)
        if works and endpoint.oauth2:
            works, about_tokens = await self._check(endpoint, endpoint.oauth2.token_url)
            words += f"; the token server: {about_tokens}"
        return works, words

    async def _check(self, endpoint: Endpoint, url: str) -> tuple[bool | None, str]:
        parts, target = urlsplit(url), None
        try:
            target = self._new_target(endpoint, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
            if not isinstance(target.transport, NetworkTransport):
                return None, "not checked, since the application's transport makes its own connections"
            await target.transport.check(monotonic() + endpoint.timeout)
        except httpx.TransportError as error:
            shortage = faults.shortage_behind(error)
            return False, str(shortage) if shortage else _explain(error, endpoint, target).detail
        route = target.transport.route
        if route.is_forwarded:
            return True, "connected to the proxy, which reaches an http:// receiver only for a request"
        trusted = ", and its certificate is trusted" if route.tls else ""
        return True, f"connected to {_address(target, endpoint)}{trusted}"

    def _target(self, endpoint: Endpoint, request: Request) -> _Target:
        target = self._targets.get(endpoint)
        if target is None or target.text != request.url:
            target = self._new_target(endpoint, request.url, target)
            if any(name.lower() == "host" for name, _ in request.headers):
                target.host_header.clear()
            self._targets[endpoint] = target
        return target

    def _new_target(self, endpoint: Endpoint, text: str, last: _Target | None = None) -> _Target:
        """This chooses the transport. The `last` one serves again if only the path and the query differ."""
        if endpoint.format == "apprise":
            transport = last.transport if last else self._given or apprise.AppriseTransport(endpoint)
            return _Target(text, apprise.URL, [("Host", apprise.URL.host)], transport)
        try:
            url = httpx.URL(text)
        except httpx.InvalidURL:
            raise faults.RouteError("the URL is not valid") from None
        if url.scheme != "https" and not endpoint.allow_http:
            raise faults.NotHttps("http:// is not allowed")
        if last and (last.url.scheme, last.url.netloc) == (url.scheme, url.netloc):
            transport = last.transport
        else:
            transport = self._given or NetworkTransport(self._pool, route_to(url, endpoint), endpoint.tenant)
        return _Target(text, url, [("Host", url.netloc.decode())], transport)

    async def _exchange_with_token(
        self, endpoint: Endpoint, target: _Target, request: Request, now: float, deadline: float
    ) -> Answer:
        """A refusal may mean that the token was revoked, so the request goes once more with a new one."""
        bearer = self._bearers.get(endpoint) or self._bearers.setdefault(endpoint, _new_bearer())
        used: list[str] = []

        async def send() -> Answer:
            used.append(await bearer.get(endpoint, partial(self._ask_for_token, endpoint), now, deadline))
            headers = [*request.headers, ("Authorization", f"Bearer {used[-1]}")]
            return await _exchange(target, replace(request, headers=headers), deadline)

        answer = await send()
        if bearer.is_refusal(answer.status) and bearer.give_up(used[0], now):
            answer = await send()
            if answer.status not in (401, 403):
                bearer.note_that_renewing_helped()
        # The redactor does not know these tokens, and the answer may echo them.
        return replace(answer, body=answer.body and without(used, answer.body))

    async def _ask_for_token(self, endpoint: Endpoint, request: Request, deadline: float) -> Answer:
        target = None
        try:
            target = self._new_target(endpoint, request.url)
            return await _exchange(target, request, deadline)
        except httpx.TransportError as error:
            detail = _explain(error, endpoint, target).detail
            raise faults.NoToken(detail.replace("the receiver", "it")) from error


def _new_bearer() -> "Bearer":
    try:
        from webhookd.transports.oauth2 import Bearer  # Few configs need Authlib, which is slow to load.
    except OSError as error:
        raise faults.RouteError(f"cannot load Authlib: {error.strerror}") from error
    return Bearer()


def _explain(error: httpx.TransportError, endpoint: Endpoint, target: _Target | None) -> Outcome:
    if target and isinstance(target.transport, apprise.AppriseTransport):
        result = Result.DOWN if isinstance(error, faults.NEVER_LEFT) else Result.ERROR
        return Outcome(result, detail=str(error), uncertain=isinstance(error, httpx.ReadTimeout))
    return faults.explain(error, endpoint, _address(target, endpoint) if target else "")


def _address(target: _Target, endpoint: Endpoint) -> str:
    """For messages. A tenant is not told of the proxy."""
    proxied = isinstance(target.transport, NetworkTransport) and target.transport.route.proxy
    return target.url.netloc.decode() + (" through the proxy" if proxied and endpoint.tenant is None else "")


async def _exchange(target: _Target, request: Request, deadline: float) -> Answer:
    """Every request passes through here. Raises httpx.TransportError if no status came back."""
    extensions = {"deadline": deadline, "url": request.url}
    sent = QuickRequest(
        request.method, target.url, target.host_header + request.headers, request.body, extensions
    )
    response = await target.transport.handle_async_request(sent)
    # Each of our transports has read the body by now, within the deadline and a bound.
    body = b"".join(cast(httpx.ByteStream, response.stream))
    gap = Gap.LONG if len(body) > MOST_READ else Gap.CUT if "cut_short" in response.extensions else None
    headers = {
        name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers.raw
    }
    if body and "content-encoding" in headers:
        body, gap = _decoded(body, gap, headers["content-encoding"].strip().lower())
    return Answer(response.status_code, headers, body[:MOST_READ], gap, "repeated" in response.extensions)


def _decoded(body: bytes, gap: Gap | None, coding: str) -> tuple[bytes, Gap | None]:
    """httpx's own decoders have no bound, and 64 KiB of gzip can hold 64 MiB."""
    if coding in _UNREADABLE:
        return body, Gap.PACKED
    if coding != "deflate" and not _GZIP_START.startswith(body[:2]):
        return body, gap
    # The first takes gzip's header or zlib's. Some servers send deflate with no header at all.
    for window in (zlib.MAX_WBITS + 32, *([-zlib.MAX_WBITS] if coding == "deflate" else [])):
        with suppress(zlib.error):
            inflater = zlib.decompressobj(window)
            plain = inflater.decompress(body, MOST_READ + 1)
            return plain, Gap.LONG if len(plain) > MOST_READ else None if inflater.eof else gap or Gap.CUT
    return b"", Gap.CUT
