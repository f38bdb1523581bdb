"""How an agent offers a prompt for answering, and how a person's choice gets back to it.

Both go through files in the state folder, so a worker may restart meanwhile and the outbox holds no token:

    ID          locked by the agent's process for as long as the prompt lasts
    ID.offer    what is asked, what may be chosen, and a random secret of this prompt's own
    ID.answer   a choice, signed with that secret. Only one can exist, so the first wins
    ID.taken    the same file, renamed by the agent once it has gone on with that choice

This file also runs inside the agent, as a copy, so it imports only the standard library.
"""

import hmac
import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ... import presence

APPROVE, DENY = "once", "deny"
READY_WITHIN = 3.0  # seconds; an agent tells of a prompt just before it shows it

_FOLDER = "answering"
_WHY_NOT = "why-not.json"
_ID = re.compile(r"[0-9a-f]{32}")
_TAKEN_WITHIN = 5.0
_LOOK_EVERY = 0.02
_LARGEST_ANSWER = 64 * 1024
_LEFTOVERS_STAY = 60.0

Verdict = Literal["taken", "too late", "unconfirmed"]


class Offer(NamedTuple):
    id: str  # the prompt's `request_id`
    secret: str
    kind: str  # approval or clarify
    prompt: str
    choices: list[str]  # An approval lacks APPROVE unless `prompt` is exactly what would run.
    session_id: str = ""
    reason: str = ""
    folder: str = ""
    expires_at: str = ""

    def sign(self, *facts: object) -> str:
        return hmac.new(self.secret.encode(), json.dumps(facts).encode(), "sha256").hexdigest()[:32]

    def __repr__(self) -> str:
        return f"Offer({self.id})"


class Answer(NamedTuple):
    choice: str
    by: str
    via: str
    at: float


# The agent's side


class Desk:
    """The files of one prompt, from just before it is shown until it ends."""

    def __init__(self, state_dir: str, id: str) -> None:
        if not _ID.fullmatch(id):
            raise ValueError("the prompt's id cannot name a file")
        self._path = Path(state_dir, _FOLDER, id)
        self._answer = self._path.with_suffix(".answer")
        self._lock = presence.hold_for_life(self._path)

    def publish(self, offer: Offer) -> None:
        draft = self._path.with_suffix(".draft")
        _create(draft, json.dumps(offer._asdict()).encode())
        draft.replace(self._path.with_suffix(".offer"))

    def answer(self, offer: Offer) -> Answer | None:
        """Raises ValueError for one that is not meant for this offer, and throws it away."""
        try:
            with self._answer.open("rb") as file:
                written = file.read(_LARGEST_ANSWER)
        except FileNotFoundError:
            return None
        if not written and time.time() - self._answer.stat().st_mtime < 1:
            return None  # It is being written.
        with suppress(ValueError, TypeError, RecursionError):
            *facts, signature = json.loads(written)
            if hmac.compare_digest(signature, offer.sign("answer", *facts)) and facts[0] in offer.choices:
                return Answer(*facts)
        self._answer.unlink()
        raise ValueError("an answer was not signed for this prompt, and changes nothing")

    def close(self, *, taken: bool) -> None:
        try:
            self._path.with_suffix(".offer").unlink(missing_ok=True)
            if taken:
                self._answer.replace(self._path.with_suffix(".taken"))
        finally:
            presence.close_lock(self._lock)
            self._path.unlink(missing_ok=True)


def note_why_not(state_dir: str, kind: str, reason: str | None) -> None:
    """Keep, for `doctor`, why the latest prompt of this kind had no buttons. None means that it had some."""
    known = why_not(Path(state_dir))
    if known.get(kind) != reason:
        kept = {each: why for each, why in (known | {kind: reason}).items() if why}
        Path(state_dir, _FOLDER, _WHY_NOT).write_text(json.dumps(kept), "utf-8")


# webhookd's side


def why_not(state_dir: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((state_dir / _FOLDER / _WHY_NOT).read_bytes()))
    return {}


def find(state_dir: Path, id: object) -> Offer | None:
    """The offer for this prompt, if its agent is alive and still waits."""
    if isinstance(id, str) and _ID.fullmatch(id) and presence.is_locked(path := state_dir / _FOLDER / id):
        with suppress(OSError, ValueError, TypeError):
            return Offer(**json.loads(path.with_suffix(".offer").read_bytes()))
    return None


def wait_for(state_dir: Path, id: object) -> Offer | None:
    """As `find`, but a prompt that has only just been told of gets a moment to appear."""
    if isinstance(id, str) and _ID.fullmatch(id):
        path = state_dir / _FOLDER / id
        with suppress(OSError):
            while not path.with_suffix(".offer").exists() and 0 <= _age(path) < READY_WITHIN:
                time.sleep(_LOOK_EVERY)
    return find(state_dir, id)


def all_open(state_dir: Path) -> list[Offer]:
    found = (find(state_dir, path.stem) for path in _files(state_dir) if path.suffix == ".offer")
    return [offer for offer in found if offer]


def give(state_dir: Path, offer: Offer, answer: Answer) -> Verdict:
    """Hand the agent an answer, and wait to hear whether it went on with it. Raises OSError."""
    path = state_dir / _FOLDER / offer.id
    written = json.dumps([*answer, offer.sign("answer", *answer)]).encode()
    try:
        _create(path.with_suffix(".answer"), written)
    except FileExistsError:
        return "too late"
    deadline = time.monotonic() + _TAKEN_WITHIN
    while presence.is_locked(path):
        if time.monotonic() > deadline:
            return "unconfirmed"
        time.sleep(_LOOK_EVERY)
    path.with_suffix(".answer").unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        if path.with_suffix(".taken").read_bytes() == written:
            path.with_suffix(".taken").unlink()
            return "taken"
    return "too late"


def sweep(state_dir: Path) -> None:
    """Remove what an agent or a worker left behind when it died."""
    for path in _files(state_dir):
        with suppress(OSError):
            if _age(path) > _LEFTOVERS_STAY and not presence.is_locked(path.with_suffix("")):
                path.unlink()


def _files(state_dir: Path) -> list[Path]:
    try:
        return sorted(path for path in (state_dir / _FOLDER).iterdir() if _ID.fullmatch(path.stem))
    except OSError:
        return []


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _create(path: Path, content: bytes) -> None:
    with open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
