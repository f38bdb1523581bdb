"""From JSON text to an Event and back."""

import copy
import dataclasses
import enum
import json
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import sample_events
from tests.support.strict import strict_json
from webhookd import EventError, jsontext
from webhookd.agents.hermes import catalog
from webhookd.agents.hermes.examples import example
from webhookd.event import to_event

ANY_TEXT = st.text(st.characters() | st.sampled_from("\ud800\udfff\0"), max_size=6)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=8,
)
KEYS = "tool_name tool_input session_id cwd extra event_id occurred_at timestamp source woken truncated other"


def event(**keys):
    return to_event({"hook_event_name": "a", **keys}, via="api")


@given(ANY_JSON)
def test_whatever_python_writes_becomes_strict_json_by_either_way_in(value):
    written = jsontext.dumps({"v": jsontext.loads(json.dumps(value))})
    assert written == jsontext.dumps({"v": jsontext.plain(value)})
    assert jsontext.loads(written) == strict_json(written)


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("[NaN,-Infinity,1e999]", "[null, null, null]"),
        ('["\\ud800","\\ud83d\\ude00","\\u0000"]', '["\ufffd", "😀", "\\u0000"]'),
        ('{"b":1,"a":1.0}', '{"b": 1, "a": 1.0}'),
        ("[12345678901234567.89,NaN]", "[12345678901234567.89, null]"),
        *[(f"[{number}]",) * 2 for number in ("0.10000000000000001", "-1.234567890123456789E-40")],
        *[(f"[-{'9' * digits}]",) * 2 for digits in (19, 20, 400, 3900, 5000)],
    ],
    ids=lambda text: text[:12],
)
def test_awkward_values_are_kept_or_made_safe(text, written):
    assert jsontext.dumps(jsontext.loads(text)).decode() == written


def test_python_values_become_json_as_in_hermes():
    colour = enum.StrEnum("Colour", "red")
    value = {1: (colour.red, date(2026, 1, 2)), None: 10**5000}
    assert (
        jsontext.dumps(jsontext.plain(value))
        == b'{"1": ["red", "2026-01-02"], "null": 1' + b"0" * 5000 + b"}"
    )


@given(st.from_regex(r"-?[1-9][0-9]{0,30}\.[0-9]{1,30}(e-?[0-9]{1,2})?", fullmatch=True))
def test_a_fraction_keeps_its_value_and_still_counts_as_a_float(digits):
    (number,) = copy.deepcopy(jsontext.plain(jsontext.loads(f"[{digits}]")))
    assert Decimal(jsontext.dumps(number).decode()) == Decimal(f"{number}") == Decimal(digits)
    assert number * 2 == float(digits) * 2


class Status(enum.Enum):
    PAID = "paid"


@dataclasses.dataclass
class Line:
    status: Status
    tags: set


class Order(pydantic.BaseModel):
    placed: date
    card: pydantic.SecretStr


class OwnTime(datetime):
    pass


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({Status.PAID: Status.PAID}, {"paid": "paid"}),
        ({10, 9, 8}, [8, 9, 10]),
        (frozenset({Status.PAID}), ["paid"]),
        (b"\xff\x00", "/wA="),
        (Line(Status.PAID, {"b", "a"}), {"status": "paid", "tags": ["a", "b"]}),
        (Order(placed=date(2026, 3, 1), card="4242"), {"placed": "2026-03-01", "card": "**********"}),
        (datetime(2026, 3, 1, 10, tzinfo=UTC), "2026-03-01T10:00:00Z"),
        (OwnTime(2026, 3, 1, 10), "2026-03-01T10:00:00"),
        (timedelta(seconds=90), "PT90S"),
        (Decimal("19.90"), "19.90"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (PurePosixPath("/a"), "/a"),
        ((float("nan"), "\ud800"), [None, "\ufffd"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_applications_values_become_the_json_that_people_expect(value, expected):
    assert strict_json(jsontext.dumps(jsontext.from_python([value]))) == [expected]


def test_a_dataclass_that_holds_itself_is_refused():
    line = Line(Status.PAID, set())
    line.tags = line
    with pytest.raises(EventError, match="nested"):
        jsontext.from_python(line)


def test_a_value_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(EventError, match="nested"):
        jsontext.plain(loop)


@given(st.dictionaries(st.sampled_from(KEYS.split()), ANY_JSON, max_size=3))
def test_any_object_is_an_event_in_wire_order_or_an_event_error(keys):
    try:
        body = event(**jsontext.plain(keys)).body
    except EventError as error:
        assert str(error).split()[0] in keys
    else:
        assert list(body)[:7] == list(sample_events()[0])
        assert "other" not in keys or "other" in body["extra"]


@pytest.mark.parametrize(
    "written",
    [
        *(1767225600, 1767225600000, "1767225600", "2026-01-01T00:00:00Z", "2026-01-01 02:00+02:00"),
        *("2026-01-01", "20260101", 20260101, "20260101000000", "20260101T000000Z", " 2026-01-01t00:00:00z"),
    ],
)
def test_a_time_may_be_written_in_several_ways(written):
    assert event(timestamp=written).occurred_at == 1767225600


def test_an_events_own_id_and_time_beat_those_of_its_delivery():
    relayed = event(event_id=7, delivery_id="d", occurred_at=1, timestamp=2)
    assert (relayed.event_id, relayed.occurred_at, relayed.extra) == ("7", 1, {})


def test_a_numeric_id_is_the_same_however_it_is_written():
    assert {event(event_id=written).event_id for written in (12, 12.0, "12")} == {"12"}


def test_a_time_of_zero_is_one_that_the_sender_left_unset():
    assert event(occurred_at=0, timestamp=2).occurred_at == 2


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"hook_event_name": " "}, "is missing"),
        ({"hook_event_name": "a\r\nb"}, "control character"),
        ({"hook_event_name": "a" * 201}, "longer than 200"),
        ({"extra": []}, "must be a JSON object"),
        ({"timestamp": "yesterday"}, "ISO 8601"),
        ({"timestamp": "20261301"}, "ISO 8601"),
        ({"timestamp": 1767225600000000}, "seconds or milliseconds"),
    ],
)
def test_a_malformed_event_is_refused(keys, cause):
    with pytest.raises(EventError, match=cause):
        event(**keys)


def test_examples_use_only_fields_that_real_events_have():
    real = {}
    for sample in sample_events():
        real.setdefault(sample["hook_event_name"], set()).update(sample["extra"])
    for name, fields in real.items():
        assert set(to_event(example(name), via="api").extra) <= fields, name
    assert real.keys() <= catalog.KNOWN_EVENTS


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *[
            ("on_sesion_end", "on_session_end"),
            ("postToolCall", "post_tool_call"),
            ("agent_end", "agent:end"),
        ],
        *[("on_session_end", None), ("command:new", None), ("agent:*", None), ("order.paid", None)],
    ],
)
def test_only_a_near_miss_gets_a_suggestion(name, meant):
    assert catalog.misspelling_of(name) == meant
