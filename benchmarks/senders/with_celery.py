"""Celery on Redis, tuned as its guide advises for many short tasks."""

import os
import sys

import requests
from celery import Celery

from benchmarks.senders import STORE, URL, bodies, headers

app = Celery(broker=STORE)
app.conf.update(
    task_acks_late=True,  # at least once, like the others
    task_ignore_result=True,
    worker_prefetch_multiplier=128,
)
session = requests.Session()
session.trust_env = False  # or it looks for proxies and .netrc on every request


@app.task(bind=True, name="post")
def post(task, text):
    body = text.encode()
    session.post(URL, data=body, headers=headers(body, task.request.id), timeout=10).raise_for_status()


def fill():
    with app.producer_or_acquire() as producer:
        for body in bodies():
            post.apply_async([body.decode()], producer=producer, argsrepr="")


def work():
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING"]
    # Celery is bound by CPU here. Two processes a core beat one a core, the solo pool and 64 greenlets.
    pool = ["--pool=prefork", f"--concurrency={2 * (os.cpu_count() or 1)}"]
    worker = ["--app", __spec__.name, "worker", *pool, *quiet]
    os.execv(sys.executable, [sys.executable, "-m", "celery", *worker])


if __name__ == "__main__":
    {"fill": fill, "work": work}[sys.argv[1]]()
