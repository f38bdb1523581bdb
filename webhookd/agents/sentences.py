"""What a chat message says about an agent's step, a summary or an alert. What matters most comes first.

Any field may be missing, through `fields` and `omit` or because the agent does not give it, so each sentence
says only what the body shows.
"""

from typing import Any

from webhookd.agents.steps import Kind
from webhookd.clock import iso, parse_iso, span
from webhookd.formats import paths
from webhookd.formats.base import amount
from webhookd.formats.facts import Facts, Said, Sentence, at_least, clipped, join, put, text, word

TIMEOUTS = ("timeout", "timed_out", "transport_timeout")  # the outcomes of a prompt that nobody answered

_NEEDS = {"approval": "approval", "sudo": "a sudo password", "clarify": "an answer"}
_CHOICES = {
    "once": "approved once",
    "session": "approved for the session",
    "always": "approved for good",
    "deny": "denied",
    **dict.fromkeys(TIMEOUTS, "timed out"),
    "smart_approve": "approved automatically",
    "smart_deny": "denied automatically",
    "provided": "answered",
    "submitted": "answered",
}
_ASKED = {"approval": "Command", "sudo": "Sudo prompt", "clarify": "Question"}
_BAD_ENDS = {"interrupted": "was interrupted", "failed": "failed", "unfinished": "ended unfinished"}
_MAIN_INPUTS = ("command", "path", "query", "url", "goal", "question")

_LONGEST_ANSWER = 300
_LONGEST_PROMPT = 120
_MOST_TOOLS = 3
_OUTCOMES = {
    "completed": "finished in",
    "interrupted": "interrupted after",
    "failed": "failed after",
    "abandoned": "abandoned after",
}


# Steps


def _asking(facts: Facts) -> Said:
    kind, outcome = word(facts.step.asks_for), word(facts.step.outcome)
    need = needs(kind)
    if outcome in TIMEOUTS:
        headline = f"Timed out waiting for {need}"
    elif outcome:
        headline = f"No longer waiting for {need}: {outcome.replace('_', ' ')}"
    elif (reminder := facts.extra.get("reminder")) and facts.shows_outcome:
        waited = [span(time) for number, time in enumerate(facts.reminders, 1) if number == reminder]
        headline = join(" after ", f"Still waiting for {need}", *waited)
    else:
        headline = f"Waiting for {need}" if facts.shows_outcome else f"Asked for {need}"
    if more := facts.body.get("more_unanswered"):
        headline += f", and {more:,} more prompt{'s' * (more > 1)} went unanswered"
    # Whoever leaves the prompt out of a message would not want these two in it.
    prompt = text(facts.step.prompt)
    choices = prompt and put("Choices: {}", facts.listed("extra.choices", " | "))
    reason = prompt and put("Reason: {}", facts.text("extra.description"))
    folder = put("In {}", facts.text("cwd"))
    return headline, prompt, choices, reason, folder, "" if outcome else _deadline(facts)


def needs(kind: str) -> str:
    """What a prompt of this kind waits for."""
    return _NEEDS.get(kind) or join(" ", "input", put("({})", kind))


def _deadline(facts: Facts) -> str:
    """With its length too, since few phones show UTC."""
    length = amount(facts.extra.get("timeout_s"))
    try:
        moment = iso(parse_iso(facts.word("extra.expires_at")))[11:19]
    except (ValueError, OverflowError):
        return ""
    return join(", ", f"Times out at {moment} UTC", f"{span(length)} after it was asked" if length else "")


def _prompt_ended(facts: Facts) -> Said:
    step = facts.step
    return f"{_ASKED.get(word(step.asks_for), 'Prompt')} {choice(word(step.outcome))}", text(step.prompt)


def choice(outcome: str) -> str:
    """How a prompt ended."""
    return _CHOICES.get(outcome) or join(": ", "closed", outcome.replace("_", " "))


def session_began(facts: Facts) -> Said:
    return "Session started", _model(facts)


def _turn_ended(facts: Facts) -> Said:
    step, outcome = facts.step, word(facts.step.outcome)
    subject = "Subagent's turn" if step.platform == "subagent" else "Turn"
    if how := _BAD_ENDS.get(outcome):
        return f"{subject} {how}", text(step.error, step.reason), _model(facts)
    return f"{subject} {'finished' if outcome == 'completed' else 'ended'}", _model(facts)


def _model(facts: Facts) -> str:
    model, platform = word(facts.step.model), word(facts.step.platform)
    return join(", ", put("Model {}", model), put("via {}" if model else "Via {}", platform))


def _tool_input(facts: Facts) -> str:
    given = facts.step.tool_input
    return text(*(value for key in _MAIN_INPUTS for value in paths.find(given, key)), given).removeprefix(
        "{}"
    )


