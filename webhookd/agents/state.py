"""What is kept of a session between its events. Text from their bodies is redacted."""

from typing import Any, Literal

import msgspec

from webhookd.agents.steps import Tokens

MAX_STEPS = 1000
MAX_TOOL_NAMES = 200
_OTHER_TOOLS = "(other)"

Outcome = Literal["completed", "interrupted", "failed", "abandoned"]
TimedKind = Literal["model", "tool", "wait"]


class Call(msgspec.Struct, frozen=True):
    """What one model call used."""

    model: str | None
    tokens: Tokens = Tokens()
    cost: float | None = None
    incomplete: bool = False  # Its tokens are missing.
    count: int = 1  # With 0, it stands for calls that a turn made unseen.

    @property
    def unpriced(self) -> bool:
        return self.cost is None and bool(self.tokens.input or self.tokens.output)


class Bill(msgspec.Struct):
    """What is held against a budget. A turn's includes its subagents, which its summary does not."""

    cost: float = 0.0
    complete: bool = True
    alerted: bool = False


class Totals(msgspec.Struct):
    """The counts that a turn collects and a session adds up."""

    tokens: Tokens = Tokens()
    cost: float | None = None
    unpriced: bool = False  # Some call had no known price, so the sum would be too low.
    incomplete: bool = False  # Some call's tokens are missing.
    model_calls: int = 0
    tools: dict[str, int] = {}
    tool_failures: int = 0
    subagents: int = 0
    waited: float = 0.0

    def count_tool(self, name: str, calls: int = 1) -> None:
        if name not in self.tools and len(self.tools) >= MAX_TOOL_NAMES:
            name = _OTHER_TOOLS
        self.tools[name] = self.tools.get(name, 0) + calls

    def count_tokens(self, tokens: Tokens, cost: float | None) -> None:
        self.tokens += tokens
        if cost is not None:
            self.cost = (self.cost or 0.0) + cost
        elif tokens.input or tokens.output:
            self.unpriced = True

    def add(self, other: "Totals") -> None:
        self.count_tokens(other.tokens, other.cost)
        self.unpriced |= other.unpriced
        self.incomplete |= other.incomplete
        self.model_calls += other.model_calls
        for name, calls in other.tools.items():
            self.count_tool(name, calls)
        self.tool_failures += other.tool_failures
        self.subagents += other.subagents
        self.waited += other.waited

    def shown(self) -> dict[str, Any]:
        return {
            "waited_s": round(self.waited, 3),
            "tokens": self.tokens.shown(),
            "cost_usd": None if self.unpriced or self.cost is None else round(self.cost, 10),
            "usage_complete": not self.incomplete,
            "model_calls": self.model_calls,
            "tools": self.tools,
            "tool_failures": self.tool_failures,
            "subagents": self.subagents,
        }


class TimedStep(msgspec.Struct, array_like=True, omit_defaults=True):
    """One of a summary's `steps`."""

    kind: TimedKind
    name: str
    started_at: float
    duration_ms: int
    failed: bool = False
    tokens: Tokens | None = None


class Asked(msgspec.Struct):
    """What an open prompt is about."""

    key: bytes
    request_id: str | None
    kind: str
    prompt: str | None
    choices: list[str]
    at: float
    expires_at: float | None
    is_echo: bool


class Turn(msgspec.Struct):
    key: bytes
    id: str
    # These two are the events' own times. Deadlines count from `heard_at`, when the last one arrived.
    started_at: float
    last_at: float
    heard_at: float

    prompt: str | None = None
    answer: str | None = None
    error: str | None = None
    model: str | None = None
    provider: str | None = None
    totals: Totals = msgspec.field(default_factory=Totals)
    # Each step is encoded as it comes, so that loading a long turn only copies bytes.
    steps: bytearray = bytearray()
    step_count: int = 0
    last_step: str | None = None
    seen: bytearray = bytearray()

    began: bool = False  # Its first event has come.
    ended: bool = False  # The agent has said that it is over.
    outcome: Outcome | None = None  # Until it has `ended`, this is how it ends if nothing more comes.
    overtaken: bool = False  # A later turn of the session began, and this one has been silent since.

    # An agent can give up on a turn with no hook. If it is never heard of again, this is why it failed.
    setback: str | None = None
    cut_off: int = 0  # answers in a row that the agent did not take
    fruitless: int = 0  # answers in a row that asked for tools, with no tool run
    # The latest `model_heard`, until the agent has said what became of that call.
    unconfirmed: TimedStep | None = None
    unconfirmed_id: bytes = b""
    other_calls: int = 0  # The model calls that were no answer in the turn: errors and side calls.
    numbered: int = 0  # the highest number that the agent has given an answer
    unbooked: Call | None = None  # the call just counted, until the session has passed it on

    prompts: list[bytes] = []  # those that a person has yet to answer
    asked: list[Asked] = []
    waiting_since: float = 0.0
    waited_until: float = 0.0
    subagents: list[bytes] = []  # those that are running

    stalls: int = 0
    stalled: bool = False
    last_call: int = 0  # a checksum of the tool, its input and its result
    last_input: int = 0  # the same without the result
    same_calls: int = 0
    looped: bool = False

    def add_step(self, step: TimedStep) -> None:
        self.started_at = min(self.started_at, step.started_at)
        self.last_step = step.name
        if self.step_count < MAX_STEPS:
            self.steps += msgspec.msgpack.encode(step)
            self.step_count += 1

    def decoded_steps(self) -> list[TimedStep]:
        array_header = b"\xdc" + self.step_count.to_bytes(2)
        steps = msgspec.msgpack.decode(array_header + self.steps, type=list[TimedStep])
        return sorted(steps, key=lambda step: step.started_at)


class Parent(msgspec.Struct):
    """Who started a subagent. The root is the session at the top, where subagents start their own."""

    session_id: str
    turn_id: str | None
    root_session_id: str
    root_turn_id: str | None
    job: str | None = None


class Period(msgspec.Struct):
    """What the session's next summary covers."""

    key: bytes  # that of its first turn
    started_at: float
    last_at: float
    turns: int = 0
    totals: Totals = msgspec.field(default_factory=Totals)
    model: str | None = None
    outcome: Outcome | None = None
    answer: str | None = None


class Session(msgspec.Struct):
    key: bytes
    id: str
    source: str | None
    heard_at: float
    cwd: str | None = None
    profile: str | None = None
    platform: str | None = None
    job: str | None = None
    woken: bool = False
    hops: int = 0
    parent: Parent | None = None

    # There may be several, since an agent may review a turn in the background while the next one runs.
    turns: list[Turn] = []
    bills: dict[str, Bill] = {}  # by the turn's id, the latest last
    period: Period | None = None
    closing: bool = False  # The agent has closed it, and its summary follows that of its last turn.
    seen: bytearray = bytearray()  # the turns that have been summarised, and calls outside any turn

    @property
    def is_subagent(self) -> bool:
        return self.parent is not None or self.platform == "subagent"
