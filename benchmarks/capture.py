"""What capturing costs the agent, and how soon a captured event arrives."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.events import event, events
from benchmarks.harness.meter import wait_for_start
from benchmarks.harness.outboxes import Box, endpoint, outbox
from benchmarks.harness.processes import BenchmarkError, program, scratch
from benchmarks.harness.sink import Sink, sink
from benchmarks.report import Effort, Row, percentile
from tests.hermes.home import Home
from tests.support.waiting import eventually
from webhookd import presence, spool
from webhookd.clock import parse_iso
from webhookd.instance import Instance

_LIGHT_LOAD = 50  # events a second
_TRANSCRIPTS = (10, 10_000)  # messages of 1 KB

# Runs in the real Hermes, and times its own loader and its own dispatch.
_IN_HERMES = """
import json, os, sys, time
from hermes_cli import plugins

def timed(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return (time.perf_counter() - began) * 1000

loads, load = {}, plugins.PluginManager._load_plugin
plugins.PluginManager._load_plugin = lambda self, it: loads.update({it.name: timed(load, self, it)})
plugins.discover_plugins()
count, hooks, arguments, messages = json.loads(sys.argv[1])
if messages:
    arguments["conversation_history"] = [{"role": "user", "content": f"{n:1000}"} for n in range(messages)]
calls = []
for number in range(count):
    turn, place = divmod(number, len(hooks))
    calls.append(timed(plugins.invoke_hook, hooks[place], turn_id=f"{os.getpid()}-{turn}", **arguments))
    time.sleep(0.001)
print(json.dumps([loads["webhookd"], calls]))
"""


def measure(effort: Effort) -> Iterator[Row]:
    """What the plugin and `webhookd hook` cost an agent, and the time from the spool to the receiver."""
    runs = range(effort.runs)
    with sink() as receiver:
        delays = [_delays(receiver, effort.count(200, 20)) for _ in runs]
        note = f"{_LIGHT_LOAD} events a second, SQLite"
        yield Row("Spool to arrival, p50", [percentile(d, 50) for d in delays], "ms", at_most=15, note=note)
        yield Row("Spool to arrival, p99", [percentile(d, 99) for d in delays], "ms", at_most=50, note=note)

        loads, calls = zip(*(_in_hermes(receiver, effort.count(1000, 100)) for _ in runs), strict=True)
        summarised = {size: _summarising(receiver, size, effort) for size in _TRANSCRIPTS}
    name = "Plugin callback, 2 KB event, beside a busy worker"
    yield Row(f"{name}, p50", [percentile(each, 50) for each in calls], "ms")
    yield Row(f"{name}, p99", [percentile(each, 99) for each in calls], "ms", at_most=2)
    for size, samples in summarised.items():
        name = f"Plugin callback with `summary:turn`, transcript of {size:,} KB, p99"
        yield Row(name, [percentile(each, 99) for each in samples], "ms", at_most=1, for_tuning=True)
    yield Row("Loading the plugin", loads, "ms", at_most=30, note="bytecode cached")
    ratios = [_hook_ratio(effort.count(20, 5)) for _ in runs]
    yield Row("`webhookd hook` against `python -c pass`", ratios, "x", at_most=3)


def _delays(receiver: Sink, count: int) -> list[float]:
    with outbox("sqlite", endpoint(receiver.keeping_url)) as box, box.worker() as worker:
        folder = box.instance.config.spool_dir
        spool.write(folder, event(0), via="plugin")
        receiver.collect(1, worker)  # so that the worker's start does not count
        for each in events(count):
            spool.write(folder, each, via="plugin")
            time.sleep(1 / _LIGHT_LOAD)
        arrivals = receiver.collect(count, worker)
    return [(each.at - parse_iso(json.loads(each.body)["occurred_at"])) * 1000 for each in arrivals]


def _in_hermes(receiver: Sink, count: int) -> tuple[float, list[float]]:
    """Milliseconds to load the plugin, and for each callback while a worker drains a backlog."""
    with scratch() as folder, Home(folder / "hermes") as home:
        home.configure(endpoint(receiver.url)).install()
        _fire_tool_calls(home, 0)  # compiles the plugin
        with Instance.open(home.config_path) as instance:
            box = Box(home, instance)
            backlog = box.fill(events(10_000 + 50 * count))
            with box.worker():
                eventually(box.attempts, 60)
                measured = _fire_tool_calls(home, count)
                if box.attempts() >= backlog:
                    raise BenchmarkError("the worker ran out of work before the callbacks ended")
        if spool.summary(home.spool_dir).dropped:
            raise BenchmarkError("the spool dropped events")
    return measured


def _summarising(receiver: Sink, messages: int, effort: Effort) -> list[list[float]]:
    """Milliseconds for each callback of the hooks that carry a transcript, while a worker sums them up."""
    count = effort.count(1000, 100)
    arguments = {"session_id": "s", "user_message": "Fix the tests", "assistant_response": "Done."}
    with scratch() as folder, Home(folder / "hermes") as home:
        home.configure(endpoint(receiver.url, events=["summary:turn"])).install()
        wait_for_start(worker := home.start("run"))
        fire = partial(_fire, home, count, ["pre_llm_call", "post_llm_call"], arguments, messages)
        runs = [fire()[1] for _ in range(effort.runs)]
        receiver.collect(1, worker)  # the callbacks did capture something
    return runs


def _fire_tool_calls(home: Home, count: int) -> tuple[float, list[float]]:
    fired = event(0, size=2048)
    arguments = {"tool_name": "terminal", "args": fired["tool_input"], "session_id": "s"} | fired["extra"]
    return _fire(home, count, ["post_tool_call"], arguments, 0)


def _fire(
    home: Home, count: int, hooks: list[str], arguments: dict, messages: int
) -> tuple[float, list[float]]:
    work = json.dumps([count, hooks, arguments, messages])
    command = [program("hermes").with_name("python"), "-c", _IN_HERMES, work]
    load, calls = json.loads(subprocess.check_output(command, cwd=home.work_dir, env=home.environment()))
    return load, calls


def _hook_ratio(count: int) -> float:
    """Of the medians, with the two commands taking turns."""
    stdin = json.dumps(event(0, size=2048)).encode()
    commands = ([Path(sys.executable).with_name("webhookd"), "hook"], [sys.executable, "-c", "pass"])
    with scratch() as folder, Home(folder / "hermes") as home, presence.present(home.state_dir, 1):
        env = home.configure().environment()

        def seconds(command: list) -> float:
            began = time.perf_counter()
            subprocess.run(command, input=stdin, env=env, check=True)
            return time.perf_counter() - began

        hook, bare = zip(*([seconds(command) for command in commands] for _ in range(count)), strict=True)
        if len(spool.waiting(home.spool_dir)) != count:
            raise BenchmarkError("`webhookd hook` did not leave every event in the spool")
    return percentile(hook, 50) / percentile(bare, 50)
