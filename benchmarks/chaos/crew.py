"""The workers of a chaos run."""

import contextlib
import itertools
import os
import signal
from multiprocessing.process import BaseProcess
from pathlib import Path

from benchmarks.chaos import forks
from benchmarks.chaos.releases import config_of

_STARTED = "worker started"


class Crew:
    def __init__(self, conditions: forks.Conditions, folder: Path) -> None:
        self._conditions, self._folder = conditions, folder
        self._new_logs = (folder / f"worker-{number}.log" for number in itertools.count())
        self._workers: dict[int, tuple[BaseProcess, Path]] = {}
        self._retired: set[int] = set()
        self.release_of: dict[int, int] = {}  # by process id
        self.casualties: list[str] = []  # what each worker that ended by itself last said

    def __contains__(self, pid: int | None) -> bool:
        return pid in self.release_of

    def start(self, release: int = 0) -> int:
        log = next(self._new_logs)
        log.touch()
        process = forks.start(forks.work, self._conditions, config_of(self._folder, release), log)
        self._workers[process.pid], self.release_of[process.pid] = (process, log), release
        return process.pid

    def has_started(self, pid: int) -> bool:
        return pid in self._workers and _STARTED in self._workers[pid][1].read_text(errors="replace")

    def retire(self, pid: int) -> None:
        """Ask it to stop, as a deploy does. None is started in its place."""
        self._retired.add(pid)
        del self.release_of[pid]
        self.signal(pid, signal.SIGTERM)

    def signal(self, pid: int, number: int) -> None:
        if pid in self._workers:
            with contextlib.suppress(ProcessLookupError):  # `replace_ended` reports it.
                os.kill(pid, number)

    def kill(self, pid: int) -> None:
        """SIGKILL it, and start another in its place."""
        forks.end(self._workers.pop(pid)[0])
        if pid not in self._retired:
            self.start(self.release_of.pop(pid))

    def replace_ended(self) -> None:
        """As a service manager would. A worker may end only at its start, when it cannot use the outbox."""
        for pid, (process, log) in list(self._workers.items()):
            if not process.is_alive():
                words = log.read_text(errors="replace")
                was_asked = pid in self._retired and process.exitcode == 0
                if "Traceback" in words or (not was_asked and (_STARTED in words or process.exitcode < 0)):
                    self.casualties.append(f"exit code {process.exitcode}: {words[-2000:]}")
                self.kill(pid)

    def close(self) -> None:
        while self._workers:
            forks.end(self._workers.popitem()[1][0])
