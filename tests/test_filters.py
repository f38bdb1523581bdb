from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.events import accepted, event, names, stored, tool_result
from webhookd.agents.hermes.catalog import PLUGIN_EVENTS
from webhookd.agents.hermes.subscriptions import from_config
from webhookd.filters import late_skip_reason, skip_reason, subscribes
from webhookd.spool import url_hash


def reason(out, data, gateway=False):
    """Why the event is skipped. The entry must judge it alike when it is accepted and when it is sent."""
    early = skip_reason(out, accepted(data), gateway=gateway)
    assert late_skip_reason(out, stored(data), gateway=gateway) == early
    return early


@pytest.mark.parametrize(
    ("pattern", "name", "wanted"),
    [
        ("on_session_end", "on_session_end", True),
        ("on_session", "on_session_end", False),
        ("command:*", "command:model", True),
        ("command:*", "agent:start", False),
        ("*", "order.paid", True),
        ("*", "webhookd:endpoint_down", False),
        ("webhookd:*", "webhookd:endpoint_down", True),
        ("*", "summary:turn", False),
        ("*", "summary:daily", True),
        ("*", "alert:disk_full", True),
        ("*:*", "alert:stalled", False),
        ("summary:*", "summary:turn", True),
        ("summary:*", "alert:looping", False),
        ("alert:looping", "alert:looping", True),
    ],
)
def test_events_takes_names_and_wildcards(endpoint, pattern, name, wanted):
    assert subscribes(endpoint(events=[pattern]), name) is wanted


@pytest.mark.parametrize(
    ("events", "wanted"),
    [
        (["post_?ool_call"], {"post_tool_call"}),
        (["post_[lt]*_call"], {"post_tool_call", "post_llm_call"}),
        (["p[!o]e_tool_call"], {"pre_tool_call"}),
        (["on_?tream_end"], {"on_stream_end"}),
        ("pre_[a-m]lm_call, on_session_en?", {"pre_llm_call", "on_session_end"}),
        ('["post_[t]ool_call", "on_session_end"]', {"post_tool_call", "on_session_end"}),
        ("[post_tool_call]", {"post_tool_call"}),
    ],
)
def test_hermes_captures_what_a_wildcard_of_any_kind_subscribes_to(configure, events, wanted):
    config = configure(events=events)
    document = {"hooks": {"outbound": [{"events": events}]}}

    assert config.problems == ()
    assert {name for name in PLUGIN_EVENTS if subscribes(config.endpoints["out"], name)} == wanted
    assert set(filter(from_config(document, document).wants, PLUGIN_EVENTS)) == wanted


@pytest.mark.parametrize("pattern", ["*:turn", "s?mmary:turn", "*:endpoint_down"])
def test_a_wildcard_that_hides_the_prefix_of_webhookds_events_is_told_so(configure, pattern):
    [problem] = configure(events=[pattern]).problems
    assert "only a pattern that begins" in problem.message


@pytest.mark.parametrize("events", [["on_session_end"], ["summary:*", "transform_tool_result"]])
def test_a_matcher_that_no_event_would_meet_holds_the_entry(problem, events):
    assert "matcher applies only to pre_tool_call and post_tool_call" in problem(
        events=events, matcher="patch"
    )
    assert problem(events=events, matcher=".*") == ""
    assert problem(events=[*events, "p*_tool_call"], matcher="patch") == ""


def test_matcher_is_a_whole_match_and_only_for_tool_calls(endpoint):
    out = endpoint(matcher="terminal|patch")
    tools = ["terminal", "patch", "terminal2", "Terminal", None]
    passed = [tool for tool in tools if not reason(out, event("pre_tool_call", tool_name=tool))]
    assert passed == ["terminal", "patch"]
    assert reason(out, event("transform_tool_result", tool_name="other")) is None


@pytest.mark.parametrize(
    ("condition", "matches"),
    [
        ({"extra.status": "ok"}, True),
        ({"extra.status": ["error", "ok"], "tool_name": "terminal"}, True),
        ({"extra.status": "ok", "tool_name": "patch"}, False),
        ([{"tool_name": "patch"}, {"source": "laptop"}], True),
        ({"extra.absent.deeper": None}, True),
        ({"extra.status": None}, False),
        ({"extra.result.exit_code": 0}, True),
        ({"extra.result.exit_code": False}, False),
        ({"extra.duration_ms": "31"}, True),
        ({"woken": False, "event_type": "post_tool_call"}, True),
    ],
)
def test_when_and_unless(endpoint, condition, matches):
    assert (reason(endpoint(when=condition), tool_result("x")) is None) is matches
    assert (reason(endpoint(unless=condition), tool_result("x")) is None) is not matches


