"""The estimate of a turn's cost."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from tests.agents.driver import START, Driver, Script
from webhookd.config import Price

USAGE = {"input_tokens": 1000, "cache_read_tokens": 4000, "cache_write_tokens": 2000, "output_tokens": 100}


def cost(*calls, **prices):
    turn = Script()
    events = [turn.model(**{"usage": USAGE} | call) for call in calls]
    return Driver(prices=prices).send(turn.begin(), *events, turn.answer(), turn.end()).one()["cost_usd"]


def test_the_setting_beats_the_package():
    assert cost({"model": "gpt-5"}, **{"gpt-5": Price(3, 15)}) == (7000 * 3 + 100 * 15) / 1e6
    assert cost({"model": "mine"}, mine=Price(3, 15, 0.5, 4)) == (3000 + 2000 + 8000 + 1500) / 1e6


@pytest.mark.parametrize("fresh", [1000, 193_999, 194_000, 194_001, 400_000])
@pytest.mark.parametrize(
    ("model", "provider", "seller"),
    [
        ("claude-sonnet-4-5", "anthropic", "anthropic"),
        ("gemini-2.5-pro", "gemini", "google"),
        ("deepseek-chat", "deepseek", "deepseek"),
        ("gpt-5", "custom", "openai"),
        ("anthropic/claude-sonnet-4.5", "nous", "openrouter"),
    ],
)
def test_the_estimate_is_the_packages_own_at_any_size_of_prompt(model, provider, seller, fresh):
    usage = Usage(
        input_tokens=fresh + 6000, cache_read_tokens=4000, cache_write_tokens=2000, output_tokens=100
    )
    listed = calc_price(
        usage, model, provider_id=seller, genai_request_timestamp=datetime.fromtimestamp(START, UTC)
    )
    call = {"model": model, "provider": provider, "usage": USAGE | {"input_tokens": fresh}}
    assert cost(call) == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize(
    "calls",
    [
        [],
        [{"model": "mock-model"}],
        [{"model": "gpt-5", "usage": None}],
        [{"model": "gpt-5"}, {"model": "mock-model"}],
        [{"model": "deepseek-r1:8b", "provider": "custom"}],
        [{"model": "gpt-oss-20b", "provider": "ollama"}],
        *(
            [{"model": model, "provider": provider, "base_url": f"http://{host}:8000/v1"}]
            for model, provider in (("gpt-5", "custom"), ("openai/gpt-oss-120b", "custom:lab"))
            for host in ("127.0.0.1", "localhost", "[::1]", "192.168.1.4", "100.64.0.7", "gpu", "gpu.local")
        ),
    ],
)
def test_a_cost_that_is_not_wholly_known_is_null(calls):
    assert cost(*calls) is None


def test_the_package_is_not_loaded_for_a_model_in_the_setting():
    program = (
        "import sys; from webhookd.agents import cost, known, sessions\n"
        "extra = {'response_model': 'auto', 'model': 'm'}\n"
        "call = known.step_in({'hook_event_name': 'post_api_request', 'extra': extra})\n"
        "assert cost.of_call(cost.Tokens(1, 1), call, 0, {'m': cost.Price(1, 1)})\n"
        "assert 'genai_prices' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def listed(model, seller, **counts):
    moment = datetime.fromtimestamp(START, UTC)
    found = calc_price(Usage(**counts), model, provider_id=seller, genai_request_timestamp=moment)
    return pytest.approx(float(found.total_price))


@pytest.mark.parametrize(
    ("model", "provider", "base_url", "seller", "size"),
    [
        ("claude-haiku-5-5", "anthropic", "", "anthropic", 97_000),
        ("claude-haiku-5-5", "anthropic", "http://127.0.0.1:8080", "anthropic", 100_001),  # a proxy
        ("grok-4.3", "xai", "", "x-ai", 196_999),
        ("sonar", "perplexity", "", "perplexity", 100),  # It has a fee for each request.
        ("openai/gpt-oss-120b", "custom", "https://api.groq.com/openai/v1", "groq", 5000),
        ("gpt-5", "custom", "https://llm.example.com/v1", "openai", 5000),
        ("gpt-5", "custom", "http://[bad", "openai", 5000),
    ],
)
def test_a_call_costs_what_its_seller_lists_for_its_size(model, provider, base_url, seller, size):
    counts = {"input_tokens": size, "output_tokens": 1000}
    call = {"model": model, "provider": provider, "base_url": base_url, "usage": counts}
    assert cost(call) == listed(model, seller, **counts)


@pytest.mark.parametrize("answered_as", [None, "deepseek/deepseek-r1"])
def test_a_free_model_costs_nothing(answered_as):
    free = {"model": "deepseek/deepseek-r1:free", "response_model": answered_as, "provider": "openrouter"}
    assert cost(free) == 0
    assert cost(free, {"model": "gpt-5"}) == cost({"model": "gpt-5"})


@pytest.mark.parametrize(
    ("model", "provider"), [("claude-sonnet-4-5", "anthropic"), ("anthropic/claude-sonnet-4.5", "openrouter")]
)
def test_cache_writes_for_an_hour_cost_more(model, provider):
    call = {"model": model, "provider": provider, "usage": USAGE | {"cache_write_1h_tokens": 1500}}
    assert cost(call) == pytest.approx((1000 * 3 + 4000 * 0.3 + 500 * 3.75 + 1500 * 6 + 100 * 15) / 1e6)
