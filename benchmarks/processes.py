"""Programs that run for the length of a `with` block."""

import atexit
import contextlib
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil
import psycopg

from tests.support.ports import free_port, listening
from tests.support.postgres import ThrowawayServer
from tests.support.programs import find, how_to_get
from tests.support.project import Process
from tests.support.waiting import eventually


class BenchmarkError(Exception):
    """A figure could not be measured."""


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="webhookd-bench-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def running(command: list, **options) -> Iterator[Process]:
    """Start a program, and kill it and its children afterwards."""
    with scratch() as folder:
        process = Process(list(map(str, command)), folder / "log", **options)
        try:
            yield process
        finally:
            children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            for each in (process, *children):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


@contextlib.contextmanager
def serving(command: list, port: int, **options) -> Iterator[None]:
    with running(command, **options) as server:
        eventually(lambda: server.poll() is not None or listening(port))
        if server.poll() is not None:
            raise BenchmarkError(f"{command[0]} did not start:\n{server.output}")
        yield


@contextlib.contextmanager
def redis() -> Iterator[str]:
    """A Redis with its default settings, which acknowledge a write before it is on disk."""
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port]
    with scratch() as folder, serving(command, port, cwd=folder):
        yield f"redis://127.0.0.1:{port}"


@contextlib.contextmanager
def postgres() -> Iterator[str]:
    """An empty database on a PostgreSQL with its default settings."""
    server = _postgres_server()
    url = server.create_database()
    try:
        yield url
    finally:
        server.drop_database(url)


@cache
def _postgres_server() -> ThrowawayServer:
    program("initdb")
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(ThrowawayServer(durable=True))


def settle(store: str) -> None:
    """Give PostgreSQL fresh statistics and no writes left over from filling, for every sender alike."""
    if store.startswith("postgresql"):
        with psycopg.connect(store.replace("+psycopg", "", 1), autocommit=True) as connection:
            connection.execute("ANALYZE")
            connection.execute("CHECKPOINT")


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


@contextlib.contextmanager
def profiling(pid: int, output: Path) -> Iterator[None]:
    """Sample a Python process with py-spy, into the folded stacks that flame graph tools read."""
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--pid", pid, "--output", output]
    with running([*spy, "--format", "raw", "--threads", "--rate", 250, "--nonblocking"]) as process:
        yield
        process.send_signal(signal.SIGINT)
        if process.wait():
            raise BenchmarkError(f"py-spy failed:\n{process.output}")


def peak_memory(pid: int) -> float:
    """The most that a process has had resident so far, in MB. Only Linux keeps this figure."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def run(command: list, **options) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise BenchmarkError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def program(name: str) -> Path:
    if path := find(name):
        return path
    raise BenchmarkError(how_to_get(name))
