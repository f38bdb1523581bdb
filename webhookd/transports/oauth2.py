"""OAuth2 client credentials. Authlib writes the token request, and it goes to a transport like any other.

Authlib's httpx client is no use here: it is built on httpx2 wherever that is installed, and then refuses an
httpx transport. It would also log the token's URL, and read an answer of any length.
"""

import asyncio
from base64 import b64encode
from collections.abc import Awaitable, Callable
from http.client import responses
from time import monotonic
from typing import Annotated

import httpx
import msgspec
from authlib.common.urls import add_params_to_qs
from authlib.oauth2 import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_token_request

from webhookd import __version__
from webhookd.clock import span
from webhookd.config import Endpoint, OAuth2
from webhookd.formats.request import Request
from webhookd.outcome import Answer
from webhookd.transports.faults import NoToken

Ask = Callable[[Request, float], Awaitable[Answer]]  # sends to the token server until a deadline

_MARGIN = 60.0  # a token is renewed this long before it expires; a short-lived one, with a fifth of it left
_USUAL_LIFE = 3600.0  # for a token that names none
_FIRST_PAUSE, _LONGEST_PAUSE = 60.0, 3600.0  # between renewals that do not help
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


class Bearer:
    """One endpoint's token, which its senders share. To keep the endpoint here would leak it on a reload."""

    def __init__(self) -> None:
        self._token = ""
        self._renew_at = 0.0
        self._life_is_known = False
        self._given_up_at = self._pause = 0.0
        self._fetching: asyncio.Task[str | httpx.TransportError] | None = None
        # The standard has the secret form-encoded in a Basic header. Many servers take it only in the form,
        # and some do not decode it. The way that last worked is first.
        self._ways = ["client_secret_basic", "client_secret_post", "unencoded"]

    async def get(self, endpoint: Endpoint, ask: Ask, now: float, deadline: float) -> str:
        """A token to send. Raises NoToken."""
        if self._token and now < self._renew_at:
            return self._token
        if self._fetching is None:
            self._fetching = asyncio.create_task(self._fetch_once(endpoint, ask, now))
        fetching = self._fetching
        await asyncio.wait([fetching], timeout=deadline - monotonic())
        if not fetching.done():
            raise NoToken(f"no answer within {span(endpoint.timeout)}")
        if isinstance(result := fetching.result(), str):
            return result
        raise NoToken(str(result)) from result

    def is_refusal(self, status: int) -> bool:
        """Some receivers say 403 to an expired token, which matters only if its end cannot be foreseen."""
        return status == 401 or (status == 403 and not self._life_is_known)

    def give_up(self, refused: str, now: float) -> bool:
        """Return whether `get` now has another token to try. While new ones do not help, that gets rarer."""
        if refused != self._token:
            return True
        if now < self._given_up_at + self._pause:
            return False
        self._token, self._given_up_at = "", now
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        return True

    def note_that_renewing_helped(self) -> None:
        self._pause = 0.0

    async def aclose(self) -> None:
        if self._fetching is not None:
            self._fetching.cancel()
            await asyncio.wait([self._fetching])

    async def _fetch_once(self, endpoint: Endpoint, ask: Ask, now: float) -> str | httpx.TransportError:
        assert endpoint.oauth2
        try:
            granted = await self._fetch(endpoint.oauth2, ask, monotonic() + endpoint.timeout)
        except NoToken as error:
            return error  # If it were raised, asyncio would log it when every sender has stopped waiting.
        finally:
            self._fetching = None
        life = granted.expires_in if granted.expires_in and granted.expires_in > 0 else None
        self._token, self._life_is_known = granted.access_token, life is not None
        life = life or _USUAL_LIFE
        self._renew_at = now + life - min(_MARGIN, life / 5)
        return self._token

    async def _fetch(self, oauth2: OAuth2, ask: Ask, deadline: float) -> _Granted:
        tried: list[Request] = []
        refusals: list[Answer] = []
        for way in self._ways:
            if (request := _token_request(oauth2, way)) in tried:
                continue  # Encoding changes nothing in these credentials.
            tried.append(request)
            answer = await ask(request, deadline)
            if granted := _granted(answer):
                self._ways.sort(key=way.__ne__)
                return granted
            refusals.append(answer)
            if answer.status not in (400, 401, 403) and _error_code(answer) != "invalid_client":
                break
        # A complaint about anything but the client comes from the way that the server understood.
        telling = (each for each in refusals if _error_code(each) not in ("", "invalid_client"))
        raise NoToken(_refusal(next(telling, refusals[-1])))


def _token_request(oauth2: OAuth2, way: str) -> Request:
    form = prepare_token_request("client_credentials", scope=oauth2.scope)
    form, headers = add_params_to_qs(form, list(oauth2.params.items())), dict(_HEADERS)
    if way == "unencoded":  # in UTF-8, as curl sends it; Authlib's would be Latin-1
        login = f"{oauth2.client_id}:{oauth2.client_secret}".encode()
        headers["Authorization"] = f"Basic {b64encode(login).decode()}"
    else:
        client = ClientAuth(oauth2.client_id, oauth2.client_secret, way)
        _, signed, form = client.prepare("POST", oauth2.token_url, headers, form)
        headers = dict(signed)
    body = form.encode()
    return Request(oauth2.token_url, [*headers.items(), ("Content-Length", str(len(body)))], body)


def _granted(answer: Answer) -> _Granted | None:
    try:
        return msgspec.json.decode(answer.body, type=_Granted, strict=False) if answer.status < 300 else None
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None


def _error_code(answer: Answer) -> str:
    try:
        return msgspec.json.decode(answer.body, type=_Refused).error
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return ""


def _refusal(answer: Answer) -> str:
    words, code = f"HTTP {answer.status} {responses.get(answer.status, '')}".rstrip(), _error_code(answer)
    words += f" ({code})" if code else ""
    hints = {"invalid_client": "oauth2.client_id and its secret", "invalid_scope": "oauth2.scope"}
    if code in hints:
        return f"{words}; check {hints[code]}"
    return f"{words}, but no usable access_token; check oauth2.token_url" if answer.status < 300 else words
