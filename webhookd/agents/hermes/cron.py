"""`alert:job_failed` and `alert:job_missed`, made from the files in a Hermes home's `cron` folder.

Every worker looks every few seconds. An alert is stored together with a memo of what it is about, so it
comes once however many workers look, and however often.
"""

import logging
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from webhookd import jsontext
from webhookd.agents import openturns
from webhookd.agents.hermes import bundle
from webhookd.agents.hermes.plugin import jobs
from webhookd.agents.hermes.plugin.jobs import Job
from webhookd.clock import iso
from webhookd.config import Config
from webhookd.config.locate import HERMES_NAME, profile_of
from webhookd.errors import RedactionError
from webhookd.event import JOB_ALERTS, JOB_FAILED, JOB_MISSED, Event, to_event
from webhookd.filters import subscribes
from webhookd.outbox import Connection, memos
from webhookd.redaction import MASK

if TYPE_CHECKING:
    from webhookd.instance import Instance

log = logging.getLogger("webhookd")

_TICK = 60.0  # Hermes's scheduler looks for due jobs this often.
_LATE = 7 * _TICK  # longer than a gateway takes to drain and start again
# A miss must also stand for this long before our eyes, so a scheduler that has just woken can catch up.
_CONFIRMED = 3 * _TICK
_OLDEST_FAILURE = memos.LIFETIME - 86400  # A run is forgotten before the memo that it was told.
_FOR_GOOD = 10 * 365 * 86400.0  # A scheduler may stay stopped for any time.
_LONGEST_ERROR = 4000  # characters

_RUNS = """
    SELECT id, job_id, status, source, claimed_at, finished_at, substr(error, 1, 65536) FROM executions
    WHERE status IN ('claimed', 'running')
        OR status IN ('failed', 'unknown') AND julianday(finished_at) > julianday(?, 'unixepoch')
    ORDER BY julianday(finished_at)
"""
# Hermes books these as failed, though they only lost the race to another process that runs the job.
_NOT_FAILURES = ("Dispatch claim rejected", "Fire claim lost", "Fire claim was not acquired")


@dataclass(frozen=True)
class _Failure:
    run: str
    job_id: str
    at: float
    error: str
    was_scheduled: bool = True


@dataclass
class Cron:
    """What the files say at one moment."""

    jobs: dict[str, Job] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)  # ids of jobs
    failures: list[_Failure] = field(default_factory=list)
    heartbeat: float = 0.0  # the scheduler's latest
    ticked: float = 0.0  # `hermes cron tick`, which a system's cron may run, leaves no heartbeat.
    unreadable: dict[Path, str] = field(default_factory=dict)  # with why

    @property
    def scheduled(self) -> list[Job]:
        return [job for job in self.jobs.values() if jobs.is_scheduled(job)]


def is_wanted(config: Config) -> bool:
    """Whether this is a Hermes home with a list of jobs, and an endpoint takes their alerts."""
    takers = (each for each in config.endpoints.values() if each.enabled)
    return (
        config.path.name == HERMES_NAME
        and any(subscribes(each, name) for each in takers for name in JOB_ALERTS)
        and (config.path.parent / jobs.FILE).exists()
    )


def read(home: Path, failed_since: float) -> Cron:
    cron, listed = Cron(), home / jobs.FILE
    ledger = listed.with_name("executions.db")
    # Hermes closes a run after it has updated the job, so in this order no job is older than its runs.
    try:
        if has_ledger := ledger.exists():
            _read_runs(cron, ledger, failed_since)
    except (OSError, sqlite3.Error) as error:
        has_ledger, cron.unreadable[ledger] = True, str(error)
    try:
        cron.jobs = jobs.read(home)
    except (OSError, ValueError) as error:
        cron.unreadable[listed] = getattr(error, "strerror", None) or str(error)
    if not has_ledger and any(job.get("last_run_at") for job in cron.jobs.values()):
        cron.unreadable[ledger] = "it is missing, though jobs have run"
    cron.failures += _undelivered(cron, failed_since)
    cron.heartbeat = _modified(listed.with_name("ticker_heartbeat"))
    cron.ticked = max(cron.heartbeat, _modified(listed.with_name(".tick.lock")))
    return cron


def cannot_read(path: Path, why: str) -> str:
    return f"cron alerts may be missing, since {path} cannot be read: {why}"


