"""What a model call probably cost: by the `prices` setting, else by the data that genai-prices ships."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from webhookd.agents.steps import Step, Tokens, name, number
from webhookd.config.model import Price

_MILLION = 1_000_000
_LONGEST_NAME = 200
_LOCAL_PROVIDERS = ("ollama", "lmstudio")
_PRIVATE_DOMAINS = (".localhost", ".localdomain", ".local", ".lan", ".internal", ".home.arpa", ".ts.net")


def load() -> None:
    """Import the package ahead of its use, which is inside a transaction. That takes a third of a second."""
    _seller("gpt-4o", "openai", "")


def of_call(tokens: Tokens, call: Step, at: float, own: Mapping[str, Price]) -> float | None:
    """In US dollars."""
    answered_as, asked_for, provider, base_url = (
        name(value)[:_LONGEST_NAME] for value in (call.answered_as, call.model, call.provider, call.base_url)
    )
    models = [model for model in (answered_as, asked_for) if model]
    for model in models:
        if model in own:
            return _own_cost(tokens, own[model])
    # OpenRouter may answer under the paid model's name.
    if any(model.endswith(":free") for model in models):
        return 0.0
    for_an_hour = min(int(number(call.cache_write_1h_tokens)), tokens.cache_write)
    for model in models:
        seller = _seller(model, provider, base_url)
        # The package also answers zero for a model that it lists without a price.
        if seller and (listed := _listed_cost(tokens, for_an_hour, model, seller, at)):
            return listed
    return None


def has_price(model: str, provider: str, base_url: str, own: Mapping[str, Price]) -> bool:
    """Whether a call to this model would have a cost, for a warning ahead of the first."""
    if model in own or model.endswith(":free"):
        return True
    seller = _seller(model, provider, base_url)
    return bool(seller and _listed_cost(Tokens(1000, 1000), 0, model, seller, time.time()))


def no_price(model: str) -> str:
    return f"the budget leaves out {model}, whose price is not known; give it one under `prices`"


def _own_cost(tokens: Tokens, price: Price) -> float:
    return (
        (tokens.input - tokens.cache_read - tokens.cache_write) * price.input
        + tokens.cache_read * (price.input if price.cache_read is None else price.cache_read)
        + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
        + tokens.output * price.output
    ) / _MILLION


def _listed_cost(tokens: Tokens, for_an_hour: int, model: str, seller: str, at: float) -> float:
    """`for_an_hour` is how many of the cache writes are kept that long, which costs more."""
    # The package fetches nothing: only its UpdatePrices class would.
    from genai_prices import Usage, calc_price

    moment = datetime.fromtimestamp(at, UTC)

    def price(**counts: int) -> Any:
        usage = Usage(input_tokens=tokens.input, **counts)
        return calc_price(usage, model, provider_id=seller, genai_request_timestamp=moment)

    counts = {"output_tokens": tokens.output, "cache_read_tokens": tokens.cache_read}
    try:
        found = price(**counts, cache_write_tokens=tokens.cache_write, cache_write_1h_tokens=for_an_hour)
        if not for_an_hour or found.model_price.cache_write_1h_mtok is not None or "claude" not in model:
            return float(found.total_price)
        # Resellers' lists lack this price. Anthropic's is twice that of input, so these count as input twice.
        once = price(**counts, cache_write_tokens=tokens.cache_write - for_an_hour).total_price
        return float(once + price().input_price * for_an_hour / tokens.input)
    except (LookupError, ValueError):
        return 0.0


@lru_cache(maxsize=1024)
def _seller(model: str, provider: str, base_url: str) -> str | None:
    """The package's id for whoever sold this call, if it lists the model there."""
    from genai_prices import Usage, calc_price

    for way in _ways_to_find_seller(model, provider, base_url):
        with suppress(LookupError, ValueError):
            return calc_price(Usage(), model, **way).provider.id
    return None


def _ways_to_find_seller(model: str, provider: str, base_url: str) -> list[dict[str, Any]]:
    if provider in _LOCAL_PROVIDERS:
        return []
    # A custom provider's name, as in `custom:my-openai`, is the user's own choice.
    named = [] if provider.startswith("custom") else [{"provider_id": provider}]
    if _is_private(base_url):  # A model run at home, unless the provider's name shows that this is a proxy.
        return named
    known = [*named, {"provider_api_url": base_url}]
    if "/" in model:  # OpenRouter's form of name, which other resellers use too.
        return [*known, {"provider_id": "openrouter"}]
    if ":" in model:  # Ollama's form of name: the maker's price says nothing of a model run at home.
        return known
    return [*known, {}]  # Given nothing, the package takes the model's maker.


def _is_private(url: str) -> bool:
    """Judged by the address alone, since a rule looks up no names."""
    try:
        host = (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return False
    try:
        return not ip_address(host).is_global
    except ValueError:
        return bool(host) and ("." not in host or host.endswith(_PRIVATE_DOMAINS))
