"""The prompt at which one of Hermes's threads waits, and how to answer it. All of this is private to Hermes.

Hermes's hooks do not say which of its prompts they are about, and two prompts can read the same. So a prompt
is found on the stack of the thread that told of it, and an answer goes to that very object or nowhere.
A name that is missing raises before anything is changed.
"""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

_GUARDS = ("check_all_command_guards", "check_execute_code_guard")


class Wait(NamedTuple):
    text: str  # the command or the question, as Hermes shows it
    choices: list[str]
    is_open: Callable[[], bool]
    answer: Callable[[str], object]
    took: Callable[[], bool]  # once the prompt has ended: whether it was that answer that Hermes used


class NotYet(Exception):
    """The prompt is behind another."""


class Never(Exception):
    """No button could answer the prompt. Its text says why."""


class _Ours(str):
    """An answer that can be told from the same word typed at the terminal."""


def command_in_question() -> object:
    """What this thread is asking to run, before any masking. None if the approval is for something else."""
    guards = (frame for frame in _stack(sys._getframe()) if frame.f_code.co_name in _GUARDS)
    return next((frame.f_locals.get("command") for frame in guards), None)


def find(thread: int, kind: str) -> Wait | None:
    for frame in _stack(sys._current_frames().get(thread)):
        if read := _READERS.get((kind, frame.f_code.co_name)):
            return read(frame)
    return None


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _terminal_approval(frame: FrameType) -> Wait:
    names = frame.f_locals
    cli, queue = names["self"], names.get("response_queue")
    state = cli._approval_state
    if not state or state["response_queue"] is not queue:
        raise NotYet
    return Wait(
        state["command"],
        list(state["choices"]),
        is_open=lambda: cli._approval_state is state and queue.empty(),
        answer=lambda choice: queue.put(_Ours(choice)),
        took=lambda: _Ours not in map(type, queue.queue),
    )


def _terminal_question(frame: FrameType) -> Wait:
    names = frame.f_locals
    cli, queue = names["self"], names.get("response_queue")
    state, paint = cli._clarify_state, cli._paint_now
    if not state or state["response_queue"] is not queue:
        raise NotYet
    # After 0.19.0 a call has a list of questions, whose answers are kept in the state.
    asked = state.get("questions", [state])
    if len(asked) != 1 or asked[0].get("multi_select"):
        raise Never("it takes several answers")
    answers, key = (state["answers"], asked[0]["qid"]) if "questions" in state else ({}, None)

    def answer(choice: str) -> None:
        if answers.setdefault(key, ours := _Ours(choice)) is ours:
            # Whoever answers takes the panel down, and first, or it might be the next question's by then.
            cli._clarify_state, cli._clarify_freetext = None, False
            queue.put(ours)
            paint()

    return Wait(
        asked[0]["question"],
        _bare(asked[0]["choices"]),
        is_open=lambda: cli._clarify_state is state and queue.empty(),
        answer=answer,
        took=lambda: type(answers.get(key)) is _Ours and _Ours not in map(type, queue.queue),
    )


def _gateway_approval(frame: FrameType) -> Wait:
    names = frame.f_locals
    approval: Any = sys.modules["tools.approval"]
    entry, session = names["entry"], names["session_key"]
    queues, lock, resolve = approval._gateway_queues, approval._lock, approval.resolve_gateway_approval
    id = entry.data.get("request_id")

    def is_open() -> bool:
        # Without ids, Hermes resolves the oldest of a session's approvals, so this must be the only one.
        waiting = list(queues.get(session, ()))
        return entry.result is None and (entry in waiting if id else waiting == [entry])

    def answer(choice: str) -> None:
        if id:
            resolve(session, _Ours(choice), request_id=id)
            return
        # This is what `resolve` does, but with the check inside the lock, where no other can take its place.
        with lock:
            if is_open():
                del queues[session]
                entry.result = _Ours(choice)
                entry.event.set()

    if not is_open():
        raise NotYet
    return Wait(entry.data["command"], ["once", "deny"], is_open, answer, lambda: type(entry.result) is _Ours)


def _gateway_question(frame: FrameType) -> Wait:
    names = frame.f_locals
    clarify: Any = sys.modules["tools.clarify_gateway"]
    if (entry := names.get("entry")) is None:
        raise NotYet
    # After 0.19.0 the gateway goes through a list of questions, and adds a hint to the text of each.
    callers = (each for each in _stack(frame) if each.f_code.co_name == "_clarify_callback_sync")
    asked = next((each.f_locals.get("questions") for each in callers), None) or [{"question": entry.question}]
    if len(asked) != 1 or getattr(entry, "multi_select", False):
        raise Never("it takes several answers")
    lock, resolve, given = clarify._lock, clarify.resolve_gateway_clarify, []

    def answer(choice: str) -> None:
        with lock:  # 0.19.0 would write over an answer that came first.
            if not entry.event.is_set() and resolve(entry.clarify_id, choice):
                given.append(choice)

    return Wait(
        asked[0]["question"],
        _bare(entry.choices),
        is_open=lambda: clarify._entries.get(entry.clarify_id) is entry and not entry.event.is_set(),
        answer=answer,
        took=lambda: given == [entry.response],
    )


def _bare(choices: list[str] | None) -> list[str]:
    """Without the mark that a newer Hermes puts on the first, and takes off the answer again."""
    return list(map(getattr(sys.modules.get("tools.clarify_tool"), "strip_recommended", str), choices or ()))


_READERS: dict[tuple[str, str], Callable[[FrameType], Wait]] = {
    ("approval", "_approval_callback"): _terminal_approval,
    ("approval", "_await_gateway_decision"): _gateway_approval,
    ("clarify", "_clarify_callback"): _terminal_question,
    ("clarify", "wait_for_response"): _gateway_question,
}
