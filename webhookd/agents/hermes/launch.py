"""Starting a detached worker from a process that must not wait for it.

This file also runs inside Hermes, as a copy. The worker's side is in `autostart`.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

from ... import presence, spool
from .. import openturns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

# Files in the state folder.
LOCK = "autostart.lock"  # held by the one autostarted worker
STARTING = "autostart.starting"  # from a launch until the worker is up; left behind if it never is
IDLE = "autostart.idle"  # the last autostarted worker left nothing pending
STOP = "autostart.stop"  # held by `webhookd stop`
TIED = "autostart.tied"  # the last autostarted worker could not leave the service or job that Hermes runs in
TOLD = "autostart.told"  # Hermes's user has heard that no worker can start
LOG = "worker.log"

START_TIMEOUT = 10.0  # also the least time between launches of a worker that cannot start
MAX_LOG_BYTES = 1024 * 1024

_PASSED_ON = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "TMPDIR", "LD_LIBRARY_PATH"}
    | {"XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"}
    | {"SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "USERPROFILE", "USERNAME", "APPDATA", "LOCALAPPDATA"}
    | {"PROGRAMDATA", "PATHEXT", "TEMP", "TMP"}
    | {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}
    | {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}
    | {"KRB5CCNAME", "KRB5_CONFIG", "KRB5_CLIENT_KTNAME"}
)
# The worker runs in another folder, where a relative path would lead nowhere.
_PATHS = frozenset(
    {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "WEBHOOKD_STATE_DIR"}
    | {"PGPASSFILE", "PGSERVICEFILE", "PGSYSCONFDIR"}
    | {"PGSSLCERT", "PGSSLKEY", "PGSSLROOTCERT", "PGSSLCRL", "PGSSLCRLDIR"}
)


def own_command() -> list[str]:
    """Runs this webhookd. `-P` keeps the working directory off its import path."""
    return [sys.executable, "-P", "-m", "webhookd"]


def environment(variables: Iterable[str], resolve: Callable[[str], str | None]) -> dict[str, str]:
    """What a worker needs, and so none of the agent's keys and no `PYTHONPATH`."""
    system = {
        name: value
        for name, value in os.environ.items()
        if name.upper() in _PASSED_ON or name.startswith("LC_")
    }
    own = [name for name in os.environ if name.startswith("WEBHOOKD_") or _is_libpqs(name)]
    named = [name + ending for name in variables for ending in ("", "_FILE")]
    given = system | {name: value for name in (*own, *named) if (value := resolve(name)) is not None}
    found = (name for name in _PATHS & given.keys() if os.path.exists(given[name]))
    return given | {name: os.path.abspath(given[name]) for name in found}


def _is_libpqs(name: str) -> bool:
    """Other programs' variables, such as PGADMIN_DEFAULT_PASSWORD, have underscores."""
    return name == "PGCONNECT_TIMEOUT" or (name.startswith("PG") and name.isalpha())


def is_needed(state_dir: str) -> bool:
    """Whether no worker is alive or on its way."""
    return not (is_starting(state_dir) or _is_alive(state_dir))


def _is_alive(state_dir: str) -> bool:
    return presence.is_locked(f"{state_dir}/{LOCK}") or presence.anyone_alive(state_dir)


def is_starting(state_dir: str) -> bool:
    return abs(time.time() - _modified(f"{state_dir}/{STARTING}")) < START_TIMEOUT


def may_have_backlog(state_dir: str) -> bool:
    """A guess from files alone, which errs towards yes."""
    if (
        spool.has_waiting(f"{state_dir}/spool")
        or presence.departed(state_dir)
        or openturns.any_open(state_dir)
    ):
        return True
    used = max(_modified(f"{state_dir}/{name}") for name in (LOCK, "outbox.db", "outbox.db-wal"))
    return used > _modified(f"{state_dir}/{IDLE}")


def start(command: Sequence[str], config_path: str, state_dir: str, env: dict[str, str]) -> None:
    """Launch a worker, unless another process has just done so. Raises OSError."""
    import subprocess
    import threading

    if not _take_turn(state_dir):
        return
    cap_log(state_dir)
    log = os.open(f"{state_dir}/{LOG}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def spawn(flags: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*command, "run", "--autostarted", "--config", config_path],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=state_dir,
            env=env,
            start_new_session=True,
            creationflags=flags,
        )

    try:
        if sys.platform == "win32":
            flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
            try:  # Hermes Desktop ends every process of its job.
                worker = spawn(flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
                note_tie(state_dir, tied=False)
            except PermissionError:
                worker = spawn(flags)
                note_tie(state_dir, tied=True)
        else:
            worker = spawn(0)
    except OSError as error:
        os.write(log, f"could not start a worker: {error}\n".encode(errors="replace"))
        raise
    finally:
        os.close(log)
    # Unless someone waits for it, a worker that ends before a long-lived Hermes stays as a zombie.
    threading.Thread(target=worker.wait, name="webhookd-worker", daemon=True).start()


def has_failed(state_dir: str) -> bool:
    """Whether the last launch left words in the log, and no worker. One that is only slow is silent."""
    with suppress(OSError):
        launched, log = os.path.getmtime(f"{state_dir}/{STARTING}"), os.stat(f"{state_dir}/{LOG}")
        # A worker may print a warning just before it comes up.
        return log.st_size > 0 and launched <= log.st_mtime < time.time() - 1 and not _is_alive(state_dir)
    return False


def tell_of_failure(state_dir: str, profile: str) -> None:
    """Say on stderr that no worker can start, once until one has started again."""
    message = (
        f"webhookd cannot start its worker, so events are kept but not sent; see {state_dir}/{LOG}. "
        f"If webhookd has moved, run `webhookd hermes install --profile {profile}`.\n"
    )
    # Nobody may be reading a service's stderr, so that does not count for the person at a terminal.
    told = f"{state_dir}/{TOLD}{'-terminal' * os.isatty(2)}"
    with suppress(OSError):
        os.close(os.open(told, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        os.write(2, message.encode(errors="replace"))  # `hermes -z` silences `sys.stderr` and the log.


def forget_failure(state_dir: str) -> None:
    for name in (TOLD, f"{TOLD}-terminal"):
        with suppress(OSError):
            os.unlink(f"{state_dir}/{name}")


def note_tie(state_dir: str, *, tied: bool) -> None:
    """Let `doctor` know whether the worker will be ended together with Hermes."""
    with suppress(OSError):
        if tied:
            os.close(os.open(f"{state_dir}/{TIED}", os.O_WRONLY | os.O_CREAT, 0o600))
        else:
            os.unlink(f"{state_dir}/{TIED}")


def cap_log(state_dir: str) -> None:
    """Move a long log's end to `worker.log.1`. The file itself stays, since the worker has it open."""
    path = f"{state_dir}/{LOG}"
    with suppress(OSError):
        if os.path.getsize(path) <= MAX_LOG_BYTES:
            return
        with open(path, "r+b") as log:
            log.seek(-MAX_LOG_BYTES, os.SEEK_END)
            end = log.read()
            log.truncate(0)
        with open(os.open(f"{path}.1", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as older:
            older.write(end)


def _take_turn(state_dir: str) -> bool:
    path = f"{state_dir}/{STARTING}"
    if os.path.exists(path) and not is_starting(state_dir):
        with suppress(FileNotFoundError):
            os.unlink(path)
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return False
    return True


def _modified(path: str) -> float:
    try:
        return os.path.getmtime(path)
    except OSError:
        return 0.0
