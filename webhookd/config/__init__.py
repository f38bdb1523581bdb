"""Finding, loading, checking and editing a config. Its keys are declared in model.py."""

# The names load on first use, because `webhookd hook` imports `locate` and must not pay for the rest.
TYPE_CHECKING = False

__all__ = [
    "Batch",
    "Condition",
    "Config",
    "Endpoint",
    "LiveConfig",
    "OAuth2",
    "Order",
    "Price",
    "Problem",
    "QuietHours",
    "Retention",
    "Retry",
    "Settings",
    "Tls",
    "find_config",
    "load_config",
]

if TYPE_CHECKING:
    from webhookd.config.load import LiveConfig, load_config
    from webhookd.config.locate import find_config
    from webhookd.config.model import (
        Batch,
        Condition,
        Config,
        Endpoint,
        OAuth2,
        Order,
        Price,
        Problem,
        QuietHours,
        Retention,
        Retry,
        Settings,
        Tls,
    )

_HOMES = {"LiveConfig": "load", "load_config": "load", "find_config": "locate"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'model')}"), name)
