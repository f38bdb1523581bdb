"""Logging in to the dashboard, and out."""

import re

from fastapi import APIRouter, Request, Response

from webhookd.web.access import TokenChecker, end_session, start_session
from webhookd.web.dashboard.rendering import render, see
from webhookd.web.inputs import Form, OpenForm, Served

router = APIRouter()

_OUR_OWN = re.compile(r"/(?:[a-z][!-~]*)?")  # a browser reads `//host` and `/\host` as another site


def form(request: Request, *, back: str, wrong: str | None = None) -> Response:
    return render(request, "login.html", back=back, wrong=wrong)


@router.get("/login")
async def login_page(request: Request, instance: Served, token: str | None = None) -> Response:
    """With `token`, it is the link that `serve` prints. No other token is taken from an address."""
    if token is None:
        return form(request, back="/")
    tokens: TokenChecker = request.app.state.tokens
    settings = instance.config.settings
    if not (
        tokens.is_own(token.encode(errors="replace"), settings) and (grant := tokens.admin_grant(settings))
    ):
        return await _refuse(request, "/", "That link does not work. Use the one that was printed last.")
    response = see(request, "/")
    start_session(request, response, grant, instance.clock.now())
    return response


@router.post("/login")
async def log_in(request: Request, instance: Served, fields: OpenForm) -> Response:
    tokens: TokenChecker = request.app.state.tokens
    settings, back = instance.config.settings, fields.get("back", "/")
    response: Response = see(request, back if _OUR_OWN.fullmatch(back) else "/")
    grant = await tokens.recognise(fields.get("token", "").encode(), settings)
    if grant and grant.scope == "ingest":
        response = form(request, back=back, wrong="That token can only post events.")
        response.status_code = 403
    elif grant:
        start_session(request, response, grant, instance.clock.now())
    else:
        response = await _refuse(request, back, "That is not the token.")
    return response


@router.post("/logout")
async def log_out(request: Request, _: Form) -> Response:
    response = see(request, "/login")
    end_session(request, response)
    return response


async def _refuse(request: Request, back: str, why: str) -> Response:
    await request.app.state.tokens.slow_a_wrong_guess()
    response = form(request, back=back, wrong=why)
    response.status_code, response.headers["www-authenticate"] = 401, "Bearer"
    return response
