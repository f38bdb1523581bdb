import hashlib
import hmac
import json
import time
from base64 import b64encode
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.events import NOW, event, request_for
from webhookd import VerificationError, verify
from webhookd.signing import SCHEMES, check_signature, new_keypair, new_secret

# Published with the Standard Webhooks libraries, by Svix, and in GitHub's docs.
FIRST = ("msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", b'{"test": 2432232314}')
SECOND = (
    "msg_27UH4WbU6Z5A5EzD8u03UvzRbpk",
    "1649367553",
    b'{"email":"test@example.com","username":"test_user"}',
)
PRIVATE = "whsk_6Xb/dCcHpPea21PS1N9VY/NZW723CEc77N4rJCubMbfVKIDij2HKpMKkioLlX0dRqSKJp4AJ6p9lMicMFs6Kvg=="
PUBLIC = "whpk_1SiA4o9hyqTCpIqC5V9HUakiiaeACeqfZTInDBbOir4="
VECTORS = [
    ("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", FIRST, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
    ("whsec_C2FVsBQIhrscChlQIMV+b5sSYspob7oD", SECOND, "v1,tZ1I4/hDygAJgO5TYxiSd6Sd0kDW6hPenDe+bTa3Kkw="),
    (
        PRIVATE,
        FIRST,
        "v1a,hnO3f9T8Ytu9HwrXslvumlUpqtNVqkhqw/enGzPCXe5BdqzCInXqYXFymVJaA7AZdpXwVLPo3mNl8EM+m7TBAg==",
    ),
    (
        "It's a Secret to Everybody",
        ("", "", b"Hello, World!"),
        "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
    ),
]
NEW, OLD, OTHER = new_secret(), new_secret(), new_secret()


@pytest.fixture
def signed(endpoint):
    """The body and headers of a request made `age` seconds ago."""

    def signed(signature="hermes", secret=NEW, previous=None, age=0, **keys):
        keys |= {"previous_secret_env": "OLD", "env": {"OLD": previous}} if previous else {}
        request = request_for(
            endpoint(secret=secret, signature=signature, **keys), event(), time.time() - age
        )
        return request.body, dict(request.headers)

    return signed


@pytest.mark.parametrize(("secret", "inputs", "signature"), VECTORS)
def test_the_published_vectors(secret, inputs, signature):
    scheme = "standard" if secret.startswith("whs") else "github"
    headers = SCHEMES[scheme]([secret])(*inputs)
    assert headers[-1][1] == signature
    key = PUBLIC if secret == PRIVATE else secret
    assert check_signature(inputs[2], headers, key, tolerance=None) == scheme


def test_the_hermes_signatures_are_keyed_with_the_secret_as_written(endpoint):
    request = request_for(endpoint(secret=NEW), event())
    headers = dict(request.headers)

    def mac(data):
        return hmac.new(NEW.encode(), data, hashlib.sha256).hexdigest()

    assert headers["X-Hermes-Signature-256"] == "sha256=" + mac(request.body)
    assert headers["X-Webhook-Signature-V2"] == mac(b"%d.%b" % (NOW, request.body))
    assert "X-Hub-Signature-256" not in headers, "a gateway would prefer it, and skip its freshness check"


def test_the_standardwebhooks_library_takes_either_key_during_rotation(signed):
    body, headers = signed(["hermes", "standard", "github"], previous=OLD)
    assert Webhook(NEW).verify(body, headers) == Webhook(OLD).verify(body, headers) == json.loads(body)
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER).verify(body, headers)


def test_the_library_takes_a_passphrase_as_bytes_or_in_base64(signed):
    body, headers = signed("standard", secret="pass phrase")
    for key in (b"pass phrase", "whsec_" + b64encode(b"pass phrase").decode()):
        assert Webhook(key).verify(body, headers)["session_id"] == "s1"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_verify_takes_either_key_and_nothing_else(signed, scheme):
    body, headers = signed(scheme, previous=OLD)
    for secret in (NEW, OLD, NEW.encode(), [OTHER, None, NEW]):
        assert verify(body, headers, secret) == json.loads(body)
    for changed, secret in ((body, OTHER), (body.replace(b"s1", b"s2"), NEW), (body + b" ", NEW)):
        with pytest.raises(VerificationError, match="no signature matches"):
            verify(changed, headers, secret)


