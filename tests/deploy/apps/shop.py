"""An application that makes its one Outbox on import, and so before any server forks.

gunicorn runs `wsgi` and Celery runs `tasks`. As a script it runs `forks` or `load`.
"""

import itertools
import json
import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

from celery import Celery

from webhookd import Outbox, OutboxError

outbox = Outbox.from_config()
outbox.deliveries()  # It has used the database by the time of the fork, as a start-up check would.


def emit_in_turn(*event, **options):
    """On a slow machine, an emit may wait for SQLite's lock for over five seconds, and is then refused.

    There is no `event_id`, so a refusal that had stored the event after all would show as a second delivery.
    """
    for _ in range(5):
        try:
            return outbox.emit(*event, **options)
        except OutboxError as error:
            if "locked by another process" not in str(error):
                raise
    return outbox.emit(*event, **options)


def visit(tenant, n):
    """List, emit and read for one tenant. Returns what it was told."""
    endpoints = outbox.endpoints.list(tenant)
    receipt = emit_in_turn("order.paid", {"tenant": tenant, "n": n}, tenant=tenant, session_id=f"order-{n}")
    log = outbox.deliveries(tenant=tenant, session_id=f"order-{n}")
    return {
        "tenant": tenant,
        "n": n,
        "pid": os.getpid(),
        "endpoints": [endpoint.id for endpoint in endpoints],
        "receipt": dict(receipt.deliveries),
        "log": [[delivery.tenant, delivery.endpoint, delivery.id] for delivery in log],
    }


def wsgi(environ, start_response):
    _, tenant, n = environ["PATH_INFO"].split("/")
    body = json.dumps(visit(tenant, int(n))).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


tasks = Celery(broker=os.environ.get("REDIS_URL"), backend=os.environ.get("REDIS_URL"))
tasks.task(name="visit")(visit)


def forks(rounds, *tenants):
    """A child for each tenant, all at once. Each writes its visits to a file."""
    context = multiprocessing.get_context("fork")
    together = context.Barrier(len(tenants))

    def child(tenant):
        together.wait()
        Path(f"{tenant}.json").write_text(json.dumps([visit(tenant, n) for n in range(int(rounds))]))

    children = [context.Process(target=child, args=[tenant]) for tenant in tenants]
    for process in children:
        process.start()
    for process in children:
        process.join()
    outbox.deliveries()  # The children have left the parent's connections in order.
    sys.exit(any(process.exitcode for process in children))


def load(name):
    """Emit until SIGTERM, for the config's entries and for a tenant, and note what came of each."""
    ending = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    with open(f"{name}.jsonl", "w", buffering=1) as notes:
        for n in itertools.islice(itertools.count(), 20_000):
            event = "order.placed" if n % 2 else "order.paid"
            extra = {"n": n, "session": f"{name}-{n % 3}", "total": n % 5 * 100}
            whose = {"tenant": "acme"} if n % 7 == 0 else {}
            try:
                receipt = outbox.emit(event, extra, session_id=extra["session"], **whose)
                result = {"deliveries": list(receipt.deliveries.values())}
            except OutboxError as error:
                result = {"refused": str(error)}
            print(json.dumps(extra | result), file=notes)
            if ending.wait(0.01):
                break


if __name__ == "__main__":
    {"forks": forks, "load": load}[sys.argv[1]](*sys.argv[2:])
