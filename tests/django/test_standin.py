"""The tests of a Django project that has a plain Outbox, and not the app."""

import psycopg
import pytest

from webhookd import Outbox

CONFIG = """
webhookd:
  database: shop.db
  encryption_key_env: WEBHOOKD_KEY
  tenants: {allow_networks: [127.0.0.1/32], allow_http: true}
  outbound: [{name: ours, url: 'URL', events: [order.paid]}]
"""

# Django imports this before it sets up the tests, and their own module only afterwards.
MODELS = """
from django.conf import settings
from webhookd import Outbox
early = Outbox.from_config(settings.BASE_DIR / "webhookd.yaml")
"""

TESTS = """
import asyncio
from contextlib import suppress

import httpx
from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase
from django.utils.functional import SimpleLazyObject
from django.utils.translation import gettext_lazy

from shop.models import Order, early
from webhookd import EventError, Outbox
from webhookd.testing import capture

outbox = Outbox.from_config(settings.BASE_DIR / "webhookd.yaml")


def pay(order):
    with transaction.atomic():
        return early.emit("order.paid", {"order": order}, event_id=f"paid-{order}", connection=connection)


class Cases:
    def test_the_manuals(self):
        with capture(outbox) as events:
            receipt = pay(order=1042)
        assert [(event.name, event.extra) for event in events] == [("order.paid", {"order": 1042})]
        assert events[0].deliveries == receipt.deliveries
        assert pay(order=1042).duplicate

    test_the_manuals_again = test_the_manuals

    def test_rolling_back(self):
        with capture(outbox) as events:
            with transaction.atomic():
                pay(1)
                with suppress(KeyError), transaction.atomic():
                    pay(2)
                    raise KeyError
                pay(3)
            with suppress(KeyError), transaction.atomic():
                outbox.emit("order.paid", {"order": "not in the transaction"})
                pay(4)
                raise KeyError
            pay(2)
        assert [event.extra["order"] for event in events] == [1, 3, "not in the transaction", 2]
        assert len(outbox.deliveries()) == 4

    async def test_a_worker(self):
        async with outbox.worker():
            await outbox.aemit("order.paid")
            await asyncio.sleep(0.3)
        assert [each.attempts for each in outbox.deliveries()] == [0]


class Plain(Cases, TestCase):
    @classmethod
    def setUpTestData(cls):
        outbox.endpoints.create(tenant="globex", url="http://127.0.0.1:9/")

    def test_what_the_class_set_up_stays(self):
        outbox.endpoints.create(tenant="globex", url="http://127.0.0.1:9/")
        assert len(outbox.endpoints.list("globex")) == 2

    test_what_the_class_set_up_stays_again = test_what_the_class_set_up_stays

    def test_an_outbox_that_is_given_the_test_database(self):
        ours = {"url": "http://127.0.0.1:9/", "events": ["*"]}
        for database in (connection, settings.DATABASES["default"]["NAME"]):
            with Outbox(database=database, endpoints=[ours]) as own, capture(own) as events:
                own.emit("order.paid", connection=connection)
            assert len(events) == 1

    async def test_a_worker_with_a_transport(self):
        sent = asyncio.Queue()
        transport = httpx.MockTransport(lambda request: sent.put_nowait(request) or httpx.Response(200))
        with Outbox.from_config(settings.BASE_DIR / "webhookd.yaml", transport=transport) as own:
            async with own.worker():
                await own.aemit("order.paid", {"item": "teapot"})
                assert b"teapot" in (await asyncio.wait_for(sent.get(), 60)).content

    def test_djangos_values(self):
        order = Order.objects.create(customer=User.objects.create(), item="teapot", price=30)
        extra = {
            "rows": Order.objects.values("item"),
            "prices": Order.objects.values_list("price", flat=True),
            "lazy": gettext_lazy("teapot"),
        }
        with capture(outbox) as events:
            outbox.emit("order.paid", extra)
        assert events[0].extra == {"rows": [{"item": "teapot"}], "prices": [30], "lazy": "teapot"}
        Order.__str__ = Order.__mro__[1].__str__
        for value in (order, Order.objects.all(), Order.objects, SimpleLazyObject(lambda: order)):
            with self.assertRaisesRegex(EventError, "^extra.order.* no text of its own"):
                outbox.emit("order.paid", {"order": value})


class Committing(Cases, TransactionTestCase):
    def test_another_classes_endpoints_are_gone(self):
        assert outbox.endpoints.list("globex") == []
"""

# This is how a reusable app runs its tests, with no `manage.py`.
OWN_SCRIPT = """
from django.test.runner import DiscoverRunner
raise SystemExit(DiscoverRunner().run_tests([]))
"""


@pytest.fixture
def shop(shop, receiver):
    (shop.path / "shop/tests.py").write_text(TESTS)
    shop.add("shop/settings.py", 'INSTALLED_APPS.remove("webhookd.django")')
    shop.add("shop/models.py", MODELS)
    shop.add(".env", f"WEBHOOKD_KEY={shop.env['WEBHOOKD_KEY']}")
    shop.add("webhookd.yaml", CONFIG.replace("URL", receiver.url))
    return shop


@pytest.mark.parametrize("options", [[], pytest.param(["--parallel=2"], marks=pytest.mark.slow)], ids=str)
def test_they_pass_and_neither_make_the_real_database_nor_send(shop, receiver, options):
    assert "Ran 14 tests" in shop.manage("test", *options)
    assert (list(shop.path.glob("shop.db*")), receiver.requests) == ([], [])


@pytest.mark.slow
def test_an_outbox_that_was_opened_before_the_runner_began_stores_nothing_real(shop, receiver):
    assert "Ran 14 tests" in shop.script(OWN_SCRIPT)
    with Outbox.from_config(shop.path / "webhookd.yaml") as real:
        assert (real.deliveries(), real.endpoints.list("globex"), receiver.requests) == ([], [], [])


def test_on_postgresql_the_real_database_gets_no_table(shop, postgres_url):
    shop.use(postgres_url)
    shop.env["WEBHOOKD_DATABASE"] = postgres_url
    assert "Ran 14 tests" in shop.manage("test")
    with psycopg.connect(postgres_url) as real:
        assert real.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall() == []
