"""The table of formats, and which of them a URL calls for.

A new format is a module in `destinations/` that has a `FORMAT`, and a line in `_TABLE`.
"""

import re
from functools import cache
from importlib import import_module
from typing import NamedTuple

from webhookd.agents.hermes.catalog import FOR_A_LOG
from webhookd.errors import UsageError
from webhookd.event import PROMPT_REQUEST
from webhookd.formats.base import Format

__all__ = [
    "NAMES",
    "Destination",
    "Format",
    "choose",
    "destination_for",
    "find_format",
    "missing_path",
    "recognise",
]


class Destination(NamedTuple):
    """A format, and what `webhookd add` knows of the service that takes it."""

    format: str
    # Matched against a URL's host and path. A service that people run themselves has no fixed host, so it is
    # known by its path or by the first label of its host name.
    urls: str | None = None
    events: tuple[str, ...] = ("summary:turn",)  # those worth sending there
    secret_url: bool = False  # whoever knows the URL can post to it, so it belongs in .env
    needs: str | None = None  # a key that the entry cannot do without, as `add --set` spells it


_FOR_A_PHONE = (PROMPT_REQUEST, "alert:*")
_FOR_A_CHANNEL = (*_FOR_A_PHONE, "summary:turn")
_FOR_A_LOG = ("summary:*", "alert:*", *FOR_A_LOG)


def _channel(name: str, urls: str, needs: str | None = None) -> Destination:
    return Destination(name, urls, _FOR_A_CHANNEL, secret_url=True, needs=needs)


# The first line that fits a URL is taken.
_TABLE = (
    Destination("hermes"),
    Destination("wake", r"[^/]+:8644/(.+/)?webhooks/[^/]+", needs="secret_env"),
    Destination("github", r".+/repos/[^/]+/[^/]+/dispatches", needs="bearer_env"),
    _channel("slack", r"hooks\.slack(-gov)?\.com/services/.+"),
    _channel("slack", r"hooks\.slack(-gov)?\.com/(triggers|workflows)/.+", needs="options.variable"),
    _channel("discord", r"(\w+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/.+"),
    _channel("mattermost", r".+/hooks/(?-i:[a-z0-9]{26})"),
    _channel("googlechat", r"chat\.googleapis\.com/v1/spaces/[^/]+/messages"),
    _channel("telegram", r"[^/]+/bot[^/]+/sendMessage", needs="options.chat_id"),
    Destination("ntfy", r"ntfy[^/]*/.+", _FOR_A_PHONE, secret_url=True),
    Destination("loki", r".+/loki/api/v1/push", _FOR_A_LOG),
    Destination("otlp", r".+/v1/logs", _FOR_A_LOG),
    # The second is the base of Langfuse, which takes no logs.
    Destination("traces", r".+/v1/traces|.+/api/public/otel", ("summary:turn", "summary:subagent")),
    Destination("cloudevents"),
    Destination("standard"),
    _channel("teams", r".+/workflows/[^/]+/triggers/manual/paths/invoke"),
    Destination(
        "pagerduty", r"events\.(eu\.)?pagerduty\.com/v2/enqueue", _FOR_A_PHONE, needs="options.routing_key"
    ),
    Destination("apprise", events=_FOR_A_PHONE, secret_url=True),  # known by a scheme that is not HTTP's
    Destination("template"),
)
NAMES = tuple(dict.fromkeys(each.format for each in _TABLE))

_OTLP_PATHS = {"otlp": "/v1/logs", "traces": "/v1/traces"}
_OTLP_BASE = r"[^/]+:4318|ot(lp|el)\b[^/]*|.+/ot(lp|el)"
_OTLP_OVER_GRPC = r"[^/]+:4317(/.*)?"
# These services would refuse the `hermes` body, or take it and show nothing.
_UNSUITABLE = {
    _OTLP_BASE: "is the base of an OTLP receiver; add --set format=traces for turns,"
    " or --set format=otlp for events as logs",
    r"events\.(eu\.)?pagerduty\.com(/.*)?": "is for another tool's events. Give the PagerDuty service an"
    " Events API v2 integration, and use this host's /v2/enqueue with --set options.routing_key=KEY",
    r"api\.telegram\.org(/.*)?": "must be https://api.telegram.org/botTOKEN/sendMessage",
    r"(\w+\.)?discord(app)?\.com(/.*)?": "is not a Discord webhook's URL; copy that from the channel's"
    " Integrations",
    r"([\w.-]+\.)?slack\.com(/.*)?": "is not a Slack webhook's URL, whose host is hooks.slack.com",
    r"[\w.-]+\.office\.com/webhook(b2)?/.+": "is an Office 365 connector's; use a Teams workflow's webhook",
    r"(open\.feishu\.cn|open\.larksuite\.com|oapi\.dingtalk\.com|qyapi\.weixin\.qq\.com|webexapis\.com"
    r"|api\.pushover\.net|api\.(eu\.)?opsgenie\.com)/.+|.+/hooks/\w{17,24}/\w{48}"
    r"|.+/api/v1/external/slack_incoming": "is of a service that wants a body of its own;"
    " give its Apprise URL, or add --set format=template --set template=BODY",
}


@cache
def find_format(name: str) -> Format:
    """A format is imported when an entry first names it, since some need a large library."""
    found: Format = import_module(f"{__name__}.destinations.{name}").FORMAT
    return found


def recognise(url: str) -> Destination:
    scheme, separator, _ = url.strip().partition("://")
    if separator and scheme.lower() not in ("http", "https"):
        return destination_for("apprise")
    return next((each for each in _TABLE if each.urls and _fits(each.urls, url)), destination_for("hermes"))


def destination_for(format_name: str) -> Destination:
    """The same for a format that the user named, as for an ntfy server whose URL does not give it away."""
    return next((each for each in _TABLE if each.format == format_name), Destination(format_name))


def choose(url: str, format_name: str | None) -> Destination:
    """Raises UsageError where it takes another URL, or a choice by the user, for anything to arrive."""
    found = recognise(url)
    if format_name in (None, *_OTLP_PATHS) and _fits(_OTLP_OVER_GRPC, url):
        raise UsageError("port 4317 is for OTLP over gRPC; webhookd sends over HTTP, usually to port 4318")
    if format_name is None and found.format == "hermes":
        for pattern, advice in _UNSUITABLE.items():
            if _fits(pattern, url):
                raise UsageError(f"this URL {advice}")
    if format_name is None or format_name == found.format:
        return found
    named = destination_for(format_name)
    return named._replace(secret_url=named.secret_url or found.secret_url)


def missing_path(url: str, destination: Destination) -> str:
    """What an OpenTelemetry exporter would add to this URL, if it is the base of a receiver."""
    is_base = _fits(f"{_OTLP_BASE}|[^/]+", url)
    return _OTLP_PATHS.get(destination.format, "") if is_base else ""


def _fits(pattern: str, url: str) -> bool:
    place = re.sub(r"^[^/]*@|/*([?#].*)?$", "", url.strip().partition("://")[2])
    return re.fullmatch(pattern, place, re.IGNORECASE) is not None
