"""Answers whose meaning is in their body, when that body is compressed, cut short or long."""

import gzip
import json
import tracemalloc
import zlib

import pytest

from tests.support.entries import endpoint_at
from tests.support.receiver import Raw, Reply

GOOD, BAD = b'{"errcode": 0}', b'{"errcode": 7, "error": "no"}'
OK = b"HTTP/1.1 200 OK\r\n"
CUT = {
    "length": OK + b'Content-Length: 99\r\n\r\n{"err',
    "no body at all": OK + b"Content-Length: 99\r\n\r\n",
    "chunks": OK + b'Transfer-Encoding: chunked\r\n\r\n5\r\n{"err\r\n',
    "gzip": OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(BAD)[:16],
    "damaged gzip": OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(BAD)[:10] + b"\xff" * 9,
}


def says(data):
    return Raw(lambda connection: connection.sendall(data))


@pytest.mark.parametrize(
    ("coding", "pack"),
    [
        ("gzip", gzip.compress),
        ("X-GZIP", gzip.compress),
        ("deflate", zlib.compress),
        ("deflate", lambda body: zlib.compress(body, wbits=-15)),
        ("identity", bytes),
        ("UTF-8", bytes),
        ("gzip", bytes),
    ],
)
def test_success_when_reads_the_decoded_answer(caller, receiver, coding, pack):
    for body, result in (GOOD, "delivered"), (BAD, "rejected"):
        receiver.script(Reply(200, pack(body), {"Content-Encoding": coding}))
        outcome, answer = caller.post(receiver.url, success_when="json.errcode == 0")
        assert (outcome.result, answer.body) == (result, body)


def test_a_small_answer_that_unpacks_to_a_huge_one_costs_little_memory(caller, receiver):
    receiver.default = Reply(200, gzip.compress(bytes(50 * 1024**2)), {"Content-Encoding": "gzip"})
    tracemalloc.start()
    try:
        outcome, answer = caller.post(receiver.url, timeout=60)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (outcome.result, answer.body) == ("delivered", bytes(64 * 1024))
    assert peak < 5 * 1024**2


@pytest.mark.parametrize(
    "keys",
    [
        {"success_when": "json.errcode == 0"},
        {"success_when": "not json.error"},
        {"success_when": "'error' not in text"},
        {"format": "slack"},
        {"format": "telegram"},
        {"format": "otlp"},
    ],
    ids=str,
)
def test_an_answer_that_is_cut_short_is_retried_if_its_body_decides(caller, receiver, keys):
    for name, data in CUT.items():
        receiver.script(says(data))
        outcome, _ = caller.post(receiver.url, **keys)
        assert (outcome.result, outcome.status, outcome.uncertain) == ("error", 200, True), name
        assert "cut short" in outcome.detail


@pytest.mark.parametrize("keys", [{}, {"success_when": "status == 200"}], ids=str)
def test_an_answer_that_is_cut_short_counts_if_its_status_decides(caller, receiver, keys):
    for name, data in CUT.items():
        receiver.script(says(data))
        assert caller.post(receiver.url, **keys)[0].result == "delivered", name


@pytest.mark.parametrize(
    ("data", "rule"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\nqueued", "text == 'queued'"),
        (OK + b"Content-Length: 99\r\n\r\n" + GOOD, "json.errcode == 0"),
    ],
    ids=["ends with the connection", "whole JSON under a wrong length"],
)
def test_a_body_that_is_plainly_whole_is_judged(caller, receiver, data, rule):
    receiver.script(says(data))
    assert caller.post(receiver.url, success_when=rule)[0].result == "delivered"


def test_a_gateways_answer_that_is_cut_short_after_its_502_is_not_taken_for_a_success(caller, receiver):
    receiver.script(says(CUT["length"]))
    outcome, _ = caller.run(caller.attempt(endpoint_at(receiver.url), gateway=True, last_status=502))
    assert outcome.result == "rejected"
    assert "may have it" in outcome.detail


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(200, json.dumps({"errors": True, "items": ["x" * 99] * 999})), "longer than 64 KiB"),
        (Reply(200, b"\x0b\x07\x80", {"Content-Encoding": "br"}), "compressed in a way"),
    ],
    ids=["long", "brotli"],
)
def test_an_answer_that_can_never_be_read_fails_and_says_why(caller, receiver, reply, words):
    receiver.default = reply
    outcome, _ = caller.post(receiver.url, success_when="not json.errors")
    assert outcome.result == "rejected"
    assert words in outcome.detail and "may have it" in outcome.detail


def test_the_start_of_a_long_answer_is_its_text(caller, receiver):
    receiver.default = Reply(200, "queued" + " " * 100_000)
    assert caller.post(receiver.url, success_when="'queued' in text")[0].result == "delivered"
