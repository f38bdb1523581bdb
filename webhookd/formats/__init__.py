"""The formats. Each is a module with a `FORMAT`, imported when an entry first names it."""

from functools import cache
from importlib import import_module

from webhookd.formats.base import Format

__all__ = ["NAMES", "Format", "find_format"]

NAMES = (
    "hermes",
    "wake",
    "github",
    "slack",
    "discord",
    "mattermost",
    "googlechat",
    "telegram",
    "ntfy",
    "loki",
    "otlp",
    "traces",
    "cloudevents",
    "standard",
    "teams",
    "pagerduty",
    "apprise",
    "template",
)


@cache
def find_format(name: str) -> Format:
    found: Format = import_module(f"{__name__}.destinations.{name}").FORMAT
    return found
