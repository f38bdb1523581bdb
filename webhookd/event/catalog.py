"""The event names that Hermes and webhookd are known to fire. Any other name is allowed too."""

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
    | {"webhookd:unhealthy", "webhookd:healthy", "webhookd:endpoint_disabled"}
)
# What the rules make of Hermes's events. Only a pattern that spells the prefix subscribes to one.
DERIVED_EVENTS = frozenset(
    {"summary:turn", "summary:subagent", "summary:session", "alert:stalled", "alert:looping"}
)
TOOL_CALLS = ("pre_tool_call", "post_tool_call")  # the only events that Hermes's `matcher` applies to
KNOWN_EVENTS = PLUGIN_EVENTS | GATEWAY_EVENTS | OWN_EVENTS | DERIVED_EVENTS

_DERIVED_BY_THE_PLUGIN = frozenset({"on_human_input_request", "on_human_input_resolved"})
_GATEWAY_PREFIXES = ("gateway:", "session:", "agent:", "command:", "reaction:")
_GATEWAY_PLUGIN_EVENTS = frozenset(
    {"pre_gateway_dispatch", "post_gateway_admission", "gateway_platform_event"}
)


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
