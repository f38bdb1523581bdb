"""`python manage.py test`. The outbox is in the test database, and nothing is sent."""

from django.contrib.auth.models import User
from django.test import TestCase

from webhookd.django import outbox
from webhookd.testing import capture


class OrderTests(TestCase):
    def setUp(self) -> None:
        customer = User.objects.create(username="acme")
        self.client.force_login(customer)
        outbox.endpoints.create(tenant=customer.pk, url="https://acme.example/hooks")

    def test_an_order_tells_the_customer(self) -> None:
        with capture(outbox) as events:
            self.client.post("/orders/teapot")

        self.assertEqual(
            [(event.name, event.extra["item"]) for event in events], [("order.placed", "teapot")]
        )

    def test_an_order_that_is_refused_tells_nobody(self) -> None:
        with capture(outbox) as events:
            answer = self.client.post("/orders/samovar", follow=True)

        self.assertContains(answer, "nothing was ordered")
        self.assertEqual(events, [])
