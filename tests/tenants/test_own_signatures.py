"""Customers whose receivers were written for another sender, and rotating their secrets."""

import asyncio
import base64
import hashlib
import hmac
import json

import pytest
import stripe
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.project import Project
from tests.support.receiver import Reply
from tests.support.rig import Rig
from tests.support.waiting import eventually
from tests.tenants.parts import emit
from webhookd import Outbox
from webhookd.errors import ConfigError, FieldError
from webhookd.operations import log, trial
from webhookd.tenants import endpoints as tenants

# Each receiver is written from its service's own account of the scheme, and uses nothing of webhookd's.


def mac(secret, signed):
    return hmac.new(secret.encode(), signed, hashlib.sha256)


def github(request, secret):
    return request.headers["x-hub-signature-256"] == "sha256=" + mac(secret, request.body).hexdigest()


def shopify(request, secret):
    return base64.b64decode(request.headers["x-shopify-hmac-sha256"]) == mac(secret, request.body).digest()


def slack(request, secret):
    signed = b"v0:%b:%b" % (request.headers["x-slack-request-timestamp"].encode(), request.body)
    return request.headers["x-slack-signature"] == "v0=" + mac(secret, signed).hexdigest()


def stripes(request, secret):
    try:
        return stripe.WebhookSignature.verify_header(
            request.body.decode(), request.headers["stripe-signature"], secret, tolerance=300
        )
    except stripe.SignatureVerificationError:
        return False


def standard(request, secret):
    try:
        return Webhook(secret).verify(request.body, request.headers) is not None
    except WebhookVerificationError:
        return False


GITHUB = {"header": "X-Hub-Signature-256", "signs": "{body}", "value": "sha256={hex}"}
SHOPIFY = {"header": "X-Shopify-Hmac-Sha256", "signs": "{body}", "value": "{base64}"}
SLACK = {"header": "X-Slack-Signature", "signs": "v0:{timestamp}:{body}", "value": "v0={hex}"}
STRIPE = {"header": "Stripe-Signature", "signs": "{timestamp}.{body}", "value": "t={timestamp},v1={hex}"}
EVERY_SCHEME = {
    "signature": ["standard", GITHUB, SHOPIFY, SLACK, STRIPE],
    "headers": {"X-Slack-Request-Timestamp": "{timestamp}"},
}
ORDER = {"id": 7, "name": "Zoë"}
IMPORTED = "whsec_" + "AbCd1234" * 4  # in the form of Stripe's


def configure(rig, *endpoints, **keys):
    rig.configure(*endpoints, tenants=rig.settings["tenants"] | keys)


def sent(rig, receiver, name="order.paid"):
    count = len(receiver.requests)
    emit(rig, "acme", name, extra=ORDER)
    rig.drain()
    return receiver.wait_for(count + 1)[-1]


@pytest.mark.parametrize("keys", [EVERY_SCHEME, EVERY_SCHEME | {"signature": ["github", "standard"]}])
def test_each_receiver_verifies_throughout_two_rotations(rig, receiver, keys):
    configure(rig, body="data", **keys)
    every = keys is EVERY_SCHEME
    roomy, single = ((standard, stripes), (github, shopify, slack)) if every else ((standard,), (github,))
    made = tenants.create(rig.instance, "acme", {"url": receiver.url, "secret": IMPORTED})
    secrets = {"first": IMPORTED}

    def rotate(name, overlap):
        secrets[name] = tenants.rotate_secret(rig.instance, made.id, overlap).secret

    def check(with_room, without):
        request = sent(rig, receiver)
        assert request.json == ORDER
        for verifies in (*roomy, *single):
            passing = " ".join(name for name, secret in secrets.items() if verifies(request, secret))
            assert passing == (with_room if verifies in roomy else without), verifies.__name__

    rig.clock.advance(-100)  # The libraries refuse a time that is five minutes from their own.
    check("first", "first")
    rotate("missed", "150s")
    check("first missed", "first")
    rotate("third", "1d")
    check("first missed third", "first")
    rig.clock.advance(151)
    check("missed third", "third")
    rotate("fourth", "1d")
    check("missed third fourth", "third")
    rotate("after-leak", 0)
    check("after-leak", "after-leak")


def test_the_secret_in_use_outlasts_any_number_of_rotations_and_few_others_do(rig, receiver):
    made = tenants.create(rig.instance, "acme", {"url": receiver.url})
    rotated = [tenants.rotate_secret(rig.instance, made.id) for _ in range(9)]
    request = sent(rig, receiver)
    assert [standard(request, each.secret) for each in (made, *rotated)] == [True] + [False] * 5 + [True] * 4
    assert rotated[0].previous_secret_until == rotated[-1].previous_secret_until
    assert rotated[0].interim_secrets_until is None
    assert rotated[-1].interim_secrets_until >= rotated[-1].previous_secret_until