def test_a_matcher_that_runs_away_skips_that_event_and_says_so(endpoint):
    out = endpoint(matcher=r"(\w+_?)+_write|(a|aa)+")
    assert "took more than 0.1s" in reason(out, event("pre_tool_call", tool_name="a" * 5000 + "_write!"))
    assert reason(out, event("pre_tool_call", tool_name="file_write")) is None


def test_a_list_in_the_event_matches_by_any_item(endpoint):
    out = endpoint(when={"extra.tools": "patch"})
    assert reason(out, event(extra={"tools": ["terminal", "patch"]})) is None


def test_a_reason_names_the_rule_and_not_the_value(endpoint):
    data = event(extra={"platform": "private"})
    assert reason(endpoint(when={"extra.platform": "cli"}), data) == "`when` does not match at extra.platform"
    assert reason(endpoint(unless={"profile": "work"}), data) == "`unless` matches at profile"


def test_a_value_that_passed_when_and_was_then_redacted_is_still_sent(endpoint):
    out = endpoint(when={"extra.token": "abcdef"})
    assert late_skip_reason(out, stored(event(extra={"token": "[redacted]"})), gateway=False) is None


@pytest.mark.hypothesis
def test_conditions_agree_with_a_plain_reading(endpoint):
    base = endpoint()
    values = st.sampled_from([None, "x", "y", 2])
    clauses = st.lists(st.dictionaries(names, st.lists(values, min_size=1), min_size=1), max_size=3)

    def as_loaded(condition):
        return tuple({f"extra.{key}": tuple(each) for key, each in clause.items()} for clause in condition)

    @given(st.dictionaries(names, values), clauses, clauses)
    def holds(extra, when, unless):
        def matches(condition):
            return any(all(extra.get(key) in each for key, each in clause.items()) for clause in condition)

        out = replace(base, when=as_loaded(when), unless=as_loaded(unless))
        assert (reason(out, event(extra=extra)) is None) == (
            (not when or matches(when)) and not matches(unless)
        )

    holds()


@pytest.mark.parametrize(
    ("keys", "gateway", "woken", "skipped"),
    [
        ({"format": "wake"}, False, True, True),
        ({}, True, True, True),
        ({"format": "wake", "chain": True}, True, True, False),
        ({"format": "wake"}, True, False, False),
        ({}, False, True, False),
    ],
)
def test_the_loop_guard_keeps_a_woken_session_from_waking_a_hermes(endpoint, keys, gateway, woken, skipped):
    said = reason(endpoint(**keys), event(woken=woken), gateway)
    assert (said or "").startswith("loop guard") is skipped


def test_what_hermess_built_in_sender_took_is_not_sent_again(endpoint):
    out, taken = endpoint(), accepted(event())
    taken.builtin = frozenset({url_hash(out.url)})
    assert "built-in sender" in skip_reason(out, taken, gateway=False)
    assert skip_reason(endpoint(url="http://127.0.0.1:9/other"), taken, gateway=False) is None


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"omitt": ["extra.result"]}, "did you mean"),
        ({"feilds": ["session_id"]}, "did you mean"),
        ({"Unless": {"profile": "work"}}, "did you mean"),
        ({"omit": ["result"]}, "extra.result"),
        ({"omit": ["extra.res*"]}, "not a dotted path"),
        ({"omit": ["extra.messages[0]"]}, "not a dotted path"),
        ({"omit": ["cwd.home"]}, "leads nowhere"),
        ({"omit": ["timestamp"]}, "always sent"),
        ({"omit": {"extra": "result"}}, "omit"),
        ({"fields": None}, "fields"),
        ({"when": "extra.status == ok"}, "Text goes in quotes"),
        ({"unless": {"delivery_id": "x"}}, "cannot be used here"),
        ({"max_body": "lots"}, "max_body"),
        ({"max_body": 10}, "at least 256"),
    ],
)
def test_a_privacy_key_that_is_misspelt_or_wrong_holds_the_entry(problem, keys, complaint):
    assert complaint in problem(**keys)
