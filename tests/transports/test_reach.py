import socket

from tests.support.entries import endpoint_at
from tests.support.ports import free_port
from tests.transports.proxies import http_proxy


def check(caller, url, **keys):
    return caller.run(caller.client.check(endpoint_at(url, **keys)))


def test_a_receiver_is_reached_and_gets_no_request(caller, tls_receiver, ca_file):
    receiver = tls_receiver()
    url = receiver.origin.replace("//", "//me:hidden@") + "/{{ extra.id }}"
    words = f"connected to 127.0.0.1:{receiver.port}, and its certificate is trusted"
    assert check(caller, url, tls={"ca_file": ca_file}) == (True, words)
    assert receiver.requests == []


def test_the_step_that_fails_is_named(caller, receiver, tls_receiver, ca_file):
    closed = f"http://127.0.0.1:{free_port()}/"
    with http_proxy(says=b"HTTP/1.1 403 No\r\n\r\n") as proxy:
        results = {
            "connection refused": check(caller, closed),
            "not trusted": check(caller, tls_receiver().url),
            "403 Forbidden": check(caller, "https://127.0.0.1:9/", proxy=proxy.url, tls={"ca_file": ca_file}),
            "token server: cannot connect": check(
                caller, receiver.url, oauth2={"token_url": closed, "client_id": "me", "client_secret": "s"}
            ),
        }
    for words, (works, said) in results.items():
        assert works is False
        assert words in said


def test_a_name_that_dns_does_not_know_is_named(caller, monkeypatch):
    def look_up(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    words = "cannot connect to typo.test: the name was not found in DNS"
    assert check(caller, "http://typo.test/") == (False, words)
