"""What a tenant's endpoint is sent, and what its answers can do."""

import json
import time
from dataclasses import replace

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.events import DELIVERY_ID, NOW, body_for, event, request_for
from webhookd import __version__
from webhookd.cipher import Cipher
from webhookd.config.model import Settings, Tenants
from webhookd.formats.answers import read_answer
from webhookd.formats.request import runs_templates, show_request
from webhookd.outbox.tenants import Definition, StoredEndpoint
from webhookd.outcome import Answer
from webhookd.signing import new_secret

SECRET = new_secret()


def tenants_endpoint(url="https://acme.test/hook", **keys):
    cipher = Cipher(Settings("", "", "", encryption_keys=(new_secret(),)))
    sealed = Definition(url=url, secret=SECRET, **keys).seal(cipher)
    return StoredEndpoint("ep", "acme", NOW, ("*",), sealed).to_endpoint(cipher, Tenants(), {})


def test_the_data_is_what_the_application_gave_and_nothing_names_hermes_or_the_host():
    order = {"id": 7, "lines": [{"sku": "é"}]}
    given = event("order.paid", order, cwd="/srv/shop", tool_name="t", tool_input={"a": 1}, woken=True)
    request = request_for(tenants_endpoint(), given, hops=2)
    assert json.loads(request.body) == {
        "type": "order.paid",
        "timestamp": "2026-01-01T12:00:00.250000Z",
        "data": order,
    }
    headers = dict(request.headers)
    assert headers.pop("webhook-signature").startswith("v1,")
    assert headers == {
        "Content-Type": "application/json",
        "Content-Length": str(len(request.body)),
        "User-Agent": f"webhookd/{__version__}",
        "X-Request-ID": DELIVERY_ID,
        "webhook-id": DELIVERY_ID,
        "webhook-timestamp": str(int(NOW)),
    }


@pytest.mark.parametrize("text", ["{{cwd}}", "{{7*7}}", "{{", "{%if%}{{", "${HOME}"])
def test_a_value_is_sent_as_it_was_written(text):
    endpoint = tenants_endpoint(f"https://acme.test/{text}?a={text}", headers={"X-Key": text})
    request = request_for(endpoint, event(cwd="/srv/shop"))
    assert (request.url, dict(request.headers)["X-Key"]) == (endpoint.url, text)
    assert not runs_templates(endpoint)
    shown = show_request(endpoint, request)
    assert text not in shown.url + dict(shown.headers)["X-Key"]


def test_the_old_secret_signs_beside_the_new_one_until_its_time_is_up():
    old, until = new_secret(), time.time()
    endpoint = tenants_endpoint(previous_secret=old, previous_secret_until=until)

    def verifies(secret, now):
        request = request_for(endpoint, event(), now)
        try:
            return bool(Webhook(secret).verify(request.body, dict(request.headers)))
        except WebhookVerificationError:
            return False

    assert [verifies(SECRET, now) for now in (until - 1, until, until + 1)] == [True, True, True]
    assert [verifies(old, now) for now in (until - 1, until, until + 1)] == [True, False, False]


def judged(endpoint, status, body=b""):
    return read_answer(endpoint, Answer(status, {}, body), now=NOW, uncertain=False, last_status=502)


def test_an_answer_like_a_hermes_gateways_is_only_its_status():
    endpoint, body = (
        tenants_endpoint(),
        b'{"status": "delivered", "route": "r", "target": "log", "delivery_id": "d"}',
    )
    assert judged(replace(endpoint, tenant=None), 200, body).gateway
    assert judged(endpoint, 200, body) == judged(endpoint, 200)


def test_no_status_gives_a_tenant_advice_about_the_config_or_the_proxy():
    endpoint = tenants_endpoint()
    assert judged(endpoint, 407).detail == "HTTP 407 Proxy Authentication Required"
    assert ";" not in judged(endpoint, 413).detail
    assert judged(endpoint, 404).detail == "HTTP 404 Not Found; check the URL"


def test_the_operators_chat_is_warned_of_an_endpoint_that_keeps_failing(endpoint):
    extra = {
        "endpoint": "ep_1",
        "tenant": "acme",
        "reason": "HTTP 503",
        "disables_at": "2026-01-04T09:00:00Z",
    }
    text = body_for(endpoint(format="slack"), event("webhookd:endpoint_failing", extra))["text"]
    assert text.startswith("Endpoint ep_1 of acme keeps failing") and "disabled at 2026-01-04" in text


def test_the_operators_chat_is_told_whose_endpoint_was_disabled(endpoint):
    extra = {"endpoint": "ep_1", "tenant": "acme", "reason": "connection refused"}
    text = body_for(endpoint(format="slack"), event("webhookd:endpoint_disabled", extra))["text"]
    assert text.startswith("Endpoint ep_1 of acme is disabled · laptop (work)\nconnection refused\n")
