"""Hermes's list of cron jobs, which the plugin and the worker both read. Hermes has no hook for cron."""

import json
import os
import re
from contextlib import suppress
from typing import Any

from ..subscriptions import version_of

FILE = os.path.join("cron", "jobs.json")
ALERTS = ("alert:job_failed", "alert:job_missed")

_RUN = re.compile(r"cron_(.+)_[0-9]{8}_[0-9]{6}")  # a session's id, with the job's id and the time
_MOST_BYTES = 16 * 1024 * 1024  # A job takes about a kilobyte, and its prompt.
_MADE_UP_NAME = 50  # Hermes names a job that has no name by this many characters of its prompt.

Job = dict[str, Any]


def read(home: str | os.PathLike[str]) -> dict[str, Job]:
    """The jobs by id, in each shape that some Hermes takes. Raises OSError or ValueError."""
    try:
        with open(os.path.join(home, FILE), "rb") as file:
            raw = file.read(_MOST_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    if len(raw) > _MOST_BYTES:
        raise ValueError("it is larger than 16 MiB")
    if not json.detect_encoding(raw).startswith("utf-8"):
        raise ValueError("Hermes reads only UTF-8, and runs no job until it is saved so")
    try:
        document = json.loads(raw, strict=False)
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    jobs = document.get("jobs", []) if isinstance(document, dict) else document
    if isinstance(jobs, dict):
        jobs = [{"id": id} | job for id, job in jobs.items() if isinstance(job, dict)]
    if not isinstance(jobs, list):
        raise ValueError("it holds no list of jobs")
    found = {str(job["id"]): job for job in jobs if isinstance(job, dict) and job.get("id")}
    if jobs and not found:
        raise ValueError("none of its jobs has an id")
    return found


def is_scheduled(job: Job) -> bool:
    """Whether Hermes means to run it again."""
    is_paused = job.get("state") == "paused" or job.get("paused_at")
    return bool(job.get("enabled", True)) and not is_paused and job.get("state") != "completed"


def name_of(job: Job) -> str:
    name, prompt = job.get("name"), job.get("prompt")
    if not isinstance(name, str) or not name.strip():
        return str(job["id"])
    if isinstance(prompt, str) and len(prompt) > _MADE_UP_NAME and name == prompt[:_MADE_UP_NAME].strip():
        # The last word may be the start of a secret, which redaction would not know.
        return " ".join([*prompt[: _MADE_UP_NAME + 1].split()[:-1], "…"])
    return name


def id_in(session: str) -> str | None:
    """The job that this session is a run of."""
    run = _RUN.fullmatch(session)
    return run[1] if run else None


def named(home: str, session: str) -> dict[str, str]:
    """What the plugin adds to the event that begins a turn."""
    with suppress(OSError, ValueError, KeyError):
        if id := id_in(session):
            return {"job": name_of(read(home)[id])}
    return {}


def may_need_watching(home: str | os.PathLike[str], last_watched: str) -> bool:
    """Whether a job is scheduled, or may have had its last run since the file `last_watched` was written."""
    return version_of(os.path.join(home, FILE))[:1] > version_of(last_watched)[:1] or any_scheduled(home)


def any_scheduled(home: str | os.PathLike[str]) -> bool:
    with suppress(OSError, ValueError):
        return any(map(is_scheduled, read(home).values()))
    return False
