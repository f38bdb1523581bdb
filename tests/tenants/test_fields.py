"""What a tenant supplies is checked, literal and limited."""

import base64
import enum
import json
import re
import uuid
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhookd.config.model import Endpoint, Tenants
from webhookd.config.units import parse_rate, show_rate
from webhookd.errors import FieldError
from webhookd.event import check_tenant
from webhookd.filters import subscribes
from webhookd.tenants.fields import for_creating, for_updating

URL = "https://shop.example/hook"
HALF, NAN, INFINITY = "\ud800", float("nan"), float("inf")


def whsec(length):
    return "whsec_" + base64.b64encode(b"k" * length).decode()


BAD = {
    "url": [
        *("", 5, [URL], URL.encode(), "shop.example", "ftp://shop.example/", "http://shop.example/"),
        *("${HOOK_URL}", "https://{{ host }}/", "https://127.0.0.1/", "https://me:hunter2@shop.example/"),
        *(" https://hunter2@shop.example", f"{URL}\r\nX: hunter2", f"{URL}\0", URL + HALF, URL + "a" * 2048),
    ],
    "events": [
        *([], "order.*", {"a": 1}, [""], [" "], [None], [1], [["a"]], ["a\nb"], ["a\0"], [HALF]),
        *(["a" * 201], [str(number) for number in range(101)]),
    ],
    "description": [5, ["a"], "a" * 201, "a\nb", "a\0", HALF, "a\u202eb"],
    "headers": [
        *("A: b", [["A", "b"]], {"": "a"}, {"A B": "c"}, {"A\n": "c"}, {1: "a"}, {HALF: "a"}),
        *(
            {"A": value}
            for value in (None, 1, ["a"], "hunter2\r\nB: c", "a\0b", "é", HALF, "a" * 8192, "***")
        ),
        *({name: "hunter2"} for name in ("Host", "content-LENGTH", "Transfer-Encoding", "Connection", "TE")),
        *({name: "hunter2"} for name in ("Webhook-Signature", "webhook-id", "X-Request-ID", "Content-Type")),
        *(
            {name: "hunter2"}
            for name in ("Proxy-Authorization", "X-Webhookd-Hops", "X-Hermes-Event", "a" * 101)
        ),
        {"A": "1", "a": "2"},
        {f"H{number}": "a" for number in range(21)},
    ],
    "enabled": ["false", 0, [], "${ON}"],
    "rate_limit": [0, -1, NAN, INFINITY, 10**400, True, "fast", "0/s", "1/2d", "10001/s", "1" * 41, HALF, []],
    "timeout": [0, 0.5, 61, -1, NAN, INFINITY, 10**400, True, "", "2m", "nan", "soon", HALF, {}],
    "secret": ["", "hunter2" * 8, "${SECRET}", whsec(23), whsec(65), "whsec_" + "!" * 40, "whsec_" + HALF, 5],
}


@pytest.mark.parametrize("field", BAD)
def test_a_bad_value_is_refused_by_its_fields_name_and_is_not_quoted(field):
    for value in BAD[field]:
        with pytest.raises(FieldError, match=f"^{field} ") as refused:
            for_creating({"url": URL, field: value}, Tenants())
            pytest.fail(f"{value!r} was taken")
        assert refused.value.field == field
        assert b"hunter2" not in str(refused.value).encode()


@pytest.mark.parametrize("name", ["proxy", "template", "format", "secret_env", "tls", "when", "tenant", "id"])
def test_the_other_keys_of_a_config_are_no_fields(name):
    for read in (for_creating, for_updating):
        with pytest.raises(FieldError, match=f'"{name}" is not a field') as refused:
            read({"url": URL, name: "x"}, Tenants())
        assert refused.value.field == name


def test_values_at_their_limits_are_taken():
    fields = {
        "url": URL.ljust(2048, "a"),
        "events": tuple(f"{number:0200}" for number in range(100)),
        "description": "é" * 200,
        "headers": {f"H{number:099}": "v" * 309 for number in range(20)},
        "enabled": False,
        "rate_limit": 10_000,
        "timeout": 60,
        "secret": whsec(64),
    }
    assert for_creating(fields, Tenants()) == fields


def test_values_are_taken_as_people_write_them():
    fields = {
        "url": f" {URL}\n",
        "events": {" a "},
        "rate_limit": "30 per minute",
        "timeout": timedelta(seconds=5),
    }
    wanted = {"url": URL, "events": ("a",), "rate_limit": 0.5, "timeout": 5}
    assert for_updating(fields, Tenants()) == wanted
    assert for_updating({"timeout": "30", "description": " "}, Tenants()) == {
        "timeout": 30,
        "description": "",
    }


def test_null_is_the_default_when_creating_and_never_widens_an_update():
    created = for_creating(dict.fromkeys(BAD) | {"url": URL}, Tenants())
    assert created.pop("secret").startswith("whsec_")
    assert created == {"url": URL, "events": ("*",), "enabled": True}
    for field in ("url", "events", "enabled", "secret"):
        with pytest.raises(FieldError, match=f"^{field} "):
            for_updating({field: None}, Tenants())
    with pytest.raises(FieldError, match="url is missing"):
        for_creating({}, Tenants())


TEXT = st.text(st.characters(), max_size=12) | st.sampled_from([URL, "5/s", "10s", whsec(32), HALF])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)


@given(st.sampled_from(list(BAD)) | TEXT, VALUES)
def test_any_value_is_refused_or_can_be_stored(field, value):
    try:
        said = for_creating({"url": URL, field: value}, Tenants())
    except FieldError as error:
        said = [str(error), error.field]
    assert json.dumps(said, allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize("rate", ["5/s", "30/m", "90/m", "7/h", "1/d", "1/7s", "10000/s"])
def test_a_rate_is_shown_as_it_was_written(rate):
    assert show_rate(parse_rate(rate)) == rate


@given(st.text("ab*?[].", max_size=7), st.text("ab?[].", max_size=7))
def test_only_a_star_is_a_wildcard(pattern, name):
    wanted = re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name) is not None
    assert subscribes(Endpoint("e", tenant="t", events=(pattern,)), name) == wanted


def test_a_tenants_star_takes_names_that_webhookd_reserves_elsewhere():
    assert subscribes(Endpoint("e", tenant="t", events=("*",)), "alert:low_stock")


def test_a_pattern_that_would_make_a_matcher_backtrack_for_ever_ends():
    assert not subscribes(Endpoint("e", tenant="t", events=("*a" * 99 + "*b",)), "a" * 200)


def test_a_tenants_id_is_kept_exactly():
    ids = ["acme", "Acme", " acme", "a/b", "é", "e\u0301", "🙂" * 200, "0", "None", "%_'\"\\"]
    assert [check_tenant(id) for id in ids] == ids
    id, plan = uuid.uuid4(), enum.Enum("Plan", {"ACME": "acme"}, type=str)
    assert [check_tenant(each) for each in (0, -42, id, plan.ACME)] == ["0", "-42", str(id), "acme"]


def test_what_cannot_be_a_tenants_id_is_refused():
    for id in (
        "",
        " ",
        "a" * 201,
        "a\0",
        "a\n",
        HALF,
        None,
        True,
        1.0,
        b"acme",
        ["acme"],
        object(),
        10**5000,
    ):
        with pytest.raises(FieldError, match=r"^tenant "):
            check_tenant(id)
