import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhookd.config.patterns import Patterns
from webhookd.errors import ConfigError

PARTS = [*"ae[]{}()^-|&~+?,2\\:", "[:alpha:]", "{e}", "{e<=1}", "{1,2}", "{,}", r"\p{L}", "(?#[)", "(?i)"]
PARTS += ["(?V0)", "(?V1)", "(?a)", "(?u)"]


@given(st.lists(st.sampled_from(PARTS), max_size=6).map("".join))
def test_any_pattern_is_taken_or_refused_in_words(source):
    try:
        assert Patterns().compile(source).pattern == source
    except ValueError as error:
        assert str(error).startswith("is not a valid regular expression")


@pytest.mark.parametrize(
    ("source", "text"), [("[[:alpha:]]+", "abc"), (r"\p{L}", "é"), (r"/users/\{id}", "/users/{id}")]
)
def test_a_pattern_is_read_as_the_regex_package_reads_it(load, source, text):
    (pattern,) = load(f"webhookd: {{redact: ['{source}']}}").settings.redact_patterns
    assert pattern.fullmatch(text)


def test_a_brace_that_needs_a_backslash_is_refused_with_the_fix(load):
    with pytest.raises(ConfigError, match=r"write a plain \{ as \\\{"):
        load("webhookd: {redact: ['/users/{id}']}")


def test_a_matcher_that_hermes_refuses_matches_only_its_own_text(entry):
    matcher = entry("matcher: '\\p{L}+'\nevents: post_tool_call").endpoints["ci"].matcher
    assert matcher.fullmatch(r"\p{L}+") and not matcher.fullmatch("terminal")


@pytest.mark.parametrize(
    "source",
    [
        "a{99999}",
        "(a{300}|b){300}",
        "(" * 16 + "a" + "b)+" * 16,
        "(?x)(a{300}) {300}",
        "(?x)(a{ 300 }){3 0 0}",
        "(a{300}[[:alpha:](]){300}",
        "a" * 50_001,
    ],
    ids=lambda source: source[:20],
)
def test_a_pattern_that_is_too_large_to_compile_is_refused(entry, load, source):
    assert "matcher is too large" in entry(f"matcher: '{source}'").endpoints["ci"].hold
    with pytest.raises(ConfigError, match="redact is too large"):
        load(f"webhookd: {{redact: ['{source}']}}")


def test_a_long_upper_bound_costs_nothing():
    assert Patterns().compile("(a{1,99999}b){0,99999}").fullmatch("aab")
