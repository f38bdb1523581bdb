"""An endpoint's form: from an endpoint to what it shows, and from what was typed to the changes.

The form carries what it showed when it was opened. Only what differs from that is changed, so a form that
has been open for a while undoes nobody's edit.
"""

from collections.abc import Collection

import msgspec
from httpx import URL, InvalidURL

from webhookd.errors import FieldError, UsageError
from webhookd.tenants.endpoints import TenantEndpoint
from webhookd.web.inputs import Fields

_ALL = ["*"]


class Typed(msgspec.Struct, frozen=True, omit_defaults=True):
    url: str = ""
    description: str = ""
    events: str = ""
    headers: str = ""
    rate_limit: str = ""
    timeout: str = ""
    ticked: list[str] = []  # the events that are chosen by a box, and not in `events`

    @property
    def event_names(self) -> list[str]:
        return list(dict.fromkeys([*self.ticked, *_names(self.events)])) or _ALL

    def encoded(self) -> str:
        return msgspec.json.encode(self).decode()


def filled_in(endpoint: TenantEndpoint, offered: Collection[str]) -> Typed:
    """A name that the text field cannot spell, such as one with a space, gets a box too."""
    names = [] if endpoint.events == _ALL else endpoint.events
    ticked = [name for name in names if name in offered or _names(name) != [name]]
    return Typed(
        url=endpoint.url,
        description=endpoint.description,
        events=", ".join(name for name in names if name not in ticked),
        headers="\n".join(f"{name}: {value}" for name, value in endpoint.headers.items()),
        rate_limit=endpoint.rate_limit or "",
        timeout=f"{endpoint.timeout:g}s",
        ticked=ticked,
    )


def as_sent(fields: Fields) -> Typed:
    texts = {name: _tidy(fields.get(name, "")) for name in Typed.__struct_fields__ if name != "ticked"}
    return Typed(**texts, ticked=fields.getlist("ticked"))


def as_opened(fields: Fields) -> Typed | None:
    try:
        return msgspec.json.decode(fields["opened"], type=Typed) if "opened" in fields else None
    except msgspec.DecodeError:
        raise UsageError("this form is damaged; reload its page") from None


def changes(opened: Typed, sent: Typed, now: Typed) -> dict[str, object]:
    """The fields that the operations take, for an endpoint whose form would show `now`. Raises FieldError."""
    changed: dict[str, object] = {}
    for name in ("url", "description", "rate_limit", "timeout"):
        if (text := getattr(sent, name)) != _tidy(getattr(opened, name)):
            changed[name] = text if name == "url" else text or None
    if set(sent.event_names) != set(opened.event_names):
        changed["events"] = _merged_events(opened.event_names, sent.event_names, now.event_names)
    if sent.headers != opened.headers:
        changed["headers"] = _merged_headers(*(_headers(each.headers) for each in (opened, sent, now)))
    return changed


def is_same_url(one: str, other: str) -> bool:
    """The host's case, a port that is the usual one, a fragment and a last slash make no difference."""
    try:
        urls = URL(one), URL(other)
    except InvalidURL:
        return False
    return len({(url.scheme, url.raw_host, url.port, url.path.rstrip("/"), url.query) for url in urls}) == 1


def _merged_events(opened: list[str], sent: list[str], now: list[str]) -> list[str]:
    if _ALL in (opened, sent, now):
        return sent
    kept = [name for name in now if name in sent or name not in opened]
    return kept + [name for name in sent if name not in opened and name not in kept] or sent


def _merged_headers(opened: dict[str, str], sent: dict[str, str], now: dict[str, str]) -> dict[str, str]:
    edited = {name: value for name, value in sent.items() if opened.get(name) != value}
    replaced = {name.lower() for name in [*edited, *(opened.keys() - sent.keys())]}
    return {name: value for name, value in now.items() if name.lower() not in replaced} | edited


def _tidy(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _headers(text: str) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in filter(str.strip, text.split("\n")):
        name, colon, value = map(str.strip, line.partition(":"))
        if not colon:
            raise FieldError("headers", "headers need a line each, written as Name: value")
        if name in headers:
            raise FieldError("headers", "headers have the same name twice; join the values with a comma")
        headers[name] = value
    return headers
