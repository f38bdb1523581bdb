"""OAuth2 client credentials. Authlib writes the token request, and it travels as the endpoint's own do."""

import asyncio
from http.client import responses
from time import monotonic
from typing import Annotated

import msgspec
from authlib.common.urls import add_params_to_qs
from authlib.oauth2 import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_token_request

from webhookd import __version__
from webhookd.clock import span
from webhookd.config import Endpoint
from webhookd.outcome import Answer
from webhookd.transports import faults
from webhookd.transports.faults import NoToken
from webhookd.transports.pool import Pool
from webhookd.transports.target import target_of

_MARGIN = 60.0  # a token is renewed this long before it expires; a short-lived one, with a fifth of it left
_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/x-www-form-urlencoded",
    "User-Agent": f"webhookd/{__version__}",
}


class _Granted(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]  # it must be safe in a header
    expires_in: float | None = None


class _Refused(msgspec.Struct):
    error: Annotated[str, msgspec.Meta(pattern=r"^[a-z_]{1,40}\Z")]  # a code; free text may echo the secret


class Tokens:
    """One endpoint's token, which its senders share. To keep the endpoint here would leak it on a reload."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._token = ""
        self._renew_at = 0.0
        self._fetching: asyncio.Task[str | NoToken] | None = None
        self._ways = ["client_secret_basic", "client_secret_post"]  # the one that last worked is first

    async def get(self, endpoint: Endpoint, now: float, deadline: float, *, refused: str = "") -> str:
        """A token to send. `refused` is one that has just met a 401. Raises NoToken."""
        if self._token and self._token == refused:
            self._token = ""
        if self._token and now < self._renew_at:
            return self._token
        if self._fetching is None:
            self._fetching = asyncio.create_task(self._fetch_once(endpoint, now))
        fetching = self._fetching
        await asyncio.wait([fetching], timeout=deadline - monotonic())
        result = (
            fetching.result() if fetching.done() else NoToken(f"no answer within {span(endpoint.timeout)}")
        )
        if isinstance(result, NoToken):
            raise NoToken(*result.args)
        return result

    async def aclose(self) -> None:
        if self._fetching is not None:
            self._fetching.cancel()
            await asyncio.wait([self._fetching])

    async def _fetch_once(self, endpoint: Endpoint, now: float) -> str | NoToken:
        try:
            granted = await self._fetch(endpoint, monotonic() + endpoint.timeout)
        except NoToken as error:
            return NoToken(*error.args)
        finally:
            self._fetching = None
        life = granted.expires_in if granted.expires_in and granted.expires_in > 0 else None
        self._token = granted.access_token
        self._renew_at = now + life - min(_MARGIN, life / 5) if life else float("inf")
        return self._token

    async def _fetch(self, endpoint: Endpoint, deadline: float) -> _Granted:
        """The standard has the secret in a Basic header, but many servers take it only in the form."""
        answer = await self._ask(endpoint, self._ways[0], deadline)
        if answer.status in (400, 401, 403):
            second = await self._ask(endpoint, self._ways[1], deadline)
            if second.status == 200:
                self._ways.reverse()
            if second.status == 200 or _error_code(answer) in ("", "invalid_client"):
                answer = second
        if not 200 <= answer.status < 300:
            raise NoToken(_refusal(answer))
        try:
            return msgspec.json.decode(answer.body, type=_Granted, strict=False)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            raise NoToken(_refusal(answer) + ", but no usable access_token; check oauth2.token_url") from None

    async def _ask(self, endpoint: Endpoint, way: str, deadline: float) -> Answer:
        oauth2, address = endpoint.oauth2, ""
        assert oauth2
        form = prepare_token_request("client_credentials", scope=oauth2.scope)
        url, headers, form = ClientAuth(oauth2.client_id, oauth2.client_secret, way).prepare(
            "POST", oauth2.token_url, dict(_HEADERS), add_params_to_qs(form, list(oauth2.params.items()))
        )
        body = form.encode()
        try:
            target = target_of(url, endpoint)
            address = target.address
            head = target.head("POST", {**headers, "Content-Length": str(len(body))}.items())
            return (await self._pool.exchange(target.route, head, body, deadline))[0]
        except faults.FAULTS as error:
            detail = faults.explain(error, endpoint, address).detail
            raise NoToken(detail.replace("the receiver", "it")) from None


def _error_code(answer: Answer) -> str:
    try:
        return msgspec.json.decode(answer.body, type=_Refused).error
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return ""


def _refusal(answer: Answer) -> str:
    words, code = f"HTTP {answer.status} {responses.get(answer.status, '')}".rstrip(), _error_code(answer)
    hints = {"invalid_client": "oauth2.client_id and its secret", "invalid_scope": "oauth2.scope"}
    return words + (f" ({code})" if code else "") + (f"; check {hints[code]}" if code in hints else "")