def _read_runs(cron: Cron, ledger: Path, since: float) -> None:
    with closing(sqlite3.connect(f"{ledger.absolute().as_uri()}?mode=ro", timeout=1, uri=True)) as database:
        database.text_factory = lambda raw: raw.decode(errors="replace")
        rows = database.execute(_RUNS, (since,)).fetchall()
    for run, job_id, status, source, claimed_at, finished_at, error in rows:
        if status in ("claimed", "running"):
            cron.running.add(str(job_id))
        elif status == "unknown" and _time(claimed_at) <= since:
            continue  # Its process died long ago, and Hermes has only now noticed.
        elif not str(error).startswith(_NOT_FAILURES):
            at, why = _time(finished_at), str(error or "")
            cron.failures.append(_Failure(str(run), str(job_id), at, why, source == "builtin"))


def _undelivered(cron: Cron, since: float) -> Iterator[_Failure]:
    """Hermes counts these runs as completed, but nobody has their result."""
    for id, job in cron.jobs.items():
        error, at = job.get("last_delivery_error"), _time(job.get("last_run_at"))
        if error and at > since and job.get("last_status") in ("ok", "delivery_failed"):
            why = f"It ran, but Hermes could not deliver the result: {error}"
            yield _Failure(f"{at:.6f}", id, at, why, was_scheduled=False)


def _time(written: Any) -> float:
    """0 if it is no time. One with no zone is this machine's, as it is for Hermes."""
    with suppress(TypeError, ValueError, OverflowError, OSError):
        return datetime.fromisoformat(written).timestamp()
    return 0.0


