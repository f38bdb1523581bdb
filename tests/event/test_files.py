import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import EVENTS_FILE, sample_events
from webhookd import EventError
from webhookd.errors import EventTooLargeError
from webhookd.event import MAX_BYTES
from webhookd.eventfiles import read_events

GOOD = '{"hook_event_name": "a"}\n'
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)
LAYOUTS = {
    "lines": lambda events, dump: "\n".join(map(dump, events)),
    "blank lines": lambda events, dump: "".join(f"\r\n {dump(event)} \r\n" for event in events),
    "back to back": lambda events, dump: "".join(map(dump, events)),
    "joined files": lambda events, dump: "\n\ufeff".join(map(dump, events)),
    "pretty": lambda events, dump: "\n".join(dump(event, indent=2) for event in events),
    "array": lambda events, dump: dump(events),
    "pretty array": lambda events, dump: dump(events, indent="\t"),
}


class Trickle(io.BytesIO):
    """A pipe that hands over a few bytes at a time."""

    def __init__(self, data, step):
        super().__init__(data)
        self.step = step

    def read(self, size):
        return super().read(min(size, self.step))


class Endless:
    def __init__(self, head, filler):
        self.head, self.filler, self.served = head, filler, 0

    def read(self, size):
        data = self.filler * (size // len(self.filler)) if self.served else self.head
        self.served += len(data)
        return data


def read(data, step=2**30):
    stream = Trickle(data.encode() if isinstance(data, str) else data, step)
    return list(read_events(stream, label="in", via="emit"))


def test_real_events_come_through_unchanged():
    assert [event.body for event in read(EVENTS_FILE.read_bytes())] == list(sample_events())


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    values=st.lists(VALUES, min_size=1, max_size=3),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    step=st.sampled_from([1, 3, 17, 4096]),
    escaped=st.booleans(),
)
def test_layout_encoding_and_chunking_change_nothing(layout, values, encoding, step, escaped):
    events = [{"hook_event_name": "a", "extra": {"value": value}} for value in values]
    text = LAYOUTS[layout](events, lambda value, **how: json.dumps(value, ensure_ascii=escaped, **how))
    assert [event.extra["value"] for event in read(text.encode(encoding), step)] == values


@given(st.data())
def test_damaged_input_gives_events_or_an_event_error(data):
    clean = (
        b'[{"hook_event_name": "a", "timestamp": 1.5, "extra": {"b": [null, "\\u00e9"]}}]\n' + GOOD.encode()
    )
    at = data.draw(st.integers(0, len(clean)))
    damaged = clean[:at] + data.draw(st.binary(max_size=3)) + clean[at + data.draw(st.integers(0, 9)) :]
    try:
        events = read(damaged)
    except EventError as error:
        assert str(error).startswith("in, line ")
    else:
        assert events and all(event.name for event in events)


@pytest.mark.parametrize("step", [1, 2**30])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (" \n", "line 2: there is no event"),
        (GOOD + "\nnonsense\n" + GOOD, "line 3: not valid JSON: expecting value at character 1"),
        (GOOD + '{"a": 1\n' + GOOD, "line 2: not valid JSON: expecting ',' delimiter at line 3, column 1"),
        (GOOD + '{"a": "cut', "line 2: not valid JSON: it ends before"),
        (GOOD + '{"a": "cut\n' + GOOD, "line 2: not valid JSON: invalid control character"),
        (GOOD + '{\n"extra": {}\n}', "line 2: hook_event_name is missing"),
        (GOOD + '"text"', "line 2: an event must be a JSON object, not text"),
        (f"[{GOOD},{GOOD},[]]", "line 3, item 3 of the array: an event must be a JSON object"),
        (f"[{GOOD}", "line 2, item 1 of the array: not valid JSON: expected , or ]"),
        (f"[{GOOD},]", "line 2, item 1 of the array: not valid JSON: a comma"),
        (GOOD.encode() * 2 + b'{"a": "caf\xe9"}', "line 3: not valid UTF-8"),
        ((GOOD * 2).encode("utf-16") + b"{", "line 3: not valid UTF-16"),
    ],
)
def test_a_fault_is_reported_with_its_line_and_cause(data, message, step):
    with pytest.raises(EventError) as caught:
        read(data, step)
    assert str(caught.value).startswith(f"in, {message}")


def test_an_empty_array_holds_no_events():
    assert read("[ ]") == []


def test_the_size_limit_is_exact_and_counts_bytes():
    head, tail = '{"hook_event_name": "a", "cwd": "é', '"}'
    filler = "x" * (MAX_BYTES - len(f"{head}{tail}".encode()))
    assert len(read(GOOD + head + filler + tail + "\n" + GOOD)) == 3
    with pytest.raises(EventTooLargeError, match="line 2: the event is larger than 16 MiB"):
        read(GOOD + head + filler + "x" + tail)


def test_the_depth_limit_is_exact():
    def nested(levels):
        return '{"hook_event_name": "a", "tool_input": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    assert read(nested(200))
    for levels in (201, 100_000):
        with pytest.raises(EventError, match="line 1: nested more than 200"):
            read(nested(levels))


@pytest.mark.parametrize(
    ("head", "filler"), [(b'{"a": "', b"x"), (b'{"a": [', b'"abcdefgh",\n'), (b'{"a": ', b"[")]
)
def test_an_endless_event_is_refused_without_reading_on(head, filler):
    stream = Endless(head, filler)
    with pytest.raises(EventError, match=r"larger than|nested"):
        next(read_events(stream, label="in", via="emit"))
    assert stream.served < 1.1 * MAX_BYTES


def test_events_are_yielded_as_they_are_read():
    stream = Endless(GOOD.encode(), GOOD.encode())
    event = next(read_events(stream, label="in", via="http", source="there", hops=2))
    assert (event.via, event.source, event.hops) == ("http", "there", 2)
    assert stream.served < 2**20


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        (f"```json\n{GOOD}```", "remove comments"),
        (f"// note\n{GOOD}", "remove comments"),
        ('{"a": 1, }', "comma"),
    ],
)
def test_json_as_people_paste_it_is_refused_with_the_fix(text, fix):
    with pytest.raises(EventError, match=fix):
        read(text.encode())
