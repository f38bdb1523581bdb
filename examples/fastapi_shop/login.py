"""The shop's own login, which knows nothing of webhooks. Yours takes its place."""

import hashlib
import secrets
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.templating import Jinja2Templates
from models import HERE, Customer, engine
from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

router = APIRouter()
templates = Jinja2Templates(HERE / "templates")


def signed_in(request: Request) -> Customer:
    """A visitor who is not signed in is sent to the login page."""
    with Session(engine) as session:
        customer = session.scalar(select(Customer).filter_by(session=request.cookies.get("session", "")))
    if customer is None:
        raise HTTPException(303, headers={"Location": "/login"})
    return customer


async def typed(request: Request) -> tuple[str, str]:
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    return form.get("username", ""), form.get("password", "")


SignedIn = Annotated[Customer, Depends(signed_in)]
Typed = Annotated[tuple[str, str], Depends(typed)]


def hashed(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=5)


@router.get("/login")
def form(request: Request) -> Response:
    return templates.TemplateResponse(request, "login.html")


@router.post("/login")
def sign_in(request: Request, typed: Typed) -> Response:
    name, password = typed
    with Session(engine) as session, session.begin():
        customer = session.scalar(select(Customer).filter_by(name=name))
        if not (customer and secrets.compare_digest(hashed(password, customer.salt), customer.password_hash)):
            return templates.TemplateResponse(request, "login.html", {"error": "That is not right."}, 400)
        token = customer.session = secrets.token_urlsafe()
    response = RedirectResponse("/", 303)
    response.set_cookie("session", token, httponly=True, samesite="lax")  # Other sites cannot post with it.
    return response


@router.post("/signup")
def sign_up(request: Request, typed: Typed) -> Response:
    (name, password), salt = typed, secrets.token_bytes(16)
    try:
        with Session(engine) as session, session.begin():
            session.add(Customer(name=name, salt=salt, password_hash=hashed(password, salt)))
    except IntegrityError:
        return templates.TemplateResponse(request, "login.html", {"error": "That name is taken."}, 400)
    return sign_in(request, typed)


@router.post("/logout")
def sign_out(customer: SignedIn) -> Response:
    with engine.begin() as connection:
        connection.execute(update(Customer).filter_by(id=customer.id).values(session=None))
    return RedirectResponse("/login", 303)
