"""Which format a URL calls for, and which events are worth sending there. `webhookd add` asks this."""

import re
from typing import NamedTuple

from webhookd.errors import UsageError

_FOR_A_PHONE = ("on_human_input_request", "alert:*")
_FOR_A_CHANNEL = (*_FOR_A_PHONE, "summary:turn")
_FOR_A_LOG = ("summary:*", "alert:*", "post_tool_call", "api_request_error")


class Destination(NamedTuple):
    format: str
    events: tuple[str, ...]
    secret_url: bool = False  # whoever knows the URL can post to it, so it belongs in .env
    needs: str | None = None  # a key that the entry cannot do without, as `add --set` spells it


# Each pattern is matched against the host and the path. A service that people run themselves has no fixed
# host, so it is known by its path or by the first label of its host name.
_KNOWN = {
    r"hooks\.slack(-gov)?\.com/services/.+": Destination("slack", _FOR_A_CHANNEL, True),
    r"hooks\.slack(-gov)?\.com/(triggers|workflows)/.+": Destination(
        "slack", _FOR_A_CHANNEL, True, "options.variable"
    ),
    r"(\w+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/.+": Destination("discord", _FOR_A_CHANNEL, True),
    r".+/hooks/(?-i:[a-z0-9]{26})": Destination("mattermost", _FOR_A_CHANNEL, True),
    r"chat\.googleapis\.com/v1/spaces/[^/]+/messages": Destination("googlechat", _FOR_A_CHANNEL, True),
    r"[^/]+/bot[^/]+/sendMessage": Destination("telegram", _FOR_A_CHANNEL, True, "options.chat_id"),
    r"ntfy[^/]*/.+": Destination("ntfy", _FOR_A_PHONE, True),
    r".+/workflows/[^/]+/triggers/manual/paths/invoke": Destination("teams", _FOR_A_CHANNEL, True),
    r"events\.(eu\.)?pagerduty\.com/v2/enqueue": Destination(
        "pagerduty", _FOR_A_PHONE, needs="options.routing_key"
    ),
    r".+/repos/[^/]+/[^/]+/dispatches": Destination("github", ("summary:turn",), needs="bearer_env"),
    r".+/loki/api/v1/push": Destination("loki", _FOR_A_LOG),
    r".+/v1/logs": Destination("otlp", _FOR_A_LOG),
    # The second is the base of Langfuse, which takes no logs.
    r".+/v1/traces|.+/api/public/otel": Destination("traces", ("summary:turn", "summary:subagent")),
    r"[^/]+:8644/(.+/)?webhooks/[^/]+": Destination("wake", ("summary:turn",), needs="secret_env"),
}
_APPRISE = Destination("apprise", _FOR_A_PHONE, True)
_ANY_OTHER = Destination("hermes", ("summary:turn",))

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


def recognise(url: str) -> Destination:
    scheme, separator, _ = url.strip().partition("://")
    if separator and scheme.lower() not in ("http", "https"):
        return _APPRISE
    return next((each for pattern, each in _KNOWN.items() if _fits(pattern, url)), _ANY_OTHER)


def destination_for(format_name: str) -> Destination:
    """The same for a format that the user named, as for an ntfy server whose URL does not give it away."""
    known = (each for each in (*_KNOWN.values(), _APPRISE) if each.format == format_name)
    return next(known, _ANY_OTHER._replace(format=format_name))


def choose(url: str, format_name: str | None) -> Destination:
    """Raises UsageError where it takes another URL, or a choice by the user, for anything to arrive."""
    found = recognise(url)
    if format_name in (None, *_OTLP_PATHS) and _fits(_OTLP_OVER_GRPC, url):
        raise UsageError("port 4317 is for OTLP over gRPC; webhookd sends over HTTP, usually to port 4318")
    if format_name is None and found is _ANY_OTHER:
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
