"""The event names that Hermes and webhookd are known to fire, and when. Any other name is allowed too."""

from webhookd.event import DERIVED_EVENTS, PROMPT_EVENTS

# Plugin hooks of Hermes 0.19.0.
HOOKS_IN_0_19 = frozenset(
    {
        *("on_session_start", "on_session_end", "on_session_finalize", "on_session_reset"),
        *("pre_tool_call", "post_tool_call", "pre_llm_call", "post_llm_call", "pre_verify"),
        *("pre_api_request", "post_api_request", "api_request_error"),
        *("subagent_start", "subagent_stop", "pre_approval_request", "post_approval_response"),
        *("kanban_task_claimed", "kanban_task_completed", "kanban_task_blocked"),
        *("transform_tool_result", "transform_terminal_output", "transform_llm_output"),
        "pre_gateway_dispatch",
    }
)
# Added by Hermes 0.21.3.
HOOKS_IN_0_21 = frozenset(
    {
        *("on_kanban_worker_spawned", "on_kanban_worker_exited", "on_kanban_worker_stale_claim"),
        *("on_kanban_task_updated", "on_kanban_dispatch_tick"),
        *("on_stream_start", "on_stream_delta", "on_stream_end", "on_interim_message"),
        *("on_room_member_activity", "on_skill_lifecycle", "agent_loop_stopped"),
        *("gateway_platform_event", "pre_command", "pre_transcription"),
        "transform_api_error_classification",
    }
)
# Documented after 0.21.3.
LATER_HOOKS = frozenset(
    {
        *("on_session_open", "on_session_delete", "pre_auxiliary_call", "post_auxiliary_call"),
        *("on_human_input_request", "on_human_input_resolved"),
        *("post_compaction", "post_curator_run", "post_gateway_admission"),
    }
)
PLUGIN_EVENTS = HOOKS_IN_0_19 | HOOKS_IN_0_21 | LATER_HOOKS
# Fired through the gateway's own hook folder, as is `command:NAME` for every slash command.
GATEWAY_EVENTS = frozenset(
    {
        *("gateway:startup", "session:start", "session:end", "session:reset", "session:compress"),
        *("agent:start", "agent:step", "agent:end", "reaction:added", "reaction:removed"),
    }
)
OWN_EVENTS = frozenset(
    {"webhookd:endpoint_down", "webhookd:endpoint_up", "webhookd:delivery_failed", "webhookd:outbox_full"}
    | {"webhookd:unhealthy", "webhookd:healthy", "webhookd:endpoint_failing", "webhookd:endpoint_disabled"}
)
KNOWN_EVENTS = PLUGIN_EVENTS | GATEWAY_EVENTS | OWN_EVENTS | DERIVED_EVENTS

FOR_A_LOG = ("post_tool_call", "api_request_error")  # worth a line of their own, beside the summaries

_DERIVED_BY_THE_PLUGIN = frozenset(PROMPT_EVENTS)
_GATEWAY_PREFIXES = ("gateway:", "session:", "agent:", "command:", "reaction:")
_GATEWAY_PLUGIN_EVENTS = frozenset(
    {"pre_gateway_dispatch", "post_gateway_admission", "gateway_platform_event"}
)

