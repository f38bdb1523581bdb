"""What a chat message says about an event, when the entry has no template.

Any key may be missing, through `fields` and `omit` or an older Hermes, so each sentence says only what
the body shows.
"""

import re
from collections.abc import Callable

from webhookd.clock import iso, parse_iso, span
from webhookd.formats.base import amount
from webhookd.formats.chat import own, summaries
from webhookd.formats.chat.facts import LONGEST_WORD, Facts, Said, clipped, join, put, saying
from webhookd.formats.escaping import as_text
from webhookd.formats.failure import bad_exit_code

TIMEOUTS = ("timeout", "timed_out", "transport_timeout")  # the outcomes of a prompt that nobody answered

_MOST_FACTS = 8
_PLUMBING = re.compile(r"(?:turn|api_request|tool_call)_id|telemetry_schema_version|session_key")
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


def describe(facts: Facts) -> tuple[str, str]:
    """A one-line title that names the machine and the profile, and the text that goes under it."""
    headline, *details = say(facts)
    moment = facts.body["occurred_at"][:19].replace("T", " ") + " UTC"
    footer = join(" · ", put("Session {}", facts.word("session_id")), moment)
    return join(" · ", headline, place(facts)), join("\n", *details, footer)


def say(facts: Facts) -> Said:
    name = facts.body["hook_event_name"]
    sentence = _SENTENCES.get(name) or _SENTENCES.get(name.partition(":")[0] + ":*", _anything)
    return sentence(facts)


def place(facts: Facts) -> str:
    machine, profile = facts.word("source"), facts.word("profile")
    return join(" ", machine, put("({})" if machine else "profile {}", profile))


def _asking(facts: Facts) -> Said:
    kind, outcome = facts.word("extra.kind"), facts.word("extra.outcome")
    need = _NEEDS.get(kind) or join(" ", "input", put("({})", kind))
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
    prompt = facts.text("extra.prompt")
    choices = prompt and put("Choices: {}", facts.listed("extra.choices", " | "))
    reason = prompt and put("Reason: {}", facts.text("extra.description"))
    folder = put("In {}", facts.text("cwd"))
    return headline, prompt, choices, reason, folder, "" if outcome else _deadline(facts)


def _deadline(facts: Facts) -> str:
    """With its length too, since few phones show UTC."""
    length = amount(facts.extra.get("timeout_s"))
    try:
        moment = iso(parse_iso(facts.word("extra.expires_at")))[11:19]
    except (ValueError, OverflowError):
        return ""
    return join(", ", f"Times out at {moment} UTC", f"{span(length)} after it was asked" if length else "")


def _answered(facts: Facts) -> Said:
    subject = {"approval": "Command", "sudo": "Sudo prompt", "clarify": "Question"}.get(
        facts.word("extra.kind")
    )
    return f"{subject or 'Prompt'} {_choice(facts, 'extra.outcome')}", facts.text("extra.prompt")


def _approval_asked(facts: Facts) -> Said:
    smart = facts.word("extra.surface") == "smart"
    headline = "Command under automatic review" if smart else "Approval requested"
    return headline, facts.text("extra.description"), facts.text("extra.command")


def _choice(facts: Facts, path: str) -> str:
    choice = facts.word(path)
    return _CHOICES.get(choice) or join(": ", "closed", choice.replace("_", " "))


def _turn_ended(facts: Facts) -> Said:
    extra = facts.extra
    subject = "Subagent's turn" if extra.get("platform") == "subagent" else "Turn"
    if extra.get("interrupted"):
        how = "was interrupted"
    elif extra.get("failed"):
        how = "failed"
    elif extra.get("completed") is False:
        how = "ended unfinished"
    else:
        return f"{subject} {'finished' if extra.get('completed') else 'ended'}", _model(facts)
    return f"{subject} {how}", facts.text("extra.turn_exit_reason", "extra.reason"), _model(facts)


def _model(facts: Facts) -> str:
    model, platform = facts.word("extra.model"), facts.word("extra.platform")
    return join(", ", put("Model {}", model), put("via {}" if model else "Via {}", platform))


def _tool_input(facts: Facts) -> str:
    main = ("command", "path", "query", "url", "goal", "question")
    return facts.text(*(f"tool_input.{key}" for key in main), "tool_input").removeprefix("{}")


def _tool_ran(facts: Facts) -> Said:
    status, code = facts.word("extra.status"), bad_exit_code(facts.extra.get("result"))
    if code:
        how = f"exited with {code}"
    else:
        how = {"": "ran", "ok": "finished", "error": "failed"}.get(status, f"ended as {status}")
    headline = join(" ", "Tool", facts.word("tool_name"), how) + facts.took()
    return headline, _tool_input(facts), facts.text("extra.error_message")


def _subagent_stopped(facts: Facts) -> Said:
    status = facts.word("extra.child_status")
    how = status if status in ("completed", "failed") else join(": ", "stopped", status)
    return f"Subagent {how}{facts.took()}", facts.text("extra.child_summary")


def _model_call(facts: Facts, how: str) -> Said:
    tokens = join(
        ", ",
        # Hermes's `input_tokens` leaves out the cached ones.
        put("{} tokens in", facts.word("extra.usage.prompt_tokens", "extra.usage.input_tokens")),
        put("{} tokens out", facts.word("extra.usage.output_tokens")),
    )
    error = join(
        ": ",
        put("HTTP {}", facts.word("extra.status_code")),
        facts.text("extra.error.message", "extra.error"),
    )
    return join(" ", "Call to", facts.word("extra.model") or "the model", how), tokens, error


