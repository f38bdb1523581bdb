"""An application's own tests. `test_app.py` copies them into the shop, and runs them there."""

import io
import json
import os
from contextlib import suppress

from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import SynchronousOnlyOperation
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase

from webhookd import FieldError, UsageError
from webhookd.django import outbox
from webhookd.testing import capture

URL = os.environ["RECEIVER_URL"]


def place(order, **more):
    return outbox.emit("order.placed", {"id": order}, tenant="acme", event_id=order, **more)


class Cases:
    def setUp(self):
        assert (outbox.endpoints.list("acme"), outbox.deliveries()) == ([], []), "left by another test"
        self.endpoint = outbox.endpoints.create(tenant="acme", url=URL)

    def test_an_event_is_captured_from_the_test_database(self):
        with capture(outbox) as events:
            receipt = place(1)
        assert [(e.name, e.extra, e.event_id, e.deliveries) for e in events] == [
            ("order.placed", {"id": 1}, "1", receipt.deliveries)
        ]
        assert not receipt.duplicate and place(1, connection=connection).duplicate
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM webhookd_deliveries")
            assert cursor.fetchone() == (1,)

    def test_every_call_joins_the_transaction(self):
        with capture(outbox) as events, transaction.atomic():
            place(1)
            with suppress(KeyError), transaction.atomic():
                place(2)
                outbox.emit_many([{"name": "order.placed", "extra": {"id": 3}, "tenant": "acme"}])
                outbox.endpoints.create(tenant="acme", url=URL)
                outbox.endpoints.update(self.endpoint.id, description="changed")
                outbox.endpoints.rotate_secret(self.endpoint.id)
                outbox.endpoints.delete(self.endpoint.id)
                assert len(outbox.endpoints.list("acme")) == 1
                outbox.erase_tenant("acme")
                assert outbox.deliveries() == []
                raise KeyError
            outbox.emit_many([{"name": "order.placed", "extra": {"id": 4}, "tenant": "acme"}])
        assert [event.extra["id"] for event in events] == [1, 4]
        [kept] = outbox.endpoints.list("acme")
        assert (kept.id, kept.description, kept.previous_secret_until) == (self.endpoint.id, "", None)
        assert [each.state for each in outbox.deliveries()] == ["pending", "pending"]

    def test_a_refusal_leaves_the_transaction_good(self):
        with transaction.atomic():
            with self.assertRaises(FieldError):
                outbox.endpoints.update(self.endpoint.id, events=["order.plaecd"])
            with self.assertRaisesRegex(UsageError, "leave out `connection`"):
                place(1, connection=object())
            User.objects.create(username="kept")
        assert User.objects.get().username == "kept"

    def test_reading_leaves_the_transactions_settings_alone(self):
        with transaction.atomic(), connection.cursor() as cursor:
            outbox.deliveries()
            if connection.vendor == "postgresql":
                cursor.execute("SHOW enable_seqscan")
                assert cursor.fetchone() == ("on",)

    async def test_async_code(self):
        def in_a_transaction_that_fails():
            with transaction.atomic():
                async_to_sync(outbox.aemit)("order.placed", {"id": 2}, tenant="acme")
                transaction.set_rollback(True)

        with capture(outbox) as events:
            async with outbox.worker():
                await outbox.aemit("order.placed", {"id": 1}, tenant="acme")
            await sync_to_async(in_a_transaction_that_fails)()
            with self.assertRaises(SynchronousOnlyOperation):
                place(3)
        assert [event.extra for event in events] == [{"id": 1}]

    def test_the_portal(self):
        assert self.client.get("/webhooks/").status_code == 403
        user = User.objects.create(username="globex")
        self.client.force_login(user)
        added = self.client.post(
            "/webhooks/endpoint/add", {"url": URL, "events": "order.placed"}, follow=True
        )
        self.assertContains(added, "whsec_")
        [own] = outbox.endpoints.list(user.pk)
        self.client.post("/orders/teapot")
        [delivery] = outbox.deliveries(tenant=user.pk)
        for page in ("", "deliveries", f"deliveries/{delivery.id}", f"endpoint?name={own.id}"):
            self.assertContains(self.client.get(f"/webhooks/{page}"), "Tea shop")
        for action in ("test", "disable", "enable", "rotate", "delete"):
            form = {"name": own.id, "event": "order.placed", "replay": ""}
            self.assertContains(
                self.client.post(f"/webhooks/endpoint/{action}", form, follow=True), "Tea shop"
            )
        assert outbox.endpoints.list(user.pk) == []
        assert outbox.delivery(delivery.id).delivery.state == "cancelled"

    def test_a_test_event_is_not_sent(self):
        assert outbox.endpoints.test(self.endpoint.id, "order.placed").attempt.status == 200

    def test_other_settings(self):
        with self.settings(WEBHOOKD=settings.WEBHOOKD | {"tenants": {}}), self.assertRaises(FieldError):
            outbox.endpoints.create(tenant="acme", url=URL)
        outbox.endpoints.create(tenant="acme", url=URL)

    def test_commands(self):
        [id], printed = place(1).deliveries.values(), io.StringIO()
        call_command("webhookd", "show", id, "--json", stdout=printed)
        assert id in json.dumps(json.loads(printed.getvalue()))
        with self.assertRaisesRegex(CommandError, "does not run in tests"):
            call_command("webhookd", "flush")


class Plain(Cases, TestCase):
    @classmethod
    def setUpTestData(cls):
        outbox.endpoints.create(tenant="initech", url=URL)

    def test_what_the_class_set_up_stays(self):
        outbox.endpoints.create(tenant="initech", url=URL)
        assert len(outbox.endpoints.list("initech")) == 2

    test_what_the_class_set_up_stays_again = test_what_the_class_set_up_stays


class Committing(Cases, TransactionTestCase):
    def test_another_classes_endpoints_are_gone(self):
        assert outbox.endpoints.list("initech") == []


class WithoutDatabase(SimpleTestCase):
    def test_emitting_is_refused_as_a_query_is(self):
        with self.assertRaisesRegex((AssertionError, RuntimeError), "not allowed"):
            place(1)
