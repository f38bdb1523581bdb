"""`python manage.py test`. Under Django's test runner the outbox is a temporary one, and nothing is sent."""

from django.test import TestCase

from shop.views import outbox
from webhookd.testing import capture


class OrderTests(TestCase):
    def setUp(self) -> None:
        outbox.endpoints.create(tenant="acme", url="https://acme.example/hooks")

    def test_an_order_tells_the_customer(self) -> None:
        with capture(outbox) as events:
            self.client.post("/orders/teapot")

        self.assertEqual(
            [(event.name, event.extra["item"]) for event in events], [("order.placed", "teapot")]
        )

    def test_an_order_that_is_refused_tells_nobody(self) -> None:
        with capture(outbox) as events:
            answer = self.client.post("/orders/samovar")

        self.assertEqual((answer.status_code, list(events)), (402, []))
