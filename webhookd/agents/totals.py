"""The counts that a turn collects and a session adds up."""

from typing import Any

import msgspec

from webhookd.agents.values import number

MAX_TOOL_NAMES = 200
_OTHER_TOOLS = "(other)"


class Tokens(msgspec.Struct, array_like=True, frozen=True):
    input: int = 0  # This includes the cached ones.
    output: int = 0  # This includes the reasoning.
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0

    @classmethod
    def of(cls, usage: Any) -> "Tokens | None":
        """Read Hermes's `usage`, whose `input_tokens` leaves out the cached ones."""
        if not isinstance(usage, dict):
            return None
        read, write = (
            int(number(usage.get("cache_read_tokens"))),
            int(number(usage.get("cache_write_tokens"))),
        )
        whole = max(number(usage.get("prompt_tokens")), number(usage.get("input_tokens")) + read + write)
        output, reasoning = number(usage.get("output_tokens")), number(usage.get("reasoning_tokens"))
        return cls(int(whole), int(output), read, write, int(reasoning))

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


class Totals(msgspec.Struct):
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
