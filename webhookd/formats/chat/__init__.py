"""What the chat formats share: a sentence, a digest or a template, escaped and cut to length."""

import re
from collections.abc import Callable
from typing import Literal

from webhookd.config.model import Endpoint
from webhookd.errors import NothingToSend
from webhookd.formats.body import Subject, each_body, lets_through, template_values
from webhookd.formats.chat.digest import digest, needs_attention
from webhookd.formats.chat.sentences import describe
from webhookd.formats.escaping import Escape
from webhookd.formats.facts import Facts

DEFAULTS = {"expires_after": 24 * 3600.0}  # nobody wants a flood of yesterday's alerts

_ELLIPSIS = "…"
_HALF_AN_ESCAPE = re.compile(r"&[a-z]{0,3}\Z|(?<!\\)((?:\\\\)*+)\\\Z")


def notice_writer(endpoint: Endpoint, escape: Escape) -> Callable[[Subject], tuple[str, str]]:
    """Makes a title and a text: a sentence for one event, a digest for several. A template has no title."""
    if endpoint.template is not None:
        return _template_writer(endpoint.template, escape, batch=endpoint.batch is not None)
    shows_outcome, reminders = lets_through(endpoint, "outcome"), endpoint.reminders
    zone = endpoint.batch.tz if endpoint.batch else None

    def notice(subject: Subject) -> tuple[str, str]:
        events = [Facts(body, shows_outcome, reminders) for body in each_body(subject)]
        title, text = describe(events[0]) if len(events) == 1 else digest(events, zone)
        return escape(title), escape(text)

    return notice


def _template_writer(template: str, escape: Escape, *, batch: bool) -> Callable[[Subject], tuple[str, str]]:
    from webhookd.formats.templates.text import text_template

    fill = text_template(template, escape, batch=batch)

    def notice(subject: Subject) -> tuple[str, str]:
        if text := fill(template_values(subject)).strip():
            return "", text
        raise NothingToSend("the template wrote nothing, so no message was sent")

    return notice


def message_writer(
    endpoint: Endpoint, escape: Escape, length: int, title: str = "{}"
) -> Callable[[Subject], str]:
    """Makes one text of at most `length` characters. `title` is the frame for its first line."""
    write = notice_writer(endpoint, escape)

    def message(subject: Subject) -> str:
        heading, text = write(subject)
        # An emoji counts as two, as it does for the strictest of the services.
        return cut(f"{title.format(heading)}\n{text}" if heading else text, 2 * length, "utf-16-le")

    return message


def severity(subject: Subject) -> Literal["error", "warning", "info"]:
    bodies = each_body(subject)
    if any(body["failed"] for body in bodies):
        return "error"
    return "warning" if any(map(needs_attention, bodies)) else "info"


def cut(text: str, size: int, encoding: str) -> str:
    """At most `size` bytes in that encoding, ending in neither half a character nor half an escape."""
    encoded = text[: size + 1].encode(encoding)
    if len(encoded) <= size:
        return text
    start = encoded[: size - len(_ELLIPSIS.encode(encoding))].decode(encoding, "ignore")
    return _HALF_AN_ESCAPE.sub(r"\1", start) + _ELLIPSIS
