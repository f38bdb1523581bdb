"""PagerDuty's Events API v2. An event triggers an alert. The end of a prompt or of trouble resolves it."""

from webhookd import jsontext
from webhookd.config.model import Endpoint
from webhookd.errors import EntryError
from webhookd.event import PROMPT_RESOLVED
from webhookd.formats import chat, escaping
from webhookd.formats.base import Format, Render, choice_option, text_option
from webhookd.formats.body import RECOVERIES, Body

_LONGEST_SUMMARY = 1024
_LONGEST_DETAILS = 64_000  # far inside the 512 KB that a request may have


def _renderer(endpoint: Endpoint) -> Render:
    routing_key = text_option(endpoint, "routing_key")
    if not routing_key:
        raise EntryError(
            "options", 'format pagerduty needs a key: add `options: {routing_key: "${PAGERDUTY_KEY}"}`'
        )
    severity = choice_option(endpoint, "severity", ("critical", "error", "warning", "info"))
    write = chat.notice_writer(endpoint, escaping.plain)

    def render(body: Body) -> bytes:
        # With a dedup_key, neither a repeated attempt nor a reminder opens a second alert.
        alert = body.get("alert_id") or body.get("trouble_id") or body["delivery_id"]
        address = {"routing_key": routing_key, "dedup_key": alert}
        if body["hook_event_name"] in (PROMPT_RESOLVED, *RECOVERIES):
            return jsontext.dumps({**address, "event_action": "resolve"})
        title, text = write(body)
        payload = {
            "summary": chat.cut(title or text.partition("\n")[0], _LONGEST_SUMMARY, "utf-8"),
            "source": body.get("source") or "webhookd",
            "severity": severity or chat.severity(body),
            "timestamp": body["occurred_at"],
            "class": body["hook_event_name"],
            "custom_details": {"message": chat.cut(text, _LONGEST_DETAILS, "utf-8")},
        }
        return jsontext.dumps({**address, "event_action": "trigger", "payload": payload})

    return render


FORMAT = Format(
    renderer=_renderer,
    defaults=lambda endpoint: chat.DEFAULTS,
    options=("routing_key", "severity"),
    takes_template=True,
)
