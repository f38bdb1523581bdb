"""What a receiver's answer means for the delivery."""

import re
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from http.client import responses

from msgspec.structs import replace

from webhookd import jsontext
from webhookd.config.model import Endpoint, Retry
from webhookd.errors import EventError, RenderError
from webhookd.formats import find_format
from webhookd.formats.base import amount
from webhookd.formats.destinations.wake import read_gateway
from webhookd.outcome import Answer, Gap, Outcome, Result

ANSWER_KEYS = ("status", "json", "text")  # what `success_when` may use

_MAY_REFUSE_WITH_200 = frozenset({"slack", "telegram", "otlp", "traces"})
_MAY_HAVE_IT = "the receiver may have it"
_LONGEST_REST = 3600.0
_RETRIED = frozenset({Result.DOWN, Result.UNAVAILABLE, Result.ERROR})
_RESULTS = {
    **dict.fromkeys((401, 403, 404, 408, 425), Result.ERROR),  # often mended on the receiver's side
    **dict.fromkeys((502, 503, 504), Result.UNAVAILABLE),
    407: Result.DOWN,  # from a proxy, so the receiver was never reached
    410: Result.GONE,
    421: Result.ERROR,  # the connection led to the wrong server; another may not
    429: Result.DOWN,
}
_HINTS = {
    **dict.fromkeys(range(300, 400), "redirects are not followed, so use the final URL"),
    401: "check the secret or token",
    404: "check the URL",
    410: "the receiver wants no more",
}
_CONFIG_HINTS = {407: "check the proxy's user and password", 413: "set max_body, then replay"}


def read_answer(
    endpoint: Endpoint,
    answer: Answer,
    *,
    now: float,
    uncertain: bool,
    last_status: int | None,
    gateway: bool = False,
) -> Outcome:
    """Judge an answer. `uncertain` says that an earlier attempt's result is unknown, and `gateway` that the
    endpoint has answered as a Hermes gateway before.

    An outcome's detail never quotes the answer, which may echo the request; that is stored apart.
    """
    own, known = endpoint.tenant is None, gateway or endpoint.format == "wake"
    outcome = (
        find_format(endpoint.format).read(answer, now)
        or (read_gateway(answer, known=known, uncertain=uncertain, last_status=last_status) if own else None)
        or _by_status(answer.status, uncertain, "retry-after" in answer.headers, own)
    )
    if endpoint.success_when:
        outcome = _by_own_rule(endpoint.success_when, answer, outcome)
    elif answer.gap and answer.status == 200 and endpoint.format in _MAY_REFUSE_WITH_200:
        outcome = _unread(answer, outcome) if _json_gap(answer, _parsed(answer)) is Gap.CUT else outcome
    if not own and outcome.result is Result.REJECTED:
        # Standard Webhooks retries these too. A redirect is about the endpoint, and not about the event.
        outcome = replace(outcome, result=Result.ERROR, refused=answer.status >= 400)
    if answer.status >= 300:
        outcome = _overruled(outcome, endpoint.retry)
    rest = outcome.retry_after
    if outcome.result in _RETRIED:
        rest = max(rest or 0, _retry_after(answer, now))
    return outcome if rest is None else replace(outcome, retry_after=min(rest, _LONGEST_REST) or None)


@lru_cache(maxsize=256)
def _by_status(status: int, uncertain: bool, names_a_wait: bool, own: bool) -> Outcome:
    """`own` is false for a tenant's endpoint, whose owner has no say in the config."""
    if 200 <= status < 300:
        return Outcome(Result.DELIVERED, status)
    if status == 409 and uncertain:
        # Some receivers say this to an id that they have seen, and others to an event that they refuse.
        detail = f"HTTP 409 Conflict; {_MAY_HAVE_IT} from an earlier attempt, whose result is unknown"
        return Outcome(Result.REJECTED, status, detail, uncertain=True)
    if status == 413 and names_a_wait:
        return Outcome(Result.ERROR, status, "HTTP 413 with Retry-After: too large for the receiver just now")
    result = _RESULTS.get(status, Result.REJECTED if 300 <= status < 500 else Result.ERROR)
    hint = _HINTS.get(status) or (_CONFIG_HINTS.get(status) if own else None)
    detail = f"HTTP {status} {responses.get(status, '')}".rstrip() + (f"; {hint}" if hint else "")
    # A proxy that gave up on the receiver cannot know what the receiver did.
    return Outcome(result, status, detail, uncertain=status in (502, 504))


def _by_own_rule(success_when: str, answer: Answer, usual: Outcome) -> Outcome:
    """The expression takes the place of "any 2xx". Other answers that miss it mean what they usually do."""
    from webhookd.formats.templates.expressions import expression

    parsed = _parsed(answer)
    gap = _json_gap(answer, parsed)
    # `text` is by definition only the start of a long answer.
    if gap and re.search(r"\bjson\b" if gap is Gap.LONG else r"\b(json|text)\b", success_when):
        return _unread(answer, usual)
    values = {"status": answer.status, "json": parsed, "text": answer.body.decode(errors="replace")}
    try:
        if expression(success_when, "success_when", ANSWER_KEYS).is_met(values):
            return usual if usual.result is Result.DELIVERED else Outcome(Result.DELIVERED, answer.status)
        reason = f"HTTP {answer.status}, but the answer does not meet `success_when`"
    except RenderError as error:
        reason = f"HTTP {answer.status}, but {error}"
    if usual.result is Result.DELIVERED and answer.status < 300:
        return replace(usual, result=Result.REJECTED, detail=reason)
    return usual


def _parsed(answer: Answer) -> object:
    try:
        return jsontext.loads(answer.body)
    except (ValueError, EventError):
        return None


def _json_gap(answer: Answer, parsed: object) -> Gap | None:
    """The answer's gap, unless the body shows that no JSON is missing from it."""
    if isinstance(parsed, dict | list):
        return None
    if answer.gap is Gap.LONG and not answer.body.lstrip().startswith((b"{", b"[")):
        return None
    return answer.gap


def _unread(answer: Answer, usual: Outcome) -> Outcome:
    """The verdict was in the part of the body that is missing. Only a cut can go otherwise next time."""
    if usual.result not in (Result.DELIVERED, Result.REJECTED):
        return usual
    result = Result.ERROR if answer.gap is Gap.CUT else Result.REJECTED
    detail = f"HTTP {answer.status}, but the answer {answer.gap}, so it cannot be judged; {_MAY_HAVE_IT}"
    return replace(usual, result=result, detail=detail, uncertain=True)


def _overruled(outcome: Outcome, retry: Retry) -> Outcome:
    """The entry's own lists have the last word."""
    if outcome.status in retry.final_statuses and outcome.result is not Result.DELIVERED:
        return replace(outcome, result=Result.REJECTED, retry_after=None)
    if outcome.status in retry.statuses and outcome.result not in _RETRIED:
        return replace(
            outcome, result=Result.ERROR, detail=f"HTTP {outcome.status}, listed in retry.statuses"
        )
    return outcome


def _retry_after(answer: Answer, now: float) -> float:
    text = answer.headers.get("retry-after")
    if not text:
        return 0
    if (wait := amount(text)) is not None:
        return wait
    # A date is by the receiver's clock, so measure from its own Date where it sends one.
    until, sent = _http_date(text), _http_date(answer.headers.get("date", ""))
    return max(until - (sent or now), 0) if until else 0


def _http_date(text: str) -> float | None:
    try:
        parts = parsedate_tz(text)
        return float(mktime_tz(parts)) if parts else None
    except (ValueError, OverflowError, IndexError):
        return None
