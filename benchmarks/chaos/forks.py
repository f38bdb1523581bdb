"""Starting the processes of a chaos run.

They are forks of a process that has imported webhookd, since 400 fresh starts would take ten minutes.
"""

import ctypes
import gc
import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path

from benchmarks.chaos.safeguards import REMOVALS
from benchmarks.chaos.server import address_of
from webhookd.cli.app import run

CONTEXT = multiprocessing.get_context("forkserver")


def start(target: Callable[..., None], *arguments: object) -> BaseProcess:
    process = CONTEXT.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def end(process: BaseProcess) -> None:
    process.kill()
    process.join()


class Conditions:
    """What a run changes in the processes that use webhookd: their wall clock, and perhaps a safeguard."""

    def __init__(self, folder: Path, without: str | None) -> None:
        self.clock_offset = CONTEXT.RawValue(ctypes.c_double)
        self.folder, self._without, self._environment = folder, without, dict(os.environ)

    def apply(self) -> None:
        gc.freeze()  # Otherwise the first collection would copy every page of the parent.
        os.chdir(self.folder)
        os.environ.clear()
        os.environ.update(self._environment)
        true_time, offset = time.time, self.clock_offset
        time.time = lambda: true_time() + offset.value
        if self._without:
            REMOVALS[self._without]()


def work(conditions: Conditions, config: Path, log: Path) -> None:
    """Be `webhookd run`."""
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    conditions.apply()
    connect = socket.socket.connect

    def connect_from_own_address(self: socket.socket, address: tuple) -> None:
        self.bind((address_of(os.getpid()), 0))
        connect(self, address)

    socket.socket.connect = connect_from_own_address
    sys.exit(run(["run", "--config", str(config)], []))
