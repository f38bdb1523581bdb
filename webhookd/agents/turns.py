"""What each step adds to its turn."""

import zlib
from collections.abc import Callable
from contextlib import suppress

import msgspec

from webhookd import jsontext
from webhookd.agents import cost
from webhookd.agents.rule import Context, digest, label, remember, text
from webhookd.agents.state import Asked, Call, TimedKind, TimedStep, Totals, Turn
from webhookd.agents.steps import Kind, Step, Tokens, is_false, is_true, name, number
from webhookd.clock import parse_iso
from webhookd.event import Event

_REMEMBERED_EVENTS = 1000  # A repeat is recognised among this many of the turn's latest events.
_MOST_AT_ONCE = 64  # of open prompts, and of running subagents
_LONGEST_PROMPT, _MOST_CHOICES = 4096, 16


def record(turn: Turn, step: Step, key: bytes | None, at: float, context: Context) -> bool:
    """Add the step, whose `identity` is `key`, to the turn. Returns False if it is a repeat."""
    if key and not remember(turn.seen, key, _REMEMBERED_EVENTS):
        return False
    if at >= turn.last_at:
        turn.last_at = at
        if step.kind in _SIGNS_OF_WORK and not turn.ended and turn.answer is None:
            turn.outcome = turn.setback = None  # It went on after an error, perhaps with a fallback model.
    turn.started_at = min(turn.started_at, at)
    turn.heard_at = context.now
    turn.stalled = turn.overtaken = False
    turn.model = turn.model or label(step.model, context)
    READERS[step.kind](turn, step, at, context)
    return True


def identity(event: Event, step: Step) -> bytes | None:
    """What a repeat of this event shares with it. None if a repeat cannot be told from a new event."""
    own = step.id or event.event_id or event.occurred_at
    if not (own or step.call_id):
        return None
    # A retried model call keeps its id, and some models give all their tool calls the same one.
    return digest(event.name, own, (step.retries, step.ended_at, step.duration_ms, step.call_id))


def finish(turn: Turn) -> None:
    """Count what was still open when the turn ended, and judge whether any tokens are missing."""
    _confirm(turn)
    if turn.prompts:
        _add_wait(turn, "unanswered", turn.waiting_since, turn.last_at)
    # A turn that failed for no given reason, yet has an answer, reached a limit. The model was then asked
    # for last words, in a call that no step tells of.
    had_last_words = turn.outcome == "failed" and turn.answer is not None and turn.error is None
    is_unseen = max(turn.numbered, turn.answer is not None) > turn.totals.model_calls - turn.other_calls
    turn.totals.incomplete |= had_last_words or is_unseen or turn.outcome == "abandoned"


def count_model_call(totals: Totals, model: str | None, step: Step, at: float, context: Context) -> Call:
    given = step.tokens()
    tokens, price = (
        given or Tokens(),
        cost.of_call(given, step, at, context.settings.prices) if given else None,
    )
    incomplete = not (tokens.input or tokens.output or _is_error(step))  # An error is not billed.
    totals.model_calls += 1
    totals.count_tokens(tokens, price)
    totals.incomplete |= incomplete
    return Call(model, tokens, price, incomplete)


def _is_error(step: Step) -> bool:
    return step.kind == "model_failed" or bool(step.error)


def _begin(turn: Turn, step: Step, at: float, context: Context) -> None:
    turn.began = True
    turn.prompt = turn.prompt or text(step.prompt, context)


def _answer(turn: Turn, step: Step, at: float, context: Context) -> None:
    turn.prompt = turn.prompt or text(step.prompt, context)
    turn.answer = text(step.answer, context) or turn.answer
    if not turn.ended:
        turn.outcome = "completed"


def _end(turn: Turn, step: Step, at: float, context: Context) -> None:
    outcome = step.outcome
    turn.ended = True
    turn.answer = text(step.answer, context) or turn.answer
    turn.totals.incomplete |= is_true(step.hides_calls)
    if outcome == "interrupted":
        turn.outcome = "interrupted"
    elif outcome in ("failed", "unfinished"):
        turn.outcome = "failed"
        turn.error = turn.error or _error(step, context)
    elif outcome == "completed" or turn.outcome is None:
        turn.outcome = "completed"


