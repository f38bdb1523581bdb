"""A shop that tells its customers of their orders by webhook. `webhookd run --app shop:outbox` sends them."""

import os
from typing import Literal

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from login import SignedIn, router, signed_in, templates
from models import HERE, Order, engine
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from webhookd import Outbox

PRICES = {"teapot": 30, "samovar": 5000}
CREDIT_LIMIT = 1000

outbox = Outbox(
    database=engine,
    migrate=False,  # The shop's own migration makes the tables.
    encryption_key=os.environ["WEBHOOKD_KEY"],
    event_types={
        "order.placed": {
            "description": "You placed an order.",
            "example": {"id": 7, "item": "teapot", "price": 30},
        },
        "order.cancelled": {"description": "You cancelled an order.", "example": {"id": 7}},
    },
    portal={"title": "Tea shop", "back_url": "/", "stylesheet": "/look.css"},
    # Customers may then aim webhooks at this machine, and without TLS.
    tenants={"allow_networks": ["127.0.0.1/32"], "allow_http": True} if "SHOP_DEBUG" in os.environ else {},
)

app = FastAPI()
app.include_router(router)
app.mount("/webhooks", outbox.portal(tenant=lambda request: signed_in(request).id))


@app.get("/")
def home(request: Request, customer: SignedIn, refused: str | None = None) -> Response:
    with Session(engine) as session:
        orders = session.scalars(select(Order).filter_by(customer_id=customer.id)).all()
    context = {"customer": customer, "orders": orders, "prices": PRICES, "credit_limit": CREDIT_LIMIT}
    return templates.TemplateResponse(request, "home.html", context | {"refused": refused is not None})


@app.post("/orders/{item}")
def place_order(item: Literal["teapot", "samovar"], customer: SignedIn) -> Response:
    with Session(engine) as session:
        order = Order(customer_id=customer.id, item=item, price=PRICES[item])
        session.add(order)
        session.flush()  # This gives the order its id.
        event = {"id": order.id, "item": order.item, "price": order.price}
        outbox.emit("order.placed", event, tenant=customer.id, session_id=order.id, connection=session)

        owed = session.scalars(select(func.sum(Order.price)).where(Order.customer_id == customer.id)).one()
        if owed > CREDIT_LIMIT:
            session.rollback()  # The event goes with the order, so no webhook is sent.
            return RedirectResponse("/?refused", 303)
        session.commit()
    return RedirectResponse("/", 303)


@app.post("/orders/{id}/cancel")
def cancel_order(id: int, customer: SignedIn) -> Response:
    with engine.begin() as connection:
        if not connection.execute(delete(Order).filter_by(id=id, customer_id=customer.id)).rowcount:
            raise HTTPException(404)
        # With the same `session_id`, this never arrives before `order.placed`.
        outbox.emit("order.cancelled", {"id": id}, tenant=customer.id, session_id=id, connection=connection)
    return RedirectResponse("/", 303)


@app.get("/look.css")
def look() -> Response:
    return FileResponse(HERE / "templates/look.css")