def _tool_called(facts: Facts) -> Said:
    step, status = facts.step, word(facts.step.status)
    if code := word(step.exit_code):
        how = f"exited with {code}"
    elif status:
        how = {"ok": "finished", "error": "failed"}.get(status, f"ended as {status}")
    else:
        how = "failed" if step.failed else "ran"
    return join(" ", "Tool", word(step.tool), how) + facts.took(), _tool_input(facts), text(step.error)


def _subagent_stopped(facts: Facts) -> Said:
    status = word(facts.step.status)
    how = status if status in ("completed", "failed") else join(": ", "stopped", status)
    return f"Subagent {how}{facts.took()}", text(facts.step.answer)


def model_call(how: str) -> Sentence:
    def say(facts: Facts) -> Said:
        step = facts.step
        tokens = join(
            ", ",
            put("{} tokens in", word(step.input_tokens, step.uncached_tokens)),
            put("{} tokens out", word(step.output_tokens)),
        )
        error = join(
            ": ", put("HTTP {}", word(step.http_status)), text(*paths.find(step.error, "message"), step.error)
        )
        return join(" ", "Call to", word(step.model) or "the model", how), tokens, error

    return say


BY_KIND: dict[Kind, Sentence] = {
    "session_began": session_began,
    "turn_began": lambda facts: ("Turn started", text(facts.step.prompt)),
    "model_asked": model_call("started"),
    "model_answered": model_call("finished"),
    "model_failed": model_call("failed"),
    "side_call": model_call("ended, for a side task"),
    "tool_started": lambda facts: (f"Running {word(facts.step.tool) or 'a tool'}", _tool_input(facts)),
    "tool_printed": lambda facts: ("Command ran", text(facts.step.tool_input)),
    "tool_called": _tool_called,
    "prompt": _asking,
    "prompt_ended": _prompt_ended,
    "subagent_started": lambda facts: ("Subagent started", text(facts.step.prompt)),
    "subagent_stopped": _subagent_stopped,
    "answered": lambda facts: (f"{facts.step.agent.name} replied", text(facts.step.answer)),
    "turn_ended": _turn_ended,
    "session_closed": lambda facts: (
        join(": ", "Session closed", word(facts.step.reason).replace("_", " ")),
    ),
    "session_replaced": lambda facts: ("Session reset", text(facts.step.reason)),
}


# Summaries and alerts


def _turn(subject: str) -> Sentence:
    def say(facts: Facts) -> Said:
        how, preposition = _OUTCOMES.get(facts.word("extra.outcome"), "ended after").split()
        headline = join(
            " ", _of_job(facts, subject), how, put(f"{preposition} {{}}", _time(facts, "duration_s"))
        )
        result = _start(facts, "extra.error", "extra.answer")
        return headline, result, _prompt(facts), _tools(facts), _spending(facts)

    return say


def _session(facts: Facts) -> Said:
    length = join(" in ", _count(facts.extra.get("turns"), "turn"), _time(facts, "duration_s"))
    outcome = facts.word("extra.outcome")
    last = put("Last turn: {}", "" if outcome == "completed" else outcome)
    answer = put("Last answer: {}", _start(facts, "extra.answer"))
    subject = "Session summary" + put(' of job "{}"', facts.word("extra.job"))
    return join(": ", subject, length), last, answer, _tools(facts), _spending(facts)


def _stalled(facts: Facts) -> Said:
    headline = join(" ", _subject(facts), "stalled") + put(": silent for {}", _time(facts, "silent_s"))
    return headline, _prompt(facts), put("Last finished step: {}", facts.word("extra.last_step"))


def _looping(facts: Facts) -> Said:
    calls = join(" ", facts.word("extra.tool"), put("{} times in a row", facts.word("extra.count")))
    main = (f"extra.input.{key}" for key in ("command", "path", "query", "url"))
    same = "It fails the same way each time." if facts.extra.get("failed") else ""
    headline = join(": ", f"{_subject(facts)} is looping", calls)
    return headline, _start(facts, *main, "extra.input"), same, _prompt(facts)


def _over_budget(facts: Facts) -> Said:
    period, limit = facts.word("extra.period"), amount(facts.extra.get("limit_usd"))
    budget = join(" ", "" if limit is None else dollars(limit), "budget")
    for_period = put(" for the {}", period)
    headline = f"Turn is over its {budget}" if period == "turn" else f"Over the {budget}{for_period}"
    spent, is_whole = _number(facts.extra.get("spent_usd")), facts.extra.get("usage_complete") is not False
    so_far = f"{'About' if is_whole else 'At least'} {dollars(spent, is_whole)} so far." if spent else ""
    job = put("Job: {}", facts.word("extra.job"))
    return headline, join(" ", so_far, "Nothing was stopped."), job, _prompt(facts), facts.word("extra.model")