@pytest.mark.parametrize(
    "secret", [" pass phrase\n", "x", "clé", "whsec_not-base64_", "whsk_abc", "k" * 1024]
)
def test_any_text_is_a_secret_and_is_used_as_it_stands(rig, receiver, secret):
    fields = {"url": receiver.url, "secret": secret}
    with pytest.raises(FieldError, match=r"^secret must be whsec_"):
        tenants.create(rig.instance, "acme", fields)
    configure(rig, signature=["standard", "github", STRIPE])
    tenants.create(rig.instance, "acme", fields)
    request = sent(rig, receiver)
    assert github(request, secret) and stripes(request, secret) and standard(request, secret.encode())


@pytest.mark.parametrize("secret", ["", " \n", "\0", "***", "\ud800", "k" * 1025, 5])
def test_what_cannot_be_a_secret_is_still_refused(rig, secret):
    configure(rig, signature=GITHUB)
    with pytest.raises(FieldError, match=r"^secret "):
        tenants.create(rig.instance, "acme", {"url": "https://acme.example/", "secret": secret})


def test_fixed_headers_hold_the_events_name_as_text_and_no_tenant_replaces_them(rig, receiver):
    own = {"x-acme-event": "mine", "X-Hub-Signature-256": "mine", "X-Team": "blue"}
    made = tenants.create(rig.instance, "acme", {"url": receiver.url, "headers": own})
    fixed = {"X-Acme-Event": "{event}", "X-Acme-Id": "evt_{id}", "user-agent": "Acme-Hooks/2"}
    configure(rig, signature=GITHUB, headers=fixed)

    request = sent(rig, receiver, "payé {id}\u2028x")
    assert len(request.raw_headers) == len(request.headers) and github(request, made.secret)
    assert [request.headers[name] for name in ("x-acme-event", "x-acme-id", "user-agent", "x-team")] == [
        "pay%C3%A9 {id}%E2%80%A8x",
        f"evt_{rig.deliveries()[0].id}",
        "Acme-Hooks/2",
        "blue",
    ]
    assert "webhook-signature" not in request.headers
    tenants.update(rig.instance, made.id, {"headers": made.headers | {"X-Team": "red"}})
    for name in ("X-ACME-EVENT", "x-hub-signature-256"):
        with pytest.raises(FieldError, match=f'^headers cannot set "{name}"'):
            tenants.update(rig.instance, made.id, {"headers": {name: "mine"}})


def test_the_log_shows_the_request_as_it_was_sent_but_for_signatures_and_credentials(rig, receiver):
    fixed = {"X-Signature-Time": "{timestamp}", "X-Topic": "{event}", "X-Api-Key": "sesame {id}"}
    configure(rig, body="data", signature=["standard", SHOPIFY], headers=fixed)
    tenants.create(rig.instance, "acme", {"url": receiver.url})
    request = sent(rig, receiver)
    shown = log.show(rig.instance, rig.deliveries()[0].id, "acme").request
    assert shown.body.encode() == request.body
    assert request.headers.keys() - set(map(str.lower, shown.headers)) == {"host"}
    masked = {name for name, value in shown.headers.items() if value != request.headers[name.lower()]}
    assert masked == {"webhook-signature", "X-Shopify-Hmac-Sha256", "X-Api-Key"}


def test_a_test_is_marked_also_where_the_body_is_the_data_alone(rig, receiver):
    configure(rig, body="data")
    made = tenants.create(rig.instance, "acme", {"url": receiver.url})
    event = trial.made_up_for_tenant("order.paid", {"id": 7, "test": False})
    asyncio.run(trial.trial(rig.instance, event, endpoint=made.id))
    assert receiver.requests[0].json == {"id": 7, "test": True}


def test_a_running_worker_follows_an_edit_of_the_settings(rig, receiver):
    made = tenants.create(rig.instance, "acme", {"url": receiver.url})
    rig.start()
    emit(rig, "acme", extra=ORDER)
    assert standard(receiver.wait_for(1)[0], made.secret)
    configure(rig, body="data", signature=GITHUB)

    def is_followed():
        count = len(receiver.requests)
        emit(rig, "acme", extra=ORDER)
        return receiver.wait_for(count + 1)[-1].json == ORDER

    eventually(is_followed)
    assert github(receiver.requests[-1], made.secret)


def test_the_operators_entries_take_the_same_signatures(rig, receiver):
    rig.project.write(".env", (rig.project.path / ".env").read_text() + "OLD=old-secret\n")
    after_body = {"header": "X-Mac", "signs": "{id}\n{body}\n{timestamp}\n", "value": "{timestamp} {hex}"}
    entry = {"url": receiver.url, "secret": IMPORTED, "previous_secret_env": "OLD"}
    configure(rig, entry | {"signature": [STRIPE, SHOPIFY, after_body]})
    rig.emit()
    rig.drain()
    (request,) = receiver.wait_for(1)
    assert stripes(request, IMPORTED) and stripes(request, "old-secret") and shopify(request, "old-secret")
    at, digest = request.headers["x-mac"].split()
    signed = f"{request.headers['x-request-id']}\n{request.body.decode()}\n{at}\n"
    assert digest == mac("old-secret", signed.encode()).hexdigest()
    assert digest not in json.dumps(rig.show(rig.deliveries()[0].id).request.headers)


