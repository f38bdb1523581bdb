"""An ntfy topic. People copy the topic's URL, but ntfy takes JSON at its root, with the topic inside."""

import re
from typing import Any
from urllib.parse import urlsplit

from webhookd import jsontext
from webhookd.config.model import Endpoint
from webhookd.errors import EntryError
from webhookd.formats import chat, escaping
from webhookd.formats.base import Format, RenderAny, json_of, text_option
from webhookd.formats.body import Body, Subject
from webhookd.outcome import Answer, Outcome, Result

LARGEST_BODY = 8191
_LONGEST_MESSAGE = 4000  # bytes; at 4,096 ntfy makes an attachment of it
_LONGEST_TITLE = 250
_REFILL = 5.0  # seconds for each request once the first burst is spent; a 429 does not say so
_DAILY_QUOTA, _LOCKED_OUT = 42908, 42909
_PRIORITIES = {"min": 1, "low": 2, "default": 3, "high": 4, "max": 5, "urgent": 5}


def _renderer(endpoint: Endpoint) -> RenderAny:
    fixed: dict[str, Any] = {"topic": _split(endpoint.url)[1]}
    if priority := text_option(endpoint, "priority"):
        levels = _PRIORITIES | {str(level): level for level in _PRIORITIES.values()}
        if priority.lower() not in levels:
            raise EntryError(
                "options", f"options.priority must be 1 to 5, or one of {', '.join(_PRIORITIES)}"
            )
        fixed["priority"] = levels[priority.lower()]
    write = chat.notice_writer(endpoint, escaping.plain)
    clears = endpoint.clear_when_answered

    def render(subject: Subject) -> bytes:
        title, text = write(subject)
        heading = {"title": chat.cut(title, _LONGEST_TITLE, "utf-8")} if title else {}
        # Messages with one sequence_id are one notification on the phone, which can be cleared by that id.
        if clears and isinstance(subject, dict) and "alert_id" in subject:
            heading["sequence_id"] = subject["alert_id"]
        # A quote or a line break takes two bytes in JSON, so a message made of them has to be shorter.
        room = LARGEST_BODY - len(jsontext.dumps({**fixed, **heading, "message": ""}))
        text = chat.cut(text, _LONGEST_MESSAGE, "utf-8")
        if len(jsontext.dumps(text)) > room:
            text = chat.cut(text, room // 2, "utf-8")
        return jsontext.dumps({**fixed, **heading, "message": text})

    return render


def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    root, _, topic = parts.path.rstrip("/").rpartition("/")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", topic):
        raise EntryError(
            "url", "url must end in an ntfy topic: 1 to 64 letters, digits, - or _, and no template"
        )
    return parts._replace(path=root + "/").geturl(), topic


def _clear_url(endpoint: Endpoint, body: Body) -> str:
    return _url(endpoint, f"{_split(endpoint.url)[1]}/{body['alert_id']}/clear")


def answers_topic(endpoint: Endpoint) -> str:
    """The topic to which an alert's buttons post. A topic's name has 64 characters at most."""
    return _split(endpoint.url)[1][:56] + "-answers"


def answers_url(endpoint: Endpoint) -> str:
    return _url(endpoint, answers_topic(endpoint))


def _url(endpoint: Endpoint, path: str) -> str:
    parts = urlsplit(_split(endpoint.url)[0])
    host = parts.netloc.rpartition("@")[2]  # a user and password go in a header
    return parts._replace(netloc=host, path=parts.path + path).geturl()


def _read(answer: Answer, now: float) -> Outcome | None:
    # Retrying would get this IP address locked out, and with it the user's own phone and browser.
    if answer.status == 401:
        return Outcome(Result.GONE, 401, "ntfy refused the password or token; correct it")
    if answer.status != 429:
        return None
    code = json_of(answer).get("code")
    if code == _LOCKED_OUT:
        return Outcome(Result.GONE, 429, "ntfy has locked this address out; check the password or token")
    if code == _DAILY_QUOTA:
        return Outcome(Result.DOWN, 429, "ntfy's daily quota of messages is used up", retry_after=3600)
    return Outcome(Result.DOWN, 429, "ntfy's rate limit", retry_after=_REFILL)


FORMAT = Format(
    renderer=_renderer,
    batch_renderer=_renderer,
    defaults=lambda endpoint: {**chat.DEFAULTS, "rate_limit": 1 / _REFILL},
    url=lambda url: _split(url)[0],
    read=_read,
    clear_url=_clear_url,
    options=("priority",),
    takes_template=True,
)
