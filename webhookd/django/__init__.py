"""webhookd as a Django app. Django is imported only with `outbox` or `portal`."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["outbox", "portal"]

if TYPE_CHECKING:
    from webhookd.django.api import outbox
    from webhookd.django.views import portal

_HOMES = {"outbox": "api", "portal": "views"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'webhookd.django' has no attribute {name!r}")
    return getattr(import_module(f"webhookd.django.{_HOMES[name]}"), name)
