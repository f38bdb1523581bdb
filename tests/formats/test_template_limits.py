"""Templates that would freeze a worker or fill its memory fail that one delivery."""

import tracemalloc

import pytest

from tests.support.events import accepted, event, request_for, tool_result
from webhookd.errors import RenderError
from webhookd.formats.templates import limits, text

HUGE = 1_500_000_000
BIG = "('x' * 100000)"


def doubling(start, step, times=60):
    """`step` makes the next value from n.v."""
    loop = f"{{% for _ in range({times}) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(v={start}) %}}{loop}{{{{ n.v }}}}"


def nested(value, depth):
    return nested([value], depth - 1) if depth else value


# Lists are kept short: under tracemalloc, measuring a long one would meet the time limit first.
TOO_LARGE = [
    *(
        "{{ " + expression + " }}"
        for expression in (
            f"cwd | center({HUGE})",
            f"cwd | center(width={HUGE})",
            f"[cwd] | map('center', {HUGE}) | list",
            *(f"cwd.{method}({HUGE})" for method in ("center", "ljust", "rjust", "zfill", "encode().center")),
            f"'\\t'.expandtabs({HUGE})",
            f"(1).to_bytes({HUGE}, 'big')",
            f"'a\\nb' | indent({HUGE})",
            f"[[1]] | tojson(indent={HUGE})",
            f"[1] | batch({HUGE}, 0) | list",
            f"[1] | slice({HUGE}) | list",
            f"1.5 | round({HUGE}, 'ceil')",
            f"'%{HUGE}d' % 1",
            f"'%.{HUGE}f' % 1",
            f"'%*d' % ({HUGE}, 1)",
            f"'%(a){HUGE}s' % {{'a': 1}}",
            f"('%(a)s' * 20000) % {{'a': {BIG}}}",
            f"'%{HUGE}d' | format(1)",
            f"'{{:{HUGE}}}'.format(1)",
            "'{:{}{}}'.format(1, 15000, '00000')",
            f"'{{a:{HUGE}}}'.format_map({{'a': 1}})",
            f"('{{0}}' * 20000).format({BIG})",
            f"{BIG} * 20000",
            f"[{BIG}] * 20000",
            f"{BIG} | replace('x', {BIG})",
            f"{BIG}.replace('', {BIG})",
            f"{BIG}.join({BIG})",
            f"range(9999) | join({BIG} * 10)",
            f"{BIG}.translate({{120: {BIG}}})",
            f"{BIG} | wordwrap(1, wrapstring={BIG})",
            f"{{}}.fromkeys(range(9999), {BIG} * 10)",
            f"({BIG} * 9).strip('y' * 900000 ~ 'x')",
            f"{BIG}.encode('punycode')",
            "('<a>' * 200000) | striptags",
            "([[1]] * 10000) | sum(start=[])",
        )
    ),
    doubling("'x'", "n.v ~ n.v"),
    doubling("'x'", "n.v + n.v"),
    doubling("[1]", "n.v + n.v"),
    doubling("1", "[n.v, n.v]"),
    doubling("1", "(n.v, n.v)"),
    doubling("1", "{'a': n.v, 'b': n.v}"),
    doubling("1", "dict(a=n.v, b=n.v)"),
    doubling("3", "n.v * n.v"),
    doubling("'\"'", "n.v | tojson"),
    "{% macro m() %}{{ m(varargs, varargs) if varargs | length < 9 }}{% endmacro %}{{ m(1) }}",
    "{% macro m(x) %}{% set y %}{{ x }}{{ x }}{% endset %}{{ m(y) }}{% endmacro %}{{ m('x') }}",
    "{% set x %}{% for _ in range(99999) %}" + "x" * 20000 + "{% endfor %}{% endset %}",
]


@pytest.fixture
def render(endpoint):
    def render(source, data=None):
        out = endpoint(format="template", template=source, options={"content_type": "text/plain"})
        return request_for(out, data or event()).body

    return render


@pytest.mark.parametrize("source", TOO_LARGE, ids=lambda source: source[:70])
def test_a_value_that_is_far_too_large_is_refused_before_it_is_made(render, monkeypatch, source):
    if source.startswith("{%"):  # measuring millions of small items would take seconds
        monkeypatch.setattr(limits, "_ROOM", 50_000)
    tracemalloc.start()
    try:
        with pytest.raises(RenderError, match=r"(characters|digits).*sandbox forbids"):
            render(source)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 150_000_000


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set r = range(99999) %}{% for a in r %}{% for b in r if false %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
        "{% set r = range(99999) | list %}{{ r | select('in', r) | list | length }}",
    ],
)
def test_a_template_that_runs_too_long_is_stopped(render, monkeypatch, source):
    monkeypatch.setattr(text, "_SECONDS", 0.1)
    with pytest.raises(RenderError, match=r"ran for more than 0\.1s"):
        render(source)


@pytest.mark.parametrize(
    ("source", "value", "limit"),
    [
        ("{{ extra.v | striptags }}", "<a>" * 40_000, "gave striptags more than 100,000 characters"),
        ("{{ extra.v | wordwrap }}", "x" * 100_001, "gave wordwrap more than 100,000 characters"),
        ("{{ extra.v | pprint }}", "x " * 50_001, "gave pprint more than 100,000 characters"),
        ("{{ extra.v | urlize }}", "(" * 5_001, "gave urlize more than 5,000 characters"),
        ("{{ extra.v | tojson(indent=4) }}", nested([0] * 20_000, 190), "needed a value of over"),
        ("{% for _ in extra.v %}" + "x" * 10_000 + "{% endfor %}", [0] * 7_000, "wrote more than 67,108,864"),
    ],
    ids=["striptags", "wordwrap", "pprint", "urlize", "tojson", "output"],
)
def test_an_event_cannot_take_an_ordinary_template_past_a_limit(render, source, value, limit):
    with pytest.raises(RenderError, match=limit):
        render(source, event(extra={"v": value}))


def test_text_in_place_of_a_number_is_not_taken_for_a_format(render):
    source = "{{ extra.v is odd }} {{ extra.v is even }} {{ extra.v is divisibleby(3) }}"
    assert render(source, event(extra={"v": f"%{HUGE}d%d"})) == b"false false false"


def test_endless_recursion_fails_the_delivery(render):
    with pytest.raises(RenderError, match="RecursionError"):
        render("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}")


@pytest.mark.parametrize("method", ["cwd['center']", "(cwd | attr('center'))"])
def test_a_method_cannot_be_called_past_the_limits(render, method):
    with pytest.raises(RenderError):
        render("{{ " + method + "(9) }}")


def test_the_limits_grow_with_the_event(render):
    source = "{{ extra | tojson }}{{ ('a' ~ extra.result) | replace('x', 'yy') | indent | length }}"
    assert len(render(source, tool_result("x" * 8_000_000))) > 8_000_000


def test_only_the_delivery_that_passes_a_limit_fails(rig, receiver):
    rig.configure({"url": receiver.url, "format": "template", "template": '"{{ cwd | center(extra.n) }}"'})
    rig.instance.accept([accepted(event(extra={"n": n})) for n in (1, HUGE, 2)])
    rig.drain()
    assert rig.states() == ["delivered", "failed", "delivered"]
    assert "needed a value of over" in rig.deliveries()[1].detail
