"""`format: apprise`, through the real library."""

import email
import email.policy
import socket
import time

import pytest
from aiosmtpd.controller import Controller

from tests.support.entries import endpoint_at
from tests.support.ports import free_port
from tests.support.receiver import HANG, Raw
from tests.support.servers import ntfy_messages, ntfy_server

MESSAGE = b'{"title": "Done", "body": "It worked", "type": "info"}'
TOPIC = "q7Zt4LmW9xKc2VbN"

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it


class Mailbox:
    def __init__(self):
        self.messages, self.refusals = [], []

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            return self.refusals.pop()
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    mailbox = Mailbox()
    server = Controller(mailbox, "127.0.0.1", free_port(), server_hostname="mail.test", ready_timeout=60)
    mailbox.url = f"mailto://127.0.0.1:{server.port}?from=agent@example.com&to=me@example.com&format=text"
    server.start()
    yield mailbox
    server.stop()


@pytest.fixture(autouse=True)
def no_lookup_of_this_machine(monkeypatch):
    monkeypatch.setattr(socket, "getfqdn", lambda *_: "agent.test")


def notify(caller, url, **keys):
    return caller.post(url, body=MESSAGE, format="apprise", **keys)[0]


def test_a_refused_mail_is_logged_with_its_cause_and_sent_again(rig, mailbox):
    mailbox.refusals.append("451 4.7.1 Greylisted, come back later")
    rig.configure({"url": mailbox.url, "format": "apprise", "template": "Café {{ extra.n }} <b>&"})
    rig.emit()
    rig.drain()

    refused, sent = rig.attempts()
    assert (refused.result, sent.result, rig.states()) == ("error", "delivered", ["delivered"])
    assert "451" in refused.detail and "Greylisted" in refused.detail
    [message] = mailbox.messages
    assert message["To"] == "me@example.com"
    assert "Café 0 <b>&" in message.get_body().get_content()


@pytest.mark.slow
def test_a_real_ntfy_gets_the_sentence(rig, tmp_path):
    with ntfy_server(tmp_path) as server:
        url = f"{server.origin.replace('http', 'ntfy')}/{TOPIC}"
        rig.configure({"url": url, "format": "apprise", "template": "Café {{ extra.n }}"})
        rig.emit(2)
        rig.drain()
        assert [each["message"] for each in ntfy_messages(server, TOPIC)] == ["Café 0", "Café 1"]
    assert rig.states() == ["delivered"] * 2


def test_each_failure_is_named_and_no_url_is_logged(caller, receiver, caplog):
    receiver.default = 403
    outcomes = {
        ("down", "Connection refused"): notify(caller, f"ntfy://127.0.0.1:{free_port()}/{TOPIC}"),
        ("error", "403"): notify(caller, f"json://127.0.0.1:{receiver.port}/{TOPIC}"),
        ("down", "cannot use the url"): notify(caller, f"no-such-service://{TOPIC}"),
    }
    for (result, words), outcome in outcomes.items():
        assert outcome.result == result
        assert words in outcome.detail and TOPIC not in outcome.detail
    assert caplog.text == ""


def test_a_service_that_hangs_or_drips_costs_the_timeout_and_few_threads(caller, receiver, skip_time):
    def drip(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nX: ")
        skip_time(600)
        while True:  # until the receiver is taken down
            connection.sendall(b"x")
            time.sleep(0.02)

    url = f"json://127.0.0.1:{receiver.port}/"
    assert notify(caller, url, timeout=60).result == "delivered"
    receiver.script(lambda request: skip_time(600) or HANG, Raw(drip), Raw(drip))
    outcome = notify(caller, url, timeout=600)
    assert (outcome.result, outcome.uncertain, outcome.detail[:9]) == ("error", True, "timed out")

    endpoint = endpoint_at(url, format="apprise", timeout=600, concurrency=1)
    details = [notify(caller, endpoint).detail for _ in range(3)]
    assert ["timed out:" in each for each in details] == [True, True, False]
    assert "still busy" in details[2]
