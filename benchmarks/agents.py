"""The Agents page, over 10,000 sessions and a year of totals."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.harness.outboxes import endpoint, outbox
from benchmarks.harness.processes import BenchmarkError
from benchmarks.harness.serving import TOKEN_ENV, served, slowest
from benchmarks.harness.sink import sink
from benchmarks.harness.stores import settle
from benchmarks.report import DATABASES, Effort, Row, progress

SESSIONS = 10_000
_DAYS, _MODELS, _JOBS, _MACHINES = 365, 8, 20, 5
_PRICES = {f"model-{number}": {"input": 3, "output": 15} for number in range(_MODELS)}
_PATHS = "/agents", "/agents?days=365", "/v1/agents", "/v1/agents?days=365"


def measure(effort: Effort) -> Iterator[Row]:
    """Every session has an open turn, which is the most that the page can have to choose from."""
    count = effort.count(SESSIONS)
    for database in effort.databases:
        with (
            sink() as receiver,
            outbox(
                database, endpoint(receiver.url, events=["alert:budget"]), prices=_PRICES, token_env=TOKEN_ENV
            ) as box,
        ):
            progress(f"{DATABASES[database]}: making {count:,} sessions")
            box.fill(itertools.chain.from_iterable(_session(number, count) for number in range(count)))
            settle(box.store)
            with served(box) as (serve, client):
                serve.wait_for("worker started")
                found = client.get("/v1/agents?days=366").json()
                if (found["total"]["model_calls"], len(found["turns"]) + found["unlisted_sessions"]) != (
                    count,
                    count,
                ):
                    raise BenchmarkError("the page does not account for every session")
                path, times = slowest(client, _PATHS, effort.runs)
        name = f"Slowest Agents page or answer, {count:,} open turns and a year of totals"
        yield Row(name, times, unit="ms", database=database, at_most=200, note=f"`{path}`")


def _session(number: int, count: int) -> Iterator[dict[str, Any]]:
    """Its model call falls on any day of the year. One in ten waits for a person."""
    at = time.time() - 86400 * (number * _DAYS // count)
    common = {
        "session_id": f"cron_job{number % _JOBS}_20260101_{number:06d}",
        "source": f"machine-{number % _MACHINES}",
        "occurred_at": at,
    }
    extra = {"turn_id": f"turn-{number}", "platform": "cron", "model": f"model-{number % _MODELS}"}
    steps = {
        "pre_llm_call": {"user_message": "Read the night's build logs, and say what broke. " * 10},
        "post_api_request": {"usage": {"prompt_tokens": 20_000, "output_tokens": 500}},
    }
    if number % 10 == 0:
        steps["on_human_input_request"] = {"request_id": number, "kind": "approval", "prompt": "rm -rf build"}
    for name, own in steps.items():
        yield common | {"hook_event_name": name, "extra": extra | own}
