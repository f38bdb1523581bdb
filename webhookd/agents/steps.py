"""The steps that any agent takes, and the form of the table that finds them in one agent's hooks.

Summaries, alerts, cost, the loop guard and chat sentences read an event only as a `Step`. To follow another
kind of agent, write its table as in `hermes/hooks.py`, and add it to `known.AGENTS`.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

# A turn's summary needs only `turn_began` and `turn_ended`. Each further kind adds to it.
Kind = Literal[
    "session_began",
    "turn_began",
    "model_asked",
    "model_heard",  # It counts as cut off, unless `model_answered` follows with the same `request_id`.
    "model_answered",
    "model_failed",
    "side_call",  # a model call that is no answer in a turn, as for a title
    "tool_started",
    "tool_printed",
    "tool_called",
    "prompt",  # The agent waits for a person.
    "prompt_ended",
    "subagent_started",  # This and the next are steps of the parent's turn.
    "subagent_stopped",
    "answered",
    "turn_ended",
    "session_closed",
    "session_replaced",
    "process_gone",
    "other",
]

_LARGEST_NUMBER = 1e10  # It is above any real count or time, and sums of it fit in 64 bits.


class _Field:
    """It is read from the event when asked for, since some fields take a look through a tool's result."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, step: "Step", owner: type) -> Any:
        read = step._readers.get(self._name)
        return read(step) if read else None


class Step:
    """An event, in words of no particular agent. Any field may be None, or a value of the wrong kind."""

    # Of every step
    session_id = _Field()
    turn_id = _Field()  # Without it, a step belongs to the session's latest turn.
    platform = _Field()  # where the conversation takes place; `subagent` in a subagent's own session
    model = _Field()
    id = _Field()  # With `call_id`, `retries`, `ended_at` and `duration_ms`, it tells a repeated event.
    failed = _Field()
    error = _Field()  # text, or an object with a `message`
    reason = _Field()
    interrupted = _Field()  # A person stopped it.
    blocked = _Field()  # The work cannot go on without a person.
    woken = _Field()  # A webhook started the session.
    job = _Field()  # The scheduled job that the session is a run of, as a person would name it.
    started_at = _Field()  # in seconds since 1970
    ended_at = _Field()
    duration_ms = _Field()

    # Of a turn or a subagent
    prompt = _Field()  # what the agent was asked, or in a `prompt` step what it asks
    answer = _Field()
    outcome = _Field()  # `completed`, `interrupted`, `failed` or `unfinished`; of a prompt, how it ended
    hides_calls = _Field()  # The turn made model calls that no step tells of.
    child_id = _Field()  # the subagent's session

    # Of a model call
    request_id = _Field()  # A prompt has one too.
    number = _Field()  # It counts the turn's answers from 1, so that a gap shows a lost one.
    provider = _Field()
    base_url = _Field()
    answered_as = _Field()  # the model, as the provider names it
    duration_s = _Field()
    input_tokens = _Field()  # with the cached ones
    uncached_tokens = _Field()  # for an agent that counts the input without them
    output_tokens = _Field()  # with the reasoning
    reasoning_tokens = _Field()
    cache_read_tokens = _Field()
    cache_write_tokens = _Field()
    cache_write_1h_tokens = _Field()  # those of the writes that are kept for an hour
    total_tokens = _Field()
    tools_asked = _Field()  # how many tool calls the answer asks for
    http_status = _Field()
    retries = _Field()  # so far
    most_tries = _Field()
    retryable = _Field()
    opens_turn = _Field()  # This side call comes ahead of its turn's `turn_began`.
    outside_turn = _Field()  # This side call races with the end of its turn, so it counts for the session.

    # Of a tool call
    tool = _Field()
    tool_input = _Field()
    call_id = _Field()
    result = _Field()
    status = _Field()  # `ok`, `error` or another word; of a subagent, `completed`, `interrupted` or another
    exit_code = _Field()  # unless it is 0
    says_repeated = _Field()  # The agent has changed the result, to tell the model that it repeats itself.
    waits_for_person = _Field()  # The tool's time is a wait, if no `prompt` step tells of that.

    # Of a prompt
    asks_for = _Field()  # `approval`, `sudo`, `clarify` or another word
    choices = _Field()  # a list of texts
    expires_at = _Field()  # an ISO 8601 time
    automatic = _Field()  # A model decides, so nobody is waited for.

    def __init__(self, agent: "Agent", body: Mapping[str, Any], name: str) -> None:
        hook, self._readers = agent.row(name)
        self.agent, self.kind, self.is_echo = agent, hook.kind, hook.is_echo
        self.body = body
        self.extra: Mapping[str, Any] = body.get("extra", {})

    def tokens(self) -> "Tokens | None":
        """None if the step gives no count."""
        given = (
            *(self.input_tokens, self.uncached_tokens, self.output_tokens),
            *(self.cache_read_tokens, self.cache_write_tokens, self.reasoning_tokens),
        )
        if all(count is None for count in given):
            return None
        whole, uncached, output, read, write, reasoning = (int(number(count)) for count in given)
        return Tokens(max(whole, uncached + read + write), output, read, write, reasoning)


