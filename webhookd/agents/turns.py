"""What each event adds to its turn."""

import json
import zlib
from collections.abc import Callable
from typing import Any

import msgspec

from webhookd import jsontext
from webhookd.agents import cost, values
from webhookd.agents.openturns import MODEL_CALL, SIDE_CALL
from webhookd.agents.rule import Context
from webhookd.agents.state import Step, StepKind, Turn
from webhookd.agents.totals import Tokens, Totals
from webhookd.agents.values import digest, is_false, is_true, label, name, number, text
from webhookd.event import Event
from webhookd.formats.failure import failed

_REMEMBERED_EVENTS = 1000  # A repeat is recognised among this many of the turn's latest events.
_MOST_AT_ONCE = 64  # of open prompts, and of running subagents
SIDE_CALLS = ("post_auxiliary_call", SIDE_CALL)

# Hermes gives up at the fourth answer that is cut off, and at the third that names no tool which it has.
_MOST_CUT_OFF, _MOST_FRUITLESS = 4, 3
_CUT_OFF = "the model's answer was cut off, and Hermes gave up"
_NO_SUCH_TOOLS = "the model kept asking for tools that Hermes could not run"
# Keys of a tool's result by which Hermes tells the model, in changing words, that it repeats itself.
_REPEAT_NOTICES = frozenset({"dedup", "already_read", "already_searched", "guardrail"})


def record(turn: Turn, event: Event, at: float, context: Context) -> bool:
    """Add what the event says to the turn. Returns False if it is a repeat."""
    if (key := identity(event)) and not values.remember(turn.seen, key, _REMEMBERED_EVENTS):
        return False
    if at >= turn.last_at:
        turn.last_at = at
        if event.name in _SIGNS_OF_WORK and not turn.ended and turn.answer is None:
            turn.outcome = turn.setback = None  # It went on after an error, perhaps with a fallback model.
    turn.started_at = min(turn.started_at, at)
    turn.heard_at = context.now
    turn.stalled = turn.overtaken = False
    turn.model = turn.model or label(event.extra.get("model"), context)
    READERS[event.name](turn, event, at, context)
    return True


def identity(event: Event) -> bytes | None:
    """What a repeat of this event shares with it. None if a repeat cannot be told from a new event."""
    extra = event.extra
    own = extra.get("request_id") or extra.get("child_session_id") or extra.get("api_request_id")
    call = extra.get("tool_call_id")
    if not (own or call or event.event_id or event.occurred_at):
        return None
    # A retried model call keeps its id, and some models give all their tool calls the same one.
    details = (extra.get("retry_count"), extra.get("ended_at"), extra.get("duration_ms"), call)
    return digest(event.name, own or event.event_id or event.occurred_at, details)


def finish(turn: Turn) -> None:
    """Count what was still open when the turn ended, and judge whether any tokens are missing."""
    _confirm(turn)
    if turn.prompts:
        _add_wait(turn, "unanswered", turn.waiting_since, turn.last_at)
    # At the turn limit Hermes asks the model for last words, with no hook. 0.19.0 gives no reason for the
    # end, but the turn has an answer although it is unfinished.
    had_last_words = turn.outcome == "failed" and turn.answer is not None and turn.error is None
    is_unseen = max(turn.numbered, turn.answer is not None) > turn.totals.model_calls - turn.other_calls
    turn.totals.incomplete |= had_last_words or is_unseen or turn.outcome == "abandoned"


def count_model_call(totals: Totals, event: Event, at: float, context: Context) -> Tokens | None:
    totals.model_calls += 1
    if tokens := Tokens.of(event.extra.get("usage")):
        totals.count_tokens(tokens, cost.cost(tokens, event.extra, at, context.settings.prices))
    if not (tokens and (tokens.input or tokens.output)) and not _is_error(event):  # An error is not billed.
        totals.incomplete = True
    return tokens


def _is_error(event: Event) -> bool:
    return event.name == "api_request_error" or bool(event.extra.get("error"))


def _begin(turn: Turn, event: Event, at: float, context: Context) -> None:
    turn.began = True
    turn.prompt = turn.prompt or text(event.extra.get("user_message"), context)


def _answer(turn: Turn, event: Event, at: float, context: Context) -> None:
    turn.prompt = turn.prompt or text(event.extra.get("user_message"), context)
    turn.answer = text(event.extra.get("assistant_response"), context) or turn.answer
    if not turn.ended:
        turn.outcome = "completed"


