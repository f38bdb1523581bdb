"""The machines of a deployment, and what their receivers and their log show."""

import contextlib
import json
import os
import signal
import sys
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path

from tests.support.project import Process, Project
from tests.support.waiting import eventually
from webhookd import Outbox

APPS = Path(__file__).with_name("apps")
OLD_KEY, NEW_KEY = "old-key-" * 5, "new-key-" * 5
LOOPBACK = {"allow_networks": ["127.0.0.0/8"], "allow_http": True}


class Machine(Project):
    """It has a config, a .env and a state folder of its own, and shares only the database with others."""

    def __init__(self, path, database):
        super().__init__(path)
        self.database = database
        self._opened = contextlib.ExitStack()

    def __exit__(self, *_):
        super().__exit__()
        self._opened.close()

    def deploy(self, *entries, keys=(OLD_KEY,), variables=None, **settings):
        """Write its config. Of the encryption keys, the newest comes first."""
        named = {f"KEY_{number}": key for number, key in enumerate(keys)}
        self.dotenv(**named, **variables or {})
        self.configure(
            *entries, database=self.database, encryption_key_env=list(named), tenants=LOOPBACK, **settings
        )

    @cached_property
    def outbox(self):
        """The application that runs on this machine."""
        return self._opened.enter_context(Outbox.from_config(self.config_path))

    def start_worker(self, **options):
        worker = self.start("run", **options)
        worker.wait_for("worker started")
        return worker

    def launch(self, name, *command, **variables):
        """Start a program that can import the apps. It ends with the test, and so do its children."""
        imports = os.pathsep.join(filter(None, [str(APPS), os.environ.get("PYTHONPATH")]))
        options = {"cwd": self.path, "env": os.environ | {"PYTHONPATH": imports} | variables}
        process = Process(list(map(str, command)), self.path / f"{name}.log", process_group=0, **options)
        self._opened.callback(_end_group, process)
        return process

    def status(self):
        return self.json("status", exits=None)

    def log(self, **filters):
        """Every delivery, the oldest first."""
        found = []
        while page := self.outbox.deliveries(limit=1000, before=found[-1].id if found else None, **filters):
            found += page
        return found[::-1]

    def settled(self, timeout=60, **filters):
        """Wait until nothing is pending, and count the deliveries in each state."""

        def pending():
            return self.outbox.deliveries(state="pending", limit=1, **filters)

        try:
            eventually(lambda: not pending(), timeout)
        except AssertionError:
            states = Counter(delivery.state for delivery in self.log(**filters))
            raise AssertionError(f"after {timeout} s there are {dict(states)}, such as {pending()}") from None
        return Counter(delivery.state for delivery in self.log(**filters))


class Load:
    """The shop, emitting steadily in a process of its own."""

    def __init__(self, machine, name):
        self._notes = machine.write(f"{name}.jsonl", "")
        self._process = machine.launch(name, sys.executable, "-m", "shop", "load", name)

    @property
    def emits(self):
        return [json.loads(line) for line in self._notes.read_text().split("\n")[:-1]]

    @property
    def accepted(self):
        return [emit for emit in self.emits if "deliveries" in emit]

    def go_on_for(self, events):
        wanted = len(self.accepted) + events
        try:
            eventually(lambda: len(self.accepted) >= wanted or self._process.poll() is not None)
        finally:
            assert len(self.accepted) >= wanted, f"{self.emits[-1:]}\n{self._process.output}"

    def stop(self):
        assert self._process.stop() == 0, self._process.output


def _end_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def entry(receiver, name="shop", **keys):
    return {"name": name, "url": receiver.url, "events": ["order.*"]} | keys


def data(request):
    """What was emitted, whether it went to a tenant or to an entry of the config."""
    return request.json["data" if "data" in request.json else "extra"]


def numbers(requests):
    """Each event's `n`, in the order of first arrivals. A repeat is within the promise."""
    return list(dict.fromkeys(data(request)["n"] for request in requests))


def missing(loads, requests):
    """The ids that an emit returned and that no request carried."""
    promised = {id for load in loads for emit in load.accepted for id in emit["deliveries"]}
    return promised - {request.headers["x-request-id"] for request in requests}


def out_of_order(requests):
    """The loads' sessions whose events did not first arrive in order. A tenant's sessions are its own."""
    sessions = defaultdict(list)
    for request in requests:
        sessions["data" in request.json, data(request)["session"]].append(request)
    return {key: numbers(each) for key, each in sessions.items() if numbers(each) != sorted(numbers(each))}
