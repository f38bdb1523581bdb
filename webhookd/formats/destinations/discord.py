"""A Discord webhook."""

import re
from urllib.parse import urlsplit

from webhookd import __version__, jsontext
from webhookd.config.model import Endpoint
from webhookd.formats import chat, escaping
from webhookd.formats.base import Format, RenderAny, amount, json_of
from webhookd.outcome import Answer, Outcome, Result

_LONGEST = 2000
_NO_LINK_PREVIEWS = 1 << 2
_USER_AGENT = f"DiscordBot (webhookd, {__version__})"  # in the form that Discord asks for


def _renderer(endpoint: Endpoint) -> RenderAny:
    write = chat.message_writer(endpoint, escaping.discord, _LONGEST, title="**{}**")
    return lambda subject: jsontext.dumps(
        {"content": write(subject), "allowed_mentions": {"parse": []}, "flags": _NO_LINK_PREVIEWS}
    )


def _url(url: str) -> str:
    """Unless it is asked to wait, Discord answers 204 also for a message that it then loses."""
    parts = urlsplit(url)
    others = [item for item in parts.query.split("&") if item and item.partition("=")[0] != "wait"]
    # These two endings take the bodies of Slack and of GitHub, which cannot turn mentions off.
    path = re.sub(r"(/webhooks/[^/]+/[^/]+)/(slack|github)/?$", r"\1", parts.path)
    return parts._replace(path=path, query="&".join([*others, "wait=true"])).geturl()


def _read(answer: Answer, now: float) -> Outcome | None:
    status, headers = answer.status, answer.headers
    if status in (401, 404):  # Retrying these can get this machine's IP address banned.
        return Outcome(
            Result.GONE, status, "Discord does not know this webhook: it was deleted, or the URL is wrong"
        )
    if status == 429:
        wait = amount(json_of(answer).get("retry_after"))
        return Outcome(Result.DOWN, status, "Discord's rate limit", retry_after=wait)
    if 200 <= status < 300 and headers.get("x-ratelimit-remaining") == "0":
        return Outcome(Result.DELIVERED, status, retry_after=amount(headers.get("x-ratelimit-reset-after")))
    return None


# Discord publishes no rate for a webhook, so this one is cautious, and its headers set the rest.
FORMAT = Format(
    renderer=_renderer,
    batch_renderer=_renderer,
    defaults=lambda endpoint: {**chat.DEFAULTS, "rate_limit": 30 / 60},
    headers=lambda endpoint: {"User-Agent": _USER_AGENT},
    url=_url,
    read=_read,
    takes_template=True,
)
