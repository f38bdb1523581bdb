"""An agent that offers prompts for answering, as the plugin does, and notes what comes back."""

import os
import threading
from contextlib import ExitStack
from types import SimpleNamespace

from webhookd.agents.answering.offers import Desk, Offer


class WaitingAgent(ExitStack):
    def __init__(self, project):
        super().__init__()
        self._project = project

    def ask(self, prompt, choices=None, told=None, tell=True, **about):
        """An approval, or with `choices` a question. `told` is the prompt as its event has it."""
        kind, id, ending = "clarify" if choices else "approval", os.urandom(16).hex(), threading.Event()
        offer = Offer(
            id, os.urandom(32).hex(), kind, prompt, choices or ["once", "deny"], "session-1", **about
        )
        desk, seen = Desk(self._project.state_dir, id), SimpleNamespace(id=id, answers=[], refused=0)
        desk.publish(offer)

        def wait():
            while not (seen.answers or ending.wait(0.02)):
                try:
                    seen.answers += [answer[:3] for answer in [desk.answer(offer)] if answer]
                except ValueError:
                    seen.refused += 1
            desk.close(taken=bool(seen.answers))

        (thread := threading.Thread(target=wait)).start()
        self.callback(thread.join)
        self.callback(ending.set)
        seen.end = lambda: (ending.set(), thread.join())
        extra = {"kind": kind, "request_id": id, "prompt": told or prompt, "choices": choices}
        event = {"hook_event_name": "on_human_input_request", "session_id": "session-1", "extra": extra}
        if tell:
            self._project.capture(event, via="plugin")
        return seen