# When each event fires, for `webhookd events`.
GROUPS = {
    "What the agent did (made by webhookd; a plain * leaves them out)": {
        "summary:turn": "A turn ends, however it ends: outcome, answer, tools, tokens and cost",
        "summary:subagent": "A subagent's turn ends",
        "summary:session": "A session ends or goes idle: the totals of its turns",
        "alert:stalled": "An open turn has been silent for `stalled_after`",
        "alert:looping": "One tool call repeats `looping_after` times with the same result",
        "alert:budget": "A model call takes the turn, the day or the week over its `budget`",
        "alert:job_failed": "A run of a cron job fails, with or without an agent",
        "alert:job_missed": "A cron job is well past its time, or the scheduler has stopped",
    },
    "Waiting for a person": {
        "on_human_input_request": "The agent asks for an approval, an answer or a sudo password",
        "on_human_input_resolved": "That wait ends, answered or not",
        "pre_approval_request": "A command needs approval, from a person or a model",
        "post_approval_response": "That approval is decided",
    },
    "Sessions and turns": {
        "on_session_start": "The first turn of a new session begins",
        "pre_llm_call": "A turn begins; carries the transcript",
        "pre_verify": "A turn that changed files is about to end",
        "transform_llm_output": "The answer is about to be shown",
        "post_llm_call": "A turn has its answer; carries the transcript",
        "on_session_end": "A turn ends, unless by a provider error",
        "on_session_finalize": "A session is closed for good",
        "on_session_reset": "A new session replaces the current one",
        "on_session_open": "A local client creates or resumes a session",
        "on_session_delete": "A session is deleted",
        "subagent_start": "A subagent starts",
        "subagent_stop": "A subagent stops",
        "agent_loop_stopped": "A running agent is stopped from outside",
        "pre_command": "A slash command is about to run",
        "post_compaction": "The transcript has been compacted",
    },
    "Tools": {
        "pre_tool_call": "A tool is about to run",
        "post_tool_call": "A tool has run",
        "transform_tool_result": "A tool's result is about to go to the model",
        "transform_terminal_output": "A command has printed its output, not yet redacted by Hermes",
        "on_skill_lifecycle": "A skill is used or changed",
        "post_curator_run": "The skill curator has run",
    },
    "Model calls": {
        "pre_api_request": "A model call begins; carries the transcript",
        "post_api_request": "A model call succeeds, with its token counts",
        "api_request_error": "A model call fails",
        "transform_api_error_classification": "Hermes is about to decide whether to retry a model call",
        "pre_auxiliary_call": "A side call begins, as for a title; carries the transcript",
        "post_auxiliary_call": "A side call ends",
        "on_stream_start": "A streamed response begins",
        "on_stream_delta": "A fragment of a streamed response arrives",
        "on_stream_end": "A streamed response ends",
        "on_interim_message": "The agent says something between tool calls",
        "pre_transcription": "Audio is about to be transcribed",
    },
    "Kanban": {
        "kanban_task_claimed": "A task is claimed",
        "kanban_task_completed": "A task is completed",
        "kanban_task_blocked": "A task is blocked",
        "on_kanban_task_updated": "A task's fields change",
        "on_kanban_worker_spawned": "A task's worker starts",
        "on_kanban_worker_exited": "A task's worker exits",
        "on_kanban_worker_stale_claim": "A task's worker has stopped reporting",
        "on_kanban_dispatch_tick": "The dispatcher has looked for tasks, even in vain",
    },
    "Only under `hermes gateway`": {
        "gateway:startup": "The gateway has started",
        "session:start": "A chat's session starts",
        "session:end": "/new or /reset ends a chat's session",
        "session:reset": "/new or /reset has made a new session",
        "session:compress": "A chat's transcript has been compressed",
        "agent:start": "The agent starts on a message",
        "agent:step": "The agent finishes a round of tool calls",
        "agent:end": "The agent has answered a message",
        "command:*": "A slash command is given, as in `command:model`",
        "reaction:added": "Someone adds a reaction",
        "reaction:removed": "Someone removes a reaction",
        "pre_gateway_dispatch": "A message arrives, before its sender is checked",
        "post_gateway_admission": "A message is admitted",
        "gateway_platform_event": "A message is edited, deleted or reacted to",
        "on_room_member_activity": "A member of a room does something, down to each fragment of text",
    },
    "webhookd's own (a plain * leaves them out)": {
        "webhookd:endpoint_down": "An endpoint is down, keeps failing, or is held by a fault",
        "webhookd:endpoint_up": "It takes deliveries again",
        "webhookd:endpoint_failing": "A tenant's endpoint keeps failing, and will be disabled",
        "webhookd:endpoint_disabled": "A tenant's endpoint is disabled, as it is gone or has only failed",
        "webhookd:delivery_failed": "A delivery fails for good, or expires",
        "webhookd:outbox_full": "The outbox reaches `max_size`",
        "webhookd:unhealthy": "webhookd itself has a fault, as in its config, spool or storage",
        "webhookd:healthy": "That fault is over",
    },
}


def is_known(name: str) -> bool:
    return name in KNOWN_EVENTS or name.startswith("command:")


def is_wildcard(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def is_gateway_only(name: str) -> bool:
    """Whether only `hermes gateway` fires this event, or those of this wildcard."""
    return name.startswith(_GATEWAY_PREFIXES) or name in _GATEWAY_PLUGIN_EVENTS


def since(name: str) -> str | None:
    """The oldest Hermes known to fire this event, in words that follow "Hermes". None if none does."""
    if name in HOOKS_IN_0_21:
        return "0.21.3"
    if name in LATER_HOOKS - _DERIVED_BY_THE_PLUGIN:
        return "newer than 0.21.3"
    if name.startswith("reaction:") and name in GATEWAY_EVENTS:
        return "newer than 0.19.0"
    return "0.19.0" if is_known(name) and name not in OWN_EVENTS else None


def misspelling_of(name: str) -> str | None:
    """The known event that this unknown name is probably a slip for."""
    if is_known(name) or is_wildcard(name):
        return None
    from difflib import get_close_matches

    name = name[:80].lower()
    if f"on_{name}" in KNOWN_EVENTS:  # by spelling alone, `session_end` is closer to a gateway's event
        return f"on_{name}"
    matches = get_close_matches(name, KNOWN_EVENTS, n=1, cutoff=0.82)
    return matches[0] if matches else None
