"""What a format is, and the readers of options, answers and labels that formats share."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from webhookd import jsontext
from webhookd.clock import parse_iso
from webhookd.config.model import Endpoint
from webhookd.errors import EntryError, EventError
from webhookd.formats.body import Body, Subject
from webhookd.formats.escaping import as_text
from webhookd.outcome import Answer, Outcome

Render = Callable[[Body], bytes]
RenderBatch = Callable[[list[Body]], bytes]
RenderAny = Callable[[Subject], bytes]  # serves as either


@dataclass(frozen=True)
class Format:
    """How one kind of destination wants its requests, and what its answers mean.

    The functions that take the entry or its URL run once for each entry, and raise EntryError if it is wrong.
    """

    renderer: Callable[[Endpoint], Render] = lambda endpoint: jsontext.dumps
    # Makes one body of a batch's events. Without it, and without `array_type`, the format takes no `batch`.
    batch_renderer: Callable[[Endpoint], RenderBatch] | None = None
    array_type: str | None = None  # the content type of a batch that is a JSON array of the usual bodies
    defaults: Callable[[Endpoint], Mapping[str, Any]] = lambda endpoint: {}  # the entry's own keys beat them
    headers: Callable[[Endpoint], Mapping[str, str]] = lambda endpoint: {}
    url: Callable[[str], str] = lambda url: url
    read: Callable[[Answer, float], Outcome | None] = lambda answer, now: None  # None: the status decides
    # Where a PUT withdraws the alert for a prompt that has ended, given that prompt's last event.
    clear_url: Callable[[Endpoint, Body], str] | None = None
    options: tuple[str, ...] = ()
    takes_template: bool = False  # its bodies then also have the keys that `compose(annotated=True)` adds
    hermes_headers: bool = True  # X-Hermes-Event and X-Hermes-Delivery
    http: bool = True  # False: `url` is not an HTTP address, and is passed on as it is


def choice_option(endpoint: Endpoint, name: str, choices: Collection[str]) -> str | None:
    value = text_option(endpoint, name)
    if value and value.lower() not in choices:
        raise EntryError("options", f"options.{name} must be one of {', '.join(choices)}")
    return value and value.lower()


def text_option(endpoint: Endpoint, name: str) -> str | None:
    """An option as text, whether or not it was quoted."""
    value = endpoint.options.get(name)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise EntryError("options", f"options.{name} must be text or a whole number")
    return str(value).strip()


def json_of(answer: Answer, *path: str) -> dict[str, Any]:
    """The object at `path` in an answer's JSON; empty if there is none."""
    try:
        value = jsontext.loads(answer.body)
        for key in path:
            value = value[key]
    except (ValueError, EventError, LookupError, TypeError):
        return {}
    return value if isinstance(value, dict) else {}


def amount(value: Any) -> float | None:
    """A wait, a count or a cost as a number. None unless it is one, finite and not negative."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number < math.inf else None


# Labels and times, for the formats that send logs and traces.

_LONGEST_LABEL = 500  # characters, so at most the 2,048 bytes that Loki takes


def own_labels(endpoint: Endpoint) -> dict[str, str]:
    labels = endpoint.options.get("labels") or {}
    if not isinstance(labels, Mapping):
        raise EntryError("options", "options.labels must be a map, such as {team: platform}")
    for name, value in labels.items():
        if not isinstance(value, str | int | float) or not 0 < len(as_text(value)) <= _LONGEST_LABEL:
            raise EntryError(
                "options", f"options.labels.{name} must be text of 1 to {_LONGEST_LABEL} characters"
            )
        if "{{" in as_text(value):
            raise EntryError("options", f"options.labels.{name} is fixed text, and cannot be a template")
    return {str(name): as_text(value) for name, value in labels.items()}


def labels_from(body: Body, **keys: str) -> dict[str, str]:
    """A label for each of these keys that `fields` and `omit` have left with a value."""
    return {label: text[:_LONGEST_LABEL] for label, key in keys.items() if (text := as_text(body.get(key)))}


def nanoseconds(moment: str) -> str:
    return str(round(parse_iso(moment) * 1e6) * 1000)