def _end(turn: Turn, event: Event, at: float, context: Context) -> None:
    extra = event.extra
    turn.ended = True
    turn.totals.incomplete |= name(extra.get("turn_exit_reason")).startswith("max_iterations_reached")
    if is_true(extra.get("interrupted")):  # Hermes 0.19.0 may call the same turn completed.
        turn.outcome = "interrupted"
    elif is_true(extra.get("failed")) or is_false(extra.get("completed")):
        turn.outcome = "failed"
        turn.error = turn.error or text(extra.get("turn_exit_reason"), context)
    elif is_true(extra.get("completed")) or turn.outcome is None:
        turn.outcome = "completed"


def _model_step(turn: Turn, event: Event, at: float, context: Context) -> Step:
    """Count a model call."""
    extra = event.extra
    model = turn.model if extra.get("model") == turn.model else label(extra.get("model"), context)
    if event.name in ("api_request_error", *SIDE_CALLS):
        turn.other_calls += 1
    else:
        turn.numbered = max(turn.numbered, int(number(extra.get("api_call_count"))))
    if event.name not in SIDE_CALLS:
        turn.model = model or turn.model
        turn.provider = turn.provider or label(extra.get("provider"), context)
    tokens = count_model_call(turn.totals, event, at, context)
    start, end = number(extra.get("started_at")), number(extra.get("ended_at"))
    duration = number(extra.get("api_duration")) or (end - start if 0 < start < end else 0.0)
    # The hook fires a moment after the call ends. A larger gap means that the event lost its own time.
    end = end if 0 <= at - end < 60 else at
    return _step("model", model or "model", end, duration, _is_error(event), tokens)


def _side_call(turn: Turn, event: Event, at: float, context: Context) -> None:
    turn.add_step(_model_step(turn, event, at, context))


def _model_heard(turn: Turn, event: Event, at: float, context: Context) -> None:
    """Hermes's own report follows at once, unless the answer was cut off. Until then it counts as cut off."""
    _confirm(turn)
    turn.unconfirmed = _model_step(turn, event, at, context)
    turn.unconfirmed_id = digest(event.extra.get("api_request_id"))
    if is_true(event.extra.get("interrupted")):
        return
    turn.setback = _CUT_OFF
    turn.cut_off += 1
    # The next answer may be a good one, which Hermes's report would show within the wait for an outcome.
    if turn.cut_off >= _MOST_CUT_OFF and turn.outcome is None:
        turn.outcome = "failed"


def _confirm(turn: Turn) -> None:
    if turn.unconfirmed:
        turn.add_step(turn.unconfirmed)
    turn.unconfirmed = None


def _model_call(turn: Turn, event: Event, at: float, context: Context) -> None:
    """Hermes's report of a call, which is counted here unless the plugin's came first."""
    if turn.unconfirmed and turn.unconfirmed_id == digest(event.extra.get("api_request_id")):
        turn.unconfirmed.failed = _is_error(event)
    else:
        _confirm(turn)
        turn.unconfirmed = _model_step(turn, event, at, context)
    _confirm(turn)
    turn.cut_off = 0


def _model_answered(turn: Turn, event: Event, at: float, context: Context) -> None:
    _model_call(turn, event, at, context)
    if at >= turn.last_at:
        turn.error = None
        turn.prompts.clear()  # The agent is at work, so the end of any open prompt was lost.
        turn.fruitless = turn.fruitless + 1 if number(event.extra.get("assistant_tool_call_count")) else 0
        if turn.fruitless >= _MOST_FRUITLESS:
            turn.setback = _NO_SUCH_TOOLS


def _model_error(turn: Turn, event: Event, at: float, context: Context) -> None:
    _model_call(turn, event, at, context)
    extra, error = event.extra, event.extra.get("error")
    turn.error = text(error.get("message") if isinstance(error, dict) else error, context) or turn.error
    last_try = 0 < number(extra.get("max_retries")) <= number(extra.get("retry_count")) + 1
    if turn.outcome is None and at >= turn.last_at:
        turn.setback = turn.error or "a model call failed"
        if last_try or is_false(extra.get("retryable")):
            turn.outcome = "failed"


