"""Event text, made harmless for each place where it may land."""

import html
import re
from collections.abc import Callable
from string import punctuation
from typing import Any
from urllib.parse import quote, quote_plus

from webhookd import jsontext

Escape = Callable[[str], str]

# Control characters, and the marks that make text read backwards. XML cannot hold the last two at all.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[A-Za-z]")
_DISCORD_MARKUP = re.compile(r"[\\*_~|\[\]<>#]|(?<!\S)-(?=[\s#])")
_SLACK_MARKUP = re.compile(r"[*~`]|(?<![^\W_])_|_(?![^\W_])")
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=[A-Za-z0-9])")
_TAG = re.compile(r"<(?=\S)")
_ENTITY = re.compile(r"&(?=#?\w{1,32};)")
_LINK = re.compile(r"(https?://[^\s<>]*[^\s<>*|\[\]`\\])")
_DISCORD_MARKUP_IN_LINK = re.compile(r"[\\*|\[\]`]")
_LOOK_ALIKES = {"*": "\u2217", "~": "\u223c", "`": "\u02cb", "_": "\uff3f"}


def as_text(value: Any) -> str:
    """Text as it is, null as nothing, and any other value as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else jsontext.dumps(value).decode()


def plain(text: str) -> str:
    return _UNPRINTABLE.sub("", _COLOUR.sub("", text))


def json_string(text: str) -> str:
    return jsontext.dumps(str.__str__(text))[1:-1].decode()


def form(text: str) -> str:
    return quote_plus(text)


def url(text: str) -> str:
    return quote(text, safe="")


def query(text: str) -> str:
    """As `url`. It has a name of its own because a template may put whole pairs in a query."""
    return url(text)


def header(text: str) -> str:
    """Percent-encodes only what a header cannot carry."""
    return quote(text, safe=punctuation + " ")


def xml(text: str) -> str:
    return html.escape(plain(text))


def slack(text: str) -> str:
    """Every mention and link in Slack begins with `<`."""
    return html.escape(plain(text), quote=False)


def slack_markup(text: str) -> str:
    return slack(_without_marks(text))


def slack_variable(text: str) -> str:
    """A workflow may use the text anywhere, so it gets no entities. A joiner defuses a mention or a link."""
    return _TAG.sub("<\u2060", telegram(text))


def google_chat(text: str) -> str:
    """Its marks, mentions and links are written as Slack's are, but it has no entities."""
    return _TAG.sub("<\u2060", _without_marks(text))


def mattermost(text: str) -> str:
    """The server rewrites `<!here>` and `<url|text>` before any backslash is read, so `<` is an entity."""
    return telegram(discord(_ENTITY.sub("&amp;", plain(text))).replace("\\<", "&lt;"))


def discord(text: str) -> str:
    # A backslash does not stop a backtick from closing a template's code span.
    return _escape(text, _DISCORD_MARKUP, r"\\\g<0>", _DISCORD_MARKUP_IN_LINK).replace("`", _LOOK_ALIKES["`"])


def telegram(text: str) -> str:
    """Telegram notifies a `@name` even in plain text, unless an invisible joiner follows the sign."""
    return _escape(text, _MENTION, "@\u2060", _MENTION)


def any_chat(text: str) -> str:
    """For a service that is not known: the same joiner also goes into `<!channel>` and its like."""
    return telegram(text).replace("<!", "<\u2060!")


def _without_marks(text: str) -> str:
    """Slack has no escape for its formatting marks, so look-alikes stand in for them."""
    return _escape(text, _SLACK_MARKUP, lambda mark: _LOOK_ALIKES[mark[0]], _SLACK_MARKUP)


def _escape(
    text: str,
    marks: re.Pattern[str],
    escaped: str | Callable[[re.Match[str]], str],
    in_links: re.Pattern[str],
) -> str:
    """A service's own escapes would break a link, so there a mark is percent-encoded."""
    parts = _LINK.split(plain(text))
    parts[::2] = [marks.sub(escaped, part) for part in parts[::2]]
    parts[1::2] = [in_links.sub(lambda mark: f"%{ord(mark[0]):02X}", link) for link in parts[1::2]]
    return "".join(parts)
