"""What a program passes is used as it was meant, or refused by name. It never goes out as Python's text."""

import asyncio
import collections
import enum
import ipaddress
import re
import sqlite3
import types
import uuid
from datetime import timedelta
from fractions import Fraction

import httpx
import pydantic
import pytest
from pydantic import SecretBytes, SecretStr
from sqlalchemy import create_engine, literal, select
from sqlalchemy.orm import Session
from standardwebhooks import Webhook
from starlette.datastructures import Secret

import webhookd
from tests.support.samples import new_secret
from webhookd import ConfigError, EventError, FieldError, Outbox
from webhookd.testing import capture

KEY = new_secret()
URL = "http://127.0.0.1:9/"
LOOPBACK = {"allow_networks": ["127.0.0.0/8"], "allow_http": True}
WRAPPERS = pytest.mark.parametrize(
    "wrap",
    [SecretStr, Secret, str.encode, lambda text: SecretBytes(text.encode())],
    ids=["SecretStr", "starlette", "bytes", "SecretBytes"],
)


class Name(enum.Enum):
    PAID = "order.paid"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def outbox():
    ours = {"name": "ours", "url": URL, "events": ["*"]}
    with Outbox(database="app.db", endpoints=[ours], encryption_key=KEY, tenants=LOOPBACK) as outbox:
        yield outbox


def deliver(outbox, receiver, count):
    async def run():
        async with outbox.worker():
            return await asyncio.to_thread(receiver.wait_for, count)

    return asyncio.run(run())


def test_a_tenant_of_none_is_not_taken_for_every_tenant(outbox):
    endpoints = outbox.endpoints
    id = endpoints.create(tenant="acme", url=URL).id
    outbox.emit("order.paid", tenant="acme")
    before = endpoints.get(id)
    for call in (
        lambda: outbox.deliveries(tenant=None),
        lambda: endpoints.get(id, tenant=None),
        lambda: endpoints.update(id, tenant=None, enabled=False),
        lambda: endpoints.rotate_secret(id, tenant=None),
        lambda: endpoints.delete(id, tenant=None),
        lambda: endpoints.create(tenant=None, url=URL),
        lambda: endpoints.list(None),
        lambda: outbox.portal_link(None),
        lambda: outbox.erase_tenant(None),
    ):
        with pytest.raises(FieldError, match=r"^tenant is None"):
            call()
    assert endpoints.get(id) == before
    assert [each.tenant for each in outbox.deliveries()] == ["acme"]
    assert list(outbox.emit("order.paid", tenant=None).deliveries) == ["ours"]


@WRAPPERS
def test_a_wrapped_secret_is_used_by_its_value(wrap, receiver):
    ours = {"url": wrap(f"{receiver.url}/ours"), "events": ["*"], "secret": wrap("the-secret")}
    ours["headers"] = {"X-Key": wrap("our-key")}
    secret = new_secret()
    with Outbox(
        database=wrap("app.db"),
        endpoints=[ours],
        encryption_key=wrap(KEY),
        tenants=LOOPBACK,
        public_url=wrap("https://shop.example"),
    ) as outbox:
        made = outbox.endpoints.create(tenant="acme", url=wrap(URL), secret=wrap(secret))
        outbox.endpoints.update(made.id, url=wrap(receiver.url), headers={"X-Key": wrap("their-key")})
        outbox.emit("order.paid", {"n": 1})
        outbox.emit("order.paid", {"n": 2}, tenant="acme")
        assert outbox.portal_link("acme").startswith("https://shop.example/portal/")
        sent = {each.headers["x-key"]: each for each in deliver(outbox, receiver, 2)}

    for given in ("the-secret", wrap("the-secret"), ["another", wrap("the-secret")]):
        assert webhookd.verify(sent["our-key"].body, sent["our-key"].headers, given)["extra"] == {"n": 1}
    assert Webhook(secret).verify(sent["their-key"].body, sent["their-key"].headers)["data"] == {"n": 2}
    with Outbox(database="app.db", encryption_key=KEY) as again:
        assert again.endpoints.get(made.id).url == receiver.url


def test_an_entry_takes_the_values_that_a_program_has(receiver):
    ours = {
        "url": pydantic.HttpUrl(receiver.url),
        "events": {Name.PAID, "post_tool_call"},
        "headers": types.MappingProxyType({"X-Shop": uuid.UUID(int=1)}),
        "retry": {"give_up_after": timedelta(days=2)},
    }
    with Outbox(database="app.db", endpoints=[ours], encryption_key=KEY, tenants=LOOPBACK) as outbox:
        assert outbox.endpoints.create(tenant="acme", url=httpx.URL(URL)).url == URL
        assert outbox.emit("order.paid").deliveries
        [request] = deliver(outbox, receiver, 1)
    assert request.headers["x-shop"] == str(uuid.UUID(int=1))


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"endpoints": [{"url": URL, "events": ["*"], "secret": object()}]}, r"endpoints\[0\].secret"),
        ({"endpoints": [{"url": URL, "events": ["*"], "secret": new_secret}]}, "secret.*function"),
        ({"endpoints": [{"url": URL, "events": ["*"], "secret": b"\xff\xfe"}]}, "secret.*UTF-8"),
        ({"endpoints": [{"url": URL, "events": ["*"], "secret": ""}]}, "secret is empty"),
        ({"endpoints": [{"url": URL, "events": ["*"], "secret": str(SecretStr("x"))}]}, "secret.*mask"),
        ({"endpoints": [{"url": URL, "events": ["*"], "headers": {"A": object()}}]}, "headers.A"),
        ({"endpoints": [{"url": URL, "events": ["*"], "matcher": re.compile("a")}]}, "matcher"),
        ({"endpoints": None}, "endpoints must be a list"),
        ({"encryption_key": 7}, "encryption_key must be text"),
        ({"public_url": object()}, "public_url"),
    ],
)
def test_an_argument_that_cannot_be_used_is_named_and_makes_no_file(given, said, tmp_path):
    with pytest.raises(ConfigError, match=said):
        Outbox(database="app.db", **given)
    assert list(tmp_path.iterdir()) == []


