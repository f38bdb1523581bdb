"""The code of the guide on moving, read from the page and run beside a home-made sender."""

import asyncio
import hashlib
import hmac
import json
import re
from pathlib import Path
from types import SimpleNamespace

import httpx
import sqlalchemy

from tests.support.waiting import eventually
from webhookd.signing import new_secret

GUIDE = Path(__file__).parents[2] / "docs/guides/moving.md"
LOOPBACK = 'tenants={"allow_networks": ["127.0.0.0/8"], "allow_http": True,'
SECRET = "the customer's old secret "


def signature(body):
    return "sha256=" + hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()


def send_the_old_way(customer, name, data):
    body = json.dumps(data).encode()
    headers = {"X-Acme-Signature": signature(body), "X-Acme-Event": name, "User-Agent": "Acme-Hooks/1"}
    httpx.post(customer.hooks[0].url, content=body, headers=headers, trust_env=False).raise_for_status()


def customer_with(id, url):
    hook = SimpleNamespace(url=url, secret=SECRET, events=["order.*"], active=True)
    return SimpleNamespace(id=id, hooks=[hook], on_webhookd=False)


def test_an_unchanged_receiver_gets_each_event_once_across_the_move(tmp_path, make_receiver, capsys):
    receiver = make_receiver(
        lambda got: 200 if got.headers["x-acme-signature"] == signature(got.body) else 401
    )
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.db")
    app = {"engine": engine, "key": new_secret(), "old_queue": SimpleNamespace(add=send_the_old_way)}
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", GUIDE.read_text(encoding="utf-8"), re.M | re.S))
    exec(code.replace("tenants={", LOOPBACK), app)
    acme, refused = customer_with(1, receiver.url), customer_with(2, "ftp://files.example/")

    def order(number):
        with engine.begin() as connection:
            app["announce"](connection, acme, "order.paid", {"id": number})

    async def deliver():
        async with outbox.worker():
            await asyncio.to_thread(eventually, lambda: len(receiver.requests) >= 3)

    with app["outbox"] as outbox:
        order(1)
        app["import_endpoints"](acme, acme.hooks)
        order(2)
        for customer in (acme, refused):
            app["move"](customer)
        order(3)
        asyncio.run(deliver())
        assert len(outbox.deliveries(tenant=1)) == len(outbox.endpoints.list(1)) == 1
    engine.dispose()

    assert [each.json for each in receiver.accepted] == [{"id": 1}, {"id": 2}, {"id": 3}]
    assert {(each.headers["x-acme-event"], each.headers["user-agent"]) for each in receiver.requests} == {
        ("order.paid", "Acme-Hooks/1")
    }
    assert not refused.on_webhookd and "2 stays on the old sender: url " in capsys.readouterr().out
