"""Running the `webhookd` command in a fork of a process that has already imported it.

Starting Python and importing the libraries takes over a second, and a fork a few hundredths. The fork is
still a real process, with its own id, folder, environment, streams, signals and exit code.
"""

import gc
import io
import multiprocessing
import multiprocessing.connection
import multiprocessing.reduction
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading

from tests.support.programs import ROOT

_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "DYLD_")
_LAZY_IMPORTS = ("alembic.command", "alembic.config", "psycopg", "uvloop", "pytest", "rich.table")
_DIALECTS = ("sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite")

_lock = threading.Lock()  # multiprocessing loses an exit code that two threads ask for at once
_enabled_with = None


def enable():
    """Fork from now on. The benchmarks do not, since they measure the memory of a real start."""
    global _enabled_with
    if "forkserver" in multiprocessing.get_all_start_methods():
        _enabled_with = _start_up_variables(os.environ)
        multiprocessing.set_forkserver_preload([*_LAZY_IMPORTS, *_DIALECTS, *_modules(), __name__])


def can_fork(arguments, environment):
    """Not for `webhookd hook`, which must import little, nor if Python itself would start otherwise."""
    unchanged = _start_up_variables(environment) == _start_up_variables(os.environ) == _enabled_with
    return unchanged and "hook" not in arguments


class Fork:
    """The part of `subprocess.Popen` that tests use. Each stream is an open file."""

    def __init__(self, arguments, *, stdin, stdout, stderr, cwd, env):
        self.args = arguments
        streams = [_Descriptor(file.fileno()) for file in (stdin, stdout, stderr)]
        os.umask(umask := os.umask(0o022))
        context = multiprocessing.get_context("forkserver")
        self._process = context.Process(target=_run, args=(arguments, streams, cwd, env, umask))
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if self.poll() is None and not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            try:
                os.kill(self.pid, number)
            except ProcessLookupError:  # it ended just now
                self.wait()

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(arguments, *, input, timeout, **options):
    """As `subprocess.run` with `capture_output`."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        reading, writing = os.pipe()
        threading.Thread(target=_feed, args=(writing, input), daemon=True).start()
        with open(reading, "rb") as stdin:
            process = Fork(arguments, stdin=stdin, stdout=stdout, stderr=stderr, **options)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, code, stdout.read(), stderr.read())


def _feed(descriptor, data):
    try:
        with open(descriptor, "wb") as pipe:
            pipe.write(data)
    except BrokenPipeError:  # a command need not read all of its input
        pass


class _Descriptor:
    """An open file that goes to the fork when this is pickled."""

    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return _detach, (multiprocessing.reduction.DupFd(self.number),)


def _detach(duplicate):
    return duplicate.detach()


def _run(arguments, streams, cwd, environment, umask):
    gc.freeze()  # or the first collection would copy every page of the parent
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__ = _unbuffered(1), _unbuffered(2)
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.argv[1:] = arguments
    runpy.run_module("webhookd", run_name="__main__", alter_sys=True)


def _unbuffered(number):
    return io.TextIOWrapper(io.FileIO(number, "w", closefd=False), write_through=True)


def _start_up_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


def _modules():
    for path in sorted((ROOT / "webhookd").rglob("*.py")):
        # The Django app can be imported only inside a project.
        if path.stem not in ("__init__", "__main__") and ROOT / "webhookd" / "django" not in path.parents:
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts)
