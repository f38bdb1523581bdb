"""A browser's login. It lives in a signed cookie, so any `serve` that knows the same token honours it."""

import hmac
import secrets
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from webhookd.config.model import Settings
from webhookd.web.access.tokens import Grant, Tokens

LIFETIME = 7 * 86400


class Session(NamedTuple):
    grant: Grant
    form_token: str  # what its forms must carry against CSRF


def start(request: Request, response: Response, grant: Grant, now: float) -> None:
    claim = ".".join(filter(None, (str(int(now) + LIFETIME), secrets.token_hex(16), grant.proof)))
    response.set_cookie(
        _cookie_name(request),
        f"{claim}.{_sign(grant, 'session', claim)}",
        max_age=LIFETIME,
        path=_cookie_path(request),
        httponly=True,
        samesite="lax",  # so that a link in an alert opens the page
        # Behind a proxy that ends TLS, the browser's own word is the surest sign of HTTPS.
        secure=request.headers.get("origin", request.scope["scheme"]).startswith("https"),
    )


def end(request: Request, response: Response) -> None:
    response.delete_cookie(_cookie_name(request), path=_cookie_path(request))


def is_offered(request: Request) -> bool:
    return _cookie_name(request) in request.cookies


async def find(request: Request, tokens: Tokens, settings: Settings, now: float) -> Session | None:
    """The request's session, unless it has expired or its token no longer works."""
    claim, _, signature = request.cookies.get(_cookie_name(request), "").rpartition(".")
    match claim.split("."):
        case [expires_at, _, proof]:
            grant = await tokens.stored(proof)
        case [expires_at, _]:
            grant = tokens.unstored(settings)
        case _:
            return None
    if grant is None or not same(signature, _sign(grant, "session", claim)) or int(expires_at) < now:
        return None
    return Session(grant, _sign(grant, "form", claim))


def same(offered: str, expected: str) -> bool:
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
