"""A Mattermost incoming webhook. Unlike Slack's, it always reads Markdown, and a bare @name pings."""

from webhookd import jsontext
from webhookd.config.model import Endpoint
from webhookd.formats import chat, escaping
from webhookd.formats.base import Format, RenderAny

_LONGEST = 4000  # An older server splits a longer text into several posts.


def _renderer(endpoint: Endpoint) -> RenderAny:
    write = chat.message_writer(endpoint, escaping.mattermost, _LONGEST, title="**{}**")
    return lambda subject: jsontext.dumps({"text": write(subject)})


FORMAT = Format(
    renderer=_renderer,
    batch_renderer=_renderer,
    defaults=lambda endpoint: {**chat.DEFAULTS, "rate_limit": 1.0},
    takes_template=True,
)
