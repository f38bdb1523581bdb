"""A Slack incoming webhook, or the webhook that starts a workflow."""

from webhookd import jsontext
from webhookd.config.model import Endpoint
from webhookd.formats import chat, escaping
from webhookd.formats.base import Format, RenderAny, json_of, text_option
from webhookd.outcome import Answer, Outcome, Result

_LONGEST = 4000
_DEAD = (
    *("no_service", "no_service_id", "no_active_hooks", "no_team", "team_disabled", "action_prohibited"),
    *("invalid_token", "invalid_auth", "token_revoked", "account_inactive"),
    *("channel_not_found", "channel_is_archived", "is_archived"),
)


def _renderer(endpoint: Endpoint) -> RenderAny:
    if variable := text_option(endpoint, "variable"):  # A workflow reads only the variables that it declares.
        fill = chat.message_writer(endpoint, escaping.slack_variable, _LONGEST)
        return lambda subject: jsontext.dumps({variable: fill(subject)})
    # With formatting off, a command's `*` and backticks reach the reader as they are.
    formatted = endpoint.template is not None
    write = chat.message_writer(endpoint, escaping.slack_markup if formatted else escaping.slack, _LONGEST)
    return lambda subject: jsontext.dumps(
        {"text": write(subject), "mrkdwn": formatted, "unfurl_links": False, "unfurl_media": False}
    )


def _read(answer: Answer, now: float) -> Outcome | None:
    # A webhook answers with one word. Slack's Web API answers in JSON, with 200 even for an error.
    said = json_of(answer)
    refused = said.get("ok") is False
    word = said.get("error") if refused else answer.body.strip().decode(errors="replace")
    if word in _DEAD:
        return Outcome(Result.GONE, answer.status, f"Slack says {word}: this webhook no longer works")
    if refused and answer.status < 300:
        return Outcome(Result.REJECTED, answer.status, "Slack answered `ok: false`")
    return None


FORMAT = Format(
    renderer=_renderer,
    batch_renderer=_renderer,
    defaults=lambda endpoint: {**chat.DEFAULTS, "rate_limit": 1.0},
    read=_read,
    options=("variable",),
    takes_template=True,
)
