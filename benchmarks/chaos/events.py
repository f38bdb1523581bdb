"""The events of a chaos run, and what each endpoint must get of them. All follows from the seed."""

import random
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from webhookd.event import Event, to_event

BLOCK = 1000  # The same mix comes again after this many events, and no turn is open at that point.
WITHOUT_ID = "chaos_without_id"
SUMMARIES = "summaries"

_TURN = (
    *("pre_llm_call", "post_api_request", "post_tool_call", "post_api_request"),
    *("post_llm_call", "on_session_end"),
)
# The endpoints of the config, each with the events that it takes.
SUBSCRIPTIONS = {
    "session": ("chaos_session", "chaos_several", *dict.fromkeys(_TURN)),
    "none": ("chaos_none", "chaos_several", WITHOUT_ID),
    "endpoint": ("chaos_endpoint",),
    "batched": ("chaos_batched", "chaos_several"),
    SUMMARIES: ("summary:turn",),
}
TENANTS = ("bolt", "Bolt", "bolt-2")  # Each has one endpoint, which takes all of its events.

_SESSIONS = 100  # in a block
_RETURN_AFTER = 8  # Sessions come again after so many blocks. On a busy machine, fewer lanes would lag.
_TURNS = 10  # in a block
_COPIED = 10  # Each tenant emits a copy of so many events, with the same name, session, turn and event id.
_SHARES = {  # With the turns and the copies, these make a block.
    "chaos_batched": 648,
    "chaos_none": 120,
    "chaos_session": 100,
    WITHOUT_ID: 20,
    "chaos_several": 20,
    "chaos_endpoint": 2,
}


@dataclass
class _Place:
    name: str
    session: int
    tenant: str | None = None
    back: int = 0  # how far back the event is that it is a copy of
    turn: list[int] | None = None  # the places of all the events of its turn


class Events:
    """An event is known by its number. A turn and its summary have the number of the turn's last event."""

    def __init__(self, seed: int) -> None:
        self._block = _mix(random.Random(seed))

    def event(self, number: int, release: int = 0) -> Event:
        place = self._block[number % BLOCK]
        extra: dict[str, Any] = {"number": number, "session": self._session(number), "release": release}
        if place.turn:
            extra["turn_id"] = f"turn-{number - number % BLOCK + place.turn[-1]}"
        if place.name == "post_api_request":
            extra["usage"] = {"input_tokens": number, "output_tokens": 1}
        fields = {"hook_event_name": place.name, "session_id": extra["session"], "extra": extra}
        if place.name == "post_llm_call":
            extra["assistant_response"] = "Done."
        if place.name == "post_tool_call":
            fields["tool_name"] = "terminal"
        if place.name != WITHOUT_ID:
            fields["event_id"] = str(number - place.back)
        event = to_event(fields, via="api")
        event.tenant = place.tenant
        return event

    def is_intact(self, number: int, name: str, session: str, extra: dict[str, Any]) -> bool:
        place = self._block[number % BLOCK]
        if name != "summary:turn":
            return (name, session) == (place.name, self._session(number))
        start = number - number % BLOCK
        calls = [start + each for each in place.turn or () if self._block[each].name == "post_api_request"]
        totals = extra["model_calls"], extra["tokens"]["total"], extra["tools"], extra["outcome"]
        return totals == (2, sum(calls) + 2, {"terminal": 1}, "completed")

    def lanes(self, endpoint: str, count: int) -> dict[int, str | None]:
        """Those of the first `count` events that an endpoint must get, each with the line it keeps."""
        if endpoint in TENANTS:
            tenant, names = endpoint, None
        else:
            tenant, names = None, _TURN[-1:] if endpoint == SUMMARIES else SUBSCRIPTIONS[endpoint]
        places = [
            at
            for at, place in enumerate(self._block)
            if place.tenant == tenant and (names is None or place.name in names)
        ]
        numbers = [start + at for start in range(0, count, BLOCK) for at in places if start + at < count]
        if endpoint in ("none", "endpoint", "batched"):
            return dict.fromkeys(numbers, None if endpoint == "none" else endpoint)
        return {number: self._session(number) for number in numbers}

    def _session(self, number: int) -> str:
        return f"s{self._block[number % BLOCK].session}-{number // BLOCK % _RETURN_AFTER}"


def _mix(chance: random.Random) -> list[_Place]:
    originals = [
        _Place(name, chance.randrange(_SESSIONS)) for name, share in _SHARES.items() for _ in range(share)
    ]
    turns: dict[int, list[int]] = defaultdict(list)  # by session
    originals += [_Place("", session, turn=turns[session]) for session in range(_TURNS) for _ in _TURN]
    chance.shuffle(originals)
    copied = chance.sample([at for at, place in enumerate(originals) if place.name != WITHOUT_ID], _COPIED)

    block: list[_Place] = []
    for at, place in enumerate(originals):
        if place.turn is not None:
            place.name = _TURN[len(place.turn)]
            place.turn.append(len(block))
        block.append(place)
        for back, tenant in enumerate(TENANTS if at in copied else (), 1):
            block.append(_Place(place.name, place.session, tenant, back, place.turn))
    assert len(block) == BLOCK
    return block
