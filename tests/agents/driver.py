"""Runs the session rule with no outbox, and writes events for it."""

import json
import math
from dataclasses import replace

import msgspec

from tests.support.samples import SAMPLES
from webhookd.agents.rule import FLUSH_AHEAD, INTERNAL_EVENTS, Context
from webhookd.agents.sessions import SessionRule
from webhookd.config.model import Settings
from webhookd.event import Event, to_event

START = 1_800_000_000.0
OLDER, NEWER = "hermes-events.jsonl", "hermes-0.22-events.jsonl"
USAGE = {"input_tokens": 10, "output_tokens": 5, "prompt_tokens": 10}


def recorded(name):
    return [json.loads(line) for line in (SAMPLES / name).read_bytes().splitlines()]


class Driver:
    """Each state is encoded after every call, as if the process had been restarted in between."""

    def __init__(self, redact=lambda text: text, **settings):
        self.now = START
        self.rule = SessionRule()
        self.states = {}
        self.deadlines = {}
        self.made = []
        self._context = Context(START, Settings("sqlite://", "test", "laptop", **settings), redact)

    def send(self, *events, every=0.0):
        for data in events:
            self._feed(to_event(data, via="api", source="laptop"))
            self.wait(every)
        return self

    def wait(self, seconds):
        until = self.now + seconds
        while self.deadlines and self.deadlines[key := min(self.deadlines, key=self.deadlines.get)] <= until:
            self.now = max(self.now, self.deadlines[key])
            self._keep(key, self.rule.on_time(self._load(key), replace(self._context, now=self.now)))
            assert self.deadlines.get(key, math.inf) > self.now
        self.now = until
        return self

    def flush(self):
        context = replace(self._context, now=self.now, flushing=True)
        for key in [key for key, due in self.deadlines.items() if due <= self.now + FLUSH_AHEAD]:
            self._keep(key, self.rule.on_time(self._load(key), context))
        return self

    def evict(self):
        for key in list(self.states):
            self._keep(key, self.rule.on_time(self._load(key), replace(self._context, now=math.inf)))
        return self

    def extras(self, name="summary:turn"):
        return [event.extra for event in self.made if event.name == name]

    def one(self, name="summary:turn"):
        (extra,) = self.extras(name)
        return extra

    def _feed(self, event):
        if key := self.rule.key(event):
            self._keep(key, self.rule.on_event(self._load(key), event, replace(self._context, now=self.now)))

    def _load(self, key):
        state = self.states.get(key)
        return state and msgspec.msgpack.decode(state, type=self.rule.state_type)

    def _keep(self, key, result):
        if result.state is None:
            del self.states[key], self.deadlines[key]
        else:
            self.states[key], self.deadlines[key] = msgspec.msgpack.encode(result.state), result.deadline
        for event in filter(lambda output: isinstance(output, Event), result.outputs):
            if event.name not in INTERNAL_EVENTS:
                self.made.append(event)
            self._feed(event)


class Script:
    """The events of one turn, in Hermes's shape."""

    def __init__(self, turn="t1", session="s1", platform="cli", model="mock-model"):
        self.session, self.calls = session, 0
        self.common = {"turn_id": turn, "platform": platform, "model": model}

    def event(self, name, **extra):
        return {"hook_event_name": name, "session_id": self.session, "extra": self.common | extra}

    def begin(self, prompt="Fix the tests"):
        return self.event("pre_llm_call", user_message=prompt)

    def model(self, name="post_api_request", usage=USAGE, **extra):
        self.calls += 1
        return self.event(name, api_request_id=f"api:{self.calls}", usage=usage, **extra)

    def error(self, retryable=False, **extra):
        return self.model(
            "api_request_error", None, retryable=retryable, error={"message": "Refused"}, **extra
        )

    def tool(self, name="terminal", given="ls", result="ok", **extra):
        self.calls += 1
        extra = {"tool_call_id": f"call_{self.calls}", "result": result, "status": "ok"} | extra
        return self.event("post_tool_call", **extra) | {"tool_name": name, "tool_input": {"command": given}}

    def prompt(self, stage="request", id="r1"):
        return self.event(f"on_human_input_{stage}", turn_id=None, request_id=id, kind="sudo")

    def subagent(self, stage, child, **extra):
        turn = self.common["turn_id"]
        return self.event(
            f"subagent_{stage}", turn_id=None, parent_turn_id=turn, child_session_id=child, **extra
        )

    def answer(self, answer="Done."):
        return self.event("post_llm_call", assistant_response=answer)

    def end(self, **extra):
        return self.event("on_session_end", **{"completed": True, "interrupted": False} | extra)

    def gone(self):
        return self.event("rules:process_gone")

    def finalize(self):
        return self.event("on_session_finalize", turn_id=None)

    def whole(self, *middle):
        return [self.begin(), self.model(), *middle, self.answer(), self.end()]


def derived_from(file):
    """What a recorded session gives, as incoming events."""
    made = Driver().send(*recorded(file)).flush().made
    return [event.body | {"occurred_at": event.occurred_at} for event in made]
