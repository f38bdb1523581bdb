"""Every request passes here first: it is placed under the base path, admitted, and read within limits."""

from collections.abc import Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from webhookd.config.model import Settings
from webhookd.errors import ConfigError, VerificationError, WebhookdError
from webhookd.instance import Instance
from webhookd.web import intake, paths
from webhookd.web.access import Admission, Headers, TokenChecker, check_settings
from webhookd.web.limits import LARGEST_BODY, Bodies
from webhookd.web.refusals import Refusal

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_GUARDS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Gate:
    def __init__(
        self,
        instance: Instance,
        tokens: TokenChecker,
        host: str,
        base_path: str,
        app: ASGIApp,
        explain: Callable[[Request, WebhookdError], Response],
    ) -> None:
        self._instance, self._tokens, self._app, self._explain = instance, tokens, app, explain
        self._host, self._base_path = host, base_path
        self._admission = Admission(tokens, instance.clock)
        self._bodies = Bodies()
        self._intake = intake.Intake(instance, self._bodies)
        self._checked: Settings | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        paths.place_under(self._base_path, scope)
        path, headers = paths.route_path(scope), dict(scope["headers"])
        try:
            settings = self._instance.config.settings
            if settings is not self._checked:
                await self._check(settings)
            if scope["method"] == "POST" and (route := intake.ROUTE.fullmatch(path)):
                sender = await self._admission.admit_sender(headers, settings, to_tenant=bool(route[1]))
                tenant = route[1] and paths.tenant_in(route[1])
                try:
                    await self._intake.post(scope, headers, receive, send, sender, tenant)
                except VerificationError:
                    if b"authorization" in headers:  # A made-up signature must not speed up a guess.
                        await self._tokens.slow_a_wrong_guess()
                    raise
                return
            if scope["method"] == "HEAD":  # uvicorn leaves out the body
                scope = {**scope, "method": "GET"}
            await self._admission.admit(Request(scope), path, headers, settings)
            await self._pass_on(scope, headers, receive, _guarded(scope, send))
        except WebhookdError as error:
            await self._explain(Request(scope), error)(scope, receive, _guarded(scope, send))
        except ClientDisconnect:
            pass

    async def _check(self, settings: Settings) -> None:
        """After an edit that would have kept `serve` from starting, every request is refused."""
        if not settings.token:
            await self._tokens.look_for_stored_tokens()
        try:
            check_settings(settings, self._host, stored_tokens=self._tokens.any_stored)
        except ConfigError as error:
            raise Refusal(503, str(error)) from None
        self._checked = settings

    async def _pass_on(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        body = await self._bodies.read(headers, receive, LARGEST_BODY)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        try:
            await self._app(scope, receive_again, send)
        finally:
            self._bodies.release(body)


def _guarded(scope: Scope, send: Send) -> Send:
    path = paths.route_path(scope)
    caching = b"no-cache" if path.startswith(paths.STATIC) else b"no-store"
    # A portal's address is a secret. Elsewhere no-referrer would make our own forms send `Origin: null`.
    referrer = b"no-referrer" if path.startswith(paths.PORTAL) else b"same-origin"
    added = [*_GUARDS, (b"cache-control", caching), (b"referrer-policy", referrer)]

    async def send_guarded(message: Message) -> None:
        if message["type"] == "http.response.start":
            own = dict(message["headers"])  # The portal's pages bring a policy that allows their stylesheet.
            message["headers"] = [*message["headers"], *(each for each in added if each[0] not in own)]
        await send(message)

    return send_guarded