@pytest.mark.parametrize(("age", "words"), [(400, "7m ago"), (-400, "7m in the future")])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_verify_refuses_a_stale_request_also_under_a_fresh_header(signed, scheme, age, words):
    body, headers = signed(scheme, age=age)
    with pytest.raises(VerificationError, match=words):
        verify(body, headers, NEW)
    assert verify(body, headers, NEW, tolerance=1000) == verify(body, headers, NEW, tolerance=None)
    fresh = dict.fromkeys(["X-Webhook-Timestamp", "webhook-timestamp"], str(int(time.time())))
    with pytest.raises(VerificationError):
        verify(body, headers | fresh, NEW)


def test_verify_judges_a_frozen_body_by_the_time_of_the_attempt(signed):
    assert verify(*signed(freeze_body=True), NEW)["timestamp"] == "2026-01-01T12:00:00.250000Z"


def test_verify_takes_what_hermess_own_sender_signs(signed):
    body, headers = signed()
    assert verify(body, {"X-Hermes-Signature-256": headers["X-Hermes-Signature-256"]}, NEW)


def test_a_signature_that_covers_no_time_passes_only_when_any_age_will_do(signed):
    body, headers = signed("github", format="slack")
    with pytest.raises(VerificationError, match="covers no timestamp"):
        verify(body, headers, NEW)
    assert "text" in verify(body, headers, NEW, tolerance=None)


def test_ed25519_is_checked_with_the_public_key_which_cannot_sign(signed):
    private, public = new_keypair()
    body, headers = signed("standard", secret=private, previous=OLD)
    assert verify(body, headers, public) == verify(body, headers, OLD)
    with pytest.raises(VerificationError):
        verify(body, headers, PUBLIC)
    forged = "sha256=" + hmac.new(public.encode(), body, hashlib.sha256).hexdigest()
    with pytest.raises(VerificationError):
        verify(body, {"X-Hermes-Signature-256": forged}, public)


def test_verify_takes_headers_as_frameworks_give_them(signed):
    body, headers = signed()
    asgi = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    wsgi = {"HTTP_" + name.upper().replace("-", "_"): value for name, value in headers.items()}
    assert verify(body.decode(), asgi, NEW) == verify(bytearray(body), wsgi, NEW) == json.loads(body)


@pytest.mark.parametrize("secret", [None, "", " ", b"\0", "whsec_", [], 7])
def test_an_empty_secret_verifies_nothing(secret):
    headers = {"X-Hermes-Signature-256": "sha256=" + hmac.new(b"", b"{}", hashlib.sha256).hexdigest()}
    with pytest.raises(VerificationError, match="no secret"):
        verify(b"{}", headers, secret, tolerance=None)


def test_verify_names_the_usual_mistakes(signed):
    body, headers = signed()
    with pytest.raises(VerificationError, match="raw bytes, not dict"):
        verify(json.loads(body), headers, NEW)
    with pytest.raises(VerificationError, match="no signature header"):
        verify(body, {}, NEW)


HEADER_NAMES = [name for make in SCHEMES.values() for name, _ in make([NEW])("", "", b"")]


@given(
    st.binary(),
    st.dictionaries(st.sampled_from(HEADER_NAMES), st.text() | st.text().map("v1a,{}".format) | st.binary()),
    st.sampled_from([NEW, PUBLIC, "whsec_!", "whpk_AA", "words"]),
)
def test_nonsense_raises_only_verification_error(body, headers, secret):
    with pytest.raises(VerificationError):
        verify(body, headers, secret)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"signature": "standard"}, "needs a key to sign with"),
        ({"signature": "standrd", "secret": NEW}, "did you mean standard?"),
        ({"signature": "standard", "secret": "whsec_ab-_cdEF"}, "not standard base64"),
        ({"signature": "standard", "secret": PUBLIC}, "is for the receiver"),
        ({"signature": "standard", "secret": "whsk_AAAA"}, "holds 32 or 64 bytes"),
        ({"secret": PRIVATE}, "use `signature: standard` alone"),
    ],
)
def test_a_key_that_cannot_sign_holds_the_entry(problem, keys, complaint):
    assert complaint in problem(**keys)


@pytest.mark.parametrize("ending", ["\n", "\r\n", " "])
def test_a_standard_secret_may_end_in_a_newline(endpoint, ending):
    out = endpoint(secret=NEW, signature="standard")
    request = request_for(replace(out, secret=NEW + ending), event())
    assert request == request_for(out, event())
    assert verify(request.body, request.headers, NEW + ending, tolerance=None)["session_id"] == "s1"
