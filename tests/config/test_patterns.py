import re
import warnings

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from webhookd import ConfigError
from webhookd.config.patterns import Patterns

PARTS = [*"ae[]{}()^-|&~+?,2\\:", "[:alpha:]", "{e}", "{e<=1}", "{1,2}", "{,}", r"\p{L}", "(?#[)", "(?i)"]
TEXTS = ["", "a", "b", "A", "aa", "a]", ":]", "[", "a{e}", "a{e<=1}", "{", "-", "ae", "a{}", "\\"]


@given(st.lists(st.sampled_from(PARTS), max_size=6).map("".join))
@example("[[:alpha:]]")
@example("a{e<=1}")
@example(r"(?#[)a{e}\N{LATIN SMALL LETTER A}?")
def test_a_pattern_means_what_it_means_to_re(source):
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = re.compile(source)
    except re.error:
        with pytest.raises(ValueError, match="not a valid regular expression"):
            Patterns().compile(source)
    else:
        pattern = Patterns().compile(source)
        assert [pattern.findall(text) for text in TEXTS] == [expected.findall(text) for text in TEXTS]


@pytest.mark.parametrize(
    "source",
    [
        "a{99999}",
        "(a{300}|b){300}",
        "(" * 16 + "a" + "b)+" * 16,
        "(?x)(a{300}) {300}",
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