WRONG_SIGNATURES = [
    (GITHUB | {"signs": "{payload}"}, r"signature.signs has {payload}, .* {body}, {timestamp} or {id}"),
    (GITHUB | {"signs": "{timestamp}"}, "signature.signs must hold {body} once"),
    (GITHUB | {"signs": "{timestamp.{body}"}, "signature.signs has a brace"),
    (GITHUB | {"signs": {"body": None}}, "signature.signs must be text; put quotes"),
    (GITHUB | {"value": "sha256="}, "signature.value must hold {hex} or {base64}"),
    (GITHUB | {"value": "{hex}{body}"}, "signature.value has {body}"),
    (GITHUB | {"value": "{hex!r}"}, "signature.value has a brace"),
    (GITHUB | {"value": "a\r\nb: {hex}"}, "signature.value has a line break"),
    (GITHUB | {"header": "X Signature"}, "signature.header .* not a valid header name"),
    (GITHUB | {"header": "Content-Length"}, "signature.header cannot set"),
    (GITHUB | {"header": "X-Request-ID"}, "signature.* X-Request-ID"),
    ({"header": "X-Signature", "signs": "{body}"}, "signature has no value"),
    (GITHUB | {"algorithm": "sha1"}, 'signature has the unknown key "algorithm"'),
    (["github", GITHUB], "signature.* X-Hub-Signature-256"),
    (SLACK, "signs {timestamp}, but no header"),
    ("standart", "did you mean standard"),
    ([], "signature must be"),
]


@pytest.mark.parametrize(("signature", "said"), WRONG_SIGNATURES)
def test_a_wrong_signature_stops_the_start_by_name(tmp_path, signature, said):
    entry = {"url": "https://ci.example/", "events": ["*"], "secret": "s3cret", "signature": signature}
    for given in ({"tenants": {"signature": signature}}, {"endpoints": [entry]}):
        with pytest.raises(ConfigError, match=said):
            Outbox(database=tmp_path / "outbox.db", **given)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"body": "raw"}, "tenants.body must be standard or data"),
        ({"headers": {"X-Topic": "{type}"}}, "tenants.headers has {type}"),
        ({"headers": {"X-Topic": "{{ event }}"}}, "tenants.headers has a brace"),
        ({"headers": {"X Topic": "a"}}, "tenants.headers .* not a valid header name"),
        ({"headers": {"Webhook-Id": "a"}}, "tenants.headers.* Webhook-Id"),
    ],
)
def test_a_wrong_body_or_header_stops_the_start_by_name(tmp_path, keys, said):
    with pytest.raises(ConfigError, match=said):
        Outbox(database=tmp_path / "outbox.db", tenants=keys)


@pytest.mark.slow
def test_in_a_rolling_deploy_only_workers_with_the_newest_settings_send_to_tenants(each_rig, receiver):
    rig = each_rig
    made = tenants.create(rig.instance, "acme", {"url": receiver.url})
    rig.start()
    emit(rig, "acme", extra=ORDER)
    eventually(lambda: rig.states() == ["delivered"])

    with Project(rig.project.path.with_name("newer")) as newer:
        newer.write(".env", (rig.project.path / ".env").read_text())
        changed = rig.settings["tenants"] | {"body": "data", "signature": GITHUB}
        with Rig(newer, **rig.settings | {"tenants": changed, "instance": "webhookd"}) as new:
            new.clock = rig.clock
            new.configure()
            new.start()
            eventually(lambda: new.workers[0].worker.idle_for is not None)
            for number in range(20):  # Each wakes the old worker, and the new one only polls.
                emit(rig, "acme", extra=ORDER, session_id=str(number))
                receiver.wait_for(number + 2)
            assert all(each.json == ORDER and github(each, made.secret) for each in receiver.requests[1:])
            eventually(lambda: set(rig.states()) == {"delivered"})

    emit(rig, "acme", extra=ORDER)
    assert standard(receiver.wait_for(22)[-1], made.secret)


def test_an_answer_that_echoes_any_live_secret_or_a_fixed_credential_is_masked(rig, receiver):
    configure(rig, headers={"X-Api-Key": "open-sesame-please", "X-Edition": "second-edition"})
    made = tenants.create(rig.instance, "acme", {"url": receiver.url})
    secrets = [made.secret, *(tenants.rotate_secret(rig.instance, made.id).secret for _ in range(2))]
    receiver.script(Reply(body=" ".join([*secrets, "open-sesame-please", "second-edition"])))
    sent(rig, receiver)
    (attempt,) = log.show(rig.instance, rig.deliveries()[0].id, "acme").attempts
    assert attempt.response == "[redacted] " * 4 + "second-edition"