# Where a field is in an event: a dotted path, several of which the first with a value counts, or a function.
Source = str | tuple[str, ...] | Callable[[Step], Any]
_Readers = dict[str, Callable[[Step], Any]]

_WIRE_FORMAT: dict[str, Source] = {
    "session_id": "session_id",
    "tool": "tool_name",
    "tool_input": "tool_input",
}


class Hook:
    """A row of a table: the kind of step that a hook tells of, and the sources of its fields.

    An echo tells again of a step that another hook tells of, so it is not counted beside that one.
    """

    def __init__(self, kind: Kind, /, is_echo: bool = False, **fields: Source) -> None:
        self.kind, self.is_echo, self.fields = kind, is_echo, fields


class Agent:
    """A table. `common` has the fields of all its hooks, to which a row adds its own.

    An agent may give up on a turn and fire no hook. It does so after `most_cut_off` answers in a row that
    were cut off, or after `most_fruitless` that asked only for tools which it does not have.
    """

    def __init__(
        self,
        name: str,
        common: Mapping[str, Source],
        hooks: Mapping[str, Hook],
        *,
        most_cut_off: float = float("inf"),
        most_fruitless: float = float("inf"),
    ) -> None:
        self.name, self.hooks = name, hooks
        self.most_cut_off, self.most_fruitless = most_cut_off, most_fruitless
        shared = _readers({**_WIRE_FORMAT, **common})
        self._rows = {event: (hook, shared | _readers(hook.fields)) for event, hook in hooks.items()}
        self._other = Hook("other"), shared

    def row(self, event: str) -> tuple[Hook, _Readers]:
        return self._rows.get(event, self._other)


def _readers(fields: Mapping[str, Source]) -> _Readers:
    if unknown := [field for field in fields if not isinstance(vars(Step).get(field), _Field)]:
        raise TypeError(f"a step has no field {', '.join(unknown)}; the class Step lists those it has")
    return {field: source if callable(source) else _reader(source) for field, source in fields.items()}


def _reader(source: str | tuple[str, ...]) -> Callable[[Step], Any]:
    paths = [path.split(".") for path in ([source] if isinstance(source, str) else source)]

    def read(step: Step) -> Any:
        value: Any = None
        for path in paths:
            value = step.body
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None and value != "":
                break
        return value

    return read


class Tokens(msgspec.Struct, array_like=True, frozen=True):
    input: int = 0  # This includes the cached ones.
    output: int = 0  # This includes the reasoning.
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
        )

    def shown(self) -> dict[str, int]:
        return msgspec.structs.asdict(self) | {"total": self.input + self.output}


# Making sense of a field's value.


def name(value: Any) -> str:
    """A name or an id as it came, to compare and not to keep."""
    return str(value) if type(value) in (str, int) else ""


def number(value: Any) -> float:
    """A count, a duration or a time. It is 0 if the value makes no sense as one."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return result if 0 <= result < _LARGEST_NUMBER else 0.0


def is_true(value: Any) -> bool:
    return value in (True, "true")


def is_false(value: Any) -> bool:
    return value in (False, "false")
