"""`webhookd demo`: the real outbox and worker, against a receiver that starts out failing."""

import os
import tempfile
import threading
import time
from pathlib import Path

from webhookd.cli import views
from webhookd.cli.logs import log_only_errors
from webhookd.cli.loop import run_loop
from webhookd.cli.output import quote, say
from webhookd.cli.receiver import Arrival, Receiver
from webhookd.errors import WebhookdError
from webhookd.event import to_event
from webhookd.event.examples import example
from webhookd.signing import new_secret

_TURN = ("on_session_start", "pre_tool_call", "post_tool_call", "on_session_end")
_FAILURES = 3
_CONFIG = """\
hooks:
  outbound:
    - name: ci
      url: {url}
      events: ["*"]
      secret_env: DEMO_SECRET
      retry: {{first_delay: 0.5s}}
"""


class _Outage:
    """Answers 503 a few times and then 200, and tells of each request."""

    def __init__(self) -> None:
        self.arrived: list[str] = []
        self._requests = 0
        self._began: float | None = None

    def answer(self, arrival: Arrival) -> int:
        self._requests += 1
        self._began = self._began or time.monotonic()
        status = 401 if arrival.refusal else 503 if self._requests <= _FAILURES else 200
        event, id = arrival.headers.get("x-hermes-event", ""), arrival.headers.get("x-hermes-delivery", "")
        if status == 200:
            if not self.arrived:
                _step("3. The receiver recovers, and the backlog follows in order.")
            self.arrived.append(event)
        say(
            (f"  {time.monotonic() - self._began:4.1f}s  {id[: views.SHORT_ID]}  ", "dim"),
            f"{event:<18}{arrival.refusal or 'signature verified'}  ",
            (f"answered {status}", "green" if status == 200 else "red"),
        )
        return status


def demo() -> None:
    """Watch an outage, retries and recovery on loopback. It needs no config and leaves nothing behind."""
    for name in ("WEBHOOKD_DATABASE", "WEBHOOKD_STATE_DIR"):  # they would point it at a real outbox
        os.environ.pop(name, None)
    secret = os.environ["DEMO_SECRET"] = new_secret()
    outage = _Outage()
    with Receiver(0, [secret], outage.answer) as receiver, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=receiver.serve_forever, args=(0.05,), daemon=True).start()
        path, config = Path(folder, "webhookd.yaml"), _CONFIG.format(url=receiver.url)
        path.write_text(config, encoding="utf-8")
        say(("One endpoint, with a receiver that checks signatures:", "bold"))
        quote(config)
        try:
            _tell(path)
        finally:
            receiver.shutdown()
    if tuple(outage.arrived) != _TURN:
        raise WebhookdError("the demo's events did not all arrive in order; the log above has the reason")
    say((f"\nAll {len(_TURN)} arrived, signed, in order and once each.", "green"))
    say("Next: `webhookd add NAME URL` adds an endpoint of your own, and sends it a test.")


def _tell(path: Path) -> None:
    from webhookd.instance import Instance
    from webhookd.operations import flush, log

    log_only_errors()
    with Instance.open(path) as instance:
        _step("1. An agent's turn fires four events. Each is on disk before it goes on.")
        receipts = instance.accept([to_event(example(name), via="emit") for name in _TURN])
        views.print_deliveries(log.deliveries(instance, log.Filter(), len(_TURN), after=0))
        _step("2. The receiver is failing. webhookd backs off, and nothing overtakes.")
        ids = [id for receipt in receipts for id in receipt.deliveries.values()]
        finished = run_loop(flush.deliver(instance, ids))
        _step("4. The log has it all: `webhookd deliveries`")
        views.print_deliveries(finished)
        _step(f"   and `webhookd show {ids[0][: views.SHORT_ID]}`")
        views.print_attempts(log.show(instance, ids[0]).attempts)


def _step(title: str) -> None:
    say((f"\n{title}", "bold"))