def _task(before: str, after: str = "") -> Callable[[Facts], Said]:
    return lambda facts: (
        join(" ", before, facts.word("extra.task_id"), after),
        facts.text("extra.summary", "extra.reason", "extra.outcome") or facts.listed("extra.changed_fields"),
        join(" · ", put("Board {}", facts.word("extra.board")), put("For {}", facts.word("extra.assignee"))),
    )


def _command(facts: Facts) -> Said:
    """Without its arguments, which may hold a secret."""
    name = facts.word("extra.command") or facts.body["hook_event_name"].partition(":")[2]
    where = put("on {}", facts.word("extra.platform"))
    return (join(" ", "Command", put("/{}", name.lstrip("/")), "used", where),)


def _skill(facts: Facts) -> Said:
    return (join(": ", join(" ", "Skill", facts.word("extra.skill_name")), facts.word("extra.action")),)


def _anything(facts: Facts) -> Said:
    """The event's name as words, and its first few simple values."""
    name = facts.body["hook_event_name"]
    words = " ".join(re.split(r"[_:.]+", name.removeprefix("on_"))).strip() or name
    simple = [
        f"{clipped(key, LONGEST_WORD)}: {clipped(as_text(value), 2 * LONGEST_WORD)}"
        for key, value in facts.extra.items()
        if value not in (None, "") and not isinstance(value, dict | list) and not _PLUMBING.fullmatch(key)
    ]
    return clipped(words[:1].upper() + words[1:], LONGEST_WORD), *simple[:_MOST_FACTS]


_SENTENCES: dict[str, Callable[[Facts], Said]] = {
    "on_human_input_request": _asking,
    "on_human_input_resolved": _answered,
    "pre_approval_request": _approval_asked,
    "post_approval_response": lambda facts: (
        f"Command {_choice(facts, 'extra.choice')}",
        facts.text("extra.command"),
    ),
    "on_session_start": lambda facts: ("Session started", _model(facts)),
    "on_session_end": _turn_ended,
    "on_session_finalize": lambda facts: (
        join(": ", "Session closed", facts.word("extra.reason").replace("_", " ")),
    ),
    "on_session_reset": saying("Session reset", "extra.reason"),
    "on_session_open": saying("Session opened", "extra.reason"),
    "on_session_delete": saying("Session deleted", "extra.reason"),
    "pre_tool_call": lambda facts: (f"Running {facts.word('tool_name') or 'a tool'}", _tool_input(facts)),
    "post_tool_call": _tool_ran,
    "transform_tool_result": _tool_ran,
    "transform_terminal_output": saying("Command ran", "extra.command"),
    "pre_llm_call": saying("Turn started", "extra.user_message"),
    "post_llm_call": saying("Hermes replied", "extra.assistant_response"),
    "transform_llm_output": saying("Hermes replied", "extra.response_text"),
    "pre_verify": saying("Checking the work", "extra.final_response"),
    "pre_api_request": lambda facts: _model_call(facts, "started"),
    "post_api_request": lambda facts: _model_call(facts, "finished"),
    "api_request_error": lambda facts: _model_call(facts, "failed"),
    "pre_auxiliary_call": lambda facts: _model_call(facts, "started, for a side task"),
    "post_auxiliary_call": lambda facts: _model_call(facts, "ended, for a side task"),
    "on_interim_message": saying("Hermes says", "extra.text"),
    "on_stream_start": saying("Reply started"),
    "on_stream_delta": saying("Hermes is writing", "extra.delta"),
    "on_stream_end": saying("Reply ended", "extra.error", "extra.final_text"),
    "on_skill_lifecycle": _skill,
    "post_curator_run": saying("Skill curator ran", "extra.report_md_path"),
    "pre_gateway_dispatch": saying("Message received"),
    "post_gateway_admission": saying("Message admitted", "extra.text"),
    "pre_transcription": saying("Transcribing audio", "extra.file_path"),
    "transform_api_error_classification": saying("Call to the model failed", "extra.error_message"),
    "post_compaction": saying("Conversation compacted", "extra.reason"),
    "agent_loop_stopped": saying("Agent stopped", "extra.reason"),
    "subagent_start": saying("Subagent started", "extra.child_goal"),
    "subagent_stop": _subagent_stopped,
    "kanban_task_claimed": _task("Task", "claimed"),
    "kanban_task_completed": _task("Task", "completed"),
    "kanban_task_blocked": _task("Task", "is blocked"),
    "on_kanban_task_updated": _task("Task", "updated"),
    "on_kanban_worker_spawned": _task("Worker started on task"),
    "on_kanban_worker_exited": _task("Worker exited from task"),
    "on_kanban_worker_stale_claim": _task("Worker went silent on task"),
    "gateway:startup": lambda facts: ("Gateway started", facts.listed("extra.platforms")),
    "session:start": lambda facts: ("Session started", _model(facts)),
    "session:end": saying("Session ended"),
    "session:reset": saying("Session reset"),
    "session:compress": saying("Conversation compacted"),
    "agent:start": saying("Turn started", "extra.message"),
    "agent:step": lambda facts: (
        join(" ", "Agent took step", facts.word("extra.iteration")),
        facts.listed("extra.tool_names"),
    ),
    "agent:end": saying("Hermes replied", "extra.response"),
    "reaction:added": saying("Reaction added", "extra.reaction"),
    "reaction:removed": saying("Reaction removed", "extra.reaction"),
    "pre_command": _command,
    "command:*": _command,
    **summaries.SENTENCES,
    **own.SENTENCES,
}
