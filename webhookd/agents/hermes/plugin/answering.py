"""Offering an open prompt for answering, and giving Hermes the answer. Any fault leaves the prompt alone.

This is the one part of the plugin that changes what Hermes does. It runs only with `answer: true`, and then a
prompt has a thread for as long as it is open.
"""

import contextvars
import logging
import os
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ...answering import offers
from ...answering.offers import APPROVE, DENY, Answer, Offer
from . import waits
from .profile import Profile

NOT_FOUND = "Hermes did not wait where the plugin can answer"

_LOOK_EVERY = 0.02
_GIVE_UP_AFTER = 30.0  # seconds, for a prompt that never appears, or whose end Hermes does not tell of
_CHECK_WORKER_EVERY = 2.0

_log = logging.getLogger("webhookd")


class Answering:
    def __init__(self) -> None:
        self._by_thread: dict[int, _Prompt] = {}  # A thread asks one thing at a time.

    def begin(self, profile: Profile, request: dict[str, Any]) -> None:
        """Call it on the thread that is about to wait, and before the request's event is written."""
        thread = threading.get_ident()
        if earlier := self._by_thread.pop(thread, None):
            earlier.end()
        if profile.answers and request["extra"].get("kind") in ("approval", "clarify"):
            prompt = self._by_thread[thread] = _Prompt(profile, request, thread)
            # The context says which profile this is, should a worker have to be started.
            watch = contextvars.copy_context().run
            threading.Thread(target=watch, args=[prompt.watch], name="webhookd-answer", daemon=True).start()

    def end(self, resolved: dict[str, Any]) -> dict[str, str]:
        """Who answered, by which way and when, if that was through webhookd."""
        for thread, prompt in list(self._by_thread.items()):
            if prompt.id == resolved.get("request_id"):
                self._by_thread.pop(thread, None)
                if answer := prompt.end(resolved.get("outcome")):
                    at = f"{datetime.fromtimestamp(answer.at, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
                    return {"answered_by": answer.by, "answered_via": answer.via, "answered_at": at}
        return {}


class _Prompt:
    def __init__(self, profile: Profile, request: dict[str, Any], thread: int) -> None:
        self._profile, self._request, self._thread = profile, request, thread
        self.id, self._kind = str(request["extra"]["request_id"]), request["extra"]["kind"]
        self._command = waits.command_in_question()
        self._desk = offers.Desk(profile.state_dir, self.id)
        self._changing, self._ended = threading.Lock(), threading.Event()
        self._given: tuple[waits.Wait, Answer] | None = None

    def end(self, outcome: object = None) -> Answer | None:
        with self._changing:
            if self._ended.is_set():
                return None
            self._ended.set()
            taken = None
            try:
                if self._given:
                    wait, answer = self._given
                    expected = answer.choice if self._kind == "approval" else "submitted"
                    taken = answer if outcome == expected and wait.took() else None
            finally:
                self._desk.close(taken=taken is not None)
            return taken

    def watch(self) -> None:
        try:
            if wait := self._find():
                self._serve(wait, self._offer(wait))
            if self._given:
                self._ended.wait(_GIVE_UP_AFTER)
        except Exception as error:
            _log.info("a prompt cannot be answered: %s: %s", type(error).__name__, error)
            lacks = isinstance(error, AttributeError | LookupError | TypeError)
            why = f"{NOT_FOUND} ({type(error).__name__}: {error})" if lacks else str(error)
            with suppress(OSError):
                offers.note_why_not(self._profile.state_dir, self._kind, why)
        finally:
            with suppress(Exception):
                self.end()

    def _find(self) -> waits.Wait | None:
        began, noted = time.monotonic(), False
        while not self._ended.wait(_LOOK_EVERY * (10 if noted else 1)):
            waited = time.monotonic() - began
            try:
                if wait := waits.find(self._thread, self._kind):
                    return wait
                if waited > _GIVE_UP_AFTER:
                    break
                why = NOT_FOUND
            except waits.NotYet:
                why = "another prompt was open at the same time"
            if waited > offers.READY_WITHIN and not noted:
                offers.note_why_not(self._profile.state_dir, self._kind, why)
                noted = True
        return None

    def _offer(self, wait: waits.Wait) -> Offer:
        extra = self._request["extra"]
        prompt, choices = str(extra.get("prompt") or ""), wait.choices
        if self._kind == "approval":
            is_whole = prompt == wait.text == self._command
            choices = [each for each in ((APPROVE, DENY) if is_whole else (DENY,)) if each in wait.choices]
        elif not choices:
            raise waits.Never("it has no choices")
        elif (prompt.strip(), extra.get("choices")) != (wait.text.strip(), choices):
            raise waits.Never("a part of it was masked, or differs from what Hermes shows")
        about = (
            self._request["session_id"],
            extra.get("description"),
            self._request["cwd"],
            extra.get("expires_at"),
        )
        return Offer(
            self.id, os.urandom(32).hex(), self._kind, prompt, choices, *(each or "" for each in about)
        )

    def _serve(self, wait: waits.Wait, offer: Offer) -> None:
        with self._changing:
            if self._ended.is_set():  # Then `wait` may be the thread's next prompt.
                return
            self._desk.publish(offer)
        offers.note_why_not(self._profile.state_dir, self._kind, None)
        check_at = time.monotonic() + _CHECK_WORKER_EVERY
        while not self._ended.wait(_LOOK_EVERY) and wait.is_open():
            try:
                answer = self._desk.answer(offer)
            except ValueError as error:
                _log.info("%s", error)
                continue
            if answer:
                self._profile.subscribed()  # Answering may have been switched off meanwhile.
                with self._changing:
                    if self._profile.answers and not self._ended.is_set() and wait.is_open():
                        self._given = wait, answer
                        wait.answer(answer.choice)
                return
            if time.monotonic() > check_at:  # No event would come to replace a worker that has died.
                check_at = time.monotonic() + _CHECK_WORKER_EVERY
                with suppress(Exception):
                    self._profile.start_worker()
