"""The `hermes` body, which every other format is made from, and how it is shortened to fit `max_body`."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, count, takewhile
from typing import Any

from webhookd import jsontext
from webhookd.agents.known import failed
from webhookd.clock import iso
from webhookd.config.model import Endpoint
from webhookd.errors import EventError, RenderError
from webhookd.event import PROMPT_EVENTS, Message
from webhookd.formats import paths
from webhookd.jsontext import dumps

Body = dict[str, Any]
Subject = Body | list[Body]  # what a message is about: one event, or a batch

EVENT_KEYS = ("hook_event_name", "tool_name", "tool_input", "session_id", "cwd", "profile", "extra")
KEYS = (*EVENT_KEYS, "delivery_id", "timestamp", "occurred_at", "event_type", "source", "woken", "truncated")
# Receivers route, de-duplicate and judge freshness by these, and a relay's loop guard needs `woken`.
PERMANENT = ("hook_event_name", "delivery_id", "timestamp", "occurred_at", "event_type", "woken", "truncated")

RECOVERIES = ("webhookd:endpoint_up", "webhookd:healthy")

_FULL = "webhookd:outbox_full"
_TROUBLE = ("webhookd:endpoint_down", "webhookd:unhealthy", _FULL)
_ID_AND_TIMES = b', "delivery_id": "%b", "timestamp": "%b", "occurred_at": "%b"'


def compose(endpoint: Endpoint, message: Message, now: float, *, annotated: bool = False) -> Body:
    """The body for one attempt, after `fields` and `omit`.

    `annotated` adds keys for formats that write a text of their own, all judged from the whole event:
    `failed`, for a prompt its `alert_id` and the `more_unanswered` that it stands for, and for webhookd's own
    trouble and its end a `trouble_id`.
    """
    body = stored_body(message)
    notes = _annotations(endpoint, message, body) if annotated else {}
    truncated = body.pop("truncated", ())
    body["delivery_id"] = message.delivery_id
    body["timestamp"] = iso(message.occurred_at if endpoint.freeze_body else now)
    body["occurred_at"] = iso(message.occurred_at)
    body["event_type"] = message.name
    body["source"] = message.source
    if message.woken:
        body["woken"] = True
    if endpoint.fields is not None or endpoint.omit:
        body = _select(endpoint, body)
        truncated = [path for path in truncated if list(paths.find(body, path))]
    if truncated:
        body["truncated"] = truncated
    return body | notes


def compose_unparsed(endpoint: Endpoint, message: Message, now: float) -> bytes | None:
    """The bytes of `compose` for an entry with no `fields` or `omit`, made without parsing the payload.

    None where that cannot be done.
    """
    payload = message.payload
    # A payload ends with its `extra` object, unless a relay added the `truncated` list.
    if message.outcome or not payload.endswith(b"}}"):
        return None
    occurred_at = _iso(message.occurred_at)
    timestamp = occurred_at if endpoint.freeze_body else _iso(now)
    return b"".join(
        (
            memoryview(payload)[:-1],  # a view, so that a large payload is copied only once
            _ID_AND_TIMES % (message.delivery_id.encode(), timestamp, occurred_at),
            _last_keys(message.name, message.source, message.woken),
        )
    )


def stored_body(message: Message) -> Body:
    try:
        body = jsontext.loads(message.payload)
    except (ValueError, EventError):
        body = None
    if not isinstance(body, dict) or not isinstance(body.get("extra"), dict):
        raise RenderError("the stored event is damaged: it is not the JSON that was accepted")
    if message.outcome:
        body["extra"]["outcome"] = message.outcome
    return body


def each_body(subject: Subject) -> list[Body]:
    return subject if isinstance(subject, list) else [subject]


def template_values(subject: Subject) -> Body:
    return {"events": subject} if isinstance(subject, list) else subject


def lets_through(endpoint: Endpoint, key: str) -> bool:
    """Whether `fields` and `omit` leave this key of `extra` in the body."""
    return key in _select(endpoint, {"extra": {key: None}}).get("extra", ())


def _select(endpoint: Endpoint, body: Body) -> Body:
    chosen = body if endpoint.fields is None else paths.keep(body, endpoint.fields)
    chosen = paths.drop(chosen, endpoint.omit)
    return {
        key: body[key] if key in PERMANENT else chosen[key]
        for key in body
        if key in PERMANENT or key in chosen
    }


def _annotations(endpoint: Endpoint, message: Message, body: Body) -> Body:
    notes: Body = {"failed": failed(body)}
    if message.name in PROMPT_EVENTS:
        # An alert, its reminders and the event that ends it all get the same id.
        prompt = dumps([message.source, body.get("session_id"), body["extra"].get("request_id")])
        notes["alert_id"] = hashlib.sha256(prompt).hexdigest()[:32]
        if message.stands_for > 1:
            notes["more_unanswered"] = message.stands_for - 1
    elif message.name in _TROUBLE or message.name in RECOVERIES:
        # Any worker of a shared outbox may tell of the end, under its own machine's name.
        service = endpoint.shared_outbox if endpoint.shared_outbox and not message.hops else message.source
        about = body["extra"].get("endpoint")
        own_share = about and message.name == _FULL  # That is not over when the endpoint is up again.
        trouble = dumps([service, body.get("profile"), about, bool(own_share)])
        notes["trouble_id"] = hashlib.sha256(trouble).hexdigest()[:32]
    return notes


def _iso(moment: float) -> bytes:
    """As `clock.iso`, in a third of its time: the date is written once for each second."""
    second = int(moment)
    second, micro = divmod(second * 1_000_000 + round((moment - second) * 1e6), 1_000_000)
    return b"%b.%06dZ" % (_iso_second(second), micro) if micro else _iso_second(second) + b"Z"


@lru_cache(maxsize=1024)
def _iso_second(second: int) -> bytes:
    return iso(second).removesuffix("Z").encode()


@lru_cache(maxsize=1024)
def _last_keys(name: str, source: str, woken: bool) -> bytes:
    keys = {"event_type": name, "source": source} | ({"woken": True} if woken else {})
    return b", " + dumps(keys)[1:]


# `max_body`: make the largest values smaller until the request fits.

_SHORT = 96  # a value of this many bytes may be an id, so it is sent whole or not at all
_MOST_PATHS = 8  # with more cuts than this inside one value, `truncated` names that value instead
_LONGEST_PATH = 120
_ELLIPSIS = "…"


def fit(body: Body, render: Callable[[Body], bytes], limit: int | None) -> tuple[Body, bytes]:
    """`body`, shrunk as far as it takes to render in at most `limit` bytes, and those bytes."""
    rendered = render(body)
    if limit is None or len(rendered) <= limit:
        return body, rendered
    # A format may add to the body or use only a part of it, so each try is rendered and measured.
    budget = len(dumps(body))
    for tries in count():
        budget = max(budget * limit // len(rendered) - (8 << tries), 0)
        shrunk = shrink(body, budget)
        rendered = render(shrunk)
        if len(rendered) <= limit or not budget:
            break
    if len(rendered) > limit:
        raise RenderError(
            f"max_body is {limit} bytes, but the shortest body for this event is {len(rendered)}"
        )
    return shrunk, rendered


def shrink(body: Body, budget: int) -> Body:
    """A copy of about `budget` bytes, with every top-level key, that lists its cuts under `truncated`."""
    sizes = {key: len(dumps(value)) for key, value in body.items() if key not in PERMANENT}
    large = {key: size for key, size in sizes.items() if size > _SHORT or isinstance(body[key], dict | list)}
    fixed = len(dumps({key: 0 if key in large else value for key, value in body.items()}))
    share = _fair_share(list(large.values()), budget - fixed)
    shrunk, cuts = dict(body), list(body.get("truncated", ()))
    for key, size in large.items():
        if size > max(share, len("{}")):
            shrunk[key], inside = _shrink(body[key], share, key)
            cuts += inside
    if cuts:
        shrunk["truncated"] = list(dict.fromkeys(cuts))
    return shrunk


def _shrink(value: Any, budget: int, path: str) -> tuple[Any, list[str]]:
    """Cut a value that is larger than `budget`, and say where."""
    if isinstance(value, str):
        return _shorten(value, budget), [path]
    if not isinstance(value, dict | list):
        return None, [path]
    # An item takes three bytes at least, so there is no use in measuring the rest of a long list.
    items: dict[Any, Any] = value if isinstance(value, dict) else dict(enumerate(value[: budget // 3]))
    sizes = {key: len(dumps(item)) for key, item in items.items()}
    frames = {key: len(dumps(key)) + len(": , ") if items is value else len(", ") for key in items}

    # If not all can stay, an object keeps its smallest entries and a list its first.
    order = sorted(items, key=lambda key: frames[key] + sizes[key]) if items is value else list(items)
    totals = accumulate(frames[key] + min(sizes[key], _SHORT) for key in order)
    staying = set(order[: len(list(takewhile(lambda total: total <= budget, totals)))])
    share = _fair_share([sizes[key] for key in staying], budget - sum(frames[key] for key in staying))

    kept = {key: item for key, item in items.items() if key in staying}
    cuts: list[str] = []
    for key, item in kept.items():
        if sizes[key] > share:
            kept[key], inside = _shrink(item, share, f"{path}.{key}")
            cuts += inside
    if len(kept) < len(value) or len(cuts) > _MOST_PATHS or any(len(cut) > _LONGEST_PATH for cut in cuts):
        cuts = [path]
    return kept if items is value else list(kept.values()), cuts


def _fair_share(sizes: list[int], room: int) -> int:
    """The largest cap under which `sizes` add up to no more than `room`."""
    for done, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - done)
        if size > share:
            return max(share, 0)
        room -= size
    return max(sizes, default=0)


def _shorten(text: str, budget: int) -> str:
    text = text[:budget]
    while text and (size := len(dumps(text + _ELLIPSIS))) > budget:
        text = text[: len(text) * budget // size]
    return text + _ELLIPSIS
