"""Accepting events: repeats, lost commits, slow patterns and many endpoints."""

import contextlib
import socket
import sqlite3
import threading
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.rig import Rig, numbers
from webhookd.config.model import Endpoint
from webhookd.intake import prepare
from webhookd.redaction import Redactor

URL = "http://127.0.0.1:9/"


class Relay:
    """Passes connections on to PostgreSQL. Once armed, it cuts the next one that sends COMMIT."""

    def __init__(self, url):
        self.cut = None  # "request" or "reply"
        parts = urlsplit(url)
        self._server = parts.hostname, parts.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{parts.port}/", f":{self._listener.getsockname()[1]}/") + "?sslmode=disable"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._server)
                threading.Thread(target=self._pass, args=(client, server, "request"), daemon=True).start()
                threading.Thread(target=self._pass, args=(server, client, "reply"), daemon=True).start()

    def _pass(self, source, target, direction):
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.cut == direction and b"COMMIT\0" in data:
                    self.cut = None
                    break
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("lost", ["reply", "request"])
@pytest.mark.parametrize("event_id", [None, "key"])
def test_a_commit_of_unknown_fate_stores_the_event_once(project, postgres_url, lost, event_id):
    with contextlib.closing(Relay(postgres_url)) as relay, Rig(project, database=relay.url) as rig:
        rig.configure({"url": URL})
        rig.instance.database.prepare()
        relay.cut = lost
        [receipt] = rig.emit(event_id=event_id)

        assert relay.cut is None
        assert [delivery.id for delivery in rig.deliveries()] == [receipt.deliveries["ci"]]
        assert not receipt.duplicate


def test_filters_and_redaction_run_before_the_write_lock_is_taken(rig, monkeypatch, caplog):
    rig.configure({"url": URL, "events": ["*", "summary:turn"], "when": {"extra.n": 0}}, redact=["x+y"])
    rig.instance.database.prepare()
    unlocked = []

    def watched(function):
        def call(*arguments, **options):
            with contextlib.closing(sqlite3.connect(rig.instance.database.address, timeout=0)) as other:
                other.execute("BEGIN IMMEDIATE")
            unlocked.append(function.__name__)
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(prepare, "skip_reason", watched(prepare.skip_reason))
    monkeypatch.setattr(Redactor, "payload", watched(Redactor.payload))
    rig.emit(name="pre_llm_call", turn_id="t", user_message="a long prompt " * 100)

    assert unlocked[:3] == ["skip_reason", "payload", "payload"]
    assert "rule failed" not in caplog.text


def test_an_event_that_cannot_be_redacted_in_time_is_skipped_alone(rig, receiver, caplog):
    rig.configure({"url": receiver.url}, redact=[r"(a|aa)+\1b\d"])
    texts = ["plain", "a" * 200 + "!b1", "plain"]
    events = [{"hook_event_name": "ping", "extra": {"n": n, "text": text}} for n, text in enumerate(texts)]
    receipts = rig.accept(events)
    rig.drain()

    assert sorted(numbers(receiver.requests)) == [0, 2]
    assert len(rig.deliveries()) == 2
    [skip] = rig.skipped()
    assert "could not be redacted" in skip.reason
    assert [each.reason for each in receipts[1].skipped] == [skip.reason]
    assert "could not be redacted" in caplog.text


def test_session_ids_that_look_like_secrets_stay_apart(rig):
    rig.configure({"url": URL})
    for session in ("auth:user-1001", "auth:user-1002"):
        rig.emit(session=session)

    assert [delivery.session_id for delivery in rig.deliveries()] == ["auth:user-1001", "auth:user-1002"]


def test_a_condition_sees_that_an_earlier_event_showed_the_session_to_be_woken(each_rig):
    each_rig.configure(
        {"url": URL, "when": {"woken": True}}, {"name": "other", "url": URL, "unless": {"woken": True}}
    )
    each_rig.emit(session="woken", platform="webhook", child_session_id="child")
    receipts = [each_rig.emit(session=session)[0] for session in ("woken", "child", "plain", "")]

    assert [list(receipt.deliveries) for receipt in receipts] == [["ci"], ["ci"], ["other"], ["other"]]


def test_a_new_name_is_compared_only_with_endpoints_that_might_want_it(monkeypatch):
    endpoints = [Endpoint(f"e{n}", events=(f"job{n}.*", f"done{n}")) for n in range(2000)]
    asked = []
    monkeypatch.setattr(prepare, "subscribes", lambda endpoint, name: not asked.append(endpoint.name))
    index = prepare.Subscriptions(endpoints)

    assert [len(index.subscribers(name)) for name in ("job17.x", "done5", "nothing")] == [1, 1, 0]
    assert asked == ["e17", "e5"]


@given(
    st.lists(st.lists(st.text("ab.*?[]!", min_size=1, max_size=4), max_size=3)), st.text("ab.*[", max_size=4)
)
def test_the_index_finds_whatever_a_look_at_every_endpoint_would(patterns, name):
    endpoints = [Endpoint(f"e{n}", events=tuple(some)) for n, some in enumerate(patterns)]
    expected = [e for e in endpoints if any(name == each or fnmatchcase(name, each) for each in e.events)]

    assert prepare.Subscriptions(endpoints).subscribers(name) == expected