def test_whatever_holds_items_becomes_an_array(outbox):
    engine, plain = create_engine("sqlite://"), sqlite3.connect(":memory:")
    plain.row_factory = sqlite3.Row
    with capture(outbox) as events, Session(engine) as session:
        extra = {
            "generator": (n * n for n in range(3)),
            "values": {"a": Name.PAID}.values(),
            "items": {"b": 1, "a": 2}.items(),
            "range": range(2),
            "deque": collections.deque([1]),
            "result": session.scalars(select(literal(1))),
            "query": session.query(literal(1), literal(2)),
            "cursor": plain.execute("SELECT 1 AS id"),
            "network": ipaddress.ip_network("10.0.0.0/8"),
            "text": collections.UserString("ab"),
            "fraction": Fraction(1, 3),
        }
        outbox.emit("order.paid", extra)
    engine.dispose()
    plain.close()
    assert events[0].extra == {
        "generator": [0, 1, 4],
        "values": ["order.paid"],
        "items": [["b", 1], ["a", 2]],
        "range": [0, 1],
        "deque": [1],
        "result": [1],
        "query": [[1, 2]],
        "cursor": [{"id": 1}],
        "network": "10.0.0.0/8",
        "text": "ab",
        "fraction": "1/3",
    }


class OnlyRepr:
    def __repr__(self):
        return "<User password=hunter2>"


@pytest.mark.parametrize("value", [object(), OnlyRepr(), OnlyRepr, len, {(1, 2): 3}], ids=lambda v: type(v))
def test_what_has_no_text_of_its_own_is_refused_by_its_path(outbox, value):
    with pytest.raises(EventError, match=r"^extra\.lines\[1\]\.item ") as refusal:
        outbox.emit("order.paid", {"lines": [{}, {"item": value}]})
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(EventError, match=r"^session_id "):
        outbox.emit("order.paid", session_id=value)
    assert outbox.deliveries() == []


def test_a_generator_is_read_no_further_than_an_event_can_hold(outbox):
    items = ("x" * 2**20 for _ in range(40))
    with pytest.raises(EventError, match="16 MiB"):
        outbox.emit("order.paid", {"items": items})
    assert len(list(items)) > 20


@pytest.mark.parametrize("id", [7, 0, uuid.UUID(int=7), Name.PAID, "s" * 300], ids=lambda v: str(v)[:9])
def test_the_log_is_searched_by_what_emit_was_given(outbox, id):
    outbox.emit("other", session_id="other")
    sent = outbox.emit(Name.PAID, session_id=id).deliveries["ours"]
    assert [each.id for each in outbox.deliveries(session_id=id)] == [sent]
    assert [each.id for each in outbox.deliveries(event=Name.PAID)] == [sent]


@pytest.mark.parametrize("name", ["session_id", "event", "endpoint", "before"])
def test_a_filter_that_is_no_text_is_named(outbox, name):
    with pytest.raises(FieldError, match=f"^{name} "):
        outbox.deliveries(**{name: object()})


def test_capture_has_the_event_id_that_an_encrypted_outbox_conceals(outbox):
    outbox.endpoints.create(tenant="acme", url=URL)
    with capture(outbox) as events:
        outbox.emit("order.paid", event_id="paid-1")
        asyncio.run(outbox.aemit("order.paid", event_id=2, tenant="acme"))
        outbox.emit("order.paid")
    assert [each.event_id for each in events] == ["paid-1", "2", None]


@pytest.mark.parametrize(
    ("url", "keeps"),
    [
        ("http://127.0.0.1/another/path?a=b", True),
        ("HTTP://127.0.0.1:80/", True),
        ("https://127.0.0.1/", True),
        ("http://127.0.0.2/", False),
        ("http://127.0.0.1:81/", False),
        ("https://127.0.0.1:8443/", False),
    ],
)
@pytest.mark.parametrize("given", [{}, {"headers": {"authorization": "***", "X-New": "1"}}])
def test_a_stored_header_does_not_follow_an_endpoint_to_another_host(outbox, url, keeps, given):
    endpoints = outbox.endpoints
    id = endpoints.create(tenant="acme", url="http://127.0.0.1/", headers={"Authorization": "Bearer a"}).id
    if keeps:
        assert endpoints.update(id, url=url, **given).headers
        return
    with pytest.raises(FieldError, match=r'(?i)^headers .*"authorization" again'):
        endpoints.update(id, url=url, **given)
    assert endpoints.get(id).url == "http://127.0.0.1/"
    assert endpoints.update(id, url=url, headers={"Authorization": "Bearer a"}).url == url
    assert endpoints.update(id, url="http://127.0.0.3/", headers=None).headers == {}


def test_a_stored_header_does_not_follow_an_endpoint_out_of_tls(outbox):
    id = outbox.endpoints.create(tenant="acme", url="https://127.0.0.1/", headers={"X-Key": "a"}).id
    with pytest.raises(FieldError, match="again"):
        outbox.endpoints.update(id, url="http://127.0.0.1/")
