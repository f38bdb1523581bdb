"""Answers as receivers really write them."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.entries import endpoint_at
from tests.support.receiver import Raw
from webhookd.outcome import MOST_READ
from webhookd.transports.direct import ResponseReader
from webhookd.transports.faults import NotHttp

OK = b"HTTP/1.1 200 OK\r\n"
TWO = b"Content-Length: 2\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n"
CHUNKS = b"\r\n2\r\nok\r\n0\r\n\r\n"
SLOPPY = {
    "length-twice": OK + TWO + TWO + b"\r\nok",
    "lengths-differ": OK + TWO + b"Content-Length: 7\r\n\r\nok",
    "length-as-a-list": OK + b"Content-Length: 2, 2\r\n\r\nok",
    "length-then-chunked": OK + b"Content-Length: 99\r\n" + CHUNKED + CHUNKS,
    "chunked-then-length": OK + CHUNKED + b"Content-Length: 99\r\n" + CHUNKS,
    "folded": OK + b"X-A: a\r\n\tb\r\n" + TWO + b"\r\nok",
    "space-before-colon": OK + b"X-A : a\r\nContent-Length : 2\r\n\r\nok",
    "space-in-name": OK + b"X A: a\r\n" + TWO + b"\r\nok",
    "no-colon": OK + b"PHP Warning\r\n" + TWO + b"\r\nok",
    "no-name": OK + b": a\r\n" + TWO + b"\r\nok",
    "name-not-ascii": OK + b"X-\xc3\xa9: a\r\n" + TWO + b"\r\nok",
    "control-bytes": OK + b"Set-Cookie: a=\x01\x00\x7f\r\n" + TWO + b"\r\nok",
    "lone-cr": OK + b"X-A: a\rb\r\n" + TWO + b"\r\nok",
    "odd-version": b"HTTP/1.2  200  OK\r\n" + TWO + b"\r\nok",
    "after-a-continue": b"HTTP/1.1 100 Continue\r\n\r\n" + OK + TWO + TWO + b"\r\nok",
    "bare-newlines": b"HTTP/1.1 200 OK\nX-A : a\nContent-Length: 2\n\nok",
}


def says_and_waits(data):
    def act(connection):
        connection.sendall(data)
        connection.recv(1)

    return Raw(act)


def read(*pieces):
    reader = ResponseReader()
    with contextlib.suppress(NotHttp):
        any(map(reader.feed, pieces))
    return reader


def test_a_sloppy_200_is_delivered_and_its_connection_is_not_used_again(caller, receiver):
    endpoint = endpoint_at(receiver.url, timeout=30)
    for name, data in SLOPPY.items():
        receiver.script(says_and_waits(data))
        outcome, answer = caller.post(endpoint)
        assert (outcome.result, answer and answer.body) == ("delivered", b"ok"), (name, outcome.detail)
    assert len({request.client_port for request in receiver.requests}) == len(SLOPPY)


def test_a_sloppy_refusal_keeps_its_status_and_its_retry_after(caller, receiver):
    receiver.script(says_and_waits(b"HTTP/1.1 429 Slow\r\n" + TWO + TWO + b"Retry-After : 7\r\n\r\nno"))
    outcome, _ = caller.post(receiver.url, timeout=30)
    assert (outcome.result, outcome.status, outcome.retry_after) == ("down", 429, 7)


@pytest.mark.parametrize("name", SLOPPY)
def test_it_does_not_matter_where_packets_cut_an_answer(name):
    data = SLOPPY[name]
    for cut in range(1, len(data)):
        reader = read(data[:cut], data[cut:])
        assert (reader.status, reader.body, reader.complete, reader.keep_alive) == (200, b"ok", True, False)


@pytest.mark.parametrize("data", [b"220 mail ready\r\n", b"<html>200</html>", b"HTTP/1.1 OK\r\n\r\n"])
def test_what_has_no_status_line_is_refused_at_once(data):
    with pytest.raises(NotHttp):
        ResponseReader().feed(data)


SCRAPS = [b"\r\n", b"\n", b"\r", b":", b" ", b"\0", b"\xff", b"9" * 30, b"-1", TWO, CHUNKED, b"x" * 70_000]


@pytest.mark.hypothesis
def test_damaged_answers_give_their_own_status_or_none_and_raise_nothing_else():
    answered = []

    @given(st.randoms(use_true_random=True))
    def holds(chance):
        for _ in range(60):
            data = bytearray(chance.choice([OK + TWO + b"\r\nok", OK + CHUNKED + CHUNKS, *SLOPPY.values()]))
            for _ in range(chance.randint(1, 4)):
                at = chance.randrange(len(data) + 1)
                data[at : at + chance.randint(0, 3)] = chance.choice(SCRAPS)
            cut = chance.randrange(len(data) + 1)
            reader = read(bytes(data[:cut]), bytes(data[cut:]))
            assert len(reader.body) <= MOST_READ + 1
            assert not reader.status or str(reader.status).encode() in data, data[:200]
            assert reader.complete or not reader.keep_alive
            answered.append(bool(reader.status))

    holds()
    assert 1 / 3 < sum(answered) / len(answered) < 14 / 15