def _job_failed(facts: Facts) -> Said:
    """A script's error ends with its cause, so a long one loses its middle."""
    error, half = facts.extra.get("error"), _LONGEST_ANSWER // 2
    if isinstance(error, str) and len(error) > _LONGEST_ANSWER:
        error = f"{error[:half]}…{error.rstrip()[-half:]}"
    return f"{_a_job(facts)} failed", text(error)


def _job_missed(facts: Facts) -> Said:
    due = _minute(facts, "due_at")
    if facts.extra.get("reason") != "scheduler_stopped":
        return f"{_a_job(facts)} did not run", put("It was due at {}.", due)
    return (
        "The cron scheduler is not running",
        put("{} will not run until it is started.", _count(facts.extra.get("jobs"), "job")),
        join(", due at ", put('Next: "{}"', facts.word("extra.job")), due),
        put("Last seen at {}", _minute(facts, "last_tick_at")),
    )


def _a_job(facts: Facts) -> str:
    return put('Job "{}"', facts.word("extra.job", "extra.job_id")) or "A cron job"


def _minute(facts: Facts, key: str) -> str:
    try:
        return iso(parse_iso(facts.word(f"extra.{key}")))[:16].replace("T", " ") + " UTC"
    except (ValueError, OverflowError):
        return ""


def cost_in_words(cost: float, is_whole: bool) -> str:
    return dollars(cost) if is_whole else f"at least {dollars(cost, is_whole)}" if cost else "unknown"


def dollars(cost: float, is_whole: bool = True) -> str:
    """In cents, or finer below one. A sum that lacks some calls is rounded down, to stay a lower bound."""
    places = 4 if 0 < cost < 0.01 else 2
    shown = cost if is_whole else int(round(cost * 10**places, 6)) / 10**places
    return f"${shown:,.{places}f}"


def _subject(facts: Facts) -> str:
    return _of_job(facts, "Subagent" if facts.extra.get("platform") == "subagent" else "Turn")


def _of_job(facts: Facts, subject: str) -> str:
    if not (job := facts.word("extra.job")):
        return subject
    return f'Job "{job}"' if subject == "Turn" else f'{subject} of job "{job}"'


def _start(facts: Facts, *places: str, length: int = _LONGEST_ANSWER) -> str:
    return clipped(" ".join(facts.text(*places).split()), length)


def _prompt(facts: Facts) -> str:
    return put("Asked: {}", _start(facts, "extra.prompt", length=_LONGEST_PROMPT))


def _tools(facts: Facts) -> str:
    tools = facts.extra.get("tools")
    counts = {name: _number(calls) for name, calls in tools.items()} if isinstance(tools, dict) else {}
    most = sorted(counts, key=lambda name: -counts[name])
    named = [f"{clipped(name, 40)} {counts[name]:,.0f}" for name in most[:_MOST_TOOLS]]
    listed = join(", ", *named, "…" if len(most) > _MOST_TOOLS else "")
    failures = _number(facts.extra.get("tool_failures"))
    return join(
        " · ",
        put("Tools: {}", listed) + (f" ({failures:,.0f} failed)" if listed and failures else ""),
        _count(facts.extra.get("subagents"), "subagent"),
        put("{} waiting for you", _time(facts, "waited_s", least=1)),
    )


def _spending(facts: Facts) -> str:
    tokens, cost = _number(facts.word("extra.tokens.total")), _number(facts.extra.get("cost_usd"))
    if facts.extra.get("usage_complete") is False:
        counted = put("at least {}", _count(tokens, "token"))
        return join(" · ", counted, at_least(cost), facts.word("extra.model"))
    price = f"about ${cost:,.2f}" if cost >= 0.01 else "under $0.01" if cost else ""
    return join(" · ", _count(tokens, "token"), price, facts.word("extra.model"))


def _time(facts: Facts, key: str, least: float = 0.005) -> str:
    length = _number(facts.extra.get(key))
    return span(round(length, 1) if length >= 1 else length) if length >= least else ""


def _count(value: Any, noun: str) -> str:
    count = _number(value)
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}" if count else ""


def _number(value: Any) -> float:
    return amount(value) or 0.0


SENTENCES: dict[str, Sentence] = {
    "summary:turn": _turn("Turn"),
    "summary:subagent": _turn("Subagent"),
    "summary:session": _session,
    "alert:stalled": _stalled,
    "alert:looping": _looping,
    "alert:budget": _over_budget,
    "alert:job_failed": _job_failed,
    "alert:job_missed": _job_missed,
}
