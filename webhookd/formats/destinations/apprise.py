"""Any service that the Apprise library knows. The body is what webhookd.transports hands to that library."""

from importlib.util import find_spec

from webhookd import jsontext
from webhookd.config.model import Endpoint
from webhookd.errors import EntryError
from webhookd.formats import chat, escaping
from webhookd.formats.base import Format, RenderAny
from webhookd.formats.body import Subject

_LONGEST = 32_000  # bytes; Apprise cuts a message further for a service that needs it
_TYPES = {"error": "failure", "warning": "warning", "info": "info"}


def _renderer(endpoint: Endpoint) -> RenderAny:
    if find_spec("apprise") is None:
        raise EntryError(
            "format", 'format apprise needs the Apprise library: install webhookd with its "apprise" extra'
        )
    write = chat.notice_writer(endpoint, escaping.any_chat)

    def render(subject: Subject) -> bytes:
        title, text = write(subject)
        kind = _TYPES[chat.severity(subject)]
        return jsontext.dumps({"title": title, "body": chat.cut(text, _LONGEST, "utf-8"), "type": kind})

    return render


FORMAT = Format(
    renderer=_renderer,
    batch_renderer=_renderer,
    defaults=lambda endpoint: chat.DEFAULTS,
    takes_template=True,
    http=False,
)
