"""A Google Chat space's webhook. It refuses a body with any key that it does not know."""

from webhookd import jsontext
from webhookd.config.model import Endpoint
from webhookd.formats import chat, escaping
from webhookd.formats.base import Format, RenderAny

_LONGEST = 4000  # characters, so well inside the 32,000 bytes that a message may have


def _renderer(endpoint: Endpoint) -> RenderAny:
    write = chat.message_writer(endpoint, escaping.google_chat, _LONGEST, title="*{}*")
    return lambda subject: jsontext.dumps({"text": write(subject)})


FORMAT = Format(
    renderer=_renderer,
    batch_renderer=_renderer,
    defaults=lambda endpoint: {**chat.DEFAULTS, "rate_limit": 1.0},
    takes_template=True,
)
