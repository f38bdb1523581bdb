"""What is kept of a session between its events. Text from their bodies is redacted."""

from typing import Literal

import msgspec

from webhookd.agents.totals import Tokens, Totals

MAX_STEPS = 1000

Outcome = Literal["completed", "interrupted", "failed", "abandoned"]
StepKind = Literal["model", "tool", "wait"]


class Step(msgspec.Struct, array_like=True, omit_defaults=True):
    kind: StepKind
    name: str
    started_at: float
    duration_ms: int
    failed: bool = False
    tokens: Tokens | None = None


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
    ended: bool = False  # Hermes has said that it is over.
    outcome: Outcome | None = None  # Until it has `ended`, this is how it ends if nothing more comes.
    overtaken: bool = False  # A later turn of the session began, and this one has been silent since.

    # Hermes can give up on a turn with no hook. If the turn is never heard of again, this is why it failed.
    setback: str | None = None
    cut_off: int = 0  # answers in a row that Hermes did not take
    fruitless: int = 0  # answers in a row that asked for tools, with no tool run
    # The plugin's report of the latest model call, until Hermes's own report of that call has come.
    unconfirmed: Step | None = None
    unconfirmed_id: bytes = b""
    other_calls: int = 0  # The model calls that were no answer in the turn: errors and side calls.
    numbered: int = 0  # the highest number that Hermes has given an answer

    prompts: list[bytes] = []  # those that a person has yet to answer
    waiting_since: float = 0.0
    waited_until: float = 0.0
    subagents: list[bytes] = []  # those that are running

    stalls: int = 0
    stalled: bool = False
    last_call: int = 0  # a checksum of the tool, its input and its result
    last_input: int = 0  # the same without the result
    same_calls: int = 0
    looped: bool = False

    def add_step(self, step: Step) -> None:
        self.started_at = min(self.started_at, step.started_at)
        self.last_step = step.name
        if self.step_count < MAX_STEPS:
            self.steps += msgspec.msgpack.encode(step)
            self.step_count += 1

    def decoded_steps(self) -> list[Step]:
        array_header = b"\xdc" + self.step_count.to_bytes(2)
        steps = msgspec.msgpack.decode(array_header + self.steps, type=list[Step])
        return sorted(steps, key=lambda step: step.started_at)


class Parent(msgspec.Struct):
    """Who started a subagent. The root is the session at the top, where subagents start their own."""

    session_id: str
    turn_id: str | None
    root_session_id: str
    root_turn_id: str | None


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
    woken: bool = False
    hops: int = 0
    parent: Parent | None = None

    # There may be several, since Hermes reviews a turn in the background while the next one runs.
    turns: list[Turn] = []
    period: Period | None = None
    closing: bool = False  # Hermes has closed it, and its summary follows that of its last turn.
    seen: bytearray = bytearray()  # the turns that have been summarised, and calls outside any turn

    @property
    def is_subagent(self) -> bool:
        return self.parent is not None or self.platform == "subagent"
