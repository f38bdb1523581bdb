"""How soon the real Hermes goes on after a tap on an alert's button, through a real ntfy."""

import json
import time
from collections.abc import Iterator

from benchmarks.harness.processes import BenchmarkError, program, scratch
from benchmarks.report import Effort, Row, percentile, progress
from tests.hermes.answering import Phone, Terminal, tap
from tests.hermes.home import Home
from tests.hermes.model import calling, scripted
from tests.support.receiver import Receiver
from tests.support.servers import ntfy_server
from tests.support.waiting import eventually


def measure(effort: Effort) -> Iterator[Row]:
    """From a tap on Approve until the command has run, in Hermes 0.19.0's terminal, on loopback."""
    program("hermes"), program("ntfy")
    runs = [_delays(effort.count(10, least=3)) for _ in range(effort.runs)]
    yield Row(
        "Tap to the command having run, p50", [percentile(each, 50) for each in runs], "ms", at_most=1000
    )
    yield Row("Tap to the command having run, slowest", [max(each) for each in runs], "ms")


def _delays(count: int) -> list[float]:
    with (
        scratch() as folder,
        ntfy_server(folder, "--visitor-request-limit-exempt-hosts", "127.0.0.1") as ntfy,
    ):
        doomed = [folder / f"doomed-{number:03}" for number in range(count + 1)]
        calls = [calling("terminal", json.dumps({"command": f"rm -rf {path}"}), path.name) for path in doomed]
        with (
            Receiver(default=scripted(*((each, "tool_calls") for each in calls))) as model,
            Home(folder / "hermes", model) as home,
        ):
            phone, delays = Phone(ntfy.origin), []
            home.configure(approvals={"mode": "manual"})
            quickly = "--set", "unanswered_after=1s", "--set", "rate_limit=100/s"
            home.run("add", "phone", phone.url, "--answer", "--yes", *quickly)
            for path in doomed:
                path.mkdir()
            Terminal(home).say("Please tidy up")
            for path in doomed:
                progress(path.name)
                alert = phone.alert(path.name)
                if not path.exists():
                    raise BenchmarkError("the command ran before it was approved")
                began = time.perf_counter()
                tap(alert, "Approve")
                eventually(lambda path=path: not path.exists())
                delays.append(1000 * (time.perf_counter() - began))
    return delays[1:]  # Hermes starts a shell for its first command.
