"""Durable, signed outbound webhooks. Everything public is named in `__all__`."""

# Nothing is imported here, not even typing: `webhookd hook` runs once per agent event.
TYPE_CHECKING = False

__version__ = "2.0.0"

__all__ = [
    "ConfigError",
    "EventError",
    "FieldError",
    "NotFoundError",
    "Outbox",
    "OutboxError",
    "OutboxFullError",
    "Receipt",
    "TenantEndpoint",
    "UsageError",
    "VerificationError",
    "WebhookdError",
    "include_name",
    "migrate",
    "verify",
]

if TYPE_CHECKING:
    from webhookd.api import Outbox, migrate
    from webhookd.autogenerate import include_name
    from webhookd.errors import (
        ConfigError,
        EventError,
        FieldError,
        NotFoundError,
        OutboxError,
        OutboxFullError,
        UsageError,
        VerificationError,
        WebhookdError,
    )
    from webhookd.event import Receipt
    from webhookd.signing import verify
    from webhookd.tenants.endpoints import TenantEndpoint

_HOMES = {
    "Outbox": "api",
    "Receipt": "event",
    "TenantEndpoint": "tenants.endpoints",
    "include_name": "autogenerate",
    "migrate": "api",
    "verify": "signing",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'webhookd' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"webhookd.{_HOMES.get(name, 'errors')}"), name)
