"""What a chat message says about those of Hermes's events that are no step, or say more than their step."""

from webhookd.agents.sentences import choice, model_call, session_began
from webhookd.formats.facts import Facts, Said, Sentence, join, put, saying


def _approval_asked(facts: Facts) -> Said:
    headline = "Command under automatic review" if facts.step.automatic else "Approval requested"
    return headline, facts.text("extra.description"), facts.text("extra.command")


def _approval_decided(facts: Facts) -> Said:
    return f"Command {choice(facts.word('extra.choice'))}", facts.text("extra.command")


def _task(before: str, after: str = "") -> Sentence:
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


SENTENCES: dict[str, Sentence] = {
    "pre_approval_request": _approval_asked,
    "post_approval_response": _approval_decided,
    "on_session_open": saying("Session opened", "extra.reason"),
    "on_session_delete": saying("Session deleted", "extra.reason"),
    "pre_verify": saying("Checking the work", "extra.final_response"),
    "pre_auxiliary_call": model_call("started, for a side task"),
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
    "kanban_task_claimed": _task("Task", "claimed"),
    "kanban_task_completed": _task("Task", "completed"),
    "kanban_task_blocked": _task("Task", "is blocked"),
    "on_kanban_task_updated": _task("Task", "updated"),
    "on_kanban_worker_spawned": _task("Worker started on task"),
    "on_kanban_worker_exited": _task("Worker exited from task"),
    "on_kanban_worker_stale_claim": _task("Worker went silent on task"),
    "gateway:startup": lambda facts: ("Gateway started", facts.listed("extra.platforms")),
    "session:start": session_began,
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
}
