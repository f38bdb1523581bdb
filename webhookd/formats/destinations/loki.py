"""Loki's push API: the `hermes` body as one JSON log line."""

import re

from webhookd import jsontext
from webhookd.config.model import Endpoint
from webhookd.errors import EntryError
from webhookd.formats.base import Format, RenderAny, labels_from, nanoseconds, own_labels
from webhookd.formats.body import Subject, each_body
from webhookd.outcome import Answer, Outcome, Result

_BLOCKED = 260  # a status of Loki's own
_LONGEST_LINE = 256_000
_MOST_LABELS = 15
_EVENT_LABELS = {"source": "source", "profile": "profile", "event": "hook_event_name"}


def _renderer(endpoint: Endpoint) -> RenderAny:
    labels = own_labels(endpoint)
    for name in labels:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,1023}", name):
            raise EntryError("options", f'options.labels: "{name}" may hold only letters, digits and _')
    if len(labels.keys() | _EVENT_LABELS.keys()) > _MOST_LABELS:
        raise EntryError(
            "options", f"options.labels: Loki takes {_MOST_LABELS} labels, and three are the event's"
        )

    def render(subject: Subject) -> bytes:
        streams: dict[tuple[tuple[str, str], ...], list[list[str]]] = {}
        for body in each_body(subject):
            stream = tuple((labels_from(body, **_EVENT_LABELS) | labels).items())
            streams.setdefault(stream, []).append(
                [nanoseconds(body["occurred_at"]), jsontext.dumps(body).decode()]
            )
        return jsontext.dumps(
            {"streams": [{"stream": dict(key), "values": lines} for key, lines in streams.items()]}
        )

    return render


def read_loki(answer: Answer, now: float) -> Outcome | None:
    if answer.status == _BLOCKED:
        return Outcome(Result.DOWN, _BLOCKED, "Loki's operator has blocked ingestion, so nothing was stored")
    return None


# Loki drops a line that it already has, so a frozen one makes a repeated attempt harmless.
FORMAT = Format(
    renderer=_renderer,
    batch_renderer=_renderer,
    defaults=lambda endpoint: {"max_body": _LONGEST_LINE, "freeze_body": True},
    read=read_loki,
    options=("labels",),
)