def _tool_call(turn: Turn, event: Event, at: float, context: Context) -> None:
    body, totals = event.body, turn.totals
    tool = name(body["tool_name"])
    if tool not in totals.tools:
        tool = label(tool, context) or "tool"
    duration, broke = number(event.extra.get("duration_ms")) / 1000, failed(body)
    totals.count_tool(tool)
    totals.tool_failures += broke
    if tool == "clarify" and not broke and not turn.prompts and turn.waited_until < at - duration:
        _add_wait(turn, "clarify", at - duration, at)  # Hermes 0.19.0 has no other sign of this wait.
    turn.add_step(_step("tool", tool, at, duration, broke))
    turn.fruitless = 0

    result = event.extra.get("result")
    given = zlib.crc32(_encode_sorted([tool, body["tool_input"]]))
    call = zlib.crc32(_encode_sorted([tool, body["tool_input"], result]))
    if call == turn.last_call or (given == turn.last_input and _says_repeated(result)):
        turn.same_calls += 1
    else:
        turn.same_calls, turn.last_call = 1, call
    turn.last_input = given


def _says_repeated(result: Any) -> bool:
    """Whether Hermes put a notice of repetition in a tool's result, or in its place."""
    if isinstance(result, str):
        try:
            result, _ = json.JSONDecoder().raw_decode(result)  # Text may follow the JSON.
        except (ValueError, RecursionError):
            return False
    return isinstance(result, dict) and (
        not _REPEAT_NOTICES.isdisjoint(result) or "times consecutively" in name(result.get("_warning"))
    )


def _asked(turn: Turn, event: Event, at: float, context: Context) -> None:
    extra = event.extra
    # With the `smart` surface a model decides. A prompt from before the last wait ended came late.
    if extra.get("surface") != "smart" and at >= turn.waited_until and len(turn.prompts) < _MOST_AT_ONCE:
        if not turn.prompts:
            turn.waiting_since = at
        turn.prompts.append(_prompt_key(extra))


def _resolved(turn: Turn, event: Event, at: float, context: Context) -> None:
    """One approval may come as two pairs of events, so prompts that overlap make one wait."""
    if (key := _prompt_key(event.extra)) in turn.prompts:
        turn.prompts.remove(key)
        if not turn.prompts:
            _add_wait(turn, label(event.extra.get("kind"), context) or "approval", turn.waiting_since, at)
    elif not turn.prompts:
        turn.waited_until = max(turn.waited_until, at)


def _subagent_started(turn: Turn, event: Event, at: float, context: Context) -> None:
    child = digest(event.extra.get("child_session_id"))
    if values.remember(turn.seen, child, _REMEMBERED_EVENTS):
        turn.totals.subagents += 1
        turn.subagents = [*turn.subagents, child][-_MOST_AT_ONCE:]


def _subagent_stopped(turn: Turn, event: Event, at: float, context: Context) -> None:
    _subagent_started(turn, event, at, context)  # in case its start was lost, or is late
    child = digest(event.extra.get("child_session_id"))
    turn.subagents = [other for other in turn.subagents if other != child]


def _prompt_key(extra: dict[str, Any]) -> bytes:
    return digest(extra.get("request_id") or extra.get("tool_call_id"))


def _add_wait(turn: Turn, kind: str, start: float, end: float) -> None:
    turn.waited_until = end = max(start, end)
    turn.totals.waited += end - start
    turn.add_step(_step("wait", kind, end, end - start))


def _step(
    kind: StepKind,
    name: str,
    end: float,
    duration: float,
    broke: bool = False,
    tokens: Tokens | None = None,
) -> Step:
    duration = min(duration, end)  # Nothing began before 1970.
    return Step(kind, name, end - duration, round(duration * 1000), broke, tokens)


_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=jsontext.enc_hook).encode

READERS: dict[str, Callable[[Turn, Event, float, Context], None]] = {
    "pre_llm_call": _begin,
    "pre_api_request": lambda turn, event, at, context: _confirm(turn),
    MODEL_CALL: _model_heard,
    "post_api_request": _model_answered,
    **dict.fromkeys(SIDE_CALLS, _side_call),
    "api_request_error": _model_error,
    "post_tool_call": _tool_call,
    "on_human_input_request": _asked,
    "on_human_input_resolved": _resolved,
    "pre_approval_request": _asked,
    "post_approval_response": _resolved,
    "subagent_start": _subagent_started,
    "subagent_stop": _subagent_stopped,
    "post_llm_call": _answer,
    "on_session_end": _end,
}
_SIGNS_OF_WORK = frozenset(
    {"pre_api_request", MODEL_CALL, "post_api_request", "api_request_error", "post_tool_call"}
)
