"""Other tests trust the strict receiver, so show that each of its checks can refuse."""

import json

import httpx
import pytest

from tests.support.receiver import RESET
from tests.support.strict import signature
from webhookd.clock import Clock, iso

ID = "ab" * 16


def post(receiver, *, age=0, tail=b"}", repeat=(), **changed):
    fields = {"hook_event_name": "e", "delivery_id": ID, "timestamp": iso(Clock().now() - age)}
    body = json.dumps(fields).encode()[:-1] + tail
    headers = {
        "content_type": "application/json",
        "user_agent": "Hermes-Agent-Outbound-Webhook",
        "x_hermes_event": "e",
        "x_hermes_delivery": ID,
        "x_hermes_signature_256": signature("key", body),
    } | changed
    pairs = [(name.replace("_", "-"), value) for name, value in headers.items()]
    return httpx.post(receiver.url, content=body, headers=[*pairs, *repeat], verify=False).status_code


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ({}, 200),
        ({"age": 301}, 401),
        ({"content_type": "application/json; charset=utf-8"}, 415),
        ({"x_hermes_signature_256": signature("other", b"")}, 401),
        ({"x_hermes_event": "other"}, 422),
        ({"x_hermes_delivery": "cd" * 16}, 422),
        ({"repeat": [("X-Hermes-Event", "e")]}, 400),
        ({"tail": b', "n": NaN}'}, 400),
        ({"tail": rb', "n": "\ud800"}'}, 400),
        ({"tail": b', "n": 1, "n": 2}'}, 400),
    ],
)
def test_the_strict_receiver_takes_only_a_faultless_request(make_receiver, fault, status):
    assert post(make_receiver(strict=True, secret="key"), **fault) == status


def test_a_receiver_follows_its_script_and_comes_back_on_the_same_port(receiver):
    receiver.script(503, RESET)
    assert post(receiver) == 503
    with pytest.raises(httpx.ReadError):
        post(receiver)
    receiver.down()
    with pytest.raises(httpx.ConnectError):
        post(receiver)
    receiver.up()
    assert post(receiver) == 200
    assert [request.status for request in receiver.wait_for(3)] == [503, None, 200]
