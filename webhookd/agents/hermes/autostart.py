"""The worker that `launch` starts: one for each instance, and only for as long as there is work."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from webhookd import presence, spool
from webhookd.agents import openturns
from webhookd.agents.answering import offers
from webhookd.agents.hermes import control, cron, launch
from webhookd.config import Config
from webhookd.config.locate import ensure_state_dir, state_dir_for
from webhookd.config.model import Problem
from webhookd.errors import OutboxError, WebhookdError
from webhookd.instance import Instance
from webhookd.operations.status import has_backlog
from webhookd.outbox import endpoints
from webhookd.worker import Worker

log = logging.getLogger("webhookd")

Check = Callable[[Config], Iterable[Problem]]

LINGER = 30.0  # most pauses between an agent's events are shorter, and a start costs a second
_RETRY_EVERY = 1.0
_LOCK_TRIES = 20  # whoever looks to see if a worker is alive holds the lock for an instant

OWN_GROUPS = Path("/proc/self/cgroup")

_IN_OWN_SCOPE = ["systemd-run", "--user", "--scope", "--quiet", "--collect"]
_PROBE_TIMEOUT = 3.0


def run(config_path: Path, checks: Sequence[Check] = ()) -> None:
    """`checks` look for faults that the worker should announce, as `Instance.checks` do."""
    state_dir = state_dir_for(config_path)
    ensure_state_dir(state_dir)
    leave_service(state_dir)
    process = _Autostarted(config_path, state_dir, checks)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, process.interrupt)
    while True:
        with _sole_worker(state_dir) as alone:
            if not alone:
                return
            process.work()
        if process.rename.hand_over():
            return
        # An event that came while this process still held the lock has started no worker, so look again.
        if process.must_end() or not _lately_written(state_dir / "spool"):
            return


class _Autostarted:
    """This process. It may run several workers in turn, until it is told to end."""

    def __init__(self, config_path: Path, state_dir: Path, checks: Sequence[Check]) -> None:
        self._config_path = config_path
        self._checks = checks
        self._state_dir = state_dir
        self._ending = False
        self.rename = control.RenameWatch(config_path)
        self._snapshot_of: Config | None = None

    def interrupt(self, *_: object) -> None:
        self._ending = True

    def must_end(self) -> bool:
        """Whether it was told to stop, or its state folder was removed or renamed."""
        if self.rename.new_config():
            self._ending = True
        if presence.is_locked(self._state_dir / launch.STOP) or not (self._state_dir / launch.LOCK).exists():
            self._ending = True
        return self._ending

    def work(self) -> None:
        """Deliver until idle. Nothing would restart it, so on a bad config or outbox it waits and retries."""
        said = None
        while not self.must_end() and self._config_path.exists():
            try:
                self._deliver()
                return
            except (WebhookdError, OSError) as error:
                if str(error) != said:
                    log.error("waiting to start: %s", said := str(error))
                time.sleep(_RETRY_EVERY)
        self._ending = True

    def _deliver(self) -> None:
        with Instance.open(self._config_path) as instance:
            instance.checks += self._checks
            self._follow(instance.config)
            if self._ending:
                return
            worker = Worker(instance)
            asyncio.run(self._until_idle(instance, worker))
            if self.rename.new_config() or not self._state_dir.exists():
                return
            pending = has_backlog(instance) or _must_wait(instance, worker)
        if not pending:  # after the database has closed, since that writes to it
            (self._state_dir / launch.IDLE).touch()

    async def _until_idle(self, instance: Instance, worker: Worker) -> None:
        look_at = 0.0

        def done() -> bool:
            nonlocal look_at
            launch.cap_log(str(self._state_dir))
            self._follow(instance.config)
            if self.must_end():
                return True
            if (worker.idle_for or 0) < LINGER or time.monotonic() < look_at:
                return False
            look_at = time.monotonic() + LINGER
            return not _must_wait(instance, worker)

        await worker.run(until=done)

    def _follow(self, config: Config) -> None:
        """`webhookd hook` reads no YAML, so only the snapshot can tell it that autostart is off."""
        if config is not self._snapshot_of:
            control.take_snapshot(config)
            self._snapshot_of = config
        if not config.settings.autostart:
            self._ending = True


def _must_wait(instance: Instance, worker: Worker) -> bool:
    """Whether something may fall due without a further event, so that nobody would start a worker for it."""
    settings = instance.config.settings
    if offers.all_open(instance.config.state_dir):  # A button may be tapped.
        return True
    if cron.is_wanted(instance.config) and instance.jobs.has_work:  # No hook tells of a job's failure.
        return True
    # Later deadlines only clear away old state, and can wait for the next worker.
    if worker.next_deadline_in <= max(settings.session_idle_after, settings.stalled_after) + LINGER:
        return True
    try:
        states = instance.database.read(lambda c: endpoints.states(c, endpoints.own_with_backlog(c)))
    except OutboxError:
        return True
    return any(state.paused_until for state in states.values()) or openturns.any_open(
        instance.config.state_dir
    )


@contextmanager
def _sole_worker(state_dir: Path) -> Iterator[bool]:
    lock, starting = presence.open_lock(state_dir / launch.LOCK), state_dir / launch.STARTING
    try:
        alone = _take(lock)
        starting.unlink(missing_ok=True)
        # Try again. The lock's holder may have just left, and until now `starting` kept others from starting.
        if alone := alone or _take(lock):
            (state_dir / launch.IDLE).unlink(missing_ok=True)
            launch.forget_failure(str(state_dir))
            with suppress(OSError):  # for people to read; a full disk must not stop the worker
                os.ftruncate(lock, 0)
                os.write(lock, f"{os.getpid()}\n".encode())
        yield alone
    except Exception:
        starting.touch()  # or a worker that crashes would be started for every event
        raise
    finally:
        presence.close_lock(lock)


def _take(lock: int) -> bool:
    for _ in range(_LOCK_TRIES):
        if presence.try_lock(lock):
            return True
        time.sleep(0.01)
    return False


def _lately_written(folder: Path) -> bool:
    """Accepting an event or a replay touches the spool's folder too."""
    try:
        return spool.has_waiting(folder) or 0 <= time.time() - folder.stat().st_mtime < LINGER
    except OSError:
        return False


# When a systemd service stops, everything in its control group is killed, however well it has detached.
# So the worker gets out of the service that Hermes runs in.


def leave_service(state_dir: Path) -> None:
    """Start this command afresh in a scope of its own, if it is in a service and systemd allows that."""
    try:
        tied = _in_service(OWN_GROUPS.read_text("utf-8", "replace"))
    except OSError:
        return  # This is not Linux.
    launch.note_tie(str(state_dir), tied=tied)
    if tied and os.environ.get("XDG_RUNTIME_DIR"):  # Without it there is no user's systemd to ask.
        with suppress(OSError, subprocess.SubprocessError):
            # There is no way back from `exec`, so first check with a harmless command that it works.
            probe = [*_IN_OWN_SCOPE, "cat", str(OWN_GROUPS)]
            if not _in_service(subprocess.check_output(probe, text=True, timeout=_PROBE_TIMEOUT)):
                os.execvp(_IN_OWN_SCOPE[0], [*_IN_OWN_SCOPE, sys.executable, *sys.orig_argv[1:]])


def _in_service(groups: str) -> bool:
    # Other hierarchies than systemd's own may stop at `user@1000.service` for any process of a user.
    own = (line for line in groups.splitlines() if line.startswith("0::") or ":name=systemd:" in line)
    return any(line.endswith(".service") for line in own)
