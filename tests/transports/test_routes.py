"""TLS and proxies, through a real worker."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.servers import tinyproxy

NAME = "receiver.test"


@pytest.fixture
def tls_files(project, authority):
    client = authority.issue_cert("agent@example.com")
    project.write("ca.pem", authority.cert_pem.bytes())
    project.write("client.pem", client.cert_chain_pems[0].bytes())
    project.write("client.key", client.private_key_pem.bytes())
    return {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}


def first_attempt(rig, **entry):
    rig.configure(entry)
    rig.emit()
    rig.start()
    rig.wait_for_attempts(1)
    rig.stop()
    return rig.attempts()[0]


def test_a_private_ca_and_a_client_certificate(rig, tls_receiver, tls_files):
    receiver = tls_receiver(mutual=True)
    assert first_attempt(rig, url=receiver.url, tls=tls_files).result == "delivered"
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [("127.0.0.1", [], "set tls.ca_file"), ("other.test", ["ca_file"], "mismatch")],
)
def test_nothing_goes_to_a_server_that_cannot_be_trusted(rig, tls_receiver, tls_files, name, keys, words):
    receiver = tls_receiver(name)
    attempt = first_attempt(rig, url=receiver.url, tls={key: tls_files[key] for key in keys})
    assert (attempt.result, receiver.requests) == ("down", [])
    assert words in attempt.detail


def test_a_delivery_refused_for_want_of_a_certificate_goes_once_the_entry_has_one(
    rig, tls_receiver, tls_files
):
    receiver = tls_receiver(mutual=True)
    assert first_attempt(rig, url=receiver.url, tls={"ca_file": "ca.pem"}).status is None
    rig.configure({"url": receiver.url, "tls": tls_files})
    rig.drain()
    assert (rig.states(), len(receiver.requests)) == (["delivered"], 1)


def test_verification_cannot_be_turned_off(problem):
    assert "verify" in problem(tls={"verify": False})


@pytest.mark.slow
def test_a_real_proxy_forwards_with_its_password(rig, receiver, tmp_path):
    with tinyproxy(tmp_path, "BasicAuth agent proxy-words") as proxy:
        address = proxy.origin.replace("//", "//agent:proxy-words@")
        assert first_attempt(rig, url=receiver.url, proxy=address).result == "delivered"
    (request,) = receiver.requests
    assert "tinyproxy" in request.headers["via"]
    assert "proxy-authorization" not in request.headers


@pytest.mark.slow
def test_a_real_proxy_tunnels_tls_with_a_client_certificate(rig, tls_receiver, tls_files, tmp_path):
    receiver = tls_receiver(mutual=True)
    with tinyproxy(tmp_path) as proxy:
        assert first_attempt(rig, url=receiver.url, proxy=proxy.origin, tls=tls_files).result == "delivered"
        proxy.wait_for(f"CONNECT 127.0.0.1:{receiver.port}")
    assert len(receiver.requests) == 1


@pytest.mark.slow
def test_tls_is_verified_through_a_proxy_too(rig, tls_receiver, tmp_path):
    receiver = tls_receiver()
    with tinyproxy(tmp_path) as proxy:
        attempt = first_attempt(rig, url=receiver.url, proxy=proxy.origin)
    assert "not trusted" in attempt.detail
    assert receiver.requests == []


@pytest.mark.slow
@pytest.mark.parametrize("secure", [False, True])
def test_a_proxy_that_wants_a_password_loses_nothing(rig, receiver, tls_receiver, tmp_path, secure):
    target = tls_receiver() if secure else receiver
    with tinyproxy(tmp_path, "BasicAuth agent proxy-words") as proxy:
        attempt = first_attempt(rig, url=target.url, proxy=proxy.origin)
    assert (rig.states(), target.requests) == (["pending"], [])
    assert "proxy" in attempt.detail


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "host", "no_proxy", "proxied"),
    [
        ("HTTP_PROXY", NAME, "", True),
        ("all_proxy", NAME, "other.test", True),
        ("HTTPS_PROXY", NAME, "", False),
        ("HTTP_PROXY", NAME, "other.test,.test", False),
        ("HTTP_PROXY", "127.0.0.1", "", False),
        ("ALL_PROXY", "localhost", "", False),
    ],
)
@pytest.mark.usefixtures("named_loopback")
def test_the_usual_variables_choose_the_proxy(
    rig, receiver, tmp_path, monkeypatch, variable, host, no_proxy, proxied
):
    # With the receiver as its upstream, the proxy need not resolve the name.
    with tinyproxy(tmp_path, f"Upstream http 127.0.0.1:{receiver.port}") as proxy:
        monkeypatch.setenv(variable, proxy.origin)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        assert first_attempt(rig, url=f"http://{host}:{receiver.port}/hook").result == "delivered"
    assert ("via" in receiver.requests[0].headers) is proxied


def bare_certificate(name, key, signing_key, issuer, extension):
    """With one extension and none of the others that RFC 5280 asks for, as `openssl req -x509` makes a CA."""
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, issuer))
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
    )
    return (
        builder.add_extension(extension, critical=False)
        .sign(signing_key, SHA256())
        .public_bytes(Encoding.PEM)
    )


@pytest.mark.parametrize("named_by", ["tls.ca_file", "SSL_CERT_FILE"])
@pytest.mark.parametrize("issuer", ["ca", "a root that is not in the file"])
def test_a_private_ca_that_curl_trusts_is_trusted_on_every_python(
    caller, make_receiver, tmp_path, monkeypatch, named_by, issuer
):
    create = ssl.create_default_context

    def as_on_python_3_13(*arguments, **keys):
        context = create(*arguments, **keys)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_on_python_3_13)
    root_key, ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    ca, pair = tmp_path / "ca.pem", tmp_path / "server.pem"
    signer = ca_key if issuer == "ca" else root_key
    ca.write_bytes(bare_certificate("ca", ca_key, signer, issuer, x509.BasicConstraints(True, None)))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    pair.write_bytes(bare_certificate("server", key, ca_key, "ca", names) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair)

    keys = {"tls": {"ca_file": ca}} if named_by == "tls.ca_file" else {"network": {named_by: str(ca)}}
    outcome, _ = caller.post(make_receiver(tls=tls).url, **keys)
    assert (outcome.result, outcome.detail) == ("delivered", "")