def _error(step: Step, context: Context) -> str | None:
    error = step.error
    return text(error.get("message") if isinstance(error, dict) else error, context)


def _count_and_time(turn: Turn, step: Step, at: float, context: Context) -> TimedStep:
    """Count a model call."""
    model = turn.model if step.model == turn.model else label(step.model, context)
    if step.kind in ("model_failed", "side_call"):
        turn.other_calls += 1
    else:
        turn.numbered = max(turn.numbered, int(number(step.number)))
    if step.kind != "side_call":
        turn.model = model or turn.model
        turn.provider = turn.provider or label(step.provider, context)
    turn.unbooked = count_model_call(turn.totals, model, step, at, context)
    start, end = number(step.started_at), number(step.ended_at)
    duration = number(step.duration_s) or (end - start if 0 < start < end else 0.0)
    # The hook fires a moment after the call ends. A larger gap means that the event lost its own time.
    end = end if 0 <= at - end < 60 else at
    return _timed("model", model or "model", end, duration, _is_error(step), step.tokens())


def _side_call(turn: Turn, step: Step, at: float, context: Context) -> None:
    turn.add_step(_count_and_time(turn, step, at, context))


def _model_heard(turn: Turn, step: Step, at: float, context: Context) -> None:
    """`model_answered` follows at once, unless the answer was cut off. Until then it counts as cut off."""
    _confirm(turn)
    turn.unconfirmed = _count_and_time(turn, step, at, context)
    turn.unconfirmed_id = digest(step.request_id)
    if is_true(step.interrupted):
        return
    turn.setback = f"the model's answer was cut off, and {step.agent.name} gave up"
    turn.cut_off += 1
    # If this answer is a good one, `model_answered` comes within the wait that follows an outcome.
    if turn.cut_off >= step.agent.most_cut_off and turn.outcome is None:
        turn.outcome = "failed"


def _confirm(turn: Turn) -> None:
    if turn.unconfirmed:
        turn.add_step(turn.unconfirmed)
    turn.unconfirmed = None


def _model_call(turn: Turn, step: Step, at: float, context: Context) -> None:
    """The end of a call, which is counted here unless `model_heard` came first."""
    if turn.unconfirmed and turn.unconfirmed_id == digest(step.request_id):
        turn.unconfirmed.failed = _is_error(step)
    else:
        _confirm(turn)
        turn.unconfirmed = _count_and_time(turn, step, at, context)
    _confirm(turn)
    turn.cut_off = 0


def _model_answered(turn: Turn, step: Step, at: float, context: Context) -> None:
    _model_call(turn, step, at, context)
    if at >= turn.last_at:
        turn.error = None
        turn.prompts.clear()  # The agent is at work, so the end of any open prompt was lost.
        turn.fruitless = turn.fruitless + 1 if number(step.tools_asked) else 0
        if turn.fruitless >= step.agent.most_fruitless:
            turn.setback = f"the model kept asking for tools that {step.agent.name} could not run"


def _model_failed(turn: Turn, step: Step, at: float, context: Context) -> None:
    _model_call(turn, step, at, context)
    turn.error = _error(step, context) or turn.error
    last_try = 0 < number(step.most_tries) <= number(step.retries) + 1
    if turn.outcome is None and at >= turn.last_at:
        turn.setback = turn.error or "a model call failed"
        if last_try or is_false(step.retryable):
            turn.outcome = "failed"


