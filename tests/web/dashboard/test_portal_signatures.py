"""What the portal tells a customer about signatures, when they are the application's own."""

from tests.tenants.test_own_signatures import SHOPIFY, SLACK, STRIPE
from tests.web.dashboard.customers import text_of
from tests.web.served import FOR_TENANTS


def test_the_portal_explains_the_signatures_that_are_sent_and_shows_none(
    serve_tenants, customer_of, receiver
):
    own = {"signature": [SHOPIFY, SLACK, STRIPE], "headers": {"X-Sent-At": "{timestamp}"}, "body": "data"}
    customer = customer_of(serve_tenants(tenants=FOR_TENANTS["tenants"] | own))
    id = customer.has_endpoint(receiver.url, secret="an imported secret")
    for _ in range(2):
        rotated = text_of(customer.post("/endpoint/rotate", data={"name": id, "overlap": "1h"}))
    delivery = customer.gets_event(extra={"id": 7})[id]
    customer.wait_for(1, "delivered")
    endpoint = text_of(customer.get("/endpoint", params={"name": id}))
    logged = text_of(customer.get(f"/deliveries/{delivery}"))

    for text in (rotated, endpoint):
        assert "X-Slack-Signature is v0={hex}, with the HMAC-SHA256 of v0:{timestamp}:{body}" in text
        assert "{timestamp} is in the header X-Sent-At" in text and "Standard Webhooks" not in text
        assert "the previous secret alone signs X-Shopify-Hmac-Sha256, X-Slack-Signature." in text
    sent = receiver.requests[0].headers
    assert f"X-Sent-At: {sent['x-sent-at']}" in logged and "X-Shopify-Hmac-Sha256: [redacted]" in logged
    private = ["an imported secret", "whsec_", sent["x-shopify-hmac-sha256"], sent["stripe-signature"][-64:]]
    assert [each for each in private if each in endpoint + logged] == []