def _modified(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0.0


def _misses(cron: Cron, since: float, now: float) -> dict[str, dict[str, Any]]:
    """The `extra` of each alert that the files call for, by what it is about."""
    due = [(at, job) for job in cron.scheduled if (at := _time(job.get("next_run_at")))]
    due.sort(key=lambda pair: pair[0])
    late = [
        (at, job)
        for at, job in due
        if since < at < now - _LATE and str(job["id"]) not in cron.running and not cron.unreadable
    ]

    def extra(reason: str, at: float, job: Job) -> dict[str, Any]:
        return {"reason": reason, "job": jobs.name_of(job), "job_id": str(job["id"]), "due_at": iso(at)}

    if now - cron.ticked < _LATE:
        return {f"late {job['id']} {at}": extra("late", at, job) for at, job in late}
    # A scheduler that had stopped before we came, or never ran, is news only once a job suffers from it.
    has_stopped = cron.heartbeat > max(since, cron.ticked - _LATE)
    if not (due and has_stopped) and not late:
        return {}
    stopped = {"jobs": len(cron.scheduled), "last_tick_at": iso(cron.ticked) if cron.ticked else None}
    return {f"stopped {cron.ticked}": extra("scheduler_stopped", *(late or due)[0]) | stopped}


def _is_retried(failure: _Failure, cron: Cron) -> bool:
    """A newer Hermes runs a job again in minutes if the network was away, as just after a laptop wakes."""
    job = cron.jobs.get(failure.job_id, {})
    return bool(job.get("unreachable_retry")) and failure.at >= _time(job.get("last_run_at"))


class JobWatch:
    """One worker's watch over the jobs of the Hermes whose config it has."""

    def __init__(self, instance: "Instance") -> None:
        self._instance = instance
        self._home = instance.config.path.parent
        self.has_work = True  # False once a look has found no job that is scheduled or running.
        self._since: float | None = None
        self._looked_at = math.inf
        self._suspected: dict[str, float] = {}  # for how long each miss has been seen
        self._names: dict[str, str] = {}  # Hermes 0.19.0 deletes a job with its last run.
        self._warned: set[Path] = set()

    def look(self) -> None:
        self.has_work = True
        if not is_wanted(self._instance.config):
            return
        now, since = self._instance.clock.now(), self._watched_since()
        cron = read(self._home, max(since, now - _OLDEST_FAILURE))
        for path in cron.unreadable.keys() - self._warned:
            log.warning("%s", cannot_read(path, cron.unreadable[path]))
        self._warned = set(cron.unreadable)
        self._names |= {id: jobs.name_of(job) for id, job in cron.jobs.items()}

        self._tell_failures(cron)
        self._tell_misses(_misses(cron, since, now), now)
        self.has_work = bool(cron.scheduled or cron.running or cron.unreadable)

    def _tell_failures(self, cron: Cron) -> None:
        every = {f"failed {each.job_id} {each.run}": each for each in cron.failures}
        if not (new := {about: every[about] for about in self._untold(list(every))}):
            return

        def is_over(session: str, began: float) -> bool:
            return any(each.job_id == jobs.id_in(session) and began <= each.at for each in new.values())

        # No hook says that Hermes gave up on the run's turn, which would raise `alert:stalled` as well.
        openturns.report_over(self._instance.config.state_dir, is_over)
        news = {
            about: None if _is_retried(each, cron) else self._failed(about, each)
            for about, each in new.items()
        }
        self._tell(news, memos.LIFETIME)

    def _tell_misses(self, misses: dict[str, dict[str, Any]], now: float) -> None:
        # A longer gap between looks is time in which the machine slept, and the scheduler with it.
        watched, self._looked_at = min(max(now - self._looked_at, 0), _TICK), now
        self._suspected = {about: self._suspected.get(about, -watched) + watched for about in misses}
        sure = self._untold([about for about, seen in self._suspected.items() if seen >= _CONFIRMED])
        self._tell({about: self._event(JOB_MISSED, about, misses[about]) for about in sure}, _FOR_GOOD)

    def _watched_since(self) -> float:
        """What went wrong before is no news. The first worker to look settles this time for all."""
        if self._since is None:
            key, database = self._key("since"), self._instance.database
            # The alerts have been asked for at least since the config, the plugin and this code were saved.
            saved = self._instance.config.path, self._home / bundle.INSTALLED, Path(__file__)
            asked = max(map(_modified, saved))

            def settle(connection: Connection) -> float:
                now = database.moment(connection).now
                memos.claim(connection, {key: repr(asked)}, now, _FOR_GOOD)
                return float(memos.recall(connection, [key], now)[key])

            self._since = database.write(settle)
        return self._since

    def _key(self, about: str) -> str:
        """Several machines and profiles may share an outbox."""
        return memos.key("cron", ascii((self._instance.config.settings.source, str(self._home), about)))

    def _untold(self, abouts: list[str]) -> list[str]:
        if not abouts:
            return []
        keys, database = {self._key(about): about for about in abouts}, self._instance.database
        told = database.read(lambda c: memos.recall(c, list(keys), database.moment(c).now))
        return [about for key, about in keys.items() if key not in told]

    def _tell(self, news: dict[str, Event | None], remembered_for: float) -> None:
        """None stands for what needs no alert, now or later."""
        intake, database = self._instance.intake, self._instance.database

        def write(connection: Connection) -> None:
            moment = database.moment(connection)
            ours = memos.claim(
                connection, dict.fromkeys(map(self._key, news), ""), moment.now, remembered_for
            )
            events = [event for about, event in news.items() if event and self._key(about) in ours]
            intake.accept(connection, [event for event in events if intake.subscribers(event.name)], moment)

        if news and not intake.cipher.problem:
            database.write(write)
            self._instance.wake_workers()

    def _failed(self, about: str, failure: _Failure) -> Event:
        name = self._names.get(failure.job_id, failure.job_id)
        extra = {"job": name, "job_id": failure.job_id, "error": self._shortened(failure.error) or None}
        event = self._event(JOB_FAILED, about, extra)
        event.occurred_at = failure.at or None
        # A webhook may have started this run, and its failure must not wake Hermes to fail again.
        event.woken = not failure.was_scheduled
        return event

    def _shortened(self, error: str) -> str:
        """Its start and its end, where a traceback has the cause. Half a secret would escape redaction."""
        if len(error) <= _LONGEST_ERROR:
            return error
        try:
            error = jsontext.loads(self._instance.intake.redactor.payload({"text": error}))["text"]
        except RedactionError:
            return MASK
        half = _LONGEST_ERROR // 2
        return error if len(error) <= _LONGEST_ERROR else f"{error[:half]}…{error[1 - half :]}"

    def _event(self, name: str, about: str, extra: dict[str, Any]) -> Event:
        data = {
            "hook_event_name": name,
            "session_id": f"cron_{self._key(about)[:12]}",
            "profile": profile_of(self._instance.config.path),
            "extra": extra,
        }
        return to_event(jsontext.from_python(data), via="webhookd")