def _tool_call(turn: Turn, step: Step, at: float, context: Context) -> None:
    totals, tool = turn.totals, name(step.tool)
    if tool not in totals.tools:
        tool = label(tool, context) or "tool"
    duration, failed = number(step.duration_ms) / 1000, bool(step.failed)
    totals.count_tool(tool)
    totals.tool_failures += failed
    if step.waits_for_person and not failed and not turn.prompts and turn.waited_until < at - duration:
        _add_wait(turn, tool, at - duration, at)
    turn.add_step(_timed("tool", tool, at, duration, failed))
    turn.fruitless = 0

    given = zlib.crc32(_encode_sorted([tool, step.tool_input]))
    call = zlib.crc32(_encode_sorted([tool, step.tool_input, step.result]))
    if call == turn.last_call or (given == turn.last_input and step.says_repeated):
        turn.same_calls += 1
    else:
        turn.same_calls, turn.last_call = 1, call
    turn.last_input = given


def _prompt(turn: Turn, step: Step, at: float, context: Context) -> None:
    # A prompt from before the last wait ended came late.
    if not step.automatic and at >= turn.waited_until and len(turn.prompts) < _MOST_AT_ONCE:
        if not turn.prompts:
            turn.waiting_since = at
        turn.asked = [*(each for each in turn.asked if each.key in turn.prompts), _asked(step, at, context)]
        turn.prompts.append(digest(step.request_id))


def _asked(step: Step, at: float, context: Context) -> Asked:
    choices = step.choices[:_MOST_CHOICES] if isinstance(step.choices, list) else []
    expires_at = None
    with suppress(ValueError, OverflowError):
        expires_at = number(parse_iso(name(step.expires_at))) or None
    return Asked(
        key=digest(step.request_id),
        request_id=label(step.request_id, context),
        kind=label(step.asks_for, context) or "approval",
        prompt=text(step.prompt, context, _LONGEST_PROMPT),
        choices=[shown for choice in choices if (shown := label(choice, context))],
        at=at,
        expires_at=expires_at,
        is_echo=step.is_echo,
    )


def _prompt_ended(turn: Turn, step: Step, at: float, context: Context) -> None:
    """One approval may come as two pairs of events, so prompts that overlap make one wait."""
    if (key := digest(step.request_id)) in turn.prompts:
        turn.prompts.remove(key)
        if not turn.prompts:
            _add_wait(turn, label(step.asks_for, context) or "approval", turn.waiting_since, at)
    elif not turn.prompts:
        turn.waited_until = max(turn.waited_until, at)


def _subagent_started(turn: Turn, step: Step, at: float, context: Context) -> None:
    child = digest(step.child_id)
    if remember(turn.seen, child, _REMEMBERED_EVENTS):
        turn.totals.subagents += 1
        turn.subagents = [*turn.subagents, child][-_MOST_AT_ONCE:]


def _subagent_stopped(turn: Turn, step: Step, at: float, context: Context) -> None:
    _subagent_started(turn, step, at, context)  # in case its start was lost, or is late
    child = digest(step.child_id)
    turn.subagents = [other for other in turn.subagents if other != child]


def _add_wait(turn: Turn, kind: str, start: float, end: float) -> None:
    turn.waited_until = end = max(start, end)
    turn.totals.waited += end - start
    turn.add_step(_timed("wait", kind, end, end - start))


def _timed(
    kind: TimedKind,
    name: str,
    end: float,
    duration: float,
    failed: bool = False,
    tokens: Tokens | None = None,
) -> TimedStep:
    duration = min(duration, end)  # Nothing began before 1970.
    return TimedStep(kind, name, end - duration, round(duration * 1000), failed, tokens)


_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=jsontext.enc_hook).encode

READERS: dict[Kind, Callable[[Turn, Step, float, Context], None]] = {
    "turn_began": _begin,
    "model_asked": lambda turn, step, at, context: _confirm(turn),
    "model_heard": _model_heard,
    "model_answered": _model_answered,
    "model_failed": _model_failed,
    "side_call": _side_call,
    "tool_called": _tool_call,
    "prompt": _prompt,
    "prompt_ended": _prompt_ended,
    "subagent_started": _subagent_started,
    "subagent_stopped": _subagent_stopped,
    "answered": _answer,
    "turn_ended": _end,
}
_SIGNS_OF_WORK = frozenset({"model_asked", "model_heard", "model_answered", "model_failed", "tool_called"})
